"""Checking a table on the attached device, and retuning the entries that are at fault."""

import os
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from tuner.check.judge import Criteria, Finding, Status, judge, timing_warnings
from tuner.custom.spec import KernelSpec
from tuner.custom.tuning import kernel_problems
from tuner.device.capabilities import Capabilities
from tuner.device.discovery import DeviceChoice
from tuner.errors import InputError
from tuner.graph.choices import raced_plan
from tuner.interrupts import WAKE_SECONDS, deferred_interrupts
from tuner.measure.cases import CaseStore
from tuner.measure.limits import Limits
from tuner.measure.machines import Machine, open_machine
from tuner.measure.outcome import CandidateError, Outcome, Timing
from tuner.measure.pool import Pool
from tuner.ops.core.config import Config
from tuner.ops.core.context import CallKey
from tuner.ops.core.epilogue import PLAIN, Epilogue
from tuner.ops.core.family import make_plan
from tuner.ops.core.problem import Problem
from tuner.ops.core.user_kernel import Kernel
from tuner.table.entry import Entry, with_problem
from tuner.table.table import PathLike, Table
from tuner.tuning.job import Job, load_notice, require_room
from tuner.tuning.options import Options
from tuner.tuning.problem_run import blas_threads_for, case_store
from tuner.tuning.progress import Listener
from tuner.tuning.store import require_writable
from tuner.tuning.trials import with_launches

_TIMEOUT = 120.0
_MOST_AT_ONCE = 64
_AHEAD = 4
"""Entries beyond one for each worker, whose references are computed while they wait."""


@dataclass(frozen=True)
class Checked:
    device: Capabilities
    findings: list[Finding]
    """Of the table as it is now, so after any retuning."""
    passed_over: int
    criteria: Criteria
    fixed: Mapping[CallKey, Status] = field(default_factory=dict)
    """The earlier status of each entry that retuning has fixed."""

    @property
    def failures(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.fails(self.criteria)]


@dataclass(frozen=True)
class _PoolRunner:
    key: CallKey
    pool: Pool
    cases: CaseStore
    limits: Limits

    def verify(self, config: Config) -> None:
        self.cases.start()  # without waiting for a worker
        self._verify(config, PLAIN)  # its build overlaps the computing of the cases
        for epilogue in self.cases.winners_epilogues():
            if epilogue != PLAIN:
                self._verify(config, epilogue)

    def _verify(self, config: Config, epilogue: Epilogue) -> None:
        key, device = self.key, self.pool.device
        plain = epilogue == PLAIN
        plan = raced_plan(key, config, device) if plain else make_plan(config, key.problem.dense_call(epilogue), device)
        measurement = self.pool.verify(self.cases, plan, self.limits, epilogue).result()
        if measurement.outcome is not Outcome.OK:
            raise CandidateError(measurement.outcome, measurement.message)

    def race(self, configs: Sequence[Config]) -> list[Timing] | None:
        device = self.pool.device
        plans = [raced_plan(self.key, config, device) for config in configs]
        timings = self.pool.start_race(self.cases, plans, self.limits).result()
        return timings and [with_launches(self.key, *pair, device) for pair in zip(timings, plans, strict=True)]


def _device_for(machine: Machine, table: Table, choice: DeviceChoice) -> int:
    """Unless the user chooses one, the attached device that the table is for, under the table's driver if possible."""
    if choice is not None or os.environ.get("CLTUNE_DEVICE"):
        return machine.choose(choice)
    devices = machine.devices()
    return max(range(len(devices)), key=lambda i: (table.is_for(devices[i]), devices[i].driver == table.device.driver))


def _runnable_entries(
    table: Table, device: Capabilities, runnable: Mapping[Problem, Problem], listener: Listener
) -> Iterator[Entry]:
    for stored in table:
        problem = runnable.get(stored.problem, stored.problem)
        try:
            if not problem.families():
                raise InputError(f"{problem} is a user's own kernel, and needs --spec")
            require_room(problem, device)
        except InputError as error:
            listener.notice(f"Passed over: {error}.")
        else:
            yield with_problem(stored, problem)


