"""Running and timing a whole model through a `Backend`, which may be on another machine."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tuner.device.backend import Backend, DeviceError, Elapsed, Handle, Pending, Region
from tuner.errors import InputError
from tuner.graph.faults import Inspect, StatusReader, check_float16, is_finite, viewed
from tuner.graph.graph import Graph
from tuner.graph.joining import ModelPlan
from tuner.graph.layout import Schedule, schedule
from tuner.graph.loading import load_weights
from tuner.graph.passes import optimised
from tuner.graph.status import STATUS, span
from tuner.graph.tensor import Array
from tuner.measure.clocks.timing import Clock
from tuner.measure.outcome import Timing
from tuner.ops.core.tensor import TensorInfo
from tuner.plan.dtypes import DTYPES
from tuner.plan.joining import memory_of, preparation_of
from tuner.plan.plan import Launch, Plan, Transfer

_LAUNCHES_IN_A_RUN = 3
"""As a `Run` counts its length."""


class RefusedStepError(DeviceError):
    """The driver refused a step's plan."""

    def __init__(self, cause: DeviceError, plan: Plan) -> None:
        super().__init__(*cause.args)
        self.plan = plan


@dataclass
class BoundRun:
    """What a `Clock` times."""

    backend: Backend
    handle: Handle
    length: int
    batchable = True

    def time(self, count: int, delay: Handle | None) -> Pending[Elapsed]:
        return self.backend.time(self.handle, count, delay)


def with_prepared_weights(plan: Plan, memory: Mapping[str, Region]) -> tuple[Plan, dict[str, Region]]:
    """The plan and the memory to bind, where `memory` holds what a `WeightLoader` has made."""
    fills = (step for step in plan.preparation if isinstance(step, Transfer))
    plan = replace(plan, preparation=(*fills, *plan.setup.values()))
    sources = {image.name: image.buffer for image in plan.images if image.constant}
    used = memory_of(plan.steps, plan.images)
    own = {sources.get(name, name): region for name, region in memory.items() if name in used}
    return replace(plan, scratch=tuple(scratch for scratch in plan.scratch if scratch.name in own)), own


class WeightLoader:
    def __init__(self, backend: Backend) -> None:
        self._backend, self._byte = backend, backend.allocate(1)

    def load(self, plan: ModelPlan, shared: Mapping[str, Region]) -> dict[str, Region]:
        return load_weights(plan, shared, lambda name: self._upload(plan.weights[name].value), self._prepare)

    def _upload(self, array: Array) -> Region:
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        region = self._backend.allocate(data.size)
        if data.size:
            self._backend.write(region, data)
        return region

    def _prepare(self, plan: Plan, raw: dict[str, Region]) -> dict[str, Region]:
        """A backend's images belong to one bound plan, so the buffer that fills an image stands for it."""
        backend, preparation = self._backend, preparation_of(plan)
        memory = raw | {scratch.name: backend.allocate(scratch.nbytes) for scratch in preparation.scratch}
        if launches := tuple(step for step in preparation.steps if isinstance(step, Launch)):
            with self._blaming(plan):
                backend.run(backend.bind(backend.build(Plan(launches)), memory, {}))
        return memory | {image.name: memory[image.buffer] for image in preparation.images}

    @contextmanager
    def _blaming(self, plan: Plan) -> Iterator[None]:
        try:
            yield
            self._backend.read(self._byte)()  # a remote backend raises at its next wait
        except DeviceError as error:
            raise RefusedStepError(error, plan) from None


class DeviceModel(WeightLoader):
    """A model's plan with its weights and inputs on the device.

    `with_defaults` plans its twin in float32, should an overflow need one. `shared` are another plan's `weights`.
    """

    def __init__(
        self,
        backend: Backend,
        plan: ModelPlan,
        inputs: Mapping[str, Array],
        with_defaults: Callable[[Schedule], ModelPlan],
        shared: Mapping[str, Region],
    ) -> None:
        super().__init__(backend)
        self.plan, self._inputs, self._with_defaults = plan, inputs, with_defaults
        self.weights = self.load(plan, shared)
        own = (scratch for scratch in plan.plan.scratch if scratch.kind != "prepared")
        self._memory = self.weights | {scratch.name: backend.allocate(scratch.nbytes) for scratch in own}
        self._memory |= {view.buffer: backend.allocate(view.nbytes) for view in plan.outputs.values()}
        self._memory |= {view.buffer: self._upload(inputs[name]) for name, view in plan.inputs.items()}
        if plan.status_bytes:
            backend.write(self._memory[STATUS], np.zeros(plan.status_bytes, np.uint8))
        self.whole = self.bound(plan.plan)

    def try_launches(self) -> None:
        """Runs it once. Where the driver refuses that, running each step alone shows which is at fault."""
        try:
            self._backend.run(self.whole.handle)
            self._backend.read(self._byte)()
        except DeviceError:
            for step in self.plan.steps:
                with self._blaming(step.plan):
                    self._backend.run(self.bound(step.plan).handle)
            for run in self.plan.runs:
                with self._blaming(run.plan):
                    self._backend.run(self.bound(run.plan).handle)
            raise

    def bound(self, plan: Plan) -> BoundRun:
        plan, memory = with_prepared_weights(plan, self._memory)
        handle = self._backend.bind(self._backend.build(plan), memory, {})
        return BoundRun(self._backend, handle, math.ceil(len(plan.steps) / _LAUNCHES_IN_A_RUN))

    def outputs(self) -> dict[str, Any]:
        """Of one run. Raises an `InputError` for an index out of range, or an overflow of float16."""
        outputs, reader = self.unchecked_outputs(), StatusReader(self.plan)
        status = np.frombuffer(self._backend.read(self._memory[STATUS])() if self.plan.status_bytes else b"", np.uint8)
        if complaint := reader.complaint(status, 1):
            raise InputError(complaint)
        graph = self.plan.float16_graph
        if graph and (reader.overflowed(status, 1) or not all(map(is_finite, outputs.values()))):
            check_float16(outputs, self, self._in_float32(graph))
        return outputs

    def _in_float32(self, graph: Graph) -> "DeviceModel":
        plan = self._with_defaults(schedule(optimised(graph, "float32", fuse=False)))
        return DeviceModel(self._backend, plan, self._inputs, self._with_defaults, self.weights)

    def inspect_steps(self, inspect: Inspect) -> list[int]:
        """Runs one step at a time."""

        def read(view: TensorInfo) -> Array:
            return viewed(self._backend.read(self._memory[view.buffer].part(span(view).start, len(span(view))))(), view)

        found = []
        for step in self.plan.steps:
            bound = self.bound(step.plan)
            self._backend.run(bound.handle)
            found.append(inspect(step, partial(read, step.check.result)))
        return found

    def unchecked_outputs(self, *, step_by_step: bool = False) -> dict[str, Any]:
        for run in [self.bound(step.plan) for step in self.plan.steps] if step_by_step else [self.whole]:
            self._backend.run(run.handle)
        views = self.plan.outputs
        data = {
            name: self._backend.read(self._memory[view.buffer]) if view.size else bytes for name, view in views.items()
        }
        return {
            name: np.frombuffer(data[name](), DTYPES[view.dtype].numpy).reshape(view.shape)
            for name, view in views.items()
        }

    def step_timings(self, clock: Clock) -> list[Timing]:
        """Each step alone, in order, so that each finds its true inputs."""
        return [clock.time(self.bound(step.plan), math.nan, math.inf) for step in self.plan.steps]
