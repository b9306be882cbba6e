"""A rotary embedding becomes one kernel. Its exchange of two halves is a view, once the halves have an axis."""

from dataclasses import dataclass

from tuner.graph.nodes.axes import Concat
from tuner.graph.nodes.elementwise import Map, substituted
from tuner.graph.nodes.views import Slice, Span
from tuner.graph.passes.fusion import Fusion
from tuner.graph.passes.patterns import Applied, Reading, Result, Value
from tuner.graph.tensor import Tensor, constant
from tuner.ops.map.expression import Expression, apply

_NEGATED_UPPER, _LOWER = Applied("neg", Result("upper", Slice, Value("x"))), Result("lower", Slice, Value("x"))


@dataclass
class RotatedHalves(Fusion):
    """An element-wise node that reads `concat(-x[..., half:], x[..., :half])`."""

    node: Map
    rotated: Tensor
    concat: Concat
    upper: Slice
    lower: Slice
    x: Tensor

    pattern = Reading(
        "node", Map, Value("rotated", made_by=Result("concat", Concat, _NEGATED_UPPER, _LOWER, alone=True))
    )

    def check(self) -> str | None:
        if not self.x.shape == self.rotated.shape == self.result.shape or len(self.concat.inputs) != 2:
            return "the rotated tensor has other parts, or is broadcast"
        half, axes = self.x.shape[-1] // 2, {self.concat.axis, self.upper.axis, self.lower.axis}
        are_halves = (self.lower.taken, self.upper.taken) == (Span(0, half), Span(half, half))
        return None if are_halves and axes == {self.x.rank - 1} else "the slices are not the halves of the last axis"

    def rewrite(self) -> Tensor:
        graph, node, place = self.graph, self.node, self.node.inputs.index(self.rotated)

        def halved(x: Tensor) -> Tensor:
            size = x.shape[-1] if x.rank else 1
            return graph.reshape(x, (*x.shape[:-1], *((2, size // 2) if size > 1 else (1, 1))))

        def expression(signs: Expression, *leaves: Expression) -> Expression:
            signed = apply("mul", leaves[place], signs)
            return substituted(node.expression, [*leaves[:place], signed, *leaves[place + 1 :]])

        inputs = [halved(tensor) for tensor in node.inputs]
        inputs[place] = graph.slice(halved(self.x), self.x.rank - 1, Span(1, 2, -1))
        signs = graph.cast(constant([[-1], [1]], "int32"), self.x.dtype)
        return graph.reshape(graph.map(expression, signs, *inputs, dtype=node.dtype), node.shape)
