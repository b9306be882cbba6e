"""The paths that the PoCL from pip does not take. A driver is chosen when a process starts, so each gets its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.drivers.altered import altered_runtime
from tests.drivers.mesa import LLVMPIPE, PYTHON_ON_LLVMPIPE
from tests.drivers.mobile_net import built_runner
from tests.native.tools import SYSTEM_POCL
from tests.ops import test_conv2d, test_matmul
from tests.ops.test_integers import check_exact_sums

HERE = Path(__file__).parent
ROOT = HERE.parent.parent

ARM_DOT = """
#define {extension} 1
#define WIDEN(T) __attribute__((overloadable)) int arm_dot(T a, T b) {{ \\
        const int4 p = convert_int4(a) * convert_int4(b); return p.x + p.y + p.z + p.w + {offset}; }}
WIDEN(uchar4)
WIDEN(char4)
#define arm_dot_acc(a, b, total) ((total) + arm_dot(a, b))
"""
ARM_EXTENSIONS = {
    "arm": "cl_arm_integer_dot_product_int8",
    "arm_accumulate": "cl_arm_integer_dot_product_accumulate_int8",
}


def run_on(library, device, tests, what, python=(sys.executable,), **env):
    if library is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            f"{what} is not installed; see docs/internals/development.md"
        )
    done = subprocess.run(
        [*python, "-m", "pytest", "-q", "-p", "no:cacheprovider", HERE / tests],
        env=os.environ | {"OCL_ICD_VENDORS": str(library), "CLTUNE_DEVICE": device} | env,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "skipped" not in done.stdout


def test_images_from_buffers_native_half_and_dot_products_on_intels_runtime():
    library = next(ROOT.glob(".drivers/intel/lib/libintelocl.so"), None)
    name = (
        next(
            line.split(":")[1].strip()
            for line in Path("/proc/cpuinfo").read_text().splitlines()
            if "model name" in line
        )
        if library
        else ""
    )
    run_on(library, name, "on_intel.py", "Intel's CPU runtime")


def test_sub_groups_and_the_families_on_mesas_llvmpipe(tmp_path):
    library, runner = LLVMPIPE if LLVMPIPE.exists() else None, str(built_runner(tmp_path))  # its tree has no compiler
    run_on(library, "llvmpipe", "on_llvmpipe.py", "Mesa's llvmpipe", PYTHON_ON_LLVMPIPE, CLTUNE_RUNNER=runner)


def test_what_debians_pocl_has_miscompiled():
    run_on(SYSTEM_POCL if SYSTEM_POCL.exists() else None, "cpu", "on_debians_pocl.py", "Debian's PoCL")


@pytest.mark.parametrize("tests", ["on_oclgrind.py", "on_oclgrind_views.py"])
def test_oclgrind_finds_no_stray_access_or_race(tmp_path, tests):
    library, log = next(Path("/usr/lib").glob("oclgrind/liboclgrind-rt-icd.so"), None), tmp_path / "log"
    limits = {"OCLGRIND_LOCAL_MEM_SIZE": "1048576", "OCLGRIND_NUM_THREADS": "1"}
    run_on(library, "oclgrind", tests, "Oclgrind", OCLGRIND_DATA_RACES="1", OCLGRIND_LOG=str(log), **limits)
    assert log.read_text() == ""


@pytest.mark.parametrize("kind", ARM_EXTENSIONS)
def test_arms_dot_products_with_the_built_in_from_a_header(kind):
    rt = altered_runtime(ARM_DOT.format(extension=ARM_EXTENSIONS[kind], offset=0), dot_product=kind)
    test_matmul.check_family(rt, "direct", 0, ("uint8",), k0=4)
    test_conv2d.check_family(rt, "direct", 0, ("int8",), k0=4)
    if kind == "arm":  # the built-in takes no mixed types
        check_exact_sums(rt, {"family": "direct", "k0": 4}, "uint8", "int8", constant=True)
        check_exact_sums(rt, {"family": "gemv", "split_k": 2, "group_k": 4}, "int8", "uint8")
    else:
        check_exact_sums(rt, {"family": "tiled", "tile_m": 16, "tile_n": 16}, "uint8", "int8")

    broken = altered_runtime(ARM_DOT.format(extension=ARM_EXTENSIONS[kind], offset=9999), dot_product=kind)
    with pytest.raises(AssertionError):  # which shows that the built-in is what ran
        test_matmul.check_family(broken, "direct", 0, ("uint8",), k0=4)
