"""Making a graph node by node. What follows from constants is folded, and what is computed twice is shared."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from tuner.errors import InputError
from tuner.graph.folding import cast_weights, folded, rounding_loses
from tuner.graph.nodes.axes import Concat
from tuner.graph.nodes.elementwise import Map, Varying
from tuner.graph.nodes.node import Node, row_major
from tuner.graph.nodes.views import Expand, Reshape, Slice, Span, Transpose
from tuner.graph.size_arithmetic import computed_terms, depends_on_sizes, term_expression, terms_array
from tuner.graph.tensor import (
    NARROW_FLOATS,
    SMALL,
    Array,
    Shape,
    Tensor,
    as_shape,
    broadcast,
    capacity,
    constant,
    digest,
)
from tuner.ops.core.dtypes import FLOATS
from tuner.ops.core.tensor import TensorInfo
from tuner.ops.map.expression import Constant, Expression, Input, Number, apply, cast, inputs_of
from tuner.plan.sizes import at_example, is_symbolic, same

N = TypeVar("N", bound=Node)


def _is_number(x: Tensor) -> bool:
    return (x.is_constant or x.terms is not None) and x.size == 1


def _number(x: Tensor) -> Expression:
    if x.terms is not None:
        return term_expression(x.terms.item(), x.dtype)
    return (Varying if x.varies else Constant)(x.exact.item(), x.dtype)


class Builder:
    def __init__(self) -> None:
        self.inputs: dict[str, Tensor] = {}
        self.nodes: dict[Tensor, Node] = {}
        """By their results, each after its inputs."""
        self.name = ""
        """For the nodes that are added without one."""

    def input(self, name: str, view: TensorInfo) -> Tensor:
        tensor = self.inputs[name] = Tensor(digest("input", name), view.shape, view.dtype)
        return tensor

    def add(self, node: Node) -> Tensor:
        shape, dtype = node.result()
        tensor = Tensor(digest(node), as_shape(shape), dtype)
        if not all(tensor.shape):
            return replace(constant(np.empty(at_example(tensor.shape), dtype)), shape=tensor.shape)
        if node.folds and all(x.is_constant for x in node.inputs) and not tensor.is_symbolic:
            return folded(node, tensor)
        if (terms := computed_terms(node, tensor)) is not None:
            return self.with_terms(terms, dtype)
        if not isinstance(node, Map) and any(map(rounding_loses, node.inputs)):  # a map reads exact values anyway
            inputs = tuple(self.cast(x, "float32") if x.dtype in NARROW_FLOATS else x for x in node.inputs)
            return self.cast(self.add(replace(node, inputs=inputs)), dtype)
        self.nodes.setdefault(tensor, node if node.name else replace(node, name=self.name))
        return tensor

    def with_terms(self, terms: Array, dtype: str) -> Tensor:
        """A small tensor whose elements are numbers or follow from symbolic sizes."""
        if not any(map(depends_on_sizes, terms.flat)):
            return replace(constant(terms.tolist(), dtype), varies=True)
        expression, *others = (term_expression(term, dtype) for term in terms.flat)
        for place, other in enumerate(others, 1):
            expression = apply("where", apply("equal", Input(0, "int64"), place), other, expression)
        places = (constant(np.arange(terms.size).reshape(terms.shape), "int64"),) if others else ()
        node = Map(places, expression, terms.shape, dtype, name=self.name)
        self.nodes.setdefault(tensor := Tensor(digest(node), terms.shape, dtype, terms=terms), node)
        return tensor

    def sizes(self, sizes: int | Sequence[int]) -> Tensor:
        """As a tensor of int64, which is a constant unless one is symbolic."""
        terms, shape = (sizes, [len(sizes)]) if isinstance(sizes, Sequence) else ([sizes], [])
        if not any(map(is_symbolic, terms := as_shape(terms))):
            return constant(np.reshape(terms, shape), "int64")
        return self.with_terms(terms_array(terms, shape), "int64")

    def positions(self, count: int) -> Tensor:
        """0, 1, 2 and so on."""
        whole = constant(np.arange(capacity(count) if is_symbolic(count) else count), "int64")
        return self.slice(whole, 0, Span(0, count))

    def made_by(self, kind: type[N] | tuple[type[N], ...], tensor: object) -> N | None:
        """The node that computes the tensor, if it is of that kind."""
        node = self.nodes.get(tensor) if isinstance(tensor, Tensor) else None
        return node if isinstance(node, kind) else None

    def reshape(self, x: Tensor, shape: Iterable[int]) -> Tensor:
        earlier, shape = self.made_by(Reshape, x), as_shape(shape)
        x = earlier.inputs[0] if earlier else x
        is_same = len(shape) == x.rank and all(map(same, shape, x.shape))
        return x if is_same else self.add(Reshape((x,), shape))

    def with_rank(self, x: Tensor, rank: int) -> Tensor:
        """With leading axes of size 1."""
        return self.reshape(x, (1,) * (rank - x.rank) + x.shape)

    def along(self, x: Tensor, axis: int, rank: int) -> Tensor:
        """Its elements along one axis of so many."""
        return self.reshape(x, (x.size if other == axis else 1 for other in range(rank)))

    def broadcast_reshape(self, x: Tensor, old: Shape, new: Shape) -> Tensor | None:
        """What broadcasts to the new shape as x does to the old, if x only has to be reshaped for that."""
        spread = TensorInfo(x.shape).broadcast_to(old).reshaped(new)
        if spread is None:
            return None
        return self.reshape(x, (size if stride else 1 for size, stride in zip(new, spread.strides, strict=True)))

    def transpose(self, x: Tensor, order: Iterable[int]) -> Tensor:
        node = Transpose((x,), tuple(order))
        node.result()
        if earlier := self.made_by(Transpose, x):
            node = Transpose(earlier.inputs, tuple(earlier.order[axis] for axis in node.order))
        return node.inputs[0] if node.order == row_major(x.rank) else self.add(node)

    def transposed(self, x: Tensor) -> Tensor:
        """With the last two axes exchanged."""
        return self.transpose(x, (*range(x.rank - 2), x.rank - 1, x.rank - 2))

    def slice(self, x: Tensor, axis: int, taken: Span) -> Tensor:
        is_whole = same(taken.start, 0) and same(taken.count, x.shape[axis])
        return x if is_whole else self.add(Slice((x,), axis, taken))

    def expand(self, x: Tensor, shape: Iterable[int]) -> Tensor:
        node = Expand((x,), as_shape(shape))
        return x if node.result()[0] == x.shape else self.add(node)

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        filled = [part for part in parts if part.size] or parts
        first, *others = ((x.rank, x.shape[:axis], x.shape[axis + 1 :]) for x in filled)
        if any(other != first for other in others):
            shapes = " and ".join(dict.fromkeys(str(x.shape) for x in filled))
            raise InputError(f"tensors of the shapes {shapes} cannot be joined along axis {axis}")
        return filled[0] if len(filled) == 1 else self.add(Concat(tuple(filled), axis))

    def map(self, function: Callable[..., Expression], *operands: Tensor, dtype: str | None = None) -> Tensor:
        """`function` gets an expression for each operand. A constant of one element becomes a number in the kernel."""
        shape = broadcast(*(operand.shape for operand in operands))
        if (unspread := tuple(map(self._unspread, operands))) != operands:
            return self.expand(self.map(function, *unspread, dtype=dtype), shape)
        inputs = list(dict.fromkeys(operand for operand in operands if not _is_number(operand)))
        leaves = (Input(inputs.index(x), x.dtype) if x in inputs else _number(x) for x in operands)
        expression = function(*leaves)
        dtype = dtype or expression.dtype
        if isinstance(expression, Input) and expression.dtype == dtype:
            return self.expand(inputs[expression.index], shape)
        used = [inputs[leaf.index] for leaf in inputs_of(expression)]
        if used != inputs:
            unused = {tensor: constant(0, tensor.dtype) for tensor in inputs if tensor not in used}
            return self.expand(
                self.map(function, *(unused.get(operand, operand) for operand in operands), dtype=dtype), shape
            )
        return self.add(Map(tuple(inputs), expression, shape, dtype))

    def _unspread(self, x: Tensor) -> Tensor:
        """The number that fills it, where its symbolic shape alone keeps it from being a constant."""
        spread = self.made_by(Expand, x)
        return self.reshape(spread.inputs[0], ()) if spread and _is_number(spread.inputs[0]) else x

    def apply(self, function: str, *operands: Tensor | Number) -> Tensor:
        operands = tuple(self.sizes(x) if is_symbolic(x) else x for x in operands)  # type: ignore[arg-type]

        def expression(*leaves: Expression) -> Expression:
            left = iter(leaves)
            return apply(function, *(next(left) if isinstance(operand, Tensor) else operand for operand in operands))

        return self.map(expression, *(operand for operand in operands if isinstance(operand, Tensor)))

    def cast(self, x: Tensor, dtype: str) -> Tensor:
        if x.dtype == dtype:
            return x
        if x.is_constant and x.size > SMALL and dtype in FLOATS:
            return cast_weights(x, dtype)
        return self.map(lambda value: cast(value, dtype), x)
