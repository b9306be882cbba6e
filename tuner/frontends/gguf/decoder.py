"""What a file of a known architecture describes: a stack of layers, each with its weights."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tuner.errors import InputError, printable
from tuner.frontends.gguf.contents import Contents
from tuner.frontends.gguf.file import StoredTensor
from tuner.frontends.gguf.rotary import USUAL_BASE, Rotary, read_rotary, unscaled
from tuner.graph.language import USUAL_CONTEXT
from tuner.graph.tensor import Array

_GEMMA_27B_LAYERS = 62
"""That model scales its scores otherwise, and its file does not say so."""


@dataclass(frozen=True)
class Architecture:
    rotates_neighbours: bool = False
    """A rotary pair is two neighbours, and not an element from each half."""
    head_norms: bool = False
    """Of each head of the queries and keys."""
    post_norms: bool = False
    """Of what attention and the feed-forward network add."""
    scales_embeddings: bool = False
    gate_in_up: bool = False
    activation: str = "silu"
    window_period: int | None = None
    """The last layer of each period sees all keys, and with 0 none does. None where no window is known."""
    local_rotary: bool = False
    """Layers with a window have a base of their own, and no scaling."""
    fits_float16: bool = True


ARCHITECTURES = {
    "llama": Architecture(rotates_neighbours=True, window_period=0),
    "qwen2": Architecture(),
    "qwen3": Architecture(head_norms=True),
    "gemma3": Architecture(
        head_norms=True,
        post_norms=True,
        scales_embeddings=True,
        activation="gelu_tanh",
        window_period=6,
        local_rotary=True,
        fits_float16=False,
    ),
    "phi3": Architecture(gate_in_up=True, window_period=0),
}


class Projection(NamedTuple):
    weights: StoredTensor
    bias: StoredTensor | None
    order: Array | None = None
    """Of its rows, where that is not the file's."""


@dataclass(frozen=True)
class Layer:
    norms: dict[str, StoredTensor]
    """By their roles, such as attn_norm."""
    qkv: tuple[Projection, ...]
    """Their rows together are the queries', keys' and values'."""
    output: Projection
    gate_up: tuple[Projection, ...]
    down: Projection
    rotary: Rotary
    window: int
    """The keys that a query sees, its own among them. 0 for all."""


def _projection(contents: Contents, name: str, rows: int | None, columns: int) -> Projection:
    weights = contents.tensor(f"{name}.weight", rows, columns)
    return Projection(weights, contents.optional(f"{name}.bias", weights.shape[0]))


