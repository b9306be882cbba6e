"""Nodes that pick or place elements by indices."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tuner.errors import InputError
from tuner.graph.nodes.node import Operation, Order, Views, require, row_major
from tuner.graph.tensor import Array, Shape, Tensor, UnreadableWeightsError
from tuner.ops.core.problem import Call
from tuner.ops.gather.problem import block_gather_call, gather_call
from tuner.ops.scatter.problem import scatter_call, scattered


class BadIndexError(InputError):
    """A constant index is out of range. No other way to compute the node can mend that."""


def out_of_range(sizes: Shape) -> str:
    axes = f"an axis of size {sizes[0]!r}" if len(sizes) == 1 else f"axes of sizes {sizes}"
    return f"an index is out of range for {axes}"


def check_constant_indices(indices: Tensor, sizes: Shape, *, negative: bool = True) -> None:
    """With several sizes, the last axis of the indices has one for each. No index at all fits an empty axis."""
    fits = all(sizes) or not indices.size
    if indices.is_constant and indices.size:
        with suppress(UnreadableWeightsError):  # such a model is only listed and tuned
            values = indices.value.reshape(-1, len(sizes))
            ends = zip(values.min(0).tolist(), values.max(0).tolist(), sizes, strict=True)
            fits = all(low >= -size * negative and high < size for low, high, size in ends)
    if not fits:
        raise BadIndexError(out_of_range(sizes))


def _complaint(node: Operation, sizes: Shape) -> str:
    """Empty for constant indices, which are checked as the node is made."""
    return "" if node["indices"].is_constant else f"in the node {node.name}, {out_of_range(sizes)}"


@dataclass(frozen=True)
class Gather(Operation):
    axis: int
    elements: bool = False
    """Each element of the result has an index of its own."""
    negative: bool = True
    """A negative index counts from the end. If not, it is out of range."""
    merged: Shape = ()
    """For messages: the sizes of the model's own axes that `axis` stands for."""
    trusted: bool = False
    """The indices are in range by the way they come about."""

    roles = ("x", "indices")
    folds = True

    @property
    def length(self) -> int:
        return self.inputs[0].shape[self.axis]

    @property
    def complaint(self) -> str:
        return "" if self.trusted else _complaint(self, self.merged or (self.length,))

    def result(self) -> tuple[Shape, str]:
        x, indices = self.inputs
        check_constant_indices(indices, (self.length,), negative=self.negative)
        around = (*x.shape[: self.axis], *indices.shape, *x.shape[self.axis + 1 :])
        return indices.shape if self.elements else around, x.dtype

    def evaluate(self, *arrays: Array) -> Array:
        x, indices = arrays
        if not self.elements:
            return np.asarray(x.take(indices, self.axis))
        others = (slice(None if axis == self.axis else size) for axis, size in enumerate(indices.shape))
        return np.take_along_axis(x[tuple(others)], indices, self.axis)

    def call(self, views: Views) -> Call[Any]:
        call = gather_call(views["x"], views["indices"], views["out"], self.axis, elements=self.elements)
        return replace(call, values={"lowest": -self.length * self.negative})

    def result_order(self, views: Views) -> Order:
        return row_major(len(self.result()[0]))


@dataclass(frozen=True, kw_only=True)
class BlockGather(Gather):
    """x is constant uint8 [N, bytes of a row] in the format `weights`, and each row that is picked is expanded."""

    weights: str
    width: int
    dtype: str

    folds = False

    def result(self) -> tuple[Shape, str]:
        return (*super().result()[0][:-1], self.width), self.dtype

    def call(self, views: Views) -> Call[Any]:
        call = block_gather_call(views["x"], views["indices"], views["out"], self.weights)
        return replace(call, values={"lowest": -self.length * self.negative})


@dataclass(frozen=True)
class Scatter(Operation):
    """x with the updates at their indices along an axis. The indices have one axis, or the shape of the updates."""

    axis: int
    reduction: str = "none"
    merged: Shape = ()

    roles = ("x", "indices", "updates")
    folds = True

    @property
    def complaint(self) -> str:
        return _complaint(self, self.merged or (self.inputs[0].shape[self.axis],))

    def result(self) -> tuple[Shape, str]:
        (x, indices, updates), axis = self.inputs, self.axis
        check_constant_indices(indices, (x.shape[axis],))
        picks = indices.shape[axis if indices.rank > 1 else 0]
        fits = updates.shape == (*x.shape[:axis], picks, *x.shape[axis + 1 :]) and updates.dtype == x.dtype
        require(fits and (indices.rank == 1 or indices.shape == updates.shape), "the updates do not fit the indices")
        return x.shape, x.dtype

    def evaluate(self, *arrays: Array) -> Array:
        x, indices, updates = arrays
        indices = indices.reshape(-1, *[1] * (x.ndim - self.axis - 1)) if indices.ndim == 1 else indices
        return scattered(x, indices, updates, self.axis, self.reduction)

    def call(self, views: Views) -> Call[Any]:
        return scatter_call(views["x"], views["indices"], views["updates"], views["out"], self.axis, self.reduction)

    def result_order(self, views: Views) -> Order:
        return row_major(self.inputs[0].rank)
