"""The records of a TFLite file as plain data. Everything is checked here, so that nothing later meets a damaged one."""

import math
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import flatbuffers  # type: ignore[import-untyped]
import numpy as np
import tflite  # type: ignore[import-untyped]

from tuner.errors import InputError
from tuner.frontends.tflite.weights import stored_values
from tuner.graph.tensor import Array, Shape

MAX_OPERATORS = 200_000
_MAX_RANK = 8


def names_of(enumeration: type) -> dict[int, str]:
    return {number: name for name, number in vars(enumeration).items() if not name.startswith("_")}


_OPERATORS, _TYPES, _OPTIONS = map(names_of, (tflite.BuiltinOperator, tflite.TensorType, tflite.BuiltinOptions))


@dataclass(frozen=True, eq=False)
class Quantization:
    scales: Array
    zeros: Array
    axis: int
    """Along which they lie, if there are several."""


@dataclass(frozen=True, eq=False)
class StoredTensor:
    name: str
    shape: Shape
    """-1 for a size that is set when the model runs."""
    dtype: str
    quantization: Quantization | None
    load: Callable[[], Array] | None
    """Set for a constant."""
    why_unusable: str | None
    is_variable: bool = False
    """It keeps its value between runs."""


@dataclass(frozen=True)
class StoredOperator:
    kind: str
    """As TFLite calls it, such as CONV_2D, or a custom operator's own name."""
    inputs: tuple[int, ...]
    """Numbers of tensors, and -1 for an optional one that is absent."""
    outputs: tuple[int, ...]
    options: Mapping[str, Any]
    """Those that are not the default, by the `tflite` package's names. A custom operator's bytes are `Custom`."""


@dataclass(frozen=True)
class Subgraph:
    tensors: Sequence[StoredTensor]
    operators: Sequence[StoredOperator]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


@dataclass(frozen=True)
class Signature:
    subgraph: int
    inputs: Mapping[str, int]
    outputs: Mapping[str, int]


class _LimitError(ValueError):
    pass


def _vector(record: Any, name: str, limit: int = MAX_OPERATORS) -> list[Any]:
    if (length := getattr(record, f"{name}Length")()) > limit:
        raise _LimitError(f": it has more than the limit of {limit:,} for {name}")
    return [getattr(record, name)(index) for index in range(length)]


def _array(record: Any, name: str) -> Array:
    return getattr(record, f"{name}AsNumpy")() if getattr(record, f"{name}Length")() else np.empty(0, np.uint8)


def _text(stored: bytes | None) -> str:
    return (stored or b"").decode(errors="replace")


def _below(count: int, numbers: Sequence[int], lowest: int = 0) -> tuple[int, ...]:
    if not all(lowest <= number < count for number in numbers):
        raise IndexError
    return tuple(numbers)


def _quantization(stored: Any, shape: Shape, dtype: str) -> Quantization | None:
    """Converters leave numbers on floats and on plain integers too, where they mean nothing."""
    if not stored or dtype not in ("int4", "int8", "uint8", "int16") or not (scales := _array(stored, "Scale")).any():
        return None
    zeros, axis = _array(stored, "ZeroPoint"), stored.QuantizedDimension() if len(shape) > 1 else 0
    limits = np.iinfo("int8" if dtype == "int4" else dtype)
    fit = zeros.size in (1, scales.size) and (scales.size == 1 or (axis >= 0 and scales.size == shape[axis]))
    if not (fit and np.isfinite(scales).all() and limits.min <= zeros.min() <= zeros.max() <= limits.max):
        raise ValueError
    return Quantization(scales, zeros, axis)


def _tensor(model: Any, tensor: Any, content: bytes) -> StoredTensor:
    shape, dtype = (
        tuple(_vector(tensor, "Shape", _MAX_RANK)),
        _TYPES.get(tensor.Type(), f"type {tensor.Type()}").lower(),
    )
    open_shape = tuple(_vector(tensor, "ShapeSignature", _MAX_RANK)) or shape
    if min(shape, default=0) < -1 or min(open_shape, default=0) < -1:
        raise ValueError
    data = np.empty(0, np.uint8)
    if tensor.Buffer():
        buffer = model.Buffers(*_below(model.BuffersLength(), [tensor.Buffer()]))
        is_outside = buffer.Offset() > 1  # the weights of a model of over 2 GiB follow its records
        data = (
            np.frombuffer(content, np.uint8, buffer.Size(), buffer.Offset()) if is_outside else _array(buffer, "Data")
        )
    numbers, why = tensor.Quantization(), None
    quantization = _quantization(numbers, shape, dtype)
    if not (dtype in ("bool", "float32", "float16", "bfloat16") or dtype.removeprefix("u").startswith("int")):
        why = f"{dtype} is not supported"
    elif tensor.IsVariable() and quantization:
        why = "a quantized tensor that keeps its value between runs is not supported"
    elif numbers and numbers.DetailsType():
        why = "quantization in blocks, or of a custom kind, is not supported"
    elif quantization and dtype == "int16":
        why = "quantization to int16 is not supported"
    elif dtype == "int4" and not data.size:
        why = "int4 is supported only for weights"
    if tensor.IsVariable():
        return StoredTensor(_text(tensor.Name()), tuple(map(abs, shape)), dtype, quantization, None, why, True)
    if why or (not data.size and not tensor.Sparsity() and math.prod(open_shape)):
        return StoredTensor(_text(tensor.Name()), open_shape, dtype, quantization, None, why)
    load = stored_values(data, shape, dtype, tensor.Sparsity(), len(content))
    return StoredTensor(_text(tensor.Name()), shape, "int8" if dtype == "int4" else dtype, quantization, load, None)


