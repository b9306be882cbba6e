"""Spaces in which every config has been timed: CSV, Kernel Tuner's cache and T4 results, plain or gzipped."""

import json
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import TypeGuard

from tuner.errors import InputError, warn
from tuner.search.grid import Candidate, Value
from tuner.sheets import MAX_COLUMNS, MAX_ROWS, AmbiguousNumberError, Row, column_name, read_sheet, read_text

MAX_JSON_BYTES = 256 * 2**20  # these formats keep every repeat of every timing: about 2 kB a config

_TIME_COLUMNS = ("time_ms", "time_us", "time_ns", "time_s", "time")
_ENERGY_COLUMNS = ("energy_j", "energy_mj", "energy_uj", "energy", "nvml_energy", "ps_energy")
"""The last two are those of Kernel Tuner's observers."""
_MEASURED = {"time": _TIME_COLUMNS, "energy": _ENERGY_COLUMNS}
_RATE = re.compile(r"/|flop|bandwidth|throughput", re.IGNORECASE)
"""T4 does not say which way is better, so an objective's name or unit has to."""
_STATUS_COLUMN = "status"
_NOTE_COLUMNS = ("note", "notes", "remark", "remarks", "comment", "comments", "description")
_SUCCESSES = ("ok", "correct")
_FAILURES = (
    *("build_error", "launch_error", "wrong_result", "timeout", "crash", "failed"),
    *("compile", "runtime", "correctness", "constraints"),  # T4's words
)


@dataclass(frozen=True)
class RecordedSpace:
    """Configs in the file's order, and their times in the file's unit. None is a failure; at least one is not."""

    candidates: tuple[Candidate, ...]
    times: tuple[float | None, ...]
    """Under another objective, its values; of a rate, their reciprocals. So less is always better."""
    objective: str = "time"
    problem: str = ""
    """As JSON, where the file names one."""

    @property
    def optimum(self) -> float:
        return min(time for time in self.times if time is not None)


@dataclass(frozen=True)
class _Record:
    place: str
    config: Candidate
    time: float | None
    objective: str = "time"
    problem: str = ""


def read_spaces(path: Path, objective: str | None = None) -> list[RecordedSpace]:
    """One for each problem. A name that ends in .json or .json.gz is JSON, and any other is CSV.

    Without an `objective`, it is the one that the file declares, else time.
    """
    is_json = path.name.lower().removesuffix(".gz").endswith(".json")
    problems: dict[str, dict[frozenset[tuple[str, Value]], _Record]] = {}
    for record in _json_records(path, objective) if is_json else _csv_records(path, objective or "time"):
        earlier = problems.setdefault(record.problem, {}).setdefault(frozenset(record.config.items()), record)
        if earlier is not record:
            raise InputError(f"{path}, {record.place}: the same config as {earlier.place}; keep one of them")
    return [_space(path, list(seen.values())) for seen in problems.values() or [{}]]


def _space(path: Path, records: Sequence[_Record]) -> RecordedSpace:
    measured = [record for record in records if record.time is not None]
    if not measured:
        of = f" for {records[0].problem:.200}" if records and records[0].problem else ""
        what = "an energy" if records and records[0].objective == "energy" else "a time"
        raise InputError(f"{path} has no config with {what}{of}, so there is no optimum to find")
    first = measured[0]
    for other in (record for record in measured if record.objective != first.objective):
        declared = f"its objective is {other.objective:.40}, and that of {first.place} is {first.objective:.40}"
        raise InputError(f"{path}, {other.place}: {declared}; choose one with --objective")
    configs, times = zip(*((record.config, record.time) for record in records), strict=True)
    return RecordedSpace(configs, times, first.objective, first.problem)


def _csv_records(path: Path, objective: str) -> Iterator[_Record]:
    sheet = read_sheet(
        path, is_header=_is_header, expected="a column for each parameter, and time_ms", is_data=_is_data
    )
    unread = (f"{path}: the column {name} is not read" for name in sheet.columns if name in _NOTE_COLUMNS)
    for notice in (*unread, *sheet.notices):
        warn(notice)
    time_column = next((name for name in _MEASURED[objective] if name in sheet.columns), None)
    if time_column is None:
        raise InputError(f"{path} has no column for {objective}; name one of {', '.join(_MEASURED[objective])}")
    parameters = _parameters(sheet.columns)
    # A column has few distinct cells, and parsing each of them once is most of the reading time saved.
    values: dict[str, Value] = {}
    firsts = {row.cells[sheet.columns[0]] for row in sheet.rows}
    for row in sheet.rows:
        if (first := row.cells[sheet.columns[0]]).startswith("#") and first.lstrip("# ") in firsts:
            continue  # commented out: the sign stands before a value of other rows
        config = {}
        for name in parameters:
            if text := row.cells[name]:  # an empty cell is a parameter that this row's family lacks
                if text not in values:
                    values[text] = _csv_value(row, name)
                config[name] = values[text]
        if not config:
            raise row.error(parameters[0], "the row has no parameter values")
        yield _Record(f"line {row.line}", config, _csv_time(row, time_column), objective)


def _parameters(names: Sequence[str]) -> list[str]:
    others = (*_TIME_COLUMNS, *_ENERGY_COLUMNS, _STATUS_COLUMN, *_NOTE_COLUMNS)
    return [name for name in names if name and name not in others]


def _is_header(names: Sequence[str]) -> bool:
    return any(name in _TIME_COLUMNS + _ENERGY_COLUMNS for name in names) and bool(_parameters(names))


def _is_data(cells: Mapping[str, str]) -> bool:
    """A value may start with `#`, unless the rest is a number: then the row was commented out."""
    timed = any(cells.get(name, "")[:1].isdigit() for name in _TIME_COLUMNS + _ENERGY_COLUMNS)
    return timed and not re.fullmatch(r"#+\s*[-+]?[\d.,]+", next(iter(cells.values())))


