"""An expression as the text that a table holds: `x1: float16[cols] -> t0 = x0 + x1; t0 * sigmoid(t0)`."""

import ast
import math
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from tuner.errors import InputError, UnsupportedError
from tuner.ops.core.functions import FUNCTIONS
from tuner.ops.map.expression import (
    CAST,
    TYPES,
    Apply,
    Constant,
    Expression,
    Given,
    Input,
    Number,
    apply,
    cast,
    inputs_of,
    nodes_of,
)

LAYOUTS = ("cols", "rows", "1", "transposed")
"""One row for all rows; one element for each row; one for all; stored as [cols, rows]."""
MAX_INPUTS = 8
MAX_NODES = 128
_MAX_LENGTH = 4000

_BINARY = {"add": ast.Add, "sub": ast.Sub, "mul": ast.Mult, "div": ast.Div}
_BINARY |= {"and": ast.BitAnd, "or": ast.BitOr, "xor": ast.BitXor}
_UNARY = {"neg": ast.USub, "not": ast.Invert}
_COMPARISONS = {"equal": ast.Eq, "not_equal": ast.NotEq, "less": ast.Lt, "less_equal": ast.LtE}
_COMPARISONS |= {"greater": ast.Gt, "greater_equal": ast.GtE}
_BY_OPERATOR: Mapping[type, str] = {
    ast.Pow: "pow",
    ast.Mod: "mod",
    **{operator: name for operators in (_BINARY, _UNARY, _COMPARISONS) for name, operator in operators.items()},
}
_DECLARATION = re.compile(r"\s*x(\d\d?)\s*:\s*(\w*)\s*(?:\[\s*(\w+)\s*\])?\s*")


@dataclass(frozen=True)
class Formula:
    expression: Expression
    layouts: tuple[tuple[int, str], ...] = ()
    """By index, of the inputs that are not a dense [rows, cols]."""

    def __post_init__(self) -> None:
        if (count := len(nodes_of(self.expression))) > MAX_NODES:
            raise InputError(f"an expression of {count} nodes is past the limit of {MAX_NODES}")
        if (count := len(inputs_of(self.expression))) > MAX_INPUTS:
            raise InputError(f"an expression of {count} inputs is past the limit of {MAX_INPUTS}")

    def text(self, dtype: str) -> str:
        """An input that is dense and of `dtype` needs no declaration."""
        layouts, declarations = dict(self.layouts), []
        for leaf in inputs_of(self.expression):
            layout = f"[{layouts[leaf.index]}]" if leaf.index in layouts else ""
            if words := (leaf.dtype if leaf.dtype != dtype else "") + layout:
                declarations.append(f"{leaf.name}: {words}")
        return " -> ".join(filter(None, (", ".join(declarations), _statements(self.expression))))


def _call(name: str, operands: list[ast.expr]) -> ast.expr:
    return ast.Call(ast.Name(name), operands, [])


def _number(value: Number) -> ast.expr:
    return ast.Constant(value) if math.isfinite(value) else ast.Name(str(value))


def _types_follow(node: Apply) -> bool:
    """Its constants get their types back when they are written as plain numbers."""
    if node.function != CAST and not all(isinstance(operand, Constant) for operand in node.operands):
        with suppress(InputError):
            return node == apply(node.function, *(e.value if isinstance(e, Constant) else e for e in node.operands))
    return False


def _written(node: Apply, trees: Mapping[Expression, ast.expr]) -> ast.expr:
    plain, name = _types_follow(node), node.function
    operands = [
        _number(operand.value) if plain and isinstance(operand, Constant) else trees[operand]
        for operand in node.operands
    ]
    if name in _BINARY:
        return ast.BinOp(operands[0], _BINARY[name](), operands[1])
    if name in _UNARY:
        return ast.UnaryOp(_UNARY[name](), operands[0])
    if name in _COMPARISONS:
        return ast.Compare(operands[0], [_COMPARISONS[name]()], operands[1:])
    return _call(node.dtype if name == CAST else name, operands)


