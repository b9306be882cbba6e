"""A workload from a language model: the calls that `LanguageModel` runs."""

import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from tuner.errors import InputError, require_extra
from tuner.frontends.opening import open_language_model
from tuner.graph.language import CHUNK, StepModel
from tuner.graph.samples import example_inputs, model_inputs
from tuner.graph.scheduling import schedule_model
from tuner.ops.core.dtypes import FLOATS
from tuner.ops.core.fields import whole_number
from tuner.ops.core.tensor import ceil_div
from tuner.workloads.workload import Workload

_DIMS = {"batch": 1, "sequence": 512, "generated": 128}
_LAYER = re.compile(r"^blk\.\d+\.|^/model/layers\.\d+/")


def _add_steps(workload: Workload, path: Path, model: StepModel, generated: int) -> None:
    """A prompt's last chunk stands for all of them, and a step at its end for those that follow."""
    steps, sequence = [], model.context
    for kind, tokens, runs in (("prompt", min(sequence, CHUNK), ceil_div(sequence, CHUNK)), ("decode", 1, generated)):
        inputs = model_inputs(model, {"tokens": tokens, "sequence": sequence}, {})
        steps += [(kind, tokens, runs, inputs, schedule_model(model, inputs))] if runs else []
    for kind, tokens, runs, inputs, schedule in steps:
        for step in schedule.steps:
            workload.add(step.call.problem, runs, f"{kind} {_LAYER.sub('', step.name)}")
        name = path.with_name(f"{path.name} with tokens={tokens}, sequence={sequence}")
        workload.models[name], workload.model_inputs[name] = schedule, partial(example_inputs, inputs, {}, model)
        workload.model_runs[name] = workload.model_runs.get(name, 0) + runs


def add_language_model(workload: Workload, path: Path, dtype: str | None, dims: Mapping[str, int]) -> None:
    """A GGUF file that cannot run, or not with that batch, gives its products."""
    workload.dims.update(_DIMS)
    for name in ("batch", "sequence"):
        whole_number(f"--dim {name} of {path}", dims.get(name, 1))
    dims, floats, refusal = {**_DIMS, **dims}, dtype if dtype in FLOATS else None, None
    if path.is_dir():
        if dims["batch"] > 1:
            raise InputError(f"{path} runs one sequence; for a batch, tune its ONNX file")
        path = path if path.name not in ("", "..") else path.resolve()
        _add_steps(workload, path, open_language_model(path, dims["sequence"], floats), dims["generated"])
        return
    require_extra("gguf", path)
    from tuner.workloads.gguf_products import add_products

    try:
        if dims["batch"] == 1:
            _add_steps(workload, path, open_language_model(path, dims["sequence"], floats), dims["generated"])
            return
    except InputError as error:
        refusal = error
    add_products(workload, path, floats, dims, refusal)
