"""The miss log: the problems that a program ran without an exact entry, for `cltune run` to tune."""

import json
import threading
import time
import warnings
import weakref
from collections import Counter
from pathlib import Path

from tuner.errors import CltuneWarning, InputError
from tuner.ops.problem import Problem

_FLUSH_SECONDS = 10


def _append(path: Path, pending: Counter[Problem]) -> None:
    """One write of whole lines, so that processes can share a log."""
    lines = "".join(json.dumps({"problem": problem.to_json(), "count": n}) + "\n" for problem, n in pending.items())
    pending.clear()
    try:
        with path.open("ab", buffering=0) as file:
            file.write(lines.encode())
    except OSError as error:  # a full disk must not stop the program that is being observed
        warnings.warn(f"cannot add to the miss log {path}: {error.strerror}", CltuneWarning, stacklevel=1)


class MissLog:
    """JSON lines whose counts add up. A new problem is written at once, and repeats now and then and at exit."""

    def __init__(self, path: Path) -> None:
        self._path = path.absolute()
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.open("ab").close()
        except OSError as error:
            raise InputError(f"cannot write the miss log {path}: {error.strerror}") from None
        self._pending = Counter[Problem]()
        self._recent: set[Problem] = set()
        self._lock = threading.Lock()
        self._next_flush = time.monotonic() + _FLUSH_SECONDS
        weakref.finalize(self, _append, self._path, self._pending)

    def note(self, problem: Problem) -> None:
        with self._lock:
            self._pending[problem] += 1
            if time.monotonic() > self._next_flush:
                self._recent.clear()
                self._next_flush = time.monotonic() + _FLUSH_SECONDS
            if problem not in self._recent:
                self._recent.add(problem)
                _append(self._path, self._pending)
