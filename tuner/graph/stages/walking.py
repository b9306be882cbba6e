"""Going through a model's stages at one size: to run them on arrays, or to list their steps as one schedule."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from tuner.errors import InputError, printable
from tuner.graph.joining import renamed_call
from tuner.graph.layout import Schedule, Step
from tuner.graph.model import Inputs
from tuner.graph.samples import example_inputs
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
    on_host: Callable[[Part, Arrays], Arrays] | None = None,
) -> tuple[dict[str, Any], Sizes]:
    """Its inputs and outputs with all the tensors that pass between its stages, and all its sizes."""
    passage, tensors = passage_for(model, inputs), dict(inputs)
    for part in model.parts:
        if part.on_host:
            assert on_host
            passage.after_host(results := on_host(part, passage.for_host(part, tensors.__getitem__)))
        else:
            results, handover = on_device(Stage(model, part, passage.taken_by(part)), passage.sizes, tensors)
            assert handover
            found = results[SIZES].tolist() if SIZES in results else []
            passage.after_device(handover, found, results.get(FLOAT_SIZES, np.empty(0)).tolist)
        tensors.update(results)
    return tensors, passage.sizes


def _renamed(view: TensorInfo, names: Mapping[str, str]) -> TensorInfo:
    return replace(view, buffer=names.get(view.buffer, view.buffer))


def back_to_back(schedules: Sequence[Schedule]) -> Schedule:
    """The stages' steps with no wait between them, to be listed and timed. It has no outputs and reports no fault.

    Its inputs are the model's, and what the host computes.
    """
    whole, buffers = Schedule(may_fuse=all(own.may_fuse for own in schedules)), dict[str, str]()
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


class Assumed(NamedTuple):
    model: DivisibleModel
    """With the nodes on the host that were found to need it."""
    schedule: Schedule
    """From `back_to_back`."""
    inputs: Callable[[], Arrays]
    """Makes values for that."""
    unbounded: Sequence[str]
    """The sizes that have no bound and were not given."""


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
    *,
    are_real: bool,
) -> Assumed:
    passage, schedules, found, hosted = passage_for(model, inputs), [], dict[str, Any](), dict[str, Any]()
    are_real |= any(part.on_host for part in model.parts)  # the host's results must fit the sizes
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
        found = ({} if are_real else limits) | found
        if missing := [name for name in handover.found if name not in found]:
            try:
                values = model.reference_values([*{name.rpartition(":")[0] for name in missing}], examples())
            except InputError as error:
                found = limits | found
                for name in (printable(name) for name in missing if name not in found):
                    raise InputError(f"the size {name} depends on data. Give --dim '{name}=N', as {error}") from None
            else:
                found |= {name: _sampled_size(name, values[name.rpartition(":")[0]], handover) for name in missing}
        numbers = [found[name] for name in handover.found]
        sizes = [int(x) if isinstance(x, int) or x.is_integer() else -1 for x in numbers]
        passage.after_device(handover, sizes, partial(list, [found[name] for name in handover.floats]))
    bounded = {*given, *(name for own in schedules if own.handover for name in own.handover.limits)}
    unbounded = [name for name in found if name not in bounded]
    return Assumed(model, back_to_back(schedules), lambda: {**examples(), **hosted}, unbounded)


def assumed_schedule(
    model: DivisibleModel,
    inputs: Inputs,
    given: Sizes,
    samples: Arrays,
    dtype: str | None,
    records: ModelRecords | None,
) -> Assumed:
    """With no device. A size that is not `given` is its bound, or with samples or no bound the reference runtime's."""
    examples = cache(partial(example_inputs, inputs, samples, model))
    schedule = partial(stage_schedule, dtype=dtype, records=records)
    return model.attempt(lambda own: _assumed(own, inputs, given, examples, schedule, are_real=bool(samples)))
