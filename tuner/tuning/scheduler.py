"""Tuning problems side by side on one pool, in rounds: a worker goes to the problem with the most to gain.

So they learn from each other, no worker waits while one is listed or has its finals, and all have a result early.
"""

import sys
import time
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from typing import Any

from tuner.interrupts import WAKE_SECONDS, deferred_interrupts
from tuner.measure.pool import Pool, host_cores
from tuner.ops.core.context import CallKey
from tuner.ops.core.hooks import OwnSpace
from tuner.ops.core.problem import Problem
from tuner.search.transfer import History
from tuner.tuning.budget import Budget, FixedShare
from tuner.tuning.listing import Listers
from tuner.tuning.problem_run import Outputs, ProblemRun, case_store, prepare
from tuner.tuning.progress import Result
from tuner.tuning.related import group_of
from tuner.tuning.space import Space
from tuner.tuning.task import Task, TaskDone
from tuner.tuning.trials import FINALISTS, Trials

_SWITCH_SECONDS = 0.0005
_MOST_LISTERS = 4
_MOST_OPEN = 48
_MOST_CANDIDATES = 500_000
"""Of all the open problems, which bounds the tuner's memory."""
_STAYING = 2.0
"""A worker leaves a problem only for this many times the gain, since it must upload the other's test inputs."""


@contextmanager
def _quick_thread_switches() -> Iterator[None]:
    """While a space is listed, each request to a worker would wait 5 ms several times, with the device reserved."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(min(usual, _SWITCH_SECONDS))
    try:
        yield
    finally:
        sys.setswitchinterval(usual)


def next_in_turn(wanting: Iterable[Trials], staying: Trials | None) -> Trials:
    """Every problem's first trial comes first. One whose reference is not ready gets no second worker."""

    def rank(trials: Trials) -> tuple[bool, bool, float]:
        gain = trials.expected_gain(len(trials.pending)) * (_STAYING if trials is staying else 1)
        return trials.is_untried, trials.cases.ready or not trials.pending, gain

    return max(wanting, key=rank)


