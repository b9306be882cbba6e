"""Convolution and pooling."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from tuner.frontends.onnx.reading import OnnxNode, reads
from tuner.graph.builder import Builder
from tuner.graph.nodes.axes import Pad
from tuner.graph.nodes.images import NHWC, Pool, Window
from tuner.graph.nodes.node import require
from tuner.graph.nodes.products import Conv, ConvTranspose
from tuner.graph.nodes.views import Span
from tuner.graph.tensor import ABSENT, Tensor
from tuner.ops.core.tensor import ceil_div
from tuner.plan.sizes import maximum

MAX_PLANES = 64


class _Axis(NamedTuple):
    """Of a window."""

    size: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def reach(self) -> int:
        return self.dilation * (self.size - 1) + 1

    def padded(self, total: int, *, more_before: bool) -> "_Axis":
        before = total - total // 2 if more_before else total // 2
        return self._replace(before=before, after=total - before)


def _auto_pad(node: OnnxNode) -> str:
    return str(node.choice("auto_pad", "NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"))


def _given_axes(node: OnnxNode, sizes: Sequence[int]) -> list[_Axis]:
    count = len(sizes)
    pads, ones = node.get("pads", [0] * 2 * count), [1] * count
    given = tuple(node.get("kernel_shape") or sizes)
    require(given == tuple(sizes), f"kernel_shape is {given}, but the weights have {tuple(sizes)}")
    require(_auto_pad(node) != "VALID" or not any(pads), "pads contradict auto_pad = VALID")
    require(node[0].rank == count + 2, "the window does not fit the input")
    fields = (sizes, node.get("strides", ones), node.get("dilations", ones), pads[:count], pads[count:])
    return [_Axis(*values) for values in zip(*fields, strict=True)]


def _axes(node: OnnxNode, sizes: Sequence[int]) -> list[_Axis]:
    axes, mode = _given_axes(node, sizes), _auto_pad(node)
    for index, (axis, size) in enumerate(zip(axes, node[0].shape[2:], strict=True) if "SAME" in mode else ()):
        total = maximum(0, (ceil_div(size, axis.stride) - 1) * axis.stride + axis.reach - size)
        axes[index] = axis.padded(total, more_before=mode == "SAME_LOWER")
    return axes


def _window(axes: Sequence[_Axis]) -> Window:
    y, x = [_Axis(), *axes][-2:]
    return Window((y.size, x.size), (y.stride, x.stride), (y.dilation, x.dilation), (*y[3:], *x[3:]))


def _as_image(graph: Builder, x: Tensor) -> Tensor:
    """One dimension becomes a height of 1."""
    require(x.rank in (3, 4), "only one or two dimensions are supported, or three for Conv")
    return graph.reshape(x, (*x.shape[:2], *(1, *x.shape[2:])[-2:]))


def _like(graph: Builder, image: Tensor, x: Tensor) -> Tensor:
    return graph.reshape(image, (*image.shape[:2], *image.shape[6 - x.rank :]))


def convolution(node: OnnxNode, graph: Builder, *inputs: Tensor, **options: Any) -> Conv:
    """Of the input, the weights and the bias, as images."""
    x, weights, *others = inputs
    operands = (_as_image(graph, x), graph.transpose(_as_image(graph, weights), NHWC), *others)
    return Conv(operands, _window(_axes(node, weights.shape[2:])), node.get("group", 1), **options)


def _conv_of_volumes(node: OnnxNode, graph: Builder) -> Tensor:
    """A sum of convolutions in two dimensions, one for each plane of the weights, with the depth in the batch."""
    x, weights, total = graph.transpose(node[0], (0, 2, 3, 4, 1)), node[1], ABSENT
    (batch, size, *image), (depth, *plane) = x.shape, _axes(node, weights.shape[2:])
    require(depth.size <= MAX_PLANES, f"the weights have {depth.size} planes, over the limit of {MAX_PLANES}")
    require(min(depth[:3]) > 0 and min(depth[3:]) >= 0, "strides and dilations must be positive, and pads not negative")
    require(size + depth.before + depth.after >= depth.reach, "the window does not fit the input")
    planes = graph.reshape(x, (batch, size, math.prod(image)))
    if depth.before or depth.after:
        planes = graph.add(Pad((planes,), ((0, 0), (depth.before, depth.after), (0, 0))))
    count = (planes.shape[1] - depth.reach) // depth.stride + 1
    for index in range(depth.size):
        taken = graph.slice(planes, 1, Span(index * depth.dilation, count, depth.stride))
        images = graph.transpose(graph.reshape(taken, (batch * count, *image)), (0, 3, 1, 2))
        own = graph.reshape(graph.slice(weights, 2, Span(index, 1)), (*weights.shape[:2], *weights.shape[3:]))
        operands = (images, graph.transpose(own, NHWC), ABSENT if total else node[2])
        part = graph.add(Conv(operands, _window(plane), node.get("group", 1)))
        total = graph.apply("add", part, total) if total else part
    return graph.transpose(graph.reshape(total, (batch, count, *total.shape[1:])), (0, 2, 1, 3, 4))


@reads("Conv")
def _conv(node: OnnxNode, graph: Builder) -> Tensor:
    if node[0].rank == 5:
        return _conv_of_volumes(node, graph)
    return _like(graph, graph.add(convolution(node, graph, *node.inputs[:3])), node[0])


@reads("ConvTranspose")
def _conv_transpose(node: OnnxNode, graph: Builder) -> Tensor:
    x, weights, mode = node[0], node[1], _auto_pad(node)
    axes = _given_axes(node, weights.shape[2:])
    extra, wanted = list(node.get("output_padding", [0] * len(axes))), node.get("output_shape", [])[-len(axes) :]
    for index, (axis, size) in enumerate(zip(axes, x.shape[2:], strict=True) if wanted or "SAME" in mode else ()):
        whole = axis.stride * (size - 1) + extra[index] + axis.reach
        total = whole - (wanted[index] if wanted else min(whole, size * axis.stride))
        axes[index] = axis.padded(max(0, total), more_before=mode != "SAME_UPPER")
        extra[index] += max(0, -total)
    operands = (_as_image(graph, x), graph.transpose(_as_image(graph, weights), NHWC), node[2])
    return _like(graph, graph.add(ConvTranspose(operands, _window(axes), node.get("group", 1), (0, *extra)[-2:])), x)


@reads("MaxPool", "AveragePool", "LpPool")
def _pool(node: OnnxNode, graph: Builder) -> Tensor:
    require(node.outputs == 1, "the indices of a maximum are not supported")
    require(node.get("p", 2) == 2, "only p = 2 is supported")
    x, axes = node[0], _axes(node, node.get("kernel_shape"))
    pooling = {"MaxPool": "max", "AveragePool": "average", "LpPool": "l2"}[node.op]
    options = (bool(node.get("ceil_mode")), bool(node.get("count_include_pad")))
    if len(axes) <= 2:
        return _like(graph, graph.add(Pool((_as_image(graph, x),), pooling, _window(axes), *options)), x)
    for place, axis in enumerate(axes, start=2):  # every one of these poolings can be done an axis at a time
        before, size, after = x.shape[:place], x.shape[place], x.shape[place + 1 :]
        lines = graph.reshape(x, (1, math.prod(before), size, math.prod(after)))
        pooled = graph.add(Pool((lines,), pooling, _window([axis, _Axis()]), *options))
        x = graph.reshape(pooled, (*before, pooled.shape[2], *after))
    return x
