"""Predicting a config for a problem that has no entry.

A family's estimate knows tile waste and how work-groups fill the device, but not how well each kernel compiles.
Tuning stores how far off it was for each entry's best configs. Here the configs of the nearest entries are fitted to
the problem, and each is judged by its estimate times its slowdown on those entries.
"""

import contextlib
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tuner.device.capabilities import Capabilities
from tuner.ops.config import Config
from tuner.ops.family import estimate, objection, shortlist
from tuner.ops.problem import Problem
from tuner.table.entry import Entry

Neighbours = Sequence[tuple[float, Entry]]
"""Entries with their squared distances in doublings of the sizes, the nearest first."""

NEIGHBOURS = 6
_CANDIDATES = 10
_CLOSE = 1.15
"""A runner-up is a candidate within this much of its entry's winner."""
_FAMILY_WEIGHT = 0.1
"""Of the family's mean slowdown in a config's own, where an entry of the very same sizes has 1."""
_FAR = 4.0
"""With no entry nearer than this, the families' shortlists are candidates too."""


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


class _Evidence:
    """What the entries near a problem say: configs that did well on them, and weighted means of log slowdowns."""

    def __init__(self, near: Neighbours) -> None:
        self._sums: dict[Config | str, list[float]] = defaultdict(lambda: [0.0, 0.0])
        offers = []
        for distance, entry in near:
            for place, ((config, time_us), slowdown) in enumerate(zip(_timed(entry), entry.slowdowns, strict=False)):
                if time_us > _CLOSE * entry.time_us:
                    break
                weight, value = (entry.time_us / time_us) ** 2 / (1 + distance), math.log(slowdown)
                for sums in (self._sums[config], self._sums[config.family]):
                    sums[0] += weight * value
                    sums[1] += weight
                offers.append((weight / (1 + place), config, entry))
        self.sources: dict[Config, Entry | None] = {}
        for _, config, entry in sorted(offers, key=lambda offer: -offer[0]):
            if len(self.sources) < _CANDIDATES:
                self.sources.setdefault(config, entry)

    def slowdown(self, config: Config) -> float:
        """The config's own, drawn towards its family's where little is known of it."""
        (own, own_weight), (usual, usual_weight) = self._sums[config], self._sums[config.family]
        prior = usual / usual_weight if usual_weight else 0.0
        return math.exp((own + _FAMILY_WEIGHT * prior) / (own_weight + _FAMILY_WEIGHT))


def predict(problem: Problem, near: Neighbours, device: Capabilities) -> Prediction | None:
    """None where the nearest entry has no slowdowns, or no candidate is legal."""
    if not near or not near[0][1].slowdowns:
        return None
    evidence, families = _Evidence(near), problem.families()
    sources = evidence.sources
    if near[0][0] > _FAR:
        sources = dict.fromkeys(shortlist(problem, device)[:4]) | sources

    ranked = []
    for config, source in sources.items():
        family, slowdown = families.get(config.family), evidence.slowdown(config)
        # Legality is asked of the best alone, as it costs more than an estimate. A table's values may be anything.
        with contextlib.suppress(ArithmeticError, AttributeError, TypeError, ValueError):
            for variant in family.variants(config, problem, device) if family else ():
                ranked.append((slowdown * families[config.family].estimate(variant, problem, device), variant, source))
    for time_us, config, source in sorted(ranked, key=lambda each: each[0]):
        if not objection(config, problem, device):
            return Prediction(config, time_us, source)
    return None
