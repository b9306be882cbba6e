"""Pooling and resizing."""

from collections.abc import Sequence

import tflite  # type: ignore[import-untyped]

from tuner.frontends.spelling.resizing import Tables, axis_tables, resized
from tuner.frontends.tflite.layout import channels_first, channels_last
from tuner.frontends.tflite.quantization import dequantized
from tuner.frontends.tflite.readers.elementwise import activated
from tuner.frontends.tflite.reading import Operator, reads
from tuner.graph.builder import Builder
from tuner.graph.nodes.images import Pool, Window
from tuner.graph.nodes.node import require
from tuner.graph.tensor import Tensor, constant
from tuner.ops.core.dtypes import EIGHT_BIT
from tuner.ops.core.tensor import ceil_div
from tuner.ops.map.expression import Expression, apply, cast
from tuner.plan.sizes import maximum

_HALF = 0.5001
"""A mean that should be a tie may come out a little below it."""
_FIXED_ONE = 2**16


def is_padded(node: Operator) -> bool:
    padding = node.get("Padding", tflite.Padding.SAME)
    require(padding in (tflite.Padding.SAME, tflite.Padding.VALID), f"Padding = {padding} is not supported")
    return bool(padding == tflite.Padding.SAME)


def same_sides(size: int, reach: int, stride: int) -> tuple[int, int]:
    total = maximum(0, (ceil_div(size, stride) - 1) * stride + reach - size)
    return total // 2, total - total // 2


def window_over(
    x: Tensor, size: Sequence[int], stride: Sequence[int], dilation: Sequence[int] = (1, 1), *, padded: bool
) -> Window:
    require(min(*size, *stride, *dilation) > 0, "a window's sizes, strides and dilations must be positive")
    axes = zip(x.shape[1:-1], size, stride, dilation, strict=True)
    sides = (side for own, taps, step, gap in axes for side in same_sides(own, gap * (taps - 1) + 1, step))
    return Window(tuple(size), tuple(stride), tuple(dilation), tuple(sides) if padded else (0, 0) * len(size))


def _rounded_away(x: Expression) -> Expression:
    return apply("mul", apply("sign", x), apply("floor", apply("add", apply("abs", x), _HALF)))


@reads("MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D")
def _pool(node: Operator, graph: Builder) -> Tensor:
    image, stored = channels_first(graph, node[0]), node.stored[0]
    size = (node.get("FilterHeight"), node.get("FilterWidth"))
    window = window_over(node[0], size, node.pair("Stride{}"), padded=is_padded(node))
    if node.kind == "L2_POOL_2D":
        result = graph.apply("sqrt", graph.add(Pool((graph.apply("square", image),), "average", window)))
    elif node.kind == "AVERAGE_POOL_2D" and stored and stored.quantization:
        # Means of a few integers are often ties, which TFLite rounds away from zero.
        levels = graph.cast(channels_first(graph, node.raw(0)), "float32")
        means = graph.map(_rounded_away, graph.add(Pool((levels,), "average", window)), dtype=stored.dtype)
        return activated(node, graph, dequantized(graph, channels_last(graph, means), stored.quantization))
    else:
        result = graph.add(Pool((image,), "max" if node.kind == "MAX_POOL_2D" else "average", window))
    return activated(node, graph, channels_last(graph, result))


def _nearest_tables(
    graph: Builder, size: int, new_size: int, *, corners: bool, centres: bool, of_bytes: bool
) -> Tables:
    """TFLite multiplies by the ratio that ONNX divides by, and the rounding of that decides between neighbours."""

    def index(place: Expression, old: Expression, new: Expression) -> Expression:
        if of_bytes and not (corners or centres):  # LiteRT then steps in fixed point
            step = apply("add", apply("div", apply("mul", old, _FIXED_ONE), new), 1)
            return apply("min", apply("div", apply("mul", place, step), _FIXED_ONE), apply("sub", old, 1))
        place, old, new = (cast(number, "float32") for number in (place, old, new))
        spans = (apply("sub", old, 1), apply("max", apply("sub", new, 1), 1)) if corners else (old, new)
        source = apply("mul", apply("add", place, 0.5 * centres), apply("div", *spans))
        return apply("min", apply("floor", apply("add", source, 0.5 * corners)), apply("sub", old, 1))

    places = graph.along(graph.positions(new_size), 0, 2)
    indices = graph.map(index, places, graph.sizes(size), graph.sizes(new_size), dtype="int32")
    return indices, graph.expand(constant(1, "float32"), indices.shape)


@reads("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", static=(1,))
def _resize(node: Operator, graph: Builder) -> Tensor:
    corners, centres = bool(node.get("AlignCorners")), bool(node.get("HalfPixelCenters"))
    require(not (corners and centres), "AlignCorners together with HalfPixelCenters is not supported")
    x, (height, width) = node[0] if node.kind == "RESIZE_BILINEAR" else node.raw(0), node.numbers(1)
    require(x.rank == 4 and height > 0 and width > 0, f"{x.shape} cannot be resized to {height!r} by {width!r}")
    Tensor("", (height, width), x.dtype)  # refuses sizes past the limit before their tables are made
    coordinates = "align_corners" if corners else "half_pixel" if centres else "asymmetric"
    options = {"mode": "linear", "coordinates": coordinates, "exclude_outside": False, "antialias": False}
    changes = {}
    for axis, size in ((1, height), (2, width)):
        if node.kind == "RESIZE_NEAREST_NEIGHBOR":
            changes[axis] = _nearest_tables(
                graph, x.shape[axis], size, corners=corners, centres=centres, of_bytes=x.dtype in EIGHT_BIT
            )
        elif tables := axis_tables(graph, x.shape[axis], size, None, options):
            changes[axis] = tables
    return resized(graph, x, changes)
