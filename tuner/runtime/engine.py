"""The way of a call: from its operands' layout to a built plan, once, and from there to the queue, every time."""

import hashlib
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyopencl as cl
from pyopencl.array import Array, empty_like

from tuner.device.executor import Buffers, Executable, Executor
from tuner.errors import InputError
from tuner.ops.core.family import make_plan
from tuner.ops.core.problem import Problem
from tuner.ops.core.tensor import TensorInfo
from tuner.plan.joining import preparation_of
from tuner.runtime.events import LazyEvents, make_lazy
from tuner.runtime.fallback import RuntimeFallback
from tuner.runtime.forks import refuse_forked
from tuner.runtime.host_run import HostRun, dense
from tuner.runtime.misses import MissLog
from tuner.runtime.operands import Constant, Quantized, describe, host_array
from tuner.runtime.operator import Invocation, Operator, frozen
from tuner.table.lookup import Lookup

_KEPT_CALLS = 2048

Extras = Callable[[tuple[Any, ...], Buffers, list[cl.Event]], None]


@dataclass(frozen=True, slots=True)
class Compiled:
    result: TensorInfo
    like: Array
    """The result without memory, for `empty_like`. That is several times quicker than PyOpenCL's constructor."""
    executable: Executable | None
    """None where the result is empty."""
    extras: Extras | None = None
    """What few calls need before each run. It takes the operands, and adds to the buffers and the waits."""
    looked_up: Problem | None = None
    """The problem, unless the caller gave the config."""


