"""Rough times in microseconds, for families to rank their configs with. Only their order and ratios matter."""

from typing import NamedTuple

from tuner.device.capabilities import Capabilities
from tuner.ops.tensor import ceil_div

_FLOPS_PER_BYTE = {"gpu": 22, "cpu": 12}  # typical of peak arithmetic over memory bandwidth
_CACHE_PER_UNIT = 190_000
_REGISTERS_PER_LANE = 512
_LOAD_CYCLES, _START_CYCLES = 550, 4000
_LAUNCH_US = {"gpu": 3.0, "cpu": 30.0}


def launch_time(device: Capabilities) -> float:
    return _LAUNCH_US[device.kind]


def memory_time(nbytes: float, device: Capabilities) -> float:
    return nbytes * _FLOPS_PER_BYTE[device.kind] / device.peak_flops_per_us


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
    rounds = ceil_div(groups, device.compute_units)
    arithmetic = rounds * group_work / (device.lanes * device.clock_mhz)
    moving = memory_time(nbytes, device) * device.compute_units / min(groups, device.compute_units)
    if device.kind == "gpu":
        crowd = rounds * threads / device.lanes
        arithmetic *= max(1 + 0.25 / crowd, 1.2 / crowd)
        moving *= max(1, 1.5 / crowd)
        arithmetic = max(arithmetic, loads * _LOAD_CYCLES / device.clock_mhz) + _START_CYCLES / device.clock_mhz
    return launch_time(device) + max(arithmetic, moving) + 0.2 * min(arithmetic, moving)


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
    """Of the start and the end together."""
    idle: float
    """The part of a warp's time that other warps cannot fill."""


def loop_time(device: Capabilities, loop: Loop, groups: int, nbytes: float) -> float:
    """The busiest compute unit runs its groups in waves, and the last wave may be thin."""
    threads, resident, rounds, work, latency, end_work, end_latency, idle = loop
    full_waves, rest = divmod(ceil_div(groups, device.compute_units), resident)
    cycles = 0.0
    for waves, count in ((full_waves, resident), (rest > 0, rest)):
        if waves:
            crowd = ceil_div(count * threads, device.lanes)
            cycles += waves * (
                rounds * ((work * (crowd + idle)) ** 3 + latency**3) ** (1 / 3) + crowd * end_work + end_latency
            )
    moving = memory_time(nbytes, device) * (0.6 if nbytes < _CACHE_PER_UNIT * device.compute_units else 1)
    return float(launch_time(device) + ((cycles / device.clock_mhz) ** 4 + moving**4) ** 0.25)


def resident_groups(device: Capabilities, threads: int, registers: float, local_bytes: int) -> int:
    by_registers = _REGISTERS_PER_LANE * device.lanes // (threads * min(255, int(registers)))
    return max(1, min(by_registers, device.local_memory // local_bytes, 16 * device.lanes // threads))
