"""Verifying a plan on the device: poisoned outputs, guard bytes, unchanged inputs, and the reference.

A check asks for all its answers before it waits for any, so it costs one round trip.
"""

import copy
import math
from collections.abc import Mapping
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.device.backend import Backend, Elapsed, Handle, Pending, Region
from tuner.errors import TuningError
from tuner.measure.aliases import under_images
from tuner.measure.cases import StoredCase, StoredOutput
from tuner.measure.outcome import CandidateError, Outcome
from tuner.ops.core.dtypes import element_defines, itemsize
from tuner.ops.core.problem import NARROWS
from tuner.ops.core.tensor import round_up
from tuner.plan.dtypes import DTYPES
from tuner.plan.plan import Argument, Launch, Memory, Plan, Scalar
from tuner.plan.sources import bundled_program

_GUARD = 1 << 16
_GROUP = 64
_ELEMENTS_FOR_AN_ITEM = 256
# The guards of an input stay NaN, as allocated. Those of an output differ, so that a copy from one to the other shows.
_OUTPUT_GUARD = b"\xa5" * _GUARD
_EVICTION_BYTES = 128 << 20
_EVICTION_BYTES_A_UNIT = 2 << 20
"""Drivers do not report their last cache, or a phone's system cache. Twice the usual ones is less than the larger."""


class Guarded:
    """A buffer between two runs of guard bytes. Kernels see only the inner part. Under an image it lacks the first."""

    def __init__(self, backend: Backend, nbytes: int, *, under_image: bool) -> None:
        start = 0 if under_image else _GUARD
        self.whole = backend.allocate(start + round_up(nbytes, 4) + _GUARD)
        self.inner, after = self.whole.part(start, nbytes), self.whole.part(start + nbytes, _GUARD)
        self.guards = (after,) if under_image else (self.whole.part(0, _GUARD), after)


