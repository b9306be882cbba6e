import math
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

from tuner.cli.models import OpenedModel, open_model
from tuner.cli.options import PATH, device_option, json_option, print_json, remote_options
from tuner.cli.workloads import workload_options
from tuner.errors import InputError, TuningError, printable

_TOLERANCES = {"float32": 1e-3, "float16": 5e-2, "bfloat16": 1e-1}
"""Of the largest output, by the coarsest type in the model. In float16 PyTorch's own ResNet-50 may be off by 3e-2."""
_QUANTIZED_TOLERANCE = 1e-1
"""A value that rounds to the other integer changes all that follows it."""


def _expected(opened: OpenedModel, inputs: dict[str, Any]) -> dict[str, Any] | None:
    from tuner.graph.onnx_import.samples import runtime_session

    if find_spec("onnxruntime") is None:
        click.echo("The result is not compared, because onnxruntime is not installed.", err=True)
        return None
    try:
        return dict(zip(opened.model.outputs, runtime_session(opened.model).run(None, inputs), strict=True))
    except Exception as error:  # ONNX Runtime's errors have no common base
        click.echo(f"The result is not compared, because ONNX Runtime fails: {printable(error, 300)}", err=True)
        return None


def _tolerance(opened: OpenedModel) -> float:
    from tuner.ops.dtypes import EIGHT_BIT

    dtypes = {view.dtype for step in opened.schedule.steps for view in step.call.tensors.values()}
    return max(_QUANTIZED_TOLERANCE if each in EIGHT_BIT else _TOLERANCES.get(each, 1e-3) for each in dtypes)


@click.command("bench")
@click.argument("path", metavar="MODEL", type=PATH)
@click.option("--table", type=PATH, metavar="FILE", help="Or a directory of tables; also CLTUNE_TABLE.")
@workload_options
@device_option
@remote_options
@click.option("--top", type=click.IntRange(1), default=10, metavar="N", help="Problems to list. Default: 10.")
@json_option
def command(
    path: Path,
    table: Path | None,
    device: str | None,
    remote: str | None,
    agent: Path | None,
    top: int,
    as_json: bool,
    **reading: Any,
) -> None:
    """Run an ONNX model with the table and with the defaults, and list its steps by time.

    The result is compared with ONNX Runtime's, where that is installed.

    \b
    Examples:
      cltune bench model.onnx --table t.json
      cltune bench model.onnx --dim batch=1 --remote adb --table phone.json
    """
    opened = open_model(path, **reading)
    if not opened.schedule.steps:
        raise InputError(f"{path} has nothing to run: its outputs are empty")

    from tuner.check.bench import benchmark, largest_error
    from tuner.graph.onnx_import.samples import example_inputs
    from tuner.measure.machines import open_machine
    from tuner.report.bench import benchmark_text
    from tuner.table.finding import find_tables
    from tuner.table.lookup import Lookup

    machine, inputs = open_machine(remote, agent), example_inputs(opened.inputs, opened.samples)
    described = machine.describe(index := machine.choose(device))
    machine.require_toolchain(described)
    lookup = Lookup(find_tables(table, described), described)
    with machine.backend(index) as backend:
        done = benchmark(opened.schedule, inputs, lookup, backend, machine.build_threads)
    expected = _expected(opened, inputs)
    error = None if expected is None else largest_error(done.outputs, expected)
    agrees = None if error is None else error <= _tolerance(opened)
    if as_json:
        print_json(done.to_json() | {"error": None if error == math.inf else error, "agrees": agrees})
    else:
        click.echo(benchmark_text(done, top))
        if agrees:
            click.echo(f"It agrees with ONNX Runtime within {error:.1e} of the largest output.")
    if agrees is False:
        raise TuningError(
            f"the result differs from ONNX Runtime's by {error:.1e} of the largest output, "
            f"where {_tolerance(opened):.0e} is allowed"
        )
