"""The options with which a model was tuned: for the table to keep, and for later commands to take from it."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from tuner.errors import InputError, printable
from tuner.frontends.opening import file_start, is_language_model, model_format, open_language_model, open_model
from tuner.graph.model import Model
from tuner.ops.core.dtypes import FLOATS, dtype_name
from tuner.plan.dims import Dims, DimValues
from tuner.plan.dtypes import DTYPES
from tuner.table.models import ModelRecord, ModelRecords, Tuning


def models_among(sources: Iterable[str], options: Mapping[str, Any]) -> Iterator[Model]:
    """With the options of `workload_options`. Whoever reads the sources reports a bad one."""
    for path in map(Path, filter(os.path.exists, sources)):
        with suppress(InputError):
            if is_language_model(path):
                yield open_language_model(path)
            elif path.is_file() and model_format(path, file_start(path)):
                yield open_model(path, options["signature"], options["outputs"], host_nodes=options["host_nodes"])


def _sampled_dims(model: Model, samples: Mapping[str, Any]) -> Dims:
    sizes = model.bind_sizes({name: sample.shape for name, sample in samples.items() if name in model.inputs})
    return {name: DimValues.of([(size, size)]) for name, size in sizes.items()}


def own_options(model: Model, given: Tuning, samples: Mapping[str, Any]) -> Tuning:
    """With the model's own dimensions alone, those that the samples fix among them."""
    dims = {**_sampled_dims(model, samples), **given.dims}
    dtype = given.dtype and dtype_name(given.dtype, tuple(DTYPES), "cltune")
    return Tuning({name: dims[name] for name in model.sizes_among(dims) if name in dims}, dtype, given.precision)


def record_of(model: Model, tuning: Tuning) -> ModelRecord:
    return ModelRecord(model.digest, model.path.name if model.path else "", tunings=(tuning,))


def closest_tuning(model: Model, given: Tuning, samples: Mapping[str, Any], records: ModelRecords) -> Tuning | None:
    record = records.get(model.digest) if any(record.tunings for record in records.values()) else None
    return record.closest(own_options(model, given, samples)) if record else None


def with_remembered(
    models: Iterable[Model], given: Tuning, samples: Mapping[str, Any], records: ModelRecords, *, to_run: bool = False
) -> Tuning:
    """Each option that was not given is the table's, unless the models differ in it. That is said.

    A model's products can be tuned in 8 bits, but one that is `to_run` takes only a float type.
    """
    dims: dict[str, set[DimValues]] = {}
    tunings, labels = [], []
    for model in models:
        if tuning := closest_tuning(model, given, samples, records):
            tunings.append(tuning)
            labels.append(printable(model.label))
            open_names = set(model.sizes_among(tuning.dims)) - own_options(model, given, samples).dims.keys()
            for name in filter(open_names.__contains__, tuning.dims):
                dims.setdefault(name, set()).add(tuning.dims[name])

    def agreed(values: set[str | None]) -> str | None:
        return values.pop() if len(values) == 1 else None

    taken = Tuning(
        {name: values.pop() for name, values in dims.items() if len(values) == 1},
        None if given.dtype else agreed({own.dtype if own.dtype in FLOATS or not to_run else None for own in tunings}),
        None if given.precision else agreed({tuning.precision for tuning in tunings}),
    )
    if str(taken):
        click.echo(f"Using {taken}, as the table remembers for {', '.join(labels)}.", err=True)
    return Tuning({**taken.dims, **given.dims}, given.dtype or taken.dtype, given.precision or taken.precision)
