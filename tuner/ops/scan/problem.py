"""The scan problem, and its calls on views of any rank."""

import math
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from tuner.ops.core.cases import exactly, nearly
from tuner.ops.core.dtypes import FLOATS, INTEGERS
from tuner.ops.core.fields import ElementType, Switch
from tuner.ops.core.problem import Call, Case
from tuner.ops.core.tensor import TensorInfo
from tuner.ops.views.slices import SliceProblem
from tuner.plan.dtypes import DTYPES


def scanned(x: NDArray[Any], axis: int, *, exclusive: bool = False) -> NDArray[Any]:
    if x.dtype == bool:
        return np.argsort(~x, axis, kind="stable").astype(np.int64)
    sums = np.cumsum(x, axis, np.float64 if x.dtype.name in FLOATS else x.dtype)
    return (np.insert(sums, 0, 0, axis).take(range(x.shape[axis]), axis) if exclusive else sums).astype(x.dtype)


@dataclass(frozen=True)
class Scan(SliceProblem):
    """Running sums. Of bool, the int64 places of the true elements in order, and then those of the false ones."""

    dtype: Annotated[str, ElementType((*FLOATS, *INTEGERS, "bool"))] = "float32"
    exclusive: Annotated[bool, Switch(help="A sum ends before its own element.")] = False

    op = "scan"

    def __str__(self) -> str:
        return f"{self._title('scan')} {self.dtype}" + " exclusive" * self.exclusive

    def tensors(self) -> dict[str, TensorInfo]:
        out = TensorInfo(self.shape, "int64" if self.dtype == "bool" else self.dtype)
        return {"x": TensorInfo(self.shape, self.dtype), "out": out}

    def cases(self, rng: np.random.Generator) -> list[Case]:
        """Of whole numbers, whose sums are the same in any order."""
        x = rng.integers(-1, 2, self.shape).astype(DTYPES[self.dtype].numpy)
        out = scanned(x, 1, exclusive=self.exclusive)
        return [Case({"x": x}, {"out": nearly(out, self.dtype) if self.dtype in FLOATS else exactly(out)})]


def scan_call(x: TensorInfo, out: TensorInfo, axis: int, *, exclusive: bool = False) -> Call[Scan]:
    sizes = (math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :]))
    return Call(Scan(*sizes, x.dtype, exclusive), {"x": x, "out": out})
