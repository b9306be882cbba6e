"""The distinct slices of a tensor, by sorting."""

from typing import NamedTuple

from tuner.frontends.spelling.axes import reduced, running_sums
from tuner.frontends.spelling.selection import picked, top_k, true_places
from tuner.graph.builder import Builder
from tuner.graph.nodes.node import require
from tuner.graph.nodes.views import Span
from tuner.graph.tensor import Padded, Tensor

MAX_SLICE = 64
"""Elements of the slices that are compared. Each takes a sort."""


class Distinct(NamedTuple):
    values: Padded
    firsts: Padded
    """Where each first occurs."""
    inverse: Tensor
    """Which of them each slice is."""
    counts: Padded


def _sorting(graph: Builder, keys: Tensor) -> Tensor:
    return top_k(graph, keys, keys.size, 0, smallest=True)[1]


def distinct(graph: Builder, x: Tensor, axis: int, *, ascending: bool) -> Distinct:
    """In ascending order, or in that of their first occurrence."""
    count, others = x.shape[axis], [other for other in range(x.rank) if other != axis]
    require(x.size, "an empty tensor has no distinct slices")
    require(x.size // count <= MAX_SLICE, f"a slice has more than the limit of {MAX_SLICE} elements")
    rows = graph.reshape(graph.transpose(x, (axis, *others)), (count, x.size // count))
    rows = graph.cast(rows, "uint8") if x.dtype == "bool" else rows
    order = ranks = graph.positions(count)
    for column in reversed(range(rows.shape[1])):
        keys = graph.reshape(graph.slice(rows, 1, Span(column, 1)), (count,))
        order = (
            _sorting(graph, keys)
            if order is ranks
            else picked(graph, order, _sorting(graph, picked(graph, keys, order)))
        )
    earlier = picked(graph, order, graph.apply("max", graph.apply("sub", ranks, 1), 0))
    differences = graph.cast(
        graph.apply("not_equal", picked(graph, rows, order), picked(graph, rows, earlier)), "int64"
    )
    is_new = graph.apply(
        "max", reduced(graph, "max", differences, [1], keep=False), graph.cast(graph.apply("equal", ranks, 0), "int64")
    )
    starts, _, found = true_places(graph, is_new)
    following = graph.apply("add", ranks, 1)
    ends = graph.apply(
        "where",
        graph.apply("less", following, found),
        picked(graph, starts, graph.apply("mod", following, count)),
        count,
    )
    firsts, counts = picked(graph, order, starts), graph.apply("sub", ends, starts)
    inverse = picked(graph, graph.apply("sub", running_sums(graph, is_new, 0), 1), _sorting(graph, order))
    if not ascending:
        moved = _sorting(graph, graph.apply("where", graph.apply("less", ranks, found), firsts, count))
        firsts, counts = picked(graph, firsts, moved), picked(graph, counts, moved)
        inverse = picked(graph, _sorting(graph, moved), inverse)
    values = Padded(picked(graph, x, firsts, axis), axis, found)
    return Distinct(values, Padded(firsts, 0, found), inverse, Padded(counts, 0, found))
