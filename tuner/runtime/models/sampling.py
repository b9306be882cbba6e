"""Drawing a token from logits."""

import math
from numbers import Real
from typing import Any

import numpy as np

from tuner.errors import InputError
from tuner.graph.tensor import Array
from tuner.ops.core.fields import whole_number


class Sampler:
    """The temperature applies first, then `top_k`, and then `top_p` among the tokens that are left."""

    def __init__(self, temperature: Any, top_k: int | None, top_p: Any, seed: int | None) -> None:
        if not isinstance(temperature, Real) or not 0 <= float(temperature) < math.inf:
            raise InputError(f"temperature must be a number from 0 up, not {temperature!r:.40}")
        if not isinstance(top_p, Real) or not 0 < float(top_p) <= 1:
            raise InputError(f"top_p must be above 0 and at most 1, not {top_p!r:.40}")
        self._temperature, self._top_p = float(temperature), float(top_p)
        self._top_k = whole_number("top_k", top_k or 0, least=0)
        self._rng = np.random.default_rng(None if seed is None else whole_number("seed", seed, least=0))
        self.is_greedy = not temperature or self._top_k == 1

    def draw(self, logits: Array) -> int:
        tokens = np.arange(len(logits))
        if 0 < self._top_k < len(logits):
            tokens = np.sort(np.argpartition(-logits, self._top_k - 1)[: self._top_k])
        if self._top_p < 1:
            tokens = tokens[np.argsort(-logits[tokens], kind="stable")]
        with np.errstate(over="ignore"):
            totals = np.cumsum(np.exp((logits[tokens].astype(float) - logits.max()) / self._temperature))
        last = np.searchsorted(totals, self._top_p * totals[-1])
        return int(tokens[min(last, np.searchsorted(totals, self._rng.random() * totals[last], "right"))])
