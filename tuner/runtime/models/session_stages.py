"""Running a model's stages in turn, for a `Session`. Their tensors stay on the device."""

import math
import threading
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from pyopencl.array import Array

from tuner.errors import InputError, TooLargeError, printable, warn
from tuner.graph.faults import viewed
from tuner.graph.model import Inputs
from tuner.graph.stages.divisible import DivisibleModel, HostFunction
from tuner.graph.stages.parts import Part
from tuner.graph.stages.passage import Passage
from tuner.graph.stages.stage import Stage
from tuner.graph.status import span
from tuner.ops.core.tensor import TensorInfo
from tuner.plan.dims import Dims, DimValues
from tuner.plan.handover import FLOAT_SIZES, SIZES, Handover
from tuner.runtime.models.loaded_model import SizedModel, Temporaries, read_array
from tuner.runtime.models.model_plans import ModelPlanner, ModelPlans, TooManyPlansError
from tuner.runtime.models.results import Float16Verdict, Verdict
from tuner.runtime.models.session_plans import SessionPlans
from tuner.runtime.models.stage_ranges import NoRangeError, covered_stages
from tuner.runtime.operands import describe
from tuner.runtime.runtime import Runtime

_KEPT_FORMS = 32
"""Of a stage: the descriptions of its inputs for which it keeps plans."""
_PREPARED_SIZE = 4096
"""A size that has a bound and no range is prepared up to this."""
_UNASKED_PLANS = 9
"""Without `dims`, a stage that may need more is planned as it runs."""

Enqueued = tuple[SizedModel, dict[str, Array], Verdict | None]
Enqueue = Callable[[SessionPlans, Callable[[], SizedModel], Mapping[str, Any]], Enqueued]
"""Runs the plan that the function finds among those, on some of these arrays."""


