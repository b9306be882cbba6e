"""What ONNX's own tools say: the shapes or constant values of a node that has no reader, and a model's tensors."""

from collections.abc import Iterable, Mapping
from copy import copy
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tuner.graph.folding import cast_weights
from tuner.graph.tensor import NARROW_FLOATS, SMALL, Array, Tensor, constant


def model_of(node: onnx.NodeProto, inputs: Mapping[str, Tensor | Array], opsets: Mapping[str, int]) -> onnx.ModelProto:
    """The node alone, with no outputs."""
    types = {name: helper.np_dtype_to_tensor_dtype(np.dtype(tensor.dtype)) for name, tensor in inputs.items()}
    described = [helper.make_tensor_value_info(name, types[name], tensor.shape) for name, tensor in inputs.items()]
    graph = helper.make_graph([node], "node", described, [])
    if node.domain == "ai.onnx":
        graph.node[0].domain = ""
    return helper.make_model(graph, opset_imports=[helper.make_opsetid(*opset) for opset in opsets.items()])


def evaluated(node: onnx.NodeProto, inputs: Mapping[str, Tensor], opsets: Mapping[str, int]) -> list[Tensor]:
    from onnx.reference import ReferenceEvaluator  # which takes a while to import

    def run(tensors: Mapping[str, Tensor], arrays: Mapping[str, Array]) -> list[Any]:
        with np.errstate(all="ignore"):
            return list(ReferenceEvaluator(model_of(node, tensors, opsets)).run(list(node.output), dict(arrays)))

    # A few bytes can ask for any size, so results past the limit are refused before they are made.
    for described in inferred(node, inputs, opsets).values():
        Tensor("", tuple(max(1, dim.dim_value) for dim in described.tensor_type.shape.dim), "float32")
    results = [constant(array) for array in run(inputs, {name: x.value for name, x in inputs.items()})]
    narrow = {name: cast_weights(x, "float32") for name, x in inputs.items() if x.dtype in NARROW_FLOATS}
    if not narrow or "Cast" in node.op_type or all(result.dtype not in NARROW_FLOATS for result in results):
        return results
    wide = {**inputs, **narrow}
    exact = run(wide, {name: x.value for name, x in wide.items()})
    return [constant(array, result.dtype) for array, result in zip(exact, results, strict=True)]


def inferred(
    node: onnx.NodeProto, inputs: Mapping[str, Tensor], opsets: Mapping[str, int]
) -> dict[str, onnx.TypeProto]:
    model = model_of(node, inputs, opsets)
    small = {name: tensor for name, tensor in inputs.items() if tensor.is_constant and tensor.size <= SMALL}
    model.graph.initializer.extend(numpy_helper.from_array(tensor.value, name) for name, tensor in small.items())
    return {value.name: value.type for value in onnx.shape_inference.infer_shapes(model).graph.value_info}


def plain_session(model: onnx.ModelProto, folder: Path, options: Any = None) -> Any:
    """ONNX Runtime's, on the CPU, as its users get it. The folder has external weights' files."""
    import onnxruntime  # type: ignore[import-untyped,import-not-found,unused-ignore]

    options = options or onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(folder))
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def runtime_session(model: onnx.ModelProto, folder: Path, names: Iterable[str], *, optimise: bool) -> Any:
    """One that is as exact as it can be, with those tensors among its outputs."""
    import onnxruntime

    model, outputs = copy(model), {output.name for output in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name not in outputs)
    for node in (node for node in model.graph.node if node.op_type == "MatMulNBits"):
        for attribute in (attribute for attribute in node.attribute if attribute.name == "accuracy_level"):
            attribute.i = 0  # else it may round x to 8 bits
    options = onnxruntime.SessionOptions()
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    # On x86 without VNNI its sums of uint8 by int8 would saturate.
    options.add_session_config_entry("session.x64quantprecision", "1")
    return plain_session(model, folder, options)
