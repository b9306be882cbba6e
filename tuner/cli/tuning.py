"""What every tuning command does once it has its problems."""

from typing import TYPE_CHECKING, Any

import click

from tuner.cli.options import print_json, tuning_options
from tuner.cli.problems import OPERATORS

if TYPE_CHECKING:
    from tuner.tuning.job import Job, Problems


def operator_command(op: str, description: str) -> click.Command:
    @click.command(op, help=description)
    @OPERATORS[op].options
    @tuning_options
    def command(**given: Any) -> None:
        tune_problems(OPERATORS[op].take(given), **given)

    return command


def tune_problems(problems: "Problems", *, only_list: bool, as_json: bool, **options: Any) -> None:
    from tuner.report.live import LiveListener
    from tuner.report.summary import summary
    from tuner.table.table import identity
    from tuner.tuning.job import Job, require_winners
    from tuner.tuning.options import Options

    listener = LiveListener()
    job = Job(problems, Options(**options), listener)
    if only_list:
        _list_configs(job, as_json)
        return
    with listener:
        results = job.run()
    if as_json:
        documents = [result.to_json() for result in results]
        print_json({"device": identity(job.device), "table": str(job.table_path), "results": documents})
    else:
        click.echo(summary(results, job.table_path))
    require_winners(results)


def _list_configs(job: "Job", as_json: bool) -> None:
    listed = {problem: job.space.candidates(problem) for problem in job.counts}
    if as_json:
        configs = dict.fromkeys(config for candidates in listed.values() for config in candidates)
        print_json({"configs": [dict(config) for config in configs]})
        return
    for problem, candidates in listed.items():
        click.echo("\n".join((f"{problem}: {len(candidates):,} configs", *(f"  {config}" for config in candidates))))
