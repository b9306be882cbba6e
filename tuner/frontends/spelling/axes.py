"""Reductions, running sums and local response normalisation."""

import math
from collections.abc import Iterable

import numpy as np

from tuner.graph.builder import Builder
from tuner.graph.nodes.axes import Reduce, Scan
from tuner.graph.nodes.images import Pool, Window
from tuner.graph.nodes.node import require
from tuner.graph.nodes.views import Span
from tuner.graph.tensor import Tensor, constant
from tuner.ops.views.axes import axis_number

_OF_NOTHING = {"prod": 1, "max": -np.inf, "min": np.inf, "log_sum": -np.inf, "log_sum_exp": -np.inf, "mean": np.nan}
_OF_ONE = {"l1": "abs", "l2": "abs", "sum_square": "square", "log_sum": "log"}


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


def running_sums(graph: Builder, x: Tensor, axis: int, *, exclusive: bool = False, reverse: bool = False) -> Tensor:
    require(x.dtype != "bool", "truth values have no sums")
    order = Span.between(x.shape[axis] - 1, -1, -1) if reverse else Span(0, x.shape[axis])
    return graph.slice(graph.add(Scan((graph.slice(x, axis, order),), axis, bool(exclusive))), axis, order)


def local_response(graph: Builder, x: Tensor, size: int, alpha: float, beta: float, bias: float) -> Tensor:
    """Alpha goes in before the squares, which keeps them in range in a session of float16."""
    x, dtype = graph.cast(x, "float32"), x.dtype
    scaled = graph.apply("mul", x, math.sqrt(alpha))
    squares = graph.reshape(graph.apply("square", scaled), (x.shape[0], 1, x.shape[1], math.prod(x.shape[2:])))
    window = Window((size, 1), (1, 1), (1, 1), ((size - 1) // 2, size // 2, 0, 0))
    means = graph.reshape(graph.add(Pool((squares,), "average", window, count_padding=True)), x.shape)
    base = graph.apply("add", means, bias)
    return graph.cast(graph.apply("div", x, graph.apply("pow", base, beta)), dtype)
