"""Gathers and scatters."""

import math
from dataclasses import replace

import numpy as np

from tuner.frontends.spelling.axes import reduced
from tuner.graph.builder import Builder
from tuner.graph.nodes.indexing import Gather, Scatter, check_constant_indices
from tuner.graph.nodes.node import require
from tuner.graph.nodes.views import Span
from tuner.graph.positions import first_of_run
from tuner.graph.tensor import Shape, Tensor, constant
from tuner.ops.core.dtypes import FLOATS
from tuner.ops.core.tensor import MAX_ELEMENTS
from tuner.ops.map.expression import Expression, apply, cast


def flat_indices(graph: Builder, indices: Tensor, sizes: Shape) -> Tensor:
    """Of tuples along the last axis, into so many axes merged. One with any part out of range is past every tensor."""
    check_constant_indices(indices, sizes)

    def term(index: Expression, size: Expression, step: Expression) -> Expression:
        wide = cast(index, "int64")
        place = apply("where", apply("less", wide, 0), apply("add", wide, size), wide)
        fits = apply("and", apply("greater_equal", place, 0), apply("less", place, size))
        return apply("where", fits, apply("mul", place, step), MAX_ELEMENTS)

    steps = [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]
    terms = graph.map(term, indices, graph.sizes(sizes), graph.sizes(steps))
    return reduced(graph, "sum", terms, [-1], keep=False) if len(sizes) > 1 else graph.reshape(terms, terms.shape[:-1])


def gathered_tuples(graph: Builder, x: Tensor, indices: Tensor, shared: int = 0) -> Tensor:
    """The first `shared` axes are batches of both."""
    end = shared + indices.shape[-1]
    flat = flat_indices(graph, indices, x.shape[shared:end])
    if shared:
        starts = graph.apply("mul", graph.positions(math.prod(x.shape[:shared])), math.prod(x.shape[shared:end]))
        flat = graph.apply("add", flat, graph.reshape(starts, x.shape[:shared] + (1,) * (flat.rank - shared)))
    rows = graph.reshape(x, (math.prod(x.shape[:end]), *x.shape[end:]))
    return graph.add(Gather((rows, flat), 0, merged=x.shape[shared:end]))


_HALVES = (("shift_right", 32), ("and", 2**32 - 1))


def _floored_mean(high: Expression, low: Expression, count: Expression) -> Expression:
    """By long division of the sums of the terms' halves, since their own sum may not fit 64 bits."""
    rest = apply("mod", high, count)
    upper = apply("div", apply("sub", high, rest), count)
    lower = apply("div", apply("add", apply("shift_left", rest, 32), low), count)
    return apply("add", apply("shift_left", upper, 32), lower)


def scattered(graph: Builder, node: Scatter) -> Tensor:
    """A mean counts the element that was there, and one of integers is rounded down."""
    if node.reduction != "mean":
        return graph.add(node)
    x, indices, updates = node.inputs
    require(x.dtype not in ("bool", "uint64"), f"a mean of {x.dtype} is not supported")
    wide = "float32" if x.dtype in FLOATS else "int64"

    def added(first: Tensor, more: Tensor) -> Tensor:
        return graph.add(replace(node, inputs=(first, indices, more), reduction="add"))

    terms = [graph.cast(own, wide) for own in (x, updates)]
    counts = added(*(graph.expand(constant(1, wide), own.shape) for own in terms))
    if wide == "float32":
        return graph.cast(graph.apply("div", added(*terms), counts), x.dtype)
    high, low = (added(*(graph.apply(part, own, by) for own in terms)) for part, by in _HALVES)
    return graph.cast(graph.map(_floored_mean, high, low, counts), x.dtype)


def scattered_tuples(graph: Builder, x: Tensor, indices: Tensor, updates: Tensor, reduction: str) -> Tensor:
    """Where known indices replace rows, each row of the result is gathered from x or from the updates."""
    sizes, row = x.shape[: indices.shape[-1]], x.shape[indices.shape[-1] :]
    fits = 0 < indices.shape[-1] <= x.rank and updates.shape == (*indices.shape[:-1], *row)
    require(fits, f"updates of shape {updates.shape} do not fit indices of {indices.shape} into {x.shape}")
    if not updates.size:
        return x
    flat, count = flat_indices(graph, indices, sizes), math.prod(sizes)
    rows, updates = graph.reshape(x, (count, *row)), graph.reshape(updates, (flat.size, *row))
    if not flat.is_constant or reduction != "none":
        node = Scatter((rows, graph.reshape(flat, (flat.size,)), updates), 0, reduction, sizes)
        return graph.reshape(scattered(graph, node), x.shape)
    sources = np.arange(count)
    sources[flat.value.reshape(-1)] = count + np.arange(flat.size)
    return graph.reshape(graph.add(Gather((graph.concat([rows, updates], 0), constant(sources)), 0)), x.shape)


def checked_counts(graph: Builder, counts: Tensor, most: int) -> Tensor:
    """As int64. Looking them up makes one outside 0 to `most` an error."""
    return graph.add(Gather((graph.positions(most + 1), counts), 0, negative=False))


def reversed_sequences(graph: Builder, x: Tensor, lengths: Tensor, batch_axis: int, axis: int) -> Tensor:
    """The first `lengths` places of each sequence go backwards."""
    require(batch_axis != axis and lengths.shape == (x.shape[batch_axis],), "it takes a length for each sequence")
    ends = graph.along(checked_counts(graph, lengths, x.shape[axis]), batch_axis, x.rank)

    def source(place: Expression, end: Expression) -> Expression:
        return apply("where", apply("less", place, end), apply("sub", apply("sub", end, 1), place), place)

    sources = graph.map(source, graph.along(graph.positions(x.shape[axis]), axis, x.rank), ends)
    return graph.add(Gather((x, graph.expand(sources, x.shape)), axis, elements=True, trusted=True))


def gathered(graph: Builder, gather: Gather) -> Tensor:
    """A run of indices is a slice."""
    (x, indices), axis = gather.inputs, gather.axis
    is_folded = x.is_constant and indices.is_constant
    if not (is_folded or gather.elements) and (first := first_of_run(graph, indices)) is not None:
        start = first if first >= 0 else first + x.shape[axis]
        if 0 <= start <= x.shape[axis] - indices.size:
            return graph.reshape(graph.slice(x, axis, Span(start, indices.size)), gather.result()[0])
    return graph.add(gather)
