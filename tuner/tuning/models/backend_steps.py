"""A language model's steps through a `Backend`, which may be on another machine."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any, cast

import numpy as np

from tuner.device.backend import Backend, Handle, Pending, Region
from tuner.graph.faults import StatusReader
from tuner.graph.joining import ModelPlan
from tuner.graph.language import StepModel
from tuner.graph.status import STATUS
from tuner.graph.tensor import Array
from tuner.measure.models import WeightLoader, with_prepared_weights
from tuner.plan.expressions import Dims as Sizes
from tuner.plan.expressions import Expression, compiled
from tuner.plan.plan import Argument, Launch, Plan, Scalar, Value
from tuner.plan.sizes import mapped
from tuner.runtime.models.model_plans import ModelPlans
from tuner.runtime.models.step_planner import input_bytes
from tuner.runtime.models.token_sequence import OVERFLOWED, no_plan

_KEPT_GRIDS = 4


class _AnySize:
    """A backend takes only plain numbers. So scalars become values, and only another grid costs another request."""

    def __init__(self, backend: Backend, plan: Plan, memory: Mapping[str, Region]) -> None:
        values: dict[Value, Expression] = {}

        def opened(arg: Argument) -> Argument:
            if not isinstance(arg, Scalar) or not isinstance(size := cast("object", arg.value), Expression):
                return arg
            values[value := Value(arg.dtype, f"{arg.dtype} {size.text}")] = size
            return value

        steps = (replace(s, args=tuple(map(opened, s.args))) if isinstance(s, Launch) else s for s in plan.steps)
        plan, grids = replace(plan, steps=tuple(steps), scratch=(), region=None), dict[Expression, None]()
        mapped(plan, lambda size: grids.setdefault(size, None))

        def build(numbers: tuple[int, ...]) -> Handle:
            return backend.build(mapped(plan, dict(zip(grids, numbers, strict=True)).get))

        self._backend, self._memory, self._build = backend, memory, lru_cache(_KEPT_GRIDS)(build)
        self._names, self._values, self._grids = [v.name for v in values], compiled(values.values()), compiled(grids)
        self._bound: tuple[object, Handle] | None = None

    def run(self, sizes: Sizes) -> None:
        key = grids, values = tuple(self._grids(sizes)), self._values(sizes)
        if not self._bound or self._bound[0] != key:
            self.unbind()
            named = dict(zip(self._names, values, strict=True))
            self._bound = key, self._backend.bind(self._build(grids), self._memory, named)
        self._backend.run(self._bound[1])

    def unbind(self) -> None:
        """A bound plan has images of its own."""
        self._bound = None


class BackendSteps:
    """The `Steps` of a `TokenSequence`."""

    def __init__(self, backend: Backend, model: StepModel, plans: ModelPlans) -> None:
        self._backend, self._model, self._plans = backend, model, plans
        self._inputs = {name: self._zeroed(backend.allocate(n)) for name, n in input_bytes(model, plans.dims).items()}
        self._outputs = {"logits": backend.allocate(4 * model.vocabulary), "token": self._inputs["ids"]}
        self._status = backend.allocate(max(4, *(plan.status_bytes for plan in plans.plans)))
        self._shared = {name: backend.allocate(size) for name, size in plans.temporaries.items()}
        self._parts = {id(plan): self._loaded(plan) for plan in plans.plans}
        self._running: list[_AnySize] = []

    def _zeroed(self, region: Region) -> Region:
        self._backend.write(region, np.zeros(region.nbytes, np.uint8))
        return region

    def _loaded(self, model: ModelPlan) -> tuple[list[_AnySize], StatusReader]:
        """What sets up the state is bound apart, since in a decoding step it may be all that changes."""
        backend, plan = self._backend, model.plan
        self._shared |= WeightLoader(backend).load(model, self._shared)
        memory = {own.name: backend.allocate(own.nbytes) for own in plan.scratch if own.kind == "state"}
        memory |= {view.buffer: self._inputs[name] for name, view in model.inputs.items()}
        memory |= {view.buffer: self._outputs[name] for name, view in model.outputs.items()}
        memory |= self._shared | {STATUS: self._status}
        steps = replace(plan, preparation=tuple(step for step in plan.preparation if not isinstance(step, Launch)))
        parts = (part for part in (Plan(tuple(plan.setup.values())), steps) if part.steps)
        return [_AnySize(backend, *with_prepared_weights(part, memory)) for part in parts], StatusReader(model)

    def start(self, ids: Array | None, sequence: int) -> Pending[int]:
        backend, sizes = self._backend, {"tokens": 1 if ids is None else len(ids), "sequence": sequence}
        if not (plan := self._plans.plan_for(sizes)):
            raise no_plan(sizes)
        parts, reader = self._parts[id(plan)]
        for part in self._running if self._running is not parts else ():
            part.unbind()
        self._running = parts
        if ids is not None:
            backend.write(self._inputs["ids"].part(0, ids.nbytes), ids)
            self._zeroed(self._status)  # all runs here have one number
        for part in parts:
            part.run(sizes)
        status = backend.read(self._status.part(0, plan.status_bytes)) if self._model.dtype == "float16" else bytes
        token = backend.read(self._outputs["token"].part(0, 4))
        return lambda: OVERFLOWED if reader.overflowed(_array(status, np.uint8), 1) else int(_array(token, "<i4")[0])

    def logits(self) -> Array:
        return _array(self._backend.read(self._outputs["logits"]), np.float32).copy()


def _array(data: Pending[bytes], dtype: Any) -> Array:
    return np.frombuffer(data(), dtype)
