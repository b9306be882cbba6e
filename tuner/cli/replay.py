"""`cltune replay`: the search on a recorded space."""

import json
from pathlib import Path
from statistics import fmean

import click

from tuner.search import SAMPLERS

_MILESTONES = (10, 25, 50, 100, 200, 500, 1000)


@click.command("replay", context_settings={"show_default": True})
@click.argument("path", metavar="SPACE", type=click.Path(path_type=Path))
@click.option("--trials", type=click.IntRange(min=1), default=100, metavar="N", help="Distinct configs in each run.")
@click.option("--seeds", type=click.IntRange(min=1), default=1, metavar="S", help="Runs, each with the next seed.")
@click.option("--seed", type=click.IntRange(min=0), default=0, metavar="N", help="The seed of the first run.")
@click.option("--sampler", type=click.Choice(SAMPLERS), default=SAMPLERS[0], help="Ours, or one of Optuna's.")
@click.option(
    "--parallel", type=click.IntRange(min=1), default=1, metavar="N", help="Trials under way at once, as when tuning."
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON document, with the rows of each run.")
def command(path: Path, trials: int, seeds: int, seed: int, sampler: str, parallel: int, as_json: bool) -> None:
    """Run the search on a recorded space, with no device.

    SPACE is a CSV file with a column for each parameter, time_ms and optionally status; or a Kernel Tuner cache or
    T4 results (.json). Either may be gzipped. The result is the fraction of the optimum: the best possible time over
    the best time found.

    \b
    Examples:
      cltune replay gemm.csv --trials 100 --seeds 20
      cltune replay gemm.csv --trials 100 --seeds 20 --sampler tpe
      cltune replay cache.json.gz --json
    """
    from tuner.search.recorded import read_space
    from tuner.search.replay import fraction_of_optimum, replay

    space = read_space(path)
    runs = [replay(space, trials=trials, sampler=sampler, seed=seed + i, parallel=parallel) for i in range(seeds)]
    if as_json:
        fractions = [fraction_of_optimum(space, run) for run in runs]
        document = {
            "sampler": sampler,
            "configs": len(space.candidates),
            "fraction_of_optimum": fmean(fractions),
            "runs": [
                {"seed": run.seed, "fraction_of_optimum": fraction, "rows": run.rows}
                for run, fraction in zip(runs, fractions, strict=True)
            ],
        }
        click.echo(json.dumps(document))
        return

    done = len(runs[0].rows)
    click.echo(f"{path.name}: {len(space.candidates):,} configs, of which {space.times.count(None):,} failed")
    click.echo(f"Parameters: {', '.join(dict.fromkeys(name for config in space.candidates for name in config))}")
    click.echo(f"Sampler {sampler}, " + (f"seeds {seed} to {seed + seeds - 1}" if seeds > 1 else f"seed {seed}"))
    click.echo("\nTrials  Fraction of optimum  Worst seed")
    for count in (*(milestone for milestone in _MILESTONES if milestone < done), done):
        fractions = [fraction_of_optimum(space, run, count) for run in runs]
        click.echo(f"{count:>6}  {fmean(fractions):>19.3f}  {min(fractions):>10.3f}")
