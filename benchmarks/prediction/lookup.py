"""The time of a lookup in a table of 10,000 entries, the first time and repeated. It needs no device.

    python benchmarks/prediction/lookup.py results/nvidia-h100-80gb-hbm3.json

The entries are random shapes, each with the configs of the given table's nearest entry.
"""

import statistics
import time
import timeit
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import click
from prediction import random_problems

from tuner import MatMul, Table
from tuner.table.lookup import Lookup

ENTRIES, UNSEEN = 10_000, 500


def report(label: str, table: Table, problems: Iterator[MatMul]) -> None:
    lookup, firsts = Lookup([table], table.device), []
    for problem in islice((problem for problem in problems if problem not in table.entries), UNSEEN):
        started = time.perf_counter()
        lookup.choose(problem)
        firsts.append((time.perf_counter() - started) * 1e6)
    repeated = min(timeit.repeat(lambda: lookup.choose(problem), number=100_000, repeat=5)) * 10
    slow = statistics.quantiles(firsts, n=100)[-1]
    click.echo(
        f"{label}: first: median {statistics.median(firsts):.0f} us, 99th percentile {slow:.0f} us; "
        f"repeated: {repeated:.2f} us"
    )


@click.command(help=__doc__)
@click.argument("path", type=click.Path(exists=True))
def main(path: str) -> None:
    real, problems = Table.load(path), random_problems(0, 8192, "float32", False)
    donors, table = Lookup([real], real.device), Table(real.device)
    while len(table) < ENTRIES:
        problem = next(problems)
        table.put(replace(donors.neighbours(problem, 1)[0], problem=problem))

    report(f"{ENTRIES:,} entries", table, problems)


if __name__ == "__main__":
    main()
