"""The normalisation problem, and its calls on views of any rank."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Self

import numpy as np

from tuner.ops.core.activations import Floats
from tuner.ops.core.cases import centred_floats, nearly, non_finite_case, repeated, with_non_finite
from tuner.ops.core.dtypes import FLOATS
from tuner.ops.core.epilogue import PLAIN, Epilogue
from tuner.ops.core.fields import ElementType, Switch
from tuner.ops.core.problem import Call, Case
from tuner.ops.core.tensor import TensorInfo
from tuner.ops.views.axes import broadcast, require_floats, require_shape
from tuner.ops.views.slices import SliceProblem, arranged

_OPTIONAL = ("scale", "bias", "residual", "total")


@dataclass(frozen=True)
class Normalize(SliceProblem):
    """`(t - mean) / sqrt(variance + epsilon) * scale + bias`, where `t = x + residual`.

    Scale and bias lie along `length`, as in a layer norm, or with `inner` along that, as in an NHWC instance norm.
    """

    dtype: Annotated[str, ElementType(FLOATS)] = "float32"
    rms: Annotated[bool, Switch(help="The mean is not taken off.")] = False
    with_scale: Annotated[bool, Switch(help="The result is multiplied by a scale.")] = False
    with_bias: Annotated[bool, Switch(help="A bias is added to the result.")] = False
    with_residual: Annotated[bool, Switch(help="A second tensor is added to x first.")] = False
    with_total: Annotated[bool, Switch(help="That sum is a second output.")] = False

    op = "normalize"
    written = ("total", "out")
    tests_repeats = True

    def __str__(self) -> str:
        words = ["rms"] * self.rms + [name for name in _OPTIONAL if getattr(self, f"with_{name}")]
        return " ".join((self._title("normalize"), self.dtype, *words))

    @property
    def category(self) -> Hashable:
        return self.op, self.dtype, self.across

    def default_values(self, epilogue: Epilogue = PLAIN) -> Mapping[str, int | float]:
        return {"epsilon": 1e-5}

    def tensors(self) -> dict[str, TensorInfo]:
        weights = (1, 1, self.inner) if self.across else (1, self.length, 1)
        names = ("x", *(name for name in _OPTIONAL if getattr(self, f"with_{name}")), "out")
        return {name: TensorInfo(weights if name in ("scale", "bias") else self.shape, self.dtype) for name in names}

    def reference(self, given: Mapping[str, Any], epsilon: float) -> dict[str, Floats]:
        wide = {name: array.astype(np.float64) for name, array in given.items()}
        total = wide["x"] + wide.get("residual", 0)
        values = total if self.rms else total - total.mean(axis=1, keepdims=True)
        values = values / np.sqrt((values * values).mean(axis=1, keepdims=True) + epsilon)
        return {"out": values * wide.get("scale", 1) + wide.get("bias", 0), "total": total}

    def cases(self, rng: np.random.Generator) -> list[Case]:
        return self.call_cases(self.dense_call(), rng)

    def call_cases(self, call: Call[Self], rng: np.random.Generator) -> list[Case]:
        tensors, epsilon = self.tensors(), 0.125
        inputs = {
            k: centred_floats(rng, self.shape if call[k].size == call["x"].size else tensor.shape, self.dtype)
            for k, tensor in tensors.items()
            if k not in self.written
        }
        inputs["x"] += centred_floats(rng, (self.outer, 1, self.inner), self.dtype, 4)
        inputs = {name: repeated(array, call[name]) for name, array in inputs.items()}
        reference = partial(self.reference, epsilon=epsilon)
        outputs = {name: nearly(values, self.dtype) for name, values in reference(inputs).items() if name in tensors}
        plain = Case(inputs, outputs, {"epsilon": epsilon})
        return [plain, non_finite_case(plain, {"x": with_non_finite(inputs["x"])}, reference)]


def normalize_call(
    x: TensorInfo,
    out: TensorInfo,
    axes: Sequence[int],
    *,
    rms: bool = False,
    scale: TensorInfo | None = None,
    bias: TensorInfo | None = None,
    residual: TensorInfo | None = None,
    total: TensorInfo | None = None,
) -> Call[Normalize]:
    """Over `axes` together. Scale, bias and residual broadcast to the shape of x, and `total` receives x + residual."""
    given = dict(zip(_OPTIONAL, (scale, bias, residual, total), strict=True))
    require_shape("out", out, x.shape)
    require_shape("total", total or out, x.shape)
    optional = {name: broadcast(name, view, x.shape) for name, view in given.items() if view}
    sizes, views = arranged({"x": x, **optional, "out": out}, axes)
    require_floats(views)
    return Call(Normalize(*sizes, x.dtype, rms, *(name in optional for name in _OPTIONAL)), views)
