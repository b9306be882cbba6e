"""Recomputes a table's predictors after a change to the estimates. It needs no device.

    python benchmarks/prediction/retrain.py results/nvidia-h100-80gb-hbm3.json benchmarks/measured/h100-sweep.sqlite.xz

JOURNAL is compressed with xz. Its stale trials count too, so record it anew once a kernel's speed has changed much.
"""

import lzma
import tempfile
from pathlib import Path

import click

from tuner import Table
from tuner.ops.core.family import why_illegal
from tuner.search.journal import Journal
from tuner.table.prediction.from_trials import train

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command(help=__doc__)
@click.argument("path", metavar="TABLE", type=FILE)
@click.argument("journal", type=FILE)
def main(path: Path, journal: Path) -> None:
    table = Table.load(path)
    with tempfile.TemporaryDirectory() as scratch:
        (unpacked := Path(scratch, "journal.sqlite")).write_bytes(lzma.decompress(journal.read_bytes()))
        with Journal(unpacked) as opened:
            [calls] = opened.times_by_device()
    for category in table.predictors:
        times = {
            key.problem: {c: us for c, us in own.items() if us and not why_illegal(c, key.problem, table.device)}
            for key, own in calls.items()
            if key.problem.category == category and not key.context
        }
        if not (predictor := train({problem: own for problem, own in times.items() if own}, table.device)):
            raise click.ClickException(f"the journal has too few trials for {category}")
        table.predictors[category] = predictor
        click.echo(f"{predictor.trials:,} trials, for the dtype and layout of {predictor.problem}")
    table.save(path)


if __name__ == "__main__":
    main()
