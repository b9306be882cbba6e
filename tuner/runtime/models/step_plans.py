"""A language model's plans on this machine's device. All are made at once, and each is bound to the model's state."""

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
        sizes, token = {"tokens": 1 if ids is None else len(ids), "sequence": sequence}, np.empty(1, np.int32)
        if ids is not None:
            cl.enqueue_copy(self._queue, self._inputs["ids"], ids)
        status = self.plan_for(sizes).run({}, sizes)
        if status := status if self._model.dtype == "float16" else None:
            status.start_reading()
        read = cl.enqueue_copy(self._queue, token, self._outputs["token"], is_blocking=False)
        self._queue.flush()

        def chosen() -> int:
            read.wait()
            return OVERFLOWED if status and status.overflowed() else int(token[0])

        return chosen

    def logits(self) -> Array:
        return read_array(self._queue, self._outputs["logits"], (self._model.vocabulary,), np.float32)
