"""Constants, and the operators that only rearrange elements."""

import math
from itertools import accumulate, pairwise

from tuner.frontends.onnx.files import dtype_of
from tuner.frontends.onnx.reading import OnnxNode, read_as, reads
from tuner.frontends.spelling.indexing import gathered
from tuner.frontends.spelling.shapes import arange, reshaped, squeezed, tiled
from tuner.graph.builder import Builder
from tuner.graph.nodes.axes import Pad
from tuner.graph.nodes.indexing import Gather
from tuner.graph.nodes.node import require
from tuner.graph.nodes.views import Span
from tuner.graph.tensor import ABSENT, Tensor, as_shape, constant
from tuner.ops.core.tensor import ceil_div
from tuner.ops.views.axes import axis_number
from tuner.plan.sizes import maximum, minimum, same


@reads("Constant")
def _constant(node: OnnxNode, graph: Builder) -> Tensor:
    ((kind, value),) = node.attributes.items()
    require(kind == "value" or kind.startswith(("value_int", "value_float")), f"{kind} is not supported")
    return value if isinstance(value, Tensor) else constant(value, "int64" if "int" in kind else "float32")


@reads("ConstantOfShape", static=(0,))
def _filled(node: OnnxNode, graph: Builder) -> Tensor:
    return graph.expand(graph.reshape(node.get("value", constant(0, "float32")), ()), node.numbers(0))


@reads("Range", static=(0, 1, 2))
def _range(node: OnnxNode, graph: Builder) -> Tensor:
    (start,), (limit,), (step,) = map(node.numbers, range(3))
    return arange(graph, start, limit, step, node[0].dtype)


@reads("Shape")
def _shape(node: OnnxNode, graph: Builder) -> Tensor:
    return graph.sizes(node[0].shape[node.get("start") : node.get("end")])


@reads("Size")
def _size(node: OnnxNode, graph: Builder) -> Tensor:
    return graph.sizes(node[0].size)


@reads("Identity")
def _identity(node: OnnxNode, graph: Builder) -> Tensor:
    return node[0]


@reads("Dropout", static=(1, 2))
def _dropout(node: OnnxNode, graph: Builder) -> list[Tensor]:
    ratio = node.numbers(1, default=[0.5])
    require(not any(node.numbers(2)) or not any(ratio), "training is not supported")
    return [node[0], graph.expand(constant(True), node[0].shape)]


@reads("Reshape", static=(1,))
def _reshape(node: OnnxNode, graph: Builder) -> Tensor:
    x, keeps = node[0], not node.get("allowzero")
    shape = [x.shape[axis] if size == 0 and keeps else size for axis, size in enumerate(node.numbers(1, "shape"))]
    return reshaped(graph, x, shape)


@reads("Flatten")
def _flatten(node: OnnxNode, graph: Builder) -> Tensor:
    shape, axis = node[0].shape, node.get("axis", 1)
    return graph.reshape(node[0], (math.prod(shape[:axis]), math.prod(shape[axis:])))


@reads("Squeeze", static=(1,))
def _squeeze(node: OnnxNode, graph: Builder) -> Tensor:
    return squeezed(graph, node[0], node.numbers(1, "axes"))


