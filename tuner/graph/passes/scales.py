"""A number that scales an operand of a matmul becomes its alpha."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tuner.graph.builder import Builder
from tuner.graph.nodes.elementwise import Map
from tuner.graph.nodes.node import View
from tuner.graph.nodes.products import MatMul
from tuner.graph.passes.fusion import Fusion
from tuner.graph.passes.patterns import Applied, Pattern, Reading, Result, Through, Value
from tuner.graph.tensor import Array, Tensor
from tuner.ops.gemm.lowering import IDENTITY
from tuner.ops.map.expression import CAST, Apply, Expression, Input, nodes_of
from tuner.plan.sizes import least, same

_MODERATE = 1e6
_MAX_FACTOR_NODES = 8
_HALF = np.finfo(np.float16)


def scaled(x: Pattern, *, alone: bool = False) -> Pattern:
    """x times the number `factor`, or over the number `divisor`."""
    times, over = Value("factor", float), Value("divisor", float)
    return Applied("mul", x, times, alone=alone) | Applied("div", x, over, alone=alone)


def is_moderate(*numbers: float) -> bool:
    """An extreme factor decides what overflows, so it stays where the model has it."""
    return all(1 / _MODERATE < abs(number) < _MODERATE for number in numbers)


def weights_survive(weights: Tensor, factors: Array | float, axis: int) -> bool:
    """Whether their type still holds them, after each channel along `axis` is multiplied by its factor."""
    if weights.dtype != "float16" or (values := weights.known_value) is None:
        return True
    peaks = np.abs(np.moveaxis(values, axis, 0)).reshape(values.shape[axis], -1).max(axis=1).astype(float)
    new = peaks * np.abs(factors)
    return bool(np.all((new == 0) | ((new <= _HALF.max) & (new >= np.minimum(peaks, 16 * _HALF.smallest_normal)))))


@dataclass
class ScaledOperand(Fusion):
    product: MatMul
    operand: Tensor
    views: tuple[View, ...]
    x: Tensor
    factor: float = 1.0
    divisor: float = 1.0

    pattern = Reading(
        "product", MatMul, Value("operand", made_by=Through("views", scaled(Value("x"), alone=True), alone=True))
    )

    @property
    def roles(self) -> list[str]:
        return [role for role, tensor in self.product.operands.items() if tensor == self.operand]

    @property
    def alpha(self) -> float:
        return self.product.alpha * (self.factor / self.divisor) ** len(self.roles)

    def check(self) -> str | None:
        if not {*self.roles} <= {"lhs", "rhs"}:
            return "it is added to the product"
        return None if is_moderate(self.factor, self.divisor) and is_moderate(self.alpha) else "the factor is extreme"

    def rewrite(self) -> Tensor:
        unscaled = dict.fromkeys(self.roles, self.graph.through(self.views, self.x))
        return self.graph.add(replace(self.product.with_inputs(**unscaled), alpha=self.alpha))


def _is_positive_size(expression: Expression, inputs: Sequence[Tensor], graph: Builder) -> bool:
    """Whether it is a product of powers of sizes and moderate numbers, and so neither 0 nor infinite."""

    def is_factor(part: Expression) -> bool:
        if isinstance(part, Apply):
            return part.function in ("mul", "div", "sqrt", "reciprocal", CAST) and part.dtype == "float32"
        if isinstance(part, Input):
            inner = graph.made_by(Map, inputs[part.index])
            return bool(inner and _is_positive_size(inner.expression, inner.inputs, graph))
        number = vars(part)["value"]
        return least(number) > 0 and is_moderate(least(number))

    parts = nodes_of(expression)
    return len(parts) <= _MAX_FACTOR_NODES and all(map(is_factor, parts))


@dataclass
class SizedScale(Fusion):
    """A scale that follows from symbolic sizes is no number, so it moves to the left operand. Attention then fuses."""

    node: Map
    product: MatMul

    pattern = Result("node", Map, Result("product", MatMul, alone=True))

    def check(self) -> str | None:
        node, root = self.node, self.node.expression
        if not (isinstance(root, Apply) and root.function in ("mul", "div") and node.dtype == "float32"):
            return "it is no scale"
        if root.operands[0] != Input(0) or not _is_positive_size(root.operands[1], node.inputs, self.graph):
            return "the factor does not follow from sizes alone"
        is_bare = len(self.product.operands) == 2 and self.product.activation == IDENTITY
        is_single = all(same(x.size, 1) and x.rank <= 2 for x in node.inputs[1:])
        if not (is_bare and is_single) or self.product.quantization or self.result.rank != len(self.product.shape):
            return "the product does more than multiply, or the factor has a shape"
        return None if self.product["rhs"].is_symbolic else "the result is not known to be larger than the operand"

    def rewrite(self) -> Tensor:
        lhs = self.product["lhs"]
        scaled_lhs = self.graph.add(replace(self.node, inputs=(lhs, *self.node.inputs[1:]), shape=lhs.shape))
        return self.graph.add(self.product.with_inputs(lhs=scaled_lhs))
