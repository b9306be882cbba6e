"""The end of a last round: the model is verified and timed with its short steps in persistent launches."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice

import numpy as np

from tuner.device.capabilities import Capabilities
from tuner.device.crews import crew_threads
from tuner.graph.layout import Schedule, Step
from tuner.graph.persistent import SHORT, phase_configs
from tuner.measure.models import DeviceModel
from tuner.ops.core.choosing.launch_count import launch_cost
from tuner.ops.core.config import Config
from tuner.ops.core.context import CallKey, context_of
from tuner.ops.core.estimates.cost import launch_time
from tuner.ops.core.family import estimate
from tuner.table.entry import Entry, Phase
from tuner.table.lookup import Lookup

Phases = Mapping[CallKey, Phase]

_LEAST_GAIN = 0.04
"""Of the model's time, if the launches that are saved cost nothing else."""
_FEWEST_STEPS = 8
_BUILD_SECONDS = {"gpu": 0.7, "cpu": 1.0}
"""For each distinct step of a persistent launch."""
_ROUNDING = {2: 1e-2, 4: 1e-3}
"""By the bytes of the narrowest floats: the difference, as a part of the largest value, that is taken as rounding."""


def key_of(step: Step) -> CallKey:
    return CallKey(step.call.problem, context_of(step.call))


def build_seconds(steps: int, device: Capabilities) -> float:
    return steps * _BUILD_SECONDS[device.kind]


def _cost(device: Capabilities) -> float:
    return max(launch_cost(device), launch_time(device))


def may_pay(steps: int, time_us: float, device: Capabilities) -> bool:
    """To join so many steps of a model that takes this long."""
    return device.group_waits and steps >= _FEWEST_STEPS and steps * _cost(device) >= _LEAST_GAIN * time_us


def launches_prevail(steps: int, time_us: float, device: Capabilities) -> bool:
    """Whether they take a third of a model's time on a CPU. A GPU joins such a model's steps without a last round."""
    return device.kind == "cpu" and 3 * steps * _cost(device) >= time_us


def _short_phase(step: Step, entry: Entry, lookup: Lookup, device: Capabilities, threads: int) -> Phase | None:
    """With the fastest config that can be one, unless that loses more than its launch costs."""
    cost, problem, timed = _cost(device), entry.problem, dict(entry.timed)
    if device.kind == "gpu" and entry.time_us > SHORT * cost:
        return None

    def time_of(config: Config) -> float:
        guess = entry.time_us * max(1, estimate(config, problem, device) / estimate(entry.config, problem, device))
        return timed.get(config, guess)

    config = next(phase_configs(step.call, entry.config, lookup, device, threads), None)
    return Phase(config, threads) if config and time_of(config) <= entry.time_us + cost else None


def ways_to_join(
    schedule: Schedule, entries: Mapping[CallKey, Entry], lookup: Lookup, device: Capabilities, time_us: float
) -> Iterator[Phases]:
    """For the calls that have these entries. `time_us` is the model's with separate launches."""
    steps = {key: step for step in schedule.steps if (key := key_of(step)) in entries}
    if not device.group_waits:
        return
    if schedule.is_persistent:
        threads = crew_threads(device)[0]
        own = {
            key: phase_configs(step.call, entries[key].config, lookup, device, threads) for key, step in steps.items()
        }
        firsts = {key: [*islice(configs, 2)] for key, configs in own.items()}
        rivals = {key: [c for c in own if c.family == own[0].family] for key, own in firsts.items() if own}
        for place in (0, -1)[: 2 if device.kind == "gpu" else 1]:
            yield {key: Phase(configs[place], threads) for key, configs in rivals.items()}
        return
    for threads in crew_threads(device):
        found = {key: _short_phase(step, entries[key], lookup, device, threads) for key, step in steps.items()}
        count = sum(bool(found.get(key_of(step))) for step in schedule.steps)
        if may_pay(count, time_us, device):
            yield {key: phase for key, phase in found.items() if phase}


def with_phases(entries: Mapping[CallKey, Entry], phases: Phases) -> list[Entry]:
    """Each of the others then says that its call is a launch of its own."""
    return [replace(entry, phase=phases.get(key, Phase(entry.config, 0))) for key, entry in entries.items()]


def runs_are_right(model: DeviceModel) -> bool:
    """Whether its persistent launches give what their steps do when each is launched by itself."""
    sizes = {view.itemsize for step in model.plan.steps for view in step.call.tensors.values() if view.element.is_float}
    allowed, joined = _ROUNDING[min(sizes, default=4)], model.unchecked_outputs()
    for name, apart in model.unchecked_outputs(step_by_step=True).items():
        wanted, got = apart.astype(np.float64), joined[name].astype(np.float64)
        largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0) * model.plan.outputs[name].element.is_float
        if not np.allclose(got, wanted, rtol=0, atol=allowed * largest, equal_nan=True):
            return False
    return True
