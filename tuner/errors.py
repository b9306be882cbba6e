"""The errors that cltune raises on purpose. The command line prints them as one message."""

import difflib
import inspect
import traceback
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import takewhile
from typing import Any


class CltuneError(Exception):
    """The base of every error below."""

    exit_status = 1


class InputError(CltuneError, ValueError):
    """Bad arguments or a bad file, an absent device included. Nothing has been run or changed."""

    exit_status = 2


class UnsupportedError(InputError):
    """An operator, key, dtype or choice that this release lacks, and that a later one may have."""


class TooLargeError(InputError):
    """A problem is past the limit on a tensor's size, or past what the device holds."""

    def __init__(self, message: str, problem: Any = None) -> None:
        super().__init__(message)
        self.problem = problem


class TuningError(CltuneError, RuntimeError):
    """The work failed: no candidate was correct, a result could not be saved, or the device stopped answering."""


class OutOfMemoryError(TuningError):
    """Tuning stops, and no candidate is blamed."""

    def __str__(self) -> str:
        advice = "Finished trials are kept; free some memory, raise the limit on it, or use fewer --workers"
        return f"Out of memory: {self.args[0]}. {advice}"


class BuildError(CltuneError, RuntimeError):
    """The driver's compiler refused a program. The message holds its log."""


class ForkError(CltuneError, RuntimeError):
    """The runtime was called in a forked child, where the driver would hang."""


class CltuneWarning(UserWarning):
    """Something was passed over or may be out of date, and the work goes on."""


def warn(text: str) -> None:
    """A `CltuneWarning` at the user's own line, however deep the call."""
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(inspect.currentframe()))
    depth = sum(1 for _ in takewhile(lambda name: name.split(".")[0] == __package__, modules))
    warnings.warn(text, CltuneWarning, stacklevel=depth + 1)


@contextmanager
def os_errors(action: str) -> Iterator[None]:
    """Makes an `InputError` of the system's. `action` is what could not be done, such as "read t.json"."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot {action}: {error.strerror}") from None


def require_extra(package: str, path: object) -> None:
    """For the reader of a file. Each such package is an extra of the same name."""
    if find_spec(package) is None:
        raise InputError(f"reading {path} needs the {package} package: pip install 'cltune[{package}]'")


def printable(text: object, limit: int = 100) -> str:
    """A name from someone's file as one short line, with nothing in it that a terminal would obey."""
    line = "".join(character if character.isprintable() else " " for character in str(text)[: limit + 1])
    return line.strip() if len(line) <= limit else line[:limit] + "..."


def suggestion(name: object, known: Iterable[str]) -> str:
    """The end of a message about a name that is not known."""
    names = {spelling.lower(): spelling for spelling in known}
    typed = str(name)[:100].lower()
    near = sorted(difflib.get_close_matches(typed, names), key=lambda spelling: not spelling.startswith(typed))
    hint = f"did you mean {names[near[0]]}? " if near else ""
    return f"{hint}the choices are {', '.join(names.values())}" if names else "there are none"
