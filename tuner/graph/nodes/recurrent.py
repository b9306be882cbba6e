"""The node of a recurrence."""

from dataclasses import dataclass, replace
from typing import Any

from tuner.graph.nodes.node import Operation, Order, Views, row_major
from tuner.graph.tensor import Array, Shape
from tuner.ops.core.problem import Call
from tuner.ops.recurrent.cells import CELLS, recurred
from tuner.ops.recurrent.problem import Recurrent


@dataclass(frozen=True)
class Recurrence(Operation):
    """Its tensors are those of `Recurrent`."""

    cell: str
    direction: str
    activations: str

    roles = ("x", "weights", "h", "c", "bias", "peepholes", "lengths")

    def result(self) -> tuple[Shape, str]:
        steps, batch, directions, _, hidden = self["x"].shape
        return (steps + CELLS[self.cell].states, batch, directions, hidden), self["x"].dtype

    def evaluate(self, *arrays: Array) -> Array:
        return recurred(self.cell, self.direction, self.activations, dict(zip(self.operands, arrays, strict=True)))

    def call(self, views: Views) -> Call[Any]:
        x, is_constant = self["x"], self["weights"].is_constant
        options = (self.cell, self.direction, x.dtype, self.activations, "peepholes" in views, "lengths" in views)
        problem = Recurrent(x.shape[0], x.shape[1], x.shape[-1], *options, is_constant)
        return Call(problem, {**views, "weights": replace(views["weights"], constant=is_constant)})

    def result_order(self, views: Views) -> Order:
        return row_major(4)
