"""Operators that pick elements by indices."""

from tuner.frontends.spelling.indexing import gathered, gathered_tuples
from tuner.frontends.tflite.reading import Operator, reads
from tuner.graph.builder import Builder
from tuner.graph.nodes.indexing import Gather
from tuner.graph.nodes.node import require
from tuner.graph.tensor import Tensor
from tuner.ops.views.axes import axis_number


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
