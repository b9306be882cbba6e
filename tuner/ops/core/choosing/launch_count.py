"""Configs with one launch. A model of short steps waits for the host, which pays for each launch however short."""

from collections.abc import Iterator
from typing import Any

from tuner.device.capabilities import Capabilities
from tuner.ops.core.config import Config
from tuner.ops.core.estimates.constants import constants
from tuner.ops.core.family import estimate, make_plan, shortlist, why_illegal
from tuner.ops.core.problem import Call


def launch_cost(device: Capabilities) -> float:
    """What a launch fewer is worth, in microseconds: as measured on the device, or else the nominal figure."""
    return device.launch_us or float(constants(device)["hardware"].host_launch_us)


def paced(time_us: float, launches: int, device: Capabilities) -> float:
    """A plan's time among others: the host enqueues while the device works, so the slower of the two sets the pace.

    One launch is the least that any candidate has, so its cost would only hide their differences.
    """
    return time_us if launches == 1 else max(time_us, launches * device.launch_us + time_us / 100)


def launch_count(config: Config, call: Call[Any], device: Capabilities) -> int:
    """Without those of post-ops, for which a guess does not give up a faster family."""
    return len(make_plan(config, call.without_post_ops(), device).steps)


def with_one_launch(config: Config, call: Call[Any], device: Capabilities, slack: float = 1) -> Iterator[Config]:
    """Those that may take the place of a config with several, the fastest first by their estimates.

    None is estimated to take longer than `slack` times the config and a launch.
    """
    if launch_count(config, call, device) == 1:
        return
    problem = call.problem
    variants = problem.families()[config.family].adapt(config, problem, device).variants
    legal = (other for other in (*variants, *shortlist(problem, device)) if not why_illegal(other, problem, device))
    times = {other: estimate(other, problem, device) for other in (config, *legal)}
    limit = slack * times[config] + launch_cost(device)
    close = (other for other in sorted(times, key=times.__getitem__) if times[other] <= limit)
    yield from (other for other in close if launch_count(other, call, device) == 1)
