"""Predicting a config from the nearest entries, each of which says how its configs did against its default.

A family's estimate knows tile waste and how work-groups fill the device, but not how well each kernel compiles. So a
config is expected to beat its estimate here by as much as it did there, relative to the default, and to gain no more
than it did there. That gain must exceed a margin which grows with the distance, or the default stays.
"""

import contextlib
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from tuner.device.capabilities import Capabilities
from tuner.ops.core.config import Config
from tuner.ops.core.family import default_config, estimate, why_illegal
from tuner.ops.core.problem import Problem
from tuner.table.entry import Entry

NEIGHBOURS = 10
_CLOSE = 1.15
"""A runner-up is a candidate within this much of its entry's winner. A slower one only counts against its config."""
_MARGIN = 0.08
"""Of the log time, for each unit of distance."""
_LEAST_DISTANCE, _OTHER_BINARY = 0.5, 1.5
"""The second is added where the sizes are compiled otherwise: a few more registers can halve a kernel's speed."""
_REACH, _REACH_OF_LOSER = 6.0, 2.0
"""The distance beyond which an entry says nothing, and nothing of a family that was not its default's."""
_ASSUMED_GAIN = 1.5
"""Over the default, of an entry that was not compared with it by time."""
_ILLEGAL = (ArithmeticError, AttributeError, KeyError, TypeError, ValueError)
"""What illegal values from a table may raise. Checking each config first would double the time of a prediction."""


def _position(problem: Problem) -> list[float]:
    """Small sizes decide the waste of tiles, and multiples of large powers of two collide in caches."""
    scales = [math.log2(size) / 2 + 2 * math.log2(size / (size + 32)) for size in problem.sizes]
    return scales + [math.log2(min(max(size & -size, 64), 1024)) for size in problem.sizes]


def _comparisons(
    entry: Entry, family: str, distance: float, device: Capabilities
) -> Iterator[tuple[Config, float, float, bool]]:
    """Each config, its log time over a baseline's, the same beyond their estimates, and if it is close to the winner.

    The baseline is of `family`: the entry's default, or else the config that did best for its estimate. With neither,
    the entry says nothing.
    """
    by_time = entry.default_time_us and not entry.is_frugal
    default_us = entry.default_time_us if entry.default_time_us and by_time else _ASSUMED_GAIN * entry.time_us
    timed = entry.timed if by_time else entry.timed[:1]
    default = next((config for config, us in timed if us == default_us), None) or default_config(entry.problem, device)
    times = {default: default_us} | dict(timed)
    errors = {config: math.log(us / estimate(config, entry.problem, device)) for config, us in times.items()}
    own = [default] if default.family == family else [config for config in times if config.family == family]
    if own and distance < (_REACH if default.family == family else _REACH_OF_LOSER):
        baseline = min(own, key=errors.__getitem__)
        for config, us in timed:
            is_close = us <= _CLOSE * entry.time_us
            yield config, math.log(us / times[baseline]), errors[config] - errors[baseline], is_close


def predict(problem: Problem, default: Config, near: Sequence[Entry], device: Capabilities) -> tuple[Config, str]:
    """A config and why."""
    families, position = problem.families(), _position(problem)
    evidence, sources = defaultdict[Config, list[tuple[float, ...]]](list), dict[Config, tuple[Entry, Config]]()
    for entry in near:
        distance = math.hypot(_LEAST_DISTANCE, math.dist(position, _position(entry.problem)))
        with contextlib.suppress(*_ILLEGAL):
            for config, loss, error, is_close in _comparisons(entry, default.family, distance, device):
                there, here = (families[config.family].adapt(config, p, device) for p in (entry.problem, problem))
                apart = math.hypot(distance, _OTHER_BINARY * (here.compiled != there.compiled))
                evidence[here.base].append((apart**-4, loss, error))
                if is_close:
                    sources.setdefault(here.base, (entry, config))

    default_us, best = (
        estimate(default, problem, device),
        (0.0, default, "no entry nearby shows a sure gain on the default"),
    )
    for kernel, (entry, config) in sources.items():
        family, (weights, *columns) = families[kernel.family], np.transpose(evidence[kernel])
        least_loss, error = columns @ weights / weights.sum() + _MARGIN * weights.sum() ** -0.25
        with contextlib.suppress(*_ILLEGAL):
            variants = family.adapt(kernel, problem, device).variants if least_loss < best[0] else ()
            estimates = {variant: family.estimate(variant, problem, device) for variant in variants}
            for variant in sorted(estimates, key=estimates.__getitem__):
                loss = max(least_loss, error + math.log(estimates[variant] / default_us))
                if loss >= best[0] or why_illegal(variant, problem, device):
                    continue
                if not family.prune(variant, problem, device) or family.prune(config, entry.problem, device):
                    verdict = f"is expected to be {math.exp(-loss):.2f} times as fast as the default, or more"
                    best = (loss, variant, f"it did well on {entry.problem}, and {verdict}")
    return best[1:]
