"""The `Backend` for a device that an agent drives."""

import hashlib
import itertools
import math
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.device.backend import Elapsed, Pending, Region
from tuner.device.builds.programs import DebugFiles
from tuner.device.capabilities import Capabilities
from tuner.device.group_limits import GroupSizeError
from tuner.device.queries import IDENTITY, PlatformInfo
from tuner.device.signatures import Signature, declared
from tuner.errors import BuildError
from tuner.plan import wire
from tuner.plan.plan import GivenImage, Launch, Memory, Plan, Scalar, Value
from tuner.remote.connection import Connection
from tuner.remote.protocol import CHUNK, Field, Request

_KEPT_BYTES = 1 << 10
"""An array of at least this size is kept on the device for the run's other agents."""


@dataclass
class _Object:
    """One of the agent's. Dropping it puts its number in `dropped`, to be released with the next request."""

    number: int
    dropped: deque[int]
    parts: dict[tuple[int, int], "_Object"] = field(default_factory=dict)
    """A buffer's sub-buffers, by offset and size."""

    def __del__(self) -> None:
        self.dropped.append(self.number)


@dataclass(frozen=True)
class _Built:
    own: _Object
    plan: Plan
    log: str
    group_limits: list[int]
    """Of each launch's kernel, as is the next."""
    private_bytes: list[int]


@dataclass(frozen=True)
class _Bound:
    own: _Object
    written_images: list[tuple[_Object, GivenImage, Region]]


def _fields(region: Region) -> tuple[int, int, int]:
    return region.buffer.number, region.offset, region.nbytes


def _chunks(region: Region) -> list[Region]:
    return [region.part(at, min(CHUNK, region.nbytes - at)) for at in range(0, region.nbytes, CHUNK)]


def _is_uniform(data: NDArray[np.uint8]) -> bool:
    return bool((data[:64] == data[:1]).all() and (data == data[:1]).all())


