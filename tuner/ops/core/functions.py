"""The functions of expressions and activations: the types that they take, and their definitions in NumPy."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from tuner.plan.dtypes import DTYPES

FLOAT, INTEGER, BOOL = ("float",), ("signed", "unsigned"), ("bool",)
NUMBER = FLOAT + INTEGER


@dataclass(frozen=True)
class Function:
    operands: int
    kinds: tuple[str, ...]
    """Of the types that it takes."""
    reference: Callable[..., Any]
    """On arrays, of which the float ones are float64."""
    gives_bool: bool = False
    exact: bool = False
    """It rounds nothing, so every device gives the same bits."""


def _divide(a: Any, b: Any) -> Any:
    if a.dtype.kind == "f":
        return a / b
    return (a - np.fmod(a, b)) // b  # towards zero; NumPy gives 0 for a divisor of 0


def _power(base: Any, exponent: Any) -> Any:
    if base.dtype.kind == "f":
        return np.float_power(base, exponent)
    whole = converted(exponent, "int64") if exponent.dtype.kind == "f" else exponent
    wrapped = np.power(base.astype(np.uint64), np.where(whole < 0, whole & 1, whole).astype(np.uint64))
    powers = np.where((whole < 0) & (np.abs(base) != 1), 0, wrapped).astype(base.dtype)
    return np.where(whole == exponent, powers, converted(base.astype(np.float64) ** exponent, base.dtype.name))


def converted(values: Any, dtype: str) -> Any:
    """A cast. Floats become integers towards zero and within the type's range, and NaN becomes 0."""
    if values.dtype.kind != "f" or not DTYPES[dtype].is_integer:
        return values.astype(DTYPES[dtype].numpy)
    limits, wide = np.iinfo(dtype), values.astype(np.float64)
    inside = np.where(wide < limits.max, np.maximum(wide, limits.min), 0).astype(dtype)
    return np.where(wide >= limits.max, np.array(limits.max, dtype), inside)


@cache
def _erf_table() -> tuple[Any, Any]:
    grid = np.linspace(-6, 6, 100_001)
    return grid, np.array([*map(math.erf, grid.tolist())])


def _erf(x: Any) -> Any:
    """Interpolated to 2e-9: NumPy has no erf, and `math.erf` would take minutes over a large tensor."""
    return np.asarray(np.interp(x, *_erf_table()))


def _sigmoid(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


def _gelu_tanh(x: Any) -> Any:
    return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2


_OF_A_FLOAT: Mapping[str, Callable[[Any], Any]] = {
    **{name: getattr(np, name) for name in ("reciprocal", "sqrt", "exp", "expm1", "log", "log1p")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": _erf,
    "sigmoid": _sigmoid,
    "silu": lambda x: x * _sigmoid(x),
    "softplus": lambda x: np.logaddexp(0, x),
    "softsign": lambda x: x / (1 + np.abs(x)),
    "mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
    "gelu": lambda x: x * (1 + _erf(x / math.sqrt(2))) / 2,
    "gelu_tanh": _gelu_tanh,
    "hard_swish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
}
_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")

FUNCTIONS: Mapping[str, Function] = {
    "add": Function(2, NUMBER, np.add),
    "sub": Function(2, NUMBER, np.subtract),
    "mul": Function(2, NUMBER, np.multiply),
    "div": Function(2, NUMBER, _divide),
    "mod": Function(2, NUMBER, np.mod),
    "fmod": Function(2, NUMBER, np.fmod),
    "pow": Function(2, NUMBER, _power),
    "square": Function(1, NUMBER, np.square),
    "prelu": Function(2, NUMBER, lambda x, slope: np.where(x < 0, x * slope, x)),
    "min": Function(2, NUMBER, np.minimum, exact=True),
    "max": Function(2, NUMBER, np.maximum, exact=True),
    "clip": Function(3, NUMBER, lambda x, low, high: np.minimum(np.maximum(x, low), high), exact=True),
    "relu": Function(1, NUMBER, lambda x: np.maximum(x, 0), exact=True),
    "neg": Function(1, NUMBER, np.negative, exact=True),
    "abs": Function(1, NUMBER, np.abs, exact=True),
    "sign": Function(1, NUMBER, np.sign, exact=True),
    "floor": Function(1, FLOAT, np.floor, exact=True),
    "ceil": Function(1, FLOAT, np.ceil, exact=True),
    "round": Function(1, FLOAT, np.rint, exact=True),
    **{name: Function(1, FLOAT, reference) for name, reference in _OF_A_FLOAT.items()},
    "identity": Function(1, FLOAT, lambda x: x, exact=True),
    "linear": Function(3, FLOAT, lambda x, slope, offset: slope * x + offset),
    "scaled_tanh": Function(3, FLOAT, lambda x, height, slope: height * np.tanh(slope * x)),
    "swish": Function(2, FLOAT, lambda x, slope: x * _sigmoid(slope * x)),
    "elu": Function(2, FLOAT, lambda x, alpha: np.where(x < 0, alpha * np.expm1(x), x)),
    "hard_sigmoid": Function(3, FLOAT, lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1)),
    **{name: Function(2, NUMBER + BOOL, getattr(np, name), gives_bool=True) for name in _COMPARISONS},
    "isnan": Function(1, FLOAT, np.isnan, gives_bool=True),
    "isinf": Function(1, FLOAT, np.isinf, gives_bool=True),
    **{name: Function(2, INTEGER + BOOL, getattr(np, f"bitwise_{name}")) for name in ("and", "or", "xor")},
    "not": Function(1, INTEGER + BOOL, np.invert),
    "shift_left": Function(2, INTEGER, np.left_shift),
    "shift_right": Function(2, INTEGER, np.right_shift),
    "where": Function(3, NUMBER + BOOL, np.where, exact=True),
}
