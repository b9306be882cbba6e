from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from tuner.cli.options import print_json, tuning_options
from tuner.cli.tuning import fleet_options, job_document
from tuner.cli.workloads import complete_workload, workload_options

if TYPE_CHECKING:
    from tuner.cli.workload_tuning import TunedModels
    from tuner.graph.model import Model


def _next_commands(model: "Model", table: object) -> list[str]:
    """The table remembers the sizes and the dtype."""
    from tuner.cli.advice import given_words, shell_line

    where, samples = given_words(("device", "remote", "agent")), list(given_words(("samples", "signature", "outputs")))
    exporting = ("--format", "bundle", "--for", model.path, *samples, *given_words(("objective",)), "-o", "app/")
    if hosted := [*given_words(("host_nodes",))]:
        checking = ("cltune", "bench", model.path, "--table", table, *samples, *hosted, *where)
        return ["To check its result:", shell_line(*checking)]
    return [
        "To check its result, and to write it as a bundle:",
        shell_line("cltune", "bench", model.path, "--table", table, *samples, *where),
        shell_line("cltune", "export", table, *exporting),
    ]


def _print_verdict(tuned: "TunedModels", models: Sequence["Model"], *, as_json: bool) -> None:
    from tuner.report.summary import summary
    from tuner.report.verdict import trials_text
    from tuner.workloads.workload import is_named

    job = tuned.job
    if not (largest := tuned.largest):
        print_json(job_document(job)) if as_json else click.echo(summary(job.results, job.table_path))
        return
    times, verdict = tuned.conclude(largest)
    if as_json:
        judged = {"floor_us": times.floor_us, "within_noise": times.is_within_noise}
        every = {"models": [result.to_json() for result in job.model_results]}
        short = {"budget_too_short": bool(tuned.budget_advice())}
        print_json(job_document(job) | {"model": largest.to_json() | judged} | every | short)
        return
    model = next((model for model in models if model.path and is_named(largest.name, model.path.name)), None)
    advice = [*tuned.budget_advice(), *(_next_commands(model, job.table_path) if model else ())]
    click.echo("\n\n".join((f"{trials_text(job.results)}. The table is {job.table_path}.", verdict, "\n".join(advice))))


@click.command("run")
@click.argument("sources", metavar="WORKLOAD...", nargs=-1, required=True, shell_complete=complete_workload)
@workload_options
@click.option("--skip-too-large", is_flag=True, help="Pass over the problems that are too large for the device.")
@tuning_options
@fleet_options
def command(sources: tuple[str, ...], **options: Any) -> None:
    """Tune every problem of a model or a list of shapes.

    A WORKLOAD is an ONNX, GGUF, TFLite, CSV or TOML file, a folder with genai_config.json, a log written by
    Runtime(record=...), or a bundled name: resnet50, mobilenetv2, bert-base, llama, matmul, matmul-int8, conv2d,
    quantized or attention.

    For a model that runs whole, it ends with the model's time before and after, the steps that are furthest from the
    device's limit, and the next command. The table remembers the model's --dim, --dtype and --precision.

    \b
    Examples:
      cltune run resnet50 --time 5m
      cltune run model.onnx --dim batch=8 --list
      cltune run shapes.csv misses.jsonl --dtype fp16 --trials 50
      cltune run resnet50 --scheduler tcp://10.0.0.1:8786 --table results/
    """
    from tuner.cli.remembered import models_among
    from tuner.cli.workload_tuning import list_workload, read_to_tune, tune_as_problems, tune_models
    from tuner.tuning.job import require_winners

    workload = read_to_tune(sources, options)
    if options["only_list"]:
        list_workload(workload, as_json=options["as_json"])
        return
    models = list(models_among(sources, options))
    if not workload.runnable or options["scheduler"] is not None or options["all_devices"]:
        tune_as_problems(workload, models, options)
    else:
        _print_verdict(tuned := tune_models(workload, models, options), models, as_json=options["as_json"])
        require_winners(tuned.job.results)
