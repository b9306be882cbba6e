"""Sizes that stand for a whole range, so that code written for plain numbers makes a plan for many sizes at once.

    trace = Trace({"sequence": (1, 512)}, {"sequence": 20})
    plan = make_plan(config, call_with(trace["sequence"]), device)
    plan = replace(plan, region=trace.close())

A `Symbolic` goes wherever an `int` does. Arithmetic builds an expression. A comparison answers for the example size,
and unless the ranges decide it, the answer becomes a condition of the trace. Whatever needs a plain number (`int`,
`range`, `hash`, `str`, `/`, NumPy) gets the example's, on condition that the size is just that. So code that knows
nothing of this module narrows the region, and cannot make a plan that is wrong within it.

The functions below take plain numbers too, and make no condition. `example` and `at_example` are the only way round
the conditions: they are for choices between things that are right at every size.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import cache, lru_cache, reduce
from numbers import Integral
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

import numpy as np

from tuner.plan import expressions
from tuner.plan.expressions import (
    Atom,
    Dims,
    Expression,
    Integer,
    Ranges,
    add,
    apply,
    bounds,
    evaluate,
    subtract,
    terms_of,
)
from tuner.plan.regions import Condition, Region, Relation, find_size

T = TypeVar("T")
R = TypeVar("R")
P = ParamSpec("P")


class Trace:
    """The making of one plan: the example size, and the conditions so far. Its sizes mix with no other trace's."""

    def __init__(self, ranges: Ranges, example: Dims) -> None:
        assert all(low <= example[name] <= high for name, (low, high) in ranges.items())
        self.ranges: Ranges = {name: (low, high) for name, (low, high) in ranges.items()}
        """They narrow as conditions are made."""
        self.example = {name: example[name] for name in ranges}
        self._conditions: dict[Condition, None] = {}
        self._rules: dict[Atom, Integer] = {}
        self._closed = False
        self._simplified: dict[str, Integer] = {}
        """By an expression's text, until the next condition."""
        self._answers: dict[tuple[Integer, Relation], bool] = {}

    def __getitem__(self, name: str) -> int:
        return self.size(expressions.dimension(name))

    def size(self, value: Integer) -> int:
        """A plain number where the ranges leave only one."""
        value = self.simplified(value)
        return value if isinstance(value, int) else cast("int", Symbolic(self, value))

    def simplified(self, value: Integer) -> Integer:
        """By the equalities so far: once `h` is known to be even, it is `2 * (h // 2)`."""
        if isinstance(value, int):
            return value
        if (known := self._simplified.get(value.text)) is None:
            low, high = bounds(value, self.ranges)
            known = self._simplified[value.text] = low if low == high else expressions.substituted(value, self._rules)
        return known

    def _learn(self, zero: Integer) -> None:
        """Solves the equality for an atom that it makes a sum of the others."""
        terms = terms_of(zero)
        for atoms, factor in terms.items():
            others = {product: -factor * other for product, other in terms.items() if product != atoms}
            alone = len(atoms) == abs(factor) == 1 and not any(atoms[0] in product for product in others)
            if alone and all(other > 0 for product, other in others.items() if product):
                self._rules[atoms[0]] = expressions.polynomial(others)
                return

    def decide(self, value: Integer, relation: Relation) -> bool:
        """Whether the value stands in that relation to 0, throughout the region from now on."""
        if (question := (value, relation)) not in self._answers:
            self._answers[question] = self._decide(self.simplified(value), relation)
        return self._answers[question]

    def _decide(self, value: Integer, relation: Relation) -> bool:
        condition = Condition(value, relation)
        if (known := condition.decided(self.ranges)) is not None:
            return known
        holds: bool = condition.holds(evaluate(value, self.example))
        if (condition := condition if holds else condition.negated) not in self._conditions:
            if self._closed and find_size(self.ranges, (*self._conditions, condition.negated)):
                raise RuntimeError(f"{value} {relation} 0 is asked too late: the plan's region is already fixed")
            if self._closed:
                return holds
            self._conditions[condition] = None
            self.ranges, self._simplified = condition.narrowed(self.ranges), {}
            if condition.relation == "==":
                self._learn(value)
        return holds

    def close(self) -> Region:
        """The sizes for which all went as for the example. From now on, what needs another condition is an error."""
        self._closed = True
        return Region(self.ranges, tuple(c for c in self._conditions if not c.decided(self.ranges)), self.example)


