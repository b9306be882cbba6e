"""A trial on the tuner's side. A hang, crash, build error or wrong result costs one trial and never the run.

`Pool.measure` hands it to a thread, where `_trial` takes a worker process through `Build`, `Load`, `Verify` and `Time`.
`worker.py` shows what each request does there.
"""

import os
import queue
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self, TypeVar

from tuner.device.backend import Backend, LinkLostError
from tuner.device.capabilities import Capabilities
from tuner.device.opencl import open_backend
from tuner.errors import CltuneError, OutOfMemoryError
from tuner.interrupts import WAKE_SECONDS
from tuner.measure.cases import CaseStore
from tuner.measure.clocks.governor import GovernorWatch
from tuner.measure.clocks.heat import HeatWatch, Reading
from tuner.measure.clocks.rate import RateReading
from tuner.measure.device_lock import Activity, DeviceLock
from tuner.measure.energy.power import Meter, Sensor
from tuner.measure.health import HealthWatch, RestartError
from tuner.measure.limits import CancelledError, Limits, Ticket, WithdrawnError, awaited
from tuner.measure.outcome import CandidateError, Energy, Measurement, Outcome, Timing, spill_message
from tuner.measure.process import WorkerProcess
from tuner.measure.recovery import Link, Recovery, SetupLostError
from tuner.measure.reference_run import examine
from tuner.measure.requests import Answer, CheckClock, Ping, Race, ReadRate, Start, Sustain, Time, Verify, WorkerRequest
from tuner.measure.session import Task, WorkerSession
from tuner.ops.core.epilogue import PLAIN, Epilogue
from tuner.plan.plan import Plan

_Timed = TypeVar("_Timed", Timing, list[Timing])
_MOST_OPEN_BYTES = 2 << 30
_COPIES_IN_A_WORKER = 6
"""Of a problem's bytes: the cases, their references, and scratch."""


def host_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def default_workers(device: Capabilities, cores: int | None = None) -> int:
    cores = cores or host_cores()
    return max(1, min(14, cores - 2)) if device.kind == "gpu" and cores > 3 else min(cores, 8)


