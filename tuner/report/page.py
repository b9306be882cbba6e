"""A table and its trials as one HTML file that needs no network."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from statistics import fmean
from typing import Any

import jinja2
from plotly.offline import get_plotlyjs  # type: ignore[import-untyped]

from tuner.check.costs import StepGroup, entry_costs, grouped, schedule_by
from tuner.files import package_text
from tuner.measure.peaks import Peaks, Timed
from tuner.measure.work import work_of
from tuner.ops.core.problem import Problem
from tuner.report import charts, units
from tuner.report.analysis import failures_by_kind, importances, leading_family, spread_of, times_of
from tuner.report.bench import peaks_text
from tuner.report.roofline import Product, roofline
from tuner.search.journal import Trial
from tuner.table.entry import Entry
from tuner.table.models import Tuning
from tuner.table.table import Table
from tuner.workloads import Workload
from tuner.workloads.workload import is_named

PeakSource = Callable[[Sequence[Timed]], Peaks | None]

LIMITS = {"bars": 20, "searches": 200, "messages": 50, "configs": 10, "nodes": 10, "steps": 200}
LIMITS |= {"first_steps": 8, "models": 20}
"""Past these a page grows too large to open or to read. The page says where it has left something out."""


def _search(label: str, trials: Sequence[Trial], entry: Entry | None, *, metered: bool) -> dict[str, Any]:
    times = leading_family(times_of(trials))
    shares = importances(times)
    basis = f"; parameters are judged on the {len(times)} timed ones of {next(iter(times)).family}" if times else ""
    drawn = {
        "progress": charts.progress(trials),
        "parameters": charts.parameters(shares),
        "heat": charts.heat_map(times, list(shares)),
        **({"energy": charts.time_against_energy(trials, entry)} if metered else {}),
    }
    return {"label": label, "note": f"{units.counted(len(trials), 'trial')}{basis}.", "charts": drawn}


@dataclass(frozen=True)
class _Steps:
    """Of a model at one size."""

    name: str
    groups: list[StepGroup]
    untuned: int

    @property
    def time_us(self) -> float:
        return sum(group.time_us for group in self.groups)


def _headlines(table: Table, workload: Workload | None) -> list[tuple[str, Tuning]]:
    """The timed tunings of the workload's models, or of all, the latest first."""
    names = [path.name for path in workload.models] if workload else []
    return [
        (record.name, tuning)
        for record in table.models.values()
        if not workload or any(is_named(name, record.name) for name in names)
        for tuning in reversed(record.tunings)
        if tuning.times
    ]


def _product_of_entry(entry: Entry, count: int) -> Product:
    return Product(str(entry.key), work_of(entry.key.call, entry.config), entry.time_us, entry.default_time_us, count)


def _product_of_steps(group: StepGroup) -> Product:
    first = group.first
    return Product(str(first.step.call.problem), first.work, first.time_us, first.default_time_us, len(group.costs))


def report_page(
    table: Table,
    trials: Mapping[Problem, Sequence[Trial]],
    workload: Workload | None = None,
    missing: str = "",
    peaks_for: PeakSource = lambda _: None,
) -> str:
    """With a workload, the page shows its problems, names and counts. `missing` says why there are no trials."""
    counts: Mapping[Problem, int] = workload.counts if workload else dict.fromkeys(table.entries, 1)
    names = workload.names if workload else {}
    entries = sorted(
        (e for e in table.one_for_each_problem() if e.problem in counts), key=lambda e: -counts[e.problem] * e.time_us
    )
    untuned = [problem for problem in counts if problem not in table.entries]
    searched = {
        problem: trials[problem] for problem in (*(entry.problem for entry in entries), *untuned) if problem in trials
    }
    metered = any(trial.measurement.energy for listed in searched.values() for trial in listed)
    titles = {problem: f"{names[problem]}: {problem}" if problem in names else str(problem) for problem in searched}
    searches = [
        _search(titles[problem], searched[problem], table.entries.get(problem), metered=metered)
        for problem in list(searched)[: LIMITS["searches"]]
    ]
    scatter = {entry.problem: spread_of(entry.config, trials.get(entry.problem, ())) for entry in entries}
    spreads = [(spread, counts[e.problem] * e.time_us) for e in entries if (spread := scatter[e.problem]) is not None]
    labels = {problem: names.get(problem) or str(problem) for problem in counts}
    products = [_product_of_entry(entry, counts[entry.problem]) for entry in entries if entry.problem.op != "kernel"]
    models_run = (workload.models if workload else {}).items()
    schedules = {path: schedule_by(table, schedule) for path, schedule in models_run}
    costs = {path: entry_costs(schedule, table) for path, schedule in schedules.items()}
    timed: list[Timed] = [*products, *chain(*costs.values())]
    peaks = peaks_for(timed) if timed else None
    models = [
        _Steps(path.name, grouped(own, peaks), len(schedules[path].steps) - len(own)) for path, own in costs.items()
    ]
    models.sort(key=lambda model: -model.time_us)
    products = list(map(_product_of_steps, models[0].groups)) if models else products
    overview = {"gains": charts.gains(entries[: LIMITS["bars"]], labels), "roofline": roofline(products, peaks)}

    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    template = package_text("tuner.report", "page.html.jinja")
    return environment.from_string(template).render(
        device=table.device,
        entries=entries,
        untuned=untuned,
        left_out=sorted(workload.left_out.items(), key=lambda item: -len(item[1])) if workload else [],
        headlines=_headlines(table, workload),
        models=models,
        notices=workload.notices if workload else [],
        scatter=scatter,
        mean_scatter=fmean(*zip(*spreads, strict=True)) if spreads else None,
        counts=counts,
        names=names,
        weighted=workload is not None,
        before=sum(counts[entry.problem] * (entry.default_time_us or entry.time_us) for entry in entries),
        after=sum(counts[entry.problem] * entry.time_us for entry in entries),
        peaks=peaks and peaks_text(peaks),
        overview=overview,
        searches=searches,
        metered=metered,
        searched=len(searched),
        trial_count=sum(map(len, searched.values())),
        failures=failures_by_kind(searched),
        missing=missing or ("" if searched else "The journal has no trials of these problems on this device."),
        limits=LIMITS,
        units=units,
        plotly=get_plotlyjs(),
    )
