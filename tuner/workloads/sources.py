"""Finding each source of a workload, and the reader for its kind."""

import os
from collections.abc import Iterable, Mapping
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path
from types import MappingProxyType

from tuner.errors import InputError
from tuner.workloads.rows import add_rows
from tuner.workloads.workload import Workload

Source = str | os.PathLike[str]


def _bundled() -> dict[str, Traversable]:
    files = resources.files("tuner.configs.workloads").iterdir()
    return {Path(file.name).stem: file for file in files if file.name.endswith((".csv", ".toml"))}


def bundled_names() -> list[str]:
    return sorted(_bundled())


def read_workloads(
    sources: Iterable[Source], *, dtype: str | None = None, dims: Mapping[str, int] = MappingProxyType({})
) -> Workload:
    workload = Workload()
    for source in sources:
        if os.path.exists(source):  # noqa: PTH110
            add_rows(workload, Path(source), dtype)
        elif file := _bundled().get(str(source)):
            with resources.as_file(file) as path:
                add_rows(workload, path, dtype)
        else:
            raise InputError(f"{source} is neither a file nor a bundled workload ({', '.join(bundled_names())})")
    return workload
