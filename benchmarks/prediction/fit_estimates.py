"""Fits the constants of the families' estimates to one device's measurements, and writes that device's file.

    cltune matmul --sweep --table swept.json
    python benchmarks/prediction/fit_estimates.py swept.json

The measurements are the trials in the table's journal. Without a journal they are the table's winners and runners-up,
which say less, as they are all good configs. The device need not be attached. An error is the root mean square of
log(estimate / time), as a factor, over all those measurements, so on the very times that were fitted; prediction.py
tests unseen shapes. Stale measurements and users' kernels are left out.

It fits the constants that change some measured config's estimate, by robust least squares on log times. A weak prior
keeps one that the times say little about near its value. [hardware] is never fitted: edit it in the device's file, and
later fits keep it. A fit can drive the constants that all devices share far from their meaning, such as cached data to
slower than uncached, so look at [gpu] and [loop] before taking one for the H100's file.

A new family adds a section of positive constants to the H100's file, reads it in `estimate` as
`constants(device)["section"]`, and caches nothing that depends on them.
"""

import re
import tomllib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares

from tuner import CltuneError, Config, InputError, Table
from tuner.device.capabilities import Capabilities
from tuner.export.records import read_trials
from tuner.files import replace_file
from tuner.ops.core.estimates.constants import FALLBACK, FOLDER, constants
from tuner.ops.core.family import estimate, why_illegal
from tuner.ops.core.problem import Problem
from tuner.report.grid import aligned
from tuner.search.journal import journal_beside

FIXED = "hardware"
"""The section of facts about the device."""
PER_FAMILY = 500
"""A fit uses a random sample of this many measurements, so that a much-tried family does not outweigh the rest."""
OUTLIER = 0.2
"""Log errors beyond this count linearly. A config that spills its registers is far slower than any estimate says."""
PRIOR = 0.03
"""The weight of a constant's log change, beside that of a measurement's log error, which is 1."""
MOST_CHANGE = 1000

Constant = tuple[str, str]
"""A section and a name in it."""


class Sample(NamedTuple):
    problem: Problem
    config: Config
    time_us: float


def read_samples(table: Table, journal: Path | None) -> list[Sample]:
    """Those of the bundled operators that were measured with the present code."""
    if journal:
        samples = [
            Sample(problem, trial.config, trial.measurement.time_us)
            for problem, trials in read_trials(table, journal).items()
            for trial in trials
            if trial.measurement.time_us and trial.is_current(table.device)
        ]
    else:
        current = (entry for entry in table if not entry.staleness(table.device.driver))
        samples = [
            Sample(e.problem, measured.config, measured.time_us) for e in current for measured in (e, *e.runners_up)
        ]
    return [sample for sample in samples if not why_illegal(sample.config, sample.problem, table.device)]


def by_family(samples: Sequence[Sample]) -> dict[str, list[Sample]]:
    families = defaultdict(list)
    for sample in samples:
        families[f"{sample.problem.op} {sample.config.family}"].append(sample)
    return dict(sorted(families.items()))


def log_errors(samples: Sequence[Sample], device: Capabilities) -> NDArray[np.float64]:
    return np.log([estimate(sample.config, sample.problem, device) / sample.time_us for sample in samples])


def error_factor(samples: Sequence[Sample], device: Capabilities) -> float:
    return float(np.exp(np.sqrt(np.mean(log_errors(samples, device) ** 2))))


def values_of(device: Capabilities) -> dict[Constant, float]:
    return {(section, name): value for section, own in constants(device).items() for name, value in vars(own).items()}


def set_values(device: Capabilities, values: Mapping[Constant, float]) -> None:
    for (section, name), value in values.items():
        setattr(constants(device)[section], name, value)


def constants_behind(samples: Sequence[Sample], device: Capabilities) -> dict[Constant, float]:
    """The constants that change some sample's estimate, with their values. So no family has to list its own."""
    before, found = log_errors(samples, device), {}
    for constant, value in values_of(device).items():
        if constant[0] != FIXED:
            set_values(device, {constant: 2 * value})
            if (log_errors(samples, device) != before).any():
                found[constant] = value
            set_values(device, {constant: value})
    return found


