"""Reductions, running sums and local response normalisation."""

import math
from collections.abc import Iterable

import numpy as np

from tuner.graph.builder import Builder
from tuner.graph.nodes.axes import Pad, Reduce
from tuner.graph.nodes.images import Pool, Window
from tuner.graph.nodes.views import Span
from tuner.graph.tensor import Tensor, constant
from tuner.ops.views.axes import axis_number

_OF_NOTHING = {"prod": 1, "max": -np.inf, "min": np.inf, "log_sum": -np.inf, "log_sum_exp": -np.inf, "mean": np.nan}
_OF_ONE = {"l1": "abs", "l2": "abs", "sum_square": "square", "log_sum": "log"}
_MAX_TERMS = 2**20
"""Up to which running sums are one reduction of a triangle of terms. Past it each launch doubles their reach."""


def reduced(graph: Builder, reduction: str, x: Tensor, axes: Iterable[int], *, keep: bool = True) -> Tensor:
    node = Reduce((x,), reduction, tuple(sorted({axis_number(axis, x.rank) for axis in axes})))
    shape, dtype = node.result()
    if not x.size:
        start = constant(_OF_NOTHING.get(reduction, 0), "float32")
        result = graph.expand(graph.apply("greater", start, 0) if dtype == "bool" else graph.cast(start, dtype), shape)
    elif not node.axes:
        result = graph.apply(_OF_ONE[reduction], x) if reduction in _OF_ONE else x
    else:
        result = graph.add(node)
    return graph.reshape(result, (size for axis, size in enumerate(shape) if keep or axis not in node.axes))


def _shifted(graph: Builder, lines: Tensor, by: int) -> Tensor:
    """Along the second of three axes, with zeros coming in."""
    return graph.slice(graph.add(Pad((lines,), ((0, 0), (by, 0), (0, 0)))), 1, Span(0, lines.shape[1]))


def running_sums(graph: Builder, x: Tensor, axis: int, *, exclusive: bool, reverse: bool) -> Tensor:
    outer, length, inner = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
    order = Span.between(length - 1, -1, -1) if reverse else Span(0, length)
    lines = graph.slice(graph.reshape(x, (outer, length, inner)), 1, order)
    if x.size * length <= _MAX_TERMS:
        terms, places = (graph.along(graph.positions(length), axis, 3) for axis in (1, 0))
        counts = graph.apply("less" if exclusive else "less_equal", terms, places)
        terms = graph.apply("where", counts, graph.reshape(lines, (outer, 1, length, inner)), 0)
        sums = reduced(graph, "sum", terms, [2], keep=False)
    else:
        sums = _shifted(graph, lines, 1) if exclusive else lines
        for power in range((length - 1).bit_length()):
            sums = graph.apply("add", sums, _shifted(graph, sums, 1 << power))
    return graph.reshape(graph.slice(sums, 1, order), x.shape)


def local_response(graph: Builder, x: Tensor, size: int, alpha: float, beta: float, bias: float) -> Tensor:
    """Alpha goes in before the squares, which keeps them in range in a session of float16."""
    x, dtype = graph.cast(x, "float32"), x.dtype
    scaled = graph.apply("mul", x, math.sqrt(alpha))
    squares = graph.reshape(graph.apply("square", scaled), (x.shape[0], 1, x.shape[1], math.prod(x.shape[2:])))
    window = Window((size, 1), (1, 1), (1, 1), ((size - 1) // 2, size // 2, 0, 0))
    means = graph.reshape(graph.add(Pool((squares,), "average", window, count_padding=True)), x.shape)
    base = graph.apply("add", means, bias)
    return graph.cast(graph.apply("div", x, graph.apply("pow", base, beta)), dtype)
