"""What to compile: the launches of cltune's configs, and those of the libraries that they are compared with."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tuner.custom.libraries.product import LibrarySpec
from tuner.device.capabilities import Capabilities
from tuner.errors import InputError
from tuner.graph.choices import model_choice
from tuner.ops.conv2d.problem import Conv2d
from tuner.ops.core.config import Config
from tuner.ops.core.epilogue import PLAIN, Epilogue
from tuner.ops.core.family import default_config, make_plan, shortlist
from tuner.ops.core.problem import Call, Problem
from tuner.ops.core.registry import problem_from_json
from tuner.ops.core.tensor import TensorInfo
from tuner.ops.matmul.problem import MatMul
from tuner.plan.plan import Launch, Program
from tuner.table.lookup import Lookup
from tuner.workloads import read_workloads

_LLAMA_MATH = ("-cl-mad-enable", "-cl-unsafe-math-optimizations", "-cl-finite-math-only", "-cl-fast-relaxed-math")
_LLAMA_KERNELS = {
    "gemv_noshuffle_q4_0_f32": ("one row", ("-cl-mad-enable", "-DSIMDGROUP_WIDTH=64")),
    "gemm_noshuffle_q4_0_f32": ("a prompt", _LLAMA_MATH),
    "gemm_noshuffle_q4_0_q8_1_dp4a": ("a prompt in 8 bits", _LLAMA_MATH),
}


@dataclass(frozen=True)
class Subject:
    problem: str
    role: str
    """default, shortlist, given, or a library's name."""
    config: str
    kernel: str
    program: Program


def settings(text: str) -> tuple[str, dict[str, Any]]:
    """A name and its NAME=VALUE words, as cltune prints a problem or a config."""
    name, *words = text.split()
    values: dict[str, Any] = {}
    for key, _, value in (word.partition("=") for word in words):
        values[key] = value
        with suppress(ValueError):
            values[key] = json.loads(value.lower())
    return name, values


def parse_problem(text: str) -> Problem:
    op, values = settings(text)
    return problem_from_json({"op": op, **values})


def parse_config(text: str, problem: Problem) -> Config:
    family, values = settings(text)
    if family not in problem.families():
        raise InputError(f"{problem.op} has no family {family!r}; it has {', '.join(problem.families())}")
    return problem.families()[family].config(values)


def model_calls(problem: Problem) -> list[Call[Any]]:
    """With the epilogues that networks give such a layer, the commonest first."""
    if not isinstance(problem, MatMul | Conv2d):
        return [problem.dense_call()]
    tensors = problem.tensors()
    if not tensors["lhs"].element.is_float:
        requantizes = tensors["out"].dtype == tensors["lhs"].dtype
        return [problem.dense_call(Epilogue("relu", bias=True, per_channel=True) if requantizes else PLAIN)]
    last = Epilogue("gelu", bias=True) if isinstance(problem, MatMul) else Epilogue("relu", bias=True, residual=True)
    calls = [problem.dense_call(epilogue) for epilogue in (Epilogue("relu", bias=True), last)]
    if isinstance(problem, MatMul) and problem.weights:
        calls.append(Call(problem, {**tensors, "norm": TensorInfo((problem.k,), problem.dtype)}))
    return calls


def workload_calls(sources: Sequence[str], dtypes: Sequence[str]) -> dict[Problem, list[Call[Any]]]:
    """A model's own calls. A workload is left out in a dtype that its operator lacks."""
    calls: dict[Problem, list[Call[Any]]] = {}
    for source in sources:
        workloads, errors = [], []
        for dtype in dtypes:
            try:
                workloads.append(read_workloads([source], dtype=dtype))
            except InputError as error:
                errors.append(error)
        if not workloads:
            raise errors[0]
        for workload in workloads:
            for step in (step for schedule in workload.models.values() for step in schedule.steps):
                calls.setdefault(step.call.problem, []).append(step.call)
            calls |= {problem: model_calls(problem) for problem in workload.counts if problem not in calls}
    return calls


def _launches(config: Config, call: Call[Any], device: Capabilities, role: str, name: str = "") -> Iterator[Subject]:
    """Those of every run, without the preparation of weights."""
    name = name or " + ".join((str(call.problem), *call.epilogue.words))
    for step in make_plan(config, call, device).steps:
        if isinstance(step, Launch):
            yield Subject(name, role, str(config), step.kernel, step.program)


def own_subjects(
    calls: Sequence[Call[Any]], device: Capabilities, given: Iterable[str], *, defaults_only: bool
) -> Iterator[Subject]:
    """Of one problem. The defaults, which are `Runtime`'s and a model's, are compiled for each of its calls."""
    problem, lookup = calls[0].problem, Lookup([], device)
    if configs := [parse_config(text, problem) for text in given]:
        for config in configs:
            yield from _launches(config, calls[0], device, "given")
        return
    default = default_config(problem, device)
    for call in calls:
        for config in dict.fromkeys((default, model_choice(call, lookup, device).config)):
            yield from _launches(config, call, device, "default")
    for config in () if defaults_only else shortlist(problem, device)[1:]:
        yield from _launches(config, calls[0], device, "shortlist")


def compute_library_subjects(spec: LibrarySpec, problem: Problem, device: Capabilities) -> Iterator[Subject]:
    """Its own choice for the problem on Arm's driver, which unlike Mesa's has images over buffers."""
    if sizes := spec.sizes_of(problem):
        product, arm = spec.problem(sizes), replace(device, image_pitch_alignment=16)
        yield from _launches(default_config(product, arm), product.dense_call(), arm, "Compute Library", str(problem))


def llama_subjects(folder: Path, device: Capabilities) -> Iterator[Subject]:
    """Its kernels for q4_0 on Adreno, from anywhere under the folder."""
    for name, (work, options) in _LLAMA_KERNELS.items():
        if (file := next(folder.rglob(f"{name}.cl"), None)) is None:
            raise InputError(f"{folder} has no {name}.cl, so it is no recent source of llama.cpp")
        standard = (f"{key}={value}" for key, value in device.subgroup_options.items())
        # Without Qualcomm's extension, the source leaves this macro undefined.
        program = Program(file.read_text(), (*standard, *options, "-DREQD_SUBGROUP_SIZE_64="))
        yield Subject(f"q4_0, {work}", "llama.cpp", "", f"kernel_{name}", program)
