"""Nodes that choose elements by their values."""

from dataclasses import dataclass
from typing import Any

from tuner.graph.nodes.node import Operation, Order, Views, require, row_major
from tuner.graph.tensor import Array, Shape
from tuner.ops.core.problem import Call
from tuner.ops.suppress.problem import Suppress, survivors
from tuner.ops.top_k.problem import top_k_call, top_places


@dataclass(frozen=True)
class TopPlaces(Operation):
    """Those of the k largest elements along an axis, from the largest on."""

    axis: int
    k: int
    smallest: bool = False

    wide_roles = ("x",)
    folds = True

    def result(self) -> tuple[Shape, str]:
        shape, axis = self.inputs[0].shape, self.axis
        require(0 <= self.k <= shape[axis], f"k is {self.k!r} for an axis of size {shape[axis]!r}")
        return (*shape[:axis], self.k, *shape[axis + 1 :]), "int64"

    def evaluate(self, *arrays: Array) -> Array:
        return top_places(arrays[0], self.k, self.axis, smallest=self.smallest)

    def call(self, views: Views) -> Call[Any]:
        return top_k_call(views["x"], views["out"], self.axis, smallest=self.smallest)

    def result_order(self, views: Views) -> Order:
        return row_major(self.inputs[0].rank)


@dataclass(frozen=True)
class Survivors(Operation):
    """For each image and class, the boxes that non-maximum suppression keeps: see `Suppress`."""

    picks: int
    gives_scores: bool = False

    roles = wide_roles = ("boxes", "scores", "limits")
    folds = True

    def result(self) -> tuple[Shape, str]:
        boxes, scores, _ = self.inputs
        fits = scores.rank == 3 and boxes.shape == (scores.shape[0], scores.shape[2], 4)
        require(fits, f"boxes of shape {boxes.shape} do not fit scores of shape {scores.shape}")
        return (*scores.shape[:2], self.picks), "float32" if self.gives_scores else "int32"

    def evaluate(self, *arrays: Array) -> Array:
        boxes, scores, limits = arrays
        return survivors(boxes, scores, limits, self.picks, gives_scores=self.gives_scores)

    def call(self, views: Views) -> Call[Any]:
        batch, classes, boxes = self["scores"].shape
        return Call(Suppress(batch, classes, boxes, self.picks, self.gives_scores), views)

    def result_order(self, views: Views) -> Order:
        return row_major(3)
