"""Plans for all the sizes of a model's stages, for a bundle or for a `Session` with `dims`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tuner.errors import InputError, printable
from tuner.graph.joining import ModelPlan, renamed_plan
from tuner.graph.model import Inputs
from tuner.graph.stages.divisible import DivisibleModel
from tuner.graph.stages.passage import Passage
from tuner.graph.stages.stage import Stage
from tuner.graph.stages.walking import passage_for
from tuner.plan.dims import MAX_SIZE, Dims, DimValues
from tuner.plan.expressions import Expression, Integer, bounds, dimension, subtract
from tuner.plan.handover import FLOAT_SIZES, SIZES, Carried, Handover
from tuner.plan.regions import Condition, Region, find_size
from tuner.runtime.fallback import Fallback
from tuner.runtime.models.model_plans import ModelPlanner, ModelPlans, TooManyPlansError, range_choices

SIZES_BUFFER = "sizes"
_NAMED = 3


class NoRangeError(InputError):
    """A size that depends on data has no bound, and was given no range."""


def no_range(size: str) -> NoRangeError:
    return NoRangeError(
        f"the size {printable(size)} depends on data, and has no range. Give one that holds every value that it may "
        f"take, such as --dim '{printable(size)}=0..1000'"
    )


@dataclass(frozen=True)
class CoveredStage:
    stage: Stage
    plans: ModelPlans
    handovers: Mapping[Handover, Handover]
    """For that of each plan, one that describes the tensors as the others' do."""
    dims: Dims
    """The sizes that it finds."""


def _ends(plan: ModelPlan) -> tuple[Region, Handover]:
    assert plan.region
    assert plan.handover
    return plan.region, plan.handover


def _stands_for(general: Any, own: Any, plan: ModelPlan) -> bool:
    """Whether the two are equal at all the plan's sizes, as `n` and 1 are in the plan for n = 1."""
    if general == own or not all(isinstance(x, int | Expression) for x in (general, own)):
        return bool(general == own)
    region, difference = _ends(plan)[0], Condition(subtract(general, own), "!=")
    return difference.dimensions <= region.ranges.keys() and not find_size(
        region.ranges, (*region.conditions, difference)
    )


class _Merging:
    """Gives the tensors of a stage one description, so that the next stage has one set of plans."""

    def __init__(self, plans: Sequence[ModelPlan]) -> None:
        self._plans = plans
        self.derived: dict[int, dict[str, Integer]] = {id(plan): {} for plan in plans}
        self._made: dict[object, Expression] = {}

    def _number(self, name: str, numbers: Sequence[tuple[ModelPlan, Any]]) -> Any:
        candidates = dict.fromkeys(number for _, number in numbers)
        for general in sorted(candidates, key=lambda number: not isinstance(number, Expression)):
            if all(_stands_for(general, own, plan) for plan, own in numbers):
                return general
        if not all(isinstance(number, int | Expression) for number in candidates):
            raise TooManyPlansError(f"{printable(name)} is a fraction that depends on the sizes")
        if (key := tuple((id(plan), own) for plan, own in numbers)) not in self._made:
            for size in (size for plan, own in numbers for size in _ends(plan)[1].found if own == dimension(size)):
                # A plan that knows the size without reading it, as for an empty tensor, then says what it is.
                others = [(plan, own) for plan, own in numbers if own != dimension(size)]
                if all(self._is_open(size, plan, own) for plan, own in others):
                    name, numbers = size, others
                    break
            for plan, own in numbers:
                self.derived[id(plan)][name] = own
            self._made[key] = dimension(name)
        return self._made[key]

    def _is_open(self, size: str, plan: ModelPlan, value: Integer) -> bool:
        return size not in _ends(plan)[1].found and self.derived[id(plan)].get(size, value) == value

    def tensor(self, name: str) -> Carried:
        given = [(plan, tensors[name]) for plan in self._plans if name in (tensors := _ends(plan)[1].tensors)]
        if counted := next((x.counted for _, x in given if x.counted), None):  # an empty one may come whole
            axis = counted[0]
            given = [(plan, x._replace(counted=x.counted or (axis, x.shape[axis]))) for plan, x in given]
        (_, first), *others = given
        if any(x.form != first.form for _, x in others):
            raise TooManyPlansError(f"the rank or the type of {printable(name)} depends on sizes or on a branch")
        return first.with_numbers(
            [
                self._number(f"{name}:{place}", [(plan, x.numbers[place]) for plan, x in given])
                for place in range(len(first.numbers))
            ]
        )


