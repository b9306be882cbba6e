"""Filling the program cache from several processes, for a driver that builds only one program at a time in each."""

import os
import pickle
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

import pyopencl as cl

from tuner.device.builds.build_process import BuildProcess
from tuner.device.builds.building import build_all
from tuner.device.builds.programs import Compiler, cache_slot, can_store
from tuner.device.capabilities import Capabilities
from tuner.device.discovery import all_devices, find_device, open_queue
from tuner.errors import BuildError
from tuner.plan.plan import Program

_MAX_PROCESSES = 12
_PROGRAMS_FOR_A_PROCESS = 3
"""Fewer would not pay for its start."""


@contextmanager
def build_processes(device: Capabilities) -> Iterator[Callable[[Program], None]]:
    """Gives a function that builds in a process of the calling thread's own."""
    processes: dict[int, BuildProcess] = {}

    def build(program: Program) -> None:
        if (thread := threading.get_ident()) not in processes:
            processes[thread] = BuildProcess()
        processes[thread].build(device, program)

    try:
        yield build
    finally:  # what a process that died has not built, the caller will
        for process in processes.values():
            process.kill()
        for process in processes.values():
            process.wait()


def fill_cache(
    programs: Iterable[Program], handle: cl.Device, device: Capabilities, progress: bool, seconds: float
) -> None:
    missing = [program for program in programs if not cache_slot(program, device).path.exists()]
    count = min(_MAX_PROCESSES, os.cpu_count() or 1, len(missing) // _PROGRAMS_FOR_A_PROCESS)
    if missing and (count > 1 or not can_store(len(missing), device)) and handle in all_devices():
        with build_processes(device) as build:
            build_all(build, missing, progress=progress, threads=max(count, 1), seconds=seconds)


def _serve() -> None:
    """Ends with its standard input."""
    while True:
        device, program = pickle.load(sys.stdin.buffer)
        queue = open_queue(find_device(device))
        compiler = Compiler(queue, replace(device, fragile_compiler=False), store=True, debug=None, launches=False)
        with suppress(BuildError):
            compiler.build(program)
        print(flush=True)


if __name__ == "__main__":
    _serve()
