"""A model's benchmark, for the terminal."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

from tuner.check.agreement import Limit
from tuner.check.bench import Benchmark
from tuner.check.costs import StepGroup, grouped
from tuner.check.stages import StagesRun
from tuner.errors import printable
from tuner.graph.layout import Step
from tuner.measure.peaks import Peaks
from tuner.report.grid import aligned
from tuner.report.units import counted, duration, figure, gain, of_limit, rate
from tuner.table.models import ModelTimes

_NAME, _PROBLEM = 40, 100


def step_label(step: Step) -> str:
    return printable(" + ".join((str(step.call.problem), *step.fused)), _PROBLEM)


def _rows(groups: Sequence[StepGroup], total_us: float) -> str:
    rows = [("Time", "Share", "Steps", "Rate", "Of limit", "Config", "First step", "Problem")]
    for group in groups:
        first, count = group.first, len(group.costs)
        figures = (duration(group.time_us), f"{group.time_us / total_us:.0%}", str(count))
        speeds = (rate(first.step.call.problem, group.time_us / count), of_limit(group.floor_us, group.time_us))
        rows.append((*figures, *speeds, first.source, printable(first.step.name, _NAME), step_label(first.step)))
    return aligned(rows, right=range(5))


def gain_text(times: ModelTimes) -> str:
    noise = ", which is within the noise" * times.is_within_noise
    return f"{duration(times.time_us)}, ±{times.spread:.1%}: {gain(times.default_time_us, times.time_us)}{noise}"


def peaks_text(peaks: Peaks) -> str:
    rates = (f"{figure(rate / 1e3)} GFLOP/s in {arithmetic}" for arithmetic, rate in peaks.rates.items())
    return "; ".join((*rates, f"{figure(peaks.bandwidth / 1e3)} GB/s"))


def times_text(times: ModelTimes, peaks: Peaks | None, *, has_table: bool = True) -> str:
    rows = [("With the defaults", duration(times.default_time_us))]
    rows += [("With the table", gain_text(times))] * has_table
    if peaks and (floor_us := times.floor_us):
        reached = f"{of_limit(floor_us, times.time_us)} of this speed is reached"
        rows.append(
            ("The device's limit", f"{duration(floor_us)}: {reached}{', through caches' * (floor_us > times.time_us)}")
        )
        rows.append(("Its measured peaks", peaks_text(peaks)))
    if times.reference_time_us:
        rows.append(("The reference runtime", f"{duration(times.reference_time_us)} on this computer's CPU"))
    return aligned(rows)


def benchmark_text(done: Benchmark, limit: int, *, has_table: bool) -> str:
    """`limit` is the count of rows."""
    groups, plan = grouped(done.costs, done.peaks), done.plan
    lines = [_rows(groups[:limit], sum(group.time_us for group in groups))]
    if rest := [cost.time_us for group in groups[limit:] for cost in group.costs]:
        lines.append(f"The other {len(rest)} steps take {duration(sum(rest))}.")
    sources = ", ".join(f"{count} {name}" for name, count in Counter(s.choice.source for s in plan.steps).most_common())
    lines.append(f"\n{done.device.name}: {plan.launches} launches in {len(plan.steps)} steps ({sources})")
    lines.append(times_text(done.times, done.peaks, has_table=has_table))
    if not has_table:
        lines.append("There is no table for this device. Tune with `cltune run`, and name its table with --table.")
    return "\n".join(lines)


def stages_text(ran: StagesRun, times: ModelTimes) -> str:
    found = ", ".join(f"{printable(name)}={size}" for name, size in ran.found.items())
    lines = [f"It runs in {counted(ran.stages, 'stage')}."]
    if found:
        lines[0] += f" They found {found}; the waits for those sizes are not in its time."
    if ran.hosted:
        share = ran.host_time_us / times.time_us
        lines.append(f"The host takes {duration(ran.host_time_us)}, which is {share:.0%} of its time:")
        rows = [
            (duration(x.time_us), f"+ {duration(x.copy_time_us)} of copies", printable(", ".join(x.nodes), _PROBLEM))
            for x in ran.hosted
        ]
        lines.append(aligned(rows, right=range(2)))
    return "\n".join(lines)


def verdict_text(errors: Mapping[str, float], limit: Limit) -> str:
    """The worst output's error, and how it is judged."""
    name = max(errors, key=errors.__getitem__)
    if errors[name] == math.inf:
        return f"a shape, or a value that is not finite, in the output {printable(name)}"
    return (
        f"{errors[name]:.1e} of the usual scale of {printable(name)}: its largest value without outliers and masked "
        f"parts. With {limit.reason} the limit is {limit.error:.0e}"
    )
