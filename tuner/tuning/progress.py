"""What a job tells its caller: while it runs, and at the end."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tuner.measure.outcome import Outcome
from tuner.ops.core.config import Config
from tuner.ops.core.context import CallKey, Context, call_member
from tuner.ops.core.problem import Problem
from tuner.table.entry import rounded


@dataclass(frozen=True)
class Standing:
    """A problem's search so far."""

    problem: Problem
    trials: Mapping[Outcome, int]
    planned: int
    """The most trials that there will be."""
    best_us: float | None
    seconds_left: float | None
    context: Context | None = None


@dataclass(frozen=True)
class Result:
    problem: Problem
    config: Config | None
    """None where no candidate was correct; `failure` then says what went wrong."""
    time_us: float | None
    default_time_us: float | None
    trials: Mapping[Outcome, int]
    resumed: int
    count: int = 1
    """How often the problem occurs in its workload."""
    failure: str = ""
    energy_j: float | None = None
    """Under the objective energy, where `config` is the most frugal."""
    fastest: "Result | None" = None
    """Under that objective, the winner by time."""
    context: Context | None = None
    candidates: int = 0
    """How many configs the search could have tried."""

    @property
    def key(self) -> CallKey:
        return CallKey(self.problem, self.context)

    def to_json(self) -> dict[str, Any]:
        document = self._winner() | {
            "default_time_us": self.default_time_us and rounded(self.default_time_us),
            "trials": {outcome.value: self.trials.get(outcome, 0) for outcome in Outcome},
            "resumed": self.resumed,
            "count": self.count,
        }
        return {"problem": self.problem.to_json(), **call_member(self.context), **document} | (
            {"fastest": self.fastest._winner()} if self.fastest else {}
        )

    def _winner(self) -> dict[str, Any]:
        return {
            "config": self.config and dict(self.config),
            "time_us": self.time_us and rounded(self.time_us),
            **({"energy_j": rounded(self.energy_j)} if self.energy_j else {}),
        }


class Listener:
    """Override what is of interest. All calls come from the thread that runs the job."""

    def notice(self, text: str) -> None:
        """Something that the user should know, and that does not stop the work."""

    def stage(self, text: str) -> None:
        """Work other than trials has begun."""

    def started(self, problem: Problem, number: int, total: int) -> None:
        """`number` counts from 1."""

    def progressed(self, standing: Standing) -> None:
        """After each trial."""

    def finished(self, result: Result) -> None:
        """A problem is done."""

    def assigned(self, problem: Problem, worker: str) -> None:
        """In a fleet, in place of `started`."""

    def delivered(self, result: Result, worker: str, number: int, total: int) -> None:
        """In a fleet, in place of `finished`. The numbers count the problems of all devices."""
