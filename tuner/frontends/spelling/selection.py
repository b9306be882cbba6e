"""Choosing elements by their values. Where their number depends on data, a result has its largest size, and a count."""

import math
from collections.abc import Sequence

from tuner.frontends.spelling.axes import reduced
from tuner.graph.builder import Builder
from tuner.graph.nodes.axes import Scan
from tuner.graph.nodes.indexing import Gather
from tuner.graph.nodes.selection import Survivors, TopPlaces
from tuner.graph.tensor import Padded, Shape, Tensor
from tuner.ops.map.expression import apply
from tuner.plan.sizes import maximum, minimum


def picked(graph: Builder, x: Tensor, places: Tensor, axis: int = 0, *, elements: bool = False) -> Tensor:
    """A gather by places that cannot be out of range."""
    return graph.add(Gather((x, places), axis, elements, trusted=True))


def top_k(graph: Builder, x: Tensor, k: int, axis: int, *, smallest: bool = False) -> tuple[Tensor, Tensor]:
    """The values and their places."""
    places = graph.add(TopPlaces((x,), axis, k, smallest))
    return picked(graph, x, places, axis, elements=True), places


def true_places(graph: Builder, x: Tensor) -> Padded:
    """Of the elements that are not zero, in row-major order."""
    mask = graph.reshape(graph.cast(x, "bool"), (x.size,))
    return Padded(graph.add(Scan((mask,), 0)), 0, reduced(graph, "sum", graph.cast(mask, "int64"), [0], keep=False))


def unravelled(graph: Builder, places: Tensor, shape: Shape, axis: int) -> Tensor:
    """A matrix with the indices in a tensor of that shape along `axis`, and the places along the other."""
    places = graph.along(places, 1 - axis, 2)
    if len(shape) == 1:
        return places
    steps = [math.prod(shape[later:]) for later in range(1, len(shape) + 1)]
    numbers = (graph.along(graph.sizes(sizes), axis, 2) for sizes in (steps, shape))
    return graph.map(lambda place, step, size: apply("mod", apply("div", place, step), size), places, *numbers)


def suppressed(
    graph: Builder, boxes: Tensor, scores: Tensor, most: int, limits: Sequence[Tensor], *, gives_scores: bool = False
) -> Tensor:
    """As `Suppress`, with no more than `most` for each class, nor than there are boxes."""
    numbers = graph.concat([graph.reshape(graph.cast(limit, "float32"), (1,)) for limit in limits], 0)
    inputs = (graph.cast(boxes, "float32"), graph.cast(scores, "float32"), numbers)
    return graph.add(Survivors(inputs, maximum(0, minimum(most, scores.shape[-1])), gives_scores))
