"""Shape arithmetic on symbolic sizes. Its small tensors are arrays of objects, which are numbers, sizes or ratios."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from typing import Any

import numpy as np

from tuner.graph.nodes.axes import Concat, Reduce
from tuner.graph.nodes.elementwise import Map, SizeValue
from tuner.graph.nodes.indexing import Gather
from tuner.graph.nodes.node import Node, View
from tuner.graph.tensor import Array, Tensor
from tuner.ops.core.dtypes import INTEGERS
from tuner.ops.map.expression import CAST, Apply, Constant, Expression, Input, apply, cast, evaluate, nodes_of
from tuner.plan.sizes import common_divisor, is_multiple, is_symbolic, least, maximum, minimum, most

MAX_TERMS = 16
_MAX_DENOMINATOR = 4096
_EXACT_FLOATS = 2**24
"""float32 holds every whole number up to it. Below it, the rounding of a quotient reaches no whole number either."""


class _NoExpressionError(Exception):
    """No expression of the sizes is sure to have the value that the model computes."""


@dataclass(frozen=True)
class Ratio:
    """A float32 that is the rounded quotient of two sizes."""

    numerator: int
    denominator: int

    def __float__(self) -> float:
        return float(np.float32(int(self.numerator)) / np.float32(int(self.denominator)))


def depends_on_sizes(term: object) -> bool:
    return is_symbolic(term) or isinstance(term, Ratio)


def _ratio(numerator: int, denominator: int) -> Any:
    if denominator < 0:
        numerator, denominator = -numerator, -denominator
    if not (-_EXACT_FLOATS <= numerator <= _EXACT_FLOATS and 0 < denominator <= _EXACT_FLOATS):
        raise _NoExpressionError
    return numerator // denominator if is_multiple(numerator, denominator) else Ratio(numerator, denominator)


def _parts(term: Any, *, exact: bool = True) -> tuple[int, int]:
    """A numerator and a denominator. With `exact`, float32 must hold their quotient."""
    if isinstance(term, Ratio):
        if exact and (is_symbolic(term.denominator) or term.denominator.bit_count() != 1):
            raise _NoExpressionError
        return term.numerator, term.denominator
    if not is_symbolic(term) and not math.isfinite(term):
        raise _NoExpressionError
    return (term, 1) if is_symbolic(term) else Fraction(float(np.float32(term))).as_integer_ratio()


def _truncated(dividend: int, divisor: int) -> int:
    if not divisor:
        raise _NoExpressionError
    return dividend // divisor if (dividend >= 0) == (divisor > 0) else -(-dividend // divisor)


_COMPARISONS: Mapping[str, Callable[..., Any]] = {
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}
_OF_INTEGERS: Mapping[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs")},
    **_COMPARISONS,
    "square": lambda a: a * a,
    "div": _truncated,
    "mod": lambda a, b: a % b if b else 0,
    "fmod": lambda a, b: a - b * _truncated(a, b),
    "min": minimum,
    "max": maximum,
    "relu": lambda a: maximum(a, 0),
    "clip": lambda a, low, high: minimum(maximum(a, low), high),
}


def _of_floats(function: str, *terms: Any) -> Any:
    if function in ("floor", "ceil"):
        numerator, denominator = _parts(terms[0], exact=False)
        return numerator // denominator if function == "floor" else -(-numerator // denominator)
    (a, b), (c, d) = _parts(terms[0]), _parts(terms[-1])
    if function in ("mul", "square", "div"):
        return _ratio(a * d, b * c) if function == "div" else _ratio(a * c, b * d)
    if function in _COMPARISONS:
        return _COMPARISONS[function](a * d, c * b)
    if function in ("add", "sub", "min", "max"):
        return _ratio(_OF_INTEGERS[function](a * d, c * b), b * d)
    raise _NoExpressionError


def _applied(node: Apply, terms: Sequence[Any]) -> Any:
    function, source = node.function, node.operands[0].dtype
    if function == "where":
        return terms[1] if terms[0] else terms[2]
    if not any(map(depends_on_sizes, terms)):
        arrays = [np.array(term, operand.dtype) for term, operand in zip(terms, node.operands, strict=True)]
        leaves = tuple(Input(index, operand.dtype) for index, operand in enumerate(node.operands))
        return evaluate(Apply(function, leaves, node.dtype), arrays).item()
    if function == CAST and node.dtype in ("bool", "float32"):
        numerator, denominator = _parts(terms[0], exact=False)
        return bool(numerator) if node.dtype == "bool" else _ratio(numerator, denominator)
    if function == CAST and node.dtype in INTEGERS:
        value = _truncated(*_parts(terms[0], exact=False))
    elif source == "float32" and function != CAST:
        return _of_floats(function, *terms)
    elif source in INTEGERS and function in _OF_INTEGERS:
        value = _OF_INTEGERS[function](*terms)
    else:
        raise _NoExpressionError
    if node.dtype in INTEGERS and not np.iinfo(node.dtype).min <= value <= np.iinfo(node.dtype).max:
        raise _NoExpressionError
    return value


def scaled_size(size: int, scale: float) -> int:
    """Their product in float32, rounded down."""
    try:
        return _of_floats("floor", _of_floats("mul", size, scale))  # type: ignore[no-any-return]
    except _NoExpressionError:
        pass
    if is_symbolic(size) and not depends_on_sizes(scale) and math.isfinite(scale):
        near, step = Fraction(scale).limit_denominator(_MAX_DENOMINATOR), common_divisor(size)
        if (high := most(size)) <= _EXACT_FLOATS:  # the fraction that was meant, if it gives the same at every size
            sizes = np.arange(max(least(size), 0) // step * step, high + 1, step)
            products = (sizes.astype(np.float32) * np.float32(scale)).astype(np.int64)
            if np.array_equal(products, sizes * near.numerator // near.denominator):
                return size * near.numerator // near.denominator
    return int(np.float32(int(size)) * np.float32(float(scale)))


def _mapped(node: Map, arrays: Sequence[Array]) -> Array:
    parts, result = nodes_of(cast(node.expression, node.dtype)), np.empty(node.shape, object)
    spread = [np.broadcast_to(array, node.shape) for array in arrays]
    for place in np.ndindex(*node.shape):
        values: dict[Expression, Any] = {}
        for part in parts:
            if isinstance(part, Apply):
                values[part] = _applied(part, [values[operand] for operand in part.operands])
            else:
                values[part] = spread[part.index][place] if isinstance(part, Input) else vars(part)["value"]
        result[place] = values[parts[-1]]
    return result


def terms_array(terms: Sequence[Any], shape: Sequence[int]) -> Array:
    """NumPy's constructors would turn the sizes into plain numbers."""
    return np.fromiter(terms, object, len(terms)).reshape(shape)


