"""The report's charts, as the JSON that plotly.js draws."""

import html
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from tuner.ops.core.config import Config, Setting, spell
from tuner.ops.core.problem import Problem
from tuner.report.analysis import Times, best_by_pair
from tuner.report.units import duration, energy, gain
from tuner.search.journal import Trial
from tuner.table.entry import Entry

Chart = dict[str, Any]

TUNED, DEFAULT, _INK = "#1f6fb2", "#a9b1ba", "#30363d"
COLOURS = (TUNED, "#e08214", "#2a9d6f", "#9467bd", "#c94f6d", "#8c6d31", "#17a2b8")
LOG = {"type": "log", "dtick": "D2", "tickformat": ",~r"}


def text(*lines: object) -> str:
    """Plotly reads tags in its labels."""
    return "<br>".join(html.escape(str(own), quote=False) for own in lines)


def axis(title: str, **more: object) -> dict[str, Any]:
    return {"title": {"text": text(title)}, "automargin": True, "gridcolor": "#e8ebee", "zeroline": False, **more}


def chart(traces: Sequence[Mapping[str, Any]], x: Mapping[str, Any], y: Mapping[str, Any], height: int = 320) -> Chart:
    layout = {
        "xaxis": x,
        "yaxis": y,
        "height": height,
        "margin": {"l": 10, "r": 10, "t": 10, "b": 10},
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": _INK},
        "legend": {"orientation": "h", "y": 1, "yanchor": "bottom"},
    }
    return {"data": [{"hoverinfo": "text", **trace} for trace in traces], "layout": layout}


def points(name: str, colour: str, placed: Sequence[tuple[float, float, str]]) -> dict[str, Any]:
    x, y, labels = zip(*placed, strict=True)
    marker = {"color": colour, "size": 7}
    return {"name": text(name), "x": x, "y": y, "hovertext": labels, "mode": "markers", "marker": marker}


def line(name: str, x: Sequence[float], y: Sequence[float], **style: str) -> dict[str, Any]:
    stroke = {"color": _INK, "width": 1.5, **style}
    return {"name": text(name), "x": x, "y": y, "mode": "lines", "line": stroke, "hoverinfo": "skip"}


def gains(entries: Sequence[Entry], labels: Mapping[Problem, str]) -> Chart | None:
    compared = [entry for entry in entries if entry.default_time_us]
    if not compared:
        return None
    rows = list(range(len(compared)))
    bars = {
        "type": "bar",
        "orientation": "h",
        "y": rows,
        "x": [(entry.default_time_us or 0) / entry.time_us for entry in compared],
        "text": [gain(entry.default_time_us, entry.time_us) for entry in compared],
        "hovertext": [text(e.problem, f"{duration(e.default_time_us)} to {duration(e.time_us)}") for e in compared],
        "marker": {"color": TUNED},
        "textangle": 0,
    }
    ticks = [text(labels[entry.problem][:48]) for entry in compared]
    down = axis("", tickvals=rows, ticktext=ticks, autorange="reversed", showgrid=False, ticksuffix=" ")
    return chart([bars], axis("default time / tuned time"), down, max(320, 60 + 20 * len(rows)))


def progress(trials: Sequence[Trial]) -> Chart | None:
    timed = [(at, t.measurement.time_us, t.config) for at, t in enumerate(trials, start=1) if t.measurement.time_us]
    if not timed:
        return None
    families = dict.fromkeys(config.family for _, _, config in timed)
    traces = [
        points(family, colour, [(at, us, text(c, duration(us))) for at, us, c in timed if c.family == family])
        for family, colour in zip(families, itertools.cycle(COLOURS))
    ]
    best = list(itertools.accumulate((time_us for _, time_us, _ in timed), min))
    traces.append(line("best so far", [*(at for at, _, _ in timed), len(trials)], [*best, best[-1]], shape="hv"))
    return chart(traces, axis("trial", tickformat="d"), axis("time, us", **LOG))


def time_against_energy(trials: Sequence[Trial], entry: Entry | None) -> Chart | None:
    """The trials that the latest sensor metered, and the entry's two winners as the finals measured them."""
    metered = [(t.config, t.measurement.time_us or 0, t.measurement.energy) for t in trials if t.measurement.energy]
    if not metered:
        return None

    def point(config: Config, time_us: float, joules: float) -> tuple[float, float, str]:
        return time_us, 1e3 * joules, text(config, f"{duration(time_us)}, {energy(joules)}")

    sensor = metered[-1][2].sensor
    traces = [points("trials", DEFAULT, [point(c, us, e.joules) for c, us, e in metered if e.sensor == sensor])]
    winners = {"fastest": entry, "most frugal": entry and entry.frugal}
    for (name, winner), colour in zip(winners.items(), COLOURS, strict=False):
        if winner and winner.energy_j and winner.sensor == sensor:
            traces.append(points(name, colour, [point(winner.config, winner.time_us, winner.energy_j)]))
    return chart(traces, axis("time, us"), axis("energy of a run, mJ"))


def parameters(shares: Mapping[str, float]) -> Chart | None:
    if not shares:
        return None
    bars: Chart = {"type": "bar", "orientation": "h", "y": list(map(text, shares)), "x": list(shares.values())}
    bars |= {"marker": {"color": TUNED}, "hoverinfo": "x"}
    across = axis("share of the variance in log time", tickformat=".0%", range=[0, 1])
    return chart([bars], across, axis("", type="category", autorange="reversed", ticksuffix=" "))


def heat_map(times: Times, names: Sequence[str]) -> Chart | None:
    """Over the first two of `names`."""
    if len(names) < 2:
        return None

    def ordered(values: set[Setting]) -> list[Setting]:
        return sorted(values, key=lambda value: (isinstance(value, str), value))

    best, fastest = best_by_pair(times, names[0], names[1]), min(times.values())
    columns, rows = (ordered({pair[axis] for pair in best}) for axis in (0, 1))
    cells = [[best.get((column, row)) for column in columns] for row in rows]
    trace = {
        "type": "heatmap",
        "x": [text(spell(value)) for value in columns],
        "y": [text(spell(value)) for value in rows],
        "z": [[cell and math.log2(cell / fastest) for cell in row] for row in cells],
        "text": [[duration(cell) if cell else "" for cell in row] for row in cells],
        "texttemplate": "%{text}",
        "colorscale": [[0, TUNED], [1, "#eaf1f8"]],
        "showscale": False,
        "hoverongaps": False,
        "xgap": 2,
        "ygap": 2,
    }
    across, down = (axis(name, type="category", showgrid=False) for name in names[:2])
    return chart([trace], across, down)
