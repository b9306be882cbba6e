"""A model whose sizes have ranges, as tuning sees it: its calls at any size."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from tuner.ops.core.context import CallKey
from tuner.plan.expressions import Dims, Ranges
from tuner.plan.ladder import first_sizes, rungs, volume

Calls = Mapping[tuple[str, int], CallKey]
"""By each step's name and how many steps had that name before it, which tell the same step at another size."""


@dataclass(frozen=True)
class ModelRange:
    ranges: Ranges
    read: Callable[[Dims], Calls]
    """Gives none where the model cannot run at that size."""
    precision: str = "default"
    _read: dict[tuple[int, ...], Calls] = field(default_factory=dict)

    def calls(self, size: Dims) -> Calls:
        if (key := tuple(size.values())) not in self._read:
            self._read[key] = self.read(size)
        return {
            step: call if call.problem.is_strict else replace(call, problem=call.problem.with_precision(self.precision))
            for step, call in self._read[key].items()
        }

    def emphasis(self) -> dict[CallKey, float]:
        """For the calls read so far. A small size takes little time, but its speed matters to whoever has it."""
        largest = volume(rungs(self.ranges)[-1])
        sizes = sorted((dict(zip(self.ranges, size, strict=True)) for size in self._read), key=volume)
        return {key: (largest / volume(size)) ** (1 / 3) for size in sizes for key in self.calls(size).values()}

    def first_sizes(self) -> list[Dims]:
        """Rising. In the place of one at which the model cannot run comes the next at which it can."""
        ladder = rungs(self.ranges)
        found = [next(filter(self.calls, ladder[ladder.index(size) :]), None) for size in first_sizes(self.ranges)]
        return [size for size in ladder if size in found]

    def smaller_calls(self) -> list[tuple[str, CallKey]]:
        """At the first sizes but the largest, each with its step's name."""
        return [(name, key) for size in self.first_sizes()[:-1] for (name, _), key in self.calls(size).items()]
