import os
import subprocess

import numpy as np
import pytest

from tests.native.bundles import App
from tests.native.tools import (
    HERE,
    NATIVE,
    SANITIZED,
    STRICT,
    SYSTEM_POCL,
    compile_c,
    fake_opencl,
    require,
    system_driver,
    written_runtime,
)
from tuner.plan import wire


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    require("cc", "c++", SYSTEM_POCL, "/usr/include/CL/cl.h")
    directory = tmp_path_factory.mktemp("native")
    runtime = compile_c(directory / "cltune.o", *STRICT, *SANITIZED, "-c", written_runtime(directory))
    compile_c(directory / "run_wire", *STRICT, *SANITIZED, HERE / "run_wire.c", runtime, "-lOpenCL")
    compile_c(directory / "run_model", *STRICT, *SANITIZED, HERE / "run_model.c", runtime, "-lOpenCL")
    compile_c(directory / "run", *STRICT, *SANITIZED, NATIVE / "main.c", runtime)
    fake_opencl(directory)
    return directory


@pytest.fixture
def run(built, tmp_path):
    """Gives the output as floats, or the status and message of the failure."""
    np.arange(4, dtype="float32").tofile(tmp_path / "x")

    def run_plan(plan, nbytes, *given, **env):
        (tmp_path / "plan").write_bytes(plan if isinstance(plan, bytes) else wire.encode(plan))
        command = [built / "run_wire", "plan", str(nbytes), *given]
        done = subprocess.run(command, cwd=tmp_path, env=os.environ | system_driver() | env, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode() or np.fromfile(tmp_path / "out", "float32").tolist()

    return run_plan


@pytest.fixture
def app(built, tmp_path):
    return App(built, tmp_path)


@pytest.fixture
def fake(built, tmp_path):
    return {"CLTUNE_OPENCL_LIBRARY": str(built / "libfake.so"), "FAKE_LOG": str(tmp_path / "log"), "ASAN_OPTIONS": ""}
