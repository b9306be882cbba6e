"""The kinds of recurrent cell, and their definitions in NumPy."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.errors import InputError
from tuner.ops.map.expression import Apply, Expression, Input, evaluate, inputs_of, nodes_of
from tuner.ops.map.text import Formula, parse

_FUNCTIONS = {"relu", "tanh", "sigmoid", "softsign", "softplus", "linear", "prelu", "scaled_tanh", "hard_sigmoid"}
_FUNCTIONS |= {"elu", "clip"}


@dataclass(frozen=True)
class Cell:
    gates: int
    states: int
    activations: str
    """The usual ones."""


_GRU, _LSTM = Cell(3, 1, "sigmoid(x0), tanh(x0)"), Cell(4, 2, "sigmoid(x0), tanh(x0), tanh(x0), x0")
CELLS = {"lstm": _LSTM, "lstm_coupled": _LSTM, "gru": _GRU, "gru_linear": _GRU, "rnn": Cell(1, 1, "tanh(x0)")}
"""Gates and activations are in ONNX's order, and an LSTM's fourth limits its cell's state.

The forget gate of `lstm_coupled` is 1 less its input gate, and `gru_linear` resets after the product with its state.
"""


def activations_of(text: str, cell: str) -> list[Expression]:
    """From functions of x0 with commas between them."""
    parts, depth, usual = [""], 0, CELLS[cell].activations
    for piece in re.split("([(),])", text or usual):
        depth += (piece == "(") - (piece == ")")
        parts = [*parts, ""] if piece == "," and not depth else [*parts[:-1], parts[-1] + piece]
    expressions = [parse(part, "float32").expression for part in parts]
    functions = {node.function for part in expressions for node in nodes_of(part) if isinstance(node, Apply)}
    if len(parts) != usual.count(",") + 1 or any(inputs_of(part) != [Input(0)] for part in expressions):
        raise InputError(f"the activations of {cell} are functions of x0, such as {usual!r}, and not {text!r:.60}")
    if unknown := functions - _FUNCTIONS:
        raise InputError(f"{min(unknown)} is no activation; those are {', '.join(sorted(_FUNCTIONS))}")
    return expressions


def activations_text(expressions: Sequence[Expression], cell: str) -> str:
    """Empty for the usual ones."""
    text = ", ".join(Formula(expression).text("float32") for expression in expressions)
    return "" if text == CELLS[cell].activations else text


def _step(
    cell: str, activations: Sequence[Expression], x: Any, state: Sequence[Any], own: Mapping[str, Any]
) -> list[Any]:
    """x is [gates, batch, hidden], and `own` has one direction's weights."""

    def activated(which: int, sums: Any) -> Any:
        return evaluate(activations[which], [sums]).astype(float)

    h, turned = state[0], own["weights"].swapaxes(1, 2)
    sums = x + (carried := h @ turned)
    if cell == "rnn":
        return [activated(0, sums[0])]
    if cell.startswith("gru"):
        update, reset = activated(0, sums[:2])
        kept = reset * (carried[2] + own["bias"]) if cell == "gru_linear" else (reset * h) @ turned[2]
        return [(1 - update) * activated(1, x[2] + kept) + update * h]

    def gate(number: int, c: Any) -> Any:
        return activated(0, sums[number] + (own["peepholes"][number] * c if "peepholes" in own else 0))

    admitted = gate(0, c := state[1])
    c = activated(3, (1 - admitted if cell == "lstm_coupled" else gate(2, c)) * c + admitted * activated(1, sums[3]))
    return [gate(1, c) * activated(2, c), c]


def recurred(cell: str, direction: str, activations: str, tensors: Mapping[str, NDArray[Any]]) -> NDArray[Any]:
    """Of the tensors of a `Recurrent`, by their names."""
    x, functions = tensors["x"].astype(float), activations_of(activations, cell)
    steps, batch, directions, _, hidden = x.shape
    lengths, out = (
        tensors.get("lengths", np.full(batch, steps))[:, None],
        np.empty((steps + CELLS[cell].states, batch, directions, hidden)),
    )
    for way in range(directions):
        own = {name: array[way].astype(float) for name, array in tensors.items() if name not in ("x", "lengths")}
        state = [own[name] for name in ("h", "c") if name in own]
        for time in range(steps)[:: -1 if way or direction == "reverse" else 1]:
            new = _step(cell, functions, x[time, :, way].swapaxes(0, 1), state, own)
            state = [np.where(time < lengths, *pair) for pair in zip(new, state, strict=True)]
            out[time, :, way] = np.where(time < lengths, state[0], 0)
        out[steps:, :, way] = np.where(lengths > 0, state, 0)
    return out
