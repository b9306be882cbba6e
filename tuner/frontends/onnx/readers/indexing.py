"""Operators that are spelled with gathers and sums."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from tuner.frontends.onnx.readers.axes import reduced
from tuner.frontends.onnx.reading import OnnxNode, reads
from tuner.graph.builder import Builder
from tuner.graph.nodes.axes import Pad
from tuner.graph.nodes.images import Pool, Window
from tuner.graph.nodes.indexing import Gather, check_constant_indices
from tuner.graph.nodes.node import require
from tuner.graph.nodes.views import Span
from tuner.graph.positions import corner_of_box
from tuner.graph.tensor import FROM_DATA, Shape, Tensor, constant
from tuner.ops.core.tensor import MAX_ELEMENTS
from tuner.ops.map.expression import Expression, apply, cast
from tuner.ops.views.axes import axis_number

_MAX_TERMS = 2**20
"""Up to which running sums are one reduction of a triangle of terms. Past it each launch doubles their reach."""


def _flat_indices(graph: Builder, indices: Tensor, sizes: Shape) -> Tensor:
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


@reads("GatherND")
def _gather_tuples(node: OnnxNode, graph: Builder) -> Tensor:
    (x, indices), shared = node.inputs, node.get("batch_dims", 0)
    end = shared + indices.shape[-1]
    flat = _flat_indices(graph, indices, x.shape[shared:end])
    if shared:
        starts = graph.apply("mul", graph.positions(math.prod(x.shape[:shared])), math.prod(x.shape[shared:end]))
        flat = graph.apply("add", flat, graph.reshape(starts, x.shape[:shared] + (1,) * (flat.rank - shared)))
    rows = graph.reshape(x, (math.prod(x.shape[:end]), *x.shape[end:]))
    return graph.add(Gather((rows, flat), 0, merged=x.shape[shared:end]))


def _with_box(graph: Builder, x: Tensor, box: Tensor, corner: Sequence[int], axis: int = 0) -> Tensor:
    """An assignment to slices, which is how exporters come to scatter."""
    if axis == len(corner):
        return box
    size, start, end = x.shape[axis], corner[axis], corner[axis] + box.shape[axis]
    require(start >= 0 and end <= size, FROM_DATA)
    before, inside, after = (graph.slice(x, axis, Span.between(*ends)) for ends in pairwise((0, start, end, size)))
    return graph.concat([before, _with_box(graph, inside, box, corner, axis + 1), after], axis)


@reads("ScatterND", static=(1,))
def _scatter_tuples(node: OnnxNode, graph: Builder) -> Tensor:
    """With known indices, each row of the result is gathered from the data or from the updates."""
    require(node.get("reduction", "none") == "none", "scattering with a reduction is not supported")
    x, indices, updates = node.inputs
    if not indices.is_constant and (corner := corner_of_box(graph, indices)):
        return _with_box(graph, x, updates, corner)
    sizes, row = x.shape[: indices.shape[-1]], x.shape[indices.shape[-1] :]
    targets, sources = _flat_indices(graph, indices, sizes).value.reshape(-1), np.arange(math.prod(sizes))
    sources[targets] = len(sources) + np.arange(len(targets))
    rows = graph.concat([graph.reshape(x, (len(sources), *row)), graph.reshape(updates, (len(targets), *row))], 0)
    return graph.reshape(graph.add(Gather((rows, constant(sources)), 0)), x.shape)


def _shifted(graph: Builder, lines: Tensor, by: int) -> Tensor:
    """Along the second of three axes, with zeros coming in."""
    return graph.slice(graph.add(Pad((lines,), ((0, 0), (by, 0), (0, 0)))), 1, Span(0, lines.shape[1]))


@reads("CumSum", static=(1,))
def _running_sums(node: OnnxNode, graph: Builder) -> Tensor:
    x, axis = node[0], axis_number(node.numbers(1)[0], node[0].rank)
    outer, length, inner = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
    order = Span.between(length - 1, -1, -1) if node.get("reverse") else Span(0, length)
    lines = graph.slice(graph.reshape(x, (outer, length, inner)), 1, order)
    if x.size * length <= _MAX_TERMS:
        terms, places = (graph.along(graph.positions(length), axis, 3) for axis in (1, 0))
        counts = graph.apply("less" if node.get("exclusive") else "less_equal", terms, places)
        terms = graph.apply("where", counts, graph.reshape(lines, (outer, 1, length, inner)), 0)
        sums = reduced(graph, "sum", terms, [2], keep=False)
    else:
        sums = _shifted(graph, lines, 1) if node.get("exclusive") else lines
        for power in range((length - 1).bit_length()):
            sums = graph.apply("add", sums, _shifted(graph, sums, 1 << power))
    return graph.reshape(graph.slice(sums, 1, order), x.shape)


@reads("LRN")
def _local_response(node: OnnxNode, graph: Builder) -> Tensor:
    """Alpha goes in before the squares, which keeps them in range in a session of float16."""
    x, size = graph.cast(node[0], "float32"), node.get("size")
    scaled = graph.apply("mul", x, math.sqrt(node.get("alpha", 1e-4)))
    squares = graph.reshape(graph.apply("square", scaled), (x.shape[0], 1, x.shape[1], math.prod(x.shape[2:])))
    window = Window((size, 1), (1, 1), (1, 1), ((size - 1) // 2, size // 2, 0, 0))
    means = graph.reshape(graph.add(Pool((squares,), "average", window, count_padding=True)), x.shape)
    base = graph.apply("add", means, node.get("bias", 1.0))
    return graph.cast(graph.apply("div", x, graph.apply("pow", base, node.get("beta", 0.75))), node[0].dtype)
