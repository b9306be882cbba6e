"""A bundle built for Windows by MinGW, and run under Wine, whose OpenCL.dll passes calls on to the system's PoCL."""

import os
import re
import shutil
import subprocess

import pytest

from tests.native.apps import LENGTHS, check_scores, write_app
from tests.native.tools import STRICT, SYSTEM_POCL, require, system_driver

COMPILER = "x86_64-w64-mingw32-gcc"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    require(COMPILER, "cmake", "make")
    app = write_app(folder := tmp_path_factory.mktemp("windows"))
    settings = ("-DCMAKE_SYSTEM_NAME=Windows", f"-DCMAKE_C_COMPILER={COMPILER}", f"-DCMAKE_C_FLAGS={' '.join(STRICT)}")
    subprocess.run(["cmake", "-S", app, "-B", folder / "build", *settings], check=True)
    subprocess.run(["cmake", "--build", folder / "build"], check=True)
    return folder


@pytest.fixture(scope="module")
def run(folder):
    """In a prefix of its own, whose server ends with the tests."""
    require("wine", SYSTEM_POCL)
    own = {"WINEPREFIX": str(folder / "prefix"), "WINEDEBUG": "-all", "WINEDLLOVERRIDES": "mscoree,mshtml="}
    environment = os.environ | system_driver() | own | {"DISPLAY": "", "WAYLAND_DISPLAY": ""}

    def run(length, *options, **more):
        files = ("app\\model.cltune", "--dim", f"length={length}", f"rows{length}", f"scores{length}")
        with (folder / "said").open("w+") as said:  # Wine's services would hold a pipe open
            command = ["wine", "build/run.exe", *options, *files]
            done = subprocess.run(command, cwd=folder, env=environment | more, stdout=said, stderr=said, check=False)
        return done.returncode, (folder / "said").read_text(errors="replace")

    yield run
    subprocess.run(["wineserver", "--kill"], env=environment, check=False)
    subprocess.run(["wineserver", "--wait"], env=environment, check=False)
    shutil.rmtree(folder / "prefix")  # 700 MB


def test_the_program_needs_only_libraries_that_windows_has(folder):
    headers = subprocess.check_output(["x86_64-w64-mingw32-objdump", "-p", folder / "build/run.exe"], text=True)
    assert set(re.findall(r"DLL Name: (\S+)", headers)) == {"KERNEL32.dll", "msvcrt.dll"}


def test_it_agrees_with_onnx_runtime_and_keeps_its_cache(folder, run):
    cache, written = folder / "cache/of/kernels", []
    for length in LENGTHS:
        status, said = run(length, "--cache", "cache\\of/kernels", "--repeat", "2")
        assert (status, "ms a run" in said) == (0, True), said
        check_scores(folder, length)
        written.append({path.name: path.stat().st_ino for path in cache.iterdir()})
    assert written[0] == written[-1]
    assert {name.rpartition(".")[2] for name in written[0]} == {"bin"}

    (damaged := next(cache.iterdir())).write_bytes(b"damaged")
    assert run(5, "--cache", "cache/of/kernels")[0] == 0
    check_scores(folder, 5)
    assert damaged.read_bytes() != b"damaged"


def test_errors_name_their_cause(run):
    status, said = run(10)
    assert (status, "length=1..9, and not for 10" in said) == (1, True), said
    status, said = run(5, CLTUNE_OPENCL_LIBRARY="absent.dll")
    assert (status, "absent.dll: Module not found" in said) == (1, True), said
