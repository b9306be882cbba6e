"""The node that draws random numbers."""

import math
from dataclasses import dataclass
from typing import Any

from tuner.graph.nodes.node import Operation, Order, Views, row_major
from tuner.graph.tensor import Array, Shape
from tuner.ops.core.problem import Call
from tuner.ops.random.problem import Random, random_words


@dataclass(frozen=True)
class RandomWords(Operation):
    """Other ones at each run."""

    shape: Shape

    roles = ("key",)

    def result(self) -> tuple[Shape, str]:
        return self.shape, "uint32"

    def evaluate(self, *arrays: Array) -> Array:
        return random_words(arrays[0], math.prod(self.shape)).reshape(self.shape)

    def call(self, views: Views) -> Call[Any]:
        return Call(Random(views["out"].size), views)

    def result_order(self, views: Views) -> Order:
        return row_major(len(self.shape))