class Decoder:
    """Raises an `InputError` for whatever of the file it would have to ignore."""

    def __init__(self, contents: Contents, context: int | None) -> None:
        if contents.architecture not in ARCHITECTURES:
            raise InputError(
                f"its architecture is {printable(contents.architecture)}, and cltune runs {', '.join(ARCHITECTURES)}"
            )
        self.architecture = architecture = ARCHITECTURES[contents.architecture]
        if not contents.setting("attention.causal", True):
            raise contents.unsupported("attention.causal")
        count, self.width = contents.count("block_count"), contents.count("embedding_length")
        self.heads = contents.count("attention.head_count")
        self.kv_heads = contents.count("attention.head_count_kv", self.heads)
        self.depth = contents.count("attention.key_length", self.width // self.heads)
        self.rotated = contents.count("rope.dimension_count", self.depth)
        for key, fits in (
            ("attention.head_count_kv", not self.heads % self.kv_heads),
            ("attention.value_length", contents.count("attention.value_length", self.depth) == self.depth),
            ("rope.dimension_count", not self.rotated % 2 and self.rotated <= self.depth),
        ):
            if not fits:
                raise contents.unsupported(key)
        self.epsilon = contents.real("attention.layer_norm_rms_epsilon")
        self.trained_context = contents.count("context_length")
        self.context = context or min(USUAL_CONTEXT, self.trained_context)
        is_gemma = contents.architecture == "gemma3"
        self.scale: float = (
            self.width // self.heads if is_gemma and count == _GEMMA_27B_LAYERS else self.depth
        ) ** -0.5
        self.logit_cap = contents.real("final_logit_softcapping", 0) if is_gemma else 0

        self.embeddings = contents.tensor("token_embd.weight", None, self.width)
        self.vocabulary = self.embeddings.shape[0]
        self.final_norm = contents.tensor("output_norm.weight", self.width)
        self.logits = Projection(
            contents.optional("output.weight", self.vocabulary, self.width) or self.embeddings,
            contents.optional("output.bias", self.vocabulary),
        )
        self._qkv(contents, "blk.0")  # their shapes bound the depth, for which arrays are made next
        rotary = local = read_rotary(contents, self.rotated // 2, self.trained_context, self.context)
        if architecture.local_rotary:
            local = unscaled(contents.real("rope.freq_base_swa", USUAL_BASE), self.rotated // 2)
        windows = (self._window(contents, number, count) for number in range(count))
        self.layers = [
            self._layer(contents, f"blk.{number}", local if window else rotary, window)
            for number, window in enumerate(windows)
        ]
        contents.require_all_used()

    def _window(self, contents: Contents, number: int, count: int) -> int:
        if self.architecture.window_period is None:
            return 0
        window, key = contents.count("attention.sliding_window", 0, least=0), "attention.sliding_window_pattern"
        if isinstance(pattern := contents.setting(key, self.architecture.window_period), list):
            if len(pattern) != count or not all(isinstance(slides, int) for slides in pattern):
                raise contents.unsupported(key)
            return window if pattern[number] else 0
        period = contents.count(key, pattern, least=0)
        return window if not period or (number + 1) % period else 0

    def _qkv(self, contents: Contents, block: str) -> tuple[Projection, ...]:
        rows = {"q": self.heads * self.depth, "k": self.kv_heads * self.depth, "v": self.kv_heads * self.depth}
        if contents.has(f"{block}.attn_qkv.weight"):
            rows = {"qkv": sum(rows.values())}
        parts = [_projection(contents, f"{block}.attn_{name}", size, self.width) for name, size in rows.items()]
        heads = {"q": self.heads, "k": self.kv_heads, "v": 0, "qkv": self.heads + self.kv_heads}
        return tuple(self._in_halves(part, heads[name]) for part, name in zip(parts, rows, strict=True))

    def _in_halves(self, part: Projection, heads: int) -> Projection:
        """The first heads' rotary pairs are parted, which changes no score and lets a kernel turn whole vectors."""
        if not heads or not self.architecture.rotates_neighbours:
            return part
        order = np.arange(part.weights.shape[0]).reshape(-1, self.depth)
        order[:heads, : self.rotated] = order[:heads, np.r_[: self.rotated : 2, 1 : self.rotated : 2]]
        return part._replace(order=order.reshape(-1))

    def _layer(self, contents: Contents, block: str, rotary: Rotary, window: int) -> Layer:
        architecture, width = self.architecture, self.width
        norms = dict.fromkeys(("attn_norm", "ffn_norm"), width)
        norms |= dict.fromkeys(("attn_q_norm", "attn_k_norm") * architecture.head_norms, self.depth)
        norms |= dict.fromkeys(("post_attention_norm", "post_ffw_norm") * architecture.post_norms, width)
        if contents.has(experts := f"{block}.ffn_gate_inp.weight"):
            raise InputError(f"cltune does not run experts, which {experts} chooses among")
        hidden = contents.tensor(f"{block}.ffn_down.weight", width, None).shape[1]
        gate_up = {"up": 2 * hidden} if architecture.gate_in_up else {"gate": hidden, "up": hidden}
        return Layer(
            {role: contents.tensor(f"{block}.{role}.weight", size) for role, size in norms.items()},
            self._qkv(contents, block),
            _projection(contents, f"{block}.attn_output", width, self.heads * self.depth),
            tuple(_projection(contents, f"{block}.ffn_{name}", rows, width) for name, rows in gate_up.items()),
            _projection(contents, f"{block}.ffn_down", width, hidden),
            rotary,
            window,
        )
