"""Element-wise expressions: typed nodes, and their values in NumPy."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.errors import InputError
from tuner.ops.core.dtypes import FLOATS, INTEGERS, dtype_name
from tuner.ops.core.functions import FUNCTIONS, converted
from tuner.plan.dtypes import DTYPES

TYPES = (*FLOATS, *INTEGERS, "bool")
CAST = "cast"
GIVEN_DEFAULT = 3
"""What a `Given` number is where a map is verified alone."""
Number = bool | int | float


class Expression:
    """A node. Equal nodes are one value, which a kernel computes once."""

    dtype: str

    @cached_property
    def digest(self) -> bytes:
        """Comparing trees would take exponential time where nodes are shared."""
        return hashlib.sha256(repr((type(self).__name__, *self._identity())).encode()).digest()

    def _identity(self) -> tuple[object, ...]:
        return astuple(self)  # type: ignore[call-overload, no-any-return]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expression) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)


@dataclass(frozen=True, eq=False)
class Input(Expression):
    index: int
    dtype: str = "float32"

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", dtype_name(self.dtype, TYPES, "map"))

    @property
    def name(self) -> str:
        return f"x{self.index}"


@dataclass(frozen=True, eq=False)
class Constant(Expression):
    value: Number
    dtype: str = "float32"

    def __post_init__(self) -> None:
        dtype = DTYPES[dtype_name(self.dtype, TYPES, "map")]
        value = self.value.item() if isinstance(self.value, np.generic | np.ndarray) else self.value
        if dtype.is_integer and not (np.iinfo(dtype.name).min <= value <= np.iinfo(dtype.name).max and value % 1 == 0):
            raise InputError(f"{value!r:.30} is no value of {dtype.name}")
        with np.errstate(over="ignore"):  # a float becomes the shortest decimal of its float32
            settled = (
                float(str(np.float32(value))) if dtype.is_float else int(value) if dtype.is_integer else bool(value)
            )
        object.__setattr__(self, "value", settled)
        object.__setattr__(self, "dtype", dtype.name)


@dataclass(frozen=True, eq=False)
class Given(Expression):
    """A number that the caller gives at each run."""

    name: str
    dtype: str = "float32"


@dataclass(frozen=True, eq=False)
class Apply(Expression):
    """Made by `apply` or `cast`, which check the types."""

    function: str
    operands: tuple[Expression, ...]
    dtype: str

    def _identity(self) -> tuple[object, ...]:
        return self.function, self.dtype, *(operand.digest for operand in self.operands)


def _common_type(function: str, operands: Sequence[Expression | Number]) -> str:
    dtypes = {operand.dtype for operand in operands if isinstance(operand, Expression)}
    if not dtypes or (len(dtypes) > 1 and dtypes <= {*FLOATS}):
        return "float32"
    if len(dtypes) > 1:
        raise InputError(f"{function} cannot mix {' and '.join(sorted(dtypes))}; cast one of them")
    return dtypes.pop()


def _node(operand: Expression | Number, dtype: str) -> Expression:
    return operand if isinstance(operand, Expression) else Constant(operand, dtype)


def apply(function: str, *operands: Expression | Number) -> Expression:
    """A number among the operands takes the type of the others. Two float types together give float32."""
    if function not in FUNCTIONS:
        raise InputError(f"there is no function {function!r:.40}; the functions are {', '.join(FUNCTIONS)}")
    known = FUNCTIONS[function]
    if len(operands) != known.operands:
        raise InputError(f"{function} takes {known.operands} operand{'s' * (known.operands > 1)}, not {len(operands)}")
    dtype = _common_type(function, {"where": operands[1:], "pow": operands[:1]}.get(function, operands))
    if DTYPES[dtype].kind not in known.kinds:
        raise InputError(f"{function} does not take {dtype}")
    own = {"where": ("bool", dtype, dtype), "pow": (dtype, "int64" if type(operands[-1]) is int else "float32")}
    nodes = tuple(map(_node, operands, own.get(function, [dtype] * len(operands))))
    if function == "where" and nodes[0].dtype != "bool":
        raise InputError(f"the condition of where must be bool, not {nodes[0].dtype}")
    return Apply(function, nodes, "bool" if known.gives_bool else dtype)


def cast(operand: Expression, dtype: str) -> Expression:
    """To a float of 16 bits it rounds, which nothing else in an expression does."""
    dtype = dtype_name(dtype, TYPES, "map")
    return operand if operand.dtype == dtype else Apply(CAST, (operand,), dtype)


def nodes_of(expression: Expression) -> list[Expression]:
    """Each once, and after its operands."""
    found: dict[Expression, None] = {}

    def visit(node: Expression) -> None:
        if node not in found:
            for operand in node.operands if isinstance(node, Apply) else ():
                visit(operand)
            found[node] = None

    visit(expression)
    return list(found)


def inputs_of(expression: Expression) -> list[Input]:
    return sorted((node for node in nodes_of(expression) if isinstance(node, Input)), key=lambda node: node.index)


def evaluate(
    expression: Expression,
    inputs: Sequence[NDArray[Any]] | Mapping[int, NDArray[Any]],
    rounding: Callable[[Any], Any] = lambda exact: exact,
) -> NDArray[Any]:
    """As a kernel computes it, with floats held in float32. `rounding` may move each float that is not exact."""
    values: dict[Expression, Any] = {}
    with np.errstate(all="ignore"):
        for node in nodes_of(expression):
            is_float = DTYPES[node.dtype].is_float
            if isinstance(node, Apply):
                held = (values[operand] for operand in node.operands)
                operands = [array.astype(np.float64) if array.dtype.kind == "f" else array for array in held]
                if node.function == CAST:
                    value = converted(operands[0], node.dtype)
                else:
                    value = FUNCTIONS[node.function].reference(*operands)
                    value = rounding(value) if is_float and not FUNCTIONS[node.function].exact else value
            elif isinstance(node, Given):
                value = GIVEN_DEFAULT
            else:
                value = inputs[node.index] if isinstance(node, Input) else vars(node)["value"]
            values[node] = np.asarray(value, np.float32 if is_float else node.dtype)
        return np.asarray(values[expression].astype(DTYPES[expression.dtype].numpy, copy=False))
