"""Timing a model and checking its result, for `bench` and `build`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import click
import numpy as np

from tuner.check.agreement import Limit, Reference, limit_of
from tuner.check.bench import Benchmark, benchmark
from tuner.check.language import Rates, rates_and_error
from tuner.check.stages import StagesRun, run_stages
from tuner.cli.models import OpenedModel
from tuner.cli.sequences import open_sequence
from tuner.device.backend import Backend
from tuner.errors import InputError, TuningError, printable
from tuner.graph.language import StepModel
from tuner.graph.samples import example_inputs
from tuner.graph.stages.divisible import staged
from tuner.measure.machines import Machine
from tuner.ops.core.dtypes import EIGHT_BIT
from tuner.plan.dims import varying
from tuner.report.bench import benchmark_text, stages_text, verdict_text
from tuner.runtime.models.step_planner import require_room
from tuner.table.lookup import Lookup
from tuner.table.table import Table

_REFERENCES = {
    "ONNX Runtime": ("onnxruntime", "tuner.check.reference"),
    "LiteRT": ("ai_edge_litert", "tuner.check.tflite_reference"),
}
"""Each runtime's package, and the module that runs it, which needs its format's package."""


def _number(error: float | None) -> float | None:
    """JSON has no infinity."""
    return None if error == math.inf else error


@dataclass(frozen=True)
class CheckedBenchmark:
    benchmark: Benchmark
    sizes: Mapping[str, int]
    has_table: bool
    limit: Limit
    errors: Mapping[str, float]
    """Of each output. Empty where no reference ran."""
    reference_runtime: str
    rates: Rates | None = None
    """Of a language model, whose `benchmark` is that of a decoding step."""
    staged: StagesRun | None = None

    @property
    def agrees(self) -> bool | None:
        return max(self.errors.values()) <= self.limit.error if self.errors else None

    def to_json(self) -> dict[str, Any]:
        return self.benchmark.to_json() | {
            **(self.rates._asdict() if self.rates else {}),
            "dims": dict(self.sizes),
            "stages": self.staged.stages if self.staged else 1,
            "host_time_us": self.staged.host_time_us if self.staged else 0,
            "host_stages": [*map(asdict, self.staged.hosted if self.staged else ())],
            "error": _number(max(self.errors.values(), default=None)),
            "agrees": self.agrees,
            "limit": self.limit.error,
            "errors": {name: _number(error) for name, error in self.errors.items()} or None,
            "has_table": self.has_table,
        }

    def text(self, rows: int) -> str:
        text = benchmark_text(self.benchmark, rows, has_table=self.has_table)
        if self.staged:
            text += f"\n{stages_text(self.staged, self.benchmark.times)}"
        if rates := self.rates:
            text += f"\nThat is a decoding step. Tokens a second: {rates.prompt_tokens_per_s:,.1f} in a prompt of "
            text += f"{rates.prompt_length:,}" + f", {rates.tokens_per_s or 0:,.1f} after it" * bool(rates.tokens_per_s)
        return (
            text + f"\nIt agrees with {self.reference_runtime} within {verdict_text(self.errors, self.limit)}."
            if self.agrees
            else text
        )

    def require_agreement(self) -> None:
        if self.agrees is False:
            raise TuningError(
                f"the result differs from {self.reference_runtime}'s by {verdict_text(self.errors, self.limit)}"
            )


def opened_limit(opened: OpenedModel) -> Limit:
    return limit_of(opened.schedule, reference_quantizes=opened.model.reference_quantizes)


def output_errors(
    opened: OpenedModel, inputs: Mapping[str, Any], outputs: Mapping[str, Any], outlier: float
) -> dict[str, float]:
    """Of each output. Empty where the reference cannot run, which is said."""
    package, module = _REFERENCES[runtime := opened.model.reference_runtime]
    if find_spec(package) is None:
        click.echo(f"The result is not compared, because {package} is not installed.", err=True)
        return {}
    operands = (step.call.tensors.get("lhs") for step in opened.schedule.steps)
    integer_products = any(lhs and lhs.dtype in EIGHT_BIT for lhs in operands)
    reference_of = import_module(module).reference_of
    try:
        reference: Reference = reference_of(opened.model, inputs, integer_products=integer_products)
    except Exception as error:  # ONNX Runtime's errors have no common base
        click.echo(f"The result is not compared, because {runtime} fails: {printable(error, 300)}", err=True)
        return {}
    for name, values in reference.outputs.items():
        if values.size and not np.isfinite(values).any():
            click.echo(f"{runtime}'s {printable(name)} has no finite value to compare. Give a --sample.", err=True)
    for name in reference.random:
        click.echo(f"{printable(name)} is random, so it is not compared. A --sample may turn noise off.", err=True)
    return reference.errors(outputs, outlier)


def _benchmark(
    opened: OpenedModel, inputs: Mapping[str, Any], lookup: Lookup, backend: Backend, threads: int | None
) -> tuple[Benchmark, StagesRun | None]:
    if not (model := staged(opened.model)):
        return benchmark(opened.schedule, inputs, lookup, backend, threads), None
    ran = model.attempt(lambda own: run_stages(own, inputs, opened.options, opened.records, lookup, backend, threads))
    done = benchmark(ran.schedule, ran.tensors, lookup, backend, threads)
    own, usual = (time_us + ran.host_time_us for time_us in (done.times.time_us, done.times.default_time_us))
    times = replace(done.times, time_us=own, default_time_us=usual)
    return replace(done, times=times, outputs={name: ran.tensors[name] for name in model.outputs}), ran


def checked_benchmark(opened: OpenedModel, tables: Sequence[Table], machine: Machine, index: int) -> CheckedBenchmark:
    if not opened.schedule.steps:
        raise InputError(f"{opened.model.label} has nothing to run: its outputs are empty")
    if varying(opened.options.dims) and not opened.prompt_length:
        largest = ", ".join(f"{printable(name)}={values.high}" for name, values in opened.options.dims.items())
        click.echo(f"Timing the largest size, {largest}.", err=True)
    machine.require_toolchain(device := machine.describe(index))
    if isinstance(opened.model, StepModel):
        require_room(opened.model, device)
    inputs = example_inputs(opened.inputs, opened.samples, opened.model)
    with machine.backend(index) as backend:
        done, ran = _benchmark(opened, inputs, Lookup(tables, device), backend, machine.build_threads)
    limit, sizes = opened_limit(opened), opened.model.bind_sizes({k: x.shape for k, x in inputs.items()})
    sizes |= ran.found if ran else {}
    if isinstance(opened.model, StepModel):
        with open_sequence(opened.model, opened.options.precision, tables, machine, index) as sequence:
            rates, error = rates_and_error(sequence, opened.prompt_length, limit.outlier)
        return CheckedBenchmark(done, sizes, bool(tables), limit, {"logits": error}, "the prompt", rates)
    if errors := output_errors(opened, inputs, done.outputs, limit.outlier):
        _, module = _REFERENCES[opened.model.reference_runtime]
        time_us = import_module(module).reference_time_us(opened.model, inputs)
        done = replace(done, times=replace(done.times, reference_time_us=time_us))
    return CheckedBenchmark(done, sizes, bool(tables), limit, errors, opened.model.reference_runtime, staged=ran)
