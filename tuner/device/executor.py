"""Running plans. Trials, `Runtime`, `Session` and `bench` all come through here, so what was timed is what runs."""

import threading
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from tuner.device.builds.programs import Compiler
from tuner.device.capabilities import Capabilities
from tuner.device.images import can_alias, create_image, transfer
from tuner.device.kernel import Kernel, Setter, Waits
from tuner.device.recorders import open_recorder
from tuner.device.recordings import SHORTEST_PLAN, Recordings, Replayer, Submission, submissions
from tuner.device.resizing import Resizer
from tuner.errors import BuildError, InputError
from tuner.plan.expressions import Dims
from tuner.plan.joining import memory_of, preparation_of
from tuner.plan.plan import Image, Launch, PackedProgram, Plan, Program, Step, Transfer, Value
from tuner.plan.sizes import at_size

Buffers = dict[str, Any]
"""Buffers and images by the names that a plan gives them."""
Values = Mapping[str, int | float | bytes]


def flush_other_queues(queue: cl.CommandQueue, events: Sequence[cl.Event]) -> None:
    """A driver may hold a command back until its queue is flushed, and another queue would wait for it for ever."""
    for event in events:
        if (other := event.command_queue) is not None and other != queue:
            other.flush()


def refused_step(error: cl.Error) -> Step | None:
    """The step for which an `Executable` raised this error. None where no step was being enqueued."""
    return vars(error).get("step")


class Executor:
    """A queue, with the programs and scratch memory of the plans that run on it. Threads may share one."""

    def __init__(
        self, queue: cl.CommandQueue, device: Capabilities, *, store_binaries: bool = True, debug: Path | None = None
    ) -> None:
        self.queue = queue
        self.context = queue.context
        self.device = device
        self.debug = debug
        self.lock = threading.RLock()
        self.out_of_order = bool(queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE)
        self.program = lru_cache(256)(Compiler(queue, device, store=store_binaries, debug=debug).build)
        self.pooled_image = lru_cache(16)(lambda image: create_image(queue.context, image))
        self._pool: dict[str, tuple[cl.Buffer, int]] = {}

    @cached_property
    def replayer(self) -> Replayer | None:
        recorder = open_recorder(self.queue) if self.device.replay and not self.out_of_order else None
        return Replayer(self.queue, recorder) if recorder else None

    def buildable(self, program: Program) -> Program:
        """Builds it. Where the driver does not take a packed program, the plain one serves."""
        try:
            self.program(program)
        except BuildError:
            if not isinstance(program, PackedProgram):
                raise
            return self.buildable(program.plain)
        return program

    def kernel(self, launch: Launch) -> Kernel:
        program = self.buildable(launch.program)
        return Kernel(self.queue, self.program(program), replace(launch, program=program))

    def allocate(self, nbytes: int) -> cl.Buffer:
        return cl.Buffer(self.context, cl.mem_flags.READ_WRITE, max(nbytes, 1))

    def upload(self, array: NDArray[Any]) -> cl.Buffer:
        """A dense copy, made without waiting for the queue."""
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        return cl.Buffer(self.context, cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR, hostbuf=data)

    def lend(self, array: NDArray[Any]) -> cl.Buffer:
        """To be read, by commands that end before it is dropped. A CPU needs no copy of an aligned array for that."""
        if self.device.kind != "cpu" or not array.flags.c_contiguous or array.ctypes.data % 16 or not array.size:
            return self.upload(array)
        data = array.reshape(-1).view(np.uint8)
        return cl.Buffer(self.context, cl.mem_flags.READ_ONLY | cl.mem_flags.USE_HOST_PTR, hostbuf=data)

    def pooled_buffer(self, name: str, nbytes: int) -> cl.Buffer:
        """Plans run one after another, so all share one scratch buffer of each name, as large as any needed."""
        held = self._pool.get(name)
        if held is None or held[1] < nbytes:
            held = self._pool[name] = (self.allocate(nbytes), nbytes)
        return held[0]


