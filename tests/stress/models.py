"""Real models beside ONNX Runtime, from Python and from a bundle.

    python -m tests.stress.models FILE.onnx... [--dtype float16] [--no-bundle]

`benchmarks/architectures.py` writes such files. A symbolic batch is 1, and any other symbolic size is 128.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.errors import largest_error
from tests.graph.models import expected, invoke
from tests.native.tools import compile_c, system_driver
from tuner import Session, Table

ALLOWED = {None: 1e-3, "float16": 5e-2}


def inputs_for(session, sizes=None):
    """Random floats and tokens, and a mask that hides the last quarter."""
    rng, inputs = np.random.default_rng(0), {}
    for name, tensor in session.inputs.items():
        shape = [(sizes or {}).get(dim, dim) for dim in tensor.dims]
        shape = [dim if isinstance(dim, int) else 1 if "batch" in dim else 128 for dim in shape]
        values = (
            rng.standard_normal(shape)
            if "float" in tensor.dtype
            else rng.integers(2 if "type" in name else 999, size=shape)
        )
        if "mask" in name:
            values[:] = np.arange(shape[-1]) < 0.75 * shape[-1]
        inputs[name] = values.astype(tensor.dtype)
    return inputs


def from_bundle(path, session, inputs, like, options):
    with tempfile.TemporaryDirectory() as name:
        app = Path(name)
        Table(session.runtime.device).save(app / "t.json")
        files = [app / f"tensor{index}" for index in range(len(inputs) + len(like))]
        for file, (name, array) in zip(files, inputs.items(), strict=False):
            array.tofile(file)
            np.save(file, array)
            options += ("--sample", f"{name}={file}.npy")
        invoke("export", app / "t.json", "--format", "bundle", "--for", path, "-o", app, *options)
        program = compile_c(app / "run", "-std=c99", *app.glob("*.c"))
        subprocess.run([program, app / "model.cltune", *files], env=os.environ | system_driver(), check=True)
        outputs = zip(files[len(inputs) :], like.items(), strict=True)
        return {name: np.fromfile(file, info.dtype).reshape(info.shape) for file, (name, info) in outputs}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path)
    parser.add_argument("--dtype", choices=["float16"])
    parser.add_argument("--no-bundle", action="store_true")
    options, worst = parser.parse_args(), 0
    for path in options.paths:
        session = Session(path, dtype=options.dtype)
        inputs = inputs_for(session)
        wanted = expected(path, inputs)
        errors = {"Python": largest_error(session.run(inputs), wanted)}
        if not options.no_bundle:
            results = from_bundle(path, session, inputs, wanted, ("--dtype", options.dtype) if options.dtype else ())
            errors["a bundle"] = largest_error(results, wanted)
        figures = ", ".join(f"{error:.1e} from {way}" for way, error in errors.items())
        print(
            f"{path.stem}: {session.plan(inputs).launches} launches, {session.nbytes / 1e6:.1f} MB; {figures}",
            flush=True,
        )
        worst = max(worst, *errors.values())
    return worst > ALLOWED[options.dtype]


if __name__ == "__main__":
    sys.exit(main())
