"""The one way from a model and its sizes to the plans that `Session`, `bench` and a bundle run."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product, zip_longest
from typing import Any

from tuner.device.capabilities import Capabilities
from tuner.errors import InputError, TooLargeError, printable
from tuner.graph.choices import for_driver, fused_schedule, worth_asking
from tuner.graph.fused_steps import with_fused
from tuner.graph.joining import ModelPlan, joined, renamed_call
from tuner.graph.layout import Schedule
from tuner.graph.model import Axes, Inputs, Model
from tuner.graph.persistent import runs_of, step_choices, with_runs
from tuner.graph.range_choices import RangeChoices
from tuner.graph.samples import model_inputs
from tuner.graph.scheduling import schedule_model
from tuner.graph.status import STATUS
from tuner.graph.tensor import Array, Tensor, UnreadableWeightsError
from tuner.ops.core.family import make_plan
from tuner.ops.core.problem import Call
from tuner.ops.core.tensor import TensorInfo
from tuner.ops.fused.chain import SEPARATE
from tuner.plan.dims import Dims, DimValues, largest_sizes
from tuner.plan.expressions import Dims as Sizes
from tuner.plan.expressions import Integer, Ranges, add, bounds, evaluate
from tuner.plan.plan import Plan
from tuner.plan.regions import Condition, Region, cover, find_size
from tuner.plan.sizes import Trace, at_example, frozen, mapped
from tuner.runtime.fallback import Fallback
from tuner.table.lookup import Choice
from tuner.table.models import ModelRecords

Described = Mapping[str, tuple[Axes, str] | TensorInfo | Tensor]
"""By name: an input's axes and dtype, or else its view or its constant, which no size changes."""

_MAX_PLANS = 256
_FEW_PLANS = 12
_KEPT_SCHEDULES = 8


def require_allocatable(sizes: Iterable[int], device: Capabilities) -> None:
    if (largest := max(sizes, default=0)) > device.max_allocation:
        raise InputError(f"a tensor of {largest:,} bytes is too large: the device allows {device.max_allocation:,}")


def _distinct_calls(schedule: Schedule) -> list[Call[Any]]:
    """Each step's, with its buffers called after the first role that has them. Equal calls are one object."""
    calls = (step.call for step in schedule.steps)
    anonymous = (renamed_call(c, {view.buffer: role for role, view in reversed([*c.tensors.items()])}) for c in calls)
    first: dict[str, Call[Any]] = {}  # a symbolic size has no hash
    return [first.setdefault(repr(call), call) for call in anonymous]


def _build_all(chosen: Iterable[tuple[Call[Any], Choice]], fallback: Fallback, progress: bool, seconds: float) -> None:
    plans = (for_driver(make_plan(choice.config, call, fallback.device), fallback.device) for call, choice in chosen)
    fallback.build_all({launch.program: launch for plan in plans for launch in plan.launches}, progress, seconds)


def build_programs(schedule: Schedule, fallback: Fallback, *, progress: bool = True, seconds: float = math.inf) -> None:
    """Those of the table's configs, in parallel and into the cache."""
    schedule = fused_schedule(schedule, fallback.lookup, fallback.device)
    chosen = step_choices(schedule, _distinct_calls(schedule), fallback.lookup, fallback.device)
    _build_all(chosen.values(), fallback, progress, seconds)


def with_built_runs(plans: Sequence[ModelPlan], fallback: Fallback, *, progress: bool) -> list[ModelPlan]:
    """With the persistent launches that their choices ask for, and that the driver takes."""
    wanted = [runs_of(plan, fallback.device) for plan in plans]
    fallback.build_all({k.program: k for runs in wanted for run in runs for k in run.plan.launches}, progress, math.inf)
    return [*map(with_runs, plans, ([run for run in runs if fallback.takes(run.plan)] for runs in wanted))]


