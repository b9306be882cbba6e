"""The combinations of values that meet the constraints. Parameters join one by one, and each constraint prunes as
soon as its last one has, so most of a constrained space is never made."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.ops.config import Setting
from tuner.ops.custom.columns import holds
from tuner.ops.custom.expression import Expression

MAX_EXAMINED = 1 << 24
"""Combinations in one step. Beyond it a random part of them is followed."""
_SAMPLE = 1 << 21
_CHUNK = 1 << 18

Values = Mapping[str, Sequence[Setting]]


@dataclass(frozen=True)
class Combinations:
    values: Values
    positions: Mapping[str, NDArray[Any]]
    """For each parameter, where the value of each combination stands among its values."""
    count: int
    sampled: bool
    doubtful: Sequence[Expression]
    """The constraints that each combination has still to be tested against."""

    def __iter__(self) -> Iterator[dict[str, Setting]]:
        """In the order of nested loops, with the first parameter outermost."""
        order = np.lexsort([np.arange(self.count), *(self.positions[name] for name in reversed(list(self.values)))])
        columns = [
            map(values.__getitem__, self.positions[name][order].tolist()) for name, values in self.values.items()
        ]
        for _, *row in zip(range(self.count), *columns, strict=True):
            yield dict(zip(self.values, row, strict=True))


def _column(values: Sequence[Setting]) -> NDArray[Any]:
    mixed = len({isinstance(value, str) for value in values}) > 1
    return np.array(values, object if mixed else None)


def _joining_order(values: Values, constraints: Sequence[Expression]) -> list[str]:
    """Always the parameters of the constraint that lacks the fewest, and last those that no constraint names."""
    order: list[str] = []
    while lacking := [names for each in constraints if (names := each.names & values.keys() - set(order))]:
        order += min((len(names), sorted(names)) for names in lacking)[1]
    return order + [name for name in values if name not in order]


def combinations(
    values: Values, constraints: Sequence[Expression], sizes: Mapping[str, int], limit: int
) -> Combinations:
    """At most `limit` of them. A sample is the same each time, so that a rerun finds its trials in it."""
    rng = np.random.default_rng(0)
    columns = {name: _column(listed) for name, listed in values.items()}
    positions: dict[str, NDArray[Any]] = {}
    waiting, doubtful = list(constraints), set[Expression]()
    count, sampled = 1, False
    for name in _joining_order(values, constraints):
        width = len(values[name])
        due = [each for each in waiting if each.names <= {name, *positions, *sizes}]
        waiting = [each for each in waiting if each not in due]
        # A pair is a combination so far and a value of this parameter, as one number.
        if count * width <= (_SAMPLE if sampled else MAX_EXAMINED):
            pairs = np.arange(count * width)
        else:
            pairs, sampled = np.sort(rng.integers(count * width, size=_SAMPLE)), True
            pairs = pairs[np.diff(pairs, prepend=-1) > 0]
        for constraint in due:
            kept = np.empty(len(pairs), bool)
            for start in range(0, len(pairs), _CHUNK):
                rows, own = np.divmod(pairs[start : start + _CHUNK], width)
                named = constraint.names & values.keys()
                given = {each: columns[each][own if each == name else positions[each][rows]] for each in named}
                kept[start : start + _CHUNK], certain = holds(constraint, {**sizes, **given}, len(rows))
                doubtful.update(() if certain else [constraint])
            pairs = pairs[kept]
        if not waiting and len(pairs) > limit:
            pairs, sampled = rng.choice(pairs, limit, replace=False), True
        rows, own = np.divmod(pairs, width)
        positions = {each: held[rows] for each, held in positions.items()} | {
            name: own.astype(np.min_scalar_type(width))
        }
        count = len(pairs)
    return Combinations(values, positions, count, sampled, [c for c in constraints if c in doubtful or c in waiting])
