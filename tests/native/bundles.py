"""Exporting bundles, and running them with their own program."""

import os
import subprocess
from unittest.mock import patch

import numpy as np
import onnx

from tests.graph.models import assert_agree, expected, inputs_of, invoke
from tuner.cli import bundles
from tuner.plan.joining import merged


def exported(model, directory, *arguments):
    """The `Bundle` that `cltune export` has written into the directory."""
    onnx.save(model, path := directory / "m.onnx")
    with patch.object(bundles, "bundle_pieces", wraps=bundles.bundle_pieces) as written:
        invoke("export", "--format", "bundle", "--for", path, "-o", directory, *arguments)
    return written.call_args.args[0]


def first_plan(bundle):
    """Of a bundle for one device and one size: what runs where nothing is refused."""
    [target] = bundle.targets
    [variant] = target.variants
    return merged([layer.options[0].cases[0].plan for layer in variant.layers])


def start(program, directory, *arguments, env):
    done = subprocess.run(
        [program, *arguments], cwd=directory, env=os.environ | env, capture_output=True, text=True, errors="replace"
    )
    assert "Sanitizer" not in done.stderr, done.stderr
    assert "runtime error" not in done.stderr, done.stderr
    return done


def assert_runs_rightly(program, directory, model, env, *options, error=1e-4, **sizes):
    """Gives what the program printed."""
    wanted = expected(model, inputs := inputs_of(model, **sizes))
    for name, array in inputs.items():
        array.tofile(directory / name)
    dims = [word for name, size in sizes.items() for word in ("--dim", f"{name}={size}")]
    done = start(program, directory, "model.cltune", *dims, *inputs, *wanted, *options, env=env)
    assert done.returncode == 0, done.stderr
    found = {name: np.fromfile(directory / name, array.dtype).reshape(array.shape) for name, array in wanted.items()}
    assert_agree(found, wanted, error)
    return done.stdout
