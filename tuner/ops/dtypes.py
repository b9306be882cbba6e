"""Element types: their names, and how kernels are told of them."""

from functools import cache
from typing import Any

import numpy as np

from tuner.device.capabilities import Capabilities
from tuner.device.sources import Defines
from tuner.errors import InputError

FLOATS = ("float32", "float16")
EIGHT_BIT = ("uint8", "int8")
QUANTIZED = (*EIGHT_BIT, "int16")
BITS = {1: "uint8", 2: "uint16", 4: "uint32", 8: "uint64"}
"""The type that stands for any element of that size where it is only moved."""

C_TYPES = {
    "float64": "double",
    "float32": "float",
    "float16": "ushort",
    "uint8": "uchar",
    "int8": "char",
    "uint16": "ushort",
    "int16": "short",
    "uint32": "uint",
    "int32": "int",
    "uint64": "ulong",
    "int64": "long",
}

_ALIASES = {
    "float32": ("f32", "fp32", "float", "single"),
    "float16": ("f16", "fp16", "half"),
    "float64": ("f64", "fp64", "double"),
    "uint8": ("u8", "qasymm8"),
    "int8": ("i8", "s8", "qasymm8_signed"),
    "int16": ("i16", "s16", "qsymm16"),
}
_NAMES = {alias: name for name, aliases in _ALIASES.items() for alias in aliases}


def dtype_name(dtype: Any, supported: tuple[str, ...], user: str) -> str:
    """NumPy's name for `dtype`, which may be a type or a name such as `fp16`, if `user` supports it."""
    text = np.dtype(dtype).name if isinstance(dtype, type) else str(dtype).strip().lower()
    name = _NAMES.get(text, text)
    if name not in supported:
        raise InputError(f"{user} does not support the dtype {text!r}; it takes {', '.join(supported)}")
    return name


@cache
def itemsize(dtype: str) -> int:
    return np.dtype(dtype).itemsize


def type_defines(dtype: str, device: Capabilities, *, half_sums: bool = False) -> Defines:
    """The options of `types.h`."""
    return {
        "STORED": C_TYPES[dtype],
        "HALF": dtype == "float16",
        "INTEGER": dtype not in FLOATS,
        "HALF_SUMS": half_sums and device.fp16,
        "INLINE_PTX": device.inline_ptx,
    }
