"""The config of a model's step, for which launches and the memory of weights count too."""

from dataclasses import replace
from typing import Any

from tuner.device.capabilities import Capabilities
from tuner.ops.core.choosing.launch_count import launch_cost, launch_count, with_one_launch
from tuner.ops.core.config import Config
from tuner.ops.core.context import CallKey, context_of
from tuner.ops.core.family import complete, default_config, estimate, make_plan, shortlist, why_illegal
from tuner.ops.core.problem import Call
from tuner.plan.packing import packed_plan
from tuner.plan.plan import Plan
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


def model_choice(call: Call[Any], lookup: Lookup, device: Capabilities) -> Choice:
    """The lookup's, unless one with a single launch is little slower.

    A guess is also no reason to keep several times a model's weights, as Winograd does. Weights that are only packed,
    padded or widened are worth their memory, since the kernels that do without are many times slower.
    """
    problem, weights = call.problem, sum(tensor.nbytes for tensor in call.tensors.values() if tensor.constant)
    if (choice := lookup.choose(problem, context_of(call))).source not in ("predicted", "default"):
        return _fewest_launches(call, choice, lookup, device)

    def kept(config: Config) -> int:
        return sum(scratch.nbytes for scratch in make_plan(config, call, device).scratch if scratch.constant)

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
