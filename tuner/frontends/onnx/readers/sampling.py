"""Sampling an image at computed places: the pixels around each place are gathered, weighted and summed."""

import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import NamedTuple

from tuner.frontends.onnx.readers.images import given_axes, window_of
from tuner.frontends.onnx.readers.pooling import window_places
from tuner.frontends.onnx.reading import OnnxNode, reads
from tuner.frontends.spelling.axes import reduced
from tuner.frontends.spelling.indexing import checked_counts
from tuner.graph.builder import Builder
from tuner.graph.nodes.images import PooledRegions
from tuner.graph.nodes.indexing import Gather
from tuner.graph.nodes.node import channels_last, inverse, require
from tuner.graph.nodes.products import Conv
from tuner.graph.nodes.views import Span
from tuner.graph.tensor import ABSENT, Tensor, constant
from tuner.ops.map.expression import Expression, apply, cast
from tuner.plan.sizes import maximum

MAX_SAMPLING_RATIO = 64
_OFFSETS = {"nearest": [0], "linear": [0, 1], "cubic": [-1, 0, 1, 2]}
_CUBIC = -0.75


class _Taps(NamedTuple):
    """Along one axis of the image. They broadcast to the places' axes, and then an axis of taps for each image axis."""

    indices: Tensor
    weights: Tensor
    inside: Tensor = ABSENT
    """False where a tap is zero, whatever the image holds."""


def _weighted_pixels(graph: Builder, x: Tensor, images: Tensor, axes: Sequence[_Taps]) -> Tensor:
    """With the channels as a further axis. `images` says which of the batch each place is in."""
    indices = images
    for size, taps in zip(x.shape[2:], axes, strict=True):
        indices = graph.apply("add", graph.apply("mul", indices, size), taps.indices)
    pixels = graph.reshape(graph.transpose(x, channels_last(x.rank)), (x.shape[0] * math.prod(x.shape[2:]), x.shape[1]))
    terms = graph.add(Gather((pixels, indices), 0))

    def combined(function: str, parts: Sequence[Tensor]) -> Tensor:
        whole = reduce(partial(graph.apply, function), parts)
        return graph.reshape(whole, (*whole.shape, 1))

    if weights := [taps.weights for taps in axes if taps.weights]:
        terms = graph.apply("mul", graph.cast(terms, "float32"), combined("mul", weights))
    inside = [taps.inside for taps in axes if taps.inside]
    return graph.apply("where", combined("and", inside), terms, 0) if inside else terms


def _weight(mode: str, place: Expression, offset: Expression) -> Expression:
    distance = apply("abs", apply("sub", apply("sub", place, apply("floor", place)), cast(offset, "float32")))

    def polynomial(first: float, *others: float) -> Expression:
        total = apply("mul", distance, first)
        for factor in others[:-1]:
            total = apply("mul", apply("add", total, factor), distance)
        return apply("add", total, others[-1])

    if mode == "linear":
        return polynomial(-1.0, 1.0)
    near, far = polynomial(_CUBIC + 2, -_CUBIC - 3, 0.0, 1.0), polynomial(*(_CUBIC * n for n in (1, -5, 8, -4)))
    return apply("where", apply("less_equal", distance, 1.0), near, far)


def _grid_taps(node: OnnxNode, graph: Builder, mode: str, coordinates: Tensor, size: int, offsets: Tensor) -> _Taps:
    """Each is one map of the coordinates, so that no place is ever rounded to 16 bits."""
    aligned, padding = bool(node.get("align_corners")), node.choice("padding_mode", "zeros", "border", "reflection")

    def place(x: Expression, extent: Expression) -> Expression:
        scaled = apply("mul", apply("add", cast(x, "float32"), 1.0), cast(extent, "float32"))
        return apply("mul", scaled if aligned else apply("sub", scaled, 1.0), 0.5)

    def index(x: Expression, extent: Expression, offset: Expression) -> Expression:
        whole = apply("round" if mode == "nearest" else "floor", place(x, extent))
        return apply("add", cast(cast(whole, "int32"), "int64"), offset)

    operands = (coordinates, graph.sizes(size - aligned), offsets)
    indices, weights = graph.map(index, *operands), ABSENT
    if mode != "nearest":
        weights = graph.map(lambda x, extent, offset: _weight(mode, place(x, extent), offset), *operands)
    if padding == "reflection":
        period = maximum(1, 2 * (size - aligned))
        indices = graph.apply("mod", indices, period)
        return _Taps(graph.apply("min", indices, graph.apply("sub", period - 1 + aligned, indices)), weights)
    nearest = graph.apply("clip", indices, 0, size - 1)
    return _Taps(nearest, weights, graph.apply("equal", nearest, indices) if padding == "zeros" else ABSENT)