def _judge_all(
    entries: Sequence[Entry], machine: Machine, index: int, options: Options, criteria: Criteria, listener: Listener
) -> dict[CallKey, Finding]:
    """Several entries at once, each in a thread, and the largest first. The pool keeps their timings apart."""
    limits, device = Limits(options.timeout_seconds or _TIMEOUT), machine.describe(index)
    waiting = deque(sorted(entries, key=lambda entry: -entry.problem.flops))
    futures: dict[CallKey, Future[Finding]] = {}
    under_way: dict[Future[Finding], int] = {}

    def judge_one(entry: Entry, cases: CaseStore) -> Finding:
        with closing(cases):
            return judge(entry, device, _PoolRunner(entry.key, pool, cases, limits), criteria)

    def has_room_for(nbytes: int) -> bool:
        most = pool.width + (_AHEAD if device.kind == "gpu" else 0)
        return not under_way or (len(under_way) < most and sum(under_way.values()) + nbytes <= room)

    # The pool closes first, which ends what the threads wait for.
    with (
        blas_threads_for((entry.problem for entry in entries), device),
        ThreadPoolExecutor(_MOST_AT_ONCE) as threads,
        machine.pool(index, device, options.workers) as pool,
        deferred_interrupts() as handle_interrupts,
    ):
        pool.notice, room = listener.notice, pool.room_for_problems()
        while waiting or under_way:
            handle_interrupts()
            if waiting:
                pool.make_room(max([waiting[0].problem.nbytes, *under_way.values()]))
            if waiting and has_room_for(waiting[0].problem.nbytes):
                entry = waiting.popleft()
                listener.started(entry.problem, len(futures) + 1, len(entries))
                cases = case_store(entry.problem, pool, options.seed, entry.context)
                if not futures and device.kind == "gpu":
                    pool.start_workers(len(entries), cases)
                futures[entry.key] = threads.submit(judge_one, entry, cases)
                under_way[futures[entry.key]] = entry.problem.nbytes
                continue
            for future in wait(under_way, WAKE_SECONDS, FIRST_COMPLETED).done:
                del under_way[future]
                future.result()
            pool.deliver_notices()
    return {entry.key: futures[entry.key].result() for entry in entries}


def with_specs(table: Table, specs: Iterable[KernelSpec]) -> dict[Problem, Problem]:
    """For `check`: the runnable problem of each entry that one of the specs is for, verified as it was tuned."""
    runnable: dict[Problem, Problem] = {}
    for spec in specs:
        stored = [problem for problem in table.entries if isinstance(problem, Kernel) and problem.name == spec.name]
        if not stored:
            raise InputError(f"the table has no entry for {spec.name}, the kernel of {spec.origin}")
        for no_verify in {not table.entries[problem].verified for problem in stored}:
            alike = [problem for problem in stored if table.entries[problem].verified != no_verify]
            problems = kernel_problems(replace(spec, no_verify=no_verify), [other.by_name for other in alike], {})
            runnable |= zip(alike, problems, strict=True)
    return runnable


def check(
    table: PathLike,
    options: Options | None = None,
    criteria: Criteria | None = None,
    *,
    fix: bool = False,
    runnable: Mapping[Problem, Problem] | None = None,
    listener: Listener | None = None,
) -> Checked:
    """Verifies and times every entry. Without `fix` no file is written.

    Args:
        options: The check uses its remote, agent, device, workers, seed and timeout. Retuning uses all of it.
        fix: Retunes the entries that are wrong, illegal, slower or stale, and checks them again.
        runnable: Problems to run in place of stored ones, which is how a user's own kernel gets its spec.

    Raises:
        InputError: The table cannot be read, or its device is not here.
    """
    listener, criteria, options = listener or Listener(), criteria or Criteria(), options or Options()
    path, stored = Path(table), Table.load(table)
    machine = open_machine(options.remote, options.agent)
    index = _device_for(machine, stored, options.device)
    device = machine.describe(index)
    stored.require_device(device, path, "Check it on that device, which --device and --remote choose")
    machine.require_toolchain(device)
    if fix:
        require_writable(path)
    if foreign := len(stored.foreign):
        listener.notice(f"Passed over, as they need a later cltune: {foreign:,} of the entries.")
    if busy := load_notice(machine, device):
        listener.notice(busy)
    entries = list(_runnable_entries(stored, device, runnable or {}, listener))
    findings = _judge_all(entries, machine, index, options, criteria, listener)
    for warning in timing_warnings(list(findings.values())):
        listener.notice(warning)

    faults = {key: finding.status for key, finding in findings.items() if finding.status is not Status.OK}
    if fix and faults:
        listener.notice(f"Retuning {len(faults):,} of the {len(entries):,} entries:")
        # For these the journal holds a result that the device has just contradicted.
        afresh = {key for key, status in faults.items() if status in (Status.WRONG, Status.SLOWER)}
        retuning = replace(options, device=index, table=path)
        Job(list(faults), retuning, listener, afresh=afresh).run()
        if for_energy := [key for key in faults if findings[key].frugal_status is not Status.OK]:
            try:
                Job(for_energy, replace(retuning, objective="energy"), listener, afresh=afresh).run()
            except InputError as error:
                listener.notice(f"The frugal configs are not retuned: {error}")
        listener.notice("Checking the retuned entries:")
        after = _runnable_entries(Table.load(path), device, runnable or {}, listener)
        retuned = [entry for entry in after if entry.key in faults]
        findings |= _judge_all(retuned, machine, index, options, criteria, listener)
    fixed = {key: status for key, status in faults.items() if findings[key].status is Status.OK}
    return Checked(device, list(findings.values()), len(stored) + foreign - len(entries), criteria, fixed)
