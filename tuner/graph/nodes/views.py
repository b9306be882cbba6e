"""Nodes that give another view of the same memory."""

import math
from dataclasses import dataclass, replace

import numpy as np

from tuner.graph.nodes.node import Order, View, require
from tuner.graph.tensor import Array, Shape, broadcast
from tuner.ops.core.tensor import TensorInfo, ceil_div
from tuner.ops.views.axes import permuted
from tuner.plan.sizes import is_symbolic, same


@dataclass(frozen=True)
class Reshape(View):
    shape: Shape

    def result(self) -> tuple[Shape, str]:
        (x,) = self.inputs
        require(math.prod(self.shape) == x.size, f"a tensor of shape {x.shape} cannot take the shape {self.shape}")
        return self.shape, x.dtype

    def evaluate(self, *arrays: Array) -> Array:
        return arrays[0].reshape(self.shape)

    def view(self, x: TensorInfo) -> TensorInfo | None:
        return x.reshaped(self.shape)


@dataclass(frozen=True)
class Transpose(View):
    order: Order

    def result(self) -> tuple[Shape, str]:
        (x,) = self.inputs
        require(sorted(self.order) == list(range(x.rank)), f"{self.order} is no order of {x.rank} axes")
        return tuple(x.shape[axis] for axis in self.order), x.dtype

    def evaluate(self, *arrays: Array) -> Array:
        return arrays[0].transpose(self.order)

    def view(self, x: TensorInfo) -> TensorInfo:
        return permuted(x, self.order)


@dataclass(frozen=True)
class Span:
    """As a `range`, of sizes that may be symbolic."""

    start: int
    count: int
    step: int = 1

    @classmethod
    def between(cls, start: int, stop: int, step: int = 1) -> "Span":
        count = ceil_div(stop - start, step)
        return cls(0, 0) if count <= 0 else cls(start, count, 1 if same(count, 1) else step)

    @classmethod
    def sliced(cls, size: int, start: int, stop: int, step: int = 1) -> "Span":
        """As `range(size)[start:stop:step]`."""
        require(step, "a slice has a step of 0")
        low, high = (0, size) if step > 0 else (-1, size - 1)
        ends = (end + size if end < 0 else end for end in (start, stop))
        start, stop = (low if end < low else high if end > high else end for end in ends)
        return cls.between(start, stop, step)

    @property
    def last(self) -> int:
        return self.start + (self.count - 1) * self.step


@dataclass(frozen=True)
class Slice(View):
    axis: int
    taken: Span

    @property
    def folds(self) -> bool:  # type: ignore[override]
        return not any(map(is_symbolic, (self.taken.start, self.taken.step)))

    def result(self) -> tuple[Shape, str]:
        (x,) = self.inputs
        ends = (self.taken.start, self.taken.last) if self.taken.count else ()
        require(all(0 <= end < x.shape[self.axis] for end in ends), f"a slice reaches past a tensor of {x.shape}")
        return (*x.shape[: self.axis], self.taken.count, *x.shape[self.axis + 1 :]), x.dtype

    def evaluate(self, *arrays: Array) -> Array:
        return arrays[0].take(self.taken.start + self.taken.step * np.arange(int(self.taken.count)), self.axis)

    def view(self, x: TensorInfo) -> TensorInfo:
        strides = list(x.strides)
        offset = x.offset + self.taken.start * strides[self.axis]
        strides[self.axis] *= self.taken.step
        return replace(x.view(self.result()[0], strides), offset=offset)


@dataclass(frozen=True)
class Expand(View):
    shape: Shape

    def result(self) -> tuple[Shape, str]:
        (x,) = self.inputs
        return broadcast(x.shape, self.shape), x.dtype

    def evaluate(self, *arrays: Array) -> Array:
        return np.broadcast_to(arrays[0], self.result()[0])

    def view(self, x: TensorInfo) -> TensorInfo:
        return x.broadcast_to(self.result()[0])
