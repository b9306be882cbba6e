"""Descriptions of tensors: where their elements lie, and which shapes they can take without a copy."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from tuner.errors import InputError
from tuner.ops.core.dtypes import itemsize
from tuner.plan.dtypes import DTYPES, DType
from tuner.plan.sizes import common_divisor, is_multiple, is_symbolic, most, same

MAX_ELEMENTS = 2**31 - 2**16
"""Kernels index with `int`, and a tile may reach a little past the last element."""
MAX_ALIGN = 16


def ceil_div(count: int, step: int) -> int:
    return -(-count // step)


def round_up(count: int, step: int) -> int:
    return ceil_div(count, step) * step


def dense_strides(shape: Sequence[int], size: int) -> tuple[int, ...]:
    return tuple(size * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def fold_axes(shape: Sequence[int], *strides: Sequence[int]) -> list[tuple[int, ...]]:
    """The fewest axes that walk tensors of one shape together, outermost first: a size, then a stride for each."""
    axes: list[tuple[int, ...]] = []
    for size, *steps in zip(shape, *strides, strict=True):
        if same(size, 1):
            continue
        if axes and all(same(outer, size * step) for outer, step in zip(axes[-1][1:], steps, strict=True)):
            size *= axes.pop()[0]
        axes.append((size, *steps))
    return axes


_is_negative = partial(operator.gt, 0)


@cache
def _dtype_text(dtype: DTypeLike) -> str:
    """A text that NumPy reads back, which the name of a string or record type is not."""
    if isinstance(dtype, str) and dtype in DTYPES:
        return dtype
    exact = np.dtype(dtype)
    registered = exact.isbuiltin == 2  # as those of ml_dtypes are
    return exact.str if exact.kind in "SUV" and not registered else exact.name


@dataclass(frozen=True)
class TensorInfo:
    """A tensor without its data. Strides and offset are in bytes; without strides it is row-major and dense.

    With symbolic sizes, its properties tell what is known at every size: an axis that may be 1 counts as longer.
    """

    shape: tuple[int, ...]
    dtype: Any = "float32"
    """Anything that NumPy takes; it is kept as a name."""
    strides: tuple[int, ...] = ()
    offset: int = 0
    scale: float | tuple[float, ...] | None = None
    """Set where it is quantized: one number, or for weights one for each output channel."""
    zero_point: int = 0
    constant: bool = False
    """The data never changes, so whatever is derived from it alone is derived once."""
    buffer: str = ""
    """Its name in a plan. To `validate`, tensors with the same name here share their memory."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(self.shape))
        object.__setattr__(self, "dtype", _dtype_text(self.dtype))
        object.__setattr__(self, "strides", tuple(self.strides or dense_strides(self.shape, self.itemsize)))
        if len(self.strides) != len(self.shape) or True in map(_is_negative, self.shape):
            raise InputError(f"the shape {self.shape} with the strides {self.strides} describes no tensor")

    @property
    def element(self) -> DType:
        """The record of `dtype`."""
        return DTYPES[self.dtype]

    @property
    def itemsize(self) -> int:
        return itemsize(self.dtype)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def has_rows(self) -> bool:
        """The elements of the last axis lie together."""
        return same(self.shape[-1], 1) or same(self.strides[-1], self.itemsize)

    @property
    def is_dense(self) -> bool:
        axes = fold_axes(self.shape, self.strides)
        return not axes or (len(axes) == 1 and same(axes[0][1], self.itemsize))

    @property
    def align(self) -> int:
        """The largest power of two, up to 16, that divides the address of every row."""
        outer = (stride for size, stride in zip(self.shape[:-1], self.strides[:-1], strict=True) if most(size) > 1)
        return common_divisor(MAX_ALIGN, self.offset, *outer)

    @property
    def span(self) -> range:
        """From its first byte to its last."""
        reaches = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        first = self.offset + sum(min(reach, 0) for reach in reaches)
        return range(first, first + (sum(map(abs, reaches)) + self.itemsize) * bool(self.size))

    @property
    def stored(self) -> Self:
        """With one element on each axis along which it repeats."""
        shape = [size if stride else 1 for size, stride in zip(self.shape, self.strides, strict=True)]
        return self.view(shape, self.strides)

    def view(self, shape: Sequence[int], strides: Sequence[int]) -> Self:
        return replace(self, shape=tuple(shape), strides=tuple(strides))

    def reshaped(self, shape: Sequence[int]) -> Self | None:
        """The same elements in another shape, or None where that takes a copy."""
        axes, strides = fold_axes(self.shape, self.strides), []
        left, step = 1, self.itemsize
        for size in reversed(shape):
            if axes and same(left, 1) and most(size) > 1:
                left, step = axes.pop()
            if not is_multiple(left, size) if axes else left % size:
                return None
            strides.append(step)
            left, step = left // size, step * size
        return self.view(shape, strides[::-1])

    def transposed(self) -> Self:
        """With the last two axes exchanged."""
        (*shape, rows, cols), (*strides, row, col) = self.shape, self.strides
        return self.view((*shape, cols, rows), (*strides, col, row))

    def with_axis(self, axis: int) -> Self:
        """With an axis of size 1 before the present one of that number."""
        shape, strides = self.shape, self.strides
        return self.view((*shape[:axis], 1, *shape[axis:]), (*strides[:axis], self.itemsize, *strides[axis:]))

    def broadcast_to(self, shape: Sequence[int]) -> Self:
        wanted = (*self.shape, *shape)[len(shape) :]
        axes = zip(self.shape, self.strides, wanted, strict=True)
        kept = (step if (is_symbolic(size) and same(size, whole)) or size > 1 else 0 for size, step, whole in axes)
        return self.view(shape, (*[0] * (len(shape) - len(self.shape)), *kept))
