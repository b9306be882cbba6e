"""Building programs, through the cache on disk."""

import contextlib
import hashlib
import re
import warnings
from dataclasses import replace
from pathlib import Path

import pyopencl as cl

from tuner.device.builds.build_process import CrashGuard
from tuner.device.cache import CacheSlot
from tuner.device.capabilities import Capabilities
from tuner.device.nvidia.packing import packed_ptx
from tuner.device.pocl.target import set_target
from tuner.errors import BuildError
from tuner.files import replace_file
from tuner.plan.plan import PackedProgram, Program

_HIDDEN = b"//cltune:"

_MOST_READ = 8
"""PoCL keeps 128 kernels loaded, and each whose binary is read holds its place for good. Once none is left, any launch
loads its kernel anew. So a process stores only so many, and leaves the rest to other processes."""
_binaries_read: list[Program] = []


def can_store(programs: int, device: Capabilities) -> bool:
    """Whether this process may read so many more binaries."""
    return not device.slow_binaries or len(_binaries_read) + programs <= _MOST_READ


def retarget(ptx: bytes, target: str) -> bytes:
    """Uncovers the instructions that a kernel hid in comments, and names the target that has them.

    No build option of NVIDIA's driver selects `sm_90a`, but its binaries are PTX text, which it loads edited too.
    A hidden `.maxnreg` moves to the head of its kernel, where no OpenCL C can put it.
    """
    before, found, after = ptx.partition(_HIDDEN + b".maxnreg")
    if found:
        count, _, after = after.partition(b"\n")
        head_end = before.index(b"\n", before.rindex(b".reqntid"))
        ptx = before[:head_end] + b"\n.maxnreg" + count + before[head_end:] + b"\n" + after
    return re.sub(rb"\.target\s+sm_\d+a?", f".target {target}".encode(), ptx.replace(_HIDDEN, b""))


def build_for(queue: cl.CommandQueue, unbuilt: cl.Program, options: tuple[str, ...]) -> cl.Program:
    try:
        with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            # False turns PyOpenCL's own cache off.
            built: cl.Program = unbuilt.build(list(options), [queue.device], False)  # type: ignore[arg-type]
    except cl.Error as error:
        raise BuildError(str(error)) from None
    return built


def _stored_binary(built: cl.Program, device: cl.Device) -> bytes:
    return bytes(built.binaries[built.devices.index(device)])


def binary_of(built: cl.Program, device: cl.Device) -> bytes:
    """Some Mali drivers compile in `clCreateKernel`, and a binary that is read before that lacks the machine code."""
    with contextlib.suppress(cl.Error):
        built.all_kernels()
    return _stored_binary(built, device)


def cache_slot(program: Program, device: Capabilities) -> CacheSlot:
    return CacheSlot("programs", device.vendor, device.model_name, device.driver, program)


class DebugFiles:
    """Making one writes the source and options of `program`, which is the one to build."""

    def __init__(self, directory: Path, program: Program, device: Capabilities) -> None:
        if device.arm_printf:
            program = replace(program, options=(*program.options, "-DWITH_ARM_PRINTF=1"))
        self.program, self._stem = program, directory / hashlib.sha256(repr(program).encode()).hexdigest()[:16]
        replace_file(self._stem.with_suffix(".cl"), program.source.encode())
        replace_file(self._stem.with_suffix(".options"), " ".join(program.options).encode())

    def write_log(self, log: str) -> None:
        replace_file(self._stem.with_suffix(".log"), log.encode())


class Compiler:
    """Builds programs for one device of a context. With `debug`, their source, options and log are kept there.

    `launches` says that this process runs kernels too.
    """

    def __init__(
        self, queue: cl.CommandQueue, device: Capabilities, *, store: bool, debug: Path | None, launches: bool = True
    ) -> None:
        self._queue = queue
        self._launches = launches
        self._device = device
        self._store = store
        self._debug = debug
        self._guard = CrashGuard(device) if device.fragile_compiler else None
        set_target(queue.device)

    def build(self, program: Program) -> cl.Program:
        slot = cache_slot(program, self._device)
        if self._guard and not slot.read():
            self._guard.try_build(program)
        if self._debug and not isinstance(program, PackedProgram):
            return self._build_for_debugging(program, self._debug)
        # PoCL adds what it compiles at launches only to the binary of a program that was built from source.
        if (self._store or not self._device.slow_binaries) and (binary := slot.read()):
            with contextlib.suppress(BuildError):
                return self._load(binary)
        if isinstance(program, PackedProgram):
            plain = cache_slot(program.plain, self._device).read() or binary_of(
                self.build(program.plain), self._queue.device
            )
            built = self._load(packed_ptx(program, plain))
        else:
            built = self._compile(replace(program, options=(*program.options, "-w")))  # PoCL prints warnings to stderr
        if self._store and (not self._launches or can_store(1, self._device)):
            if self._launches and self._device.slow_binaries:
                _binaries_read.append(program)
            slot.write(binary_of(built, self._queue.device))
        return built

    def _build_for_debugging(self, program: Program, directory: Path) -> cl.Program:
        files = DebugFiles(directory, program, self._device)
        try:
            built = self._compile(files.program)
        except BuildError as error:
            files.write_log(str(error))
            raise
        log = built.get_build_info(self._queue.device, cl.program_build_info.LOG)  # type: ignore[no-untyped-call]
        files.write_log(log)
        return built

    def _compile(self, program: Program) -> cl.Program:
        built = build_for(self._queue, cl.Program(self._queue.context, program.source), program.options)
        if not program.ptx_target:
            return built
        return self._load(retarget(_stored_binary(built, self._queue.device), program.ptx_target))

    def _load(self, binary: bytes) -> cl.Program:
        try:
            loaded = cl.Program(self._queue.context, [self._queue.device], [binary])
        except cl.Error as error:
            raise BuildError(str(error)) from None
        return build_for(self._queue, loaded, ())