class Executable:
    """A plan with its programs built. `bind` and `set` give it what stays, and each `run` the rest of its memory.

    A run sets only the arguments of that rest, and holds none of it afterwards. After the second run of a long
    plan, the launches that take only bound memory are recorded, where the driver can replay them.
    """

    def __init__(self, executor: Executor, plan: Plan) -> None:
        self.plan, self.executor, self.queue = plan, executor, executor.queue
        # All are made now, so that one that does not build fails here.
        preparing = {step: executor.kernel(step) for step in plan.preparation if isinstance(step, Launch)}
        self._setup = {name: preparing[launch] for name, launch in plan.setup.items()}
        self._kernels = [executor.kernel(step) if isinstance(step, Launch) else None for step in plan.steps]
        self._memory: dict[str, list[Setter]] = defaultdict(list)
        self._values: dict[str, list[Setter]] = defaultdict(list)
        for kernel in filter(None, self._kernels):
            for setters, named in ((self._memory, kernel.memory), (self._values, kernel.values)):
                for name, setter in named:
                    setters[name].append(setter)
        self._bound: Buffers = {}
        self._copies: dict[str, Image] = {}
        """The images that are meant to alias their buffers, and cannot."""
        self.finishes = not (executor.device.retains_buffer_images or all(image.height != 0 for image in plan.images))
        """Each run waits for the queue, which so must not be held back."""
        self._geometry = {image.name: image for image in plan.images}
        """With the numbers of the present size."""
        self._lacks_sizes = not plan.region and any(kernel.sizes for kernel in filter(None, self._kernels))
        """It can be built and prepared, but not run."""
        self._recordings: Recordings | None = None
        self.bind({})
        self.dims: Dims | None = None
        if plan.region:
            self._resizer = Resizer(filter(None, self._kernels), self._setup.values())
            self._sized_images = [image for image in plan.images if image.varies]
            self.resize(plan.region.example)

    def resize(self, dims: Dims) -> None:
        """Makes later runs those of another size of the plan's region. Memory that is bound must be large enough."""
        if dims == self.dims or not (region := self.plan.region):
            return
        if dims not in region:
            raise InputError(f"the plan does not serve {', '.join(f'{name}={size}' for name, size in dims.items())}")
        with self.executor.lock:
            self.dims, interrupted = None, self.dims is None
            steps_change, changed = self._resizer.resize(dims)
            for name, kernel in self._setup.items():
                if name in self._bound and (kernel in changed or interrupted):
                    self._set_up(kernel, self._bound)
            images = {image.name: at_size(image, dims) for image in self._sized_images}
            buffers = {image.buffer for name, image in images.items() if interrupted or image != self._geometry[name]}
            self._geometry |= images
            if buffers:
                self.bind({name: self._bound[name] for name in buffers & self._bound.keys()})
            elif steps_change or interrupted:
                self._forget_recordings()
            self.dims = dict(dims)

    def bind(self, memory: Buffers) -> None:
        """Gives these names their memory for all later runs. State is set up, and a buffer gets its images."""
        plan, executor = self.plan, self.executor
        with executor.lock:
            images = (image for image in plan.images if not image.constant and image.buffer in memory)
            memory = memory | {image.name: self._image(image, memory[image.buffer], pooled=False) for image in images}
            for name in self._setup.keys() & memory.keys():
                self._set_up(self._setup[name], memory)
            for name in memory.keys() & self._memory.keys():
                for setter in self._memory[name]:
                    setter(memory[name])
            self._bound = bound = self._bound | memory
            unbound = (name for name in self._memory if name not in bound)
            self._arguments = [(name, setter) for name in unbound for setter in self._memory[name]]
            self._scratch = [s for s in plan.scratch if s.kind != "prepared" and s.name not in bound]
            self._images = [image for image in plan.images if not image.constant and image.name not in bound]
            self._forget_recordings()

    def set(self, values: Values) -> None:
        """Gives the `Value` and `Bytes` arguments of these names their values for all later runs."""
        for name, value in values.items():
            for setter in self._values.get(name, ()):
                setter(value)

    def prepare(self, memory: Buffers, wait_for: Waits = None) -> Buffers:
        """Enqueues the preparation of the weights in `memory`. Returns what runs need of it, to be bound or given."""
        preparation, executor = preparation_of(self.plan), self.executor
        made = {s.name: memory.get(s.name) or executor.allocate(s.nbytes) for s in preparation.scratch}
        for image in preparation.images:
            aliased = (memory | made)[image.buffer] if image.alias_pitch else None
            made[image.name] = create_image(executor.context, image, aliased)
        self._run_once(preparation.steps, memory | made, wait_for)
        return made

    def run(self, memory: Buffers, wait_for: Waits = None, events: Collection[int] = ()) -> list[cl.Event]:
        """Enqueues the plan. Temporary memory that is neither bound nor in `memory` is added to it, from the pool.

        Returns the events of the steps whose numbers are in `events`. Each costs time on the device, so ask for few.
        """
        executor = self.executor
        with executor.lock:
            for scratch in self._scratch:
                if scratch.name in memory:
                    continue
                if scratch.kind == "state":
                    self.bind({scratch.name: executor.allocate(scratch.nbytes)})
                else:
                    memory[scratch.name] = executor.pooled_buffer(scratch.name, scratch.nbytes)
            for image in self._images:
                memory[image.name] = self._image(image, memory[image.buffer], pooled=True)
            for name, setter in self._arguments:
                setter(memory[name])
            if wait_for or events or self._copies or self._takes_long_way:
                return self._run_with_events(memory, wait_for, events)
            for submit, numbers in self._submissions:
                if submit():  # a transfer, or a launch or a recording that was refused
                    for number in numbers:
                        self._enqueue(number, memory, None, len(numbers) == 1)
            if self._runs_before_recording:
                self._record_when_due()
            return []

    def _set_up(self, kernel: Kernel, memory: Buffers) -> None:
        for name, setter in kernel.memory:
            setter(memory[name])
        self._keep_order()
        kernel.enqueue(None, False)
        self._keep_order()

    def _forget_recordings(self) -> None:
        """They hold the arguments and grids that they were made with."""
        self._runs_before_recording = 2 if len(self._kernels) >= SHORTEST_PLAN and self.executor.replayer else 0
        self._submit_with(None)

    @cached_property
    def _unrecorded(self) -> list[Submission]:
        return submissions(self._kernels, (), self.queue.flush, self.executor.device.flush_period)

    def _submit_with(self, recordings: Recordings | None) -> None:
        executor, self._submissions = self.executor, self._unrecorded
        if recordings:
            period = executor.device.flush_period
            self._submissions = submissions(self._kernels, recordings.submissions, self.queue.flush, period)
        if len(self._kernels) >= SHORTEST_PLAN and executor.replayer:
            executor.replayer.retire(self._recordings)
        self._recordings = recordings
        self._takes_long_way = executor.out_of_order or self.finishes or self._lacks_sizes

    def _record_when_due(self) -> None:
        self._runs_before_recording -= 1
        if not self._runs_before_recording and (replayer := self.executor.replayer):
            steady = self._bound.keys() - self._copies.keys()
            kernels = [
                kernel if kernel and not kernel.values and steady.issuperset(dict(kernel.memory)) else None
                for kernel in self._kernels
            ]
            self.queue.flush()  # so that the device works meanwhile
            self._submit_with(Recordings(replayer, kernels, self._bound))

    def _run_once(self, steps: Sequence[Step], memory: Buffers, wait_for: Waits = None) -> None:
        """For steps of the preparation. Those depend on no value, so the values that their kernels take are zero."""
        if steps:
            once = Executable(self.executor, Plan(tuple(steps)))
            once.set({arg.name: 0 for launch in once.plan.launches for arg in launch.args if isinstance(arg, Value)})
            once.run(memory, wait_for)

    def _image(self, image: Image, buffer: cl.Buffer, *, pooled: bool) -> cl.Image:
        executor, image = self.executor, self._geometry[image.name]
        if image.alias_pitch and can_alias(image, buffer, executor.device):
            self._copies.pop(image.name, None)
            return create_image(executor.context, image, buffer)
        if image.alias_pitch:
            self._copies[image.name] = image = replace(image, alias_pitch=None)
        return executor.pooled_image(image) if pooled else create_image(executor.context, image)

    def _run_with_events(self, memory: Buffers, wait_for: Waits, events: Collection[int]) -> list[cl.Event]:
        if self._lacks_sizes:
            raise ValueError("a plan whose steps depend on the sizes needs a region")
        if wait_for:
            flush_other_queues(self.queue, wait_for)
        found = []
        for submit, numbers in self._submissions:
            if len(numbers) != 1 and not any(number in numbers for number in events) and not submit():
                continue  # a flush or a recording
            for number in numbers:
                if (event := self._enqueue(number, memory, wait_for, needed := number in events)) and needed:
                    found.append(event)
                wait_for = None
        self._keep_order()
        if self._runs_before_recording:
            self._record_when_due()
        if self.finishes:
            self.queue.finish()
        return found

    def _enqueue(self, number: int, memory: Buffers, wait_for: Waits, needs_event: bool) -> cl.Event | None:
        """A launch's copied images are filled before it, and emptied after it."""
        step, kernel = self.plan.steps[number], self._kernels[number]
        try:
            if not kernel:
                assert isinstance(step, Transfer)
                return self._transfer(self._geometry.get(step.image.name, step.image), memory, wait_for)
            copies = [self._copies[name] for name in memory_of([step]) & self._copies.keys()] if self._copies else ()
            for image in copies:
                if not image.writable:
                    self._transfer(image, memory, wait_for)
            self._keep_order()
            event = kernel.enqueue(wait_for, needs_event)
            for image in copies:
                if image.writable:
                    event = self._transfer(image, memory, None)
        except cl.Error as error:
            vars(error)["step"] = step
            raise
        return event

    def _transfer(self, image: Image, memory: Buffers, wait_for: Waits) -> cl.Event:
        self._keep_order()
        pixels = memory.get(image.name) or self._bound[image.name]
        return transfer(self.queue, image, pixels, memory.get(image.buffer) or self._bound[image.buffer], wait_for)

    def _keep_order(self) -> None:
        if self.executor.out_of_order:
            cl.enqueue_barrier(self.queue)
