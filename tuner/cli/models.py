"""What the commands that take one whole model have in common."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tuner.cli.workloads import read_samples
from tuner.errors import InputError
from tuner.plan.dims import Dims, DimValues, largest_sizes, varying

if TYPE_CHECKING:
    from tuner.graph.layout import Schedule
    from tuner.graph.model import Inputs, Model
    from tuner.table.models import ModelRecords, Tuning


@dataclass(frozen=True)
class OpenedModel:
    model: "Model"
    inputs: "Inputs"
    samples: Mapping[str, Any]
    schedule: "Schedule"
    """It and `inputs` are for the largest sizes."""
    options: "Tuning"
    """Those that were given, and the table's for the others."""
    records: "ModelRecords"
    """The table's, with what the samples show of the ranges."""
    prompt_length: int = 0
    """For timing a language model. Its `schedule` and `inputs` are those of a decoding step at that length."""
    unbounded: Sequence[str] = ()
    """The sizes that depend on data, and have neither a bound nor a range."""


def _open_language_model(
    path: Path,
    given: "Tuning",
    records: "ModelRecords",
    context: int | None,
    prompt_length: int | None,
    *,
    recall: bool,
) -> OpenedModel:
    """Without `context` it is the end of `sequence`, and grows for a `prompt_length`, of which 0 is the usual one."""
    from tuner.check.language import GENERATED, PROMPT_LENGTH
    from tuner.cli.remembered import with_remembered
    from tuner.frontends.opening import open_language_model
    from tuner.graph.samples import model_inputs, require_symbols
    from tuner.graph.scheduling import schedule_model
    from tuner.runtime.models.language_model import open_steps
    from tuner.runtime.models.step_planner import step_dims

    usual = open_language_model(path)
    require_symbols(given.dims.keys(), {"sequence", "generated"}, "model")
    own = replace(given, dims={**given.dims, "sequence": DimValues.of([(1, context)])}) if context else given
    options = with_remembered([usual] * recall, own, {}, records, to_run=True)
    wanted = options.dims["sequence"].high if "sequence" in options.dims else usual.context
    if prompt_length is not None and not context:
        timed = prompt_length + GENERATED if prompt_length else min(PROMPT_LENGTH + GENERATED, usual.trained_context)
        wanted = max(wanted, timed)
    model = open_steps(path, wanted, options.dtype)
    length = prompt_length or max(1, min(PROMPT_LENGTH, model.context * PROMPT_LENGTH // (PROMPT_LENGTH + GENERATED)))
    if length > model.context:
        raise InputError(f"a prompt of {length:,} tokens does not fit a context of {model.context:,}")
    inputs = model_inputs(model, {"tokens": 1, "sequence": length}, {})
    short = open_language_model(path, length, model.dtype)  # nothing is made for a context that may not fit the device
    schedule = schedule_model(short, inputs).with_precision(options.precision)
    return OpenedModel(model, inputs, {}, schedule, replace(options, dims=step_dims(model)), records, length)


def open_model(
    path: Path,
    dtype: str | None,
    dims: Dims,
    precision: str | None,
    samples: Sequence[str],
    records: "ModelRecords",
    *,
    signature: str | None = None,
    outputs: Sequence[str] = (),
    host_nodes: bool = False,
    recall: bool = True,
    context: int | None = None,
    prompt_length: int | None = None,
) -> OpenedModel:
    """From the options of `workload_options`, and a table's records. Raises an `InputError` unless it can run.

    With `recall`, the options that were not given are those with which the model was tuned.
    """
    from tuner.cli.remembered import with_remembered
    from tuner.frontends import opening
    from tuner.graph.ranges import measured_records
    from tuner.graph.samples import inputs_at, require_symbols
    from tuner.graph.scheduling import float_type, schedule_model
    from tuner.graph.stages.divisible import staged
    from tuner.graph.stages.walking import assumed_schedule
    from tuner.table.models import Tuning

    given, arrays = Tuning(dims, float_type(dtype), precision), read_samples(samples)
    if opening.is_language_model(path):
        if arrays or signature is not None or outputs or host_nodes:
            raise InputError("--sample, --signature, --output and --host-nodes do not go with a language model")
        return _open_language_model(path, given, records, context, prompt_length, recall=recall)
    if context or prompt_length:
        raise InputError("--context and --prompt-length go only with a language model")
    model = opening.open_model(path, signature, outputs, host_nodes=host_nodes)
    model.require_supported()
    require_symbols(dims.keys(), set(model.sizes_among(dims)), "model")
    options = with_remembered([model] * recall, given, arrays, records, to_run=True)
    floats = float_type(options.dtype)
    inputs, sampled = inputs_at(model, largest_sizes(options.dims), arrays, varying(options.dims), whole=True)
    records = measured_records(model, floats, sampled, arrays, records)
    if divisible := staged(model):
        assumed = assumed_schedule(divisible, inputs, largest_sizes(options.dims), arrays, floats, records)
        schedule = assumed.schedule.with_precision(options.precision)
        return OpenedModel(assumed.model, inputs, arrays, schedule, options, records, unbounded=assumed.unbounded)
    schedule = schedule_model(model, inputs, floats, records=records)
    return OpenedModel(model, inputs, arrays, schedule.with_precision(options.precision), options, records)
