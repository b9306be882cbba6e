"""The plans that a `Session` holds: which one serves some inputs, and when another is made."""

import math
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from types import MappingProxyType

import numpy as np
import pyopencl as cl

from tuner.device.executor import refused_step
from tuner.errors import InputError, printable, warn
from tuner.graph.joining import ModelPlan
from tuner.graph.model import Axes, Inputs
from tuner.graph.range_choices import RangeChoices
from tuner.graph.tensor import Tensor
from tuner.ops.core.tensor import TensorInfo
from tuner.plan.dims import MAX_SIZE, Dims, DimValues
from tuner.plan.expressions import Dims as Sizes
from tuner.plan.joining import memory_of
from tuner.plan.sizes import at_size
from tuner.runtime.models.early_weights import EarlyWeights
from tuner.runtime.models.garbage import seldom_collected
from tuner.runtime.models.loaded_model import LoadedModel, SizedModel, Temporaries
from tuner.runtime.models.model_plans import ModelPlanner, ModelPlans, TooManyPlansError, range_choices
from tuner.runtime.runtime import Runtime

_KEPT_PLANS = 32
"""Beside those of a prepared range."""
_KEPT_SIZES = 1024
_NEW_FORMS = 4
"""Inputs this many times as large as those for which the weights got their forms choose them anew."""


def _kind(inputs: Inputs, axes: Mapping[str, Axes]) -> Hashable:
    """Equal for inputs that differ only in their symbolic sizes."""

    def of(name: str, given: TensorInfo | Tensor) -> Hashable:
        return (axes[name], given.dtype) if _is_plain(given) else given

    return tuple(map(of, inputs, inputs.values()))


def _is_plain(given: TensorInfo | Tensor) -> bool:
    return isinstance(given, TensorInfo) and not given.offset and given.is_dense


def _bytes(memory: Iterable[object]) -> int:
    return sum(buffer.size for buffer in memory if isinstance(buffer, cl.Buffer))


