"""One device's table and journal during a job: orders come out of them, and trials and entries go in."""

from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from tuner.device.capabilities import Capabilities
from tuner.errors import InputError
from tuner.ops.config import Config
from tuner.ops.family import shortlist
from tuner.ops.problem import Problem
from tuner.search.journal import Journal, Trial, journal_beside
from tuner.table.entry import Entry
from tuner.table.finding import shipped_table
from tuner.table.lookup import Lookup
from tuner.tuning.budget import Allowance
from tuner.tuning.options import Options
from tuner.tuning.single import Order
from tuner.tuning.writer import TableWriter

_NEIGHBOURS = 4
_STARTS = 12


class Ledger:
    """Making one checks the table and creates nothing. Entering opens the journal; leaving writes what is pending."""

    def __init__(self, path: Path, device: Capabilities, options: Options) -> None:
        self._device, self._options = device, options
        self._writer = TableWriter(path, device, replace=options.replace)
        self.table = self._writer.table
        self._lookup = Lookup([self.table, *filter(None, [shipped_table(device)])], device)
        self._journal_path = Path(options.journal or journal_beside(path))
        if self._journal_path.resolve() == path.resolve():
            raise InputError("--journal and --table must be different files")
        self._open = ExitStack()

    def __enter__(self) -> Self:
        self._journal = self._open.enter_context(Journal(self._journal_path))
        self._open.enter_context(self._writer)
        return self

    def __exit__(self, *exception: object) -> None:
        self._open.close()

    def order(self, problem: Problem, count: int, allowance: Allowance, *, fresh: bool) -> Order:
        earlier = [] if fresh else self._journal.trials(self._device, problem)
        present = self.table.entries.get(problem)
        return Order(problem, count, present, earlier, self._starts(problem), self._options, allowance)

    def record(self, trial: Trial) -> None:
        self._journal.add(self._device, trial)

    def record_all(self, trials: Iterable[Trial]) -> None:
        self._journal.add_all(self._device, trials)

    def store(self, entry: Entry) -> None:
        self._writer.put(entry)
        self._lookup.add(entry)

    def _starts(self, problem: Problem) -> list[Config]:
        """What the runtime would predict, the winners of similar problems, then the families' own shortlists."""
        near = self._lookup.neighbours(problem, _NEIGHBOURS)
        seconds = (each.config for entry in near[:1] for each in entry.runners_up[:2])
        known = (*(entry.config for entry in near), *seconds, *shortlist(problem, self._device)[:6])
        return list(dict.fromkeys((self._lookup.infer(problem).config, *known)))[:_STARTS]
