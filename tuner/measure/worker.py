"""The worker process: it answers pickled calls to a `Station`, and ends the moment that its tuner does."""

import os
import pickle
import queue
import shutil
import sys
import threading
from typing import Any, BinaryIO

import pyopencl as cl

from tuner.errors import BuildError, CltuneError, TuningError
from tuner.measure.outcome import CandidateError, Outcome
from tuner.measure.station import Station


def _listen(requests: BinaryIO, calls: "queue.SimpleQueue[Any]", directory: str) -> None:
    """In a thread of its own, so that the end of the pipe is seen even while a kernel hangs."""
    try:
        while True:
            calls.put(pickle.load(requests))
    finally:
        shutil.rmtree(directory, ignore_errors=True)  # the tuner was killed, and could not
        os._exit(0)


def main(directory: str) -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what drivers and kernels print must not reach the replies
    calls: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(sys.stdin.buffer, calls, directory), daemon=True).start()
    station = None
    while True:
        method, args = calls.get()
        reply: Any = None
        try:
            if station is None:
                station = Station(*args)
            else:
                reply = getattr(station, method)(*args)
        except BuildError as error:
            reply = CandidateError(Outcome.BUILD_ERROR, str(error))
        except cl.Error as error:
            reply = CandidateError(Outcome.LAUNCH_ERROR, str(error))
        except CandidateError as error:
            reply = error
        except CltuneError as error:
            reply = TuningError(str(error))
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    main(sys.argv[1])
