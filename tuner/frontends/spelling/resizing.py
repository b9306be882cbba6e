"""Resizing. For symbolic sizes its tables are the first rows of constant ones, or the device computes them."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tuner.graph.builder import Builder
from tuner.graph.nodes.images import Resize
from tuner.graph.nodes.node import inverse
from tuner.graph.nodes.views import Span
from tuner.graph.tensor import Tensor, capacity, constant
from tuner.ops.core.tensor import MAX_ELEMENTS
from tuner.ops.map.expression import Expression, apply, cast
from tuner.ops.resize.taps import TIE, Taps, axis_taps
from tuner.plan.sizes import is_multiple, is_symbolic, same

Tables = tuple[Tensor, Tensor]
"""The indices and the weights of one axis."""

_SHIFTS = {"asymmetric": (0, 0), "tf_half_pixel_for_nn": (0.5, 0), "half_pixel": (0.5, 0.5)}
_SHIFTS["pytorch_half_pixel"] = _SHIFTS["half_pixel"]
"""Coordinates that follow from the scale alone: what is added before the division, and taken off after it."""


def _constants(taps: Taps) -> Tables:
    return constant(taps.indices), constant(taps.weights)


def _nearest(source: Expression, rounding: str) -> Expression:
    if rounding in ("floor", "ceil"):
        return apply(rounding, source)
    below = apply("floor", source)
    past_half = apply("sub", apply("sub", source, below), 0.5)
    rises = apply("greater", past_half, TIE if rounding == "round_prefer_floor" else -TIE)
    return apply("add", below, cast(rises, "float32"))


def _weight(distance: Expression, options: dict[str, Any]) -> Expression:
    if options["mode"] == "linear":
        return apply("sub", 1, distance)
    a = options["cubic_a"]
    near = apply("linear", apply("square", distance), apply("linear", distance, a + 2, -a - 3), 1)
    far = apply("mul", apply("linear", distance, a, -a), apply("square", apply("sub", distance, 2)))
    return apply("where", apply("less_equal", distance, 1), near, far)


def _computed_tables(graph: Builder, size: int, new_size: int, options: dict[str, Any]) -> Tables:
    """As `axis_taps` makes them, with the same roundings of the coordinates."""
    radius = {"nearest": 0, "linear": 1, "cubic": 2}[options["mode"]]

    def source(x: Expression, old: Expression, new: Expression) -> Expression:
        x, old, new = (cast(number, "float32") for number in (x, old, new))
        if options["coordinates"] == "align_corners":
            return apply("div", apply("mul", x, apply("sub", old, 1)), apply("max", apply("sub", new, 1), 1))
        before, after = _SHIFTS[options["coordinates"]]
        return apply("sub", apply("div", apply("add", x, before), apply("div", new, old)), after)

    def index(step: Expression, *numbers: Expression) -> Expression:
        place = source(*numbers)
        return apply("add", apply("floor", place), step) if radius else _nearest(place, options["nearest"])

    def weight(*numbers: Expression) -> Expression:
        return _weight(apply("abs", apply("sub", index(*numbers), source(*numbers[1:]))), options)

    steps = constant(range(1 - radius, radius + 1) or [0], "float32")
    operands = (steps, graph.along(graph.positions(new_size), 0, 2), graph.sizes(size), graph.sizes(new_size))
    indices = graph.map(lambda *numbers: apply("max", index(*numbers), 0), *operands, dtype="int32")
    return indices, graph.map(weight, *operands) if radius else graph.expand(constant(1, "float32"), indices.shape)


def axis_tables(
    graph: Builder, size: int, new_size: int, scale: float | None, options: dict[str, Any]
) -> Tables | None:
    """None where the axis stays as it is. The kernel keeps indices below the size."""
    coordinates = options["coordinates"]
    is_plain = not (options["exclude_outside"] or options["antialias"])
    if (is_symbolic(size) or is_symbolic(new_size)) and is_plain and size > 0 and new_size > 0:
        axis_taps(1, 1, **options)  # refuses unknown options
        if (
            same(size, new_size)
            and scale in (None, 1)
            and coordinates not in ("tf_half_pixel_for_nn", "tf_crop_and_resize")
        ):
            return None
        if scale is None and is_multiple(new_size, size) and not is_symbolic(new_size // size):
            scale = new_size // size
        if coordinates != "pytorch_half_pixel" or new_size > 1:
            if scale is not None and coordinates in _SHIFTS:
                whole = _constants(axis_taps(MAX_ELEMENTS, capacity(new_size), scale=scale, **options))
                indices, weights = (graph.slice(table, 0, Span(0, new_size)) for table in whole)
                return indices, weights
            if coordinates in (*_SHIFTS, "align_corners"):
                return _computed_tables(graph, size, new_size, options)
    taps = axis_taps(int(size), int(new_size), scale=scale, **options)
    return None if np.array_equal(taps.indices, np.arange(int(size))[:, None]) else _constants(taps)


def resized(graph: Builder, x: Tensor, tables: Mapping[int, Tables], fill: float = 0.0) -> Tensor:
    """`tables` has each axis that changes."""
    changes = sorted(tables.items())
    for first in range(0, len(changes), 2):  # two axes at a time, which are put last
        pair = dict(changes[first : first + 2])
        order = (*(axis for axis in range(x.rank) if axis not in pair), *pair)
        moved = graph.transpose(x, order)
        outer, (h, w) = moved.shape[: -len(pair)], (1, *moved.shape[-len(pair) :])[-2:]
        indices, weights = zip(*(_constants(axis_taps(1, 1)), *pair.values())[-2:], strict=True)
        weighted = any(table.shape[1] > 1 for table in indices)
        image = graph.reshape(moved, (math.prod(outer[:-1]), math.prod(outer[-1:]), h, w))
        result = graph.add(Resize((image, *indices, *weights * weighted), fill))
        x = graph.transpose(graph.reshape(result, (*outer, *result.shape[-len(pair) :])), inverse(order))
    return x
