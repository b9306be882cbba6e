"""One device's table and journal during a job. Tasks are made from them, and results are written to them."""

import os
import time
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Self

from tuner.device.capabilities import Capabilities
from tuner.errors import InputError, TuningError
from tuner.graph.choices import model_choice
from tuner.ops.core.config import Config
from tuner.ops.core.context import CallKey
from tuner.ops.core.problem import Problem
from tuner.search.journal import Journal, journal_beside
from tuner.table.entry import Entry
from tuner.table.finding import shipped_table
from tuner.table.lookup import Lookup
from tuner.table.models import ModelRecord, joined_records
from tuner.table.table import Table, editing_table, open_table, update_table
from tuner.tuning.budget import TimeShare
from tuner.tuning.options import Options
from tuner.tuning.priors import PriorFiles, leading_configs
from tuner.tuning.task import Task

_NEIGHBOURS = 4
_WORK_PER_WRITE = 20
"""A large table is written less often, so that writing stays a small part of the job. The journal loses nothing."""


def require_writable(path: Path) -> None:
    """Creates nothing."""
    real = path.resolve()
    folder = next((parent for parent in real.parents if os.path.lexists(parent)), Path(real.anchor))  # or no drive
    if path.is_dir():
        raise InputError(f"cannot write the table {path}: it is a directory; name a file in it")
    if not folder.is_dir():
        raise InputError(f"cannot write the table {path}: {folder} is not a directory")
    if not os.access(folder, os.W_OK | os.X_OK) or (path.exists() and not os.access(path, os.W_OK)):
        raise InputError(f"cannot write the table {path}: permission denied")


def remember_models(path: Path, device: Capabilities, records: Collection[ModelRecord]) -> None:
    if not records:
        return
    require_writable(path)
    try:
        with editing_table(path, device) as table:
            table.models = joined_records((*table.models.values(), *records))
    except OSError as error:
        raise TuningError(f"cannot write the table {path}: {error.strerror or error}") from None


class ResultStore:
    """Making one checks the table and creates nothing. Entering opens the journal; leaving writes what is pending."""

    def __init__(self, path: Path, device: Capabilities, options: Options, calls: Iterable[CallKey] = ()) -> None:
        require_writable(path)
        self._priors = PriorFiles(options.prior)
        self._priors.warn_of_unrelated({key.problem for key in calls})
        self._path, self._device, self._options = path, device, options
        self.table = open_table(path, device)
        self._seen = None if options.replace else self.table.by_key
        self._tuned_before = set(self.table.entries)
        self._pending: list[Entry] = []
        self._next_write = 0.0
        self._tables = [self.table, *filter(None, [shipped_table(device)])]
        self.lookup = Lookup(self._tables, device)
        self._journal_path = Path(options.journal or journal_beside(path))
        if self._journal_path.resolve() == path.resolve():
            raise InputError("--journal and --table must be different files")

    def __enter__(self) -> Self:
        self.journal = Journal(self._journal_path)
        return self

    def __exit__(self, *exception: object) -> None:
        with self.journal:
            self.write()

    def task(self, key: CallKey, count: int, share: TimeShare, *, fresh: bool) -> Task:
        problem, context, present = key.problem, key.context, self.table.get(key)
        earlier = [] if fresh else self.journal.trials(self._device, problem, context)
        priors = self._priors.for_problem(problem)
        starts = [*leading_configs(priors, problem), *self._starts(problem)]
        task = Task(problem, count, present, earlier, starts, self._options, share, context, priors=priors)
        if not context:
            return task
        choice = model_choice(key.call, self.lookup, self._device)
        serving = [choice.config] if choice.source == "exact" else []
        plain = [] if fresh else self.journal.trials(self._device, problem)
        starts = list(dict.fromkeys((*serving, *task.starts)))
        task = replace(task, starts=starts, plain_trials=plain, served_by_own_table=problem in self._tuned_before)
        return replace(task, serving=None if present else next(iter(serving), None))

    def lookup_with(self, entries: Iterable[Entry]) -> Lookup:
        """As if these were stored."""
        first = Table(self._device)
        for entry in entries:
            first.put(entry)
        return Lookup([replace(first, entries={}), *self._tables], self._device)

    def overrule(self, entry: Entry) -> None:
        """Stores it in the place of this job's own winner, which may be faster alone."""
        self._seen = None
        self.put(entry)

    def put(self, entry: Entry) -> None:
        self.table.put(entry)
        self.lookup.add(entry)
        self._pending.append(entry)
        if time.monotonic() >= self._next_write:
            self.write(final=False)

    def write(self, *, final: bool = True) -> None:
        """What is pending."""
        if not self._pending:
            return
        started = time.monotonic()
        try:
            update_table(self._path, self._device, self._pending, self._seen)
            self._pending = []
        except OSError as error:
            if final or not isinstance(error, PermissionError):  # on Windows another program may have it open a while
                kept = "The file is as it was, and the journal has every trial, so a rerun goes on from here"
                raise TuningError(f"cannot write the table {self._path}: {error.strerror or error}. {kept}") from None
        self._next_write = time.monotonic() + _WORK_PER_WRITE * (time.monotonic() - started)

    def _starts(self, problem: Problem) -> list[Config]:
        """What the runtime would predict, then the winners of similar problems."""
        near = self.lookup.neighbours(problem, _NEIGHBOURS)
        seconds = (runner_up.config for entry in near[:1] for runner_up in entry.runners_up[:2])
        return list(dict.fromkeys((self.lookup.infer(problem).config, *(entry.config for entry in near), *seconds)))
