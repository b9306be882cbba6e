"""Checking the plans with which a bundle serves a range of sizes. `bench` runs another, made for one size."""

from functools import partial

import click

from tuner.cli.benchmarking import opened_limit, output_errors
from tuner.cli.models import OpenedModel
from tuner.device.backend import Region
from tuner.errors import TuningError, printable
from tuner.export.bundle import DevicePlans
from tuner.graph.samples import example_inputs, inputs_at
from tuner.measure.models import DeviceModel
from tuner.plan.dims import varying
from tuner.report.bench import verdict_text
from tuner.report.units import counted
from tuner.runtime.fallback import Fallback
from tuner.runtime.models.model_plans import model_plan
from tuner.table.lookup import Lookup

_MOST_PLANS = 12


def check_range(opened: OpenedModel, planned: DevicePlans) -> None:
    """Each plan at one of its sizes, or of very many some. Raises a `TuningError` where a result differs."""
    backend, ranged, limit = planned.backend, varying(opened.options.dims), opened_limit(opened)
    if not (backend and ranged) or opened.prompt_length:  # `bench` has run a language model's own plans
        return
    plans = [plan for plan in planned.plans.plans if plan.steps]
    chosen = dict.fromkeys(turn * (len(plans) - 1) // (_MOST_PLANS - 1) for turn in range(_MOST_PLANS) if plans)
    with_defaults = partial(model_plan, fallback=Fallback(planned.device, Lookup([], planned.device), backend.build))
    weights, agreeing = dict[str, Region](), 0
    for plan in map(plans.__getitem__, chosen):
        assert plan.region
        sizes = plan.region.example
        described, _ = inputs_at(opened.model, sizes, opened.samples, ranged, whole=True)
        inputs = example_inputs(described, opened.samples, opened.model)
        model = DeviceModel(backend, plan.at(sizes), inputs, with_defaults, weights)
        weights |= model.weights
        errors = output_errors(opened, inputs, model.outputs(), limit.outlier)
        if max(errors.values(), default=0) > limit.error:
            where = printable(", ".join(f"{name}={size}" for name, size in sizes.items()))
            runtime = opened.model.reference_runtime
            raise TuningError(f"with {where} the result differs from {runtime}'s by {verdict_text(errors, limit)}")
        agreeing += bool(errors)
    click.echo(f"Checked at one size each: {agreeing} of the range's {counted(len(plans), 'plan')}", err=True)
