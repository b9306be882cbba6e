"""Tuning a model's range, once its first sizes have winners.

Where two neighbouring sizes of a step have different winners, the size between them is tuned too, and then again.
Before and after each round, each size's entry gains the runners-up that `RangeChoices` may prefer: the config of the
size above, and those that keep the weights as the largest size does.
"""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, pairwise

from tuner.graph.choices import raced_plan
from tuner.graph.forms import Forms, added_bytes, forms_of, in_form_of
from tuner.graph.range_choices import CLOSE
from tuner.measure.limits import Limits
from tuner.measure.pool import Pool
from tuner.ops.core.config import Config
from tuner.ops.core.context import CallKey
from tuner.ops.core.family import why_illegal
from tuner.plan.expressions import Dims
from tuner.plan.ladder import between, rungs
from tuner.table.entry import Entry, RunnerUp
from tuner.tuning.options import Options
from tuner.tuning.problem_run import case_store
from tuner.tuning.store import ResultStore
from tuner.tuning.trials import FIRST_TIMEOUT, with_launches
from tuner.workloads.model_range import ModelRange

_SMALL_PART = 0.02
"""Of the model's time at a size. A step that takes less is not worth more sizes."""
_AGREEING = 3
"""Configs of the weights' form that are raced at each size."""

Step = tuple[str, int]


class RangeTuning:
    def __init__(self, model: ModelRange, store: ResultStore, pool: Pool, options: Options) -> None:
        self._model, self._store, self._pool, self._options = model, store, pool, options
        self._device = pool.device
        self._ladder, first = rungs(model.ranges), model.first_sizes()
        largest = model.calls(self._ladder[-1])
        self._counts = Counter(largest.values())
        self._sizes = {step: list(first) for step in {key: step for step, key in largest.items()}.values()}
        """Those that are tuned, rising, for one step of each distinct call."""
        self._weights = {step: self._counts[largest[step]] for step in self._sizes}
        self.starts: dict[CallKey, list[Config]] = {}
        """For each crossing: the best configs of both sides, in the largest size's form of the weights."""
        parts = [self._parts(size) for size in first]
        self._part = {step: max(part.get(step, 0) for part in parts) for step in self._sizes}

    def _entry(self, step: Step, size: Dims) -> Entry | None:
        key = self._model.calls(size).get(step)
        return self._store.table.get(key) if key else None

    def _parts(self, size: Dims) -> dict[Step, float]:
        entries = {step: self._entry(step, size) for step in self._sizes}
        times = {step: self._weights[step] * entry.time_us for step, entry in entries.items() if entry}
        return {step: time_us / sum(times.values()) for step, time_us in times.items()}

    def crossings(self) -> Counter[CallKey]:
        """The calls to tune next, with their counts. Each lies between two sizes that no known config serves both."""
        wanted = Counter[CallKey]()
        for step, sizes in self._sizes.items():
            for low, high in pairwise(list(sizes)) if self._part[step] >= _SMALL_PART else ():
                below, above = self._entry(step, low), self._entry(step, high)
                if not (below and above) or below.config == above.config:
                    continue
                middle = between(self._ladder, low, high)
                serves_both = dict(below.timed).get(above.config, float("inf")) <= CLOSE * below.time_us
                if middle and not serves_both and (key := self._model.calls(middle).get(step)):
                    sizes.insert(sizes.index(high), middle)
                    wanted[key] += self._weights[step]
                    sides = (config for pair in zip(above.timed, below.timed, strict=False) for config, _ in pair)
                    largest = self._entry(step, sizes[-1]) or above
                    configs = in_form_of(largest.config, islice(sides, 2 * _AGREEING), key.call, self._device)
                    self.starts[key] = list(configs)
        return wanted

    def add_runners_up(self, ends_at: float) -> None:
        """For the steps that take longest first. Where time runs out, estimates will stand in."""
        for step in sorted(self._sizes, key=lambda step: -self._part[step]):
            entries = {entry.key: entry for size in self._sizes[step][::-1] if (entry := self._entry(step, size))}
            if self._pool.sensor or len(entries) < 2 or self._part[step] < _SMALL_PART:
                continue
            largest, *others = entries.values()
            device, serving = self._device, largest.config
            forms = forms_of(serving, largest.key.call, device)
            self._keep_form(largest, forms)
            for entry in others:
                if entry.narrowed or time.monotonic() > ends_at:
                    break
                times = self._with_times(entry, list(dict.fromkeys(self._contenders(entry, serving))))
                agreeing = {c: us for c, us in times.items() if not added_bytes(c, entry.key.call, forms, device)}
                serving = min(agreeing, key=lambda c: agreeing[c] / (CLOSE if c == serving else 1), default=serving)

    def _keep_form(self, entry: Entry, forms: Forms) -> None:
        """The last round tries the close runners-up, and must not change the form that the other sizes agree with."""
        call, device = entry.key.call, self._device
        runners_up = tuple(
            replace(other, close=False) if other.close and added_bytes(other.config, call, forms, device) else other
            for other in entry.runners_up
        )
        if runners_up != entry.runners_up:
            self._store.overrule(replace(entry, runners_up=runners_up))

    def _contenders(self, entry: Entry, serving: Config) -> Iterator[Config]:
        device = self._device
        if why_illegal(serving, entry.problem, device):
            return
        yield serving
        trials = self._store.journal.trials(device, entry.problem, entry.context)
        times = {trial.config: trial.measurement.time_us for trial in trials if trial.is_current(device)}
        fastest = sorted(filter(times.get, times), key=lambda config: times[config] or 0.0)
        agreeing = in_form_of(serving, (entry.config, *fastest), entry.key.call, device)
        if (first := next(agreeing, None)) != entry.config:
            yield from filter(None, (first, *islice(agreeing, _AGREEING - 1)))

    def _with_times(self, entry: Entry, configs: list[Config]) -> dict[Config, float]:
        """The entry's times, with those of these configs, which it keeps from now on."""
        device, key, pool = self._device, entry.key, self._pool
        times = {config: us for config, us in entry.timed if not why_illegal(config, key.problem, device)}
        if times.keys() >= set(configs) or entry.config not in times:
            return times
        raced = list(dict.fromkeys((entry.config, *configs)))
        plans = [raced_plan(key, config, device) for config in raced]
        pool.make_room(key.problem.nbytes)
        cases = case_store(key.problem, pool, self._options.seed, key.context)
        try:
            cases.start()
            limits = Limits(self._options.timeout_seconds or FIRST_TIMEOUT)
            timings = pool.awaited(pool.start_race(cases, plans, limits, as_winners=True))
        finally:
            cases.close()
        if timings:  # else one of them is wrong or refused here, and none is stored
            own = [with_launches(key, *pair, device).time_us for pair in zip(timings, plans, strict=True)]
            times |= {config: us * entry.time_us / own[0] for config, us in zip(raced, own, strict=True)}
            close = {other.config for other in entry.runners_up if other.close}
            others = sorted(times.keys() - {entry.config}, key=lambda config: (times[config], str(config)))
            runners_up = tuple(RunnerUp(config, times[config], config in close) for config in others)
            entry = replace(entry, runners_up=runners_up)
            best = min(raced, key=times.__getitem__)
            self._store.overrule(entry.won_by(best, device) if CLOSE * times[best] < entry.time_us else entry)
        return times
