"""Reading `--prior`: the times that a journal, a table or a recorded space has for problems like one's own."""

import json
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np

from tuner.errors import InputError, warn
from tuner.ops.core.config import Config
from tuner.ops.core.context import CallKey
from tuner.ops.core.problem import Problem
from tuner.search.grid import FAMILY, Candidate, Floats, Value
from tuner.search.journal import Journal
from tuner.search.recorded import MAX_JSON_BYTES, RecordedSpace, read_spaces
from tuner.search.transfer import similarities
from tuner.sheets import column_name, read_text
from tuner.table.table import Table
from tuner.tuning.related import history_of

_NEAREST = 8
"""Of a device's problems, those that make its prior for one problem."""


@dataclass(frozen=True)
class _Recording:
    problem: Problem | None
    """None where the file does not say what was timed."""
    space: RecordedSpace

    @cached_property
    def parameters(self) -> set[tuple[Value | None, str]]:
        return _parameters(self.space.candidates)

    def has_any(self, parameters: Collection[tuple[Value | None, str]]) -> bool:
        pairs = ((ours, theirs) for ours in parameters for theirs in self.parameters if ours[1] == theirs[1])
        return any(ours[0] == theirs[0] or None in (ours[0], theirs[0]) for ours, theirs in pairs)


def _parameters(configs: Iterable[Candidate]) -> set[tuple[Value | None, str]]:
    """Each with its family."""
    named = {(config.get(FAMILY), *config) for config in configs}
    return {(family, column_name(str(name))) for family, *names in named for name in names if name != FAMILY}


class PriorFiles:
    """Making one reads them all, and changes none. Each device of each file gives a prior of its own."""

    def __init__(self, paths: Sequence[str | os.PathLike[str]]) -> None:
        listed = [paths] if isinstance(paths, str | os.PathLike) else paths
        self._devices = {path: _read(path) for path in dict.fromkeys(map(Path, listed))}

    def for_problem(self, problem: Problem) -> list[RecordedSpace]:
        return [_joined(near) for path in self._devices for near in self._near(path, problem)]

    def for_space(self, space: RecordedSpace) -> list[RecordedSpace]:
        """For a replay. Where the space names no problem, all that have some of its parameters count alike."""
        problem, parameters = _problem_of(space), _parameters(space.candidates)
        found = {path: list(self._near(path, problem, parameters)) for path in self._devices}
        self._warn(path for path, devices in found.items() if not devices)
        return [_joined(near) for devices in found.values() for near in devices]

    def warn_of_unrelated(self, problems: Collection[Problem]) -> None:
        self._warn(path for path in self._devices if not any(any(self._near(path, problem)) for problem in problems))

    def _warn(self, paths: Iterable[Path]) -> None:
        for path in paths:
            cause = "it has no time for this operator or kernel, with any of its parameters"
            warn(f"the prior {path} is passed over: {cause}")

    def _near(
        self, path: Path, problem: Problem | None, parameters: Collection[tuple[Value | None, str]] = ()
    ) -> Iterator[list[tuple[float, RecordedSpace]]]:
        """For each device that has any, the spaces of the problems most like this one, each with its likeness."""
        families = problem.families().values() if problem else ()
        parameters = parameters or _parameters(family.config() for family in families)
        for recordings in self._devices[path]:
            likeness = _likeness(problem, [recording.problem for recording in recordings])
            ordered = ((likeness[at], recordings[at]) for at in np.argsort(-likeness, kind="stable"))
            usable = ((like, recording.space) for like, recording in ordered if like and recording.has_any(parameters))
            if near := list(islice(usable, _NEAREST if problem else None)):
                yield near


def leading_configs(priors: Iterable[RecordedSpace], problem: Problem) -> Iterator[Config]:
    """Each prior's fastest config, spelled as the problem's families spell theirs. It may be illegal."""
    for prior in priors:
        best = prior.candidates[prior.times.index(prior.optimum)]
        values = {column_name(name): value for name, value in best.items()}
        for family in (family for family in problem.families().values() if best.get(FAMILY) in (None, family.name)):
            names = {name: column_name(name) for name in family.parameters}
            yield family.config({name: values[column] for name, column in names.items() if column in values})


def _likeness(problem: Problem | None, others: Sequence[Problem | None]) -> Floats:
    """1 where either is unknown, and 0 for another operator."""
    likeness = np.array([float(None in (problem, other)) for other in others])
    if problem:
        kind = (problem.op, len(problem.sizes))
        alike = {at: other for at, other in enumerate(others) if other and (other.op, len(other.sizes)) == kind}
        histories = [history_of(compared, [], 1) for compared in (problem, *alike.values())]
        likeness[list(alike)] = similarities(histories, rows=1)[0, 1:]
    return likeness


def _joined(near: Sequence[tuple[float, RecordedSpace]]) -> RecordedSpace:
    """A config has the time of the first space that tried it, over that space's best and its likeness."""
    if len(near) == 1:
        return near[0][1]
    times: dict[frozenset[tuple[str, Value]], float | None] = {}
    for likeness, space in near:
        unit = space.optimum * likeness
        for config, time in zip(space.candidates, space.times, strict=True):
            times.setdefault(frozenset(config.items()), time and float(time / unit))
    return RecordedSpace(tuple(dict(sorted(config)) for config in times), tuple(times.values()))


def _problem_of(space: RecordedSpace) -> Problem | None:
    document = json.loads(space.problem or "null")
    with suppress(InputError):  # another tool's
        return CallKey.from_json(document).problem if isinstance(document, dict) else None
    return None


def _read(path: Path) -> list[list[_Recording]]:
    """By device."""
    try:
        with path.open("rb") as file:
            start = file.read(64)
    except OSError as error:
        raise InputError(f"cannot read the prior {path}: {error.strerror}") from None
    if start.startswith(b"SQLite format 3"):
        with Journal(path, read_only=True) as journal:
            return [_recordings(calls) for calls in journal.times_by_device()]
    if b"{" in start and '"entries"' in read_text(path, max_bytes=MAX_JSON_BYTES):
        return [_recordings({entry.key: dict(entry.timed) for entry in Table.load(path)})]
    return [[_Recording(_problem_of(space), space) for space in read_spaces(path)]]


def _recordings(calls: Mapping[CallKey, Mapping[Config, float | None]]) -> list[_Recording]:
    timed = ((key.problem, times) for key, times in calls.items() if any(times.values()))
    return [_Recording(problem, RecordedSpace(tuple(times), tuple(times.values()))) for problem, times in timed]
