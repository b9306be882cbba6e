"""One problem's trials: ask the search for a config, measure it in the pool, add it to the journal, tell the search."""

import math
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import replace
from itertools import chain, islice

from tuner.device.capabilities import Capabilities
from tuner.graph.choices import default_for, raced_plan
from tuner.measure.cases import CaseStore
from tuner.measure.limits import CancelledError, Limits, Steps, Ticket, result_of
from tuner.measure.outcome import Measurement, Outcome, Timing
from tuner.measure.pool import Pool
from tuner.ops.core.choosing.launch_count import paced, with_one_launch
from tuner.ops.core.choosing.spill_choice import least_spilling, replacements
from tuner.ops.core.config import Config
from tuner.ops.core.context import CallKey
from tuner.ops.core.epilogue import PLAIN, Epilogue
from tuner.ops.core.family import estimate, fallback_configs, make_plan, shortlist, why_illegal
from tuner.ops.core.hooks import ConfigSpace
from tuner.plan.plan import Plan
from tuner.search.journal import Trial
from tuner.search.study import Search
from tuner.search.transfer import History
from tuner.table.fingerprint import fingerprint
from tuner.tuning.budget import expected_gain
from tuner.tuning.listing import Listing
from tuner.tuning.options import Options
from tuner.tuning.progress import Standing
from tuner.tuning.related import history_of
from tuner.tuning.space import Space
from tuner.tuning.task import Task

FIRST_TIMEOUT = 120.0
"""Seconds, until the default config has shown how long a candidate takes."""
_GAIN = 0.01
_SHORTLISTED = 6
FINALISTS = 4
TRIALS_FOR_A_DRAW = 16


def reusable(trial: Trial, device: Capabilities, options: Options) -> bool:
    """A timeout is tried again once the deadline is longer."""
    timed_out = trial.measurement.outcome is Outcome.TIMEOUT
    return trial.is_current(device) and not (timed_out and (options.timeout_seconds or 0) > trial.measurement.seconds)


def with_launches(key: CallKey, timing: Timing, plan: Plan, device: Capabilities) -> Timing:
    """For a model's call, what its launches cost the host is part of its time."""
    return replace(timing, time_us=paced(timing.time_us, len(plan.steps), device)) if key.context else timing


