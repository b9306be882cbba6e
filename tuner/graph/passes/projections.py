"""Products of one tensor by several constant matrices, such as queries, keys and values, become one wider product."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile

import numpy as np

from tuner.graph.nodes.node import Node
from tuner.graph.nodes.products import MatMul
from tuner.graph.nodes.views import Span
from tuner.graph.passes.fusion import Fusion
from tuner.graph.passes.patterns import Result
from tuner.graph.passes.scales import is_moderate, weights_survive
from tuner.graph.tensor import Tensor, constant

_ALIGNMENT = 8
"""Columns. With a multiple of these, every part's rows are as well aligned as they were alone."""
_MAX_WEIGHTS = 2**25
_MAX_READERS = 256


def _group(node: Node) -> Hashable:
    """Equal for the products that can be merged, and None for other nodes."""
    if not isinstance(node, MatMul) or node.quantization or node["residual"]:
        return None
    weights = node["rhs"].rank == 2 and node["rhs"].is_constant and node["bias"].is_constant
    return (node["lhs"], node.adj_rhs, node.activation) if weights and not node.shape[-1] % _ALIGNMENT else None


def _weights_take_alpha(product: MatMul) -> bool:
    alpha, axis = product.alpha, product.channel_axes[1]
    return alpha == 1 or (is_moderate(alpha) and weights_survive(product["rhs"], alpha, axis))


@dataclass
class SiblingProjections(Fusion):
    product: MatMul

    pattern = Result("product", MatMul)

    @cached_property
    def siblings(self) -> list[MatMul]:
        """As the graph had them before this pass, since the later ones are not in the new one yet."""
        old, own = self.graph.old, self.graph.old_node
        readers = old.readers[own.inputs[0]] if (group := _group(own)) else []
        nodes = (old.nodes[result] for result in readers) if len(readers) <= _MAX_READERS else ()
        return [node for node in nodes if isinstance(node, MatMul) and _group(node) == group]

    def check(self) -> str | None:
        if len(self.siblings) < 2:
            return "no other product of its input by constant weights is like it"
        if sum(product["rhs"].size for product in self.siblings) > _MAX_WEIGHTS:
            return "the weights together are too large"
        return None if all(map(_weights_take_alpha, self.siblings)) else "alpha would take weights out of range"

    def rewrite(self) -> Tensor:
        """The product's columns of the merged one."""
        graph, own, group = self.graph, self.product, self.siblings
        weights = [part["rhs"] if part.alpha == 1 else graph.apply("mul", part["rhs"], part.alpha) for part in group]
        merged = replace(own, alpha=1.0).with_inputs(rhs=graph.concat(weights, own.channel_axes[1]))
        if any(part["bias"] for part in group):
            biases = [part["bias"] or constant(np.zeros(part.shape[-1], part["rhs"].dtype)) for part in group]
            merged = merged.with_inputs(bias=graph.concat(biases, 0))
        first = sum(part.shape[-1] for part in takewhile(lambda part: part != graph.old_node, group))
        return graph.slice(graph.add(merged), len(own.shape) - 1, Span(first, own.shape[-1]))
