"""Choosing elements by their values."""

from tuner.graph.builder import Builder
from tuner.graph.nodes.indexing import Gather
from tuner.graph.nodes.selection import TopPlaces
from tuner.graph.tensor import Tensor


def top_k(graph: Builder, x: Tensor, k: int, axis: int, *, smallest: bool = False) -> tuple[Tensor, Tensor]:
    """The values and their places."""
    places = graph.add(TopPlaces((x,), axis, k, smallest))
    return graph.add(Gather((x, places), axis, elements=True, trusted=True)), places
