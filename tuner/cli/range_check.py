"""Checking the plans with which a bundle serves a range of sizes. `bench` runs another, made for one size."""

from functools import partial

import click

from tuner.cli.benchmarking import opened_limit, output_errors
from tuner.cli.models import OpenedModel
from tuner.device.backend import Region
from tuner.errors import TuningError, printable
from tuner.export.bundle import DevicePlans
from tuner.graph.joining import ModelPlan
from tuner.graph.samples import example_inputs, inputs_at
from tuner.graph.stages.divisible import staged
from tuner.graph.stages.stage import Stage
from tuner.graph.stages.walking import Arrays, run_on_arrays
from tuner.measure.models import DeviceModel
from tuner.plan.dims import largest_sizes, varying
from tuner.plan.expressions import Dims as Sizes
from tuner.plan.handover import Handover
from tuner.report.bench import verdict_text
from tuner.report.units import counted
from tuner.runtime.fallback import Fallback
from tuner.runtime.models.model_plans import model_plan
from tuner.table.lookup import Lookup

_MOST_PLANS = 12


class _OutsideError(Exception):
    """The examples give a size that lies outside its range."""


def check_range(opened: OpenedModel, planned: DevicePlans) -> None:
    """Each plan at one of its sizes, or of very many some. Raises a `TuningError` where a result differs."""
    backend, ranged, limit = planned.backend, varying(opened.options.dims), opened_limit(opened)
    # `bench` has run a language model's own plans.
    if not (backend and (ranged or planned.plans.stages)) or opened.prompt_length:
        return
    plans = [plan for plan in planned.plans.of_stage(0) if plan.steps]
    chosen = dict.fromkeys(turn * (len(plans) - 1) // (_MOST_PLANS - 1) for turn in range(_MOST_PLANS) if plans)
    with_defaults = partial(model_plan, fallback=Fallback(planned.device, Lookup([], planned.device), backend.build))
    weights, agreeing = dict[str, Region](), 0

    def outputs_of(plan: ModelPlan, sizes: Sizes, arrays: Arrays) -> Arrays:
        model = DeviceModel(backend, plan.at(sizes), arrays, with_defaults, weights)
        weights.update(model.weights)
        return model.outputs()

    def on_device(stage: Stage, sizes: Sizes, arrays: Arrays) -> tuple[Arrays, Handover | None]:
        if not (own := planned.plans.plan_for(sizes, stage.whole.parts.index(stage.part))):
            raise _OutsideError
        return outputs_of(own, sizes, arrays), own.handover

    for plan in map(plans.__getitem__, chosen):
        assert plan.region
        sizes = largest_sizes(opened.options.dims) | dict(plan.region.example)
        described, _ = inputs_at(opened.model, sizes, opened.samples, ranged, whole=True)
        inputs = example_inputs(described, opened.samples, opened.model)
        try:
            whole = staged(opened.model)
            outputs = run_on_arrays(whole, inputs, on_device)[0] if whole else outputs_of(plan, sizes, inputs)
        except _OutsideError:
            continue
        errors = output_errors(opened, inputs, outputs, limit.outlier)
        if max(errors.values(), default=0) > limit.error:
            where = printable(", ".join(f"{name}={size}" for name, size in sizes.items()))
            runtime = opened.model.reference_runtime
            raise TuningError(f"with {where} the result differs from {runtime}'s by {verdict_text(errors, limit)}")
        agreeing += bool(errors)
    click.echo(f"Checked at one size each: {agreeing} of the range's {counted(len(plans), 'plan')}", err=True)
