"""An expression as OpenCL C, for `map.cl`. Floats are computed as whole vectors, and the rest lane by lane."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tuner.device.capabilities import Capabilities
from tuner.ops.core.dtypes import BITS
from tuner.ops.core.map_launch import MapCode
from tuner.ops.core.problem import Call
from tuner.ops.core.traversal import function_headers, type_name
from tuner.ops.map.expression import CAST, Apply, Constant, Expression, Given, Input, nodes_of
from tuner.ops.views.status import status_args
from tuner.plan.dtypes import DTYPES, DType
from tuner.plan.plan import Value

QUANTIZE = "quantize"
"""Of a float in steps and a zero point, as an epilogue does it. It ends a quantized activation."""
_BUILT_IN = ("sqrt", "rsqrt", "expm1", "log", "log1p", "floor", "ceil", "sinh", "cosh")
_PERIODIC = ("sin", "cos", "tan")
_INVERSES = ("asin", "acos", "atan", "asinh", "acosh", "atanh")
_OF_MAP_CL = ("sigmoid", "softplus", "gelu", "gelu_tanh")
_VECTORS: Mapping[str, str] = {
    **{name: f"BUILT_IN({name}, {{0}})" for name in (*_BUILT_IN, *_INVERSES)},
    **{name: f"{name}({{0}})" for name in _OF_MAP_CL},
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "quotient({0}, {1})",
    "mod": "floored_remainder({0}, {1})",
    "fmod": "BUILT_IN2(fmod, {0}, {1})",
    "pow": "BUILT_IN2(pow, {0}, {1})",
    "square": "{0} * {0}",
    "prelu": "{0} < 0.0f ? {0} * {1} : {0}",
    "min": "smaller({0}, {1})",
    "max": "larger({0}, {1})",
    "clip": "smaller(larger({0}, {1}), {2})",
    "relu": "{0} < 0.0f ? (floats)(0.0f) : {0}",
    "neg": "-{0}",
    "abs": "magnitude({0})",
    "sign": "{0} > 0.0f ? (floats)(1.0f) : {0} < 0.0f ? (floats)(-1.0f) : {0}",
    "round": "BUILT_IN(rint, {0})",
    "reciprocal": "quotient((floats)(1.0f), {0})",
    "exp": "exponential({0})",
    "erf": "error_function({0})",
    "tanh": "hyperbolic_tangent({0})",
    "silu": "{0} * sigmoid({0})",
    "swish": "{0} * sigmoid({1} * {0})",
    "linear": "{1} * {0} + {2}",
    "scaled_tanh": "{1} * hyperbolic_tangent({2} * {0})",
    "identity": "{0}",
    "softsign": "{0} / (1.0f + magnitude({0}))",
    "mish": "{0} * hyperbolic_tangent(softplus({0}))",
    "hard_swish": "{0} * within_unit({0} * (1.0f / 6) + 0.5f)",
    "hard_sigmoid": "within_unit({0} * {1} + {2})",
    "elu": "{0} < 0.0f ? {1} * BUILT_IN(expm1, {0}) : {0}",
}
_POWERS = {1: "{0}", 2: "{0} * {0}", 3: "{0} * {0} * {0}", 4: "({0} * {0}) * ({0} * {0})", -1: _VECTORS["reciprocal"]}

_OPERATORS = {"equal": "==", "not_equal": "!=", "less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">="}
_OPERATORS |= {"and": "&", "or": "|", "xor": "^"}
# Integers wrap around, which C defines only for the unsigned type `wide`.
_LANES: Mapping[str, str] = {
    **{name: f"{{0}} {operator} {{1}}" for name, operator in _OPERATORS.items()},
    "add": "({wide}){0} + ({wide}){1}",
    "sub": "({wide}){0} - ({wide}){1}",
    "mul": "({wide}){0} * ({wide}){1}",
    "div": "{1} == 0 ? 0 : {signed} && {1} == -1 ? -({wide}){0} : {0} / {1}",
    "mod": "{signed} ? floored_modulo({0}, {1}) : {1} == 0 ? 0 : {0} % {1}",
    "fmod": "{1} == 0 || ({signed} && {1} == -1) ? 0 : {0} % {1}",
    "square": "({wide}){0} * ({wide}){0}",
    "prelu": "{0} < 0 ? ({wide}){0} * ({wide}){1} : {0}",
    "min": "MIN({0}, {1})",
    "max": "MAX({0}, {1})",
    "clip": "MIN(MAX({0}, {1}), {2})",
    "relu": "MAX({0}, 0)",
    "neg": "-({wide}){0}",
    "abs": "{0} < 0 ? -({wide}){0} : {0}",
    "sign": "({0} > 0) - ({0} < 0)",
    "isnan": "{0} != {0}",
    "isinf": "fabs({0}) == INFINITY",
    "not": "~{0}",
    "shift_left": "({wide}){1} < {bits} ? ({wide}){0} << {1} : 0",
    "shift_right": "({wide}){1} < {bits} ? {0} >> {1} : -({0} < 0)",
    "where": "{0} ? {1} : {2}",
    QUANTIZE: "quantize({0}, {1})",
}
_NARROW = ("uint8", "int8", "uint16", "int16", "int32")
_ROUNDINGS = {"float16": "rounded_to_half", "bfloat16": "rounded_to_bfloat"}


def _literal(constant: Constant) -> str:
    value = constant.value
    if not isinstance(value, float):
        return f"({DTYPES[constant.dtype].opencl}){int(value) % 2**64:#x}ul"
    return f"{value!r}f" if math.isfinite(value) else repr(value).replace("inf", "INFINITY").replace("nan", "NAN")


def _cast(source: DType, target: DType) -> str:
    if target.kind == "bool":
        return "{0} != 0"
    return (
        f"{{0}} == {{0}} ? convert_{target.opencl}_sat({{0}}) : 0" if source.is_float and target.is_integer else "{0}"
    )


def _power(base: DType, exponent: DType) -> str:
    if base.is_float:
        return "pow({0}, (float){1})"
    if not exponent.is_float:
        return "integer_power({0}, {1}, {1} < 0)"
    real = f"({base.opencl})({_cast(exponent, base).format('pow((float){0}, {1})')})"
    return (
        f"{{1}} == (float)convert_long_sat({{1}}) ? integer_power({{0}}, convert_long_sat({{1}}), {{1}} < 0) : {real}"
    )


def _by_lanes(name: str, node: Expression, lane: str, operands: Sequence[tuple[str, Expression]]) -> str:
    """Sets the vector `name` of `node` to `lane`, a format of one element of each operand."""
    arrays = {vector: type_name(DTYPES[operand.dtype]) for vector, operand in operands}
    split = "".join(f"DECLARE_PARTS({kind}_part, {vector}_in, {vector}); " for vector, kind in arrays.items())
    kind, value = type_name(DTYPES[node.dtype]), lane.format(*(f"{vector}_in[j]" for vector, _ in operands))
    made = f"{kind}_part made[WIDTH]; EACH(j, WIDTH) made[j] = {value};"
    return f"{{ {split}{made} {name} = JOINED({kind}_vector, made); }}"


def _as_whole(node: Apply) -> str | None:
    """With `vector_functions.h`, for what a CPU's compiler makes slow code of lane by lane."""
    if not DTYPES[node.operands[0].dtype].is_float:
        return None
    if node.function == CAST and node.dtype in _NARROW:
        limits = np.iinfo(node.dtype)
        return f"CONVERTED(VECTOR({DTYPES[node.dtype].opencl}), saturated({{0}}, {limits.min}, {limits.max}))"
    if node.function != CAST and node.dtype == "bool":
        return f"truths({_LANES[node.function].replace('fabs', 'magnitude')})"
    return None


