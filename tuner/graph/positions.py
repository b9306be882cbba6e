"""What a tensor holds that follows from positions and symbolic sizes alone: neighbouring indices, or a causal mask.

With plain sizes such a tensor is a constant, and its values tell. Here its element at row `i` and column `j` is
followed back through views and element-wise nodes.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from tuner.graph.builder import Builder
from tuner.graph.nodes.axes import Concat
from tuner.graph.nodes.elementwise import Map, SizeValue
from tuner.graph.nodes.views import Expand, Reshape, Slice, Transpose
from tuner.graph.tensor import Tensor
from tuner.ops.core.dtypes import INTEGERS
from tuner.ops.map.expression import CAST, Apply, Expression, Input, cast, evaluate, nodes_of
from tuner.plan.sizes import is_symbolic, least, most, same

_MAX_VISITS = 256
_COUNTING_TYPES = ("int32", "int64")


class _UnknownError(Exception):
    pass


@dataclass(frozen=True)
class _Linear:
    """`offset + rows * i + columns * j`."""

    offset: int
    rows: int = 0
    columns: int = 0

    def plus(self, other: "_Linear", times: int = 1) -> "_Linear":
        return _Linear(
            self.offset + times * other.offset, self.rows + times * other.rows, self.columns + times * other.columns
        )


@dataclass(frozen=True)
class Triangle:
    """`lower` where `j - i <= diagonal`, and else `upper`. Without a diagonal they are one number."""

    lower: Any
    upper: Any
    diagonal: int | None = None


_Value = _Linear | Triangle
_Index = Sequence[_Linear | None]
"""None along an axis that the value must not depend on."""


@lru_cache(16)
def _counts(x: Tensor) -> bool:
    return x.rank == 1 and x.dtype in _COUNTING_TYPES and np.array_equal(x.known_value, np.arange(x.size))  # type: ignore[arg-type]


@lru_cache(16)
def _halves(x: Tensor) -> tuple[Any, Any] | None:
    """The two values of a constant that has one on and below its diagonal, and the other above."""
    if x.rank < 2 or (values := x.known_value) is None:
        return None
    lower, upper = values.flat[0], values.flat[x.shape[-1] - 1]
    return (lower, upper) if np.all(values == np.where(np.tri(*x.shape[-2:], dtype=np.bool_), lower, upper)) else None


def _at_most_zero(value: _Linear, then: Any, otherwise: Any) -> Triangle:
    if (value.rows, value.columns) == (-1, 1):
        return Triangle(then, otherwise, -value.offset)
    if (value.rows, value.columns) == (1, -1):
        return Triangle(otherwise, then, value.offset - 1)
    raise _UnknownError


def _linear(value: _Value | None) -> _Linear:
    if isinstance(value, Triangle) and value.diagonal is None and isinstance(value.lower, int | np.integer):
        return _Linear(int(value.lower))
    if not isinstance(value, _Linear):
        raise _UnknownError
    return value


def _applied(node: Apply, operands: Sequence[_Value]) -> _Value:
    if len(triangles := [x for x in operands if isinstance(x, Triangle)]) == len(operands):
        diagonals = [x.diagonal for x in triangles if x.diagonal is not None]
        if not all(same(diagonal, diagonals[0]) for diagonal in diagonals):
            raise _UnknownError
        leaves = tuple(Input(index, operand.dtype) for index, operand in enumerate(node.operands))
        pairs = [np.array([x.lower, x.upper]) for x in triangles]
        lower, upper = evaluate(Apply(node.function, leaves, node.dtype), pairs)
        return Triangle(lower, upper, next(iter(diagonals), None))
    left, right = _linear(operands[0]), _linear(operands[-1])
    if (
        not -(2**30)
        < min(least(left.offset), least(right.offset))
        <= max(most(left.offset), most(right.offset))
        < 2**30
    ):
        raise _UnknownError
    if node.dtype in _COUNTING_TYPES and node.function in (CAST, "add", "sub"):
        return left if node.function == CAST else left.plus(right, 1 if node.function == "add" else -1)
    if node.function in ("less_equal", "greater"):
        return _at_most_zero(left.plus(right, -1), node.function != "greater", node.function == "greater")
    if node.function in ("greater_equal", "less"):
        return _at_most_zero(right.plus(left, -1), node.function != "less", node.function == "less")
    raise _UnknownError


class _Walk:
    def __init__(self, graph: Builder) -> None:
        self._graph, self._visits = graph, 0

    def element(self, x: Tensor, index: _Index) -> _Value:
        """The index may have more axes, or longer ones, as in broadcasting."""
        self._visits += 1
        if self._visits > _MAX_VISITS:
            raise _UnknownError
        index = [
            _Linear(0) if same(size, 1) else at for size, at in zip(x.shape, index[len(index) - x.rank :], strict=True)
        ]
        if x.is_constant:
            return self._of_constant(x, index)
        match node := self._graph.nodes.get(x):
            case Expand():
                return self.element(node.inputs[0], index)
            case Transpose():
                return self.element(node.inputs[0], [index[node.order.index(axis)] for axis in range(x.rank)])
            case Slice() if not is_symbolic(node.taken.step):
                at = index[node.axis]
                index[node.axis] = at and _Linear(node.taken.start).plus(at, node.taken.step)
                return self.element(node.inputs[0], index)
            case Reshape():
                return self._of_reshaped(node.inputs[0], x, index)
            case Concat():
                return self._of_joined(node, index)
            case Map():
                return self._of_map(node, index)
        raise _UnknownError

    def _of_reshaped(self, source: Tensor, x: Tensor, index: _Index) -> _Value:
        """Where only axes of size 1 come or go."""
        old, new = ([axis for axis, size in enumerate(y.shape) if not same(size, 1)] for y in (source, x))
        if len(old) != len(new) or not all(same(source.shape[a], x.shape[b]) for a, b in zip(old, new, strict=True)):
            raise _UnknownError
        return self.element(source, [index[new[old.index(a)]] if a in old else None for a in range(source.rank)])

    def _of_joined(self, node: Concat, index: list[_Linear | None]) -> _Value:
        """At one fixed place of the joined axis."""
        at = _linear(index[node.axis])
        for part in node.inputs if not at.rows and not at.columns else ():
            if at.offset < part.shape[node.axis]:
                return self.element(part, [*index[: node.axis], at, *index[node.axis + 1 :]])
            at = _Linear(at.offset - part.shape[node.axis])
        raise _UnknownError

    def _of_constant(self, x: Tensor, index: _Index) -> _Value:
        if x.size == 1 and x.known_value is not None:
            return Triangle(x.value.item(), x.value.item())
        if len(long := [at for size, at in zip(x.shape, index, strict=True) if size > 1]) == 1:
            if x.dtype in INTEGERS and _counts(self._graph.reshape(x, [x.size])):
                return _linear(long[0])
        elif x.size and (halves := _halves(x)):
            return _at_most_zero(_linear(index[-1]).plus(_linear(index[-2]), -1), *halves)
        raise _UnknownError

    def _of_map(self, node: Map, index: _Index) -> _Value:
        values: dict[Expression, _Value] = {}
        for part in nodes_of(root := cast(node.expression, node.dtype)):
            if isinstance(part, Apply):
                values[part] = _applied(part, [values[operand] for operand in part.operands])
            elif isinstance(part, Input):
                values[part] = self.element(node.inputs[part.index], index)
            else:
                value = vars(part)["value"]
                values[part] = _Linear(value) if isinstance(part, SizeValue) else Triangle(value, value)
        return values[root]


def triangle(graph: Builder, x: Tensor) -> Triangle | None:
    """None unless each matrix of the tensor is known to be that."""
    with suppress(_UnknownError):
        value = _Walk(graph).element(x, [*[None] * x.rank, _Linear(0, rows=1), _Linear(0, columns=1)])
        return value if isinstance(value, Triangle) else None
    return None


def first_of_run(graph: Builder, x: Tensor) -> int | None:
    """Its first element, if each later one is known to be greater by 1."""
    if x.is_constant:
        places = x.value.reshape(-1)
        return int(places[0]) if x.size and np.array_equal(places - places[0], np.arange(x.size)) else None
    if sum(not same(size, 1) for size in x.shape) <= 1:
        with suppress(_UnknownError):
            value = _linear(_Walk(graph).element(x, [_Linear(0, columns=1)] * x.rank))
            return value.offset if value.columns == 1 or same(x.size, 1) else None
    return None


def corner_of_box(graph: Builder, tuples: Tensor) -> list[int] | None:
    """The first of the index tuples along its last axis, if each is known to be that plus its own place."""
    *sides, count = tuples.shape
    corner = []
    with suppress(_UnknownError):
        for axis, side in enumerate(sides) if len(sides) == count else ():
            index = [_Linear(0, columns=1) if other == axis else None for other in range(count)]
            value = _linear(_Walk(graph).element(tuples, [*index, _Linear(axis)]))
            corner += [value.offset] * (value.columns == 1 or same(side, 1))
    return corner if corner and len(corner) == count else None
