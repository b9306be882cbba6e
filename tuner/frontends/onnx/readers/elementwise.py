"""Arithmetic, comparison, logic, casts and activations."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce

from tuner.frontends.onnx.files import dtype_of
from tuner.frontends.onnx.reading import RUNTIME, OnnxNode, read_as, reads
from tuner.frontends.spelling.arithmetic import divided, multiplied, raised
from tuner.graph.builder import Builder
from tuner.graph.nodes.elementwise import swish
from tuner.graph.nodes.node import require
from tuner.graph.tensor import Tensor
from tuner.ops.map.expression import Expression, apply

_SAME_NAME = (
    *("Add", "Sub", "Equal", "Less", "Greater", "And", "Or", "Xor", "Not", "Where", "PRelu", "Neg", "Abs", "Sign"),
    *("Relu", "Reciprocal", "Sqrt", "Exp", "Log", "Erf", "Floor", "Ceil", "Round", "Sigmoid", "Softplus", "Softsign"),
    *("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh", "Mish", "IsNaN"),
    *("Expm1", "Log1p"),
)
_FUNCTIONS = {
    **{op: op.lower() for op in _SAME_NAME},
    **{f"Bitwise{op}": op.lower() for op in ("And", "Or", "Xor", "Not")},
    "LessOrEqual": "less_equal",
    "GreaterOrEqual": "greater_equal",
    "HardSwish": "hard_swish",
}
_SELU_DEFAULTS = {"alpha": 1.67326319217681884765625, "gamma": 1.05070102214813232421875}


def _shrink(x: Expression, bias: float, limit: float) -> Expression:
    above = apply("where", apply("greater", x, limit), apply("sub", x, bias), 0)
    return apply("where", apply("less", x, -limit), apply("add", x, bias), above)


_WITH_ATTRIBUTES: Mapping[str, tuple[Callable[..., Expression], Mapping[str, float]]] = {
    "LeakyRelu": (partial(apply, "prelu"), {"alpha": 0.01}),
    "Elu": (partial(apply, "elu"), {"alpha": 1.0}),
    "HardSigmoid": (partial(apply, "hard_sigmoid"), {"alpha": 0.2, "beta": 0.5}),
    "Selu": (lambda x, alpha, gamma: apply("mul", apply("elu", x, alpha), gamma), _SELU_DEFAULTS),
    "Celu": (lambda x, alpha: apply("mul", apply("elu", apply("div", x, alpha), 1.0), alpha), {"alpha": 1.0}),
    "ThresholdedRelu": (lambda x, alpha: apply("where", apply("greater", x, alpha), x, 0), {"alpha": 1.0}),
    "Shrink": (_shrink, {"bias": 0.0, "lambd": 0.5}),
    "Swish": (swish, {"alpha": 1.0}),
    RUNTIME + "QuickGelu": (swish, {"alpha": 1.702}),
}
"""Each function, and the defaults of the attributes that it takes after x."""


def _operands(node: OnnxNode, graph: Builder) -> Sequence[Tensor]:
    """Before opset 7, the second could start at an axis of the first, and PRelu's slopes lay along the channels."""
    if node.opset >= 7 or len(node.inputs) != 2:
        return node.inputs
    x, y = node.inputs
    usual = 1 if node.op == "PRelu" and y.rank == 1 < x.rank else x.rank - y.rank
    after = x.rank - y.rank - node.get("axis", usual)
    require(after >= 0, f"a tensor of shape {y.shape} does not broadcast to {x.shape} from that axis")
    return x, graph.reshape(y, y.shape + (1,) * after)


@reads(*_FUNCTIONS)
def _function(node: OnnxNode, graph: Builder) -> Tensor:
    return graph.apply(_FUNCTIONS[node.op], *_operands(node, graph))


@reads(*_WITH_ATTRIBUTES)
def _with_attributes(node: OnnxNode, graph: Builder) -> Tensor:
    function, defaults = _WITH_ATTRIBUTES[node.op]
    return graph.map(lambda x: function(x, *map(node.get, defaults, defaults.values())), node[0])


@reads("Mul", "Div", "Pow")
def _with_one_spelling(node: OnnxNode, graph: Builder) -> Tensor:
    return {"Mul": multiplied, "Div": divided, "Pow": raised}[node.op](graph, *_operands(node, graph))


@reads("Min", "Max", "Sum", "Mean")
def _variadic(node: OnnxNode, graph: Builder) -> Tensor:
    total = reduce(partial(graph.apply, {"Min": "min", "Max": "max"}.get(node.op, "add")), node.inputs)
    return graph.apply("div", total, len(node.inputs)) if node.op == "Mean" else total


@reads("Mod")
def _remainder(node: OnnxNode, graph: Builder) -> Tensor:
    return graph.apply("fmod" if node.get("fmod") else "mod", *node.inputs)


@reads("BitShift")
def _shift(node: OnnxNode, graph: Builder) -> Tensor:
    return graph.apply(f"shift_{node.choice('direction', 'LEFT', 'RIGHT').lower()}", *node.inputs)


@reads("IsInf")
def _infinite(node: OnnxNode, graph: Builder) -> Tensor:
    signs = [sign for sign, word in ((1, "positive"), (-1, "negative")) if node.get(f"detect_{word}", 1)]
    if len(signs) == 2:
        return graph.apply("isinf", node[0])
    return graph.apply("equal", node[0], float("inf") * sum(signs))  # with neither that is NaN, which equals nothing


@reads("Clip")
def _clip(node: OnnxNode, graph: Builder) -> Tensor:
    x, low, high = node[0], node[1] or node.get("min"), node[2] or node.get("max")
    if low is not None and high is not None:
        return graph.apply("clip", x, low, high)
    if low is not None:
        return graph.apply("max", x, low)
    return x if high is None else graph.apply("min", x, high)


@reads("Gelu", RUNTIME + "Gelu", RUNTIME + "BiasGelu", RUNTIME + "FastGelu")
def _gelu(node: OnnxNode, graph: Builder) -> Tensor:
    approximate = node.choice("approximate", "none", "tanh") == "tanh" or node.op.endswith("FastGelu")
    x = graph.apply("add", node[0], node[1]) if node[1] else node[0]
    return graph.apply("gelu_tanh" if approximate else "gelu", x)


@reads("GeGLU", "SwiGLU")
def _gated(node: OnnxNode, graph: Builder) -> Tensor:
    return graph.apply("mul", read_as("Gelu" if node.op == "GeGLU" else "Swish", node, graph, node[0]), node[1])


@reads("Cast", "CastLike")
def _cast(node: OnnxNode, graph: Builder) -> Tensor:
    return graph.cast(node[0], node[1].dtype if node.op == "CastLike" else dtype_of(node.get("to")))
