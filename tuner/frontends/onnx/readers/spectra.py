"""Fourier transforms, as products by constant matrices. A long one is split into its factors, as in any FFT."""

import math

import numpy as np

from tuner.frontends.onnx.reading import OnnxNode, reads
from tuner.frontends.spelling.arithmetic import matrix_product
from tuner.graph.builder import Builder
from tuner.graph.nodes.axes import Pad
from tuner.graph.nodes.indexing import Gather
from tuner.graph.nodes.node import inverse, require
from tuner.graph.nodes.views import Span
from tuner.graph.tensor import Array, Tensor, constant
from tuner.ops.views.axes import axis_number

MAX_LENGTH = 2**22
MAX_FACTOR = 1024
_ONE_PRODUCT = 512
"""Up to this length, a split saves less than its copies and launches cost."""

_TILT = 2.0**-40
"""Turns the bins that are real by far less than rounding would. A negative one then has the phase +pi, as in PyTorch
and ONNX Runtime. PyTorch exports `angle` as a formula that gives -pi for an imaginary part of exactly 0, and a vocoder
that takes phases sounds different then.
"""


def _roots(rows: int, columns: int, length: int, sign: int) -> Array:
    """exp(sign * 2 pi i * row * column / length). The rounding makes those on the axes exact."""
    turns = np.outer(np.arange(rows), np.arange(columns)) % length / length
    return np.asarray(np.exp(sign * 2j * np.pi * turns).round(14))


def _transformed(graph: Builder, x: Tensor, bins: int, sign: int) -> Tensor:
    """The first bins of [rows, length, 1 or 2 parts], as [rows, bins, 2]."""
    rows, length, parts = x.shape
    first = next(factor for factor in range(math.isqrt(length), 0, -1) if not length % factor)
    if length <= _ONE_PRODUCT or first == 1:
        require(length <= MAX_FACTOR, f"its length has the prime factor {length:,}, over the limit of {MAX_FACTOR:,}")
        roots = _roots(length, bins, length, sign)
        if parts == 1 and sign < 0:
            roots = np.where(roots.imag.any(0), roots, roots * (1 - 1j * _TILT))
        matrix = np.stack([roots, 1j * roots][:parts], 1).view(float).reshape(length * parts, 2 * bins)
        product = matrix_product(graph, graph.reshape(x, (rows, length * parts)), constant(matrix, "float32"))
        return graph.reshape(product, (rows, bins, 2))

    def down_columns(grid: Tensor) -> Tensor:
        """Of [rows, height, width, parts], as [rows, width, height, 2]."""
        _, height, width, own = grid.shape
        lines = graph.reshape(graph.transpose(grid, (0, 2, 1, 3)), (rows * width, height, own))
        return graph.reshape(_transformed(graph, lines, height, sign), (rows, width, height, 2))

    half = down_columns(graph.reshape(x, (rows, first, length // first, parts)))
    twiddles = _roots(length // first, first, length, sign)[..., None]
    straight = graph.apply("mul", half, constant(twiddles.real, "float32"))
    crossed = graph.apply("mul", graph.slice(half, 3, Span(1, 2, -1)), constant(twiddles.imag * [-1, 1], "float32"))
    whole = graph.transpose(down_columns(graph.apply("add", straight, crossed)), (0, 2, 1, 3))
    return graph.slice(graph.reshape(whole, (rows, length, 2)), 1, Span(0, bins))


def _spectrum(graph: Builder, x: Tensor, length: int, *, onesided: bool, sign: int = -1) -> Tensor:
    """Along the last axis but one, which is cut or filled with zeros to the length."""
    *outer, given, parts = x.shape
    require(parts in (1, 2), f"the last axis has {parts!r} parts of a number, and not 1 or 2")
    require(0 < length <= MAX_LENGTH, f"a transform's length must be 1 to {MAX_LENGTH:,}, not {length!r}")
    length = int(length)
    lines = graph.reshape(x, (math.prod(outer), given, parts))
    if given < length:
        lines = graph.add(Pad((lines,), ((0, 0), (0, length - given), (0, 0))))
    lines = graph.reshape(graph.slice(lines, 1, Span(0, length)), (lines.shape[0], length, int(parts)))
    bins = length // 2 + 1 if onesided else length
    return graph.reshape(_transformed(graph, lines, bins, sign), (*outer, bins, 2))


def _real_signal(graph: Builder, half: Tensor, length: int) -> Tensor:
    """Unscaled, from one side of its spectrum. A bin counts twice where its mirror image is left out."""
    bins = min(int(half.shape[-2]), max(0, int(length) // 2 + 1))
    counts = constant(np.where(2 * np.arange(bins)[:, None] % max(1, int(length)), 2, 1), "float32")
    doubled = graph.apply("mul", graph.slice(half, half.rank - 2, Span(0, bins)), counts)
    return graph.slice(_spectrum(graph, doubled, length, onesided=False, sign=1), half.rank - 1, Span(0, 1))


@reads("DFT", static=(1, 2))
def _transform(node: OnnxNode, graph: Builder) -> Tensor:
    x, onesided, is_inverse = graph.cast(node[0], "float32"), bool(node.get("onesided")), node.get("inverse")
    (number,) = node.numbers(2, default=[-2]) if node.opset >= 20 else [node.get("axis", 1)]
    axis, last = axis_number(number, x.rank), x.rank - 1
    require(axis != last, "the last axis holds the parts of a number, and cannot be transformed")
    order = (*(other for other in range(last) if other != axis), axis, last)
    (length,) = node.numbers(1, default=[2 * x.shape[axis] - 2 if onesided and is_inverse else x.shape[axis]])
    x = graph.transpose(x, order)
    if onesided and is_inverse:
        result = _real_signal(graph, x, length)
    else:
        result = _spectrum(graph, x, length, onesided=onesided, sign=1 if is_inverse else -1)
    result = graph.apply("div", result, float(length)) if is_inverse else result
    return graph.cast(graph.transpose(result, inverse(order)), node[0].dtype)


@reads("STFT", static=(1, 3))
def _short_time_transform(node: OnnxNode, graph: Builder) -> Tensor:
    signal, window, (step,) = node[0], node[2], node.numbers(1)
    signal = graph.reshape(signal, (*signal.shape, 1)) if signal.rank == 2 else signal  # as PyTorch exports it
    (_, samples, _), (length,) = signal.shape, node.numbers(3, default=[window.size if window else signal.shape[1]])
    require(not window or window.shape == (length,), f"a window of shape {window.shape} is no frame of {length!r}")
    require(step > 0 and 0 < length <= samples, f"{samples!r} samples have no frames of {length!r}, {step!r} apart")
    starts = graph.apply("mul", graph.along(graph.positions((samples - length) // step + 1), 0, 2), step)
    frames = graph.cast(graph.add(Gather((signal, graph.apply("add", starts, graph.positions(length))), 1)), "float32")
    frames = graph.apply("mul", frames, graph.along(window, 0, 2)) if window else frames
    return graph.cast(_spectrum(graph, frames, length, onesided=bool(node.get("onesided", 1))), signal.dtype)
