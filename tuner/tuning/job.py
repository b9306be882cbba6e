"""A tuning job: checks its input, tunes its problems under the budget, and keeps the table up to date."""

import math
import os
import sys
import time
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import fields, replace
from functools import partial
from itertools import repeat
from pathlib import Path
from types import MappingProxyType
from typing import Any

from tuner.device.capabilities import Capabilities
from tuner.errors import CltuneError, InputError, TooLargeError, TuningError, warn
from tuner.measure.energy.power import Sensor
from tuner.measure.machines import Machine, open_machine
from tuner.measure.pool import Pool
from tuner.ops.core.config import Config
from tuner.ops.core.context import CallKey
from tuner.ops.core.problem import Problem
from tuner.ops.core.registry import problem_from_json
from tuner.ops.gemm.operands import GemmProblem
from tuner.table.entry import Entry
from tuner.table.finding import default_path
from tuner.tuning.budget import Budget, TimeShare, patience_of, weights
from tuner.tuning.models.last_round import LastRound, seconds_needed
from tuner.tuning.models.model_result import ModelResult
from tuner.tuning.models.ranges import RangeTuning
from tuner.tuning.options import Options
from tuner.tuning.problem_run import Outputs, blas_threads_for
from tuner.tuning.progress import Listener, Result
from tuner.tuning.scheduler import Scheduler
from tuner.tuning.space import Space
from tuner.tuning.store import ResultStore
from tuner.tuning.task import Task
from tuner.workloads.workload import RunnableModel

Problems = Problem | Mapping[Problem, int] | Mapping[CallKey, int] | Iterable[Problem | CallKey | Mapping[str, Any]]

_BUSY_LOAD = 1.25
"""For each core. Above 1, because the load average still holds the command that ran just before."""
_FIRST_SIZES = 0.5
"""Of the time for a range. Two rounds of sizes between those get these parts of what is then left:"""
_ROUNDS = (0.35, 0.55)
_BETWEEN = 0.3
_FEWEST_BETWEEN = 5
"""A size between two others gets that part of a first size's trials, and is left out if time allows not so many."""
_REFERENCE_BYTES = 30
"""The least that computing a product's test cases takes for each element of its result."""


def count_problems(problems: Problems) -> Counter[CallKey]:
    if isinstance(problems, Problem) or (isinstance(problems, Mapping) and "op" in problems):
        problems = [problems]  # type: ignore[list-item]
    counts = Counter[CallKey]()
    for given, count in problems.items() if isinstance(problems, Mapping) else zip(problems, repeat(1)):
        one = problem_from_json(given) if isinstance(given, Mapping) else given
        counts[one if isinstance(one, CallKey) else CallKey(one)] += count
    return counts


