"""How large each tensor's values are expected to be, from the graph and its constants alone."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from tuner.graph.folding import extent
from tuner.graph.graph import Graph
from tuner.graph.nodes.attention import Attention
from tuner.graph.nodes.axes import Normalize, Pad, Reduce, Scan, Softmax
from tuner.graph.nodes.elementwise import Map, SizeValue
from tuner.graph.nodes.images import PooledRegions, Resize
from tuner.graph.nodes.indexing import Gather, Scatter
from tuner.graph.nodes.node import Node, View
from tuner.graph.nodes.products import Product
from tuner.graph.nodes.random import RandomWords
from tuner.graph.nodes.recurrent import Recurrence
from tuner.graph.nodes.selection import Survivors, TopPlaces
from tuner.graph.tensor import Tensor, UnreadableWeightsError
from tuner.ops.core.dtypes import FLOATS, INTEGERS
from tuner.ops.core.functions import FUNCTIONS
from tuner.ops.map.expression import CAST, Apply, Constant, Expression, Input, nodes_of
from tuner.plan.sizes import example, is_symbolic, least, most

_LARGE = 2.0**11
"""Past it float16 skips whole numbers, and a value 32 times the expected one overflows."""
_TINY = 2.0**-14
"""The least normal float16."""
_UNBOUNDED = 2.0**32
_ACTIVATION = 2.0**8
"""What an ordinary activation may reach, which counts once it is raised to a power."""
_MONOTONE = {
    *("add", "sub", "mul", "min", "max", "neg", "relu", "sign", "floor", "ceil", "round", "sqrt", "exp", "expm1"),
    *("tanh", "sigmoid", "erf", "softplus", "atan", "asinh", "sinh", "hard_sigmoid"),
}
"""In each operand, so that their bounds are among their values at the operands' bounds."""
_BOUNDS = {"sin": 1.0, "cos": 1.0, "softsign": 1.0, "asin": math.pi, "acos": math.pi}
_NEAR_ONE = ("cos", "acos", "sigmoid", "hard_sigmoid", "sign", "log", "acosh", "ceil", "floor")
"""Of a tiny operand they give no tiny result."""
_LOGARITHMS = ("log", "log1p", "asinh", "acosh")
_EXPONENTIALS = ("exp", "expm1", "sinh", "cosh", "tan")
_MONOTONE_ACTIVATIONS = ("relu", "bounded_relu", "lu_bounded_relu", "logistic", "tanh", "hard_sigmoid", "soft_relu")


@dataclass(frozen=True)
class Magnitude:
    size: float = 1.0
    """Expected of the largest value. An input, or the result of a layer with ordinary weights, counts as 1."""
    low: float = -math.inf
    high: float = math.inf
    sources: int = 0
    """A bit for each input or layer that the values follow from, with no other layer between."""
    is_statistic: bool = False
    """It follows from a reduction."""
    is_unscaled: bool = False
    """The sums of an 8-bit product, which their scales will make ordinary."""
    inverse: "Magnitude | None" = None
    """What it is the reciprocal of."""

    @property
    def is_large(self) -> bool:
        return self.size > _LARGE

    @property
    def is_extreme(self) -> bool:
        """float16 would overflow or flush it, or round its whole numbers."""
        return self.is_large or 0 < self.size < _TINY

    @property
    def least(self) -> float:
        """A bound on the absolute values."""
        return max(self.low, -self.high, 0)

    @property
    def most(self) -> float:
        return max(-self.low, self.high)


def _number(value: float) -> Magnitude:
    return Magnitude(0) if math.isnan(value) else Magnitude(abs(value) if math.isfinite(value) else 0, value, value)


def _bound(size: int) -> int:
    """A symbolic size counts as the power of 8 above it, and the plan serves none that is larger."""
    if not is_symbolic(size):
        return size
    bound = min(most(size), 8 ** math.ceil(math.log2(max(example(size), 2)) / 3))
    return bound if size <= bound else int(size)


def _of_type(dtype: str) -> Magnitude:
    if dtype not in INTEGERS:
        return Magnitude(1, 0, 1) if dtype == "bool" else Magnitude()
    limits = np.iinfo(dtype)
    return Magnitude(min(limits.max, _UNBOUNDED), float(limits.min), float(limits.max))


def _derived(operands: Sequence[Magnitude], size: float, low: float = -math.inf, high: float = math.inf) -> Magnitude:
    sources = 0
    for operand in operands:
        sources |= operand.sources
    size = min(size, max(-low, high), _UNBOUNDED**4)
    return Magnitude(size, low, high, sources, any(operand.is_statistic for operand in operands))


def _any_of(operands: Sequence[Magnitude]) -> Magnitude:
    low, high = min(operand.low for operand in operands), max(operand.high for operand in operands)
    return _derived(operands, max(operand.size for operand in operands), low, high)


def _bounds(function: Callable[..., Any], operands: Sequence[Magnitude]) -> tuple[float, float]:
    corners = np.array(list(product(*((operand.low, operand.high) for operand in operands))), float)
    with np.errstate(all="ignore"):
        values = function(*corners.T)
    values = np.where(np.isnan(values), 0, values)  # 0 times infinity, or the root of a negative bound
    return float(values.min()), float(values.max())