class SessionPlans:
    """The first size gets a plan of its own. Once a size has changed, later plans take it as symbolic.

    All plans share one copy of the weights and one set of buffers. The session's lock guards this.
    """

    def __init__(self, planner: ModelPlanner, runtime: Runtime, dims: Dims) -> None:
        self._planner, self._runtime, self._dims = planner, runtime, dims
        self.temporaries = Temporaries(runtime.executor)
        self._kinds: dict[LoadedModel, Hashable] = {}
        """Each plan's, in the order in which they are tried."""
        self._prepared: set[LoadedModel] = set()
        self._recent: dict[Hashable, SizedModel] = {}
        self._choices: RangeChoices | None = None
        self._formed_for = 0
        self._changing: set[str] = set()
        """The sizes that are symbolic even in the first plan."""
        try:
            if dims:
                self._prepare()
        except TooManyPlansError as error:
            warn(f"each size is prepared at its first run, because {error}")

    @property
    def nbytes(self) -> int:
        return self.bytes_of(self)

    @staticmethod
    def bytes_of(*all_plans: "SessionPlans") -> int:
        """What they share counts once."""
        owned = (loaded.memory for plans in all_plans for loaded in plans._kinds)
        return _bytes(ChainMap(*(plans.temporaries.buffers for plans in all_plans), *owned).values())

    def recent(self, key: Hashable) -> SizedModel | None:
        if sized := self._recent.pop(key, None):
            self._recent[key] = sized
        return sized

    def find(self, key: Hashable, inputs: Inputs) -> SizedModel:
        """`recent` then has it under the key."""
        model, shapes = self._planner.model, {name: given.shape for name, given in inputs.items()}
        axes, sizes = model.named_axes(shapes)
        self._require_in_range(shapes)
        kind = _kind(inputs, axes)
        loaded = self._serving(kind, sizes) or self._add(kind, inputs, axes, sizes)
        return self._remember(key, SizedModel(loaded, sizes, inputs))

    def _require_in_range(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        for name, shape in shapes.items() if self._dims else ():
            for dim, size in zip(self._planner.model.inputs[name].dims or (), shape, strict=False):
                if dim in self._dims and size not in (values := self._dims[str(dim)]):
                    raise InputError(f"{dim} is {size} in the input {printable(name)}, outside its range {values}")

    def _serving(self, kind: Hashable, sizes: Sizes) -> LoadedModel | None:
        """A size that was tuned by itself gets its own entries, which a plan for a range passes over."""
        tuned = {name: (size, size) for name, size in sizes.items() if self._known_span(name, size) == (size, size)}
        for loaded, own in self._kinds.items():
            region = loaded.plan.region
            if own == kind and region and sizes in region and tuned.items() <= region.ranges.items():
                return loaded
        return None

    def _known_span(self, name: str, size: int) -> tuple[int, int] | None:
        """The narrowest that holds the size, of `dims`, or without those, of what the table says was tuned."""
        given = [self._dims] if self._dims else self._tuned_dims
        spans = (span for dims in given if name in dims for span in dims[name].spans if span[0] <= size <= span[1])
        return min(spans, key=lambda span: span[1] - span[0], default=None)

    @cached_property
    def _tuned_dims(self) -> list[Dims]:
        record = self._planner.records and self._planner.records.get(self._planner.model.digest)
        return [tuning.dims for tuning in record.tunings] if record else []

    def in_float32(self, narrow: SizedModel) -> SizedModel:
        """For judging a run in float16, each of whose steps has one of its name here."""
        if sized := self.recent(key := (*narrow.inputs.values(), "float32")):
            return sized
        planner = replace(self._planner, dtype="float32", merge_steps=False)
        loaded = self._load(key, lambda: planner.plan(narrow.inputs, self._runtime.engine.fallback))
        return self._remember(key, SizedModel(loaded, {}, narrow.inputs))

    def pass_over(self, loaded: LoadedModel, error: cl.Error) -> None:
        """Drops the plan. Raises the error, unless the driver refused a step for which another config may do."""
        self._note_refusal(loaded.plan, error)
        self._drop(loaded)

    def _note_refusal(self, plan: ModelPlan, error: cl.Error) -> None:
        refused = refused_step(error)
        if run := next((run for run in plan.runs if refused in run.plan.launches), None):
            self._runtime.engine.fallback.run_failed(run.plan, error)
            return
        step = next((step for step in plan.steps if refused in step.plan.preparation + step.plan.steps), None)
        if step is None:
            raise error
        self._runtime.engine.fallback.launch_failed(step.problem, step.plan, error, step.choice)

    def _remember(self, key: Hashable, sized: SizedModel) -> SizedModel:
        if len(self._recent) >= _KEPT_SIZES:
            del self._recent[next(iter(self._recent))]
        self._recent[key] = sized
        return sized

    def _drop(self, loaded: LoadedModel) -> None:
        del self._kinds[loaded]
        self._prepared.discard(loaded)
        self._recent = {key: sized for key, sized in self._recent.items() if sized.loaded is not loaded}

    def _add(self, kind: Hashable, inputs: Inputs, axes: Mapping[str, Axes], sizes: Sizes) -> LoadedModel:
        regions = [other.plan.region for other, own in self._kinds.items() if own == kind and other.plan.region]
        fixed = {name: given for name, given in inputs.items() if not _is_plain(given)}
        pinned = {dim for name in fixed for dim in axes[name]}

        def span(name: str, size: int) -> tuple[int, int]:
            has_changed = name in self._changing or any(region.ranges[name] != (size, size) for region in regions)
            if name in pinned or not (has_changed or name in self._dims):
                return size, size
            return self._known_span(name, size) or (0, min(MAX_SIZE, 4 ** (2 + (max(size, 1) - 1).bit_length() // 2)))

        ranges, volume = {name: span(name, size) for name, size in sizes.items()}, math.prod(sizes.values())
        fallback, varies = self._runtime.engine.fallback, any(low < high for low, high in ranges.values())
        if is_leader := varies and (
            not self._choices or (volume > _NEW_FORMS * self._formed_for and not self._prepared)
        ):
            self._choices, self._formed_for = RangeChoices(fallback.lookup, fallback.device), volume
        described = {name: fixed.get(name) or (axes[name], given.dtype) for name, given in inputs.items()}
        make = partial(self._planner.plan_around, described, ranges, sizes, fallback, self._choices)
        (loaded := self._load(kind, make, replaces_forms=is_leader)).resize(sizes)
        return loaded

    @seldom_collected()
    def _load(self, kind: Hashable, make: Callable[[], ModelPlan], *, replaces_forms: bool = False) -> LoadedModel:
        while True:
            plan = make()
            try:
                return self._loaded(kind, plan, replaces_forms=replaces_forms)
            except cl.Error as error:
                self._note_refusal(plan, error)

    def _loaded(
        self,
        kind: Hashable,
        plan: ModelPlan,
        *,
        replaces_forms: bool = False,
        early: Mapping[str, object] = MappingProxyType({}),
    ) -> LoadedModel:
        used = memory_of((*plan.plan.preparation, *plan.plan.steps), plan.plan.images)
        read = memory_of(plan.plan.steps, plan.plan.images)
        others = (*self.temporaries.users, *self._kinds)  # the first may be other stages'
        shared = {name: held for other in others for name, held in other.weights.items() if name in used}
        for other in self._kinds.keys() - self._prepared if replaces_forms else ():
            if (
                _bytes(held for name, held in other.weights.items() if name not in read)
                > _bytes(other.weights.values()) // 8
            ):
                self._drop(other)
        if len(droppable := [other for other in self._kinds if other not in self._prepared]) >= _KEPT_PLANS:
            last_runs = {sized.loaded: turn for turn, sized in enumerate(self._recent.values())}
            self._drop(min(droppable, key=lambda other: last_runs.get(other, -1)))
        self._kinds[loaded := LoadedModel(plan, self.temporaries, {**early, **shared})] = kind
        return loaded

    @seldom_collected()
    def _prepare(self) -> ModelPlans | None:
        """Each plan runs once, as drivers leave a part of their compiling for a kernel's first launch."""
        model = self._planner.model
        if model.size_inputs or any(described.dims is None for described in model.inputs.values()):
            return None  # its plans depend on more than the sizes
        dims = {name: self._dims.get(name) or DimValues.of([(1, 1)]) for name in model.symbols}
        kind = tuple((described.dims, described.dtype) for described in model.inputs.values())
        fallback = self._runtime.engine.fallback
        while True:
            self._choices = range_choices(dims, fallback)
            with EarlyWeights(self._runtime.executor) as early:
                planner = replace(self._planner, on_plan=early.note)
                plans = planner.cover(dims, {}, fallback, self._choices, partly=dims.keys() != self._dims.keys())
            self.temporaries.reserve(plans.temporaries.items())
            try:
                for plan in plans.plans:
                    self._prepared.add(loaded := self._loaded(kind, plan, early=early.weights))
                    self._warm_up(loaded)
            except cl.Error as error:
                self._note_refusal(plan, error)
                for loaded in [*self._kinds]:
                    self._drop(loaded)
            else:
                return plans

    def _warm_up(self, loaded: LoadedModel) -> None:
        """At its largest and its smallest size, since PoCL compiles a kernel again for a small grid."""
        region, executor = loaded.plan.region, self._runtime.executor
        assert region
        for sizes in (region.example, {name: low for name, (low, _) in region.ranges.items()}):
            if sizes in region:
                memory = SizedModel(loaded, sizes, {}).new_outputs()
                for view in at_size([*loaded.plan.inputs.values()], sizes):
                    memory[view.buffer] = executor.upload(np.zeros(max(1, view.nbytes), np.uint8))
                loaded.run(memory, sizes)
                executor.queue.finish()