def _binary(plain: Callable[[Any, Any], Any], symbolic: Callable[..., Any] | None = None) -> tuple[Any, Any]:
    """An operator and its reflection. With a float or an array, or without `symbolic`, it works on the plain number."""

    def method(self: "Symbolic", other: Any, reflected: bool = False) -> Any:
        if isinstance(other, np.ndarray) and other.dtype == object:
            return np.frompyfunc(lambda item: method(self, item, reflected), 1, 1)(other)
        if isinstance(other, Symbolic) and other.trace is not self.trace:
            if type(frozen(self)) is int:  # as one is that a cache has kept
                return plain(other, int(self)) if reflected else plain(int(self), other)
            if type(frozen(other)) is not int:
                raise RuntimeError(f"{self!r} and {other!r} belong to different plans")
            other = int(other)
        if symbolic and isinstance(other, Symbolic | int | np.integer):
            pair = (frozen(self), frozen(other) if isinstance(other, Symbolic) else int(other))
            result = symbolic(self.trace, *(pair[::-1] if reflected else pair))
            return result if isinstance(result, bool) else self.trace.size(result)
        if not isinstance(other, Symbolic | int | float | np.generic | np.ndarray):
            return NotImplemented
        return plain(other, int(self)) if reflected else plain(int(self), other)

    return method, lambda self, other: method(self, other, True)


def _quotient(trace: Trace, left: Integer, right: Integer) -> Integer:
    if trace.decide(add(right, -1), ">="):
        if isinstance(right, Expression) and bounds(left, trace.ranges)[1] < 0:  # `-(-a // b)` is then at least 1
            exact = expressions.exact_quotient(left, right)
            return subtract(-1, expressions.divide(subtract(-1, left), right)) if exact is None else exact
        return expressions.divide(left, right)
    if trace.decide(right, "=="):
        raise ZeroDivisionError("integer division by zero")
    return _quotient(trace, subtract(0, left), subtract(0, right))


def _remainder(trace: Trace, left: Integer, right: Integer) -> Integer:
    return subtract(left, expressions.multiply(right, _quotient(trace, left, right)))


def _power_of_two(trace: Trace, exponent: Integer) -> Integer:
    if trace.decide(exponent, ">=") and trace.decide(subtract(62, exponent), ">="):
        return apply("power_of_two", exponent)
    return 1 << int(trace.size(exponent))


def _is_equal(trace: Trace, left: Integer, right: Integer) -> bool:
    difference = subtract(left, right)
    first, *others = terms_of(difference).values()
    common = math.gcd(first, *others) or 1  # the one form of this condition
    return trace.decide(expressions.divide(add(0, difference, -1 if first < 0 else 1), common), "==")


class Symbolic:
    """An integer that depends on the dimensions. Type annotations call it an `int`."""

    __slots__ = ("expression", "trace")
    __array_priority__ = 100

    def __init__(self, trace: Trace, expression: Expression) -> None:
        self.trace, self.expression = trace, expression

    __add__, __radd__ = _binary(operator.add, lambda _, a, b: add(a, b))
    __sub__, __rsub__ = _binary(operator.sub, lambda _, a, b: subtract(a, b))
    __mul__, __rmul__ = _binary(operator.mul, lambda _, a, b: expressions.multiply(a, b))
    __floordiv__, __rfloordiv__ = _binary(operator.floordiv, _quotient)
    __mod__, __rmod__ = _binary(operator.mod, _remainder)
    __lshift__, __rlshift__ = _binary(operator.lshift, lambda t, a, b: expressions.multiply(a, _power_of_two(t, b)))
    __rshift__, __rrshift__ = _binary(operator.rshift, lambda t, a, b: expressions.divide(a, _power_of_two(t, b)))
    __truediv__, __rtruediv__ = _binary(operator.truediv)
    __pow__, __rpow__ = _binary(operator.pow)
    __and__, __rand__ = _binary(operator.and_)
    __or__, __ror__ = _binary(operator.or_)
    __xor__, __rxor__ = _binary(operator.xor)
    __ge__, __le__ = _binary(operator.ge, lambda trace, a, b: trace.decide(subtract(a, b), ">="))
    __gt__, __lt__ = _binary(operator.gt, lambda trace, a, b: trace.decide(add(subtract(a, b), -1), ">="))
    _equals, _ = _binary(operator.eq, _is_equal)

    def __eq__(self, other: object) -> Any:
        """A cache may hold a size of an earlier trace as a key, and that must be a miss."""
        if isinstance(other, Symbolic) and other.trace is not self.trace:
            return False
        return self._equals(other)

    def __divmod__(self, other: int) -> tuple[int, int]:
        return self // other, self % other

    def __rdivmod__(self, other: int) -> tuple[int, int]:
        return other // self, other % self

    def __neg__(self) -> Any:
        return 0 - self

    def __abs__(self) -> Any:
        return maximum(cast("int", self), -self)

    def bit_length(self) -> int:
        return self.trace.size(apply("bit_length", frozen(abs(self))))

    def __bool__(self) -> bool:
        return not self._equals(0)

    def __index__(self) -> int:
        value = evaluate(self.expression, self.trace.example)
        self._equals(value)
        return value

    def __hash__(self) -> int:
        """Fixes its dimensions too: a cache may give later traces what is made of it."""
        for name in sorted(self.expression.dimensions):
            int(self.trace[name])
        return hash(int(self))

    def __array__(self, dtype: Any = None, copy: object = None) -> Any:
        return np.array(int(self), dtype)

    def __format__(self, specification: str) -> str:
        return format(int(self), specification)

    def __str__(self) -> str:
        return str(int(self))

    def __repr__(self) -> str:
        """Such as `<4*sequence>`, which no compiler takes. Sizes with the same text are equal, so it suits a digest."""
        return repr(self.expression)

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)


