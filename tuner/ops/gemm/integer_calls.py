"""Test cases for an 8-bit product with the epilogue, zero points and signedness that a model gives it."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.ops.core.cases import RELATIVE_ERROR, activation_for_cases
from tuner.ops.core.epilogue import Requantization, epilogue_values
from tuner.ops.core.problem import Call, Case, Expected
from tuner.ops.gemm.cases import Product
from tuner.ops.gemm.lowering import kernel_rhs_zero

_RANGE = 4.0
"""Of the real results."""
_SKEWS = {"lhs": 3, "rhs": -2}


def integer_call_cases(call: Call[Any], product: Product, rng: np.random.Generator) -> list[Case]:
    """Random factors. For an 8-bit result, one step of which hides a dropped product, also factors of 1 and -1."""
    epilogue, dense, out = call.epilogue, call.problem.tensors(), call["out"].element
    limits = {role: np.iinfo(call[role].dtype) for role in _SKEWS}
    may_skew = {"lhs": epilogue.lhs_zero, "rhs": epilogue.rhs_zero}
    zeros = {role: (128 if own.min == 0 else 0) for role, own in limits.items()}
    zeros = {role: zero + _SKEWS[role] * bool(zero or may_skew[role]) for role, zero in zeros.items()}
    rhs_zero, flips = kernel_rhs_zero(zeros["rhs"], call["lhs"].dtype, call["rhs"].dtype)
    out_zero = int(np.iinfo(out.numpy).min) + 129 if out.bits == 8 else 0
    unscaled = Requantization(1.0, 1.0, zeros["lhs"], rhs_zero, out_zero, flips)

    def case(factors: dict[str, NDArray[Any]], *, exact: bool) -> Case:
        inputs = {role: array.astype(limits[role].dtype) for role, array in factors.items()}
        real = product(*(factors[role].astype(np.float64) - zeros[role] for role in _SKEWS))
        largest, channels, numbers = float(np.abs(real).max() + 1), real.shape[-1:], unscaled
        if epilogue.bias:
            inputs["bias"] = (rng.uniform(-0.25, 0.25, channels) * largest).astype(np.int32)
            real += inputs["bias"]
        if epilogue.per_channel:
            inputs["channel_scales"] = rng.uniform(1 if exact else 0.25, 1, channels).astype(np.float32)
            real *= inputs["channel_scales"]
        if not exact:
            numbers = replace(numbers, scale=_RANGE / largest, out_scale=_RANGE / 100 if out.bits == 8 else 1.0)
        activation = activation_for_cases(epilogue.function, 100 if exact else _RANGE / 2, leak=1 if exact else 0.5)
        real = activation.reference(real * numbers.scale)
        if out.bits == 8:
            expected = Expected(numbers.quantize(real, out.name), out.name, float(not exact))
        else:
            error = 0 if exact else RELATIVE_ERROR[out.name]
            expected = Expected(real.astype(out.numpy), out.name, error, error)
        return Case(inputs, {"out": expected}, epilogue_values(activation, numbers), epilogue)

    drawn = {role: rng.integers(own.min, own.max + 1, dense[role].shape, np.int16) for role, own in limits.items()}
    cases = [case(drawn, exact=not out.is_float and out.bits != 8)]
    if out.bits == 8:
        cases.append(case({role: array % 2 * 2 - 1 + zeros[role] for role, array in drawn.items()}, exact=True))
    return cases
