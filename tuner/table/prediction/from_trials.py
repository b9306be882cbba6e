"""What a sweep's trials teach about one operator, dtype and layout: which kernels to consider, and what each takes.

For each family, boosted trees give the logarithm of a config's time over its estimate.
"""

import contextlib
import math
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from tuner.device.capabilities import Capabilities
from tuner.ops.core.config import Config
from tuner.ops.core.problem import Problem
from tuner.ops.core.registry import problem_from_json
from tuner.table.entry import config_from_json, member
from tuner.table.prediction.from_entries import ILLEGAL
from tuner.table.prediction.trees import Floats, Trees, fit_trees

Times = Mapping[Problem, Mapping[Config, float]]
"""Microseconds, for problems of one category."""

LEAST_PROBLEMS = 48
LEAST_TRIALS = 2000
"""From half as many problems, the trees predict no better on the H100 than the nearest entries do."""
_LEAST_OF_FAMILY = 50
_KERNELS = 160
_CLOSE = 0.88
"""The part of a problem's best speed above which a kernel gets a vote there. The winner gets a whole one."""
_DISCOUNT = 0.7
"""The part of a problem's weight that goes once its winner is chosen."""


def _features(configs: Iterable[Config], problem: Problem, device: Capabilities) -> Floats:
    """A row for each of one family's configs. It begins with the estimate."""
    families, alignments = problem.families(), (min(size & -size, 128) for size in problem.sizes)
    constant, outputs = problem != problem.without_constant(), problem.tensors()["out"].size
    rows, shared = [], (*problem.sizes, *alignments, constant, outputs, problem.nbytes)
    for config in configs:
        family = families[config.family]
        settings = (config[name] for name, parameter in family.parameters.items() if not parameter.late)
        late = (config[name] for name, parameter in family.parameters.items() if parameter.late)
        own = family.features(config, problem, device)
        rows.append((family.estimate(config, problem, device), *shared, *settings, *own, *late))
    return np.array(rows, float)


def _by_family(configs: Iterable[Config]) -> dict[str, list[Config]]:
    grouped = defaultdict(list)
    for config in configs:
        grouped[config.family].append(config)
    return grouped


@dataclass(frozen=True)
class Predictor:
    problem: Problem
    """One of those that it learned from. It serves all of that category."""
    trials: int
    kernels: tuple[Config, ...]
    trees: Mapping[str, Trees]
    """By family."""
    checksum: float = 0.0
    """Of the kernels' features for `problem`. The trees mean nothing once estimates or features have changed."""

    def present_checksum(self, device: Capabilities) -> float:
        rows = (_features(own, self.problem, device) for own in _by_family(self.kernels).values())
        return float(sum(np.log1p(row).sum(axis=0) @ np.arange(1, row.shape[1] + 1) for row in rows))

    def is_current(self, device: Capabilities) -> bool:
        with contextlib.suppress(*ILLEGAL), np.errstate(all="ignore"):
            return math.isclose(self.checksum, self.present_checksum(device), rel_tol=1e-9)
        return False

    def predict(self, problem: Problem, default: Config, device: Capabilities) -> tuple[Config, str] | None:
        """A config and why. None where the trees cannot tell the default's time, and so whether any is faster."""
        families, log_times = problem.families(), dict[Config, float]()
        for name, kernels in _by_family(self.kernels).items():
            with contextlib.suppress(*ILLEGAL, IndexError):
                configs = [v for kernel in kernels for v in families[name].adapt(kernel, problem, device).variants]
                configs += [default] * (name == default.family)
                rows = _features(configs, problem, device)
                log_times.update(zip(configs, np.log(rows[:, 0]) + self.trees[name].predict(rows), strict=True))
        for config in sorted(log_times, key=log_times.__getitem__) if default in log_times else ():
            family = families[config.family]
            # The search never tries a pruned config, so the trees know nothing of its kind.
            if config == default or not (
                family.why_illegal(config, problem, device) or family.prune(config, problem, device)
            ):
                verdict = f"of {len(log_times)} configs it has the least expected time here"
                return config, f"by a model of {self.trials:,} trials, {verdict}, {np.exp(log_times[config]):.3g} us"
        return None

    def to_json(self) -> dict[str, Any]:
        return {
            "problem": self.problem.to_json(),
            "trials": self.trials,
            "checksum": self.checksum,
            "kernels": [{"config": dict(config)} for config in self.kernels],
            "trees": {name: trees.to_json() for name, trees in self.trees.items()},
        }

    @classmethod
    def from_json(cls, document: object) -> Self:
        problem = problem_from_json(member(document, "problem", dict))
        return cls(
            problem,
            member(document, "trials", int),
            tuple(config_from_json(kernel, problem) for kernel in member(document, "kernels", list)),
            {name: Trees.from_json(trees) for name, trees in member(document, "trees", dict).items()},
            member(document, "checksum", float),
        )


def _choose_kernels(times: Times, families: Container[str], device: Capabilities) -> tuple[Config, ...]:
    """By the problems' votes. Those that the chosen kernels serve well count less for the next."""
    speeds: dict[Config, Floats] = defaultdict(lambda: np.zeros(len(times)))
    for index, (problem, own) in enumerate(times.items()):
        best_us, known = min(own.values()), problem.families()
        for config in (config for config in own if config.family in families):
            of_kernel = speeds[known[config.family].adapt(config, problem, device).base]
            of_kernel[index] = max(of_kernel[index], best_us / own[config])
    kernels, weights, chosen = list(speeds), np.ones(len(times)), list[Config]()
    votes = np.maximum(np.array(list(speeds.values())) - _CLOSE, 0) / (1 - _CLOSE)
    while votes.any() and len(chosen) < _KERNELS:
        chosen.append(kernels[best := (votes @ weights).argmax()])
        weights *= 1 - _DISCOUNT * votes[best]
        votes[best] = 0
    return tuple(chosen)


def train(times: Times, device: Capabilities) -> Predictor | None:
    """None where the times are too few."""
    count = sum(map(len, times.values()))
    if len(times) < LEAST_PROBLEMS or count < LEAST_TRIALS:
        return None
    rows, measured = defaultdict(list), defaultdict[str, list[float]](list)
    for problem, own in times.items():
        for name, configs in _by_family(own).items():
            rows[name].append(_features(configs, problem, device))
            measured[name] += (own[config] for config in configs)
    kernels = _choose_kernels(times, [name for name in rows if len(measured[name]) >= _LEAST_OF_FAMILY], device)
    stacked = {name: np.vstack(rows[name]) for name in _by_family(kernels)}
    trees = {name: fit_trees(own, np.log(measured[name] / own[:, 0])) for name, own in stacked.items()}
    predictor = Predictor(next(iter(times)), count, kernels, trees)
    return replace(predictor, checksum=predictor.present_checksum(device))
