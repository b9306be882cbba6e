"""The quirk `processor-target`: letting the PoCL from pip compile on a newer processor, such as AMD's Zen 4 and Zen 5.

Its LLVM calls Zen 5 "generic", and then refuses that name as a target, so every build fails. It takes Zen 4 for Zen 3,
which lacks AVX-512, so tiles of the width that the driver reports do not fit the registers. The newest wheel reads
neither POCL_LLVM_CPU_NAME nor POCL_KERNELLIB_NAME, so the name is replaced in the driver's own record of the device.
"""

import ctypes
import os
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pyopencl as cl

_WHEEL = "OpenCL 3.0 PoCL 3.0-rc2  Linux, Release, RELOC, LLVM 14.0.6, SLEEF, DISTRO, POCL_DEBUG"
_LLVM_CPU_OFFSET = 640
"""Of `llvm_cpu` in `struct _cl_device_id`, in that one binary."""
_TARGETS = {16: b"skylake-avx512", 8: b"haswell"}
"""By the native vector width, which the driver finds from the processor's features."""


def needs_target(platform: str, device_version: str, vector_width: int) -> bool:
    """False for any other driver, where the processor is known, and with CLTUNE_POCL_TARGET=0."""
    name = device_version.partition("x86_64-unknown-linux-gnu-")[2]
    unknown = name == "generic" or (name, vector_width) == ("znver3", 16)
    return unknown and platform.endswith(_WHEEL) and os.environ.get("CLTUNE_POCL_TARGET") != "0"


def _target(width: int) -> bytes:
    """8-bit products are almost three times as fast with VNNI, which a virtual machine may hide."""
    if width == 16 and "avx512_vnni" in Path("/proc/cpuinfo").read_text().split():
        return b"cascadelake"
    return _TARGETS.get(width, b"x86-64")


@cache
def set_target(device: "cl.Device") -> None:
    """To be called before the first build. It asks the driver itself, as capabilities may come from a table."""
    width = device.native_vector_width_float
    if needs_target(device.platform.version, device.version, width):
        copy = ctypes.CDLL(None).strdup  # the driver owns the name, and may free it
        copy.restype = ctypes.c_void_p
        ctypes.c_void_p.from_address(device.int_ptr + _LLVM_CPU_OFFSET).value = copy(_target(width))
