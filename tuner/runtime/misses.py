"""The miss log: the problems that a program ran without an exact entry, for `cltune run` to tune."""

import json
import sys
import threading
import weakref
from collections import Counter
from contextlib import nullcontext
from pathlib import Path

from filelock import FileLock

from tuner.errors import os_errors, warn
from tuner.ops.core.problem import Problem

_KEPT_PROBLEMS = 20_000


def _append(path: Path, pending: Counter[Problem]) -> None:
    """One write of whole lines, so that processes can share a log."""
    lines = "".join(json.dumps({"problem": problem.to_json(), "count": n}) + "\n" for problem, n in pending.items())
    pending.clear()
    try:
        # Windows appends by a seek and then a write, between which another process may come.
        lock = FileLock(f"{path}.lock") if sys.platform == "win32" else nullcontext()
        with lock, path.open("ab", buffering=0) as file:
            file.write(lines.encode())
    except OSError as error:  # a full disk must not stop the program that is being observed
        warn(f"cannot add to the miss log {path}: {error.strerror}")


class MissLog:
    """JSON lines whose counts add up. A problem is written when its count reaches a power of two, and at exit.

    So the log stays short however long the program runs, and a kill loses no problem and under half of a count.
    """

    def __init__(self, path: Path) -> None:
        self._path = path.absolute()
        with os_errors(f"write the miss log {path}"):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.open("ab").close()
        self._pending = Counter[Problem]()
        self._totals = Counter[Problem]()
        self._lock = threading.Lock()
        weakref.finalize(self, _append, self._path, self._pending)

    def note(self, problem: Problem) -> None:
        with self._lock:
            if len(self._totals) > _KEPT_PROBLEMS:
                _append(self._path, self._pending)
                self._totals.clear()
            self._pending[problem] += 1
            self._totals[problem] += 1
            if self._totals[problem].bit_count() == 1:
                _append(self._path, Counter({problem: self._pending.pop(problem)}))
