from pathlib import Path
from typing import Any

import click

from tuner.cli.options import PATH, json_option, print_json
from tuner.ops.core.declaration import operators


@click.command("show")
@click.argument("path", metavar="TABLE", type=PATH)
@click.option("--op", type=click.Choice((*operators(), "kernel")))
@click.option("--dtype", metavar="TYPE", help="Only the entries of this type.")
@click.option("--family", metavar="NAME", help="Only the entries that this family won.")
@click.option("--match", default="", metavar="TEXT", help="Only the entries whose problem or config holds this text.")
@click.option(
    "--sort", "order", type=click.Choice(("problem", "time", "gain", "rate")), default="problem", help="Largest first."
)
@click.option("--top", type=click.IntRange(min=1), metavar="N", help="Only the first N.")
@click.option("--stale", is_flag=True, help="Only the entries whose code or driver has changed.")
@click.option("--runners-up", is_flag=True, help="Add each entry's runners-up.")
@json_option
def command(
    path: Path, dtype: str | None, top: int | None, stale: bool, runners_up: bool, as_json: bool, **selection: Any
) -> None:
    """Print a table. It needs no device.

    \b
    Examples:
      cltune show results/mali-g710.json
      cltune show t.json --op conv2d --sort time --top 10
      cltune show t.json --dtype fp16 --match 4096x --runners-up
      cltune show t.json --stale --json
    """
    from tuner.ops.core.dtypes import dtype_name
    from tuner.plan.dtypes import DTYPES
    from tuner.report.entries import entries_text, select_entries, staleness
    from tuner.table.table import Table

    table = Table.load(path)
    dtype = dtype and dtype_name(dtype, tuple(DTYPES), "cltune")
    reasons = {e.key: why for e in table if (why := staleness(e, table.device.driver))} if stale else {}
    listed = (entry for entry in table if not stale or entry.key in reasons)
    entries = select_entries(listed, dtype=dtype, **selection)[:top]
    if as_json:
        document = Table(table.device, described=table.described).to_json()
        document["entries"] = [entry.to_json() for entry in entries]
        if stale:
            document["stale"] = [{"problem": e.problem.to_json(), "reason": reasons[e.key]} for e in entries]
        print_json(document)
    else:
        click.echo(entries_text(table, entries, runners_up=runners_up))
