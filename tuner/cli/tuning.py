"""What every tuning command does once it has its problems."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from tuner.cli.options import print_json, together, tuning_options
from tuner.cli.problems import OperatorCommand, take_problems
from tuner.errors import InputError
from tuner.ops.core.declaration import operators

if TYPE_CHECKING:
    from tuner.table.models import ModelRecord
    from tuner.tuning.cluster.dispatch import Group
    from tuner.tuning.job import Job, Problems
    from tuner.workloads.workload import RunnableModel

fleet_options = together(
    click.option(
        "--scheduler", metavar="ADDRESS", help="Tune on this Dask scheduler's workers. --table is then a directory."
    ),
    click.option(
        "--all-devices", is_flag=True, help="Tune each device, here or of --remote. --table is then a directory."
    ),
)


def as_operator_command(op: str) -> Callable[[Callable[..., None]], click.Command]:
    declared = operators()[op]
    examples = "".join(f"\n  cltune {op} {example}" for example in declared.examples)
    return click.command(op, OperatorCommand, help=declared.help + (examples and f"\n\n\b\nExamples:{examples}"))


def operator_command(op: str) -> click.Command:
    @as_operator_command(op)
    @tuning_options
    def command(**given: Any) -> None:
        tune_problems(take_problems(op, given), **given)

    return command


def run_job(
    problems: "Problems",
    options: dict[str, Any],
    records: Collection["ModelRecord"],
    runnable: Sequence["RunnableModel"] = (),
) -> "Job":
    """On one device, whose table remembers the `records`."""
    from tuner.report.live import LiveListener
    from tuner.tuning.job import Job
    from tuner.tuning.options import Options
    from tuner.tuning.store import remember_models

    listener = LiveListener((checked := Options(**options)).time_seconds)
    job = Job(problems, checked, listener, models=runnable)
    remember_models(job.table_path, job.device, records)
    with listener:
        job.run()
    return job


def tune_problems(
    problems: "Problems",
    *,
    only_list: bool,
    as_json: bool,
    models: Collection["ModelRecord"] = (),
    **options: Any,
) -> None:
    """Each table that it tunes into remembers the `models`."""
    from tuner.report.live import LiveListener
    from tuner.report.summary import summary
    from tuner.tuning.job import Job, require_winners
    from tuner.tuning.options import Options
    from tuner.tuning.store import remember_models

    scheduler, all_devices = options.pop("scheduler", None), options.pop("all_devices", False)
    if scheduler is not None and all_devices:
        raise InputError("--all-devices starts its own workers, so it cannot go with --scheduler")
    if scheduler is not None or all_devices:
        from tuner.tuning.fleet import tune_fleet

        with LiveListener(Options(**options).time_seconds) as listener:
            groups = tune_fleet(problems, Options(**options), listener, scheduler=scheduler)
        for group in groups:
            remember_models(group.table_path, group.device, models)
        if as_json:
            print_json([job_document(group) for group in groups])
        else:
            for group in groups:
                click.echo(f"{group.device.name}, driver {group.device.driver}\n")
                click.echo(summary(group.results, group.table_path) + "\n")
        require_winners(result for group in groups for result in group.results)
    elif only_list:
        whole = replace(Options(**options), exhaustive=True, trials=None)
        _list_configs(Job(problems, whole, LiveListener()), as_json)
    else:
        job = run_job(problems, options, models)
        if as_json:
            print_json(job_document(job))
        else:
            click.echo(summary(job.results, job.table_path))
        require_winners(job.results)


def job_document(done: "Job | Group") -> dict[str, Any]:
    from tuner.table.table import identity

    results = [result.to_json() for result in done.results]
    return {"device": identity(done.device), "table": str(done.table_path), "results": results}


def _list_configs(job: "Job", as_json: bool) -> None:
    listed = {problem: job.space.candidates(problem) for problem in job.problems}
    for problem in filter(job.space.unlisted, job.problems):
        click.echo(f"{problem} has too many configs to list, so these are a draw. Tuning searches them all.", err=True)
    if as_json:
        configs = dict.fromkeys(config for candidates in listed.values() for config in candidates)
        print_json({"configs": [dict(config) for config in configs]})
        return
    for problem, candidates in listed.items():
        click.echo("\n".join((f"{problem}: {len(candidates):,} configs", *(f"  {config}" for config in candidates))))
