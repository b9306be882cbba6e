"""Benchmarking a whole model with a table and with the defaults."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tuner.device.backend import Backend
from tuner.device.capabilities import Capabilities
from tuner.graph.joining import ModelPlan
from tuner.graph.layout import Schedule
from tuner.graph.tensor import Array
from tuner.measure.clocks.timing import Clock, events_keep_time
from tuner.measure.outcome import Timing
from tuner.table.lookup import Lookup
from tuner.table.table import identity
from tuner.tuning.model_loading import ModelLoader


@dataclass(frozen=True)
class Benchmark:
    device: Capabilities
    plan: ModelPlan
    timing: Timing
    default_timing: Timing
    step_timings: list[Timing]
    outputs: Mapping[str, Array]

    def to_json(self) -> dict[str, Any]:
        steps = [
            {
                **{"name": step.name, "problem": step.problem.to_json(), "source": step.choice.source},
                **{"config": dict(step.choice.config), "launches": len(step.plan.steps), "time_us": timing.time_us},
            }
            for step, timing in zip(self.plan.steps, self.step_timings, strict=True)
        ]
        times = {"time_us": self.timing.time_us, "default_time_us": self.default_timing.time_us}
        return {"device": identity(self.device), **times, "launches": self.plan.launches, "steps": steps}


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
    timings = clock.race([model.whole for model in models])
    return Benchmark(device, plan, timings[0], timings[-1], models[0].step_timings(clock), outputs[0])
