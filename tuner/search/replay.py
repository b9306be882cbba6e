"""Running the search with a recorded space in the place of the device."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from time import perf_counter

from tuner.search.recorded import RecordedSpace
from tuner.search.study import Search


@dataclass(frozen=True)
class Run:
    """One seed's search: the rows that it asked for, in order, and the seconds that it took to choose them."""

    seed: int
    rows: tuple[int, ...]
    seconds: float


def replay(
    space: RecordedSpace,
    *,
    trials: int,
    sampler: str = "cltune",
    seed: int = 0,
    parallel: int = 1,
    priors: Sequence[RecordedSpace] = (),
) -> Run:
    """Search with `parallel` asks outstanding. The search learns a row's time only after it has asked for it."""
    start = perf_counter()
    search = Search(space.candidates, sampler=sampler, seed=seed, priors=priors)
    rows: list[int] = []
    pending: deque[int] = deque()
    while len(rows) < trials and (row := search.ask()) is not None:
        rows.append(row)
        pending.append(row)
        if len(pending) == parallel:
            oldest = pending.popleft()
            search.tell(oldest, space.times[oldest])
    return Run(seed, tuple(rows), perf_counter() - start)


def fraction_of_optimum(space: RecordedSpace, run: Run, trials: int | None = None) -> float:
    """The best possible time over the best that the run found in its first trials, or 0 if they all failed."""
    found = [time for row in run.rows[:trials] if (time := space.times[row]) is not None]
    return space.optimum / min(found) if found else 0.0
