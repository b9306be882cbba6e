"""Sharing trials among families by their promise. A family's size plays no part."""

from collections.abc import Sequence

import numpy as np

from tuner.search.grid import Floats

_FIRST_LOOK = 3
_ROOM = 1.5
_MIN_SPREAD = 0.5


def claims(families: Sequence[Floats]) -> Floats:
    """Each family's claim to the next trial, given its times so far: NaN while pending, infinite for a failure.

    Every family gets a first look. After that, trials go in proportion to the chance that a family closes the gap
    between its best time and the leader's.
    """
    logs = [np.log(times[np.isfinite(times)]) for times in families]
    leader = min((own.min() for own in logs if len(own)), default=0.0)
    return np.array([_claim(times, own, leader) for times, own in zip(families, logs, strict=True)])


def _claim(times: Floats, logs: Floats, leader: float) -> float:
    if len(times) < _FIRST_LOOK:
        return float(_FIRST_LOOK + 1 - len(times))
    if len(logs) == 0:
        return float(1 / (1 + np.isinf(times).sum()) / len(times))
    # There is more left to find in a family whose times vary widely, and less with each trial.
    room = _ROOM * (_MIN_SPREAD + logs.std()) / np.sqrt(len(logs))
    return float(np.exp((leader - logs.min()) / room) / len(times))
