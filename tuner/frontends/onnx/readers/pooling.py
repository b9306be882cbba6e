"""Pooling, and what needs the places that a window visits: a maximum's index, unpooling and folding."""

import math
from collections.abc import Sequence
from functools import partial, reduce

from tuner.frontends.onnx.readers.images import WindowAxis, as_image, given_axes, shaped_like, window_axes, window_of
from tuner.frontends.onnx.reading import OnnxNode, reads
from tuner.frontends.spelling.axes import reduced
from tuner.frontends.spelling.selection import picked
from tuner.graph.builder import Builder
from tuner.graph.nodes.images import Pool
from tuner.graph.nodes.indexing import Scatter
from tuner.graph.nodes.node import require
from tuner.graph.nodes.views import Span
from tuner.graph.tensor import Shape, Tensor, constant


@reads("MaxPool", "AveragePool", "LpPool")
def _pool(node: OnnxNode, graph: Builder) -> list[Tensor]:
    x, pooling = node[0], {"MaxPool": "max", "AveragePool": "average", "LpPool": "l2"}[node.op]
    if node.op == "LpPool" and (p := node.get("p", 2)) != 2:  # the square of this norm is the sum of the powers
        roots = _pooled(node, graph, graph.apply("pow", graph.apply("abs", graph.cast(x, "float32")), p / 2), pooling)
        return [graph.cast(graph.apply("pow", roots, 2 / p), x.dtype)]
    pooled = _pooled(node, graph, x, pooling)
    return [pooled, _places_of_maxima(node, graph, pooled)] if node.outputs > 1 else [pooled]


def _pooled(node: OnnxNode, graph: Builder, x: Tensor, pooling: str) -> Tensor:
    axes = window_axes(node, node.get("kernel_shape"))
    options = (bool(node.get("ceil_mode")), bool(node.get("count_include_pad")))
    if len(axes) <= 2:
        return shaped_like(graph, graph.add(Pool((as_image(graph, x),), pooling, window_of(axes), *options)), x)
    for place, axis in enumerate(axes, start=2):  # every one of these poolings can be done an axis at a time
        before, size, after = x.shape[:place], x.shape[place], x.shape[place + 1 :]
        lines = graph.reshape(x, (1, math.prod(before), size, math.prod(after)))
        pooled = graph.add(Pool((lines,), pooling, window_of([axis, WindowAxis()]), *options))
        x = graph.reshape(pooled, (*before, pooled.shape[2], *after))
    return x


def window_places(graph: Builder, axes: Sequence[WindowAxis], counts: Shape) -> list[Tensor]:
    """On each axis of the image, of each tap at each of `counts` positions. They broadcast to [*taps, *positions]."""
    rank = 2 * len(axes)

    def steps(count: int, step: int, number: int) -> Tensor:
        return graph.along(graph.apply("mul", graph.positions(count), step), number, rank)

    return [
        graph.apply(
            "sub",
            graph.apply("add", steps(axis.size, axis.dilation, n), steps(count, axis.stride, len(axes) + n)),
            axis.before,
        )
        for n, (axis, count) in enumerate(zip(axes, counts, strict=True))
    ]


def _merged(graph: Builder, places: Sequence[Tensor], sizes: Shape) -> Tensor:
    """In row-major order."""
    terms = (graph.apply("mul", place, math.prod(sizes[n + 1 :])) for n, place in enumerate(places))
    return reduce(partial(graph.apply, "add"), terms)


def _inside(graph: Builder, places: Sequence[Tensor], sizes: Shape) -> Tensor:
    each = (
        graph.apply("equal", graph.apply("clip", place, 0, size - 1), place)
        for place, size in zip(places, sizes, strict=True)
    )
    return reduce(partial(graph.apply, "and"), each)


def _places_of_maxima(node: OnnxNode, graph: Builder, pooled: Tensor) -> Tensor:
    """In the whole input, of the first maximum in each window."""
    x, sizes = node[0], node[0].shape[2:]
    planes, positions = math.prod(x.shape[:2]), math.prod(pooled.shape[2:])
    places = window_places(graph, window_axes(node, node.get("kernel_shape")), pooled.shape[2:])
    inside, flat = _inside(graph, places, sizes), _merged(graph, places, sizes)
    named = _merged(graph, places[::-1], sizes[::-1]) if node.choice("storage_order", 0, 1) else flat
    inside, flat, named = (graph.reshape(y, (flat.size // positions, positions)) for y in (inside, flat, named))
    taps = picked(graph, graph.reshape(x, (planes, math.prod(sizes))), graph.apply("where", inside, flat, 0), 1)
    is_best = graph.apply("not", graph.apply("less", taps, graph.reshape(pooled, (planes, 1, positions))))
    first = reduced(graph, "argmax", graph.cast(graph.apply("and", is_best, inside), "uint8"), [1], keep=False)
    starts = graph.along(graph.apply("mul", graph.positions(planes), math.prod(sizes)), 0, 2)
    best = picked(
        graph,
        graph.expand(graph.with_rank(named, 3), (planes, *named.shape)),
        graph.reshape(first, (planes, 1, positions)),
        1,
        elements=True,
    )
    return graph.reshape(graph.apply("add", graph.reshape(best, first.shape), starts), pooled.shape)


@reads("MaxUnpool", static=(2,))
def _unpool(node: OnnxNode, graph: Builder) -> Tensor:
    """As in ONNX Runtime, an index counts in the result, also where that has a shape of its own."""
    x, axes = node[0], window_axes(node, node.get("kernel_shape"))
    own = (
        (n - 1) * axis.stride + axis.size - axis.before - axis.after for n, axis in zip(x.shape[2:], axes, strict=True)
    )
    shape = node.numbers(2) or [*x.shape[:2], *own]
    zeros = graph.expand(constant(0, x.dtype), (math.prod(shape),))
    return graph.reshape(graph.add(Scatter((zeros, *(graph.reshape(y, (x.size,)) for y in (node[1], x))), 0)), shape)


@reads("Col2Im", static=(1, 2))
def _fold(node: OnnxNode, graph: Builder) -> Tensor:
    """What falls on the padding goes to one more pixel, which is dropped."""
    x, sizes, block = node[0], tuple(node.numbers(1)), node.numbers(2)
    axes, pixels = given_axes(node, block), math.prod(sizes)
    counts = tuple(
        (n + axis.before + axis.after - axis.reach) // axis.stride + 1 for n, axis in zip(sizes, axes, strict=True)
    )
    fits = x.rank == 3 and x.shape[1] % math.prod(block) == 0 and x.shape[2] == math.prod(counts)
    require(fits, f"columns of shape {x.shape} do not fit the image and the block")
    places, channels = window_places(graph, axes, counts), x.shape[1] // math.prod(block)
    flat = graph.apply("where", _inside(graph, places, sizes), _merged(graph, places, sizes), pixels)
    zeros = graph.expand(constant(0, x.dtype), (x.shape[0], channels, pixels + 1))
    given = (graph.reshape(flat, (flat.size,)), graph.reshape(x, (x.shape[0], channels, flat.size)))
    sums = graph.add(Scatter((zeros, *given), 2, "add"))
    return graph.reshape(graph.slice(sums, 2, Span(0, pixels)), (x.shape[0], channels, *sizes))
