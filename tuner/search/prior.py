"""Learning from other devices. A prior is a set of configs, with the times that another device took for them.

Each prior has favourites, the candidates that it expects to be fastest. They compete for trials with all the other
candidates as families do, so a prior whose favourites turn out slow is soon passed over.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from tuner.search.grid import Floats, Grid, Indexes, Value, grids_of
from tuner.search.recorded import RecordedSpace
from tuner.search.shares import claims
from tuner.sheets import column_name

_FAVOURITES = 256
"""At most, and at most a tenth of a space of over 40 candidates."""
_LEADERS = 64
"""A candidate that a prior did not time is judged by its distance from this many of the prior's fastest configs."""
_FADING = 0.25
"""The log speed that it is expected to lose with each changed parameter."""
_PATIENCE = 25
"""A prior's claim is doubled at first, and no longer once this many favourites have been tried. Then it falls."""


class Priors:
    """What the priors say of one problem's candidates. A prior that says nothing is left out."""

    def __init__(self, priors: Sequence[RecordedSpace], grids: Sequence[Grid]) -> None:
        count = sum(len(grid.indexes) for grid in grids)
        found = [both for prior in priors if (both := _speeds(prior, grids, count)).any()]
        self._measured = [measured for measured, _ in found]
        self.speeds = [expected for _, expected in found]
        """For each prior, each candidate's part of the best speed. It is 0 for a failure or an unknown family."""
        most = min(_FAVOURITES, max(4, count // 10))
        self.favourites = [
            np.argsort(-speeds, kind="stable")[: min(most, (speeds > 0).sum())] for speeds in self.speeds
        ]
        """The fastest first."""

    def trends(self, indexes: Indexes) -> list[Floats]:
        """For a model that learns each prior's worth: the ranks of those that it timed, stretched at both ends."""
        return [_logit_ranks(speeds[indexes]) for speeds in self._measured]

    def next_turn(self, trials: Mapping[int, float]) -> tuple[Indexes, Floats] | None:
        """The untried favourites of the prior whose turn it is, and their speeds. None if it is no prior's turn.

        `trials` has the time of each candidate that was tried: NaN while pending, and infinite for a failure.
        """
        if not self.favourites:
            return None
        tried, times = list(trials), np.array(list(trials.values()))
        favoured = np.array([np.isin(tried, favourites) for favourites in self.favourites])
        others = ~favoured.any(axis=0)
        *claim, others_claim = claims([times[among] for among in (*favoured, others)])
        weight = 2 / (1 + (np.count_nonzero(~others) / _PATIENCE) ** 2)
        for prior in np.argsort(np.negative(claim), kind="stable"):
            untried = self.favourites[prior][~np.isin(self.favourites[prior], tried)]
            if len(untried) and weight * claim[prior] > others_claim:
                return untried, self.speeds[prior][untried]
        return None


def _logit_ranks(speeds: Floats) -> Floats:
    ordered = np.sort(speeds[speeds > 0])
    below, above = np.searchsorted(ordered, speeds, "left"), len(ordered) - np.searchsorted(ordered, speeds, "right")
    ties = (len(ordered) - below - above + 1) / 2
    return np.where(speeds > 0, np.log((below + ties) / (above + ties)) / 2, 0)


def _speeds(prior: RecordedSpace, grids: Sequence[Grid], count: int) -> Floats:
    """A row of those that were measured, and one with the rest filled in. A space without families serves any."""
    measured, speeds = prior.optimum / np.array([time or np.inf for time in prior.times]), np.zeros((2, count))
    for theirs in grids_of(prior.candidates):
        for ours in grids:
            if ours.family == theirs.family or None in (ours.family, theirs.family):
                carried = _carried_over(measured[theirs.indexes], theirs, ours)
                speeds[:, ours.indexes] = np.maximum(speeds[:, ours.indexes], carried)
    return speeds


def _carried_over(speeds: Floats, theirs: Grid, ours: Grid) -> Floats:
    """Only the parameters that both have count, however they are spelled. Of configs alike in those, the fastest."""
    columns = {column_name(parameter.name): column for column, parameter in enumerate(theirs.parameters)}
    count, leaders = len(ours.indexes), np.argsort(-speeds, kind="stable")[:_LEADERS]
    distances, keys = np.zeros((count, len(leaders)), np.float32), np.zeros(count + len(speeds), np.intp)
    shared = False
    for parameter, codes in zip(ours.parameters, ours.codes.T, strict=True):
        if (column := columns.get(column_name(parameter.name))) is None:
            continue
        shared, values, their_codes = True, theirs.parameters[column].values, theirs.codes[:, column]
        gaps = [[_gap(value, values[code]) for code in their_codes[leaders]] for value in parameter.values]
        distances += np.array(gaps, np.float32)[codes]
        code_of = {value: code for code, value in enumerate(parameter.values, start=1)}
        all_codes = np.r_[codes + 1, np.array([code_of.get(value, 0) for value in values])[their_codes]]
        keys = np.unique(keys * (len(code_of) + 1) + all_codes, return_inverse=True)[1]
    timed = np.full(len(keys), np.nan)
    np.fmax.at(timed, keys[count:], speeds)
    exact, nearby = timed[keys[:count]], (speeds[leaders] * np.exp(-_FADING * distances)).max(axis=1)
    return shared * np.where(np.isnan(exact), [np.zeros(count), nearby], exact)


def _gap(one: Value | None, other: Value | None) -> float:
    """A change counts 1. That of a size counts a half, and a half more for each doubling."""
    if one != other and isinstance(one, int | float) and isinstance(other, int | float) and min(one, other) > 0:
        return (1 + abs(math.log2(one) - math.log2(other))) / 2
    return float(one != other)
