"""The gather problem, and its calls on views of any rank."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

import numpy as np

from tuner.errors import InputError
from tuner.ops.blocks.cases import random_rows
from tuner.ops.blocks.formats import FORMATS, format_name
from tuner.ops.core.cases import exactly, nearly, random_bits
from tuner.ops.core.declaration import families_in
from tuner.ops.core.dtypes import FLOATS, itemsize
from tuner.ops.core.family import Family
from tuner.ops.core.fields import Choice, ElementType, Size, Switch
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
    weights: Annotated[
        str | None, Choice(tuple(FORMATS), True, format_name, help="x is constant rows in this format, as for matmul.")
    ] = None

    op = "gather"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.weights:
            if self.outer != 1 or self.per_element or self.dtype not in FLOATS:
                raise InputError("a gather of weights takes whole rows of one matrix, as floats")
            FORMATS[self.weights].check_row(self.inner)

    def families(self) -> Mapping[str, Family[Any]]:
        return families_in("tuner.ops.gather.block_families") if self.weights else super().families()

    def __str__(self) -> str:
        indices = f"{self.picks} {self.index_dtype}" + " per_element" * self.per_element
        return f"{self._title('gather')} {self.dtype} by {indices}" + f" weights={self.weights}" * bool(self.weights)

    @property
    def category(self) -> Hashable:
        return self.op, itemsize(self.dtype), self.weights or (self.across and not self.per_element)

    @property
    def nbytes(self) -> int:
        tensors = self.tensors()
        return 2 * tensors["out"].nbytes + tensors["indices"].nbytes

    def tensors(self) -> dict[str, TensorInfo]:
        shape = (self.outer, self.picks, self.inner)
        indices = TensorInfo(shape if self.per_element else (1, self.picks, 1), self.index_dtype)
        x = TensorInfo(self.shape, self.dtype)
        if self.weights:
            x = TensorInfo((1, self.length, FORMATS[self.weights].row_bytes(self.inner)), "uint8", constant=True)
        return {"x": x, "indices": indices, "out": TensorInfo(shape, self.dtype)}

    def call_cases(self, call: Call[Self], rng: np.random.Generator) -> list[Case]:
        return [replace(case, values={"lowest": -self.length}) for case in self.cases(rng)]

    def cases(self, rng: np.random.Generator) -> list[Case]:
        if self.weights:
            form = FORMATS[self.weights]
            rows = random_rows(form, self.length, self.inner, rng)
            picked = rng.integers(-self.length, self.length, self.picks).astype(self.index_dtype)
            out = nearly(form.dequantize(rows[picked], self.inner)[None], self.dtype)
            return [Case({"x": rows[None], "indices": picked.reshape(1, -1, 1)}, {"out": out})]
        x = random_bits(rng, self.shape, itemsize(self.dtype))
        indices = rng.integers(-self.length, self.length, self.tensors()["indices"].shape).astype(self.index_dtype)
        return [Case({"x": x, "indices": indices}, {"out": exactly(np.take_along_axis(x, indices, 1))})]


def block_gather_call(x: TensorInfo, indices: TensorInfo, out: TensorInfo, weights: str) -> Call[Gather]:
    """Of the rows of constant [N, bytes of a row] weights in that format."""
    problem = Gather(1, x.shape[0], out.shape[-1], indices.size, out.dtype, indices.dtype, weights=weights)
    return Call(problem, {"x": replace(x.with_axis(0), constant=True), "indices": indices, "out": out})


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
