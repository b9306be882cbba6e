"""Which rows and columns of a product a view of its result reads."""

from collections.abc import Mapping
from typing import Any

from tuner.ops.core.tensor import TensorInfo, fold_axes
from tuner.ops.core.traversal import memory_order
from tuner.ops.post_ops.op import PAIR_AXIS
from tuner.ops.views.axes import permuted
from tuner.plan.sizes import is_multiple, is_symbolic, same

_Axis = tuple[int, ...]
"""A size, and then a stride for each view."""


def walked(view: TensorInfo) -> list[int]:
    """The axes in the order in which they lie in memory, after those of size 1."""
    return sorted(memory_order(view), key=lambda axis: not same(view.shape[axis], 1))


def columns_read(view: TensorInfo, width: int) -> range:
    """Of a dense matrix of that width. It may be more than the view reads."""
    pitch = width * view.itemsize
    within = [(size, step) for size, step in zip(view.shape, view.strides, strict=True) if not is_multiple(step, pitch)]
    first: Any = view.offset % pitch
    if is_symbolic(first) or any(is_symbolic(number) for axis in within for number in axis):
        return range(width)
    span = TensorInfo(tuple(size for size, _ in within), view.dtype, tuple(step for _, step in within), first).span
    return (
        range(span.start // view.itemsize, span.stop // view.itemsize)
        if 0 <= span.start < span.stop <= pitch
        else range(width)
    )


def by_rows_and_columns(views: Mapping[str, TensorInfo], width: int, *, pairs: bool) -> dict[str, TensorInfo] | None:
    """Views of one shape, with the five axes of a post-op. The first is of a dense matrix of that width."""
    lead = next(iter(views.values()))
    item, order = lead.itemsize, walked(lead)
    axes = fold_axes(permuted(lead, order).shape, *(permuted(view, order).strides for view in views.values()))
    unit: _Axis = (1, *[0] * len(views))
    sides = axes.pop() if pairs and axes and same(axes[-1][1], item) else unit
    rows: list[_Axis] = []
    columns: list[_Axis] = []
    for size, *steps in axes:
        if is_multiple(steps[0], width * item):
            rows.append((size, *steps))
        elif is_symbolic(steps[0]) or steps[0] < 0:
            return None
        elif not width * item % steps[0] and is_multiple(size, across := width * item // steps[0]):
            rows += [] if same(size, across) else [(size // across, *(step * across for step in steps))]
            columns.append((across, *steps))
        else:
            columns.append((size, *steps))
    if len(rows) > 2 or len(columns) > 2 or any(is_symbolic(axis[0]) for axis in (sides, *columns)):
        return None
    five = [*[unit, unit, *rows][-2:], *[unit, unit, *columns][-2:]]
    five.insert(PAIR_AXIS, sides)
    shape, *strides = zip(*five, strict=True)
    return {role: view.view(shape, own) for (role, view), own in zip(views.items(), strides, strict=True)}
