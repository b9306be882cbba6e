"""Measuring a device's peak rates and bandwidth. Each is measured once, and kept in the cache."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np

from tuner.device.backend import Backend, DeviceError, Handle, Region
from tuner.device.cache import CacheSlot
from tuner.device.capabilities import Capabilities
from tuner.errors import BuildError
from tuner.measure.clocks.timing import Clock
from tuner.measure.models import BoundRun
from tuner.measure.work import Arithmetic, Work
from tuner.ops.core.dtypes import EIGHT_BIT
from tuner.ops.core.family import make_plan, shortlist
from tuner.ops.core.tensor import round_up
from tuner.ops.gemm.integers import dot_defines
from tuner.ops.matmul.problem import MatMul
from tuner.plan.plan import Argument, Launch, Memory, Plan, Value
from tuner.plan.sources import Defines, bundled_program, kernel_source

_SOURCE = "harness/peaks.cl"
_REPEATS = 8
_FLOATS: Defines = {"STORED": "float", "LANE": "float", "WIDTH": 4, "CHAINS": 1, "REPEATS": _REPEATS}
_HALVES: Defines = {"STORED": "ushort", "LANE": "half", "HALF": 1, "HALF_SUMS": 1}
_INTEGERS: Defines = {"STORED": "uchar", "LANE": "uint", "INTEGER": 1, "LHS_SHIFT": 0, "gemm/gemm.h": "common/types.h"}
_RUN_US = 4000
"""Long beside a launch, and short enough that some runs are not disturbed."""
_SAMPLES, _SAMPLING_US = (8, 100), 400_000
"""The fewest and most runs, and their time. A CPU's threads may share one core for a tenth of a second."""
_MAX_STREAM_BYTES = 256 << 20
"""Of each of two buffers, which together pass any cache."""
_MAX_STREAM_US = 100_000
_MAX_PIECES = 16
_PRODUCT_CONFIGS = 3
_CLOCK_RISE = 1.05
"""By which a step may beat the peak rate because the clock was higher."""


class Timed(Protocol):
    @property
    def work(self) -> Work: ...

    @property
    def time_us(self) -> float: ...


@dataclass(frozen=True)
class Peaks:
    bandwidth: float
    """Bytes in a microsecond, to and from memory that no cache holds."""
    rates: Mapping[Arithmetic, float]
    """Operations in a microsecond. A multiply-add is two."""

    def rate(self, work: Work) -> float:
        return max((self.rates[arithmetic] for arithmetic in work.arithmetic), default=math.inf)

    def floor_us(self, *works: Work) -> float:
        """One after another."""
        return sum(max(work.flops / self.rate(work), work.nbytes / self.bandwidth) for work in works)

    def is_beaten(self, timed: Iterable[Timed]) -> bool:
        """No cache explains a rate over the peak. The device was then busy or hot when that was measured."""
        return any(own.work.flops / own.time_us > _CLOCK_RISE * self.rate(own.work) for own in timed)


def _slot(device: Capabilities, name: str) -> CacheSlot:
    return CacheSlot("peaks", device.name, device.driver, device.compute_units, kernel_source(_SOURCE), name)


def _kept(device: Capabilities, name: str) -> float:
    return float(_slot(device, name).read() or 0)


def _needed(timed: Iterable[Timed]) -> list[Arithmetic]:
    return sorted({arithmetic for own in timed for arithmetic in own.work.arithmetic})


def kept_peaks(device: Capabilities, timed: Iterable[Timed]) -> Peaks | None:
    """If all that these need were measured from this computer."""
    rates = {arithmetic: _kept(device, str(arithmetic)) for arithmetic in _needed(timed)}
    bandwidth = _kept(device, "bandwidth")
    return Peaks(bandwidth, rates) if bandwidth and all(rates.values()) else None


def device_peaks(backend: Backend, clock: Clock, timed: Sequence[Timed]) -> Peaks:
    """Those that these need. If they are beaten they are measured again, which can only raise them."""
    device, meter = backend.describe(), _Meter(backend, clock)

    def peak(name: str, measure: Callable[[], float], again: bool) -> float:
        if not (value := _kept(device, name)) or again:
            _slot(device, name).write(repr(value := max(value, measure())).encode())
        return value

    for again in (False, True):
        rates = {own: peak(str(own), partial(meter.rate, own), again) for own in _needed(timed)}
        if not (peaks := Peaks(peak("bandwidth", meter.bandwidth, again), rates)).is_beaten(timed):
            break
    return peaks


