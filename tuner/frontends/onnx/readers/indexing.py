"""Operators that are spelled with gathers and sums."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from tuner.frontends.onnx.reading import OnnxNode, reads
from tuner.frontends.spelling.axes import local_response, running_sums
from tuner.frontends.spelling.indexing import flat_indices, gathered_tuples
from tuner.graph.builder import Builder
from tuner.graph.nodes.indexing import Gather
from tuner.graph.nodes.node import require
from tuner.graph.nodes.views import Span
from tuner.graph.positions import corner_of_box
from tuner.graph.tensor import FROM_DATA, Tensor, constant
from tuner.ops.views.axes import axis_number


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


@reads("ScatterND", static=(1,))
def _scatter_tuples(node: OnnxNode, graph: Builder) -> Tensor:
    """With known indices, each row of the result is gathered from the data or from the updates."""
    require(node.get("reduction", "none") == "none", "scattering with a reduction is not supported")
    x, indices, updates = node.inputs
    if not indices.is_constant and (corner := corner_of_box(graph, indices)):
        return _with_box(graph, x, updates, corner)
    sizes, row = x.shape[: indices.shape[-1]], x.shape[indices.shape[-1] :]
    targets, sources = flat_indices(graph, indices, sizes).value.reshape(-1), np.arange(math.prod(sizes))
    sources[targets] = len(sources) + np.arange(len(targets))
    rows = graph.concat([graph.reshape(x, (len(sources), *row)), graph.reshape(updates, (len(targets), *row))], 0)
    return graph.reshape(graph.add(Gather((rows, constant(sources)), 0)), x.shape)


@reads("CumSum", static=(1,))
def _running_sums(node: OnnxNode, graph: Builder) -> Tensor:
    x, axis = node[0], axis_number(node.numbers(1)[0], node[0].rank)
    return running_sums(graph, x, axis, exclusive=node.get("exclusive"), reverse=node.get("reverse"))


@reads("LRN")
def _local_response(node: OnnxNode, graph: Builder) -> Tensor:
    numbers = (node.get("alpha", 1e-4), node.get("beta", 0.75), node.get("bias", 1.0))
    return local_response(graph, node[0], node.get("size"), *numbers)
