"""The way of a call: from its operands' layout to a built plan, once, and from there to the queue, every time."""

import hashlib
import threading
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyopencl as cl
from pyopencl.array import Array

from tuner.device.executor import Buffers, Executable, Executor, Values
from tuner.errors import InputError
from tuner.ops.family import make_plan
from tuner.ops.tensor import TensorInfo
from tuner.runtime.operands import Constant, Quantized, describe
from tuner.runtime.operator import Operator
from tuner.table.lookup import Lookup

_KEPT_CALLS = 2048


@dataclass(frozen=True, slots=True)
class Compiled:
    names: tuple[str, ...]
    result: TensorInfo
    executable: Executable | None
    values: Values
    own_buffers: Buffers
    preparation: str | None
    """Set where the plan prepares constant weights: equal for plans that do so in the same way."""


class Engine:
    def __init__(self, executor: Executor, lookup: Lookup) -> None:
        self._executor = executor
        self._lookup = lookup
        self._queue, self._context = executor.queue, executor.context
        self._calls: dict[tuple[Any, ...], Compiled] = {}
        self._calls_lock = threading.Lock()
        self._last_event: cl.Event | None = None

    def compile(self, operator: Operator, described: tuple[TensorInfo | None, ...]) -> Compiled:
        request, device = operator.request(described), self._executor.device
        names = tuple(operator.operands.values())
        if request.call is None:
            return Compiled(names, request.result, None, {}, {}, None)
        problem = request.call.problem
        if (largest := max(each.nbytes for each in problem.tensors().values())) > device.max_allocation:
            raise InputError(f"a tensor of {largest:,} bytes is too large: the device allows {device.max_allocation:,}")
        plan = make_plan(operator.chosen_config(problem) or self._lookup.choose(problem).config, request.call, device)

        own = {name: self.upload(np.zeros(16, np.uint8)).base_data for name in request.zeros}
        if request.channel_scales:
            own["channel_scales"] = self.upload(np.array(request.channel_scales, np.float32)).base_data
        kept = [each for each in (*plan.scratch, *plan.images) if each.constant]
        preparation = hashlib.sha256(repr((plan.preparation, kept)).encode()).hexdigest() if kept else None
        return Compiled(names, request.result, Executable(self._executor, plan), request.values, own, preparation)

    def run(self, kind: type[Operator], options: tuple[Any, ...], operands: tuple[Any, ...]) -> Any:
        """`options` are the operator's fields and `operands` its tensors, both in order."""
        arrays = [each if each is None or type(each) is Array else _array_of(each) for each in operands]
        out = arrays[-1]
        out_memory = out.base_data if isinstance(out, Array) else None
        key: list[Any] = [kind, options]
        for operand, array in zip(operands, arrays, strict=True):
            if array is None:
                key.append(None)
            elif isinstance(array, Array):
                if array.context is not self._context and array.context != self._context:
                    raise InputError("a device array belongs to another context; pass its queue to Runtime(queue=...)")
                shared = out_memory is not None and array.base_data == out_memory
                wrapping = None if operand is array else _wrapping(operand)
                key.append((array.shape, array.strides, array.offset, array.dtype, shared, wrapping))
            else:
                key.append((array.shape, array.dtype, _wrapping(operand)))
        compiled = self._calls.get(tuple(key)) or self._remember(tuple(key), kind(*options), operands, arrays)

        if isinstance(out, Array):
            target = out
        elif out is None or out.flags.writeable:
            target = Array(self._queue, compiled.result.shape, compiled.result.dtype)
        else:
            raise InputError("out is read-only")
        if compiled.executable:
            self._launch(compiled, compiled.executable, operands, [*arrays[:-1], target])
        if target is out and compiled.result.scale is None:
            return out
        return self._deliver(compiled.result, target, operands, arrays)

    def _remember(
        self, key: tuple[Any, ...], operator: Operator, operands: tuple[Any, ...], arrays: list[Any]
    ) -> Compiled:
        out = operands[-1].data if isinstance(operands[-1], Quantized) else operands[-1]
        if not isinstance(out, np.ndarray | Array | None):
            raise InputError(f"out must be a NumPy or PyOpenCL array, not a {type(out).__name__}")
        described = tuple(
            None if operand is None else replace(describe(operand), buffer=_memory_name(array))
            for operand, array in zip(operands, arrays, strict=True)
        )
        compiled = self.compile(operator, described)
        with self._calls_lock:
            if len(self._calls) >= _KEPT_CALLS:
                del self._calls[next(iter(self._calls))]
            self._calls[key] = compiled
        return compiled

    def _launch(self, compiled: Compiled, executable: Executable, operands: tuple[Any, ...], arrays: list[Any]) -> None:
        buffers: Buffers = {}
        waits: list[cl.Event] = []
        for name, array in zip(compiled.names, arrays, strict=True):
            if array is not None:
                array = array if isinstance(array, Array) else self.upload(array)
                buffers[name] = array.base_data
                waits += array.events
        if compiled.own_buffers:
            buffers |= compiled.own_buffers
        if compiled.preparation:
            weights = operands[1].data if isinstance(operands[1], Quantized) else operands[1]
            buffers |= weights.prepared(compiled.preparation, executable, buffers)
        if len(waits) == 1 and waits[0] is self._last_event:  # the queue's own order covers it
            waits.clear()
        self._last_event = event = executable.run(buffers, compiled.values, waits or None)[-1]
        # It waited for the array's earlier events, so it stands for them. `add_event` would block on a long list.
        arrays[-1].events[:] = (event,)

    def _deliver(self, result: TensorInfo, target: Array, operands: tuple[Any, ...], arrays: list[Any]) -> Any:
        """The result goes where `out` is, else to the device if an input that is not a constant came from there."""
        out = arrays[-1]
        if out is None:
            given = (each.data if isinstance(each, Quantized) else each for each in operands)
            out = target if any(isinstance(each, Array) for each in given) else target.get()
        elif out is not target:
            out[...] = target.get()
        if isinstance(operands[-1], Quantized):
            return operands[-1]
        return out if result.scale is None else Quantized(out, result.scale, result.zero_point)

    def upload(self, host: Any) -> Array:
        """A dense copy on the device, made without waiting for the queue."""
        dense = np.asarray(host, host.dtype.newbyteorder("="), order="C")
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
        memory = cl.Buffer(self._context, flags, hostbuf=dense.reshape(-1).view(np.uint8)) if dense.size else None
        return Array(self._queue, dense.shape, dense.dtype, data=memory)


def _array_of(operand: Any) -> Any:
    data = operand.data if isinstance(operand, Quantized) else operand
    return data.array if isinstance(data, Constant) else data if isinstance(data, Array) else np.asarray(data)


def _wrapping(operand: Any) -> Any:
    """What an operand says beside its array."""
    return (operand.numbers, _wrapping(operand.data)) if isinstance(operand, Quantized) else type(operand)


def _memory_name(array: Any) -> str:
    """Equal for arrays that share a buffer. Host arrays are copied, so they share none."""
    return str(hash(array.base_data)) if isinstance(array, Array) and array.size else ""
