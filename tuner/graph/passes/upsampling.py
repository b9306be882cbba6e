"""A transposed convolution along one axis, as vocoders upsample with, becomes a plain one."""

from dataclasses import dataclass

import numpy as np

from tuner.graph.nodes.images import NHWC, Window
from tuner.graph.nodes.products import Conv, ConvTranspose
from tuner.graph.nodes.views import Span
from tuner.graph.passes.fusion import Fusion
from tuner.graph.passes.patterns import Result
from tuner.graph.tensor import Tensor
from tuner.plan.sizes import same


@dataclass
class UpsampledLine(Fusion):
    """Each of `stride` neighbouring results takes every stride-th tap, and so is a filter of its own.

    With the channels last they already lie in order, which spares the pass that adds up the taps' products.
    """

    conv: ConvTranspose

    pattern = Result("conv", ConvTranspose)

    def check(self) -> str | None:
        conv, window = self.conv, self.conv.window
        if not (same(conv["lhs"].shape[2], 1) and same(self.result.shape[2], 1)) or any(window.padding[:2]):
            return "it has two axes"
        if conv.groups > 1 or conv.quantization or not all(x.is_constant for x in conv.inputs[1:]):
            return "it has groups, or its weights are quantized or computed"
        if window.dilation[1] > 1 or window.size[1] % window.stride[1]:
            return "the results take different numbers of taps"
        if conv.output_padding[1] > window.padding[3]:
            return "some results take no tap"
        weights = conv["rhs"].known_value
        return None if weights is None or np.isfinite(weights).all() else "the padding would meet an infinite weight"

    def rewrite(self) -> Tensor:
        graph, conv, (batch, filters, _, width) = self.graph, self.conv, self.result.shape
        stride, channels = conv.window.stride[1], conv["rhs"].shape[0]
        taps = conv.window.size[1] // stride
        weights = graph.slice(
            graph.reshape(conv["rhs"], (channels, taps, 1, stride * filters)), 1, Span(taps - 1, taps, -1)
        )
        bias = conv["bias"] and graph.concat([conv["bias"]] * stride, 0)
        window = Window((1, taps), (1, 1), (1, 1), (0, 0, taps - 1, taps - 1))
        operands = (conv["lhs"], graph.transpose(weights, (3, 2, 1, 0)), bias)
        whole = graph.transpose(graph.add(Conv(operands, window, alpha=conv.alpha, activation=conv.activation)), NHWC)
        line = graph.reshape(whole, (batch, 1, whole.shape[2] * stride, filters))
        return graph.transpose(graph.slice(line, 2, Span(conv.window.padding[2], width)), (0, 3, 1, 2))
