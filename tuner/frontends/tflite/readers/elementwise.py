"""Arithmetic, comparison, logic, casts and activations."""

from collections.abc import Callable, Container, Mapping
from functools import partial, reduce
from typing import Any

import tflite  # type: ignore[import-untyped]

from tuner.frontends.spelling.arithmetic import divided, multiplied, raised
from tuner.frontends.tflite.file import names_of
from tuner.frontends.tflite.layout import elementwise
from tuner.frontends.tflite.reading import Operator, reads
from tuner.graph.builder import Builder
from tuner.graph.nodes.node import require
from tuner.graph.tensor import Tensor
from tuner.ops.core.dtypes import FLOATS

_SAME_NAME = (
    *("ADD", "SUB", "NEG", "ABS", "SIGN", "EXP", "LOG", "SIN", "COS", "SQRT", "SQUARE", "FLOOR", "CEIL", "ROUND"),
    *("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL", "RELU", "PRELU", "TANH", "HARD_SWISH"),
)
_FUNCTIONS: Mapping[str, tuple[str, *tuple[float, ...]]] = {
    **{kind: (kind.lower(),) for kind in _SAME_NAME},
    **{f"LOGICAL_{name.upper()}": (name,) for name in ("and", "or", "not")},
    "BITWISE_XOR": ("xor",),
    "MAXIMUM": ("max",),
    "MINIMUM": ("min",),
    "FLOOR_MOD": ("mod",),
    "LOGISTIC": ("sigmoid",),
    "SELECT_V2": ("where",),
    "ELU": ("elu", 1),
    "RELU6": ("clip", 0, 6),
    "RELU_0_TO_1": ("clip", 0, 1),
    "RELU_N1_TO_1": ("clip", -1, 1),
}
"""Each function, and the numbers that it takes after the inputs."""
_FUSED = names_of(tflite.ActivationFunctionType)


def _floor_divided(graph: Builder, x: Tensor, y: Tensor) -> Tensor:
    if x.dtype in FLOATS:
        return graph.apply("floor", graph.apply("div", x, y))
    return graph.apply("div", graph.apply("sub", x, graph.apply("mod", x, y)), y)


_SPELLED: Mapping[str, Callable[..., Tensor]] = {
    "MUL": multiplied,
    "DIV": divided,
    "POW": raised,
    "FLOOR_DIV": _floor_divided,
    "RSQRT": lambda graph, x: graph.apply("reciprocal", graph.apply("sqrt", x)),
    "SQUARED_DIFFERENCE": lambda graph, x, y: graph.apply("square", graph.apply("sub", x, y)),
    "ADD_N": lambda graph, *terms: reduce(partial(graph.apply, "add"), terms),
}


def _applied(graph: Builder, operands: list[Tensor], function: str, *numbers: float) -> Tensor:
    return elementwise(graph, lambda *moved: graph.apply(function, *moved, *numbers), *operands)


def fused_activation(node: Operator, known: Container[str] = ("RELU", "RELU6", "RELU_N1_TO_1")) -> tuple[Any, ...]:
    """A function, and its operands after the first."""
    name = _FUSED.get(code := node.get("FusedActivationFunction"), str(code))
    require(name == "NONE" or name in known, f"the fused activation {name} is not supported")
    return ("identity",) if name == "NONE" else _FUNCTIONS[name]


def activated(node: Operator, graph: Builder, x: Tensor) -> Tensor:
    function, *numbers = fused_activation(node)
    return x if function == "identity" else _applied(graph, [x], function, *numbers)


@reads(*_FUNCTIONS)
def _function(node: Operator, graph: Builder) -> Tensor:
    return activated(node, graph, _applied(graph, node.reals, *_FUNCTIONS[node.kind]))


@reads(*_SPELLED)
def _spelled(node: Operator, graph: Builder) -> Tensor:
    return activated(node, graph, elementwise(graph, partial(_SPELLED[node.kind], graph), *node.reals))


@reads("LEAKY_RELU")
def _leaky_relu(node: Operator, graph: Builder) -> Tensor:
    return _applied(graph, [node[0]], "prelu", node.get("Alpha"))


@reads("GELU")
def _gelu(node: Operator, graph: Builder) -> Tensor:
    return _applied(graph, [node[0]], "gelu_tanh" if node.get("Approximate") else "gelu")


@reads("SELECT")
def _select(node: Operator, graph: Builder) -> Tensor:
    """A condition with one axis picks along the first."""
    condition, x, y = node.reals
    return _applied(
        graph, [graph.along(condition, 0, x.rank) if condition.rank == 1 <= x.rank else condition, x, y], "where"
    )


@reads("CAST")
def _cast(node: Operator, graph: Builder) -> Tensor:
    return elementwise(graph, lambda x: graph.cast(x, node.out.dtype), node.raw(0))


@reads("QUANTIZE", "DEQUANTIZE")
def _real(node: Operator, graph: Builder) -> Tensor:
    require((x := node[0]).dtype in FLOATS, f"its {x.dtype} has no scale")
    return graph.cast(x, "float32")


@reads("DENSIFY")
def _dense(node: Operator, graph: Builder) -> Tensor:
    """Every constant is read as a dense one."""
    return node.raw(0)
