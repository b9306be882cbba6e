"""The NumPy arrays of a run that waits for its results. A CPU computes in them, and other devices get copies."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from tuner.device.executor import Executor
from tuner.ops.core.tensor import MAX_ALIGN

_READ, _WRITE = (access | cl.mem_flags.USE_HOST_PTR for access in (cl.mem_flags.READ_ONLY, cl.mem_flags.READ_WRITE))
_LEAST_LENT_INPUT = 2**14
"""Bytes. A smaller one is copied in less time than it takes to find its address."""


def _bytes_of(array: NDArray[Any]) -> NDArray[np.uint8]:
    return array.reshape(-1).view(np.uint8)


def dense(array: NDArray[Any]) -> NDArray[Any]:
    """In row-major order and this machine's byte order."""
    return np.asarray(array, None if array.dtype.isnative else array.dtype.newbyteorder("="), order="C")


class HostRun:
    """`allocate` gives a buffer for a name and a size, on a device that needs copies. By default it is a new one."""

    def __init__(self, executor: Executor, allocate: Callable[[str, int], Any] | None = None) -> None:
        self._lent: list[cl.Buffer] = []
        self._executor, self._allocate, self._lends = executor, allocate, executor.device.kind == "cpu"
        self._results: list[tuple[Any, NDArray[Any], NDArray[Any]]] = []

    def __del__(self) -> None:
        if self._lent:  # the run has failed or was interrupted, and kernels may still use the arrays
            self._executor.queue.finish()

    def _lend(self, array: NDArray[Any], flags: int) -> cl.Buffer | None:
        if not self._lends or array.ctypes.data % MAX_ALIGN:
            return None
        self._lent.append(buffer := cl.Buffer(self._executor.context, flags, hostbuf=_bytes_of(array)))
        return buffer

    def input(self, name: str, array: NDArray[Any]) -> Any:
        """The run must not write it."""
        if not (array := dense(array)).size:
            return None
        if array.nbytes >= _LEAST_LENT_INPUT and (lent := self._lend(array, _READ)):
            return lent
        if self._lends or not self._allocate:
            return self._executor.upload(array)
        buffer = self._allocate(name, array.nbytes)  # filling a new buffer would take three times as long
        cl.enqueue_copy(self._executor.queue, buffer, _bytes_of(array))
        return buffer

    def output(self, name: str, target: NDArray[Any], *, in_place: bool = True) -> Any:
        """`read` fills the target. Without `in_place` it is not touched before, so that it may be an input too."""
        if not target.size:
            return None
        is_plain = in_place and target.flags.c_contiguous and target.dtype.isnative
        own = target if is_plain else np.empty(target.shape, target.dtype.newbyteorder("="))
        buffer = self._lend(own, _WRITE) or (
            self._allocate(name, own.nbytes) if self._allocate else self._executor.allocate(own.nbytes)
        )
        self._results.append((buffer, own, target))
        return buffer

    def read(self) -> None:
        """Reading a lent buffer into its own array copies nothing, and is how OpenCL hands the array back."""
        queue, blocks = self._executor.queue, not self._lends or len(self._results) == 1
        reads = [cl.enqueue_copy(queue, _bytes_of(own), buffer, is_blocking=blocks) for buffer, own, _ in self._results]
        if reads:
            if not blocks:  # each wait costs a CPU's driver as much as a launch
                cl.wait_for_events(reads)
            self._lent.clear()
        for _, own, target in self._results:
            if own is not target:
                target[...] = own
