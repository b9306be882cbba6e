"""What a stage tells the later ones about its tensors, in terms of the model's sizes and of those that it finds."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tuner.plan.expressions import Expression, Integer

SIZES, FLOAT_SIZES = "(sizes)", "(float sizes)"
"""Outputs of a stage. The first has each of its `found` as int64, with -1 for a float that is no size."""


class Carried(NamedTuple):
    """A tensor between stages."""

    shape: tuple[Integer, ...]
    dtype: str
    values: tuple[Any, ...] | None = None
    """Its elements, if it has been read back. They are numbers, or expressions of the sizes."""
    counted: tuple[int, Integer] | None = None
    """For a `Padded` one: the axis and the count."""
    is_view: bool = False
    """An input with strides of its own, whose shape is plain."""

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def numbers(self) -> tuple[Any, ...]:
        return (*self.shape, *(self.values or ()), *(self.counted or ())[1:])

    @property
    def form(self) -> object:
        """Equal for two that differ only in their `numbers`."""
        return self.rank, self.dtype, self.values and len(self.values), self.counted and self.counted[0]

    @property
    def dimensions(self) -> list[str]:
        return [name for x in self.numbers if isinstance(x, Expression) for name in sorted(x.dimensions)]

    def with_numbers(self, numbers: Sequence[Any]) -> "Carried":
        rank, values, counted = self.rank, self.values, self.counted
        return self._replace(
            shape=tuple(numbers[:rank]),
            values=values and tuple(numbers[rank : rank + len(values)]),
            counted=counted and (counted[0], numbers[-1]),
        )

    def mapped(self, function: Callable[[Expression], Any]) -> "Carried":
        return self.with_numbers([function(x) if isinstance(x, Expression) else x for x in self.numbers])


class Handover:
    """Of one plan. It is no dataclass, so that giving a plan its sizes leaves these expressions as they are.

    Args:
        tensors: Those of a branch that is not taken are absent.
        found: The names of the sizes that are read back, in the order of `SIZES`.
        floats: Those of them that are floats, in the order of `FLOAT_SIZES`.
        limits: The greatest value of each that has one.
        derived: Further sizes, which follow from the others.
    """

    def __init__(
        self,
        tensors: Mapping[str, Carried],
        found: Sequence[str],
        floats: Sequence[str],
        limits: Mapping[str, Integer],
        derived: Mapping[str, Integer],
    ) -> None:
        self.tensors, self.found, self.floats, self.limits, self.derived = tensors, found, floats, limits, derived
