"""Benchmarking a whole model with a table and with the defaults."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from tuner.check.costs import StepCost
from tuner.device.backend import Backend
from tuner.device.capabilities import Capabilities
from tuner.graph.choices import is_timed
from tuner.graph.joining import ModelPlan
from tuner.graph.layout import Schedule
from tuner.graph.tensor import Array
from tuner.measure.clocks.races import Race, pooled, wants_another
from tuner.measure.clocks.timing import Clock, Run, events_keep_time
from tuner.measure.peaks import Peaks, device_peaks
from tuner.measure.work import work_of
from tuner.table.lookup import Lookup
from tuner.table.models import ModelTimes
from tuner.table.table import identity
from tuner.tuning.models.model_loading import ModelLoader


@dataclass(frozen=True)
class Benchmark:
    device: Capabilities
    plan: ModelPlan
    times: ModelTimes
    costs: list[StepCost]
    """Each step alone, with warm caches."""
    peaks: Peaks
    outputs: Mapping[str, Array]

    def to_json(self) -> dict[str, Any]:
        steps = [
            {
                **{"name": step.name, "problem": step.problem.to_json(), "source": step.choice.source},
                **{"config": dict(step.choice.config), "launches": len(step.plan.steps), "time_us": cost.time_us},
                **{"floor_us": self.peaks.floor_us(cost.work), "timed": cost.timed},
            }
            for step, cost in zip(self.plan.steps, self.costs, strict=True)
        ]
        rates = {str(arithmetic): rate / 1e3 for arithmetic, rate in self.peaks.rates.items()}
        return {
            "device": identity(self.device),
            **asdict(self.times),
            "peaks": {"gflops": rates, "gbytes_per_s": self.peaks.bandwidth / 1e3},
            "launches": self.plan.launches,
            "steps": steps,
        }


def _raced(clock: Clock, runs: Sequence[Run]) -> Race:
    races, began = list[Race](), time.monotonic()
    while wants_another(races, time.monotonic() - began):
        timings = clock.race(runs)
        races.append((timings[0], timings[-1]))
    return pooled(races)


def benchmark(
    schedule: Schedule, inputs: Mapping[str, Array], lookup: Lookup, backend: Backend, threads: int | None = None
) -> Benchmark:
    """The timings are interleaved, so that a drifting clock affects both alike. `threads` build the programs."""
    device = backend.describe()
    loader = ModelLoader(schedule, inputs, backend, threads)
    tuned = loader.load(lookup)
    plan, models = tuned.plan, list(dict.fromkeys((tuned, loader.load(loader.defaults, tuned))))
    outputs = [model.outputs() for model in models]
    clock = Clock(backend)
    clock.host_clock = clock.host_clock or not events_keep_time(backend)
    own, usual = _raced(clock, [model.whole for model in models])
    costs = []
    for step, planned, timing in zip(loader.schedules[tuned].steps, plan.steps, tuned.step_timings(clock), strict=True):
        config, source = planned.choice.config, planned.choice.source
        timed = is_timed(step.call, config, lookup, device)
        costs.append(StepCost(step, config, source, work_of(step.call, config), timing.time_us, timed=timed))
    del tuned, models  # measuring the peaks needs memory too
    peaks = device_peaks(backend, clock, costs)
    times = ModelTimes(own.time_us, usual.time_us, own.spread, peaks.floor_us(*(cost.work for cost in costs)))
    return Benchmark(device, plan, times, costs, peaks, outputs[0])
