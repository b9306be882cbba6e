"""Finding each source of a workload, and the reader for its kind."""

import itertools
import math
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path
from types import MappingProxyType
from typing import Any

from tuner.errors import InputError, printable
from tuner.frontends.opening import NO_CUT, NO_HOST, file_start, is_language_model, model_format
from tuner.graph.samples import require_symbols
from tuner.ops.core.dtypes import dtype_name
from tuner.ops.core.fields import whole_number
from tuner.ops.core.tensor import MAX_ELEMENTS
from tuner.plan.dims import DimValues
from tuner.plan.dtypes import DTYPES
from tuner.plan.expressions import Dims
from tuner.plan.ladder import first_sizes
from tuner.table.models import ModelRecords
from tuner.workloads.grids import add_grids
from tuner.workloads.misses import add_misses
from tuner.workloads.model_range import Calls, ModelRange
from tuner.workloads.rows import add_rows
from tuner.workloads.workload import EmptyWorkloadError, Workload

Source = str | os.PathLike[str]
Spans = Sequence[tuple[int, int]]

MAX_COMBINATIONS = 1024
_JSON_START = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*("|$)')


def _bundled() -> dict[str, Traversable]:
    files = resources.files("tuner.configs.workloads").iterdir()
    return {Path(file.name).stem: file for file in files if file.name.endswith((".csv", ".toml"))}


def bundled_names() -> list[str]:
    return sorted(_bundled())


def _normalised_name(name: str) -> str:
    """ResNet-50 and resnet_50 are resnet50."""
    return re.sub(r"[-_ ]", "", name.lower())


def _add_file(
    workload: Workload, path: Path, dtype: str | None, dims: Mapping[str, int], samples: Mapping[str, Any]
) -> None:
    start, suffix = file_start(path), path.suffix.lower()
    form = model_format(path, start)
    if not start:  # as is the log of a program that missed nothing
        workload.notices.append(f"{path} is empty")
    elif _JSON_START.match(start) or suffix == ".jsonl":
        add_misses(workload, path)
    elif is_language_model(path):
        from tuner.workloads.language_model import add_language_model

        add_language_model(workload, path, dtype, dims)
    elif form:
        from tuner.workloads.graph_model import add_model

        add_model(workload, path, dtype, dims, samples)
    elif suffix == ".toml":
        add_grids(workload, path, dtype, dims)
    elif b"\0" in start and not start.startswith((b"\xff\xfe", b"\xfe\xff")) and suffix != ".gz":
        raise InputError(
            f"{path} is not an ONNX model, CSV, TOML or a miss log, nor GGUF or TFLite; export it as ONNX or as CSV"
        )
    else:
        add_rows(workload, path, dtype)


def _calls_at(known: Workload, path: Path, dtype: str | None, samples: Mapping[str, Any], size: Dims) -> Calls:
    workload = Workload(
        known_records={**known.known_records, **known.records},
        varying=known.varying,
        signature=known.signature,
        outputs=known.outputs,
        host_nodes=known.host_nodes,
    )
    seen = Counter[str]()
    with suppress(InputError):
        _add_file(workload, path, dtype, size, samples)
    calls = {}
    for model in workload.runnable:
        for step, key in zip(model.steps, model.calls, strict=True):
            calls[step.name, seen[step.name]] = key
            seen[step.name] += 1
    return calls


def _add_at_all_sizes(
    workload: Workload, path: Path, dtype: str | None, dims: Mapping[str, Spans], samples: Mapping[str, Any]
) -> None:
    """For each combination of the sizes and ranges of those dims that it has, which the first reading shows.

    A range is read at its largest size, and then at a few others.
    """
    others, workload.dims = workload.dims, set()
    first = {name: spans[0][1] for name, spans in dims.items()}
    models: dict[tuple[int, ...], list[Path]] = {}

    def add(size: Dims) -> list[Path]:
        """Once for each size. Gives the model that it adds, if that can run."""
        if (key := tuple({**first, **size}.values())) not in models:
            before = len(workload.models)
            _add_file(workload, path, dtype, {**first, **size}, samples)
            models[key] = list(workload.models)[before:]
        return models[key]

    add(first)
    own = {name: spans for name, spans in dims.items() if name in workload.dims}
    if (count := math.prod(map(len, own.values()))) > MAX_COMBINATIONS:
        raise InputError(f"--dim gives {path} {count:,} combinations of sizes, over the limit of {MAX_COMBINATIONS:,}")
    left_out = {key: [*names] for key, names in workload.left_out.items()}
    for spans in itertools.product(*own.values()):
        ranges = dict(zip(own, spans, strict=True))
        *smaller, largest = first_sizes(ranges)
        if (added := add(largest)) and smaller:
            workload.add_range(added[0], ModelRange(ranges, partial(_calls_at, workload, path, dtype, samples)))
        else:
            for size in smaller:
                add(size)
    if len(models) > 1:  # what is said of a source is said once
        workload.notices[:] = dict.fromkeys(workload.notices)
        workload.left_out = {key: list(dict.fromkeys(names)) for key, names in workload.left_out.items()} | left_out
    workload.dims |= others


def _spans(name: str, given: int | Iterable[int] | DimValues) -> Spans:
    if isinstance(given, DimValues):
        return given.spans
    values = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    sizes = list(dict.fromkeys(whole_number(f"--dim {name}", size, least=0) for size in values))
    if not sizes:
        raise InputError(f"--dim {name} has no value")
    if max(sizes) > MAX_ELEMENTS:
        raise InputError(f"--dim {name} must be at most {MAX_ELEMENTS:,}")
    return [(size, size) for size in sizes]


def read_workloads(
    sources: Iterable[Source],
    *,
    dtype: str | None = None,
    dims: Mapping[str, int | Iterable[int] | DimValues] = MappingProxyType({}),
    skip_too_large: bool = False,
    samples: Mapping[str, Any] = MappingProxyType({}),
    records: ModelRecords = MappingProxyType({}),
    signature: str | None = None,
    outputs: Sequence[str] = (),
    host_nodes: bool = False,
) -> Workload:
    """Reads every source, and adds up the counts of equal problems. It needs no device.

    Args:
        sources: Models, CSV or TOML files, miss logs, or bundled workloads. A file comes before a name.
        dtype: For rows that name none, and in place of a model's float types.
        dims: Values for the symbolic sizes of a model or a TOML file. It is read for each combination of several.
        skip_too_large: Passes over a row whose tensors are past the limit on their size, with a notice.
        samples: Arrays for a model's inputs. They give its sizes, and a run on them the shapes that depend on data.
        records: A table's `models`, which name the tensors that stay in float32.
        signature: The entry point of a TFLite model.
        outputs: Tensors of an ONNX model, which is cut down to what they need.
        host_nodes: As for a `Session`.
    """
    dtype = dtype and dtype_name(dtype, tuple(DTYPES), "cltune")
    sizes = {name: _spans(name, given) for name, given in dims.items()}
    sources = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
    workload = Workload(skip_too_large=skip_too_large, known_records=records, signature=signature, outputs=outputs)
    workload.host_nodes = host_nodes
    workload.varying = {name for name, spans in sizes.items() if len({*itertools.chain(*spans)}) > 1}
    bundled = {_normalised_name(name): file for name, file in _bundled().items()}
    for source in (os.fspath(source) for source in sources):
        # Unlike Path's, these answer False for a name that is too long.
        exists, is_directory = os.path.exists(source), os.path.isdir(source)  # noqa: PTH110, PTH112
        if _normalised_name(source) in bundled and (is_directory or not exists):
            with resources.as_file(bundled[_normalised_name(source)]) as path:
                _add_at_all_sizes(workload, path, dtype, sizes, samples)
        elif exists:
            _add_at_all_sizes(workload, Path(source), dtype, sizes, samples)
        else:
            raise InputError(f"{source} is neither a file nor a bundled workload ({', '.join(bundled_names())})")

    require_symbols(dims.keys(), workload.dims, "workload")
    if signature is not None and not workload.inputs and not workload.models:
        raise InputError("a signature can be chosen only from a TFLite file")
    if outputs and not workload.inputs and not workload.models:
        raise InputError(NO_CUT)
    if host_nodes and not workload.inputs and not workload.models:
        raise InputError(NO_HOST)
    if unknown := samples.keys() - workload.inputs:
        known = f"it has {', '.join(map(printable, sorted(workload.inputs)))}" if workload.inputs else "it has no model"
        raise InputError(f"--sample {printable(min(unknown))}: the workload has no input of this name; {known}")
    if not workload.counts:
        causes = [*workload.notices, *(f"{kind} is left out, because {why}" for kind, why in workload.left_out)]
        message = "; ".join([f"found no problem to tune in {', '.join(map(str, sources))}", *causes[:5]])
        raise EmptyWorkloadError(message, workload)
    if dtype and all(getattr(problem, "dtype", None) != dtype for problem in workload.counts):
        workload.notices.append(f"--dtype {dtype} changes nothing: every problem has a dtype of its own")
    return workload
