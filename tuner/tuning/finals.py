"""The final comparison: the best trials are timed again beside the default and the present entry, to make an entry."""

import hashlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from itertools import islice

from tuner.graph.choices import raced_plan
from tuner.measure.limits import Steps, result_of
from tuner.measure.outcome import Measurement, Outcome, Timing
from tuner.ops.core.config import Config
from tuner.ops.core.epilogue import PLAIN
from tuner.ops.core.family import why_illegal
from tuner.ops.core.hooks import OwnSpace
from tuner.table.entry import Entry, RunnerUp, with_problem
from tuner.table.fingerprint import fingerprint
from tuner.tuning.progress import Listener
from tuner.tuning.trials import FINALISTS, Trials, with_launches
from tuner.tuning.winner import Policy, Winner, choose_winner

_FINALIST_RATIO = 1.25
"""A finalist's trial took at most this many times as long as the best."""
_CLOSE = 1.15
"""A call's runner-up within this factor of its winner may be the faster in the model."""
_SURE = 1.05
"""The gain over the default that one trial must show, to be stored for a call without its finals."""
_NOISY = 0.1
_NEIGHBOURS_WINNERS = 4


def leaders(costs: Mapping[Config, float], ratio: float, count: int) -> list[Config]:
    """Of configs in order of their cost, the first that are within `ratio` of the best."""
    limit = ratio * min(costs.values(), default=0.0)
    return [config for config, cost in costs.items() if cost <= limit][:count]


def timings_of(measurements: Mapping[Config, Measurement]) -> dict[Config, Timing]:
    return {config: measurement.timing for config, measurement in measurements.items() if measurement.timing}


