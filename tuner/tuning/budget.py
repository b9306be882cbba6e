"""Sharing `--time` among the problems that are still to be tuned."""

import math
from collections.abc import Mapping

from tuner.device.capabilities import Capabilities
from tuner.ops.family import default_config, estimate
from tuner.ops.problem import Problem


def weights(counts: Mapping[Problem, int], device: Capabilities) -> dict[Problem, float]:
    """Each problem's claim on the time. Gains shrink with each trial, so it grows slower than the problem's share."""
    return {
        problem: math.sqrt(count * estimate(default_config(problem, device), problem, device))
        for problem, count in counts.items()
    }


def search_seconds(
    problem: Problem,
    waiting: Mapping[Problem, float],
    seconds_left: float,
    finals_seconds: float,
    *,
    devices: float = 1.0,
    promised: float = 0.0,
) -> float:
    """How long a problem's search may take, leaving time for its finals and for the other problems.

    Args:
        waiting: The weights of the problems that have not begun, this one included.
        finals_seconds: How long the latest finals took; 0 before the first.
        devices: How many work on these problems at once.
        promised: The seconds that the problems under way have yet to use.
    """
    if seconds_left == math.inf:
        return math.inf
    spare = devices * seconds_left - promised - len(waiting) * finals_seconds
    seconds = min(spare * waiting[problem] / sum(waiting.values()), seconds_left - finals_seconds)
    return max(0.0, seconds) * (0.9 if finals_seconds else 0.75)
