"""What the commands that take one whole model have in common."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tuner.cli.workloads import read_samples, single_sizes
from tuner.plan.dims import Dims

if TYPE_CHECKING:
    from tuner.graph.layout import Schedule
    from tuner.graph.model import Inputs, Model
    from tuner.table.models import ModelRecords


@dataclass(frozen=True)
class OpenedModel:
    model: "Model"
    inputs: "Inputs"
    samples: Mapping[str, Any]
    schedule: "Schedule"


def open_model(
    path: Path,
    dtype: str | None,
    dims: Dims,
    precision: str | None,
    samples: Sequence[str],
    records: "ModelRecords",
) -> OpenedModel:
    """From the options of `workload_options`, and a table's records. Raises an `InputError` unless it can run."""
    from tuner.frontends import opening
    from tuner.graph.ranges import measured_records
    from tuner.graph.samples import model_inputs, require_symbols
    from tuner.graph.scheduling import float_type, schedule_model

    floats, sizes, arrays = float_type(dtype), single_sizes(dims), read_samples(samples)
    model = opening.open_model(path)
    model.require_supported()
    require_symbols(sizes.keys(), set(model.symbols), "model")
    inputs = model_inputs(model, sizes, arrays, whole=True)
    schedule = schedule_model(model, inputs, floats, records=measured_records(model, floats, inputs, arrays, records))
    return OpenedModel(model, inputs, arrays, schedule.with_precision(precision))