def _csv_value(row: Row, column: str) -> Value:
    text = row.cells[column]
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    try:
        number = row.number(column)
    except AmbiguousNumberError:
        raise
    except InputError:
        return text
    return int(number) if number.is_integer() else number


def _csv_time(row: Row, column: str) -> float | None:
    status = column_name(row.cells.get(_STATUS_COLUMN, ""))
    if status in _FAILURES or not (_STATUS_COLUMN in row.cells or row.cells[column]):
        return None
    if status and status not in _SUCCESSES:
        choices = ", ".join(_SUCCESSES + _FAILURES)
        raise row.error(_STATUS_COLUMN, f"found {row.quoted(_STATUS_COLUMN)}; expected one of {choices}")
    time = row.number(column)
    if time <= 0:
        raise row.error(column, f"a time is above zero, found {row.quoted(column)}")
    return time


def _json_records(path: Path, objective: str | None) -> Iterator[_Record]:
    match _load(path):
        case {"cache": dict(cache), "tune_params_keys": list(names)} if all(isinstance(n, str) for n in names):
            count, wanted = len(cache), objective or "time"
            records = (_cache_record(path, f"cache entry {k!r}", cache[k], names, wanted) for k in cache)
        case {"results": list(results)}:
            count = len(results)
            records = (_t4_record(path, f"results[{i}]", result, objective) for i, result in enumerate(results))
        case _:
            raise InputError(f'{path} is neither a Kernel Tuner cache ("cache", "tune_params_keys") nor T4 ("results")')
    if count > MAX_ROWS:
        raise InputError(f"{path} has more than the limit of {MAX_ROWS:,} configs")
    return records


def _load(path: Path) -> object:
    text = read_text(path, max_bytes=MAX_JSON_BYTES).rstrip()
    if text.endswith(","):  # Kernel Tuner closes its cache only when a run ends normally
        text = text[:-1] + "}}"
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}, column {error.colno}: not JSON: {error.msg}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is nested too deeply or holds a number with too many digits") from error


def _cache_record(path: Path, place: str, entry: object, names: list[str], objective: str) -> _Record:
    where = f"{path}, {place}"
    if not isinstance(entry, dict):
        raise InputError(f"{where}: expected an object")
    if missing := [name for name in (*names, "time") if name not in entry]:
        raise InputError(f"{where}: {missing[0]!r} is missing")
    time = entry["time"]
    # A failure is a word such as RuntimeFailedConfig, and in old caches the time 1e20.
    failed = (isinstance(time, str) and time.isalpha()) or time == 1e20
    config = _json_config(where, {name: entry[name] for name in names})
    if objective == "energy" and not failed:
        key = next((name for name in _ENERGY_COLUMNS if name in entry), None)
        if key is None:
            raise InputError(f"{where}: it has no energy; expected one of {', '.join(_ENERGY_COLUMNS)}")
        time = entry[key]
    return _Record(place, config, None if failed else _json_time(where, time), objective)


def _t4_record(path: Path, place: str, result: object, objective: str | None) -> _Record:
    where = f"{path}, {place}"
    match result:
        case {"configuration": dict(configuration), "invalidity": str(status), **rest}:
            config, objective = _json_config(where, configuration), objective or _declared(rest)
            problem = json.dumps(rest["problem"], sort_keys=True) if "problem" in rest else ""
            if column_name(status) not in _FAILURES + _SUCCESSES:
                raise InputError(f"{where}: T4 has no invalidity {status[:40]!r}")
            value = None if column_name(status) in _FAILURES else _t4_value(where, result, objective)
            return _Record(place, config, value, objective, problem)
    raise InputError(f'{where}: expected an object with "configuration" and "invalidity"')


def _declared(result: object) -> str:
    match result:
        case {"objectives": [str(first), *_]}:
            return next((name for name, spellings in _MEASURED.items() if column_name(first) in spellings), first)
    return "time"


def _t4_value(where: str, result: object, objective: str) -> float:
    spellings = _MEASURED.get(objective, (column_name(objective),))
    match result:
        case {"measurements": list(measurements)}:
            for measurement in measurements:
                if isinstance(measurement, dict) and column_name(str(measurement.get("name"))) in spellings:
                    value = _json_time(where, measurement.get("value"))
                    is_rate = objective not in _MEASURED and _RATE.search(f"{objective} {measurement.get('unit')}")
                    return 1 / value if is_rate else value
    match result:
        case {"times": {"runtimes": list(runtimes)}} if runtimes and objective == "time":
            return _json_time(where, runtimes)
    other = ', or "runtimes"' if objective == "time" else "; --objective time replays the times"
    raise InputError(f'{where}: a correct result needs a measurement named "{objective:.40}"{other}')


def _json_config(where: str, config: dict[str, object]) -> Candidate:
    if not 0 < len(config) <= MAX_COLUMNS:
        raise InputError(f"{where}: expected 1 to {MAX_COLUMNS} parameters, found {len(config)}")
    # Lists, null and numbers that no float holds can only be told apart, which their text does.
    return {
        name: value if isinstance(value, bool | str) or _is_number(value) else json.dumps(value)
        for name, value in config.items()
    }


def _is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) <= sys.float_info.max


def _json_time(where: str, value: object) -> float:
    """A time, or the mean of a list of them."""
    repeats = value if isinstance(value, list) and value else [value]
    times = [repeat for repeat in repeats if _is_number(repeat) and 0 < repeat < 1e300]
    if len(times) < len(repeats):
        raise InputError(f"{where}: expected a time above zero, found {json.dumps(value)[:40]}")
    return fmean(times)