class Checker:
    """The kernels of `verify.cl`, and the guards of what a plan writes."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        device = backend.describe()
        self._span, per_unit = (1, 512) if device.kind == "gpu" else (4096, 64)
        self._group = min(_GROUP, device.max_group_size) if device.kind == "gpu" else 1
        self._most_items = per_unit * device.compute_units
        self._report = backend.allocate(16 * self._most_items)
        self._guard = self.upload(np.frombuffer(_OUTPUT_GUARD, np.uint8))
        self._build = lru_cache(64)(backend.build)

    def upload(self, array: NDArray[Any]) -> Region:
        region = self.backend.allocate(array.nbytes)
        self.backend.write(region, array)
        return region

    def writable(self, nbytes: int, *, under_image: bool = False) -> Guarded:
        memory = Guarded(self.backend, nbytes, under_image=under_image)
        for guard in memory.guards:
            self.backend.write(guard, self._guard)
        return memory

    def guards_intact(self, memory: Guarded) -> Pending[bool]:
        guards = [self.backend.read(guard) for guard in memory.guards]
        return lambda: all(guard() == _OUTPUT_GUARD for guard in guards)

    def _items(self, count: int) -> int:
        """Few for a small tensor: each work-item reports two numbers, and reading those is most of a check's time."""
        return min(self._most_items, round_up(count // _ELEMENTS_FOR_AN_ITEM + 1, _GROUP))

    def bound(
        self, kernel: str, dtypes: tuple[str, str], buffers: Mapping[str, Region], count: int, *rest: Argument
    ) -> Handle:
        stored, expected = dtypes
        defines = {**element_defines(DTYPES[stored]), "EXPECTED": DTYPES[expected].stored, "SPAN": self._span}
        program = bundled_program("harness/verify.cl", defines)
        args = (*map(Memory, buffers), Scalar("int64", count), *rest)
        built = self._build(Plan((Launch(program, kernel, (self._items(count),), (self._group,), args),)))
        return self.backend.bind(built, {**buffers, "report": self._report}, {})

    @cached_property
    def emptying_caches(self) -> Handle:
        """By reading other memory. Writing would leave lines that the next kernel has to wait for."""
        device = self.backend.describe()
        wanted = max(_EVICTION_BYTES, _EVICTION_BYTES_A_UNIT * device.compute_units)
        return self.reading(self.backend.allocate(min(wanted, device.max_allocation // 2, device.global_memory // 8)))

    def reading(self, region: Region) -> Handle:
        """The bound plan that reads all of it, and reports its digest."""
        return self.bound("digest", ("float32", "float32"), {"words": region}, region.nbytes // 4, Memory("report"))

    def read_report(self, count: int) -> Pending[bytes]:
        return self.backend.read(self._report.part(0, 16 * self._items(count)))


class _Input:
    def __init__(self, checker: Checker, source: NDArray[Any] | Region, *, under_image: bool = False) -> None:
        self._checker, self.memory = checker, Guarded(checker.backend, source.nbytes, under_image=under_image)
        checker.backend.write(self.memory.inner, source)
        self.reading = checker.reading(self.memory.whole)
        self.digest = self.present_digest()

    def present_digest(self) -> Pending[bytes]:
        self._checker.backend.run(self.reading)
        return self._checker.read_report(self.memory.whole.nbytes // 4)

    @cached_property
    def under_image(self) -> "_Input":
        return _Input(self._checker, self.memory.inner, under_image=True)


class _Output:
    def __init__(self, checker: Checker, stored: StoredOutput) -> None:
        self._checker, self._stored = checker, stored
        self._host = np.load(stored.expected, mmap_mode="r")
        self._expected = checker.upload(self._host)
        self._bound: dict[object, Handle] = {}
        """By kernel and numbers. Every candidate is checked while others wait for the device, so each is bound once."""
        self._before = checker.upload(np.load(stored.before, mmap_mode="r")) if stored.before else None
        self.memory = checker.writable(self._host.size * itemsize(stored.dtype))

    @cached_property
    def under_image(self) -> "_Output":
        output = copy.copy(self)
        output._bound = {}
        output.memory = self._checker.writable(self.memory.inner.nbytes, under_image=True)
        return output

    def _run(self, kernel: str, *rest: Argument) -> None:
        if (key := (kernel, *rest)) not in self._bound:
            buffers, dtypes = (
                {"out": self.memory.inner, "expected": self._expected},
                (self._stored.dtype, self._host.dtype.name),
            )
            self._bound[key] = self._checker.bound(kernel, dtypes, buffers, self._host.size, *rest)
        self._checker.backend.run(self._bound[key])

    def poison(self) -> None:
        if self._before:
            self._checker.backend.write(self.memory.inner, self._before)
        else:
            self._run("poison")

    def clear(self) -> None:
        self._checker.backend.write(self.memory.inner, np.zeros(self.memory.inner.nbytes, np.uint8))

    def _read(self, region: Region) -> NDArray[Any]:
        return np.frombuffer(self._checker.backend.read(region)(), DTYPES[self._stored.dtype].numpy)

    def read(self) -> NDArray[Any]:
        return self._read(self.memory.inner).reshape(self._host.shape).copy()

    def compare(self, factor: float = 1) -> Pending[str | None]:
        """What is wrong with the output, if anything is."""
        stored = self._stored
        if not stored.compared:
            return lambda: None
        allowed = Scalar("float32", factor * stored.absolute), Scalar("float32", stored.relative)
        self._run("compare", *allowed, Memory("report"))
        report = self._checker.read_report(self._host.size)
        return lambda: self._fault(report())

    def _fault(self, report: bytes) -> str | None:
        """Each work-item reports how many wrong elements it found, and the index of one."""
        counts, examples = np.frombuffer(report, np.int64).reshape(-1, 2).T
        wrong, index, size = int(counts.sum()), int(examples[counts.argmax()]), itemsize(self._stored.dtype)
        if not wrong:
            return None
        got = self._read(self.memory.inner.part(index * size, size))
        where = [int(place) for place in np.unravel_index(index, self._host.shape)]
        return f"{wrong:,} of {self._host.size:,} elements are wrong: {where} is {got[0]}, not {self._host.flat[index]}"

    def test_checker(self) -> None:
        """A check that cannot fail would let any candidate win, so it must find fault with a poisoned output."""
        self.poison()
        first = float(self._host.flat[0])
        allowed = self._stored.absolute + self._stored.relative * abs(first)
        findable = not (math.isnan(first) or self._before) and allowed < 2 ** (8 * self._host.itemsize - 2)
        if not self.compare()() and findable and self._stored.compared:
            raise TuningError("the device does not run the verification kernels correctly")


class DeviceCases:
    """A problem's cases on the device. Each array is uploaded once."""

    def __init__(self, checker: Checker) -> None:
        self.checker = checker
        self.inputs: dict[Path, _Input] = {}
        self.outputs: dict[StoredOutput, _Output] = {}

    def load(self, case: StoredCase) -> None:
        for path in set(case.inputs.values()) - self.inputs.keys():
            self.inputs[path] = _Input(self.checker, np.load(path, mmap_mode="r"))
        for stored in set(case.outputs.values()) - self.outputs.keys():
            self.outputs[stored] = _Output(self.checker, stored)
            self.outputs[stored].test_checker()


class Run:
    """A plan with the memory of a case. Its scratch is new and poisoned, so it can use no earlier candidate's work."""

    length = 1

    def __init__(self, loaded: DeviceCases, plan: Plan, built: Handle, case: StoredCase) -> None:
        self._checker, self._backend = loaded.checker, loaded.checker.backend
        self._inputs = inputs = {name: loaded.inputs[path] for name, path in case.inputs.items()}
        self._outputs = outputs = {name: loaded.outputs[stored] for name, stored in case.outputs.items()}
        self._factor = case.narrowed if any(f"-D{NARROWS}=1" in k.program.options for k in plan.launches) else 1
        aliased = under_images(plan)
        inputs |= {name: inputs[name].under_image for name in aliased & inputs.keys()}
        outputs |= {name: outputs[name].under_image for name in aliased & outputs.keys()}
        self._restored = inputs.keys() & outputs.keys()
        self.batchable = not (self._restored or case.cold)  # restoring and emptying must stay out of the time
        scratch = {
            scratch.name: self._checker.writable(scratch.nbytes, under_image=scratch.name in aliased)
            for scratch in plan.scratch
        }
        self._written = scratch | {name: output.memory for name, output in outputs.items()}
        memory = {name: tensor.memory for name, tensor in inputs.items()} | self._written
        self._bound = self._backend.bind(built, {name: guarded.inner for name, guarded in memory.items()}, case.values)
        warm = (
            inputs[name].reading if name in inputs else self._checker.reading(memory[name].whole) for name in case.warm
        )
        self._cooling = [self._checker.emptying_caches, *warm] if case.cold else []

    def _restore(self) -> None:
        """A tensor that is both input and output gets its input back."""
        for name in self._restored:
            self._backend.write(self._written[name].inner, self._inputs[name].memory.inner)

    def time(self, count: int, delay: Handle | None) -> Pending[Elapsed]:
        self._restore()
        for bound in self._cooling:
            self._backend.run(bound)
        return self._backend.time(self._bound, count, delay)

    def poison(self) -> None:
        for output in self._outputs.values():
            output.poison()

    def record(self) -> dict[str, NDArray[Any]]:
        """Runs the plan on zeroed outputs and reads them, where there is no reference to compare with."""
        for output in self._outputs.values():
            output.clear()
        self._restore()
        self._backend.run(self._bound)
        self._check_memory()
        return {name: output.read() for name, output in self._outputs.items()}

    def read(self, names: Mapping[str, str]) -> dict[str, bytes]:
        pending = {key: self._backend.read(self._written[name].inner) for key, name in names.items()}
        return {key: data() for key, data in pending.items()}

    def check(self) -> None:
        """Raises what is wrong with the memory after a run."""
        comparisons = {name: output.compare(self._factor) for name, output in self._outputs.items()}
        self._check_memory()
        for name, comparison in comparisons.items():
            if fault := comparison():
                raise CandidateError(Outcome.WRONG_RESULT, f"in {name!r}, {fault}")

    def _check_memory(self) -> None:
        guards = {name: self._checker.guards_intact(memory) for name, memory in self._written.items()}
        digests = {name: tensor.present_digest() for name, tensor in self._inputs.items()}
        for name, intact in guards.items():
            if not intact():
                raise CandidateError(Outcome.WRONG_RESULT, f"it wrote outside the output {name!r}")
        for name, digest in digests.items():
            if digest() != self._inputs[name].digest():
                raise CandidateError(Outcome.WRONG_RESULT, f"it changed the input {name!r}, or the bytes around it")
