"""The top-k problem, and its calls on views of any rank."""

import math
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from tuner.errors import InputError
from tuner.ops.core.cases import centred_floats, exactly, random_bits, with_non_finite
from tuner.ops.core.dtypes import FLOATS, INTEGERS
from tuner.ops.core.fields import ElementType, Size, Switch
from tuner.ops.core.problem import Call, Case
from tuner.ops.core.tensor import TensorInfo
from tuner.ops.views.slices import SliceProblem
from tuner.plan.dtypes import DTYPES


def top_places(x: NDArray[Any], k: int, axis: int, *, smallest: bool) -> NDArray[Any]:
    x = x.astype(np.float32) if x.dtype.name in FLOATS else x
    if smallest:
        order = np.argsort(x, axis, kind="stable")
    else:
        order = x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, kind="stable"), axis)
    return order.take(range(k), axis).astype(np.int64)


@dataclass(frozen=True)
class TopK(SliceProblem):
    """The places of each slice's k largest elements, from the largest on. Of equal ones, the earlier is first.

    NaN is larger than any number.
    """

    k: Annotated[int, Size(help="How many are wanted. Default: 1.")] = 1
    dtype: Annotated[str, ElementType((*FLOATS, *INTEGERS))] = "float32"
    smallest: Annotated[bool, Switch(help="The smallest instead, from the smallest on.")] = False

    op = "top_k"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.k > self.length:
            raise InputError(f"k is {self.k!r}, but there are only {self.length!r} elements")

    def __str__(self) -> str:
        return f"{self._title('top_k')} {self.dtype} k={self.k}" + " smallest" * self.smallest

    def tensors(self) -> dict[str, TensorInfo]:
        return {"x": TensorInfo(self.shape, self.dtype), "out": TensorInfo((self.outer, self.k, self.inner), "int64")}

    def cases(self, rng: np.random.Generator) -> list[Case]:
        element = DTYPES[self.dtype]
        tied = rng.integers(-2, 3, self.shape).astype(element.numpy)
        if element.is_float:
            varied, tied = centred_floats(rng, self.shape, self.dtype), with_non_finite(tied)
        else:
            varied = random_bits(rng, self.shape, element.block_bytes).view(self.dtype)
        return [
            Case({"x": x}, {"out": exactly(top_places(x, self.k, 1, smallest=self.smallest))}, winners_only=x is tied)
            for x in (varied, tied)
        ]


def top_k_call(x: TensorInfo, out: TensorInfo, axis: int, *, smallest: bool = False) -> Call[TopK]:
    sizes = (math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :]), out.shape[axis])
    return Call(TopK(*sizes, x.dtype, smallest), {"x": x, "out": out})