@reads("Unsqueeze", static=(1,))
def _unsqueeze(node: OnnxNode, graph: Builder) -> Tensor:
    shape, axes = list(node[0].shape), node.numbers(1, "axes")
    for axis in sorted(axis_number(axis, node[0].rank + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return graph.reshape(node[0], shape)


@reads("Transpose")
def _transpose(node: OnnxNode, graph: Builder) -> Tensor:
    return graph.transpose(node[0], node.get("perm", reversed(range(node[0].rank))))


@reads("Expand", static=(1,))
def _expand(node: OnnxNode, graph: Builder) -> Tensor:
    return graph.expand(node[0], node.numbers(1))


@reads("Tile", static=(1,))
def _tile(node: OnnxNode, graph: Builder) -> Tensor:
    return tiled(graph, node[0], node.numbers(1))


@reads("Slice", static=(1, 2, 3, 4))
def _slice(node: OnnxNode, graph: Builder) -> Tensor:
    x, starts, ends = node[0], node.numbers(1, "starts"), node.numbers(2, "ends")
    axes, steps = node.numbers(3, "axes", range(len(starts))), node.numbers(4, default=[1] * len(starts))
    for start, end, axis, step in zip(starts, ends, axes, steps, strict=True):
        size = x.shape[axis]
        x = graph.slice(x, axis % x.rank, Span.sliced(size, max(start, -size), end, step))
    return x


@reads("Split", static=(1,))
def _split(node: OnnxNode, graph: Builder) -> list[Tensor]:
    axis, parts = node.axis(0), node.get("num_outputs", node.outputs)
    whole, given = node[0].shape[axis], node.numbers(1, "split")
    require(not given or sum(given) == whole, f"parts of the sizes {given[:8]} do not add up to {whole!r}")
    ends = accumulate(given or [ceil_div(whole, parts)] * node.outputs, initial=0)
    return [graph.slice(node[0], axis, Span.sliced(whole, first, end)) for first, end in pairwise(ends)]


@reads("Concat")
def _concat(node: OnnxNode, graph: Builder) -> Tensor:
    return graph.concat(node.inputs, node.axis(1))


@reads("Gather", "GatherElements")
def _gather(node: OnnxNode, graph: Builder) -> Tensor:
    x, indices = node.inputs
    return gathered(graph, Gather((x, indices), node.axis(0), node.op == "GatherElements"))


@reads("Pad", static=(1, 2, 3))
def _pad(node: OnnxNode, graph: Builder) -> Tensor:
    x, pads = node[0], node.numbers(1, "pads")
    sides, axes = [(0, 0)] * x.rank, node.numbers(3, default=range(x.rank))
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        size, kept = (
            x.shape[axis] + before + after,
            Span.between(maximum(0, -before), x.shape[axis] + minimum(0, after)),
        )
        x = graph.slice(x, axis_number(axis, x.rank), kept)
        sides[axis] = (
            (maximum(0, before), maximum(0, after)) if kept.count else (size, 0)
        )  # a crop may reach into the padding
    (fill,) = node.numbers(2) or [node.get("value", 0)]
    pad = Pad((x,), tuple(sides), node.choice("mode", "constant", "reflect", "edge", "wrap"), fill)
    shape, _ = pad.result()
    if not x.size and all(shape):
        require(pad.mode == "constant", f"an empty tensor has no elements to pad with in the mode {pad.mode}")
        return graph.expand(constant(fill, x.dtype), shape)
    return x if all(same(side, 0) for pair in sides for side in pair) else graph.add(pad)


@reads("CenterCropPad", static=(1,))
def _centred(node: OnnxNode, graph: Builder) -> Tensor:
    x, axes = node[0], node.get("axes", range(node[0].rank))
    excess = [x.shape[axis] - size for axis, size in zip(axes, node.numbers(1), strict=True)]
    before = [maximum(-surplus, 0) // 2 - maximum(surplus, 0) // 2 for surplus in excess]
    pads = graph.sizes([*before, *(-surplus - first for surplus, first in zip(excess, before, strict=True))])
    return read_as("Pad", node, graph, x, pads, ABSENT, graph.sizes([axis_number(axis, x.rank) for axis in axes]))


@reads("Trilu", static=(1,))
def _triangle(node: OnnxNode, graph: Builder) -> Tensor:
    (rows, columns), (diagonal,) = node[0].shape[-2:], node.numbers(1, default=[0])
    offsets = graph.apply("sub", graph.positions(columns), graph.along(graph.positions(rows), 0, 2))
    kept = graph.apply("greater_equal" if node.get("upper", 1) else "less_equal", offsets, diagonal)
    return graph.apply("where", kept, node[0], 0)


def _channels_first(node: OnnxNode) -> bool:
    return bool(node.choice("mode", "DCR", "CRD") == "CRD")


@reads("DepthToSpace")
def _depth_to_space(node: OnnxNode, graph: Builder) -> Tensor:
    (n, c, h, w), side, channels_first = node[0].shape, node.get("blocksize"), _channels_first(node)
    c //= side**2
    blocks = graph.reshape(node[0], (n, c, side, side, h, w) if channels_first else (n, side, side, c, h, w))
    moved = graph.transpose(blocks, (0, 1, 4, 2, 5, 3) if channels_first else (0, 3, 4, 1, 5, 2))
    return graph.reshape(moved, (n, c, h * side, w * side))


@reads("SpaceToDepth")
def _space_to_depth(node: OnnxNode, graph: Builder) -> Tensor:
    (n, c, h, w), side = node[0].shape, node.get("blocksize")
    blocks = graph.reshape(node[0], (n, c, h // side, side, w // side, side))
    moved = graph.transpose(blocks, (0, 1, 3, 5, 2, 4) if _channels_first(node) else (0, 3, 5, 1, 2, 4))
    return graph.reshape(moved, (n, c * side**2, h // side, w // side))


@reads("EyeLike")
def _eye(node: OnnxNode, graph: Builder) -> Tensor:
    (rows, columns), element = node[0].shape, node.get("dtype")
    offsets = graph.apply("sub", graph.positions(columns), graph.along(graph.positions(rows), 0, 2))
    return graph.cast(graph.apply("equal", offsets, node.get("k", 0)), dtype_of(element) if element else node[0].dtype)


@reads("OneHot", static=(1,))
def _one_hot(node: OnnxNode, graph: Builder) -> Tensor:
    """A negative index counts from the end, and one out of range sets nothing."""
    shape, (depth,) = node[0].shape, as_shape(node.numbers(1))
    require(depth > 0 and node[2].shape == (2,), "it takes a positive depth and two values")
    axis = axis_number(node.get("axis", -1), len(shape) + 1)
    indices = graph.reshape(graph.cast(node[0], "int64"), (*shape[:axis], 1, *shape[axis:]))
    indices = graph.apply("where", graph.apply("less", indices, 0), graph.apply("add", indices, depth), indices)
    is_hot = graph.apply("equal", indices, graph.along(graph.positions(depth), axis, len(shape) + 1))
    return graph.apply("where", is_hot, *(graph.slice(node[2], 0, Span(place, 1)) for place in (1, 0)))
