"""How well a swept table serves shapes that it never saw.

    cltune matmul --sweep --table swept.json
    python benchmarks/prediction/prediction.py swept.json
    python benchmarks/prediction/prediction.py swept.json --workload bert-base --workload benchmarks/shapes/other.csv

Random shapes, or the workloads' products, are tuned. Then the tuned config, the table's prediction, the nearest entry's
config and the default are verified and timed in turns. A speed is the default's time over
that of the one named.
"""

import os
import statistics
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import click
import numpy as np

from tuner import MatMul, Table, tune
from tuner.device.discovery import choose_device
from tuner.measure.limits import Limits
from tuner.measure.pool import Pool
from tuner.ops.core.family import default_config, make_plan, why_illegal
from tuner.table.lookup import Lookup
from tuner.tuning.problem_run import case_store
from tuner.tuning.progress import Listener
from tuner.workloads import read_workloads

COLUMNS = ("tuned", "predicted", "nearest")


def random_problems(seed: int, largest: int, dtype: str, adj_rhs: bool) -> Iterator[MatMul]:
    """Sizes are even in log space. Half of the shapes have multiples of 8, and the others any size."""
    rng = np.random.default_rng(seed)
    while True:
        step = int(rng.choice((1, 8)))
        m, n, k = (step * round(size / step) for size in 2 ** rng.uniform(5, np.log2(largest), 3))
        yield MatMul(m, n, k, dtype=dtype, adj_rhs=adj_rhs)


def real_problems(workloads: Sequence[str], largest: int, dtype: str, adj_rhs: bool) -> list[MatMul]:
    products = (count for count in read_workloads(workloads).counts if isinstance(count, MatMul))
    small = (product for product in products if max(product.m, product.n, product.k) <= largest)
    return list(dict.fromkeys(MatMul(p.m, p.n, p.k, batch=p.batch, dtype=dtype, adj_rhs=adj_rhs) for p in small))


@click.command(help=__doc__)
@click.argument("swept", type=click.Path(exists=True, path_type=Path))
@click.option("--device")
@click.option("--workload", "workloads", multiple=True, help="Its products of up to --largest, in the swept layout.")
@click.option("--shapes", default=30, show_default=True)
@click.option("--largest", default=4096, show_default=True, help="The largest size.")
@click.option("--trials", default=100, show_default=True, help="For tuning each shape. With 0, the default stands in.")
@click.option("--dtype", default="float32", show_default=True)
@click.option("--adj-rhs", is_flag=True)
@click.option("--const-rhs", is_flag=True)
@click.option("--seed", default=0, show_default=True)
@click.option("--tuned", type=click.Path(path_type=Path), help="Keeps the shapes' own table, so that a rerun resumes.")
def main(
    swept: Path,
    device: str | None,
    workloads: Sequence[str],
    shapes: int,
    largest: int,
    trials: int,
    dtype: str,
    adj_rhs: bool,
    const_rhs: bool,
    seed: int,
    tuned: Path | None,
) -> None:
    table = Table.load(swept)
    drawn = (
        real_problems(workloads, largest, dtype, adj_rhs)
        if workloads
        else random_problems(seed, largest, dtype, adj_rhs)
    )
    marked = (replace(shape, const_rhs=const_rhs) for shape in drawn)
    unseen = (shape for shape in marked if shape not in table.entries)
    problems, lookup = list(islice(unseen, shapes)), Lookup([table], table.device)
    os.environ["CLTUNE_SHIPPED"] = "0"
    with tempfile.TemporaryDirectory() as scratch:
        options: dict[str, Any] = {"device": device, "trials": trials, "table": tuned or Path(scratch, "t.json")}
        winners = {
            result.problem: result.config
            for result in (tune(problems, listener=Listener(), **options) if trials else ())
        }

    click.echo(f"{'on ' + table.device.name:42}{'default, us':>12}" + "".join(f"{name:>11}" for name in COLUMNS))
    rows, races = [], []
    with Pool(choose_device(device), table.device) as pool:
        for problem in problems:
            default = default_config(problem, table.device)
            near = (entry.config for entry in lookup.neighbours(problem, len(table)))
            nearest = next((config for config in near if not why_illegal(config, problem, table.device)), default)
            configs = (winners.get(problem) or default, lookup.choose(problem).config, nearest, default)
            plans = {config: make_plan(config, problem.dense_call(), table.device) for config in configs}
            cases = case_store(problem, pool, seed)
            races.append((configs, plans, cases, pool.start_race(cases, list(plans.values()), Limits(timeout=120))))
        for problem, (configs, plans, cases, race) in zip(problems, races, strict=True):
            timings = pool.awaited(race)
            cases.close()
            if timings is None:
                raise click.ClickException(f"a config failed on {problem}")
            times = [dict(zip(plans, timings, strict=True))[config].time_us for config in configs]
            rows.append([times[-1] / time for time in times[:-1]])
            click.echo(f"{problem!s:44}{times[-1]:10.1f}" + "".join(f"{speed:11.2f}" for speed in rows[-1]))
    for label, summary in (("geometric mean", statistics.geometric_mean), ("lowest", min)):
        click.echo(f"{label:54}" + "".join(f"{summary(column):11.3f}" for column in zip(*rows, strict=True)))


if __name__ == "__main__":
    main()
