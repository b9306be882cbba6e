"""Timing plans: device time for all their steps, after a warm-up, as a median with its spread."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from tuner.device.backend import Backend, Elapsed, Handle, Pending
from tuner.measure.clocks.rate import CYCLES_PER_TURN, ONE_PERIOD_US, SAME_RATE, FixedKernel, delay_kernel, microseconds
from tuner.measure.outcome import Timing

_FAR_SLOWER = 3
"""A candidate this many times slower than the best so far gets no repeats."""
_SLOWER = 1.3
"""On a GPU, a candidate also gets no repeats if two runs of over `_BATCH_US` were this many times slower."""
_BEHIND = 1.15
"""On a GPU, a candidate whose first two batches are this many times slower is no finalist, and gets no more."""
_BATCH_US = 500
_MAX_BATCH = 16
_SUBMIT_US = 50
"""For a driver to submit a plan of three launches. NVIDIA's takes 14 for each on a profiling queue."""
_CHECKS = 6
_CHECK_US = (1000, 50_000)
"""The least and the most that the kernel of a clock's check is made to last."""
_AGREEMENT = (0.8, 1.1)
_ATTEMPTS = 6
_RETAKES = 4
"""Of one sample during which the clock fell."""
_RETAKING_US = 8e6
"""What all the retakes of a timing may cost. It is well inside the deadline, so an erratic clock makes no timeout."""
_LEADING_LOADS = 16
"""Once a clock has fallen twice in a row, this many lots of samples are sent right behind a load."""
_SAMPLES_AT_ONCE = 8
"""Where the clock may fall. Those after the fall are lost."""
_RAISING_US = 2e6
"""What a first run may take on top, if it starts at a low clock."""
_SUSTAINED_BATCH = (50_000, 4096)
"""The microseconds of a batch under a sustained load, and the most runs that an agent takes in one."""
_LEAST_SUSTAINED_RUNS = 4
_LATE_US = 5000
"""What a busy host may add to one run by submitting it late. During builds on the H100, one run in eight was late.
The longest delay seen was 3.3 ms."""
_COLD_US = {"gpu": 10_000, "cpu": 500_000}
"""What a first run may take on top: cold caches, lazy allocation, and on a CPU a compilation between two launches."""


class Run(Protocol):
    """A plan that is bound to its memory."""

    batchable: bool
    """It may run again at once."""
    length: int
    """In plans of three launches, rounded up."""

    def time(self, count: int, delay: Handle | None) -> Pending[Elapsed]: ...


def summarise(samples: Sequence[float] | NDArray[np.float64], *, host_clock: bool = False) -> Timing:
    low, median, high = np.percentile(samples, (25, 50, 75))
    return Timing(float(median), float((high - low) / 2 / median), host_clock)


def events_keep_time(backend: Backend) -> bool:
    """Whether the device's times of a kernel that lasts some milliseconds agree with the host's.

    A busy host only adds to its own time, so one close pair proves the unit, and a longer kernel is tried before
    the answer is no. One time that cannot be true is enough for a no.
    """
    delay = delay_kernel(backend)
    for turns in (1 << power for power in range(14, 31, 2)):
        bound = delay(turns)
        pairs = [pending() for pending in [backend.time(bound, 1) for _ in range(_CHECKS)]]
        shortest_us = min(pair.host_us for pair in pairs)
        if shortest_us < _CHECK_US[0]:
            continue
        ratios = [(pair.device_us or 0) / pair.host_us for pair in pairs]
        if min(ratios) <= 0 or max(ratios) > _AGREEMENT[1]:
            return False
        if max(ratios) > _AGREEMENT[0] or shortest_us > _CHECK_US[1]:
            break
    else:
        return False
    return max(ratios) > _AGREEMENT[0]


def sustain(run: Run, seconds: float) -> float:
    """Keeps the device busy for at least this long, and returns the host's seconds for one run."""
    (batch_us, most), count = _SUSTAINED_BATCH, 1
    for _ in range(2):  # a single run's time is mostly the wait for its end
        run_us = run.time(count, None)().host_us / count
        count = min(most, math.ceil(batch_us / run_us)) if run.batchable else 1
    runs, total_us = 0, 0.0
    while total_us < 1e6 * seconds or runs < _LEAST_SUSTAINED_RUNS:
        # All are asked for at once, so that a link's delay leaves the device no pauses.
        batches = max(1, math.ceil((1e6 * seconds - total_us) / (count * run_us)))
        total_us += sum(elapsed().host_us for elapsed in [run.time(count, None) for _ in range(batches)])
        runs += batches * count
        run_us = total_us / runs
    return run_us / 1e6