class _Meter:
    def __init__(self, backend: Backend, clock: Clock) -> None:
        self._backend, self._clock, self._device = backend, clock, backend.describe()
        self._on_cpu = self._device.kind == "cpu"
        self._group = 1 if self._on_cpu else min(128, self._device.max_group_size)
        self._run = 4096 if self._on_cpu else 4

    def _usual_us(self, bound: Handle) -> float:
        return self._clock.time(BoundRun(self._backend, bound, 1), math.nan, math.inf).time_us

    def _least_us(self, *bound: Handle) -> float:
        """The second shortest of many runs of these in turn, since one may be the clock's fault."""
        usual_us = self._usual_us(bound[0])  # which raises a GPU's clock rate
        samples = int(np.clip(_SAMPLING_US / usual_us, *_SAMPLES))
        pending = [self._backend.time(bound[-1 - turn % len(bound)], 1) for turn in range(samples)]
        times = sorted(filter(math.isfinite, (self._clock.microseconds(elapsed()) for elapsed in pending)))
        return times[1] if times[1:] else usual_us

    def _zeros(self, nbytes: int) -> Region:
        self._backend.write(region := self._backend.allocate(nbytes), np.zeros(nbytes, np.uint8))
        return region

    def _built(self, kernel: str, items: int, defines: Defines, *more: Argument) -> Handle:
        program = bundled_program(_SOURCE, {**_FLOATS, "RUN": self._run, "STEP": self._group, **defines})
        args = (Memory("from"), Memory("to"), *more)
        return self._backend.build(Plan((Launch(program, kernel, (items,), (self._group,), args),)))

    def _streams(self, kernel: str, memory: Mapping[str, Region], pieces: int) -> list[Handle]:
        built = self._built(kernel, memory["to"].nbytes // pieces // 16 // self._run, {}, Value("int32", "piece"))
        return [self._backend.bind(built, memory, {"piece": piece}) for piece in range(pieces)]

    def bandwidth(self) -> float:
        """Of reading or of copying, whichever is higher. A very slow device gets smaller buffers."""
        most, nbytes = min(_MAX_STREAM_BYTES, self._device.max_allocation, self._device.global_memory // 8), 1 << 20
        while True:
            memory = {"from": self._backend.allocate(nbytes), "to": self._backend.allocate(nbytes)}
            whole_us = self._usual_us(*self._streams("stream_in", memory, 1))
            if 2 * nbytes > most or whole_us > _MAX_STREAM_US:
                break
            nbytes <<= min(4, (most // nbytes).bit_length() - 1)
        pieces = min(_MAX_PIECES, 1 << int(whole_us / _RUN_US).bit_length())
        times = (self._least_us(*self._streams(kernel, memory, pieces)) for kernel in ("stream_in", "stream_through"))
        return 2 * nbytes / pieces / min(times)

    def rate(self, arithmetic: Arithmetic) -> float:
        """The best of the device's ways to do it. Matrix instructions are reached through a large product."""
        device, is_integer = self._device, arithmetic.dtype in EIGHT_BIT
        width = max(4, device.vector_width)
        rates = [self._multiply_adds({"WIDTH": width}, width)]
        with suppress(BuildError):
            if arithmetic.dtype == "float16" and device.fp16 and not arithmetic.strict:
                lanes = min(16, 2 * width)
                rates.append(self._multiply_adds({**_HALVES, "WIDTH": lanes}, lanes))
            elif is_integer:
                lanes = width if self._on_cpu else 1
                rates.append(self._multiply_adds({**_INTEGERS, "WIDTH": lanes, **dot_defines(device)}, 4 * lanes))
        return max([*rates, *(self._product_rates(arithmetic, rates[0]) if device.mma or is_integer else ())])

    def _multiply_adds(self, defines: Defines, products: int) -> float:
        """`products` are those of one vector."""
        chains = 12 if self._on_cpu or defines["WIDTH"] == 1 else 6
        items = self._device.compute_units * (16 if self._on_cpu else 16 * self._group)
        built = self._built("multiply_adds", items, {**defines, "CHAINS": chains}, Value("int32", "turns"))
        memory = {"from": self._zeros(64 * (self._group + chains + 1)), "to": self._backend.allocate(64 * items)}
        turns = 1
        while (time_us := self._least_us(self._backend.bind(built, memory, {"turns": turns}))) < _RUN_US / 2:
            turns *= min(64, math.ceil(_RUN_US / time_us))
        return 2 * products * _REPEATS * chains * turns * items / time_us

    def _product_rates(self, arithmetic: Arithmetic, plain_rate: float) -> Iterable[float]:
        """On zeros, which draw least power, and with whole tiles for every compute unit."""
        backend, device = self._backend, self._device
        rows = 128 * device.compute_units
        side = min(4096, round_up(math.isqrt(int(plain_rate * _RUN_US / 2 / rows)) + 1, 256))
        problem = MatMul(rows, side, side, dtype=arithmetic.dtype, adj_rhs=True, const_rhs=True)
        problem = problem.with_precision("strict" if arithmetic.strict else "default")
        tensors = {name: self._zeros(tensor.nbytes) for name, tensor in problem.tensors().items()}
        for config in shortlist(problem, device)[:_PRODUCT_CONFIGS]:
            plan = make_plan(config, problem.dense_call(), device)
            with suppress(BuildError, DeviceError):
                memory = tensors | {scratch.name: backend.allocate(scratch.nbytes) for scratch in plan.scratch}
                bound = backend.bind(backend.build(plan), memory, problem.default_values())
                yield problem.flops / self._least_us(bound)
