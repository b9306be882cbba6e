"""Replaying the stretches of a plan in which no argument changes. `native/runtime/recordings.c` is the same in C.

The first and last step, transfers, and launches that take a value or a run's own memory are enqueued as ever. An
out-of-order queue replays nothing.
"""

import os
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from ctypes import c_void_p
from functools import partial
from itertools import groupby

import pyopencl as cl

from tuner.device.kernel import Kernel
from tuner.device.recorders import Recorder, RecordingError

SHORTEST_PLAN = 8
"""Steps. An operator's plan has fewer, so a trial times the launches that `Runtime` makes."""
_SHORTEST_STRETCH = 3

Submission = tuple[Callable[[], object], range]
"""One call to the driver, and the steps that it enqueues. Where it returns a true value, it has enqueued none."""


def _stretches(steady: Sequence[bool], longest: int) -> Iterator[range]:
    """The first step and the last are in none, as they take a run's waits and give its events."""
    for is_steady, group in groupby(range(1, len(steady) - 1), steady.__getitem__):
        numbers = list(group) if is_steady else []
        for part in (numbers[start : start + longest] for start in range(0, len(numbers), longest)):
            if len(part) >= _SHORTEST_STRETCH:
                yield range(part[0], part[-1] + 1)


def _release(replayer: "Replayer", handles: list[c_void_p], pid: int, _held: object) -> None:
    """A recording holds no reference to its kernels' memory, which so must outlast its runs."""
    if handles and pid == os.getpid():
        with suppress(cl.Error):
            replayer.queue.finish()
            replayer.retire(None)
        for handle in handles:
            replayer.recorder.release(handle)


class Replayer:
    """A queue's recorder. Once the driver has refused a call, it is not asked again."""

    def __init__(self, queue: cl.CommandQueue, recorder: Recorder) -> None:
        self.queue, self.recorder, self.works = queue, recorder, True
        self._retired: list[tuple[cl.Event, Recordings]] = []
        self._lock = threading.RLock()

    def retire(self, recordings: "Recordings | None") -> None:
        """Keeps them until their runs are over, since to drop them waits for the queue. Frees earlier ones."""
        with self._lock:
            if recordings:
                self._retired.append((cl.enqueue_marker(self.queue), recordings))
            while self._retired and self._retired[0][0].command_execution_status <= 0:  # complete, or failed
                _, over = self._retired.pop(0)
                while over.handles:
                    self.recorder.release(over.handles.pop())

    def try_enqueue(self, enqueue: Callable[[], int]) -> int:
        status = enqueue() if self.works else 1
        if status and (self.recorder.pipelines or status != cl.status_code.INVALID_OPERATION):
            self.works = False
        return status


class Recordings:
    """Of `kernels`, which has None for each step that cannot be replayed. They keep `memory`, which the kernels use."""

    def __init__(self, replayer: Replayer, kernels: Sequence[Kernel | None], memory: object) -> None:
        self.submissions: list[Submission] = []
        recorder, handles = replayer.recorder, list[c_void_p]()
        self.handles, held = handles, (kernels, memory)
        weakref.finalize(self, _release, replayer, handles, os.getpid(), held).atexit = False
        try:
            for stretch in _stretches([bool(kernel and replayer.works) for kernel in kernels], recorder.longest):
                handles.append(handle := recorder.begin())
                recorder.record(handle, [kernel for number in stretch if (kernel := kernels[number])])
                self.submissions.append((partial(replayer.try_enqueue, recorder.enqueuer(handle)), stretch))
        except RecordingError:
            replayer.works, self.submissions = False, []


def submissions(
    kernels: Sequence[Kernel | None], recorded: Sequence[Submission], flush: Callable[[], None], flush_period: int
) -> list[Submission]:
    """The calls of one run. With a period, a flush comes between every so many steps."""
    starts, found, number, flushed = {steps.start: (call, steps) for call, steps in recorded}, [], 0, 0
    while number < len(kernels):
        kernel = kernels[number]
        alone: Submission = (kernel.try_enqueue if kernel else lambda: 1, range(number, number + 1))
        found.append(starts.get(number, alone))
        number = found[-1][1].stop
        if flush_period and number - flushed >= flush_period and number < len(kernels):
            found.append((flush, range(0)))
            flushed = number
    return found
