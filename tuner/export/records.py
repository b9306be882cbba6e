"""Entries and trials as rows: CSV for a spreadsheet, or a DataFrame."""

import csv
import io
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tuner.errors import InputError
from tuner.export.choices import exported_problems, runtime_lookup
from tuner.ops.core.config import Config, spell
from tuner.ops.core.context import Context
from tuner.ops.core.problem import Problem
from tuner.search.journal import Journal, Trial, journal_beside, of_one_version
from tuner.sheets import escaped
from tuner.table.entry import rounded
from tuner.table.table import PathLike, Table
from tuner.workloads import Workload
from tuner.workloads.records import KEYS, key_of

if TYPE_CHECKING:
    import pandas as pd

Record = Sequence[Mapping[str, Any]]
"""A row in sections. The columns of a section stay together, whichever row brings them."""

_ENTRY_COLUMNS = ("source", "time_us", "default_time_us", "gain")
_TRIAL_COLUMNS = ("trial", "outcome", "time_us", "spread", "seconds", "message")


def _problem_cells(problem: Problem) -> dict[str, Any]:
    document = problem.to_json()
    # A plain value that JSON leaves out is written, so that a column can be filtered on.
    plain = {field.name: field.default for field in fields(problem) if isinstance(field.default, bool | str)}
    cells = {}
    for key, value in (document | {k: v for k, v in plain.items() if k not in document}).items():
        if isinstance(value, Mapping):
            value = " ".join(f"{name}={size}" for name, size in value.items())
        cells[key] = "x".join(map(str, value)) if isinstance(value, list) else value
    return cells


def _config_cells(config: Config) -> dict[str, Any]:
    taken = {*KEYS, *_ENTRY_COLUMNS, *_TRIAL_COLUMNS, "energy_j", "problem", "sizes"}
    return {f"config_{name}" if key_of(name.lower()) in taken else name: value for name, value in config.items()}


def _measured_cells(columns: Sequence[str], values: Iterable[object], joules: float | None) -> dict[str, Any]:
    return dict(zip(columns, values, strict=True)) | ({"energy_j": joules} if joules else {})


def _flatten(records: Sequence[Record]) -> tuple[list[str], list[dict[str, Any]]]:
    sections = zip(*records, strict=True)
    columns = dict.fromkeys(name for section in sections for cells in section for name in cells)
    return list(columns), [{name: value for cells in record for name, value in cells.items()} for record in records]


def _cell(value: object) -> object:
    if isinstance(value, str):
        return escaped(value)
    return spell(value) if isinstance(value, bool) else value


def _csv(records: Sequence[Record], empty: Sequence[str]) -> str:
    columns, rows = _flatten(records)
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_cell, columns or empty))
    writer.writerows([_cell(row.get(name)) for name in columns] for row in rows)
    return text.getvalue()


def entries_csv(table: Table, workload: Workload | None = None) -> str:
    """A row for each entry, and for each further problem of the workload with the config that the runtime would use."""
    lookup = runtime_lookup(table)
    records: list[Record] = []
    for problem in exported_problems(table, workload.counts if workload else ()):
        about = {"name": workload.names.get(problem), "count": workload.counts.get(problem)} if workload else {}
        results: tuple[object, ...]
        if entry := table.entries.get(problem):
            config, default = entry.config, entry.default_time_us
            results = ("exact", entry.time_us, default, default and rounded(default / entry.time_us))
        else:
            choice = lookup.choose(problem)
            config, results = choice.config, (choice.source, None, None, None)
        measured = _measured_cells(_ENTRY_COLUMNS, results, entry.energy_j if entry else None)
        records.append((about, _problem_cells(problem), measured, _config_cells(config)))
    return _csv(records, ("op", *_ENTRY_COLUMNS, "family"))


def read_trials(
    table: Table, journal: Path, further: Iterable[Problem] = (), *, as_tuned: bool = False
) -> dict[Problem, list[Trial]]:
    """Of each entry and further problem, in order. Of a kernel that changed: the latest version's, or the entry's.

    A problem has the trials of all its calls, or `as_tuned` only those behind its entry.
    """
    if not journal.is_file():
        raise InputError(f"there is no journal at {journal} to read the trials from; name it with --journal")
    found = {}
    with Journal(journal) as opened:
        contexts: dict[Problem, list[Context | None]] = defaultdict(list)
        for key in opened.calls():
            contexts[key.problem].append(key.context)
        for problem in exported_problems(table, further):
            entry = table.entries.get(problem)
            device = replace(table.device, driver=entry.driver) if entry and entry.driver else table.device
            version = entry.fingerprint if entry and as_tuned else None
            wanted = [entry.context] if entry and as_tuned else contexts[problem]
            each_call = (of_one_version(opened.trials(device, problem, own), table.device, version) for own in wanted)
            found[problem] = [trial for trials in each_call for trial in trials]
    return {problem: trials for problem, trials in found.items() if trials}


def _trial_records(trials: Mapping[Problem, Sequence[Trial]]) -> list[Record]:
    records: list[Record] = []
    for problem, listed in trials.items():
        for number, trial in enumerate(listed, start=1):
            described = {"problem": str(problem)} | _problem_cells(problem)
            described |= {"call": str(trial.context)} if trial.context else {}
            result = trial.measurement
            spread = result.timing.spread if result.timing else None
            values = (number, result.outcome.value, result.time_us, spread, result.seconds, result.message)
            measured = _measured_cells(_TRIAL_COLUMNS, values, result.energy.joules if result.energy else None)
            records.append((described, measured, _config_cells(trial.config)))
    return records


def trials_csv(trials: Mapping[Problem, Sequence[Trial]]) -> str:
    return _csv(_trial_records(trials), ("problem", *_TRIAL_COLUMNS, "family"))


def trials_frame(table: PathLike, journal: PathLike | None = None) -> "pd.DataFrame":
    """A row for each trial behind a table's entries: the problem, the outcome, the time and the config.

    Args:
        table: The table's file.
        journal: By default the one beside it.
    """
    import pandas as pd

    trials = read_trials(Table.load(table), Path(journal) if journal else journal_beside(Path(table)))
    columns, rows = _flatten(_trial_records(trials))
    return pd.DataFrame(rows, columns=columns or ["problem", *_TRIAL_COLUMNS, "family"])
