"""The last round: close runners-up are tried in the whole model, and its table is timed against the defaults.

One step's gain is lost in the noise of a whole model. So steps are compared one by one, each run in its place between
the others, and the whole model then has to confirm their best. A last race, which chooses nothing, gives the result.
"""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from statistics import fmean
from typing import NamedTuple

from tuner.device.backend import Backend
from tuner.device.capabilities import Capabilities
from tuner.device.crews import crew_threads
from tuner.graph.fused_steps import fusable_steps
from tuner.measure.clocks.races import LEAST_SECONDS, USUAL_RACES, pooled, spread_of, wants_another
from tuner.measure.clocks.timing import Clock, events_keep_time, summarise
from tuner.measure.models import DeviceModel
from tuner.measure.outcome import Timing
from tuner.ops.core.choosing.launch_count import launch_cost
from tuner.ops.core.config import Config
from tuner.ops.core.context import CallKey
from tuner.ops.core.family import default_config, estimate
from tuner.ops.fused.chain import SEPARATE, Chain
from tuner.table.entry import Entry
from tuner.table.lookup import Lookup
from tuner.tuning.models.model_loading import ModelLoader
from tuner.tuning.models.model_result import ModelResult
from tuner.tuning.models.phase_round import (
    Phases,
    build_seconds,
    key_of,
    launches_prevail,
    may_pay,
    runs_are_right,
    ways_to_join,
    with_phases,
)
from tuner.tuning.store import ResultStore
from tuner.tuning.winner import Policy
from tuner.workloads.workload import RunnableModel

Choices = Mapping[CallKey, Config]

_RUNNERS_UP = 2
_PASSES = (3, 9)
"""The fewest and the most times that each step is timed in place."""
_STEP = Policy(least_margin=0.02)
_MOST_RATIO = 1.02
"""Of the table's time to the defaults', with the noise added."""
_LOADED_BYTES_A_SECOND = 400e6
_SECONDS_A_STEP = 0.015
_OPENING_SECONDS = {"gpu": 2.0, "cpu": 1.0}
"""To stop the workers, open the device, and find its clock's rate."""
_RUNS = 100
_LEAST_BUILD = 0.5
"""Of the time that is set aside for a persistent launch: with so much left, it is still built."""
_MOST_RESERVED = {False: 0.3, True: 0.8}
"""Of the time, by whether launches prevail."""
_APART = Config(family=SEPARATE)


class _Part(NamedTuple):
    """A call of a loaded model."""

    key: CallKey
    config: Config
    numbers: tuple[int, ...]
    """Of its planned steps. A fused call that runs apart has several, each of which is a part too."""


