"""A model's plans for some devices as one `Bundle`, for the C runtime."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from tuner.device.backend import Backend
from tuner.device.capabilities import Capabilities
from tuner.errors import InputError
from tuner.export.binaries import binaries_of
from tuner.export.bundle_format import Bundle, Ending, Language, Layer, Port, Run, Target, Trace, TraceFlag, Variant
from tuner.export.fallbacks import StepOptions, small_size
from tuner.graph.faults import is_finite
from tuner.graph.joining import ModelPlan
from tuner.graph.language import StepModel
from tuner.graph.model import Inputs, Model
from tuner.graph.status import STATUS
from tuner.graph.tensor import Tensor
from tuner.ops.core.dtypes import FLOATS
from tuner.ops.core.tensor import TensorInfo
from tuner.plan.expressions import dimension
from tuner.plan.joining import memory_of
from tuner.plan.plan import Plan
from tuner.plan.regions import Region
from tuner.plan.sizes import at_size, frozen
from tuner.runtime.models.model_plans import ModelPlans
from tuner.runtime.models.stage_ranges import SIZES_BUFFER
from tuner.runtime.models.step_planner import input_bytes
from tuner.table.lookup import Lookup

FILE_NAME = "model.cltune"

_OVERFLOWS = {"never": 0, "infinity": TraceFlag.MAKES_INFINITY, "any": TraceFlag.MAKES_INFINITY | TraceFlag.MAKES_NAN}


@dataclass(frozen=True)
class DevicePlans:
    device: Capabilities
    lookup: Lookup
    plans: ModelPlans
    backend: Backend | None = None
    """The device itself, where it is at hand to give its binaries."""


def _data(tensor: Tensor) -> bytes:
    return np.asarray(tensor.value).tobytes()


def _region(plan: ModelPlan) -> Region:
    assert plan.region
    return plan.region


def _traces(plan: ModelPlan, options: StepOptions) -> Iterator[Trace]:
    """What the C runtime needs to find an overflow of float16, by running the steps one at a time."""
    floats = (name for name, tensor in plan.weights.items() if tensor.dtype in FLOATS)
    non_finite = {name for name in floats if not is_finite(np.asarray(plan.weights[name].value))}
    yield from (Trace(name, view) for name, view in plan.inputs.items())
    inputs = {view.buffer: number for number, view in enumerate(plan.inputs.values())}
    for step in plan.steps:
        check, read = step.check, {view.buffer for view in step.call.tensors.values()}
        flags = _OVERFLOWS[check.overflow] | TraceFlag.HIDDEN * check.hidden
        flags |= TraceFlag.READS_NON_FINITE * bool(read & non_finite)
        flags |= TraceFlag.TWIN_IS_HALF * bool(check.in_float32 and check.in_float32["out"].itemsize == 2)
        sources = (*sorted(inputs[name] for name in read & inputs.keys()), *(len(inputs) + n for n in step.sources))
        yield Trace(step.name, check.result, sources, flags, options.twin(check.in_float32) if check.in_float32 else ())


def _ending(plan: ModelPlan) -> Ending:
    assert plan.handover
    unwatched = (view for name, view in plan.outputs.items() if name not in plan.watched_outputs)
    floats = [view for view in unwatched if view.dtype in FLOATS and plan.float16_graph]
    return Ending(SIZES_BUFFER, plan.handover.found, plan.handover.derived, floats)


def _variant(plan: ModelPlan, stage: int, own: DevicePlans, outputs: Sequence[str]) -> Variant:
    is_last = stage == max(own.plans.stages, default=0)
    options = StepOptions(own.lookup, own.device, _region(plan), own.plans)
    ranges = {name: (values.low, values.high) for name, values in own.plans.dims.items()}
    return Variant(
        tuple(Layer(step.name, options.of(step)) for step in plan.steps),
        tuple(tuple(map(frozen, plan.outputs[name].shape)) for name in outputs if is_last),
        tuple(limit for limit in _region(plan).limits() if not limit.decided(ranges)),
        tuple(step.check.complaint for step in plan.steps if step.check.complaint),
        tuple(_traces(plan, options)) if plan.float16_graph else (),
        stage,
        None if is_last else _ending(plan),
        tuple(Run(first, length, Layer("phases", (options.of_run(own),))) for first, length, own in plan.runs),
    )


def _first_plans(plans: ModelPlans, variants: Sequence[Variant]) -> Iterator[Plan]:
    """Each layer's, at a small size and at a large one."""
    for plan, variant in zip(plans.plans, variants, strict=True):
        small, large = small_size(_region(plan)), _region(plan).example
        for size in [small] if small == large else [small, large]:
            layers = (*variant.layers, *(run.layer for run in variant.runs))
            yield from (at_size(layer.options[0].cases[0].plan, size) for layer in layers)


