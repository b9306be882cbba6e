"""Loading an ONNX model without its weights, and with its symbolic sizes fixed."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from tuner.errors import InputError
from tuner.workloads.workload import printable

MAX_BYTES = 2**31
"""Protocol Buffers' own limit. Larger models keep their weights in other files."""
MAX_NODES = 200_000
SMALL = 1024
"""Elements of the largest tensor whose values may describe a shape."""

LIBRARY_ERRORS = (
    onnx.checker.ValidationError,
    onnx.shape_inference.InferenceError,
    ArithmeticError,
    AssertionError,
    LookupError,
    MemoryError,
    RuntimeError,
    TypeError,
    ValueError,
)
"""What the onnx package raises for a node that makes no sense."""


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    return (attribute.g for attribute in node.attribute if attribute.type == onnx.AttributeProto.GRAPH)


def inner_nodes(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    """Those in the branches of an If or the body of a loop, at any depth."""
    for graph in subgraphs(node):
        for inner in graph.node:
            yield inner
            yield from inner_nodes(inner)


def is_small(tensor: onnx.TensorProto) -> bool:
    return tensor.data_location != onnx.TensorProto.EXTERNAL and 0 <= math.prod(tensor.dims) <= SMALL


def _inlined_size(model: onnx.ModelProto) -> int:
    """A few functions that call each other can stand for any number of nodes. A cycle ends in a RecursionError."""
    bodies = {(function.domain, function.name): function.node for function in model.functions}
    sizes: dict[tuple[str, str], int] = {}

    def size(node: onnx.NodeProto) -> int:
        key = (node.domain, node.op_type)
        if key in bodies and key not in sizes:
            sizes[key] = sum(map(size, bodies[key]))
        return sizes.get(key, 1) + sum(size(inner) for graph in subgraphs(node) for inner in graph.node)

    return sum(map(size, model.graph.node))


def load_model(path: Path) -> onnx.ModelProto:
    """With the model's own functions inlined. Weights that are stored outside the file are never opened."""
    damaged = f"{path} is not an ONNX model, or it is cut off or damaged"
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is larger than ONNX's limit of 2 GiB; save the weights as external data")
        model = onnx.load_model_from_string(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except DecodeError:
        raise InputError(damaged) from None
    # The operator sets follow the graph, so a file that is cut between two fields lacks them.
    if not model.HasField("graph") or not model.opset_import:
        raise InputError(damaged)
    for tensor in model.graph.initializer:
        if not is_small(tensor):
            tensor.ClearField("raw_data")
    try:
        too_large = len(model.graph.node) > MAX_NODES or _inlined_size(model) > MAX_NODES
        inlined = onnx.inliner.inline_local_functions(model) if model.functions and not too_large else model
    except LIBRARY_ERRORS:
        raise InputError(f"{damaged}: its functions cannot be inlined") from None
    if too_large:
        raise InputError(f"{path} has more than the limit of {MAX_NODES:,} nodes")
    return inlined


def fix_dims(graph: onnx.GraphProto, given: Mapping[str, int]) -> dict[str, list[str]]:
    """Writes the given sizes into the graph, and returns each input's symbolic sizes, whether given or not.

    A size that has no name is called after its input and axis: `image:0`.
    """
    stored = {tensor.name for tensor in graph.initializer}
    symbols: dict[str, list[str]] = {}
    for value in graph.input:
        for axis, dim in enumerate(() if value.name in stored else value.type.tensor_type.shape.dim):
            if not dim.HasField("dim_value") or dim.dim_value < 0:
                named = dim.dim_param not in ("", "?")
                dim.dim_param = printable(dim.dim_param if named else f"{value.name}:{axis}")
                symbols.setdefault(value.name, []).append(dim.dim_param)
    for value in (*graph.input, *graph.value_info, *graph.output):
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param in given:
                dim.dim_value = given[dim.dim_param]
    return symbols
