"""The bundled OpenCL C, with its includes resolved, so that a program is one self-contained text."""

from collections.abc import Mapping
from functools import cache, lru_cache
from pathlib import PurePath

from tuner.files import joined_text
from tuner.plan.plan import Program

Defines = Mapping[str, bool | int | float | str]
"""A key that starts with a dash is an option of its own, such as -cl-std.

A key that is a header's name gives another header to include in its place.
"""


BUILT_INS = "cpu/built_ins.h"


@cache
def kernel_source(name: str, replaced: tuple[tuple[str, str], ...] = ()) -> str:
    """The file `name` of `kernels/`. Each header stands once, where it is first included."""
    return joined_text("tuner.kernels", name, dict(replaced))


@lru_cache(1024)
def after_header(header: str, source: str) -> str:
    return kernel_source(header) + source


def kernel_name(source: str) -> str:
    """A file's main kernel is named after it."""
    return PurePath(source).stem


def bundled_program(name: str, defines: Defines, ptx_target: str | None = None) -> Program:
    headers = {key: str(value) for key, value in defines.items() if key.endswith(".h")}
    options = (
        f"{'' if key.startswith('-') else '-D'}{key}={int(value) if isinstance(value, bool) else value}"
        for key, value in sorted(defines.items())
        if key not in headers
    )
    return Program(kernel_source(name, tuple(headers.items())), tuple(options), ptx_target)
