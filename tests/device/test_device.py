import json
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from tuner import MatMul, Runtime
from tuner.device.builds.programs import Compiler, retarget
from tuner.device.capabilities import Capabilities
from tuner.device.quirks import QUIRKS, apply_quirks
from tuner.ops.core.family import default_config

MALI = Capabilities("Mali-G78", compute_units=20, lanes=32, image_width=65536, image_height=65536, fp16=True)
DESKTOP = Capabilities("desktop", compute_units=80, lanes=128, fast_local_memory=True, local_memory=48 << 10)
CPU = Capabilities("cpu", kind="cpu", compute_units=8, vector_width=8, local_memory=512 << 10)


def test_devices_lists_each_once_and_marks_the_choice(cltune, rt):
    devices = json.loads(cltune("devices", "--json").stdout)["devices"]
    assert len({(device["name"], device["driver"]) for device in devices}) == len(devices)
    assert [device["name"] for device in devices if device["chosen"]] == [rt.device.name]
    assert f"* 0: {rt.device.name}" in cltune("devices").stdout


THE_DRIVERS_TARGET = """
import ctypes, numpy, os, pyopencl, tuner
from tuner.device.pocl import target as pocl_target

[device] = next(each for each in pyopencl.get_platforms() if each.version == pocl_target._WHEEL).get_devices()
name = ctypes.c_char_p.from_address(device.int_ptr + pocl_target._LLVM_CPU_OFFSET)
"""
ON_AN_UNKNOWN_PROCESSOR = f"""{THE_DRIVERS_TARGET}
name.value = b"generic"
pyopencl.Device.version = device.version.partition("-gnu-")[0] + "-gnu-generic"  # the driver wrote its own at the start
rt = tuner.Runtime(queue=pyopencl.CommandQueue(pyopencl.Context([device])))
assert rt.floor(numpy.full(99, 1.5, "float32")).tolist() == [1] * 99
"""


def test_the_pocl_from_pip_compiles_on_a_processor_that_it_does_not_know(tmp_path):
    pytest.importorskip("pocl_binary_distribution")
    caches = {"CLTUNE_CACHE": str(tmp_path), "POCL_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", ON_AN_UNKNOWN_PROCESSOR], env=os.environ | caches, check=True)


@pytest.mark.parametrize(
    ("width", "flags", "setting", "target"),
    [
        (16, "avx512f", "", "skylake-avx512"),
        (16, "avx512f avx512_vnni", "", "cascadelake"),
        (8, "avx2", "", "znver3"),
        (16, "avx512f", "0", "znver3"),
    ],
)
def test_a_zen_with_avx_512_gets_that_target_from_a_listed_quirk_that_can_be_turned_off(width, flags, setting, target):
    pytest.importorskip("pocl_binary_distribution")
    script = f"""{THE_DRIVERS_TARGET}
from tuner.device.discovery import describe
from tuner.report.devices import device_text
import pathlib
read = pathlib.Path.read_text
pathlib.Path.read_text = lambda path, *a, **k: "flags : {flags}" if path.name == "cpuinfo" else read(path, *a, **k)
name.value = b"znver3"
pyopencl.Device.version = device.version.partition("-gnu-")[0] + "-gnu-znver3"
pyopencl.Device.native_vector_width_float = {width}
print(device_text(0, describe(device), True), name.value.decode())
tuner.Runtime(queue=pyopencl.CommandQueue(pyopencl.Context([device])))
print(name.value.decode(), flush=True)
os._exit(0)  # the driver must not free Python's string
"""
    env = os.environ | {"CLTUNE_POCL_TARGET": setting}
    printed = subprocess.check_output([sys.executable, "-c", script], env=env, text=True)
    assert printed.split()[-2:] == ["znver3", target]  # describing the device changes nothing
    assert ("quirk processor-target" in printed) == (target != "znver3")


@pytest.mark.parametrize(
    ("platform", "names"),
    [
        (
            "Portable Computing Language OpenCL 3.0 PoCL 3.0-rc2",
            {"wide-built-ins", "system-linker", "slow-binaries", "dropped-buffer-images"},
        ),
        (
            "Portable Computing Language OpenCL 3.0 PoCL 3.1+debian",
            {"system-linker", "slow-binaries", "dropped-buffer-images"},
        ),
        ("rusticl OpenCL 3.0", {"fragile-compiler"}),
        ("Oclgrind OpenCL 1.2 (Oclgrind 21.10)", {"no-event-times", "simulator"}),
        ("NVIDIA CUDA OpenCL 3.0 CUDA 13.0", set()),
    ],
)
def test_quirks_apply_to_their_drivers_alone(platform, names):
    device = apply_quirks(MALI, platform)
    assert set(device.quirks) == names
    assert all(getattr(device, key) == value for q in QUIRKS if q.name in names for key, value in q.changes.items())


@pytest.mark.parametrize(
    ("device", "problem", "family"),
    [
        (MALI, MatMul(1024, 1024, 1024), "reshaped"),
        (DESKTOP, MatMul(2000, 2000, 2000), "tiled"),
        (DESKTOP, MatMul(1, 8000, 8000, adj_rhs=True), "gemv"),
        (replace(DESKTOP, mma=True), MatMul(2000, 2000, 2000, dtype="f16"), "mma"),
        (CPU, MatMul(1000, 1000, 1000), "packed"),
        (CPU, MatMul(1, 8000, 8000, adj_rhs=True), "dots"),
        (CPU, MatMul(1, 8000, 8000), "strips"),
    ],
)
def test_the_default_suits_the_device_and_the_shape(device, problem, family):
    assert default_config(problem, device).family == family


def test_the_program_cache_spares_a_build_and_survives_damage(tmp_path, monkeypatch):
    monkeypatch.setenv("CLTUNE_CACHE", str(tmp_path))
    x, builds, compile_source = np.array([1.5, -1.5], np.float32), [], Compiler._compile
    monkeypatch.setattr(Compiler, "_compile", lambda *args: builds.append(1) or compile_source(*args))
    for damage, total in ((False, 1), (False, 1), (True, 2), (False, 2)):
        for path in (tmp_path / "programs").iterdir() if damage else ():
            path.write_bytes(path.read_bytes()[:-9] + b"\0" * 9 + b"x")
        assert Runtime().floor(x).tolist() == [1, -2]
        assert len(builds) == total


def test_debug_keeps_source_options_and_log(tmp_path):
    Runtime(debug=tmp_path).floor(np.ones(3, np.float32))
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".cl", ".log", ".options"]
    assert "-Dout_TYPE=f32" in next(tmp_path.glob("*.options")).read_text()


def test_retargeting_uncovers_hidden_instructions():
    ptx = b".target sm_90, texmode_independent\n// a comment\n\t//cltune:wgmma.fence.sync.aligned;\n"
    assert (
        retarget(ptx, "sm_90a") == b".target sm_90a, texmode_independent\n// a comment\n\twgmma.fence.sync.aligned;\n"
    )


def test_a_hidden_register_count_moves_to_the_head_of_its_own_kernel():
    first, head = b".entry a()\n.reqntid 32, 1, 1\n{\n}\n", b".entry b()\n.reqntid 384, 1, 1\n"
    edited = retarget(first + head + b"{\n//cltune:.maxnreg 168\nret;\n}\n", "sm_90a")
    assert edited.split() == (first + head + b".maxnreg 168 { ret; }").split()
