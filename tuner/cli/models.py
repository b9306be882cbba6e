"""What the commands that take one whole model have in common."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tuner.cli.workloads import read_samples
from tuner.plan.dims import Dims, largest_sizes, varying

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
    recall: bool = True,
) -> OpenedModel:
    """From the options of `workload_options`, and a table's records. Raises an `InputError` unless it can run.

    With `recall`, the options that were not given are those with which the model was tuned.
    """
    from tuner.cli.remembered import with_remembered
    from tuner.frontends import opening
    from tuner.graph.ranges import measured_records
    from tuner.graph.samples import inputs_at, require_symbols
    from tuner.graph.scheduling import float_type, schedule_model
    from tuner.table.models import Tuning

    given, arrays = Tuning(dims, float_type(dtype), precision), read_samples(samples)
    model = opening.open_model(path, signature, outputs)
    model.require_supported()
    require_symbols(dims.keys(), set(model.symbols), "model")
    options = with_remembered([model] * recall, given, arrays, records, to_run=True)
    floats = float_type(options.dtype)
    inputs, sampled = inputs_at(model, largest_sizes(options.dims), arrays, varying(options.dims), whole=True)
    records = measured_records(model, floats, sampled, arrays, records)
    schedule = schedule_model(model, inputs, floats, records=records)
    return OpenedModel(model, inputs, arrays, schedule.with_precision(options.precision), options, records)
