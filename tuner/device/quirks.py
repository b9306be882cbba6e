"""Driver behaviour that the project works around: each quirk is data, with its reason."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from tuner.device.capabilities import Capabilities, architecture_of
from tuner.device.pocl.target import needs_target


@dataclass(frozen=True)
class Driver:
    """What a quirk is recognised by."""

    platform: str
    """Its name and version."""
    device_version: str
    device: Capabilities


@dataclass(frozen=True)
class Quirk:
    name: str
    reason: str
    applies: Callable[[Driver], bool]
    changes: Mapping[str, Any] = field(default_factory=dict)


QUIRKS = (
    Quirk(
        "wide-built-ins",
        "built-in functions go wrong on 16-wide vectors, so kernels use only operators at that width",
        applies=lambda driver: "PoCL 3.0" in driver.platform,
    ),
    Quirk(
        "system-linker",
        "each kernel is linked with the system's ld and gcc's development files",
        applies=lambda driver: "PoCL" in driver.platform and "Windows" not in driver.platform,
        changes={"needs_linker": True},
    ),
    Quirk(
        "slow-binaries",
        "reading a binary compiles the program again, so candidates are left to the driver's own cache",
        applies=lambda driver: "PoCL" in driver.platform,
        changes={"slow_binaries": True},
    ),
    Quirk(
        "dropped-buffer-images",
        "a launch crashes if its 1-D buffer image is released first, so a run that has one is waited for",
        applies=lambda driver: "PoCL" in driver.platform,
        changes={"retains_buffer_images": False},
    ),
    Quirk(
        "called-built-ins",
        "it calls even min and mul_hi, so kernels bring their own",
        applies=lambda driver: "PoCL" in driver.platform and driver.device.kind == "cpu",
    ),
    Quirk(
        "slow-launches",
        "each launch wakes its threads and allocates memory, so a decoding step is one launch, whose threads wait",
        applies=lambda driver: "PoCL" in driver.platform and driver.device.kind == "cpu",
        changes={"group_waits": True},
    ),
    Quirk(
        "processor-target",
        "its compiler does not know this processor, so another target is written into the driver's memory; "
        "CLTUNE_POCL_TARGET=0 turns that off",
        applies=lambda driver: needs_target(driver.platform, driver.device_version, driver.device.vector_width),
    ),
    Quirk(
        "no-event-times",
        "events do not hold device times, so the host clock is used",
        applies=lambda driver: "Oclgrind" in driver.platform,
        changes={"event_times": False},
    ),
    Quirk(
        "fragile-compiler",
        "its compiler may crash on a kernel that needs too many registers, so another process builds each one first",
        applies=lambda driver: "rusticl" in driver.platform and driver.device.kind == "gpu",
        changes={"fragile_compiler": True},
    ),
    Quirk(
        "real-calls",
        "its compiler crashes on a call that passes an image, so kernels have their helpers inlined before it",
        applies=lambda driver: driver.device.name.startswith("llvmpipe"),
        changes={"inlines_helpers": False},
    ),
    Quirk(
        "simulator",
        "it claims every device type, so it is listed as a CPU",
        applies=lambda driver: "Oclgrind" in driver.platform,
        changes={"kind": "cpu", "watchdog": False},
    ),
    Quirk(
        "false-clock-rate",
        "the clock rate that it reports is no real one, so a usual one is assumed",
        applies=lambda driver: driver.device.clock_mhz < 100,
        changes={"clock_mhz": 1000},
    ),
    Quirk(
        "false-compute-units",
        "the number of compute units that it reports is no real one, so a phone's is assumed",
        applies=lambda driver: not 0 < driver.device.compute_units <= 4096,
        changes={"compute_units": 4},
    ),
    Quirk(
        "low-group-limits",
        "a kernel may launch with larger work-groups than it reports, so the launch decides",
        applies=lambda driver: driver.device.vendor.startswith("NVIDIA"),
        changes={"kernel_group_limits": False},
    ),
    Quirk(
        "serial-builds",
        "a process builds one program at a time, so a model's are built in several",
        applies=lambda driver: driver.device.vendor.startswith("NVIDIA"),
        changes={"parallel_builds": False},
    ),
    Quirk(
        "late-submission",
        "the GPU idles until the queue is flushed, so a run flushes it every 24 launches",
        applies=lambda driver: driver.device.kind == "gpu" and architecture_of(driver.device.vendor) == "mali",
        changes={"flush_period": 24},
    ),
    Quirk(
        "slow-replay",
        "replaying launches takes the host longer than making them, so none is recorded",
        applies=lambda driver: driver.device.replay and driver.device.kind == "cpu" and "PoCL" not in driver.platform,
        changes={"replay": False},
    ),
)


def apply_quirks(device: Capabilities, platform: str, device_version: str = "") -> Capabilities:
    driver = Driver(platform, device_version, device)
    for quirk in QUIRKS:
        if quirk.applies(driver):
            device = replace(device, quirks=(*device.quirks, quirk.name), **quirk.changes)
    return device
