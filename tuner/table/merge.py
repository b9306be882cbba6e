"""Joining tables of one device."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tuner.errors import InputError
from tuner.ops.core.family import why_illegal
from tuner.table.diff import foreign_key, foreign_time
from tuner.table.entry import Entry
from tuner.table.table import Table, model_records


def _version(driver: str) -> tuple[list[int], str]:
    return [int(number) for number in re.findall(r"[0-9]{1,18}", driver)], driver


def merge_tables(tables: Mapping[str, Table], driver: str | None = None) -> Table:
    """For each problem or call a usable entry wins, then a verified one, then a current one, and then the faster.

    Frugal configs are chosen in the same way, by their energy. What they remember of a model adds up.

    Args:
        tables: By the names that an error calls them.
        driver: The one that counts as current. By default the highest version among the tables'.
    """
    # A table of the first release may fit several models, so the others are compared with one that names its model.
    first_name, first = max(tables.items(), key=lambda item: bool(item[1].device.reported_name))
    for name, table in tables.items():
        table.require_device(first.device, name, f"It cannot be merged with {first_name}: a table holds one device")
    drivers = sorted({table.device.driver for table in tables.values()}, key=_version)
    if driver is not None and driver not in drivers:
        raise InputError(f"no table is of the driver {driver!r}; theirs are {', '.join(drivers)}")
    current = drivers[-1] if driver is None else driver
    of_driver = (table for table in tables.values() if table.device.driver == current)
    model = max(of_driver, key=lambda table: (table.described, bool(table.device.reported_name)))
    device = replace(model.device, name=first.device.name, reported_name=first.device.reported_name)
    merged = Table(device, described=model.described, models=model_records(tables.values()))

    def rank(entry: Entry, cost: float | None) -> tuple[Any, ...]:
        unusable = merged.described and why_illegal(entry.config, entry.problem, merged.device) is not None
        # The config breaks ties, so that the order of the tables does not.
        return unusable, not entry.verified, entry.staleness(current) is not None, cost or math.inf, str(entry.config)

    for entry in (entry for table in tables.values() for entry in table):
        other = merged.get(entry.key)
        if other and other != entry:
            frugal = [source.frugal for source in (other, entry) if source.frugal]
            if len({candidate.sensor for candidate in frugal}) > 1:
                sensors = " and ".join(candidate.sensor for candidate in frugal)
                raise InputError(f"the energies of {entry.problem} cannot be compared: their sensors are {sensors}")
            fastest = min(other, entry, key=lambda candidate: rank(candidate, candidate.time_us))
            entry = replace(
                fastest, frugal=min(frugal, key=lambda candidate: rank(candidate, candidate.energy_j), default=None)
            )
        merged.put(entry)

    predictors = {json.dumps(predictor): predictor for table in tables.values() for predictor in table.predictors}
    merged.predictors = [predictors[text] for text in sorted(predictors)]

    # An entry that names no driver has its table's, which the merged table would hide.
    documents = [
        document
        if table.device.driver == current
        else document | {"driver": document.get("driver", table.device.driver)}
        for table in tables.values()
        for document in table.foreign
    ]
    best: dict[str, dict[str, Any]] = {}
    for document in sorted(documents, key=lambda d: (d.get("driver", current) != current, foreign_time(d) or math.inf)):
        best.setdefault(foreign_key(document), document)
    merged.foreign = [best[key] for key in sorted(best)]
    return merged
