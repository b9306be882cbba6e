"""What tuning has done for a whole model, for the terminal."""

from collections import Counter
from collections.abc import Sequence

from tuner.check.costs import StepGroup
from tuner.errors import printable
from tuner.measure.outcome import Outcome
from tuner.measure.peaks import Peaks
from tuner.report.bench import gain_text, step_label, times_text
from tuner.report.grid import aligned
from tuner.report.live import failures
from tuner.report.units import counted, duration, of_limit
from tuner.table.models import ModelTimes
from tuner.tuning.models.model_result import ModelResult
from tuner.tuning.progress import Result

FAIR_TRIALS = 12
"""With fewer, a search has seen little more than its shortlists."""
_FURTHEST = 5
_MUCH_OF_THE_TIME = 0.25


def undertried(results: Sequence[Result]) -> list[Result]:
    """The problems that got too few trials, if together they take much of the time."""

    def time_us(some: Sequence[Result]) -> float:
        return sum(result.count * (result.time_us or 0) for result in some)

    few = [result for result in results if sum(result.trials.values()) < min(FAIR_TRIALS, result.candidates)]
    return few if time_us(few) > _MUCH_OF_THE_TIME * time_us(results) else []


def budget_text(results: Sequence[Result], few: Sequence[Result]) -> str:
    return (
        f"The budget was too short for {counted(len(results), 'problem')}: "
        f"{len(few):,} got fewer than {FAIR_TRIALS} trials. To go on from here:"
    )


def trials_text(results: Sequence[Result]) -> str:
    trials = sum((Counter(result.trials) for result in results), Counter[Outcome]())
    resumed = sum(result.resumed for result in results)
    details = (failures(trials), f"{resumed:,} from the journal" if resumed else "")
    among = f" ({text})" if (text := "; ".join(filter(None, details))) else ""
    return f"Tuned {counted(len(results), 'problem')} in {counted(trials.total(), 'trial')}{among}"


def others_text(models: Sequence[ModelResult]) -> str:
    rows = [(printable(model.name), duration(model.default_time_us), gain_text(model.times)) for model in models]
    return aligned([("Model", "Defaults", "With the table"), *rows], right={1})


def _rows(groups: Sequence[StepGroup]) -> str:
    rows = [("Time", "Limit", "Of limit", "Steps", "Problem")]
    for group in groups:
        figures = (duration(group.time_us), duration(group.floor_us), of_limit(group.floor_us, group.time_us))
        rows.append((*figures, str(len(group.costs)), step_label(group.first.step)))
    return aligned(rows, right=range(4))


def model_text(model: ModelResult, times: ModelTimes, groups: Sequence[StepGroup], peaks: Peaks | None) -> str:
    """The steps' times are those of their trials."""
    order = "that lose most time against the device's limit" if peaks else "that take longest"
    furthest = sorted((group for group in groups if group.over_floor_us > 0), key=lambda group: -group.over_floor_us)
    lines = [f"The steps {order}:", _rows(furthest[:_FURTHEST]), ""] if furthest else []
    lines += [f"The whole of {printable(model.name)}:", times_text(times, peaks)]
    if model.reverted:
        lines.append("The winners of the trials did not make the model faster, so the table keeps the defaults.")
    return "\n".join(lines)
