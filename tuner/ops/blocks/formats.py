"""The formats of block-quantized weights. A row of weights is a run of blocks, and a block is a NumPy record."""

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tuner.errors import InputError
from tuner.ops.core.tensor import ceil_div

Zero = Literal["middle", "uchar", "scale", "minimum"]
NBITS_BLOCKS = (16, 32, 64, 128, 256)
SCALE_TYPES = {
    "float16": ("f16", "half", "<f2"),
    "float32": ("f32", "float", "<f4"),
    "bfloat16": ("bf16", "bfloat", "<u2"),
}
"""Of MatMulNBits: the part of a format's name, the name in `block_layout.h`, and how it is stored."""
_ZERO_SUFFIXES: dict[Zero, str] = {"middle": "", "uchar": "_zp", "scale": "_fzp"}


@dataclass(frozen=True)
class BlockFormat:
    name: str
    loader: str
    """Its `FORMAT_` in `block_pack.cl`."""
    block_size: int
    fields: tuple[tuple[Any, ...], ...]
    """A block's, as NumPy takes them."""
    bits: int
    scale_steps: int
    """The weights that share a scale. This and the next two are `BLOCK`, `SCALE` and `ZERO` of `block_layout.h`."""
    scale: str = "half"
    zero: Zero = "middle"

    @property
    def level_bits(self) -> int:
        """Of a level in a kernel's registers."""
        return 8 if self.name == "iq4_nl" else max(4, self.bits)

    @cached_property
    def record(self) -> np.dtype[Any]:
        return np.dtype(list(self.fields))

    def row_bytes(self, k: int) -> int:
        return ceil_div(k, self.block_size) * self.record.itemsize

    def check_row(self, k: int) -> None:
        if self.loader != "nbits" and k % self.block_size:
            raise InputError(f"a row of {self.name} holds a multiple of {self.block_size} weights, so K cannot be {k}")

    def dequantize(self, rows: NDArray[np.uint8], k: int) -> NDArray[np.float32]:
        """From [N, bytes of a row] to [N, K], on the host."""
        blocks = np.ascontiguousarray(rows).view(self.record).reshape(-1)
        levels, scale, zero = _READERS[self.loader](self, blocks)
        weights = levels.reshape(len(blocks), -1, self.scale_steps).astype(np.float32)
        scale, zero = (np.asarray(number, np.float32)[..., None] for number in (scale, zero))
        if self.zero != "minimum":
            weights -= zero
        weights *= scale
        if self.zero == "minimum":
            weights -= zero
        return np.asarray(weights.reshape(len(rows), -1)[:, :k])


def _bit_planes(packed: Any, run: int, bits: int) -> Any:
    """Each `run` bytes hold several runs of numbers, the first in their lowest bits."""
    runs = packed.reshape(len(packed), -1, 1, run)
    planes = [runs >> shift & (1 << bits) - 1 for shift in range(0, 8, bits)]
    return np.concatenate(planes, axis=2).reshape(len(packed), -1)


def _floats(form: BlockFormat, stored: Any) -> Any:
    return (stored.astype(np.uint32) << 16).view(np.float32) if form.scale == "bfloat" else stored.astype(np.float32)


def _read_with_minimums(form: BlockFormat, blocks: Any) -> tuple[Any, Any, Any]:
    scales, minimums, rest = (blocks["scales"][:, at : at + 4] for at in (0, 4, 8))
    scale, minimum = (
        np.hstack([first & 63, low | first >> 6 << 4]) * _floats(form, blocks[factor])
        for first, low, factor in ((scales, rest & 15, "d"), (minimums, rest >> 4, "dmin"))
    )
    high = _bit_planes(blocks["qh"], 32, 1) << 4 if form.bits == 5 else 0
    return _bit_planes(blocks["qs"], 32, 4) | high, scale, minimum


def _read_small_block(form: BlockFormat, blocks: Any) -> tuple[Any, Any, Any]:
    high = _bit_planes(blocks["qh"], 1, 1) << 4 if form.bits == 5 else 0
    zero = -blocks["m"] if form.zero == "minimum" else 1 << form.bits - 1
    return _bit_planes(blocks["qs"], 16, 4) | high, blocks["d"], zero


def _read_q2_k(form: BlockFormat, blocks: Any) -> tuple[Any, Any, Any]:
    scale, minimum = (_floats(form, blocks[factor]) for factor in ("d", "dmin"))
    return _bit_planes(blocks["qs"], 32, 2), (blocks["scales"] & 15) * scale, (blocks["scales"] >> 4) * minimum


def _read_q3_k(form: BlockFormat, blocks: Any) -> tuple[Any, Any, Any]:
    scales = _bit_planes(blocks["scales"][:, :8], 8, 4) | _bit_planes(blocks["scales"][:, 8:], 4, 2) << 4
    levels = _bit_planes(blocks["qs"], 32, 2) | _bit_planes(blocks["qh"], 32, 1) << 2
    return levels, (scales.view(np.int8) - 32) * _floats(form, blocks["d"]), 4


