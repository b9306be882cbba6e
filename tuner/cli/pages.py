"""Gathering what the HTML report shows, for `report` and `build`."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from tuner.report.page import PeakSource
    from tuner.table.table import Table
    from tuner.workloads import Workload

NO_REPORT = "the report needs plotly and jinja2: pip install 'cltune[report]'"


def can_report() -> bool:
    return bool(find_spec("plotly") and find_spec("jinja2"))


def page_of(table: "Table", journal: Path, workload: "Workload | None", peaks: "PeakSource") -> str:
    from tuner.export.records import read_trials
    from tuner.report.page import report_page

    missing = "" if journal.exists() else f"There is no journal {journal.name}."
    if missing:
        click.echo(f"There is no journal at {journal}, so the report shows only what the table holds.", err=True)
    trials = {} if missing else read_trials(table, journal, workload.counts if workload else ())
    return report_page(table, trials, workload, missing, peaks)
