"""RNN, GRU and LSTM, unrolled. One product takes all steps' inputs, and each step is a product and a map or two."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

from tuner.errors import printable
from tuner.frontends.onnx.reading import OnnxNode, reads
from tuner.frontends.spelling.arithmetic import matrix_product
from tuner.graph.builder import Builder
from tuner.graph.nodes.indexing import Gather
from tuner.graph.nodes.node import require
from tuner.graph.nodes.views import Span
from tuner.graph.tensor import ABSENT, Tensor, constant

MAX_STEPS = 1024
_JOINED = 16
"""Placing a part of a concatenation looks at all of its parts, so long ones are nested."""

_ACTIVATIONS: dict[str, tuple[str, tuple[float | None, ...]]] = {
    **{name: (name, ()) for name in ("relu", "tanh", "sigmoid", "softsign", "softplus")},
    "affine": ("linear", (None, None)),
    "leakyrelu": ("prelu", (0.01,)),
    "scaledtanh": ("scaled_tanh", (None, None)),
    "hardsigmoid": ("hard_sigmoid", (0.2, 0.5)),
    "elu": ("elu", (1.0,)),
}
"""Each function, and the defaults of the alpha and beta that it takes."""

Activation = Callable[[Tensor], Tensor]
State = tuple[Tensor, ...]


def _activations(node: OnnxNode, graph: Builder, defaults: Sequence[str]) -> Iterator[Activation]:
    """Each takes the next alpha and beta only if it has a use for them."""
    given = [iter(node.get(f"activation_{name}", ())) for name in ("alpha", "beta")]
    names = [name.decode(errors="replace").lower() for name in node.get("activations", ())] or defaults
    surplus = node.op == "RNN" and len(names) == 2  # its default names two, also for one direction
    require(len(names) == len(defaults) or surplus, f"it takes {len(defaults)} activations, not {len(names)}")
    for name in names:
        require(name in _ACTIVATIONS, f"the activation {printable(name)} is not supported")
        function, own = _ACTIVATIONS[name]
        numbers = [next(numbers, default) for numbers, default in zip(given, own, strict=False)]
        require(None not in numbers, f"the activation {name} needs an alpha and a beta")
        yield partial(lambda function, numbers, x: graph.apply(function, x, *numbers), function, numbers)


def _picked(graph: Builder, x: Tensor, index: int) -> Tensor:
    return x and graph.reshape(graph.slice(x, 0, Span(index, 1)), x.shape[1:])


def _stacked(graph: Builder, parts: Sequence[Tensor]) -> Tensor:
    parts = [graph.with_rank(part, part.rank + 1) for part in parts]
    while len(parts) > 1:
        parts = [graph.concat(parts[first : first + _JOINED], 0) for first in range(0, len(parts), _JOINED)]
    return parts[0]


@dataclass(frozen=True)
class _Cell:
    """Of one direction. A step takes the projected input and the state, whose first tensor is its output."""

    node: OnnxNode
    graph: Builder
    weights: Tensor
    """With `bias`, for the state."""
    bias: Tensor
    peepholes: Tensor
    activations: Sequence[Activation]

    def gates(self, x: Tensor, first: int, count: int = 1, axis: int = -1) -> Tensor:
        width = self.weights.shape[1]
        return self.graph.slice(x, axis % x.rank, Span(first * width, count * width))

    def recurrence(self, h: Tensor, first: int, count: int) -> Tensor:
        product = matrix_product(self.graph, h, self.gates(self.weights, first, count, 0), adj_rhs=True)
        return self.graph.apply("add", product, self.gates(self.bias, first, count)) if self.bias else product

    def activated(self, which: int, x: Tensor) -> Tensor:
        limit = self.node.get("clip")
        return self.activations[which](x if limit is None else self.graph.apply("clip", x, -limit, limit))

    def rnn(self, x: Tensor, h: Tensor) -> State:
        return (self.activated(0, self.graph.apply("add", self.recurrence(h, 0, 1), x)),)

    def gru(self, x: Tensor, h: Tensor) -> State:
        apply, resets_after = self.graph.apply, self.node.get("linear_before_reset")
        carried = self.recurrence(h, 0, 3 if resets_after else 2)
        update, reset = (self.activated(0, apply("add", self.gates(carried, n), self.gates(x, n))) for n in (0, 1))
        if resets_after:
            kept = apply("mul", reset, self.gates(carried, 2))
        else:
            kept = self.recurrence(apply("mul", reset, h), 2, 1)
        new = self.activated(1, apply("add", kept, self.gates(x, 2)))
        return (apply("add", apply("mul", apply("sub", 1.0, update), new), apply("mul", update, h)),)

    def lstm(self, x: Tensor, h: Tensor, c: Tensor) -> State:
        apply = self.graph.apply
        sums = apply("add", self.recurrence(h, 0, 4), x)

        def gate(index: int, cell: Tensor) -> Tensor:
            own = self.gates(sums, index)
            seen = self.peepholes and apply("mul", self.gates(self.peepholes, index), cell)
            return self.activated(0, apply("add", own, seen) if seen else own)

        admitted = gate(0, c)
        kept = apply("sub", 1.0, admitted) if self.node.get("input_forget") else gate(2, c)
        c = apply("add", apply("mul", kept, c), apply("mul", admitted, self.activated(1, self.gates(sums, 3))))
        return apply("mul", gate(1, c), self.activations[2](c)), c


_KINDS: dict[str, tuple[Callable[..., State], int, list[str]]] = {
    "RNN": (_Cell.rnn, 1, ["tanh"]),
    "GRU": (_Cell.gru, 3, ["sigmoid", "tanh"]),
    "LSTM": (_Cell.lstm, 4, ["sigmoid", "tanh", "tanh"]),
}
"""The step, the number of gates, and the default activations."""


def _unrolled(cell: _Cell, inputs: Tensor, state: State, order: range, lengths: Tensor) -> State:
    """All outputs, and the last state. Past a sequence's length the state stays, and the outputs are zeros."""
    graph, outputs = cell.graph, {}
    for time in order:
        new = _KINDS[cell.node.op][0](cell, _picked(graph, inputs, time), *state)
        if lengths:
            running = graph.apply("greater", lengths, time)
            new = tuple(graph.apply("where", running, *pair) for pair in zip(new, state, strict=True))
        state, outputs[time] = new, new[0]
    whole = _stacked(graph, [outputs[time] for time in sorted(order)])
    if not lengths:
        return whole, *state
    running = graph.apply("greater", lengths, graph.along(graph.positions(len(order)), 0, 3))
    started = graph.apply("greater", lengths, 0)  # in ONNX Runtime, an empty sequence ends in a state of zeros
    return graph.apply("where", running, whole, 0), *(graph.apply("where", started, x, 0) for x in state)


