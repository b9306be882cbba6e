"""Quantized operators. Most are read as their float forms between `Dequantize` and `Quantize`, which a pass merges."""

import math
from dataclasses import replace

from tuner.frontends.onnx.files import dtype_of
from tuner.frontends.onnx.readers.images import convolution
from tuner.frontends.onnx.reading import RUNTIME, OnnxNode, read_as, reads
from tuner.frontends.spelling.arithmetic import matrix_product
from tuner.frontends.spelling.axes import reduced
from tuner.graph.builder import Builder
from tuner.graph.nodes.blocks import BlockMatMul
from tuner.graph.nodes.node import require
from tuner.graph.nodes.quantization import Dequantize, Quantize
from tuner.graph.nodes.views import Span
from tuner.graph.tensor import ABSENT, Array, Tensor, constant, digest
from tuner.ops.blocks.formats import BlockFormat
from tuner.ops.blocks.nbits import format_for, nbits_rows
from tuner.ops.core.dtypes import FLOATS, INTEGERS
from tuner.ops.gemm.integer_sums import reach, why_sum_overflows
from tuner.ops.gemm.lowering import Quantization
from tuner.ops.map.expression import Expression, apply

_UNARY = ("Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool")


def _spread(graph: Builder, numbers: Tensor, x: Tensor, axis: int, block: int = 0) -> Tensor:
    """Scales or zero points, so that they broadcast to x."""
    if not block or numbers.size == 1:
        return graph.reshape(numbers, ()) if numbers.size == 1 else graph.along(numbers, axis % x.rank, x.rank)
    axis %= x.rank
    before, count, after = numbers.shape[:axis], numbers.shape[axis], numbers.shape[axis + 1 :]
    repeated = graph.expand(graph.reshape(numbers, (*before, count, 1, *after)), (*before, count, block, *after))
    return graph.slice(graph.reshape(repeated, (*before, count * block, *after)), axis, Span(0, x.shape[axis]))


def _linear(
    kind: type[Quantize | Dequantize], graph: Builder, x: Tensor, scale: Tensor, zero: Tensor, *where: int
) -> Tensor:
    require(
        zero.dtype in INTEGERS and scale.dtype in FLOATS, f"{zero.dtype} with {scale.dtype} scales is not supported"
    )
    inputs = (x, *(_spread(graph, number, x, *(where or (1,))) for number in (scale, zero)))
    require(graph.expand(graph.expand(x, inputs[1].shape), inputs[2].shape) == x, "the scales do not fit the tensor")
    return graph.add(kind(inputs))


def _real(graph: Builder, x: Tensor, scale: Tensor, zero: Tensor, *where: int) -> Tensor:
    return _linear(Dequantize, graph, x, scale, zero or constant(0, x.dtype), *where)


@reads("DequantizeLinear", RUNTIME + "DequantizeLinear")
def _dequantize(node: OnnxNode, graph: Builder) -> Tensor:
    real = _real(graph, node[0], node[1], node[2], node.get("axis", 1), node.get("block_size", 0))
    return graph.cast(real, dtype_of(node.get("output_dtype"))) if node.get("output_dtype") else real


@reads("QuantizeLinear", RUNTIME + "QuantizeLinear")
def _quantize(node: OnnxNode, graph: Builder) -> Tensor:
    dtype, precision = (dtype_of(code) if (code := node.get(name)) else "" for name in ("output_dtype", "precision"))
    zero = node[2] or constant(0, dtype or "uint8")
    require(dtype in ("", zero.dtype), f"output_dtype is {dtype}, but the zero point is {zero.dtype}")
    require(precision in ("", "float32", node[1].dtype), f"dividing with the precision {precision} is not supported")
    return _linear(Quantize, graph, node[0], node[1], zero, node.get("axis", 1), node.get("block_size", 0))


def _step(low: Expression, high: Expression) -> Expression:
    """Of 255 over a range that is widened to hold 0."""
    span = apply("sub", apply("max", high, 0), apply("min", low, 0))
    return apply("where", apply("equal", span, 0), 1, apply("div", span, 255))


def _zero_point(low: Expression, step: Expression) -> Expression:
    return apply("round", apply("div", apply("neg", apply("min", low, 0)), step))


