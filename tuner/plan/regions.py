"""The sizes that a plan serves, and how a few plans come to serve every size of some ranges."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, TypeVar

import numpy as np

from tuner.errors import InputError
from tuner.plan.expressions import Dims, Expression, Integer, Ranges, add, bounds, compiled, dimension, subtract

T = TypeVar("T")
Relation = Literal["==", "!=", ">="]

_AT_ONCE = 1 << 16
"""Sizes that are tried as one array. A larger box is halved."""
_MOST_BOXES = 4096
_ARRAY_FUNCTIONS = {
    "min": np.minimum,
    "max": np.maximum,
    "bit_length": np.frompyfunc(lambda n: int(n).bit_length(), 1, 1),
}


@dataclass(frozen=True)
class Condition:
    """That the expression stands in this relation to 0."""

    expression: Integer
    relation: Relation

    def holds(self, value: Any) -> Any:
        """With this value of the expression, or with each of an array."""
        return value >= 0 if self.relation == ">=" else (value == 0) == (self.relation == "==")

    @property
    def negated(self) -> "Condition":
        if self.relation == ">=":
            return Condition(subtract(-1, self.expression), ">=")
        return Condition(self.expression, "!=" if self.relation == "==" else "==")

    @property
    def dimensions(self) -> frozenset[str]:
        return self.expression.dimensions if isinstance(self.expression, Expression) else frozenset()

    def decided(self, ranges: Ranges) -> bool | None:
        """Whether it holds, where the bounds show that to be the same throughout the ranges."""
        low, high = bounds(self.expression, ranges)
        if low == high or low > 0 or high < 0 or (low == 0 and self.relation == ">="):
            return bool(self.holds(low))
        return None

    def narrowed(self, ranges: Ranges) -> Ranges:
        """Without the ends of each range where it cannot hold."""
        for name in sorted(self.dimensions):
            for end in (0, 1):
                near, far = ranges[name][end], ranges[name][1 - end]
                direction = 1 - 2 * end
                step = 1
                while step and near != far:  # gallops, as most conditions take nothing off
                    step = min(step, abs(far - near))
                    last = near + direction * (step - 1)
                    fails = self.decided({**ranges, name: (min(near, last), max(near, last))}) is False
                    near, step = (last + direction, 2 * step) if fails else (near, step // 2)
                ranges = {**ranges, name: (min(near, far), max(near, far))}
        return ranges


@dataclass(frozen=True)
class Region:
    """The sizes that lie in the ranges and meet all the conditions."""

    ranges: Ranges = field(hash=False)
    conditions: tuple[Condition, ...]
    example: Dims = field(compare=False)
    """One of them."""

    @cached_property
    def _values(self) -> Callable[[Dims], list[int]]:
        return compiled(condition.expression for condition in self.conditions)

    def __contains__(self, dims: Dims) -> bool:
        in_ranges = all(low <= dims[name] <= high for name, (low, high) in self.ranges.items())
        return in_ranges and all(map(Condition.holds, self.conditions, self._values(dims)))

    def __reduce__(self) -> tuple[Any, ...]:
        return Region, (self.ranges, self.conditions, self.example)

    def limits(self) -> Iterable[Condition]:
        """Its ranges as conditions, and then the others."""
        for name, (low, high) in self.ranges.items():
            yield Condition(add(dimension(name), -low), ">=")
            yield Condition(subtract(high, dimension(name)), ">=")
        yield from self.conditions


def _greatest_in_box(ranges: Ranges, conditions: Sequence[Condition], names: Sequence[str]) -> Dims | None:
    """Tries every size of these dimensions."""
    fits = all(max(map(abs, bounds(condition.expression, ranges))) < 2**48 for condition in conditions)
    axes = [np.arange(ranges[name][1], ranges[name][0] - 1, -1).astype(np.int64 if fits else object) for name in names]
    values = compiled((c.expression for c in conditions), _ARRAY_FUNCTIONS)(
        dict(zip(names, np.ix_(*axes), strict=True))
    )
    meets = np.ones([len(axis) for axis in axes], bool)
    for condition, value in zip(conditions, values, strict=True):
        meets &= condition.holds(value)
    place = np.unravel_index(meets.argmax(), meets.shape)
    return {name: int(axis[at]) for name, axis, at in zip(names, axes, place, strict=True)} if meets.any() else None


def _search(ranges: Ranges, conditions: Sequence[Condition]) -> Dims | None:
    """Branch and bound, the larger sizes first. It gives the dimensions that the conditions name."""
    boxes, named = [ranges], frozenset[str]().union(*(condition.dimensions for condition in conditions))
    for _ in range(_MOST_BOXES):
        if not boxes:
            return None
        box = boxes.pop()
        for condition in conditions:
            box = condition.narrowed(box)
        if any(condition.decided(box) is False for condition in conditions):
            continue
        undecided = [condition for condition in conditions if condition.decided(box) is None]
        names = sorted({name for condition in undecided for name in condition.dimensions})
        counts = {name: box[name][1] - box[name][0] + 1 for name in names}
        if math.prod(counts.values()) > _AT_ONCE:
            low, high = box[longest := max(names, key=counts.__getitem__)]
            boxes += {**box, longest: (low, (low + high) // 2)}, {**box, longest: ((low + high) // 2 + 1, high)}
        elif (found := _greatest_in_box(box, undecided, names) if names else {}) is not None:
            return {**{name: box[name][1] for name in named}, **found}
    raise InputError(f"the ranges of {', '.join(sorted(named))} are too wide to plan for together: narrow one of them")


def find_size(ranges: Ranges, conditions: Iterable[Condition]) -> Dims | None:
    """A large size that meets the conditions. None proves that the ranges have none."""
    distinct = dict.fromkeys(conditions)
    if any(condition.negated in distinct for condition in distinct):
        return None
    groups: dict[frozenset[str], list[Condition]] = {}  # no two share a dimension, so each is solved alone
    for condition in distinct:
        linked = [names for names in groups if names & condition.dimensions or names == condition.dimensions]
        others = [other for names in linked for other in groups.pop(names)]
        groups[condition.dimensions.union(*linked)] = [*others, condition]
    size = {name: high for name, (_, high) in ranges.items()}
    for group in groups.values():
        if (found := _search(ranges, group)) is None:
            return None
        size.update(found)
    return size


def cover(ranges: Ranges, make: Callable[[Dims], tuple[Region, T]], most: int = 256) -> list[tuple[Region, T]]:
    """Calls `make` with sizes that no region so far has, until every size of the ranges is in one. They may overlap.

    What a region leaves of a part of the ranges is a new part for each of its conditions: where that one is the first
    to fail. A part is dropped only once it is proved empty.
    """
    made: list[tuple[Region, T]] = []
    parts: list[tuple[Condition, ...]] = [()]
    while parts:
        part = parts.pop()
        if (size := find_size(ranges, part)) is None:
            continue
        if not (region := next((region for region, _ in made if size in region), None)):
            if len(made) == most:
                raise InputError(f"the ranges of {', '.join(ranges)} need more than {most} plans: narrow them")
            made.append(make(size))
            region = made[-1][0]
            assert size in region
        limits = [limit for limit in region.limits() if limit not in part and not limit.decided(ranges)]
        parts += [(*part, *limits[:number], limit.negated) for number, limit in enumerate(limits)][::-1]
    return made
