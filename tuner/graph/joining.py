"""Joining the plans of a schedule's steps into one."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from tuner.graph.graph import Graph
from tuner.graph.layout import Schedule, Step
from tuner.graph.status import STATUS, Check, span
from tuner.graph.tensor import Tensor
from tuner.ops.core.problem import Call, Problem
from tuner.ops.core.tensor import TensorInfo
from tuner.plan.expressions import Dims as Sizes
from tuner.plan.handover import Handover
from tuner.plan.joining import memory_of, merged, preparation_of, recipe_of, renamed
from tuner.plan.memory import shared_buffers
from tuner.plan.plan import Image, Plan, Scratch
from tuner.plan.regions import Region
from tuner.plan.sizes import Trace, at_size, example, frozen, maximum
from tuner.table.lookup import Choice


@dataclass(frozen=True)
class PlannedStep:
    name: str
    call: Call[Any]
    """With the whole's names."""
    choice: Choice
    plan: Plan
    """Its part of the whole, with the whole's names and no `Value`."""
    check: Check
    """With the whole's names too."""
    sources: tuple[int, ...]
    """The steps whose results it reads."""

    @property
    def problem(self) -> Problem:
        return self.call.problem  # type: ignore[no-any-return]


class Run(NamedTuple):
    """Steps whose launches are the phases of a persistent one."""

    first: int
    length: int
    plan: Plan


@dataclass(frozen=True)
class ModelPlan:
    """Its memory is the inputs, the outputs, the weights, and the scratch of `plan`.

    If it has a region, its views and problems hold symbolic sizes, and `at` gives it for one size.
    """

    plan: Plan
    steps: tuple[PlannedStep, ...]
    inputs: Mapping[str, TensorInfo]
    outputs: Mapping[str, TensorInfo]
    weights: Mapping[str, Tensor]
    status_bytes: int
    """Of the scratch buffer `STATUS`, which must hold zeros before the first run. 0 where there is none."""
    float16_graph: Graph | None
    handover: Handover | None = None
    runs: tuple[Run, ...] = ()
    """`plan` has their launches in the place of their steps'."""
    is_pipelined: bool = False
    """A run is enqueued while the one before is under way, as in decoding."""

    @property
    def launches(self) -> int:
        return len(self.plan.steps)

    @property
    def region(self) -> Region | None:
        return self.plan.region

    def at(self, sizes: Sizes) -> "ModelPlan":
        """With plain numbers, for one size of its region."""
        if not self.region:
            return self
        plan = at_size(replace(self, plan=replace(self.plan, region=None), weights={}, float16_graph=None), sizes)
        if graph := self.float16_graph:
            graph = at_size(replace(graph, nodes={}), sizes)
            graph = replace(graph, nodes=dict(at_size([*self.float16_graph.nodes.items()], sizes)))
        return replace(plan, weights=self.weights, float16_graph=graph)

    @cached_property
    def watched_outputs(self) -> set[str]:
        """Those whose kernels report any value that is not finite."""
        results = (step.check.result for step in self.steps if step.check.is_watched)
        watched = {(view.buffer, frozen(view.size)) for view in results}
        return {name for name, view in self.outputs.items() if (view.buffer, frozen(view.size)) in watched}


def with_names_of(call: Call[Any], plan: Plan) -> Plan:
    """The call's plan with the names of its buffers in the place of their roles, and with no `Value`."""
    values = {**call.problem.default_values(call.epilogue), **call.values}
    return renamed(plan, {role: view.buffer for role, view in call.tensors.items()}, values)


def _scoped(plan: Plan, step: Step, number: int) -> Plan:
    """Its own memory is named after the step. Prepared weights are named after how they come about, to be shared."""
    plan = with_names_of(step.call, plan)
    preparation = preparation_of(plan)
    own: list[Scratch | Image] = [*plan.scratch, *plan.images]
    recipe, prepared = recipe_of(plan), {*preparation.scratch, *preparation.images}
    scopes = {memory.name: recipe if memory in prepared else f"step{number}" for memory in own}
    return renamed(plan, {name: f"{scope}-{name}" for name, scope in scopes.items()})


def _sources(steps: Sequence[Step]) -> list[tuple[int, ...]]:
    written: dict[str, list[tuple[int, range]]] = defaultdict(list)
    sources = []
    for number, step in enumerate(steps):
        read = [(view.buffer, span(view)) for view in step.call.operands.values()]
        overlapping = {
            writer
            for buffer, taken in read
            for writer, filled in written[buffer]
            if filled.start < taken.stop and taken.start < filled.stop
        }
        sources.append(tuple(sorted(overlapping)))
        for view in map(step.call.tensors.__getitem__, step.call.results):
            written[view.buffer].append((number, span(view)))
    return sources


