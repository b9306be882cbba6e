"""`cltune matmul`, which has `--sweep` beside what its declaration gives it."""

from typing import Any

import click

from tuner.cli.options import tuning_options
from tuner.cli.problems import take_problems
from tuner.cli.tuning import as_operator_command, tune_problems


@as_operator_command("matmul")
@click.option("--sweep", is_flag=True, help="Tune a spread of shapes, from which the runtime predicts for any other.")
@click.option(
    "--sweep-shapes",
    "count",
    type=click.IntRange(1, 10_000),
    metavar="N",
    help="A sweep of this many shapes. Default: 96 on a GPU, 32 on a CPU.",
)
@tuning_options
def command(sweep: bool, count: int | None = None, **given: Any) -> None:
    if sweep or count is not None:
        from tuner.measure.machines import open_machine
        from tuner.workloads.sweep import sweep_shapes

        machine = open_machine(given["remote"], given["agent"])
        shapes = sweep_shapes(machine.describe(machine.choose(given["device"])), count)
        given["shape"] += tuple("x".join(map(str, shape)) for shape in shapes)
    tune_problems(take_problems("matmul", given), **given)
