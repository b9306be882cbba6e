"""Quantized and fused nodes, ONNX Runtime's among them, as the standard nodes that have the same shapes."""

import onnx

RUNTIME_DOMAIN = "com.microsoft"

_FIRST, _TWO, _SCALED = slice(1), slice(2), slice(0, 4, 3)
"""Which inputs are operands. A quantized operand is followed by its scale and its zero point."""
_QUANTIZED = {
    "QLinearConv": ("Conv", _SCALED),
    "ConvInteger": ("Conv", _TWO),
    "QLinearMatMul": ("MatMul", _SCALED),
    "MatMulInteger": ("MatMul", _TWO),
}
_RUNTIME = {
    "QGemm": ("Gemm", _SCALED),
    "QLinearAdd": ("Add", _SCALED),
    "QLinearMul": ("Mul", _SCALED),
    "QLinearConcat": ("Concat", slice(2, None, 3)),
    "QLinearAveragePool": ("AveragePool", _FIRST),
    "QLinearGlobalAveragePool": ("GlobalAveragePool", _FIRST),
    "QLinearLeakyRelu": ("LeakyRelu", _FIRST),
    "QLinearSigmoid": ("Sigmoid", _FIRST),
    "QLinearSoftmax": ("Softmax", _FIRST),
    "QuantizeLinear": ("QuantizeLinear", slice(3)),
    "DequantizeLinear": ("DequantizeLinear", slice(3)),
    "FusedConv": ("Conv", _TWO),
    "FusedGemm": ("Gemm", _TWO),
    "Gelu": ("Gelu", _FIRST),
    "BiasGelu": ("Gelu", _FIRST),
    "FastGelu": ("Gelu", _FIRST),
}


def is_standard(node: onnx.NodeProto) -> bool:
    return node.domain in ("", "ai.onnx")


def as_standard(node: onnx.NodeProto) -> onnx.NodeProto:
    """The node itself, unless a standard one on its bare operands computes the same problem."""
    forms = _QUANTIZED if is_standard(node) else _RUNTIME if node.domain == RUNTIME_DOMAIN else {}
    channels_last = any(each.name == "channels_last" and each.i for each in node.attribute)
    if node.op_type not in forms or channels_last:
        return node
    standard = onnx.NodeProto()
    standard.CopyFrom(node)
    standard.domain = ""
    standard.op_type, operands = forms[node.op_type]
    standard.input[:] = node.input[operands]
    return standard
