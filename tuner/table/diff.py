"""Comparing two tables. Times alone are no difference: no two runs measure the same."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tuner.ops.core.config import spell
from tuner.ops.core.context import Context, call_member
from tuner.table.entry import Entry
from tuner.table.table import Table


@dataclass(frozen=True)
class Side:
    """An entry as far as a comparison needs it, which an entry of an unknown operator can supply too."""

    label: str
    problem: Mapping[str, Any]
    config: Mapping[str, Any]
    time_us: float | None
    objective: str = "time"
    context: Context | None = None

    def settings(self, other: "Side | None" = None) -> str:
        """The family and its parameters; beside a config of the same family, only those that differ."""
        same = other.config if other and other.config.get("family") == self.config.get("family") else {}
        own = (
            f"{name}={spell(value)}"
            for name, value in self.config.items()
            if name != "family" and same.get(name) != value
        )
        return " ".join((str(self.config.get("family", "")), *own)).strip()


@dataclass(frozen=True)
class Change:
    before: Side | None
    after: Side | None

    @property
    def kind(self) -> str:
        return "changed" if self.before and self.after else "added" if self.after else "removed"

    @property
    def either(self) -> Side:
        return next(filter(None, (self.after, self.before)))

    def to_json(self) -> dict[str, Any]:
        sides = {"before": self.before, "after": self.after}
        subject = {"problem": self.either.problem, **call_member(self.either.context)}
        return {"change": self.kind, **subject, "objective": self.either.objective} | {
            name: side and {"config": dict(side.config), "time_us": side.time_us} for name, side in sides.items()
        }


@dataclass(frozen=True)
class Difference:
    changes: list[Change]
    unchanged: int


def foreign_key(document: Mapping[str, Any]) -> str:
    """What tells apart the entries of operators that this version does not know."""
    return json.dumps(document["problem"] | {key: document[key] for key in document.keys() & {"call"}}, sort_keys=True)


def foreign_time(document: Mapping[str, Any]) -> float | None:
    time_us = document.get("time_us")
    return float(time_us) if isinstance(time_us, int | float) and 0 < time_us < 1e30 else None


def _sides(table: Table) -> dict[object, Side]:
    def side(entry: Entry, label: str, objective: str) -> Side:
        return Side(label, entry.problem.to_json(), entry.config, entry.time_us, objective, entry.context)

    sides: dict[object, Side] = {entry.key: side(entry, str(entry.key), "time") for entry in table}
    for frugal in (entry.frugal for entry in table if entry.frugal):
        sides[frugal.key, "energy"] = side(frugal, f"{frugal.key}, for energy", "energy")
    for document in table.foreign:
        key, config = foreign_key(document), document.get("config")
        settings = config if isinstance(config, dict) else {"config": json.dumps(config)}
        sides[key] = Side(key, document["problem"], settings, foreign_time(document))
    return sides


def diff_tables(before: Table, after: Table) -> Difference:
    old, new = _sides(before), _sides(after)
    same = {key for key in old.keys() & new.keys() if old[key].config == new[key].config}
    return Difference([Change(old.get(key), new.get(key)) for key in new | old if key not in same], len(same))
