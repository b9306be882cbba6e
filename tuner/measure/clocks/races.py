"""Repeating a race of two whole models until their ratio can be quoted."""

import statistics
from collections.abc import Sequence
from dataclasses import replace

from tuner.measure.outcome import Timing

Race = tuple[Timing, Timing]

USUAL_RACES = 3
_MOST_RACES = 15
LEAST_SECONDS = 1.5
"""A short model's race is over within one disturbance."""
_STEADY = 0.01


def spread_of(one: Timing, other: Timing) -> float:
    return max(one.spread, other.spread)


def pooled(races: Sequence[Race]) -> Race:
    """Only times of one race are compared with each other, as the device's pace may drift between races."""
    usual_us = statistics.median(usual.time_us for _, usual in races)
    ratio = statistics.median(own.time_us / usual.time_us for own, usual in races)
    spread = statistics.median(spread_of(*race) for race in races)
    return replace(races[0][0], time_us=ratio * usual_us, spread=spread), Timing(usual_us, spread)


def wants_another(races: Sequence[Race], seconds: float) -> bool:
    """`seconds` is what they have taken together."""
    most = _MOST_RACES if seconds < LEAST_SECONDS else USUAL_RACES
    return not races or (len(races) < most and spread_of(*pooled(races)) > _STEADY)