@reads(*_KINDS)
def _recurrent(node: OnnxNode, graph: Builder) -> list[Tensor]:
    (_, gates, defaults), is_lstm = _KINDS[node.op], node.op == "LSTM"
    batch_first, direction = (
        node.choice("layout", 0, 1),
        node.choice("direction", "forward", "reverse", "bidirectional"),
    )
    backwards = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    given = (node[place] for place in (0, 5, 6)[: 2 + is_lstm])
    x, *initial = (graph.transpose(tensor, (1, 0, 2)) if tensor and batch_first else tensor for tensor in given)
    (steps, batch, depth), count, width = x.shape, len(backwards), node.get("hidden_size", node[2].shape[-1])
    require(0 < steps <= MAX_STEPS, f"a recurrence is unrolled, so it takes 1 to {MAX_STEPS:,} steps, not {steps!r}")
    peepholes, rows = node[7] if is_lstm else ABSENT, gates * width
    shapes = [(node[1], (count, rows, depth)), (node[2], (count, rows, width)), (node[3], (count, 2 * rows))]
    shapes += [(node[4], (batch,)), (peepholes, (count, 3 * width)), *((h, (count, batch, width)) for h in initial)]
    for tensor, shape in shapes:
        require(not tensor or tensor.shape == shape, f"an input has the shape {tensor.shape} in place of {shape}")
    # Looking the lengths up makes one that is out of range an error.
    lengths = node[4] and graph.add(Gather((graph.positions(steps + 1), graph.along(node[4], 0, 2)), 0, negative=False))
    zeros = graph.expand(constant(0, x.dtype), (batch, width))
    activations, results = _activations(node, graph, defaults * count), []
    for index, is_backward in enumerate(backwards):
        w, r, biases, own_peepholes = (
            _picked(graph, tensor, index) for tensor in (*node.inputs[1:3], node[3], peepholes)
        )
        inputs = matrix_product(graph, x, w, adj_rhs=True)
        inputs = graph.apply("add", inputs, graph.slice(biases, 0, Span(0, rows))) if biases else inputs
        bias = biases and graph.slice(biases, 0, Span(rows, rows))
        cell = _Cell(node, graph, r, bias, own_peepholes, [*islice(activations, len(defaults))])
        state = tuple(_picked(graph, tensor, index) or zeros for tensor in initial)
        results.append(_unrolled(cell, inputs, state, range(steps)[:: -1 if is_backward else 1], lengths))
    whole, *last = (_stacked(graph, directions) for directions in zip(*results, strict=True))
    if batch_first:
        return [graph.transpose(whole, (2, 1, 0, 3)), *(graph.transpose(tensor, (1, 0, 2)) for tensor in last)]
    return [graph.transpose(whole, (1, 0, 2, 3)), *last]
