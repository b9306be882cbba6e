"""Adding a subgraph's operators to a graph. One that cannot run is noted, and the graph goes on after it."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from tuner.errors import InputError, printable
from tuner.frontends.taken import Attributes, Inputs
from tuner.frontends.tflite import readers as readers
from tuner.frontends.tflite.file import StoredOperator, StoredTensor
from tuner.frontends.tflite.quantization import quantized
from tuner.frontends.tflite.reading import READERS, Operator
from tuner.graph.builder import Builder
from tuner.graph.model import NO_OPERATOR, SHAPES_LOST, LeftOut
from tuner.graph.nodes.node import require
from tuner.graph.tensor import ABSENT, Shape, Tensor
from tuner.ops.core.dtypes import FLOATS
from tuner.ops.core.tensor import TensorInfo

_IN_THE_TENSORS = ("DepthMultiplier", "Num", "NumSplits", "ValuesCount")
_IN_THE_TYPES = ("InDataType", "OutDataType", "OutType", "OutputType", "QuantizedBiasType")
_OF_LESS_PRECISION = ("AsymmetricQuantizeInputs", "PotScaleInt16")
_WITHOUT_EFFECT = frozenset((*_IN_THE_TENSORS, *_IN_THE_TYPES, *_OF_LESS_PRECISION))
"""A reader may leave these options untaken. They repeat the tensors, or concern a rounding that is not done."""
_UNFORESEEN = (ValueError, LookupError, TypeError, ArithmeticError, MemoryError)


def why_illegal(operator: StoredOperator, tensors: Sequence[StoredTensor]) -> str | None:
    """With any sizes."""
    if operator.kind not in READERS:
        return NO_OPERATOR
    linked = (tensors[number] for number in (*operator.inputs, *operator.outputs) if number >= 0)
    return next((tensor.why_unusable for tensor in linked if tensor.why_unusable), None)


@dataclass
class Importer:
    builder: Builder
    tensors: Sequence[StoredTensor]
    names: Sequence[str]
    scope: dict[int, Tensor | str]
    """By number. A tensor of unknown shape is the text that says where shapes were lost."""
    sampled: Mapping[str, Shape]
    """Tensors' shapes from a run."""
    sizes_vary: bool
    left_out: list[LeftOut] = field(default_factory=list)
    kept: list[Tensor] = field(default_factory=list)

    def read_all(self, operators: Iterable[StoredOperator]) -> None:
        for operator in operators:
            self.builder.name = printable(self.names[operator.outputs[0]]) if operator.outputs else ""
            inputs = [self.operand(number) for number in operator.inputs]
            try:
                self.scope.update(zip(operator.outputs, self.read(operator, inputs), strict=True))
            except InputError as reason:
                self.leave_out(operator, inputs, str(reason))
            except _UNFORESEEN as error:
                shapes = " and ".join(str(x.shape) for x in inputs[:6] if isinstance(x, Tensor))
                self.leave_out(operator, inputs, f"they cannot be computed from {shapes} ({printable(error, 200)})")

    def operand(self, number: int) -> Tensor | str:
        return (
            self.scope.get(number, f"{printable(self.names[number])}, which no node makes,") if number >= 0 else ABSENT
        )

    def read(self, operator: StoredOperator, inputs: Sequence[Tensor | str]) -> list[Tensor]:
        if reason := why_illegal(operator, self.tensors):
            raise InputError(reason)
        if lost := [x for x in inputs if isinstance(x, str)]:
            raise InputError(f"{SHAPES_LOST}{lost[0]} on")
        known = [x for x in inputs if isinstance(x, Tensor)]
        stored = [self.tensors[number] if number >= 0 else None for number in operator.inputs]
        outputs = [self.tensors[number] for number in operator.outputs]
        node = Operator(operator.kind, self.builder, Inputs(known), stored, outputs, Attributes(operator.options))
        read = READERS[operator.kind](node, self.builder)
        for option in sorted(operator.options.keys() - node.options.taken - _WITHOUT_EFFECT):
            raise InputError(f"the option {option} is not supported")
        for place, x in enumerate(known):
            require(not x or place in node.inputs.taken, f"input number {place + 1} is not supported")
        for place, value in node.assigned.items():
            require(
                (variable := stored[place]) and variable.is_variable, f"input number {place + 1} must be a variable"
            )
            self.scope[operator.inputs[place]] = self.as_stored(value, self.tensors[operator.inputs[place]])
        varies = any(x.varies for x in known) or (operator.kind == "SHAPE" and self.sizes_vary)
        results = (
            self.as_stored(*pair) for pair in zip([read] if isinstance(read, Tensor) else read, outputs, strict=True)
        )
        return [replace(x, varies=True) if varies and x.is_constant else x for x in results]

    def as_stored(self, x: Tensor, stored: StoredTensor) -> Tensor:
        require(x, "an input is missing")
        if x.dtype in FLOATS and stored.quantization:
            x = quantized(self.builder, x, stored.quantization, stored.dtype)
        require(x.dtype == stored.dtype, f"a result of {stored.dtype} is not supported here")
        return x

    def leave_out(self, operator: StoredOperator, inputs: Sequence[Tensor | str], reason: str) -> None:
        """Its results become inputs of the graph, if a sample or the file tells their shapes."""
        kind, name = printable(operator.kind), self.builder.name
        if any(tensor.is_symbolic for tensor in self.builder.inputs.values()):  # to go on would only add conditions
            raise InputError(f"{kind} ({name}): {reason}")
        self.left_out.append(LeftOut(kind, reason, name))
        self.kept += (x for x in inputs if isinstance(x, Tensor) and x)
        lost = next((x for x in inputs if isinstance(x, str)), f"the {kind} node {name}")
        for number in operator.outputs:
            stored, self.scope[number] = self.tensors[number], lost
            shape = self.sampled.get(self.names[number], stored.shape)
            if -1 not in shape and not stored.why_unusable:
                with suppress(InputError):  # it is too large
                    self.scope[number] = self.builder.input(self.names[number], TensorInfo(shape, stored.dtype))
