"""Rough times in microseconds, for families to rank their configs with. Only their order and ratios matter."""

from typing import NamedTuple

from tuner.device.capabilities import Capabilities
from tuner.ops.core.estimates.constants import constants
from tuner.ops.core.tensor import ceil_div


def launch_time(device: Capabilities) -> float:
    return float(constants(device)[device.kind].launch_us)


def memory_time(nbytes: float, device: Capabilities) -> float:
    return float(nbytes * constants(device)[device.kind].flops_per_byte / device.peak_flops_per_us)


def pass_time(nbytes: float, device: Capabilities) -> float:
    """A launch that only moves memory."""
    return launch_time(device) + memory_time(nbytes, device)


def kernel_time(
    device: Capabilities, *, groups: int, threads: int, group_work: float, nbytes: float, loads: float = 1
) -> float:
    """A launch of `groups`, each of which takes as long as `group_work` multiply-adds at the peak rate.

    The busiest compute unit sets the time, and a GPU's unit needs several work-items a lane to hide its latencies.
    `loads` is how often a work-item waits for memory, one wait after another.
    """
    rounds, c = ceil_div(groups, device.compute_units), constants(device)[device.kind]
    arithmetic = rounds * group_work / (device.lanes * device.clock_mhz)
    moving = memory_time(nbytes, device) * device.compute_units / min(groups, device.compute_units)
    if device.kind == "gpu":
        occupancy = rounds * max(threads, 1) / device.lanes
        arithmetic *= max(1 + c.idle / occupancy, c.arithmetic_occupancy / occupancy)
        moving *= max(1, c.memory_occupancy / occupancy)
        arithmetic = max(arithmetic, loads * c.load_latency / device.clock_mhz) + c.start_latency / device.clock_mhz
    return float(c.launch_us + max(arithmetic, moving) + c.overlap * min(arithmetic, moving))


class Loop(NamedTuple):
    """A work-group that goes round a main loop. Work is in cycles of one work-item; latencies are in cycles too."""

    threads: int
    resident: int
    """How many such groups fit a compute unit at once."""
    rounds: int
    work: float
    latency: float
    """The least that a round takes, however little work it has."""
    end_work: float
    end_latency: float
    """The latency of the start and the end together."""
    idle: float
    """The part of a warp's time that other warps cannot fill."""


def loop_time(device: Capabilities, loop: Loop, groups: int, nbytes: float) -> float:
    """The busiest compute unit runs its groups in waves, and the last wave may be thin."""
    threads, resident, rounds, work, latency, end_work, end_latency, idle = loop
    full_waves, rest = divmod(ceil_div(groups, device.compute_units), resident)
    cycles = 0.0
    for waves, count in ((full_waves, resident), (rest > 0, rest)):
        if waves:
            occupancy = ceil_div(count * threads, device.lanes)
            cycles += waves * (
                rounds * ((work * (occupancy + idle)) ** 3 + latency**3) ** (1 / 3) + occupancy * end_work + end_latency
            )
    return launch_with_memory(device, cycles, nbytes)


def launch_with_memory(device: Capabilities, cycles: float, nbytes: float) -> float:
    """A launch whose busiest compute unit takes `cycles`, while `nbytes` move from memory or the cache."""
    c = constants(device)
    fits_cache = nbytes < c["hardware"].cache_per_unit * device.compute_units
    moving = memory_time(nbytes, device) * (c["loop"].cached if fits_cache else 1)
    return float(launch_time(device) + ((cycles / device.clock_mhz) ** 4 + moving**4) ** 0.25)


def resident_groups(device: Capabilities, threads: int, registers: float, local_bytes: int) -> int:
    available: int = constants(device)["hardware"].registers_per_lane * device.lanes
    by_registers = available // (threads * min(255, int(registers)))
    return max(1, min(by_registers, device.local_memory // local_bytes, 16 * device.lanes // threads))
