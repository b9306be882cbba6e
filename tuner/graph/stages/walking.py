"""Going through a model's stages at one size: to run them on arrays, or to list their steps as one schedule."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tuner.errors import InputError, printable
from tuner.graph.joining import renamed_call
from tuner.graph.layout import Schedule, Step
from tuner.graph.model import Inputs
from tuner.graph.scheduling import schedule_model
from tuner.graph.stages.divisible import DivisibleModel
from tuner.graph.stages.parts import Part
from tuner.graph.stages.passage import Passage
from tuner.graph.stages.stage import Stage
from tuner.graph.status import STATUS, Check
from tuner.ops.core.tensor import TensorInfo
from tuner.plan.expressions import Dims as Sizes
from tuner.plan.expressions import evaluate
from tuner.plan.handover import FLOAT_SIZES, SIZES, Handover
from tuner.table.models import ModelRecords

Arrays = Mapping[str, Any]


def passage_for(model: DivisibleModel, inputs: Inputs | Arrays) -> Passage:
    return Passage(model, {name: TensorInfo(x.shape, x.dtype) for name, x in inputs.items()})


def stage_schedule(stage: Stage, sizes: Sizes, dtype: str | None, records: ModelRecords | None) -> Schedule:
    return schedule_model(stage, stage.inputs_at(sizes), dtype, records=records)


def run_on_arrays(
    model: DivisibleModel,
    inputs: Arrays,
    on_device: Callable[[Stage, Sizes, Arrays], tuple[Arrays, Handover | None]],
    on_host: Callable[[Part, Arrays], Arrays],
) -> dict[str, Any]:
    """All the tensors that pass between its stages, and its outputs."""
    passage, tensors = passage_for(model, inputs), dict(inputs)
    for part in model.parts:
        if part.on_host:
            passage.after_host(results := on_host(part, passage.for_host(part, tensors.__getitem__)))
        else:
            results, handover = on_device(Stage(model, part, passage.taken_by(part)), passage.sizes, tensors)
            assert handover
            found = results[SIZES].tolist() if SIZES in results else []
            passage.after_device(handover, found, lambda own=results: own[FLOAT_SIZES].tolist())  # type: ignore[misc]
        tensors.update(results)
    return tensors


def _renamed(view: TensorInfo, names: Mapping[str, str]) -> TensorInfo:
    return replace(view, buffer=names.get(view.buffer, view.buffer))


def back_to_back(schedules: Sequence[Schedule]) -> Schedule:
    """The stages' steps with no wait between them, to be listed and timed. It has no outputs and reports no fault.

    Its inputs are the model's, and what the host computes.
    """
    whole, buffers = Schedule(), dict[str, str]()
    for number, own in enumerate(schedules):
        for name, view in own.inputs.items():
            if name not in buffers:
                buffers[name] = f"input{len(whole.inputs)}"
                whole.inputs[name] = replace(view, buffer=buffers[name])
        needs = own.temporaries | {view.buffer: view.nbytes for view in own.outputs.values()}
        names = {name: f"stage{number}-{name}" for name in needs if name != STATUS}
        for name, nbytes in needs.items():
            whole.temporaries[names.get(name, name)] = max(nbytes, whole.temporaries.get(name, 0))
        names |= {view.buffer: buffers[name] for name, view in own.inputs.items()}
        buffers |= {name: names[view.buffer] for name, view in own.outputs.items()}
        whole.weights |= own.weights
        whole.steps += (
            Step(step.name, renamed_call(step.call, names), Check(_renamed(step.check.result, names)))
            for step in own.steps
        )
    return whole


@dataclass(frozen=True)
class Assumed:
    model: DivisibleModel
    schedule: Schedule
    """From `back_to_back`."""
    sizes: Sizes
    """Those that depend on data."""
    host_results: Arrays


def _sampled_size(name: str, values: Any, handover: Handover) -> Any:
    tensor, _, what = name.rpartition(":")
    if what == "count":
        counted = handover.tensors[tensor].counted
        return values.shape[counted[0] if counted else 0]
    return values.reshape(-1)[int(what.removeprefix("value") or 0)].item()


def _assumed(
    model: DivisibleModel,
    inputs: Inputs,
    given: Sizes,
    examples: Callable[[], Arrays],
    schedule: Callable[[Stage, Sizes], Schedule],
) -> Assumed:
    passage, schedules, found, hosted = passage_for(model, inputs), [], dict[str, Any](), dict[str, Any]()
    has_host = any(part.on_host for part in model.parts)
    for part in model.parts:
        if part.on_host:
            passage.after_host(results := model.reference_values(part.gives, examples()))
            hosted |= results
            continue
        schedules.append(schedule(Stage(model, part, passage.taken_by(part)), passage.sizes))
        handover = schedules[-1].handover
        assert handover
        limits = {name: evaluate(limit, passage.sizes) for name, limit in handover.limits.items()}
        found |= {name: min(given[name], limits.get(name, given[name])) for name in handover.found if name in given}
        found = ({} if has_host else limits) | found
        if missing := [name for name in handover.found if name not in found]:
            try:
                values = model.reference_values([*{name.rpartition(":")[0] for name in missing}], examples())
            except InputError as error:
                name = printable(missing[0])
                raise InputError(f"the size {name} depends on data. Give --dim '{name}=N', because {error}") from None
            found |= {name: _sampled_size(name, values[name.rpartition(":")[0]], handover) for name in missing}
        numbers = [found[name] for name in handover.found]
        sizes = [int(x) if isinstance(x, int) or x.is_integer() else -1 for x in numbers]
        passage.after_device(handover, sizes, partial(list, [found[name] for name in handover.floats]))
    return Assumed(model, back_to_back(schedules), found, hosted)


def assumed_schedule(
    model: DivisibleModel,
    inputs: Inputs,
    given: Sizes,
    examples: Callable[[], Arrays],
    dtype: str | None,
    records: ModelRecords | None,
) -> Assumed:
    """With no device. A size that is not `given` is its bound, or else the reference runtime's for the examples."""
    schedule = partial(stage_schedule, dtype=dtype, records=records)
    return model.attempt(lambda own: _assumed(own, inputs, given, examples, schedule))