def fit(samples: Sequence[Sample], device: Capabilities) -> dict[Constant, float]:
    """Sets the device's constants for this process, and returns those that it fitted.

    It fits their logarithms, which keeps them positive. One that the samples say little about stays near its value.
    """
    rng = np.random.default_rng(0)
    drawn = [own[at] for own in by_family(samples).values() for at in rng.permutation(len(own))[:PER_FAMILY]]
    start = constants_behind(drawn, device)
    if not start:
        raise InputError("the estimates of these measurements depend on no constant")

    def changed(logs: NDArray[np.float64]) -> dict[Constant, float]:
        return {
            constant: value * float(np.exp(log)) for (constant, value), log in zip(start.items(), logs, strict=True)
        }

    def residuals(logs: NDArray[np.float64]) -> NDArray[np.float64]:
        set_values(device, changed(logs))
        return np.concatenate([log_errors(drawn, device), PRIOR * logs])

    bounds = (-np.log(MOST_CHANGE), np.log(MOST_CHANGE))
    best = least_squares(residuals, np.zeros(len(start)), bounds=bounds, loss="soft_l1", f_scale=OUTLIER, ftol=1e-4)
    fitted = {constant: float(f"{value:.4g}") for constant, value in changed(best.x).items()}
    set_values(device, fitted)
    return fitted


def file_text(values: Mapping[Constant, float], origin: str) -> str:
    """The fallback's file with these values and no others. Its comments on them stay, and its first paragraph goes."""
    template = (FOLDER / FALLBACK).read_text(encoding="utf-8")
    lines, section = [f"# {line}" for line in origin.splitlines()], ""
    for line in template.partition("\n\n")[2].splitlines():
        if heading := re.match(r"\[(\w+)\]", line):
            section = heading[1]
            lines += ["", line] if any(section == part for part, _ in values) else []
        elif setting := re.fullmatch(r"(\w+) = \S+(.*)", line):
            name, comment = setting.groups()
            lines += [f"{name} = {values[section, name]!r}{comment}"] if (section, name) in values else []
        elif line.startswith("#") and not section:
            lines += ["", line]
    return "\n".join(lines) + "\n"


def refit(path: Path, journal: Path | None, output: Path | None) -> str:
    """Writes the file and returns the report."""
    table = Table.load(path)
    if not table.described:
        raise InputError(f"{path} does not describe its device; tune a problem into it on that device first")
    journal = journal or (journal_beside(path) if journal_beside(path).exists() else None)
    device, samples = table.device, read_samples(table, journal)
    if not samples:
        raise InputError(f"{journal or path} has no time of a bundled operator that was measured with this code")
    groups = by_family(samples) | {"all": samples}
    before = {name: error_factor(own, device) for name, own in groups.items()}
    fitted = fit(samples, device)
    after = {name: error_factor(own, device) for name, own in groups.items()}

    own_file = Path(str(FOLDER / f"{device.slug}.toml"))
    earlier = tomllib.loads(own_file.read_text(encoding="utf-8")) if own_file.exists() else {}
    kept = {(section, name): value for section, own in earlier.items() for name, value in own.items()}
    source = f"{len(samples):,} {'trials' if journal else 'winners and runners-up'}"
    origin = (
        f"Written by `benchmarks/prediction/fit_estimates.py` for {device.name!r}, driver {device.driver!r}.\n"
        f"It fitted {len(fitted)} constants to {source}, whose error went from {before['all']:.2f}x "
        f"to {after['all']:.2f}x."
    )
    if unfitted := [".".join(constant) for constant in kept if constant not in fitted]:
        origin += f"\nKept from the earlier file: {', '.join(unfitted)}."
    output = output or own_file
    replace_file(output, file_text(kept | fitted, origin).encode())

    rows = [(name, f"{len(own):,}", f"{before[name]:.2f}x", f"{after[name]:.2f}x") for name, own in groups.items()]
    return (
        f"{aligned([('Family', 'Times', 'Error before', 'After'), *rows], right={1, 2, 3})}\n\n"
        f"Fitted {len(fitted)} constants to {source}, and wrote {output}."
    )


@click.command(help=__doc__)
@click.argument("table", type=click.Path(path_type=Path))
@click.option("--journal", type=click.Path(path_type=Path), help="By default the one beside the table, if it exists.")
@click.option("--output", "-o", type=click.Path(path_type=Path), help="In place of configs/estimates/DEVICE.toml.")
def main(table: Path, journal: Path | None, output: Path | None) -> None:
    try:
        click.echo(refit(table, journal, output))
    except (CltuneError, OSError) as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()
