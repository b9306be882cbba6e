"""Gathers and scatters by tuples, and operators that are spelled with sums."""

from collections.abc import Sequence
from itertools import pairwise

from tuner.frontends.onnx.reading import OnnxNode, reads
from tuner.frontends.spelling.axes import local_response, running_sums
from tuner.frontends.spelling.indexing import gathered_tuples, reversed_sequences, scattered, scattered_tuples
from tuner.graph.builder import Builder
from tuner.graph.nodes.indexing import Scatter
from tuner.graph.nodes.node import require
from tuner.graph.nodes.views import Span
from tuner.graph.positions import corner_of_box
from tuner.graph.tensor import FROM_DATA, Tensor
from tuner.ops.scatter.problem import REDUCTIONS
from tuner.ops.views.axes import axis_number

_REDUCTIONS = (*REDUCTIONS, "mean")


@reads("GatherND")
def _gather_tuples(node: OnnxNode, graph: Builder) -> Tensor:
    (x, indices), shared = node.inputs, node.get("batch_dims", 0)
    return gathered_tuples(graph, x, indices, shared)


def _with_box(graph: Builder, x: Tensor, box: Tensor, corner: Sequence[int], axis: int = 0) -> Tensor:
    """An assignment to slices, which is how exporters come to scatter."""
    if axis == len(corner):
        return box
    size, start, end = x.shape[axis], corner[axis], corner[axis] + box.shape[axis]
    require(start >= 0 and end <= size, FROM_DATA)
    before, inside, after = (graph.slice(x, axis, Span.between(*ends)) for ends in pairwise((0, start, end, size)))
    return graph.concat([before, _with_box(graph, inside, box, corner, axis + 1), after], axis)


@reads("ScatterND")
def _scatter_tuples(node: OnnxNode, graph: Builder) -> Tensor:
    (x, indices, updates), reduction = node.inputs, node.choice("reduction", *_REDUCTIONS)
    if reduction == "none" and not indices.is_constant and (corner := corner_of_box(graph, indices)):
        return _with_box(graph, x, updates, corner)
    return scattered_tuples(graph, x, indices, updates, reduction)


@reads("ScatterElements", "Scatter")
def _scatter_elements(node: OnnxNode, graph: Builder) -> Tensor:
    """On the other axes, the indices may cover only the start of x."""
    (x, indices, updates), axis, reduction = node.inputs, node.axis(0), node.choice("reduction", *_REDUCTIONS)
    fits = indices.rank == x.rank and all(
        other == axis or count <= x.shape[other] for other, count in enumerate(indices.shape)
    )
    require(fits, f"indices of shape {indices.shape} cannot place elements in {x.shape}")
    if not indices.size:
        return x
    part = x
    for other, count in enumerate(indices.shape):
        part = part if other == axis else graph.slice(part, other, Span(0, count))
    return _with_box(graph, x, scattered(graph, Scatter((part, indices, updates), axis, reduction)), [0] * x.rank)


@reads("TensorScatter")
def _updated_cache(node: OnnxNode, graph: Builder) -> Tensor:
    cache, rows, axis = node[0], node[1], node.axis(-2)
    places = graph.along(graph.positions(rows.shape[axis]), axis, cache.rank)
    places = graph.apply("add", places, graph.along(node[2], 0, cache.rank)) if node[2] else places
    if node.choice("mode", "linear", "circular") == "circular":
        places = graph.apply("mod", places, cache.shape[axis])
    return graph.add(Scatter((cache, graph.expand(places, rows.shape), rows), axis))


@reads("ReverseSequence")
def _reverse_sequences(node: OnnxNode, graph: Builder) -> Tensor:
    return reversed_sequences(graph, node[0], node[1], node.choice("batch_axis", 1, 0), node.choice("time_axis", 0, 1))


@reads("CumSum", static=(1,))
def _running_sums(node: OnnxNode, graph: Builder) -> Tensor:
    x, axis = node[0], axis_number(node.numbers(1)[0], node[0].rank)
    return running_sums(graph, x, axis, exclusive=node.get("exclusive"), reverse=node.get("reverse"))


@reads("LRN")
def _local_response(node: OnnxNode, graph: Builder) -> Tensor:
    numbers = (node.get("alpha", 1e-4), node.get("beta", 0.75), node.get("bias", 1.0))
    return local_response(graph, node[0], node.get("size"), *numbers)
