"""A whole job's progress on standard error: one live line on a terminal, and a few plain lines anywhere else."""

import math
import re
import sys
import time
from collections import Counter, deque
from collections.abc import Mapping
from typing import Self

from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from tuner.measure.outcome import Outcome
from tuner.ops.core.context import CallKey
from tuner.ops.core.problem import Problem
from tuner.report.units import counted, duration, period
from tuner.tuning.progress import Listener, Result, Standing

FEW_PROBLEMS = 4
"""Up to so many, each problem gets lines of its own."""
_LEAST_LOG_SECONDS = 5
_LATEST_PROBLEMS = 256
_LOG_LINES = 12
"""Of a job with a budget. Without one, the lines grow rarer as it goes on."""


def failures(trials: Mapping[Outcome, int]) -> str:
    return ", ".join(f"{trials[kind]} {kind}" for kind in Outcome if kind is not Outcome.OK and trials.get(kind))


def _outcome(result: Result) -> str:
    best = f"{duration(result.time_us)} with {result.config}" if result.config else "no correct candidate"
    return f"{sum(result.trials.values())} trials: {best}"


class LiveListener(Listener):
    """`seconds` is the job's budget, which starts now."""

    def __init__(self, seconds: float | None = None) -> None:
        self._terminal = sys.stderr.isatty()
        self._console = Console(stderr=True, force_terminal=self._terminal, markup=False, highlight=False, emoji=False)
        self._began, self._budget = time.monotonic(), seconds or math.inf
        self._ends_at = self._began + self._budget
        """By the budget, or by the pace of the trials if that is sooner."""
        self._next_line, self._text = 0.0, "starting"
        self._problems = self._done = self._new_trials = 0
        self._trials = Counter[Outcome]()
        """Of the problems that are done."""
        self._open: dict[CallKey, Standing] = {}
        self._names = deque[str](maxlen=_LATEST_PROBLEMS)
        self._workers: set[str] = set()
        self._noticed: set[str] = set()
        self._kinds = Counter[str]()
        """Of the notices about one problem among many."""
        self._live = Live(console=self._console, transient=True, get_renderable=self._bar)

    def __enter__(self) -> Self:
        if self._terminal:
            self._live.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._terminal:
            self._live.stop()
        if left_out := self._kinds.total() - len(self._kinds):
            self._print(f"Left out: {counted(left_out, 'notice')} like those above, about other problems.")

    def _line(self) -> str:
        left = self._ends_at - time.monotonic()
        return f"{self._text}, {period(left)} left" if 0.5 < left < math.inf else self._text

    def _bar(self) -> RenderableType:
        """Called from the terminal's thread."""
        total = self._ends_at - self._began
        row = Table.grid(padding=(0, 1))
        bar = ProgressBar(total if total < math.inf else None, time.monotonic() - self._began, width=20)
        row.add_row(bar, Text(self._line(), no_wrap=True, overflow="ellipsis"))
        return row

    def _print(self, text: str) -> None:
        self._console.print(text, soft_wrap=True)

    def _show(self, text: str) -> None:
        self._text, now = text, time.monotonic()
        if not self._terminal and now >= self._next_line:
            span = self._budget if now - self._began < self._budget < math.inf else 4 * (now - self._began)
            self._next_line = now + max(_LEAST_LOG_SECONDS, span / _LOG_LINES)
            self._print(self._line())

    def _show_trials(self) -> None:
        standings = list(self._open.values())
        trials = sum((Counter(standing.trials) for standing in standings), self._trials)
        planned = self._trials.total() + sum(standing.planned for standing in standings)
        waiting = planned * self._problems / max(1, self._done + len(standings)) - trials.total()
        if self._new_trials:
            seconds = time.monotonic() - self._began
            self._ends_at = self._began + min(self._budget, seconds * (1 + max(0, waiting) / self._new_trials))
            if seconds > self._budget:  # every problem still gets one trial
                self._ends_at = self._began + seconds * self._problems / max(1, self._done + len(standings) / 2)
        if self._problems > 1:
            counts = f"{self._done}/{self._problems} problems done, {counted(trials.total(), 'trial')}"
        else:
            counts = f"{trials.total()}/{planned} trials, best {duration(standings[0].best_us)}"
        self._show(", ".join(filter(None, (counts, failures(trials)))))

    def notice(self, text: str) -> None:
        """What is said of one problem among many is not said again of the others."""
        if text in self._noticed:
            return
        self._noticed.add(text)
        if self._problems > FEW_PROBLEMS and (named := [name for name in self._names if name in text]):
            self._kinds[kind := re.sub(r"\d+", "", text.replace(max(named, key=len), ""))] += 1
            if self._kinds[kind] > 1:
                return
        self._print(text)

    def stage(self, text: str) -> None:
        self._next_line, self._ends_at = 0.0, self._began + self._budget
        self._show(text)

    def started(self, problem: Problem, number: int, total: int) -> None:
        self._problems = total
        self._names.append(str(problem))
        if number == 1:  # one listener may serve several jobs
            self._done, self._trials = 0, Counter()
        if total <= FEW_PROBLEMS:
            self._print(f"[{number}/{total}] {problem}")
        elif not self._new_trials:
            self._show(f"{number}/{total} problems begun")

    def progressed(self, standing: Standing) -> None:
        self._open[CallKey(standing.problem, standing.context)] = standing
        self._new_trials += 1
        self._show_trials()

    def finished(self, result: Result) -> None:
        self._open.pop(result.key, None)
        self._done, self._trials = self._done + 1, self._trials + Counter(result.trials)
        if not result.config:
            self._print(f"{result.problem}: {_outcome(result)}")
        if self._problems > 1 and self._new_trials:
            self._show_trials()

    def assigned(self, problem: Problem, worker: str) -> None:
        if worker not in self._workers:
            self._workers.add(worker)
            self._print(f"{problem} goes to {worker}")

    def delivered(self, result: Result, worker: str, number: int, total: int) -> None:
        if not result.config or (number - 1) % math.ceil(total / _LOG_LINES) == 0:
            self._print(f"[{number}/{total}] {result.problem} from {worker}, {_outcome(result)}")
        self._ends_at = self._began + min(self._budget, (time.monotonic() - self._began) * total / number)
        self._text = f"{number}/{total} problems done"
