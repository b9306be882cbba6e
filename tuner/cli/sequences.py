"""Putting a language model on a device, here or at `--remote`, for `generate`, `bench` and `build`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tuner.graph.language import StepModel
from tuner.measure.machines import Machine
from tuner.runtime.fallback import backend_fallback
from tuner.runtime.models.language_model import local_steps
from tuner.runtime.models.step_planner import StepPlanner, require_room, step_dims
from tuner.runtime.models.token_sequence import TokenSequence
from tuner.runtime.runtime import Runtime
from tuner.table.lookup import Lookup
from tuner.table.table import Table
from tuner.tuning.models.backend_steps import BackendSteps


@contextmanager
def open_sequence(
    model: StepModel, precision: str | None, tables: Sequence[Table], machine: Machine, index: int
) -> Iterator[TokenSequence]:
    """`tables` are those that `find_tables` gives."""
    planner, dims = StepPlanner(model, precision=precision), step_dims(model)
    if not machine.has_agent:
        runtime = Runtime(tables[0] if tables else None, device=index, any_device=True)  # they have been checked
        yield TokenSequence(model, local_steps(planner, runtime, dims), dims["tokens"].high)
        return
    machine.require_toolchain(device := machine.describe(index))
    require_room(model, device)
    with machine.backend(index) as backend:
        plans = planner.plans(dims, backend_fallback(backend, Lookup(tables, device), machine.build_threads, device))
        yield TokenSequence(model, BackendSteps(backend, model, plans), dims["tokens"].high)
