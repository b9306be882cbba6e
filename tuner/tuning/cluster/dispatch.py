"""Assigning problems to a fleet's workers, and storing their results.

The client chooses the worker for each problem, and only once that worker is free: a task then starts from the latest
trials and neighbours, and its share of the time is known.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tuner.device.capabilities import Capabilities
from tuner.errors import TuningError
from tuner.ops.core.context import CallKey
from tuner.search.journal import Trial
from tuner.table.entry import Entry
from tuner.tuning.budget import smoothed, time_share, weights
from tuner.tuning.cluster.protocol import Cluster, Failed, GroupSetup, Joined, Lost, Message, WorkerInfo
from tuner.tuning.job import checked_space
from tuner.tuning.options import Options
from tuner.tuning.progress import Listener, Result
from tuner.tuning.store import ResultStore
from tuner.tuning.task import TaskDone

_ATTEMPTS = 3
"""Failures in a row after which a problem, or a worker, is given up."""
_RETURN_SECONDS = 30
"""How long to wait for a device whose last worker was lost. Dask's nanny starts another within seconds."""

GroupKey = tuple[str, str, str]


def group_key(device: Capabilities) -> GroupKey:
    return device.vendor, device.name, device.driver


def rounds_by_host(workers: Iterable[WorkerInfo]) -> Counter[str]:
    """In how many rounds all the workers of each host can run once, if none is to disturb another."""
    on_cpu, on_gpu = Counter[str](), Counter[str]()
    for (host, _, kind), count in Counter((worker.host, worker.unit, worker.device.kind) for worker in workers).items():
        if kind == "cpu":
            on_cpu[host] += count
        else:
            on_gpu[host] = max(on_gpu[host], count)
    return on_cpu + on_gpu


def startable(idle: Sequence[WorkerInfo], working: Collection[WorkerInfo]) -> list[WorkerInfo]:
    """The idle workers that may start. One that must wait blocks later ones that disturb it, or it could starve."""
    return [worker for at, worker in enumerate(idle) if not any(map(worker.disturbs, (*working, *idle[:at])))]


class Group:
    """The work for one device and driver. Making one checks its input, and touches no file."""

    def __init__(self, device: Capabilities, path: Path, counts: Mapping[CallKey, int], options: Options) -> None:
        checked_space(counts, options, device)
        self.device, self.table_path, self.counts = device, path, counts
        samples = tuple({key.problem.op: key.problem for key in counts}.values())
        self.setup = GroupSetup(device, Path(options.space).read_bytes() if options.space else None, samples)
        self.store = ResultStore(path, device, options, counts)
        self.weights = weights(counts, device)
        self.waiting = dict(sorted(self.weights.items(), key=lambda item: -item[1]))
        """The heaviest first, so that no long problem is left to run alone at the end."""
        self.done: dict[CallKey, Result] = {}
        self.failures = Counter[CallKey]()
        self.finals_seconds = 0.0

    @property
    def results(self) -> list[Result]:
        """Of the problems that are done, in the workload's order."""
        return [self.done[key] for key in self.counts if key in self.done]


@dataclass(frozen=True)
class _Running:
    group: Group
    key: CallKey
    until: float


