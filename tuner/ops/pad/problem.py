"""The padding problem, and its calls on views of any rank."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np

from tuner.errors import InputError
from tuner.ops.core.cases import exactly, random_bits
from tuner.ops.core.dtypes import BITS, itemsize
from tuner.ops.core.epilogue import PLAIN, Epilogue
from tuner.ops.core.fields import Choice, ElementType, Numbers
from tuner.ops.core.nhwc import ImageProblem
from tuner.ops.core.problem import Call, Case
from tuner.ops.core.tensor import TensorInfo
from tuner.ops.core.traversal import memory_order
from tuner.plan.dtypes import DTYPES
from tuner.plan.sizes import maximum, minimum, most, same

_SIDES = Numbers("N,H,W,C|N0,N1,H0,H1,W0,W1,C0,C1", (4, 8), 0, help="On both sides of each axis, or before and after.")
_RANK = 4


@dataclass(frozen=True)
class Pad(ImageProblem):
    """NumPy's `pad`. The constant is the value `fill_bits`, which `fill_values` makes."""

    sides: Annotated[Any, _SIDES]
    border: Annotated[str, Choice(("constant", "edge", "reflect", "wrap"), help="Default: constant.")] = "constant"
    dtype: Annotated[str, ElementType(tuple(DTYPES), help="float32 (the default), or any other.")] = "float32"

    op = "pad"

    def __str__(self) -> str:
        return self._words("by", ",".join(map(str, self.sides)))

    @property
    def pairs(self) -> list[tuple[int, int]]:
        return list(zip(self.sides[::2], self.sides[1::2], strict=True))

    @property
    def category(self) -> Hashable:
        return self.op, itemsize(self.dtype), any(self.pairs[-1])

    def default_values(self, epilogue: Epilogue = PLAIN) -> Mapping[str, int | float]:
        return fill_values(0, self.dtype)

    def tensors(self) -> dict[str, TensorInfo]:
        shape = tuple(size + sum(pair) for size, pair in zip(self.shape, self.pairs, strict=True))
        return {"x": TensorInfo(self.shape, self.dtype), "out": TensorInfo(shape, self.dtype)}

    def cases(self, rng: np.random.Generator) -> list[Case]:
        x, fill = random_bits(rng, self.shape, itemsize(self.dtype)), 90
        options: dict[str, Any] = {"mode": self.border} | (
            {"constant_values": fill} if self.border == "constant" else {}
        )
        return [Case({"x": x}, {"out": exactly(np.pad(x, self.pairs, **options))}, fill_values(fill, x.dtype.name))]


def fill_values(value: float, dtype: str) -> dict[str, int]:
    with np.errstate(over="ignore"):
        return {"fill_bits": int(np.array(value, DTYPES[dtype].numpy).view(BITS[itemsize(dtype)]))}


def _cropped(x: TensorInfo, before: Sequence[int], after: Sequence[int]) -> TensorInfo:
    shape = [size + minimum(a, 0) + minimum(b, 0) for size, a, b in zip(x.shape, before, after, strict=True)]
    if any(size < 1 for size in shape):
        raise InputError(f"the negative padding leaves nothing of a tensor of shape {x.shape}")
    skipped = sum(-minimum(count, 0) * stride for count, stride in zip(before, x.strides, strict=True))
    return replace(x.view(shape, x.strides), offset=x.offset + skipped)


def pad_call(x: TensorInfo, out: TensorInfo, before: Sequence[int], mode: str = "constant") -> Call[Pad]:
    """What comes after on each axis follows from the shape of `out`. A negative number crops x first."""
    if not len(x.shape) == len(out.shape) == len(before) or x.dtype != out.dtype:
        raise InputError(f"{x.dtype} of shape {x.shape} cannot be padded to {out.dtype} of shape {out.shape}")
    x = _cropped(x, before, [whole - size - a for whole, size, a in zip(out.shape, x.shape, before, strict=True)])
    axes: list[tuple[int, ...]] = []  # the sizes of x and out, what comes before, and the strides of x and out
    for axis in (axis for axis in memory_order(out) if most(out.shape[axis]) > 1):
        size, whole, x_step, out_step = x.shape[axis], out.shape[axis], x.strides[axis], out.strides[axis]
        follows = axes and all(map(same, axes[-1][3:], (size * x_step, size * out_step)))
        if follows and same(size, whole) and same(*axes[-1][:2]):
            size = whole = size * axes.pop()[0]
        axes.append((size, whole, maximum(0, before[axis]), x_step, out_step))
    if len(axes) > _RANK:
        raise InputError(f"a padding of {len(axes)} axes that cannot be merged is past the limit of {_RANK}")
    shape, wholes, firsts, x_strides, out_strides = zip(*[(1, 1, 0, 0, 0)] * (_RANK - len(axes)), *axes, strict=True)
    sides = [side for size, whole, a in zip(shape, wholes, firsts, strict=True) for side in (a, whole - size - a)]
    n, h, w, c = shape
    return Call(
        Pad(n, h, w, c, sides, mode, x.dtype), {"x": x.view(shape, x_strides), "out": out.view(wholes, out_strides)}
    )