def seconds_needed(model: RunnableModel, device: Capabilities, seconds: float) -> float:
    """Roughly, to open the device, load the model a few times, and run it, out of so many for this model's tuning.

    Where those allow, its steps are joined too. That gains more than a search where launches take much of its time.
    """
    problems = [step.call.problem for step in model.schedule.steps]
    times = {problem: estimate(default_config(problem, device), problem, device) for problem in set(problems)}
    loading = model.weight_bytes / _LOADED_BYTES_A_SECOND + _SECONDS_A_STEP * len(problems)
    time_us = sum(map(times.__getitem__, problems))
    needed = _OPENING_SECONDS[device.kind] + loading + _RUNS * time_us / 1e6
    joining = (build_seconds(len(times), device) + loading) * may_pay(len(problems), time_us, device)
    most = seconds * _MOST_RESERVED[bool(joining) and launches_prevail(len(problems), time_us, device)]
    ways = min(len(crew_threads(device)), max(0, most - needed) // joining) if joining else 0
    return min(most, needed + joining * ways)


class LastRound:
    """Of one model. `settled` are the calls that an earlier model has chosen for, and gains this one's."""

    def __init__(
        self, model: RunnableModel, store: ResultStore, backend: Backend, threads: int | None, settled: set[CallKey]
    ) -> None:
        self._model, self._store, self._device = model, store, backend.describe()
        self._loader = ModelLoader(model.schedule, model.inputs(), backend, threads, progress=False)
        stored = filter(None, map(store.table.get, map(key_of, model.steps)))
        self._entries = {entry.key: entry for entry in stored if not entry.narrowed}
        """Those that may change. The winner of a narrowed space is the user's wish."""
        self._open = self._entries.keys() - settled
        settled.update(self._entries)
        self._clock, self._step_clock = Clock(backend), Clock(backend)
        self._clock.host_clock = self._step_clock.host_clock = self._clock.host_clock or not events_keep_time(backend)
        self._step_clock.raised_us = None  # watching the rate would take longer than the steps

    def run(self, ends_at: float) -> ModelResult:
        """The race against the defaults takes place however late it is."""
        self._keep(dict.fromkeys(self._beaten_by_their_steps(), _APART))
        self._forget_phases()
        tuned = self._load(self._store.lookup)
        began, default = time.monotonic(), self._load(self._loader.defaults, tuned)
        loading = time.monotonic() - began
        self._clock.samples([(tuned.whole, 1)])  # the first sample also finds the clock's rate, which takes long
        began, (own, usual) = time.monotonic(), self._race(tuned, default)
        racing = time.monotonic() - began

        changed, spare = 0, ends_at - time.monotonic() - loading - 2 * racing
        joining = sum(build_seconds(len(way), self._device) + loading + racing for way in self._ways(tuned, own))
        spare -= joining * (_LEAST_BUILD * joining < spare)
        if spare > 0 and (better := self._better_in_place(tuned, default, spare, loading)):
            challenger = self._load(self._lookup_with(better), tuned, default)
            if self._is_faster(challenger, tuned):
                tuned, changed = challenger, self._keep(better)
                own, usual = self._race(tuned, default)

        joined = self._joined(tuned, own, ends_at - loading - 2 * racing)
        stays_apart = joined is tuned and not self._model.schedule.is_persistent
        if not stays_apart:
            tuned, default = joined, self._loader.load(self._loader.defaults, default, joined)
            own, usual = self._race(tuned, default)

        races = [(own, usual)]
        while wants_another(races, len(races) * racing) and tuned is not default:
            is_late = len(races) * racing > LEAST_SECONDS and time.monotonic() + racing > ends_at
            if is_late and _is_safe(own, usual, len(races)):
                break
            races.append(self._race(tuned, default))
            own, usual = pooled(races)
        is_safe = tuned is default or _is_safe(own, usual, len(races))
        reverted = not is_safe and bool(self._keep(self._choices(default)) + self._forget_phases())
        if reverted:
            tuned, changed = self._loader.load(self._store.lookup, default, tuned, apart=stays_apart), 0
            own, usual = (usual, usual) if tuned is default else self._race(tuned, default)
        spread = spread_of(own, usual)
        return ModelResult(self._model.name, own.time_us, usual.time_us, spread, tuned.plan, changed, reverted)

    def _load(self, lookup: Lookup, *loaded: DeviceModel) -> DeviceModel:
        return self._loader.load(lookup, *loaded, apart=True)

    def _open_entries(self) -> dict[CallKey, Entry]:
        return {key: self._entries[key] for key in self._open}

    def _ways(self, tuned: DeviceModel, timing: Timing) -> list[Phases]:
        schedule = replace(self._loader.schedules[tuned], is_persistent=self._model.schedule.is_persistent)
        time_us = self._paced(tuned, timing)
        return [*ways_to_join(schedule, self._open_entries(), self._store.lookup, self._device, time_us)]

    def _joined(self, tuned: DeviceModel, timing: Timing, ends_at: float) -> DeviceModel:
        """With the persistent launches that are right and make it faster, as far as there is time to build them."""
        entries, best, kept = self._open_entries(), tuned, None
        for phases in self._ways(tuned, timing):
            if time.monotonic() + _LEAST_BUILD * build_seconds(len(phases), self._device) > ends_at:
                break
            challenger = self._load(self._store.lookup_with(with_phases(entries, phases)), best)
            is_better = challenger.plan.runs and runs_are_right(challenger) and self._is_faster(challenger, best)
            best, kept = (challenger, phases) if is_better else (best, kept or {})
        if kept is None:
            return self._loader.load(self._store.lookup, tuned) if self._model.schedule.is_persistent else tuned
        joins_unasked = self._model.schedule.is_persistent or self._device.kind == "gpu"
        self._store_all(with_phases(entries, kept) if kept or joins_unasked else ())
        return best

    def _forget_phases(self) -> int:
        return self._store_all(replace(entry, phase=None) for entry in self._open_entries().values() if entry.phase)

    def _beaten_by_their_steps(self) -> Iterator[CallKey]:
        """Fused calls raced their steps with the defaults, and those may now have faster entries."""
        steps, launch_us = self._model.schedule.steps, launch_cost(self._device)
        for fused in fusable_steps(self._model.schedule):
            keys = [*map(key_of, (fused.step, *(steps[number] for number in fused.numbers)))]
            if keys[0] in self._open and self._entries.keys() >= {*keys}:
                own, *apart = (self._entries[key].time_us + launch_us for key in keys)
                if sum(apart) < own:
                    yield keys[0]

    def _race(self, one: DeviceModel, other: DeviceModel) -> tuple[Timing, Timing]:
        timings = self._clock.race([model.whole for model in dict.fromkeys((one, other))])
        return timings[0], timings[-1]

    def _is_faster(self, one: DeviceModel, other: DeviceModel) -> bool:
        """Its steps have won on other samples already, so half the spread is margin enough."""
        first, second = self._race(one, other)
        margin = spread_of(first, second) / 2
        return self._paced(one, first) < self._paced(other, second) * (1 - margin)

    def _paced(self, model: DeviceModel, timing: Timing) -> float:
        return max(timing.time_us, model.plan.launches * self._device.launch_us)

    def _parts(self, model: DeviceModel) -> list[_Part]:
        schedule = self._loader.schedules[model]
        steps = enumerate(zip(schedule.steps, model.plan.steps, strict=True))
        apart = fusable_steps(replace(schedule, may_fuse=self._model.schedule.may_fuse))
        own = [_Part(key_of(step), planned.choice.config, (number,)) for number, (step, planned) in steps]
        return own + [_Part(key_of(fused.step), _APART, fused.numbers) for fused in apart]

    def _choices(self, model: DeviceModel) -> Choices:
        return {part.key: part.config for part in self._parts(model)}

    def _promoted(self, choices: Choices) -> list[Entry]:
        pairs = ((self._entries[key], config) for key, config in choices.items() if key in self._entries)
        return [entry.won_by(config, self._device) for entry, config in pairs if config != entry.config]

    def _lookup_with(self, choices: Choices) -> Lookup:
        return self._store.lookup_with(self._promoted(choices))

    def _keep(self, choices: Choices) -> int:
        return self._store_all(self._promoted(choices))

    def _store_all(self, entries: Iterable[Entry]) -> int:
        for entry in (entries := [*entries]):
            self._entries[entry.key] = entry
            self._store.overrule(entry)
        return len(entries)

    def _variants(self, tuned: DeviceModel, default: DeviceModel, most: int) -> list[DeviceModel]:
        """In each further one, every call has its next runner-up."""
        usual, models = self._choices(default), [tuned, default]
        waiting = {key: [own.config for own in self._entries[key].runners_up if own.close] for key in self._open}
        waiting = {key: [own for own in configs if own != usual.get(key)] for key, configs in waiting.items()}
        for key in (key for key in waiting if isinstance(key.problem, Chain)):  # the other way gets a turn in place
            ways = (config for config, _ in self._entries[key].timed if config != _APART)
            waiting[key][:0] = islice(ways, 1) if self._entries[key].config == _APART else [_APART]
        nbytes = 2 * self._model.weight_bytes + sum(scratch.nbytes for scratch in tuned.plan.plan.scratch)
        for place in range(min(most, self._device.global_memory // (2 * nbytes + 1) - 2)):
            if choices := {key: configs[place] for key, configs in waiting.items() if configs[place:]}:
                models.append(self._load(self._lookup_with(choices), *models))
        return list(dict.fromkeys(models))

    def _better_in_place(self, tuned: DeviceModel, default: DeviceModel, seconds: float, loading: float) -> Choices:
        """The configs that beat their calls' winners, among the steps that come before and after them."""
        ends_at = time.monotonic() + seconds
        models = self._variants(tuned, default, int(min(_RUNNERS_UP, seconds / (3 * loading + 1e-3))))
        if len(models) < 2:
            return {}
        steps = {model: [(model.bound(step.plan), 1) for step in model.plan.steps] for model in models}
        whole_us = sum(self._step_clock.samples(steps[tuned]))
        launch_us = self._device.launch_us * (tuned.plan.launches * self._device.launch_us > whole_us)
        totals: dict[CallKey, dict[Config, list[float]]] = defaultdict(lambda: defaultdict(list))
        began, parts = time.monotonic(), {model: self._parts(model) for model in models}
        for done in range(1, _PASSES[1] + 1):
            for model in models[:: -1 if done % 2 else 1]:
                own: dict[tuple[CallKey, Config], list[float]] = defaultdict(list)
                samples = self._step_clock.samples([(model.whole, 1), *steps[model]])[1:]
                times = [
                    us + launch_us * len(step.plan.steps) for step, us in zip(model.plan.steps, samples, strict=True)
                ]
                for key, config, numbers in parts[model]:
                    own[key, config].append(sum(map(times.__getitem__, numbers)))
                for (key, config), each in own.items():
                    totals[key][config].append(fmean(each))
            if began + (time.monotonic() - began) / done * max(done + 1, _PASSES[0]) > ends_at:
                break
        if done < _PASSES[0]:
            return {}
        better, present = {}, self._choices(tuned)
        for key in self._open & present.keys():
            timings = {config: summarise(samples) for config, samples in totals[key].items()}
            best = min(timings, key=lambda config: timings[config].time_us)
            if _STEP.is_faster(timings[best], timings[present[key]]):
                better[key] = best
        return better


def _is_safe(own: Timing, usual: Timing, races: int) -> bool:
    """The error of a median is about the spread of its samples in one race, and falls with more."""
    return (
        own.time_us * max(1, (1 + spread_of(own, usual) / min(races, USUAL_RACES) ** 0.5) / _MOST_RATIO)
        <= usual.time_us
    )
