"""Candidates as arrays: one grid for each family, a column for each of its parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Value: TypeAlias = bool | int | float | str
Candidate: TypeAlias = Mapping[str, Value]
Floats: TypeAlias = NDArray[np.floating]
Indexes: TypeAlias = NDArray[np.intp]

FAMILY = "family"


@dataclass(frozen=True)
class Parameter:
    """A name and the values that it takes, numbers first and in order. None stands for a candidate without it."""

    name: str
    values: tuple[Value | None, ...]

    @property
    def ordered(self) -> bool:
        return all(isinstance(value, int | float) for value in self.values)

    def nearest(self, value: Value | None) -> int:
        """The position of this value, or for an unknown number that of the closest. Otherwise the first."""
        if value in self.values:
            return self.values.index(value)
        if isinstance(value, int | float) and self.ordered:
            return int(np.abs(np.array(self.values, dtype=float) - value).argmin())
        return 0


@dataclass(frozen=True, eq=False)
class Grid:
    """The candidates of one family. Row r is candidate `indexes[r]`, and `codes[r, p]` the position of its value."""

    family: Value | None
    parameters: tuple[Parameter, ...]
    indexes: Indexes
    codes: Indexes

    def encode(self, config: Candidate) -> Indexes:
        """The codes that come closest to a config, which need not be a candidate."""
        return np.array([p.nearest(config.get(p.name)) for p in self.parameters], dtype=np.intp)

    def rows_of(self, config: Candidate) -> Indexes:
        """The rows that equal a config: none if it lies outside the space."""
        known = {parameter.name for parameter in self.parameters}
        if not config.keys() <= known | {FAMILY} or any(config.get(p.name) not in p.values for p in self.parameters):
            return np.empty(0, dtype=np.intp)
        rows = np.arange(len(self.indexes))
        for column, code in enumerate(self.encode(config)):
            rows = rows[self.codes[rows, column] == code]
        return rows

    def nearest_row(self, codes: Indexes, among: Indexes | None = None) -> int:
        """The row closest to these codes. A change of value counts 1, and up to 1 more for its length."""
        distance = np.zeros(len(self.indexes))
        for column, (parameter, code) in enumerate(zip(self.parameters, codes, strict=True)):
            steps = np.abs(np.arange(len(parameter.values)) - code)
            distance += ((steps > 0) + parameter.ordered * steps / len(steps))[self.codes[:, column]]
        return int(distance.argmin() if among is None else among[distance[among].argmin()])


def grids_of(candidates: Sequence[Candidate]) -> list[Grid]:
    """Split candidates by family, in order of first appearance. Those without a family form one."""
    members: dict[Value | None, list[int]] = {}
    for index, candidate in enumerate(candidates):
        members.setdefault(candidate.get(FAMILY), []).append(index)
    return [_grid(family, indexes, [candidates[i] for i in indexes]) for family, indexes in members.items()]


def _grid(family: Value | None, indexes: list[int], members: list[Candidate]) -> Grid:
    names = sorted(set().union(*members) - {FAMILY}, key=lambda name: (name.casefold(), name))
    codes = np.empty((len(members), len(names)), dtype=np.intp, order="F")
    parameters = []
    for position, name in enumerate(names):
        column = [member.get(name) for member in members]
        values = tuple(sorted(set(column), key=_order))
        code_of = {value: code for code, value in enumerate(values)}
        codes[:, position] = [code_of[value] for value in column]
        parameters.append(Parameter(name, values))
    return Grid(family, tuple(parameters), np.array(indexes, dtype=np.intp), codes)


def _order(value: Value | None) -> tuple[int, float, str]:
    return (0, value, "") if isinstance(value, int | float) else (1, 0, repr(value))
