"""The reduction problem, and its calls on views of any rank."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from tuner.errors import InputError, UnsupportedError
from tuner.ops.core.cases import RELATIVE_ERROR, UNDERFLOW, centred_floats, exactly, non_finite_case, with_non_finite
from tuner.ops.core.dtypes import FLOATS, INTEGERS
from tuner.ops.core.fields import Choice, ElementType
from tuner.ops.core.problem import Call, Case, Expected
from tuner.ops.core.tensor import TensorInfo
from tuner.ops.views.slices import SliceProblem, arranged, axis_numbers
from tuner.plan.dtypes import DTYPES


def _mean(x: Any) -> Any:
    total, count = x.sum(1), x.dtype.type(x.shape[1])
    return total / count if x.dtype.kind == "f" else (total - np.fmod(total, count)) // count


def _norm(x: Any) -> Any:
    squares = (x * x).sum(1)
    return np.sqrt(squares) if x.dtype.kind == "f" else np.vectorize(math.isqrt, [x.dtype])(squares.astype(np.uint64))


# Along axis 1, of float64 or of 64-bit integers.
REDUCTIONS: Mapping[str, Callable[[Any], Any]] = {
    "sum": lambda x: x.sum(1),
    "mean": _mean,
    "max": lambda x: x.max(1),
    "min": lambda x: x.min(1),
    "prod": lambda x: x.prod(1),
    "l1": lambda x: np.abs(x).sum(1),
    "l2": _norm,
    "sum_square": lambda x: (x * x).sum(1),
    "log_sum": lambda x: np.log(x.sum(1)),
    "log_sum_exp": lambda x: np.logaddexp.reduce(x, 1),
    "argmax": lambda x: x.argmax(1),
    "argmin": lambda x: x.argmin(1),
    "argmax_last": lambda x: x.shape[1] - 1 - x[:, ::-1].argmax(1),
    "argmin_last": lambda x: x.shape[1] - 1 - x[:, ::-1].argmin(1),
}
PLACES = ("argmax", "argmin", "argmax_last", "argmin_last")
_EXTREMES = ("max", "min", *PLACES)
_LOGARITHMS = ("log_sum", "log_sum_exp")


@dataclass(frozen=True)
class Reduce(SliceProblem):
    """`out` is [outer, 1, inner], and int64 where it holds places."""

    reduction: Annotated[str, Choice(tuple(REDUCTIONS), help="Default: sum.")] = "sum"
    dtype: Annotated[str, ElementType((*FLOATS, *INTEGERS, "bool"))] = "float32"

    op = "reduce"
    always_written = ("reduction", "dtype")

    def __post_init__(self) -> None:
        super().__post_init__()
        element = DTYPES[self.dtype]
        if not element.is_float and (
            self.reduction in _LOGARITHMS or not (element.is_integer or self.reduction in _EXTREMES)
        ):
            raise UnsupportedError(f"the reduction {self.reduction} does not take {self.dtype}")

    def __str__(self) -> str:
        return f"{self._title('reduce')} {self.dtype} {self.reduction}"

    @property
    def gives_places(self) -> bool:
        return self.reduction in PLACES

    @property
    def category(self) -> Hashable:
        return self.op, self.dtype, self.across, self.gives_places

    def tensors(self) -> dict[str, TensorInfo]:
        out = TensorInfo((self.outer, 1, self.inner), "int64" if self.gives_places else self.dtype)
        return {"x": TensorInfo(self.shape, self.dtype), "out": out}

    def _inputs(self, rng: np.random.Generator) -> list[Any]:
        element = DTYPES[self.dtype]
        # About one element in each slice stands out, so that none can be dropped unseen, however long the slice.
        rare = rng.random(self.shape, np.float32) < 1 / self.length
        ends = np.zeros(self.shape, bool)
        ends[::2, -1] = ends[1::2, 0] = True
        base = 1 if self.reduction == "prod" or "min" in self.reduction else 0
        marked = [np.where(marks, 0 if "min" in self.reduction else 2, base) for marks in (rare, ends)]
        if not element.is_float:
            usual = rng.integers(-9 * (element.kind == "signed"), 10 if element.is_integer else 2, self.shape, np.int8)
        elif self.reduction == "prod":
            usual = np.exp(centred_floats(rng, self.shape, "float32", self.length**-0.5))
        else:
            usual = (centred_floats(rng, self.shape, "float32") + 1.5) * min(1, 1000 / self.length) ** 0.5 / 16
        return [array.astype(element.numpy) for array in (usual, *marked)]

    def cases(self, rng: np.random.Generator) -> list[Case]:
        element, out = DTYPES[self.dtype], self.tensors()["out"]
        wide = {"float": np.float64, "signed": np.int64}.get(element.kind, np.uint64)
        cases = []
        for x in self._inputs(rng):
            with np.errstate(all="ignore"):
                values = REDUCTIONS[self.reduction](x.astype(wide)).astype(out.element.numpy).reshape(out.shape)
            if out.element.is_float:
                tolerance = 0 if self.reduction in _EXTREMES else RELATIVE_ERROR[self.dtype]
                tolerance += 2e-7 * math.sqrt(self.length) * (self.reduction == "prod")
                floor = tolerance if self.reduction in _LOGARITHMS else UNDERFLOW[self.dtype]
                expected = Expected(values.astype(np.float32), self.dtype, floor, tolerance)
            else:
                expected = exactly(values)
            cases.append(Case({"x": x}, {"out": expected}))

        def reference(given: dict[str, Any]) -> dict[str, Any]:
            return {"out": REDUCTIONS[self.reduction](given["x"].astype(wide)).astype(out.element.numpy)}

        if element.is_float:
            cases.append(non_finite_case(cases[0], {"x": with_non_finite(cases[0].inputs["x"])}, reference))
        return cases


def reduce_call(reduction: str, x: TensorInfo, out: TensorInfo, axes: Sequence[int]) -> Call[Reduce]:
    """`out` has the shape of x with those axes dropped, or kept with a size of 1."""
    numbers = axis_numbers(axes, len(x.shape))
    kept = [1 if axis in numbers else size for axis, size in enumerate(x.shape)]
    dropped = [size for axis, size in enumerate(x.shape) if axis not in numbers]
    if list(out.shape) != (kept if len(out.shape) == len(kept) else dropped):
        raise InputError(f"out must have the shape {tuple(kept)}, with or without the reduced axes, not {out.shape}")
    if reduction in PLACES and (len(numbers) != 1 or out.dtype not in ("int32", "int64")):
        raise InputError(f"{reduction} takes one axis, and gives int32 or int64")
    if reduction not in PLACES and out.dtype != x.dtype and not (x.dtype in FLOATS and out.dtype in FLOATS):
        raise InputError(f"the {reduction} of {x.dtype} cannot be {out.dtype}")
    for axis in sorted(numbers) if len(out.shape) < len(kept) else ():
        out = out.with_axis(axis)
    sizes, views = arranged({"x": x, "out": out.broadcast_to(x.shape)}, axes)
    return Call(Reduce(*sizes, reduction, x.dtype), views)