def _batch_delay(backend: Backend) -> Callable[[int], Handle]:
    """Gives the bound plan that lasts as long as the driver needs to submit a number of runs.

    The backend holds a batch while it enqueues. The driver then submits the launches one by one, more slowly than short
    kernels run. With this ahead of them, the device runs them without waiting for the host.
    """
    delay, cycles = delay_kernel(backend), _SUBMIT_US * backend.describe().clock_mhz
    return cache(lambda runs: delay(runs * cycles // CYCLES_PER_TURN))


class Clock:
    """Reads the device's times, or with `host_clock` the host's. All the samples of a timing are of one clock.

    A time that cannot be true is taken again. If that does not help, the host's clock takes over.
    A GPU's clock rate is raised before the first timing, and a sample counts if the rate was up on both sides of it.
    """

    def __init__(self, backend: Backend) -> None:
        device = backend.describe()
        self.host_clock = not device.event_times
        self._gpu = device.kind == "gpu"
        self._cold_us = _COLD_US[device.kind]
        self._delay = _batch_delay(backend) if self._gpu else None
        self._fixed_kernels = cache(partial(FixedKernel, backend))
        self._leading_loads, self._retaking_us = 0, _RETAKING_US
        self.raised_us: float | None = 0.0 if self._gpu else None
        """The fixed kernel's time under load. 0 until that is known, and None where the rate needs no watching."""

    @property
    def fixed_kernel(self) -> FixedKernel:
        return self._fixed_kernels(self.host_clock)

    def microseconds(self, elapsed: Elapsed) -> float:
        """NaN for a time that cannot be true."""
        return microseconds(elapsed, self.host_clock)

    def samples(self, batches: Sequence[tuple[Run, int]]) -> list[float]:
        """Microseconds for a run in each batch of runs."""
        samples = [math.nan] * len(batches)
        for _ in range(_ATTEMPTS):
            wanted = [index for index, sample in enumerate(samples) if math.isnan(sample)]
            for index, sample in zip(wanted, self._take([batches[index] for index in wanted]), strict=True):
                samples[index] = sample
            if not any(map(math.isnan, samples)):
                return samples
        self.host_clock, self.raised_us = True, None if self.raised_us is None else 0.0
        return self.samples(batches)

    def _start(self, run: Run, count: int) -> Pending[float]:
        delay = None if self.host_clock else self._delay  # the host's clock would count it
        elapsed = run.time(count, delay(count * run.length) if delay else None)
        return lambda: self.microseconds(elapsed()) / count

    def _take(self, batches: Sequence[tuple[Run, int]]) -> list[float]:
        """Many are asked for before any is awaited. They are taken in their order, which a race relies on."""
        if self.raised_us is None:
            return [sample() for sample in [self._start(*batch) for batch in batches]]
        fixed, samples, retakes = self.fixed_kernel, list[float](), 0
        self.raised_us = raised_us = self.raised_us or fixed.read(0.0).last_us
        while wanted := batches[len(samples) :][:_SAMPLES_AT_ONCE]:
            if retakes > 1:  # the clock falls even while an answer crosses the link
                self._leading_loads = _LEADING_LOADS
            if self._leading_loads:
                self._leading_loads, self._retaking_us = self._leading_loads - 1, self._retaking_us - ONE_PERIOD_US
                fixed.load(ONE_PERIOD_US, raised_us)
            before, pending = fixed.time(), [(self._start(*batch), fixed.time()) for batch in wanted]
            taken, limit_us = [sample() for sample, _ in pending], SAME_RATE * raised_us
            slow = [rate() > limit_us for rate in (before, *(after for _, after in pending))]
            if any(slow) and self._retaking_us > 0:
                kept, reading = max(0, slow.index(True) - 1), fixed.read(limit_us)
                if reading.fastest_us > limit_us:  # heat, which load does not cure
                    self.raised_us = raised_us = reading.last_us
                retakes = 1 if kept else retakes + 1
                lost_us = np.nansum([us * count for us, (_, count) in zip(taken[kept:], wanted[kept:], strict=True)])
                self._retaking_us -= reading.loaded_us + lost_us
                if retakes <= _RETAKES and self._retaking_us > 0:
                    samples += taken[:kept]
                    continue
            samples, retakes = samples + taken, 0
        return samples

    def time(self, run: Run, first_us: float, best_us: float, sharers: int = 1, *, spills: bool = False) -> Timing:
        """`first_us` is the time of the run that was verified, during which `sharers` workers shared the device.

        Where that is NaN, it spares no runs. A plan that `spills` gets repeats only if one run beats `best_us`.
        """
        self._retaking_us = _RETAKING_US
        hopeless_us = best_us if spills else _FAR_SLOWER * best_us
        if first_us > sharers * hopeless_us + (_RAISING_US if self.raised_us else self._cold_us):
            return Timing(first_us, host_clock=self.host_clock)
        same_clock, [warm_us] = self.host_clock, self.samples([(run, 1)])
        first_us = first_us if same_clock == self.host_clock else math.nan
        if self._gpu and not spills and 0 < warm_us - hopeless_us < _LATE_US:
            warm_us = min(warm_us, *self.samples([(run, _batch_size(run, warm_us, _BATCH_US))] * 2))
        if warm_us > hopeless_us:
            return Timing(warm_us, host_clock=self.host_clock)
        if self._gpu and (least_us := min(first_us, warm_us)) > max(_SLOWER * best_us, _BATCH_US):
            return Timing(least_us, host_clock=self.host_clock)
        # A CPU shares its cores with everything else, so its times scatter more.
        repeats = max(3, min(5, int(5e3 / warm_us)) if self._gpu else min(9, int(2e5 / warm_us)))
        batch, samples = (run, _batch_size(run, warm_us, _BATCH_US)), list[float]()
        if self._gpu and warm_us > _BEHIND * best_us:
            samples = self.samples([batch] * 2)
            if min(samples) > _BEHIND * best_us:
                return Timing(min(samples), host_clock=self.host_clock)
        same_clock, more = self.host_clock, self.samples([batch] * (repeats - len(samples)))
        samples = more + samples * (same_clock == self.host_clock)
        return summarise(samples, host_clock=self.host_clock)

    def race(self, runs: Sequence[Run]) -> list[Timing]:
        """Times the runs interleaved, so that a drifting clock or a busy moment affects all alike."""
        self._retaking_us = _RETAKING_US
        warm = self.samples([(run, 1) for run in runs])
        batches = [(run, _batch_size(run, about, 2000)) for run, about in zip(runs, warm, strict=True)]
        close = [about <= _FAR_SLOWER * min(warm) + 1000 for about in warm]
        round_us = sum(about for about, is_close in zip(warm, close, strict=True) if is_close)
        rounds = max(5, min(9 if self._gpu or not all(run.batchable for run in runs) else 21, int(1.5e6 / round_us)))
        turns = [range(len(runs))[:: -1 if number % 2 else 1] for number in range(rounds)]  # none is always the last
        order = [(number, index) for number in range(rounds) for index in turns[number] if close[index] or number < 2]
        samples = np.full((rounds, len(runs)), math.nan)
        samples[tuple(np.transpose(order))] = self.samples([batches[index] for _, index in order])
        return [
            replace(summarise(own[~np.isnan(own)], host_clock=self.host_clock), time_us=float(time_us))
            for own, time_us in zip(samples.T, _levelled(samples, close), strict=True)
        ]


def _levelled(samples: NDArray[np.float64], in_every_round: list[bool]) -> NDArray[np.float64]:
    """Each run's median, once each round is scaled to the usual round's pace.

    Plain medians would differ by the whole of a slowdown that began in the middle round.
    """
    whole = samples[:, in_every_round]
    pace = np.median(whole / np.median(whole, axis=0), axis=1, keepdims=True)
    levelled: NDArray[np.float64] = np.nanmedian(samples / pace, axis=0) * np.median(pace)
    return levelled


def _batch_size(run: Run, about_us: float, batch_us: float) -> int:
    return min(_MAX_BATCH, math.ceil(batch_us / about_us)) if run.batchable else 1