def _quotient(dividend: Magnitude, divisor: Magnitude) -> Magnitude:
    size = dividend.size / divisor.least if divisor.least else dividend.size * _UNBOUNDED
    if divisor.is_statistic and divisor.sources & dividend.sources:  # a normalisation, however it is spelled
        size = max(1, dividend.size / (divisor.size or 1))
    bounds = _bounds(np.divide, (dividend, divisor)) if divisor.least else ()
    inverse = None if dividend.sources else replace(divisor, size=divisor.size / (dividend.size or 1))
    return replace(_derived((dividend, divisor), size, *bounds), inverse=inverse)


def _power(base: Magnitude, exponent: float) -> Magnitude:
    if exponent < 0:
        return _quotient(_number(1), _power(base, -exponent))
    reach = _ACTIVATION if exponent > 1 and base.size**2 >= _TINY else 1
    with np.errstate(all="ignore"):
        size, least, most = map(float, np.float_power([base.size * reach, base.least, base.most], exponent))
    return _derived((base,), size, -most if exponent % 2 == 1 and base.low < 0 else least, most)


def _times(left: Magnitude, right: Magnitude) -> Magnitude:
    for factor, other in ((left, right), (right, left)):
        if factor.inverse and other.sources:
            return _quotient(other, factor.inverse)
        if factor.inverse:
            scaled = _times(replace(factor, inverse=None), other)
            return replace(scaled, inverse=_derived((factor.inverse,), factor.inverse.size / (other.size or 1)))
    return _derived((left, right), left.size * right.size, *_bounds(np.multiply, (left, right)))


def _applied(function: str, operands: Sequence[Magnitude]) -> Magnitude:
    x, last = operands[0], operands[-1]
    match function:
        case "where":
            return _any_of(operands[1:])
        case "clip":
            return _applied("min", (_applied("max", operands[:2]), last))
        case "mul":
            return _times(x, last)
        case "div":
            return _quotient(x, last)
        case "square" | "sqrt" | "rsqrt" | "reciprocal":
            return _power(x, {"square": 2, "sqrt": 0.5, "rsqrt": -0.5, "reciprocal": -1}[function])
        case "pow":
            return _power(x, last.low) if last.low == last.high else _derived(operands, _UNBOUNDED)
        case "prelu" | "elu":
            return _derived(operands, x.size * max(last.size, 1))
        case "abs":
            return _derived(operands, x.size, x.least, x.most)
        case "mod" | "fmod":
            return _derived(operands, min(x.size, last.size), -last.most, last.most)
    size = max(operand.size for operand in operands)
    if function in ("add", "sub"):
        size = x.size + last.size
    elif function in ("min", "max"):  # a far limit, such as the largest float32, is never reached
        side = 1 if function == "max" else -1
        reached = (
            operand for operand in operands if operand.sources or max(side * operand.low, side * operand.high) > 0
        )
        size = max((operand.size for operand in reached), default=size)
    elif function in _EXPONENTIALS:
        size = _UNBOUNDED if x.size * _ACTIVATION > 1 else 1 if function in ("exp", "cosh") else x.size
    elif function in _LOGARITHMS:
        size = min(size, 1)
    size = max(size, 1) if function in _NEAR_ONE else size
    if function in _BOUNDS:
        return _derived(operands, size, -_BOUNDS[function], _BOUNDS[function])
    return _derived(
        operands, size, *(_bounds(FUNCTIONS[function].reference, operands) if function in _MONOTONE else ())
    )


def _as_type(value: Magnitude, old: str, new: str) -> Magnitude:
    """Floats that become integers are counts or places, which may be any within their bounds."""
    if new in FLOATS:
        return value
    limits = _of_type(new)
    fits = limits.low <= value.low and value.high <= limits.high
    size = limits.size if old in FLOATS or new == "bool" else value.size
    return _derived((value,), size, *((value.low, value.high) if fits else (limits.low, limits.high)))


def _of_map(node: Map, inputs: Sequence[Magnitude]) -> Magnitude:
    values: dict[Expression, Magnitude] = {}
    for part in nodes_of(node.expression):
        if isinstance(part, SizeValue):
            values[part] = Magnitude(_bound(abs(part.value)), least(part.value), most(part.value))
            continue
        if isinstance(part, Input | Constant):
            values[part] = inputs[part.index] if isinstance(part, Input) else _number(float(part.value))
            continue
        assert isinstance(part, Apply)
        operands = [values[operand] for operand in part.operands]
        if part.dtype == "bool":
            values[part] = _derived(operands, 1, 0, 1)
        elif part.function == CAST:
            values[part] = _as_type(operands[0], part.operands[0].dtype, part.dtype)
        else:
            is_square = part.function == "mul" and part.operands[0] == part.operands[1]
            value = _applied("square" if is_square else part.function, operands)
            values[part] = _as_type(value, part.dtype, part.dtype)
        if any(operand.is_unscaled for operand in operands):
            scales = part.dtype in FLOATS and part.function in ("mul", "div")
            values[part] = _derived(operands, 1) if scales else replace(values[part], is_unscaled=part.dtype != "bool")
    value = values[node.expression]
    return value if node.dtype == node.expression.dtype else _as_type(value, node.expression.dtype, node.dtype)


