"""The one way from a schedule to the plan that `Session`, `bench` and a bundle run."""

import math
from typing import Any

from tuner.errors import InputError
from tuner.graph.choices import for_driver, model_choice
from tuner.graph.joining import ModelPlan, joined
from tuner.graph.layout import Schedule
from tuner.ops.core.family import make_plan
from tuner.ops.core.problem import Call
from tuner.plan.plan import Plan
from tuner.runtime.fallback import Fallback
from tuner.table.lookup import Choice


def build_programs(schedule: Schedule, fallback: Fallback, *, progress: bool = True, seconds: float = math.inf) -> None:
    """Those of the table's configs, in parallel and into the cache."""
    device, calls = fallback.device, (step.call for step in schedule.steps)
    plans = (for_driver(make_plan(model_choice(c, fallback.lookup, device).config, c, device), device) for c in calls)
    fallback.build_all({launch.program: launch for plan in plans for launch in plan.launches}, progress, seconds)


def model_plan(schedule: Schedule, fallback: Fallback, *, progress: bool = True) -> ModelPlan:
    """With the table's configs, or where the driver refuses one, with the next that builds."""
    device = fallback.device
    sizes = (tensor.nbytes for step in schedule.steps for tensor in step.call.problem.tensors().values())
    if (largest := max(sizes, default=0)) > device.max_allocation:
        raise InputError(f"a tensor of {largest:,} bytes is too large: the device allows {device.max_allocation:,}")
    build_programs(schedule, fallback, progress=progress)

    def planned(call: Call[Any]) -> tuple[Choice, Plan]:
        choice = model_choice(call, fallback.lookup, device)
        return fallback.first_built(call, choice, lambda choice, plan: (choice, for_driver(plan, device)))

    return joined(schedule, planned)
