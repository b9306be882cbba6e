"""Nodes that pick elements by indices."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tuner.errors import InputError
from tuner.graph.nodes.node import Operation, Order, Views, row_major
from tuner.graph.tensor import Array, Shape, Tensor, UnreadableWeightsError
from tuner.ops.core.problem import Call
from tuner.ops.gather.problem import block_gather_call, gather_call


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


@dataclass(frozen=True)
class Gather(Operation):
    axis: int
    elements: bool = False
    """Each element of the result has an index of its own."""
    negative: bool = True
    """A negative index counts from the end. If not, it is out of range."""
    merged: Shape = ()
    """For messages: the sizes of the model's own axes that `axis` stands for."""

    roles = ("x", "indices")
    folds = True

    @property
    def length(self) -> int:
        return self.inputs[0].shape[self.axis]

    @property
    def complaint(self) -> str:
        """For a run in which the kernel meets a bad index. Empty for constant ones, which `result` has checked."""
        if self.inputs[1].is_constant:
            return ""
        return f"in the node {self.name}, {out_of_range(self.merged or (self.length,))}"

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
