"""A tuning job: checks its input, tunes each problem in turn under the budget, and keeps the table up to date."""

import math
import os
import time
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from tuner.device.capabilities import Capabilities
from tuner.device.discovery import all_devices, choose_device, describe, require_toolchain
from tuner.errors import CltuneWarning, InputError, TuningError
from tuner.measure.bench import Bench
from tuner.measure.pool import Pool
from tuner.ops.config import Config
from tuner.ops.family import default_config, estimate, shortlist
from tuner.ops.problem import Problem
from tuner.ops.registry import problem_from_json
from tuner.search.journal import Journal, journal_beside
from tuner.table.finding import shipped_table
from tuner.table.lookup import Lookup
from tuner.tuning.finals import Finals, Verdict, failure_of
from tuner.tuning.options import Options
from tuner.tuning.progress import Listener, Result
from tuner.tuning.space import Space
from tuner.tuning.trials import Assignment, Trials
from tuner.tuning.writer import TableWriter

Problems = Problem | Mapping[Problem, int] | Iterable[Problem | Mapping[str, Any]]

_NEIGHBOURS = 4
_STARTS = 12


def count_problems(problems: Problems) -> Counter[Problem]:
    if isinstance(problems, Problem) or (isinstance(problems, Mapping) and "op" in problems):
        problems = [problems]  # type: ignore[list-item]
    if isinstance(problems, Mapping):
        return Counter(problems)
    return Counter(problem_from_json(each) if isinstance(each, Mapping) else each for each in problems)


def require_room(problem: Problem, device: Capabilities) -> None:
    """Verification holds each tensor with guards around it, and a float32 reference beside each output."""
    tensors = problem.tensors()
    largest = max(tensor.size * max(tensor.itemsize, 4 if name == "out" else 1) for name, tensor in tensors.items())
    if largest + (1 << 20) > device.max_allocation or 3 * problem.nbytes > device.global_memory:
        raise InputError(
            f"{problem} is too large for {device.name}: tuning needs a buffer of {largest >> 20:,} MB and "
            f"{3 * problem.nbytes >> 20:,} MB of memory in all, and the device allows "
            f"{device.max_allocation >> 20:,} MB and {device.global_memory >> 20:,} MB"
        )