class Engine:
    def __init__(self, executor: Executor, lookup: Lookup, misses: MissLog | None = None) -> None:
        self._executor = executor
        self._lookup = lookup
        self.fallback = RuntimeFallback(executor, lookup)
        self.misses = misses
        self._queue, self._context = executor.queue, executor.context
        self._calls: dict[tuple[Any, ...], Compiled] = {}
        self._calls_lock = threading.Lock()
        self._last_event: cl.Event | None = None
        # A marker has no times of the launch, so a queue with profiling gets the launch's own event.
        self._saves_events = not self._queue.properties & cl.command_queue_properties.PROFILING_ENABLE

    def compile(self, operator: Operator, described: tuple[TensorInfo | None, ...]) -> Compiled:
        refuse_forked()
        invocation, device = operator.invocation(described), self._executor.device
        like = Array(self._queue, invocation.result.shape, invocation.result.dtype, allocator=_no_memory)
        like.allocator = None
        if invocation.call is None:
            return Compiled(invocation.result, like, None)
        problem = invocation.call.problem
        if (largest := max(tensor.nbytes for tensor in problem.tensors().values())) > device.max_allocation:
            raise InputError(f"a tensor of {largest:,} bytes is too large: the device allows {device.max_allocation:,}")
        config, missed = operator.chosen_config(problem), None
        if config is None:
            executable = self.fallback.executable(invocation.call)
            missed = None if self._lookup.choose(problem).source == "exact" or invocation.zeros else problem
        else:
            executable = Executable(self._executor, make_plan(config, invocation.call, device))
        executable.set(invocation.call.values)
        extras = self._extras(invocation, operator._names(operator.plan_names, len(described)), executable, missed)
        return Compiled(invocation.result, like, executable, extras, problem if config is None else None)

    def _extras(
        self, invocation: Invocation, names: tuple[str, ...], executable: Executable, missed: Problem | None
    ) -> Extras | None:
        own = {name: self.upload(np.zeros(16, np.uint8)).base_data for name in invocation.zeros}
        if invocation.channel_scales:
            own["channel_scales"] = self.upload(np.array(invocation.channel_scales, np.float32)).base_data
        packing, misses = preparation_of(executable.plan), self.misses if missed else None
        preparation = hashlib.sha256(repr(packing).encode()).hexdigest() if packing.scratch or packing.images else None
        tensors = invocation.call.tensors if invocation.call else {}
        constant = next((names.index(name) for name, tensor in tensors.items() if tensor.constant and name != "out"), 0)

        def extras(operands: tuple[Any, ...], buffers: Buffers, waits: list[cl.Event]) -> None:
            buffers |= own
            if preparation:
                weights = operands[constant]
                weights = weights.data if isinstance(weights, Quantized) else weights
                buffers |= weights.prepared(preparation, executable, buffers, waits)
            if misses and missed:
                misses.note(missed)

        return extras if own or preparation or misses else None

    def run(self, kind: type[Operator], options: tuple[Any, ...], operands: tuple[Any, ...]) -> Any:
        """`options` are the operator's fields and `operands` its tensors, both in order. Every line here is hot."""
        refuse_forked()
        out = operands[-1]
        if type(out) is not Array:
            out = _array_of(out)
        out_memory = out.base_data if isinstance(out, Array) else None
        key: tuple[Any, ...] = (kind, options)
        buffers: Buffers = {}
        waits: list[cl.Event] = []
        on_host, used = [], []
        names = kind.plan_names
        if len(names) != len(operands):
            names = kind._names(names, len(operands))
        position = 0
        for operand in operands:
            name = names[position]
            position += 1
            if operand is None:
                continue
            array, changeable = operand, True
            if type(operand) is not Array:
                array = _array_of(operand)
                key += (_wrapping(operand),)
                if isinstance(array, np.ndarray):
                    key += (name, array.shape, array.dtype)
                    on_host.append((name, array))
                    continue
                changeable = not isinstance(operand.data if isinstance(operand, Quantized) else operand, Constant)
            if array.context is not self._context and array.context != self._context:
                raise InputError("a device array belongs to another context; pass its queue to Runtime(queue=...)")
            buffers[name] = memory = array.base_data
            # Lazy events of this queue need no wait, and will stand for this run as they are.
            if type(array.events) is not LazyEvents or array.events.written_on is not self._queue:
                waits += array.events
                if changeable:
                    used.append(array)
            shares_out = out_memory is not None and (memory is out_memory or memory == out_memory)
            key += (name, array.shape, array.strides, array.offset, array.dtype, shares_out)
        try:
            compiled = self._calls[key]
        except (KeyError, TypeError):
            compiled = self._remember(key, kind, operands)

        target, host = out, None
        if on_host:
            target, host = self._stage(kind, compiled, out, operands, on_host, buffers)
        elif out is None:
            target = empty_like(compiled.like)
        if executable := compiled.executable:
            if target is not out and isinstance(target, Array):
                buffers["out"] = target.base_data
                used.append(target)
            try:
                if compiled.extras:
                    compiled.extras(operands, buffers, waits)
                if used or waits:
                    self._launch(executable, buffers, waits, used)
                else:
                    executable.run(buffers)
            except cl.Error as error:
                if compiled.looked_up is None:
                    raise
                self.fallback.launch_failed(compiled.looked_up, executable.plan, error)
                with self._calls_lock:
                    self._calls.pop(key, None)
                return self.run(kind, options, operands)
        if host:
            host.read()
        elif out is None and not _is_on_device(operands):  # all of them are constants
            target = target.get()
        if isinstance(operands[-1], Quantized):
            return operands[-1]
        result = compiled.result
        return target if result.scale is None else Quantized(target, result.scale, result.zero_point)

    def _launch(self, executable: Executable, buffers: Buffers, waits: list[cl.Event], used: list[Any]) -> None:
        """The run waits for the earlier events of the `used` arrays, so it stands for them.

        Inputs get its event too: whoever writes one next, on any queue, must wait until it has been read.
        """
        queue = self._queue
        if waits:  # the queue's own order covers its latest event
            waits = [wait for wait in waits if wait is not self._last_event]
        if self._saves_events and all(type(array.events) is LazyEvents or make_lazy(array) for array in used):
            executable.run(buffers, waits)
            for touched in used:
                touched.events.written_on = queue
            return
        [self._last_event] = events = executable.run(buffers, waits, (len(executable.plan.steps) - 1,))
        for touched in used:
            touched.events[:] = events
        if any(
            array.queue is not queue for array in used
        ):  # which may wait for the event only once this one is flushed
            queue.flush()

    def _remember(self, key: tuple[Any, ...], kind: type[Operator], operands: tuple[Any, ...]) -> Compiled:
        """A call with an array among its options comes here each time, and is remembered by that array's content."""
        options = tuple(map(frozen, key[1]))
        key = (kind, options, *key[2:])
        try:
            if known := self._calls.get(key):
                return known
        except TypeError as error:
            raise InputError(f"an option is no number, text or flat list of those: {error}") from None
        out = operands[-1].data if isinstance(operands[-1], Quantized) else operands[-1]
        if not isinstance(out, np.ndarray | Array | None):
            raise InputError(f"out must be a NumPy or PyOpenCL array, not a {type(out).__name__}")
        described = tuple(
            None if operand is None else replace(describe(operand), buffer=_memory_name(_array_of(operand)))
            for operand in operands
        )
        compiled = self.compile(kind(*options), described)
        with self._calls_lock:
            if len(self._calls) >= _KEPT_CALLS:
                del self._calls[next(iter(self._calls))]
            self._calls[key] = compiled
        return compiled

    def _stage(
        self,
        kind: type[Operator],
        compiled: Compiled,
        out: Any,
        operands: tuple[Any, ...],
        on_host: list[tuple[str, Any]],
        buffers: Buffers,
    ) -> tuple[Any, HostRun | None]:
        """Gives the host's arrays their buffers. Returns what takes the result, and what the run must be read by.

        The result goes where `out` is, else to the device if an input that is not a constant came from there.
        """
        written = [(name, array) for name, array in on_host if name in kind.written]
        for name in (name for name, array in written if not array.flags.writeable):
            raise InputError(f"{name} is read-only")
        if out is None and not _is_on_device(operands):
            out, is_new = np.empty(compiled.like.shape, compiled.like.dtype), True
        else:
            out, is_new = empty_like(compiled.like) if out is None else out, False
        if not (written or is_new):
            buffers |= {name: self._executor.upload(dense(array)) if array.size else None for name, array in on_host}
            return out, None
        host = HostRun(self._executor)
        buffers |= {name: host.input(name, array) for name, array in on_host if name not in kind.written}
        for name, array in written:
            is_apart = not any(other != name and np.may_share_memory(array, own) for other, own in on_host)
            buffers[name] = host.output(name, array, in_place=is_apart)
        if is_new:
            buffers["out"] = host.output("out", out)
        return out, host

    def upload(self, host: Any) -> Array:
        """A dense copy on the device, made without waiting for the queue."""
        refuse_forked()
        host = dense(host)
        return Array(self._queue, host.shape, host.dtype, data=self._executor.upload(host) if host.size else None)


def _no_memory(nbytes: int) -> Any:
    return None


def _is_on_device(operands: tuple[Any, ...]) -> bool:
    """Whether one that is not a constant is."""
    return any(isinstance(operand.data if isinstance(operand, Quantized) else operand, Array) for operand in operands)


def _array_of(operand: Any) -> Any:
    data = operand.data if isinstance(operand, Quantized) else operand
    return data.array if isinstance(data, Constant) else data if isinstance(data, Array | None) else host_array(data)


def _wrapping(operand: Any) -> Any:
    """What an operand says beside its array."""
    return (operand.numbers, _wrapping(operand.data)) if isinstance(operand, Quantized) else type(operand)


def _memory_name(array: Any) -> str:
    """Equal for arrays that share a buffer. A host array that a run writes is kept apart from the others."""
    return str(hash(array.base_data)) if isinstance(array, Array) and array.size else ""
