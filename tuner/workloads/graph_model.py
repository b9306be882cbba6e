"""A workload from a model that a front end opens: the problems that a `Session` runs, or those that are known."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from tuner.errors import InputError, printable
from tuner.frontends.opening import open_model
from tuner.graph.model import SHAPES_LOST, LeftOut, Model, RefusedNodesError
from tuner.graph.ranges import measured_records
from tuner.graph.samples import example_inputs, inputs_at, missing_sizes
from tuner.graph.scheduling import schedule_part
from tuner.graph.stages.divisible import staged
from tuner.graph.stages.walking import assumed_schedule
from tuner.graph.tensor import Array
from tuner.ops.conv2d.problem import Conv2d
from tuner.ops.core.dtypes import EIGHT_BIT, FLOATS
from tuner.ops.core.problem import Problem
from tuner.ops.matmul.problem import MatMul
from tuner.workloads.workload import Workload

_PRODUCTS = {"convolutions": ("Conv", "CONV"), "matrix products": ("MatMul", "Gemm", "MATMUL", "FULLY_CONNECTED")}
"""By a part of their operators' names."""


def _lost_products(model: Model, left_out: list[LeftOut]) -> Iterator[str]:
    every = Counter(model.operators)
    for kind, words in _PRODUCTS.items():
        lost = sum(any(word in node.op for word in words) for node in left_out)
        total = sum(count for op, count in every.items() if any(word in op for word in words))
        if lost:
            yield f"{lost} of {max(lost, total)} {kind}"


def _warning(model: Model, left_out: list[LeftOut], *, sampled: bool) -> str:
    """Says how much of the model is left out, and why."""
    lost = (
        " and ".join(_lost_products(model, left_out))
        or f"{len(left_out)} of {max(len(left_out), len(model.operators))} nodes"
    )
    causes = ", ".join(dict.fromkeys(node.op for node in left_out if not node.reason.startswith(SHAPES_LOST)))
    text = f"{lost} are not covered: Session cannot run {model.label}" + (f", because of {causes}" if causes else "")
    if unknown := next((node.reason for node in left_out if node.reason.startswith(SHAPES_LOST)), None):
        text += f". The {unknown}" + ("" if sampled else "; give real inputs with --sample NAME=FILE.npy")
    return text


def _as_tuned(problem: Problem, dtype: str | None) -> Problem:
    """An 8-bit type takes the place of the products' floats, for a model that is yet to be quantized."""
    quantizes = dtype in EIGHT_BIT and isinstance(problem, MatMul | Conv2d) and problem.dtype in FLOATS
    return replace(problem, dtype=dtype) if quantizes else problem


def add_model(
    workload: Workload, path: Path, dtype: str | None, dims: Mapping[str, int], samples: Mapping[str, Array]
) -> None:
    model = open_model(path, workload.signature, workload.outputs, host_nodes=workload.host_nodes)
    if workload.signature is None and (others := ", ".join(map(printable, model.other_signatures))):
        workload.notices.append(f"{path} has further signatures, which --signature tunes: {others}")
    workload.dims.update(model.sizes_among(dims))
    workload.inputs.update(model.inputs)
    samples = {name: sample for name, sample in samples.items() if name in model.inputs}
    (inputs, sampled), floats = inputs_at(model, dims, samples, workload.varying), dtype if dtype in FLOATS else None
    known = {**workload.known_records, **workload.records}
    workload.records |= measured_records(model, floats, sampled, samples, known)
    examples: Callable[[], Mapping[str, Array]] = partial(example_inputs, inputs, samples, model)
    if (divisible := staged(model)) and inputs.keys() == model.inputs.keys():
        try:
            _, schedule, examples, _ = assumed_schedule(divisible, inputs, dims, samples, floats, workload.records)
            left_out = list[LeftOut]()
        except RefusedNodesError as refusal:
            schedule, left_out = schedule_part(model, inputs, floats, records=workload.records)
            left_out = list(dict.fromkeys((*refusal.nodes, *left_out)))
    else:
        schedule, left_out = schedule_part(model, inputs, floats, records=workload.records)
    unfixed = [node for node in left_out if node.reason.startswith(f"{SHAPES_LOST}the input ")]
    if unfixed and (message := missing_sizes(model, dims, samples)):
        if not schedule.steps or any(_lost_products(model, unfixed)):
            raise InputError(message)
        workload.notices.append(message)
    elif samples and any(node.reason.startswith(SHAPES_LOST) for node in left_out):
        arrays = example_inputs(inputs, samples)
        schedule, left_out = schedule_part(model, inputs, floats, arrays, records=workload.records)
    for step in schedule.steps:
        workload.add(_as_tuned(step.call.problem, dtype), 1, step.name)
    for omitted in left_out:
        workload.leave_out(*omitted)
    if left_out:
        workload.notices.insert(0, _warning(model, left_out, sampled=bool(samples)))
    elif dtype not in EIGHT_BIT:
        sizes = ", ".join(f"{name}={size}" for name, size in dims.items() if name in model.sizes_among(dims))
        name = path.with_name(f"{path.name} with {sizes}".replace("/", "_")) if sizes else path
        workload.models[name], workload.model_inputs[name] = schedule, examples
