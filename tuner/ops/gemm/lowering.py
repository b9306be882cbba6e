"""What the calls of all products share: the epilogue, its values, and the signedness of 8-bit operands."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from tuner.ops.core.activations import Activation
from tuner.ops.core.dtypes import EIGHT_BIT
from tuner.ops.core.epilogue import Epilogue, Requantization, epilogue_values
from tuner.ops.core.problem import Call, P
from tuner.ops.core.tensor import TensorInfo

IDENTITY = Activation()


@dataclass(frozen=True)
class Quantization:
    """Of a product of 8-bit operands. Each zero point is in the type of its own tensor."""

    lhs_zero: int = 0
    rhs_zero: int = 0
    dtype: str = "int32"
    """Of the result: int32 for the exact sums, float32 for them scaled, or the type of lhs."""
    scale: float = 1.0
    out_scale: float = 1.0
    out_zero: int = 0


@dataclass(frozen=True)
class EpilogueOptions:
    """Beside the tensors `bias`, `residual` and `channel_scales`, which a call has where its views do."""

    activation: Activation = IDENTITY
    alpha: float = 1.0
    quantization: Quantization | None = None
    ties_to_even: bool = False


NO_EPILOGUE = EpilogueOptions()


def kernel_rhs_zero(zero: int, lhs_dtype: str, rhs_dtype: str) -> tuple[int, bool]:
    """Kernels take it in the type of lhs, where flipping the top bit moves it by 128. Also whether they must flip."""
    shift = int(np.iinfo(lhs_dtype).min) - int(np.iinfo(rhs_dtype).min)
    return zero + shift, bool(shift)


def product_call(problem: P, views: Mapping[str, TensorInfo], options: EpilogueOptions) -> Call[P]:
    """Raises where an 8-bit sum could overflow."""
    fused = ("bias" in views, "channel_scales" in views, options.alpha != 1, "residual" in views)
    epilogue = Epilogue(options.activation.function, *fused)
    values = epilogue_values(options.activation, alpha=options.alpha)
    if numbers := options.quantization:
        rhs_zero, flips = kernel_rhs_zero(numbers.rhs_zero, views["lhs"].dtype, views["rhs"].dtype)
        zeros = (numbers.lhs_zero, rhs_zero, numbers.out_zero)
        requantization = Requantization(numbers.scale, numbers.out_scale, *zeros, flips)
        values = epilogue_values(options.activation, requantization)
        problem.check_values(values)
        epilogue = replace(epilogue, lhs_zero=bool(numbers.lhs_zero), rhs_zero=bool(numbers.rhs_zero))
        epilogue = replace(epilogue, ties_to_even=options.ties_to_even and numbers.dtype in EIGHT_BIT)
    # What a plan prepares is kept with one operand, so only rhs may count as constant.
    varying = {role: replace(view, constant=False) for role, view in views.items() if view.constant and role != "rhs"}
    return Call(problem, {**views, **varying}, epilogue, values=values)
