from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tuner.cli.models import open_model
from tuner.cli.options import PATH, context_option, objective_option, remote_options
from tuner.cli.output import write_output
from tuner.cli.workloads import WORKLOAD_OPTIONS, journal_and_workload_options, optional_workload, output_file
from tuner.errors import InputError, warn

if TYPE_CHECKING:
    from tuner.export.c_header import RhsType
    from tuner.table.table import Table
    from tuner.workloads import Workload


def _describe_device(table: "Table", path: Path, choice: str | None) -> None:
    """Plans depend on capabilities, which a table written by hand does not list."""
    from tuner.device.discovery import all_devices, choose_device, describe

    if not table.described:
        device = describe(all_devices()[choose_device(choice)])
        table.require_device(device, path, "It does not list its device's capabilities, so export it on that device")
        table.device, table.described = device, True


def _attach_specs(table: "Table", files: Iterable[str]) -> None:
    """Makes the entries of users' kernels runnable, so that they have plans."""
    from tuner.check.job import with_specs
    from tuner.custom.libraries import FORMATS
    from tuner.custom.reading.loading import load_spec
    from tuner.table.entry import with_problem

    if name := next((name for name in files if name in FORMATS), None):
        raise InputError(f"{name} runs inside its library, so it is exported with --format {FORMATS[name]}")
    for spec in (load_spec(file, no_verify=True) for file in files):
        for stored, problem in with_specs(table, [spec]).items():
            entry = table.entries.pop(stored)
            if any(arg.kind == "image" for arg in spec.args):
                warn(f"{problem} is passed over: a plan in C takes buffers from its caller, and no images")
            else:
                table.put(with_problem(entry, problem))


def _header(
    table: "Table",
    workload: "Workload | None",
    bias: bool,
    activation: str | None,
    per_channel: bool,
    rhs_type: "RhsType | None",
    name: str | None,
) -> str:
    from tuner.export.c_header import DEFAULT_NAME, c_header
    from tuner.export.choices import direct_configs, edited_configs, exportable_configs
    from tuner.ops.core.activations import function_name
    from tuner.ops.core.epilogue import Epilogue

    further = workload.counts if workload else ()
    if edited := edited_configs(table, further):
        warn(
            f"{len(edited):,} of the winners cannot be built from source alone. A program gets them if it includes "
            "the C runtime's cltune.h first, which `cltune native` writes, and else gets their runners-up"
        )
    return c_header(
        table.device,
        exportable_configs(table, further, edited=edited),
        direct_configs(table),
        names=workload.names if workload else {},
        epilogue=Epilogue(function_name(activation or "identity"), bias, per_channel),
        rhs_type=rhs_type,
        name=DEFAULT_NAME if name is None else name,
        for_runtime=edited,
    )


def _export_bundle(
    tables: "list[tuple[Path, Table]]", model: str, directory: Path, reading: dict[str, Any], where: dict[str, Any]
) -> None:
    """`where` has the options about the device, and a language model's context."""
    from tuner.cli.bundles import write_bundle
    from tuner.measure.machines import open_machine
    from tuner.table.table import Table, model_records

    given = [table for _, table in tables]
    opened = open_model(Path(model), **reading, records=model_records(given), context=where["context"])
    machine = open_machine(where["remote"], where["agent"])
    for path, table in tables:
        _describe_device(table, path, where["device"])
    given = given or [Table(machine.describe(machine.choose(where["device"])))]
    inputs = [*(path for path, _ in tables), Path(model)]
    write_bundle(directory, opened, given, None if where["no_binaries"] else machine, inputs)