def _target(own: DevicePlans, outputs: Sequence[str]) -> Target:
    plans = own.plans
    stages = zip(plans.plans, plans.stages or [0] * len(plans.plans), strict=True)
    variants = tuple(_variant(plan, stage, own, outputs) for plan, stage in stages)
    if not own.backend:
        return Target(own.device, variants)
    buffers = plans.buffers | {name: TensorInfo(w.shape, w.dtype).nbytes for name, w in plans.weights.items()}
    buffers[STATUS] = max(plan.status_bytes for plan in plans.plans)
    binaries = binaries_of(own.backend, _first_plans(plans, variants), buffers)
    return Target(own.device, variants, own.backend.identity(), binaries)


def _weights(plans: Sequence[ModelPlan]) -> Iterator[tuple[str, Tensor]]:
    for plan in plans:
        for step in plan.steps:
            read = memory_of((*step.plan.preparation, *step.plan.steps), step.plan.images)
            yield from ((name, plan.weights[name]) for name in sorted(read & plan.weights.keys()))


def _inputs(model: Model, inputs: Inputs, plans: ModelPlans) -> Iterator[Port]:
    views: Mapping[str, TensorInfo] = {name: view for plan in plans.plans for name, view in plan.inputs.items()}
    capacities = input_bytes(model, plans.dims) if isinstance(model, StepModel) else {}
    for number, (name, given) in enumerate(inputs.items()):
        axes = zip(model.inputs[name].dims or given.shape, given.shape, strict=True)
        varying = () if isinstance(given, Tensor) else [dim for dim, values in plans.dims.items() if values.varies]
        shape = tuple(dimension(str(axis)) if axis in varying else size for axis, size in axes)
        buffer = views[name].buffer if name in views else f"fixed{number}"
        fixed = _data(given) if isinstance(given, Tensor) else b""
        capacity = capacities.get(name, TensorInfo(given.shape, given.dtype).nbytes)
        yield Port(name, buffer, given.dtype, capacity, shape, fixed)


def bundle_of(model: Model, inputs: Inputs, devices: Sequence[DevicePlans]) -> Bundle:
    """`inputs` are all of the model's at their largest, with a constant for one that is fixed in the plans."""
    plans, first = [plan for own in devices for plan in own.plans.plans], devices[0].plans
    outputs = tuple(
        Port(name, view.buffer, view.dtype, max(own.plans.buffers[view.buffer] for own in devices))
        for name, view in plans[-1].outputs.items()
    )
    if any(own.plans.dims != first.dims for own in devices):
        raise InputError("the sizes that depend on data have other ranges on each device: give them with --dim")
    ports = (*(given := tuple(_inputs(model, inputs, first))), *outputs)
    carried = {SIZES_BUFFER: 0} if first.stages else {}
    for own in devices:
        for name in sorted(own.plans.buffers.keys() - own.plans.temporaries.keys() - {port.buffer for port in ports}):
            carried[name] = max(own.plans.buffers[name], carried.get(name, 0))
    return Bundle(
        tuple(_target(own, [port.name for port in outputs]) for own in devices),
        given,
        outputs,
        first.dims,
        {name: partial(_data, tensor) for name, tensor in _weights(plans)},
        max(plan.status_bytes for plan in plans),
        Language(model.dtype == "float16", sorted(model.end_tokens)) if isinstance(model, StepModel) else None,
        first.found,
        carried,
    )
