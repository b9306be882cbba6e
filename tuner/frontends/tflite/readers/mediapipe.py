"""MediaPipe's custom operators. Their options are the bytes of TFLite's C structs, whose first fields are integers."""

import struct

from tuner.frontends.spelling.axes import reduced
from tuner.frontends.tflite.readers.products import operands, transposed_convolution
from tuner.frontends.tflite.reading import Operator, reads
from tuner.graph.builder import Builder
from tuner.graph.nodes.node import require
from tuner.graph.tensor import Tensor, constant

_SAME, _VALID = 1, 2
_INSIDE_CELL = 0.1
"""MediaPipe adds it to each index, which is a float."""


def _options(node: Operator, count: int) -> tuple[int, ...]:
    """The padding, and so many fields after it. The next is an activation."""
    stored = node.get("Custom", b"")
    require(len(stored) >= 4 * (count + 1), "its options are cut short")
    padding, *fields, activation = struct.unpack_from(f"<{count + 2}i", stored + bytes(4))
    require(padding in (_SAME, _VALID) and min(fields) > 0, "its options are damaged")
    require(not activation, "a fused activation is not supported")
    return padding, *fields


@reads("Convolution2DTransposeBias")
def _transposed_convolution(node: Operator, graph: Builder) -> Tensor:
    (x, weights, _) = inputs = operands(node, graph)
    padding, stride_w, stride_h = _options(node, 2)
    axes = zip(x.shape[1:3], weights.shape[1:3], (stride_h, stride_w), node.out.shape[1:3], strict=True)
    sizes = []
    for size, reach, step, stored in axes:
        sizes.append(size * step if padding == _SAME else (size - 1) * step + reach)
        require(stored == -1 or stored == sizes[-1], "a result of this size is not supported")
    return transposed_convolution(graph, inputs, (stride_h, stride_w), sizes, padded=padding == _SAME)


def _cell(node: Operator) -> tuple[int, int]:
    _, stride_w, stride_h, width, height = _options(node, 4)
    require((stride_h, stride_w) == (height, width), "windows that overlap or leave gaps are not supported")
    return height, width


@reads("MaxPoolingWithArgmax2D")
def _pool_with_places(node: Operator, graph: Builder) -> list[Tensor]:
    """A place counts along the rows of its window."""
    (n, h, w, c), (height, width) = node[0].shape, _cell(node)
    require(h % height == 0 and w % width == 0, "an image that is no whole number of windows is not supported")
    apart = graph.reshape(node[0], (n, h // height, height, w // width, width, c))
    cells = graph.reshape(graph.transpose(apart, (0, 1, 3, 2, 4, 5)), (n, h // height, w // width, height * width, c))
    largest, places = (reduced(graph, reduction, cells, [3], keep=False) for reduction in ("max", "argmax"))
    return [largest, graph.apply("add", graph.cast(places, "float32"), _INSIDE_CELL)]


@reads("MaxUnpooling2D")
def _unpool(node: Operator, graph: Builder) -> Tensor:
    (n, h, w, c), (height, width) = node[0].shape, _cell(node)
    require(node[1].shape == node[0].shape, "the places do not fit the input")
    values, places = (graph.reshape(x, (n, h, 1, w, 1, c)) for x in (node[0], graph.cast(node[1], "int32")))
    own = graph.reshape(graph.cast(graph.positions(height * width), "int32"), (height, 1, width, 1))
    cells = graph.apply("where", graph.apply("equal", places, own), values, constant(0, values.dtype))
    return graph.reshape(cells, (n, h * height, w * width, c))
