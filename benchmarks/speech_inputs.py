"""The inputs of two models that turn text into speech."""

from typing import Any

import numpy as np


def sentence(rng: np.random.Generator, length: int, *, is_piper: bool) -> dict[str, Any]:
    """Random phonemes: for a Piper voice with its noise set to 0, or for Kokoro with a random style."""
    ids = rng.integers(43, 69, (1, length))
    if is_piper:
        return {"input": ids, "input_lengths": np.array([ids.size]), "scales": np.array([0, 1, 0], np.float32)}
    style = rng.normal(0, 0.1, (1, 256)).astype(np.float32)
    return {"input_ids": ids, "style": style, "speed": np.ones(1, np.float32)}
