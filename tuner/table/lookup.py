"""Choosing the config for a problem: its entry's, one predicted from similar entries, or the default."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal

import numpy as np

from tuner.device.capabilities import Capabilities
from tuner.errors import warn
from tuner.ops.core.config import Config
from tuner.ops.core.context import CallKey, Context
from tuner.ops.core.family import default_config, why_illegal
from tuner.ops.core.problem import Problem
from tuner.table.entry import Entry
from tuner.table.prediction import NEIGHBOURS, predict
from tuner.table.table import Table, model_records

_KEPT_CHOICES = 4096
_FURTHER = 256
"""Entries of a user's kernel to look through for a legal config."""


@dataclass(frozen=True)
class Choice:
    config: Config
    source: Literal["exact", "predicted", "default", "fallback"]
    reason: str
    keeps_default: bool = False
    """A prediction found nothing better."""
    threads: int = 0
    """For a model's step that is to be a phase of a persistent launch: the size of that one's work-groups."""

    @property
    def by_estimate(self) -> bool:
        """Whether to treat it as if there were no table."""
        return self.keeps_default or self.source == "default"


class _Category:
    """The entries that can lend each other configs, with their sizes in log space."""

    def __init__(self, entries: list[Entry]) -> None:
        self._entries = entries
        self._points = np.log2(np.array([entry.problem.sizes for entry in entries], np.float32)).T.copy()

    def add(self, entry: Entry) -> None:
        self._entries.append(entry)
        self._points = np.column_stack((self._points, np.log2(np.array(entry.problem.sizes, np.float32))))

    def nearest(self, problem: Problem, count: int) -> list[Entry]:
        gaps = self._points - np.log2(np.array(problem.sizes, np.float32))[:, None]
        distances = np.einsum("ij,ij->j", gaps, gaps)
        near = distances.argpartition(count)[:count] if len(distances) > count else np.arange(len(distances))
        ordered = sorted(zip(distances[near].tolist(), near.tolist(), strict=True))
        return [self._entries[index] for _, index in ordered]


class Lookup:
    """Over tables of which the first has the last word. Later changes are seen only through `add`."""

    def __init__(self, tables: Sequence[Table], device: Capabilities) -> None:
        self._device = device
        self.models = model_records(tables)
        self._layers = [replace(table, entries=dict(table.entries), calls=dict(table.calls)) for table in tables]
        categories: dict[Hashable, list[Entry]] = defaultdict(list)
        for layer in self._layers:
            for entry in layer.entries.values():
                categories[entry.problem.category].append(entry)
        self._categories = {key: _Category(entries) for key, entries in categories.items()}
        self._substitutes: dict[Problem, Choice] = {}
        self.choose = lru_cache(_KEPT_CHOICES)(self.choose_afresh)

    def add(self, entry: Entry) -> None:
        """Puts it into the first table. An entry that it displaces goes on serving as a neighbour."""
        self._layers[0].put(entry)
        if category := self._categories.get(entry.problem.category):
            category.add(entry)
        else:
            self._categories[entry.problem.category] = _Category([entry])
        self.choose.cache_clear()

    def substitute(self, problem: Problem, choice: Choice | None) -> None:
        """For a problem whose own choice the driver has refused. None restores that."""
        if len(self._substitutes) >= _KEPT_CHOICES:
            self._substitutes.clear()
        self._substitutes.pop(problem, None)
        self._substitutes |= {problem: choice} if choice else {}
        self.choose.cache_clear()

    def entry(self, problem: Problem, context: Context | None = None) -> Entry | None:
        return next(self._exact(problem, context), None)

    def alternatives(self, problem: Problem) -> Iterator[Config]:
        """Configs that did well on this problem, and then on its nearest neighbours. Some may be illegal."""
        for entry in (*self._exact(problem), *self.neighbours(problem, 2)):
            yield from (config for config, _ in entry.timed)

    def neighbours(self, problem: Problem, count: int) -> list[Entry]:
        """Entries of the same operator, dtype and layout, the nearest first."""
        category = self._categories.get(problem.category)
        return category.nearest(problem, count) if category else []

    def _exact(self, problem: Problem, context: Context | None = None) -> Iterator[Entry]:
        """In each table the call's own entry comes first, and then the problem's."""
        for wanted in dict.fromkeys((problem, problem.without_constant())):
            for layer in self._layers:
                own, plain = layer.calls.get(CallKey(wanted, context)), layer.entries.get(wanted)
                yield from filter(None, (own, None if plain is own else plain))

    def choose_afresh(self, problem: Problem, context: Context | None = None) -> Choice:
        """`choose` without its cache."""
        if substitute := self._substitutes.get(problem):
            return substitute
        for entry in self._exact(problem, context):
            reason = why_illegal(entry.config, problem, self._device)
            if reason is None:
                return Choice(entry.config, "exact", f"the table has an entry for {entry.key}")
            warn(f"the entry for {entry.problem} is passed over: {reason}")
        for entry in self._exact(problem.with_precision("default"), context) if problem.is_strict else ():
            for config, _ in entry.timed:
                if why_illegal(config, problem, self._device) is None:
                    reason = f"it is the fastest that is exact enough in the entry for {entry.problem}"
                    return Choice(config, "exact" if config == entry.config else "predicted", reason)
        return self.infer(problem)

    def infer(self, problem: Problem) -> Choice:
        """From the nearest entries, as for a problem that has no entry of its own."""
        if not problem.size_fields:  # a user's kernel has no estimate to judge by
            for entry in self.neighbours(problem, _FURTHER):
                if why_illegal(entry.config, problem, self._device) is None:
                    return Choice(
                        entry.config, "predicted", f"the nearest entry with a legal config is {entry.problem}"
                    )
        default = default_config(problem, self._device)
        if not (near := self.neighbours(problem, NEIGHBOURS) if problem.size_fields else []):
            return Choice(default, "default", "no entry of this operator, dtype and layout has a config to lend")
        config, reason = predict(problem, default, near, self._device)
        return Choice(config, "predicted", reason, keeps_default=config == default)
