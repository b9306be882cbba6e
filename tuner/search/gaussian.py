"""A Gaussian process over features with few levels, in NumPy.

Candidates are one-hot rows, so a weighted sum of distances over all features is two matrix products with a table.
The covariance of two candidates is

    1 + scale * exp(-sum of length[f] * distance[f]) + sum of effect[f] * centred distance[f] + slope * trend . trend

The exponential holds the interactions. The sum holds each feature's own effect, which carries what was learned in
one corner of the space to all the others.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tuner.search.features import Feature
from tuner.search.grid import Floats, Indexes

# Medians of the log-normal priors, for scores of variance 1.
_LENGTH = 1.4  # for a feature of weight 1, divided by the number of parameters
_EFFECTS = 0.5  # of all features together
_SCALE = 1.0
_SLOPE = 0.1
_NOISE = 0.01
_FIT_STEPS = 8


@dataclass(frozen=True, eq=False)
class Points:
    """Candidates as the covariance takes them."""

    one_hot: Floats
    trend: Floats
    """A column for each thing that the score may follow: the estimate, and each prior."""

    def __getitem__(self, rows: slice) -> "Points":
        return Points(self.one_hot[rows], self.trend[rows])


@dataclass(frozen=True, eq=False)
class Covariance:
    """The covariance function at fixed hyperparameters. Both tables have a row and a column for each level."""

    distances: Floats
    effects: Floats
    scale: float
    slope: float
    noise: float

    def interactions(self, a: Points, b: Points) -> Floats:
        return np.asarray(self.scale * np.exp(-(a.one_hot @ self.distances) @ b.one_hot.T))

    def between(self, a: Points, b: Points) -> Floats:
        """The covariance matrix. It is faster with the smaller set first."""
        effects = (a.one_hot @ self.effects) @ b.one_hot.T
        return np.asarray(1 + self.interactions(a, b) + effects + self.slope * (a.trend @ b.trend.T))

    def variance(self, points: Points) -> Floats:
        trends = self.slope * np.square(points.trend).sum(axis=1)
        return np.asarray(1 + self.scale + points.one_hot @ self.effects.diagonal() + trends)


class Process:
    """A family's features and the hyperparameters learned so far: lengths, effects, scale, slope and noise."""

    def __init__(self, features: Sequence[Feature], trend: Floats, parameters: int) -> None:
        sizes = [len(feature.distances) for feature in features]
        starts = np.cumsum([0, *sizes])
        self._trend = trend.astype(np.float32).reshape(len(trend), -1)
        self._owner = np.repeat(np.arange(len(features)), sizes)
        self._columns = np.empty((len(trend), len(features)), dtype=np.int32)
        self._distances = np.zeros((starts[-1], starts[-1]), dtype=np.float32)
        self._effects = np.zeros_like(self._distances)
        for position, feature in enumerate(features):
            block = slice(starts[position], starts[position + 1])
            self._columns[:, position] = feature.levels + block.start
            self._distances[block, block] = feature.distances
            self._effects[block, block] = _centred(feature.distances)

        weights = np.array([feature.weight for feature in features])
        lengths, effects = _LENGTH * weights / max(parameters, 1), _EFFECTS * weights / weights.sum()
        self._prior = np.log(np.concatenate([lengths, effects, [_SCALE, _SLOPE, _NOISE]]))
        self._logs = self._prior

    def points(self, rows: Indexes) -> Points:
        one_hot = np.zeros((len(rows), len(self._owner)), dtype=np.float32)
        np.put_along_axis(one_hot, self._columns[rows], 1, axis=1)
        return Points(one_hot, self._trend[rows])

    def covariance(self) -> Covariance:
        values = np.exp(self._logs)
        lengths, effects = values[:-3].astype(np.float32).reshape(2, -1)[:, self._owner]
        return Covariance(self._distances * lengths, self._effects * effects, *values[-3:].tolist())

    def fit(self, points: Points, scores: Floats, extra_noise: Floats) -> None:
        """Move the hyperparameters towards their most probable values, from where the last fit left them.

        The steps are Rprop's: they use only the gradient's sign, so there is no rate to tune and none can diverge.
        """
        steps = np.full(len(self._logs), 0.25)
        previous: Floats = np.zeros(len(self._logs))
        for _ in range(_FIT_STEPS):
            direction = np.sign(self._gradient(points, scores, extra_noise))
            steps *= np.select([direction * previous > 0, direction * previous < 0], [1.2, 0.5], 1.0)
            # The bounds keep the noise well above float32's rounding, and so the matrix positive definite.
            self._logs = np.clip(self._logs + steps * direction, self._prior - 3, self._prior + 3)
            previous = direction

    def _gradient(self, points: Points, scores: Floats, extra_noise: Floats) -> Floats:
        """Of the log marginal likelihood plus the log prior, by the logarithms of the hyperparameters."""
        covariance = self.covariance()
        inverse = np.linalg.inv(covariance.between(points, points) + np.diag(covariance.noise + extra_noise))
        solved = inverse @ scores
        by_entry = ((np.outer(solved, solved) - inverse) / 2).astype(np.float32)
        by_interaction = by_entry * covariance.interactions(points, points)

        def by_feature(entries: Floats, table: Floats) -> Floats:
            by_level = ((points.one_hot.T @ entries @ points.one_hot) * table).sum(axis=1)
            return np.bincount(self._owner, by_level).astype(float)

        likelihood = np.r_[
            -by_feature(by_interaction, covariance.distances),
            by_feature(by_entry, covariance.effects),
            by_interaction.sum(),
            covariance.slope * (points.trend.T @ by_entry @ points.trend).trace(),
            covariance.noise * by_entry.trace(),
        ]
        return np.asarray(likelihood - (self._logs - self._prior))


