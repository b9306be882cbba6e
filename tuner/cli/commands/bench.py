from pathlib import Path
from typing import Any

import click

from tuner.cli.models import open_model
from tuner.cli.options import (
    PATH,
    context_option,
    device_option,
    json_option,
    print_json,
    prompt_length_option,
    remote_options,
)
from tuner.cli.workloads import workload_options


@click.command("bench")
@click.argument("path", metavar="MODEL", type=PATH)
@click.option("--table", type=PATH, metavar="FILE", help="Or a directory of tables; also CLTUNE_TABLE.")
@workload_options
@context_option
@prompt_length_option
@device_option
@remote_options
@click.option("--top", type=click.IntRange(1), default=10, metavar="N", help="Rows of steps to list. Default: 10.")
@json_option
def command(
    path: Path,
    table: Path | None,
    device: str | None,
    remote: str | None,
    agent: Path | None,
    prompt_length: int | None,
    top: int,
    as_json: bool,
    **reading: Any,
) -> None:
    """Run a model with the table and with the defaults, and list its steps by time.

    The result is compared with ONNX Runtime's or LiteRT's, where that is installed. Each value's error is a part of
    its output's usual scale, which leaves outliers and masked parts out. Past the limit the exit status is 1.

    --dim, --dtype and --precision are by default those with which the table has the model tuned. Of several sizes,
    the largest is run.

    Of a language model it lists a decoding step, and gives the tokens a second of a prompt and of 128 more. The last
    one's logits are compared with those of the same tokens as a prompt.

    \b
    Examples:
      cltune bench model.onnx --table t.json
      cltune bench model.onnx --dim batch=1 --remote adb --table phone.json
    """
    from tuner.cli.benchmarking import checked_benchmark
    from tuner.measure.machines import open_machine
    from tuner.table.finding import find_tables
    from tuner.table.table import model_records

    machine = open_machine(remote, agent)
    tables = find_tables(table, machine.describe(index := machine.choose(device)))
    opened = open_model(path, **reading, records=model_records(tables), prompt_length=prompt_length or 0)
    done = checked_benchmark(opened, tables, machine, index)
    if as_json:
        print_json(done.to_json())
    else:
        click.echo(done.text(top))
    done.require_agreement()