Integral.register(Symbolic)


def is_symbolic(value: object) -> bool:
    return type(value) is Symbolic


def frozen(value: Any) -> Any:
    """A size as plain data: an `int` or an `Expression`. Those compare and hash by their form, as keys must."""
    return value.trace.simplified(value.expression) if type(value) is Symbolic else value


def example(size: int) -> int:
    return evaluate(size.expression, size.trace.example) if isinstance(size, Symbolic) else size


def least(size: int) -> int:
    """No size of the region is smaller."""
    return bounds(size.expression, size.trace.ranges)[0] if isinstance(size, Symbolic) else size


def most(size: int) -> int:
    """No size of the region is larger."""
    return bounds(size.expression, size.trace.ranges)[1] if isinstance(size, Symbolic) else size


def same(left: int, right: int) -> bool:
    """Whether they are known to be equal throughout the region."""
    difference = left - right
    return not isinstance(difference, Symbolic) and bool(difference == 0)


def common_divisor(*sizes: int) -> int:
    """As `math.gcd`, of what is known to divide them throughout the region."""
    if Symbolic not in map(type, sizes):
        return math.gcd(*sizes)
    return math.gcd(*(factor for size in sizes for factor in terms_of(frozen(size)).values()))


def is_multiple(size: int, step: int) -> bool:
    """Whether that is known throughout the region."""
    return same(size % step, 0)


def _extreme(operation: str, left: int, right: int) -> int:
    if least(difference := left - right) >= 0 or most(difference) <= 0:
        return left if (least(difference) >= 0) == (operation == "max") else right
    return cast("Symbolic", difference).trace.size(apply(operation, frozen(left), frozen(right)))


def minimum(*sizes: int) -> int:
    return reduce(lambda left, right: _extreme("min", left, right), sizes)


def maximum(*sizes: int) -> int:
    return reduce(lambda left, right: _extreme("max", left, right), sizes)


def bounded(size: int, low: int, high: int) -> int:
    """A size that the caller knows to lie between these, in a form whose bounds show it."""
    return maximum(low, minimum(size, high)) if isinstance(size, Symbolic) else size


def cache_plain(function: Callable[Concatenate[T, P], R]) -> Callable[Concatenate[T, P], R]:
    """Caches it, unless its first argument is a record with a symbolic field, which hashing would fix."""
    cached: Callable[..., R] = lru_cache(1024)(function)

    def call(record: T, /, *args: P.args, **named: P.kwargs) -> R:
        fields_are_plain = Symbolic not in map(type, vars(record).values())
        return (cached if fields_are_plain else function)(record, *args, **named)

    return call


_PLAIN = frozenset((int, str, bool, float, type(None)))


@cache
def _field_names(kind: Any) -> tuple[str, ...]:
    return (
        tuple(field.name for field in fields(kind) if field.init) if is_dataclass(kind) and kind is not Region else ()
    )


def mapped(value: T, function: Callable[[Any], Any]) -> T:
    """With the function's result for each `Symbolic` and `Expression` in it, through records, sequences and dicts.

    A part that has none is not copied.
    """
    found: Any = value
    if (kind := type(found)) is Symbolic or kind is Expression:
        return cast("T", function(found))
    if isinstance(found, tuple | list):
        items = [old if type(old) in _PLAIN else mapped(old, function) for old in found]
        return value if all(map(operator.is_, items, found)) else cast("T", getattr(found, "_make", kind)(items))
    parts = (
        found if isinstance(found, dict) else {name: getattr(found, name) for name in _field_names(cast("Any", kind))}
    )
    changed = {
        key: new for key, old in parts.items() if type(old) not in _PLAIN and (new := mapped(old, function)) is not old
    }
    if not changed:
        return value
    return cast("T", found | changed if isinstance(found, dict) else kind(**parts | changed))


def dimensions_of(value: object) -> frozenset[str]:
    """Those on which anything in it depends."""
    names: set[str] = set()

    def note(size: Any) -> Any:
        names.update(getattr(frozen(size), "dimensions", ()))
        return size

    mapped(value, note)
    return frozenset(names)


def at_example(value: T) -> T:
    """A problem, a call or the like, with the example's plain numbers."""
    return mapped(value, example)


def at_size(value: T, dims: Dims) -> T:
    """A plan, a call or the like, with the plain numbers of one size."""
    return mapped(value, lambda size: evaluate(frozen(size), dims))
