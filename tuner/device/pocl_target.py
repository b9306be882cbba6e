"""Letting the PoCL from pip compile on a processor that is newer than it, such as AMD's Zen 4 and Zen 5.

Its LLVM calls Zen 5 "generic", and then refuses that name as a target, so every build fails. It takes Zen 4 for Zen 3,
which lacks AVX-512, so tiles of the width that the driver reports do not fit the registers. This release has no setting
for the target, which is why the name is replaced in the driver's own record of the device.
"""

import ctypes

import pyopencl as cl

_WHEEL = "OpenCL 3.0 PoCL 3.0-rc2  Linux, Release, RELOC, LLVM 14.0.6, SLEEF, DISTRO, POCL_DEBUG"
_LLVM_CPU_OFFSET = 640
"""Of `llvm_cpu` in `struct _cl_device_id`, in that one binary."""
_TARGETS = {16: b"skylake-avx512", 8: b"haswell"}
"""By the native vector width, which the driver finds from the processor's features."""


def name_unknown_processor(device: cl.Device) -> None:
    """Does nothing to any other driver, or where the processor is known."""
    name, width = device.version.partition("x86_64-unknown-linux-gnu-")[2], device.native_vector_width_float
    if device.platform.version == _WHEEL and (name == "generic" or (name, width) == ("znver3", 16)):
        copy = ctypes.CDLL(None).strdup  # the driver owns the name, and may free it
        copy.restype = ctypes.c_void_p
        target = copy(_TARGETS.get(width, b"x86-64"))
        ctypes.c_void_p.from_address(device.int_ptr + _LLVM_CPU_OFFSET).value = target