def model_plan(
    schedule: Schedule,
    fallback: Fallback,
    choices: Sequence[Choice] = (),
    trace: Trace | None = None,
    *,
    progress: bool = True,
    joins: bool = True,
) -> ModelPlan:
    """With each step's choice or the table's, or where the driver refuses one, with the next config that builds.

    `trace` is that of the schedule's symbolic sizes. Without `joins` it still lacks what `with_built_runs` adds.
    """
    device, calls = fallback.device, _distinct_calls(schedule)
    problems = (at_example(call.problem) for call in {id(call): call for call in calls}.values())
    require_allocatable((tensor.nbytes for problem in problems for tensor in problem.tensors().values()), device)
    if not choices:
        own = step_choices(schedule, calls, fallback.lookup, device)
        choices = [own[id(call)][1] for call in calls]
    keys = [*zip(map(id, calls), choices, strict=True)]
    chosen = dict(zip(keys, zip(calls, choices, strict=True), strict=True))
    _build_all(chosen.values(), fallback, progress, math.inf)

    def finished(choice: Choice, plan: Plan) -> tuple[Choice, Plan]:
        return choice, for_driver(plan, device)

    built = {key: fallback.first_built(call, choice, finished) for key, (call, choice) in chosen.items()}
    plan = joined(schedule, [built[key] for key in keys], trace)
    return with_built_runs([plan], fallback, progress=progress)[0] if joins else plan


def temporaries_of(plan: ModelPlan) -> dict[str, Integer]:
    """The bytes of the buffers that it can share with a model's other plans."""
    return {s.name: s.needs for s in plan.plan.scratch if s.kind == "temporary" and s.name != STATUS}


