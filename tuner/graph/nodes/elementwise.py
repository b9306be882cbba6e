"""The element-wise node, and the activations that its expression may spell."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from tuner.graph.nodes.node import Operation, Views
from tuner.graph.tensor import Array, Shape, Tensor, constant
from tuner.ops.core.activations import ACTIVATIONS, Activation, as_activation
from tuner.ops.core.dtypes import FLOATS
from tuner.ops.core.problem import Call
from tuner.ops.elementwise.problem import Activate, Floor
from tuner.ops.map.expression import (
    CAST,
    Apply,
    Constant,
    Expression,
    Given,
    Input,
    Number,
    apply,
    cast,
    evaluate,
    nodes_of,
)
from tuner.ops.map.problem import map_call
from tuner.ops.map.text import MAX_INPUTS


class Varying(Constant):
    """A number that differs between a model's plans. Passes see it as any other, but a kernel reads it from memory."""


@dataclass(frozen=True, eq=False)
class SizeValue(Expression):
    """A symbolic size, which a kernel takes as an argument."""

    value: int
    dtype: str = "int64"

    def _identity(self) -> tuple[object, ...]:
        return (self.value,)


def swish(x: Expression, slope: Number) -> Expression:
    return apply("mul", x, apply("sigmoid", apply("mul", x, slope)))


def activated(x: Expression, activation: Activation) -> Expression:
    known = ACTIVATIONS[activation.function]
    if known.plain and activation == Activation(activation.function):
        return apply(known.plain, x)
    return x if known.function == "identity" else apply(known.function, x, *known.arguments(activation.a, activation.b))


def literals(expression: Expression) -> list[Number]:
    return [part.value for part in nodes_of(expression) if isinstance(part, Constant)]


def substituted(
    expression: Expression,
    inputs: Sequence[Expression],
    numbers: Mapping[Expression, Expression] | None = None,
    half: str = "float16",
) -> Expression:
    """With these expressions in the place of its inputs, and of some of its numbers. Casts to float16 go to `half`."""
    new: dict[Expression, Expression] = {}
    for node in nodes_of(expression):
        if isinstance(node, Apply):
            operands = [new[operand] for operand in node.operands]
            dtype = half if node.dtype == "float16" else node.dtype
            new[node] = cast(operands[0], dtype) if node.function == CAST else apply(node.function, *operands)
        else:
            new[node] = inputs[node.index] if isinstance(node, Input) else (numbers or {}).get(node, node)
    return new[expression]


@dataclass(frozen=True)
class Map(Operation):
    """`expression` of the inputs, which broadcast to `shape`, cast to `dtype`."""

    expression: Expression
    shape: Shape
    dtype: str

    @property
    def folds(self) -> bool:  # type: ignore[override]
        return not self.sizes

    @cached_property
    def sizes(self) -> list[SizeValue]:
        return [node for node in nodes_of(self.expression) if isinstance(node, SizeValue)]

    def __repr__(self) -> str:
        return f"Map{self.inputs, self.expression.digest, self.shape, self.dtype}"

    @cached_property
    def varying(self) -> list[Varying]:
        """As many as the kernel has inputs left for."""
        numbers = [node for node in nodes_of(self.expression) if isinstance(node, Varying)]
        return numbers[: max(0, MAX_INPUTS - len(self.inputs))]

    @property
    def operands(self) -> dict[str, Tensor]:
        """The inputs, of which folded constants are not rounded, and then the varying numbers."""
        numbers = (constant(x.value, "float32" if x.dtype in FLOATS else x.dtype) for x in self.varying)
        return {f"x{index}": tensor.widened for index, tensor in enumerate((*self.inputs, *numbers))}

    @property
    def is_cast(self) -> bool:
        return isinstance(self.expression, Apply) and self.expression.function == CAST

    @cached_property
    def function(self) -> str:
        """Empty unless the expression is one function of inputs and numbers, with no cast after it."""
        root = self.expression
        flat = isinstance(root, Apply) and all(isinstance(operand, Input | Constant) for operand in root.operands)
        return root.function if flat and isinstance(root, Apply) and root.dtype == self.dtype else ""

    @cached_property
    def arguments(self) -> list[Any]:
        """Of `function`: tensors and numbers."""
        operands = self.expression.operands if isinstance(self.expression, Apply) else ()
        return [
            self.inputs[operand.index] if isinstance(operand, Input) else vars(operand)["value"] for operand in operands
        ]

    @cached_property
    def activation(self) -> Activation | None:
        """The one that it computes of its only input."""
        if [(tensor.shape, tensor.dtype) for tensor in self.inputs] != [
            (self.shape, self.dtype)
        ] or self.dtype not in FLOATS:
            return None
        numbers = literals(self.expression)
        if np.isnan(numbers).any():
            return None
        if self.function and not any(isinstance(argument, Tensor) for argument in self.arguments[1:]):
            return as_activation(self.function, self.arguments[1:])
        is_swish = numbers and self.expression == swish(Input(0, self.dtype), numbers[0])
        return Activation("swish", numbers[0]) if is_swish else None

    def result(self) -> tuple[Shape, str]:
        return self.shape, self.dtype

    def evaluate(self, *arrays: Array) -> Array:
        return np.broadcast_to(evaluate(cast(self.expression, self.dtype), arrays), self.shape)

    def call(self, views: Views) -> Call[Any]:
        out = views["out"]
        if (self.activation or self.function == "floor") and views["x0"].is_dense and out.is_dense:
            sizes = (out.size, self.dtype)
            problem = Activate(*sizes, self.activation.function) if self.activation else Floor(*sizes)
            values = {"a": self.activation.a, "b": self.activation.b} if self.activation else {}
            return Call(problem, {"x": views["x0"], "out": out}, values=values)
        return self.formula_call(views)

    def formula_call(self, views: Views, half: str = "float16") -> Call[Any]:
        """Of the general operator. Casts to float16 go to `half`."""
        operands = [views[role] for role in self.operands]
        leaves = [Input(index, view.dtype) for index, view in enumerate(operands)]
        numbers = dict[Expression, Expression](zip(self.varying, leaves[len(self.inputs) :], strict=True))
        given = {size: Given(f"size{index}", size.dtype) for index, size in enumerate(self.sizes)}
        call = map_call(
            substituted(self.expression, leaves, numbers | dict[Expression, Expression](given.items()), half),
            operands,
            views["out"],
        )
        return replace(call, values={leaf.name: size.value for size, leaf in given.items()})
