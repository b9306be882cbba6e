"""Timing plans: device time for all their steps, after a warm-up, as a median with its spread."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Protocol

import numpy as np
import pyopencl as cl

from tuner.device.executor import Executable, Executor
from tuner.device.plan import Launch, Memory, Plan, Value
from tuner.device.sources import bundled_program
from tuner.measure.outcome import Timing

HOPELESS = 3
"""A candidate this many times slower than the best so far gets no repeats."""
_BEHIND = 1.3
"""Nor does one on a GPU that was this much slower in two runs, if each was long enough to be timed alone."""
_BATCH_US = 500
_MAX_BATCH = 16
_SUBMIT_US = 50
"""For a driver to submit a plan of three launches. NVIDIA's takes 14 for each on a profiling queue."""
_CYCLES_PER_TURN = 4
"""Of the delay kernel's loop, at the least."""
_COLD_US = {"gpu": 1000, "cpu": 500_000}
"""What a first run may take on top: cold caches, lazy allocation, and on a CPU a compilation between two launches."""


class Runnable(Protocol):
    queue: cl.CommandQueue
    batchable: bool

    def enqueue(self, wait_for: list[cl.Event] | None = None) -> list[cl.Event]: ...


def summarise(samples: Sequence[float], *, host_clock: bool = False) -> Timing:
    low, median, high = np.percentile(samples, (25, 50, 75))
    return Timing(float(median), float((high - low) / 2 / median), host_clock)


class Starter:
    """Holds a batch back until all of it has reached the device, which then runs it without waiting for the host.

    A user event holds it while Python enqueues. The driver then submits the launches one by one, more slowly than
    short kernels run, so a kernel that only passes time goes ahead of them.
    """

    def __init__(self, executor: Executor) -> None:
        launch = Launch(bundled_program("delay.cl", {}), "delay", (1,), (1,), (Memory("sink"), Value("int32", "turns")))
        self._delay = Executable(executor, Plan((launch,)))
        self._executor, self._buffers = executor, {"sink": executor.allocate(4)}

    @contextmanager
    def holding(self, runs: int) -> Iterator[None]:
        gate = cl.UserEvent(self._executor.context)
        turns = runs * _SUBMIT_US * self._executor.device.clock_mhz // _CYCLES_PER_TURN
        try:
            self._delay.run(self._buffers, {"turns": turns}, [gate])
            yield
        finally:
            gate.set_status(cl.command_execution_status.COMPLETE)


class Clock:
    """Reads the queue's events, until they show a time that cannot be true; from then on, the host's clock."""

    def __init__(self, executor: Executor) -> None:
        self.host_clock = not executor.device.event_times
        self._gpu = executor.device.kind == "gpu"
        self._cold_us = _COLD_US[executor.device.kind]
        self._starter = Starter(executor) if self._gpu else None

    def sample(self, run: Runnable, count: int | None = None) -> float:
        """Microseconds for each of `count` runs, back to back. Without a count, for one that may have to compile."""
        starter = self._starter if count and not self.host_clock else None
        count = count if count and run.batchable else 1
        started = time.perf_counter()
        with starter.holding(count) if starter else nullcontext():
            events = [event for _ in range(count) for event in run.enqueue()]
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
        warm_us = self.sample(run, 1)
        if warm_us > HOPELESS * best_us:
            return Timing(warm_us, host_clock=self.host_clock)
        if self._gpu and (least_us := min(first_us, warm_us)) > max(_BEHIND * best_us, _BATCH_US):
            return Timing(least_us, host_clock=self.host_clock)
        # A CPU shares its cores with everything else, so its times scatter more.
        repeats = max(3, min(5, int(5e3 / warm_us)) if self._gpu else min(9, int(2e5 / warm_us)))
        batch = self._batch(run, warm_us, _BATCH_US)
        return summarise([batch() for _ in range(repeats)], host_clock=self.host_clock)

    def race(self, runs: Sequence[Runnable]) -> list[Timing]:
        """Times the runs in turns, so that a drifting clock or a busy moment falls on all alike."""
        warm = [self.sample(run, 1) for run in runs]
        batches = [self._batch(run, about, 2000) for run, about in zip(runs, warm, strict=True)]
        close = [about <= HOPELESS * min(warm) + 1000 for about in warm]
        round_us = sum(about for about, is_close in zip(warm, close, strict=True) if is_close)
        samples: list[list[float]] = [[] for _ in runs]
        for turn in range(max(5, min(9 if self._gpu else 21, int(1.5e6 / round_us)))):
            for batch, is_close, own in zip(batches, close, samples, strict=True):
                if is_close or turn < 2:
                    own.append(batch())
        return [summarise(own, host_clock=self.host_clock) for own in samples]