def _reduced(node: Reduce, x: Array) -> Array:
    function = {"sum": "add", "prod": "mul"}.get(node.reduction, node.reduction)
    pair = apply(function, *[Input(0, node.inputs[0].dtype)] * 2)
    assert isinstance(pair, Apply)
    return terms_array([reduce(lambda *terms: _applied(pair, terms), x.flat)], node.result()[0])


def _picked(node: Node, arrays: Sequence[Array]) -> Array:
    """A node that only moves elements does so with their places."""
    terms, places = list[Any](), []
    for array in arrays[:1] if isinstance(node, Gather) else arrays:
        places.append(np.arange(len(terms), len(terms) + array.size).reshape(array.shape))
        terms += array.flat
    picked = node.evaluate(*places, *([node.inputs[1].value] if isinstance(node, Gather) else []))
    return terms_array([terms[place] for place in picked.flat], picked.shape)


def computed_terms(node: Node, result: Tensor) -> Array | None:
    """The elements of a small result that follows from sizes and constants alone, if expressions can state them."""
    has_sizes = isinstance(node, Map) and bool(node.sizes)
    if not (has_sizes or any(x.terms is not None for x in node.inputs)) or not (has_sizes or node.folds):
        return None
    if result.is_symbolic or result.size > MAX_TERMS:
        return None
    if not all(x.terms is not None or (x.size <= MAX_TERMS and x.known_value is not None) for x in node.inputs if x):
        return None
    arrays = [x.exact.astype(object) if x.terms is None else x.terms for x in node.inputs if x]
    try:
        if isinstance(node, Map):
            return _mapped(node, arrays)
        if isinstance(node, Reduce) and result.size == 1:
            return _reduced(node, arrays[0])
    except _NoExpressionError:
        return None
    moves = isinstance(node, View | Concat) or (isinstance(node, Gather) and node.inputs[1].is_constant)
    return _picked(node, arrays) if moves else None


def term_expression(term: Any, dtype: str) -> Expression:
    """As a kernel computes it."""
    if isinstance(term, Ratio):
        return apply("div", term_expression(term.numerator, dtype), term_expression(term.denominator, dtype))
    return cast(SizeValue(term), dtype) if is_symbolic(term) else Constant(term, dtype)


def numbers_of(x: Tensor) -> list[Any]:
    """The elements of a constant, or of a tensor that follows from sizes. They may be symbolic."""
    if x.terms is not None:
        return [float(term) if isinstance(term, Ratio) else term for term in x.terms.flat]
    return list(x.value.reshape(-1).tolist())
