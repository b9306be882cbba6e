"""The host's side of `epilogue.h`: what is compiled in, and the numbers that are passed at each run."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from tuner.ops.core.activations import RELU_KIND, Activation, Floats
from tuner.ops.core.tensor import TensorInfo
from tuner.plan.dtypes import DType
from tuner.plan.plan import Argument, Memory, Value, offsets
from tuner.plan.sources import Defines


class PostOps(Protocol):
    """Element-wise expressions of a call's `out`, with further tensors of the call. `ops/post_ops` has them."""

    @property
    def results(self) -> tuple[str, ...]:
        """The roles of all that the call is to write."""

    @property
    def roles(self) -> set[str]:
        """Of their own tensors."""

    @property
    def words(self) -> list[str]:
        """What each does, for a report."""

    def add_launches(self, call: Any, builder: Any) -> None:
        """After those of the family, whose last launch it may replace."""

    def cases(self, cases: Any, call: Any, rng: np.random.Generator) -> Any:
        """From the test cases of `out`."""

    def to_json(self) -> dict[str, Any]: ...


@dataclass(frozen=True)
class Epilogue:
    """`function(alpha * sum + bias + residual)`. It is no part of a problem: every family supports every epilogue."""

    function: str = "identity"
    bias: bool = False
    per_channel: bool = False
    alpha: bool = False
    """For floats, as is `residual`. Its number is the value called `alpha`."""
    residual: bool = False
    """The call has a tensor `residual` of the shape of `out`. It may be that very view, and then names its buffer."""
    lhs_zero: bool = False
    """An int8 lhs may have a zero point other than 0. A uint8 operand always may."""
    rhs_zero: bool = False
    flip_rhs: bool = False
    """Only the value `rhs_flip` says whether rhs differs from lhs in signedness. Without this, its dtype does."""
    ties_to_even: bool = False
    """For an 8-bit result, whose ties otherwise round away from zero."""
    strict: bool = False
    """For floats: a sum that is not finite gives NaN, even where the function would bound it."""
    post_ops: PostOps | None = None
    """They follow all the rest."""

    @property
    def words(self) -> list[str]:
        """What it does, in order."""
        parts = [name for name in ("alpha", "bias", "residual") if getattr(self, name)]
        return parts + [self.function] * (self.function != "identity") + (self.post_ops.words if self.post_ops else [])

    @property
    def function_defines(self) -> Defines:
        function = f"activate_{self.function}"
        if self.strict:
            return {"FUNCTION": "STRICTLY", "BOUNDED": function, "common/epilogue.h": "common/epilogue_strict.h"}
        return {"FUNCTION": function}

    @property
    def defines(self) -> Defines:
        defines: Defines = {**self.function_defines, "BIAS": self.bias, "PER_CHANNEL": self.per_channel}
        if self.ties_to_even:
            defines = {**defines, "common/quantize.h": "common/quantize_even.h"}
        return {**defines, "ALPHA": True} if self.alpha else defines

    def args(self, dtype: DType, bias: TensorInfo | None = None) -> tuple[Argument, ...]:
        shared = (
            Memory(bias.buffer) if bias and self.bias else None,
            *offsets(bias=bias.offset if bias else 0),
            *(Value("float32", name) for name in ("a", "b")),
        )
        if dtype.is_float:
            return (*shared, Value("float32", "alpha")) if self.alpha else shared
        return (
            *shared,
            Memory("channel_scales") if self.per_channel else None,
            *(Value("float32", name) for name in ("scale", "out_steps")),
            *(Value("int32", name) for name in ("lhs_zero", "rhs_zero", "out_zero")),
            Value("uint32", "rhs_flip"),
        )


PLAIN = Epilogue()


def why_fusion_illegal(function: str, factor: DType, result: DType) -> str | None:
    """Why a product of these types cannot end in that activation."""
    allowed = RELU_KIND if result == factor else ("identity",)
    return None if result.is_float or function in allowed else f"cannot fuse {function}; it takes {', '.join(allowed)}"


@dataclass(frozen=True)
class Requantization:
    scale: float
    """The real value of one unit of the accumulator."""
    out_scale: float
    lhs_zero: int = 0
    rhs_zero: int = 0
    out_zero: int = 0
    flip_rhs: bool = False
    """rhs differs from lhs in signedness; `rhs_zero` is then already in the type of lhs."""

    def quantize(self, real: Floats, dtype: str) -> NDArray[Any]:
        steps, limits = real / self.out_scale, np.iinfo(dtype)
        rounded = np.trunc(steps + np.copysign(0.5, steps))
        return np.asarray(np.clip(rounded + self.out_zero, limits.min, limits.max).astype(dtype))


def epilogue_values(
    activation: Activation, numbers: Requantization | None = None, alpha: float | None = None
) -> Mapping[str, int | float]:
    values = {"a": activation.a, "b": activation.b} | ({} if alpha is None else {"alpha": alpha})
    if numbers is None:
        return values
    return values | {
        "scale": numbers.scale,
        "out_steps": 1 / numbers.out_scale,
        "lhs_zero": numbers.lhs_zero,
        "rhs_zero": numbers.rhs_zero,
        "out_zero": numbers.out_zero,
        "rhs_flip": 0x80808080 * numbers.flip_rhs,
    }
