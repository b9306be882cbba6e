"""A workload from a GGUF file: the calls that `LanguageModel` runs, or else the known products and attention."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from tuner.errors import InputError, UnsupportedError, printable
from tuner.frontends.gguf.contents import FLOAT_FORMATS
from tuner.frontends.gguf.file import Header, StoredTensor, read_header
from tuner.frontends.gguf.model import GgufModel, usual_floats
from tuner.graph.language import CHUNK
from tuner.graph.model import NO_OPERATOR
from tuner.graph.samples import example_inputs, model_inputs
from tuner.graph.scheduling import schedule_model
from tuner.ops.blocks.formats import FORMATS
from tuner.ops.core.dtypes import FLOATS
from tuner.ops.core.fields import whole_number
from tuner.ops.core.problem import Problem
from tuner.ops.core.tensor import TensorInfo, ceil_div
from tuner.ops.matmul.problem import MatMul, matmul_call
from tuner.workloads.gguf_layers import Layer, Settings, layers_of
from tuner.workloads.workload import Workload

_DIMS = {"batch": 1, "sequence": 512, "generated": 128}
_LAYER = re.compile(r"^blk\.\d+\.")
_IN_LAYER = re.compile(r"blk\.(\d{1,9})\.(.+)\.weight")
_NO_PRODUCT = re.compile(
    r"embd|token_types|norm|conv1d|shortconv\.conv|lerp|rel_b|\.bias$|(ssm_[ad]|time_mix_(first|r_k|decay))(\.weight)?$"
)
"""Tables that rows are taken from, and numbers that are applied element by element."""
_QUERIES = ("attn_q", "attn_qkv", "attn_q_b")


@dataclass(frozen=True)
class _Model:
    workload: Workload
    path: Path
    matrices: list[StoredTensor]
    layers: Mapping[int, Layer]
    dims: Mapping[str, int]
    dtype: str
    left_out: set[tuple[str, str, str]]

    def add(self, kind: str, source: str, name: str, count: int, problem: Callable[[], Problem]) -> None:
        """`source` is the tensor or the layer, for a notice."""
        if reason := self.workload.try_add(problem, count, name, f"{self.path}: {printable(source)}"):
            self.left_out.add((kind, reason, source))

    def product(self, tensor: StoredTensor, rows: int) -> MatMul:
        n, k = tensor.shape[-2:]
        if tensor.format not in (*FLOAT_FORMATS, *FORMATS):
            raise UnsupportedError("cltune has no kernel for this format of weights")
        lhs, rhs, out = (TensorInfo(shape, self.dtype) for shape in ((rows, k), (n, k), (rows, n)))
        views = {"lhs": lhs, "rhs": replace(rhs, constant=True), "out": out}
        weights = tensor.format if tensor.format in FORMATS else None
        return matmul_call(views, adj_rhs=True, weights=weights, activations=weights and "int8").problem

    def layer_product(self, tensor: StoredTensor, layer: Layer, role: str, rows: int) -> MatMul:
        layer.require_product(role)
        return self.product(tensor, rows)

    def add_pass(self, name: str, tokens: int, count: int) -> None:
        """Through all the layers, with `tokens` of each sequence."""
        for tensor in self.matrices:
            if match := _IN_LAYER.fullmatch(tensor.name):
                layer, role = self.layers[int(match[1])], match[2]
                rows, products = layer.products(role, tensor.shape, self.dims["batch"] * tokens)
                if products:
                    product = partial(self.layer_product, tensor, layer, role, rows)
                    self.add(f"{tensor.format} matmul", tensor.name, f"{name} {role}", products * count, product)
                if role in _QUERIES and not layer.is_recurrent:
                    attention = partial(layer.attention, self.dims["batch"], tokens, self.dims["sequence"], self.dtype)
                    self.add("attention", f"blk.{layer.number}", f"{name} attention", count, attention)

    def add_logits(self, header: Header) -> None:
        """Only a sequence's last token needs them. A model without weights for them uses its table of tokens."""
        named = {tensor.name: tensor for tensor in header.tensors if len(tensor.shape) == 2}
        if output := named.get("output.weight") or named.get("token_embd.weight"):
            logits = partial(self.product, output, self.dims["batch"])
            self.add(f"{output.format} matmul", output.name, "logits", 1 + self.dims["generated"], logits)


def _add_steps(workload: Workload, path: Path, model: GgufModel, sequence: int, generated: int) -> None:
    """A prompt's last chunk stands for all of them, and a step at its end for those that follow."""
    steps = []
    for kind, tokens, runs in (("prompt", min(sequence, CHUNK), ceil_div(sequence, CHUNK)), ("decode", 1, generated)):
        inputs = model_inputs(model, {"tokens": tokens, "sequence": sequence}, {})
        steps += [(kind, tokens, runs, inputs, schedule_model(model, inputs))] if runs else []
    for kind, tokens, runs, inputs, schedule in steps:
        for step in schedule.steps:
            workload.add(step.call.problem, runs, f"{kind} {_LAYER.sub('', step.name)}")
        name = path.with_name(f"{path.name} with tokens={tokens}, sequence={sequence}")
        workload.models[name], workload.model_inputs[name] = schedule, partial(example_inputs, inputs, {}, model)
        workload.model_runs[name] = workload.model_runs.get(name, 0) + runs


def add_gguf(workload: Workload, path: Path, dtype: str | None, dims: Mapping[str, int]) -> None:
    header = read_header(path)
    workload.dims.update(_DIMS)
    if header.settings.get("split.no"):
        workload.notices.append(f"{path} is a later part of a model, which is read through its first part")
        return
    matrices = [
        tensor
        for tensor in header.tensors
        if sum(size > 1 for size in tensor.shape) > 1 and not _NO_PRODUCT.search(tensor.name)
    ]
    if not any(_IN_LAYER.fullmatch(matrix.name) for matrix in matrices):
        raise InputError(f"{path} holds no language model's layers, whose weights are called blk.N.NAME.weight")
    for name in ("batch", "sequence"):
        whole_number(f"--dim {name} of {path}", dims.get(name, 1))
    dims, floats = {**_DIMS, **dims}, dtype if dtype in FLOATS else None
    try:
        if dims["batch"] == 1:  # `LanguageModel` has one sequence
            _add_steps(
                workload, path, GgufModel(path, header, dims["sequence"], floats), dims["sequence"], dims["generated"]
            )
            return
    except InputError as error:
        refusal = [f"{error}; its products and attention are still tuned"]
    else:
        refusal = []
    layers = layers_of(header)
    left_out = {
        ("recurrence", f"{NO_OPERATOR}; the layer's products are tuned", f"blk.{number}")
        for number, layer in layers.items()
        if layer.has_recurrence
    }
    model = _Model(workload, path, matrices, layers, dims, floats or usual_floats(matrices), left_out)
    model.add_pass("prompt", dims["sequence"], 1)
    if Settings(header.settings).generates:
        if dims["generated"]:
            model.add_pass("decode", 1, dims["generated"])
        model.add_logits(header)
    for stray in matrices:
        if stray.name != "output.weight" and not _IN_LAYER.fullmatch(stray.name):
            left_out.add((f"{stray.format} matmul", "the file does not say what these weights multiply", stray.name))
    for kind, reason, source in sorted(left_out):
        workload.leave_out(kind, reason, source)
    workload.notices += refusal
