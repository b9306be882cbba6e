"""The time of a reference runtime on this computer."""

import statistics
import time
from collections.abc import Callable

_TIMING_SECONDS, _RUNS = 1.0, range(3, 200)


def median_time_us(run: Callable[[], object]) -> float:
    seconds: list[float] = []
    while len(seconds) < _RUNS.start or (len(seconds) < _RUNS.stop and sum(seconds) < _TIMING_SECONDS):
        started = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - started)
    return 1e6 * statistics.median(seconds)