@reads("GridSample")
def _grid_sample(node: OnnxNode, graph: Builder) -> Tensor:
    x, grid = node[0], node[1]
    (batch, channels, *image), count = x.shape, x.rank - 2
    mode = node.choice("mode", "linear", "nearest", "cubic", "bilinear", "bicubic").removeprefix("bi")
    require(1 <= count <= 3 and all(image), f"an image of shape {x.shape} cannot be sampled")
    fits = grid.rank == x.rank and (grid.shape[0], grid.shape[-1]) == (batch, count)
    require(fits, f"a grid of shape {grid.shape} does not fit an image of shape {x.shape}")
    require(mode == "nearest" or "float" in x.dtype, f"only floats are interpolated, not {x.dtype}")
    places, axes = grid.shape[1:-1], []
    for axis, size in enumerate(image):  # the grid names the axes from the last to the first
        coordinates = graph.slice(grid, grid.rank - 1, Span(count - 1 - axis, 1))
        coordinates = graph.reshape(coordinates, (batch, math.prod(places), *[1] * count))
        offsets = graph.along(constant(_OFFSETS[mode], "int64"), axis, count)
        axes.append(_grid_taps(node, graph, mode, coordinates, size, offsets))
    terms = _weighted_pixels(graph, x, graph.along(graph.positions(batch), 0, count + 2), axes)
    total = terms if mode == "nearest" else reduced(graph, "sum", terms, range(2, count + 2))
    result = graph.reshape(graph.cast(total, x.dtype), (batch, *places, channels))
    return graph.transpose(result, inverse(channels_last(x.rank)))


@reads("AffineGrid", static=(1,))
def _affine_grid(node: OnnxNode, graph: Builder) -> Tensor:
    theta, (batch, _, *sizes), aligned = node[0], node.numbers(1), bool(node.get("align_corners"))
    count, matrices = len(sizes), graph.cast(theta, "float32")
    require(theta.shape == (batch, count, count + 1), f"matrices of shape {theta.shape} do not fit the size")

    def column(number: int) -> Tensor:
        return graph.reshape(graph.slice(matrices, 2, Span(number, 1)), (batch, *[1] * count, count))

    def coordinate(place: Expression, span: Expression) -> Expression:
        doubled = apply("linear", cast(place, "float32"), 2.0, float(not aligned))
        return apply("sub", apply("div", doubled, cast(span, "float32")), 1.0)

    total = column(count)
    for axis, size in enumerate(sizes):
        own = graph.map(coordinate, graph.positions(size), graph.sizes(maximum(size - aligned, 1)))
        total = graph.apply(
            "add", total, graph.apply("mul", graph.along(own, 1 + axis, count + 2), column(count - 1 - axis))
        )
    return graph.cast(total, theta.dtype)


@reads("DeformConv")
def _deformed_convolution(node: OnnxNode, graph: Builder) -> Tensor:
    """The samples of all taps are the channels of a convolution of one pixel."""
    x, weights, shifts, shares = node[0], node[1], graph.cast(node[2], "float32"), node.get("offset_group", 1)
    require(x.rank == 4, "only two dimensions are supported")
    (batch, channels, *image), size, axes = x.shape, shifts.shape[2:], given_axes(node, weights.shape[2:])
    windows = (batch * shares, *weights.shape[2:])
    shifts, taps = graph.reshape(shifts, (*windows, 2, *size)), []
    for number, (start, extent) in enumerate(zip(window_places(graph, axes, size), image, strict=True)):
        shift = graph.reshape(graph.slice(shifts, 3, Span(number, 1)), (*windows, *size))
        place = graph.reshape(graph.apply("add", shift, graph.cast(start, "float32")), (*shift.shape, 1, 1))
        offsets = graph.along(constant(_OFFSETS["linear"], "int64"), number, 2)
        indices = graph.apply("add", graph.cast(graph.cast(graph.apply("floor", place), "int32"), "int64"), offsets)
        nearest = graph.apply("clip", indices, 0, extent - 1)
        taps.append(
            _Taps(
                nearest, graph.map(partial(_weight, "linear"), place, offsets), graph.apply("equal", nearest, indices)
            )
        )
    planes = graph.reshape(x, (batch * shares, channels // shares, *image))
    terms = _weighted_pixels(graph, planes, graph.along(graph.positions(batch * shares), 0, 7), taps)
    samples = reduced(graph, "sum", terms, (5, 6), keep=False)
    samples = graph.apply("mul", samples, graph.reshape(node[4], (*windows, *size, 1))) if node[4] else samples
    columns = graph.reshape(
        graph.transpose(graph.cast(samples, x.dtype), (0, 5, 1, 2, 3, 4)),
        (batch, channels * math.prod(weights.shape[2:]), *size),
    )
    filters = graph.reshape(weights, (weights.shape[0], 1, 1, math.prod(weights.shape[1:])))
    return graph.add(Conv((columns, filters, node[3]), window_of([]), node.get("group", 1)))


@reads("RoiAlign")
def _roi_align(node: OnnxNode, graph: Builder) -> Tensor:
    x, boxes, samples = node[0], node[1], node.get("sampling_ratio", 0)
    require(0 <= samples <= MAX_SAMPLING_RATIO, f"sampling_ratio must be 0 to {MAX_SAMPLING_RATIO}, not {samples}")
    require(x.rank == 4 and boxes.shape == (node[2].size, 4), "it takes images, and four numbers for each region")
    modes = ("half_pixel", "output_half_pixel")
    centred = node.choice("coordinate_transformation_mode", *modes[:: 1 if node.opset >= 16 else -1]) == modes[0]
    images = checked_counts(graph, graph.along(node[2], 0, 1), x.shape[0] - 1)
    bins, pooling = (node.get("output_height", 1), node.get("output_width", 1)), node.choice("mode", "avg", "max")
    options = (samples, "max" if pooling == "max" else "average", node.get("spatial_scale", 1.0), centred)
    return graph.add(PooledRegions((x, graph.cast(boxes, "float32"), images), bins, *options))
