"""The softmax problem, and its calls on views of any rank."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np

from tuner.ops.core.cases import UNDERFLOW, centred_floats, nearly, non_finite_case, repeated, with_non_finite
from tuner.ops.core.dtypes import FLOATS
from tuner.ops.core.epilogue import PLAIN, Epilogue
from tuner.ops.core.fields import ElementType, Switch
from tuner.ops.core.problem import Call, Case
from tuner.ops.core.tensor import TensorInfo
from tuner.ops.views.axes import broadcast, require_floats, require_shape
from tuner.ops.views.slices import SliceProblem, arranged
from tuner.plan.dtypes import DTYPES


@dataclass(frozen=True)
class Softmax(SliceProblem):
    """`softmax(scale * x + mask)`. The mask has `length` elements, which serve every slice."""

    dtype: Annotated[str, ElementType(FLOATS)] = "float32"
    log: Annotated[bool, Switch(help="The logarithm of the softmax.")] = False
    mask_dtype: Annotated[
        str | None, ElementType((*FLOATS, "bool"), optional=True, help="With a mask: floats to add, or bool.")
    ] = None
    nan_to_zero: Annotated[bool, Switch(help="A slice whose results would be NaN gives zeros.")] = False

    op = "softmax"
    tests_repeats = True

    def __str__(self) -> str:
        mask = f" mask={self.mask_dtype}" if self.mask_dtype else ""
        return f"{self._title('softmax')} {self.dtype}{' log' * self.log}{mask}{' nan_to_zero' * self.nan_to_zero}"

    @property
    def category(self) -> Hashable:
        return self.op, self.dtype, self.across

    def default_values(self, epilogue: Epilogue = PLAIN) -> Mapping[str, int | float]:
        return {"scale": 1.0}

    def tensors(self) -> dict[str, TensorInfo]:
        mask = {"mask": TensorInfo((1, self.length, 1), self.mask_dtype)} if self.mask_dtype else {}
        return {"x": TensorInfo(self.shape, self.dtype), **mask, "out": TensorInfo(self.shape, self.dtype)}

    def cases(self, rng: np.random.Generator) -> list[Case]:
        return self.call_cases(self.dense_call(), rng)

    def call_cases(self, call: Call[Self], rng: np.random.Generator) -> list[Case]:
        # Each slice is moved by up to 200, which overflows where its own maximum is not taken off.
        x = centred_floats(rng, self.shape, "float32", 2) + centred_floats(
            rng, (self.outer, 1, self.inner), "float32", 200
        )
        inputs: dict[str, Any] = {"x": repeated(x.astype(DTYPES[self.dtype].numpy), call["x"])}
        if "kept" in call.tensors:
            inputs["kept"] = np.ones(call["kept"].stored.shape, bool)
        added: Any = 0
        if self.mask_dtype:
            mask = call["mask"]
            seen = rng.random(self.shape if mask.size == x.size else mask.shape) < 0.8
            seen[:, -1] = True
            seen = repeated(seen, mask)
            seen |= not seen[:, -1].all()  # the mask repeats along a slice
            added = np.where(seen, 0 if self.mask_dtype == "bool" else rng.integers(-8, 8, seen.shape) / 8, -np.inf)
            added = repeated(added, mask)
            inputs["mask"] = seen if self.mask_dtype == "bool" else added.astype(DTYPES[self.mask_dtype].numpy)

        def reference(given: dict[str, Any]) -> dict[str, Any]:
            scores = 0.5 * given["x"].astype(np.float64) + added
            scores -= scores.max(axis=1, keepdims=True)
            scores -= np.log(np.exp(scores).sum(axis=1, keepdims=True))
            return {"out": scores if self.log else np.exp(scores)}

        values = reference(inputs)["out"]
        expected = nearly(values, self.dtype) if self.log else nearly(values, self.dtype, UNDERFLOW[self.dtype])
        plain = Case(inputs, {"out": expected}, {"scale": 0.5})
        unmasked = np.s_[:, -1]
        return [plain, non_finite_case(plain, {"x": with_non_finite(inputs["x"], unmasked)}, reference)]


def softmax_call(
    x: TensorInfo,
    out: TensorInfo,
    axes: Sequence[int],
    *,
    log: bool = False,
    mask: TensorInfo | None = None,
    kept: TensorInfo | None = None,
    nan_to_zero: bool = False,
) -> Call[Softmax]:
    """Over `axes` together. The masks broadcast to the shape of x.

    `kept` is of booleans. Where one is false, the score is 0 before the mask is added.
    """
    require_shape("out", out, x.shape)
    require_floats({"out": out})
    masks = {name: broadcast(name, view, x.shape) for name, view in (("mask", mask), ("kept", kept)) if view}
    sizes, views = arranged({"x": x, **masks, "out": out}, axes)
    return Call(Softmax(*sizes, x.dtype, log, mask.dtype if mask else None, nan_to_zero), views)
