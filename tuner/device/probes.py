"""Capabilities that no query reports. Each is found by running a small kernel, so another driver loses speed only."""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any, Protocol

import numpy as np
import pyopencl as cl

from tuner.device.backend import DeviceError
from tuner.device.cache import CacheSlot
from tuner.device.capabilities import Capabilities
from tuner.device.crews import crew_of, crew_threads
from tuner.device.executor import Executable, Executor
from tuner.device.group_limits import kernel_group_limit
from tuner.device.spills import kernel_private_bytes
from tuner.errors import BuildError
from tuner.plan.phases import PHASES_HEADER, persistent
from tuner.plan.plan import Launch, Memory, Plan, Scalar, Scratch
from tuner.plan.sources import Defines, bundled_program, kernel_source

WGMMA_TARGET = "sm_90a"
_GROUP = 128
_MMUL_PROBE, _MMUL_GROUP = "harness/mmul_probe.cl", 64
_LAUNCHES, _ROUNDS, _RELAYS = 64, 5, 200
_HARMLESS_PRIVATE_BYTES = 32
"""Such as the stack of a built-in function, or a vector at a ragged edge."""
# A work-group's share of shared memory on Hopper, A100 and the other recent chips, less the driver's own kilobyte.
_STATIC_LOCAL_KB = (226, 162, 98)


class Prober(Protocol):
    """Runs kernels on the device. It opens that only when it is first asked, as a new context takes seconds."""

    def output(self, plan: Plan, nbytes: int) -> bytes:
        """What the plan leaves in the buffer `passed`."""

    def group_limit(self, launch: Launch) -> int: ...

    def private_bytes(self, launch: Launch) -> int: ...

    def times(self, plan: Plan, rounds: int) -> list[float]:
        """Of each of so many runs, in microseconds by its host's clock. The plan may write a word to `passed`."""


class LocalProber:
    def __init__(self, device: cl.Device, known: Capabilities) -> None:
        known = replace(known, fragile_compiler=False)  # these kernels are too small for that
        self._executor = cache(lambda: Executor(cl.CommandQueue(cl.Context([device])), known, store_binaries=False))

    def output(self, plan: Plan, nbytes: int) -> bytes:
        executor, passed = self._executor(), np.zeros(nbytes, np.uint8)
        flags = executor.upload(passed)
        with suppress(cl.Error):
            Executable(executor, plan).run({"passed": flags})
            cl.enqueue_copy(executor.queue, passed, flags)
        return passed.tobytes()

    def group_limit(self, launch: Launch) -> int:
        return kernel_group_limit(self._executor(), launch.program, launch.kernel)

    def private_bytes(self, launch: Launch) -> int:
        return kernel_private_bytes(self._executor(), launch)

    def times(self, plan: Plan, rounds: int) -> list[float]:
        executor = self._executor()
        executable, memory, ends = Executable(executor, plan), {"passed": executor.allocate(4)}, [time.perf_counter()]
        for _ in range(rounds):
            executable.run(memory)
            executor.queue.finish()
            ends.append(time.perf_counter())
        return [float(seconds) * 1e6 for seconds in np.diff(ends)]


def probe(known: Capabilities, extensions: str, prober: Prober) -> Capabilities:
    """The answers are cached."""
    if "cl_nv_device_attribute_query" in extensions.split():
        known = _probed(known, _inline_ptx, prober, kernel_source("harness/probes.cl"))
        if known.inline_ptx:
            known = _probed(known, partial(_group_waits, known), prober, kernel_source(PHASES_HEADER))
    elif known.kind == "gpu" and known.kernel_group_limits:
        limit = _probed(known, _group_limit, prober, known.max_group_size).max_group_size
        known = replace(known, max_group_size=min(known.max_group_size, limit))
    if "cl_arm_matrix_multiply" in extensions.split():
        known = _probed(known, _mmul, prober, kernel_source(_MMUL_PROBE))
    # A GPU with NVIDIA's tensor cores keeps spills in its first cache, and some of its fastest kernels have them.
    if known.kind == "gpu" and not known.mma:
        known = _probed(known, _private_memory, prober)
    return _probed(known, _launch_cost, prober) if known.kind == "gpu" else known


