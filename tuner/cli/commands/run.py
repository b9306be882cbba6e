import math
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tuner.cli.options import print_json, tuning_options
from tuner.cli.tuning import fleet_options, tune_problems
from tuner.cli.workloads import WORKLOAD_OPTIONS, complete_workload, load_workload, workload_options
from tuner.errors import InputError, TooLargeError

if TYPE_CHECKING:
    from tuner.workloads import Workload


def _tune(workload: "Workload", options: dict[str, Any]) -> None:
    from tuner.workloads.workload import SKIP_ADVICE

    try:
        tune_problems(workload.tasks, models=workload.records.values(), runnable=workload.runnable, **options)
    except TooLargeError as error:
        about = (mapping.get(error.problem) for mapping in (workload.places, workload.names))
        raise InputError(": ".join(filter(None, (*about, f"{error}. {SKIP_ADVICE}")))) from None


def _tune_models(workload: "Workload", options: dict[str, Any]) -> None:
    """Time that is left goes to caching the programs of a `Session`: tuning stores no binary that is slow to get."""
    from tuner.measure.machines import chosen_remote
    from tuner.runtime.model_plans import build_programs
    from tuner.runtime.runtime import Runtime
    from tuner.tuning.options import seconds

    ends_at = time.monotonic() + (seconds("--time", options["time"]) or math.inf)
    elsewhere = chosen_remote(options["remote"]) or options["scheduler"] is not None or options["all_devices"]
    _tune(workload, options)
    if not elsewhere and time.monotonic() < ends_at:
        runtime = Runtime(options["table"] or "results", device=options["device"], objective=options["objective"])
        for schedule in workload.models.values():
            build_programs(schedule, runtime.engine.fallback, seconds=ends_at - time.monotonic())


def _listing(workload: "Workload") -> dict[str, Any]:
    left_out = [{"type": kind, "reason": why, "nodes": nodes} for (kind, why), nodes in workload.left_out.items()]
    problems = [problem.to_json() | {"count": count} for problem, count in workload.counts.items()]
    return {"problems": problems, "left_out": left_out}


@click.command("run")
@click.argument("sources", metavar="WORKLOAD...", nargs=-1, required=True, shell_complete=complete_workload)
@workload_options
@click.option("--skip-too-large", is_flag=True, help="Pass over the problems that are too large for the device.")
@tuning_options
@fleet_options
def command(sources: tuple[str, ...], **options: Any) -> None:
    """Tune every problem of a model or a list of shapes.

    A WORKLOAD is an ONNX, GGUF, TFLite, CSV or TOML file, a log written by Runtime(record=...), or a bundled name:
    resnet50, mobilenetv2, bert-base, llama, matmul, matmul-int8, conv2d, quantized or attention.

    \b
    Examples:
      cltune run resnet50 --time 5m
      cltune run model.onnx --dim batch=8 --list
      cltune run shapes.csv misses.jsonl --dtype fp16 --trials 50
      cltune run resnet50 --scheduler tcp://10.0.0.1:8786 --table results/
    """
    from tuner.report.workload import workload_text
    from tuner.table.finding import records_at
    from tuner.workloads.workload import EmptyWorkloadError

    reading = {name: options.pop(name) for name in WORKLOAD_OPTIONS}
    reading["records"] = records_at(Path(options["table"] or "results")) if reading["dtype"] else {}
    try:
        workload = load_workload(sources, **reading, skip_too_large=options["skip_too_large"])
    except EmptyWorkloadError as error:
        if options["as_json"]:
            print_json(_listing(error.workload))
        raise
    if not options["only_list"]:
        (_tune_models if workload.models else _tune)(workload, options)
    elif options["as_json"]:
        print_json(_listing(workload))
    else:
        click.echo(workload_text(workload))
