"""Random inputs and exact expectations, for operators' test cases."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.ops.core.activations import Activation
from tuner.ops.core.dtypes import BITS
from tuner.ops.core.problem import Case, Expected
from tuner.ops.core.tensor import TensorInfo
from tuner.plan.dtypes import DTYPES

RELATIVE_ERROR = {"float32": 2e-5, "float16": 1e-3, "bfloat16": 8e-3}
"""Of a result that is computed in float32, and then stored in that type."""
UNDERFLOW = {"float32": 2.0**-126, "float16": 2.0**-24, "bfloat16": 2.0**-126}
"""The error of a result that is too small for its type."""


def centred_floats(rng: np.random.Generator, shape: Sequence[int], dtype: str, spread: float = 1) -> NDArray[Any]:
    return ((rng.random(tuple(shape), np.float32) * 2 - 1) * np.float32(spread)).astype(DTYPES[dtype].numpy, copy=False)


def random_bits(rng: np.random.Generator, shape: Sequence[int], itemsize: int) -> NDArray[Any]:
    return np.frombuffer(rng.bytes(int(np.prod(shape)) * itemsize), BITS[itemsize]).reshape(shape)


def repeated(array: NDArray[Any], view: TensorInfo) -> NDArray[Any]:
    """An array with the view's elements in row-major order, made equal along the axes on which the view repeats."""
    if view.stored.size == view.size:
        return array
    first = array.reshape(view.shape)[tuple(map(slice, view.stored.shape))]
    return np.broadcast_to(first, view.shape).copy().reshape(array.shape)


def activation_for_cases(function: str, bound: float, leak: float = 0.5) -> Activation:
    """With constants that leave many results to be seen. No program depends on them."""
    if function.endswith("bounded_relu"):
        return Activation(function, bound, -bound)
    return Activation(function, leak if function == "leaky_relu" else None)


def with_non_finite(array: NDArray[Any], where: Any = ...) -> NDArray[Any]:
    """A copy with both infinities and a NaN in the part `where`. Two are at its ends, which edge handling reads."""
    copy = array.copy()
    part = copy[where]
    part.flat[[0, part.size // 2, part.size - 1]] = np.inf, -np.inf, np.nan
    return copy


def non_finite_case(
    plain: Case, changed: Mapping[str, NDArray[Any]], reference: Callable[[Any], Mapping[str, NDArray[Any]]]
) -> Case:
    """For winners: the plain case with other inputs. `reference` maps all the inputs to the outputs, by name."""
    inputs = {**plain.inputs, **changed}
    with np.errstate(all="ignore"):
        results = reference(inputs)
        outputs = {
            name: replace(output, values=results[name].astype(output.values.dtype).reshape(output.values.shape))
            for name, output in plain.outputs.items()
        }
    return replace(plain, inputs=inputs, outputs=outputs, winners_only=True)


def exactly(values: NDArray[Any]) -> Expected:
    """Bit for bit."""
    return Expected(values.view(BITS[values.itemsize]), BITS[values.itemsize])


def nearly(values: NDArray[Any], dtype: str, absolute: float = RELATIVE_ERROR["float32"]) -> Expected:
    """The default suits values that are sums of terms near 1."""
    return Expected(values.astype(np.float32), dtype, absolute, RELATIVE_ERROR[dtype])
