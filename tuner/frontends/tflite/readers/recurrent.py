"""Operators whose state is in variables, which they leave changed for the next run."""

from collections.abc import Sequence

from tuner.frontends.spelling.arithmetic import matrix_product
from tuner.frontends.spelling.axes import reduced
from tuner.frontends.spelling.recurrent import Layer, recurrent_layer
from tuner.frontends.tflite.readers.elementwise import activated, fused_activation
from tuner.frontends.tflite.reading import Operator, reads
from tuner.graph.builder import Builder
from tuner.graph.nodes.node import require
from tuner.graph.nodes.views import Span
from tuner.graph.tensor import ABSENT, Tensor
from tuner.ops.map.expression import Expression, Input, apply

_GATES = (0, 3, 1, 2)
"""TFLite's input, forget, cell and output gate, in ONNX's order."""


def _activation(node: Operator) -> Expression:
    function, *numbers = fused_activation(node, ("RELU", "RELU6", "RELU_N1_TO_1", "TANH"))
    return Input(0) if function == "identity" else apply(function, Input(0), *numbers)


def _through_time(
    node: Operator, graph: Builder, layer: Layer, cell: str, activations: Sequence[Expression], variables: Sequence[int]
) -> Tensor:
    """A matrix is one step."""
    x, is_turned = node[0], not node.get("TimeMajor") and node[0].rank == 3
    require(node.raw(0).dtype == "float32", "only floats, or weights of 8 bits, are supported")
    batch, hidden = x.shape[0 if is_turned else -2], layer.weights.shape[2]
    states = dict(
        zip(("h", "c"), (graph.reshape(node[place], (1, batch, hidden)) for place in variables), strict=False)
    )
    steps = graph.transpose(x, (1, 0, 2)) if is_turned else graph.with_rank(x, 3)
    whole, *last = recurrent_layer(graph, steps, layer._replace(**states), cell, "forward", activations)
    for place, state in zip(variables, last, strict=True):
        node.assigned[place] = graph.reshape(state, node[place].shape)
    return graph.reshape(graph.transpose(whole, (1, 0, 2, 3)) if is_turned else whole, (*x.shape[:-1], hidden))


@reads("UNIDIRECTIONAL_SEQUENCE_LSTM", "LSTM")
def _lstm(node: Operator, graph: Builder) -> Tensor:
    """Without an input gate, that is 1 less the forget gate, which is the sigmoid of the negated sums."""
    require(not node[16], "a projection is not supported")
    require(not any(node[place] for place in range(20, 24)), "layer normalisation is not supported")
    node.get("ProjClip")

    def joined(first: int, order: Sequence[int] = _GATES) -> Tensor:
        parts = [node[first + gate] for gate in order]
        parts[0] = parts[0] or graph.apply("neg", parts[2])
        return graph.with_rank(graph.concat(parts, 0), parts[0].rank + 1)

    layer = Layer(joined(1), joined(5), joined(12), peepholes=joined(9, (0, 2, 1)) if node[10] else ABSENT)
    limit, x = node.get("CellClip"), Input(0)
    activations = (apply("sigmoid", x), *[_activation(node)] * 2, apply("clip", x, -limit, limit) if limit > 0 else x)
    return _through_time(node, graph, layer, "lstm", activations, (18, 19))


@reads("UNIDIRECTIONAL_SEQUENCE_RNN", "RNN")
def _rnn(node: Operator, graph: Builder) -> Tensor:
    layer = Layer(*(graph.with_rank(node[place], node[place].rank + 1) for place in (1, 2, 3)))
    return _through_time(node, graph, layer, "rnn", [_activation(node)], (4,))


@reads("SVDF")
def _svdf(node: Operator, graph: Builder) -> Tensor:
    """Each filter weighs the latest values of one feature, and each unit sums `Rank` filters."""
    x, features, times, bias, state = node.reals
    (batch, _), (filters, memory), rank = x.shape, times.shape, node.get("Rank")
    require(rank > 0 and filters % rank == 0, f"{filters} filters do not make units of rank {rank}")
    latest = graph.reshape(matrix_product(graph, x, features, adj_rhs=True), (batch, filters, 1))
    earlier = graph.slice(graph.reshape(state, (batch, filters, memory)), 2, Span(1, memory - 1))
    history = graph.concat([earlier, latest], 2)
    node.assigned[4] = graph.reshape(history, state.shape)
    terms = graph.reshape(graph.apply("mul", history, times), (batch, filters // rank, rank * memory))
    sums = reduced(graph, "sum", terms, [2], keep=False)
    return activated(node, graph, graph.apply("add", sums, bias) if bias else sums)
