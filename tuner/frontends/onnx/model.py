"""An opened ONNX model: its inputs, its nodes in order, and what can be said of it before any size is known."""

import hashlib
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

import numpy as np
import onnx

from tuner.errors import InputError, printable
from tuner.frontends.onnx import readers as readers
from tuner.frontends.onnx.cutting import cut
from tuner.frontends.onnx.file_nodes import Flattening
from tuner.frontends.onnx.files import LIBRARY_ERRORS, dtype_of, inlined, load_model, subgraphs
from tuner.frontends.onnx.host import HostNodes
from tuner.frontends.onnx.importer import Importer, Scope
from tuner.frontends.onnx.nodes import (
    can_fold,
    in_order,
    is_control,
    is_layer,
    is_random,
    left_out,
    names_read,
    needed_for,
    no_operator,
    op_name,
)
from tuner.frontends.onnx.reading import READERS
from tuner.frontends.onnx.reference import runtime_session
from tuner.frontends.onnx.understanding import why_opset_unknown
from tuner.frontends.onnx.weights import Weights
from tuner.graph.builder import Builder
from tuner.graph.model import NO_OPERATOR, Added, LeftOut, ModelInput
from tuner.graph.stages.divisible import DivisibleModel, HostFunction
from tuner.graph.stages.divisible import Scope as StageScope
from tuner.graph.stages.parts import FileNode, Part, divided
from tuner.graph.tensor import Array, Tensor, UnreadableWeightsError
from tuner.ops.core.tensor import TensorInfo

_COMPUTED = ""
"""Among the inputs that a tensor follows from, it stands for what only the device computes."""


def _described(value: onnx.ValueInfoProto) -> ModelInput:
    tensor = value.type.tensor_type
    if not tensor.elem_type:
        raise InputError(f"the input {printable(value.name)} is no tensor")
    dims: list[int | str] = []
    for axis, dim in enumerate(tensor.shape.dim):
        symbol = printable(dim.dim_param if dim.dim_param not in ("", "?") else f"{value.name}:{axis}")
        dims.append(dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else symbol)
    return ModelInput(dtype_of(tensor.elem_type), tuple(dims) if tensor.HasField("shape") else None)