class Job:
    """Making one checks all its input, and touches no file."""

    def __init__(self, problems: Problems, options: Options, listener: Listener | None = None) -> None:
        self._ends_at = time.monotonic() + (options.time_seconds or math.inf)
        self.counts = count_problems(problems)
        self._options, self._listener = options, listener or Listener()
        self._index = choose_device(options.device)
        self.device = describe(all_devices()[self._index])
        self.space = Space(options, self.device, self.counts)
        for problem in self.counts:
            require_room(problem, self.device)
            self.space.require_candidates(problem)
        self.table_path = Path(options.table or f"results/{self.device.slug}.json")
        self.results: list[Result] = []
        """Of the problems that are done."""
        self._wrapping_up = 0.0

    def run(self) -> list[Result]:
        """An interrupt saves the best verified result so far, and then passes through."""
        options, device = self._options, self.device
        require_toolchain(device)
        writer = TableWriter(self.table_path, device)
        journal_path = Path(options.journal or journal_beside(self.table_path))
        if journal_path.resolve() == self.table_path.resolve():
            raise InputError("--journal and --table must be different files")
        debug = self.table_path.with_suffix(".debug").resolve() if options.debug else None
        with (
            Journal(journal_path) as journal,
            Pool(self._index, device, workers=options.workers, debug=debug) as pool,
            writer,
        ):
            if device.kind == "cpu":
                chosen = options.device is not None or os.environ.get("CLTUNE_DEVICE")
                self._listener.notice(f"{'Tuning' if chosen else 'No GPU was found, so tuning'} a CPU: {device.name}")
            if debug:
                self._listener.notice(f"Each program's source, options and build log are kept in {debug}")
            self._tune_all(pool, journal, writer)
        return self.results

    def _tune_all(self, pool: Pool, journal: Journal, writer: TableWriter) -> None:
        problems, shipped = list(self.counts), shipped_table(self.device)
        weights = [self._weight(problem) for problem in problems]
        weight_left, bench = sum(weights), None
        for number, (problem, weight) in enumerate(zip(problems, weights, strict=True), start=1):
            self._listener.started(problem, number, len(problems))
            bench = bench or self._bench(problem, pool)
            following = self._bench(problems[number], pool) if number < len(problems) else None
            if following and self.device.kind == "gpu" and problems[number] not in writer.table.entries:
                following.start()  # the host has time for the next reference while the GPU is busy
            lookup = Lookup([writer.table, *filter(None, [shipped])], self.device)
            assignment = Assignment(
                problem,
                self.space.candidates(problem),
                self.space.is_narrowed(problem),
                [] if self._options.fresh else journal.trials(self.device, problem),
                self._starts(problem, lookup),
                self._options,
            )
            pool.make_room(problem.nbytes)
            trials = Trials(assignment, pool, bench, lambda trial: journal.add(self.device, trial))
            self._tune(trials, writer, self._stop_at(weight / weight_left, len(problems) - number + 1))
            bench.close()
            weight_left, bench = max(weight_left - weight, 1e-9), following

    def _tune(self, trials: Trials, writer: TableWriter, stop_at: float) -> None:
        problem = trials.problem
        finals = Finals(trials, writer.table.entries.get(problem), self._listener)
        try:
            trials.search(stop_at, self._listener)
            searched = time.monotonic()
            verdict = finals.decide()
        except KeyboardInterrupt:
            _store(finals.so_far(), writer)
            raise
        self._wrapping_up = time.monotonic() - searched
        _store(verdict, writer)
        winner = verdict.winner
        outcome = (winner.config, winner.time_us, winner.default_time_us) if winner else (None, None, None)
        failure = "" if winner else failure_of(trials)
        self.results.append(Result(problem, *outcome, trials.counts(), trials.resumed, self.counts[problem], failure))
        self._listener.finished(self.results[-1])

    def _bench(self, problem: Problem, pool: Pool) -> Bench:
        return Bench(lambda: problem.cases(np.random.default_rng(self._options.seed)), pool.directory)

    def _weight(self, problem: Problem) -> float:
        """A problem's claim on the time budget. Gains shrink with each trial, so it grows slower than its share."""
        return math.sqrt(self.counts[problem] * estimate(default_config(problem, self.device), problem, self.device))

    def _stop_at(self, share: float, problems_left: int) -> float:
        """When this problem's search should end, leaving time for its finals and for the problems after it."""
        now = time.monotonic()
        spare = self._ends_at - now - problems_left * self._wrapping_up
        return now + max(0.0, spare) * min(share, 1.0) * (0.9 if self._wrapping_up else 0.75)

    def _starts(self, problem: Problem, lookup: Lookup) -> list[Config]:
        """The winners of similar problems, then the families' own shortlists."""
        near = lookup.neighbours(problem, _NEIGHBOURS)
        seconds = (each.config for entry in near[:1] for each in entry.runners_up[:2])
        known = (*(entry.config for entry in near), *seconds, *shortlist(problem, self.device)[:6])
        return list(dict.fromkeys(known))[:_STARTS]


def _store(verdict: Verdict, writer: TableWriter) -> None:
    if verdict.winner and verdict.store:
        writer.put(verdict.winner)


class _Warning(Listener):
    def notice(self, text: str) -> None:
        warnings.warn(text, CltuneWarning, stacklevel=2)


def tune(problems: Problems, *, listener: Listener | None = None, **options: Any) -> list[Result]:
    """Tunes the problems, updates the table, and returns a result for each.

    Args:
        problems: One problem, several, or a mapping from problems to how often each occurs. A problem may be given
            as its JSON document.
        listener: Is told of progress. Without one, notices are issued as warnings.
        **options: The command line's tuning options, such as `trials=50`, `time="10m"` or `set={"m0": [4, 8]}`.

    Raises:
        InputError: Before any tuning, with existing files untouched.
        TuningError: No candidate of some problem was correct. The others' entries are in the table.
    """
    if unknown := options.keys() - {each.name for each in fields(Options)}:
        raise InputError(f"there is no tuning option {min(unknown)!r}")
    results = Job(problems, Options(**options), listener or _Warning()).run()
    require_winners(results)
    return results


def require_winners(results: Iterable[Result]) -> None:
    if failures := [result.failure for result in results if result.config is None]:
        raise TuningError(failures[0] + (f"\n(and {len(failures) - 1} more problems)" if failures[1:] else ""))