def _read_q6_k(form: BlockFormat, blocks: Any) -> tuple[Any, Any, Any]:
    levels = _bit_planes(blocks["ql"], 64, 4) | _bit_planes(blocks["qh"], 32, 2) << 4
    return levels, blocks["scales"] * _floats(form, blocks["d"]), 32


def _read_nbits(form: BlockFormat, blocks: Any) -> tuple[Any, Any, Any]:
    zero = 1 << form.bits - 1 if form.zero == "middle" else blocks["zero"]
    zero = _floats(form, zero) if form.zero == "scale" else zero
    return _bit_planes(blocks["qs"], 1, form.bits), _floats(form, blocks["d"]), zero


_IQ4_LEVELS = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113], np.int8)
_READERS = {
    **dict.fromkeys(("q4_0", "q4_1", "q5_0", "q5_1"), _read_small_block),
    "iq4_nl": lambda form, blocks: (_IQ4_LEVELS[_bit_planes(blocks["qs"], 16, 4)], blocks["d"], 0),
    "q8_0": lambda form, blocks: (blocks["qs"], blocks["d"], 0),
    "q2_k": _read_q2_k,
    "q3_k": _read_q3_k,
    "q4_k": _read_with_minimums,
    "q5_k": _read_with_minimums,
    "q6_k": _read_q6_k,
    "nbits": _read_nbits,
}
"""Each gives the blocks' levels, scales, and zero points or minimums."""


def nbits_format(bits: int, block_size: int, scale_dtype: str, zero: Zero) -> BlockFormat:
    """MatMulNBits has three tensors. Here a block is its scale, its zero point if it has one, and then its levels."""
    short, scale, stored = SCALE_TYPES[scale_dtype]
    zeros = () if zero == "middle" else (("zero", stored if zero == "scale" else "u1", (1,)),)
    fields = (("d", stored, (1,)), *zeros, ("qs", "u1", (block_size * bits // 8,)))
    name = f"nbits{bits}_{block_size}_{short}{_ZERO_SUFFIXES[zero]}"
    return BlockFormat(name, "nbits", block_size, fields, bits, block_size, scale, zero)


_D, _M = ("d", "<f2", (1,)), ("m", "<f2", (1,))
_NIBBLES, _FIFTHS = ("qs", "u1", (16,)), ("qh", "u1", (4,))
_Q2_K = (("scales", "u1", (16,)), ("qs", "u1", (64,)), _D, ("dmin", "<f2", (1,)))
_Q3_K = (("qh", "u1", (32,)), ("qs", "u1", (64,)), ("scales", "u1", (12,)), _D)
_Q4_K = (_D, ("dmin", "<f2", (1,)), ("scales", "u1", (12,)), ("qs", "u1", (128,)))
_Q5_K = (*_Q4_K[:3], ("qh", "u1", (32,)), _Q4_K[3])
_Q6_K = (("ql", "u1", (128,)), ("qh", "u1", (64,)), ("scales", "i1", (16,)), _D)
FORMATS = {
    block_format.name: block_format
    for block_format in (
        BlockFormat("q4_0", "q4_0", 32, (_D, _NIBBLES), 4, 32),
        BlockFormat("q8_0", "q8_0", 32, (_D, ("qs", "i1", (32,))), 8, 32),
        BlockFormat("q4_k", "q4_k", 256, _Q4_K, 4, 32, "uchar", "minimum"),
        BlockFormat("q6_k", "q6_k", 256, _Q6_K, 6, 16, "char"),
        *itertools.starmap(nbits_format, itertools.product((4, 8), NBITS_BLOCKS, SCALE_TYPES, _ZERO_SUFFIXES)),
        BlockFormat("q5_0", "q5_0", 32, (_D, _FIFTHS, _NIBBLES), 5, 32),
        BlockFormat("q5_k", "q5_k", 256, _Q5_K, 5, 32, "uchar", "minimum"),
        BlockFormat("q4_1", "q4_1", 32, (_D, _M, _NIBBLES), 4, 32, zero="minimum"),
        BlockFormat("q5_1", "q5_1", 32, (_D, _M, _FIFTHS, _NIBBLES), 5, 32, zero="minimum"),
        BlockFormat("q2_k", "q2_k", 256, _Q2_K, 2, 16, "nibble", "minimum"),
        BlockFormat("q3_k", "q3_k", 256, _Q3_K, 3, 16, "char"),
        BlockFormat("iq4_nl", "iq4_nl", 32, (_D, _NIBBLES), 4, 32),
    )
}
"""C keys hold their places, so a new one goes at the end."""
FORMAT_HELP = (
    "q4_0, q4_1, q5_0, q5_1, q8_0, iq4_nl, q2_k to q6_k, "
    "or for MatMulNBits nbits{4|8}_{16|32|64|128|256}_{f16|f32|bf16}[_zp|_fzp]"
)


def format_name(given: object) -> str:
    name = str(given).strip().lower()
    if name not in FORMATS:
        raise InputError(f"there is no format of weights called {given!r:.60}; the formats are {FORMAT_HELP}")
    return name
