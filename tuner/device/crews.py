"""The work-groups that a device gives a persistent launch."""

from tuner.device.capabilities import Capabilities
from tuner.plan.phases import Crew


def crew_threads(device: Capabilities) -> tuple[int, ...]:
    """The sizes of work-group that it may have, the usual one first. A smaller one's work-items get more registers."""
    return (1,) if device.kind == "cpu" else (512, 256)


def crew_of(device: Capabilities, threads: int) -> Crew:
    """A CPU's cores are not all equally free, so each has several slots of a phase to draw."""
    units, is_cpu = device.compute_units, device.kind == "cpu"
    return Crew(units, threads, 4 * units if is_cpu else units, 1024 if is_cpu else 4096, device.local_memory)
