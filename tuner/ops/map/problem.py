"""The problem of an element-wise expression, and its calls on views of any rank."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Annotated, Any, Self

import numpy as np

from tuner.errors import InputError
from tuner.ops.core.epilogue import PLAIN, Epilogue
from tuner.ops.core.fields import ElementType, Size, Text
from tuner.ops.core.map_launch import map_axes
from tuner.ops.core.problem import Call, Case, Expected, Problem
from tuner.ops.core.tensor import TensorInfo
from tuner.ops.core.traversal import Axis, as_bits
from tuner.ops.map.cases import non_finite_inputs, random_input, stable_expectation
from tuner.ops.map.expression import GIVEN_DEFAULT, TYPES, Expression, Given, Input, cast, inputs_of, nodes_of
from tuner.ops.map.text import Formula, parse
from tuner.ops.views.axes import broadcast
from tuner.plan.plan import Value
from tuner.plan.sizes import maximum, same


@lru_cache(1024)
def _usual_text(expression: str, dtype: str) -> str:
    return parse(expression, dtype).text(dtype)


@dataclass(frozen=True)
class Map(Problem):
    """`out = expression(x0, x1, ...)` over [rows, cols], cast to `dtype`."""

    rows: Annotated[int, Size()]
    cols: Annotated[int, Size()]
    expression: Annotated[str, Text(help="Of x0, x1 and so on, such as 'x1: float16[cols] -> relu(x0 + x1)'.")]
    dtype: Annotated[str, ElementType(TYPES)] = "float32"

    op = "map"
    tests_repeats = True

    def __post_init__(self) -> None:
        self._check_fields()
        self._settle(expression=_usual_text(self.expression, self.dtype))
        super().__post_init__()

    def __str__(self) -> str:
        return f"map {self.rows}x{self.cols} {self.dtype} {self.expression}"

    @property
    def result(self) -> Expression:
        return cast(parse(self.expression, self.dtype).expression, self.dtype)

    @property
    def values(self) -> list[Value]:
        return [Value(node.dtype, node.name) for node in nodes_of(self.result) if isinstance(node, Given)]

    def default_values(self, epilogue: Epilogue = PLAIN) -> Mapping[str, int | float]:
        return {value.name: GIVEN_DEFAULT for value in self.values}

    @property
    def layouts(self) -> dict[int, str]:
        return dict(parse(self.expression, self.dtype).layouts)

    @property
    def transposes(self) -> bool:
        return "transposed" in self.layouts.values()

    @property
    def widest_item(self) -> int:
        """In bytes, of the tensors that have an element for each of the result's."""
        return max(tensor.itemsize for tensor in self.tensors().values() if tensor.size == self.rows * self.cols)

    @property
    def category(self) -> Hashable:
        return self.op, self.widest_item, self.transposes

    def tensors(self) -> dict[str, TensorInfo]:
        shape, layouts = (self.rows, self.cols), self.layouts
        shapes = {"cols": (1, self.cols), "rows": (self.rows, 1), "1": (1, 1), "transposed": shape[::-1]}
        tensors = {}
        for leaf in inputs_of(self.result):
            layout = layouts.get(leaf.index, "")
            stored = TensorInfo(shapes.get(layout, shape), leaf.dtype)
            tensors[leaf.name] = stored.transposed() if layout == "transposed" else stored
        return tensors | {"out": TensorInfo(shape, self.dtype)}

    def cases(self, rng: np.random.Generator) -> list[Case]:
        turned = {f"x{index}" for index, layout in self.layouts.items() if layout == "transposed"}
        return [
            replace(case, inputs={name: array.T if name in turned else array for name, array in case.inputs.items()})
            for case in self.call_cases(self.dense_call(), rng)
        ]

    def call_cases(self, call: Call[Self], rng: np.random.Generator) -> list[Case]:
        nodes = inputs_of(self.result)
        arrays = {node.index: random_input(rng, call[node.name].stored.shape or (1,), node.dtype) for node in nodes}
        expected = stable_expectation(self.result, arrays, call["out"].shape or (1,), rng)

        def case(given: Mapping[int, Any], wanted: Expected, *, winners_only: bool = False) -> Case:
            inputs = {f"x{index}": array for index, array in given.items()}
            return Case(inputs, {"out": wanted}, self.default_values(), winners_only=winners_only)

        extreme = non_finite_inputs(self.result, arrays, expected)
        return [case(arrays, expected), *([case(*extreme, winners_only=True)] if extreme else [])]


def _layout(name: str, axes: Sequence[Axis], turned: Sequence[str]) -> str | None:
    """The one that is most like the input's view."""
    moves = [not same(axis.strides[name], 0) or same(axis.size, 1) for axis in axes]
    if name in turned:
        return "transposed"
    if not moves[0]:
        return "rows" if any(moves) else "1"
    return None if all(moves[:2]) else "cols"


def map_call(expression: Expression, inputs: Sequence[TensorInfo], out: TensorInfo) -> Call[Map]:
    """The inputs broadcast to the shape of `out`, and the result is cast to its dtype."""
    if isinstance(expression, Input) and expression.index == 0 and inputs and inputs[0].dtype == out.dtype:
        return copy_call(inputs[0], out)
    return _call(expression, inputs, out)


def copy_call(x: TensorInfo, out: TensorInfo) -> Call[Map]:
    """Copies the bits of any view into any other."""
    if x.dtype != out.dtype:
        raise InputError(f"a copy cannot turn {x.dtype} into {out.dtype}")
    return _call(Input(0, as_bits(x).dtype), [as_bits(x)], as_bits(out))


def _call(expression: Expression, inputs: Sequence[TensorInfo], out: TensorInfo) -> Call[Map]:
    nodes = inputs_of(expression)
    for node in nodes:
        if node.index >= len(inputs) or inputs[node.index].dtype != node.dtype:
            raise InputError(f"the expression needs an input {node.name} of {node.dtype}")
    views = {node.name: broadcast(node.name, inputs[node.index], out.shape) for node in nodes} | {"out": out}
    axes, turned = map_axes(views)
    layouts = tuple((node.index, layout) for node in nodes if (layout := _layout(node.name, axes, turned)))
    text = Formula(expression, layouts).text(out.dtype)
    return Call(Map(out.size // maximum(1, axes[0].size), axes[0].size, text, out.dtype), views)
