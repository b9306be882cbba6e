"""`CLTUNE_WITHOUT`, which hides capabilities so that a device takes the paths of one that lacks them."""

import os
import re
from collections.abc import Set
from dataclasses import replace
from typing import Any

from tuner.device.capabilities import Capabilities
from tuner.errors import InputError

_CHANGES: dict[str, dict[str, Any]] = {
    "ptx": {"inline_ptx": False, "mma": False, "wgmma": False},
    "images": dict.fromkeys(
        ("image_width", "image_height", "image_buffer_size", "image_pitch_alignment", "image_base_alignment"), 0
    ),
    "subgroups": {"subgroups": False, "subgroup_standard": ""},
    "fp16": {"fp16": False},
    "dot": {"dot_product": "none", "mmul": False},
    "replay": {"replay": False},
    "waits": {"group_waits": False},
}


def hidden_by_environment() -> frozenset[str]:
    words = re.findall(r"[^,\s]+", os.environ.get("CLTUNE_WITHOUT", ""))
    if unknown := [word for word in words if word.lower() not in _CHANGES]:
        raise InputError(f"CLTUNE_WITHOUT cannot hide {unknown[0]!r:.60}; it takes {', '.join(_CHANGES)}")
    return frozenset(map(str.lower, words))


def hide(device: Capabilities, hidden: Set[str]) -> Capabilities:
    """Under a name of its own, which keeps its table and its journal rows apart from the whole device's."""
    words = [word for word in _CHANGES if word in hidden or word in device.without.split(",")]
    if not words:
        return device
    changes = {name: value for word in words for name, value in _CHANGES[word].items()}
    if "ptx" in words and device.dot_product == "dp4a":
        changes["dot_product"] = "none"
    if "ptx" in words and device.kind == "gpu":
        changes["group_waits"] = False
    without = ",".join(words)
    return replace(device, name=f"{device.model_name} without {without}", without=without, **changes)
