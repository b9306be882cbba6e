"""Rough times in microseconds, for families to rank their configs with. Only their order and ratios matter."""

from tuner.device.capabilities import Capabilities
from tuner.ops.tensor import ceil_div

_FLOPS_PER_BYTE = {"gpu": 22, "cpu": 12}  # typical of peak arithmetic over memory bandwidth
_LAUNCH_US = {"gpu": 4.0, "cpu": 30.0}


def launch_time(device: Capabilities) -> float:
    return _LAUNCH_US[device.kind]


def memory_time(nbytes: float, device: Capabilities) -> float:
    return nbytes * _FLOPS_PER_BYTE[device.kind] / device.peak_flops_per_us


def pass_time(nbytes: float, device: Capabilities) -> float:
    """A launch that only moves memory."""
    return launch_time(device) + memory_time(nbytes, device)


def kernel_time(device: Capabilities, *, groups: int, threads: int, group_work: float, nbytes: float) -> float:
    """A launch of `groups`, each of which takes as long as `group_work` multiply-adds at the peak rate.

    The busiest compute unit sets the time, and a GPU's unit needs several work-items a lane to hide its latencies.
    """
    rounds = ceil_div(groups, device.compute_units)
    arithmetic = rounds * group_work / (device.lanes * device.clock_mhz)
    moving = memory_time(nbytes, device) * device.compute_units / min(groups, device.compute_units)
    if device.kind == "gpu":
        crowd = rounds * threads / device.lanes
        arithmetic *= max(1 + 0.25 / crowd, 1.2 / crowd)
        moving *= max(1, 1.5 / crowd)
    return launch_time(device) + max(arithmetic, moving) + 0.2 * min(arithmetic, moving)
