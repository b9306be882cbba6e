from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tuner.cli.options import PATH, remote_options
from tuner.cli.output import write_output
from tuner.cli.pages import NO_REPORT, can_report, page_of
from tuner.cli.workloads import journal_and_workload_options, optional_workload, output_file
from tuner.errors import InputError

if TYPE_CHECKING:
    from tuner.measure.peaks import Peaks, Timed
    from tuner.table.table import Table


def _peaks(table: "Table", remote: str | None, agent: Path | None, timed: Sequence["Timed"]) -> "Peaks | None":
    """Those that are kept, or else measured if the table's device is here."""
    from tuner.cli.peaks import peaks_on
    from tuner.measure.machines import open_machine
    from tuner.measure.peaks import kept_peaks

    if kept := kept_peaks(table.device, timed):
        return kept
    try:
        devices = (machine := open_machine(remote, agent)).devices()
    except InputError:
        if remote or agent:
            raise
        return None
    fitting = [index for index, device in enumerate(devices) if table.is_for(device)]
    index = min(fitting, key=lambda index: devices[index].driver != table.device.driver, default=None)
    return None if index is None else peaks_on(machine, index, timed)


@click.command("report")
@click.option("-o", "output", type=PATH, metavar="FILE", help="Default: the last --output, or t.html beside t.json.")
@click.argument("path", metavar="TABLE", type=PATH)
@journal_and_workload_options
@remote_options
def command(
    path: Path,
    output: Path | None,
    journal: Path | None,
    sources: tuple[str, ...],
    remote: str | None,
    agent: Path | None,
    **reading: Any,
) -> None:
    """Write a table and its trials as one HTML file that works offline.

    With --for, the report is about a workload: a model's steps, or its layers' names and totals weighted by their
    counts. The roofline needs the device's peaks, which are measured once if it is here or at --remote.

    \b
    Examples:
      cltune report t.json -o report.html
      cltune report t.json --for model.onnx -o model.html
    """
    if not can_report():
        raise InputError(NO_REPORT)
    from tuner.search.journal import journal_beside
    from tuner.table.table import Table

    table, output = Table.load(path), output_file(output, reading)
    workload = optional_workload(sources, **reading, records=table.models)
    journal = journal or journal_beside(path)
    page = page_of(table, journal, workload, partial(_peaks, table, remote, agent))
    write_output(output or path.with_suffix(".html"), page, (path, journal, *sources))
