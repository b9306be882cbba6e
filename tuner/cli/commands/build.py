from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tuner.cli.models import OpenedModel, open_model
from tuner.cli.options import PATH, context_option, print_json, prompt_length_option, tuning_options
from tuner.cli.output import write_output
from tuner.cli.tuning import fleet_options
from tuner.cli.workloads import WORKLOAD_OPTIONS, workload_options
from tuner.errors import InputError
from tuner.plan.dims import Dims, DimValues

if TYPE_CHECKING:
    from tuner.cli.benchmarking import CheckedBenchmark
    from tuner.cli.workload_tuning import TunedModels

_TABLE, _REPORT = "table.json", "report.html"
_ROWS = 5


def _require_one_device_and_a_folder(directory: Path, options: dict[str, Any]) -> None:
    from tuner.tuning.store import require_writable

    if options["scheduler"] is not None or options["all_devices"]:
        raise InputError(
            "build measures and checks the model on one device. Tune a fleet with `cltune run`, and then build or "
            "export with each device's table"
        )
    if str(directory) == "-":
        raise InputError("build writes several files, so -o names a directory")
    require_writable(directory / _TABLE)


def _dims_to_tune(opened: OpenedModel, options: dict[str, Any]) -> Dims:
    """By default a language model is tuned for all of its context. One that cannot fit the device is refused first."""
    from tuner.graph.language import StepModel
    from tuner.measure.machines import open_machine
    from tuner.runtime.models.step_planner import require_room

    if not isinstance(model := opened.model, StepModel):
        return opened.options.dims
    if not options["only_list"]:
        machine = open_machine(options["remote"], options["agent"])
        require_room(model, machine.describe(machine.choose(options["device"])))
    return {"sequence": DimValues.of([(min(2, model.context), model.context)]), **options["dims"]}


def _write(
    directory: Path, opened: OpenedModel, tuned: "TunedModels", done: "CheckedBenchmark", journal: Path, objective: str
) -> None:
    """A wrong result gets no bundle."""
    from tuner.cli.bundles import write_bundle
    from tuner.cli.pages import NO_REPORT, can_report, page_of
    from tuner.cli.peaks import peaks_on
    from tuner.cli.range_check import check_range
    from tuner.table.table import Table

    table = Table.load(tuned.job.table_path)
    inputs = (tuned.job.table_path, journal, opened.model.label)
    if tuned.job.table_path.resolve() != (directory / _TABLE).resolve():
        write_output(directory / _TABLE, [tuned.job.table_path.read_bytes()], inputs)
    if can_report():
        page = page_of(table, journal, tuned.workload, partial(peaks_on, tuned.job.machine, tuned.job.index))
        write_output(directory / _REPORT, page, inputs)
    else:
        click.echo(f"{_REPORT} is not written: {NO_REPORT}", err=True)
    if done.agrees is not False:
        write_bundle(
            directory, opened, [table.for_objective(objective)], tuned.job.machine, inputs, partial(check_range, opened)
        )


@click.command("build")
@click.argument("path", metavar="MODEL", type=PATH)
@click.option("-o", "directory", required=True, type=PATH, metavar="DIR", help="Where the files go.")
@workload_options
@context_option
@prompt_length_option
@click.option("--skip-too-large", is_flag=True, help="Leave untuned the problems that are too large to verify.")
@tuning_options
@fleet_options
def command(path: Path, directory: Path, context: int | None, prompt_length: int | None, **options: Any) -> None:
    """Tune a model, time and check it, and write it as a bundle.

    DIR gets model.cltune with the C runtime, table.json and report.html. The table is DIR/table.json unless --table
    names one, so the same command resumes. With --json it prints what `cltune bench` does. If the result differs from
    the reference runtime's, no bundle is written and the exit status is 1.

    \b
    Examples:
      cltune build model.onnx --time 5m -o app/
      cltune build model.onnx --dim sequence=1..512 --remote adb --time 10m -o app/
      cltune build model.gguf --context 1024 --remote adb --time 10m -o app/
    """
    from tuner.cli.advice import shell_line
    from tuner.cli.benchmarking import checked_benchmark
    from tuner.cli.bundles import require_bundle
    from tuner.cli.workload_tuning import list_workload, read_to_tune, tune_models
    from tuner.report.verdict import others_text, trials_text
    from tuner.search.journal import journal_beside
    from tuner.table.finding import find_tables, for_objective, records_at
    from tuner.tuning.job import require_winners

    _require_one_device_and_a_folder(directory, options)
    options["table"] = options["table"] or directory / _TABLE
    reading = {name: options[name] for name in WORKLOAD_OPTIONS}
    records = records_at(options["table"])
    opened = open_model(path, **reading, context=context, prompt_length=prompt_length, records=records, recall=False)
    require_bundle(opened)
    options["dims"] = _dims_to_tune(opened, options)
    workload = read_to_tune([str(path)], options)
    if options["only_list"]:
        list_workload(workload, as_json=options["as_json"])
        return
    job = (tuned := tune_models(workload, [opened.model], options)).job
    require_winners(job.results)

    click.echo("Timing the model, and checking its result", err=True)
    tables = for_objective(find_tables(job.table_path, job.device), options["objective"])
    done = checked_benchmark(opened, tables, job.machine, job.index)
    tuned.remember(path.name, done.benchmark.times)
    journal = options["journal"] or journal_beside(job.table_path)
    _write(directory, opened, tuned, done, journal, options["objective"])
    if options["as_json"]:
        print_json(done.to_json())
    else:
        sizes = [others_text(job.model_results)] if job.model_results[1:] else []
        click.echo("\n\n".join((f"{trials_text(job.results)}.", *sizes, done.text(_ROWS))))
    done.require_agreement()
    compiling = shell_line("cc", "-O2", directory / "main.c", directory / "cltune.c", "-ldl", "-lm", "-o", "run")
    lines = ["", *tuned.budget_advice(), "To build the program that runs the bundle:", compiling]
    click.echo("\n".join(lines), err=options["as_json"])
