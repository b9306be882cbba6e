"""Keeping a table's file up to date during a job."""

import os
import time
from pathlib import Path
from typing import Self

from tuner.device.capabilities import Capabilities
from tuner.errors import InputError, TuningError
from tuner.table.entry import Entry
from tuner.table.table import open_table, update_table

_WORK_PER_WRITE = 20
"""A large table is written less often, so that writing stays a small part of the job. The journal loses nothing."""


def require_writable(path: Path) -> None:
    """Creates nothing."""
    folder = next(parent for parent in path.resolve().parents if os.path.lexists(parent))
    if path.is_dir():
        raise InputError(f"cannot write the table {path}: it is a directory; name a file in it")
    if not folder.is_dir():
        raise InputError(f"cannot write the table {path}: {folder} is not a directory")
    if not os.access(folder, os.W_OK | os.X_OK) or (path.exists() and not os.access(path, os.W_OK)):
        raise InputError(f"cannot write the table {path}: permission denied")


class TableWriter:
    """Making one checks that the file is this device's and can be written. Leaving it writes what is pending."""

    def __init__(self, path: Path, device: Capabilities, *, replace: bool = False) -> None:
        require_writable(path)
        self.table = open_table(path, device)
        self._path, self._device = path, device
        self._seen = None if replace else dict(self.table.entries)
        self._pending: list[Entry] = []
        self._next_write = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._write()

    def put(self, entry: Entry) -> None:
        self.table.put(entry)
        self._pending.append(entry)
        if time.monotonic() >= self._next_write:
            self._write()

    def _write(self) -> None:
        if not self._pending:
            return
        started = time.monotonic()
        try:
            update_table(self._path, self._device, self._pending, self._seen)
        except OSError as error:
            kept = "The file is as it was, and the journal has every trial, so a rerun goes on from here"
            raise TuningError(f"cannot write the table {self._path}: {error.strerror or error}. {kept}") from None
        self._pending = []
        self._next_write = time.monotonic() + _WORK_PER_WRITE * (time.monotonic() - started)
