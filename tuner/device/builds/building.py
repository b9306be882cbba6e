"""Building many programs at once."""

import math
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait

from tuner.interrupts import WAKE_SECONDS, deferred_interrupts
from tuner.plan.plan import Program

_QUIET_SECONDS = 0.5
"""Builds that end sooner, as those from the cache do, show no progress."""


def build_all(
    build: Callable[[Program], object],
    programs: Iterable[Program],
    *,
    progress: bool = True,
    threads: int | None = None,
    seconds: float = math.inf,
) -> None:
    """With `progress`, a terminal shows a count. Errors are left to whoever asks for a program next.

    No build starts after `seconds`.
    """
    started, shown = time.monotonic(), False
    distinct, on_terminal = dict.fromkeys(programs), progress and sys.stderr and sys.stderr.isatty()

    def in_time(program: Program) -> None:
        if time.monotonic() - started < seconds:
            build(program)

    # Each build changes the warning filters and puts them back, which threads do in any order.
    with warnings.catch_warnings(), ThreadPoolExecutor(threads or os.cpu_count()) as pool:
        warnings.filterwarnings("ignore", module="pyopencl")
        try:
            with deferred_interrupts() as handle_interrupts:
                pending = {pool.submit(in_time, program) for program in distinct}
                while pending:
                    pending = wait(pending, WAKE_SECONDS).not_done
                    handle_interrupts()
                    if on_terminal and time.monotonic() - started > _QUIET_SECONDS:
                        count = f"{len(distinct) - len(pending)} of {len(distinct)}"
                        print(f"\rBuilding programs: {count}", end="", file=sys.stderr, flush=True)
                        shown = True
        finally:
            pool.shutdown(cancel_futures=True)
            if shown:
                print(file=sys.stderr)
