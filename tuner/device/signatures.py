"""Asking the compiler which arguments a kernel takes."""

import warnings
from dataclasses import dataclass
from typing import cast

import pyopencl as cl

from tuner.device.plan import Launch
from tuner.errors import BuildError


@dataclass(frozen=True)
class Declared:
    name: str
    type: str
    kind: str
    """buffer, image, local or scalar."""
    read_only: bool


@dataclass(frozen=True)
class Signature:
    kernels: tuple[str, ...]
    """All those of the program."""
    count: int = 0
    args: tuple[Declared, ...] = ()
    """Empty where the driver tells only their count."""


def signature_of(queue: cl.CommandQueue, launch: Launch) -> Signature:
    """Builds from source, because a cached binary does not describe its arguments."""
    options = [*launch.program.options, "-cl-kernel-arg-info"]
    try:
        with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            program = cl.Program(queue.context, launch.program.source).build(options, [queue.device], False)  # type: ignore[arg-type]
    except cl.Error as error:
        raise BuildError(str(error)) from None
    names = tuple(filter(None, program.kernel_names.split(";")))
    if launch.kernel not in names:
        return Signature(names)
    kernel = cl.Kernel(program, launch.kernel)
    try:
        return Signature(names, kernel.num_args, tuple(_declared(kernel, index) for index in range(kernel.num_args)))
    except cl.Error:
        return Signature(names, kernel.num_args)


def _declared(kernel: cl.Kernel, index: int) -> Declared:
    info, spaces = cl.kernel_arg_info, cl.kernel_arg_address_qualifier
    name, spelled = str(kernel.get_arg_info(index, info.NAME)), str(kernel.get_arg_info(index, info.TYPE_NAME))
    if "image2d_t" in spelled:
        access = kernel.get_arg_info(index, info.ACCESS_QUALIFIER)
        return Declared(name, spelled, "image", access == cl.kernel_arg_access_qualifier.READ_ONLY)
    space = kernel.get_arg_info(index, info.ADDRESS_QUALIFIER)
    kind = "local" if space == spaces.LOCAL else "scalar" if space == spaces.PRIVATE else "buffer"
    constant = cast(int, kernel.get_arg_info(index, info.TYPE_QUALIFIER)) & cl.kernel_arg_type_qualifier.CONST
    return Declared(name, spelled, kind, bool(constant))
