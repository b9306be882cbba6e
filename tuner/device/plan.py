"""A plan: everything that a call does on the device, as plain data.

The tuner times plans, the runtime runs them and the C export writes them out. A plan names memory and never holds it.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Program:
    source: str
    options: tuple[str, ...] = ()
    ptx_target: str | None = None
    """Set where the driver's PTX must be edited before it is loaded; see `programs.retarget`."""


@dataclass(frozen=True)
class Memory:
    """A kernel argument: the caller's buffer, the scratch buffer or the image of this name."""

    name: str


@dataclass(frozen=True)
class GivenImage(Memory):
    """The caller's own 2-D image, which the plan neither makes nor fills."""

    dtype: str
    width: int
    height: int
    channels: int
    writable: bool


@dataclass(frozen=True)
class Scalar:
    dtype: str
    value: int | float


@dataclass(frozen=True)
class Value:
    """A scalar that the caller gives at each run, such as a scale."""

    dtype: str
    name: str


@dataclass(frozen=True)
class Local:
    nbytes: int


Argument = Memory | Scalar | Value | Local | None


@dataclass(frozen=True)
class Launch:
    program: Program
    kernel: str
    global_size: tuple[int, ...]
    local_size: tuple[int, ...] | None
    args: tuple[Argument, ...]
    foreign: bool = False
    """A user wrote the kernel, so it may not take these arguments."""


@dataclass(frozen=True)
class Scratch:
    name: str
    nbytes: int
    constant: bool = False
    """Written by the preparation and kept with the weights."""


@dataclass(frozen=True)
class Image:
    """A 2-D RGBA image of a buffer. It aliases the buffer, or else a `Transfer` copies between the two."""

    name: str
    buffer: str
    dtype: str
    width: int
    height: int
    offset: int = 0
    alias_pitch: int | None = None
    writable: bool = False
    constant: bool = False


@dataclass(frozen=True)
class Transfer:
    """Fills a read-only image from its buffer, or empties a writable one into it."""

    image: Image


Step = Launch | Transfer


@dataclass(frozen=True)
class Plan:
    steps: tuple[Step, ...]
    preparation: tuple[Step, ...] = ()
    """Runs once for constant weights, and is no part of the plan's time."""
    scratch: tuple[Scratch, ...] = ()
    images: tuple[Image, ...] = ()

    @property
    def launches(self) -> tuple[Launch, ...]:
        return tuple(step for step in self.preparation + self.steps if isinstance(step, Launch))
