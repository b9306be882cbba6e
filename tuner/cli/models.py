"""What the commands that take one whole model have in common."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tuner.cli.workloads import read_dims, read_samples
from tuner.errors import InputError, require_extra

if TYPE_CHECKING:
    from tuner.graph.layout import Schedule
    from tuner.graph.onnx_import.model import Model
    from tuner.graph.tensor import Tensor
    from tuner.ops.tensor import TensorInfo


@dataclass(frozen=True)
class OpenedModel:
    model: "Model"
    inputs: Mapping[str, "TensorInfo | Tensor"]
    samples: Mapping[str, Any]
    schedule: "Schedule"


def open_model(
    path: Path, dtype: str | None, dims: Sequence[str], precision: str | None, samples: Sequence[str]
) -> OpenedModel:
    """From the options of `workload_options`. Raises an `InputError` unless the whole model can run."""
    require_extra("onnx", path)
    from tuner.graph.onnx_import.model import Model
    from tuner.graph.onnx_import.samples import model_inputs
    from tuner.graph.onnx_import.scheduling import float_type, require_supported, schedule_model

    floats, sizes, arrays = float_type(dtype), read_dims(dims), read_samples(samples)
    model = Model(path)
    require_supported(model)
    symbols = {name for each in model.inputs.values() for name in each.symbols}
    if unknown := sizes.keys() - symbols:
        known = f"it has {', '.join(sorted(symbols))}" if symbols else "all its sizes are fixed"
        raise InputError(f"--dim {min(unknown)}: the model has no symbolic size of this name; {known}")
    inputs = model_inputs(model, sizes, arrays, whole=True)
    return OpenedModel(model, inputs, arrays, schedule_model(model, inputs, floats).with_precision(precision))
