"""What can be said of ONNX's nodes without reading them: their names, what they read, and their order."""

from collections.abc import Iterable, Sequence
from graphlib import CycleError, TopologicalSorter

import onnx

from tuner.errors import InputError, printable
from tuner.frontends.onnx.files import inner_nodes
from tuner.graph.model import NO_OPERATOR, LeftOut

_RANDOM = ("Random", "Bernoulli", "Multinomial")
_LAYERS = ("Arg", "Conv", "Einsum", "Gemm", "GRU", "LSTM", "MatMul", "Norm", "Pool", "RNN", "Softmax", "TopK", ".")
"""Parts of their names."""
_CONTROL = ("Loop", "Scan", "Sequence", "SplitToSequence", "ConcatFromSequence", "Optional")


def op_name(node: onnx.NodeProto) -> str:
    return f"{node.op_type}" if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"


def node_name(node: onnx.NodeProto) -> str:
    return printable(node.name or (node.output[0] if node.output else ""))


def left_out(node: onnx.NodeProto, reason: str) -> LeftOut:
    return LeftOut(printable(node.op_type), reason, node_name(node))


def names_read(node: onnx.NodeProto) -> list[str]:
    """A branch or a loop's body reads the tensors around it without listing them."""
    return [name for inner in (node, *inner_nodes(node)) for name in inner.input if name]


def needed_for(nodes: Sequence[onnx.NodeProto], outputs: Iterable[str]) -> tuple[list[onnx.NodeProto], set[str]]:
    """Of nodes in order, those that the outputs follow from, and the names of the tensors that they do."""
    names, needed = set(outputs), []
    for node in reversed(nodes):
        if names.intersection(node.output):
            names.update(names_read(node))
            needed.append(node)
    return needed[::-1], names


def no_operator(node: onnx.NodeProto) -> str:
    return f"{NO_OPERATOR} in the domain {printable(node.domain or 'ai.onnx')}"


def is_random(node: onnx.NodeProto) -> bool:
    return op_name(node).startswith(_RANDOM)


def is_control(node: onnx.NodeProto) -> bool:
    """A loop, or an operator on sequences."""
    return op_name(node).startswith(_CONTROL)


def is_layer(node: onnx.NodeProto, *, of_floats: bool) -> bool:
    """It is no part of shape arithmetic, so what it reads is data, however small."""
    op = op_name(node)
    return any(word in op for word in _LAYERS) or (of_floats and op.startswith("Reduce"))


def can_fold(node: onnx.NodeProto) -> bool:
    """ONNX's reference gives its result for good, once its inputs are constant."""
    return node.domain in ("", "ai.onnx") and not (is_random(node) or is_control(node))


def in_order(nodes: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """Each after those that it reads, which some converters do not see to."""
    makers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    earlier = {index: [makers[name] for name in names_read(node) if name in makers] for index, node in enumerate(nodes)}
    if all(maker < index for index, needed in earlier.items() for maker in needed):
        return list(nodes)
    try:
        return [nodes[index] for index in TopologicalSorter(earlier).static_order()]
    except CycleError:
        raise InputError("the model's nodes form a circle") from None
