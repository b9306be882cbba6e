"""The one rule for what a node says: its opset, attributes and inputs are all understood, or it is refused."""

from collections.abc import Mapping
from functools import lru_cache

import onnx
from onnx import defs, helper

from tuner.errors import InputError, printable
from tuner.frontends.taken import Attributes, Inputs

OLDEST_OPSET = 6
NEWEST_OPSET = 29
"""The readers follow the operators' definitions in these opsets, and ONNX Runtime's own operators in version 1."""

_FLOAT8 = "it concerns only casts to float8, which no reader makes"
_PRECISION = "it only allows less precision than is used"
_BROADCASTING = ("Add", "Sub", "Mul", "Div", "Pow", "Equal", "Less", "Greater", "And", "Or", "Xor", "Gemm")
WITHOUT_EFFECT = {
    ("Attention", "softmax_precision"): _PRECISION,
    ("Attention", "qk_matmul_output_mode"): "it is read where the node has that output",
    ("Attention", "right_window_size"): "it is read unless the node is causal, and then hides nothing more",
    ("BatchNormalization", "momentum"): "it is for training",
    ("BatchNormalization", "is_test"): "training has more outputs, which are refused",
    ("Cast", "round_mode"): _FLOAT8,
    ("Cast", "saturate"): _FLOAT8,
    ("CastLike", "round_mode"): _FLOAT8,
    ("CastLike", "saturate"): _FLOAT8,
    ("Dropout", "ratio"): "it is for training",
    ("Dropout", "seed"): "it is for training",
    ("Dropout", "is_test"): "it is for training",
    **{(op, "broadcast"): "it only allows what later opsets always do" for op in _BROADCASTING},
    **{(op, "output_sequence"): "it only says whether an output is used" for op in ("RNN", "GRU", "LSTM")},
    ("GroupNormalization", "stash_type"): _PRECISION,
    ("LayerNormalization", "stash_type"): _PRECISION,
    ("MaxPool", "storage_order"): "it is read where the node has the indices as an output",
    ("QuantizeLinear", "saturate"): _FLOAT8,
    ("RMSNormalization", "stash_type"): _PRECISION,
    ("Range", "stash_type"): _PRECISION,
    ("SimplifiedLayerNormalization", "stash_type"): _PRECISION,
    ("SequenceEmpty", "dtype"): "the tensors that are inserted have it",
    ("TopK", "sorted"): "it only allows another order",
}
"""The attributes that a reader may leave untaken, each with the reason."""
_RUNTIME_DEFAULTS = {
    ("MatMulNBits", "weight_prepacked"): 0,
    ("GroupQueryAttention", "k_quant_type"): b"NONE",
    ("GroupQueryAttention", "v_quant_type"): b"NONE",
    ("GroupQueryAttention", "qk_output"): 0,
}
"""The onnx package has no schemas of ONNX Runtime's operators."""


@lru_cache(1024)
def _schema(op_type: str, opset: int) -> defs.OpSchema | None:
    try:
        return defs.get_schema(op_type, min(opset, defs.onnx_opset_version()))
    except (defs.SchemaError, TypeError):
        return None


def _own_schema(node: onnx.NodeProto, opsets: Mapping[str, int]) -> defs.OpSchema | None:
    return _schema(node.op_type, opsets.get("", 0)) if node.domain in ("", "ai.onnx") else None


def why_opset_unknown(node: onnx.NodeProto, opsets: Mapping[str, int]) -> str | None:
    """Outside the known opsets, an operator runs only if ONNX defines it there as it does inside them."""
    if node.domain not in ("", "ai.onnx"):
        version = opsets.get(node.domain, 1)
        return (
            f"version {version} of com.microsoft is unknown"
            if node.domain == "com.microsoft" and version != 1
            else None
        )
    if "" not in opsets:
        return "the model names no opset of ONNX's own operators"
    opset = opsets[""]
    if opset == (nearest := min(max(opset, OLDEST_OPSET), NEWEST_OPSET)):
        return None
    own, known = _schema(node.op_type, opset), _schema(node.op_type, nearest)
    if own and known and own.since_version == known.since_version and opset <= defs.onnx_opset_version():
        return None
    return f"opset {opset} is outside the supported opsets, {OLDEST_OPSET} to {NEWEST_OPSET}"


def require_definition(node: onnx.NodeProto, opsets: Mapping[str, int]) -> None:
    """Before the node is read: its opset is known, and it has what its schema requires."""
    if reason := why_opset_unknown(node, opsets):
        raise InputError(reason)
    if (schema := _own_schema(node, opsets)) and opsets[""] <= defs.onnx_opset_version():
        given = {attribute.name for attribute in node.attribute}
        for name, attribute in schema.attributes.items():
            if attribute.required and name not in given:
                raise InputError(f"the attribute {name} is missing")
        if len(node.input) < schema.min_input:
            raise InputError(f"the input {schema.inputs[min(len(node.input), len(schema.inputs) - 1)].name} is missing")


def _is_default(node: onnx.NodeProto, opsets: Mapping[str, int], attribute: onnx.AttributeProto) -> bool:
    schema = _own_schema(node, opsets)
    if schema and (declared := schema.attributes.get(attribute.name)) and declared.default_value.type:
        default = helper.get_attribute_value(declared.default_value)
    else:
        default = _RUNTIME_DEFAULTS.get((node.op_type, attribute.name))
    return bool(helper.get_attribute_value(attribute) == default)


def require_understood(node: onnx.NodeProto, opsets: Mapping[str, int], inputs: Inputs, attributes: Attributes) -> None:
    """After the node is read. Exporters leave an input out by an empty one, and ONNX lets tools add `__notes`."""
    for attribute in (attribute for attribute in node.attribute if not str(attribute.name).startswith("__")):
        is_read = attribute.name in attributes.taken or (node.op_type, attribute.name) in WITHOUT_EFFECT
        if not is_read and not _is_default(node, opsets, attribute):
            raise InputError(f"the attribute {printable(attribute.name)} is not supported")
    for place, tensor in enumerate(inputs.tensors):
        if tensor.size and place not in inputs.taken:
            raise InputError(f"input number {place + 1} is not supported")
