"""Running a model's stages once through a `Backend`, which shows its sizes, its result and what the host costs."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tuner.check.host_time import median_time_us
from tuner.device.backend import Backend
from tuner.graph.layout import Schedule
from tuner.graph.scheduling import float_type
from tuner.graph.stages.divisible import DivisibleModel
from tuner.graph.stages.parts import Part
from tuner.graph.stages.stage import Stage
from tuner.graph.stages.walking import Arrays, back_to_back, run_on_arrays, stage_schedule
from tuner.plan.expressions import Dims as Sizes
from tuner.plan.handover import Handover
from tuner.table.lookup import Lookup
from tuner.table.models import ModelRecords, Tuning
from tuner.tuning.models.model_loading import ModelLoader


@dataclass(frozen=True)
class HostCost:
    """Of one stage. `copy_time_us` is for reading what it takes from the device, and writing what it gives."""

    nodes: tuple[str, ...]
    time_us: float
    copy_time_us: float


@dataclass(frozen=True)
class StagesRun:
    schedule: Schedule
    """From `back_to_back`, for the sizes that were found."""
    tensors: Mapping[str, Any]
    """With the schedule's inputs and the model's outputs."""
    found: Sizes
    stages: int
    hosted: tuple[HostCost, ...]

    @property
    def host_time_us(self) -> float:
        return sum(cost.time_us + cost.copy_time_us for cost in self.hosted)


def _copy_time_us(backend: Backend, taken: Arrays, given: Arrays) -> float:
    read, written = ([x.nbytes for x in own.values() if isinstance(x, np.ndarray) and x.size] for own in (taken, given))
    region, data = backend.allocate(largest := max((1, *read, *written))), np.zeros(largest, np.uint8)

    def copy() -> None:
        for nbytes in written:
            backend.write(region.part(0, nbytes), data[:nbytes])
        for nbytes in read or [1]:
            backend.read(region.part(0, nbytes))()

    return median_time_us(copy)


def run_stages(
    model: DivisibleModel,
    inputs: Arrays,
    options: Tuning,
    records: ModelRecords,
    lookup: Lookup,
    backend: Backend,
    threads: int | None,
) -> StagesRun:
    schedules, found, hosted = list[Schedule](), list[str](), list[HostCost]()

    def on_device(stage: Stage, sizes: Sizes, tensors: Arrays) -> tuple[Arrays, Handover | None]:
        schedule = stage_schedule(stage, sizes, float_type(options.dtype), records).with_precision(options.precision)
        schedules.append(schedule)
        found.extend(schedule.handover.found if schedule.handover else ())
        if not schedule.steps:
            return {
                name: np.empty(view.shape, view.dtype) for name, view in schedule.outputs.items()
            }, schedule.handover
        return ModelLoader(schedule, tensors, backend, threads).load(lookup).outputs(), schedule.handover

    def on_host(part: Part, taken: Arrays) -> Arrays:
        given = (function := partial(model.host_function(part), taken))()
        nodes = tuple(f"{node.op} ({node.name})" for node in part.nodes if node.on_host)
        hosted.append(HostCost(nodes, median_time_us(function), _copy_time_us(backend, taken, given)))
        return given

    tensors, sizes = run_on_arrays(model, inputs, on_device, on_host)
    own = {name: sizes[name] for name in found}
    return StagesRun(back_to_back(schedules), tensors, own, len(model.parts), tuple(hosted))
