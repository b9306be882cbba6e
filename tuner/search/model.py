"""The search within one family: what has been seen of it, and which of its rows to try next."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tuner.search.features import features_of, standard_ranks
from tuner.search.gaussian import Posterior, Process, expected_improvement
from tuner.search.grid import Floats, Grid, Indexes

_STARTS = 8  # rows drawn before the model chooses
_DRAWS = 50  # of which a start in a batch is the least like the earlier rows
_MIN_RESULTS = 3
_EXPLORATION = 1.4  # widens the deviation: a process fitted to its own choices is too sure of itself
_BATCH_EXPLORATION = 0.8  # many pending trials push each other apart, which is exploration enough
_SPEED = 0.8  # in a batch, the part of a score that follows the speed, and not the rank
_TRUST = 0.3  # the prior mean of the slope from the estimate's rank to the time's
_STAND_IN_NOISE = 0.3
_GAIN, _NOVELTY = 0.3, 0.1  # the powers of these, by which a prior's speed is multiplied
_MAX_OBSERVATIONS = 256  # beyond it the model keeps the fastest and the latest, so a trial's cost stays level
_MAX_INTERVAL = 32
_OUTDATED = 3.0  # the logarithm of how many times more the best free row promises
_KEPT, _NEAR, _DRAWN = 500, 500, 2000  # the pool: the last pool's best, the winner's neighbours, a random sample


@dataclass
class _Round:
    """What is reused from one ask to the next, until the hyperparameters or the winner change."""

    observations: list[int]
    pool: Indexes
    posterior: Posterior
    winner: int


class FamilyModel:
    """Observations of a grid's rows, and a Gaussian process over their scores.

    A time is NaN while its trial is pending, and infinite if it failed: failures rank last, so the search avoids what
    is like them.
    """

    def __init__(
        self, grid: Grid, estimates: Floats | None, priors: Sequence[Floats], rng: np.random.Generator
    ) -> None:
        self._grid, self._priors = grid, priors
        self._rng = rng
        self._promise = np.zeros(len(grid.indexes)) if estimates is None else standard_ranks(estimates)
        self._rows: list[int] = []
        self._times: list[float] = []
        self._stand_in: list[bool] = []
        self._observation_of: dict[int, int] = {}
        self._round: _Round | None = None
        self._kept = np.empty(0, dtype=np.intp)
        self._next_fit = 0

    @property
    def times(self) -> Floats:
        """The times of the family's own candidates, in the order in which they were started."""
        return np.compress(np.logical_not(self._stand_in), np.array(self._times))

    def record(self, row: int, time: float, *, stand_in: bool = False) -> None:
        """Set the time of a row, proposed or not. A stand-in for a config outside the space is a noisy observation."""
        if stand_in or row not in self._observation_of:
            self._round = None
            self._append(row, time, stand_in=stand_in)
        else:
            self._times[self._observation_of[row]] = time

    def propose(self, free: Indexes) -> int:
        """One of the free rows, which is then pending."""
        times = np.array(self._times)
        row = self._choose(free, times) if _is_informed(times) else self._draw(free)
        self._append(row, np.nan, stand_in=False)
        return row

    def best_of(self, rows: Indexes, speeds: Floats) -> int:
        """Of rows with these speeds in a prior, a fast one that promises much, or at first is unlike those tried."""
        times, merit = np.array(self._times), np.log(speeds)
        if len(times) and len(rows) > 1:
            seen = _most_telling(times)
            posterior = self._posterior(seen, rows)
            if _is_informed(times):
                merit += _GAIN * self._gains(posterior, seen, rows, times)
            else:
                merit += _NOVELTY * np.log(np.maximum(posterior.unknown, 1e-9))
        return int(rows[merit.argmax()])

    def _append(self, row: int, time: float, *, stand_in: bool) -> None:
        if not stand_in:
            self._observation_of[row] = len(self._rows)
        self._rows.append(row)
        self._times.append(time)
        self._stand_in.append(stand_in)

    def is_outdated(self, row: int, free: Indexes) -> bool:
        """Whether the results that came since a pending row was proposed have left it far behind the free ones."""
        times = np.array(self._times)
        seen = _most_telling(times)
        seen = seen[~np.isnan(times[seen])]
        if np.isfinite(times[seen]).sum() < _STARTS or not len(free):
            return False
        pool = np.r_[row, self._pool(free, self._rows[int(np.nanargmin(times))])]
        gain = self._gains(self._posterior(seen, pool), seen, pool, times)
        return bool(gain[0] < gain.max() - _OUTDATED)

    def _draw(self, free: Indexes) -> int:
        """The best estimate in a random sample. Samples of 1 keep a wrong estimate from hiding a region.

        In a batch, of many such rows the one that the earlier rows say least about.
        """
        self._round, count = None, _DRAWS if self._is_batch else 1
        sample = self._rng.choice(free, count * (64, 8, 16, 1)[len(self._rows) % 4])
        pool = sample[np.argsort(-self._promise[sample], kind="stable")[:count]]
        if count == 1 or self._grid.codes.size == 0:
            return int(pool[0])
        return int(pool[self._posterior(np.arange(len(self._rows))[-_MAX_OBSERVATIONS:], pool).unknown.argmax()])

    @property
    def _is_batch(self) -> bool:
        return bool(np.isnan(self._times).any())

    @cached_property
    def _process(self) -> Process:
        features = features_of(self._grid, self._promise)
        trends = np.column_stack((self._promise, *self._priors))
        return Process(features, trends, sum(len(p.values) > 1 for p in self._grid.parameters))

    def _choose(self, free: Indexes, times: Floats) -> int:
        winner = int(np.nanargmin(times))
        current = self._round
        if current is None or current.winner != winner or current.posterior.full or len(times) >= self._next_fit:
            current = self._round = self._new_round(free, times, winner)

        gain = self._gains(current.posterior, np.array(current.observations), current.pool, times)
        gain[~np.isin(current.pool, free, kind="table")] = -np.inf

        position = int(gain.argmax())
        self._kept = current.pool[np.argsort(-gain)[:_KEPT]]
        current.posterior.observe(position)
        current.observations.append(len(self._rows))
        return int(current.pool[position])

    def _gains(self, posterior: Posterior, seen: Indexes, pool: Indexes, times: Floats) -> Floats:
        scores, pending = _scores(times[seen], self._is_batch), np.isnan(times[seen])
        residuals = posterior.believe(scores - _TRUST * self._promise[np.array(self._rows)[seen]])
        mean, deviation = posterior.predict(residuals)
        mean = mean + _TRUST * self._promise[pool]
        # A config outside the space cannot win, so its score is not the one to beat.
        own = scores[~pending & ~np.array(self._stand_in)[seen]]
        exploration = _BATCH_EXPLORATION + (_EXPLORATION - _BATCH_EXPLORATION) / (1 + pending.sum() / 2)
        return expected_improvement(mean, exploration * deviation, float(own.max() if len(own) else mean.max()))

    def _posterior(self, seen: Indexes, pool: Indexes) -> Posterior:
        points, noise = self._process.points, _STAND_IN_NOISE * np.array(self._stand_in)[seen]
        rows = np.array(self._rows)[seen]
        return Posterior(self._process.covariance(), points(rows), noise, points(pool), _MAX_INTERVAL)

    def _new_round(self, free: Indexes, times: Floats, winner: int) -> _Round:
        seen = _most_telling(times)
        rows = np.array(self._rows)[seen]
        noise = _STAND_IN_NOISE * np.array(self._stand_in)[seen]
        if len(times) >= self._next_fit:
            self._next_fit = len(times) + min(max(4, len(times) // 6), _MAX_INTERVAL)
            done = ~np.isnan(times[seen])
            residuals = _scores(times[seen][done], self._is_batch) - _TRUST * self._promise[rows[done]]
            self._process.fit(self._process.points(rows[done]), residuals, noise[done])
        pool = self._pool(free, self._rows[winner])
        return _Round(seen.tolist(), pool, self._posterior(seen, pool), winner)

    def _pool(self, free: Indexes, winner: int) -> Indexes:
        """The rows worth scoring, shuffled so that ties do not follow the order of the candidates."""
        if len(free) > _KEPT + _NEAR + _DRAWN:
            changes = (self._grid.codes != self._grid.codes[winner]).sum(axis=1)[free]
            near = free[np.argpartition(changes + self._rng.random(len(free)), _NEAR)[:_NEAR]]
            free = np.unique(np.concatenate([self._kept, near, self._rng.choice(free, _DRAWN, replace=False)]))
        return self._rng.permutation(free)


def _is_informed(times: Floats) -> bool:
    return bool(len(times) >= _STARTS and np.isfinite(times).any() and (~np.isnan(times)).sum() >= _MIN_RESULTS)


def _scores(times: Floats, in_batch: bool) -> Floats:
    """Ranks, since times have long tails and cliffs that would take up the whole model. NaN stays NaN.

    A search in batches has few rounds in which to climb, so there the square of the speed marks those that stand out.
    """
    done = ~np.isnan(times)
    speeds = np.square(times[done].min(initial=1e300) / times[done])
    scores = np.full(len(times), np.nan)
    part = _SPEED * in_batch
    scores[done] = part * (speeds - speeds.mean()) / (speeds.std() or 1) + (1 - part) * standard_ranks(times[done])
    return scores


def _most_telling(times: Floats) -> Indexes:
    """The observations to model: all of them, or the fastest and the latest."""
    everything = np.arange(len(times))
    if len(times) <= _MAX_OBSERVATIONS:
        return everything
    half = _MAX_OBSERVATIONS // 2
    return np.union1d(np.argsort(times, kind="stable")[:half], everything[-half:])
