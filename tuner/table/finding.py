"""Finding the tables that serve a device: the caller's, and the one that ships with the package."""

import os
from contextlib import suppress
from importlib import resources
from pathlib import Path

from tuner.device.capabilities import Capabilities
from tuner.errors import InputError, warn
from tuner.table import checked_objective
from tuner.table.models import ModelRecords
from tuner.table.table import PathLike, Table, model_records


def default_path(directory: Path, device: Capabilities) -> Path:
    """Named after the device, unless the directory has its table under the first release's name for it."""
    own, earlier = (directory / f"{known.slug}.json" for known in (device, device.as_reported))
    if not own.exists() and earlier.exists():
        with suppress(InputError):
            return earlier if Table.load(earlier).is_for(device) else own
    return own


def shipped_table(device: Capabilities) -> Table | None:
    """CLTUNE_SHIPPED=0 sets it aside, to measure what a device without one would see."""
    files = (resources.files("tuner.results").joinpath(f"{known.slug}.json") for known in (device, device.as_reported))
    file = next((file for file in files if file.is_file()), None)
    if os.environ.get("CLTUNE_SHIPPED") == "0" or file is None:
        return None
    with resources.as_file(file) as path:
        table = Table.load(path)
    return table if table.is_for(device) else None


def table_in_directory(directory: Path, device: Capabilities) -> Table | None:
    """The one that records this device, and this very model and driver if there is a choice."""
    tables = []
    for path in sorted(directory.glob("*.json")):
        try:
            tables.append(Table.load(path))
        except InputError as error:
            warn(f"passed over: {error}")
    matching = [table for table in tables if table.is_for(device)]
    if not matching:
        warn(f"no table in {directory} is for {device.name}; going on without one")
    return min(matching, key=lambda t: (t.device.name != device.name, t.device.driver != device.driver), default=None)


def records_at(path: Path) -> ModelRecords:
    """Of the table there, or of all in that directory: they hold on any device. Whoever opens a bad one reports it."""
    tables = []
    for file in sorted(path.glob("*.json")) if os.path.isdir(path) else [path]:  # noqa: PTH112
        with suppress(InputError):
            tables.append(Table.load(file))
    return model_records(tables)


def find_tables(source: Table | PathLike | None, device: Capabilities, *, any_device: bool = False) -> list[Table]:
    """The caller's table, by default that of CLTUNE_TABLE, and under it the shipped one."""
    if source is None:
        source = os.environ.get("CLTUNE_TABLE") or None
    if source is None or isinstance(source, Table):
        own = source
    else:
        own = table_in_directory(Path(source), device) if Path(source).is_dir() else Table.load(source)

    if own is not None and not any_device:
        name = "the table" if isinstance(source, Table) else source
        own.require_device(device, name, "Tune on this device, or insist with any_device=True")
        if own.device.driver != device.driver:
            warn(f"{name} was tuned with the driver {own.device.driver}, and this is {device.driver}")
        if own.described and own.device.compute_units != device.compute_units:
            warn(f"{name} was tuned with {own.device.compute_units} compute units, not {device.compute_units}")
    return [table for table in (own, shipped_table(device)) if table is not None]


def for_objective(tables: list[Table], objective: str) -> list[Table]:
    if checked_objective(objective) == "energy" and not any(e.frugal for t in tables for e in t.entries.values()):
        warn("no entry was tuned with --objective energy, so the fastest configs serve")
    return [table.for_objective(objective) for table in tables]
