"""The scatter problem, and its calls on views of any rank."""

import math
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from tuner.ops.core.cases import exactly
from tuner.ops.core.fields import Choice, ElementType, Size, Switch
from tuner.ops.core.functions import FUNCTIONS
from tuner.ops.core.problem import Call, Case, Expected
from tuner.ops.core.tensor import TensorInfo
from tuner.ops.map.expression import TYPES
from tuner.ops.views.slices import SliceProblem
from tuner.plan.dtypes import DTYPES

REDUCTIONS = ("none", "add", "mul", "max", "min")


def scattered(x: NDArray[Any], indices: NDArray[Any], updates: NDArray[Any], axis: int, reduction: str) -> NDArray[Any]:
    """The indices broadcast to the updates, which have the shape of x on the other axes."""
    out, places = np.array(x), list[Any](np.indices(updates.shape, sparse=True))
    places[axis] = indices
    if reduction == "none":
        out[tuple(places)] = updates
    else:
        ufunc: Any = FUNCTIONS[reduction].reference
        ufunc.at(out, tuple(places), updates)
    return out


@dataclass(frozen=True)
class Scatter(SliceProblem):
    """A copy of x, with `out[o, indices[p], i] = updates[o, p, i]` for each p in order. So every config agrees.

    A negative index counts from the end, and one out of range writes nothing.
    """

    picks: Annotated[int, Size(help="The number of indices. Default: 1.")] = 1
    dtype: Annotated[str, ElementType(TYPES)] = "float32"
    index_dtype: Annotated[str, ElementType(("int64", "int32"))] = "int64"
    per_element: Annotated[bool, Switch(help="Each element of the updates has an index of its own.")] = False
    reduction: Annotated[str, Choice(REDUCTIONS, help="How an update joins what is there.")] = "none"

    op = "scatter"

    def __str__(self) -> str:
        indices = f"{self.picks} {self.index_dtype}" + " per_element" * self.per_element
        return f"{self._title('scatter')} {self.dtype} by {indices} reduction={self.reduction}"

    def tensors(self) -> dict[str, TensorInfo]:
        whole, updates = (
            TensorInfo(self.shape, self.dtype),
            TensorInfo((self.outer, self.picks, self.inner), self.dtype),
        )
        indices = TensorInfo(updates.shape if self.per_element else (1, self.picks, 1), self.index_dtype)
        return {"x": whole, "indices": indices, "updates": updates, "out": whole}

    def cases(self, rng: np.random.Generator) -> list[Case]:
        """Of small whole numbers, whose sums round alike everywhere, and whose products stay finite."""
        tensors, element = self.tensors(), DTYPES[self.dtype]
        indices = rng.integers(-self.length, self.length, tensors["indices"].shape).astype(self.index_dtype)
        x = rng.integers(-99, 100, self.shape).astype(element.numpy)
        shape = tensors["updates"].shape
        updates = rng.choice([-1, 1], shape) if self.reduction == "mul" else rng.integers(-99, 100, shape)
        out = scattered(x, indices, updates := updates.astype(element.numpy), 1, self.reduction)
        expected = Expected(out.astype(np.float32), self.dtype) if element.is_float else exactly(out)
        return [Case({"x": x, "indices": indices, "updates": updates}, {"out": expected})]


def scatter_call(
    x: TensorInfo, indices: TensorInfo, updates: TensorInfo, out: TensorInfo, axis: int, reduction: str = "none"
) -> Call[Scatter]:
    """The indices have the shape of the updates, or only one axis."""
    sizes = (math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :]), updates.shape[axis])
    problem = Scatter(*sizes, x.dtype, indices.dtype, len(indices.shape) > 1, reduction)
    return Call(problem, {"x": x, "indices": indices, "updates": updates, "out": out})