@reads("DynamicQuantizeLinear")
def _quantize_by_range(node: OnnxNode, graph: Builder) -> list[Tensor]:
    x = node[0]
    low, high = (reduced(graph, end, x, range(x.rank), keep=False) for end in ("min", "max"))
    scale = graph.map(_step, low, high)
    zero = graph.map(_zero_point, low, scale, dtype="uint8")
    return [graph.add(Quantize((x, scale, zero))), scale, zero]


def _bias(graph: Builder, bias: Tensor, *scales: Tensor) -> Tensor:
    return bias and _real(graph, bias, graph.cast(graph.apply("mul", *scales), "float32"), ABSENT, -1)


@reads("QLinearConv", "QLinearMatMul")
def _quantized_product(node: OnnxNode, graph: Builder) -> Tensor:
    op, scales = node.op.removeprefix("QLinear"), [graph.cast(node[place], "float32") for place in (1, 4, 6)]
    lhs = _real(graph, node[0], scales[0], node[2], -2)
    rhs = _real(graph, node[3], scales[1], node[5], 0 if op == "Conv" else -1)
    real = read_as(op, node, graph, lhs, rhs, _bias(graph, node[8], *scales[:2]))
    return _linear(Quantize, graph, real, scales[2], node[7], -2)


@reads(RUNTIME + "QGemm")
def _quantized_gemm(node: OnnxNode, graph: Builder) -> Tensor:
    lhs, rhs = (
        _real(graph, node[0], node[1], node[2]),
        _real(graph, node[3], node[4], node[5], 1 - node.get("transB", 0)),
    )
    real = read_as("Gemm", node, graph, lhs, rhs, _bias(graph, node[6], node[1], node[4]), beta=node.get("alpha", 1.0))
    return _linear(Quantize, graph, real, node[7], node[8] or constant(0, node[0].dtype)) if node[7] else real


@reads(*(f"{RUNTIME}QLinear{op}" for op in (*_UNARY, "Add", "Mul", "Concat")))
def _between_quantizers(node: OnnxNode, graph: Builder) -> Tensor:
    require(not node.get("channels_last"), "channels_last is not supported")
    op = node.op.removeprefix(RUNTIME + "QLinear")
    firsts, last = (range(2, len(node.inputs), 3), 0) if op == "Concat" else ((0,), 3) if op in _UNARY else ((0, 3), 6)
    operands = [_real(graph, node[first], node[first + 1], node[first + 2]) for first in firsts]
    defaults = {"axis": node.get("axis", -1)} if op == "Softmax" else {}  # whatever its opset
    real = read_as(op, replace(node, opset=node.get("opset", node.opset)), graph, *operands, **defaults)
    return _linear(Quantize, graph, real, node[last], node[last + 1] or constant(0, node[firsts[0]].dtype))


def _known_zero(zero: Tensor) -> int | None:
    """None unless it is one number that is known when the plan is made."""
    return 0 if not zero else int(zero.value.flat[0]) if zero.is_constant and len(set(zero.value.flat)) == 1 else None


def _require_short_sum(node: OnnxNode, terms: int) -> None:
    """With the zero points that are taken out afterwards too. One that is computed may be at either end."""

    def farthest(x: Tensor, zero: Tensor) -> int:
        points = (0,) if not zero else (zero.value.min(), zero.value.max()) if zero.is_constant else ()
        return max((reach(x.dtype, int(point)) for point in points), default=255)

    reason = why_sum_overflows(terms, farthest(node[0], node[2]), farthest(node[1], node[3]))
    require(not reason, str(reason))


@reads("MatMulInteger")
def _integer_product(node: OnnxNode, graph: Builder) -> Tensor:
    """A zero point that a kernel cannot take as a number is taken out afterwards, by the other operand's sums."""
    lhs, rhs, zeros = node[0], node[1], (_known_zero(node[2]), _known_zero(node[3]))
    sums = matrix_product(graph, lhs, rhs, quantization=Quantization(zeros[0] or 0, zeros[1] or 0))
    _require_short_sum(node, lhs.shape[-1])
    require(None not in zeros or min(lhs.rank, rhs.rank) > 1, "vectors need constant zero points")
    if zeros[0] is None:
        rows = graph.cast(_spread(graph, node[2], lhs, -2) if node[2].rank == 1 else node[2], "int32")
        centred = graph.apply("sub", graph.cast(rhs, "int32"), graph.cast(node[3], "int32") if node[3] else 0)
        sums = graph.apply("sub", sums, graph.apply("mul", rows, reduced(graph, "sum", centred, [-2])))
    if zeros[1] is None:
        totals = reduced(graph, "sum", graph.apply("sub", graph.cast(lhs, "int32"), zeros[0] or 0), [-1])
        sums = graph.apply("sub", sums, graph.apply("mul", totals, graph.cast(node[3], "int32")))
    return sums


