"""Test inputs for an expression, on which every correct kernel agrees with the reference."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.ops.core.cases import with_non_finite
from tuner.ops.core.problem import Expected
from tuner.ops.map.expression import Expression, evaluate, inputs_of
from tuner.plan.dtypes import DTYPES

_TOLERANCE = {"float32": 5e-5, "float16": 1.1e-3, "bfloat16": 8e-3}
_NUDGE = 3e-5
"""About a hundred times the error of one function on a device."""
_AMPLIFICATION = 40
_ROUNDS = 30


def random_input(rng: np.random.Generator, shape: tuple[int, ...], dtype: str) -> NDArray[Any]:
    element = DTYPES[dtype]
    if element.is_float:
        return (rng.random(shape, np.float32) * 8 - 4).astype(element.numpy, copy=False)
    low, high = (0, 2) if element.kind == "bool" else (-100, 100) if element.kind == "signed" else (0, 200)
    return rng.integers(low, high, shape, np.int16).astype(dtype)


def _typical(values: NDArray[Any]) -> float:
    sample = np.abs(values.flat[:: values.size // 1001 + 1].astype(np.float64))
    sample = sample[np.isfinite(sample) & (sample > 0)]
    return float(np.median(sample)) if sample.size else 0.0


def nudged(expression: Expression, inputs: Mapping[int, NDArray[Any]], sign: int, seed: int) -> NDArray[Any]:
    """As `evaluate`, where each function errs at random. The other sign gives the opposite errors."""
    rng = np.random.default_rng(seed)
    return evaluate(expression, inputs, lambda exact: exact * (1 + sign * _NUDGE * rng.uniform(-1, 1, exact.shape)))


def _unstable(expression: Expression, inputs: Mapping[int, NDArray[Any]], typical: float, seed: int) -> Any:
    """Where rounding decides the result: at a step of floor or of a comparison, or near a pole."""
    up, down = (nudged(expression, inputs, sign, seed) for sign in (1, -1))
    if not DTYPES[expression.dtype].is_float:
        return up != down
    steps = 2 * _AMPLIFICATION * _NUDGE
    return ~np.isclose(up.astype(np.float32), down.astype(np.float32), steps, steps * typical, equal_nan=True)


def stable_expectation(
    expression: Expression, inputs: Mapping[int, NDArray[Any]], shape: tuple[int, ...], rng: np.random.Generator
) -> Expected:
    """The result, after elements of `inputs` are drawn again wherever it would depend on a device's rounding."""
    typical = _typical(evaluate(expression, inputs))
    views = {index: np.broadcast_to(array, shape) for index, array in inputs.items()}
    whole = {index: array for index, array in inputs.items() if array.shape == shape}
    places = np.nonzero(np.broadcast_to(_unstable(expression, views, typical, 0), shape))
    for seed in range(1, _ROUNDS):
        if not places[0].size:
            break
        for array in (whole or inputs).values():
            own = tuple(place * (size > 1) for place, size in zip(places, array.shape, strict=True))
            array[own] = random_input(rng, places[0].shape, array.dtype.name)
        if not whole:  # one new element has changed many results
            places = np.nonzero(np.ones(shape, bool))
        still = _unstable(expression, {index: view[places] for index, view in views.items()}, typical, seed)
        places = tuple(place[np.broadcast_to(still, place.shape)] for place in places)

    values = np.broadcast_to(evaluate(expression, inputs), shape)
    if DTYPES[expression.dtype].is_float:
        tolerance = _TOLERANCE[expression.dtype]
        return Expected(values.astype(np.float32), expression.dtype, _TOLERANCE["float32"] * typical, tolerance)
    dtype = expression.dtype if DTYPES[expression.dtype].is_integer else "uint8"
    return Expected(values.astype(dtype), dtype)


def non_finite_inputs(
    expression: Expression, inputs: Mapping[int, NDArray[Any]], expected: Expected
) -> tuple[dict[int, NDArray[Any]], Expected] | None:
    """With infinities and a NaN in the first float input that has an element for each result, if there is one."""
    shape = expected.values.shape
    floats = (leaf.index for leaf in inputs_of(expression) if DTYPES[leaf.dtype].is_float)
    if (index := next((float for float in floats if inputs[float].shape == shape), None)) is None:
        return None
    changed = {**inputs, index: with_non_finite(inputs[index])}
    places, values = ~np.isfinite(changed[index]), expected.values.copy()
    values[places] = evaluate(expression, {i: np.broadcast_to(array, shape)[places] for i, array in changed.items()})
    return changed, replace(expected, values=values)
