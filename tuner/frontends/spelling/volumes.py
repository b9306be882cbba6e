"""Convolution and its transpose in three dimensions."""

import math
from collections.abc import Sequence

from tuner.graph.builder import Builder
from tuner.graph.nodes.axes import Pad
from tuner.graph.nodes.images import NHWC, Window
from tuner.graph.nodes.indexing import Scatter
from tuner.graph.nodes.node import require
from tuner.graph.nodes.products import Conv, ConvTranspose
from tuner.graph.nodes.views import Span
from tuner.graph.tensor import ABSENT, Tensor, constant

MAX_PLANES = 64


def _split(window: Window) -> tuple[Window, int, int, int, int, int]:
    """Its last two axes, and the size, stride, dilation and padding of its first."""
    taps, stride, dilation, (before, after) = window.size[0], window.stride[0], window.dilation[0], window.padding[:2]
    require(taps <= MAX_PLANES, f"the weights have {taps} planes, over the limit of {MAX_PLANES}")
    is_sound = min(taps, stride, dilation) > 0 and before >= 0 and after >= 0
    require(is_sound, "strides and dilations must be positive, and pads not negative")
    plane = Window(window.size[1:], window.stride[1:], window.dilation[1:], window.padding[2:])
    return plane, taps, stride, dilation, before, after


def _filters(graph: Builder, weights: Tensor, plane: int) -> Tensor:
    own = graph.reshape(graph.slice(weights, 2, Span(plane, 1)), (*weights.shape[:2], *weights.shape[3:]))
    return graph.transpose(own, NHWC)


def convolved_volumes(graph: Builder, x: Tensor, weights: Tensor, bias: Tensor, window: Window, groups: int) -> Tensor:
    """Of NCDHW, by a window of three axes: a sum of convolutions in two dimensions, with the depth in the batch."""
    x, total = graph.transpose(x, (0, 2, 3, 4, 1)), ABSENT
    (batch, size, *image), (plane, taps, stride, dilation, before, after) = x.shape, _split(window)
    require(size + before + after > dilation * (taps - 1), "the window does not fit the input")
    planes = graph.reshape(x, (batch, size, math.prod(image)))
    if before or after:
        planes = graph.add(Pad((planes,), ((0, 0), (before, after), (0, 0))))
    count = (planes.shape[1] - dilation * (taps - 1) - 1) // stride + 1
    for index in range(taps):
        taken = graph.slice(planes, 1, Span(index * dilation, count, stride))
        images = graph.transpose(graph.reshape(taken, (batch * count, *image)), (0, 3, 1, 2))
        part = graph.add(Conv((images, _filters(graph, weights, index), ABSENT if total else bias), plane, groups))
        total = graph.apply("add", part, total) if total else part
    return graph.transpose(graph.reshape(total, (batch, count, *total.shape[1:])), (0, 2, 1, 3, 4))


def spread_volumes(
    graph: Builder, x: Tensor, weights: Tensor, bias: Tensor, window: Window, groups: int, extra: Sequence[int]
) -> Tensor:
    """The transposed convolution: each plane of the weights gives planes that are added in their places."""
    (batch, channels, size, *image), (plane, taps, stride, dilation, before, after) = x.shape, _split(window)
    images = graph.reshape(graph.transpose(x, (0, 2, 1, 3, 4)), (batch * size, channels, *image))
    spread = (
        ConvTranspose((images, _filters(graph, weights, tap)), plane, groups, tuple(extra[1:])) for tap in range(taps)
    )
    parts = [graph.reshape(part, (batch, size, *part.shape[1:])) for part in map(graph.add, spread)]
    starts = graph.apply("mul", graph.positions(size), stride)
    places = graph.concat([graph.apply("add", starts, tap * dilation) for tap in range(taps)], 0)
    whole = (size - 1) * stride + (taps - 1) * dilation + 1 + extra[0]
    start = graph.along(bias, 2, 5) if bias else constant(0, x.dtype)
    planes = graph.expand(start, (batch, whole, *parts[0].shape[2:]))
    total = graph.add(Scatter((planes, places, graph.concat(parts, 1)), 1, "add"))
    return graph.transpose(graph.slice(total, 1, Span(before, whole - before - after)), (0, 2, 1, 3, 4))
