"""One problem on its way through a job: its space is listed, then come the search and the final comparison."""

import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

from tuner.device.capabilities import Capabilities
from tuner.measure.cases import CaseStore
from tuner.measure.limits import Steps
from tuner.measure.pool import Pool
from tuner.ops.core.call_cases import cases_of
from tuner.ops.core.context import CallKey, Context
from tuner.ops.core.problem import Problem
from tuner.search.journal import Trial
from tuner.search.transfer import History
from tuner.table.entry import Entry
from tuner.tuning.energy import EnergyFinals, EnergyTrials
from tuner.tuning.finals import Finals, failure_of
from tuner.tuning.listing import Listers
from tuner.tuning.progress import Listener, Result
from tuner.tuning.space import Space
from tuner.tuning.task import Task
from tuner.tuning.trials import Trials


@dataclass(frozen=True)
class Outputs:
    log: Callable[[Trial], None]
    store: Callable[[Entry], None]
    listener: Listener


def case_store(problem: Problem, pool: Pool, seed: int, context: Context | None = None) -> CaseStore:
    key = CallKey(problem, context)
    return CaseStore(lambda: cases_of(key, np.random.default_rng(seed)), pool.directory, pool.host_work)


def blas_threads_for(problems: Iterable[Problem], device: Capabilities) -> AbstractContextManager[object]:
    """For a GPU, many references are computed at once. Each gets one thread, unless one is a quarter of the work.

    With more, OpenBLAS would take them one at a time, and its idle threads spin on the cores that builds need.
    """
    flops = [problem.flops for problem in problems]
    side_by_side = device.kind == "gpu" and 4 * max(flops, default=0) < sum(flops)
    return threadpool_limits(1, "blas") if side_by_side else nullcontext()


def prepare(
    task: Task,
    space: Space,
    pool: Pool,
    cases: CaseStore,
    log: Callable[[Trial], None],
    related: list[History],
    listers: Listers | None,
) -> Future[Trials]:
    """Lists the space in a thread, since that takes as long as a build and workers must be fed meanwhile."""
    future: Future[Trials] = Future()

    def work() -> None:
        try:
            kind, listing = EnergyTrials if pool.sensor else Trials, listers.take(task.problem) if listers else None
            with pool.host_work():
                future.set_result(kind(task, space, pool, cases, log, related, listing))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future


class ProblemRun:
    """A problem whose space is listed. None of its methods waits."""

    def __init__(self, trials: Trials, outputs: Outputs) -> None:
        self.trials, self.problem, self._outputs = trials, trials.problem, outputs
        self.key, self.nbytes = trials.key, trials.problem.nbytes
        self.searching = True
        """More trials may begin."""
        self.finals_began: float | None = None
        self._finals = (EnergyFinals if isinstance(trials, EnergyTrials) else Finals)(trials, outputs.listener)
        self._steps = self._finish()
        self._awaited: Future[Any] | None = None
        self._stored = False

    def under_way(self) -> list[Future[Any]]:
        """What it has in the pool, and has not yet dealt with."""
        prefetches = (future for future in self.trials.prefetched.values() if not future.done())
        return list(dict.fromkeys((*self.trials.pending, *prefetches, *filter(None, [self._awaited]))))

    def advance_finals(self) -> Result | None:
        """Goes on with them as far as it can. The result, once they are over."""
        self.finals_began = self.finals_began or time.monotonic()
        try:
            while self._awaited is None or self._awaited.done():
                self._awaited = next(self._steps)
        except StopIteration as stop:
            result: Result = stop.value
            return result
        return None

    def store_best_so_far(self) -> None:
        if not self._stored and (best := self._finals.best_so_far()):
            self._outputs.store(best)

    def _finish(self) -> Steps[Result]:
        trials = self.trials
        winner, is_new = yield from self._finals.decide()
        if winner and is_new:
            self._outputs.store(self._finals.for_table(winner))
        self._stored = True
        yield from trials.prefetched.values()  # unused prefetches still read the test inputs
        trials.cases.close()
        result = Result(self.problem, None, None, None, trials.counts, trials.resumed, trials.task.count)
        result = replace(result, context=self.key.context, candidates=trials.candidates)
        if not winner:
            return replace(result, failure=failure_of(trials))
        fastest = replace(result, config=winner.config, time_us=winner.time_us, default_time_us=winner.default_time_us)
        if not (frugal := winner.frugal if isinstance(trials, EnergyTrials) else None):
            return fastest
        fastest = replace(fastest, energy_j=winner.energy_j)
        return replace(fastest, config=frugal.config, time_us=frugal.time_us, energy_j=frugal.energy_j, fastest=fastest)