def _statements(expression: Expression) -> str:
    nodes = nodes_of(expression)
    uses = Counter(operand for node in nodes if isinstance(node, Apply) for operand in node.operands)
    trees: dict[Expression, ast.expr] = {}
    shared: list[str] = []
    for node in nodes:
        if isinstance(node, Input | Given):
            trees[node] = ast.Name(node.name)
        elif isinstance(node, Constant):
            trees[node] = _call(node.dtype, [_number(node.value)])
        elif isinstance(node, Apply):
            trees[node] = _written(node, trees)
            if uses[node] > 1:
                name = f"t{len(shared)}"
                shared.append(f"{name} = {ast.unparse(trees[node])}")
                trees[node] = ast.Name(name)
    return "; ".join((*shared, ast.unparse(trees[expression])))


def _read(tree: ast.expr, names: Mapping[str, Expression | Number], dtype: str) -> Expression | Number:
    def applied(function: str, *operands: ast.expr) -> Expression:
        return apply(function, *(_read(operand, names, dtype) for operand in operands))

    match tree:
        case ast.Constant(bool() | int() | float() as value):
            return value
        case ast.Name(name) if name in names:
            return names[name]
        case ast.Name(name) if re.fullmatch(r"x\d\d?", name):
            return Input(int(name[1:]), dtype)
        case ast.Name(name) if re.fullmatch(r"size\d\d?", name):  # a model's symbolic size
            return Given(name, "int64")
        case ast.UnaryOp(ast.USub(), operand):
            inner = _read(operand, names, dtype)
            return apply("neg", inner) if isinstance(inner, Expression) else -inner
        case ast.UnaryOp(ast.Invert(), operand):
            return applied("not", operand)
        case ast.BinOp(left, operator, right) if type(operator) in _BY_OPERATOR:
            return applied(_BY_OPERATOR[type(operator)], left, right)
        case ast.Compare(left, [comparison], [right]) if type(comparison) in _BY_OPERATOR:
            return applied(_BY_OPERATOR[type(comparison)], left, right)
        case ast.Call(ast.Name(name), [operand], []) if name in TYPES:
            inner = _read(operand, names, dtype)
            return cast(inner, name) if isinstance(inner, Expression) else Constant(inner, name)
        case ast.Call(ast.Name(name), operands, []):
            if name not in FUNCTIONS:
                raise UnsupportedError(f"there is no function {name!r:.40}; the functions are {', '.join(FUNCTIONS)}")
            return applied(name, *operands)
    raise InputError(f"an expression cannot hold {ast.unparse(tree)!r:.60}; its inputs are x0, x1 and so on")


@lru_cache(4096)
def parse(text: str, dtype: str) -> Formula:
    """`dtype` is that of the inputs that declare none."""
    if len(text) > _MAX_LENGTH:
        raise InputError(f"an expression of {len(text):,} characters is past the limit of {_MAX_LENGTH:,}")
    head, _, body = text.lower().replace("true", "True").replace("false", "False").rpartition("->")
    names: dict[str, Expression | Number] = {"inf": math.inf, "nan": math.nan}
    layouts: dict[int, str] = {}
    for declaration in head.split(",") if head.strip() else ():
        match = _DECLARATION.fullmatch(declaration)
        if not match or match[3] not in (None, *LAYOUTS):
            raise InputError(
                f"an input is declared as `x1: TYPE[LAYOUT]`, where LAYOUT is one of {', '.join(LAYOUTS)}, "
                f"and not as {declaration.strip()!r:.60}"
            )
        names[f"x{int(match[1])}"] = Input(int(match[1]), match[2] or dtype)
        layouts |= {int(match[1]): match[3]} if match[3] else {}
    try:
        result = _read_statements(ast.parse(body.strip()).body, names, dtype)
        return Formula(result if isinstance(result, Expression) else Constant(result, dtype), tuple(layouts.items()))
    except InputError:
        raise
    except (SyntaxError, ValueError, OverflowError, RecursionError, MemoryError) as error:
        raise InputError(f"the expression {text!r:.60} cannot be read: {getattr(error, 'msg', error)}") from None


def _read_statements(
    statements: list[ast.stmt], names: dict[str, Expression | Number], dtype: str
) -> Expression | Number:
    for statement in statements:
        match statement:
            case ast.Assign([ast.Name(name)], value):
                names[name] = _read(value, names, dtype)
            case ast.Expr(value) if statement is statements[-1]:
                return _read(value, names, dtype)
            case _:
                break
    raise InputError("an expression is its result, after any number of `name = value;`")