def require_room(problem: Problem, device: Capabilities) -> None:
    """Verification holds each tensor with guards around it, and a float32 reference beside each output."""
    tensors = problem.tensors()
    largest = max(tensor.size * max(tensor.itemsize, 4 if name == "out" else 1) for name, tensor in tensors.items())
    if largest + (1 << 20) > device.max_allocation or 3 * problem.nbytes > device.global_memory:
        raise TooLargeError(
            f"{problem} is too large for {device.name}: tuning needs a buffer of {largest >> 20:,} MB and "
            f"{3 * problem.nbytes >> 20:,} MB of memory in all, and the device allows "
            f"{device.max_allocation >> 20:,} MB and {device.global_memory >> 20:,} MB",
            problem,
        )
    # Linux grants more memory than there is, and then kills the process without a word.
    needed = _REFERENCE_BYTES * tensors["out"].size if isinstance(problem, GemmProblem) else 0
    if hasattr(os, "sysconf") and needed > (present := os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")):
        raise TooLargeError(
            f"{problem} is too large for this computer: its references need {needed >> 20:,} MB of memory, and there "
            f"are {present >> 20:,} MB",
            problem,
        )


def without_too_large(
    counts: Mapping[CallKey, int], options: Options, device: Capabilities, listener: Listener
) -> Counter[CallKey]:
    """All of them, unless the options ask to skip those that the device cannot hold."""
    kept = Counter(counts)
    for key in counts if options.skip_too_large else ():
        try:
            require_room(key.problem, device)
        except TooLargeError as error:
            listener.notice(f"Passed over: {error}.")
            del kept[key]
    if counts and not kept:
        raise InputError(f"every problem is too large for {device.name}")
    return kept


def checked_space(keys: Iterable[CallKey], options: Options, device: Capabilities) -> Space:
    """The space, once every problem is known to fit the device and to have a candidate in it."""
    problems = dict.fromkeys(key.problem for key in keys)
    space = Space(options, device, problems)
    for problem in problems:
        require_room(problem, device)
        space.require_candidates(problem)
    return space


def load_notice(machine: Machine, device: Capabilities) -> str | None:
    """Steady competition slows every run alike, so the spread of a timing does not show it."""
    if device.kind != "cpu" or machine.elsewhere or not hasattr(os, "getloadavg"):
        return None
    load, cores = os.getloadavg()[0], os.cpu_count() or 1
    busy = load > _BUSY_LOAD * cores
    return f"The CPU is busy, with a load of {load:.1f} on {cores} cores, so timings may mislead." if busy else None


def sensor_for(machine: Machine, index: int, options: Options) -> Sensor | None:
    return machine.sensor(index, options.sensor) if options.objective == "energy" else None


class Job:
    """Making one checks all its input, and touches no file. The journal is ignored for the calls in `afresh`.

    `models` get a last round, whose time comes out of the budget. Their calls should be among the problems.
    """

    def __init__(
        self,
        problems: Problems,
        options: Options,
        listener: Listener | None = None,
        *,
        afresh: Container[CallKey] = (),
        models: Sequence[RunnableModel] = (),
    ) -> None:
        self._ends_at = time.monotonic() + (options.time_seconds or math.inf)
        counts = count_problems(problems)
        self._options, self._listener, self._afresh = options, listener or Listener(), afresh
        self.machine = open_machine(options.remote, options.agent)
        self.index = self.machine.choose(options.device)
        self.device = self.machine.describe(self.index)
        self.counts = without_too_large(counts, options, self.device, self._listener)
        self.space = checked_space(self.counts, options, self.device)
        self.table_path = Path(options.table or default_path(Path("results"), self.device))
        self.results: list[Result] = []
        """Of the problems that are done."""
        self._models = [model for model in models if self.counts.keys() >= set(model.calls)]
        self.model_results: list[ModelResult] = []

    @property
    def problems(self) -> list[Problem]:
        return list(dict.fromkeys(key.problem for key in self.counts))

    def run(self) -> list[Result]:
        """An interrupt saves the best verified result so far, and then passes through."""
        self.machine.require_toolchain(self.device)
        sensor = sensor_for(self.machine, self.index, self._options)
        try:
            self._run(sensor)
        except OSError as error:  # of a temporary file: the table and the journal have their own messages
            raise TuningError(
                f"tuning stops: {error}. Finished trials are kept; free some space, or set TMPDIR"
            ) from None
        return self.results

    def _run(self, sensor: Sensor | None) -> None:
        seconds = self._options.time_seconds or sys.maxsize
        needed = [seconds_needed(model, self.device, seconds / len(self._models)) for model in self._models]
        with ResultStore(self.table_path, self.device, self._options, self.counts) as store:
            self._search(store, sensor, self._ends_at - sum(needed))
            if self._models and all(result.config for result in self.results):
                store.write()  # a driver's crash would end this process from here on
                self._last_rounds(store, needed)

    def _last_rounds(self, store: ResultStore, needed: list[float]) -> None:
        """A model that cannot be loaded loses only its last round."""
        settled: set[CallKey] = set()
        self._listener.stage("Timing the whole model with the winners, their runners-up and the defaults")
        for number, model in enumerate(self._models):
            now = time.monotonic()
            ends_at = now + (self._ends_at - now) * needed[number] / sum(needed[number:])
            try:
                with self.machine.backend(self.index) as backend:
                    last = LastRound(model, store, backend, self.machine.build_threads, settled)
                    self.model_results.append(last.run(ends_at))
            except CltuneError as error:
                self._listener.notice(f"The table was not tried on the whole of {model.name}: {error}")
        entries = (store.table.get(result.key) for result in self.results)
        self.results = list(map(_as_stored, self.results, entries))

    def _search(self, store: ResultStore, sensor: Sensor | None, ends_at: float) -> None:
        options, device = self._options, self.device
        debug = self.table_path.with_suffix(".debug").resolve() if options.debug else None
        with (
            blas_threads_for(self.problems, device),
            self.machine.pool(self.index, device, options.workers, debug, sensor) as pool,
        ):
            if device.kind == "cpu":
                chosen = options.device is not None or os.environ.get("CLTUNE_DEVICE")
                self._listener.notice(f"{'Tuning' if chosen else 'No GPU was found, so tuning'} a CPU: {device.name}")
            if busy := load_notice(self.machine, device):
                self._listener.notice(busy)
            if sensor:
                self._listener.notice(f"Energy is measured by {sensor.name}.")
            if debug:
                self._listener.notice(f"Each program's source, options and build log are kept in {debug}")
            ranges, began = [model.range for model in self._models if model.range], time.monotonic()
            self._tune_all(self.counts, options, pool, store, _part_of(ends_at, _FIRST_SIZES if ranges else 1))
            if ranges and all(result.config for result in self.results):
                tunings = [RangeTuning(ranged, store, pool, options) for ranged in ranges]
                self._tune_ranges(tunings, pool, store, ends_at, time.monotonic() - began)

    def _tune_ranges(
        self, tunings: list[RangeTuning], pool: Pool, store: ResultStore, ends_at: float, seconds: float
    ) -> None:
        """The first sizes have taken `seconds`. One between two of them starts from both, and needs fewer trials."""
        options, first = self._options, Counter(self.counts)
        trials = sum(sum(result.trials.values()) - result.resumed for result in self.results)
        seconds_a_call = seconds * max(_BETWEEN / len(first), _FEWEST_BETWEEN / trials) if trials else 0
        if options.trial_limit < math.inf:
            options = replace(options, trials=math.ceil(options.trial_limit * _BETWEEN))
        for part in _ROUNDS:
            for tuning in tunings:
                tuning.add_runners_up(_part_of(ends_at, 0.5))
            until = _part_of(ends_at, part)
            counts = sum((tuning.crossings() for tuning in tunings), Counter[CallKey]())
            ranked = Counter(self._weights({key: counts[key] for key in counts if key not in self.counts}))
            room = min(len(ranked), (until - time.monotonic()) / (seconds_a_call or 1e-9))
            if counts := Counter({key: counts[key] for key, _ in ranked.most_common(max(int(room), 0))}):
                self._listener.notice(f"Tuning {len(counts)} more calls, between sizes whose winners differ.")
                self.counts.update(counts)
                starts = {key: configs for tuning in tunings for key, configs in tuning.starts.items()}
                self._tune_all(counts, options, pool, store, until, starts)
            elif time.monotonic() + seconds_a_call < until < math.inf:  # the first sizes get the time
                self._afresh = ()
                self._tune_all(first, replace(self._options, fresh=False), pool, store, until)
        for tuning in tunings:
            tuning.add_runners_up(ends_at)

    def _emphasis(self) -> dict[CallKey, float]:
        return {key: factor for model in self._models if model.range for key, factor in model.range.emphasis().items()}

    def _weights(self, counts: Mapping[CallKey, int]) -> dict[CallKey, float]:
        emphasis = self._emphasis()
        return weights({key: round(count * emphasis.get(key, 1)) for key, count in counts.items()}, self.device)

    def _tune_all(
        self,
        counts: Counter[CallKey],
        options: Options,
        pool: Pool,
        store: ResultStore,
        ends_at: float,
        starts: Mapping[CallKey, Sequence[Config]] = MappingProxyType({}),
    ) -> None:
        def task_of(key: CallKey) -> Task:
            task = store.task(key, counts[key], TimeShare(), fresh=options.fresh or key in self._afresh)
            first = list(dict.fromkeys((*starts.get(key, ()), *task.starts)))
            patience = patience_of(budget.weights[key], mean_weight) if key.context else task.patience
            return replace(task, starts=first, options=options, emphasis=emphasis.get(key, 1), patience=patience)

        budget, keys, emphasis = Budget(self._weights(counts), ends_at), list(counts), self._emphasis()
        mean_weight = sum(budget.weights.values()) / max(1, len(keys))
        if self._models:  # those that take most of the time are the first to be searched
            keys.sort(key=budget.weights.__getitem__, reverse=True)
        outputs = Outputs(partial(store.journal.add, self.device), store.put, self._listener)
        scheduler = Scheduler(self.space, pool, budget, outputs)
        try:
            scheduler.run(keys, task_of)
        finally:
            done = {result.key: result for result in self.results}
            done |= {key: replace(new, resumed=done.get(key, new).resumed) for key, new in scheduler.results.items()}
            self.results = [done[key] for key in self.counts if key in done]


def _part_of(ends_at: float, part: float) -> float:
    """When that part of the time that is left will have passed."""
    return time.monotonic() + part * (ends_at - time.monotonic())


def _as_stored(result: Result, entry: Entry | None) -> Result:
    """The last round may have put another config in the place of a call's winner."""
    if not (entry and entry.context) or entry.narrowed or result.fastest or result.config not in dict(entry.timed):
        return result
    return replace(result, config=entry.config, time_us=entry.time_us)


class _WarningListener(Listener):
    def notice(self, text: str) -> None:
        warn(text)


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
    if unknown := options.keys() - {field.name for field in fields(Options)}:
        raise InputError(f"there is no tuning option {min(unknown)!r}")
    results = Job(problems, Options(**options), listener or _WarningListener()).run()
    require_winners(results)
    return results


def require_winners(results: Iterable[Result]) -> None:
    if failures := [result.failure for result in results if result.config is None]:
        raise TuningError(failures[0] + (f"\n(and {len(failures) - 1} more problems)" if failures[1:] else ""))
