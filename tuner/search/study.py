"""The search as tuning and replay use it: ask for a candidate, tell its time."""

import math
from collections.abc import Sequence

from optuna import Trial
from optuna.samplers import RandomSampler, TPESampler
from optuna.trial import TrialState

from tuner.errors import InputError
from tuner.search import SAMPLERS
from tuner.search.baselines import ParameterSampler, silent_study
from tuner.search.grid import Candidate, grids_of
from tuner.search.prior import Priors
from tuner.search.recorded import RecordedSpace
from tuner.search.sampler import CANDIDATE, ListSampler, ModelSampler
from tuner.search.transfer import History

_RANDOM_DRAWS = 16
_FAVOURITES = 4
"""Of each prior, with which Optuna's samplers start."""


class Search:
    """An in-memory Optuna study that proposes each candidate at most once. The same calls give the same proposals.

    Args:
        candidates: Flat configs. Those with the same value of "family" are modelled together.
        sampler: One of `SAMPLERS`.
        first: Indexes to ask for before any other, in this order.
        estimates: A rough time for each candidate. Only their order within a family counts, and the project's sampler
            learns how far to trust it.
        history: This problem's trials, which the caller records. Through it the project's sampler learns from the
            related problems.
        then: Indexes to ask for after `first`, unless the related problems suggest better ones.
        priors: Other devices' times for configs like these. They only change the order of the proposals.
    """

    def __init__(
        self,
        candidates: Sequence[Candidate],
        *,
        sampler: str = "cltune",
        seed: int = 0,
        first: Sequence[int] = (),
        estimates: Sequence[float] | None = None,
        history: History | None = None,
        then: Sequence[int] = (),
        priors: Sequence[RecordedSpace] = (),
    ) -> None:
        if estimates is not None and len(estimates) != len(candidates):
            raise ValueError(f"{len(estimates)} estimates for {len(candidates)} candidates")
        if not all(0 <= index < len(candidates) for index in (*first, *then)):
            raise ValueError(f"first holds an index outside the {len(candidates)} candidates")
        self._count, seed = len(candidates), seed % 2**32
        favourites = Priors(priors, grids_of(candidates)).favourites if priors and sampler != "cltune" else []
        starts = (*first, *(int(index) for own in favourites for index in own[:_FAVOURITES]), *then)
        if sampler == "cltune":
            self._sampler: ListSampler = ModelSampler(candidates, seed, first, estimates, history, then, priors)
        elif sampler == "tpe":
            self._sampler = ParameterSampler(candidates, TPESampler(seed=seed), first=starts)
        elif sampler == "random":
            self._sampler = ParameterSampler(candidates, RandomSampler(seed=seed), first=starts, draws=_RANDOM_DRAWS)
        else:
            raise InputError(f"there is no sampler {sampler!r}; choose from {', '.join(SAMPLERS)}")
        self._study = silent_study(self._sampler)
        self._pending: dict[int, Trial] = {}

    def ask(self) -> int | None:
        """The index of a candidate never asked for or recalled, or None when there is none left.

        Several asks may be outstanding. Each proposal allows for those before it, so that a batch is diverse.
        """
        if self._sampler.exhausted:
            return None
        trial = self._study.ask()
        # Never a range of one value, which Optuna would fill in without asking the sampler.
        index = trial.suggest_int(CANDIDATE, 0, max(self._count - 1, 1))
        self._pending[index] = trial
        return index

    def tell(self, index: int, time: float | None) -> None:
        """Report the time of a candidate that `ask` returned, in any one unit, or None if it failed."""
        if index not in self._pending:
            raise ValueError(f"candidate {index} is not waiting for a time")
        trial = self._pending.pop(index)
        if time is None or not math.isfinite(time):
            self._study.tell(trial, state=TrialState.FAIL)
        else:
            self._study.tell(trial, time)

    def is_outdated(self, index: int) -> bool:
        """Whether later results have left a candidate that `ask` returned far behind. It then need not be told."""
        return self._sampler.is_outdated(index)

    def recall(self, config: Candidate, time: float | None) -> None:
        """Learn from an earlier trial, even of a config outside the space. An equal candidate is never asked for."""
        self._sampler.recall(config, time)
