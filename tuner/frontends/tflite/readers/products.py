"""Convolutions and matrix products. A float model's 8-bit weights are multiplied as the floats that they stand for."""

from collections.abc import Sequence

import numpy as np

from tuner.frontends.spelling.arithmetic import matrix_product
from tuner.frontends.spelling.shapes import reshaped
from tuner.frontends.spelling.volumes import convolved_volumes
from tuner.frontends.tflite.file import Quantization
from tuner.frontends.tflite.layout import channels_first, channels_last
from tuner.frontends.tflite.quantization import dequantized
from tuner.frontends.tflite.readers.elementwise import activated
from tuner.frontends.tflite.readers.images import is_padded, same_sides, window_over
from tuner.frontends.tflite.reading import Operator, reads
from tuner.graph.builder import Builder
from tuner.graph.nodes.images import Window
from tuner.graph.nodes.node import require
from tuner.graph.nodes.products import Conv, ConvTranspose, MatMul
from tuner.graph.tensor import Tensor
from tuner.ops.core.dtypes import FLOATS
from tuner.plan.sizes import maximum

_EXCHANGED = (3, 1, 2, 0)
"""The first and the last axis of filters."""


def operands(node: Operator, graph: Builder, places: Sequence[int] = (0, 1, 2)) -> tuple[Tensor, Tensor, Tensor]:
    """The input, the weights and the bias as floats. A bias of integers counts in the units of the products."""
    x, weights, bias = (node[place] for place in places)
    require(x.dtype in FLOATS and weights.dtype in FLOATS, "a product of integers that have no scales is not supported")
    x_numbers, numbers = (stored and stored.quantization for stored in map(node.stored.__getitem__, places[:2]))
    require(x_numbers or node.raw(places[1]).dtype != "uint8", "weights of uint8 in a float model are not supported")
    bias = bias and graph.reshape(bias, [bias.size])
    if bias.dtype == "int32" and x_numbers and numbers:
        bias = dequantized(graph, bias, Quantization(x_numbers.scales * numbers.scales, np.zeros(1), 0))
    require(bias.dtype in FLOATS, f"a bias of {bias.dtype} is not supported here")
    return x, graph.cast(weights, x.dtype), bias and graph.cast(bias, x.dtype)


@reads("CONV_2D", "DEPTHWISE_CONV_2D")
def _convolution(node: Operator, graph: Builder) -> Tensor:
    x, weights, bias = operands(node, graph)
    image, filters = (
        channels_first(graph, x),
        weights if node.kind == "CONV_2D" else graph.transpose(weights, _EXCHANGED),
    )
    require(filters.rank == 4 and x.shape[3] % filters.shape[3] == 0, "the filters do not fit the input")
    geometry = (filters.shape[1:3], node.pair("Stride{}"), node.pair("Dilation{}Factor", 1))
    conv = Conv(
        (image, filters, bias), window_over(x, *geometry, padded=is_padded(node)), x.shape[3] // filters.shape[3]
    )
    return activated(node, graph, channels_last(graph, graph.add(conv)))


@reads("CONV_3D")
def _convolution_of_volumes(node: Operator, graph: Builder) -> Tensor:
    x, weights, bias = operands(node, graph)
    require(x.rank == weights.rank == 5, "it takes volumes and filters of five axes")
    strides, gaps = ((node.get(name.format("D"), 1), *node.pair(name, 1)) for name in ("Stride{}", "Dilation{}Factor"))
    window = window_over(x, weights.shape[:3], strides, gaps, padded=is_padded(node))
    moved = (graph.transpose(x, (0, 4, 1, 2, 3)), graph.transpose(weights, (4, 3, 0, 1, 2)))
    return activated(node, graph, graph.transpose(convolved_volumes(graph, *moved, bias, window, 1), (0, 2, 3, 4, 1)))


def transposed_convolution(
    graph: Builder, inputs: Sequence[Tensor], stride: tuple[int, int], wanted: Sequence[int], *, padded: bool
) -> Tensor:
    """To the `wanted` height and width. It starts where a convolution of that result would."""
    x, weights, bias = inputs
    sides, extra = list[int](), list[int]()
    for size, reach, step, new_size in zip(x.shape[1:3], weights.shape[1:3], stride, wanted, strict=True):
        before = same_sides(new_size, reach, step)[0] if padded else 0
        excess = (size - 1) * step + reach - before - new_size
        sides += (before, maximum(excess, 0))
        extra.append(maximum(-excess, 0))
    window = Window(weights.shape[1:3], stride, (1, 1), tuple(sides))
    moved = (channels_first(graph, x), graph.transpose(weights, _EXCHANGED), bias)
    return channels_last(graph, graph.add(ConvTranspose(moved, window, 1, tuple(extra))))


@reads("TRANSPOSE_CONV", static=(0,))
def _transposed_convolution(node: Operator, graph: Builder) -> Tensor:
    inputs, (batch, *sizes, channels) = operands(node, graph, (2, 1, 3)), node.numbers(0)
    result = transposed_convolution(graph, inputs, node.pair("Stride{}"), sizes, padded=is_padded(node))
    require(result.shape[::3] == (batch, channels), "the shape that is asked for does not fit the operands")
    return activated(node, graph, result)


@reads("FULLY_CONNECTED")
def _fully_connected(node: Operator, graph: Builder) -> Tensor:
    x, weights, bias = operands(node, graph)
    n, k = weights.shape
    keeps_axes = node.get("KeepNumDims")
    rows = graph.with_rank(x, 2) if keeps_axes else reshaped(graph, x, (-1, k))
    product = activated(node, graph, graph.add(MatMul((rows, weights, bias), adj_rhs=True)))
    return graph.reshape(product, (*x.shape[:-1], n)) if keeps_axes else product


@reads("BATCH_MATMUL")
def _batch_matmul(node: Operator, graph: Builder) -> Tensor:
    x, y, bias = operands(node, graph)
    require(not bias, "input number 3 is not supported")
    return matrix_product(graph, graph.transposed(x) if node.get("AdjX") else x, y, adj_rhs=bool(node.get("AdjY")))
