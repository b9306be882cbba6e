"""The config of a model's step, for which launches and the memory of weights count too."""

from dataclasses import replace
from typing import Any

from tuner.device.capabilities import Capabilities
from tuner.graph.fused_steps import FusedStep, fusable_steps, with_fused
from tuner.graph.layout import Schedule
from tuner.ops.core.choosing.launch_count import launch_cost, launch_count, with_one_launch
from tuner.ops.core.config import Config
from tuner.ops.core.context import CallKey, context_of
from tuner.ops.core.family import complete, default_config, estimate, make_plan, shortlist, why_illegal
from tuner.ops.core.problem import Call
from tuner.ops.fused.chain import SEPARATE, Chain
from tuner.plan.joining import memory_of
from tuner.plan.packing import packed_plan
from tuner.plan.plan import Plan
from tuner.plan.sizes import at_example
from tuner.table.lookup import Choice, Lookup

_MAX_GROWTH = 1.5
"""How many times its weights' bytes a config may keep, where no measurement speaks for it."""
_MAX_SLOWDOWN = 2
"""How many times as long, by the estimates, a config may take for keeping less."""
_CLOSE = 1.15
"""Estimates that differ by less than this factor do not tell which config is faster."""


def _fewest_launches(call: Call[Any], choice: Choice, lookup: Lookup, device: Capabilities) -> Choice:
    """A runner-up of a plain entry, if it saves the host more than it costs the device. A call's times count that."""
    entry = lookup.entry(call.problem, context_of(call))
    if device.kind == "cpu" or not entry or entry.context or entry.config != choice.config:
        return choice
    if (launches := launch_count(entry.config, call, device)) == 1:
        return choice
    limit = entry.time_us + (launches - 1) * launch_cost(device)
    close = sorted((other for other in entry.runners_up if other.time_us < limit), key=lambda other: other.time_us)
    configs = (complete(other.config, call.problem) for other in close)
    legal = (config for config in configs if not why_illegal(config, call.problem, device))
    if single := next((config for config in legal if launch_count(config, call, device) == 1), None):
        return Choice(single, "exact", f"it has one launch, and is little slower than the entry for {entry.problem}")
    return choice


def _fused_choice(call: Call[Chain], lookup: Lookup, device: Capabilities) -> Choice:
    """Its entry's. Without one it is `separate`, unless on a CPU the estimates say that it beats the model's steps."""
    choice, steps = lookup.choose(call.problem, context_of(call)), call.variant.steps if call.variant else ()
    if choice.source == "exact" or choice.config.family == SEPARATE:
        return choice
    if device.kind == "cpu":
        apart = sum(estimate(model_choice(own, lookup, device).config, own.problem, device) for own in steps)
        if not steps or estimate(choice.config, call.problem, device) < apart:
            return choice
    return Choice(Config(family=SEPARATE), "default", "nothing shows that the fused call is faster than its steps")


def worth_asking(schedule: Schedule, lookup: Lookup, device: Capabilities) -> list[FusedStep]:
    """A GPU fuses only what was measured, so without such entries its plans are made as if there were no choice."""
    steps = fusable_steps(schedule)
    return [own for own in steps if device.kind == "cpu" or lookup.neighbours(at_example(own.step.call.problem), 1)]


def chosen_fusions(schedule: Schedule, lookup: Lookup, device: Capabilities) -> list[FusedStep]:
    """For one size."""
    steps = worth_asking(schedule, lookup, device)
    return [own for own in steps if model_choice(own.step.call, lookup, device).config.family != SEPARATE]


def fused_schedule(schedule: Schedule, lookup: Lookup, device: Capabilities) -> Schedule:
    return with_fused(schedule, chosen_fusions(schedule, lookup, device))


def model_choice(call: Call[Any], lookup: Lookup, device: Capabilities) -> Choice:
    """The lookup's, unless one with a single launch is little slower.

    A guess is also no reason to keep several times a model's weights, as Winograd does. Weights that are only packed,
    padded or widened are worth their memory, since the kernels that do without are many times slower.
    """
    if isinstance(call.problem, Chain):
        return _fused_choice(call, lookup, device)
    problem, weights = call.problem, sum(tensor.nbytes for tensor in call.tensors.values() if tensor.constant)
    if (choice := lookup.choose(problem, context_of(call))).source not in ("predicted", "default"):
        return _fewest_launches(call, choice, lookup, device)

    def kept(config: Config) -> int:
        plan = make_plan(config, call, device)
        read = memory_of(plan.steps) | {image.buffer for image in plan.images}
        return sum(scratch.nbytes for scratch in plan.scratch if scratch.constant and scratch.name in read)

    own, families = choice.config, problem.families()
    room, by_estimate = _MAX_GROWTH * weights + 2**16, choice.by_estimate
    if by_estimate and families[own.family].mixes_terms and kept(own) > room:
        plain = next(config for config in shortlist(problem, device) if not families[config.family].mixes_terms)
        if estimate(plain, problem, device) <= _MAX_SLOWDOWN * estimate(own, problem, device):
            own = plain
    single = with_one_launch(own, call, device, _CLOSE if by_estimate else 1)
    if device.kind == "cpu":  # its launches cost far less than estimates can be wrong between families
        single = (config for config in single if config.family == own.family)
    return replace(choice, config=next((config for config in single if kept(config) <= max(room, kept(own))), own))


def default_for(key: CallKey, device: Capabilities) -> Config:
    """What runs where no table says better."""
    if not key.context:
        return default_config(key.problem, device)
    return model_choice(key.call, Lookup([], device), device).config


def for_driver(plan: Plan, device: Capabilities) -> Plan:
    """A step's plan as a model runs it."""
    return packed_plan(plan) if device.inline_ptx else plan


def raced_plan(key: CallKey, config: Config, device: Capabilities) -> Plan:
    """What the finals verify and time."""
    plan = key.plan(config, device)
    return for_driver(plan, device) if key.context else plan


def is_timed(call: Call[Any], config: Config, lookup: Lookup, device: Capabilities) -> bool:
    """Whether a model's step runs the very programs that were timed for its entry, under this driver."""
    entry = lookup.entry(call.problem, context_of(call))
    if not entry or config not in dict(entry.timed) or entry.staleness(device.driver, device):
        return False
    if why_illegal(config, entry.problem, device):
        return False
    plans = (raced_plan(entry.key, config, device), for_driver(make_plan(config, call, device), device))
    timed, run = ([(launch.program, launch.kernel) for launch in plan.launches] for plan in plans)
    return timed == run
