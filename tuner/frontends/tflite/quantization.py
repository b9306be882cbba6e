"""A quantized operator is read as its float form between `Dequantize` and `Quantize`, which a pass merges."""

from tuner.frontends.tflite.file import Quantization
from tuner.frontends.tflite.layout import elementwise
from tuner.graph.builder import Builder
from tuner.graph.nodes.node import require
from tuner.graph.nodes.quantization import Dequantize, Quantize
from tuner.graph.tensor import Tensor, constant


def _linear(kind: type[Quantize | Dequantize], graph: Builder, x: Tensor, numbers: Quantization, dtype: str) -> Tensor:
    count = numbers.scales.size
    require(count == 1 or x.shape[numbers.axis : numbers.axis + 1] == (count,), "the scales do not fit the tensor")
    scale, zero = (
        graph.along(values, numbers.axis, x.rank) if values.size > 1 else graph.reshape(values, ())
        for values in (constant(numbers.scales), constant(numbers.zeros, dtype))
    )
    return elementwise(graph, lambda *inputs: graph.add(kind(inputs)), x, scale, zero)


def dequantized(graph: Builder, x: Tensor, numbers: Quantization | None) -> Tensor:
    return _linear(Dequantize, graph, x, numbers, x.dtype) if numbers else x


def quantized(graph: Builder, x: Tensor, numbers: Quantization, dtype: str) -> Tensor:
    return _linear(Quantize, graph, x, numbers, dtype)
