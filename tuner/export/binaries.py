"""A driver's binaries of the programs that a bundle runs first, so that it starts there without compiling."""

from collections.abc import Iterable, Mapping
from contextlib import suppress

from tuner.device.backend import Backend, DeviceError
from tuner.errors import BuildError
from tuner.plan.joining import memory_of
from tuner.plan.plan import Launch, Plan, Program

_SMALL_GRID = 2**16 - 1
"""PoCL compiles a kernel once for grids below this, and once for the others."""


def _compiled_for(launch: Launch) -> object:
    return launch.program, launch.kernel, launch.local_size, max(launch.global_size) < _SMALL_GRID


def _launch(backend: Backend, plan: Plan, buffers: Mapping[str, int]) -> None:
    """On memory that holds anything."""
    used = memory_of((*plan.preparation, *plan.steps), plan.images)
    sizes = {name: buffers[name] for name in used & buffers.keys()} | {own.name: own.nbytes for own in plan.scratch}
    memory = {name: backend.allocate(nbytes) for name, nbytes in sizes.items()}
    bound = backend.bind(backend.build(plan), memory, {})
    backend.run(bound)
    backend.read(backend.allocate(1))()


def binaries_of(backend: Backend, plans: Iterable[Plan], buffers: Mapping[str, int]) -> dict[Program, bytes]:
    """Each plan is for one size, and `buffers` has the bytes of the memory that it does not declare.

    Some drivers compile at a first launch, so each kernel is launched before any binary is read.
    """
    launched: set[object] = set()
    programs: dict[Program, Launch] = {}
    for plan in plans:
        kinds = set(map(_compiled_for, plan.launches))
        if not kinds <= launched and all(min(launch.global_size) for launch in plan.launches):
            with suppress(BuildError, DeviceError):  # the C runtime finds that too, and falls back
                _launch(backend, plan, buffers)
            launched |= kinds
            programs |= {launch.program: launch for launch in plan.launches}
    found = {}
    for program, launch in programs.items():
        with suppress(BuildError, DeviceError):
            found[program] = backend.binary(launch)
    return {program: binary for program, binary in found.items() if binary}