class Finals:
    def __init__(self, trials: Trials, listener: Listener) -> None:
        self._trials, self._listener = trials, listener
        self._problem, self._device, self._narrowed = trials.problem, trials.pool.device, trials.narrowed
        self._policy = Policy(replace=trials.task.options.replace)
        stored = self._if_legal(trials.task.present)
        self._baselines = [trials.default, *filter(None, [stored.config if stored else None, trials.task.serving])]
        """Timed beside the finalists: the default config, and the one that the table has it run, if that is legal."""
        self._present = self._if_current(stored)
        """The table's entry, if it is legal and not stale."""
        self._passed: set[Config] = set()
        """The finalists of a call that were right on all its cases."""

    def _if_legal(self, stored: Entry | None) -> Entry | None:
        entry = stored and with_problem(stored, self._problem)
        return None if entry and why_illegal(entry.config, self._problem, self._device) else entry

    def _if_current(self, entry: Entry | None) -> Entry | None:
        return None if entry and entry.staleness(self._device.driver, self._device) else entry

    def _digest(self) -> str:
        rows = sorted(
            (str(config), measurement.outcome.value, measurement.time_us)
            for config, measurement in self._trials.in_space.items()
        )
        return hashlib.sha256(repr((self._narrowed, rows)).encode()).hexdigest()[:12]

    def decide(self) -> Steps[tuple[Entry | None, bool]]:
        """The best of the space, or None if no candidate was correct; and whether the table is to store it."""
        trials, present = self._trials, self._present
        if present and present.trials == self._digest():
            return present, False
        yield from trials.measure(config for config in dict.fromkeys(self._baselines) if config not in trials.known)
        yield from trials.settle_default()
        self._baselines.append(trials.default)
        serving = trials.task.serving if self._narrowed and trials.task.served_by_own_table else None
        while finalists := self._finalists():
            baselines = (config for config in self._baselines if trials.known[config].outcome is Outcome.OK)
            timings = yield from self._race([*finalists, *baselines])
            if (yield from trials.retime_other_clock()):
                continue
            winner = choose_winner(timings, finalists, present.config if present else serving, self._policy)
            if winner and (yield from self._passes_all_cases(winner.config)):
                self._report(winner, timings)
                entry = self._entry(winner.config, timings)
                if present and winner.config == present.config and self._narrowed:
                    entry = replace(entry, narrowed=present.narrowed, runners_up=present.runners_up)
                return entry, winner.store
        return None, False

    def for_table(self, winner: Entry) -> Entry:
        """What is stored of the entry that `decide` gave."""
        return winner

    def best_so_far(self) -> Entry | None:
        """For an interrupted search: the best trial, if it is to replace the present entry."""
        trials, present = self._trials, None if self._policy.replace else self._present
        timings, best = timings_of(trials.known), next(iter(trials.ranking()), None)
        if best is None or (present and timings[best].time_us >= present.time_us):
            return None
        if trials.key.context and not self._narrowed:  # no last round will follow, so the model must lose nothing
            if not timings.keys() >= set(self._baselines):
                return None
            safe = min(self._baselines, key=lambda config: timings[config].time_us)
            best = best if Policy(least_margin=_SURE - 1).is_faster(timings[best], timings[safe]) else safe
        return replace(self._entry(best, timings), trials="")

    def _may_win(self, config: Config) -> bool:
        """An interrupt may come before its trial. The winner of a narrowed space must lie inside it."""
        tried, inside = self._trials.known.get(config), not self._narrowed or self._trials.is_candidate(config)
        return bool(tried and tried.outcome is Outcome.OK and inside)

    def _finalists(self) -> list[Config]:
        baselines = filter(self._may_win, [self._trials.default] if self._policy.replace else self._baselines)
        ranking = self._trials.ranking()
        if not self._trials.key.context:
            return list(dict.fromkeys((*leaders(ranking, _FINALIST_RATIO, FINALISTS), *baselines)))
        close = leaders(ranking, _CLOSE, len(ranking))
        return list(dict.fromkeys((*close[: FINALISTS - 1], *self._best_of_each_kind(close), *baselines)))

    def _best_of_each_kind(self, configs: list[Config]) -> list[Config]:
        """Of these, the first of each family with and without images, and the first with one launch.

        They differ in how the weights lie in memory and in what they cost the host, which counts most in a model.
        """
        best: dict[tuple[str, bool], Config] = {}
        for config in configs:
            best.setdefault((config.family, config.uses_images), config)
        return [*best.values(), *islice((config for config in configs if len(self._trials.plan(config).steps) == 1), 1)]

    def _race(self, configs: list[Config]) -> Steps[dict[Config, Timing]]:
        trials, configs = self._trials, list(dict.fromkeys(configs))
        plans, of_call = [raced_plan(trials.key, config, self._device) for config in configs], bool(trials.key.context)
        timings = yield from result_of(trials.pool.start_race(trials.cases, plans, trials.limits, as_winners=of_call))
        if timings is not None:
            self._passed.update(configs if of_call else ())
            raced = zip(configs, timings, plans, strict=True)
            return {config: with_launches(trials.key, timing, plan, self._device) for config, timing, plan in raced}
        yield from trials.measure(configs)  # one of them failed this time; measuring each alone shows which
        for config in configs if of_call else ():
            if trials.known[config].timing and (yield from self._passes_all_cases(config)):
                self._passed.add(config)
        return {config: timing for config in configs if (timing := trials.known[config].timing)}

    def _passes_all_cases(self, config: Config) -> Steps[bool]:
        trials = self._trials
        if config in self._passed:
            return True
        for epilogue in [PLAIN] if trials.key.context else trials.cases.winners_epilogues():
            measurement = yield from result_of(trials.submit(config, epilogue))
            if measurement.outcome is not Outcome.OK:
                tried = "extreme inputs" if epilogue == PLAIN else "bias and activation"
                trials.record(config, replace(measurement, message=f"with {tried}: {measurement.message}"))
                return False
        return True

    def _report(self, winner: Winner, timings: dict[Config, Timing]) -> None:
        notice, timing = self._listener.notice, timings[winner.config]
        if timing.host_clock:
            notice("This driver's event times cannot be used, so times are by the host's clock.")
        if timing.spread > _NOISY:
            notice(
                f"The timings of {self._problem} scatter by {timing.spread:.0%}. Is something else using the device?"
            )
        counts, family = self._trials.counts, self._problem.families()[winner.config.family]
        alone = counts[Outcome.OK] == 1 and counts[Outcome.WRONG_RESULT] and winner.config == self._trials.default
        if alone and isinstance(family, OwnSpace):
            notice(family.lone_success(self._problem))
        default = timings.get(self._trials.default)
        if default and self._policy.is_faster(default, timing):
            notice(f"For {self._problem} the default config is faster than any in the narrowed space.")
        if not winner.store:
            notice(
                f"The table keeps its entry for {self._problem}, which is as fast or faster. --replace overrides it."
            )

    def _entry(
        self, winner: Config, timings: dict[Config, Timing], others: Mapping[Config, float] | None = None
    ) -> Entry:
        """`others` are the runners-up with their times, by default those for speed."""
        default = timings.get(self._trials.default)
        others = self._runners_up(winner, timings) if others is None else others
        limit_us = _CLOSE * timings[winner].time_us
        return Entry(
            self._problem,
            winner,
            timings[winner].time_us,
            default.time_us if default else None,
            fingerprint(winner, self._problem, self._device, self._trials.key.context),
            self._device.driver,
            tuple(RunnerUp(config, us, config in self._passed and us <= limit_us) for config, us in others.items()),
            self._narrowed,
            self._digest(),
            verified=self._problem.verified,
            context=self._trials.key.context,
        )

    def _comparable_times(self, timings: dict[Config, Timing]) -> dict[Config, float]:
        """The finals' times, and the other trials' times scaled by how much the fastest trial changed in the finals."""
        tried = {config: timing.time_us for config, timing in timings_of(self._trials.known).items()}
        leader = min(timings.keys() & tried.keys(), key=tried.__getitem__)
        pace = timings[leader].time_us / tried[leader]
        return {config: timings[config].time_us if config in timings else pace * us for config, us in tried.items()}

    def _runners_up(self, winner: Config, timings: dict[Config, Timing]) -> dict[Config, float]:
        """The best of each family with and without images, the finalists, and some that won on other problems.

        A prediction needs to know where those did badly. The best with one launch is kept too, for models.
        """
        times = self._comparable_times(timings)
        legal = [c for c in sorted(times, key=times.__getitem__) if not why_illegal(c, self._problem, self._device)]
        kept = {winner, *self._best_of_each_kind(legal), *(timings.keys() & set(self._finalists()))}
        elsewhere = [config for config in self._trials.neighbours_winners() if config in times and config not in kept]
        kept.update(elsewhere[:_NEIGHBOURS_WINNERS])
        return {config: times[config] for config in sorted(kept - {winner}, key=lambda c: (times[c], str(c)))}


def failure_of(trials: Trials) -> str:
    """Why no candidate was correct: the commonest outcome, with its first message."""
    failed = trials.in_space.values()
    outcome, count = Counter(measurement.outcome for measurement in failed).most_common(1)[0]
    message = next(measurement.message for measurement in failed if measurement.outcome is outcome)
    tally = f"{count} of {len(failed)} ended as {outcome}"
    return f"no candidate was correct for {trials.problem}: {tally}. The first: {message}"
