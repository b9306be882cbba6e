"""A model's plan on the device: its programs built, its weights prepared, and its arguments bound."""

import math
import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from typing import Any, cast
from weakref import WeakSet

import numpy as np
import pyopencl as cl
import pyopencl.array as cla

from tuner.device.executor import Buffers, Executable, Executor
from tuner.graph.faults import Inspect, StatusReader, viewed
from tuner.graph.joining import ModelPlan
from tuner.graph.loading import load_weights
from tuner.graph.model import Inputs
from tuner.graph.status import STATUS, span
from tuner.graph.tensor import Array
from tuner.ops.core.tensor import TensorInfo, dense_strides
from tuner.ops.random.problem import DRAW, Random, draw_bytes
from tuner.ops.views.status import RUN
from tuner.plan.expressions import Dims as Sizes
from tuner.plan.expressions import compiled
from tuner.plan.joining import memory_of
from tuner.plan.plan import Plan
from tuner.plan.sizes import frozen
from tuner.runtime.models.model_plans import require_allocatable, temporaries_of

_IDLE_STATUSES = 512
_SPARE = 0.125
_Idle = list[tuple[cl.Buffer, int]]
"""Status buffers, each with the number of the run that had it last."""


def read_array(queue: cl.CommandQueue, buffer: Any, shape: tuple[int, ...], dtype: Any, offset: int = 0) -> Array:
    host = np.empty(shape, dtype)
    if host.size:
        cl.enqueue_copy(queue, host.reshape(-1).view(np.uint8), buffer, src_offset=offset)
    return host


def loaded_weights(
    model: ModelPlan, executor: Executor, shared: Mapping[str, Any], go_on: Callable[[], None] = lambda: None
) -> Buffers:
    """As `load_weights` gives them. `go_on` is called before each, and may raise."""
    kept = memory_of(model.plan.steps, model.plan.images) | {image.buffer for image in model.plan.images}

    def upload(name: str) -> cl.Buffer:
        go_on()
        return (executor.upload if name in kept else executor.lend)(model.weights[name].value)

    def prepare(plan: Plan, raw: Buffers) -> Buffers:
        try:
            return Executable(executor, replace(plan, steps=())).prepare(raw)
        finally:
            executor.queue.finish()  # until then the driver holds the raw weights

    return load_weights(model, shared, upload, prepare)


class RunStatus:
    """One run's status buffer. It goes back to `idle` once this is dropped, read or not."""

    is_sound = False
    """It is known that no index was bad."""

    def __init__(self, queue: cl.CommandQueue, reader: StatusReader, buffer: cl.Buffer, run: int, idle: _Idle) -> None:
        self._queue, self._reader, self.buffer, self.run, self._idle = queue, reader, buffer, run, idle

    def __del__(self) -> None:
        if len(self._idle) < _IDLE_STATUSES:
            self._idle.append((self.buffer, self.run))

    @cached_property
    def _data(self) -> Array:
        """Read after a result. On NVIDIA that takes 10 us, and a read that is started beforehand 35."""
        return read_array(self._queue, self.buffer, (self.buffer.size,), np.uint8)

    def start_reading(self, into: Array) -> None:
        """For a caller who enqueues more before it asks, and who first waits for a later command."""
        self._data = into[: self.buffer.size]
        self._reading = cl.enqueue_copy(self._queue, self._data, self.buffer, is_blocking=False)

    def complaint(self) -> str:
        complaint = "" if self.is_sound else self._reader.complaint(self._data, self.run)
        self.is_sound = not complaint
        return complaint

    def overflowed(self) -> bool:
        return self._reader.overflowed(self._data, self.run)


class Temporaries:
    """The buffers that all of a session's plans compute in, one plan at a time. Each grows to what is asked of it."""

    def __init__(self, executor: Executor) -> None:
        self.executor, self.buffers, self.users = executor, Buffers(), WeakSet[LoadedModel]()
        self._sizes: dict[str, int] = {}
        self.runs = self.seed = 0
        """Of the session. Random numbers follow from them, so a run that is repeated gets the same ones."""

    def reserve(self, needs: Iterable[tuple[str, int]], spare: float = 0) -> None:
        """One that grows again gets that part more, so that a text that gets longer seldom has it made anew."""
        held, limit = self._sizes, self.executor.device.max_allocation
        if not (short := {name: size for name, size in needs if size > held.get(name, -1)}):
            return
        require_allocatable(short.values(), self.executor.device)
        sizes = {name: min(limit, size + int(spare * size) * (name in held)) for name, size in short.items()}
        grown = {name: self.executor.allocate(size) for name, size in sizes.items()}
        self.buffers |= grown
        self._sizes |= sizes
        for user in self.users:
            user.bind(grown)


