"""The plans of a model whose state stays on the device. All are made at once, and each is bound to that state."""

from collections.abc import Mapping

import numpy as np
import pyopencl as cl

from tuner.device.executor import Buffers
from tuner.errors import InputError
from tuner.graph.tensor import Array
from tuner.ops.core.tensor import TensorInfo
from tuner.plan.dims import Dims, largest_sizes
from tuner.plan.expressions import Dims as Sizes
from tuner.runtime.models.loaded_model import LoadedModel, RunStatus, read_array
from tuner.runtime.models.model_plans import ModelPlanner, require_allocatable
from tuner.runtime.models.session_plans import SessionPlans
from tuner.runtime.runtime import Runtime


class StepPlans(SessionPlans):
    """Each input has one buffer, which holds its largest size. The outputs' shapes must be the same for all sizes."""

    def __init__(self, planner: ModelPlanner, runtime: Runtime, dims: Dims) -> None:
        model, self._queue = planner.model, runtime.queue
        shapes = model.shapes(largest_sizes(dims))
        sizes = {name: TensorInfo(shape, model.inputs[name].dtype).nbytes for name, shape in shapes.items()}
        require_allocatable(sizes.values(), runtime.device)
        self._inputs = {name: runtime.executor.allocate(size) for name, size in sizes.items()}
        self._outputs: Buffers = {}
        self._last: LoadedModel | None = None
        for buffer in self._inputs.values():  # a driver may find that it has no room only at a buffer's first use
            cl.enqueue_fill_buffer(self._queue, buffer, np.zeros(1, np.uint8), 0, buffer.size)
        self._queue.finish()
        super().__init__(planner, runtime, {})
        self._dims = dims
        self._prepare()

    @property
    def nbytes(self) -> int:
        return super().nbytes + sum(buffer.size for buffer in (*self._inputs.values(), *self._outputs.values()))

    def _warm_up(self, loaded: LoadedModel) -> None:
        """Binds it, and runs the least that it can, as a step of many tokens would take long."""
        plan, region = loaded.plan, loaded.plan.region
        assert region
        for name in plan.outputs.keys() - self._outputs.keys():
            self._outputs[name] = loaded.executor.allocate(plan.outputs[name].nbytes)
        loaded.keep({view.buffer: self._inputs[name] for name, view in plan.inputs.items()})
        loaded.keep({view.buffer: self._outputs[name] for name, view in plan.outputs.items()})
        if region.example["tokens"] == 1:
            loaded.run({}, region.example)
            self._queue.finish()

    def plan_for(self, sizes: Sizes) -> LoadedModel:
        for loaded in self._kinds:
            if loaded.plan.region and sizes in loaded.plan.region:
                return loaded
        raise InputError(f"the model cannot run with {' and '.join(f'{name}={size}' for name, size in sizes.items())}")

    def run(self, arrays: Mapping[str, Array], sizes: Sizes) -> RunStatus | None:
        """Enqueues a step, with these as the inputs that are no state."""
        for name, array in arrays.items():
            cl.enqueue_copy(self._queue, self._inputs[name], array)
        self._last = self.plan_for(sizes)
        return self._last.run({}, sizes)

    def output(self, name: str) -> Array:
        """Of the last step."""
        assert self._last
        view = self._last.plan.outputs[name]
        return read_array(self._queue, self._outputs[name], view.shape, view.dtype)