def _computed(node: Apply, name: str, operands: list[str]) -> str:
    if node.function in _PERIODIC:
        return f"PERIODIC({node.function}, {name}, {operands[0]})"
    dtype, first, last = (DTYPES[operand.dtype] for operand in (node, node.operands[0], node.operands[-1]))
    vectors = _VECTORS.get(node.function) if dtype.is_float and last.is_float else None
    if node.function == "pow" and dtype.is_float and isinstance(exponent := node.operands[1], Constant):
        vectors = _POWERS.get(exponent.value, vectors)  # type: ignore[arg-type]
    if vectors:
        return f"{name} = {vectors.format(*operands)};"

    if node.function == CAST:
        lane = _cast(first, dtype)
    elif node.function == "pow":
        lane = _power(first, last)
    else:
        lane = "!{0}" if node.function == "not" and dtype.kind == "bool" else _LANES[node.function]
    facts = {"wide": DTYPES[BITS[max(4, first.block_bytes)]].opencl, "bits": first.bits}
    lane = lane.format("{0}", "{1}", "{2}", signed=int(first.kind == "signed"), **facts)
    return _by_lanes(name, node, lane, [*zip(operands, node.operands, strict=True)])


def map_code(expression: Expression, call: Call[Any], device: Capabilities, values: Sequence[Value] = ()) -> MapCode:
    """`values` has those that the expression's `Given` nodes name."""
    watched = call.watched
    names: dict[Expression, str] = {}
    lines = []
    for node in nodes_of(expression):
        name = names[node] = f"v{len(names)}"
        line = f"{type_name(DTYPES[node.dtype])}_vector {name}; "
        if isinstance(node, Input):
            line += f"{name} = INPUT({node.name});"
            line += _by_lanes(name, node, "{0} != 0", [(name, node)]) * (node.dtype == "bool")
            line += f" REPORT_IF_ANY(NOT_FINITE({name}))" * (node.name in watched)
        elif isinstance(node, Constant):
            line += f"{name} = {_literal(node)};"
        elif isinstance(node, Given):
            line += f"{name} = value_{node.name};"
        elif isinstance(node, Apply):
            operands = [names[operand] for operand in node.operands]
            is_stored, is_cast = node is expression, node.function == CAST
            computed = _computed(node, name, operands)
            if function_headers(device) and (whole := _as_whole(node)):
                computed = f"WHOLE_OR_BY_LANES({name} = {whole.format(*operands)};, {computed})"
            line += computed
            if "out" in watched and node.dtype == "float16" and (is_stored or is_cast):
                line += f" REPORT_IF_ANY(BEYOND_HALF({name}))"
            if is_cast and node.dtype in _ROUNDINGS and not is_stored:  # the store rounds by itself
                line += _by_lanes(name, node, _ROUNDINGS[node.dtype] + "({0})", [(name, node)])
        lines.append(line)
    body = " \\\n    ".join((*lines, f"result = {names[expression]};"))
    functions = {node.function for node in names if isinstance(node, Apply)}
    header = "#define WITH_PERIODIC\n" if functions & {*_PERIODIC} else ""
    header += f"#define QUANTIZED {DTYPES[expression.dtype].opencl}\n" * (QUANTIZE in functions)
    header += "#define WATCHES_RESULT\n" * ("result" in watched)
    return MapCode(body, values, [DTYPES[node.dtype] for node in names], header, status_args(call))
