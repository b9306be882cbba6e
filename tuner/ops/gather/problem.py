"""The gather problem, and its calls on views of any rank."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Annotated, Self

import numpy as np

from tuner.errors import InputError
from tuner.ops.core.cases import exactly, random_bits
from tuner.ops.core.dtypes import itemsize
from tuner.ops.core.fields import ElementType, Size, Switch
from tuner.ops.core.problem import Call, Case
from tuner.ops.core.tensor import TensorInfo
from tuner.ops.views.axes import axis_number, require_shape
from tuner.ops.views.slices import SliceProblem
from tuner.plan.dtypes import DTYPES


@dataclass(frozen=True)
class Gather(SliceProblem):
    """`out[o, p, i] = x[o, indices[p], i]`. A negative index counts from the end, and one out of range gives 0."""

    picks: Annotated[int, Size(help="The number of indices. Default: 1.")] = 1
    dtype: Annotated[str, ElementType(tuple(DTYPES), help="float32 (the default), or any other.")] = "float32"
    index_dtype: Annotated[str, ElementType(("int64", "int32"))] = "int64"
    per_element: Annotated[bool, Switch(help="Each element of the result has an index of its own.")] = False

    op = "gather"

    def __str__(self) -> str:
        indices = f"{self.picks} {self.index_dtype}" + " per_element" * self.per_element
        return f"{self._title('gather')} {self.dtype} by {indices}"

    @property
    def category(self) -> Hashable:
        return self.op, itemsize(self.dtype), self.across and not self.per_element

    @property
    def nbytes(self) -> int:
        tensors = self.tensors()
        return 2 * tensors["out"].nbytes + tensors["indices"].nbytes

    def tensors(self) -> dict[str, TensorInfo]:
        shape = (self.outer, self.picks, self.inner)
        indices = TensorInfo(shape if self.per_element else (1, self.picks, 1), self.index_dtype)
        return {"x": TensorInfo(self.shape, self.dtype), "indices": indices, "out": TensorInfo(shape, self.dtype)}

    def call_cases(self, call: Call[Self], rng: np.random.Generator) -> list[Case]:
        return [replace(case, values={"lowest": -self.length}) for case in self.cases(rng)]

    def cases(self, rng: np.random.Generator) -> list[Case]:
        x = random_bits(rng, self.shape, itemsize(self.dtype))
        indices = rng.integers(-self.length, self.length, self.tensors()["indices"].shape).astype(self.index_dtype)
        return [Case({"x": x, "indices": indices}, {"out": exactly(np.take_along_axis(x, indices, 1))})]


def gather_call(
    x: TensorInfo, indices: TensorInfo, out: TensorInfo, axis: int, *, elements: bool = False
) -> Call[Gather]:
    """NumPy's `take`, or with `elements` its `take_along_axis`, where the indices may be shorter on the other axes."""
    axis = axis_number(axis, len(x.shape))
    if x.dtype != out.dtype:
        raise InputError(f"a gather cannot turn {x.dtype} into {out.dtype}")
    if elements:
        shape = (*indices.shape[:axis], x.shape[axis], *indices.shape[axis + 1 :])
        if len(indices.shape) != len(x.shape) or any(a > b for a, b in zip(shape, x.shape, strict=True)):
            raise InputError(f"indices of shape {indices.shape} cannot pick the elements of {x.shape}")
        x = x.view(shape, x.strides)
    before, picks, after = (
        x.shape[:axis],
        indices.shape[axis : axis + 1] if elements else indices.shape,
        x.shape[axis + 1 :],
    )
    require_shape("out", out, (*before, *picks, *after))
    sizes = (math.prod(before), x.shape[axis], math.prod(after), math.prod(picks))
    return Call(Gather(*sizes, x.dtype, indices.dtype, elements), {"x": x, "indices": indices, "out": out})
