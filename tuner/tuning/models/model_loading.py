"""Putting a model on a device with the configs of a lookup, to be timed there."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from weakref import WeakKeyDictionary

from tuner.device.backend import Backend, Region
from tuner.graph.choices import fused_schedule
from tuner.graph.joining import ModelPlan
from tuner.graph.layout import Schedule
from tuner.graph.tensor import Array
from tuner.measure.models import DeviceModel, RefusedStepError
from tuner.runtime.fallback import Fallback
from tuner.runtime.models.model_plans import model_plan
from tuner.table.lookup import Lookup


class ModelLoader:
    """Loads one model with any configs. `threads` build its programs."""

    def __init__(
        self,
        schedule: Schedule,
        inputs: Mapping[str, Array],
        backend: Backend,
        threads: int | None = None,
        *,
        progress: bool = True,
    ) -> None:
        self._schedule, self._inputs, self._backend = schedule, inputs, backend
        self._plan = partial(model_plan, progress=progress)
        device = backend.describe()
        self._fallback = partial(
            Fallback, device, build=backend.build, threads=threads, private_bytes=backend.private_bytes
        )
        self._device, self.defaults = device, Lookup([], device)
        self.schedules = WeakKeyDictionary[DeviceModel, Schedule]()
        """Of those that it has loaded, with the fused steps that each has."""

    def load(self, lookup: Lookup, *loaded: DeviceModel, apart: bool = False) -> DeviceModel:
        """With the lookup's configs, or where the driver refuses one, with the next that builds and launches.

        It shares the weights of those that are `loaded`, and is one of them if that has the same plan. With `apart`,
        only a table's word makes a step a phase.
        """
        fallback, schedule = self._fallback(lookup), fused_schedule(self._schedule, lookup, self._device)
        schedule = replace(schedule, may_join=False, is_persistent=False) if apart else schedule
        with_defaults = partial(self._plan, fallback=self._fallback(self.defaults))
        shared: dict[str, Region] = {name: region for model in loaded for name, region in model.weights.items()}
        while True:
            plan: ModelPlan = self._plan(schedule, fallback)
            if same := next((model for model in loaded if model.plan.plan == plan.plan), None):
                return same
            try:
                (model := DeviceModel(self._backend, plan, self._inputs, with_defaults, shared)).try_launches()
            except RefusedStepError as error:
                if step := next((step for step in plan.steps if step.plan is error.plan), None):
                    fallback.launch_failed(step.problem, step.plan, error, step.choice)
                else:
                    fallback.run_failed(error.plan, error)
            else:
                self.schedules[model] = schedule
                return model