def _of_reduction(node: Reduce, x: Magnitude) -> Magnitude:
    count = _number(_bound(math.prod(node.inputs[0].shape[axis] for axis in node.axes)))
    match node.reduction:
        case "sum":
            value = _times(x, count)
        case "sum_square":
            value = _times(_power(x, 2), count)
        case "l1" | "l2":
            value = replace(_times(_applied("abs", (x,)), count), low=0)
        case "prod":
            value = _derived((x,), _UNBOUNDED)
        case "log_sum" | "log_sum_exp":
            value = _derived((x,), 1 if node.reduction == "log_sum" else max(x.size, 1))
        case name if name.startswith("arg"):
            value = _derived((x,), count.size, 0, count.size)
        case _:
            value = x
    return replace(value, is_statistic=True, inverse=None)


def _of_scatter(node: Scatter, x: Magnitude, updates: Magnitude) -> Magnitude:
    """All updates may meet in one place."""
    if node.reduction == "add":
        return _derived((x, updates), x.size + updates.size * _bound(node["updates"].shape[node.axis]))
    return _derived((x, updates), _UNBOUNDED) if node.reduction == "mul" else _any_of((x, updates))


def _layer(size: float) -> Magnitude:
    """A layer's result is ordinary unless it is extreme. Else a deep network would multiply its weights' sizes."""
    return Magnitude(size) if Magnitude(size).is_extreme else Magnitude()


def _of_product(node: Product, of: Callable[[Tensor], Magnitude]) -> Magnitude:
    if numbers := node.quantization:
        return Magnitude(_UNBOUNDED, is_unscaled=True) if numbers.dtype == "int32" else _of_type(numbers.dtype)
    weights = of(node["rhs"]).size if node["rhs"].dtype in FLOATS else 1
    terms = of(node["lhs"]).size * weights * abs(node.alpha), of(node["bias"]).size, of(node["residual"]).size
    value, activation = _layer(max(terms)), node.activation
    if activation.function in _MONOTONE_ACTIVATIONS:
        size = max(value.size, 1) if activation.function in ("logistic", "hard_sigmoid", "soft_relu") else value.size
        return _derived((), size, *_bounds(activation.reference, (value,)))
    return _power(value, 2) if activation.function == "square" else value


class Magnitudes:
    """Called with a tensor of the graph, or with a constant."""

    def __init__(self, graph: Graph) -> None:
        self._values: dict[Tensor, Magnitude] = {}
        self._next_source = 1
        for tensor in graph.inputs.values():
            self._values[tensor] = self._new_source(_of_type(tensor.dtype))
        for result, node in graph.nodes.items():
            self._values[result] = self._of_node(node)

    def __call__(self, tensor: Tensor) -> Magnitude:
        try:
            return Magnitude(*extent(tensor)) if tensor.is_constant else self._values[tensor]
        except UnreadableWeightsError:
            return _of_type(tensor.dtype)

    def _new_source(self, value: Magnitude) -> Magnitude:
        self._next_source <<= 1
        return replace(value, sources=self._next_source, is_statistic=False)

    def _of_node(self, node: Node) -> Magnitude:
        if isinstance(node, Product):
            return self._new_source(_of_product(node, self))
        if isinstance(node, Map):
            return _of_map(node, [self(tensor) for tensor in node.inputs])
        x = self(node.inputs[0])
        match node:
            case View():
                return x
            case Reduce():
                return _of_reduction(node, x)
            case Attention():
                return self._new_source(_layer(self(node["v"]).size))
            case Softmax():
                masked = max(self(tensor).size for tensor in node.operands.values())
                return self._new_source(Magnitude(max(masked, 1), high=0) if node.log else Magnitude(1, 0, 1))
            case Normalize():
                weights = {role: self(tensor).size for role, tensor in node.operands.items()}
                return self._new_source(_layer(max(weights.get("scale", 1), weights.get("bias", 0))))
            case Gather():
                return x if x.sources else self._new_source(x)
            case Scatter():
                return _of_scatter(node, x, self(node["updates"]))
            case Scan() if node["x"].dtype != "bool":
                return _any_of((x, _times(x, _number(_bound(node["x"].shape[node.axis]))), _number(0)))
            case TopPlaces() | Scan():
                return self._new_source(_any_of((_number(0), _number(_bound(node["x"].shape[node.axis])))))
            case Survivors():
                places = _any_of((_number(-1), _number(_bound(node["scores"].shape[2]))))
                return _any_of((self(node["scores"]), _number(0))) if node.gives_scores else self._new_source(places)
            case Recurrence():
                return self._new_source(Magnitude())
            case PooledRegions():
                return _any_of((x, _number(0)))
            case RandomWords():
                return self._new_source(_of_type("uint32"))
            case Pad() | Resize():
                return _any_of((x, _number(float(node.fill))))
        return _any_of([self(tensor) for tensor in node.inputs])
