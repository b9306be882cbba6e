import math
import sys
from pathlib import Path
from typing import Any

import click

from tuner.cli.options import PATH, json_option, markdown_option, print_json, remote_options
from tuner.errors import InputError

_FOR_FIX = ("trials", "time", "set", "space", "journal")


@click.command("check")
@click.argument("path", metavar="TABLE", type=PATH)
@click.option("--device", help="An index, a part of the name, gpu or cpu; also CLTUNE_DEVICE. Default: the table's.")
@remote_options
@click.option("--spec", "specs", multiple=True, metavar="FILE", help="For the entries of your own kernel; repeats.")
@click.option("--source", type=PATH, metavar="DIR", help="For --spec acl-matmul or clblast-gemm: the library's source.")
@click.option("--strict", is_flag=True, help="A stale entry fails too.")
@click.option(
    "--tolerance",
    type=click.FloatRange(min=0),
    default=10,
    metavar="PERCENT",
    help="How much slower than the default an entry may be, beside the noise. Default: 10.",
)
@click.option(
    "--max-slowdown", type=click.FloatRange(min=1), metavar="X", help="Also fail at X times an entry's recorded time."
)
@click.option("--timeout", metavar="T", help="Deadline for one config. Default: 2m.")
@click.option("--seed", type=int, default=0, metavar="N", help="Seeds the inputs. Default: 0.")
@click.option("--fix", is_flag=True, help="Retune the entries that are wrong, illegal, slower or stale.")
@click.option("--trials", type=int, metavar="N", help="With --fix: distinct configs for each problem.")
@click.option("--time", metavar="T", help="With --fix: the budget for retuning.")
@click.option("--set", multiple=True, metavar="NAME=V1,V2", help="With --fix: replace a parameter's values.")
@click.option("--space", type=PATH, metavar="FILE", help="With --fix: a TOML space in place of the bundled one.")
@click.option("--journal", type=PATH, metavar="FILE", help="With --fix. Default: beside the table.")
@click.option("--workers", type=int, metavar="N", help="Processes that build kernels.")
@markdown_option
@json_option
def command(
    path: Path,
    specs: tuple[str, ...],
    source: Path | None,
    strict: bool,
    tolerance: float,
    max_slowdown: float | None,
    fix: bool,
    markdown: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Verify and time every entry of a table on this device.

    The exit status is 1 if an entry is wrong, illegal or slower than the default.

    \b
    Examples:
      cltune check results/mali-g710.json --strict
      cltune check t.json --fix --time 5m
    """
    from tuner.check.job import check, with_specs
    from tuner.check.judge import Criteria, Status
    from tuner.custom.libraries.loading import any_spec
    from tuner.report.findings import findings_text
    from tuner.report.live import LiveListener
    from tuner.table.table import Table, identity
    from tuner.tuning.options import Options

    if markdown and as_json:
        raise InputError("choose one of --markdown and --json")
    if math.isnan(tolerance + (max_slowdown or 0)):
        raise InputError("--tolerance and --max-slowdown take numbers, not nan")
    if not fix and (unused := [name for name in _FOR_FIX if options[name] not in (None, ())]):
        raise InputError(f"--{unused[0]} is for retuning, so it needs --fix")
    criteria = Criteria(tolerance=tolerance / 100, max_slowdown=max_slowdown, strict=strict)
    runnable = with_specs(Table.load(path), (any_spec(spec, source, no_verify=True) for spec in specs)) if specs else {}
    with LiveListener() as listener:
        checked = check(path, Options(**options), criteria, fix=fix, runnable=runnable, listener=listener)
    if as_json:
        entries = [finding.to_json() | {"fixed": checked.fixed.get(finding.entry.key)} for finding in checked.findings]
        outcome = {"passed": not checked.failures, "entries": entries, "passed_over": checked.passed_over}
        print_json({"device": identity(checked.device), "table": str(path), **outcome})
    else:
        click.echo(findings_text(checked, markdown=markdown))
    if not fix and any(finding.status is not Status.OK for finding in checked.findings):
        click.echo("With --fix, the entries that are not ok are retuned.", err=True)
    sys.exit(1 if checked.failures else 0)
