"""The shape of every tensor in an ONNX graph, and whether it is constant.

Exporters compute shapes with Shape, Gather, Div, Where and the like, and ONNX's inference over a whole graph gives up
at most of those. So it is asked about one node at a time here, and small tensors are computed along the way.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from tuner.workloads.onnx_model import LIBRARY_ERRORS, SMALL, inner_nodes, is_small, subgraphs
from tuner.workloads.onnx_standard import RUNTIME_DOMAIN, as_standard, is_standard
from tuner.workloads.workload import printable

_COMPUTED = frozenset(
    "Abs Add And Cast CastLike Ceil Clip Concat ConstantOfShape Div Equal Expand Flatten Floor Gather Greater Identity "  # noqa: SIM905
    "Less Max Min Mod Mul Neg Not Or Pow Range Reciprocal ReduceMax ReduceMin ReduceProd ReduceSum Reshape Slice "
    "Split Sqrt Squeeze Sub Tile Transpose Unsqueeze Where".split()
)
_RANDOM = ("Random", "Bernoulli", "Multinomial")
_GELU_OPSET = 20


@dataclass(frozen=True)
class Tensor:
    type: onnx.TypeProto = field(default_factory=onnx.TypeProto)
    constant: bool = False
    """It follows from the model's initializers, constants and sizes alone."""
    value: onnx.TensorProto | None = None
    unfixed: frozenset[str] = frozenset()
    """The symbolic sizes with no value of the inputs that it comes from."""
    lost_at: str = ""
    """Where it has no shape: the first node or input that had none."""
    dequantized_from: int = 0
    """The element type before DequantizeLinear."""

    @property
    def shape(self) -> tuple[int, ...] | None:
        described = self.type.tensor_type
        sizes = tuple(dim.dim_value if dim.HasField("dim_value") else -1 for dim in described.shape.dim)
        return sizes if described.HasField("shape") and min(sizes, default=0) >= 0 else None

    @property
    def element(self) -> int:
        return self.type.tensor_type.elem_type


def node_name(node: onnx.NodeProto) -> str:
    return printable(node.name or (node.output[0] if node.output else ""))


def _stored(tensor: onnx.TensorProto) -> Tensor:
    described = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
    return Tensor(described, constant=True, value=tensor if is_small(tensor) else None)


def _constant(node: onnx.NodeProto) -> onnx.TensorProto | None:
    for attribute in node.attribute:
        if attribute.name == "value":
            tensor: onnx.TensorProto = attribute.t
            return tensor
        if attribute.name in ("value_int", "value_ints", "value_float", "value_floats"):
            dtype = np.int64 if "int" in attribute.name else np.float32
            return numpy_helper.from_array(np.array(helper.get_attribute_value(attribute), dtype))
    return None


def _sizes(node: onnx.NodeProto, shape: tuple[int, ...]) -> onnx.TensorProto:
    bounds = {attribute.name: attribute.i for attribute in node.attribute}
    sizes = math.prod(shape) if node.op_type == "Size" else shape[bounds.get("start") : bounds.get("end")]
    return numpy_helper.from_array(np.array(sizes, np.int64))


class Tensors:
    """What is known of a graph's tensors, after `visit` has been given its nodes in order."""

    def __init__(self, model: onnx.ModelProto, unfixed: Mapping[str, Sequence[str]]) -> None:
        graph = model.graph
        self._opsets = {"" if each.domain == "ai.onnx" else each.domain: each.version for each in model.opset_import}
        self._declared = {value.name: value.type for value in (*graph.value_info, *graph.output)}
        self._known = {tensor.name: _stored(tensor) for tensor in graph.initializer}
        for value in graph.input:
            lost_at = f"the input {printable(value.name)}"
            given = Tensor(value.type, unfixed=frozenset(unfixed.get(value.name, ())), lost_at=lost_at)
            self._known.setdefault(value.name, given)

    def __getitem__(self, name: str) -> Tensor:
        return self._known.get(name) or Tensor(lost_at=f"{printable(name)}, which no earlier node makes")

    def visit(self, node: onnx.NodeProto) -> None:
        # A branch or a loop's body reads the tensors around it without listing them.
        captured = (name for inner in inner_nodes(node) for name in inner.input if name in self._known)
        inputs = {name: self[name] for name in (*node.input, *captured) if name}
        try:
            outputs = self._outputs(as_standard(node) if node.domain == RUNTIME_DOMAIN else node, inputs)
        except LIBRARY_ERRORS:
            outputs = {}

        is_fixed = is_standard(node) or node.domain == RUNTIME_DOMAIN
        is_fixed = is_fixed and not str(node.op_type).startswith(_RANDOM) and not any(subgraphs(node))
        constant = is_fixed and all(each.constant for each in inputs.values())
        unfixed = frozenset().union(*(each.unfixed for each in inputs.values()))
        lost_at = next((each.lost_at for each in inputs.values() if each.shape is None), "")
        for name in filter(None, node.output):
            tensor = outputs.get(name, Tensor())
            if tensor.shape is None and Tensor(self._declared.get(name, tensor.type)).shape is not None and not unfixed:
                tensor = Tensor(self._declared[name])
            self._known[name] = replace(
                tensor,
                constant=constant or tensor.constant,
                unfixed=unfixed,
                lost_at=lost_at or f"the {printable(node.op_type)} node {node_name(node)}",
                dequantized_from=self[node.input[0]].element if node.op_type == "DequantizeLinear" and inputs else 0,
            )

    def _outputs(self, node: onnx.NodeProto, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        op = node.op_type if is_standard(node) else ""
        if op == "Constant" and (value := _constant(node)) is not None:
            return {node.output[0]: _stored(value)}
        if op in ("Shape", "Size") and (shape := inputs[node.input[0]].shape) is not None:
            return {node.output[0]: _stored(_sizes(node, shape))}

        outputs = self._inferred(node, inputs)
        small = all(each.shape is not None and math.prod(each.shape) <= SMALL for each in outputs.values())
        values = {name: each.value for name, each in inputs.items() if each.value is not None}
        if op not in _COMPUTED or not outputs or not small or len(values) < len(inputs):
            return outputs
        try:
            with np.errstate(all="ignore"):
                arrays = {name: numpy_helper.to_array(value) for name, value in values.items()}
                results = ReferenceEvaluator(self._model(node, inputs)).run(list(outputs), arrays)
            return {
                name: _stored(numpy_helper.from_array(np.asarray(each)))
                for name, each in zip(outputs, results, strict=True)
            }
        except LIBRARY_ERRORS:
            return outputs

    def _inferred(self, node: onnx.NodeProto, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        model = self._model(node, inputs)
        for name, tensor in inputs.items():
            if tensor.value is not None:
                model.graph.initializer.append(tensor.value)
                model.graph.initializer[-1].name = name
        inferred = onnx.shape_inference.infer_shapes(model).graph.value_info
        return {value.name: Tensor(value.type) for value in inferred if value.name in node.output}

    def _model(self, node: onnx.NodeProto, inputs: Mapping[str, Tensor]) -> onnx.ModelProto:
        """One that has this node alone."""
        opsets = {"": _GELU_OPSET} if node.op_type == "Gelu" else self._opsets
        graph = helper.make_graph([node], "node", [helper.make_value_info(n, t.type) for n, t in inputs.items()], [])
        if is_standard(node):
            graph.node[0].domain = ""
        return helper.make_model(graph, opset_imports=[helper.make_opsetid(*each) for each in opsets.items()])
