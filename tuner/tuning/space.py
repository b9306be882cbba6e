"""From the values to search to the legal candidates for a problem on a device."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from tuner.device.capabilities import Capabilities
from tuner.errors import InputError, suggestion, warn
from tuner.ops.core.config import Config
from tuner.ops.core.family import Family, shortlist
from tuner.ops.core.hooks import ConfigSpace, OwnSpace
from tuner.ops.core.problem import Problem
from tuner.tuning.options import Options
from tuner.tuning.settings import SpaceFile, Values, as_meant, bundled_space, parse_settings, read_space

MAX_COMBINATIONS = 2_000_000
"""The most combinations that one family's values may have."""
MAX_SEARCHED = 200_000
"""The most configs of a user's kernel that a search holds. It draws from a larger space as it goes."""


def _unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    return InputError(f"there is no {kind} {name!r}; {suggestion(name, sorted(known))}")


class Space:
    """The bundled values, as `--space` and `--set` change them.

    A parameter that the user gives values to must be in the winner, so families without it drop out, unless they are
    chosen by name. In a workload of several operators, each takes the names that it knows.
    """

    def __init__(self, options: Options, device: Capabilities, problems: Iterable[Problem]) -> None:
        self._device = device
        self._file = read_space(Path(options.space), device.kind) if options.space else None
        file = self._file or SpaceFile()
        self._given = file.shared | parse_settings(options.set)
        self._named = [str(name).lower() for name in self._given.pop("family", file.by_family)]
        self._on_device: dict[Family[Any], tuple[list[Config], Counter[str]]] = {}
        self._limit = MAX_COMBINATIONS if options.exhaustive else MAX_SEARCHED
        self._from_own_space = lru_cache(8)(self._own_configs)

        families = {family for problem in problems for family in problem.families().values()}
        for name in {*self._named, *file.by_family} - {family.name for family in families}:
            raise _unknown("family", name, (family.name for family in families))
        known = {name for f in families if not self._named or f.name in self._named for name in f.parameters}
        for name in self._given.keys() - known:
            raise _unknown("parameter", name, known)

    def _requested(self, problem: Problem) -> tuple[list[str], set[str]]:
        """The families and parameters that the user named, as far as the problem's operator has them."""
        families = problem.families()
        parameters = {name for family in families.values() for name in family.parameters}
        return [name for name in self._named if name in families], parameters & self._given.keys()

    def is_narrowed(self, problem: Problem) -> bool:
        return any(self._requested(problem))

    def is_bundled(self, problem: Problem) -> bool:
        """Its candidates depend on nothing but the device."""
        own = any(isinstance(family, OwnSpace) for family in problem.families().values())
        return not (own or self._file or self.is_narrowed(problem))

    def _families(self, problem: Problem) -> list[Family[Any]]:
        families, (named, given) = problem.families(), self._requested(problem)
        if not families:
            raise InputError(f"{problem} cannot be tuned without its spec")
        if named:
            return [families[name] for name in named]
        able = [family for family in families.values() if given <= family.parameters.keys()]
        if not able:
            raise InputError(f"no family has all of {', '.join(sorted(given))}; choose some with --set family=...")
        return [family for family in able if bundled_space(family.spaces, self._device.kind).searched] or able

    def _values(self, family: Family[Any]) -> Values:
        own = self._file.by_family.get(family.name, {}) if self._file else {}
        for name in own.keys() - family.parameters.keys():
            raise _unknown(f"parameter of {family.name} called", name, family.parameters)
        from_file = self._file and (family.name in self._file.by_family or self._file.shared.keys() & family.parameters)
        bundled = bundled_space(family.spaces, self._device.kind).shared
        usual = family.own_values if isinstance(family, OwnSpace) else bundled
        values = {**(own if from_file else usual), **self._given}
        return {
            name: tuple(dict.fromkeys(as_meant(value, parameter) for value in values.get(name, [parameter.default])))
            for name, parameter in family.parameters.items()
        }

    def _for_device(self, family: Family[Any]) -> tuple[list[Config], Counter[str]]:
        """The configs that suit the device, and why the others do not. All problems share them."""
        if family not in self._on_device:
            values, reasons = self._values(family), Counter[str]()
            for name, given in values.items():
                verdicts = [family.why_value_illegal({name: value}) for value in given]
                values[name] = tuple(value for value, reason in zip(given, verdicts, strict=True) if not reason)
                reasons.update(filter(None, verdicts))
                if not values[name] and family.name in self._named and len(set(self._named)) > 1:
                    warn(f"{family.name} is not searched: {verdicts[0]}")
            if (count := math.prod(map(len, values.values()))) > MAX_COMBINATIONS:
                raise InputError(f"{family.name} has {count:,} combinations, over the limit of {MAX_COMBINATIONS:,}")
            self._on_device[family] = (list(self._combinations(family, values, reasons)), reasons)
        return self._on_device[family]

    def _combinations(self, family: Family[Any], values: Values, reasons: Counter[str]) -> Iterator[Config]:
        users_values = self._file or self._given.keys() & family.parameters.keys()
        unread = {name: values[name] for name, parameter in family.parameters.items() if parameter.any_device}
        variants = [dict(zip(unread, chosen, strict=True)) for chosen in itertools.product(*unread.values())]
        names, firsts = ("family", *values), (given[:1] if name in unread else given for name, given in values.items())
        for combination in itertools.product([family.name], *firsts):
            settings = dict(zip(names, combination, strict=True))
            config = Config(settings)
            if reason := family.why_illegal_on_device(config, self._device):
                reasons[reason] += 1
            elif users_values or not family.prune(config, None, self._device):
                yield from (Config(settings, **variant) for variant in variants)

    def _legal(self, problem: Problem) -> Iterator[tuple[Family[Any], Config]]:
        for family in self._families(problem):
            for config in () if family.why_precision_illegal(problem) else self._for_device(family)[0]:
                if not family.why_illegal_for_problem(config, problem, self._device):
                    yield family, config

    def _own_configs(self, problem: Problem) -> tuple[list[Config], ConfigSpace | None]:
        """Empty unless the problem's family brings its own space, which comes too if the list is only a draw."""
        family = self._families(problem)[0]
        if not isinstance(family, OwnSpace):
            return [], None
        values = self._values(family)
        for name, given in values.items():
            for reason in filter(None, (family.why_value_illegal({name: value}) for value in given)):
                raise InputError(reason)
        legal = family.legal_configs(values, problem, self._device)
        if (listed := legal.listed(self._limit)) is None:
            drawn = legal.draw((), [0])
            sound = (config for config in shortlist(problem, self._device) if config in legal)
            return list(dict.fromkeys((*sound, *drawn))), legal
        if not listed:
            raise family.nothing_legal(values, problem, self._device)
        return listed, None

    def unlisted(self, problem: Problem) -> ConfigSpace | None:
        """The whole space, where it is too large for `candidates` to be more than a draw from it."""
        return self._from_own_space(problem)[1]

    def require_candidates(self, problem: Problem) -> None:
        if self._from_own_space(problem)[0] or any(self._legal(problem)):
            return
        reasons = Counter[str]()
        for family in self._families(problem):
            configs, unsuited = self._for_device(family)
            imprecise = family.why_precision_illegal(problem)
            reasons.update(str(imprecise or family.why_illegal_for_problem(c, problem, self._device)) for c in configs)
            reasons.update(() if configs else unsuited)
        rules = "; ".join(reason for reason, _ in reasons.most_common(3))
        raise InputError(f"no legal config is left for {problem}: {rules}")

    def candidates(self, problem: Problem) -> list[Config]:
        """Every legal config of the values that the user gave. Of the bundled values, those that are not pruned."""
        if own := self._from_own_space(problem)[0]:
            return own
        self.require_candidates(problem)
        legal = list(self._legal(problem))
        if self._requested(problem)[1] or self._file:
            return [config for _, config in legal]
        names = {family.name for family in self._families(problem)}
        sound = [config for config in shortlist(problem, self._device) if config.family in names]
        kept = [config for family, config in legal if not family.prune(config, problem, self._device)]
        return list(dict.fromkeys(sound + kept)) or [config for _, config in legal]
