"""Products of one tensor by several constant matrices, such as queries, keys and values, become one wider product."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tuner.graph.builder import Builder
from tuner.graph.nodes.blocks import BlockMatMul
from tuner.graph.nodes.elementwise import Map, activated, substituted
from tuner.graph.nodes.node import Node
from tuner.graph.nodes.products import MatMul, Product
from tuner.graph.nodes.views import Span
from tuner.graph.passes.fusion import Fusion
from tuner.graph.passes.patterns import Result
from tuner.graph.passes.scales import is_moderate, weights_survive
from tuner.graph.tensor import Tensor, constant
from tuner.ops.gemm.lowering import IDENTITY
from tuner.ops.map.expression import Expression, Input

_ALIGNMENT = 8
"""Columns. With a multiple of these, every part's rows are as well aligned as they were alone."""
_MAX_WEIGHTS = 2**25
_MAX_GATED_WEIGHTS = 2**27
"""More, as their results then never go to memory."""
_MAX_READERS = 256
_BY_COLUMN = ("rhs", "bias", "channel_scales")


def weights_axis(node: Node | None) -> int | None:
    """Of a matrix product whose columns can be joined and reordered, as all that they depend on is constant."""
    if not isinstance(node, MatMul | BlockMatMul) or node["residual"] or node["rhs"].rank != 2:
        return None
    return (node.channel_axes[1] or 0) if all(node[role].is_constant for role in _BY_COLUMN) else None


def _group(node: Node | None) -> Hashable:
    """Equal for the products that can be merged, and None for other nodes."""
    if not isinstance(node, Product) or weights_axis(node) is None or node.shape[-1] % _ALIGNMENT:
        return None
    others = tuple(tensor for role, tensor in node.operands.items() if role not in _BY_COLUMN)
    return replace(node, inputs=others, alpha=1.0), node["rhs"].dtype, bool(node["channel_scales"])


def _weights_take_alpha(product: Product) -> bool:
    alpha, axis = product.alpha, product.channel_axes[1]
    return alpha == 1 or (axis is not None and is_moderate(alpha) and weights_survive(product["rhs"], alpha, axis))


def _why_unmergeable(group: Sequence[Product], most_weights: int) -> str | None:
    if sum(product["rhs"].size for product in group) > most_weights:
        return "the weights together are too large"
    return None if all(map(_weights_take_alpha, group)) else "alpha would take weights out of range"


def _merged_columns(graph: Builder, own: Product, group: Sequence[Product], place: int) -> Tensor:
    """Those of the product at that place, in one that has the weights of all and is otherwise like `own`."""
    weights = [part["rhs"] if part.alpha == 1 else graph.apply("mul", part["rhs"], part.alpha) for part in group]
    merged = replace(own, alpha=1.0).with_inputs(rhs=graph.concat(weights, weights_axis(own) or 0))
    for role in _BY_COLUMN[1:]:
        if dtype := next((part[role].dtype for part in group if part[role]), None):
            vectors = [part[role] or constant(np.zeros(part.shape[-1], dtype)) for part in group]
            merged = merged.with_inputs(**{role: graph.concat(vectors, 0)})
    first = sum(part.shape[-1] for part in group[:place])
    return graph.slice(graph.add(merged), len(own.shape) - 1, Span(first, group[place].shape[-1]))


@dataclass
class SiblingProjections(Fusion):
    product: Product

    pattern = Result("product", Product)

    @cached_property
    def siblings(self) -> list[Product]:
        """As the graph had them before this pass, since the later ones are not in the new one yet."""
        old, own = self.graph.old, self.graph.old_node
        readers = old.readers[own.inputs[0]] if (group := _group(own)) else []
        nodes = (old.nodes[result] for result in readers) if len(readers) <= _MAX_READERS else ()
        return [node for node in nodes if isinstance(node, Product) and _group(node) == group]

    def check(self) -> str | None:
        if len(self.siblings) < 2:
            return "no other product of its input by constant weights is like it"
        return _why_unmergeable(self.siblings, _MAX_WEIGHTS)

    def rewrite(self) -> Tensor:
        place = [sibling == self.graph.old_node for sibling in self.siblings].index(True)
        return _merged_columns(self.graph, self.product, self.siblings, place)


@dataclass
class GatedProducts(Fusion):
    """Two products of one input that only one element-wise node reads. That takes their activations back."""

    node: Map

    pattern = Result("node", Map)

    @cached_property
    def products(self) -> dict[Tensor, Product]:
        nodes = {x: self.graph.maker(x, Product, alone=True) for x in self.node.inputs if x.shape == self.node.shape}
        return {x: node for x, node in nodes.items() if isinstance(node, Product) and not node.quantization}

    @cached_property
    def linear(self) -> list[Product]:
        return [replace(product, activation=IDENTITY) for product in self.products.values()]

    def check(self) -> str | None:
        if len(self.linear) != 2 or not _group(self.linear[0]) or _group(self.linear[0]) != _group(self.linear[1]):
            return "it does not read two like products of one input by constant weights"
        return _why_unmergeable(self.linear, _MAX_GATED_WEIGHTS)

    def rewrite(self) -> Tensor:
        graph, node, products = self.graph, self.node, self.products
        graph.name = "+".join(product.name for product in self.linear)
        first = replace(self.linear[0], name="")
        columns = {x: _merged_columns(graph, first, self.linear, place) for place, x in enumerate(products)}
        leaves: list[Expression] = [Input(index, x.dtype) for index, x in enumerate(node.inputs)]
        for x, product in products.items():
            leaves[node.inputs.index(x)] = activated(leaves[node.inputs.index(x)], product.activation)
        inputs = tuple(columns.get(x, x) for x in node.inputs)
        return graph.add(replace(node, inputs=inputs, expression=substituted(node.expression, leaves)))
