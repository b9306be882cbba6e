"""Convolution, and the windows that pooling has too."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tuner.frontends.onnx.reading import OnnxNode, reads
from tuner.frontends.spelling.volumes import convolved_volumes, spread_volumes
from tuner.graph.builder import Builder
from tuner.graph.nodes.images import NHWC, Window
from tuner.graph.nodes.node import require
from tuner.graph.nodes.products import Conv, ConvTranspose
from tuner.graph.tensor import Tensor
from tuner.ops.core.tensor import ceil_div
from tuner.plan.sizes import maximum


class WindowAxis(NamedTuple):
    """Of a window."""

    size: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def reach(self) -> int:
        return self.dilation * (self.size - 1) + 1

    def padded(self, total: int, *, more_before: bool) -> "WindowAxis":
        before = total - total // 2 if more_before else total // 2
        return self._replace(before=before, after=total - before)


def _auto_pad(node: OnnxNode) -> str:
    return str(node.choice("auto_pad", "NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"))


def given_axes(node: OnnxNode, sizes: Sequence[int]) -> list[WindowAxis]:
    count = len(sizes)
    pads, ones = node.get("pads", [0] * 2 * count), [1] * count
    given = tuple(node.get("kernel_shape") or sizes)
    require(given == tuple(sizes), f"kernel_shape is {given}, but the weights have {tuple(sizes)}")
    require(_auto_pad(node) != "VALID" or not any(pads), "pads contradict auto_pad = VALID")
    require(node[0].rank == count + 2 or node.op == "Col2Im", "the window does not fit the input")
    fields = (sizes, node.get("strides", ones), node.get("dilations", ones), pads[:count], pads[count:])
    return [WindowAxis(*values) for values in zip(*fields, strict=True)]


def window_axes(node: OnnxNode, sizes: Sequence[int]) -> list[WindowAxis]:
    axes, mode = given_axes(node, sizes), _auto_pad(node)
    for index, (axis, size) in enumerate(zip(axes, node[0].shape[2:], strict=True) if "SAME" in mode else ()):
        total = maximum(0, (ceil_div(size, axis.stride) - 1) * axis.stride + axis.reach - size)
        axes[index] = axis.padded(total, more_before=mode == "SAME_LOWER")
    return axes


def window_of(axes: Sequence[WindowAxis]) -> Window:
    """Of two axes or more."""
    axes = [*[WindowAxis()] * (2 - len(axes)), *axes]
    sizes, strides, dilations, *_ = zip(*axes, strict=True)
    return Window(sizes, strides, dilations, tuple(side for axis in axes for side in axis[3:]))


def as_image(graph: Builder, x: Tensor) -> Tensor:
    """One dimension becomes a height of 1."""
    require(x.rank in (3, 4), "only one or two dimensions are supported, or three for floats")
    return graph.reshape(x, (*x.shape[:2], *(1, *x.shape[2:])[-2:]))


def shaped_like(graph: Builder, image: Tensor, x: Tensor) -> Tensor:
    return graph.reshape(image, (*image.shape[:2], *image.shape[6 - x.rank :]))


def convolution(node: OnnxNode, graph: Builder, *inputs: Tensor, **options: Any) -> Conv:
    """Of the input, the weights and the bias, as images."""
    x, weights, *others = inputs
    operands = (as_image(graph, x), graph.transpose(as_image(graph, weights), NHWC), *others)
    return Conv(operands, window_of(window_axes(node, weights.shape[2:])), node.get("group", 1), **options)


@reads("Conv")
def _conv(node: OnnxNode, graph: Builder) -> Tensor:
    if node[0].rank == 5:
        window = window_of(window_axes(node, node[1].shape[2:]))
        return convolved_volumes(graph, node[0], node[1], node[2], window, node.get("group", 1))
    return shaped_like(graph, graph.add(convolution(node, graph, *node.inputs[:3])), node[0])


@reads("ConvTranspose")
def _conv_transpose(node: OnnxNode, graph: Builder) -> Tensor:
    x, weights, mode = node[0], node[1], _auto_pad(node)
    axes = given_axes(node, weights.shape[2:])
    extra, wanted = list(node.get("output_padding", [0] * len(axes))), node.get("output_shape", [])[-len(axes) :]
    for index, (axis, size) in enumerate(zip(axes, x.shape[2:], strict=True) if wanted or "SAME" in mode else ()):
        whole = axis.stride * (size - 1) + extra[index] + axis.reach
        total = whole - (wanted[index] if wanted else min(whole, size * axis.stride))
        axes[index] = axis.padded(max(0, total), more_before=mode != "SAME_UPPER")
        extra[index] += max(0, -total)
    if x.rank == 5:
        return spread_volumes(graph, x, weights, node[2], window_of(axes), node.get("group", 1), extra)
    operands = (as_image(graph, x), graph.transpose(as_image(graph, weights), NHWC), node[2])
    return shaped_like(
        graph, graph.add(ConvTranspose(operands, window_of(axes), node.get("group", 1), (0, *extra)[-2:])), x
    )
