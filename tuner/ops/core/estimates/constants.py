"""The constants of the estimates, from `configs/estimates/`.

A device's own file comes first, then the nominal one of its kind of GPU, and for all the rest the H100's.
"""

import tomllib
from functools import cache
from importlib import resources
from types import SimpleNamespace

from tuner.device.capabilities import Capabilities, architecture_of

FOLDER = resources.files("tuner.configs.estimates")
FALLBACK = "nvidia-h100-80gb-hbm3.toml"


@cache
def read_constants(name: str, gpu_vendor: str) -> dict[str, SimpleNamespace]:
    files = {file.name: file for file in FOLDER.iterdir()}
    names = (FALLBACK, f"any-{architecture_of(gpu_vendor)}.toml", f"{Capabilities(name).slug}.toml")
    sections: dict[str, SimpleNamespace] = {}
    for file in filter(None, map(files.get, names)):
        for section, values in tomllib.loads(file.read_text(encoding="utf-8")).items():
            vars(sections.setdefault(section, SimpleNamespace())).update(values)
    return sections


def constants(device: Capabilities) -> dict[str, SimpleNamespace]:
    """By section. All callers share the result, so the fitting script tries other values by setting them on it."""
    return read_constants(device.model_name, device.vendor if device.kind == "gpu" else "")
