"""Whether a model's outputs agree with a reference's. docs/reference/bench.md states the rules."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tuner.graph.layout import Schedule, Step
from tuner.graph.tensor import Array
from tuner.ops.core.dtypes import EIGHT_BIT, FLOATS

_LIMITS = {"float32": 1e-3, "float16": 5e-2, "bfloat16": 1e-1}
"""In float16 PyTorch's own ResNet-50 may be off by 3e-2."""
_QUANTIZED_LIMIT = 1e-1
"""A value that rounds to the other integer changes all that follows it."""

_OUTLIER = 16
"""Times the median."""
_QUANTIZED_OUTLIER = 64
"""A tensor's largest values set its 8-bit step, so they do add to the others' errors."""
_GAP, _UNDER_GAP = 32, 3
"""By chance, so many values are rarely this many times smaller than all the others."""
_NOISE = 1e-6
"""Of the large values: what float32 leaves of a zero."""
_LEAST_PROBABILITY = 1e-6
_FEW = 0.1
"""Of an output with probabilities, the part that may be negative, as a detector's boxes are."""


@dataclass(frozen=True)
class Limit:
    error: float
    reason: str
    outlier: float = _OUTLIER


def _quantizes(step: Step) -> bool:
    """It rounds to 8 bits. Weights or inputs that are stored in few bits are the same for the reference."""
    views = step.call.tensors
    rounds = "rhs" in views or any(view.dtype in FLOATS for view in views.values())
    return (rounds and views["out"].dtype in EIGHT_BIT) or bool(getattr(step.call.problem, "activations", None))


def limit_of(schedule: Schedule, *, reference_quantizes: bool = False) -> Limit:
    """By the coarsest type that the model rounds to, here or in its reference runtime."""
    if reference_quantizes or any(map(_quantizes, schedule.steps)):
        return Limit(_QUANTIZED_LIMIT, "8-bit activations", _QUANTIZED_OUTLIER)
    dtypes = {view.dtype for step in schedule.steps for view in step.call.tensors.values()}
    coarsest = max(dtypes & _LIMITS.keys(), key=_LIMITS.__getitem__, default="float32")
    return Limit(_LIMITS[coarsest], coarsest)


def usual_scale(values: Array, outlier: float = _OUTLIER) -> float:
    """The largest magnitude that is no outlier. Zeros do not count, and the filling of a masked part counts once."""
    sizes = np.unique(np.abs(values[np.isfinite(values) & (values != 0)]))
    if not sizes.size:
        return 1.0
    sizes = sizes[sizes >= _NOISE * sizes[(sizes.size - 1) * 3 // 4]]
    gaps = np.flatnonzero(sizes[_UNDER_GAP:] > _GAP * sizes[_UNDER_GAP - 1 : -1])
    sizes = sizes[: gaps[0] + _UNDER_GAP] if gaps.size else sizes
    return float(sizes[sizes <= outlier * sizes[sizes.size // 2]][-1])


def output_error(result: Array, expected: Array, outlier: float = _OUTLIER) -> float:
    """The largest difference, as a part of the usual scale or of the value itself, whichever is larger.

    Infinite where shapes or values that are not finite differ.
    """
    got, wanted = np.asarray(result, np.float64), np.asarray(expected, np.float64)
    finite = np.isfinite(wanted)
    if got.shape != wanted.shape or not np.array_equal(got[~finite], wanted[~finite], equal_nan=True):
        return np.inf
    got, wanted = got[finite], wanted[finite]
    if not np.isfinite(got).all():
        return np.inf
    differences = np.abs(got - wanted)
    errors = differences / np.maximum(np.abs(wanted), usual_scale(wanted, outlier))
    if np.count_nonzero(wanted < 0) < _FEW * wanted.size:
        # A probability is an exponential, so its logarithm is what has the error of the layers before it.
        logs = [np.log(np.maximum(values, 0) + _LEAST_PROBABILITY) for values in (got, wanted)]
        as_logs = np.abs(logs[0] - logs[1]) / max(1, np.abs(logs[1][(wanted > 0) & (wanted <= 1)]).max(initial=0))
        as_logs = np.maximum(as_logs, differences / min(1, np.abs(wanted).max() or 1))
        errors = np.where((wanted >= 0) & (wanted <= 1), np.minimum(errors, as_logs), errors)
    return float(errors.max(initial=0))


@dataclass(frozen=True)
class Ranking:
    """The reference's scores, of which an output holds the place of the highest along `axis`."""

    scores: Array
    axis: int

    def error(self, result: Array, expected: Array) -> float:
        """Another place is as wrong as its score is lower."""
        scores = np.moveaxis(self.scores, self.axis, -1).reshape(-1, self.scores.shape[self.axis])
        got, wanted = (places.reshape(-1, 1).astype(np.int64) for places in (result, expected))
        if ((got < 0) | (got >= scores.shape[1])).any():
            return np.inf
        chosen, best = (np.take_along_axis(scores, places, 1)[got != wanted] for places in (got, wanted))
        return _margin(chosen, best, scores)


@dataclass(frozen=True)
class Comparison:
    """The reference's two sides, of which an output says which is larger."""

    left: Array
    right: Array

    def error(self, result: Array, expected: Array) -> float:
        """The other answer is as wrong as the sides are apart."""
        sides = np.stack(np.broadcast_arrays(self.left, self.right)).reshape(2, -1)
        left, right = sides[:, (result != expected).reshape(-1)]
        return _margin(left, right, sides)


def _margin(one: Array, other: Array, among: Array) -> float:
    with np.errstate(invalid="ignore"):
        margins = np.abs(one - other) / np.maximum(np.minimum(np.abs(one), np.abs(other)), usual_scale(among))
    return float(np.nan_to_num(margins, nan=np.inf, posinf=np.inf).max(initial=0))


@dataclass(frozen=True)
class Reference:
    outputs: Mapping[str, Array]
    decisions: Mapping[str, Ranking | Comparison]
    """For the outputs in which a near tie may fall either way."""
    random: Sequence[str] = ()
    """Further outputs, which differ from run to run."""

    def errors(self, results: Mapping[str, Array], outlier: float = _OUTLIER) -> dict[str, float]:
        """Of each output."""
        return {
            name: self.decisions[name].error(results[name], expected)
            if name in self.decisions and results[name].shape == expected.shape
            else output_error(results[name], expected, outlier)
            for name, expected in self.outputs.items()
        }