class OnnxModel(DivisibleModel):
    """Its `nodes` are copies, which later edits of `proto` leave alone. Their tensors are in `stored`.

    With `host_nodes`, ONNX Runtime computes the nodes that cltune cannot.
    """

    def __init__(
        self, source: onnx.ModelProto | str | os.PathLike[str], outputs: Sequence[str] = (), *, host_nodes: bool = False
    ) -> None:
        if host_nodes and not find_spec("onnxruntime"):
            raise InputError("computing nodes on the host needs ONNX Runtime: pip install onnxruntime")
        self.path = None if isinstance(source, onnx.ModelProto) else Path(source)
        self.proto = inlined(source if isinstance(source, onnx.ModelProto) else load_model(Path(source)), self.label)
        self.folder = self.path.absolute().parent if self.path else Path.cwd()
        self.opsets = {
            "" if opset.domain == "ai.onnx" else opset.domain: opset.version for opset in self.proto.opset_import
        }
        if outputs and self.proto is source:
            self.proto = copy(self.proto)
        graph = self.proto.graph
        try:
            if outputs:
                given = {value.name for value in graph.input} - {tensor.name for tensor in graph.initializer}
                cut(graph, outputs)
                self.cut_inputs = given - {value.name for value in graph.input}
            self.stored = Weights(self.folder, borrowed=self.proto is source)
            self.weights = {tensor.name: self.stored.add(tensor) for tensor in graph.initializer}
            self.inputs = {name.name: _described(name) for name in graph.input if name.name not in self.weights}
            self.nodes = in_order([self.stored.detached(node) for node in graph.node])
            for value in (
                value for value in graph.output if value.type.WhichOneof("value") not in (None, "tensor_type")
            ):
                raise InputError(f"the output {printable(value.name)} is no tensor")
        except InputError as error:
            raise InputError(f"{self.label}: {error}") from None
        except LookupError:
            raise InputError(f"{self.label} is damaged: an input or a weight has an unknown type") from None
        except LIBRARY_ERRORS as error:
            raise InputError(f"{self.label} is damaged: {printable(error, 200)}") from None
        self.outputs = [name.name for name in graph.output]
        self.declared = {value.name: copy(value.type) for value in (*graph.value_info, *graph.output)}
        self.needed_nodes, _ = needed_for(self.nodes, self.outputs)
        self.operators = [str(node.op_type) for node in self.nodes]
        self._sources = {name: frozenset([name]) for name in self.inputs}
        self._may_host = self._needs_stages = host_nodes
        self._trace(self.needed_nodes)
        if self._needs_stages:  # these read their small inputs back, as they do any other size
            self.size_inputs = frozenset()
        self.unsupported = [left_out(node, reason) for node in self.needed_nodes if (reason := self._why_illegal(node))]
        self._hosted = frozenset(node.name for node in self.unsupported if host_nodes)
        if self._needs_stages and (host_nodes or not self.unsupported):
            self.unsupported = []
            self._divide()

    def _divide(self) -> None:
        names = {*self.inputs, *self.weights, *(name for node in self.nodes for name in node.output)}
        flattening = Flattening(self.stored, dict(self.weights), self._hosted, names)
        try:
            flattening.add_all(self.needed_nodes, {})
        except LIBRARY_ERRORS:
            raise InputError(f"{self.label} is damaged: an If lacks its condition, a branch or a result") from None
        self.constants, self.parts = flattening.constants, divided(flattening.nodes, self.inputs, self.outputs)

    def with_host_nodes(self, nodes: Iterable[LeftOut]) -> Self | None:
        if not self._may_host or (names := {node.name for node in nodes}) <= self._hosted:
            return None
        other = copy(self)
        other._hosted |= names
        other._divide()
        return other

    def add_file_node(self, graph: Builder, node: FileNode, scope: StageScope) -> None:
        importer = Importer(graph, self.opsets, self.stored, {}, {}, {}, sizes_vary=True)
        scope.update(importer.results(node.source, scope, padded=node.counted))

    def _on_host(self, nodes: Iterable[onnx.NodeProto], wanted: Sequence[str]) -> HostNodes:
        """With the tensors that `nodes` have only stubs of."""
        stored = {tuple(node.output): node for node in self.proto.graph.node}
        return HostNodes(self.proto, self.folder, [stored[tuple(node.output)] for node in nodes], wanted)

    def host_function(self, part: Part) -> HostFunction:
        return self._on_host((node.source for node in part.nodes), part.gives)

    def reference_values(self, names: Sequence[str], arrays: Mapping[str, Any]) -> dict[str, Any]:
        if not find_spec("onnxruntime"):
            raise InputError("ONNX Runtime is not installed")
        return self._on_host(needed_for(self.nodes, names)[0], names)(arrays)

    @cached_property
    def digest(self) -> str:
        """The same for a file, for its `ModelProto`, and with external weights."""
        content = hashlib.sha256()
        for node in self.proto.graph.node:
            content.update(node.SerializeToString(deterministic=True))
        for name, weights in sorted(self.weights.items()):
            content.update(repr((name, weights.shape, weights.dtype)).encode())
            with suppress(UnreadableWeightsError):
                if not (values := weights.value).dtype.hasobject:
                    content.update(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)
        return content.hexdigest()[:32]

    def add_nodes(
        self, graph: Builder, inputs: Mapping[str, Tensor], *, whole: bool, samples: Mapping[str, Array]
    ) -> Added:
        sizes = self.bind_sizes({name: tensor.shape for name, tensor in inputs.items()})
        sizes_vary = bool(self.size_inputs or self.symbols) or any(x.dims is None for x in self.inputs.values())
        sampled = self._sampled_shapes(samples) if samples else {}
        importer = Importer(graph, self.opsets, self.stored, self.declared, sampled, sizes, sizes_vary)
        scope: Scope = {**self.weights, **{name: f"the input {printable(name)}" for name in self.inputs}, **inputs}
        importer.read_all(self.needed_nodes if whole else self.nodes, scope)
        tensors = {name: tensor for name, tensor in scope.items() if isinstance(tensor, Tensor)}
        if not importer.left_out:
            return Added(tensors)
        read = {name for node in self.nodes for name in names_read(node)}
        ends = (tensor for name, tensor in tensors.items() if name not in read)
        return Added(tensors, importer.left_out, (*importer.kept, *ends))

    def advice(self, nodes: Sequence[LeftOut]) -> str:
        return (
            ". To have ONNX Runtime compute them, give host_nodes=True or --host-nodes. "
            "To run the part before them, name its last tensors with outputs= or --output"
        ) * any(NO_OPERATOR in node.reason for node in nodes)

    def reference_tensors(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        return self._results(self.needed_nodes, arrays)

    def _sampled_shapes(self, arrays: Mapping[str, Array]) -> dict[str, TensorInfo]:
        """Of the tensors whose shapes may depend on data."""
        opaque = (node for node in self.nodes if op_name(node) not in READERS or READERS[op_name(node)].static)
        return {name: TensorInfo(values.shape, values.dtype) for name, values in self._results(opaque, arrays).items()}

    def _results(self, nodes: Iterable[onnx.NodeProto], arrays: Mapping[str, Array]) -> dict[str, Array]:
        """From a run by ONNX Runtime, or else by ONNX's slow reference."""
        names = [name for node in nodes for name in node.output if name]
        try:
            if find_spec("onnxruntime"):
                session = runtime_session(self.proto, self.folder, names, optimise=False)
            else:
                from onnx.reference import ReferenceEvaluator

                session = ReferenceEvaluator(onnx.load(self.path) if self.path else self.proto)
            results = session.run(names, dict(arrays))
        except Exception as error:  # ONNX Runtime's errors have no common base
            raise InputError(f"{self.label} does not run on the sample: {printable(error, 400)}") from None
        return {name: values for name, values in zip(names, results, strict=False) if isinstance(values, np.ndarray)}

    def _read_by(self, names: Iterable[str]) -> frozenset[str]:
        """The inputs whose values the tensors follow from."""
        return frozenset().union(*(self._sources.get(name, ()) for name in names))

    def _static_sources(self, node: onnx.NodeProto) -> frozenset[str]:
        static = READERS[op_name(node)].static if op_name(node) in READERS else (0,) * (op_name(node) == "If")
        return self._read_by(node.input[index] for index in static if index < len(node.input))

    def _trace(self, nodes: Iterable[onnx.NodeProto]) -> None:
        for node in nodes:
            for graph in subgraphs(node):
                self._trace(graph.node)
            sources = frozenset() if op_name(node) in ("Shape", "Size") else self._read_by(names_read(node))
            if all(name in self.inputs and self.inputs[name].may_hold_sizes for name in self._static_sources(node)):
                self.size_inputs |= self._static_sources(node)
            else:
                self._needs_stages = True
            self._needs_stages |= bool(sources) and op_name(node) in READERS and READERS[op_name(node)].counted
            has_floats = any("float" in self.inputs[name].dtype for name in sources & self.inputs.keys())
            if is_random(node) or (sources and is_layer(node, of_floats=has_floats)):
                sources |= {_COMPUTED}
            if op_name(node) == "If":
                results = (name.name for graph in subgraphs(node) for name in graph.output)
                sources = self._read_by((*node.input, *results))
            self._sources |= dict.fromkeys(filter(None, node.output), sources)

    def _why_illegal(self, node: onnx.NodeProto) -> str | None:
        if reason := why_opset_unknown(node, self.opsets):
            return reason
        if self._may_host and is_control(node):  # a sequence cannot pass between the host and the device
            return no_operator(node)
        if op_name(node) in READERS or op_name(node) == "If":
            return None
        return None if can_fold(node) and self._read_by(names_read(node)) <= self.size_inputs else no_operator(node)