class StagePlans(SessionPlans):
    """Sizes are expected to change, so even the first plan serves a range, except of the host's results."""

    def __init__(self, stage: Stage, planner: ModelPlanner, runtime: Runtime, temporaries: Temporaries) -> None:
        super().__init__(replace(planner, model=stage), runtime, {})
        self.stage, self.temporaries = stage, temporaries

    def prepare(self, dims: Dims) -> ModelPlans | None:
        self._dims = dims
        return self._prepare()

    def _require_in_range(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        """The user's ranges are checked as sizes are found, and past any other a plan is made."""

    def sized(self, passage: Passage, inputs: Inputs) -> SizedModel:
        views = {name: inputs[name] for name, x in self.stage.carried.items() if x.is_view}
        if sized := self.recent(key := (*map(passage.sizes.get, self.stage.sizes), *views.values())):
            return sized
        self._changing = set(self.stage.sizes) - passage.host_sizes
        return self.find(key, self.stage.inputs_at(passage.sizes) | views)


class SessionStages:
    """`lock` is the session's, and is held for one stage at a time."""

    def __init__(
        self, model: DivisibleModel, planner: ModelPlanner, runtime: Runtime, dims: Dims, lock: threading.Lock
    ) -> None:
        self._model, self._planner, self._runtime, self._dims, self._lock = model, planner, runtime, dims, lock
        self.temporaries = Temporaries(runtime.executor)
        self._plans: dict[Part, dict[Hashable, StagePlans]] = {}
        self._functions: dict[Part, HostFunction] = {}
        self._handovers: dict[Handover, Handover] = {}
        if (dims or not model.symbols) and all(described.dims is not None for described in model.inputs.values()):
            model.attempt(self._prepare)

    @property
    def nbytes(self) -> int:
        return SessionPlans.bytes_of(*(plans for forms in self._plans.values() for plans in forms.values()))

    def _prepare(self, model: DivisibleModel) -> None:
        """As many stages as have ranges for their sizes."""
        dims = {name: DimValues.of([(1, 1)]) for name in model.symbols} | dict(self._dims)
        shapes = model.shapes({name: values.high for name, values in dims.items()})
        passage = Passage(model, {name: TensorInfo(shape, model.inputs[name].dtype) for name, shape in shapes.items()})

        def cover(stage: Stage, ranges: Dims) -> ModelPlans | None:
            if not self._dims and math.prod(min(3, x.high - x.low + 1) for x in ranges.values()) > _UNASKED_PLANS:
                return None
            capped = {
                name: DimValues.of([(x.low, max(x.low, min(x.high, _PREPARED_SIZE)))]) for name, x in ranges.items()
            }
            plans = self._plans_for(model, stage.part, passage)
            return plans.prepare({name: dims.get(name, values) for name, values in capped.items()})

        try:
            with suppress(NoRangeError):
                for covered in covered_stages(model, passage, dims, cover):
                    self._handovers |= covered.handovers
        except (TooManyPlansError, TooLargeError) as error:
            if self._dims:
                warn(f"each size is prepared at its first run, because {error}")
        self._use(model)

    def _use(self, model: DivisibleModel) -> None:
        """Only once it has worked, as a bad input may have been why a node was refused."""
        self._model = model
        self._plans = {part: forms for part, forms in self._plans.items() if part in model.parts}
        self._functions = {part: function for part, function in self._functions.items() if part in model.parts}

    def _plans_for(self, model: DivisibleModel, part: Part, passage: Passage) -> StagePlans:
        forms, key = self._plans.setdefault(part, {}), tuple(map(passage.carried.get, part.takes))
        if not (plans := forms.pop(key, None)):
            stage = Stage(model, part, passage.taken_by(part))
            plans = StagePlans(stage, self._planner, self._runtime, self.temporaries)
            if len(forms) >= _KEPT_FORMS:
                del forms[next(iter(forms))]
        forms[key] = plans
        return plans

    def run(
        self, arrays: Mapping[str, Any], inputs: Mapping[str, TensorInfo], enqueue: Enqueue
    ) -> tuple[dict[str, Any], list[Enqueued]]:
        """The outputs, which lie where they were computed, and what ran. The last device stage is not yet judged."""
        return self._model.attempt(partial(self._run, arrays=arrays, inputs=inputs, enqueue=enqueue))

    def _require_in_range(self, sizes: Mapping[str, int]) -> None:
        for name, values in self._dims.items():
            if name in sizes and sizes[name] not in values:
                raise InputError(f"{printable(name)} is {sizes[name]}, outside its range {values}")

    def _host(self, tensor: Any) -> Any:
        if not isinstance(tensor, Array):
            return tensor
        if not tensor.offset and tensor.flags.c_contiguous:
            return read_array(self._runtime.queue, tensor.base_data, tensor.shape, tensor.dtype)
        taken = span(view := describe(tensor))
        return viewed(read_array(self._runtime.queue, tensor.base_data, (len(taken),), np.uint8, taken.start), view)

    def _run(
        self, model: DivisibleModel, arrays: Mapping[str, Any], inputs: Mapping[str, TensorInfo], enqueue: Enqueue
    ) -> tuple[dict[str, Any], list[Enqueued]]:
        passage, tensors, ran = Passage(model, inputs), dict(arrays), list[Enqueued]()
        self._require_in_range(passage.sizes)
        if any(part.on_host for part in model.parts):  # another queue may still be writing an input
            for array in (array for array in arrays.values() if isinstance(array, Array)):
                array.finish()
        for part in model.parts:
            if part.on_host:
                function = self._functions.get(part) or self._functions.setdefault(part, model.host_function(part))
                results = function(passage.for_host(part, lambda name: self._host(tensors[name])))
                passage.after_host(results)
            else:
                with self._lock:
                    plans = self._plans_for(model, part, passage)
                    ran.append(enqueue(plans, partial(plans.sized, passage, inputs), tensors))
                results = ran[-1][1]
                if part is not model.parts[-1]:
                    self._conclude(passage, *ran[-1])
            tensors.update(results)
        if len(self._plans) + len(self._functions) > len(model.parts) or model is not self._model:
            with self._lock:
                self._use(model)
        return {name: tensors[name] for name in model.outputs}, ran

    def _conclude(
        self, passage: Passage, sized: SizedModel, outputs: dict[str, Array], verdict: Verdict | None
    ) -> None:
        """Reads what the stage has found, unless it has met a bad index or an overflow."""
        plan = sized.loaded.plan
        assert plan.handover
        found = self._host(outputs[SIZES]).tolist() if SIZES in outputs else []
        if verdict:  # to a later stage, an infinity would look like one that the model was given
            unwatched = outputs.keys() - plan.watched_outputs if isinstance(verdict, Float16Verdict) else ()
            verdict.judge({name: self._host(outputs[name]) for name in unwatched})
        handover = self._handovers.get(plan.handover, plan.handover)
        passage.after_device(handover, found, lambda: self._host(outputs[FLOAT_SIZES]).tolist())
        self._require_in_range({name: passage.sizes[name] for name in handover.found})
