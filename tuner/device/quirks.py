"""Driver behaviour that the project works around: each quirk is data, with its reason."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from tuner.device.capabilities import Capabilities


@dataclass(frozen=True)
class Quirk:
    name: str
    reason: str
    applies: Callable[[str], bool]
    """Takes the platform's name and version."""
    changes: Mapping[str, Any] = field(default_factory=dict)


QUIRKS = (
    Quirk(
        "wide-built-ins",
        "built-in functions go wrong on 16-wide vectors, so kernels use only operators at that width",
        applies=lambda platform: "PoCL 3.0" in platform,
    ),
    Quirk(
        "system-linker",
        "each kernel is linked with the system's ld and gcc's development files",
        applies=lambda platform: "PoCL" in platform,
        changes={"needs_linker": True},
    ),
    Quirk(
        "slow-binaries",
        "reading a binary compiles the program again, so candidates are left to the driver's own cache",
        applies=lambda platform: "PoCL" in platform,
        changes={"slow_binaries": True},
    ),
    Quirk(
        "no-event-times",
        "events do not hold device times, so the host clock is used",
        applies=lambda platform: "rusticl" in platform or "Oclgrind" in platform,
        changes={"event_times": False},
    ),
    Quirk(
        "simulator",
        "it claims every device type, so it is listed as a CPU",
        applies=lambda platform: "Oclgrind" in platform,
        changes={"kind": "cpu"},
    ),
)


def apply_quirks(device: Capabilities, platform: str) -> Capabilities:
    for quirk in QUIRKS:
        if quirk.applies(platform):
            device = replace(device, quirks=(*device.quirks, quirk.name), **quirk.changes)
    return device
