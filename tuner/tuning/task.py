"""The input and the output of tuning one problem, as plain values that can be sent to another machine."""

from collections.abc import Sequence
from dataclasses import dataclass

from tuner.ops.core.config import Config
from tuner.ops.core.context import CallKey, Context
from tuner.ops.core.problem import Problem
from tuner.search.journal import Trial
from tuner.search.recorded import RecordedSpace
from tuner.table.entry import Entry
from tuner.tuning.budget import PATIENCE, TimeShare
from tuner.tuning.options import Options
from tuner.tuning.progress import Result


@dataclass(frozen=True)
class Task:
    """It holds no candidates: they are many, so the process that tunes lists them."""

    problem: Problem
    count: int
    present: Entry | None
    """The table's entry for this very call."""
    earlier: Sequence[Trial]
    """The journal's trials, stale ones included."""
    starts: Sequence[Config]
    """Configs to try first, where they are candidates."""
    options: Options
    share: TimeShare
    context: Context | None = None
    serving: Config | None = None
    """For a call with no entry of its own: what another entry of its problem has it run now."""
    served_by_own_table: bool = False
    """That entry is not a shipped one, so a slower winner of a narrowed space must not hide it."""
    plain_trials: Sequence[Trial] = ()
    """For a call: the journal's trials of its bare problem, to learn from."""
    emphasis: float = 1
    """How many times over its time counts, when trials are shared out."""
    priors: Sequence[RecordedSpace] = ()
    patience: int = PATIENCE

    @property
    def key(self) -> CallKey:
        return CallKey(self.problem, self.context)


@dataclass(frozen=True)
class TaskDone:
    result: Result
    finals_seconds: float
    """The time taken after the search ended, or after its share ran out if that came first."""
