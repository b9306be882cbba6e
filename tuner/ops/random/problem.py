"""The problem of drawing random words, and its generator in NumPy."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from tuner.ops.core.cases import exactly, random_bits
from tuner.ops.core.fields import Size
from tuner.ops.core.problem import Case, Problem
from tuner.ops.core.tensor import TensorInfo, ceil_div

DRAW = "draw"
"""Names the argument that the host sets at each run of a model: see `draw_bytes`."""
WORDS = 4
"""That one counter gives."""
_MULTIPLIERS, _KEY_STEPS, _ROUNDS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85), 10
_LOW = 2**32 - 1


def draw_bytes(run: int, seed: int) -> bytes:
    return (run & _LOW | seed << 32).to_bytes(8, "little")


def philox(counter: NDArray[Any], key: tuple[int, int]) -> NDArray[Any]:
    """Philox4x32-10, of Salmon, Moraes, Dror and Shaw (2011). The four words of a counter lie along the last axis."""
    a, b, c, d = np.moveaxis(counter.astype(np.uint64), -1, 0)
    for turn in range(_ROUNDS):
        first, second = (np.uint64((word + turn * step) & _LOW) for word, step in zip(key, _KEY_STEPS, strict=True))
        left, right = a * np.uint64(_MULTIPLIERS[0]), c * np.uint64(_MULTIPLIERS[1])
        a, b, c, d = right >> 32 ^ b ^ first, right & _LOW, left >> 32 ^ d ^ second, left & _LOW
    return np.stack([a, b, c, d], -1).astype(np.uint32)


def random_words(key: NDArray[Any], count: int) -> NDArray[Any]:
    """Those of the run 0 with the seed 0."""
    counters = np.zeros((ceil_div(count, WORDS), WORDS), np.uint32)
    counters[:, 0] = np.arange(len(counters))
    return philox(counters, (int(key[0]), int(key[1]))).reshape(-1)[:count]


@dataclass(frozen=True)
class Random(Problem):
    """Uniform uint32 words. `key` has the generator's two words, and a mask for the seed of a model's run."""

    elements: Annotated[int, Size()]

    op = "random"

    def tensors(self) -> dict[str, TensorInfo]:
        return {"key": TensorInfo((3,), "uint32"), "out": TensorInfo((self.elements,), "uint32")}

    def cases(self, rng: np.random.Generator) -> list[Case]:
        key = random_bits(rng, (3,), 4)
        return [Case({"key": key}, {"out": exactly(random_words(key, self.elements))})]
