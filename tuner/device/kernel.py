"""A launch with a kernel object of its own, which keeps its arguments from run to run."""

import ctypes
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

import pyopencl as cl

from tuner.device.loader import direct
from tuner.errors import BuildError
from tuner.plan.dtypes import DTYPES
from tuner.plan.expressions import Expression, Integer
from tuner.plan.packing import driver_arguments
from tuner.plan.plan import Bytes, Launch, Local, Memory, PackedProgram, Scalar, Value
from tuner.plan.sizes import mapped
from tuner.plan.wire import scalar_bytes

Waits = Sequence[cl.Event] | None
Setter = Callable[[Any], None]


class Kernel:
    """It goes past PyOpenCL, which asks for an event with every launch and takes 6 µs to set an argument to bytes.

    Where the driver refuses such a call, PyOpenCL repeats it and raises its usual error.

    Attributes:
        memory, values: Each named argument, with the function that sets it.
        sizes: Each number that depends on the dimensions, with its dtype, and its index among the arguments or the
            function that takes its bytes. One without a dtype is no scalar, and its function takes an `int`.
        send_struct: For a packed program: gives the driver the numbers that `sizes` have changed.
        nd_range: The kernel, its dimensions, offset and sizes, as the driver takes them.
        try_enqueue: Enqueues it with no event and no wait, and returns the driver's status.
    """

    def __init__(self, queue: cl.CommandQueue, program: cl.Program, launch: Launch) -> None:
        self._queue = queue
        self.sizes: list[tuple[Expression, str | None, int | Setter]] = []
        self.send_struct: Callable[[], None] | None = None
        packs = isinstance(launch.program, PackedProgram)
        args = driver_arguments(mapped(launch, lambda _: 0), defaultdict(int)) if packs else launch.args
        try:
            self.handle = handle = cl.Kernel(program, launch.kernel)
        except cl.Error:
            raise BuildError(f"the program has no kernel called {launch.kernel!r}") from None
        if handle.num_args != len(args):
            raise BuildError(f"the kernel {launch.kernel!r} takes {handle.num_args} arguments, not {len(args)}")
        self.memory: list[tuple[str, Setter]] = []
        self.values: list[tuple[str, Setter]] = []
        try:
            for index, arg in enumerate(args):
                if isinstance(arg, Memory):
                    self.memory.append((arg.name, partial(handle.set_arg, index)))
                elif isinstance(arg, Value):
                    self.values.append((arg.name, partial(_set_number, _bytes_setter(handle, index), arg.dtype)))
                elif isinstance(arg, Scalar) and isinstance(value := cast("object", arg.value), Expression):
                    self.sizes.append((value, arg.dtype, index))
                elif isinstance(arg, Local) and isinstance(value := cast("object", arg.nbytes), Expression):
                    self.sizes.append((value, None, partial(_set_local, handle, index)))
                elif isinstance(arg, Scalar):
                    _bytes_setter(handle, index)(scalar_bytes(arg))
                elif isinstance(arg, Bytes):
                    self.values.append((arg.name, set_bytes := _bytes_setter(handle, index)))
                    set_bytes(arg.data)
                else:
                    local: Any = cl.LocalMemory(arg.nbytes) if isinstance(arg, Local) else None
                    handle.set_arg(index, local)
        except cl.Error as error:
            raise BuildError(f"the kernel {launch.kernel!r} does not take its argument {index}: {error}") from None
        if isinstance(launch.program, PackedProgram):
            self._name_members(launch.args, launch.program, args[-1])
        self._grid, self._group = (size and self._array(size) for size in (launch.global_size, launch.local_size))
        self.nd_range = (ctypes.c_void_p(handle.int_ptr), len(launch.global_size), None, self._grid, self._group)
        self._enqueue = partial(direct("clEnqueueNDRangeKernel"), ctypes.c_void_p(queue.int_ptr), *self.nd_range)
        self.try_enqueue: Callable[[], int] = partial(self._enqueue, 0, None, None)

    def enqueue(self, wait_for: Waits, needs_event: bool) -> cl.Event | None:
        if not needs_event:
            waits = (ctypes.c_void_p * len(wait_for))(*[event.int_ptr for event in wait_for]) if wait_for else None
            if not self._enqueue(len(waits) if waits else 0, waits, None):
                return None
        group = tuple(self._group) if self._group else None
        return cl.enqueue_nd_range_kernel(self._queue, self.handle, tuple(self._grid or ()), group, None, wait_for)

    def _array(self, sizes: Sequence[Integer]) -> Any:
        """The driver reads it at each enqueue, so it can change in place."""
        array = (ctypes.c_size_t * len(sizes))()
        for axis, size in enumerate(sizes):
            if isinstance(size, Expression):
                self.sizes.append((size, None, partial(array.__setitem__, axis)))
            else:
                array[axis] = size
        return array

    def _name_members(self, args: Sequence[Any], program: PackedProgram, initial: Any) -> None:
        """In the place of the struct, which is the last argument."""
        (_, set_struct), struct = self.values.pop(), bytearray(initial.data)
        self.send_struct = send = lambda: set_struct(bytes(struct))
        for arg, offset in zip(args, program.offsets, strict=True):
            if offset is not None:
                member = partial(struct.__setitem__, slice(offset, offset + DTYPES[arg.dtype].nbytes(1)))
                if isinstance(arg, Value):
                    self.values.append((arg.name, partial(_set_number, partial(_set_member, member, send), arg.dtype)))
                elif isinstance(arg.value, Expression):
                    self.sizes.append((arg.value, arg.dtype, member))


def _bytes_setter(kernel: cl.Kernel, index: int) -> Setter:
    set_argument, handle = direct("clSetKernelArg"), ctypes.c_void_p(kernel.int_ptr)

    def set_bytes(data: bytes) -> None:
        if set_argument(handle, index, ctypes.c_size_t(len(data)), data):
            kernel.set_arg(index, data)

    return set_bytes


def _set_number(set_bytes: Setter, dtype: str, number: int | float) -> None:
    set_bytes(scalar_bytes(Scalar(dtype, number)))


def _set_member(member: Setter, send_struct: Callable[[], None], data: bytes) -> None:
    member(data)
    send_struct()


def _set_local(kernel: Any, index: int, nbytes: int) -> None:
    kernel.set_arg(index, cl.LocalMemory(nbytes))