def _probed(
    known: Capabilities, find: Callable[[Prober], dict[str, Any]], prober: Prober, *key: object
) -> Capabilities:
    slot = CacheSlot("probes", known.vendor, known.name, known.driver, getattr(find, "func", find).__name__, *key)
    if not (stored := slot.read()):
        try:
            stored = json.dumps(find(prober)).encode()
        except (BuildError, DeviceError, cl.Error):  # a broken driver is still listed, and reported when it is used
            return known
        slot.write(stored)
    return replace(known, **json.loads(stored))


def _shortest_launch() -> Launch:
    return Launch(bundled_program("harness/delay.cl", {}), "delay", (1,), (1,), (Memory("passed"), Scalar("int32", 0)))


def _group_limit(prober: Prober) -> dict[str, Any]:
    """That of the simplest kernel, as no other kernel gets more."""
    return {"max_group_size": prober.group_limit(_shortest_launch())}


def _private_memory(prober: Prober) -> dict[str, Any]:
    """Some drivers report a few bytes for every kernel, even the simplest."""
    return {"max_private_bytes": prober.private_bytes(_shortest_launch()) + _HARMLESS_PRIVATE_BYTES}


def _launch_cost(prober: Prober) -> dict[str, Any]:
    """By the quickest round, since the first wakes the device and others may be disturbed."""
    times = prober.times(Plan((_shortest_launch(),) * _LAUNCHES), _ROUNDS)
    return {"launch_us": max(1, round(min(times) / _LAUNCHES))}


def _mmul(prober: Prober) -> dict[str, Any]:
    """In two work-groups of the largest size that its family has."""
    program = bundled_program(_MMUL_PROBE, {})
    launch = Launch(program, "mmul_probe", (2 * _MMUL_GROUP,), (_MMUL_GROUP,), (Memory("passed"),))
    return {"mmul": _all_pass(prober, Plan((launch,)))}


def _group_waits(device: Capabilities, prober: Prober) -> dict[str, Any]:
    return {"group_waits": _all_pass(prober, relay_plan(device))}


def relay_plan(device: Capabilities) -> Plan:
    """A persistent launch that leaves a 1 in `passed` for each of its work-items, if its waits held."""
    crew, program = crew_of(device, crew_threads(device)[0]), bundled_program("harness/relay.cl", {})
    grid, ends = ((crew.groups * crew.threads,), (crew.threads,)), (Memory("even"), Memory("odd"))
    launches = (
        Launch(program, "relay_start", *grid, ends[:1]),
        *(Launch(program, "relay", *grid, ends[:: -1 if turn % 2 else 1]) for turn in range(_RELAYS)),
        Launch(program, "relay_end", *grid, (ends[0], Memory("passed"), Scalar("int32", _RELAYS))),
    )
    plan = persistent(launches, crew, {}, "counters")
    return replace(plan, scratch=(*plan.scratch, *(Scratch(end.name, 4 * grid[0][0]) for end in ends)))


def _inline_ptx(prober: Prober) -> dict[str, Any]:
    """What inline PTX reaches on an NVIDIA device."""
    found: dict[str, Any] = {
        "mma": _passes(prober, {"PROBE_MMA": True}),
        "wgmma": _passes(prober, {"PROBE_WGMMA": True}, WGMMA_TARGET),
    }
    if _passes(prober, {"PROBE_DP4A": True}):
        found |= {"inline_ptx": True, "dot_product": "dp4a"}
    for kilobytes in _STATIC_LOCAL_KB:
        if _passes(prober, {"PROBE_LOCAL": kilobytes * 1024}):
            return found | {"local_memory": kilobytes * 1024}
    return found


def _passes(prober: Prober, defines: Defines, ptx_target: str | None = None) -> bool:
    launch = Launch(
        bundled_program("harness/probes.cl", defines, ptx_target), "probe", (_GROUP,), (_GROUP,), (Memory("passed"),)
    )
    return _all_pass(prober, Plan((launch,)))


def _all_pass(prober: Prober, plan: Plan) -> bool:
    try:
        return bool((np.frombuffer(prober.output(plan, 4 * plan.launches[-1].global_size[0]), np.int32) == 1).all())
    except (BuildError, DeviceError):
        return False
