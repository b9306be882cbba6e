"""RNN, GRU and LSTM."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from tuner.errors import printable
from tuner.frontends.onnx.reading import OnnxNode, reads
from tuner.frontends.spelling.indexing import checked_counts
from tuner.frontends.spelling.recurrent import Layer, recurrent_layer
from tuner.graph.builder import Builder
from tuner.graph.nodes.node import require
from tuner.graph.nodes.views import Span
from tuner.graph.tensor import ABSENT, Tensor
from tuner.ops.map.expression import Expression, Input, apply
from tuner.ops.recurrent.cells import CELLS
from tuner.ops.recurrent.problem import DIRECTIONS

_ACTIVATIONS: dict[str, tuple[str, tuple[float | None, ...]]] = {
    **{name: (name, ()) for name in ("relu", "tanh", "sigmoid", "softsign", "softplus")},
    "affine": ("linear", (None, None)),
    "leakyrelu": ("prelu", (0.01,)),
    "scaledtanh": ("scaled_tanh", (None, None)),
    "hardsigmoid": ("hard_sigmoid", (0.2, 0.5)),
    "elu": ("elu", (1.0,)),
}
"""Each function, and the defaults of the alpha and beta that it takes."""
_USUAL = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}


def _activations(node: OnnxNode, defaults: Sequence[str]) -> Iterator[Expression]:
    """Each takes the next alpha and beta only if it has a use for them. `clip` spares an LSTM's third."""
    given, limit = [iter(node.get(f"activation_{name}", ())) for name in ("alpha", "beta")], node.get("clip")
    names = [name.decode(errors="replace").lower() for name in node.get("activations", ())] or defaults
    surplus = node.op == "RNN" and len(names) == 2  # its default names two, also for one direction
    require(len(names) == len(defaults) or surplus, f"it takes {len(defaults)} activations, not {len(names)}")
    for place, name in enumerate(names):
        require(name in _ACTIVATIONS, f"the activation {printable(name)} is not supported")
        function, own = _ACTIVATIONS[name]
        numbers: list[Any] = [next(numbers, default) for numbers, default in zip(given, own, strict=False)]
        require(None not in numbers, f"the activation {name} needs an alpha and a beta")
        is_clipped = limit is not None and place % len(_USUAL[node.op]) < 2
        yield apply(function, apply("clip", Input(0), -limit, limit) if is_clipped else Input(0), *numbers)


def _cell(node: OnnxNode) -> str:
    if node.op == "GRU":
        return "gru_linear" if node.get("linear_before_reset") else "gru"
    return "lstm_coupled" if node.op == "LSTM" and node.get("input_forget") else node.op.lower()


def _biases(graph: Builder, both: Tensor, cell: str, hidden: int) -> tuple[Tensor, Tensor]:
    """The state's bias joins the input's, but for the part that a reset gate scales."""
    rows = both.shape[1] // 2
    joined = rows - hidden * (cell == "gru_linear")
    first, second = (graph.slice(both, 1, Span(start, joined)) for start in (0, rows))
    rest, apart = (graph.slice(both, 1, Span(start + joined, rows - joined)) for start in (0, rows))
    return graph.concat([graph.apply("add", first, second), rest], 1), apart if apart.size else ABSENT


@reads(*_USUAL)
def _recurrent(node: OnnxNode, graph: Builder) -> list[Tensor]:
    cell, is_lstm, usual = _cell(node), node.op == "LSTM", _USUAL[node.op]
    batch_first, direction = node.choice("layout", 0, 1), node.choice("direction", *DIRECTIONS)
    given = (node[0], node[5], node[6] if is_lstm else ABSENT)
    x, h, c = (graph.transpose(tensor, (1, 0, 2)) if tensor and batch_first else tensor for tensor in given)
    (steps, batch, depth), ways = x.shape, 1 + (direction == "bidirectional")
    hidden, peepholes = node.get("hidden_size", node[2].shape[-1]), node[7] if is_lstm else ABSENT
    rows = CELLS[cell].gates * hidden
    shapes = [(node[1], (ways, rows, depth)), (node[2], (ways, rows, hidden)), (node[3], (ways, 2 * rows))]
    shapes += [(node[4], (batch,)), (peepholes, (ways, 3 * hidden)), *((s, (ways, batch, hidden)) for s in (h, c))]
    for tensor, shape in shapes:
        require(not tensor or tensor.shape == shape, f"an input has the shape {tensor.shape} in place of {shape}")
    lengths = node[4] and checked_counts(graph, node[4], steps)
    input_bias, bias = _biases(graph, node[3], cell, hidden) if node[3] else (ABSENT, ABSENT)
    layer, every = Layer(node[1], node[2], input_bias, h, c, bias, peepholes), _activations(node, usual * ways)
    functions = [[*islice(every, len(usual)), *[Input(0)] * is_lstm] for _ in range(ways)]
    if functions[0] == functions[-1]:
        results = recurrent_layer(graph, x, layer, cell, direction, functions[0], lengths)
    else:
        halves = (Layer(*(part and graph.slice(part, 0, Span(way, 1)) for part in layer)) for way in range(2))
        apart = (
            recurrent_layer(graph, x, half, cell, way, own, lengths)
            for half, way, own in zip(halves, DIRECTIONS, functions, strict=False)
        )
        results = [graph.concat(pair, 2) for pair in zip(*apart, strict=True)]
    whole, *last = results
    last = [
        graph.transpose(graph.reshape(state, state.shape[1:]), (0, 1, 2) if batch_first else (1, 0, 2))
        for state in last
    ]
    return [graph.transpose(whole, (1, 0, 2, 3) if batch_first else (0, 2, 1, 3)), *last]
