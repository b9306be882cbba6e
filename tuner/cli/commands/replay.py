"""`cltune replay`: the search on a recorded space."""

import json
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

import click

from tuner.cli.options import PATH, prior_option
from tuner.search import SAMPLERS
from tuner.table import OBJECTIVES

if TYPE_CHECKING:
    from tuner.search.recorded import RecordedSpace
    from tuner.search.replay import Run

_MILESTONES = (10, 25, 50, 100, 200, 500, 1000)


@click.command("replay", context_settings={"show_default": True})
@click.argument("path", metavar="SPACE", type=PATH)
@click.option("--trials", type=click.IntRange(min=1), default=100, metavar="N", help="Distinct configs in each run.")
@click.option("--seeds", type=click.IntRange(min=1), default=1, metavar="S", help="Runs, each with the next seed.")
@click.option("--seed", type=click.IntRange(min=0), default=0, metavar="N", help="The seed of the first run.")
@click.option("--sampler", type=click.Choice(SAMPLERS), default=SAMPLERS[0], help="Ours, or one of Optuna's.")
@click.option(
    "--parallel", type=click.IntRange(min=1), default=1, metavar="N", help="Trials under way at once, as when tuning."
)
@click.option("--objective", type=click.Choice(OBJECTIVES, False), help="Default: what the file declares, else time.")
@prior_option
@click.option("--json", "as_json", is_flag=True, help="Print one JSON document, with the rows of each run.")
def command(
    path: Path,
    trials: int,
    seeds: int,
    seed: int,
    sampler: str,
    parallel: int,
    objective: str | None,
    prior: tuple[Path, ...],
    as_json: bool,
) -> None:
    """Run the search on a recorded space, with no device.

    SPACE is a CSV file with a column for each parameter, time_ms and optionally status; or a Kernel Tuner cache or
    T4 results (.json). Either may be gzipped. The result is the fraction of the optimum: the best possible time over
    the best time found. Each problem of a T4 file is replayed on its own.

    \b
    Examples:
      cltune replay gemm.csv --trials 100 --seeds 20
      cltune replay gemm.csv --trials 100 --seeds 20 --sampler tpe
      cltune replay gemm.csv --trials 25 --prior gemm-of-another-gpu.csv
      cltune replay cache.json.gz --json
    """
    from tuner.search.recorded import read_spaces
    from tuner.search.replay import replay
    from tuner.tuning.priors import PriorFiles

    documents, files = [], PriorFiles(prior)
    for number, space in enumerate(read_spaces(path, objective)):
        run = partial(replay, space, trials=trials, sampler=sampler, parallel=parallel, priors=files.for_space(space))
        runs = [run(seed=seed + offset) for offset in range(seeds)]
        if as_json:
            documents.append(_document(space, runs, sampler))
        else:
            click.echo("\n" * bool(number) + _text(path, space, runs, sampler))
    if len(documents) > 1:
        mean = fmean(document["fraction_of_optimum"] for document in documents)
        documents = [{"sampler": sampler, "fraction_of_optimum": mean, "problems": documents}]
    if as_json:
        click.echo(json.dumps(documents[0]))


def _document(space: "RecordedSpace", runs: list["Run"], sampler: str) -> dict[str, Any]:
    from tuner.search.replay import fraction_of_optimum

    fractions = [fraction_of_optimum(space, run) for run in runs]
    return {
        **({"problem": json.loads(space.problem)} if space.problem else {}),
        "sampler": sampler,
        "objective": space.objective,
        "configs": len(space.candidates),
        "fraction_of_optimum": fmean(fractions),
        "runs": [
            {"seed": run.seed, "fraction_of_optimum": fraction, "rows": run.rows}
            for run, fraction in zip(runs, fractions, strict=True)
        ],
    }


def _text(path: Path, space: "RecordedSpace", runs: list["Run"], sampler: str) -> str:
    from tuner.search.replay import fraction_of_optimum

    done, seeds = len(runs[0].rows), f"seeds {runs[0].seed} to {runs[-1].seed}" if runs[1:] else f"seed {runs[0].seed}"
    lines = [
        f"{path.name}: {len(space.candidates):,} configs, of which {space.times.count(None):,} failed",
        *([f"Problem: {space.problem}"] if space.problem else []),
        *([f"Objective: {space.objective}"] if space.objective != "time" else []),
        f"Parameters: {', '.join(dict.fromkeys(name for config in space.candidates for name in config))}",
        f"Sampler {sampler}, {seeds}",
        "\nTrials  Fraction of optimum  Worst seed",
    ]
    for count in (*(milestone for milestone in _MILESTONES if milestone < done), done):
        fractions = [fraction_of_optimum(space, run, count) for run in runs]
        lines.append(f"{count:>6}  {fmean(fractions):>19.3f}  {min(fractions):>10.3f}")
    return "\n".join(lines)
