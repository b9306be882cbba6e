"""Adding a model's nodes to a graph. A node that cannot run is noted, and the graph goes on after it."""

from collections import ChainMap
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import onnx
from onnx import helper

from tuner.errors import InputError, TooLargeError, printable
from tuner.frontends.onnx.files import LIBRARY_ERRORS, dtype_of, inner_nodes
from tuner.frontends.onnx.nodes import (
    can_fold,
    in_order,
    is_random,
    left_out,
    names_read,
    no_operator,
    node_name,
    op_name,
)
from tuner.frontends.onnx.reading import READERS, OnnxNode, Reader
from tuner.frontends.onnx.reference import evaluated, inferred
from tuner.frontends.onnx.understanding import require_definition, require_understood
from tuner.frontends.onnx.weights import Weights
from tuner.frontends.taken import Attributes, Inputs
from tuner.graph.builder import Builder
from tuner.graph.model import SHAPES_LOST, LeftOut
from tuner.graph.nodes.indexing import BadIndexError
from tuner.graph.nodes.node import require
from tuner.graph.tensor import ABSENT, FROM_DATA, Padded, Tensor, UnreadableWeightsError
from tuner.ops.core.tensor import TensorInfo

_SHAPES_SHOWN = 6
_MAX_UNROLLED = 50_000

Scope = MutableMapping[str, Tensor | str]
"""By name. A tensor of unknown shape is the text that says where shapes were lost."""


def _why_failed(error: Exception, inputs: Sequence[Tensor]) -> str:
    """For what no reader foresaw."""
    if isinstance(error, MemoryError):
        return "their constant results do not fit in memory"
    shapes = " and ".join(str(x.shape) for x in inputs[:_SHAPES_SHOWN])
    return f"they cannot be computed from {f'the shapes {shapes}' if inputs else 'no inputs'} ({printable(error, 200)})"


