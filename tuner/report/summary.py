"""The closing summary of a tuning job."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from tuner.custom.libraries import FORMATS
from tuner.report.live import FEW_PROBLEMS, failures
from tuner.report.units import duration, energy, gain, rate
from tuner.report.verdict import trials_text
from tuner.tuning.progress import Result

_SLOWEST_LISTED = 5


def _result_lines(result: Result) -> Iterator[str]:
    yield str(result.key) + (f"  (x{result.count})" if result.count > 1 else "")
    if result.time_us is not None:
        yield f"  config   {result.config}"
        yield f"  time     {duration(result.time_us)}, {rate(result.problem, result.time_us)}"
        default = result.default_time_us
        yield "  gain     " + (
            f"{gain(default, result.time_us)} over the default, {duration(default)}"
            if default
            else "the default failed"
        )
    if fastest := result.fastest:
        yield f"  energy   {energy(result.energy_j)}"
        other = f"{duration(fastest.time_us)}, {energy(fastest.energy_j)}: {fastest.config}"
        yield "  fastest  " + ("the same config" if fastest.config == result.config else other)
    details = (failures(result.trials), f"{result.resumed} from the journal" if result.resumed else "")
    yield "  trials   " + "; ".join(filter(None, (str(sum(result.trials.values())), *details)))


def _workload_lines(results: Sequence[Result]) -> Iterator[str]:
    tuned = [(result, result.count * result.time_us) for result in results if result.time_us is not None]
    after = sum(time_us for _, time_us in tuned)
    before = sum(result.count * (result.default_time_us or 0) or time_us for result, time_us in tuned)
    if len(tuned) > 1:
        yield f"Total, weighted by count: {duration(before)} before, {duration(after)} after, {gain(before, after)}"
        for result, time_us in sorted(tuned, key=lambda pair: -pair[1])[:_SLOWEST_LISTED]:
            yield f"  {time_us / after:4.0%}  {gain(result.default_time_us, result.time_us or 1):>6}  {result.key}"
        yield ""


def summary(results: Sequence[Result], table: Path) -> str:
    """Of many problems only the longest are named: `cltune show` lists them all."""
    if len(results) <= FEW_PROBLEMS:
        lines = [line for result in results for line in (*_result_lines(result), "")]
    else:
        lines = [f"{trials_text(results)}. Each winner is in `cltune show {shlex.quote(str(table))}`.", ""]
    lines += _workload_lines(results)
    names = (getattr(result.problem, "name", "") for result in results if result.config)
    if form := next((FORMATS[name] for name in names if name in FORMATS), None):
        return "\n".join((*lines, f"The table is {table}. To use it:", f"  cltune export {table} --format {form}"))
    if any(result.config for result in results):
        objective = ", objective='energy'" * any(result.fastest for result in results)
        lines += [
            f"The table is {table}. To use it:",
            f"  from tuner import Runtime; rt = Runtime(table={str(table)!r}{objective})",
        ]
    if any(result.config and result.problem.op == "kernel" for result in results):
        lines.append("  from tuner import tuned_kernel; kernel = tuned_kernel(rt, SPEC)")
    return "\n".join(lines)
