"""One task's use of one worker process: the deadline of each request, and who is blamed when one fails."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import cast

from tuner.device.backend import LinkLostError
from tuner.errors import OutOfMemoryError
from tuner.measure.cases import CaseStore, StoredCase
from tuner.measure.device_lock import Activity
from tuner.measure.health import HealthWatch, dead_device
from tuner.measure.limits import CancelledError, Limits, Ticket, WithdrawnError
from tuner.measure.outcome import CandidateError, Outcome
from tuner.measure.process import WorkerProcess
from tuner.measure.recovery import SetupLostError
from tuner.measure.requests import Answer, Build, Load, Read, Screen, Time, Verify, WorkerRequest
from tuner.ops.core.epilogue import PLAIN, Epilogue
from tuner.plan import wire
from tuner.plan.plan import Plan

_SETUP_SECONDS = 120.0
"""For a worker to start, or to upload and check a problem's cases. Past it the device is taken for dead."""
_LEAST_BUILD_SECONDS = 1.0
"""What a usual build takes, even if this one came from a cache."""
_TIMED_RUNS = 12
"""Timing runs a slow plan at most this often."""
_TIMING_SECONDS = 20.0
"""Timing repeats quick plans for a few seconds, however short the user's timeout."""


def encoded(plan: Plan) -> bytes:
    try:
        return wire.encode(plan)
    except wire.WireError as error:
        raise CandidateError(Outcome.LAUNCH_ERROR, str(error)) from None


@dataclass(frozen=True)
class Task:
    store: CaseStore
    limits: Limits
    cancelled: Callable[[], bool]
    candidates: int = 1
    """Each adds the timeout to the deadline."""
    ticket: Ticket | None = None

    def await_cases(self) -> list[StoredCase]:
        while not self.cancelled():
            with suppress(TimeoutError):
                return self.store.cases(0.05)
        raise CancelledError


@dataclass
class WorkerSession:
    task: Task
    worker: WorkerProcess
    reused: bool
    """The worker has served an earlier task."""
    begin: Callable[[Activity], None]
    """Waits until the `DeviceLock` allows the activity."""
    health: HealthWatch
    seconds: float = 0.0
    """Spent in `call` so far."""
    last_plan: Plan | None = None
    spilled: int = 0
    """The bytes that the plan which was built last spills."""

    def run(
        self,
        plans: Sequence[Plan],
        request: WorkerRequest[Answer],
        epilogue: Epilogue = PLAIN,
        *,
        screened: bool = False,
        before_running: Callable[[], None] = lambda: None,
    ) -> Answer:
        """Builds the plans, which overlaps the computing of the reference, and makes the request on their cases."""
        self.spilled = self.call(Build([encoded(plan) for plan in plans]))
        cases = [case for case in self.task.await_cases() if case.epilogue == epilogue]
        if self.task.ticket:
            self._await_device(self.task.ticket)
        store = self.worker.loaded = self.task.store.directory
        self.set_up(Load(store, [case for case in cases if not case.winners_only]))
        before_running()
        if screened and self.task.limits.best_us < math.inf:
            self.call(Screen(self.task.limits.best_us))
        if isinstance(request, Verify) and self.task.store.verifier:
            self._verify_on_host(plans)
            return cast(Answer, None)
        return self.call(request)

    def verify_as_winners(self, epilogue: Epilogue = PLAIN) -> None:
        """The plans that `run` built, on the cases that only a winner gets.

        It comes last, since it frees the other cases' memory, and a remote device would have to be sent those again.
        """
        cases = (case for case in self.task.await_cases() if case.epilogue == epilogue and case.winners_only)
        for number, case in enumerate(cases):
            self.set_up(Load(self.task.store.directory / str(number), [case]))
            self.call(Verify())

    def _await_device(self, ticket: Ticket) -> None:
        ticket.overdue_at = time.monotonic() + max(self.seconds, _LEAST_BUILD_SECONDS)
        self.begin(Activity.RUN)
        ticket.overdue_at = math.inf
        if ticket.withdrawn:
            raise WithdrawnError

    def _verify_on_host(self, plans: Sequence[Plan]) -> None:
        """One by one, as the plans share their outputs."""
        for index, plan in enumerate(plans):
            self.last_plan = plan
            self.call(Verify(index))
            self._ask_verifier()

    def _ask_verifier(self) -> None:
        if (verifier := self.task.store.verifier) and (plan := self.last_plan):
            written = self._send(Read(verifier.reads(plan)), lambda: _SETUP_SECONDS)
            if fault := verifier.fault(plan, written):
                raise CandidateError(Outcome.WRONG_RESULT, fault)

    def call(self, request: WorkerRequest[Answer]) -> Answer:
        """For building and verifying, which share one deadline."""
        started, task = time.monotonic(), self.task
        answer = self._send(request, lambda: task.candidates * task.limits.timeout - self.seconds)
        self.seconds += time.monotonic() - started
        return answer

    def time(self, request: WorkerRequest[Answer], lasting: float = 0.0) -> Answer:
        """Verifying has run each plan, so what that took bounds a round of the timing, beyond `lasting` seconds."""
        self.begin(Activity.TIME)
        runs, task = _TIMED_RUNS * self.seconds + 2 * lasting, self.task
        answer = self._send(request, lambda: runs + max(task.limits.timeout, _TIMING_SECONDS))
        if isinstance(request, Time):  # a race between work-items may show only now
            self._ask_verifier()
        return answer

    def set_up(self, request: WorkerRequest[None], activity: Activity = Activity.RUN) -> None:
        """For what does not depend on the candidate. If a new worker fails at it, the device is at fault."""
        self.begin(activity)
        try:
            self._send(request, lambda: _SETUP_SECONDS)
        except LinkLostError as error:
            raise SetupLostError(str(error)) from None
        except CandidateError as failure:
            if self.reused:
                raise CandidateError(Outcome.CRASH, failure.message) from None
            if isinstance(request, Load) and failure.outcome in (Outcome.CRASH, Outcome.LAUNCH_ERROR):
                cause = failure.message.splitlines()[-1]  # PoCL reports no failed allocation, and crashes on its use
                raise OutOfMemoryError(f"a worker cannot hold the problem's tensors ({cause})") from None
            raise dead_device(failure.message) from None

    def _send(self, request: WorkerRequest[Answer], allowed: Callable[[], float]) -> Answer:
        with self.health.call(self.task.cancelled) as poll:

            def allowed_if_healthy() -> float:
                poll()
                return allowed()

            return self.worker.call(request, allowed_if_healthy, self.task.cancelled)
