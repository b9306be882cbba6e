"""Integer expressions of a model's dimensions, as plain data. `sizes.py` has the numbers that code computes with.

An expression is a polynomial of atoms. An atom is a dimension, or an operation that no polynomial can state. Results
are put in one form, so that `2 * (s + 1)` and `s + s + 2` are equal values, and one without atoms is a plain `int`.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, lru_cache, reduce
from itertools import product
from typing import Any, NamedTuple, cast

Dims = Mapping[str, int]
Ranges = Mapping[str, tuple[int, int]]
"""The least and the greatest size of each dimension."""

_PYTHON = {
    "add": "{} + {}",
    "multiply": "{} * {}",
    "divide": "{} // max({}, 1)",
    "min": "min({}, {})",
    "max": "max({}, {})",
    "bit_length": "bit_length(max({}, 0))",
    "power_of_two": "1 << min(max({}, 0), 62)",
}
OPERATIONS = ("constant", "dimension", *_PYTHON)
"""`divide` rounds down. Each has a value for any operands, as `_PYTHON` gives it."""
_FUNCTIONS = {"min": min, "max": max, "bit_length": int.bit_length}
_APPLY = {name: eval(f"lambda a, b=0: {text.format('a', 'b')}", dict(_FUNCTIONS)) for name, text in _PYTHON.items()}


class Atom(str):
    """Its text identifies it, and gives it its place in a product."""

    operation: str
    operands: tuple[Any, ...]


Terms = Mapping[tuple[Atom, ...], int]
"""The coefficient of each product. The constant is that of the empty one."""


class Expression:
    """It equals only an expression of the same form, and it has no order and no truth value."""

    def __init__(self, terms: Terms) -> None:
        self.terms = dict(sorted(terms.items(), reverse=True))
        words = (
            "*".join([str(factor)] * (factor != 1 or not atoms) + [*atoms]) for atoms, factor in self.terms.items()
        )
        self.text = " + ".join(words)

    @cached_property
    def dimensions(self) -> frozenset[str]:
        operands = (operand for atoms in self.terms for atom in atoms for operand in atom.operands)
        names = ([o] if isinstance(o, str) else o.dimensions if isinstance(o, Expression) else () for o in operands)
        return frozenset[str]().union(*names)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expression) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __bool__(self) -> bool:
        raise TypeError(f"{self} depends on the sizes")

    def __repr__(self) -> str:
        return f"<{self.text}>"


Integer = int | Expression


def terms_of(value: Integer) -> Terms:
    return value.terms if isinstance(value, Expression) else {(): value}


def polynomial(terms: Terms) -> Integer:
    terms = {atoms: factor for atoms, factor in terms.items() if factor}
    return Expression(terms) if any(terms) else terms.get((), 0)


def _atom(operation: str, *operands: Any) -> Expression:
    if operation == "dimension":
        atom = Atom(operands[0] if operands[0].isidentifier() else repr(operands[0]))
    else:
        atom = Atom(f"{operation}({', '.join(o.text if isinstance(o, Expression) else str(o) for o in operands)})")
    atom.operation, atom.operands = operation, operands
    return Expression({(atom,): 1})


def dimension(name: str) -> Expression:
    return _atom("dimension", name)


@lru_cache(8192)
def add(left: Integer, right: Integer, times: int = 1) -> Integer:
    """`left + times * right`."""
    terms = defaultdict(int, terms_of(left))
    for atoms, factor in terms_of(right).items():
        terms[atoms] += times * factor
    return polynomial(terms)


def subtract(left: Integer, right: Integer) -> Integer:
    return add(left, right, -1)


@lru_cache(8192)
def multiply(left: Integer, right: Integer) -> Integer:
    terms: dict[tuple[Atom, ...], int] = defaultdict(int)
    for (atoms, factor), (others, other) in product(terms_of(left).items(), terms_of(right).items()):
        terms[tuple(sorted(atoms + others))] += factor * other
    return polynomial(terms)


def _leading(value: Integer) -> tuple[tuple[Atom, ...], int]:
    return max(terms_of(value).items(), key=lambda term: (len(term[0]), term[0]))


def exact_quotient(left: Integer, right: Expression) -> Integer | None:
    """Long division. None where something remains."""
    quotient: Integer = 0
    divisors, divisor = _leading(right)
    while left != 0:
        atoms, factor = _leading(left)
        if factor % divisor or any(atoms.count(atom) < divisors.count(atom) for atom in divisors):
            return None
        rest = list(atoms)
        for atom in divisors:
            rest.remove(atom)
        part = polynomial({tuple(rest): factor // divisor})
        quotient, left = add(quotient, part), subtract(left, multiply(part, right))
    return quotient


def _inner_quotient(atoms: tuple[Atom, ...]) -> tuple[Integer, int] | None:
    """The operands, if the product is just one division by a constant."""
    if len(atoms) == 1 and atoms[0].operation == "divide" and isinstance(atoms[0].operands[1], int):
        return atoms[0].operands
    return None


@lru_cache(8192)
def divide(left: Integer, right: Integer) -> Integer:
    """Rounds down. `right` is positive."""
    if isinstance(right, Expression):
        exact = exact_quotient(left, right)
        return _atom("divide", left, right) if exact is None else exact
    terms = terms_of(left)
    whole = polynomial({atoms: factor // right for atoms, factor in terms.items() if not atoms or not factor % right})
    rest = add(left, whole, -right)
    if isinstance(rest, int):
        return whole
    atoms, factor = _leading(rest)
    if factor < 0:
        return subtract(whole, divide(subtract(right - 1, rest), right))
    if (common := math.gcd(right, *(factor for atoms, factor in rest.terms.items() if atoms))) > 1:
        return add(whole, divide(polynomial({a: f // common for a, f in rest.terms.items()}), right // common))
    if factor == 1 and (inner := _inner_quotient(atoms)):
        others = subtract(rest, polynomial({atoms: 1}))
        return add(whole, divide(add(inner[0], others, inner[1]), inner[1] * right))
    return add(whole, _atom("divide", rest, right))


def substituted(value: Integer, rules: Mapping[Atom, Integer]) -> Integer:
    """With those atoms replaced, except inside other atoms."""
    if not any(atom in rules for atoms in terms_of(value) for atom in atoms):
        return value
    total: Integer = 0
    for atoms, factor in terms_of(value).items():
        factors = (rules[atom] if atom in rules else Expression({(atom,): 1}) for atom in atoms)
        total = add(total, reduce(multiply, factors, cast("Integer", 1)), factor)
    return substituted(total, rules)


def apply(operation: str, *operands: Integer) -> Integer:
    """One of `OPERATIONS` that has operands."""
    if operation in _SIMPLIFIED:
        return _SIMPLIFIED[operation](*operands)
    if all(isinstance(operand, int) for operand in operands):
        return int(_APPLY[operation](*operands))
    return _atom(operation, *sorted(operands, key=repr))


_SIMPLIFIED: dict[str, Callable[..., Integer]] = {
    "add": add,
    "multiply": multiply,
    "divide": lambda left, right: divide(left, max(right, 1) if isinstance(right, int) else right),
}


def evaluate(value: Integer, dims: Dims) -> int:
    """For many expressions or many sizes, `compiled` is faster."""

    def atom_value(atom: Atom) -> int:
        if atom.operation == "dimension":
            return dims[atom.operands[0]]
        return int(_APPLY[atom.operation](*(evaluate(operand, dims) for operand in atom.operands)))

    return sum(factor * math.prod(map(atom_value, atoms)) for atoms, factor in terms_of(value).items())


def _atom_bounds(atom: Atom, ranges: Ranges) -> tuple[int, int]:
    """Each operation is monotonic in each operand, so its extremes lie at the corners."""
    if atom.operation == "dimension":
        return ranges[atom.operands[0]]
    corners = [_APPLY[atom.operation](*corner) for corner in product(*(bounds(o, ranges) for o in atom.operands))]
    return min(corners), max(corners)


def bounds(value: Integer, ranges: Ranges) -> tuple[int, int]:
    """No value in the ranges is less than the first or greater than the second. They need not be reached."""
    if isinstance(value, int):
        return value, value
    return _bounds(value, tuple((name, ranges[name]) for name in sorted(value.dimensions)))


@lru_cache(8192)
def _bounds(value: Expression, items: tuple[tuple[str, tuple[int, int]], ...]) -> tuple[int, int]:
    ranges = dict(items)
    spans = {atom: _atom_bounds(atom, ranges) for atoms in value.terms for atom in atoms}
    # In terms of each atom's excess over its least value, `h * w - h` has no negative coefficient.
    shifted: dict[tuple[Atom, ...], int] = defaultdict(int)
    for atoms, factor in value.terms.items():
        for kept in product((False, True), repeat=len(atoms)):
            rest = math.prod(spans[atom][0] for atom, keep in zip(atoms, kept, strict=True) if not keep)
            shifted[tuple(atom for atom, keep in zip(atoms, kept, strict=True) if keep)] += factor * rest
    low = high = shifted.pop(())
    for atoms, factor in shifted.items():
        reach = factor * math.prod(spans[atom][1] - spans[atom][0] for atom in atoms)
        low, high = low + min(reach, 0), high + max(reach, 0)
    # `b * (a // b)` is `a` less a remainder, which bounds such as `s % 4` and `round_up(s, 4) - s`.
    quotients = [(atoms, inner) for atoms in value.terms if (inner := _inner_quotient(atoms))]
    if quotients and low < high and sum(map(bool, value.terms)) > 1:
        atoms, (dividend, divisor) = max(quotients, key=lambda quotient: len(quotient[0][0]))
        factor = value.terms[atoms]
        others, slack = subtract(value, polynomial({atoms: factor})), -factor * (divisor - 1)
        least, most = bounds(add(multiply(others, divisor), dividend, factor), ranges)
        low, high = max(low, -(-(least + min(slack, 0)) // divisor)), min(high, (most + max(slack, 0)) // divisor)
    return low, high


class Instruction(NamedTuple):
    operation: str
    operands: tuple[Any, ...]
    """A constant's value, a dimension's name, or else the numbers of earlier instructions."""


def instructions(values: Iterable[Integer]) -> tuple[list[Instruction], list[int]]:
    """Straight-line code that computes each distinct part once, and the number of each value's instruction."""
    numbers: dict[Instruction, int] = {}

    def emit(operation: str, *operands: Any) -> int:
        return numbers.setdefault(Instruction(operation, operands), len(numbers))

    def chain(operation: str, operands: Sequence[int]) -> int:
        return operands[0] if len(operands) == 1 else emit(operation, chain(operation, operands[:-1]), operands[-1])

    def of_atom(atom: Atom) -> int:
        return emit(atom.operation, *(atom.operands if atom.operation == "dimension" else map(of, atom.operands)))

    def of_term(atoms: tuple[Atom, ...], factor: int) -> int:
        return chain(
            "multiply", [*map(of_atom, atoms), *([emit("constant", factor)] if factor != 1 or not atoms else [])]
        )

    @lru_cache(None)
    def of(value: Integer) -> int:
        return chain("add", [of_term(*term) for term in terms_of(value).items()])

    results = [of(value) for value in values]
    return list(numbers), results


def compiled(values: Iterable[Integer], functions: Mapping[str, Any] = _FUNCTIONS) -> Callable[[Any], list[Any]]:
    """A function from the dimensions' sizes to these values. With other `functions` it can take arrays."""
    code, results = instructions(values)
    lines = ["def evaluate(dims):"]
    for number, (operation, operands) in enumerate(code):
        if operation in _PYTHON:
            lines.append(f" v{number} = " + _PYTHON[operation].format(*(f"v{operand}" for operand in operands)))
        else:
            lines.append(f" v{number} = " + ("{!r}" if operation == "constant" else "dims[{!r}]").format(*operands))
    names = dict(functions)
    exec("\n".join([*lines, f" return [{', '.join(f'v{number}' for number in results)}]"]), names)
    function: Callable[[Any], list[Any]] = names["evaluate"]
    return function
