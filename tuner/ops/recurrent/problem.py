"""The problem of a recurrence."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from tuner.errors import InputError
from tuner.ops.core.cases import centred_floats, nearly
from tuner.ops.core.dtypes import FLOATS
from tuner.ops.core.fields import Choice, ElementType, Size, Switch, Text
from tuner.ops.core.problem import Case, Problem
from tuner.ops.core.tensor import TensorInfo
from tuner.ops.recurrent.cells import CELLS, activations_of, activations_text, recurred

DIRECTIONS = ("forward", "reverse", "bidirectional")


@dataclass(frozen=True)
class Recurrent(Problem):
    """x has each gate's product with the input, with its biases. The state is kept in float32.

    `out` has the output of each step, and then the last h, and an LSTM's last c. Past a sequence's length its state
    stays and its outputs are zeros. As in ONNX Runtime, an empty one ends in a state of zeros.
    """

    steps: Annotated[int, Size()]
    batch: Annotated[int, Size()]
    hidden: Annotated[int, Size()]
    cell: Annotated[str, Choice(tuple(CELLS), help="Default: lstm.")] = "lstm"
    direction: Annotated[str, Choice(DIRECTIONS, help="Default: forward.")] = "forward"
    dtype: Annotated[str, ElementType(FLOATS)] = "float32"
    activations: Annotated[str, Text(help='Other ones than the usual, such as "relu(x0)" for an RNN.')] = ""
    with_peepholes: Annotated[bool, Switch(help="An LSTM's gates see its cell's state.")] = False
    with_lengths: Annotated[bool, Switch(help="Each sequence has a length of its own.")] = False
    const_weights: Annotated[bool, Switch(help="The weights are constant, and are packed once.")] = False

    op = "recurrent"
    constant_field = "const_weights"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.with_peepholes and CELLS[self.cell].states == 1:
            raise InputError("only an LSTM has peepholes")
        if self.activations:
            self._settle(activations=activations_text(activations_of(self.activations, self.cell), self.cell))

    @property
    def directions(self) -> int:
        return 1 + (self.direction == "bidirectional")

    @property
    def flops(self) -> int:
        return 2 * self.steps * self.batch * self.tensors()["weights"].size

    def tensors(self) -> dict[str, TensorInfo]:
        cell, ways, hidden = CELLS[self.cell], self.directions, self.hidden
        shapes: dict[str, tuple[int, ...]] = {
            "x": (self.steps, self.batch, ways, cell.gates, hidden),
            "weights": (ways, cell.gates, hidden, hidden),
        }
        shapes |= dict.fromkeys(("h", "c")[: cell.states], (ways, self.batch, hidden))
        shapes |= {"bias": (ways, hidden)} if self.cell == "gru_linear" else {}
        shapes |= {"peepholes": (ways, 3, hidden)} if self.with_peepholes else {}
        floats = {
            name: TensorInfo(shape, self.dtype, constant=name == "weights" and self.const_weights)
            for name, shape in shapes.items()
        }
        lengths = {"lengths": TensorInfo((self.batch,), "int64")} if self.with_lengths else {}
        return floats | lengths | {"out": TensorInfo((self.steps + cell.states, self.batch, ways, hidden), self.dtype)}

    def cases(self, rng: np.random.Generator) -> list[Case]:
        """The weights are small enough for an error to fade, and not to grow from step to step."""
        inputs = {
            name: rng.integers(0, self.steps + 1, tensor.shape).clip([self.steps, *[0] * (self.batch - 1)])
            if name == "lengths"
            else centred_floats(rng, tensor.shape, self.dtype, self.hidden**-0.5 if name == "weights" else 1)
            for name, tensor in self.tensors().items()
            if name != "out"
        }
        return [
            Case(inputs, {"out": nearly(recurred(self.cell, self.direction, self.activations, inputs), self.dtype)})
        ]