def _field(record: Any, name: str) -> Any:
    return _vector(record, name) if hasattr(record, f"{name}Length") else getattr(record, name)()


@cache
def _defaults(kind: str) -> tuple[dict[str, Any], int]:
    """Of a kind of options, and the count of fields that its table has in the schema."""
    getattr(tflite, f"{kind}Start")(builder := flatbuffers.Builder())
    count = len(builder.current_vtable)
    builder.Finish(builder.EndObject())
    empty = getattr(tflite, kind).GetRootAs(builder.Output())
    names = (name.removeprefix(f"{kind}Add") for name in dir(tflite) if name.startswith(f"{kind}Add"))
    return {name: _field(empty, name) for name in names}, count


def _options(operator: Any) -> dict[str, Any]:
    options: dict[str, Any] = {"Custom": custom} if (custom := _array(operator, "CustomOptions").tobytes()) else {}
    if not (table := operator.BuiltinOptions()) or not (code := operator.BuiltinOptionsType()):
        return options
    if code not in _OPTIONS:
        return {f"of the unknown kind {code}": True}
    (record := getattr(tflite, _OPTIONS[code])()).Init(table.Bytes, table.Pos)
    defaults, count = _defaults(_OPTIONS[code])
    options |= {name: value for name, default in defaults.items() if (value := _field(record, name)) != default}
    newer = (place for place in range(count, count + 8) if table.Offset(4 + 2 * place))
    return options | {f"number {place + 1} of {_OPTIONS[code]}": True for place in newer}


def _subgraph(model: Any, graph: Any, kinds: Sequence[str], content: bytes) -> Subgraph:
    tensors = [_tensor(model, table, content) for table in _vector(graph, "Tensors", 4 * MAX_OPERATORS)]

    def links(record: Any, lowest_input: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
        inputs, outputs = _vector(record, "Inputs"), _vector(record, "Outputs")
        return _below(len(tensors), inputs, lowest_input), _below(len(tensors), outputs)

    operators = [
        StoredOperator(kinds[table.OpcodeIndex()], *links(table, -1), _options(table))
        for table in _vector(graph, "Operators")
    ]
    return Subgraph(tensors, operators, *links(graph, 0))


def _signature(stored: Any, graphs: Sequence[Subgraph]) -> Signature:
    graph = graphs[stored.SubgraphIndex()]
    inputs, outputs = (
        {_text(link.Name()): link.TensorIndex() for link in _vector(stored, side)} for side in ("Inputs", "Outputs")
    )
    _below(len(graph.tensors), [*inputs.values(), *outputs.values()])
    return Signature(stored.SubgraphIndex(), inputs, outputs)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """A flatbuffer is checked only as it is followed, so any access to a damaged one may fail."""
    try:
        yield
    except (struct.error, LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        cause = error if isinstance(error, _LimitError) else ""
        raise InputError(f"{path} is a TFLite file that is damaged or cut short{cause}") from None


def read_records(path: Path, content: bytes) -> tuple[list[Subgraph], dict[str, Signature]]:
    """The first subgraph is the model's own. The others are the bodies of branches and loops, or of signatures."""
    if content[4:8] != b"TFL3":
        raise InputError(f"{path} is not a TFLite model: it lacks the mark TFL3")
    with _reading(path):
        model = tflite.Model.GetRootAs(content)
        codes = (
            (code.CustomCode(), max(code.BuiltinCode(), code.DeprecatedBuiltinCode()))
            for code in _vector(model, "OperatorCodes")
        )
        kinds = [
            _text(custom)
            if custom and code == tflite.BuiltinOperator.CUSTOM
            else _OPERATORS.get(code, f"operator {code}")
            for custom, code in codes
        ]
        tables = _vector(model, "Subgraphs")
        if sum(max(graph.OperatorsLength(), graph.TensorsLength() // 4) for graph in tables) > MAX_OPERATORS:
            raise _LimitError(f", or has more than the limit of {MAX_OPERATORS:,} operators")
        graphs = [_subgraph(model, graph, kinds, content) for graph in tables]
        _below(len(graphs), [0])
        return graphs, {_text(one.SignatureKey()): _signature(one, graphs) for one in _vector(model, "SignatureDefs")}
