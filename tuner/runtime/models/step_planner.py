"""The plans of a language model's steps, for `LanguageModel`, a remote device and a bundle alike."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from tuner.device.capabilities import Capabilities
from tuner.errors import InputError
from tuner.graph.joining import ModelPlan
from tuner.graph.language import CHUNK, StepModel
from tuner.graph.model import Inputs
from tuner.graph.range_choices import RangeChoices
from tuner.ops.core.fields import whole_number
from tuner.ops.core.tensor import TensorInfo
from tuner.plan.digest import short_digest
from tuner.plan.dims import Dims, DimValues, largest_sizes
from tuner.plan.joining import merged
from tuner.plan.steady import steadied
from tuner.runtime.fallback import Fallback
from tuner.runtime.models.model_plans import ModelPlanner, ModelPlans, range_choices, require_allocatable


def step_dims(model: StepModel, chunk: int | None = None) -> Dims:
    most = min(model.context, whole_number("chunk", CHUNK if chunk is None else chunk))
    return {"tokens": DimValues.of([(1, most)]), "sequence": DimValues.of([(1, model.context)])}


def input_bytes(model: StepModel, dims: Dims) -> Mapping[str, int]:
    """At the largest sizes. The ids' buffer also takes the token that a step chooses, for the next step to read."""
    shapes = model.shapes(largest_sizes(dims))
    sizes = {
        name: math.prod(shape) * TensorInfo((), model.inputs[name].dtype).itemsize for name, shape in shapes.items()
    }
    return sizes | {"ids": max(sizes["ids"], 8)}


def require_room(model: StepModel, device: Capabilities) -> None:
    sizes = input_bytes(model, step_dims(model))
    weights, cache = model.weight_bytes, sum(sizes[name] for name in model.state)
    if weights + cache > device.global_memory:
        raise InputError(
            f"{model.label} is too large for {device.name}, which has {device.global_memory:,} bytes: "
            f"its weights take {weights:,}, and a context of {model.context:,} tokens {cache:,}"
        )
    require_allocatable(sizes.values(), device)


def _steady(plan: ModelPlan, fallback: Fallback) -> ModelPlan:
    """A decoding step of many launches then changes no argument from token to token, and can be replayed.

    Its launches also keep few arguments, for each of which some drivers take their time.
    """
    if (
        not (region := plan.region)
        or region.ranges["tokens"] != (1, 1)
        or region.ranges["sequence"] == (1, 1)
        or plan.runs
    ):
        return plan
    parts = steadied([step.plan for step in plan.steps], short_digest([region]))
    if not fallback.serve_as_well(parts, [step.plan for step in plan.steps]):
        return plan
    steps = tuple(replace(step, plan=part) for step, part in zip(plan.steps, parts, strict=True))
    return replace(plan, steps=steps, plan=replace(merged(parts), region=region))


@dataclass(frozen=True)
class StepPlanner(ModelPlanner):
    model: StepModel

    def cover(
        self, dims: Dims, fixed: Inputs, fallback: Fallback, choices: RangeChoices | None, *, partly: bool = False
    ) -> ModelPlans:
        plans = super().cover(dims, fixed, fallback, choices, partly=partly)
        own = (replace(plan, float16_graph=None) for plan in plans.plans)  # any overflow is an error, and is not traced
        return replace(plans, plans=tuple(_steady(plan, fallback) for plan in own))

    def plans(self, dims: Dims, fallback: Fallback) -> ModelPlans:
        return self.cover(dims, {}, fallback, range_choices(dims, fallback))
