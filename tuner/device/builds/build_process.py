"""Building in another process, which fills the program cache. `build_processes.py` has that process's side."""

import os
import pickle
import sys
import threading
from contextlib import suppress
from subprocess import DEVNULL, PIPE, Popen
from typing import Any

from tuner.device.capabilities import Capabilities
from tuner.errors import BuildError
from tuner.plan.plan import Program

_IDLE_SECONDS = 10
"""A process holds a compiler's memory, so it is kept only while builds follow each other."""


class BuildProcess:
    """It ends with this process."""

    def __init__(self) -> None:
        paths = os.pathsep.join(map(os.path.abspath, sys.path))
        env = os.environ | {"PYTHONPATH": paths, "OPENBLAS_NUM_THREADS": "1"}
        command = [sys.executable, "-P", "-m", "tuner.device.build_processes"]
        self._process: Any = Popen(command, env=env, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, start_new_session=True)

    def build(self, device: Capabilities, program: Program) -> bool:
        """False if the process has ended."""
        with suppress(OSError):
            pickle.dump((device, program), self._process.stdin)
            self._process.stdin.flush()
            return bool(self._process.stdout.readline())
        return False

    def kill(self) -> None:
        self._process.kill()

    def wait(self) -> int:
        """Its exit status, or the negative of the signal that ended it."""
        self._process.communicate()
        return int(self._process.returncode)


class CrashGuard:
    """Tries a program in another process first, for a compiler that may crash. Threads may share one."""

    def __init__(self, device: Capabilities) -> None:
        self._device, self._idle = device, dict[BuildProcess, threading.Timer]()

    def try_build(self, program: Program) -> None:
        """Raises a `BuildError` if the compiler crashes. Any other fault is left for the caller's own build to meet."""
        try:
            process, timer = self._idle.popitem()
            timer.cancel()
        except KeyError:
            process = BuildProcess()
        try:
            alive = process.build(self._device, program)
        except BaseException:
            process.kill()
            raise
        if alive:
            timer = threading.Timer(_IDLE_SECONDS, lambda: self._idle.pop(process, None) and process.wait())
            timer.daemon, self._idle[process] = True, timer
            timer.start()
        elif (status := process.wait()) < 0:
            raise BuildError(f"the driver's compiler crashed with signal {-status}")