@dataclass
class Importer:
    builder: Builder
    opsets: Mapping[str, int]
    stored: Weights
    declared: Mapping[str, onnx.TypeProto]
    sampled: Mapping[str, TensorInfo]
    """Tensors' shapes from a run."""
    sizes: Mapping[str, int]
    sizes_vary: bool
    readers: Mapping[str, Reader] = field(default_factory=lambda: READERS, kw_only=True)
    left_out: list[LeftOut] = field(default_factory=list)
    kept: list[Tensor] = field(default_factory=list)
    unrolled: int = 0
    """The nodes of loops' bodies that have been read."""

    def read_all(self, nodes: Iterable[onnx.NodeProto], scope: Scope) -> None:
        for node in nodes:
            try:
                scope.update(self.results(node, scope))
            except InputError as reason:
                self.leave_out(node, str(reason), scope)

    def results(self, node: onnx.NodeProto, scope: Mapping[str, Any], *, padded: bool = False) -> dict[str, Any]:
        """By name. Raises an `InputError` with the reason why it has none. With `padded`, they may be `Padded`."""
        self.builder.name = node_name(node)
        try:
            results = self.read(node, scope, padded=padded)
        except InputError:
            raise
        except (*LIBRARY_ERRORS, AttributeError) as error:
            inputs = [scope.get(name) for name in node.input if name]
            raise InputError(_why_failed(error, [x for x in inputs if isinstance(x, Tensor)])) from None
        if any(name and not result for name, result in zip(node.output, (*results, *[ABSENT] * 8), strict=False)):
            raise InputError("an optional output is not supported")
        return {name: result for name, result in zip(node.output, results, strict=False) if name}

    def read(self, node: onnx.NodeProto, scope: Mapping[str, Any], *, padded: bool) -> Sequence[Tensor | Padded | str]:
        op = op_name(node)
        inputs = [
            scope.get(name, f"{printable(name)}, which no node makes,") if name else ABSENT for name in node.input
        ]
        known = [tensor for tensor in inputs if isinstance(tensor, Tensor)]
        folds = can_fold(node) and all(tensor.is_constant for tensor in known)
        if op not in self.readers and op != "If" and not (folds and len(known) == len(inputs)):
            raise InputError(no_operator(node))
        if lost := [tensor for tensor in inputs if isinstance(tensor, str)]:
            raise InputError(f"{SHAPES_LOST}{lost[0]} on")
        require_definition(node, self.opsets)
        operands, attributes = (
            Inputs(known),
            Attributes({attribute.name: self.attribute(attribute) for attribute in node.attribute}),
        )
        if op == "If":
            then, otherwise = attributes["then_branch"], attributes["else_branch"]
            taken = then if operands[0].value.item() else otherwise
            require_understood(node, self.opsets, operands, attributes)
            return self.branch(taken, scope)
        outputs = max((index + 1 for index, name in enumerate(node.output) if name), default=0)
        try:
            if op not in self.readers:
                raise InputError(no_operator(node))
            first = next(iter(node.output), "")
            given = OnnxNode(
                op, self.opsets.get("", 1), operands, attributes, outputs, first, partial(self.body, scope)
            )
            read = self.readers[op].read(given, self.builder)
            results = [read] if isinstance(read, Tensor | Padded) else read
            if not padded and any(isinstance(x, Padded) for x in results):
                raise InputError(FROM_DATA)
        except InputError as reason:
            if not folds or isinstance(reason, BadIndexError | TooLargeError | UnreadableWeightsError):
                raise
            results = self.by_reference(node, known, reason if op in self.readers else None)
        else:
            require_understood(node, self.opsets, operands, attributes)
        varies = any(x.varies for x in known) or (op in ("Shape", "Size") and self.sizes_vary)
        return [
            replace(x, varies=True) if varies and isinstance(x, Tensor) and x and x.is_constant else x for x in results
        ]

    def by_reference(self, node: onnx.NodeProto, inputs: Sequence[Tensor], refused: InputError | None) -> list[Tensor]:
        """Constants of any type can still be computed, as float64 sizes must be. A reader's reason says more."""
        named = {name: tensor for name, tensor in zip(node.input, inputs, strict=True) if name}
        try:
            return evaluated(node, named, self.opsets)
        except (*LIBRARY_ERRORS, AttributeError) as error:
            raise refused or error from None

    def attribute(self, attribute: onnx.AttributeProto) -> Any:
        value = helper.get_attribute_value(attribute)
        if isinstance(value, onnx.TensorProto):
            return self.stored[value]
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def branch(self, graph: onnx.GraphProto, outer: Mapping[str, Any]) -> list[Tensor | str]:
        scope: Scope = ChainMap({tensor.name: self.stored[tensor] for tensor in graph.initializer}, dict(outer))
        self.read_all(in_order(graph.node), scope)
        return [scope[name.name] for name in graph.output]

    def body(self, outer: Mapping[str, Any], graph: onnx.GraphProto, inputs: Sequence[Tensor]) -> list[Tensor]:
        """One turn of a loop."""
        self.unrolled += len(graph.node)
        require(self.unrolled <= _MAX_UNROLLED, f"the loops unroll to more than the limit of {_MAX_UNROLLED:,} nodes")
        own = {tensor.name: self.stored[tensor] for tensor in graph.initializer}
        scope = ChainMap[str, Any](
            own | dict(zip((value.name for value in graph.input), inputs, strict=True)), dict(outer)
        )
        name, refused = self.builder.name, len(self.left_out)
        for node in in_order(graph.node):
            require(not any(map(is_random, (node, *inner_nodes(node)))), "random numbers in a loop are not supported")
            try:
                scope.update(self.results(node, scope))
            except InputError as reason:
                raise InputError(f"{reason}, for {printable(node.op_type)} in a loop") from None
        self.builder.name, results = name, [scope[value.name] for value in graph.output]
        require(
            len(self.left_out) == refused and all(isinstance(x, Tensor) for x in results), "a branch in it cannot run"
        )
        return results

    def leave_out(self, node: onnx.NodeProto, reason: str, scope: Scope) -> None:
        """Its results become inputs of the graph, if a sample, ONNX's inference or the file tells their shapes."""
        if any(tensor.is_symbolic for tensor in self.builder.inputs.values()):  # to go on would only add conditions
            raise InputError(f"{node_name(node)}: {reason}")
        self.left_out.append(left_out(node, reason))
        self.left_out += (left_out(inner, "they are inside a branch or a loop") for inner in inner_nodes(node))
        read = {name: scope[name] for name in names_read(node) if name in scope}
        known = {name: tensor for name, tensor in read.items() if isinstance(tensor, Tensor)}
        self.kept += known.values()
        lost = next((tensor for tensor in read.values() if isinstance(tensor, str)), None)
        types = {}
        with suppress(*LIBRARY_ERRORS):
            types = {} if lost else inferred(node, known, self.opsets)
        for name in filter(None, node.output):
            scope[name] = lost or f"the {printable(node.op_type)} node {node_name(node)}"
            with suppress(*LIBRARY_ERRORS):
                if info := self.sampled.get(name) or self.fixed(types.get(name)) or self.fixed(self.declared.get(name)):
                    scope[name] = self.builder.input(name, info)

    def fixed(self, described: onnx.TypeProto | None) -> TensorInfo | None:
        if described is None or not described.tensor_type.HasField("shape"):
            return None
        dims = described.tensor_type.shape.dim
        shape = [dim.dim_value if dim.HasField("dim_value") else self.sizes.get(dim.dim_param, -1) for dim in dims]
        return (
            TensorInfo(tuple(shape), dtype_of(described.tensor_type.elem_type)) if min(shape, default=0) >= 0 else None
        )
