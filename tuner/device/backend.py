"""What measuring needs of a device. `opencl.py` provides it for this machine's, and `tuner.remote` for others."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from numpy.typing import NDArray

from tuner.device.capabilities import Capabilities
from tuner.device.signatures import Signature
from tuner.errors import CltuneError, TuningError
from tuner.plan.plan import Launch, Plan

_T = TypeVar("_T")
Pending = Callable[[], _T]
"""An answer that may still be on its way. Calling it waits, the first time."""
Handle = Any
"""A backend's own object for a buffer, a built plan or a bound plan. Dropping it frees what it holds."""


class DeviceError(CltuneError, RuntimeError):
    """The driver refused an allocation, a copy or a launch, or failed in one."""


class DeviceCrashError(TuningError):
    """The process that drives the device for a backend has died of its own fault."""


class LinkLostError(TuningError):
    """That process is out of reach, or was ended from outside."""


@dataclass(frozen=True)
class Region:
    """Bytes of a buffer. One that is bound to a plan must start at the device's alignment for sub-buffers.

    One that an image aliases must start the buffer, and so is bound as no sub-buffer.
    """

    buffer: Handle
    offset: int
    nbytes: int

    def part(self, offset: int, nbytes: int) -> "Region":
        return Region(self.buffer, self.offset + offset, nbytes)


@dataclass(frozen=True)
class Elapsed:
    host_us: float
    """By the clock of the machine that the device is in, from the first submission to the end."""
    device_us: float | None
    """From the start of the first step to the end of the last. None where events hold no times."""


class Backend(Protocol):
    """One device, which carries out the calls in their order.

    Only `build`, `signature` and calling a `Pending` have to wait for it, so only they cost a round trip over a link.
    Ask for everything first, and then wait. A `DeviceError` comes from the call that failed, or from the next wait.
    """

    def describe(self) -> Capabilities: ...

    def build(self, plan: Plan, *, cache: bool = True) -> Handle:
        """Compiles the plan's programs, or raises a `BuildError`. Without `cache`, no binary is stored."""

    def private_bytes(self, built: Handle) -> list[int]:
        """`CL_KERNEL_PRIVATE_MEM_SIZE` of each launch among a built plan's steps."""

    def binary(self, launch: Launch) -> bytes:
        """Of its program, with all that the driver has compiled of it so far. Empty where there is none."""

    def identity(self) -> bytes:
        """The answers to `queries.IDENTITY`, each with a zero byte. A binary is only for a driver with the same."""

    def signature(self, launch: Launch) -> Signature:
        """The arguments of the launch's kernel, as the compiler sees them."""

    def allocate(self, nbytes: int) -> Region:
        """A new buffer in which every byte is 0xFF, which is NaN in every float type."""

    def write(self, target: Region, source: NDArray[Any] | Region) -> None:
        """Copies a contiguous array, or a region of another buffer, of the target's size."""

    def read(self, source: Region) -> Pending[bytes]: ...

    def bind(self, built: Handle, memory: Mapping[str, Region], values: Mapping[str, int | float]) -> Handle:
        """Gives a built plan its tensors, scratch and values, and runs its preparation.

        A `GivenImage` is made here and filled from the region of its name. A writable one is filled again before each
        `run` or `time`, and copied back afterwards, outside the time.
        """

    def run(self, bound: Handle) -> None: ...

    def time(self, bound: Handle, count: int, delay: Handle | None = None) -> Pending[Elapsed]:
        """Runs the plan `count` times, back to back, on an idle device.

        `delay` is a bound plan that goes first and is not in the device's time. With it, nothing starts until all the
        runs are enqueued.
        """
