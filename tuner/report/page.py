"""A table and its trials as one HTML file that needs no network."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import jinja2
from plotly.offline import get_plotlyjs  # type: ignore[import-untyped]

from tuner.files import package_text
from tuner.graph.layout import Schedule, Step
from tuner.ops.core.context import CallKey, context_of
from tuner.ops.core.problem import Problem
from tuner.report import charts, units
from tuner.report.analysis import failures_by_kind, importances, leading_family, spread_of, times_of
from tuner.search.journal import Trial
from tuner.table.entry import Entry
from tuner.table.table import Table
from tuner.workloads import Workload

LIMITS = {"bars": 40, "searches": 200, "messages": 50, "configs": 10, "nodes": 10, "steps": 2000}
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
    return {"label": label, "note": f"{len(trials)} trials{basis}.", "charts": drawn}


def _steps(schedule: Schedule, table: Table) -> list[tuple[Step, Entry | None]]:
    return [
        (step, table.get(CallKey(step.call.problem, context_of(step.call))) or table.entries.get(step.call.problem))
        for step in schedule.steps
    ]


def report_page(
    table: Table, trials: Mapping[Problem, Sequence[Trial]], workload: Workload | None = None, missing: str = ""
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
    overview = {"gains": charts.gains(entries[: LIMITS["bars"]], labels), "roofline": charts.roofline(entries)}

    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    template = package_text("tuner.report", "page.html.jinja")
    return environment.from_string(template).render(
        device=table.device,
        entries=entries,
        untuned=untuned,
        left_out=sorted(workload.left_out.items(), key=lambda item: -len(item[1])) if workload else [],
        models={path.name: _steps(model, table) for path, model in workload.models.items()} if workload else {},
        notices=workload.notices if workload else [],
        scatter=scatter,
        mean_scatter=fmean(*zip(*spreads, strict=True)) if spreads else None,
        counts=counts,
        names=names,
        weighted=workload is not None,
        before=sum(counts[entry.problem] * (entry.default_time_us or entry.time_us) for entry in entries),
        after=sum(counts[entry.problem] * entry.time_us for entry in entries),
        ceilings=charts.ceilings(entries),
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
