"""Optuna samplers over a list of legal candidates. A trial has one parameter: the index of its candidate."""

import math
from abc import abstractmethod
from collections import deque
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial, TrialState
from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]

from tuner.search.grid import FAMILY, Candidate, Indexes, grids_of
from tuner.search.model import FamilyModel
from tuner.search.prior import Priors
from tuner.search.recorded import RecordedSpace
from tuner.search.shares import claims
from tuner.search.transfer import History, TransferModel

CANDIDATE = "candidate"
_OWN_TURNS = ((20, 0.25), (60, 0.5), (math.inf, 0.75))
"""Up to so many trials, the part that a problem's own models choose. They see more detail, and need more trials."""


class ListSampler(BaseSampler):
    """Hands out each candidate at most once, starting with `first`. A subclass chooses among the rest.

    Subclasses see a family as its position in `grids`, a candidate as its row there, and a failure as infinite time.
    """

    def __init__(self, candidates: Sequence[Candidate], first: Sequence[int]) -> None:
        self.grids = grids_of(candidates)
        self._first = deque(first)
        self._free = [np.ones(len(grid.indexes), dtype=bool) for grid in self.grids]
        self._places = np.empty((len(candidates), 2), dtype=np.intp)
        for family, grid in enumerate(self.grids):
            self._places[grid.indexes, 0] = family
            self._places[grid.indexes, 1] = np.arange(len(grid.indexes))

    @abstractmethod
    def choose(self, free: Sequence[Indexes]) -> tuple[int, int]:
        """A family and one of its free rows. At least one family has some."""

    @abstractmethod
    def learn(self, family: int, row: int, time: float, *, stand_in: bool = False) -> None:
        """Take note of a candidate's time, which is NaN if its trial has only been started.

        With `stand_in`, the time is that of a config outside the space, and this row is the most like it.
        """

    def is_outdated(self, index: int) -> bool:
        """Whether a pending candidate is no longer worth its trial."""
        return False

    @property
    def exhausted(self) -> bool:
        return not any(free.any() for free in self._free)

    def recall(self, config: Candidate, time: float | None) -> None:
        """Learn from a trial of an earlier study. One of a family that has no candidates says nothing."""
        for family, grid in enumerate(self.grids):
            if grid.family != config.get(FAMILY):
                continue
            rows = grid.rows_of(config)
            self._free[family][rows] = False
            if len(rows):
                self.learn(family, int(rows[0]), _outcome(time))
            else:
                self.learn(family, grid.nearest_row(grid.encode(config)), _outcome(time), stand_in=True)

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return {}

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        return {}

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> int:
        family, row = self._next_of(self._first) or self.choose([np.flatnonzero(free) for free in self._free])
        self._free[family][row] = False
        return int(self.grids[family].indexes[row])

    def after_trial(self, study: Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None) -> None:
        family, row = self._places[trial.params[CANDIDATE]].tolist()
        self.learn(family, row, _outcome(values[0] if values and state == TrialState.COMPLETE else None))

    def _next_of(self, indexes: deque[int]) -> tuple[int, int] | None:
        while indexes:
            family, row = self._places[indexes.popleft()].tolist()
            if self._free[family][row]:
                self.learn(family, row, math.nan)
                return family, row
        return None


class ModelSampler(ListSampler):
    """The project's own sampler: the family with the best claim, then the row that its model expects most from.

    Where related problems have trials, a model of them all takes turns with it. Its own first choices are `then`.
    The priors' turns come before either.
    """

    def __init__(
        self,
        candidates: Sequence[Candidate],
        seed: int,
        first: Sequence[int],
        estimates: Sequence[float] | None,
        history: History | None,
        then: Sequence[int],
        priors: Sequence[RecordedSpace],
    ) -> None:
        super().__init__(candidates, first)
        self._rng, self._then, self._own_turns = np.random.default_rng(seed), deque(then), 0.0
        known = None if estimates is None else np.asarray(estimates, dtype=float)
        self._priors, self._times = Priors(priors, self.grids), dict[int, float]()
        self._models = [
            FamilyModel(g, None if known is None else known[g.indexes], self._priors.trends(g.indexes), self._rng)
            for g in self.grids
        ]
        self._transfer = TransferModel(history, self.grids, known, self._rng) if history else None

    def choose(self, free: Sequence[Indexes]) -> tuple[int, int]:
        with _one_thread():
            family, row = self._priors_choice() or self._related_choice(free) or self._own_choice(free)
        self.learn(family, row, math.nan)
        return family, row

    def _priors_choice(self) -> tuple[int, int] | None:
        if not (turn := self._priors.next_turn(self._times)):
            return None
        indexes, speeds = turn
        families, rows = self._places[indexes].T
        alike = families == families[0]
        return int(families[0]), self._models[families[0]].best_of(rows[alike], speeds[alike])

    def _related_choice(self, free: Sequence[Indexes]) -> tuple[int, int] | None:
        if transfer := self._transfer:
            self._own_turns += next(part for most, part in _OWN_TURNS if len(transfer.history.observations) < most)
            if self._own_turns < 1 and transfer.history.has_neighbours:
                return transfer.propose(free)
            self._own_turns %= 1
        return self._next_of(self._then)

    def _own_choice(self, free: Sequence[Indexes]) -> tuple[int, int]:
        claim = claims([model.times for model in self._models])
        contenders = [family for family in self._rng.permutation(len(free)).tolist() if len(free[family])]
        family = max(contenders, key=lambda contender: claim[contender])
        return family, self._models[family].propose(free[family])

    def learn(self, family: int, row: int, time: float, *, stand_in: bool = False) -> None:
        self._models[family].record(row, time, stand_in=stand_in)
        if not stand_in:
            self._times[int(self.grids[family].indexes[row])] = time

    def is_outdated(self, index: int) -> bool:
        family, row = self._places[index].tolist()
        with _one_thread():
            return bool(self._models[family].is_outdated(row, np.flatnonzero(self._free[family])))


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def _one_thread() -> Any:
    """The matrices are small. More threads only wait for busy cores, and spin on them during a CPU's timings."""
    return _thread_pools().limit(limits=1, user_api="blas")


def _outcome(time: float | None) -> float:
    """A time that has a logarithm, even from a clock too coarse to see the run, or infinity for a failure."""
    return math.inf if time is None or math.isnan(time) else max(time, 1e-300)
