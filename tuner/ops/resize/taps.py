"""Where each element of a resized axis reads, as ONNX's Resize defines it.

Coordinates are float32, as ONNX Runtime's are, since their rounding decides which of two neighbours is nearest.
"""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.errors import InputError

COORDINATES = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
)
TIE = 1e-6
"""A coordinate this near to a half counts as one, as it does in ONNX Runtime 1.32."""
_NEAREST: Mapping[str, Callable[[Any], Any]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5 - TIE),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5 + TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}
_RADIUS = {"nearest": 0, "linear": 1, "cubic": 2}


@dataclass(frozen=True, eq=False)
class Taps:
    """Both are [the new size, taps]. A first index of -1 stands for the fill value."""

    indices: NDArray[np.int32]
    weights: NDArray[np.float32]


def _require(name: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r:.40}")


def _sources(size: int, out_size: int, scale: np.float32, coordinates: str, roi: tuple[float, float]) -> Any:
    x = np.arange(out_size, dtype=np.float32)
    if coordinates == "asymmetric":
        return x / scale
    if coordinates == "tf_half_pixel_for_nn":
        return (x + 0.5) / scale
    if coordinates == "align_corners":
        return x * (size - 1) / max(1, out_size - 1)
    if coordinates == "tf_crop_and_resize":
        start, end = map(np.float32, roi)
        spread = start * (size - 1) + x * (end - start) * (size - 1) / max(1, out_size - 1)
        return spread if out_size > 1 else x + (start + end) / 2 * (size - 1)
    if coordinates == "pytorch_half_pixel" and out_size == 1:
        return x
    if coordinates == "half_pixel_symmetric":  # ONNX Runtime rounds this sum only once
        shift = size / 2 * (1 - out_size / (scale * size))
        return (shift + (x.astype(np.float64) + 0.5) / scale - 0.5).astype(np.float32)
    return (x + 0.5) / scale - 0.5


def _cubic(distance: Any, a: float) -> Any:
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    return np.where(distance <= 1, near, np.where(distance < 2, a * (distance - 1) * (distance - 2) ** 2, 0))


def axis_taps(
    size: int,
    out_size: int,
    *,
    scale: float | None = None,
    mode: str = "nearest",
    coordinates: str = "half_pixel",
    nearest: str = "round_prefer_floor",
    cubic_a: float = -0.75,
    exclude_outside: bool = False,
    antialias: bool = False,
    roi: tuple[float, float] = (0.0, 1.0),
) -> Taps:
    """The arguments are the attributes of ONNX's Resize. `scale` is `out_size / size` unless it is given."""
    _require("mode", mode, _RADIUS)
    _require("coordinates", coordinates, COORDINATES)
    _require("nearest", nearest, _NEAREST)
    if min(size, out_size) < 1 or not (scale is None or 0 < scale < math.inf):
        raise InputError(f"an axis of {size} cannot be resized to {out_size} with the scale {scale}")
    factor = np.float32(out_size) / np.float32(size) if scale is None else np.float32(scale)
    sources = _sources(size, out_size, factor, coordinates, roi).astype(np.float64)[:, None]

    if mode == "nearest":
        indices, weights = _NEAREST[nearest](sources), np.ones_like(sources)
    else:
        squeeze = min(1.0, float(factor)) if antialias else 1.0  # a filter is widened where it shrinks the axis
        radius = math.ceil(_RADIUS[mode] / squeeze)
        indices = np.floor(sources) + np.arange(1 - radius, radius + 1)
        distance = np.abs(indices - sources) * squeeze
        weights = np.maximum(1 - distance, 0) if mode == "linear" else _cubic(distance, cubic_a)
        if exclude_outside:
            weights = weights * ((indices >= 0) & (indices < size))
        totals = weights.sum(axis=1, keepdims=True)
        weights = weights / np.where(totals, totals, 1)
        used = weights.any(axis=0) | (np.arange(2 * radius) == radius - 1)
        indices, weights = indices[:, used], weights[:, used]
    indices = np.clip(indices, 0, size - 1)
    if coordinates == "tf_crop_and_resize":
        indices = np.where((sources < 0) | (sources > size - 1), -1, indices)
    return Taps(np.ascontiguousarray(indices, np.int32), np.ascontiguousarray(weights, np.float32))