class RemoteBackend:
    """`index` is among the agent's devices. With `keep`, an array crosses the link once for all of a run's agents."""

    def __init__(
        self, connection: Connection, index: int, device: Capabilities, debug: Path | None = None, *, keep: bool = True
    ) -> None:
        self._connection, self._device, self._debug, self._keep = connection, device, debug, keep
        self._index = index
        self._numbers, self._free, self._dropped = itertools.count(), list[int](), deque[int]()
        self._keep_for_debugging = lru_cache(256)(self._write_debug_files)
        connection.send(Request.DEVICES)
        connection.send(Request.OPEN, index, debug is not None)()

    def _create(self, kind: Request, *fields: Field) -> tuple[_Object, Pending[Any]]:
        while self._dropped:
            self._free.append(self._dropped.popleft())
            self._connection.send(Request.RELEASE, self._free[-1])
        created = _Object(self._free.pop() if self._free else next(self._numbers), self._dropped)
        return created, self._connection.send(kind, created.number, *fields)

    def close(self) -> None:
        self._connection.close()

    def describe(self) -> Capabilities:
        return self._device

    def build(self, plan: Plan, *, cache: bool = True) -> _Built:
        if self._debug and cache:
            preparation, steps = (
                tuple(self._keep_for_debugging(step) if isinstance(step, Launch) else step for step in steps)
                for steps in (plan.preparation, plan.steps)
            )
            plan = replace(plan, preparation=preparation, steps=steps)
        built = self.build_unchecked(plan, store=cache and not self._device.slow_binaries)
        for launch, limit in zip(plan.launches, built.group_limits, strict=True):
            if self._device.kernel_group_limits and (size := math.prod(launch.local_size or ())) > limit:
                raise GroupSizeError(launch.kernel, size, limit)
        return built

    def build_unchecked(self, plan: Plan, *, store: bool = False) -> _Built:
        """Without comparing its work-groups with the kernels' limits."""
        own, pending = self._create(Request.BUILD, store, wire.encode(plan))
        reply = pending()
        log = reply.text() or ""
        kernels = [(reply.number() or self._device.max_group_size, reply.number()) for _ in plan.launches]
        return _Built(own, plan, log, [limit for limit, _ in kernels], [nbytes for _, nbytes in kernels])

    def private_bytes(self, built: _Built) -> list[int]:
        return built.private_bytes[sum(isinstance(step, Launch) for step in built.plan.preparation) :]

    def binary(self, launch: Launch) -> bytes:
        built = self.build_unchecked(Plan((launch,)))
        return self._connection.send(Request.BINARIES, built.own.number)().optional() or b""

    def identity(self) -> bytes:
        send = self._connection.send
        replies = [send(Request.QUERY, self._index, isinstance(query, PlatformInfo), query) for query in IDENTITY]
        return b"".join((reply().optional() or b"").partition(b"\0")[0] + b"\0" for reply in replies)

    def _write_debug_files(self, launch: Launch) -> Launch:
        assert self._debug is not None
        files = DebugFiles(self._debug, launch.program, self._device)
        launch = replace(launch, program=files.program)
        try:
            files.write_log(self.build_unchecked(Plan((launch,))).log)
        except BuildError as error:
            files.write_log(str(error))
            raise
        return launch

    def signature(self, launch: Launch) -> Signature:
        program = launch.program
        reply = self._connection.send(Request.SIGNATURE, program.source, " ".join(program.options), launch.kernel)()
        names, count, args = tuple(filter(None, (reply.text() or "").split(";"))), reply.number(), []
        for _ in range(count):
            space, access, spelled = reply.optional(), reply.optional(), reply.text()
            qualifiers, name = reply.optional(), reply.text()
            if space is None or access is None or spelled is None or qualifiers is None or name is None:
                return Signature(names, count)
            args.append(
                declared(name, spelled, *(int.from_bytes(number, "little") for number in (space, access, qualifiers)))
            )
        return Signature(names, count, tuple(args))

    def allocate(self, nbytes: int) -> Region:
        return Region(self._create(Request.ALLOCATE, 4 * (nbytes // 4 + 1))[0], 0, nbytes)

    def write(self, target: Region, source: NDArray[Any] | Region) -> None:
        send = self._connection.send
        if isinstance(source, Region):
            send(Request.COPY, *_fields(target), *_fields(source))
            return
        data = source.reshape(-1).view(np.uint8)
        uniform = _is_uniform(data)
        kept = self._keep and not uniform and data.size >= _KEPT_BYTES
        if kept and send(Request.RESTORE, *_fields(target), hashlib.sha256(data.data).hexdigest())().number():
            return
        for chunk in _chunks(target):
            start = chunk.offset - target.offset
            send(Request.WRITE, *_fields(chunk), data[start : start + (1 if uniform else chunk.nbytes)].data)
        if kept:
            send(Request.KEEP, *_fields(target))()  # other agents wait for this

    def read(self, source: Region) -> Pending[bytes]:
        chunks = [(self._connection.send(Request.READ, *_fields(chunk)), chunk.nbytes) for chunk in _chunks(source)]
        # One byte stands for a chunk in which all are equal.
        return cache(lambda: b"".join((data := reply().rest()) * (size // len(data)) for reply, size in chunks))

    def _part(self, region: Region) -> _Object:
        whole: _Object = region.buffer
        if region.offset == 0:
            return whole
        if (place := (region.offset, max(region.nbytes, 1))) not in whole.parts:
            whole.parts[place] = self._create(Request.PART, whole.number, *place)[0]
        return whole.parts[place]

    def bind(self, built: _Built, memory: Mapping[str, Region], values: Mapping[str, int | float]) -> _Bound:
        plan = built.plan
        args = [arg for launch in plan.launches for arg in launch.args]
        used = {arg.name for arg in args if isinstance(arg, Memory)} | {image.buffer for image in plan.images}
        given = {arg.name: arg for arg in args if isinstance(arg, GivenImage)}
        objects = {name: self._part(memory[name]) for name in memory if name in used and name not in given}
        for name, image in given.items():
            shape = (image.dtype, image.width, image.height, image.writable, image.channels)
            objects[name] = self._create(Request.IMAGE, *shape)[0]
        images = [(objects[name], image, memory[name]) for name, image in given.items()]
        self._copy_images([image for image in images if not image[1].writable], to_buffer=False)
        numbers = {
            arg.name: wire.scalar_bytes(Scalar(arg.dtype, values[arg.name]))
            for arg in args
            if isinstance(arg, Value) and arg.name in values
        }
        fields: list[Field] = [built.own.number]
        for named in ({name: handle.number for name, handle in objects.items()}, numbers):
            fields.append(len(named))
            for pair in named.items():
                fields += pair
        return _Bound(self._create(Request.BIND, *fields)[0], [image for image in images if image[1].writable])

    def _copy_images(self, images: Sequence[tuple[_Object, GivenImage, Region]], *, to_buffer: bool) -> None:
        for own, image, region in images:
            shape = (image.dtype, image.width, image.height, image.writable)
            self._connection.send(Request.TRANSFER, own.number, *shape, *_fields(region), to_buffer)

    def run(self, bound: _Bound) -> None:
        self._copy_images(bound.written_images, to_buffer=False)
        self._connection.send(Request.RUN, bound.own.number)
        self._copy_images(bound.written_images, to_buffer=True)

    def time(self, bound: _Bound, count: int, delay: _Bound | None = None) -> Pending[Elapsed]:
        self._copy_images(bound.written_images, to_buffer=False)
        pending = self._connection.send(
            Request.TIME, bound.own.number, count, *((1, delay.own.number) if delay else (0,))
        )
        self._copy_images(bound.written_images, to_buffer=True)

        @cache
        def elapsed() -> Elapsed:
            reply = pending()
            host_ns, start, end = (reply.number() for _ in range(3))
            return Elapsed(host_ns / 1e3, (end - start) / 1e3 if self._device.event_times and start else None)

        return elapsed
