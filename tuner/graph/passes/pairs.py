"""Columns of a product that an element-wise node reads together become neighbours, so that it can be a post-op.

Such are a gate and what it gates, and the halves of a rotary embedding. The weights are reordered once, and the node
reads views in which the old order is back.
"""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from tuner.graph.columns import columns_read, walked
from tuner.graph.graph import Graph, Rewriter
from tuner.graph.nodes.elementwise import Map
from tuner.graph.nodes.indexing import Gather
from tuner.graph.nodes.node import View, inverse
from tuner.graph.nodes.products import Product
from tuner.graph.nodes.views import Span
from tuner.graph.passes.projections import weights_axis
from tuner.graph.status import hides, is_traced
from tuner.graph.tensor import Tensor, constant
from tuner.ops.core.tensor import TensorInfo
from tuner.ops.views.axes import permuted
from tuner.plan.sizes import is_symbolic, same

Reads = dict[Tensor, TensorInfo]
"""Views of a product's result, as if that were dense."""
_MAX_VIEWS = 64


@dataclass(frozen=True)
class _Halves:
    """The columns `taken` are groups of two halves, which a node reads as `lower` and `upper`."""

    taken: range
    lower: Tensor
    upper: Tensor
    both: TensorInfo
    """With an axis for the halves. Where `lower` lacks that, it is the first."""

    @property
    def order(self) -> list[int]:
        return walked(self.both)

    @property
    def half(self) -> int:
        return self.both.shape[self.order[-1]]

    def inputs(self, graph: Rewriter, paired: Tensor) -> dict[Tensor, Tensor]:
        """What takes the place of the two, of the product whose pairs are neighbours."""
        *outer, side, _ = order = self.order
        columns = graph.slice(paired, paired.rank - 1, Span(self.taken.start, len(self.taken)))
        pairs = graph.reshape(columns, (*(self.both.shape[axis] for axis in outer), self.half, 2))
        both = graph.transpose(graph.transposed(pairs), inverse(order))
        if both.rank == self.lower.rank:
            return {self.lower: both, self.upper: graph.slice(both, side, Span(1, 2, -1))}
        sides = enumerate((self.lower, self.upper))
        return {old: graph.reshape(graph.slice(both, 0, Span(at, 1)), old.shape) for at, old in sides}


def _reads(graph: Graph, product: Tensor) -> dict[Tensor | None, Reads]:
    """By the result of each node that reads the product's memory, and under None for the graph's outputs."""
    reads: dict[Tensor | None, Reads] = defaultdict(dict)
    views = [(product, TensorInfo(product.shape, product.dtype))]
    for tensor, view in views:
        for result in graph.readers.get(tensor, ()):
            node = graph.nodes[result]
            if isinstance(node, View) and len(views) < _MAX_VIEWS and (seen := node.view(view)):
                views.append((result, seen))
            else:
                reads[result][tensor] = view
        if tensor in graph.kept or tensor in graph.outputs.values():
            reads[None][tensor] = view
    return reads


def _halves(reads: Reads, product: Tensor) -> _Halves | None:
    if len(reads) != 2 or any(is_symbolic(view.offset) for view in reads.values()):
        return None
    (lower, low), (upper, high) = sorted(reads.items(), key=lambda read: read[1].offset)
    apart, item, width = high.offset - low.offset, low.itemsize, product.shape[-1]
    if lower.rank != upper.rank or not all(map(same, lower.shape, upper.shape)) or apart <= item:
        return None
    steps = zip(low.shape, low.strides, high.strides, strict=True)
    differing = [(size, one, -other) for size, one, other in steps if not same(size, 1) and not same(one, other)]
    both = low if differing else low.view((2, *low.shape), (apart, *low.strides))
    laid = permuted(both, walked(both))
    facts = (*laid.shape[-2:], *laid.strides[-2:], *(number for axis in differing for number in axis))
    wanted = (2, apart // item, apart, item, *(2, apart, apart) * bool(differing))
    if len(facts) != len(wanted) or not all(map(same, facts, wanted)):
        return None
    taken, rows = columns_read(both, width), product.size // width
    matrix = same(both.size, rows * len(taken)) and laid.reshaped((rows, len(taken)))
    if not matrix or not matrix.has_rows or not (same(rows, 1) or same(matrix.strides[0], width * item)):
        return None
    return _Halves(taken, lower, upper, both) if both.offset == taken.start * item and not taken.start % 2 else None


def _paired_readers(graph: Graph, product: Tensor, *, traced: bool) -> dict[Tensor, _Halves]:
    """No other node reads their columns. Where overflows are traced, few such nodes would become post-ops."""
    reads, found = _reads(graph, product), {}
    for result, own in reads.items():
        node = graph.nodes[result] if result else None
        if not result or not isinstance(node, Map) or (traced and (len(reads) > 1 or hides(node))):
            continue
        if (halves := _halves(own, product)) and same(halves.lower.size, result.size):
            views = (view for reader in reads if reader != result for view in reads[reader].values())
            others, taken = (columns_read(view, product.shape[-1]) for view in views), halves.taken
            if all(other.stop <= taken.start or taken.stop <= other.start for other in others):
                found[result] = halves
    return found


def _interleaved(graph: Rewriter, product: Product, spans: list[_Halves]) -> Tensor:
    order = np.arange(product.shape[-1])
    for halves in spans:
        order[halves.taken] = order[halves.taken].reshape(-1, 2, halves.half).swapaxes(1, 2).reshape(-1)
    axes = {"rhs": weights_axis(product) or 0, "bias": 0, "channel_scales": 0}
    moved = {role: Gather((product[role], constant(order)), axis) for role, axis in axes.items() if product[role]}
    return graph.add(product.with_inputs(**{role: graph.add(node) for role, node in moved.items()}))


def with_pairs_together(graph: Graph) -> Graph:
    traced = is_traced(graph)
    products = (result for result, node in graph.nodes.items() if weights_axis(node) is not None)
    readers = {product: own for product in products if (own := _paired_readers(graph, product, traced=traced))}
    if not readers:
        return graph
    sources = {result: product for product, own in readers.items() for result in own}
    results = {id(node): result for result, node in graph.nodes.items()}
    done: dict[Tensor, Tensor] = {}

    def rule(result: Tensor, new: Rewriter) -> Tensor | None:
        old, node = results[id(new.old_node)], new.nodes.get(result)
        if old in done:
            return None
        if old in readers and isinstance(node, Product):
            done[old] = _interleaved(new, node, [*readers[old].values()])
        elif old in sources and isinstance(node, Map):
            moved = readers[sources[old]][old].inputs(new, done[sources[old]])
            inputs = map(moved.get, new.old_node.inputs, node.inputs)
            done[old] = new.add(replace(node, inputs=tuple(inputs)))
        return done.get(old)

    return graph.rewrite(rule)
