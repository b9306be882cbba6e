"""Fixtures for all tests. They run on the PoCL that pip installed, unless CLTUNE_DEVICE names another device."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings

# Every example may cost a build, so there are few and none is shrunk. CLTUNE_EXAMPLES asks for a longer run.
settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    database=None,
    phases=(Phase.explicit, Phase.generate),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


def pytest_configure(config):
    """Before any driver loads: keeps the user's tables, caches and other drivers out of the tests."""
    home = Path(tempfile.gettempdir()) / "cltune-tests"
    (home / "no-drivers").mkdir(parents=True, exist_ok=True)
    for name in ("CLTUNE_TABLE", "CLTUNE_REMOTE", "CLTUNE_AGENT", "CLTUNE_SENSOR"):
        os.environ.pop(name, None)
    os.environ["CLTUNE_CACHE"] = str(home / "cache")
    # The tests start hundreds of processes. Each would compile the package again, and have BLAS threads that spin.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if "CLTUNE_DEVICE" not in os.environ:
        os.environ["OCL_ICD_VENDORS"] = str(home / "no-drivers")


@pytest.hookimpl(wrapper=True, optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than the cores, since tests of deadlines, links and sensors mostly wait."""
    return (yield) + 1


@pytest.fixture(scope="session")
def rt():
    from tuner import Runtime

    return Runtime()


@pytest.fixture
def cltune(tmp_path):
    """Runs the command line in the test's directory, and checks its exit status."""

    def run(*args, status=0, env=None):
        done = subprocess.run(
            [sys.executable, "-m", "tuner", *map(str, args)],
            cwd=tmp_path,
            env=os.environ | (env or {}),
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def cpu_only(rt):
    if rt.device.kind != "cpu":
        pytest.skip("kernels that hang, crash or stray are never run on a GPU")


@pytest.fixture(autouse=True)
def _own_share_of_stored_binaries(monkeypatch):
    """As in a process of its own."""
    monkeypatch.setattr("tuner.device.builds.programs._binaries_read", [])
