"""The values that a model's symbolic sizes may take, as `--dim` gives them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Self

from tuner.errors import InputError, printable

MAX_SIZE = 2**31 - 1
_SPAN = re.compile(r"\s*0*([0-9]{1,18})\s*(?:\.\.\s*0*([0-9]{1,18})\s*)?")


@dataclass(frozen=True)
class DimValues:
    """Single sizes and ranges. `str` gives them as `parse` reads them."""

    spans: tuple[tuple[int, int], ...]
    """Sorted and distinct, each with both its ends. They may overlap: a size named beside a range is tuned."""

    @classmethod
    def of(cls, spans: Iterable[tuple[int, int]]) -> Self:
        return cls(tuple(sorted(set(spans))))

    @classmethod
    def parse(cls, name: str, text: str) -> Self:
        """From `8`, `1,8`, `1..512` or a mixture."""
        spans = []
        for word in text.split(","):
            if not (match := _SPAN.fullmatch(word)):
                raise _malformed(f"{name}={text}")
            low, high = int(match[1]), int(match[2] or match[1])
            if low > high:
                raise InputError(f"--dim {printable(name)}={low}..{high} is empty: write {high}..{low}")
            if high > MAX_SIZE:
                raise InputError(f"--dim {printable(name)} must be at most {MAX_SIZE:,}")
            spans.append((low, high))
        return cls.of(spans)

    def __str__(self) -> str:
        return ",".join(str(low) if low == high else f"{low}..{high}" for low, high in self.spans)

    def __contains__(self, size: int) -> bool:
        return any(low <= size <= high for low, high in self.spans)

    def covers(self, other: "DimValues") -> bool:
        """A gap in these starts right after one of their spans, or at the start of one of the other's."""
        edges = [*(low for low, _ in other.spans), *(high + 1 for _, high in self.spans)]
        return all(size in self for size in edges if size in other)

    @property
    def low(self) -> int:
        return self.spans[0][0]

    @property
    def high(self) -> int:
        return max(high for _, high in self.spans)

    @property
    def varies(self) -> bool:
        return self.low != self.high


Dims = Mapping[str, DimValues]


def _malformed(text: str) -> InputError:
    return InputError(
        f"--dim takes a name and whole numbers, such as batch=8, batch=1,8 or sequence=1..512, not {text!r:.80}"
    )


def parse_dims(texts: Iterable[str]) -> dict[str, DimValues]:
    """From texts such as `batch=1,8`. Repeats add up."""
    spans: dict[str, list[tuple[int, int]]] = {}
    for text in texts:
        name, _, listed = text.rpartition("=")
        if not name.strip():
            raise _malformed(text)
        spans.setdefault(name.strip(), []).extend(DimValues.parse(name.strip(), listed).spans)
    return {name: DimValues.of(own) for name, own in spans.items()}


def given_dims(given: Mapping[str, object], symbols: Sequence[str]) -> dict[str, DimValues]:
    """From a `Session`'s argument, for a model with these symbolic sizes."""
    if not isinstance(given, Mapping):
        raise InputError("dims must be a dict by name, such as {'sequence': (1, 512)}")
    dims = {}
    for name, value in given.items():
        if name not in symbols:
            known = f"it has {', '.join(symbols)}" if symbols else "all its sizes are fixed"
            raise InputError(f"the model has no symbolic size called {printable(name)}; {known}")
        ends = tuple(value) if isinstance(value, tuple | list) else (value, value)
        is_pair = len(ends) == 2 and all(isinstance(end, Integral) and not isinstance(end, bool) for end in ends)
        if not isinstance(value, DimValues) and not (is_pair and 0 <= ends[0] <= ends[1] <= MAX_SIZE):
            raise InputError(f"{name} must be a size, or a pair of the least and the greatest, not {value!r:.60}")
        dims[name] = value if isinstance(value, DimValues) else DimValues.of([(int(ends[0]), int(ends[1]))])
    return dims


def largest_sizes(dims: Dims) -> dict[str, int]:
    return {name: values.high for name, values in dims.items()}


def varying(dims: Dims) -> set[str]:
    return {name for name, values in dims.items() if values.varies}
