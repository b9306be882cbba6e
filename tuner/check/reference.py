"""A model's outputs and time by ONNX Runtime."""

from collections.abc import Mapping

import numpy as np
import onnx

from tuner.check.agreement import Comparison, Ranking, Reference
from tuner.check.host_time import median_time_us
from tuner.errors import InputError
from tuner.frontends.onnx.files import inner_nodes
from tuner.frontends.onnx.model import OnnxModel
from tuner.frontends.onnx.nodes import is_random
from tuner.frontends.onnx.reference import plain_session, runtime_session
from tuner.graph.model import Model
from tuner.graph.tensor import Array

_RANKINGS = ("ArgMax", "ArgMin")
_COMPARISONS = ("Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_KEEP_ELEMENTS = ("Cast", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze")


def _deciding_nodes(model: OnnxModel) -> dict[str, onnx.NodeProto]:
    """By the outputs that hold their results."""
    deciding = {}
    for node in model.nodes:
        if node.op_type in (*_RANKINGS, *_COMPARISONS):
            deciding[node.output[0]] = node
        elif node.op_type in _KEEP_ELEMENTS and node.input[0] in deciding:
            deciding[node.output[0]] = deciding[node.input[0]]
    return {name: deciding[name] for name in model.outputs if name in deciding}


def reference_of(model: Model, inputs: Mapping[str, Array], *, integer_products: bool) -> Reference:
    """With its optimisations off, unless the model has `integer_products`, which saturate on some CPUs without them."""
    if not isinstance(model, OnnxModel):
        raise InputError("it runs only ONNX models")
    deciding = _deciding_nodes(model)
    read = [name for node in deciding.values() for name in node.input]
    tensors = {**inputs, **{name: model.weights[name].value for name in read if name in model.weights}}
    names = list(dict.fromkeys((*model.outputs, *(name for name in read if name not in tensors))))
    session = runtime_session(model.proto, model.folder, names, optimise=integer_products)
    tensors |= zip(names, session.run(names, inputs), strict=True)
    decisions: dict[str, Ranking | Comparison] = {}
    for name, node in deciding.items():
        if any(tensors[operand].dtype.kind == "f" for operand in node.input):
            first, *rest = (np.asarray(tensors[operand], np.float64) for operand in node.input)
            axis = next((attribute.i for attribute in node.attribute if attribute.name == "axis"), 0)
            decisions[name] = Comparison(first, *rest) if rest else Ranking(first, axis)
    outputs, random = {name: tensors[name] for name in model.outputs}, []
    if any(is_random(own) for node in model.nodes for own in (node, *inner_nodes(node))):
        again = dict(zip(outputs, session.run(list(outputs), inputs), strict=True))
        random = [name for name, array in outputs.items() if array.tobytes() != again[name].tobytes()]
    return Reference({name: array for name, array in outputs.items() if name not in random}, decisions, random)


def reference_time_us(model: Model, inputs: Mapping[str, Array]) -> float | None:
    """The median on this computer's CPU, with all optimisations and threads. None if it then cannot run the model."""
    if not isinstance(model, OnnxModel):
        return None
    try:
        (session := plain_session(model.proto, model.folder)).run(None, inputs)
    except Exception:  # ONNX Runtime's errors have no common base
        return None
    return median_time_us(lambda: session.run(None, inputs))