class Pool:
    """Worker processes for one device.

    Each calls `backend`, which must be picklable, to open it. The default opens the local device at `index`.
    With a `link`, the device is waited for when that is lost. With a `sensor`, energy can be measured.
    """

    def __init__(
        self,
        index: int,
        device: Capabilities,
        *,
        workers: int | None = None,
        debug: Path | None = None,
        backend: Callable[[], Backend] | None = None,
        link: Link | None = None,
        sensor: Sensor | None = None,
    ) -> None:
        self.device, self.sensor, self._meter = device, sensor, Meter(sensor) if sensor else None
        self.directory = Path(tempfile.mkdtemp(prefix="cltune-"))
        self.width = self._size = workers or default_workers(device)
        """How many trials to keep under way."""
        unguarded = replace(device, fragile_compiler=False)  # a worker may crash
        self._start = Start(backend or partial(open_backend, index, unguarded, debug))
        self._threads = ThreadPoolExecutor(self._size)
        self._device_lock = DeviceLock(device.kind, self._size, quiet_host=bool(sensor and sensor.covers_host))
        self._idle_lock = threading.Lock()
        self._idle: list[WorkerProcess] = []
        self._closed = False
        self.host_clock: bool | None = None if device.event_times else True
        """Whether every timing is by the host's clock. None until the first has checked the device's."""
        self.notice: Callable[[str], None] = lambda text: None
        """Is told of waits for the device, by the thread that calls `awaited` or `deliver_notices`."""
        self._notices: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._link, self._health = link, HealthWatch(self._answers_within)
        self._recovery = link and Recovery(link, self._notices.put, partial(self._stop_idle, keep=0))
        self._heat = None if device.kind == "cpu" and not link else HeatWatch(device.kind, self._notices.put)
        """This machine's own CPU is slowed by other programs far more than by heat."""
        self._governors = {host_clock: GovernorWatch() for host_clock in (False, True) if device.kind == "gpu"}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._closed = True
        self._threads.shutdown(cancel_futures=True)
        self._health.join()
        self._stop_idle(keep=0)
        if self._link:
            self._link.close()
        shutil.rmtree(self.directory, ignore_errors=True)

    def deliver_notices(self) -> None:
        while not self._notices.empty():
            self.notice(self._notices.get())

    def awaited(self, future: Future[Answer]) -> Answer:
        return awaited(future, self.deliver_notices)

    def make_room(self, nbytes: int) -> None:
        """Keeps as many workers as the device has memory for, each with a problem of this size."""
        self.width = max(1, min(self._size, self.device.global_memory // (2 * _COPIES_IN_A_WORKER * nbytes)))
        self._stop_idle(keep=self.width)

    def room_for_problems(self) -> int:
        """The bytes of all the problems that may be open at once. Their cases take memory and temporary files."""
        on_disk = shutil.disk_usage(self.directory).free // (2 * _COPIES_IN_A_WORKER)
        return min(_MOST_OPEN_BYTES, self.device.global_memory // 32, on_disk)

    @contextmanager
    def host_work(self) -> Iterator[None]:
        """For long computations in this process. They may overlap whatever a build may."""
        with self._device_lock.user() as begin:
            begin(Activity.BUILD)
            yield

    def start_workers(self, count: int, store: CaseStore) -> None:
        """Ahead of the first trials. A failure is left for those to meet."""
        task = Task(store, Limits(0.0), lambda: self._closed)
        for _ in range(0 if self._link else min(count, self.width) - len(self._idle)):
            self._threads.submit(self._on_worker, task, lambda _: None, fresh=True)

    def measure(
        self, store: CaseStore, plan: Plan, limits: Limits, *, essential: bool = False, ticket: Ticket | None = None
    ) -> Future[Measurement]:
        """Builds, verifies and times. Unless it is `essential`, the cut-off ends it with a `CancelledError`."""

        def cancelled() -> bool:
            return self._closed or (not essential and time.monotonic() > limits.cut_off)

        return self._threads.submit(self._trial, Task(store, limits, cancelled, ticket=ticket), plan, PLAIN, timed=True)

    def verify(self, store: CaseStore, plan: Plan, limits: Limits, epilogue: Epilogue) -> Future[Measurement]:
        """Verifies on all the cases that have this epilogue, even those for winners only, and does not time."""
        return self._threads.submit(self._trial, Task(store, limits, lambda: self._closed), plan, epilogue, timed=False)

    def race(self, store: CaseStore, plans: Sequence[Plan], limits: Limits) -> list[Timing] | None:
        return self.awaited(self.start_race(store, plans, limits))

    def start_race(
        self, store: CaseStore, plans: Sequence[Plan], limits: Limits, *, as_winners: bool = False
    ) -> Future[list[Timing] | None]:
        """Verifies the plans again and times them interleaved. None if any of them failed."""

        def steps(session: WorkerSession) -> list[Timing]:
            self._start_heat_watch(session)
            session.run(plans, Verify(), before_running=partial(self._raise_clock, session))
            timings = self._steady(session, Race, lambda timings: sum(timing.time_us for timing in timings))
            if as_winners:
                session.verify_as_winners()
            return timings

        return self._compare(store, plans, limits, steps)

    def start_metering(self, store: CaseStore, plans: Sequence[Plan], limits: Limits) -> Future[list[Energy] | None]:
        """As `start_race`, for their energies."""

        def steps(session: WorkerSession) -> list[Energy]:
            assert self._meter is not None
            session.run(plans, Verify())
            session.begin(Activity.TIME)
            return self._meter.compare([partial(_sustain, session, index) for index in range(len(plans))])

        return self._compare(store, plans, limits, steps)

    def _compare(
        self, store: CaseStore, plans: Sequence[Plan], limits: Limits, steps: Callable[[WorkerSession], Answer]
    ) -> Future[Answer | None]:
        def attempt() -> Answer | None:
            task = Task(store, limits, lambda: self._closed, len(plans))
            with suppress(CandidateError):
                self._prepare_cases(task, plans)
                return self._with_recovery(task, steps)
            return None

        return self._threads.submit(attempt)

    def _trial(self, task: Task, plan: Plan, epilogue: Epilogue, *, timed: bool) -> Measurement:
        def steps(session: WorkerSession) -> Measurement:
            if not timed:
                session.run([plan], Verify(), epilogue)
                session.verify_as_winners(epilogue)
                return Measurement(Outcome.OK, seconds=session.seconds)
            self._start_heat_watch(session)
            raise_clock = partial(self._raise_clock, session)
            session.run([plan], Verify(), epilogue, screened=self.device.watchdog, before_running=raise_clock)
            request = partial(Time, task.limits.best_us, self._device_lock.sharers(self.width))
            timing = self._steady(session, request, lambda timing: timing.time_us)
            meter = self._meter if timing.time_us < task.limits.meter_under_us else None
            energy = meter.measure(partial(_sustain, session, 0)) if meter else None
            return Measurement(Outcome.OK, timing, spill_message(session.spilled), session.seconds, energy)

        def attempt() -> Measurement:
            try:
                return self._on_worker(task, steps)
            except CandidateError as failure:
                # The journal keeps a failure for good, so it is the candidate's only if the device works afterwards.
                try:
                    self._on_worker(task, _ping)
                except SetupLostError as error:  # a hung kernel may take its device down a moment later
                    raise LinkLostError(str(error)) from None
                seconds = task.limits.timeout if failure.outcome is Outcome.TIMEOUT else 0.0
                return Measurement(failure.outcome, message=failure.message, seconds=seconds)

        self._prepare_cases(task, [plan])
        try:
            return self._recovery.repeat(attempt, task.cancelled) if self._recovery else attempt()
        except OutOfMemoryError:
            self._with_recovery(task, _ping)  # raises if it is rather the device that fails
            raise
        except CandidateError as failure:  # the link was lost too often
            self._with_recovery(task, _ping)
            return Measurement(failure.outcome, message=failure.message)

    def _start_heat_watch(self, session: WorkerSession) -> None:
        if self._heat and self._heat.host_clock is None:
            host_clock = self._choose_clock(session)
            self._heat.use_clock(host_clock, self._reading(session, host_clock))
            session.begin(Activity.BUILD)

    def _reading(self, session: WorkerSession, host_clock: bool) -> Reading:
        read_rate, governor = partial(_read_rate, session, host_clock), self._governors.get(host_clock)
        return partial(governor.read, read_rate) if governor else lambda enough_us: read_rate(enough_us).fastest_us

    def _raise_clock(self, session: WorkerSession) -> None:
        if self._governors:
            host_clock = self._choose_clock(session)
            self._governors[host_clock].raise_clock(partial(_read_rate, session, host_clock))

    def _steady(
        self,
        session: WorkerSession,
        request: Callable[[bool, float | None], WorkerRequest[_Timed]],
        total: Callable[[_Timed], float],
    ) -> _Timed:
        """Times by the pool's clock. Where heat or a fallen clock makes it time again, the quickest attempt counts."""
        host_clock, task = self._choose_clock(session), session.task
        governor, reading = self._governors.get(host_clock), self._reading(session, host_clock)

        def may_wait() -> bool:
            return not task.cancelled() and time.monotonic() < task.limits.cut_off

        def raised_us() -> float | None:
            return governor.raised_us if governor else None

        def timing() -> _Timed:
            return session.time(request(host_clock, raised_us()))

        if self._heat:
            self._heat.use_clock(host_clock, reading)
        watched = raised_us()
        attempts = list(self._heat.steady(timing, reading, may_wait)) if self._heat else [timing()]
        if raised_us() and not watched:  # the look for heat has found a governor
            attempts.append(timing())
        timed = min(attempts, key=total)
        self.host_clock = self.host_clock or (timed if isinstance(timed, Timing) else timed[0]).host_clock
        return timed

    def _choose_clock(self, session: WorkerSession) -> bool:
        """A timing has the device to itself, so only the first checks its clock."""
        session.begin(Activity.TIME)
        if self.host_clock is None:
            self.host_clock = not session.time(CheckClock())
        return self.host_clock

    def _with_recovery(self, task: Task, steps: Callable[[WorkerSession], Answer]) -> Answer:
        attempt = partial(self._on_worker, task, steps)
        return self._recovery.repeat(attempt, task.cancelled) if self._recovery else attempt()

    def _on_worker(self, task: Task, steps: Callable[[WorkerSession], Answer], *, fresh: bool = False) -> Answer:
        """Runs the steps on an idle worker or a new one, and keeps that worker if it is still healthy."""
        session, healthy = None, False
        try:
            with self._device_lock.user() as begin:
                begin(Activity.BUILD)
                # A fresh worker is spawned first, and loads Python while it waits for its turn to open the device.
                session = self._spawn(task, begin) if fresh else self._reuse(task, begin)
                if not (session and session.reused):
                    with self._device_lock.starting:
                        started = time.monotonic()
                        # Any other task takes a worker that has become idle during the wait, if there is one.
                        session = session or self._reuse(task, begin) or self._spawn(task, begin)
                        if not session.reused:
                            session.set_up(self._start, Activity.BUILD)
                            self._health.start_seconds = time.monotonic() - started
                answer = steps(session)
            healthy = True
            return answer
        except WithdrawnError:
            healthy = True
            raise
        except RestartError:
            pass
        except CandidateError as failure:
            # After anything but a build error the worker's memory may be damaged.
            healthy = failure.outcome is Outcome.BUILD_ERROR
            # A stray write can kill a process much later, so only a crash in a new worker is surely this candidate's.
            if not (failure.outcome is Outcome.CRASH and session and session.reused):
                raise
        finally:
            if session and healthy:
                with self._idle_lock:
                    self._idle.append(session.worker)
            elif session:
                session.worker.stop()
        return self._on_worker(task, steps, fresh=True)

    def _answers_within(self, seconds: float) -> bool:
        """Whether a new worker gets through a trivial kernel without hanging. It does not wait for the device lock."""
        worker, deadline = WorkerProcess(self.directory), time.monotonic() + seconds
        try:
            for request in (self._start, Ping()):
                worker.call(request, partial(float, deadline - time.monotonic()), lambda: self._closed)
        except CandidateError as failure:
            return failure.outcome is not Outcome.TIMEOUT
        except (CltuneError, CancelledError):  # the trials meet such faults themselves
            pass
        finally:
            worker.stop()
        return True

    def _spawn(self, task: Task, begin: Callable[[Activity], None]) -> WorkerSession:
        return WorkerSession(task, WorkerProcess(self.directory), False, begin, self._health)

    def _reuse(self, task: Task, begin: Callable[[Activity], None]) -> WorkerSession | None:
        """The worker that was used last, of those that hold the task's cases if any does."""
        with self._idle_lock:
            if not self._idle:
                return None
            worker = max(reversed(self._idle), key=lambda worker: worker.loaded == task.store.directory)
            self._idle.remove(worker)
        return WorkerSession(task, worker, True, begin, self._health)

    def _stop_idle(self, keep: int) -> None:
        with self._idle_lock:
            self._idle, spare = self._idle[:keep], self._idle[keep:]
        for worker in spare:
            worker.kill()
        for worker in spare:
            worker.stop()

    def _prepare_cases(self, task: Task, plans: Sequence[Plan]) -> None:
        """Starts on the reference. A user's kernel is also examined, once: other tasks wait and share the outcome."""
        store = task.store
        store.start()
        # On a CPU a trial that began first would keep a timing waiting, and that in turn the reference that it awaits.
        while not wait([store.begun], WAKE_SECONDS).done:
            if task.cancelled():
                raise CancelledError
        if not any(launch.user_kernel for plan in plans for launch in plan.launches):
            return
        task.await_cases()
        with store.examining:
            if store.reference_run and not store.examined.done():
                on_worker = partial(self._with_recovery, Task(store, task.limits, lambda: self._closed))
                try:
                    examine(store.reference_run(self.device), store, on_worker)
                    store.examined.set_result(None)
                except CltuneError as error:
                    store.examined.set_exception(error)
        store.examined.result(0)


def _ping(session: WorkerSession) -> None:
    session.set_up(Ping())


def _sustain(session: WorkerSession, index: int, seconds: float) -> float:
    return session.time(Sustain(index, seconds), seconds)


def _read_rate(session: WorkerSession, host_clock: bool, enough_us: float) -> RateReading:
    return session.time(ReadRate(enough_us, host_clock))
