"""Sharing trials and `--time` among problems: by `Budget` on one device, and by `time_share` in a fleet."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass

from tuner.device.capabilities import Capabilities
from tuner.ops.core.context import CallKey
from tuner.ops.core.family import default_config, estimate

PATIENCE = 40
"""The least number of trials without a gain after which a search ends early."""
_TRIAL_SECONDS = 3.0
"""Most trials on a GPU take less, their build included."""
_FINALS_IN_BUILDS = 3
"""How long a problem's finals are taken to last, until some have been seen."""


@dataclass(frozen=True)
class TimeShare:
    """One problem's part of the time. Its finals come on top."""

    seconds: float = math.inf
    """Trials start within this time."""
    grace: float = 0.0
    """Further seconds for running trials to finish. Abandoning one kills its worker, which is slow to restart."""


def weights(counts: Mapping[CallKey, int], device: Capabilities) -> dict[CallKey, float]:
    """The square root of each problem's part of the workload's run time, since further trials gain less and less."""
    return {
        key: math.sqrt(count * estimate(default_config(key.problem, device), key.problem, device))
        for key, count in counts.items()
    }


def patience_of(weight: float, mean_weight: float) -> int:
    """For a model's call. One that takes much of the model's time is searched for longer, and a trivial one less."""
    return round(PATIENCE * min(3, max(0.25, weight / mean_weight)))


def time_share(
    key: CallKey,
    waiting: Mapping[CallKey, float],
    seconds_left: float,
    finals_seconds: float,
    *,
    devices: float = 1.0,
    reserved: float = 0.0,
) -> TimeShare:
    """A problem's share, which leaves time for its finals and for the other problems.

    Args:
        waiting: The weights of the problems that have not begun, this one included.
        finals_seconds: How long a problem goes on after its last trial has begun; 0 before the first.
        devices: How many work on these problems at once.
        reserved: The seconds that the problems under way have yet to use.
    """
    if seconds_left == math.inf:
        return TimeShare()
    spare = devices * seconds_left - reserved - len(waiting) * finals_seconds
    seconds = min(spare * waiting[key] / sum(waiting.values()), seconds_left - finals_seconds)
    if seconds <= 0:
        return TimeShare(0.0)
    seconds *= 0.9 if finals_seconds else 0.75
    return TimeShare(seconds, max(0.1 * seconds, min(_TRIAL_SECONDS, (seconds_left - seconds) / 4)))


def smoothed(finals_seconds: float, latest: float) -> float:
    """A moving average. It is reserved for every waiting problem, so one outlier would leave the next no time."""
    return (2 * finals_seconds + latest) / 3 if finals_seconds else latest


def expected_gain(total_us: float, trials: int, since_gain: int, under_way: int) -> float:
    """Of a problem's next trial. It falls with each trial, with each that gained nothing, and with each under way."""
    return float(total_us / (trials + 2) ** 1.5 / (1 + since_gain / 10) / (1 + under_way) ** 2)


class Budget:
    """The time of one device. The open problems use it together, and leave enough for all finals and later problems.

    The clock is charged to problems by the number of workers that each keeps busy.
    """

    def __init__(self, weights: Mapping[CallKey, float], ends_at: float) -> None:
        self.weights, self.ends_at = weights, ends_at
        self._used: dict[CallKey, float] = {}
        """By each search that is under way."""
        self._weight_left, self._unlisted = sum(weights.values()), len(weights)
        self._trial_seconds = self._build_seconds = self._finals_seconds = self._listing_seconds = 0.0
        """Moving averages. That of builds is the highest yet, as many trials find theirs in a cache."""
        self._latest_builds = 0.0

    def open(self, key: CallKey, listing_seconds: float) -> None:
        self._used[key], self._unlisted = 0.0, self._unlisted - 1
        self._listing_seconds = smoothed(self._listing_seconds, listing_seconds)

    def charge(self, key: CallKey, seconds: float) -> None:
        if key in self._used:
            self._used[key] += seconds

    def trial_took(self, seconds: float, build_seconds: float) -> None:
        self._trial_seconds = smoothed(self._trial_seconds, seconds)
        self._latest_builds = smoothed(self._latest_builds, build_seconds)
        self._build_seconds = max(self._build_seconds, self._latest_builds)

    def finals_took(self, seconds: float) -> None:
        self._finals_seconds = smoothed(self._finals_seconds, seconds)

    def seconds_left(self, workers: int, *, blocked: bool = False) -> float:
        """Until one of the open searches must end. If they have `blocked` the other problems, they get their share."""
        finals = self._finals_seconds or _FINALS_IN_BUILDS * self._build_seconds
        # Spaces are listed one at a time, so more workers do not shorten that.
        needed = max((len(self._used) + self._unlisted - 1) / workers * finals, self._unlisted * self._listing_seconds)
        if not self._finals_seconds and len(self._used) + self._unlisted < len(self.weights):
            needed = 0.0  # the first finals are under way, and will show how many more searches must end
        spare = self.ends_at - time.monotonic() - needed - finals - self._trial_seconds
        if not blocked:
            return spare
        used, weight = sum(self._used.values()), sum(self.weights[key] for key in self._used)
        return min(spare, (spare + used) * weight / self._weight_left - used)

    def close(self, key: CallKey) -> float:
        """Ends its search, and gives the time at which its trials are abandoned. That kills their workers."""
        used, now = self._used.pop(key), time.monotonic()
        self._weight_left = max(self._weight_left - self.weights[key], 1e-12)
        grace = max(0.1 * used, _TRIAL_SECONDS, 3 * self._trial_seconds)
        return now + min(grace, max(0.0, self.ends_at - now) / 2)


class FixedShare(Budget):
    """For one problem whose share was worked out elsewhere, with its finals left out."""

    def __init__(self, key: CallKey, share: TimeShare) -> None:
        super().__init__({key: 1.0}, time.monotonic() + share.seconds + share.grace)
        self.stop_at = time.monotonic() + share.seconds

    def seconds_left(self, workers: int, *, blocked: bool = False) -> float:
        # Setting up can use all of a short share, and the first trials are the likeliest winners.
        return (self.stop_at if self._trial_seconds else self.ends_at) - time.monotonic()

    def close(self, key: CallKey) -> float:
        self.stop_at = min(self.stop_at, time.monotonic())
        return self.ends_at
