"""`cltune matmul`."""

from typing import Any

import click

from tuner.cli.options import tuning_options
from tuner.cli.problems import OPERATORS
from tuner.cli.tuning import tune_problems


@click.command("matmul")
@OPERATORS["matmul"].options
@click.option("--sweep", is_flag=True, help="Tune a spread of shapes, from which the runtime predicts for any other.")
@tuning_options
def command(sweep: bool, **given: Any) -> None:
    """Tune matrix products.

    \b
    Examples:
      cltune matmul --shape 1024x1024x1024
      cltune matmul --shape 384x384x64x96 --adj-rhs --dtype fp16 --time 2m
      cltune matmul --sweep --all-layouts
    """
    if sweep:
        from tuner.device.discovery import all_devices, choose_device, describe
        from tuner.workloads.sweep import sweep_shapes

        shapes = sweep_shapes(describe(all_devices()[choose_device(given["device"])]))
        given["shape"] += tuple("x".join(map(str, shape)) for shape in shapes)
    tune_problems(OPERATORS["matmul"].take(given), **given)
