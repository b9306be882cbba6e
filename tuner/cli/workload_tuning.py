"""Tuning a workload, and the verdict on its models: what `run` and `build` share."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import click

from tuner.check.costs import entry_costs, grouped
from tuner.cli.advice import longer_command
from tuner.cli.options import print_json
from tuner.cli.peaks import peaks_on
from tuner.cli.remembered import own_options, record_of
from tuner.cli.tuning import run_job, tune_problems
from tuner.cli.workloads import WORKLOAD_OPTIONS, load_workload, read_samples
from tuner.errors import InputError, TooLargeError
from tuner.graph.model import Model
from tuner.measure.machines import chosen_remote
from tuner.report.verdict import FAIR_TRIALS, budget_text, model_text, others_text, undertried
from tuner.report.workload import workload_text
from tuner.runtime.models.model_plans import build_programs
from tuner.runtime.runtime import Runtime
from tuner.table.finding import records_at
from tuner.table.models import ModelRecord, ModelTimes, Tuning
from tuner.table.table import Table
from tuner.tuning.job import Job
from tuner.tuning.models.model_result import ModelResult
from tuner.tuning.options import seconds
from tuner.tuning.store import remember_models
from tuner.workloads.workload import SKIP_ADVICE, EmptyWorkloadError, Workload, is_named

_NOT_FOR_A_JOB = (*WORKLOAD_OPTIONS, "only_list", "as_json", "scheduler", "all_devices")
_MOST_LONGER = 20


def _listing(workload: Workload) -> dict[str, Any]:
    left_out = [{"type": kind, "reason": why, "nodes": nodes} for (kind, why), nodes in workload.left_out.items()]
    problems = [problem.to_json() | {"count": count} for problem, count in workload.counts.items()]
    return {"problems": problems, "left_out": left_out}


def read_to_tune(sources: Sequence[str], options: Mapping[str, Any]) -> Workload:
    reading = {name: options[name] for name in (*WORKLOAD_OPTIONS, "skip_too_large")}
    records = records_at(Path(options["table"] or "results")) if reading["dtype"] else {}
    try:
        return load_workload(sources, **reading, records=records)
    except EmptyWorkloadError as error:
        if options["as_json"]:
            print_json(_listing(error.workload))
        raise


def list_workload(workload: Workload, *, as_json: bool) -> None:
    if as_json:
        print_json(_listing(workload))
    else:
        click.echo(workload_text(workload))


@contextmanager
def _naming_too_large(workload: Workload) -> Iterator[None]:
    try:
        yield
    except TooLargeError as error:
        about = (mapping.get(error.problem) for mapping in (workload.places, workload.names))
        raise InputError(": ".join(filter(None, (*about, f"{error}. {SKIP_ADVICE}")))) from None


def _records(models: Sequence[Model], options: Mapping[str, Any]) -> list[ModelRecord]:
    given, samples = Tuning(options["dims"], options["dtype"], options["precision"]), read_samples(options["samples"])
    return [record_of(model, own_options(model, given, samples)) for model in models]


def tune_as_problems(workload: Workload, models: Sequence[Model], options: Mapping[str, Any]) -> None:
    """For a fleet, or where no model runs whole."""
    records = [*workload.records.values(), *_records(models, options)]
    with _naming_too_large(workload):
        tune_problems(workload.tasks, models=records, **{k: v for k, v in options.items() if k not in WORKLOAD_OPTIONS})


@dataclass(frozen=True)
class TunedModels:
    workload: Workload
    job: Job
    records: Sequence[ModelRecord]
    seconds: float

    @property
    def _rising(self) -> list[ModelResult]:
        return sorted(self.job.model_results, key=lambda result: result.default_time_us)

    @property
    def largest(self) -> ModelResult | None:
        return next(reversed(self._rising), None)

    def remember(self, name: str, times: ModelTimes) -> None:
        """For the model of that file name, unless two have it."""
        if len(named := [record for record in self.records if is_named(name, record.name)]) == 1:
            timed = replace(named[0], tunings=(replace(named[0].tunings[-1], times=times),))
            remember_models(self.job.table_path, self.job.device, [timed])

    def conclude(self, largest: ModelResult) -> tuple[ModelTimes, str]:
        """Has the table remember its times, and gives them with the verdict. Other models and sizes get a row each."""
        model = next(model for model in self.workload.runnable if model.name == largest.name)
        costs = entry_costs(model.schedule, Table.load(self.job.table_path))
        peaks = peaks_on(self.job.machine, self.job.index, costs)
        times = replace(largest.times, floor_us=peaks.floor_us(*(cost.work for cost in costs)) if peaks else None)
        longest = {result.name.rpartition(" with ")[0] or result.name: result for result in self._rising}
        for result in longest.values():
            self.remember(result.name, times if result is largest else result.times)
        others = [others_text(self.job.model_results)] if self.job.model_results[1:] else []
        return times, "\n\n".join((*others, model_text(largest, times, grouped(costs, peaks), peaks)))

    def budget_advice(self) -> list[str]:
        """No lines where the budget was enough."""
        if not (few := undertried(results := self.job.results)):
            return []
        new_trials = sum(sum(result.trials.values()) - result.resumed for result in results)
        wanted = sum(max(0, min(2 * FAIR_TRIALS, own.candidates) - sum(own.trials.values())) for own in results)
        longer = min(wanted / max(1, new_trials), _MOST_LONGER)
        return [budget_text(results, few), longer_command(self.seconds * max(2, longer))]


def _cache_programs(workload: Workload, job: Job, options: Mapping[str, Any], ends_at: float) -> None:
    """Those of a `Session`, in the time that is left: tuning stores no binary that is slow to get."""
    if not chosen_remote(options["remote"]) and time.monotonic() < ends_at:
        runtime = Runtime(job.table_path, device=options["device"], objective=options["objective"])
        for schedule in workload.models.values():
            build_programs(schedule, runtime.engine.fallback, seconds=ends_at - time.monotonic())


def tune_models(workload: Workload, models: Sequence[Model], options: Mapping[str, Any]) -> TunedModels:
    records, began = _records(models, options), time.monotonic()
    own = {name: value for name, value in options.items() if name not in _NOT_FOR_A_JOB}
    with _naming_too_large(workload):
        job = run_job(workload.tasks, own, [*workload.records.values(), *records], workload.runnable)
    _cache_programs(workload, job, options, began + (seconds("--time", options["time"]) or math.inf))
    return TunedModels(workload, job, records, time.monotonic() - began)
