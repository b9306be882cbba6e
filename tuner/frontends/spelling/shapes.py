"""Ranges, and rearranging elements."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tuner.graph.builder import Builder
from tuner.graph.nodes.node import require
from tuner.graph.nodes.views import Span
from tuner.graph.tensor import Tensor, as_shape, constant
from tuner.ops.views.axes import axis_number
from tuner.plan.sizes import is_symbolic, same

_JOINED = 16


def _has_fraction(number: float) -> bool:
    return isinstance(number, float) and not number.is_integer()


def arange(graph: Builder, start: Any, limit: Any, step: Any, dtype: str) -> Tensor:
    require(step, "a range has a step of 0")
    if any(map(is_symbolic, (start, limit, step))) and not any(map(_has_fraction, (start, limit, step))):
        start, limit, step = as_shape((start, limit, step))
        places = graph.positions(Span.between(start, limit, step).count)
        places = places if same(step, 1) else graph.apply("mul", places, step)
        return graph.cast(places if same(start, 0) else graph.apply("add", places, start), dtype)
    count = Tensor("", (max(0, math.ceil((limit - start) / step)),), "int64").size
    return constant(start + step * np.arange(count), dtype)


def reshaped(graph: Builder, x: Tensor, shape: Sequence[int]) -> Tensor:
    """A size of -1 takes what is left."""
    others = -math.prod(shape)
    fits = -1 not in shape or (others > 0 and x.size % others == 0)
    require(fits, f"a tensor of shape {x.shape} cannot take the shape {tuple(shape)}")
    return graph.reshape(x, (x.size // others if size == -1 else size for size in shape))


def squeezed(graph: Builder, x: Tensor, numbers: Sequence[int]) -> Tensor:
    """Without those axes, or else without all of size 1."""
    axes = [axis_number(number, x.rank) for number in numbers]
    return graph.reshape(x, (size for axis, size in enumerate(x.shape) if (axis not in axes if axes else size != 1)))


def tiled(graph: Builder, x: Tensor, repeats: Sequence[int]) -> Tensor:
    pairs = list(zip(repeats, x.shape, strict=True))
    apart = graph.reshape(x, (part for _, size in pairs for part in (1, size)))
    return graph.reshape(graph.expand(apart, (side for pair in pairs for side in pair)), map(math.prod, pairs))


def stacked(graph: Builder, parts: Sequence[Tensor], axis: int) -> Tensor:
    """Along a new axis. Placing a part of a concatenation looks at all of its parts, so long ones are nested."""
    parts = [graph.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in parts]
    while len(parts) > 1:
        parts = [graph.concat(parts[first : first + _JOINED], axis) for first in range(0, len(parts), _JOINED)]
    return parts[0]