@reads(RUNTIME + "MatMulIntegerToFloat", RUNTIME + "DynamicQuantizeMatMul")
def _scaled_integer_product(node: OnnxNode, graph: Builder) -> Tensor:
    if node.op.endswith("ToFloat"):
        lhs, rhs, lhs_scale, rhs_scale, lhs_zero, rhs_zero, bias = map(node.__getitem__, range(7))
    else:
        lhs, lhs_scale, lhs_zero = _quantize_by_range(node, graph)
        rhs, rhs_scale, rhs_zero, bias = map(node.__getitem__, range(1, 5))
    sums = graph.cast(read_as("MatMulInteger", node, graph, lhs, rhs, lhs_zero, rhs_zero), "float32")
    real = graph.apply("mul", sums, graph.apply("mul", lhs_scale, rhs_scale))
    return graph.cast(graph.apply("add", real, bias) if bias else real, rhs_scale.dtype)


def block_rows(
    graph: Builder, levels: Tensor, scales: Tensor, zeros: Tensor, k: int, bits: int, block_size: int
) -> tuple[Tensor, BlockFormat]:
    """An embedding that is tied to a product comes to the same tensor."""
    form, n = format_for(bits, block_size, scales.dtype, zeros.dtype if zeros else None), levels.shape[0]
    flat = graph.reshape(levels, (n, levels.size // n))

    def rows() -> Array:
        return nbits_rows(flat.value, scales.value, zeros.value if zeros else None, k, bits, block_size)[1]

    return Tensor(digest(flat, scales, zeros, k, bits, block_size), (n, form.row_bytes(k)), "uint8", rows), form


@reads(RUNTIME + "MatMulNBits")
def _block_product(node: OnnxNode, graph: Builder) -> Tensor:
    """An `accuracy_level` of 4 lets x be rounded to 8 bits. The others allow only less precision than is used."""
    x, levels, scales, zeros, groups, bias = map(node.__getitem__, range(6))
    n, k, bits, block_size = node.get("N"), node.get("K"), node.get("bits", 4), node.get("block_size")
    require(all(tensor.is_constant for tensor in (levels, scales, zeros)), "its weights must be constant")
    require(not groups, "g_idx is not supported")
    require(x.shape[-1] == k and levels.shape[0] == n, "the operands do not fit N and K")
    weights, form = block_rows(graph, levels, scales, zeros, k, bits, block_size)
    product = graph.add(BlockMatMul((x, weights), form.name, "int8" if node.get("accuracy_level", 0) == 4 else None))
    return graph.apply("add", product, bias) if bias else product


@reads("ConvInteger")
def _integer_convolution(node: OnnxNode, graph: Builder) -> Tensor:
    """The same, where those sums are convolutions with ones."""
    x, weights, zeros = node[0], node[1], (_known_zero(node[2]), _known_zero(node[3]))

    def centred(lhs: Tensor, lhs_zero: int) -> Tensor:
        def sums(rhs: Tensor, rhs_zero: int) -> Tensor:
            return graph.add(convolution(node, graph, lhs, rhs, quantization=Quantization(lhs_zero, rhs_zero)))

        if zeros[1] is not None:
            return sums(weights, zeros[1])
        totals = sums(graph.expand(constant(1, weights.dtype), weights.shape), 0)
        return graph.apply(
            "sub", sums(weights, 0), graph.apply("mul", totals, graph.along(graph.cast(node[3], "int32"), 1, 4))
        )

    result = centred(x, zeros[0] or 0)
    _require_short_sum(node, math.prod(weights.shape[1:]))
    if zeros[0] is None:
        totals = centred(graph.expand(constant(1, x.dtype), (1, *x.shape[1:])), 0)
        result = graph.apply("sub", result, graph.apply("mul", totals, graph.cast(graph.reshape(node[2], ()), "int32")))
    return graph.reshape(result, (*result.shape[:2], *result.shape[6 - x.rank :]))