def _renamed_view(view: TensorInfo, names: Mapping[str, str]) -> TensorInfo:
    return replace(view, buffer=names[view.buffer]) if view.buffer in names else view


def renamed_call(call: Call[Any], names: Mapping[str, str]) -> Call[Any]:
    return replace(call, tensors={role: _renamed_view(view, names) for role, view in call.tensors.items()})


def _renamed_check(check: Check, names: Mapping[str, str]) -> Check:
    twin = check.in_float32 and renamed_call(check.in_float32, names)
    return replace(check, result=_renamed_view(check.result, names), in_float32=twin)


def joined(schedule: Schedule, chosen: Sequence[tuple[Choice, Plan]], trace: Trace | None = None) -> ModelPlan:
    """`chosen` has each step's plan. The trace of the schedule's symbolic sizes is closed."""
    parts = [_scoped(plan, schedule.steps[number], number) for number, (_, plan) in enumerate(chosen)]
    own_scratch = (scratch for part in parts for scratch in part.scratch if not scratch.constant)
    sizes = schedule.temporaries | {s.name: trace.size(s.needs) if trace else s.nbytes for s in own_scratch}
    status_bytes, uses = sizes.pop(STATUS, 0), [memory_of(part.steps, part.images) for part in parts]
    places, buffers = shared_buffers({name: example(size) for name, size in sizes.items()}, uses)
    names = {name: f"buffer{place}" for name, place in places.items()}
    names |= {view.buffer: f"output{number}" for number, view in enumerate(schedule.outputs.values())}
    for place in range(len(buffers)) if trace else ():
        distinct = {frozen(sizes[name]): sizes[name] for name in places if places[name] == place}
        buffers[place] = maximum(*distinct.values())

    steps = []
    for step, (choice, _), part, used, sources in zip(
        schedule.steps, chosen, parts, uses, _sources(schedule.steps), strict=True
    ):
        shared = sorted({places[name] for name in used if name in places})
        scratch = (
            *(Scratch(f"buffer{place}", buffers[place]) for place in shared),
            *(s for s in part.scratch if s.constant),
            *[Scratch(STATUS, status_bytes)] * (STATUS in used),
        )
        own, check = replace(renamed(part, names), scratch=scratch), _renamed_check(step.check, names)
        steps.append(PlannedStep(step.name, renamed_call(step.call, names), choice, own, check, sources))
    plan = replace(merged([step.plan for step in steps]), region=trace.close() if trace else None)
    used = memory_of((*plan.preparation, *plan.steps), plan.images)
    weights = {name: tensor for name, tensor in schedule.weights.items() if name in used}
    outputs = {name: _renamed_view(view, names) for name, view in schedule.outputs.items()}
    whole = ModelPlan(plan, tuple(steps), schedule.inputs, outputs, weights, status_bytes, schedule.float16_graph)
    return replace(whole, handover=schedule.handover, is_pipelined=schedule.is_persistent)


def in_turn(plans: Sequence[ModelPlan]) -> ModelPlan:
    """The plans of a model's stages as one, to be looked at. It cannot run, as each has its own names for memory."""
    if not plans:
        return ModelPlan(Plan(()), (), {}, {}, {}, 0, None)
    steps = tuple(step for plan in plans for step in plan.steps)
    weights = {name: tensor for plan in plans for name, tensor in plan.weights.items()}
    whole = merged([plan.plan for plan in plans])
    return replace(plans[-1], plan=whole, steps=steps, inputs=plans[0].inputs, weights=weights, runs=())


def renamed_plan(plan: ModelPlan, inputs: Mapping[str, str], outputs: Mapping[str, str]) -> ModelPlan:
    """With these buffers for the inputs and outputs of those names."""
    names = {view.buffer: inputs[name] for name, view in plan.inputs.items()}
    names |= {view.buffer: outputs[name] for name, view in plan.outputs.items()}
    steps = (
        replace(x, call=renamed_call(x.call, names), plan=renamed(x.plan, names), check=_renamed_check(x.check, names))
        for x in plan.steps
    )
    given, made = ({name: _renamed_view(x, names) for name, x in own.items()} for own in (plan.inputs, plan.outputs))
    runs = tuple(run._replace(plan=renamed(run.plan, names)) for run in plan.runs)
    return replace(plan, plan=renamed(plan.plan, names), steps=tuple(steps), inputs=given, outputs=made, runs=runs)
