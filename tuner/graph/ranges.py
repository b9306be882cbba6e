"""Measuring on a sample which of a model's tensors are too large for float16."""

from collections.abc import Mapping

import numpy as np

from tuner.errors import InputError, warn
from tuner.graph.folding import largest_finite
from tuner.graph.model import Inputs, Model
from tuner.graph.samples import example_inputs
from tuner.graph.tensor import Array
from tuner.ops.core.dtypes import FLOATS
from tuner.table.models import ModelRecord, ModelRecords

_HEADROOM = 8
"""Other inputs may give values this many times the sample's."""


def _overflows(values: Array) -> bool:
    return values.dtype.name in FLOATS and largest_finite(values) * _HEADROOM > float(np.finfo(np.float16).max)


def _overflowing(model: Model, arrays: Mapping[str, Array]) -> frozenset[str]:
    try:
        tensors = model.reference_tensors(arrays)
    except InputError as error:
        warn(f"no ranges are measured for float16, because {error}")
        tensors = {}
    return frozenset(name for name, values in {**arrays, **tensors}.items() if _overflows(values))


def remembered(model: Model, dtype: str | None, records: ModelRecords | None) -> frozenset[str]:
    """The names of the model's tensors that are known to overflow that type."""
    record = records.get(model.digest) if records and dtype == "float16" else None
    return record.float32 if record else frozenset()


def measured_records(
    model: Model,
    dtype: str | None,
    inputs: Inputs,
    samples: Mapping[str, Array],
    known: ModelRecords,
) -> ModelRecords:
    """The record of this model, from what is known and what the samples add. None where no tensor overflows."""
    names = remembered(model, dtype, known)
    if dtype == "float16" and samples and not model.unsupported and inputs.keys() == model.inputs.keys():
        names |= _overflowing(model, example_inputs(inputs, samples, model))
    if not names:
        return {}
    return {model.digest: ModelRecord(model.digest, model.path.name if model.path else "", names)}