class Trials:
    """A finished trial goes to `log` before it is used. That is `Journal.add`, or a message to a fleet's client."""

    def __init__(
        self,
        task: Task,
        space: Space,
        pool: Pool,
        cases: CaseStore,
        log: Callable[[Trial], None],
        related: list[History],
        listing: Listing | None = None,
    ) -> None:
        self.task, self.problem, self.pool, self.cases = task, task.problem, pool, cases
        self.key = task.key
        self._options, self._log = task.options, log
        self._estimates, self.narrowed = listing or {}, space.is_narrowed(task.problem)
        self._candidates = list(listing) if listing else space.candidates(task.problem)
        self.default = default_for(self.key, pool.device)
        if task.context and not self.narrowed and self.default not in self._candidates:
            self._candidates = [self.default, *self._candidates]
        self._indexes = {config: index for index, config in enumerate(self._candidates)}
        self._unlisted, self._drawn_at = space.unlisted(task.problem), 0
        self.limits = Limits(
            self._options.timeout_seconds or FIRST_TIMEOUT, meter_under_us=math.inf if pool.sensor else 0
        )
        if plain := [trial for trial in task.plain_trials if trial.config in self._indexes]:
            bare = history_of(self.problem, related, self._estimate(self.default))
            for trial in plain:
                bare.record(trial.config, self._estimate(trial.config), trial.measurement.time_us)
        self._history = history_of(self.problem, related, self._estimate(self.default))
        self.known: dict[Config, Measurement] = {}
        """Every trial, in the order in which they finished. `in_space` has only those of candidates."""
        self.in_space: dict[Config, Measurement] = {}
        self.counts = Counter[Outcome]()
        """Of the trials inside the space."""
        self._last_gain = (0, math.inf)
        """The number and the cost of the latest trial that was clearly the best so far."""
        self.prefetched: dict[tuple[Config, Epilogue | None], Future[Measurement]] = {}
        """Measurements that the final comparison needs, started on idle workers while the search still runs."""
        for trial in task.earlier:
            if reusable(trial, pool.device, self._options):
                self._learn(trial.config, trial.measurement)
        self.resumed = len(self.in_space)
        self.planned = int(min(self._options.trial_limit, sys.maxsize if self._unlisted else len(self._indexes)))
        self.pending: dict[Future[Measurement], int] = {}
        """The search's trials that are under way, with the indexes of their candidates."""
        self._tickets: dict[Config, Ticket] = {}
        """Of those that may be withdrawn."""
        self._began = time.monotonic()
        if self.wants_more():
            cases.start()
            self._search = self._new_search()

    def is_candidate(self, config: Config) -> bool:
        return config in self._indexes or (self._unlisted is not None and config in self._unlisted)

    def ranking(self) -> dict[Config, float]:
        """The correct candidates with their times, the fastest first."""
        times = {
            config: measurement.time_us
            for config, measurement in self.in_space.items()
            if measurement.time_us is not None
        }
        return dict(sorted(times.items(), key=lambda item: item[1]))

    def neighbours_winners(self) -> list[Config]:
        """The tried candidates that lead on other problems, of the table and then of this job, the nearest first."""
        leaders = dict.fromkeys((*self.task.starts, *map(Config, self._history.leaders_nearby())))
        return [config for config in leaders if config in self.in_space]

    def plan(self, config: Config, epilogue: Epilogue = PLAIN) -> Plan:
        if epilogue == PLAIN:
            return self.key.plan(config, self.pool.device)
        return make_plan(config, self.problem.dense_call(epilogue), self.pool.device)

    def cost(self, measurement: Measurement) -> float | None:
        """What the search minimises, in microseconds."""
        return measurement.time_us

    def _estimate(self, config: Config) -> float:
        return self._estimates.get(config) or estimate(config, self.problem, self.pool.device)

    def _learn(self, config: Config, measurement: Measurement) -> None:
        self.known[config] = measurement
        if measurement.timing and config == self.default and not self._options.timeout:
            self.limits.timeout = 20 + 10 * measurement.seconds
        if not self.is_candidate(config):
            return
        if earlier := self.in_space.get(config):
            self.counts[earlier.outcome] -= 1
        self.in_space[config] = measurement
        self.counts[measurement.outcome] += 1
        self._history.record(config, self._estimate(config), self.cost(measurement))
        if measurement.time_us is not None:
            self.limits.best_us = min(self.limits.best_us, measurement.time_us)
        if (cost := self.cost(measurement)) is not None and cost < self._last_gain[1] * (1 - _GAIN):
            self._last_gain = (len(self.in_space), cost)

    def record(self, config: Config, measurement: Measurement) -> None:
        if measurement.timing and self.key.context and self.pool.device.launch_us:
            timing = with_launches(self.key, measurement.timing, self.plan(config), self.pool.device)
            measurement = replace(measurement, timing=timing)
        timed = fingerprint(config, self.problem, self.pool.device, self.key.context)
        self._log(Trial(self.problem, config, measurement, timed, context=self.key.context))
        self._learn(config, measurement)

    def submit(self, config: Config, epilogue: Epilogue | None = None) -> Future[Measurement]:
        """The prefetched measurement, or else a new one. With an epilogue it is verified as a winner, and not timed."""
        if started := self.prefetched.pop((config, epilogue), None):
            return started
        if epilogue is None:
            return self.pool.measure(self.cases, self.plan(config), self.limits, essential=True)
        plan = raced_plan(self.key, config, self.pool.device) if self.key.context else self.plan(config, epilogue)
        return self.pool.verify(self.cases, plan, self.limits, epilogue)

    def measure(self, configs: Iterable[Config]) -> Steps[None]:
        """Measures and records configs for the finals. The budget does not apply."""
        futures = {config: self.submit(config) for config in configs}
        for config, future in futures.items():
            self.record(config, (yield from result_of(future)))

    def settle_default(self) -> Steps[None]:
        """Where the driver refuses the default config, or it spills, takes the next that the runtime would."""
        for config in () if self.narrowed else chain([self.default], fallback_configs(self.problem, self.pool.device)):
            if config not in self.known:
                yield from self.measure([config])
            if self.known[config].outcome not in (Outcome.BUILD_ERROR, Outcome.LAUNCH_ERROR):
                self.default = (yield from self._unspilled(config)) if config == self.default else config
                return

    def _unspilled(self, default: Config) -> Steps[Config]:
        spilled = {default: self.known[default].spilled}
        for config in replacements(default, self.problem, self.pool.device) if spilled[default] else ():
            if all(spilled.values()) and config not in self.known:
                yield from self.measure([config])
            if all(spilled.values()) and self.known[config].outcome is Outcome.OK:
                spilled[config] = self.known[config].spilled
        return least_spilling(spilled)

    def retime_other_clock(self) -> Steps[bool]:
        """Measures again what was not timed by the pool's clock, and says whether there was any such trial."""
        timings = {config: measurement.timing for config, measurement in self.known.items() if measurement.timing}
        others = [config for config, timing in timings.items() if self.pool.host_clock not in (None, timing.host_clock)]
        if others := [config for config in others if not why_illegal(config, self.problem, self.pool.device)]:
            self.limits.best_us = min((us for c, us in self.ranking().items() if c not in others), default=math.inf)
            yield from self.measure(others)
        return bool(others)

    def prefetch_default(self) -> None:
        """The finals time the default config, even where a narrowed space does not hold it."""
        if not self.is_candidate(self.default) and self.default not in self.known:
            self.prefetched[self.default, None] = self.submit(self.default)

    def prefetch_winners(self) -> None:
        """Verifies the fastest configs as winners, once. The race of a call does that itself."""
        if self.cases.ready and not self.key.context and not any(epilogue for _, epilogue in self.prefetched):
            for config in islice(self.ranking(), FINALISTS):
                for epilogue in self.cases.winners_epilogues():
                    self.prefetched[config, epilogue] = self.submit(config, epilogue)

    def _has_stalled(self) -> bool:
        """It depends on the trials alone, so a rerun of a search that ended early does nothing."""
        found_at = self._last_gain[0]
        return found_at > 0 and len(self.in_space) - found_at >= max(self.task.patience, found_at)

    def _draw_candidates(self, space: ConfigSpace, starts: Iterable[Config]) -> None:
        """New ones from a space that is too large to list. The trials so far stay, for the sampler to learn from."""
        self._drawn_at = len(self.in_space)
        drawn = space.draw(list(islice(self.ranking(), FINALISTS)), [self._options.seed, self._drawn_at])
        self._candidates = list(dict.fromkeys((*filter(self.is_candidate, starts), *self.in_space, *drawn)))
        self._indexes = {config: index for index, config in enumerate(self._candidates)}

    def _new_search(self) -> Search:
        under_way = [self._candidates[index] for index in self.pending.values()]
        starts = dict.fromkeys((*under_way, self.default, *self.task.starts))
        usual = shortlist(self.problem, self.pool.device)[:_SHORTLISTED]
        if self.pool.device.kind == "gpu":  # a model may prefer these, as runners-up
            usual[:0] = islice(with_one_launch(self.default, self.key.call, self.pool.device, 1.5), 2)
        if self._unlisted:
            self._draw_candidates(self._unlisted, (*starts, *usual))
        search = Search(
            self._candidates,
            sampler=self._options.sampler,
            seed=self._options.seed,
            first=[self._indexes[config] for config in starts if config in self._indexes],
            estimates=list(map(self._estimate, self._candidates)),
            history=self._history,
            then=[self._indexes[config] for config in dict.fromkeys(usual) if config in self._indexes],
            priors=self.task.priors,
        )
        for config, measurement in self.known.items():
            search.recall(config, self.cost(measurement))
        for future, config in zip(self.pending, under_way, strict=True):
            self.pending[future] = self._indexes[config]
            search.ask()  # gives these first
        return search

    @property
    def is_untried(self) -> bool:
        return not (self.in_space or self.pending)

    @property
    def candidates(self) -> int:
        return len(self._candidates)

    def expected_gain(self, under_way: int = 0) -> float:
        """What one more trial may save the workload, on a scale that serves only to compare problems."""
        best_us = self._history.usual_estimate if self.limits.best_us == math.inf else self.limits.best_us
        done = len(self.in_space)
        return expected_gain(self.task.count * self.task.emphasis * best_us, done, done - self._last_gain[0], under_way)

    def wants_more(self) -> bool:
        """Whether another trial may begin, time permitting."""
        stalled = self._options.may_end_early and self._has_stalled()
        return len(self.in_space) + len(self.pending) < self.planned and not stalled

    def begin(self) -> None:
        """Starts the search's next trial. The cut-off abandons any but a problem's first."""
        if self._unlisted and len(self.in_space) >= self._drawn_at + TRIALS_FOR_A_DRAW:
            self._search = self._new_search()
        if (index := self._search.ask()) is None:
            self.planned = len(self.in_space) + len(self.pending)
            return
        config = self._candidates[index]
        self._history.record(config, self._estimate(config), math.nan)
        plan, ticket = self.plan(config), Ticket()
        if config not in (self.default, *self.task.starts) and (self._unlisted or 2 * self.planned < self.candidates):
            self._tickets[config] = ticket
        self.pending[self.pool.measure(self.cases, plan, self.limits, essential=self.is_untried, ticket=ticket)] = index

    def _withdraw_outdated(self) -> None:
        """Where built candidates queue for the device, the latest result may have made one pointless."""
        overdue = (c for c, ticket in self._tickets.items() if ticket.overdue_at < time.monotonic())
        if config := next((waiting for waiting in overdue if not self._tickets[waiting].withdrawn), None):
            self._tickets[config].withdrawn = self._search.is_outdated(self._indexes[config])

    def collect(self, future: Future[Measurement]) -> bool:
        """Records a trial that has ended. False if it was abandoned or withdrawn."""
        index = self.pending.pop(future)
        self._tickets.pop(self._candidates[index], None)
        if isinstance(future.exception(), CancelledError):
            self._history.forget(self._candidates[index])
            return False
        self.record(self._candidates[index], future.result())
        self._search.tell(index, self.cost(self.known[self._candidates[index]]))
        self._withdraw_outdated()
        return True

    def standing(self, seconds_left: float) -> Standing:
        counts, seconds = self.counts.copy(), time.monotonic() - self._began
        at_this_pace = (self.planned - counts.total()) * seconds / max(1, counts.total() - self.resumed)
        best = None if self.limits.best_us == math.inf else self.limits.best_us
        left = max(0.0, min(at_this_pace, seconds_left))
        return Standing(self.problem, counts, self.planned, best, left, self.key.context)
