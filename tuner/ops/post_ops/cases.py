"""From the test case of a product to that of its post-ops."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.ops.core.cases import RELATIVE_ERROR
from tuner.ops.core.problem import ANY_VALUE, Call, Case, Expected
from tuner.ops.map.cases import nudged, random_input
from tuner.ops.map.expression import evaluate
from tuner.ops.post_ops.op import PostOp
from tuner.plan.dtypes import DTYPES

_COMPARED = 0.98
"""Of the finite results, at least. The rest may lie at a pole or a step, where the product's rounding decides."""
_LARGEST_HALF = 65000
_MOVES = (1.0, 0.37, 0.11)
"""Shares of the product's tolerance. With one alone, a move by a whole period would leave a sine where it was."""


def _sides(op: PostOp, array: NDArray[Any], shape: tuple[int, ...]) -> list[NDArray[Any]]:
    """x0, and x1 of a pair."""
    *rows, sides, outer, inner = shape
    taken = array.reshape(*rows, -1)[..., op.first : op.first + outer * inner * op.span]
    both = np.moveaxis(taken.reshape(*rows, outer, inner, op.span), -1, 2)
    return [both[:, :, :sides], both[:, :, ::-1][:, :, :sides]][: op.span]


def _expected(op: PostOp, sums: Expected, operands: Mapping[int, NDArray[Any]], shape: tuple[int, ...]) -> Expected:
    """The tolerance is how far the results move while the product and each function stay within theirs."""
    own, dtype = _sides(op, sums.values, shape), op.expression.dtype

    def moved(x: NDArray[Any], share: float) -> NDArray[Any]:
        far: NDArray[Any] = x + share * (sums.absolute + sums.relative * np.abs(x.astype(np.float64)))
        return far if x.dtype.kind == "f" else far.clip(np.iinfo(x.dtype).min, np.iinfo(x.dtype).max).astype(x.dtype)

    values = np.broadcast_to(evaluate(op.expression, {**operands, **dict(enumerate(own))}), shape)
    exact, spread = values.astype(np.float32), np.zeros(shape, np.float32)
    for move, signs in product(_MOVES, product((1, -1), repeat=op.span)):
        inputs = {**operands, **{i: moved(x, sign * move) for i, (x, sign) in enumerate(zip(own, signs, strict=True))}}
        spread = np.maximum(spread, abs(nudged(op.expression, inputs, signs[0], 0).astype(np.float32) - exact))
    if not DTYPES[dtype].is_float:
        return Expected(values.copy(), dtype, float(spread.max()) + 1)
    relative = 2 * (RELATIVE_ERROR[dtype] + sums.relative)
    excess = 2 * spread - relative * abs(exact)
    known = np.isfinite(excess) & (abs(exact) < (_LARGEST_HALF if dtype == "float16" else np.inf))
    for x in own:
        known &= np.isfinite(x)
    absolute = max(0.0, float(np.quantile(excess[known], _COMPARED))) if known.any() else 0.0
    absolute = 2 * absolute + RELATIVE_ERROR["float32"]
    return Expected(np.where(known & (excess <= absolute), exact, ANY_VALUE), dtype, absolute, relative)


def cases_with(
    ops: Sequence[PostOp], cases: Sequence[Case], call: Call[Any], rng: np.random.Generator, *, keeps_product: bool
) -> list[Case]:
    """Integers cannot stand for any value, so a result of those has no case whose product is not finite."""
    roles = {role: call[role] for op in ops for role in op.operands}
    operands = {role: random_input(rng, view.stored.shape, view.dtype) for role, view in roles.items()}
    only_floats, extended = all(call[op.name].element.is_float for op in ops), []
    for case in cases:
        sums = case.outputs["out"]
        if not only_floats and not np.isfinite(sums.values).all():
            continue
        outputs = {"out": replace(sums, compared=keeps_product)}
        with np.errstate(all="ignore"):
            for op in ops:
                own = {x.index: operands[role] for role, x in op.operands.items()}
                outputs[op.name] = _expected(op, sums, own, call[op.name].shape)
        extended.append(replace(case, inputs={**case.inputs, **operands}, outputs=outputs))
    return extended
