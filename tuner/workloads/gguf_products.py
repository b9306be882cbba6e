"""A workload from a GGUF file that cannot run: a product for each matrix, and plain attention by its heads."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from tuner.errors import InputError, UnsupportedError, printable
from tuner.frontends.gguf.contents import FLOAT_FORMATS
from tuner.frontends.gguf.file import Header, StoredTensor, read_header
from tuner.frontends.gguf.model import usual_floats
from tuner.ops.attention.problem import Attention, attention_call
from tuner.ops.blocks.formats import FORMATS
from tuner.ops.core.problem import Problem
from tuner.ops.core.tensor import TensorInfo, ceil_div
from tuner.ops.matmul.problem import MatMul, matmul_call
from tuner.workloads.workload import Workload

_IN_LAYER = re.compile(r"blk\.(\d{1,9})\.(.+)\.weight")
_ONE_EXPERT = re.compile(r"ffn_\w+\.(\d{1,9})")
_NO_PRODUCT = re.compile(
    r"embd|token_types|norm|conv1d|shortconv\.conv|lerp|rel_b|\.bias$|(ssm_[ad]|time_mix_(first|r_k|decay))(\.weight)?$"
)
"""Tables that rows are taken from, and numbers that are applied element by element."""
_QUERIES = ("attn_q", "attn_qkv", "attn_q_b")


@dataclass(frozen=True)
class _Products:
    workload: Workload
    path: Path
    header: Header
    dims: Mapping[str, int]
    dtype: str
    left_out: set[tuple[str, str, str]] = field(default_factory=set)

    def setting(self, key: str, default: int | None = None, layer: int = 0) -> int:
        """The file may give one for each layer."""
        name = f"{self.header.settings.get('general.architecture')}.{key}"
        value = self.header.settings.get(name, default)
        value = value[layer] if isinstance(value, list) and layer < len(value) else value
        if not isinstance(value, int) or value < 0:
            raise InputError(f"the file has no whole number for {printable(name)}")
        return value

    @property
    def causal(self) -> bool:
        return bool(self.setting("attention.causal", True))

    def add(self, kind: str, source: str, name: str, count: int, problem: Callable[[], Problem]) -> None:
        """`source` is the tensor or the layer, for a notice."""
        if count and (reason := self.workload.try_add(problem, count, name, f"{self.path}: {printable(source)}")):
            self.left_out.add((kind, reason, source))

    def product(self, tensor: StoredTensor, rows: int) -> MatMul:
        n, k = tensor.shape[-2:]
        if tensor.format not in (*FLOAT_FORMATS, *FORMATS):
            raise UnsupportedError("cltune has no kernel for this format of weights")
        lhs, rhs, out = (TensorInfo(shape, self.dtype) for shape in ((rows, k), (n, k), (rows, n)))
        views = {"lhs": lhs, "rhs": replace(rhs, constant=True), "out": out}
        weights = tensor.format if tensor.format in FORMATS else None
        return matmul_call(views, adj_rhs=True, weights=weights, activations=weights and "int8").problem

    def attention(self, layer: int, queries: int) -> Attention:
        heads = self.setting("attention.head_count", None, layer)
        if not heads or not (kv_heads := self.setting("attention.head_count_kv", heads, layer)):
            raise UnsupportedError("the layer has no heads of keys and values")
        if self.setting("attention.kv_lora_rank", 0):
            raise UnsupportedError("cltune has no kernel for latent attention")
        depth = self.setting("attention.key_length", 0, layer) or self.setting("embedding_length") // heads
        if self.setting("attention.value_length", depth, layer) != depth:
            raise UnsupportedError("its keys and values differ in depth")
        sides = (heads, queries), (kv_heads, self.dims["sequence"])
        q, k = (TensorInfo((self.dims["batch"], *sizes, depth), self.dtype) for sizes in sides)
        return attention_call({"q": q, "k": k}, self.causal).problem

    def spread(self, tensor: StoredTensor, layer: int, role: str, tokens: int) -> tuple[int, int]:
        """The rows of each of a tensor's products, and their number. Tokens are taken to spread evenly over experts."""
        matrices = tensor.shape[0] if len(tensor.shape) == 3 else 1
        if not (expert := _ONE_EXPERT.fullmatch(role)) and not role.endswith("_exps"):
            return tokens, matrices
        rows = tokens * (self.setting("expert_used_count", 1, layer) or 1)
        if expert:
            return ceil_div(rows, self.setting("expert_count", None, layer) or 1), int(int(expert[1]) < rows)
        return ceil_div(rows, matrices or 1), min(matrices, rows)

    def add_pass(self, matrices: Mapping[str, StoredTensor], name: str, tokens: int, count: int) -> None:
        """Through all the layers, with `tokens` of each sequence. A recurrent layer may have queries too."""
        for tensor in matrices.values():
            if match := _IN_LAYER.fullmatch(tensor.name):
                layer, role = int(match[1]), match[2]
                rows, products = self.spread(tensor, layer, role, self.dims["batch"] * tokens)
                product = partial(self.product, tensor, rows)
                self.add(f"{tensor.format} matmul", tensor.name, f"{name} {role}", products * count, product)
                recurs = f"blk.{layer}.ssm_out.weight" in matrices and f"blk.{layer}.attn_output.weight" not in matrices
                if role in _QUERIES and not recurs:
                    attention = partial(self.attention, layer, tokens)
                    self.add("attention", f"blk.{layer}", f"{name} attention", count, attention)

    def add_logits(self) -> None:
        """Only a sequence's last token needs them. A model without weights for them uses its table of tokens."""
        named = {tensor.name: tensor for tensor in self.header.tensors if len(tensor.shape) == 2}
        if output := named.get("output.weight") or named.get("token_embd.weight"):
            logits = partial(self.product, output, self.dims["batch"])
            self.add(f"{output.format} matmul", output.name, "logits", 1 + self.dims["generated"], logits)


def add_products(
    workload: Workload, path: Path, dtype: str | None, dims: Mapping[str, int], refusal: InputError | None
) -> None:
    header = read_header(path)
    if header.settings.get("split.no"):
        workload.notices.append(f"{path} is a later part of a model, which is read through its first part")
        return
    matrices = {
        tensor.name: tensor
        for tensor in header.tensors
        if sum(size > 1 for size in tensor.shape) > 1 and not _NO_PRODUCT.search(tensor.name)
    }
    if not any(map(_IN_LAYER.fullmatch, matrices)):
        raise InputError(f"{path} holds no language model's layers, whose weights are called blk.N.NAME.weight")
    model = _Products(workload, path, header, dims, dtype or usual_floats(matrices.values()))
    model.add_pass(matrices, "prompt", dims["sequence"], 1)
    if model.causal and not model.setting("pooling_type", 0):  # a model that pools gives embeddings
        model.add_pass(matrices, "decode", 1, dims["generated"])
        model.add_logits()
    for name, stray in matrices.items():
        if name != "output.weight" and not _IN_LAYER.fullmatch(name):
            model.left_out.add((f"{stray.format} matmul", "the file does not say what these weights multiply", name))
    for kind, reason, source in sorted(model.left_out):
        workload.leave_out(kind, reason, source)
    if refusal:
        workload.notices.append(f"{refusal}; its products, and plain attention by its counts of heads, are still tuned")
