"""A trial on the device's side: the worker process. It knows plans and cases, and nothing of operators or families.

It answers pickled requests from its standard input, and ends the moment that its tuner does.
"""

import os
import pickle
import queue
import secrets
import shutil
import sys
import threading
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

from tuner.device.backend import Backend, DeviceCrashError, DeviceError, Elapsed, Handle, LinkLostError
from tuner.errors import BuildError, CltuneError, TuningError
from tuner.measure.aliases import with_copied_images
from tuner.measure.cases import StoredCase
from tuner.measure.clocks.timing import Clock, events_keep_time, sustain
from tuner.measure.outcome import CandidateError, Outcome
from tuner.measure.requests import (
    Build,
    CheckClock,
    Compute,
    Inspect,
    Load,
    Ping,
    Race,
    Read,
    ReadRate,
    Record,
    Screen,
    Start,
    Sustain,
    Time,
    Verify,
    WorkerRequest,
)
from tuner.measure.verification import Checker, DeviceCases, Run
from tuner.measure.watchdog import screen
from tuner.plan import wire
from tuner.plan.plan import Launch, Memory, Plan, Program


class DeviceWorker:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._clock = Clock(backend)
        self._store: Path | None = None
        self._on_device = DeviceCases(Checker(backend))
        self._cases: Sequence[StoredCase] = ()
        self._built: list[tuple[Plan, Handle]] = []
        self._spilled = 0
        self._verified: list[Run] = []
        self._first = Elapsed(0.0, None)
        """Of the run that was verified last."""

    def handle(self, request: WorkerRequest[Any]) -> object:
        """Returns the answer that the request names. A trial is the first four, in this order."""
        match request:
            case Build(plans):
                self._built = [(plan, self._backend.build(plan)) for plan in map(wire.decode, plans)]
                backend, device = self._backend, self._backend.describe()
                sizes = backend.private_bytes(self._built[-1][1]) if device.max_private_bytes else ()
                self._spilled = device.spilled_bytes(sizes)
                return self._spilled
            case Load(store, cases):
                self._verified, self._cases = [], cases
                if store != self._store:
                    self._store, self._on_device = store, DeviceCases(self._on_device.checker)
                for case in cases:
                    self._on_device.load(case)
            case Verify(None):
                self._verified = [self._verify(plan, built) for plan, built in self._built]
            case Verify(int(only)):
                self._verified[only:] = [self._verify(*self._built[only])]
            case Time(best_us, sharers, host_clock, raised_us):
                run, self._clock.host_clock, self._clock.raised_us = self._verified[-1], host_clock, raised_us
                first_us = self._clock.microseconds(self._first)
                timing = self._clock.time(run, first_us, best_us, sharers, spills=bool(self._spilled))
                run.check()  # a race between work-items may show only now, and must not be blamed on the next candidate
                return timing
            case Race(host_clock, raised_us):
                self._clock.host_clock, self._clock.raised_us = host_clock, raised_us
                return self._clock.race(self._verified)
            case Sustain(index, seconds):
                run_seconds = sustain(self._verified[index], seconds)
                self._verified[index].check()
                return run_seconds
            case ReadRate(enough_us, host_clock):
                self._clock.host_clock = host_clock
                return self._clock.fixed_kernel.read(enough_us)
            case Screen(best_us):
                screen(self._built[0][0], best_us, self._backend.describe(), self._host_us)
            case CheckClock():
                return events_keep_time(self._backend)
            case Record():
                return Run(self._on_device, *self._built[0], self._cases[0]).record()
            case Read(names):
                return self._verified[-1].read(names)
            case Inspect(plan):
                return self._backend.signature(wire.decode(plan).launches[0])
            case Ping():
                self._ping()
            case _:
                raise TypeError(f"a started worker cannot handle {request}")
        return None

    def _verify(self, plan: Plan, built: Handle) -> Run:
        """The first case comes last, and its run is kept for timing."""
        if copying := with_copied_images(plan):
            self._verify(copying, self._backend.build(copying))
        for case in reversed(self._cases):
            run = Run(self._on_device, plan, built, case)
            run.poison()
            elapsed = run.time(1, None)  # it may have to compile, and so is not held back
            run.check()
            self._first = elapsed()
        return run

    def _host_us(self, plan: Plan) -> float:
        """The shorter of two runs, as the first may have to compile."""
        run = Run(self._on_device, plan, self._backend.build(plan), self._cases[0])
        return min(elapsed().host_us for elapsed in [run.time(1, None), run.time(1, None)])

    def _ping(self) -> None:
        """The kernel is a new one each time, so that no cache can hide a broken compiler."""
        backend, number = self._backend, secrets.randbits(31)
        program = Program(f"kernel void ping(global int *out) {{ *out = {number}; }}")
        built = backend.build(Plan((Launch(program, "ping", (1,), None, (Memory("out"),)),)), cache=False)
        out = backend.allocate(4)
        backend.run(backend.bind(built, {"out": out}, {}))
        if int.from_bytes(backend.read(out)(), "little") != number:
            raise CandidateError(Outcome.WRONG_RESULT, "a kernel that stores one number stored another")


def _listen(pipe: BinaryIO, requests: "queue.SimpleQueue[WorkerRequest[Any]]", directory: str) -> None:
    """In a thread of its own, so that the end of the pipe is seen even while a kernel hangs."""
    try:
        while True:
            requests.put(pickle.load(pipe))
    except (EOFError, OSError, pickle.UnpicklingError):
        shutil.rmtree(directory, ignore_errors=True)  # the tuner was killed, and could not
        os._exit(0)
    except Exception:  # such as a backend that cannot be imported
        traceback.print_exc()
    finally:
        os._exit(1)


def main(directory: str) -> None:
    pipe, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what drivers and kernels print must not reach the replies
    # On Windows a library that looks at the standard input as it loads would wait for the thread that reads it.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    if sys.platform == "win32":
        import msvcrt

        msvcrt.SetErrorMode(msvcrt.SEM_NOGPFAULTERRORBOX)  # a crash must end the process, and not open a dialog
    requests: queue.SimpleQueue[WorkerRequest[Any]] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(pipe, requests, directory), daemon=True).start()
    while True:
        request = requests.get()
        reply: object = None
        try:
            if isinstance(request, Start):
                worker = DeviceWorker(request.open_backend())
            elif isinstance(request, Compute):
                reply = request.function()
            else:
                reply = worker.handle(request)
        except BuildError as error:
            reply = CandidateError(Outcome.BUILD_ERROR, str(error))
        except (DeviceError, wire.WireError) as error:
            reply = CandidateError(Outcome.LAUNCH_ERROR, str(error))
        except DeviceCrashError as error:
            reply = CandidateError(Outcome.CRASH, str(error))
        except (CandidateError, LinkLostError) as error:
            reply = error
        except CltuneError as error:
            reply = TuningError(str(error))
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    main(sys.argv[1])
