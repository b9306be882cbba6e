"""A table, and its file."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self

from filelock import FileLock

from tuner.device.capabilities import DOT_PRODUCTS, KINDS, Capabilities
from tuner.errors import InputError, UnsupportedError
from tuner.files import replace_file
from tuner.ops.core.context import CallKey
from tuner.ops.core.problem import Problem
from tuner.ops.core.registry import PROBLEMS, check_known_keys
from tuner.table import checked_objective
from tuner.table.entry import Entry, member
from tuner.table.models import ModelRecord, joined_records

FORMAT = 1
MAX_BYTES = 512 << 20
_ANY_PROBLEM = {"op": "kernel", "name": "", "sizes": {}}
"""Takes any config, so that the rest of an entry can be read without its own problem."""

PathLike = str | os.PathLike[str]


@dataclass
class Table:
    """One device's entries."""

    device: Capabilities
    entries: dict[Problem, Entry] = field(default_factory=dict)
    """For each problem its plain entry. Where it has none, that of one of its calls stands in."""
    foreign: list[dict[str, Any]] = field(default_factory=list)
    """Entries with an operator, a problem's key, a dtype or a choice that this version lacks. They stay in the file."""
    described: bool = True
    """False where the file gave no more of the device than what it is called."""
    predictors: list[dict[str, Any]] = field(default_factory=list)
    """An earlier release's models of time. Nothing uses them, and they stay in the file."""
    models: dict[str, ModelRecord] = field(default_factory=dict)
    """By their digests."""
    calls: dict[CallKey, Entry] = field(default_factory=dict)
    """The entries that name a context."""

    @property
    def by_key(self) -> dict[CallKey, Entry]:
        """All the entries."""
        return {entry.key: entry for entry in self.entries.values()} | self.calls

    def __len__(self) -> int:
        return len(self.by_key)

    def __iter__(self) -> Iterator[Entry]:
        """In the order of the file."""
        return iter(sorted(self.by_key.values(), key=_order))

    def put(self, entry: Entry) -> None:
        if entry.context:
            self.calls[entry.key] = entry
        other = self.entries.get(entry.problem)
        if not other or other.key == entry.key or _plainness(entry) < _plainness(other):
            self.entries[entry.problem] = entry

    def get(self, key: CallKey) -> Entry | None:
        """The entry of that very call."""
        entry = self.calls.get(key) if key.context else self.entries.get(key.problem)
        return entry if entry and entry.key == key else None

    def one_for_each_problem(self) -> Self:
        """For a format that knows no calls."""
        return replace(self, calls={})

    def for_objective(self, objective: str) -> Self:
        """With that objective's winners as its entries. Where energy was not tuned, the fastest config serves."""
        if checked_objective(objective) == "time":
            return self
        entries = {problem: entry.frugal or entry for problem, entry in self.entries.items()}
        return replace(self, entries=entries, calls={key: entry.frugal or entry for key, entry in self.calls.items()})

    def is_for(self, device: Capabilities) -> bool:
        return self.device.is_model(device)

    def require_device(self, device: Capabilities, path: object, way_out: str) -> None:
        if not self.is_for(device):
            raise InputError(f"{path} is a table for {self.device.name}, not for {device.name}. {way_out}")

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Needs no device."""
        file = Path(path)
        try:
            if file.stat().st_size > MAX_BYTES:
                raise InputError(f"it is larger than {MAX_BYTES >> 20} MB")
            return cls.from_json(json.loads(file.read_bytes()))
        except OSError as error:
            raise InputError(f"cannot read the table {file}: {error.strerror}") from None
        except (ValueError, RecursionError) as error:
            cause = error if isinstance(error, InputError) else f"it is damaged or not JSON ({error})"
            raise InputError(f"cannot use the table {file}: {cause}") from None

    @classmethod
    def from_json(cls, document: object) -> Self:
        version = member(document, "format", int)
        if version != FORMAT:
            raise InputError(f"it has format {version}, and this cltune reads format {FORMAT}; upgrade cltune")
        record = member(document, "device", dict)
        table = cls(_device(record), described="kind" in record)
        for number, item in enumerate(member(document, "entries", list), start=1):
            try:
                table._read_entry(item)
            except InputError as error:
                raise InputError(f"entry {number}: {error}") from None
        table.predictors = [item for item in member(document, "predictors", list, []) if isinstance(item, dict)]
        records = member(document, "models", list, [])
        try:
            table.models = joined_records(map(ModelRecord.from_json, records))
        except InputError as error:
            raise InputError(f"a model's record: {error}") from None
        return table

    def _read_entry(self, item: Any) -> None:
        problem = member(item, "problem", dict)
        op = member(problem, "op", str)
        try:
            self.put(Entry.from_json(item, self.device.driver, self.device if self.described else None))
        except UnsupportedError:
            if op in PROBLEMS:  # what this version knows of the entry must still be sound
                check_known_keys(problem)
                Entry.from_json(item | {"problem": _ANY_PROBLEM, "call": {}}, self.device.driver)
            self.foreign.append(item)

    def to_json(self) -> dict[str, Any]:
        device = asdict(self.device) if self.described else identity(self.device)
        entries = [*(entry.to_json() for entry in self), *self.foreign]
        document = {"format": FORMAT, "device": device, "entries": entries}
        optional = {
            "models": [self.models[key].to_json() for key in sorted(self.models)],
            "predictors": self.predictors,
        }
        return document | {key: items for key, items in optional.items() if items}

    def save(self, path: PathLike) -> None:
        """Writes the whole file at once. To add to one that others may write too, use `update_table`."""
        document = self.to_json()
        members = [f'"format": {document.pop("format")}', f'"device": {_spread(document.pop("device"), 1)}']
        for key, items in document.items():
            members.append(f'"{key}": {_block("[]", (_spread(item, 2) for item in items), 1)}')
        replace_file(Path(path), (_block("{}", members, 0) + "\n").encode())


def identity(device: Capabilities) -> dict[str, str]:
    return {"name": device.name, "vendor": device.vendor, "driver": device.driver}


def model_records(tables: Iterable[Table]) -> dict[str, ModelRecord]:
    return joined_records(record for table in tables for record in table.models.values())


def table_lock(path: Path) -> FileLock:
    real = path.resolve()
    return FileLock(real.with_name(f".{real.name}.lock"))


def open_table(path: Path, device: Capabilities) -> Table:
    """The table to add this device's entries to: the file's, or a new one."""
    table = Table.load(path) if path.exists() else Table(device)
    table.require_device(device, path, "Name another file with --table")
    table.device, table.described = device, True
    return table


@contextmanager
def editing_table(path: Path, device: Capabilities) -> Iterator[Table]:
    """The file's table as it is at this moment, which is then saved. So two tuners lose none of each other's work."""
    with table_lock(path):
        yield (table := open_table(path, device))
        table.save(path)


def update_table(
    path: Path, device: Capabilities, entries: Iterable[Entry], seen: Mapping[CallKey, Entry] | None = None
) -> None:
    """Puts the entries into the file.

    `seen` is what the file held when the entries were measured. A faster entry that has come since then stays, and
    so does a more frugal config. An entry without a frugal config keeps the file's.
    """
    with editing_table(path, device) as table:
        for entry in entries:
            stored = table.get(entry.key)
            unseen = stored and seen is not None and stored != seen.get(entry.key)
            faster = stored and unseen and stored.time_us < entry.time_us and not stored.staleness(device.driver)
            frugal, other = entry.frugal, stored.frugal if stored else None
            if other and (not frugal or (unseen and _is_more_frugal(other, frugal, device))):
                frugal = other
            table.put(replace(stored if stored and faster else entry, frugal=frugal))


def _is_more_frugal(one: Entry, other: Entry, device: Capabilities) -> bool:
    comparable = one.sensor == other.sensor and not one.staleness(device.driver)
    return comparable and 0 < (one.energy_j or 0) < (other.energy_j or 0)


def _device(record: dict[str, Any]) -> Capabilities:
    name = member(record, "name", str)
    values: dict[str, Any] = {}
    for own in fields(Capabilities)[1:]:
        kind = list | tuple if own.name == "quirks" else type(own.default)
        value = member(record, own.name, kind, own.default)
        if kind is int and not bool(own.default) <= value < 1 << 63:
            raise InputError(f"the device's {own.name!r} cannot be {value}")
        values[own.name] = tuple(map(str, value)) if own.name == "quirks" else value
    for key, legal in (("kind", KINDS), ("dot_product", DOT_PRODUCTS)):
        if values[key] not in legal:
            raise InputError(f"the device's {key!r} cannot be {values[key]!r:.60}")
    return Capabilities(name, **values)


def _order(entry: Entry) -> tuple[Any, ...]:
    problem = entry.problem
    return problem.op, str(problem.category), problem.sizes, str(problem), _plainness(entry)


def _plainness(entry: Entry) -> tuple[int, str]:
    """Least for a plain entry, and then for the call with the shortest description."""
    text = json.dumps(replace(entry.context, cold=False).to_json()) if entry.context else ""
    return len(text), text


def _block(brackets: str, lines: Iterable[str], depth: int) -> str:
    body = ",\n".join("  " * (depth + 1) + line for line in lines)
    return f"{brackets[0]}\n{body}\n{'  ' * depth}{brackets[1]}" if body else brackets


def _spread(document: dict[str, Any], depth: int) -> str:
    """A line for each key, runner-up, kernel and tensor, so that a diff shows what changed."""

    def text(key: str, value: Any) -> str:
        listed = key in ("runners_up", "kernels", "float32") and isinstance(value, list)
        return _block("[]", map(json.dumps, value), depth + 1) if listed else json.dumps(value)

    return _block("{}", (f"{json.dumps(key)}: {text(key, value)}" for key, value in document.items()), depth)
