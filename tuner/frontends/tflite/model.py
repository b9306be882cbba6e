"""An opened TFLite model: one of its subgraphs, and what can be said of that before any size is known."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path

from tuner.errors import InputError, os_errors, printable, suggestion
from tuner.frontends.tflite.file import StoredOperator, read_records
from tuner.frontends.tflite.importer import Importer, why_illegal
from tuner.frontends.tflite.reading import STATIC
from tuner.frontends.tflite.reference import LiteRT
from tuner.graph.builder import Builder
from tuner.graph.model import Added, LeftOut, Model, ModelInput
from tuner.graph.tensor import FROM_DATA, SMALL, Array, Tensor, constant, digest

_BATCH = "batch"
_PRODUCTS: tuple[str, ...] = (
    "CONV_2D",
    "DEPTHWISE_CONV_2D",
    "TRANSPOSE_CONV",
    "FULLY_CONNECTED",
    "BATCH_MATMUL",
    "SVDF",
    "RNN",
    "LSTM",
)
_PRODUCTS += ("UNIDIRECTIONAL_SEQUENCE_RNN", "UNIDIRECTIONAL_SEQUENCE_LSTM")


class TfliteModel(Model):
    """As in LiteRT, a signature has its own names for inputs and outputs. Without one, the first subgraph runs.

    An open first axis is the size `batch`, and any other is called after its input and axis.
    """

    reference_runtime = "LiteRT"

    def __init__(self, path: Path, signature: str | None = None) -> None:
        with os_errors(f"read {path}"):
            self.content = path.read_bytes()
        graphs, signatures = read_records(path, self.content)
        if signature is not None and signature not in signatures:
            hint = suggestion(signature, map(printable, signatures))
            raise InputError(f"{path} has no signature {printable(signature)}: {hint}")
        chosen = None if signature is None else signatures[signature]
        self.path, self.signature, self.subgraph_number = path, signature, chosen.subgraph if chosen else 0
        graph = self.subgraph = graphs[self.subgraph_number]
        self.other_signatures = [name for name, other in signatures.items() if other.subgraph != self.subgraph_number]
        counts = Counter(tensor.name for tensor in graph.tensors)
        self.names = [
            x.name if x.name and counts[x.name] == 1 else f"{x.name}#{n}" for n, x in enumerate(graph.tensors)
        ]
        read = {number for operator in graph.operators for number in operator.inputs}
        self.ends = [number for operator in graph.operators for number in operator.outputs if number not in read]
        self.input_numbers = chosen.inputs if chosen else self._named(graph.inputs)
        self.output_numbers = chosen.outputs if chosen else self._named(graph.outputs or self.ends)
        kept = [number for number in sorted(read) if number >= 0 and graph.tensors[number].is_variable]
        self.variables = {self.names[number]: f"{self.names[number]}:next" for number in kept}
        self.input_numbers = {**self.input_numbers, **self._named(kept)}
        self.output_numbers = {**self.output_numbers, **dict(zip(self.variables.values(), kept, strict=True))}
        usable = {name: number for name, number in self.input_numbers.items() if not graph.tensors[number].why_unusable}
        self.inputs = {name: self._described(name, number) for name, number in usable.items()}
        self.outputs = list(self.output_numbers)
        self.default_sizes = {_BATCH: 1} if _BATCH in self.symbols else {}
        self.operators = [operator.kind for operator in graph.operators]
        needed, self.needed_operators = set(self.output_numbers.values()), list[StoredOperator]()
        for operator in reversed(graph.operators):
            if needed.intersection(operator.outputs) or {*kept} & {*operator.inputs} or not operator.outputs:
                needed.update(operator.inputs)
                self.needed_operators.append(operator)
        self.needed_operators.reverse()
        self.unsupported = list(self._find_unsupported())
        self.reference_quantizes = any(map(self._has_dynamic_range, self.needed_operators))

    def _named(self, numbers: Iterable[int]) -> dict[str, int]:
        return {self.names[number]: number for number in numbers}

    def _described(self, name: str, number: int) -> ModelInput:
        tensor = self.subgraph.tensors[number]
        symbols = (_BATCH, *(f"{printable(name)}:{axis}" for axis in range(1, len(tensor.shape))))
        dims = (symbol if size < 0 else size for size, symbol in zip(tensor.shape, symbols, strict=False))
        return ModelInput(tensor.dtype, tuple(dims))

    def _has_dynamic_range(self, operator: StoredOperator) -> bool:
        linked = [self.subgraph.tensors[number] for number in operator.inputs if number >= 0]
        gives_floats = not any(self.subgraph.tensors[number].quantization for number in operator.outputs)
        return operator.kind in _PRODUCTS and gives_floats and any(tensor.quantization for tensor in linked)

    def _find_unsupported(self) -> Iterable[LeftOut]:
        """Finds the `size_inputs` too."""
        sources = {self.input_numbers[name]: frozenset([name]) for name in self.inputs}

        def read_by(numbers: Iterable[int]) -> frozenset[str]:
            return frozenset().union(*(sources.get(number, ()) for number in numbers))

        for operator in self.needed_operators:
            static = read_by(x for place, x in enumerate(operator.inputs) if place in STATIC.get(operator.kind, ()))
            if is_known := all(self.inputs[name].may_hold_sizes for name in static):
                self.size_inputs |= static
            if operator.kind not in ("SHAPE", "RANK"):
                sources |= dict.fromkeys(operator.outputs, read_by(operator.inputs))
            if reason := why_illegal(operator, self.subgraph.tensors) or ("" if is_known else FROM_DATA):
                name = self.names[operator.outputs[0]] if operator.outputs else ""
                yield LeftOut(printable(operator.kind), reason, printable(name))

    @cached_property
    def digest(self) -> str:
        """The same for all names of one subgraph."""
        content = hashlib.sha256(self.content)
        content.update(b"%d" % self.subgraph_number)
        return content.hexdigest()[:32]

    @cached_property
    def weights(self) -> dict[int, Tensor]:
        weights = {}
        for number, stored in enumerate(self.subgraph.tensors):
            if stored.load:
                lazy = Tensor(digest(self.digest, number), stored.shape, stored.dtype, stored.load)
                weights[number] = lazy if lazy.size > SMALL else constant(stored.load())
        return weights

    def add_nodes(
        self, graph: Builder, inputs: Mapping[str, Tensor], *, whole: bool, samples: Mapping[str, Array]
    ) -> Added:
        given = {
            number: inputs.get(name, f"the input {printable(name)}") for name, number in self.input_numbers.items()
        }
        sampled = {name: array.shape for name, array in self.reference_tensors(samples).items()} if samples else {}
        sizes_vary = bool(self.size_inputs or self.symbols)
        importer = Importer(graph, self.subgraph.tensors, self.names, {**self.weights, **given}, sampled, sizes_vary)
        importer.read_all(self.needed_operators if whole else self.subgraph.operators)
        known = {number: tensor for number, tensor in importer.scope.items() if isinstance(tensor, Tensor)}
        numbers = self._named(known) | {**self.input_numbers, **self.output_numbers}
        tensors = {name: known[number] for name, number in numbers.items() if number in known}
        return Added(tensors, importer.left_out, (*importer.kept, *(known[end] for end in self.ends if end in known)))

    def reference(self, *, keep_tensors: bool = False) -> LiteRT:
        """Its signatures do not reach variables."""
        signature = None if self.variables and not self.subgraph_number else self.signature
        return LiteRT(self.content, signature, self.input_numbers, self.output_numbers, keep_tensors=keep_tensors)

    def reference_tensors(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        results = (number for operator in self.needed_operators for number in operator.outputs)
        try:
            (reference := self.reference(keep_tensors=True)).run(arrays)
            return {self.names[number]: reference.tensor(self.subgraph_number, number) for number in results}
        except ImportError:
            raise InputError("running a TFLite model on a sample needs the ai-edge-litert package") from None
        except (RuntimeError, ValueError) as error:
            raise InputError(f"{self.label} does not run on the sample: {printable(error, 400)}") from None
