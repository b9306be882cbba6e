"""Operators that pick or place elements by indices."""

import numpy as np

from tuner.frontends.spelling.indexing import gathered, gathered_tuples, reversed_sequences, scattered_tuples
from tuner.frontends.tflite.reading import Operator, reads
from tuner.graph.builder import Builder
from tuner.graph.nodes.indexing import Gather
from tuner.graph.nodes.node import require
from tuner.graph.nodes.views import Span
from tuner.graph.tensor import Tensor, constant
from tuner.ops.core.dtypes import FLOATS
from tuner.ops.views.axes import axis_number

_SEGMENTS = {
    f"UNSORTED_SEGMENT_{name}": how for name, how in (("SUM", "add"), ("PROD", "mul"), ("MAX", "max"), ("MIN", "min"))
}


@reads("GATHER")
def _gather(node: Operator, graph: Builder) -> Tensor:
    x, indices = node.inputs
    axis, shared = axis_number(node.get("Axis"), x.rank), node.get("BatchDims")
    shared += indices.rank * (shared < 0)
    if not shared:
        return gathered(graph, Gather((x, indices), axis, negative=False))
    require(shared == axis, "BatchDims other than 0 or the axis is not supported")
    require(x.shape[:shared] == indices.shape[:shared], "the batches of the indices do not fit")
    return gathered_tuples(graph, x, graph.reshape(indices, (*indices.shape, 1)), shared)


@reads("GATHER_ND")
def _gather_tuples(node: Operator, graph: Builder) -> Tensor:
    x, indices = node.inputs
    return gathered_tuples(graph, x, indices)


@reads("SCATTER_ND", static=(2,))
def _scatter_tuples(node: Operator, graph: Builder) -> Tensor:
    zeros = graph.expand(constant(0, node[1].dtype), node.numbers(2))
    return scattered_tuples(graph, zeros, node[0], node[1], "add")


@reads("SPARSE_TO_DENSE", static=(1,))
def _dense(node: Operator, graph: Builder) -> Tensor:
    shape, _ = node.numbers(1), node.get("ValidateIndices")
    indices = graph.reshape(node[0], (node[0].size // len(shape), len(shape)))
    values, others = graph.expand(node[2], indices.shape[:1]), graph.expand(graph.reshape(node[3], ()), shape)
    return scattered_tuples(graph, others, indices, values, "none")


@reads(*_SEGMENTS, static=(2,))
def _segments(node: Operator, graph: Builder) -> Tensor:
    """Rows with a negative number go to one more segment, which is dropped."""
    x, numbers, (count,), reduction = node[0], node[1], node.numbers(2), _SEGMENTS[node.kind]
    limits = np.finfo(x.dtype) if x.dtype in FLOATS else np.iinfo(x.dtype)
    start = constant({"add": 0, "mul": 1, "max": limits.min, "min": limits.max}[reduction], x.dtype)
    places = graph.reshape(graph.apply("add", graph.apply("max", numbers, -1), 1), (*numbers.shape, 1))
    whole = scattered_tuples(graph, graph.expand(start, (count + 1, *x.shape[numbers.rank :])), places, x, reduction)
    return graph.slice(whole, 0, Span(1, count))


@reads("REVERSE_SEQUENCE")
def _reverse_sequences(node: Operator, graph: Builder) -> Tensor:
    return reversed_sequences(graph, node.raw(0), node[1], node.get("BatchDim"), node.get("SeqDim"))


@reads("EMBEDDING_LOOKUP")
def _rows(node: Operator, graph: Builder) -> Tensor:
    table = node.raw(1)
    if table.dtype != node.out.dtype:
        require(table.dtype != "uint8", "weights of uint8 in a float model are not supported")
        table = node[1]
    return gathered(graph, Gather((table, node.raw(0)), 0, negative=False))


@reads("ONE_HOT", static=(1,))
def _one_hot(node: Operator, graph: Builder) -> Tensor:
    indices, (depth,) = graph.cast(node.raw(0), "int64"), node.numbers(1)
    axis = axis_number(node.get("Axis"), indices.rank + 1)
    apart = graph.reshape(indices, (*indices.shape[:axis], 1, *indices.shape[axis:]))
    Tensor("", (depth,), "int64")  # refuses a depth past the limit before its positions are made
    chosen = graph.apply("equal", apart, graph.along(graph.positions(depth), axis, apart.rank))
    return graph.apply("where", chosen, *(graph.reshape(node.raw(place), ()) for place in (2, 3)))