def _merged(plans: Sequence[ModelPlan]) -> dict[Handover, Handover]:
    merging, own = _Merging(plans), [_ends(plan)[1] for plan in plans]
    tensors = {name: merging.tensor(name) for name in dict.fromkeys(name for x in own for name in x.tensors)}
    derived: dict[Handover, dict[str, Integer]] = {x: {} for x in own}
    for plan, x in zip(plans, own, strict=True):  # plans that differ only in their configs share theirs
        derived[x] |= merging.derived[id(plan)]
    known = {name for x in own for name in (*x.found, *derived[x])}
    unused = {x: dict.fromkeys(sorted(known.difference(x.found)), 0) for x in own}  # of a branch that is not taken
    return {x: Handover(tensors, x.found, x.floats, x.limits, unused[x] | derived[x]) for x in own}


def _ranges(plans: Sequence[ModelPlan], handovers: Mapping[Handover, Handover], given: Dims) -> dict[str, DimValues]:
    spans: dict[str, list[tuple[int, int]]] = {}
    for region, handover in map(_ends, plans):
        ranges, handover = dict(region.ranges), handovers[handover]
        for name in handover.found:
            if name not in given and name not in handover.limits:
                raise no_range(name)
            ranges[name] = (0, given[name].high if name in given else bounds(handover.limits[name], region.ranges)[1])
            spans.setdefault(name, []).append(ranges[name])
        for name, size in handover.derived.items():
            spans.setdefault(name, []).append(bounds(size, ranges))
    ends = {name: (min(low for low, _ in own), max(high for _, high in own)) for name, own in spans.items()}
    own = {name: DimValues.of([(max(low, 0), min(max(high, 0), MAX_SIZE))]) for name, (low, high) in ends.items()}
    return {name: given.get(name, values) for name, values in own.items()}


def covered_stages(
    model: DivisibleModel, passage: Passage, dims: Dims, cover: Callable[[Stage, Dims], ModelPlans | None]
) -> Iterator[CoveredStage]:
    """Up to the first that is the host's, or for which `cover` gives none. `dims` has all the inputs' sizes."""
    known = dict(dims)
    for part in model.parts:
        stage = Stage(model, part, passage.taken_by(part))
        if part.on_host or not (plans := cover(stage, {name: known[name] for name in stage.sizes})) or not plans.plans:
            return
        handovers = _merged(plans.plans)
        found = _ranges(plans.plans, handovers, dims)
        yield CoveredStage(stage, plans, handovers, found)
        passage.carried |= next(iter(handovers.values())).tensors
        known |= found


def require_no_host(model: DivisibleModel) -> None:
    if hosted := [node for part in model.parts for node in part.nodes if node.on_host]:
        nodes = ", ".join(f"{node.op} ({node.name})" for node in hosted[:_NAMED])
        more = f" and {len(hosted) - _NAMED} more" * (len(hosted) > _NAMED)
        raise InputError(f"a bundle has no ONNX Runtime to compute {nodes}{more}. Cut them off with --output")


def staged_plans(
    model: DivisibleModel, inputs: Inputs, dims: Dims, planner: ModelPlanner, fallback: Fallback
) -> ModelPlans:
    """Those of all stages, which name a tensor's buffer alike. `inputs` give the sizes that `dims` lacks."""
    require_no_host(model)
    passage = passage_for(model, inputs)
    every = {name: dims.get(name) or DimValues.of([(size, size)]) for name, size in passage.sizes.items()}
    buffers = {name: f"input{number}" for number, name in enumerate(model.inputs)} | {SIZES: SIZES_BUFFER}

    def cover(stage: Stage, ranges: Dims) -> ModelPlans:
        return replace(planner, model=stage).cover(ranges, {}, fallback, range_choices(ranges, fallback))

    plans, stages = list[ModelPlan](), list[int]()
    for number, covered in enumerate(covered_stages(model, passage, {**dims, **every}, cover)):
        is_last = covered.stage.part is model.parts[-1]
        given = enumerate(model.outputs if is_last else (*covered.stage.outputs, FLOAT_SIZES))
        made = buffers | {name: f"output{place}" if is_last else f"stage{number}-{place}" for place, name in given}
        for plan in covered.plans.plans:
            plans.append(replace(renamed_plan(plan, buffers, made), handover=covered.handovers[_ends(plan)[1]]))
            stages.append(number)
        buffers, every = made, every | dict(covered.dims)
    if unknown := dims.keys() - every.keys():
        raise InputError(f"--dim {printable(min(unknown))}: the model has no such size; it has {', '.join(every)}")
    return ModelPlans(every, tuple(plans), tuple(stages), len(every) - len(passage.sizes))
