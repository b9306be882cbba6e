"""Products, quotients and powers."""

from typing import Any

from tuner.graph.builder import Builder
from tuner.graph.nodes.node import require
from tuner.graph.nodes.products import MatMul
from tuner.graph.tensor import Tensor, constant


def matrix_product(graph: Builder, lhs: Tensor, rhs: Tensor, *, adj_rhs: bool = False, **options: Any) -> Tensor:
    """As NumPy's, also of vectors."""
    require(lhs.rank and rhs.rank, "a product needs operands of at least one dimension")
    node = MatMul((graph.with_rank(lhs, 2), rhs if rhs.rank > 1 else graph.along(rhs, 0, 2)), adj_rhs, **options)
    (*batch, m, n), dtype = node.result()
    shape = (*batch, *[m] * (lhs.rank > 1), *[n] * (rhs.rank > 1))
    return graph.reshape(graph.add(node), shape) if lhs.shape[-1] else graph.expand(constant(0, dtype), shape)


def _number(tensor: Tensor, beside: Tensor) -> float | None:
    """Its value, if that is one known number which leaves the other's shape as it is."""
    return tensor.exact.item() if tensor.is_constant and tensor.size == 1 and tensor.rank <= beside.rank else None


# The next three give a square, a reciprocal and a root one spelling each, which is the one that passes look for.
def multiplied(graph: Builder, x: Tensor, y: Tensor) -> Tensor:
    return graph.apply("square", x) if x == y else graph.apply("mul", x, y)


def divided(graph: Builder, x: Tensor, y: Tensor) -> Tensor:
    inverts = "float" in y.dtype and _number(x, y) == 1
    return graph.apply("reciprocal", y) if inverts else graph.apply("div", x, y)


def raised(graph: Builder, x: Tensor, y: Tensor) -> Tensor:
    exponent = _number(y, x) if "float" in x.dtype else None
    if exponent == 3:
        return graph.apply("mul", graph.apply("square", x), x)
    if exponent == -0.5:
        return graph.apply("reciprocal", graph.apply("sqrt", x))
    function = {2: "square", 0.5: "sqrt", -1: "reciprocal"}.get(exponent or 0)
    return graph.apply(function, x) if function else graph.apply("pow", x, y)