class Dispatcher:
    def __init__(self, cluster: Cluster, groups: Sequence[Group], options: Options, listener: Listener) -> None:
        self._cluster, self._options, self._listener = cluster, options, listener
        self._groups = {group_key(group.device): group for group in groups}
        self._idle: list[WorkerInfo] = []
        """Ordered by how long they have waited, the longest first."""
        self._running: dict[WorkerInfo, _Running] = {}
        self._failures_in_a_row = Counter[WorkerInfo]()

    def run(self, workers: Sequence[WorkerInfo], ends_at: float) -> None:
        """The groups' stores are open. `ends_at` is on the cluster's clock."""
        self._idle, worked_at, changed = list(workers), self._cluster.now(), True
        while self._running or any(group.waiting for group in self._groups.values()):
            if changed:
                for worker in startable(self._idle_with_work(), self._running):
                    self._start(worker, ends_at)
            if self._running:
                worked_at = self._cluster.now()
            elif self._cluster.now() - worked_at > _RETURN_SECONDS:
                raise TuningError(self._no_worker_message())
            received = self._cluster.receive()
            self._record(received)
            changes = [(worker, message) for worker, message in received if not isinstance(message, Trial)]
            for worker, message in changes:
                self._handle(worker, message)
            changed = bool(changes)

    def _record(self, received: Sequence[tuple[WorkerInfo, Message]]) -> None:
        """Trials that arrive during one commit share the next, so the disk does not limit the number of workers."""
        trials: dict[Group, list[Trial]] = {}
        for worker, message in received:
            if isinstance(message, Trial):
                trials.setdefault(self._group(worker), []).append(message)
        for group, own in trials.items():
            group.store.journal.add_all(group.device, own)

    def _group(self, worker: WorkerInfo) -> Group:
        return self._groups[group_key(worker.device)]

    def _idle_with_work(self) -> list[WorkerInfo]:
        """The idle workers for which there is a problem."""
        left, wanted = {key: len(group.waiting) for key, group in self._groups.items()}, []
        for worker in self._idle:
            if left[key := group_key(worker.device)]:
                left[key] -= 1
                wanted.append(worker)
        return wanted

    def _start(self, worker: WorkerInfo, ends_at: float) -> None:
        group, now = self._group(worker), self._cluster.now()
        key = next(iter(group.waiting))
        active = [*self._running, *self._idle_with_work()]
        rounds = rounds_by_host(active)
        share = time_share(
            key,
            group.waiting,
            ends_at - now,
            group.finals_seconds,
            devices=sum(1 / rounds[running.host] for running in active if self._group(running) is group),
            reserved=sum(max(0.0, running.until - now) for running in self._running.values() if running.group is group),
        )
        del group.waiting[key]
        self._idle.remove(worker)
        self._running[worker] = _Running(group, key, now + share.seconds + group.finals_seconds)
        task = group.store.task(key, group.counts[key], share, fresh=self._options.fresh)
        self._cluster.send(worker, task, group.setup)
        self._listener.assigned(key.problem, str(worker))

    def _handle(self, worker: WorkerInfo, message: Message) -> None:
        match message:
            case Entry():
                self._group(worker).store.put(message)
            case str(text):
                self._listener.notice(f"{worker}: {text}")
            case TaskDone(result, finals_seconds):
                group = self._running.pop(worker).group
                group.finals_seconds = smoothed(group.finals_seconds, finals_seconds)
                self._failures_in_a_row[worker] = 0
                self._idle.append(worker)
                self._finish(worker, group, result)
            case Failed(cause):
                self._retry(worker, f"{worker} failed: {cause}")
                self._failures_in_a_row[worker] += 1
                if self._failures_in_a_row[worker] < _ATTEMPTS:
                    self._idle.append(worker)
                else:
                    self._listener.notice(f"{worker} gets no more problems, after {_ATTEMPTS} failures in a row.")
            case Lost() if worker in self._running:
                self._retry(worker, f"{worker} was lost")
            case Lost() if worker in self._idle:
                self._idle.remove(worker)
                self._listener.notice(f"{worker} was lost.")
            case Joined() if group_key(worker.device) in self._groups:
                self._idle.append(worker)
                self._listener.notice(f"{worker} has joined.")
            case Joined():
                self._listener.notice(f"{worker} is passed over: the job began without its {worker.device.name}.")

    def _finish(self, worker: WorkerInfo, group: Group, result: Result) -> None:
        group.done[result.key] = result
        groups = self._groups.values()
        number, total = sum(len(group.done) for group in groups), sum(len(group.counts) for group in groups)
        self._listener.delivered(result, str(worker), number, total)

    def _retry(self, worker: WorkerInfo, cause: str) -> None:
        """The problem goes to the back, so that one that kills its workers does not hold up the others."""
        running = self._running.pop(worker)
        group, key = running.group, running.key
        group.failures[key] += 1
        if group.failures[key] < _ATTEMPTS:
            group.waiting[key] = group.weights[key]
            self._listener.notice(f"{key} will be tried again, as {cause}")
        else:
            failure = f"{key} was given up after {_ATTEMPTS} attempts. In the last, {cause}"
            result = Result(key.problem, None, None, None, {}, 0, group.counts[key], failure, context=key.context)
            self._finish(worker, group, result)

    def _no_worker_message(self) -> str:
        left = "; ".join(
            f"{group.device.name} (driver {group.device.driver}), with {len(group.waiting):,} of its problems to go"
            for group in self._groups.values()
            if group.waiting
        )
        return f"no worker is left for {left}. The journal has every trial: start a worker and run the command again"
