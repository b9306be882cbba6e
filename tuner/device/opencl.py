"""The `Backend` for a device of this machine, through PyOpenCL. It runs plans with the runtime's own `Executable`."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from tuner.device.backend import Backend, DeviceError, Elapsed, Pending, Region
from tuner.device.builds.programs import binary_of, build_for
from tuner.device.capabilities import Capabilities
from tuner.device.discovery import all_devices, device_names, open_queue
from tuner.device.executor import Buffers, Executable, Executor, Values
from tuner.device.group_limits import require_group_sizes
from tuner.device.images import create_given_image
from tuner.device.queries import IDENTITY, PlatformInfo
from tuner.device.signatures import Declared, Signature, declared
from tuner.device.spills import private_bytes
from tuner.errors import TuningError
from tuner.plan.plan import GivenImage, Launch, Plan


@contextmanager
def _device_errors() -> Iterator[None]:
    try:
        yield
    except cl.Error as error:
        raise DeviceError(str(error)) from None


@_device_errors()
def open_backend(index: int, device: Capabilities, debug: Path | None = None) -> Backend:
    """For the device at this index of `all_devices()`, which another process has described."""
    if device_names()[index : index + 1] != [device.model_name]:
        raise TuningError(f"{device.name} is no longer listed")
    queue = open_queue(all_devices()[index], profiling=True)
    return OpenCLBackend(Executor(queue, device, store_binaries=not device.slow_binaries, debug=debug))


@dataclass
class _Buffer:
    whole: cl.Buffer
    parts: dict[tuple[int, int], cl.Buffer] = field(default_factory=dict)

    def part(self, offset: int, nbytes: int) -> cl.Buffer:
        if offset == 0:
            return self.whole
        if (offset, nbytes) not in self.parts:
            self.parts[offset, nbytes] = self.whole.get_sub_region(offset, max(nbytes, 1))
        return self.parts[offset, nbytes]


@dataclass(frozen=True)
class _Bound:
    executable: Executable
    values: Values
    written_images: list[tuple[cl.Image, Region]]
    memory: Mapping[str, Region]
    """Keeps the whole buffers alive."""


class OpenCLBackend:
    """The executor's queue must be in order, and have profiling on for `time`."""

    def __init__(self, executor: Executor) -> None:
        self._executor, self._queue = executor, executor.queue

    def describe(self) -> Capabilities:
        return self._executor.device

    @_device_errors()
    def build(self, plan: Plan, *, cache: bool = True) -> Executable:
        executor = self._executor if cache else Executor(self._queue, self.describe(), store_binaries=False)
        built = Executable(executor, plan)
        require_group_sizes(executor, plan)
        return built

    def private_bytes(self, built: Executable) -> list[int]:
        return private_bytes(built.executor, built.plan)

    @_device_errors()
    def binary(self, launch: Launch) -> bytes:
        return binary_of(self._executor.program(launch.program), self._queue.device)

    def identity(self) -> bytes:
        device = self._queue.device
        answers = (
            getattr(device.platform if isinstance(q, PlatformInfo) else device, q.name.lower()) for q in IDENTITY
        )
        return b"".join(answer.encode() + b"\0" for answer in answers)

    @_device_errors()
    def signature(self, launch: Launch) -> Signature:
        """Builds from source, because a cached binary does not describe its arguments."""
        unbuilt = cl.Program(self._queue.context, launch.program.source)
        program = build_for(self._queue, unbuilt, (*launch.program.options, "-cl-kernel-arg-info"))
        names = tuple(filter(None, program.kernel_names.split(";")))
        if launch.kernel not in names:
            return Signature(names)
        kernel = cl.Kernel(program, launch.kernel)
        try:
            return Signature(names, kernel.num_args, tuple(_declared(kernel, i) for i in range(kernel.num_args)))
        except cl.Error:
            return Signature(names, kernel.num_args)

    @_device_errors()
    def allocate(self, nbytes: int) -> Region:
        buffer = self._executor.allocate(4 * (nbytes // 4 + 1))
        cl.enqueue_fill_buffer(self._queue, buffer, np.full(1, 0xFFFFFFFF, np.uint32), 0, buffer.size)
        return Region(_Buffer(buffer), 0, nbytes)

    @_device_errors()
    def write(self, target: Region, source: NDArray[Any] | Region) -> None:
        whole, offset = target.buffer.whole, target.offset
        if isinstance(source, Region):
            origin, nbytes = source.buffer.whole, source.nbytes
            cl.enqueue_copy(self._queue, whole, origin, dst_offset=offset, src_offset=source.offset, byte_count=nbytes)
        else:
            cl.enqueue_copy(self._queue, whole, source, dst_offset=offset)

    @_device_errors()
    def read(self, source: Region) -> Pending[bytes]:
        data = np.empty(source.nbytes, np.uint8)
        cl.enqueue_copy(self._queue, data, source.buffer.whole, src_offset=source.offset)
        return data.tobytes

    @_device_errors()
    def bind(self, built: Executable, memory: Mapping[str, Region], values: Values) -> _Bound:
        executable = Executable(built.executor, built.plan)
        buffers: Buffers = {name: region.buffer.part(region.offset, region.nbytes) for name, region in memory.items()}
        given = {arg.name: arg for launch in built.plan.launches for arg in launch.args if isinstance(arg, GivenImage)}
        images = {name: create_given_image(self._queue.context, arg) for name, arg in given.items()}
        self._copy_images([(images[name], memory[name]) for name in given if not given[name].writable], fill=True)
        written = [(images[name], memory[name]) for name in given if given[name].writable]
        executable.bind(buffers | executable.prepare(buffers) | images)
        executable.set(values)
        return _Bound(executable, values, written, memory)

    @_device_errors()
    def run(self, bound: _Bound) -> None:
        self._copy_images(bound.written_images, fill=True)
        bound.executable.run({})
        self._copy_images(bound.written_images, fill=False)

    @_device_errors()
    def time(self, bound: _Bound, count: int, delay: _Bound | None = None) -> Pending[Elapsed]:
        self._copy_images(bound.written_images, fill=True)
        self._queue.finish()
        executable, events, started = bound.executable, [], time.perf_counter()
        with self.held_behind(delay) if delay and not executable.finishes else nullcontext():
            for number in range(count):  # only the first step and the last get an event, as the runtime saves them too
                ends = (0,) * (number == 0) + (len(executable.plan.steps) - 1,) * (number == count - 1)
                events += executable.run({}, None, ends)
        events[-1].wait()
        host_us = (time.perf_counter() - started) * 1e6
        device_us = None
        with suppress(cl.Error):  # some drivers hold no times for some commands
            if self.describe().event_times:
                device_us = (events[-1].profile.end - events[0].profile.start) / 1e3
        self._copy_images(bound.written_images, fill=False)
        return lambda: Elapsed(host_us, device_us)

    @contextmanager
    def held_behind(self, delay: _Bound) -> Iterator[None]:
        """What is enqueued in the block follows `delay`, which a user event holds back until the block ends."""
        gate = cl.UserEvent(self._executor.context)
        try:
            delay.executable.run({}, [gate])
            yield
        finally:
            gate.set_status(cl.command_execution_status.COMPLETE)

    def _copy_images(self, images: list[tuple[cl.Image, Region]], *, fill: bool) -> None:
        for image, region in images:
            buffer = region.buffer.whole  # PoCL 3.0 crashes on a sub-buffer here
            ends: tuple[Any, Any] = (image, buffer) if fill else (buffer, image)
            place: dict[str, Any] = {"offset": region.offset, "origin": (0, 0), "region": (image.width, image.height)}
            cl.enqueue_copy(self._queue, *ends, **place)


def _declared(kernel: cl.Kernel, index: int) -> Declared:
    info = cl.kernel_arg_info
    queries = (info.NAME, info.TYPE_NAME, info.ADDRESS_QUALIFIER, info.ACCESS_QUALIFIER, info.TYPE_QUALIFIER)
    answers: list[Any] = [kernel.get_arg_info(index, query) for query in queries]
    return declared(*answers)
