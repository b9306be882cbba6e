"""The pooling problem: x [N, H, W, C] gives [N, OH, OW, C]."""

import itertools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from tuner.errors import InputError, UnsupportedError
from tuner.ops.core.cases import centred_floats, exactly, nearly, non_finite_case, with_non_finite
from tuner.ops.core.dtypes import EIGHT_BIT, FLOATS
from tuner.ops.core.fields import Choice, ElementType, Size, Switch
from tuner.ops.core.nhwc import Dilation, ImageProblem, Padding, Stride
from tuner.ops.core.problem import Call, Case
from tuner.ops.core.tensor import TensorInfo, ceil_div
from tuner.plan.dtypes import DTYPES
from tuner.plan.sizes import at_example, maximum, minimum


@dataclass(frozen=True)
class Pool(ImageProblem):
    """Padding never wins a maximum. A window that holds only padding gives the lowest value, or 0."""

    kh: Annotated[int, Size()]
    kw: Annotated[int, Size()]
    pooling: Annotated[str, Choice(("max", "average", "l2"), help="Default: max.")] = "max"
    dtype: Annotated[str, ElementType(FLOATS + EIGHT_BIT)] = "float32"
    stride: Stride = (1, 1)
    dilation: Dilation = (1, 1)
    padding: Padding = (0, 0, 0, 0)
    ceil_mode: Annotated[bool, Switch(help="A last window may reach past the padding.")] = False
    count_padding: Annotated[bool, Switch(help="An average counts the padding as zeros.")] = False

    op = "pool"
    always_written = ("pooling", "dtype")

    def __post_init__(self) -> None:
        self._check_fields()
        self._settle(count_padding=self.count_padding and self.pooling == "average")
        if self.pooling != "max" and not DTYPES[self.dtype].is_float:
            raise UnsupportedError(f"{self.pooling} pooling does not take {self.dtype}")
        if self.out_h < 1 or self.out_w < 1:
            raise InputError(f"the window of {at_example(self)} is larger than the padded input")
        super().__post_init__()

    def __str__(self) -> str:
        return self._words(f"by {self.kh}x{self.kw}")

    def _windows(self, axis: int, size: int, taps: int) -> int:
        before, after = self.padding[2 * axis : 2 * axis + 2]
        stride: int = self.stride[axis]
        room: int = size + before + after - self.dilation[axis] * (taps - 1) - 1
        if not self.ceil_mode:
            return room // stride + 1
        last = ceil_div(room, stride)
        return last + maximum(0, minimum(size + before - last * stride, 1))  # no window starts after the input

    @property
    def out_h(self) -> int:
        return self._windows(0, self.h, self.kh)

    @property
    def out_w(self) -> int:
        return self._windows(1, self.w, self.kw)

    @property
    def category(self) -> Hashable:
        return self.op, self.dtype

    def tensors(self) -> dict[str, TensorInfo]:
        out = TensorInfo((self.n, self.out_h, self.out_w, self.c), self.dtype)
        return {"x": TensorInfo(self.shape, self.dtype), "out": out}

    def reference(self, x: NDArray[Any]) -> NDArray[np.float64]:
        top, bottom, left, right = self.padding
        lowest = -np.inf if DTYPES[self.dtype].is_float else np.iinfo(x.dtype).min
        result = np.full(self.tensors()["out"].shape, lowest if self.pooling == "max" else 0, np.float64)
        counts = np.zeros((self.out_h, self.out_w, 1))
        for i, j in itertools.product(range(self.kh), range(self.kw)):
            ys = np.arange(self.out_h)[:, None] * self.stride[0] + i * self.dilation[0] - top
            xs = np.arange(self.out_w) * self.stride[1] + j * self.dilation[1] - left
            inside = ((ys >= 0) & (ys < self.h) & (xs >= 0) & (xs < self.w))[..., None]
            counts += ((ys < self.h + bottom) & (xs < self.w + right))[..., None] if self.count_padding else inside
            values = x[:, ys % self.h, xs % self.w].astype(np.float64) ** (2 if self.pooling == "l2" else 1)
            (np.maximum if self.pooling == "max" else np.add)(result, values, out=result, where=inside)
        if self.pooling == "average":
            result /= np.maximum(counts, 1)
        return np.sqrt(result) if self.pooling == "l2" else result

    def cases(self, rng: np.random.Generator) -> list[Case]:
        if DTYPES[self.dtype].is_float:
            x = centred_floats(rng, self.shape, self.dtype)
        else:
            x = rng.integers(0, 256, self.shape, np.uint8).view(self.dtype)
        values = self.reference(x)
        expected = exactly(values.astype(x.dtype)) if self.pooling == "max" else nearly(values, self.dtype)
        plain = Case({"x": x}, {"out": expected})
        if not DTYPES[self.dtype].is_float:
            return [plain]
        by_value = Case({"x": x}, {"out": nearly(values, self.dtype)})  # a NaN may have any bits
        return [
            plain,
            non_finite_case(by_value, {"x": with_non_finite(x)}, lambda given: {"out": self.reference(**given)}),
        ]


def pool_call(views: Mapping[str, TensorInfo], window: Sequence[int], pooling: str, **fields: Any) -> Call[Pool]:
    """Without `out` it tells the result's sizes."""
    (n, h, w, c), (kh, kw) = views["x"].shape, window
    return Call(Pool(n or 1, h, w, c or 1, kh, kw, pooling, views["x"].dtype, **fields), views)
