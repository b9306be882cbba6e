"""The problem of pooling regions."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from tuner.ops.core.cases import centred_floats, nearly
from tuner.ops.core.dtypes import FLOATS
from tuner.ops.core.epilogue import PLAIN, Epilogue
from tuner.ops.core.fields import Choice, ElementType, Number, Size
from tuner.ops.core.problem import Case, Problem
from tuner.ops.core.tensor import TensorInfo


def _taps(start: float, extent: float, bins: int, samples: int, size: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """The indices and weights along one axis, as [bin, sample, 2]."""
    count = samples or max(0, math.ceil(extent / bins))
    places = start + (np.arange(bins)[:, None] + (np.arange(count) + 0.5) / max(count, 1)) * extent / bins
    fraction, low = np.modf(np.clip(places, 0, size - 1))
    weights = np.stack([1 - fraction, fraction], -1) * ((places >= -1) & (places <= size))[..., None]
    return np.stack([low, np.minimum(low + 1, size - 1)], -1).astype(int), weights


@dataclass(frozen=True)
class RoiAlign(Problem):
    """ONNX's, on NHWC. Each of the `boxes` is x1, y1, x2, y2 in the image that `images` names, which must exist.

    The values: a corner is at `scale` times its number less `shift`, and no side is shorter than `least`.
    """

    n: Annotated[int, Size()]
    h: Annotated[int, Size()]
    w: Annotated[int, Size()]
    c: Annotated[int, Size()]
    regions: Annotated[int, Size()]
    out_h: Annotated[int, Size()]
    out_w: Annotated[int, Size()]
    samples: Annotated[int, Number(0, help="Along each side of a bin. 0, the default, takes one for each pixel.")] = 0
    pooling: Annotated[str, Choice(("average", "max"))] = "average"
    dtype: Annotated[str, ElementType(FLOATS)] = "float32"

    op = "roi_align"

    def default_values(self, epilogue: Epilogue = PLAIN) -> Mapping[str, int | float]:
        return {"scale": 1.0, "shift": 0.5, "least": -math.inf}

    def tensors(self) -> dict[str, TensorInfo]:
        return {
            "x": TensorInfo((self.n, self.h, self.w, self.c), self.dtype),
            "boxes": TensorInfo((self.regions, 4)),
            "images": TensorInfo((self.regions,), "int64"),
            "out": TensorInfo((self.regions, self.out_h, self.out_w, self.c), self.dtype),
        }

    def reference(
        self, x: NDArray[Any], boxes: NDArray[Any], images: NDArray[Any], values: Mapping[str, float]
    ) -> NDArray[Any]:
        out = np.zeros(self.tensors()["out"].shape)
        for region, (left, top, right, bottom) in enumerate(boxes.astype(float) * values["scale"] - values["shift"]):
            rows, row_weights = _taps(top, max(bottom - top, values["least"]), self.out_h, self.samples, self.h)
            cols, col_weights = _taps(left, max(right - left, values["least"]), self.out_w, self.samples, self.w)
            if count := rows.shape[1] * cols.shape[1]:
                weights = np.multiply.outer(row_weights, col_weights)[..., None]
                terms = x[images[region]][rows][:, :, :, cols].astype(float) * weights
                out[region] = terms.max((1, 2, 4, 5)) if self.pooling == "max" else terms.sum((1, 2, 4, 5)) / count
        return out

    def cases(self, rng: np.random.Generator) -> list[Case]:
        """No bin is a whole number of pixels, and no sample lies on an edge, so no rounding decides either."""
        bins, size = np.array([self.out_w, self.out_h]), np.array([self.w, self.h])
        sides = (rng.integers(0, np.minimum(size // bins, 2) + 1, (self.regions, 2)) + 0.5) * bins
        starts = rng.integers(-2, size, (self.regions, 2)) + 0.2578125
        boxes, images = (
            np.concatenate([starts, starts + sides], 1).astype(np.float32),
            rng.integers(0, self.n, self.regions),
        )
        x, values = centred_floats(rng, (self.n, self.h, self.w, self.c), self.dtype), self.default_values()
        out = nearly(self.reference(x, boxes, images, values), self.dtype, 1e-4 + 5e-7 * max(self.h, self.w))
        return [Case({"x": x, "boxes": boxes, "images": images}, {"out": out}, values)]
