"""From a problem's trials to its entry. The best few are timed again beside the default and the present entry."""

import hashlib
from collections import Counter
from dataclasses import dataclass, replace

from tuner.measure.outcome import Outcome, Timing
from tuner.ops.config import Config
from tuner.ops.family import complete, objection
from tuner.table.entry import Entry, RunnerUp
from tuner.tuning.progress import Listener
from tuner.tuning.trials import FINALISTS, Trials

_WITHIN = 1.25
"""Of the best trial's time, for a finalist."""
_LEAST_NOISE = 0.01
_NOISY = 0.1


@dataclass(frozen=True)
class Verdict:
    winner: Entry | None
    """The best of the space, or None if no candidate was correct."""
    store: bool = False
    """The table is to take the winner as the problem's entry."""


class Finals:
    def __init__(self, trials: Trials, present: Entry | None, listener: Listener) -> None:
        if present:  # a stored problem may lack what the equal one in hand knows, such as its families
            present = replace(present, problem=trials.problem, config=complete(present.config, trials.problem))
        self._trials, self._listener, self._present = trials, listener, present
        self._problem, self._device = trials.problem, trials.pool.device
        self._narrowed = trials.assignment.narrowed
        usable = present and not objection(present.config, self._problem, self._device)
        self._holder = present.config if present and usable else None
        current = present is not None and not present.staleness(self._device.driver)
        self._defends = bool(self._holder and current and not trials.assignment.options.replace)
        """The present entry stays unless it is beaten by more than the noise."""
        self._is_current = current and bool(usable)

    def _digest(self) -> str:
        rows = sorted((str(config), each.outcome.value, each.time_us) for config, each in self._trials.in_space.items())
        return hashlib.sha256(repr((self._narrowed, rows)).encode()).hexdigest()[:12]

    def decide(self) -> Verdict:
        trials, present = self._trials, self._present
        if present and self._is_current and present.trials == self._digest():
            return Verdict(present)
        rivals = [config for config in dict.fromkeys((trials.default, self._holder)) if config]
        trials.measure(config for config in rivals if config not in trials.known)
        while contenders := self._contenders():
            timings = self._race([*contenders, *(c for c in rivals if trials.known[c].outcome is Outcome.OK)])
            winner = self._winner(contenders, timings)
            if winner and self._survives_epilogue(winner):
                return self._verdict(winner, timings)
        return Verdict(None)

    def so_far(self) -> Verdict:
        """For an interrupted search: the best trial, if it beats the present entry and the default."""
        trials = self._trials
        timings = {config: each.timing for config, each in trials.known.items() if each.timing}
        best = next(iter(trials.ranking()), None)
        if best is None or (self._defends and self._present and timings[best].time_us >= self._present.time_us):
            return Verdict(None)
        return Verdict(replace(self._entry(best, timings), trials=""), store=True)

    def _contenders(self) -> list[Config]:
        ranking = self._trials.ranking()
        best = min(ranking.values(), default=0.0)
        contenders = [config for config, time_us in ranking.items() if time_us <= _WITHIN * best][:FINALISTS]
        # In a narrowed space the winner comes from inside it, where a rival may happen to lie.
        for rival in (self._trials.default, self._holder if self._defends else None):
            tried = self._trials.known.get(rival) if rival else None  # an interrupt may come before its trial
            correct = tried and tried.outcome is Outcome.OK
            if rival and correct and (not self._narrowed or self._trials.is_candidate(rival)):
                contenders.append(rival)
        return list(dict.fromkeys(contenders))

    def _race(self, configs: list[Config]) -> dict[Config, Timing]:
        trials, configs = self._trials, list(dict.fromkeys(configs))
        timings = trials.pool.race(trials.bench, [trials.plan(config) for config in configs], trials.limits)
        if timings is not None:
            return dict(zip(configs, timings, strict=True))
        trials.measure(configs)  # one of them failed this time: each on its own shows which
        return {config: timing for config in configs if (timing := trials.known[config].timing)}

    def _winner(self, contenders: list[Config], timings: dict[Config, Timing]) -> Config | None:
        running = [config for config in contenders if config in timings]
        fastest = min(running, key=lambda config: timings[config].time_us, default=None)
        holder = self._holder
        if fastest and holder and self._defends and holder in running and not _beats(timings[fastest], timings[holder]):
            return holder
        return fastest

    def _survives_epilogue(self, config: Config) -> bool:
        trials = self._trials
        for epilogue in trials.bench.fused_epilogues():
            measurement = trials.errands.take(config, epilogue).result()
            if measurement.outcome is not Outcome.OK:
                trials.accept(config, replace(measurement, message=f"with bias and activation: {measurement.message}"))
                return False
        return True

    def _verdict(self, winner: Config, timings: dict[Config, Timing]) -> Verdict:
        notice, timing, holder = self._listener.notice, timings[winner], self._holder
        if timing.host_clock:
            notice("This driver's event times cannot be used, so times are by the host's clock.")
        if timing.spread > _NOISY:
            notice(
                f"The timings of {self._problem} scatter by {timing.spread:.0%}. Is something else using the device?"
            )
        default = timings.get(self._trials.default)
        if default and _beats(default, timing):
            notice(f"For {self._problem} the default config is faster than any in the narrowed space.")
        outlasted = holder and self._defends and holder != winner and holder in timings
        if holder and outlasted and not _beats(timing, timings[holder]):
            notice(
                f"The table keeps its entry for {self._problem}, which is as fast or faster. --replace overrides it."
            )
            return Verdict(self._entry(winner, timings))
        entry = self._entry(winner, timings)
        if self._present and winner == holder and self._narrowed and self._is_current:
            entry = replace(entry, narrowed=self._present.narrowed, runners_up=self._present.runners_up)
        return Verdict(entry, store=True)

    def _entry(self, winner: Config, timings: dict[Config, Timing]) -> Entry:
        default = timings.get(self._trials.default)
        return Entry(
            self._problem,
            winner,
            timings[winner].time_us,
            default.time_us if default else None,
            self._problem.families()[winner.family].fingerprint,
            self._device.driver,
            self._runners_up(winner, timings),
            self._narrowed,
            self._digest(),
        )

    def _runners_up(self, winner: Config, timings: dict[Config, Timing]) -> tuple[RunnerUp, ...]:
        """The best of each family with and without images, and whichever finalists there were."""
        best: dict[tuple[str, bool], Config] = {}
        times = {c: timings.get(c, each.timing).time_us for c, each in self._trials.known.items() if each.timing}
        for config in sorted(times, key=times.__getitem__):
            if not objection(config, self._problem, self._device):
                best.setdefault((config.family, config.uses_images), config)
        kept = sorted(
            {*best.values(), *(timings.keys() & set(self._contenders()))} - {winner}, key=lambda c: (times[c], str(c))
        )
        return tuple(RunnerUp(config, times[config]) for config in kept)


def _beats(newcomer: Timing, holder: Timing) -> bool:
    return newcomer.time_us < holder.time_us * (1 - max(_LEAST_NOISE, newcomer.spread, holder.spread))


def failure_of(trials: Trials) -> str:
    """Why no candidate was correct: the commonest outcome, with its first message."""
    failed = trials.in_space.values()
    outcome, count = Counter(each.outcome for each in failed).most_common(1)[0]
    message = next(each.message for each in failed if each.outcome is outcome)
    tally = f"{count} of {len(failed)} ended as {outcome}"
    return f"no candidate was correct for {trials.problem}: {tally}. The first: {message}"
