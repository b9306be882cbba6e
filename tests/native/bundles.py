"""Exporting bundles, and running them with their own program."""

import os
import subprocess
from unittest.mock import patch

import numpy as np
import onnx

from tests.graph.models import assert_agree, expected, inputs_of, invoke
from tests.native.tools import SYSTEM_POCL, system_driver
from tuner import Table
from tuner.cli import bundles
from tuner.device.capabilities import Capabilities
from tuner.plan.joining import merged

OK = "0 "
ANY = Table(Capabilities("any"))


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


def under(profile):
    """The environment in which a C program finds that profile's layer over the system's PoCL."""
    return {name: value for name, value in profile.environment().items() if not name.startswith("FAKE_TARGET")} | {
        "OCL_ICD_VENDORS": str(SYSTEM_POCL)
    }


class App:
    """A bundle's folder. `programs` has main.c as `run`, and run_model.c."""

    def __init__(self, programs, directory):
        self.programs, self.directory = programs, directory

    def export(self, model, *options, tables=(ANY,), **files):
        """The keywords name arrays to be written there."""
        paths = [self.directory / f"table{number}.json" for number in range(len(tables))]
        for table, path in zip(tables, paths, strict=True):
            table.save(path)
        self.write(**files)
        self.model = model
        return exported(model, self.directory, *paths, *options)

    def write(self, **files):
        for name, array in files.items():
            array.tofile(self.directory / name)

    def start(self, program, arguments, **env):
        command = [self.programs / program, "model.cltune", *arguments.split()]
        env = os.environ | system_driver() | {"FAKE_LOG": str(self.directory / "log")} | env
        done = subprocess.run(command, cwd=self.directory, env=env, capture_output=True, text=True, errors="replace")
        assert "Sanitizer" not in done.stderr, done.stderr
        assert "runtime error" not in done.stderr, done.stderr
        return done

    def check(self, *script, **env):
        """Each item is some commands, and how the answer to the last starts. The others must succeed."""
        done = self.start("run_model", " ".join(commands for commands, _ in script), **env)
        assert done.returncode == 0, done.stderr
        wanted = [start for commands, last in script for start in (*[OK] * commands.count(" "), last)]
        answers = zip(done.stdout.splitlines(), wanted, strict=True)
        assert [answer[: len(start)] for answer, start in answers] == wanted, done.stdout

    def check_sizes(self, sizes, error=1e-4, **env):
        """One process runs the model at each of these sizes in turn, and must agree with ONNX Runtime."""
        given = [inputs_of(self.model, number, **size) for number, size in enumerate(sizes)]
        runs = [(size, inputs, expected(self.model, inputs)) for size, inputs in zip(sizes, given, strict=True)]
        for found, (_, _, wanted) in zip(self.outputs(runs, **env), runs, strict=True):
            assert_agree(found, wanted, error)

    def outputs(self, runs, **env):
        """Of each run, which has its sizes, its inputs, and arrays like its outputs."""
        commands = []
        for number, (size, inputs, wanted) in enumerate(runs):
            self.write(**{f"in{index}-{number}": array for index, array in enumerate(inputs.values())})
            commands += [f"dim:{value}:{name}" for name, value in size.items()]
            commands += [*(f"write:{index}:in{index}-{number}" for index in range(len(inputs))), "run"]
            commands += [f"read:{index}:out{index}-{number}" for index in range(len(wanted))]
        self.check((" ".join(commands), OK), **env)
        for number, (_, _, wanted) in enumerate(runs):
            yield {
                name: np.fromfile(self.directory / f"out{index}-{number}", like.dtype).reshape(like.shape)
                for index, (name, like) in enumerate(wanted.items())
            }

    def log(self):
        """What a profile's layer has noted since the last call, as pairs such as ("launch", "map")."""
        lines = (self.directory / "log").read_text().splitlines()
        (self.directory / "log").unlink()
        return [tuple(line.split()[:2]) for line in lines]

    def floats(self, name):
        return np.fromfile(self.directory / name, "float32")
