"""Constants, and the operators that only rearrange elements. They move quantized tensors as integers."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

import tflite  # type: ignore[import-untyped]

from tuner.frontends.spelling.shapes import arange, reshaped, squeezed, tiled
from tuner.frontends.tflite.file import StoredTensor
from tuner.frontends.tflite.layout import NCHW, channels_first, channels_last, is_image
from tuner.frontends.tflite.reading import Operator, reads
from tuner.graph.builder import Builder
from tuner.graph.nodes.axes import Pad
from tuner.graph.nodes.images import NHWC
from tuner.graph.nodes.node import inverse, require
from tuner.graph.nodes.views import Span
from tuner.graph.tensor import Tensor, broadcast, constant
from tuner.ops.views.axes import axis_number
from tuner.plan.sizes import same

_MASKS = ("Begin", "End", "Ellipsis", "NewAxis", "ShrinkAxis")


@reads("SHAPE", "RANK")
def _shape(node: Operator, graph: Builder) -> Tensor:
    x = node.raw(0)
    return graph.cast(graph.sizes(x.shape if node.kind == "SHAPE" else x.rank), node.out.dtype)


@reads("BROADCAST_ARGS", static=(0, 1))
def _common_shape(node: Operator, graph: Builder) -> Tensor:
    return graph.cast(graph.sizes(broadcast(tuple(node.numbers(0)), tuple(node.numbers(1)))), node.out.dtype)


@reads("FILL", static=(0,))
def _filled(node: Operator, graph: Builder) -> Tensor:
    return graph.expand(graph.reshape(node.raw(1), ()), node.numbers(0))


@reads("ZEROS_LIKE")
def _zeros(node: Operator, graph: Builder) -> Tensor:
    return graph.expand(constant(0, node.raw(0).dtype), node.raw(0).shape)


@reads("RANGE", static=(0, 1, 2))
def _range(node: Operator, graph: Builder) -> Tensor:
    (start,), (limit,), (step,) = map(node.numbers, range(3))
    return arange(graph, start, limit, step, node.raw(0).dtype)


@reads("RESHAPE", static=(1,))
def _reshape(node: Operator, graph: Builder) -> Tensor:
    """Old converters gave the shape as an option, and that of a scalar as [0]."""
    stored = node.get("NewShape", [])
    shape = node.numbers(1) if node.raw(1) and node.raw(1).rank == 1 else [] if stored == [0] else stored
    return reshaped(graph, node.raw(0), shape)


@reads("SQUEEZE")
def _squeeze(node: Operator, graph: Builder) -> Tensor:
    return squeezed(graph, node.raw(0), node.get("SqueezeDims", []))


def _with_axis(graph: Builder, x: Tensor, axis: int) -> Tensor:
    return graph.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


@reads("EXPAND_DIMS", static=(1,))
def _expand_dims(node: Operator, graph: Builder) -> Tensor:
    x, (axis,) = node.raw(0), node.numbers(1)
    return _with_axis(graph, x, axis_number(axis, x.rank + 1))


@reads("TRANSPOSE", static=(1,))
def _transpose(node: Operator, graph: Builder) -> Tensor:
    return graph.transpose(node.raw(0), (axis_number(axis, node.raw(0).rank) for axis in node.numbers(1)))


@reads("BROADCAST_TO", static=(1,))
def _broadcast(node: Operator, graph: Builder) -> Tensor:
    return graph.expand(node.raw(0), node.numbers(1))


@reads("TILE", static=(1,))
def _tile(node: Operator, graph: Builder) -> Tensor:
    return tiled(graph, node.raw(0), node.numbers(1))


@reads("REVERSE_V2", static=(1,))
def _reverse(node: Operator, graph: Builder) -> Tensor:
    x = node.raw(0)
    for axis in {axis_number(number, x.rank) for number in node.numbers(1)}:
        x = graph.slice(x, axis, Span.between(x.shape[axis] - 1, -1, -1))
    return x


@reads("SLICE", static=(1, 2))
def _slice(node: Operator, graph: Builder) -> Tensor:
    x = node.raw(0)
    for axis, (size, start, count) in enumerate(zip(x.shape, node.numbers(1), node.numbers(2), strict=True)):
        x = graph.slice(x, axis, Span(start, size - start if count == -1 else count))
    return x


@reads("STRIDED_SLICE", static=(1, 2, 3))
def _strided_slice(node: Operator, graph: Builder) -> Tensor:
    """Each place of the lists is an item of a NumPy index, and a bit of each mask tells its kind."""
    x, items = node.raw(0), list(zip(node.numbers(1), node.numbers(2), node.numbers(3), strict=True))
    masks, is_count = [node.get(f"{name}Mask") for name in _MASKS], node.get("Offset")
    kinds = [[mask >> place & 1 for mask in masks] for place in range(len(items))]
    unnamed = x.rank - sum(not (ellipsis or new) for _, _, ellipsis, new, _ in kinds)
    require(unnamed >= 0, "the slice has more axes than the tensor")
    axis, shape = 0, list[int]()
    for (start, stop, step), (from_end, to_end, ellipsis, new, shrinks) in zip(items, kinds, strict=True):
        if ellipsis:
            shape += x.shape[axis : axis + unnamed]
            axis += unnamed
        elif new:
            shape.append(1)
        else:
            size = x.shape[axis]
            first, last = (0, size) if step > 0 else (size - 1, -size - 1)
            start, stop = first if from_end else start, last if to_end else stop + start if is_count else stop
            taken = Span(start + size if start < 0 else start, 1) if shrinks else Span.sliced(size, start, stop, step)
            x = graph.slice(x, axis, taken)
            shape += [] if shrinks else [taken.count]
            axis += 1
    return graph.reshape(x, (*shape, *x.shape[axis:]))


def _parts(graph: Builder, x: Tensor, axis: int, sizes: Sequence[int]) -> list[Tensor]:
    require(sum(sizes) == x.shape[axis], f"{len(sizes)} parts do not add up to {x.shape[axis]!r}")
    return [graph.slice(x, axis, Span(first, end - first)) for first, end in pairwise(accumulate(sizes, initial=0))]


@reads("SPLIT", static=(0,))
def _split_evenly(node: Operator, graph: Builder) -> list[Tensor]:
    x, count = node.raw(1), len(node.outputs)
    axis = axis_number(node.numbers(0)[0], x.rank)
    return _parts(graph, x, axis, [x.shape[axis] // count] * count)


@reads("SPLIT_V", static=(1, 2))
def _split(node: Operator, graph: Builder) -> list[Tensor]:
    x, sizes = node.raw(0), node.numbers(1)
    axis = axis_number(node.numbers(2)[0], x.rank)
    return _parts(graph, x, axis, [x.shape[axis] - sum(sizes) - 1 if size == -1 else size for size in sizes])


@reads("UNPACK")
def _unpack(node: Operator, graph: Builder) -> list[Tensor]:
    x = node.raw(0)
    axis = axis_number(node.get("Axis"), x.rank)
    return [squeezed(graph, part, [axis]) for part in _parts(graph, x, axis, [1] * len(node.outputs))]


def _scaling(tensor: StoredTensor | None) -> tuple[bytes, bytes] | None:
    numbers = tensor and tensor.quantization
    return (numbers.scales.tobytes(), numbers.zeros.tobytes()) if numbers else None


@reads("CONCATENATION", "PACK")
def _join(node: Operator, graph: Builder) -> Tensor:
    parts = list(node.inputs) if {*map(_scaling, node.stored)} == {_scaling(node.out)} else node.reals
    axis = axis_number(node.get("Axis"), parts[0].rank + (node.kind == "PACK"))
    if node.kind == "PACK":
        return graph.concat([_with_axis(graph, part, axis) for part in parts], axis)
    if any(is_image(graph, part) for part in parts):
        return channels_last(graph, graph.concat([channels_first(graph, part) for part in parts], NHWC[axis]))
    return graph.concat(parts, axis)


def _pairs(numbers: Sequence[int]) -> list[tuple[int, int]]:
    require(all(number >= 0 for number in numbers), "a padding is negative")
    return list(zip(numbers[::2], numbers[1::2], strict=True))


def _zero(node: Operator) -> int:
    return int(numbers.zeros[0]) if (numbers := node.out.quantization) else 0


def _padded(graph: Builder, x: Tensor, sides: Sequence[tuple[int, int]], mode: str, fill: float = 0) -> Tensor:
    require(len(sides) == x.rank, "the padding does not fit the tensor")
    if all(same(side, 0) for pair in sides for side in pair):
        return x
    if x.rank != 4:
        return graph.add(Pad((x,), tuple(sides), mode, fill))
    pad = Pad((channels_first(graph, x),), tuple(sides[axis] for axis in NCHW), mode, fill)
    return channels_last(graph, graph.add(pad))


@reads("PAD", "PADV2", static=(1, 2))
def _pad(node: Operator, graph: Builder) -> Tensor:
    (fill,) = node.numbers(2) or [_zero(node)]
    return _padded(graph, node.raw(0), _pairs(node.numbers(1)), "constant", fill)


@reads("MIRROR_PAD", static=(1,))
def _mirror_pad(node: Operator, graph: Builder) -> Tensor:
    x, sides, mode = node.raw(0), _pairs(node.numbers(1)), node.get("Mode")
    if mode == tflite.MirrorPadMode.REFLECT:
        return _padded(graph, x, sides, "reflect")
    require(mode == tflite.MirrorPadMode.SYMMETRIC, f"Mode = {mode} is not supported")
    for axis, (size, (before, after)) in enumerate(zip(x.shape, sides, strict=True)):
        ends = (Span.between(before - 1, -1, -1), Span.between(size - 1, size - 1 - after, -1))
        first, last = (graph.slice(x, axis, end) for end in ends)
        x = graph.concat([first, x, last], axis)
    return x


@reads("DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
def _shuffle_pixels(node: Operator, graph: Builder) -> Tensor:
    x, side = node.raw(0), node.get("BlockSize")
    n, h, w, c = x.shape
    if node.kind == "DEPTH_TO_SPACE":
        apart, shape = (n, h, w, side, side, c // side**2), (n, h * side, w * side, c // side**2)
    else:
        apart, shape = (n, h // side, side, w // side, side, c), (n, h // side, w // side, c * side**2)
    return graph.reshape(graph.transpose(graph.reshape(x, apart), (0, 1, 3, 2, 4, 5)), shape)


def _blocks_first(count: int) -> tuple[int, ...]:
    """The order that takes [N, H, block, W, block, C] to [block, block, N, H, W, C], for so many spatial axes."""
    return (*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), 2 * count + 1)


@reads("SPACE_TO_BATCH_ND", static=(1, 2))
def _space_to_batch(node: Operator, graph: Builder) -> Tensor:
    block = node.numbers(1)
    x = _padded(graph, node.raw(0), [(0, 0), *_pairs(node.numbers(2)), (0, 0)], "constant", _zero(node))
    n, *sizes, c = x.shape
    pairs = [(size // side, side) for size, side in zip(sizes, block, strict=True)]
    moved = graph.transpose(
        graph.reshape(x, (n, *(one for pair in pairs for one in pair), c)), _blocks_first(len(block))
    )
    return graph.reshape(moved, (n * math.prod(block), *(size for size, _ in pairs), c))


@reads("BATCH_TO_SPACE_ND", static=(1, 2))
def _batch_to_space(node: Operator, graph: Builder) -> Tensor:
    x, block = node.raw(0), node.numbers(1)
    n, (*sizes, c) = x.shape[0] // math.prod(block), x.shape[1:]
    moved = graph.transpose(graph.reshape(x, (*block, n, *sizes, c)), inverse(_blocks_first(len(block))))
    x = graph.reshape(moved, (n, *(size * side for size, side in zip(sizes, block, strict=True)), c))
    for axis, (before, after) in enumerate(_pairs(node.numbers(2)), 1):
        x = graph.slice(x, axis, Span(before, x.shape[axis] - before - after))
    return x
