"""Sampling an image at computed places: the pixels around each place are gathered, weighted and summed."""

import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import NamedTuple

from tuner.frontends.onnx.reading import OnnxNode, reads
from tuner.frontends.spelling.axes import reduced
from tuner.graph.builder import Builder
from tuner.graph.nodes.images import PooledRegions
from tuner.graph.nodes.indexing import Gather
from tuner.graph.nodes.node import channels_last, inverse, require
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


@reads("RoiAlign")
def _roi_align(node: OnnxNode, graph: Builder) -> Tensor:
    x, boxes, samples = node[0], node[1], node.get("sampling_ratio", 0)
    require(0 <= samples <= MAX_SAMPLING_RATIO, f"sampling_ratio must be 0 to {MAX_SAMPLING_RATIO}, not {samples}")
    require(x.rank == 4 and boxes.shape == (node[2].size, 4), "it takes images, and four numbers for each region")
    modes = ("half_pixel", "output_half_pixel")
    centred = node.choice("coordinate_transformation_mode", *modes[:: 1 if node.opset >= 16 else -1]) == modes[0]
    # Looking the images up makes one that is out of range an error.
    images = graph.add(Gather((graph.positions(x.shape[0]), graph.along(node[2], 0, 1)), 0, negative=False))
    bins, pooling = (node.get("output_height", 1), node.get("output_width", 1)), node.choice("mode", "avg", "max")
    options = (samples, "max" if pooling == "max" else "average", node.get("spatial_scale", 1.0), centred)
    return graph.add(PooledRegions((x, graph.cast(boxes, "float32"), images), bins, *options))
