"""A problem's cases on their way to the workers: made once, in the background, and shared as files."""

import shutil
import tempfile
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.device.capabilities import Capabilities
from tuner.errors import OutOfMemoryError, TuningError
from tuner.measure import REFERENCE_THREAD
from tuner.ops.core.epilogue import PLAIN, Epilogue
from tuner.ops.core.hooks import HostVerifier, ReferenceCase, ReferenceRun
from tuner.ops.core.problem import Case, Expected

_CLOSED = "closed"


@dataclass(frozen=True)
class StoredOutput:
    expected: Path
    dtype: str
    absolute: float
    relative: float
    compared: bool = True
    before: Path | None = None


@dataclass(frozen=True)
class StoredCase:
    """A `Case` whose arrays are .npy files."""

    inputs: Mapping[str, Path]
    outputs: Mapping[str, StoredOutput]
    values: Mapping[str, int | float]
    epilogue: Epilogue
    winners_only: bool = False
    cold: bool = False
    warm: tuple[str, ...] = ()
    narrowed: float = 1


def store_cases(cases: list[Case], directory: Path) -> list[StoredCase]:
    paths: dict[int, Path] = {}

    def store(array: NDArray[Any]) -> Path:
        if id(array) not in paths:
            paths[id(array)] = directory / f"{len(paths)}.npy"
            np.save(paths[id(array)], np.ascontiguousarray(array))
        return paths[id(array)]

    def stored_output(out: Expected) -> StoredOutput:
        before = None if out.before is None else store(out.before)
        return StoredOutput(store(out.values), out.dtype, out.absolute, out.relative, out.compared, before)

    def stored(case: Case) -> StoredCase:
        inputs = {name: store(array) for name, array in case.inputs.items()}
        outputs = {name: stored_output(expected) for name, expected in case.outputs.items()}
        timing = case.cold, case.warm
        return StoredCase(inputs, outputs, case.values, case.epilogue, case.winners_only, *timing, case.narrowed)

    return list(map(stored, cases))


class CaseStore:
    """Nothing is computed until `start` or `cases` is called, so a problem with nothing left to do costs nothing."""

    def __init__(
        self,
        make_cases: Callable[[], list[Case]],
        parent: Path,
        turn: Callable[[], AbstractContextManager[object]] = nullcontext,
    ) -> None:
        """The cases are computed inside a `turn`, and `begun` is done once they have it."""
        self._make_cases, self._turn = make_cases, turn
        self.begun: Future[None] = Future()
        self.directory = Path(tempfile.mkdtemp(dir=parent))
        self._cases: Future[list[StoredCase]] = Future()
        self._started = threading.Lock()
        self.reference_run: Callable[[Capabilities], ReferenceRun] | None = None
        """For a user's kernel, the config to examine before any is measured. Known once the cases are."""
        self.verifier: HostVerifier | None = None
        self.examining = threading.Lock()
        self.examined: Future[None] = Future()

    def start(self) -> None:
        if self._started.acquire(blocking=False):
            # No daemon: a process that exits while NumPy's OpenBLAS is at work can hang for good in its clean-up.
            threading.Thread(target=self._make, name=REFERENCE_THREAD, daemon=False).start()

    def _make(self) -> None:
        try:
            with self._turn():
                self.begun.set_result(None)
                cases = self._make_cases()
                if isinstance(cases[0], ReferenceCase):
                    self.reference_run, self.verifier = cases[0].reference_run, cases[0].verifier
                self._cases.set_result(store_cases(cases, self.directory))
        except MemoryError:
            self._cases.set_exception(OutOfMemoryError("the host cannot hold the test inputs and their reference"))
        except OSError as error:
            self._cases.set_exception(self._cannot_write(error))
        except Exception as error:
            self._cases.set_exception(error)

    @property
    def ready(self) -> bool:
        return self._cases.done()

    @property
    def is_busy(self) -> bool:
        return self._started.locked() and not self.ready

    def cases(self, timeout: float | None = None) -> list[StoredCase]:
        self.start()
        return self._cases.result(timeout)

    def winners_epilogues(self) -> list[Epilogue]:
        """Of the cases that trials leave out."""
        left_out = (case for case in self.cases() if case.winners_only or case.epilogue != PLAIN)
        return list(dict.fromkeys(case.epilogue for case in left_out))

    def expect(self, outputs: Mapping[str, Expected]) -> None:
        """Takes these as the outputs of the first case."""
        directory = self.directory / "recorded"
        try:
            directory.mkdir()
            (stored,) = store_cases([Case({}, outputs)], directory)
        except OSError as error:
            raise self._cannot_write(error) from None
        cases = self.cases()
        cases[0] = replace(cases[0], outputs=stored.outputs)

    def _cannot_write(self, error: OSError) -> TuningError:
        cause = f"cannot write the test inputs to {self.directory}: {error.strerror or error}"
        return TuningError(f"{cause}. Free some space, or set TMPDIR")

    def close(self) -> None:
        """Windows removes no file that a worker still has mapped, so what is left goes with a later store's."""
        with suppress(OSError):
            (self.directory / _CLOSED).touch()
        for marker in (self.directory / _CLOSED, *self.directory.parent.glob(f"*/{_CLOSED}")):
            shutil.rmtree(marker.parent, ignore_errors=True)
            with suppress(OSError):
                marker.touch()
