"""The frequencies of rotary embeddings, with the scalings that stretch a model's context."""

import math
from dataclasses import dataclass

import numpy as np

from tuner.errors import InputError
from tuner.frontends.gguf.contents import FLOAT_FORMATS, Contents
from tuner.graph.tensor import Array

USUAL_BASE = 10_000.0


@dataclass(frozen=True)
class Rotary:
    """At position p, pair i of a head turns by `p * frequencies[i]`, and grows by `magnitude`."""

    frequencies: tuple[float, ...]
    magnitude: float = 1.0

    def tables(self, positions: int) -> tuple[Array, Array]:
        """The cosines and the sines, as [position, pair]."""
        angles = np.outer(np.arange(positions), self.frequencies)
        cosines, sines = (np.asarray(turn(angles) * self.magnitude, np.float32) for turn in (np.cos, np.sin))
        return cosines, sines


def unscaled(base: float, pairs: int) -> Rotary:
    return Rotary(tuple((base ** (-np.arange(pairs) / pairs)).tolist()))


def _divisors(contents: Contents, pairs: int, *, is_long: bool) -> Array:
    """Llama 3 has one for each pair. LongRoPE has two, of which the context chooses."""
    names = ["rope_freqs"]
    if not contents.has("rope_freqs.weight"):
        if not contents.has("rope_factors_long.weight"):
            return np.ones(pairs)
        names = ["rope_factors_short", "rope_factors_long"]
    stored = [contents.tensor(f"{name}.weight", pairs) for name in names][-1 if is_long else 0]
    divisors = stored.mapped().view(FLOAT_FORMATS[stored.format]).astype(float)
    if not (divisors > 0).all():
        raise InputError(f"{stored.name} holds a number that is not positive")
    return divisors


def _yarn_shares(contents: Contents, base: float, pairs: int, original: int) -> Array:
    """Of the scaled frequency: 0 for a pair that turns often within the original context, and 1 for a slow one."""

    def pair_that_turns(times: float) -> float:
        return pairs * math.log(original / (2 * math.pi * times)) / math.log(base)

    first = max(0, math.floor(pair_that_turns(contents.real("rope.scaling.yarn_beta_fast", 32))))
    last = min(2 * pairs - 1, math.ceil(pair_that_turns(contents.real("rope.scaling.yarn_beta_slow", 1))))
    return np.clip((np.arange(pairs) - first) / max(last - first, 1e-3), 0, 1)


def read_rotary(contents: Contents, pairs: int, trained: int, context: int) -> Rotary:
    """`trained` is the file's context length, and `context` the one in use."""
    base, kind = contents.real("rope.freq_base", USUAL_BASE), contents.setting("rope.scaling.type", "linear")
    factor = contents.real("rope.scaling.factor", contents.real("rope.scale_linear", 1))
    original = contents.count("rope.scaling.original_context_length", 0, least=0) or trained
    magnitude = contents.real("rope.scaling.attn_factor", 1)
    if base <= 1:
        raise contents.unsupported("rope.freq_base")
    frequencies = np.array(unscaled(base, pairs).frequencies) / _divisors(contents, pairs, is_long=context > original)
    if kind == "linear":
        frequencies /= factor
    elif kind == "yarn" and factor >= 1:
        frequencies *= 1 + (1 / factor - 1) * _yarn_shares(contents, base, pairs, original)
        magnitude *= 1 + math.log(factor) / 10
    elif kind != "none" and not (kind == "longrope" and factor == 1 and contents.has("rope_factors_long.weight")):
        raise contents.unsupported("rope.scaling.type")
    return Rotary(tuple(frequencies.tolist()), magnitude)
