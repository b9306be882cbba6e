"""Runs of a model's steps that take one persistent launch, and the configs that suit a step as a part of one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

from tuner.device.capabilities import Capabilities
from tuner.device.crews import crew_of, crew_threads
from tuner.graph.choices import model_choice
from tuner.graph.joining import ModelPlan, PlannedStep, Run, with_names_of
from tuner.graph.layout import Schedule
from tuner.ops.core.choosing.launch_count import launch_cost, launch_count
from tuner.ops.core.config import Config
from tuner.ops.core.context import context_of
from tuner.ops.core.estimates.cost import launch_time
from tuner.ops.core.family import complete, estimate, fallback_configs, make_plan, why_illegal
from tuner.ops.core.problem import Call
from tuner.plan.digest import short_digest
from tuner.plan.joining import merged
from tuner.plan.phases import can_be_phase, persistent
from tuner.plan.plan import Launch, Plan
from tuner.table.lookup import Choice, Lookup

Choices = Mapping[int, tuple[Call[Any], Choice]]
"""By the `id` of each distinct call."""

SHORT = 8
"""A GPU's step that takes longer than so many launches cost is better off with all the work-groups that it can get."""
_FEWEST_JOINED = 16
"""Steps. Fewer launches are not worth a long build, unless that is timed."""
_FIRST_STEPS = 4
"""A run that starts later finds the device busy with them."""


def _can_join(plan: Plan, device: Capabilities, threads: int) -> bool:
    """State of its own may be set up for a launch's own arguments."""
    crew = crew_of(device, threads)
    return not plan.images and not plan.setup and all(can_be_phase(step, crew) for step in plan.steps)


def _suits(config: Config, call: Call[Any], device: Capabilities, threads: int) -> bool:
    if why_illegal(config, call.problem, device):
        return False
    return _can_join(with_names_of(call, make_plan(config, call, device)), device, threads)


def phase_configs(
    call: Call[Any], usual: Config, lookup: Lookup, device: Capabilities, threads: int
) -> Iterator[Config]:
    """Those that can be phases: of families that are written for it, the usual one, those that were timed, any."""
    problem, entry = call.problem, lookup.entry(call.problem, context_of(call))

    def every() -> Iterator[Config]:
        for family in problem.families().values() if device.kind == "gpu" else ():
            yield from family.phase_configs(problem, device, threads)
        yield usual
        yield from (complete(config, problem) for config, _ in (entry.timed if entry else ()))
        yield from fallback_configs(problem, device)

    return (config for config in every() if _suits(config, call, device, threads))


def step_choice(call: Call[Any], lookup: Lookup, device: Capabilities, *, as_phase: bool = False) -> Choice:
    """It is a phase if its entry says so, or else with `as_phase` unless its entry says otherwise."""
    usual, entry = model_choice(call, lookup, device), lookup.entry(call.problem, context_of(call))
    if not device.group_waits:
        return usual
    if phase := entry and entry.context and entry.phase:
        if phase.threads in crew_threads(device) and _suits(phase.config, call, device, phase.threads):
            return Choice(phase.config, "exact", "the model was timed with it as a phase", threads=phase.threads)
    elif as_phase:
        threads = crew_threads(device)[0]
        for config in phase_configs(call, usual.config, lookup, device, threads):
            own = usual if config == usual.config else Choice(config, "default", "it suits a persistent launch")
            return replace(own, threads=threads)
    return usual


def _host_time(calls: Sequence[Call[Any]], choices: Choices, device: Capabilities) -> float:
    counts = {key: launch_count(choice.config, call, device) for key, (call, choice) in choices.items()}
    stretches = groupby(map(id, calls), lambda key: choices[key][1].threads)
    return launch_cost(device) * sum(1 if threads else sum(counts[key] for key in keys) for threads, keys in stretches)


def _device_time(calls: Sequence[Call[Any]], choices: Choices, device: Capabilities) -> float:
    times = {
        key: estimate(choice.config, call.problem, device) - launch_time(device) * bool(choice.threads)
        for key, (call, choice) in choices.items()
    }
    return sum(times[id(call)] for call in calls)


def step_choices(schedule: Schedule, calls: Sequence[Call[Any]], lookup: Lookup, device: Capabilities) -> Choices:
    """For one size. `calls` has each step's, and equal ones are one object.

    A GPU that would wait for the host's launches gets its short steps as phases, unless their entries say otherwise.
    """
    distinct, choose = {id(call): call for call in calls}, partial(step_choice, lookup=lookup, device=device)
    apart = {key: (call, choose(call, as_phase=schedule.is_persistent)) for key, call in distinct.items()}
    may_join = schedule.may_join and device.kind == "gpu" and device.group_waits and len(calls) >= _FEWEST_JOINED
    if schedule.is_persistent or not may_join:
        return apart

    def if_short(call: Call[Any], usual: Choice) -> Choice:
        time_us, cost = estimate(usual.config, call.problem, device), launch_cost(device)
        phase = choose(call, as_phase=True) if time_us <= SHORT * cost else usual
        return phase if estimate(phase.config, call.problem, device) <= time_us + cost else usual

    joined = {key: (call, if_short(call, usual)) for key, (call, usual) in apart.items()}
    time_us = max(_device_time(calls, joined, device), _host_time(calls, joined, device))
    return joined if time_us < _host_time(calls, apart, device) else apart


def runs_of(plan: ModelPlan, device: Capabilities) -> list[Run]:
    """Each stretch of phases that has two launches or more."""

    def threads_as_phase(step: PlannedStep) -> int:
        threads = step.choice.threads
        return threads if threads and _can_join(step.plan, device, threads) else 0

    runs, first = list[Run](), 0
    for threads, steps in groupby(plan.steps, threads_as_phase):
        parts = [step.plan for step in steps]
        if threads and len(launches := [k for part in parts for k in part.steps if isinstance(k, Launch)]) > 1:
            state, ranges = f"phases-{short_digest([plan.region, first])}", plan.region.ranges if plan.region else {}
            leads = first < _FIRST_STEPS and not plan.is_pipelined
            joined = persistent(launches, crew_of(device, threads), ranges, state, leads=leads)
            runs.append(Run(first, len(parts), replace(joined, scratch=(*joined.scratch, *merged(parts).scratch))))
        first += len(parts)
    return runs


def with_runs(plan: ModelPlan, runs: Sequence[Run]) -> ModelPlan:
    """The steps keep their own plans, which prepare their weights."""
    parts = [step.plan for step in plan.steps]
    for first, length, joined in reversed(runs):
        parts[first : first + length] = (*(replace(own, steps=()) for own in parts[first : first + length]), joined)
    return replace(plan, plan=replace(merged(parts), region=plan.region), runs=tuple(runs)) if runs else plan
