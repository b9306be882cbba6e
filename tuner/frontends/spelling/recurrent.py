"""A recurrent layer: one product for the inputs of all steps and directions, and then the recurrence."""

from collections.abc import Sequence
from typing import NamedTuple

from tuner.frontends.spelling.arithmetic import matrix_product
from tuner.graph.builder import Builder
from tuner.graph.nodes.node import require
from tuner.graph.nodes.recurrent import Recurrence
from tuner.graph.nodes.views import Span
from tuner.graph.tensor import ABSENT, Tensor, constant
from tuner.ops.map.expression import Expression
from tuner.ops.recurrent.cells import CELLS, activations_text


class Layer(NamedTuple):
    """The first axis of each tensor is the direction. Gates lie after each other along the second."""

    input_weights: Tensor
    weights: Tensor
    input_bias: Tensor = ABSENT
    h: Tensor = ABSENT
    c: Tensor = ABSENT
    bias: Tensor = ABSENT
    """Of `gru_linear`'s last product, which its reset gate scales."""
    peepholes: Tensor = ABSENT


def recurrent_layer(
    graph: Builder,
    x: Tensor,
    layer: Layer,
    cell: str,
    direction: str,
    activations: Sequence[Expression],
    lengths: Tensor = ABSENT,
) -> list[Tensor]:
    """x is [steps, batch, depth]. The outputs, as [steps, batch, direction, hidden], and each last state as a step."""
    (steps, batch, depth), (ways, rows, hidden), kind = x.shape, layer.weights.shape, CELLS[cell]
    require(steps, "a recurrence takes at least one step")
    sums = matrix_product(graph, x, graph.reshape(layer.input_weights, (ways * rows, depth)), adj_rhs=True)
    if layer.input_bias:
        sums = graph.apply("add", sums, graph.reshape(layer.input_bias, (ways * rows,)))

    def or_zeros(given: Tensor, *shape: int) -> Tensor:
        return given or graph.expand(constant(0, x.dtype), shape)

    inputs = (
        graph.reshape(sums, (steps, batch, ways, kind.gates, hidden)),
        graph.reshape(layer.weights, (ways, kind.gates, hidden, hidden)),
        or_zeros(layer.h, ways, batch, hidden),
        or_zeros(layer.c, ways, batch, hidden) if kind.states > 1 else ABSENT,
        or_zeros(layer.bias, ways, hidden) if cell == "gru_linear" else ABSENT,
        layer.peepholes and graph.reshape(layer.peepholes, (ways, 3, hidden)),
        lengths,
    )
    whole = graph.add(Recurrence(inputs, cell, direction, activations_text(activations, cell)))
    return [graph.slice(whole, 0, span) for span in (Span(0, steps), *(Span(steps + n, 1) for n in range(kind.states)))]
