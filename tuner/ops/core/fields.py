"""The types of a problem's fields. Checks, options, workload columns, the schema and C keys follow from them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, cast

import numpy as np

from tuner.errors import InputError, UnsupportedError
from tuner.ops.core.dtypes import dtype_name
from tuner.plan.sizes import Symbolic

_MAX_NUMBER = 1 << 20
"""Of a stride, a padding or the like, so that coordinates stay far inside an `int`."""


def whole_number(name: str, value: object, least: int = 1) -> int:
    if isinstance(value, Symbolic) and value >= least:
        return cast("int", value)
    if not (type(value) is int or (isinstance(value, Integral) and not isinstance(value, bool))) or int(value) < least:
        raise InputError(f"{name} must be a {'positive' if least else 'non-negative'} whole number, not {value!r}")
    return int(value)


@dataclass(frozen=True)
class Field(ABC):
    _: KW_ONLY
    help: str | None = None
    aliases: tuple[str, ...] = ()
    """What else a workload may call it."""
    option: str | None = None
    """Its option's name, where that is not the field's."""

    @abstractmethod
    def checked(self, name: str, value: Any, op: str) -> Any:
        """The value in its one spelling, so that equal problems are equal values."""

    @abstractmethod
    def schema(self) -> dict[str, Any]:
        """Of its value in a table, of this release or a later one."""


@dataclass(frozen=True)
class Number(Field):
    least: int = 1

    def checked(self, name: str, value: Any, op: str) -> int:
        return whole_number(name, value, self.least)

    def schema(self) -> dict[str, Any]:
        return {"type": "integer", "minimum": self.least}


class Size(Number):
    """Problems that differ only in their sizes can borrow each other's configs."""


@dataclass(frozen=True)
class Numbers(Field):
    """A number for each axis or side. Where fewer are given, each is repeated."""

    form: str
    """As the help shows it."""
    counts: tuple[int, ...]
    least: int = 1
    words: tuple[str, ...] = ()
    """These may stand for numbers, which the problem's `__post_init__` then puts in their place."""

    def checked(self, name: str, value: Any, op: str) -> tuple[int, ...] | str:
        if self.words and isinstance(value, str):
            if (word := value.strip().lower()) not in self.words:
                raise InputError(f"{name} must be numbers, {' or '.join(map(repr, self.words))}, not {value!r}")
            return word
        given = tuple(value) if isinstance(value, Sequence | np.ndarray) and not isinstance(value, str) else (value,)
        if len(given) not in self.counts:
            raise InputError(f"{name} takes {' or '.join(map(str, self.counts))} numbers, not {value!r}")
        numbers = tuple(whole_number(name, number, self.least) for number in given)
        if any(number > _MAX_NUMBER for number in numbers):
            raise InputError(f"{name} must be at most {_MAX_NUMBER}, not {value!r}")
        return tuple(number for number in numbers for _ in range(max(self.counts) // len(numbers)))

    def schema(self) -> dict[str, Any]:
        count = max(self.counts)
        return {"type": "array", "items": Number(self.least).schema(), "minItems": count, "maxItems": count}


class Switch(Field):
    def checked(self, name: str, value: Any, op: str) -> bool:
        if getattr(value, "ndim", 0) or value not in (False, True):
            raise InputError(f"{name} must be true or false, not {value!r:.60}")
        return bool(value)

    def schema(self) -> dict[str, Any]:
        return {"type": "boolean"}


@dataclass(frozen=True)
class Choice(Field):
    """A later release may have more values. It adds them at the end, since C keys hold their places."""

    values: tuple[str, ...]
    optional: bool = False
    """It may be None."""
    spelling: Callable[[Any], str] | None = None
    """Gives the usual name of a value that has several, or raises the cause."""

    def checked(self, name: str, value: Any, op: str) -> str | None:
        try:
            return None if self.optional and value is None else self._named(name, value, op)
        except InputError as error:
            raise (UnsupportedError(str(error)) if isinstance(value, str) else error) from None

    def _named(self, name: str, value: Any, op: str) -> str:
        usual = self.spelling(value) if self.spelling else value
        if usual not in self.values:
            raise InputError(f"{name} must be {' or '.join(self.values)}, not {value!r}")
        return str(usual)

    def schema(self) -> dict[str, Any]:
        return {"type": ["string", "null"] if self.optional else "string", "examples": list(self.values)}


class ElementType(Choice):
    """The dtype of one or more operands. A problem may have several such fields."""

    def _named(self, name: str, value: Any, op: str) -> str:
        return dtype_name(value, self.values, op if name == "dtype" else name)


@dataclass(frozen=True)
class Text(Field):
    """The problem's `__post_init__` parses it. A problem has one at most, and then no required `Choice`."""

    def checked(self, name: str, value: Any, op: str) -> str:
        if not isinstance(value, str):
            raise InputError(f"{name} must be text, not {value!r:.60}")
        return value

    def schema(self) -> dict[str, Any]:
        return {"type": "string"}
