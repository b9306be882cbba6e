"""Nodes that work along some axes of a tensor."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tuner.graph.nodes.node import Node, Operation, Order, Views, require, row_major
from tuner.graph.tensor import Array, Shape
from tuner.ops.core.dtypes import FLOATS
from tuner.ops.core.problem import Call
from tuner.ops.normalize.problem import normalize_call
from tuner.ops.pad.problem import fill_values, pad_call
from tuner.ops.reduce.problem import reduce_call
from tuner.ops.scan.problem import scan_call, scanned
from tuner.ops.softmax.problem import softmax_call
from tuner.plan.sizes import is_symbolic


@dataclass(frozen=True)
class Softmax(Operation):
    """Of `where(kept, x, 0) + mask`. A mask of booleans replaces x by minus infinity where it is false."""

    axes: tuple[int, ...]
    log: bool = False

    roles = ("x", "mask", "kept")

    def call(self, views: Views) -> Call[Any]:
        mask, kept = views.get("mask"), views.get("kept")
        return softmax_call(views["x"], views["out"], self.axes, log=self.log, mask=mask, kept=kept)


@dataclass(frozen=True)
class Normalize(Operation):
    """Layer, RMS, instance or group normalisation."""

    axes: tuple[int, ...]
    epsilon: float
    rms: bool = False

    roles = ("x", "scale", "bias")

    def call(self, views: Views) -> Call[Any]:
        x, out = views["x"], views["out"]
        call = normalize_call(x, out, self.axes, rms=self.rms, scale=views.get("scale"), bias=views.get("bias"))
        return replace(call, values={"epsilon": self.epsilon})


@dataclass(frozen=True)
class Reduce(Operation):
    """The axes stay, with a size of 1."""

    reduction: str
    axes: tuple[int, ...]
    dtype: str = ""
    """Of the result, where that is a wider float than x."""

    def result(self) -> tuple[Shape, str]:
        (x,) = self.inputs
        shape = tuple(1 if axis in self.axes else size for axis, size in enumerate(x.shape))
        return shape, "int64" if self.reduction.startswith("arg") else self.dtype or x.dtype

    @property
    def folds(self) -> bool:  # type: ignore[override]
        return self.reduction in _REDUCTIONS and not self.dtype

    def evaluate(self, *arrays: Array) -> Array:
        (x,), accumulates = arrays, self.reduction in ("sum", "prod") and arrays[0].dtype.name in FLOATS
        wide = {"dtype": np.float64} if accumulates else {}
        return np.asarray(_REDUCTIONS[self.reduction](x, axis=self.axes, keepdims=True, **wide), x.dtype)

    def call(self, views: Views) -> Call[Any]:
        return reduce_call(self.reduction, views["x"], views["out"], self.axes)


_REDUCTIONS: Mapping[str, Callable[..., Any]] = {name: getattr(np, name) for name in ("sum", "prod", "max", "min")}


@dataclass(frozen=True)
class Scan(Operation):
    """Running sums. Of a mask, the places of its true elements, and then those of the others."""

    axis: int
    exclusive: bool = False

    wide_roles = ("x",)
    folds = True

    def result(self) -> tuple[Shape, str]:
        (x,) = self.inputs
        return x.shape, "int64" if x.dtype == "bool" else x.dtype

    def evaluate(self, *arrays: Array) -> Array:
        return scanned(arrays[0], self.axis, exclusive=self.exclusive)

    def call(self, views: Views) -> Call[Any]:
        return scan_call(views["x"], views["out"], self.axis, exclusive=self.exclusive)

    def result_order(self, views: Views) -> Order:
        return row_major(self.inputs[0].rank)


@dataclass(frozen=True)
class Pad(Operation):
    sides: tuple[tuple[int, int], ...]
    """Before and after each axis. None is negative."""
    mode: str = "constant"
    fill: float = 0

    @property
    def folds(self) -> bool:  # type: ignore[override]
        return not any(is_symbolic(side) for pair in self.sides for side in pair)

    def result(self) -> tuple[Shape, str]:
        (x,) = self.inputs
        return tuple(size + sum(pair) for size, pair in zip(x.shape, self.sides, strict=True)), x.dtype

    def evaluate(self, *arrays: Array) -> Array:
        options: dict[str, Any] = {"constant_values": self.fill} if self.mode == "constant" else {"mode": self.mode}
        return np.asarray(np.pad(arrays[0], self.sides, **options))

    def call(self, views: Views) -> Call[Any]:
        call = pad_call(views["x"], views["out"], [before for before, _ in self.sides], self.mode)
        return replace(call, values=fill_values(self.fill, self.inputs[0].dtype))


@dataclass(frozen=True)
class Concat(Node):
    """Its inputs are written into slices of the result, where possible by the nodes that compute them."""

    axis: int

    folds = True

    def result(self) -> tuple[Shape, str]:
        first, *others = ((x.rank, x.dtype, x.shape[: self.axis], x.shape[self.axis + 1 :]) for x in self.inputs)
        require(
            all(other == first for other in others), "the tensors to join differ in their types or their other axes"
        )
        _, dtype, before, after = first
        return (*before, sum(tensor.shape[self.axis] for tensor in self.inputs), *after), dtype

    def evaluate(self, *arrays: Array) -> Array:
        return np.concatenate(arrays, self.axis)
