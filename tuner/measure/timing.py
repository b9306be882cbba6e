"""Timing plans: device time for all their steps, after a warm-up, as a median with its spread."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
import pyopencl as cl

from tuner.device.capabilities import Capabilities
from tuner.measure.outcome import Timing

HOPELESS = 3
"""A candidate this many times slower than the best so far gets no repeats."""
_MAX_BATCH = 24
_COLD_US = {"gpu": 1000, "cpu": 500_000}
"""What a first run may take on top: cold caches, lazy allocation, and on a CPU a compilation between two launches."""


class Runnable(Protocol):
    queue: cl.CommandQueue
    batchable: bool

    def enqueue(self, wait_for: list[cl.Event] | None = None) -> list[cl.Event]: ...


def summarise(samples: Sequence[float], *, host_clock: bool = False) -> Timing:
    low, median, high = np.percentile(samples, (25, 50, 75))
    return Timing(float(median), float((high - low) / 2 / median), host_clock)


class Clock:
    """Reads the queue's events, until they show a time that cannot be true; from then on, the host's clock."""

    def __init__(self, device: Capabilities) -> None:
        self.host_clock = not device.event_times
        self._gpu = device.kind == "gpu"
        self._cold_us = _COLD_US[device.kind]

    def sample(self, run: Runnable, count: int = 1) -> float:
        """Microseconds for each of `count` runs, back to back."""
        count = count if run.batchable else 1
        # A short kernel ends before Python has enqueued the next, so a batch waits until all of it is in the queue.
        gate = cl.UserEvent(run.queue.context) if count > 1 and self._gpu else None
        started = time.perf_counter()
        try:
            events = run.enqueue([gate] if gate else None)
            for _ in range(count - 1):
                events += run.enqueue()
        finally:
            if gate:
                started = time.perf_counter()
                gate.set_status(cl.command_execution_status.COMPLETE)
        events[-1].wait()
        host_us = (time.perf_counter() - started) * 1e6
        if not self.host_clock:
            device_us: float = (events[-1].profile.end - events[0].profile.start) / 1e3
            if 0 < device_us < 2 * host_us + 100:
                return device_us / count
            self.host_clock = True
        return host_us / count

    def _batch(self, run: Runnable, about_us: float, batch_us: float) -> Callable[[], float]:
        count = min(_MAX_BATCH, math.ceil(batch_us / about_us))
        return lambda: self.sample(run, count)

    def time(self, run: Runnable, first_us: float, best_us: float, crowd: int = 1) -> Timing:
        """`first_us` is the time of the run that was verified, during which `crowd` workers shared the device."""
        if first_us > crowd * HOPELESS * best_us + self._cold_us:
            return Timing(first_us, host_clock=self.host_clock)
        warm_us = self.sample(run)
        if warm_us > HOPELESS * best_us:
            return Timing(warm_us, host_clock=self.host_clock)
        # A CPU shares its cores with everything else, so its times scatter more.
        repeats = max(3, min(5, int(5e3 / warm_us)) if self._gpu else min(9, int(2e5 / warm_us)))
        batch = self._batch(run, warm_us, 500)
        return summarise([batch() for _ in range(repeats)], host_clock=self.host_clock)

    def race(self, runs: Sequence[Runnable]) -> list[Timing]:
        """Times the runs in turns, so that a drifting clock or a busy moment falls on all alike."""
        warm = [self.sample(run) for run in runs]
        batches = [self._batch(run, about, 2000) for run, about in zip(runs, warm, strict=True)]
        close = [about <= HOPELESS * min(warm) + 1000 for about in warm]
        round_us = sum(about for about, is_close in zip(warm, close, strict=True) if is_close)
        samples: list[list[float]] = [[] for _ in runs]
        for turn in range(max(5, min(9 if self._gpu else 21, int(1.5e6 / round_us)))):
            for batch, is_close, own in zip(batches, close, samples, strict=True):
                if is_close or turn < 2:
                    own.append(batch())
        return [summarise(own, host_clock=self.host_clock) for own in samples]
