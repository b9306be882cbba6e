"""Which config takes the place of a default that spills. The runtime and the tuner choose alike."""

from collections.abc import Mapping

from tuner.device.capabilities import Capabilities
from tuner.ops.core.config import Config
from tuner.ops.core.family import estimate, shortlist
from tuner.ops.core.problem import Problem
from tuner.ops.core.user_kernel import Kernel

_MOST_BUILDS = 6
"""Each may take seconds on a phone."""
_MOST_OF_A_FAMILY = 3
"""A family's kernel may keep an array in memory whatever its tile."""
_MAX_SLOWDOWN = 4
"""By the estimates. A spill seldom costs more."""


def replacements(default: Config, problem: Problem, device: Capabilities) -> list[Config]:
    """Those to build in turn until one does not spill. The default of a user's or a library's kernel is their own."""
    if isinstance(problem, Kernel):
        return []
    families, limit = problem.families(), _MAX_SLOWDOWN * estimate(default, problem, device)
    found: list[Config] = []
    for config in shortlist(problem, device):
        as_exact = families[config.family].mixes_terms <= families[default.family].mixes_terms
        crowded = sum(other.family == config.family for other in found) >= _MOST_OF_A_FAMILY
        if config != default and as_exact and not crowded and estimate(config, problem, device) <= limit:
            found.append(config)
    return found[:_MOST_BUILDS]


def least_spilling(spilled: Mapping[Config, int]) -> Config:
    """Of configs with their spilled bytes, the default first. If all spill, only a clear gain displaces it."""
    default, least = next(iter(spilled)), min(spilled, key=spilled.__getitem__)
    return least if 2 * spilled[least] < spilled[default] else default
