"""What the pool can ask of a worker process. Each request names the type of its answer."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from numpy.typing import NDArray

from tuner.device.backend import Backend
from tuner.device.signatures import Signature
from tuner.measure.cases import StoredCase
from tuner.measure.clocks.rate import RateReading
from tuner.measure.outcome import Timing

Answer = TypeVar("Answer")


class WorkerRequest(Generic[Answer]):
    """Plans are in the wire format."""


@dataclass(frozen=True)
class Start(WorkerRequest[None]):
    """The first request to each worker."""

    open_backend: Callable[[], Backend]


@dataclass(frozen=True)
class Compute(WorkerRequest[Answer]):
    """Work for the host alone, so it needs no `Start`."""

    function: Callable[[], Answer]


@dataclass(frozen=True)
class Build(WorkerRequest[int]):
    """Gives the bytes that the last plan spills."""

    plans: Sequence[bytes]


@dataclass(frozen=True)
class Load(WorkerRequest[None]):
    """Sets the cases to verify on. The first is also the one to time. Arrays stay on the device for each `store`."""

    store: Path
    cases: Sequence[StoredCase]


@dataclass(frozen=True)
class Screen(WorkerRequest[None]):
    """Fails if parts of the built plan's launches show that it would risk a watchdog, and cannot beat this time."""

    best_us: float


@dataclass(frozen=True)
class Verify(WorkerRequest[None]):
    """Runs each built plan on each loaded case, and checks the results."""

    only: int | None = None
    """The index of one plan. The runs of those before it are kept."""


@dataclass(frozen=True)
class Time(WorkerRequest[Timing]):
    """Times the one verified plan."""

    best_us: float
    sharers: int
    """How many workers may have used the device during `Verify`, which slows that run."""
    host_clock: bool = False
    raised_us: float | None = None
    """As `Clock` has it."""


@dataclass(frozen=True)
class Race(WorkerRequest[list[Timing]]):
    """Times the verified plans, interleaved."""

    host_clock: bool = False
    raised_us: float | None = None


@dataclass(frozen=True)
class Sustain(WorkerRequest[float]):
    """Runs one of the verified plans back to back for about this long. Gives the host's seconds for a run."""

    index: int
    seconds: float


@dataclass(frozen=True)
class ReadRate(WorkerRequest[RateReading]):
    """Times a fixed kernel. Unless it takes no more than `enough_us`, the device is loaded to raise its clock."""

    enough_us: float
    host_clock: bool


class CheckClock(WorkerRequest[bool]):
    """Whether the device's event times agree with the host's clock."""


class Record(WorkerRequest[dict[str, NDArray[Any]]]):
    """Runs a built plan that is itself the reference, and reads its outputs."""


@dataclass(frozen=True)
class Read(WorkerRequest[dict[str, bytes]]):
    """Memory as the latest run left it, by the keys of its names."""

    names: Mapping[str, str]


@dataclass(frozen=True)
class Inspect(WorkerRequest[Signature]):
    """The signature of the plan's first kernel."""

    plan: bytes


class Ping(WorkerRequest[None]):
    """Fails unless the device builds and runs a trivial kernel."""
