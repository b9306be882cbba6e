"""Small random language models, written by the `gguf` package, and their logits in plain NumPy."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import gguf
import numpy as np

from tuner.ops.blocks.cases import random_rows
from tuner.ops.blocks.formats import FORMATS

VOCABULARY, TRAINED, EPSILON = 101, 64, 1e-5


@dataclass
class Tiny:
    """`formats` has a matrix's by its role, and the others' under "". `scaling` is a kind with its factor."""

    architecture: str = "llama"
    width: int = 64
    hidden: int = 96
    heads: int = 4
    kv_heads: int = 2
    depth: int = 16
    rotated: int = 16
    layers: int = 2
    tied: bool = False
    biased: tuple = ()
    window: int = 0
    period: int = 0
    base: float = 500.0
    scaling: tuple = ("none", 1.0)
    original: int = 16
    divisors: tuple = ()
    """The names of tensors that divide the rotary frequencies."""
    cap: float = 0.0
    formats: dict = field(default_factory=dict)

    @cached_property
    def stored(self):
        """By name: the bytes or floats in the file, and their format."""
        rng, width, tensors = np.random.default_rng(0), self.width, {}
        queries, keys = self.heads * self.depth, self.kv_heads * self.depth

        def vector(name, size, low=0.5, high=1.5):
            tensors[name] = rng.uniform(low, high, size).astype(np.float32), "f32"

        def matrix(name, rows, columns):
            role = name.split(".")[-1]
            form = self.formats.get(role, self.formats.get("", "f32"))
            if form in FORMATS:
                data = random_rows(FORMATS[form], rows, columns, rng)
                blocks = data.reshape(-1).view(FORMATS[form].record)
                for factor in {"d", "dmin", "m"} & set(blocks.dtype.names):
                    blocks[factor] *= 2 / math.sqrt(columns)
            else:
                values = rng.standard_normal((rows, columns), np.float32) / math.sqrt(columns)
                data = gguf.quantize(values, gguf.GGMLQuantizationType[form.upper()]).view(np.uint8)
            tensors[f"{name}.weight"] = data, form
            if role in self.biased:
                vector(f"{name}.bias", rows, -1, 1)

        for name in ("token_embd", "output")[: 2 - self.tied]:
            matrix(name, VOCABULARY, width)
        vector("output_norm.weight", width)
        for name in self.divisors:
            vector(f"{name}.weight", self.rotated // 2, 1, 4)
        shapes = {"attn_output": (width, queries), "ffn_down": (width, self.hidden)}
        if self.architecture == "phi3":
            shapes |= {"attn_qkv": (queries + 2 * keys, width), "ffn_up": (2 * self.hidden, width)}
        else:
            shapes |= {"attn_q": (queries, width), "attn_k": (keys, width), "attn_v": (keys, width)}
            shapes |= {"ffn_gate": (self.hidden, width), "ffn_up": (self.hidden, width)}
        norms = {"attn_norm": width, "ffn_norm": width}
        if self.architecture in ("qwen3", "gemma3"):
            norms |= {"attn_q_norm": self.depth, "attn_k_norm": self.depth}
        if self.architecture == "gemma3":
            norms |= {"post_attention_norm": width, "post_ffw_norm": width}
        for layer in range(self.layers):
            for role, shape in shapes.items():
                matrix(f"blk.{layer}.{role}", *shape)
            for role, size in norms.items():
                vector(f"blk.{layer}.{role}.weight", size)
        return tensors

    @cached_property
    def weights(self):
        """As the `gguf` package expands them."""
        kinds = gguf.GGMLQuantizationType
        return {
            name: gguf.dequantize(data, kinds[form.upper()]).astype(float) for name, (data, form) in self.stored.items()
        }

    @property
    def settings(self):
        settings = {
            "block_count": self.layers,
            "context_length": TRAINED,
            "embedding_length": self.width,
            "feed_forward_length": self.hidden,
            "attention.head_count": self.heads,
            "attention.head_count_kv": self.kv_heads,
            "attention.key_length": self.depth,
            "attention.value_length": self.depth,
            "attention.layer_norm_rms_epsilon": EPSILON,
            "rope.dimension_count": self.rotated,
            "rope.freq_base": self.base,
            "rope.scaling.original_context_length": self.original,
        }
        kind, factor = self.scaling
        if kind == "longrope":
            settings["rope.scaling.attn_factor"] = self.long_magnitude
        elif kind != "none":
            settings |= {"rope.scaling.type": kind, "rope.scaling.factor": factor}
        optional = {
            "attention.sliding_window": self.window,
            "attention.sliding_window_pattern": self.period,
            "final_logit_softcapping": self.cap,
        }
        return settings | {key: value for key, value in optional.items() if value}

    @property
    def long_magnitude(self):
        return math.sqrt(1 + math.log(TRAINED / self.original) / math.log(self.original))

    def write(self, path, settings=(), tensors=(), general=(), **options):
        """None takes a setting or a tensor away. `general` has keys that are not the architecture's."""
        writer = gguf.GGUFWriter(path, self.architecture, **options)
        own = {f"{self.architecture}.{key}": value for key, value in (self.settings | dict(settings)).items()}
        for key, value in (own | dict(general)).items():
            if value is not None:
                kind = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
                writer.add_key_value(key, value, kind)
        for name, stored in (self.stored | dict(tensors)).items():
            if stored:
                writer.add_tensor(name, stored[0], raw_dtype=gguf.GGMLQuantizationType[stored[1].upper()])
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path

    def slides(self, layer):
        return bool(self.window) and (not self.period or layer % self.period != self.period - 1)

    def rotations(self, count, layer, context):
        """A complex factor for each position and pair."""
        is_local = self.architecture == "gemma3" and self.slides(layer)
        base, (kind, factor) = (10_000, ("none", 1)) if is_local else (self.base, self.scaling)
        frequencies, magnitude = base ** -(np.arange(0, self.rotated, 2) / self.rotated), 1
        if self.divisors:
            frequencies /= self.weights[f"{self.divisors[-1 if context > self.original else 0]}.weight"]
        if kind == "linear":
            frequencies /= factor
        elif kind == "longrope":
            magnitude = self.long_magnitude
        elif kind == "yarn":
            fast, slow = (self.rotated * math.log(self.original / (math.tau * n), base) / 2 for n in (32, 1))
            share = np.interp(np.arange(len(frequencies)), (max(0, math.floor(fast)), math.ceil(slow)), (0, 1))
            frequencies, magnitude = frequencies * (1 - share) + frequencies / factor * share, 1 + math.log(factor) / 10
        return magnitude * np.exp(1j * np.arange(count)[:, None, None] * frequencies)

    def _rotate(self, x, rotations):
        half = self.rotated // 2
        real, imaginary = (
            (np.s_[..., : self.rotated : 2], np.s_[..., 1 : self.rotated : 2])
            if self.architecture == "llama"
            else (np.s_[..., :half], np.s_[..., half : self.rotated])
        )
        x, turned = x.copy(), (x[real] + 1j * x[imaginary]) * rotations
        x[real], x[imaginary] = turned.real, turned.imag
        return x

    def logits(self, tokens, context=TRAINED):
        """After each token, from the whole sequence at once."""
        weights, count, is_gemma = self.weights, len(tokens), self.architecture == "gemma3"

        def norm(x, name):
            scale = weights.get(f"{name}.weight")
            return x if scale is None else x / np.sqrt((x * x).mean(-1, keepdims=True) + EPSILON) * scale

        def linear(x, *names):
            held = (name for name in names if f"{name}.weight" in weights)
            return np.hstack([x @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0) for name in held])

        x = weights["token_embd.weight"][list(tokens)] * (math.sqrt(self.width) if is_gemma else 1)
        distance = np.arange(count)[:, None] - np.arange(count)
        for layer in range(self.layers):
            at, rotations = f"blk.{layer}.", self.rotations(count, layer, context)
            qkv = linear(norm(x, at + "attn_norm"), *(f"{at}attn_{name}" for name in ("q", "k", "v", "qkv")))
            q, k, v = np.split(qkv.reshape(count, -1, self.depth), [self.heads, self.heads + self.kv_heads], 1)
            q, k = (self._rotate(norm(own, f"{at}attn_{name}_norm"), rotations) for own, name in ((q, "q"), (k, "k")))
            k, v = (own.repeat(self.heads // self.kv_heads, 1) for own in (k, v))
            seen = (distance >= 0) & (distance < (self.window if self.slides(layer) else count))
            scores = np.exp(np.einsum("qhd,khd->hqk", q, k) / math.sqrt(self.depth)) * seen
            attended = np.einsum("hqk,khd->qhd", scores / scores.sum(-1, keepdims=True), v).reshape(count, -1)
            x = x + norm(linear(attended, at + "attn_output"), at + "post_attention_norm")
            gate, up = np.split(linear(norm(x, at + "ffn_norm"), at + "ffn_gate", at + "ffn_up"), 2, 1)
            slope = math.sqrt(8 / math.pi) * (gate + 0.044715 * gate**3) if is_gemma else gate
            x = x + norm(linear(gate / (1 + np.exp(-slope)) * up, at + "ffn_down"), at + "post_ffw_norm")
        logits = linear(norm(x, "output_norm"), "token_embd" if self.tied else "output")
        return self.cap * np.tanh(logits / self.cap) if self.cap else logits


QUANTIZED = {"": "q4_0", "attn_v": "q8_0"}
MODELS = {
    "llama": Tiny(
        tied=True, biased=("attn_q", "attn_k", "attn_v", "attn_output"), divisors=("rope_freqs",), formats=QUANTIZED
    ),
    "mistral": Tiny(window=6, scaling=("linear", 2.0), formats=QUANTIZED),
    "qwen2": Tiny("qwen2", biased=("attn_q", "attn_k", "attn_v"), scaling=("yarn", 4.0), formats=QUANTIZED),
    "qwen3": Tiny("qwen3", tied=True, formats={"": "f32", "token_embd": "f16", "ffn_down": "bf16"}),
    "gemma3": Tiny("gemma3", tied=True, window=6, period=2, scaling=("linear", 8.0), cap=2.0, formats=QUANTIZED),
    "phi3": Tiny(
        "phi3",
        rotated=12,
        window=6,
        scaling=("longrope", 1.0),
        divisors=("rope_factors_short", "rope_factors_long"),
        formats=QUANTIZED,
    ),
}
TOKENS = np.random.default_rng(1).integers(0, VOCABULARY, 40).tolist()


def assert_follows(model, expected, pieces=(1, 1, 3, 19, 1, 2, 1), tolerance=2e-4):
    """Gives it the tokens in these pieces. The tolerance is a part of the largest logit."""
    model.reset()
    for end in np.cumsum(pieces):
        logits = model.logits(TOKENS[len(model.tokens) : end])
        assert (logits.dtype, logits.shape) == (np.float32, (VOCABULARY,))
        np.testing.assert_allclose(logits, expected[end - 1], rtol=0, atol=tolerance * np.abs(expected).max())
