"""Listing spaces ahead, in processes of their own.

A GPU's space takes about half a second of Python. In the tuner's process that also slows every choice of a candidate,
so on a host with many cores a model's workers would wait for most of a short budget.
"""

import queue
from collections import Counter, deque
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from math import inf
from pathlib import Path

from tuner.device.capabilities import Capabilities
from tuner.measure.outcome import CandidateError
from tuner.measure.process import WorkerProcess
from tuner.measure.requests import Compute
from tuner.ops.core.config import Config, Setting
from tuner.ops.core.family import estimate
from tuner.ops.core.problem import Problem
from tuner.tuning.options import Options
from tuner.tuning.space import Space

Listing = dict[Config, float]
"""A problem's candidates in their order, with their estimates."""
_Row = tuple[tuple[str, ...], tuple[Setting, ...]]
"""A config's names and values, which pickle faster than it does."""

_AHEAD = 16


@cache
def _bundled_space(device: Capabilities) -> Space:
    return Space(Options(), device, ())


def _rows(problem: Problem, device: Capabilities) -> list[tuple[_Row, float]]:
    shared: dict[tuple[str, ...], tuple[str, ...]] = {}
    return [
        ((shared.setdefault(names := tuple(config), names), tuple(config.values())), estimate(config, problem, device))
        for config in _bundled_space(device).candidates(problem)
    ]


class Listers:
    """For problems whose space is the bundled one, in the order in which they will be asked for, once for each call."""

    def __init__(self, problems: Iterable[Problem], device: Capabilities, processes: int, directory: Path) -> None:
        self._wanted = Counter(problems)
        self._waiting, self._device, self._closed = deque(self._wanted), device, False
        self._processes = [WorkerProcess(directory) for _ in range(processes)]
        self._idle: queue.SimpleQueue[WorkerProcess] = queue.SimpleQueue()
        for process in self._processes:
            self._idle.put(process)
        self._threads = ThreadPoolExecutor(processes)
        self._begun: dict[Problem, Future[list[tuple[_Row, float]]]] = {}
        self._configs: dict[_Row, Config] = {}
        """Problems share most of their candidates."""
        for _ in range(_AHEAD):
            self._begin_next()

    def _begin_next(self) -> None:
        if self._waiting:
            problem = self._waiting.popleft()
            self._begun[problem] = self._threads.submit(self._list, problem)

    def _list(self, problem: Problem) -> list[tuple[_Row, float]]:
        process = self._idle.get()
        try:
            return process.call(Compute(partial(_rows, problem, self._device)), lambda: inf, lambda: self._closed)
        finally:
            self._idle.put(process)

    def take(self, problem: Problem) -> Listing | None:
        """Waits for it. None for a problem that is not among them, or whose process was killed."""
        self._begin_next()
        self._wanted[problem] -= 1
        if future := self._begun.get(problem) if self._wanted[problem] > 0 else self._begun.pop(problem, None):
            with suppress(CandidateError):
                return {self._config(row): time_us for row, time_us in future.result()}
        return None

    def _config(self, row: _Row) -> Config:
        if (config := self._configs.get(row)) is None:
            config = self._configs[row] = Config(dict(zip(*row, strict=True)))
        return config

    def close(self) -> None:
        self._closed = True
        self._threads.shutdown(cancel_futures=True)
        for process in self._processes:
            process.stop()