@click.command("export")
@click.argument("path", metavar="[TABLE]...", nargs=-1, type=PATH)
@click.option(
    "--format",
    "form",
    required=True,
    type=click.Choice(("c", "acl", "clblast", "csv", "trials", "t4", "bundle"), False),
)
@click.option(
    "-o",
    "output",
    type=PATH,
    metavar="FILE",
    help="Default: the last --output, or standard output. For bundle: a directory.",
)
@journal_and_workload_options
@objective_option
@click.option("--bias", is_flag=True, help="For c: every matmul and convolution adds a bias.")
@click.option("--activation", metavar="NAME", help="For c: every matmul and convolution ends in this function.")
@click.option("--per-channel", is_flag=True, help="For c: 8-bit weights have a scale for each output channel.")
@click.option(
    "--rhs-type",
    type=click.Choice(("uint8", "int8", "symmetric"), False),
    help="For c: the type of 8-bit weights, which makes their plans faster. symmetric is int8 with the zero point 0.",
)
@click.option("--name", metavar="NAME", help="For c: the function that gives the table. Default: cltune_tuned.")
@click.option("--spec", "specs", multiple=True, metavar="FILE", help="For c: the spec of your own kernel; repeats.")
@click.option("--device", help="For a bundle without a table, or a table that does not list its device's capabilities.")
@remote_options
@context_option
@click.option("--no-binaries", is_flag=True, help="For bundle: leave out the binaries of an attached device.")
def command(
    path: tuple[Path, ...],
    form: str,
    output: Path | None,
    journal: Path | None,
    sources: tuple[str, ...],
    specs: tuple[str, ...],
    objective: str,
    **for_c: Any,
) -> None:
    """Write a table for another consumer.

    \b
    c       a C99 and C++ header with every entry's kernels and launches
    acl     rows for Arm Compute Library's matmul heuristics
    clblast parameters for CLBlast: a C header (-o NAME.h), its tuners' JSON, or a folder with both
    csv     a row for each entry
    trials  a CSV row for each trial in the journal
    t4      the trials as T4 results
    bundle  the model of --for as one file, with the C runtime and a program that runs it

    --for adds a workload's problems to c and csv, with the configs that the runtime would choose, and to trials.
    --objective energy exports the most frugal configs in place of the fastest.

    A bundle takes the tables of several devices, and chooses among them when it is loaded. Without one it has the
    defaults of --device. It serves every size of --dim. A table's device that is attached, here or at --remote,
    also gives its binaries, so that the bundle starts there without compiling.

    \b
    Examples:
      cltune export t.json --format c -o cltune_table.h
      cltune export t.json --format c --for model.onnx --dim batch=1 -o model_plans.h
      cltune export t.json --format bundle --for model.onnx -o app/
      cltune export mali.json adreno.json --format bundle --for model.onnx --dim sequence=1..512 -o app/
      cltune export t.json --format trials -o trials.csv
    """
    from tuner.export.acl import acl_rows
    from tuner.export.clblast import clblast_files
    from tuner.export.records import entries_csv, read_trials, trials_csv
    from tuner.export.t4 import export_t4
    from tuner.search.journal import journal_beside
    from tuner.table.finding import for_objective
    from tuner.table.table import Table

    reading = {name: for_c.pop(name) for name in WORKLOAD_OPTIONS}
    output = output_file(output, reading) or Path("-")
    where = {name: for_c.pop(name) for name in ("device", "remote", "agent", "no_binaries", "context")}
    if form != "c" and (specs or any(for_c.values())):
        raise InputError("--bias, --activation, --per-channel, --rhs-type, --name and --spec go with --format c only")
    if sources and form in ("acl", "clblast", "t4"):
        raise InputError(f"--format {form} holds only what was measured, so it cannot go with --for")
    if form != "bundle" and len(path) != 1:
        raise InputError(f"--format {form} takes one TABLE")
    if form != "bundle" and (where["remote"] or where["agent"] or where["no_binaries"] or where["context"]):
        raise InputError("--remote, --agent, --context and --no-binaries go with --format bundle only")
    tables = [*zip(path, for_objective([*map(Table.load, path)], objective), strict=True)]
    if form == "bundle":
        if len(sources) != 1 or str(output) == "-":
            raise InputError("--format bundle needs one model and a directory: --for model.onnx -o DIR")
        _export_bundle(tables, sources[0], output, reading, where)
        return
    [(table_path, table)] = tables
    workload = optional_workload(sources, table.models, **reading)
    journal = journal or journal_beside(table_path)
    if form == "c" or (form == "csv" and workload):
        _describe_device(table, table_path, where["device"])
    if specs:
        _attach_specs(table, specs)
    if form == "clblast":
        for file, text in clblast_files(table, journal, output).items():
            write_output(file, text, (table_path, journal))
        return
    writers: dict[str, Callable[[], str]] = {
        "c": lambda: _header(table, workload, **for_c),
        "acl": lambda: acl_rows(table),
        "csv": lambda: entries_csv(table, workload),
        "trials": lambda: trials_csv(read_trials(table, journal, workload.counts if workload else ())),
        "t4": lambda: export_t4(table, journal, objective),
    }
    write_output(output, writers[form](), (table_path, journal, *sources, *specs))