def _greatest(value: Integer, region: Region, least: int) -> int:
    """At least `least`, and at most a little more than the value reaches in the region."""
    bound = bounds(value, region.ranges)[1]
    least = max(least, evaluate(value, region.example))
    with suppress(InputError):  # the search gives up on very wide ranges
        while least < bound and (
            size := find_size(region.ranges, (*region.conditions, Condition(add(value, -least - 1), ">=")))
        ):
            least = min(bound, evaluate(value, size) * 33 // 32)
        return least
    return bound


@dataclass(frozen=True)
class ModelPlans:
    """They share their weights and buffers, by name. A size of `dims` that none serves is one the model cannot have."""

    dims: Dims
    plans: tuple[ModelPlan, ...]
    """Those of single sizes, and then the largest sizes first. The first whose region holds a size serves it."""
    stages: tuple[int, ...] = ()
    """For a model in stages: each plan's. Then `dims` ends with the `found` sizes that depend on data."""
    found: int = 0

    def of_stage(self, stage: int) -> list[ModelPlan]:
        return [plan for plan, own in zip_longest(self.plans, self.stages) if (own or 0) == stage]

    def plan_for(self, sizes: Sizes, stage: int = 0) -> ModelPlan | None:
        return next((plan for plan in self.of_stage(stage) if plan.region and sizes in plan.region), None)

    @cached_property
    def weights(self) -> dict[str, Tensor]:
        return {name: tensor for plan in self.plans for name, tensor in plan.weights.items()}

    @cached_property
    def temporaries(self) -> dict[str, int]:
        """The bytes of each, for all sizes."""
        return self._largest([temporaries_of(plan) for plan in self.plans])

    @cached_property
    def buffers(self) -> dict[str, int]:
        """Those, and the inputs' and outputs'."""
        ends = ((*plan.inputs.values(), *plan.outputs.values()) for plan in self.plans)
        return self.temporaries | self._largest([{view.buffer: frozen(view.nbytes) for view in own} for own in ends])

    def _largest(self, needs: Sequence[Mapping[str, Integer]]) -> dict[str, int]:
        largest: dict[str, int] = {}
        for plan, own in zip(self.plans, needs, strict=True):
            assert plan.region
            for name, value in own.items():
                largest[name] = _greatest(value, plan.region, largest.get(name, 0))
        return largest


def _is_for_many_sizes(plan: ModelPlan) -> bool:
    return bool(plan.region and any(low < high for low, high in plan.region.ranges.values()))


def range_choices(dims: Dims, fallback: Fallback) -> RangeChoices | None:
    return RangeChoices(fallback.lookup, fallback.device) if any(values.varies for values in dims.values()) else None


class TooManyPlansError(InputError):
    pass


def _require_few(plans: Sequence[ModelPlan], refusals: int, ranges: Ranges) -> None:
    """Where each size of a long range gets a plan of its own, that is told after a few."""
    regions = [plan.region.ranges for plan in plans[-_FEW_PLANS:] if plan.region]
    for name, (low, high) in ranges.items():
        ends = {own[name] for own in regions}
        is_alone = len(ends) == _FEW_PLANS and all(first == last for first, last in ends)
        if is_alone and high - low >= _MAX_PLANS:
            raise TooManyPlansError(f"a node needs a plan for each size of {name}, and the limit is {_MAX_PLANS}")
    if len(plans) + refusals >= _MAX_PLANS:
        raise TooManyPlansError(f"the sizes of {', '.join(ranges)} need more than {_MAX_PLANS} plans")


class _RefusedSizeError(InputError):
    """The model cannot run at some sizes. All those of `region` fail as they do."""

    region: Region


def _inputs(described: Described, sizes: Sizes | Trace) -> Inputs:
    def view(axes: Axes, dtype: str) -> TensorInfo:
        return TensorInfo(tuple(sizes[dim] if isinstance(dim, str) else dim for dim in axes), dtype)

    return {name: view(*own) if isinstance(own, tuple) else own for name, own in described.items()}


@dataclass(frozen=True)
class ModelPlanner:
    """The options are those of a `Session`. `records` are a table's."""

    model: Model
    dtype: str | None = None
    precision: str | None = None
    records: ModelRecords | None = None
    fuse: bool = True
    progress: bool = True
    merge_steps: bool = True
    on_plan: Callable[[ModelPlan], None] = lambda plan: None
    """`cover` shows it each as soon as it has its steps."""
    _schedules: deque[tuple[object, Region, Schedule]] = field(
        default_factory=lambda: deque(maxlen=_KEPT_SCHEDULES), init=False, repr=False, compare=False
    )

    def schedule(self, inputs: Inputs) -> Schedule:
        options = {"fuse": self.fuse, "merge_steps": self.merge_steps, "records": self.records}
        return schedule_model(self.model, inputs, self.dtype, **options).with_precision(self.precision)

    def plan(self, inputs: Inputs, fallback: Fallback) -> ModelPlan:
        """For one size."""
        schedule = fused_schedule(self.schedule(inputs), fallback.lookup, fallback.device)
        return model_plan(schedule, fallback, progress=self.progress)

    def plan_around(
        self,
        described: Described,
        ranges: Ranges,
        sizes: Sizes,
        fallback: Fallback,
        choices: RangeChoices | None,
        *,
        joins: bool = True,
    ) -> ModelPlan:
        """For these sizes, and for as many others of the ranges as go the same way.

        0 and 1 are plain numbers, since most rules treat them apart. So are all sizes, if a node cannot do without.
        `choices` is needed unless the ranges have only one size.
        """
        alone = {name: (size, size) for name, size in sizes.items()}
        wide = {name: (max(2, low), high) if sizes[name] > 1 else alone[name] for name, (low, high) in ranges.items()}
        refusals = []
        for tried in [wide] if wide == alone else [wide, alone]:
            try:
                region, schedule = self._traced(described, trace := Trace(tried, sizes))
                break
            except UnreadableWeightsError:
                raise
            except InputError as error:
                refusals.append((trace.close(), error))
        else:
            raise self._refusal(described, sizes, refusals[0][0], refusals[-1][1])
        trace = Trace(tried, sizes)
        for limit in region.limits():
            trace.decide(limit.expression, limit.relation)
        own = mapped(replace(schedule, float16_graph=None), lambda size: trace.size(frozen(size)))
        schedule = replace(own, float16_graph=schedule.float16_graph)
        if not choices:
            schedule = fused_schedule(schedule, fallback.lookup, fallback.device)
        elif fusable := worth_asking(schedule, fallback.lookup, fallback.device):
            pairs = zip(fusable, choices.choose([fused.step.call for fused in fusable], trace, tried), strict=True)
            schedule = with_fused(schedule, (fused for fused, choice in pairs if choice.config.family != SEPARATE))
        calls = [step.call for step in schedule.steps]
        chosen = choices.choose(calls, trace, tried, as_phases=schedule.is_persistent) if choices else ()
        return model_plan(schedule, fallback, chosen, trace, progress=self.progress, joins=joins)

    def _traced(self, described: Described, trace: Trace) -> tuple[Region, Schedule]:
        """Plans that differ only in their configs share a schedule, which is most of the time that each takes."""
        key = described, [name for name, (low, high) in trace.ranges.items() if low < high]
        for own, region, schedule in self._schedules:
            if own == key and trace.example in region:
                return region, schedule
        schedule = self.schedule(_inputs(described, trace))
        if key[1]:
            self._schedules.append((key, trace.close(), schedule))
        return trace.close(), schedule

    def _refusal(self, described: Described, sizes: Sizes, region: Region, error: InputError) -> InputError:
        shapes, places = (
            {name: own.shape for name, own in _inputs(described, sizes).items()},
            dict[str, dict[int, str]](),
        )
        for name, shape in shapes.items():
            for dim, size in zip(self.model.inputs[name].dims or (), shape, strict=False):
                if isinstance(dim, str):
                    places.setdefault(dim, {}).setdefault(size, f"{size} in the input {printable(name)}")
        words = (f"{dim} is {' but '.join(own.values()) if len(own) > 1 else min(own)}" for dim, own in places.items())
        if isinstance(error, TooLargeError) or not places:
            return error
        refusal = _RefusedSizeError(f"where {' and '.join(words)}, {error}")
        refusal.region, refusal.__cause__ = region, error
        return refusal

    def cover(
        self, dims: Dims, fixed: Inputs, fallback: Fallback, choices: RangeChoices | None, *, partly: bool = False
    ) -> ModelPlans:
        """`dims` has every symbolic size, and `fixed` the inputs whose values or ranks the plans depend on.

        Unless `partly`, the model must be able to run at some size.
        """
        described = {name: fixed.get(name) or (own.dims or (), own.dtype) for name, own in self.model.inputs.items()}
        plans, refusals = list[ModelPlan](), list[InputError]()
        if math.prod(len(values.spans) for values in dims.values()) > _MAX_PLANS:
            raise TooManyPlansError(
                f"the sizes of {', '.join(dims)} have more than {_MAX_PLANS} combinations: give ranges"
            )
        for spans in product(*(sorted(values.spans, key=lambda span: (-span[1], span[0])) for values in dims.values())):
            ranges = dict(zip(dims, spans, strict=True))

            def make(sizes: Sizes, ranges: Ranges = ranges) -> tuple[Region, None]:
                _require_few(plans, len(refusals), ranges)
                try:
                    plans.append(self.plan_around(described, ranges, sizes, fallback, choices, joins=False))
                except _RefusedSizeError as refusal:
                    refusals.append(refusal)
                    return refusal.region, None
                self.on_plan(plans[-1])
                assert plans[-1].region
                return plans[-1].region, None

            cover(ranges, make, _MAX_PLANS + 1)
        if not plans and not partly:
            raise InputError(str(refusals[0])) from refusals[0].__cause__
        plans = with_built_runs(plans, fallback, progress=self.progress)  # all at once, since each takes long
        return ModelPlans(dims, tuple(sorted(plans, key=_is_for_many_sizes)))


def model_plans(
    model: Model,
    dims: Dims,
    fallback: Fallback,
    samples: Mapping[str, Array] | None = None,
    *,
    dtype: str | None = None,
    precision: str | None = None,
    records: ModelRecords | None = None,
    progress: bool = True,
) -> ModelPlans:
    """For every size of `dims`. The samples give the other sizes, and the values on which a plan depends."""
    arrays = {name: model.checked_input(name, sample) for name, sample in (samples or {}).items()}
    ranged = {name for name, values in dims.items() if values.varies}
    steady = {
        name: x
        for name, x in arrays.items()
        if name in model.size_inputs or ranged.isdisjoint(model.inputs[name].symbols)
    }
    sizes = (
        dict(model.default_sizes)
        | model.bind_sizes({name: array.shape for name, array in arrays.items()})
        | largest_sizes(dims)
    )
    inputs = model_inputs(model, sizes, steady, whole=True)
    fixed = {name: inputs[name] for name in steady}
    every = {name: dims.get(name) or DimValues.of([(sizes[name], sizes[name])]) for name in model.symbols}
    return ModelPlanner(model, dtype, precision, records, progress=progress).cover(
        every, fixed, fallback, range_choices(every, fallback)
    )