class LoadedModel:
    """`shared` has the weights of the model's other plans, as they are on the device, by their names."""

    def __init__(self, plan: ModelPlan, temporaries: Temporaries, shared: Mapping[str, Any]) -> None:
        self.plan, self._temporaries = plan, temporaries
        self.executor = executor = temporaries.executor
        self.queue = executor.queue
        self._status_reader, self._idle_statuses, self._run = StatusReader(plan), _Idle(), 1
        self.weights = loaded_weights(plan, executor, shared)
        needs = temporaries_of(plan)
        self._names, self._needs = needs.keys(), compiled(needs.values())
        self.shapes = compiled(frozen(size) for view in plan.outputs.values() for size in view.shape)
        """From the sizes, those of all the outputs' axes."""
        own = (s for s in plan.plan.scratch if s.kind != "prepared" and s.name not in needs)
        self.memory = {scratch.name: executor.allocate(scratch.nbytes) for scratch in own} | self.weights
        self._executable = Executable(executor, replace(plan.plan, preparation=tuple(plan.plan.setup.values())))
        self._sizes: Sizes | None = None
        self._draws = any(isinstance(step.problem, Random) for step in plan.steps)
        self._scalars: dict[tuple[str, type[cla.Array]], cla.Array] = {}

    def scalar_like(self, name: str, kind: type[cla.Array]) -> cla.Array:
        """An array of the output's type, without memory."""
        if (key := (self.plan.outputs[name].dtype, kind)) not in self._scalars:
            self._scalars[key] = kind(self.queue, (), key[0], allocator=cast("Any", lambda nbytes: None))
        return self._scalars[key]

    def bind(self, temporaries: Buffers) -> None:
        if own := {name: temporaries[name] for name in self._names if name in temporaries}:
            self.memory |= own
            self._executable.bind(own)

    def keep(self, memory: Buffers) -> None:
        """Gives inputs or outputs their buffers for all later runs."""
        self._executable.bind(memory)

    def resize(self, sizes: Sizes) -> None:
        temporaries, self._sizes = self._temporaries, None
        temporaries.reserve(zip(self._names, self._needs(sizes), strict=True), _SPARE)
        self._executable.resize(sizes)
        if self not in temporaries.users:
            self.memory |= {name: temporaries.buffers[name] for name in self._names}
            self._executable.bind({name: memory for name, memory in self.memory.items() if name != STATUS})
            temporaries.users.add(self)
        self._sizes = sizes

    def run(self, memory: Buffers, sizes: Sizes) -> RunStatus | None:
        """Enqueues it, with `memory` as its inputs and outputs. Where the plan has a status buffer, that is added."""
        if sizes is not self._sizes:
            self.resize(sizes)
        if self._draws:
            self._executable.set({DRAW: draw_bytes(self._temporaries.runs, self._temporaries.seed)})
        if not self.plan.status_bytes:
            self._executable.run(memory)
            return None
        idle = self._idle_statuses
        buffer, last_run = idle.pop() if idle else (self.executor.upload(np.zeros(self.plan.status_bytes, np.uint8)), 0)
        if last_run == self._run:  # the number has only to differ from those that the buffer may hold
            self._run = self._run % (2**32 - 1) + 1
            self._executable.set({RUN: self._run.to_bytes(4, "little")})
        memory[STATUS] = buffer
        self._executable.run(memory)
        return RunStatus(self.queue, self._status_reader, buffer, self._run, idle)


class SizedModel:
    """A loaded plan at one size. `inputs` describes those that it is for."""

    def __init__(self, loaded: LoadedModel, sizes: Sizes, inputs: Inputs) -> None:
        self.loaded, self.sizes, self.inputs = loaded, sizes, inputs
        self._templates: dict[tuple[str, type[cla.Array]], cla.Array] = {}
        axes = iter(loaded.shapes(sizes))
        self.shapes = {name: tuple(islice(axes, len(view.shape))) for name, view in loaded.plan.outputs.items()}

    @cached_property
    def plan(self) -> ModelPlan:
        """With plain numbers, which takes a while."""
        return self.loaded.plan.at(self.sizes)

    def output_like(self, name: str, kind: type[cla.Array]) -> cla.Array:
        """An array without memory, for `empty_like`. That is several times quicker than PyOpenCL's constructor."""
        if (name, kind) not in self._templates:
            like, shape = cla.empty_like(self.loaded.scalar_like(name, kind)), self.shapes[name]
            like.shape, like.size = shape, math.prod(shape)
            like.strides = dense_strides([size or 1 for size in shape], like.dtype.itemsize)
            self._templates[name, kind] = like
        return self._templates[name, kind]

    def new_outputs(self) -> Buffers:
        allocate, views = self.loaded.executor.allocate, self.loaded.plan.outputs
        return {view.buffer: allocate(math.prod(self.shapes[name]) * view.itemsize) for name, view in views.items()}


@dataclass
class Rerun:
    """A `Replay` into outputs of its own. `lock` is the session's, which keeps other runs off the plan."""

    sized: SizedModel
    inputs: Buffers
    lock: threading.Lock

    @property
    def plan(self) -> ModelPlan:
        return self.sized.plan

    @property
    def loaded(self) -> LoadedModel:
        return self.sized.loaded

    def unchecked_outputs(self) -> dict[str, Array]:
        with self.lock:
            self.loaded.run(self.inputs | (outputs := self.sized.new_outputs()), self.sized.sizes)
        return {
            name: read_array(self.loaded.queue, outputs[view.buffer], view.shape, view.element.numpy)
            for name, view in self.plan.outputs.items()
        }

    def overflows(self) -> bool:
        """Whether one more run reports an overflow in its status buffer."""
        with self.lock:
            status = self.loaded.run(self.inputs | self.sized.new_outputs(), self.sized.sizes)
        return bool(status and status.overflowed())

    def inspect_steps(self, inspect: Inspect) -> list[int]:
        loaded, found = self.loaded, []

        def read(view: TensorInfo) -> Array:
            taken = span(view)
            return viewed(read_array(loaded.queue, memory[view.buffer], (len(taken),), np.uint8, taken.start), view)

        with self.lock:
            loaded.resize(self.sized.sizes)
            memory = loaded.memory | self.inputs | self.sized.new_outputs()
            for step in self.plan.steps:
                Executable(loaded.executor, step.plan).run(memory)
                found.append(inspect(step, partial(read, step.check.result)))
        return found
