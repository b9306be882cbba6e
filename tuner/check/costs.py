"""Where a model's time goes, and how much of it the device's limits explain."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from tuner.graph.choices import fused_schedule
from tuner.graph.layout import Schedule, Step
from tuner.measure.peaks import Peaks
from tuner.measure.work import Work, work_of
from tuner.ops.core.config import Config
from tuner.ops.core.context import CallKey, context_of
from tuner.table.lookup import Lookup
from tuner.table.table import Table


@dataclass(frozen=True)
class StepCost:
    step: Step
    config: Config
    source: str
    """Of the config, as a lookup names it."""
    work: Work
    time_us: float
    default_time_us: float | None = None
    timed: bool = True
    """A trial timed the very programs that it runs."""


@dataclass(frozen=True)
class StepGroup:
    """Steps with one problem, epilogue and config. The times are those of all together."""

    costs: tuple[StepCost, ...]
    floor_us: float | None

    @property
    def first(self) -> StepCost:
        return self.costs[0]

    @property
    def time_us(self) -> float:
        return sum(cost.time_us for cost in self.costs)

    @property
    def default_time_us(self) -> float | None:
        times = [cost.default_time_us for cost in self.costs]
        return sum(filter(None, times)) if all(times) else None

    @property
    def over_floor_us(self) -> float:
        return self.time_us - (self.floor_us or 0)


def schedule_by(table: Table, schedule: Schedule) -> Schedule:
    """With the fused steps that run with this table."""
    return fused_schedule(schedule, Lookup([table], table.device), table.device)


def entry_costs(schedule: Schedule, table: Table) -> list[StepCost]:
    """Of the steps that have an entry, as their trials timed them."""
    steps = schedule_by(table, schedule).steps
    calls = ((step, CallKey(step.call.problem, context_of(step.call))) for step in steps)
    return [
        StepCost(step, entry.config, "exact", work_of(step.call, entry.config), entry.time_us, entry.default_time_us)
        for step, key in calls
        if (entry := table.get(key) or table.entries.get(key.problem))
    ]


def grouped(costs: Iterable[StepCost], peaks: Peaks | None) -> list[StepGroup]:
    """The longest first."""
    equal = defaultdict(list)
    for cost in costs:
        equal[cost.step.call.problem, cost.step.call.epilogue, cost.config, cost.source].append(cost)
    groups = (
        StepGroup(tuple(own), peaks.floor_us(*(cost.work for cost in own)) if peaks else None) for own in equal.values()
    )
    return sorted(groups, key=lambda group: -group.time_us)
