"""The search as tuning and replay use it: ask for a candidate, tell its time."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from tuner.errors import InputError
from tuner.search import SAMPLERS
from tuner.search.grid import FAMILY, Candidate, grids_of
from tuner.search.sampler import propose


class Search:
    """Proposes each candidate at most once, the promising ones first."""

    def __init__(
        self,
        candidates: Sequence[Candidate],
        *,
        sampler: str = "cltune",
        seed: int = 0,
        first: Sequence[int] = (),
        estimates: Sequence[float] | None = None,
    ) -> None:
        if sampler not in SAMPLERS:
            raise InputError(f"there is no sampler {sampler!r}; choose from {', '.join(SAMPLERS)}")
        self._candidates = candidates
        self._grids = grids_of(candidates)
        self._free = np.ones(len(candidates), dtype=bool)
        self._first = deque(first)
        self._rng = np.random.default_rng(seed)
        self._told: list[tuple[Candidate, float]] = []

    def ask(self) -> int | None:
        """The index of a candidate never asked for or recalled, or None when there is none left."""
        while self._first and not self._free[self._first[0]]:
            self._first.popleft()
        if not self._free.any():
            return None
        index = self._first.popleft() if self._first else self._propose()
        self._free[index] = False
        return index

    def tell(self, index: int, time: float | None) -> None:
        """Report the time of a candidate that `ask` returned, or None if it failed."""
        self._told.append((self._candidates[index], np.inf if time is None else time))

    def recall(self, config: Candidate, time: float | None) -> None:
        """Learn from an earlier trial. If its config is a candidate, that one is never asked for."""
        self._told.append((config, np.inf if time is None else time))
        for grid in self._grids:
            if grid.family == config.get(FAMILY):
                self._free[grid.indexes[grid.rows_of(config)]] = False

    def _propose(self) -> int:
        scores = 1 - np.array([time for _, time in self._told]).argsort().argsort() / max(len(self._told), 1)
        offers = []
        for grid in self._grids:
            free = np.flatnonzero(self._free[grid.indexes])
            if len(free):
                own = [i for i, (config, _) in enumerate(self._told) if config.get(FAMILY) == grid.family]
                seen = np.array([grid.encode(self._told[i][0]) for i in own])
                bound, row = propose(grid, seen, scores[own], free, self._rng)
                offers.append((bound, self._rng.random(), int(grid.indexes[row])))
        return max(offers)[2]
