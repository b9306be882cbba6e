"""The host's side of `block_rounding.h`, and its reference."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.device.capabilities import Capabilities
from tuner.ops.blocks.packing import CHUNK
from tuner.ops.core.plan_builder import PIXEL, PlanBuilder
from tuner.ops.core.tensor import TensorInfo, ceil_div, round_up

LARGEST_LEVEL = 127
ROUNDED_WORDS = 12
"""Of a chunk of one row."""


def rounded(x: NDArray[Any]) -> NDArray[np.float64]:
    """Each chunk of a row in whole steps, of which its largest magnitude has 127."""
    k = x.shape[-1]
    padded = np.pad(x.astype(np.float64), (*[(0, 0)] * (x.ndim - 1), (0, -k % CHUNK)))
    chunks = padded.reshape(*x.shape[:-1], -1, CHUNK)
    step = np.maximum(np.abs(chunks).max(-1, keepdims=True) / LARGEST_LEVEL, np.finfo(np.float32).tiny)
    return np.asarray((np.rint(chunks / step) * step).reshape(padded.shape)[..., :k])


def tile_words(rows: int, k: int, device: Capabilities) -> int:
    """Of a tile of so many rounded rows, with the padding that lets an image lie over such tiles."""
    return round_up(ceil_div(k, CHUNK) * rows * ROUNDED_WORDS, PIXEL * (device.image_pitch_alignment or 1))


def rounded_tiles(builder: PlanBuilder, count: int, rows: int, k: int) -> TensorInfo:
    """Room for `count` of them, as [1, tile, word]."""
    return builder.scratch((1, count, tile_words(rows, k, builder.device)), "uint32")
