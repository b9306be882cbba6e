"""Judging one entry of a table. The measurements come from a `Runner`, so no device is needed here."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, Protocol

from tuner.device.capabilities import Capabilities
from tuner.graph.choices import default_for
from tuner.measure.outcome import CandidateError, Timing
from tuner.ops.core.config import Config
from tuner.ops.core.context import call_member
from tuner.ops.core.family import why_illegal
from tuner.table.entry import Entry, rounded, with_problem

_COMPARISONS = 3
"""An entry counts as slower only if this many comparisons in a row say so."""
_SPREADS = 2
"""The noise margin, in sums of the two timings' spreads."""
_MOST_NOISE = 1.0
"""The largest noise margin, as a part of the other time."""
_LAUNCH_JITTER_US = {"gpu": 0.5, "cpu": 10.0}
"""On a CPU, the time that the driver's threads take to wake."""
_NOISY_SPREAD = 0.1
_NOTABLE_SLOWDOWN = 1.5


class Status(StrEnum):
    """From the best to the worst."""

    OK = "ok"
    STALE = "stale"
    SLOWER = "slower"
    WRONG = "wrong"
    ILLEGAL = "illegal"


@dataclass(frozen=True, kw_only=True)
class Criteria:
    tolerance: float = 0.1
    """The part of the default's time by which an entry may exceed it, beside the noise."""
    max_slowdown: float | None = None
    """How many times its recorded time an entry may take."""
    strict: bool = False


@dataclass(frozen=True)
class Finding:
    """An entry's worst fault. One that is wrong, illegal or slower may be stale as well."""

    entry: Entry
    status: Status
    reason: str = ""
    stale: bool = False
    timing: Timing | None = None
    default_timing: Timing | None = None
    frugal_status: Status = Status.OK

    def fails(self, criteria: Criteria) -> bool:
        return self.status is not Status.OK and (criteria.strict or self.status is not Status.STALE)

    def to_json(self) -> dict[str, Any]:
        return {
            "problem": self.entry.problem.to_json(),
            **call_member(self.entry.context),
            "config": dict(self.entry.config),
            "status": self.status.value,
            "reason": self.reason,
            "stale": self.stale,
            **({} if self.entry.verified else {"verified": False}),
            "time_us": self.timing and rounded(self.timing.time_us),
            "default_time_us": self.default_timing and rounded(self.default_timing.time_us),
            "recorded_time_us": rounded(self.entry.time_us),
        }


class Runner(Protocol):
    """Runs configs on one problem."""

    def verify(self, config: Config) -> None:
        """Raises `CandidateError` unless the config passes every case, those with an epilogue included."""

    def race(self, configs: Sequence[Config]) -> Sequence[Timing] | None:
        """Interleaved timings, or None if any of the configs failed."""


def judge(entry: Entry, device: Capabilities, runner: Runner, criteria: Criteria) -> Finding:
    """A frugal config is verified too. It may be slower than the default, and its energy is not measured."""
    finding = _verified(entry, device, runner)
    if finding.status in (Status.OK, Status.STALE) and entry.config.family in entry.problem.families():
        finding = _timed(finding, device, runner, criteria)
    if not entry.frugal:
        return finding
    frugal = _verified(with_problem(entry.frugal, entry.problem), device, runner)
    finding = replace(finding, frugal_status=frugal.status, stale=finding.stale or frugal.stale)
    if list(Status).index(frugal.status) > list(Status).index(finding.status):
        return replace(finding, status=frugal.status, reason=f"its frugal config: {frugal.reason}")
    return finding


def _verified(entry: Entry, device: Capabilities, runner: Runner) -> Finding:
    if entry.config.family not in entry.problem.families():
        reason = f"this cltune has no family {entry.config.family!r}, so the entry is passed over"
        return Finding(entry, Status.STALE, reason, stale=True)
    staleness = entry.staleness(device.driver, device)
    finding = Finding(entry, Status.STALE if staleness else Status.OK, staleness or "", stale=bool(staleness))
    if illegal := why_illegal(entry.config, entry.problem, device):
        return replace(finding, status=Status.ILLEGAL, reason=illegal)
    try:
        runner.verify(entry.config)
    except CandidateError as failure:
        return replace(finding, status=Status.WRONG, reason=f"{failure.outcome}: {failure.message}")
    return finding


def _timed(finding: Finding, device: Capabilities, runner: Runner, criteria: Criteria) -> Finding:
    entry = finding.entry
    baseline = default_for(entry.key, device)
    configs = list(dict.fromkeys((entry.config, baseline)))
    for _ in range(_COMPARISONS):
        # The default may be the one that fails, and then the entry is timed alone.
        timings = runner.race(configs) or runner.race(configs := [entry.config])
        if not timings:
            return replace(finding, status=Status.WRONG, reason="it passed once, and failed when it ran again")
        default = timings[-1] if configs[-1] == baseline else None
        finding = replace(finding, timing=timings[0], default_timing=default)
        if not (slowness := _slowness(entry, timings[0], default, device, criteria)):
            return finding
    return replace(finding, status=Status.SLOWER, reason=slowness)


def _slowness(entry: Entry, own: Timing, default: Timing | None, device: Capabilities, criteria: Criteria) -> str:
    def exceeds(other: Timing, factor: float) -> bool:
        noise = min(_MOST_NOISE, _SPREADS * (own.spread + other.spread))
        return own.time_us > other.time_us * (factor + noise) + _LAUNCH_JITTER_US[device.kind]

    if default and not entry.narrowed and exceeds(default, 1 + criteria.tolerance):
        return f"it takes {own.time_us / default.time_us:.2f} times as long as the default"
    # A stale entry's time may have been taken with the weights in the cache, and this one is taken without.
    comparable = not (entry.problem.is_cold and entry.staleness(entry.driver, device))
    if criteria.max_slowdown and comparable and exceeds(Timing(entry.time_us), criteria.max_slowdown):
        return f"it takes {own.time_us / entry.time_us:.2f} times as long as when it was tuned"
    return ""


def timing_warnings(findings: Sequence[Finding]) -> Iterator[str]:
    """Why the timings as a whole are not to be trusted."""
    timed = [(finding.entry, finding.timing) for finding in findings if finding.timing]
    if not timed:
        return
    if (spread := statistics.median(timing.spread for _, timing in timed)) > _NOISY_SPREAD:
        yield f"The timings scatter by {spread:.0%}, which can hide a slow entry. Is something else using the device?"
    if (drift := statistics.median(timing.time_us / entry.time_us for entry, timing in timed)) > _NOTABLE_SLOWDOWN:
        yield f"Entries take {drift:.1f} times their recorded time. Is the device busy, or its driver slower?"
