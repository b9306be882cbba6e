"""Writing a bundle's folder, for `export` and `build`."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import click

from tuner.cli.models import OpenedModel
from tuner.cli.output import write_output
from tuner.device.backend import Backend
from tuner.device.capabilities import Capabilities
from tuner.errors import InputError
from tuner.export.bundle import FILE_NAME, DevicePlans, bundle_of
from tuner.export.bundle_format import bundle_pieces
from tuner.export.choices import runtime_lookup
from tuner.files import runtime_text
from tuner.graph.language import StepModel
from tuner.graph.scheduling import float_type
from tuner.graph.stages.divisible import staged
from tuner.measure.machines import Machine
from tuner.plan.dims import largest_sizes
from tuner.runtime.fallback import Fallback, backend_fallback
from tuner.runtime.models.model_plans import ModelPlanner, model_plans
from tuner.runtime.models.stage_ranges import no_range, require_no_host, staged_plans
from tuner.runtime.models.step_planner import StepPlanner, require_room
from tuner.table.table import Table

_RUNTIME = ("cltune.c", "cltune.h", "java/cltune_jni.c", "java/cltune/Model.java")
_EDITABLE = ("main.c", "CMakeLists.txt", "java/CMakeLists.txt")


def _index_of(device: Capabilities, machine: Machine) -> int | None:
    """Of that very model with that very driver."""
    with suppress(InputError):  # the machine has no OpenCL
        for index in machine.matching(device.model_name):
            if (own := machine.describe(index)).model_name == device.model_name and own.driver == device.driver:
                machine.require_toolchain(own)
                return index
    return None


def _planned(opened: OpenedModel, table: Table, backend: Backend | None, threads: int | None) -> DevicePlans:
    """With a backend, a config that it refuses gives way here, so that the binaries are those of what will run."""
    options, lookup = opened.options, runtime_lookup(table)
    fallback = Fallback(table.device, lookup, lambda plan: None)
    if backend:
        fallback = backend_fallback(backend, lookup, threads, table.device)
    if isinstance(opened.model, StepModel):
        require_room(opened.model, table.device)
        planner = StepPlanner(opened.model, precision=options.precision, progress=bool(backend))
        return DevicePlans(table.device, lookup, planner.plans(options.dims, fallback), backend)
    if divisible := staged(opened.model):
        whole = ModelPlanner(divisible, float_type(options.dtype), options.precision, opened.records)
        plans = staged_plans(divisible, opened.inputs, options.dims, replace(whole, progress=bool(backend)), fallback)
        return DevicePlans(table.device, lookup, plans, backend)
    plans = model_plans(
        opened.model,
        options.dims,
        fallback,
        opened.samples,
        dtype=float_type(options.dtype),
        precision=options.precision,
        records=opened.records,
        progress=bool(backend),
    )
    return DevicePlans(table.device, lookup, plans, backend)


def require_bundle(opened: OpenedModel) -> None:
    """Before any time is spent on tuning: its stages are all the device's, and their sizes have ranges."""
    if divisible := staged(opened.model):
        require_no_host(divisible)
        for name in opened.unbounded:
            raise no_range(name)


def _notices(own: DevicePlans, *, wants_binaries: bool) -> list[str]:
    plans, sizes = own.plans, largest_sizes(own.plans.dims)
    stages = range(max(plans.stages, default=0) + 1)
    steps = [step for stage in stages for step in (plans.plan_for(sizes, stage) or plans.of_stage(stage)[0]).steps]
    name = own.device.name
    untuned = sum(step.choice.source != "exact" for step in steps)
    notices = [f"{untuned} of the {len(steps)} steps have no entry for {name}; `cltune run` tunes them."] * (
        untuned > 0
    )
    if wants_binaries and not own.backend:
        notices.append(
            f"{name} is not attached with its table's driver, so its first start compiles. "
            "To include its binaries, export there or give --remote."
        )
    return notices


def write_bundle(
    directory: Path,
    opened: OpenedModel,
    tables: Sequence[Table],
    machine: Machine | None,
    inputs: Sequence[str | Path] = (),
    check: Callable[[DevicePlans], None] = lambda _: None,
) -> None:
    """Each table describes its device. Those devices that `machine` has give their binaries. `inputs` are kept.

    Nothing is written if `check` raises for a device's plans.
    """
    with ExitStack() as stack:
        devices = []
        for table in tables:
            index = _index_of(table.device, machine) if machine else None
            backend = stack.enter_context(machine.backend(index)) if machine and index is not None else None
            devices.append(_planned(opened, table, backend, machine.build_threads if machine else None))
            check(devices[-1])
        bundle = bundle_of(opened.model, opened.inputs, devices)
    write_output(directory / FILE_NAME, bundle_pieces(bundle), inputs)
    for name in (*_RUNTIME, *_EDITABLE):
        text, path = runtime_text(name), directory / name
        if name in _RUNTIME or not path.is_file() or path.read_bytes() == text.encode():
            write_output(path, text, inputs)
        else:
            click.echo(f"Kept {path}, which differs from the one that cltune writes", err=True)
    for notice in (notice for own in devices for notice in _notices(own, wants_binaries=bool(machine))):
        click.echo(notice, err=True)
