"""A simulation of how a workload scales over a fleet, with a recorded run in place of the devices.

    python benchmarks/fleet.py TABLE [--problems 1000] [--workers 1,2,4,8,16,32]

TABLE and the journal beside it come from one uninterrupted `cltune run`. Each simulated problem replays the trials of a
recorded one, at the recorded pace, on a virtual clock. The client is the real one, and its processor time is added to
that clock. Its journal is in memory, with a fixed time for each commit; Dask is a fixed delay for each message.
"""

import heapq
import itertools
import math
import statistics
import tempfile
import time
import timeit
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import click

from tuner.device.capabilities import Capabilities
from tuner.ops.core.context import CallKey
from tuner.ops.core.problem import Problem
from tuner.report.grid import aligned
from tuner.search.journal import Journal, Trial, journal_beside
from tuner.table.entry import Entry
from tuner.table.table import Table
from tuner.tuning.cluster.protocol import GroupSetup, Message, WorkerInfo
from tuner.tuning.fleet import tune_with
from tuner.tuning.options import Options
from tuner.tuning.progress import Listener, Result
from tuner.tuning.task import Task, TaskDone


@dataclass(frozen=True)
class Recording:
    entry: Entry
    trials: list[tuple[float, Trial]]
    """Each with the seconds since the trial before it, in which lie the builds, references and finals."""


class SimulatedCluster:
    def __init__(
        self, recordings: Mapping[Problem, Recording], delay: float, commit: float, client_clock: Callable[[], float]
    ) -> None:
        self._recordings, self._delay, self._commit, self._client_clock = recordings, delay, commit, client_clock
        self._offset = -client_clock()
        self._numbers = itertools.count()
        self._due: list[tuple[float, int, WorkerInfo, Message]] = []
        self.waited = 0.0

    def now(self) -> float:
        return self._client_clock() + self._offset

    def post(self, at: float, worker: WorkerInfo, message: Message) -> None:
        heapq.heappush(self._due, (at, next(self._numbers), worker, message))

    def send(self, worker: WorkerInfo, task: Task, setup: GroupSetup) -> None:
        problem, recording, at = task.problem, self._recordings[task.problem], self.now() + 2 * self._delay
        for seconds, trial in recording.trials:
            self.post(at := at + seconds, worker, replace(trial, problem=problem))
        entry = replace(recording.entry, problem=problem)
        outcomes = Counter(trial.measurement.outcome for _, trial in recording.trials)
        result = Result(problem, entry.config, entry.time_us, entry.default_time_us, outcomes, len(task.earlier))
        self.post(at, worker, entry)
        self.post(at, worker, TaskDone(result, 0.0))

    def receive(self) -> list[tuple[WorkerInfo, Message]]:
        wait = max(0.0, self._due[0][0] - self.now()) if self._due else 1.0
        self._offset += wait
        self.waited += wait
        received = []
        while self._due and (not received or self._due[0][0] <= self.now()):
            received.append(heapq.heappop(self._due)[2:])
        self._offset += self._commit * any(isinstance(message, Trial) for _, message in received)
        return received


def commit_seconds(device: Capabilities, trial: Trial) -> float:
    """The median for a row of a journal on this machine's disk."""
    with tempfile.TemporaryDirectory() as directory, Journal(Path(directory) / "journal") as journal:
        return statistics.median(timeit.repeat(lambda: journal.add(device, trial), number=1, repeat=200))


def read_recordings(path: Path, table: Table) -> list[Recording]:
    with Journal(journal_beside(path)) as journal:
        trials = [trial for entry in table for trial in journal.trials(table.device, entry.problem)]
    if len(trials) < 2:
        raise click.ClickException(f"the journal beside {path} has too few of its trials")
    trials.sort(key=lambda trial: trial.finished)
    recordings = {entry.problem: Recording(entry, []) for entry in table}
    for before, trial in itertools.pairwise([trials[0], *trials]):
        recordings[trial.problem].trials.append((trial.finished - before.finished, trial))
    return list(recordings.values())


def workload(recordings: list[Recording], count: int) -> dict[Problem, Recording]:
    """Distinct problems, each a recorded one with its first size raised."""
    problems: dict[Problem, Recording] = {}
    for recording in itertools.islice(itertools.cycle(recordings), count):
        problem = recording.entry.problem
        while problem in problems:
            problem = replace(problem, **{problem.size_fields[0]: problem.sizes[0] + 1})
        problems[problem] = recording
    return problems


@click.command(help=__doc__)
@click.argument("path", metavar="TABLE", type=click.Path(exists=True, path_type=Path))
@click.option("--problems", default=1000, type=click.IntRange(min=1))
@click.option("--workers", default="1,2,4,8,16,32")
@click.option("--delay", default=0.025, help="Seconds for a message between the client and a worker.")
@click.option("--commit", type=float, help="Seconds for a commit to the journal. Default: as measured on this disk.")
def main(path: Path, problems: int, workers: str, delay: float, commit: float | None) -> None:
    table = Table.load(path)
    recordings = workload(read_recordings(path, table), problems)
    seconds = [seconds for recording in recordings.values() for seconds, _ in recording.trials]
    click.echo(
        f"Simulated: {problems:,} problems, {len(seconds):,} trials, {sum(seconds):,.0f} s of {table.device.name}"
    )
    commit = commit or commit_seconds(table.device, next(iter(recordings.values())).trials[0][1])
    click.echo(f"A commit takes {commit * 1e3:.2f} ms, and a message {delay * 1e3:.0f} ms")
    rows = [("Workers", "Seconds", "Speed-up", "Efficiency", "Client busy")]
    for count in map(int, workers.split(",")):
        workers = [WorkerInfo(name, name, name, 0, table.device, "0") for name in map(str, range(count))]
        with tempfile.TemporaryDirectory() as directory:
            cluster = SimulatedCluster(recordings, delay, commit, time.process_time)
            options = Options(table=directory, journal=":memory:")
            [group] = tune_with(cluster, workers, Counter(map(CallKey, recordings)), options, Listener(), math.inf)
            elapsed = cluster.now()
            assert len(Table.load(group.table_path)) == problems
        gain, busy = sum(seconds) / elapsed, 1 - cluster.waited / elapsed
        rows.append((str(count), f"{elapsed:,.0f}", f"{gain:.1f}x", f"{gain / count:.1%}", f"{busy:.1%}"))
    click.echo(aligned(rows, right=range(5)))


if __name__ == "__main__":
    main()
