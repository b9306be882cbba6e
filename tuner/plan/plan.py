"""A plan: everything that a call does on the device, as plain data.

The tuner times plans, the runtime runs them and the C export writes them out. A plan names memory and never holds it.

A plan with a `region` serves many sizes. It then has an `Expression` in the place of each `int` that depends on them:
a scalar's value, a grid, a local size, the bytes of `Local`, or an image's geometry. In its preparation only a launch
that sets up state has any, and that launch runs again whenever they change.
"""

from dataclasses import dataclass, field
from typing import Literal

from tuner.plan.expressions import Expression
from tuner.plan.regions import Region
from tuner.plan.sizes import Symbolic, frozen, most


def _freeze(record: object, *names: str) -> None:
    """A plan outlives the trace that made it, and is compared and hashed as plain data."""
    for name in names:
        value = getattr(record, name)
        if type(value) is Symbolic:
            object.__setattr__(record, name, frozen(value))
        elif type(value) is tuple and Symbolic in map(type, value):
            object.__setattr__(record, name, tuple(map(frozen, value)))


@dataclass(frozen=True)
class Program:
    source: str
    options: tuple[str, ...] = ()
    ptx_target: str | None = None
    """Set where the driver's PTX must be edited before it is loaded; see `programs.retarget`."""


@dataclass(frozen=True, kw_only=True)
class PackedProgram(Program):
    """Its `kernel` takes the arguments that are no numbers, and then one struct of the numbers; see `plan.packing`.

    A launch of it lists its arguments as the source does, so where it does not build, `plain` runs in its place.
    """

    kernel: str
    offsets: tuple[int | None, ...]
    """For each of the kernel's arguments in the source: where it lies in the struct, or None."""
    nbytes: int

    @property
    def plain(self) -> Program:
        return Program(self.source, self.options, self.ptx_target)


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


Role = Literal["size", "stride", "offset", "multiplier", "shift", "other"]
"""Strides and offsets are in bytes. A multiplier and a shift divide by the size of the same name."""


@dataclass(frozen=True)
class Scalar:
    """A number that is fixed with the plan. Its role and name are for exports, and change nothing that runs."""

    dtype: str
    value: int | float
    role: Role = "other"
    name: str = ""
    """Which one of that role, such as the size `m` or the offset of `lhs`."""

    def __post_init__(self) -> None:
        _freeze(self, "value")


def sizes(**named: int) -> tuple[Scalar, ...]:
    return tuple(Scalar("int32", value, "size", name) for name, value in named.items())


def strides(**named: int) -> tuple[Scalar, ...]:
    return tuple(Scalar("int64", value, "stride", name) for name, value in named.items())


def offsets(**named: int) -> tuple[Scalar, ...]:
    return tuple(Scalar("int64", value, "offset", name) for name, value in named.items())


def divisors(**named: int) -> tuple[Scalar, ...]:
    """Each as a `Divisor` of `types.h`: the size, and the multiplier and shift that divide by it."""
    args: list[Scalar] = []
    for name, value in named.items():
        shift = (value - 1).bit_length()
        multiplier = (((1 << shift) - value) << 32) // value + 1
        args += sizes(**{name: value})
        args += Scalar("uint32", multiplier, "multiplier", name), Scalar("uint32", shift, "shift", name)
    return tuple(args)


@dataclass(frozen=True)
class Value:
    """A scalar that the caller gives at each run, such as a scale."""

    dtype: str
    name: str


@dataclass(frozen=True)
class Local:
    nbytes: int

    def __post_init__(self) -> None:
        _freeze(self, "nbytes")


@dataclass(frozen=True)
class Bytes:
    """A vector or a struct, as `clSetKernelArg` takes it on a little-endian device."""

    data: bytes
    name: str


Argument = Memory | Scalar | Value | Local | Bytes | None


@dataclass(frozen=True)
class Launch:
    program: Program
    kernel: str
    global_size: tuple[int, ...]
    local_size: tuple[int, ...] | None
    args: tuple[Argument, ...]
    user_kernel: bool = False
    """A user wrote the kernel, so it may not take these arguments."""
    settings: tuple[tuple[str, object], ...] = field(default=(), compare=False)
    """Its parameters' values, for that user's own verification. They are not sent to a worker."""
    form: str = field(default="", compare=False)
    """For a launch that prepares weights and takes more than it uses: all on which its result depends, but memory."""
    stored_run: int = field(default=0, compare=False)
    """For a launch that finishes a product and can take post-ops: the neighbouring columns that it stores together."""

    def __post_init__(self) -> None:
        _freeze(self, "global_size", "local_size")

    @property
    def varies(self) -> bool:
        numbers = (number for arg in self.args if isinstance(arg, Scalar | Local) for number in vars(arg).values())
        return Expression in map(type, (*self.global_size, *(self.local_size or ()), *numbers))


ScratchKind = Literal["temporary", "prepared", "state"]
"""Temporary memory means nothing between runs. Prepared memory is what the preparation makes of constant weights, and
is kept with them. State is the plan's own: it is set up once, and its steps may change it, so no two queues share it.
"""


@dataclass(frozen=True)
class Scratch:
    name: str
    nbytes: int
    """Always a plain number: enough for every size that the plan serves."""
    kind: ScratchKind = "temporary"
    needs: int = field(default=-1, compare=False, repr=False)
    """The bytes that one size takes, which may be an expression. It follows from the `nbytes` that is first given."""

    def __post_init__(self) -> None:
        if self.needs == -1:
            object.__setattr__(self, "needs", frozen(self.nbytes))
        object.__setattr__(self, "nbytes", most(self.nbytes))

    @property
    def constant(self) -> bool:
        """Whether it lasts from run to run."""
        return self.kind != "temporary"


@dataclass(frozen=True)
class Image:
    """An RGBA image of a buffer. It aliases the buffer, or else a `Transfer` copies between the two."""

    name: str
    buffer: str
    dtype: str
    width: int
    height: int
    """0 for an `image1d_buffer_t`, which is only read. Its pitch is its bytes."""
    offset: int = 0
    alias_pitch: int | None = None
    writable: bool = False
    constant: bool = False

    def __post_init__(self) -> None:
        _freeze(self, "width", "height", "offset", "alias_pitch")

    @property
    def varies(self) -> bool:
        return Expression in map(type, vars(self).values())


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
    region: Region | None = None
    """The sizes that it serves, where it is for more than one."""

    @property
    def setup(self) -> dict[str, Launch]:
        """The launch of the preparation that sets up each buffer of state, by that buffer's name."""
        state = {Memory(scratch.name) for scratch in self.scratch if scratch.kind == "state"}
        launches = (step for step in self.preparation if isinstance(step, Launch))
        return {buffer.name: launch for launch in launches for buffer in state.intersection(launch.args)}

    @property
    def launches(self) -> tuple[Launch, ...]:
        return tuple(step for step in self.preparation + self.steps if isinstance(step, Launch))
