"""A language model's plans on this machine's device. All are made at once, and each is bound to the model's state."""

import math
from itertools import cycle
from typing import cast

import numpy as np
import pyopencl as cl

from tuner.device.backend import Pending
from tuner.device.executor import Buffers
from tuner.graph.tensor import Array
from tuner.plan.dims import Dims
from tuner.plan.expressions import Dims as Sizes
from tuner.runtime.forks import refuse_forked
from tuner.runtime.models.loaded_model import LoadedModel, read_array
from tuner.runtime.models.session_plans import SessionPlans
from tuner.runtime.models.step_planner import StepPlanner, input_bytes
from tuner.runtime.models.token_sequence import OVERFLOWED, no_plan
from tuner.runtime.runtime import Runtime


def _pinned(queue: cl.CommandQueue, shape: tuple[int, int]) -> Array:
    """Bytes of the host's. NVIDIA's driver waits for a read into any others, even one that is not to block."""
    buffer = cl.Buffer(queue.context, cl.mem_flags.ALLOC_HOST_PTR, math.prod(shape))
    flags = cast("cl.map_flags", cl.map_flags.READ | cl.map_flags.WRITE)
    return cast("Array", cl.enqueue_map_buffer(queue, buffer, flags, 0, shape, np.dtype(np.uint8))[0])


class StepPlans(SessionPlans):
    """The `Steps` of a `LanguageModel`. Each input has one buffer, which holds its largest size."""

    def __init__(self, planner: StepPlanner, runtime: Runtime, dims: Dims) -> None:
        self._model, self._queue, allocate = planner.model, runtime.queue, runtime.executor.allocate
        self._inputs = {name: allocate(size) for name, size in input_bytes(self._model, dims).items()}
        self._outputs: Buffers = {"logits": allocate(4 * self._model.vocabulary), "token": self._inputs["ids"]}
        for buffer in self._inputs.values():  # a driver may find that it has no room only at a buffer's first use
            cl.enqueue_fill_buffer(self._queue, buffer, np.zeros(1, np.uint16), 0, buffer.size)
        self._queue.finish()
        super().__init__(planner, runtime, {})
        self._dims = dims
        self._prepare()
        under_way = self._model.context // dims["tokens"].high + 3
        self._answers = cycle(_pinned(self._queue, (under_way, 4 + max(own.plan.status_bytes for own in self._kinds))))
        """Room for the token and the status of each step of the longest prompt, and of those around it."""

    @property
    def nbytes(self) -> int:
        return super().nbytes + sum(buffer.size for buffer in (*self._inputs.values(), self._outputs["logits"]))

    def _warm_up(self, loaded: LoadedModel) -> None:
        """Binds it, and runs the least that it can, as a step of many tokens would take long."""
        plan, region = loaded.plan, loaded.plan.region
        assert region
        loaded.keep({view.buffer: self._inputs[name] for name, view in plan.inputs.items()})
        loaded.keep({view.buffer: self._outputs[name] for name, view in plan.outputs.items()})
        if region.example["tokens"] == 1:
            loaded.run({}, region.example)
            self._queue.finish()

    def plan_for(self, sizes: Sizes) -> LoadedModel:
        for loaded in self._kinds:
            if loaded.plan.region and sizes in loaded.plan.region:
                return loaded
        raise no_plan(sizes)

    def start(self, ids: Array | None, sequence: int) -> Pending[int]:
        refuse_forked()
        sizes, answer = {"tokens": 1 if ids is None else len(ids), "sequence": sequence}, next(self._answers)
        token = answer[:4].view(np.int32)
        if ids is not None:
            cl.enqueue_copy(self._queue, self._inputs["ids"], ids)
        status = self.plan_for(sizes).run({}, sizes)
        if status := status if self._model.dtype == "float16" else None:
            status.start_reading(answer[4:])
        read = cl.enqueue_copy(self._queue, token, self._outputs["token"], is_blocking=False)
        self._queue.flush()

        def chosen() -> int:
            read.wait()
            return OVERFLOWED if status and status.overflowed() else int(token[0])

        return chosen

    def logits(self) -> Array:
        return read_array(self._queue, self._outputs["logits"], (self._model.vocabulary,), np.float32)