class Posterior:
    """Mean and variance over a pool of candidates. Observing one more of them costs a row, not a new factorisation."""

    def __init__(self, covariance: Covariance, seen: Points, extra_noise: Floats, pool: Points, room: int) -> None:
        self._covariance = covariance
        self._pool = pool
        self._count = count = len(extra_noise)
        factor = np.linalg.cholesky(covariance.between(seen, seen) + np.diag(covariance.noise + extra_noise))
        self._whiten = np.zeros((count + room, count + room))
        self._whiten[:count, :count] = np.linalg.inv(factor)
        self._cross = np.empty((count + room, len(pool.trend)), dtype=np.float32)
        self._cross[:count] = self._whiten[:count, :count].astype(np.float32) @ covariance.between(seen, pool)
        self._variance = covariance.variance(pool) - np.square(self._cross[:count]).sum(axis=0)

    @property
    def full(self) -> bool:
        return self._count == len(self._cross)

    @property
    def unknown(self) -> Floats:
        """The part of each pool member's variance that the observations leave."""
        return np.asarray(self._variance / self._covariance.variance(self._pool))

    def observe(self, position: int) -> None:
        """Make this member of the pool the next observation. The variance falls before its score is known."""
        n = self._count
        shared = self._cross[:n, position]
        pivot = float(np.sqrt(max(self._variance[position], 0) + self._covariance.noise))
        prior = self._covariance.between(self._pool[position : position + 1], self._pool)[0]
        self._cross[n] = (prior - shared @ self._cross[:n]) / pivot
        self._whiten[n, :n] = -(shared @ self._whiten[:n, :n]) / pivot
        self._whiten[n, n] = 1 / pivot
        self._variance -= np.square(self._cross[n])
        self._count += 1

    def believe(self, scores: Floats) -> Floats:
        """The observations' scores, each NaN replaced by its prediction from the others."""
        pending = np.isnan(scores)
        believed = np.where(pending, 0, scores)
        if pending.any():
            whiten = self._whiten[: self._count, : self._count]
            columns = whiten[:, pending]
            believed[pending] = np.linalg.solve(columns.T @ columns, -columns.T @ (whiten @ believed))
        return believed

    def predict(self, scores: Floats) -> tuple[Floats, Floats]:
        """The pool's mean and standard deviation, given a score for each observation."""
        n = self._count
        mean = (self._whiten[:n, :n] @ scores).astype(np.float32) @ self._cross[:n]
        return mean, np.sqrt(np.maximum(self._variance, 1e-6))


def expected_improvement(mean: Floats, deviation: Floats, best: float) -> Floats:
    """The logarithm of the expected gain over `best`, which still ranks candidates where the gain underflows."""
    z = (mean.astype(float) - best) / deviation
    # NumPy has no erf. With a = |z|, the tail pdf(a) - a * cdf(-a) is pdf(a) / (1 + c(a) * a + a * a) within 5%.
    a = np.abs(z)
    log_tail = -a * a / 2 - np.log(np.sqrt(2 * np.pi) * (1 + a * (a + 1.25 / (1 + a / 4))))
    gain = np.where(z > 0, np.log(a + np.exp(log_tail)), log_tail)
    return np.asarray(gain + np.log(deviation))


def _centred(distances: Floats) -> Floats:
    """The covariance whose variogram is these distances, with mean 0 and variance 1 over the levels."""
    centre = np.eye(len(distances)) - 1 / len(distances)
    covariance = -centre @ distances @ centre
    return np.asarray(covariance / covariance.diagonal().mean())
