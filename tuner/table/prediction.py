"""Predicting a config for a problem that has no entry.

A family's estimate knows tile waste and how work-groups fill the device, but not how well each kernel compiles.
Tuning stores how far off it was for each entry's best configs. Here the configs of the nearest entries are fitted to
the problem, and each is judged by its estimate times its slowdown on those entries.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tuner.device.capabilities import Capabilities
from tuner.ops.config import Config
from tuner.ops.family import estimate, objection, shortlist
from tuner.ops.problem import Problem
from tuner.table.entry import Entry

NEIGHBOURS = 8
_CANDIDATES = 12
_CLOSE = 1.15
"""A runner-up is a candidate within this much of its entry's winner."""
_FAMILY_WEIGHT = 0.1
"""Of the family's mean slowdown in a config's own, where an entry of the very same sizes has 1."""
_FAR = 4.0
"""A squared distance in doublings. With no entry nearer, the families' shortlists are candidates too."""


@dataclass(frozen=True)
class Prediction:
    config: Config
    time_us: float
    source: Entry | None

    @property
    def reason(self) -> str:
        origin = f"it did well on {self.source.problem}" if self.source else "the entries are far away"
        return f"{origin}, and of the configs considered it has the least expected time here, {self.time_us:.3g} us"


def _timed(entry: Entry) -> list[tuple[Config, float]]:
    return [(entry.config, entry.time_us), *((each.config, each.time_us) for each in entry.runners_up)]


def trained(entry: Entry, device: Capabilities) -> Entry:
    """With its slowdowns. One from a narrowed space gets none: its config is the user's wish, not the device's best."""
    timed, problem = _timed(entry), entry.problem
    if entry.narrowed or not problem.size_fields or any(objection(config, problem, device) for config, _ in timed):
        return entry
    ratios = (time_us / estimate(config, problem, device) for config, time_us in timed)
    return replace(entry, slowdowns=tuple(float(f"{ratio:.3g}") for ratio in ratios))


class _Mean:
    def __init__(self) -> None:
        self.total = self.weight = 0.0

    def add(self, value: float, weight: float) -> None:
        self.total += value * weight
        self.weight += weight


def ranking(
    problem: Problem, near: Sequence[Entry], device: Capabilities, count: int = _CANDIDATES
) -> list[Prediction]:
    """The candidates from the entries `near`, nearest first, by expected time. Some may be illegal for the problem."""
    by_config: dict[Config, _Mean] = defaultdict(_Mean)
    by_family: dict[str, _Mean] = defaultdict(_Mean)
    offers, distances, sizes = [], [], problem.sizes
    for entry in near:
        distances.append(sum(math.log2(a / b) ** 2 for a, b in zip(sizes, entry.problem.sizes, strict=True)))
        for place, ((config, time_us), slowdown) in enumerate(zip(_timed(entry), entry.slowdowns, strict=False)):
            weight = (entry.time_us / time_us) ** 2 / (1 + distances[-1])
            by_family[config.family].add(math.log(slowdown), weight)
            if time_us <= _CLOSE * entry.time_us:
                by_config[config].add(math.log(slowdown), weight)
                offers.append((-weight / (1 + place), len(offers), config, entry))

    sources: dict[Config, Entry | None] = {}
    for *_, config, entry in sorted(offers):
        if len(sources) < count:
            sources.setdefault(config, entry)
    if offers and min(distances) > _FAR:
        sources = dict.fromkeys(shortlist(problem, device)[:4]) | sources

    predictions, families = [], problem.families()
    for config, source in sources.items():
        family, own, usual = families.get(config.family), by_config[config], by_family[config.family]
        if family is None or not family.is_sound(config, device):
            continue
        prior = usual.total / usual.weight if usual.weight else 0.0
        slowdown = math.exp((own.total + _FAMILY_WEIGHT * prior) / (own.weight + _FAMILY_WEIGHT))
        for variant in family.variants(config, problem, device):
            predictions.append(Prediction(variant, slowdown * family.estimate(variant, problem, device), source))
    return sorted(predictions, key=lambda each: each.time_us)


def predict(problem: Problem, near: Sequence[Entry], device: Capabilities) -> Prediction | None:
    """None where the nearest entry has no slowdowns, or no candidate is legal."""
    if not near or not near[0].slowdowns:
        return None
    return next((each for each in ranking(problem, near, device) if not objection(each.config, problem, device)), None)