class Scheduler:
    """All decisions, writes and calls of the listener are made in the thread that calls `run`."""

    def __init__(self, space: Space, pool: Pool, budget: Budget, outputs: Outputs) -> None:
        self._space, self._pool, self._budget, self._outputs = space, pool, budget, outputs
        self._listener = outputs.listener
        self._room = pool.room_for_problems()
        self._preparing: Future[Trials] | None = None
        self._listers: Listers | None = None
        self._waiting: deque[CallKey] = deque()
        self._runs: list[ProblemRun] = []
        self.results: dict[CallKey, Result] = {}
        self._related: dict[Hashable, list[History]] = defaultdict(list)
        self._freed: list[Trials] = []
        """The problems whose trials have just ended."""
        self._begun_at: dict[Future[Any], float] = {}
        self._charged_at = self._opened_at = time.monotonic()

    def run(self, keys: Sequence[CallKey], task_of: Callable[[CallKey], Task]) -> None:
        """An interrupt stores each problem's best verified result, and then passes through."""
        self._waiting, self._pool.notice = deque(keys), self._listener.notice
        self._list_ahead([key.problem for key in keys if self._space.is_bundled(key.problem)])
        try:
            with _quick_thread_switches(), deferred_interrupts() as handle_interrupts:
                while self._waiting or self._preparing or self._runs:
                    if self._may_open():
                        self._open(task_of(self._waiting.popleft()), len(keys))
                    self._wait()
                    handle_interrupts()
                    self._collect()
                    self._end_searches()
                    self._advance_finals()
                    self._begin_trials()
        except KeyboardInterrupt:
            for run in self._runs:
                run.store_best_so_far()
            raise
        finally:
            if self._listers:
                self._listers.close()

    def _list_ahead(self, problems: list[Problem]) -> None:
        """Only where the host's work disturbs no measurement."""
        pool, processes = self._pool, min(_MOST_LISTERS, host_cores() // 4, len(problems) // 2)
        if processes and pool.device.kind == "gpu" and not pool.sensor:
            self._listers = Listers(problems, pool.device, processes, pool.directory)

    def _is_blocked(self) -> bool:
        """The next problem must wait until an open one is done."""
        if not (self._waiting and self._runs):
            return False
        nbytes = self._waiting[0].problem.nbytes + sum(run.nbytes for run in self._runs)
        candidates = sum(run.trials.candidates for run in self._runs)
        return nbytes > self._room or len(self._runs) >= _MOST_OPEN or candidates > _MOST_CANDIDATES

    def _may_open(self) -> bool:
        """References compete for the host's cores, and on a CPU they keep every timing waiting."""
        computing = sum(run.trials.cases.is_busy for run in self._runs)
        most = self._pool.width if self._pool.device.kind == "gpu" else 1
        return bool(self._waiting) and not self._preparing and not self._is_blocked() and computing < most

    def _open(self, task: Task, total: int) -> None:
        pool, problem, number = self._pool, task.problem, total - len(self._waiting)
        self._listener.started(problem, number, total)
        for family in problem.families().values():
            for caveat in family.caveats(problem) if isinstance(family, OwnSpace) else ():
                self._listener.notice(caveat)
        pool.make_room(max([problem.nbytes, *(run.nbytes for run in self._runs)]))
        cases = case_store(problem, pool, task.options.seed, task.context)
        if not task.earlier:
            cases.start()
            if number == 1 and pool.device.kind == "gpu":
                pool.start_workers(int(min(pool.width, total * task.options.trial_limit)), cases)
        related = self._related[group_of(problem)]
        self._preparing = prepare(task, self._space, pool, cases, self._outputs.log, related, self._listers)
        self._opened_at = time.monotonic()

    def _wait(self) -> None:
        busy = {run: run.under_way() for run in self._runs}
        futures: list[Future[Any]] = [future for own in busy.values() for future in own]
        wait([*futures, *filter(None, [self._preparing])], WAKE_SECONDS, FIRST_COMPLETED)
        seconds, self._charged_at = time.monotonic() - self._charged_at, time.monotonic()
        for run, own in busy.items():
            if own and len(run.trials.in_space) > run.trials.resumed:  # the wait for workers to start is nobody's
                self._budget.charge(run.key, seconds * len(own) / len(futures))
        self._pool.deliver_notices()

    def _collect(self) -> None:
        if self._preparing and self._preparing.done():
            trials, self._preparing = self._preparing.result(), None
            self._runs.append(ProblemRun(trials, self._outputs))
            self._budget.open(trials.key, time.monotonic() - self._opened_at)
            trials.limits.cut_off = self._budget.ends_at
            if self._pool.width > FINALISTS and trials.wants_more():
                trials.prefetch_default()
        for run in self._runs:
            for future in [future for future in run.trials.pending if future.done()]:
                seconds = time.monotonic() - self._begun_at.pop(future)
                self._freed.append(run.trials)
                if run.trials.collect(future):
                    self._budget.trial_took(seconds, future.result().seconds if future.result().timing else 0.0)
                    self._listener.progressed(run.trials.standing(self._seconds_left() if run.searching else 0.0))

    def _seconds_left(self) -> float:
        # One that is in its finals is about to make room.
        blocked = self._is_blocked() and all(run.searching for run in self._runs)
        return self._budget.seconds_left(self._pool.width, blocked=blocked)

    def _end_searches(self) -> None:
        """As time runs out, those with the least to gain end first, and their finals show how long the rest take."""
        tried = [run for run in self._runs if run.searching and not run.trials.is_untried]
        for run in sorted(tried, key=lambda run: run.trials.expected_gain()):
            trials = run.trials
            if not (trials.wants_more() or trials.pending) or (self._seconds_left() <= 0 and not self._more_to_try()):
                run.searching, cut_off = False, self._budget.close(run.key)
                if trials.pending:
                    trials.limits.cut_off = cut_off

    def _more_to_try(self) -> bool:
        """No search ends for lack of time before the others have begun, as those may have less to gain."""
        coming = self._preparing or (self._waiting and not self._is_blocked())
        untried = any(run.searching and run.trials.is_untried for run in self._runs)
        return bool(coming or untried) and time.monotonic() < self._budget.ends_at

    def _advance_finals(self) -> None:
        for run in [run for run in self._runs if not (run.searching or run.trials.pending)]:
            if result := run.advance_finals():
                self._runs.remove(run)
                self._budget.finals_took(time.monotonic() - (run.finals_began or 0.0))
                self._pool.deliver_notices()
                self.results[run.key] = result
                self._listener.finished(result)

    def _spare_workers(self) -> int:
        return self._pool.width - sum(len(run.under_way()) for run in self._runs)

    def _begin_trials(self) -> None:
        while self._spare_workers() > 0 and (wanting := list(filter(self._may_begin, self._runs))):
            trials = next_in_turn((run.trials for run in wanting), self._freed.pop() if self._freed else None)
            trials.begin()
            self._begun_at |= dict.fromkeys(trials.pending.keys() - self._begun_at.keys(), time.monotonic())
        self._freed.clear()
        for run in () if self._waiting or self._preparing else self._runs:
            if run.trials.pending and self._spare_workers() >= FINALISTS:
                run.trials.prefetch_winners()

    def _may_begin(self, run: ProblemRun) -> bool:
        """Where time is short, a search pauses for the others' first trials, unless its workers would then be idle."""
        fills_in = self._pool.device.kind == "gpu" or len(self._runs) == 1
        in_time = time.monotonic() < self._budget.ends_at and (
            fills_in or not self._more_to_try() or self._seconds_left() > 0
        )
        return run.searching and (in_time or run.trials.is_untried) and run.trials.wants_more()


def tune_problem(task: Task, space: Space, pool: Pool, outputs: Outputs) -> TaskDone:
    """Within the task's share, as a fleet's worker does."""
    budget = FixedShare(task.key, task.share)
    scheduler = Scheduler(space, pool, budget, outputs)
    scheduler.run([task.key], lambda _: task)
    return TaskDone(scheduler.results[task.key], time.monotonic() - budget.stop_at)
