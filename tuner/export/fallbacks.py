"""The configs that a bundle carries for a step, down to a portable one, and what each needs of a device.

Python's `Fallback` can plan as it goes. The C runtime cannot, so it gets those that are most likely to help.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from tuner.device.capabilities import Capabilities
from tuner.device.hiding import hide
from tuner.device.queries import DOT_EXTENSIONS, DeviceInfo
from tuner.errors import InputError
from tuner.export.bundle_format import Case, Need, Option
from tuner.graph.choices import for_driver, model_choice
from tuner.graph.joining import PlannedStep, renamed_call, with_names_of
from tuner.graph.status import STATUS, WIDE
from tuner.ops.core.choosing.narrowing import narrowed
from tuner.ops.core.choosing.spill_choice import replacements
from tuner.ops.core.config import Config
from tuner.ops.core.family import complete, default_config, make_plan, shortlist, why_illegal
from tuner.ops.core.plan_builder import PIXEL
from tuner.ops.core.problem import Call, Problem
from tuner.plan.dtypes import DTYPES
from tuner.plan.expressions import Dims as Sizes
from tuner.plan.expressions import bounds
from tuner.plan.joining import memory_of, preparation_of, recipe_of, renamed
from tuner.plan.plan import Image, Plan, Scratch
from tuner.plan.regions import Region, cover
from tuner.plan.sizes import Trace, at_size, frozen, mapped
from tuner.runtime.models.model_plans import ModelPlans
from tuner.table.lookup import Lookup

PORTABLE = Capabilities("portable", vendor="ARM", compute_units=4, max_group_size=64, local_memory=16 << 10)
"""OpenCL 1.2 with no extension and no image. Its defaults are a Mali's, which has the fewest registers."""
_GROUP_LIMITS = (16, 1)
"""Of the last configs. Some drivers for CPUs allow no more than the second."""
_RUNNERS_UP = 2
_OWN_RIVALS = 6
_PORTABLE_RIVALS = 2
_OTHER_FAMILIES = 2
_SURE_ALLOCATION = 128 << 20
_NVIDIA = "cl_nv_device_attribute_query"
_NEAR = 64
_NEVER = Need("")
"""Of an option that cannot serve."""


class _Wanted(NamedTuple):
    config: Config
    device: Capabilities
    rivals: int = 0


def _optional(device: Capabilities) -> Iterator[Need]:
    """What the device has and another of its vendor may lack."""
    if device.inline_ptx or device.mma or device.wgmma:
        yield Need("ptx", _NVIDIA)
    if device.fp16:
        yield Need("fp16", "cl_khr_fp16")
    if device.dot_product != "none":
        yield Need("dot", {kind: name for name, kind in DOT_EXTENSIONS.items()}.get(device.dot_product, _NVIDIA))
    if device.subgroups:
        yield Need("subgroups", "cl_khr_subgroups", int(DeviceInfo.MAX_NUM_SUB_GROUPS), 1)


def _capability_needs(config: Config, call: Call[Any], device: Capabilities) -> Iterator[Need]:
    """Those without which the plan would be another. The call is for one size."""

    def programs(described: Capabilities) -> object:
        is_legal = not why_illegal(config, call.problem, described)
        return is_legal and [launch.program for launch in make_plan(config, call, described).launches]

    optional = [*_optional(device)]
    own = optional and programs(device)
    return (need for need in optional if programs(hide(device, {need.capability})) != own)


def _memory_needs(plan: Plan, region: Region, device: Capabilities) -> Iterator[Need]:
    def need(query: DeviceInfo, size: int, limit: int) -> Need:
        """The bound of a size may be loose, and the plan is legal on the device."""
        return Need("images", "", int(query), min(bounds(size, region.ranges)[1], limit))

    for image in plan.images:
        yield need(DeviceInfo.IMAGE_SUPPORT, 1, 1)
        if image.height == 0:
            yield need(DeviceInfo.IMAGE_MAX_BUFFER_SIZE, image.width, device.image_buffer_size)
            continue
        yield need(DeviceInfo.IMAGE2D_MAX_WIDTH, image.width, device.image_width)
        yield need(DeviceInfo.IMAGE2D_MAX_HEIGHT, image.height, device.image_height)
        if image.alias_pitch is not None:
            yield Need("images", "", int(DeviceInfo.IMAGE_PITCH_ALIGNMENT), device.image_pitch_alignment)
    if (largest := max((scratch.nbytes for scratch in plan.scratch), default=0)) > _SURE_ALLOCATION:
        yield Need("", "", int(DeviceInfo.MAX_MEM_ALLOC_SIZE), min(largest, device.max_allocation))


def _plain_configs(problem: Problem, device: Capabilities) -> list[Config]:
    """The best of each family that is exact and keeps the weights at about their size."""
    best: dict[str, Config] = {}
    for config in shortlist(problem, device):
        best.setdefault(config.family, config)
    return [config for name, config in best.items() if not problem.families()[name].mixes_terms]


def _with_weights_of(step: PlannedStep, option: Option) -> Option:
    """A bundle holds only the weights that its first configs read."""

    def read(plan: Plan) -> set[str]:
        return memory_of((*plan.preparation, *plan.steps), plan.images)

    absent = {view.buffer for view in step.call.tensors.values() if view.constant} - read(step.plan)
    return (
        replace(option, cases=(), needs=(_NEVER,)) if any(absent & read(case.plan) for case in option.cases) else option
    )


def small_size(region: Region) -> Sizes:
    """One of its sizes, near the ranges' starts if one is found there."""
    near = ({name: min(low + more, high) for name, (low, high) in region.ranges.items()} for more in range(_NEAR))
    return next((size for size in near if size in region), region.example)


class StepOptions:
    """For the steps of one plan of a model."""

    def __init__(self, lookup: Lookup, device: Capabilities, region: Region, plans: ModelPlans) -> None:
        self._lookup, self._device, self._region = lookup, device, region
        self._buffers, self._capacities = plans.temporaries, plans.buffers
        self._portable = replace(PORTABLE, max_allocation=device.max_allocation)
        self._smallest = replace(self._portable, max_group_size=_GROUP_LIMITS[-1])
        self._made: dict[tuple[str, Config], tuple[tuple[Need, ...], list[Option]]] = {}

    def of(self, step: PlannedStep) -> tuple[Option, ...]:
        """Steps that differ only in their buffers' names are planned once."""
        call = renamed_call(step.call, {view.buffer: role for role, view in step.call.tensors.items()})
        if (key := (repr(call), step.choice.config)) not in self._made:
            self._made[key] = self._planned(call, step)
        needs, (first, *others) = self._made[key]
        own = Case(self._declared(step.plan), example=small_size(self._region))
        named = (
            replace(option, cases=tuple(self._named(case, step.call, "spare") for case in option.cases))
            for option in others
        )
        return replace(first, cases=(own,), needs=needs), *(_with_weights_of(step, option) for option in named)

    def of_run(self, plan: Plan) -> Option:
        unless_hidden = Need("waits", "", int(DeviceInfo.MAX_COMPUTE_UNITS), 1)
        needs = (unless_hidden, *[Need("ptx", _NVIDIA)] * self._device.inline_ptx)
        return Option((Case(self._declared(plan), example=small_size(self._region)),), needs)

    def twin(self, call: Call[Any]) -> tuple[Case, ...]:
        """For a check's call. What it writes is its first scratch."""
        config = default_config(at_size(call.problem, self._region.example), self._smallest)
        cases = (self._named(case, call, "twin") for case in self._option(_Wanted(config, self._smallest), call).cases)
        wide = Scratch(WIDE, call.tensors["out"].nbytes)
        own = ((case, (s for s in case.plan.scratch if s.name not in self._buffers)) for case in cases)
        return tuple(replace(case, plan=replace(case.plan, scratch=(wide, *scratch))) for case, scratch in own)

    def _planned(self, call: Call[Any], step: PlannedStep) -> tuple[tuple[Need, ...], list[Option]]:
        plain = at_size(call, self._region.example)
        needs = _capability_needs(step.choice.config, plain, self._device)
        first, *others = self._wanted(plain, step)
        options = [Option((), rivals=first.rivals), *(self._option(wanted, call) for wanted in others)]
        return tuple(dict.fromkeys((*needs, *_memory_needs(step.plan, self._region, self._device)))), options

    def _wanted(self, call: Call[Any], step: PlannedStep) -> list[_Wanted]:
        """By the call at one size. One whose kernels are those of an earlier one would fail as that does."""
        problem, device, config = call.problem, self._device, step.choice.config
        seen: set[object] = set()

        def new(configs: Sequence[Config], described: Capabilities, most: int) -> list[_Wanted]:
            found: list[_Wanted] = []
            for other in (other for other in configs if not why_illegal(other, problem, described)):
                if len(found) == most:
                    break
                launches = make_plan(other, call, described).launches
                if (kernels := tuple((k.program, k.kernel, k.local_size) for k in launches)) not in seen:
                    seen.add(kernels)
                    found.append(_Wanted(other, described))
            return found

        def with_rivals(first: Config, described: Capabilities, most: int) -> list[_Wanted]:
            new([first], described, 1)
            rivals = new(replacements(first, problem, described), described, most) if most else []
            return [_Wanted(first, described, len(rivals)), *rivals]

        may_spill = step.choice.by_estimate and device.kind == "gpu" and not device.mma
        wanted = with_rivals(config, device, _OWN_RIVALS * may_spill)
        timed = [complete(other, problem) for other in self._lookup.alternatives(problem)]
        wanted += new(timed, device, _RUNNERS_UP) + new(_plain_configs(problem, device), device, 1)
        seen.clear()
        with suppress(InputError):
            portable = model_choice(call, Lookup([], self._portable), self._portable).config
            wanted += with_rivals(portable, self._portable, _PORTABLE_RIVALS)
        families = {own.config.family for own in wanted if own.device == self._portable}
        others = [other for other in _plain_configs(problem, self._portable) if other.family not in families]
        wanted += new(others, self._portable, _OTHER_FAMILIES)
        for described in (replace(self._portable, max_group_size=limit) for limit in _GROUP_LIMITS):
            wanted += new(self._usual(problem, described)[:1], described, 1)
        return wanted

    def _usual(self, problem: Problem, device: Capabilities) -> list[Config]:
        return _plain_configs(problem, device) or [*narrowed(_plain_configs(problem, self._portable), problem, device)]

    def _option(self, wanted: _Wanted, call: Call[Any]) -> Option:
        """At the sizes for which its config is not legal, it has the default."""
        region, device = self._region, wanted.device
        needs: dict[Need, None] = {}

        def make(size: Sizes) -> tuple[Region, Plan | None]:
            trace = Trace(region.ranges, size)
            if not all(trace.decide(condition.expression, condition.relation) for condition in region.conditions):
                return trace.close(), None
            own, plain = mapped(call, lambda number: trace.size(frozen(number))), at_size(call, size)
            is_legal = not why_illegal(wanted.config, own.problem, device)
            others = () if is_legal else self._usual(plain.problem, device)
            for config in (c for c in (wanted.config, *others) if not why_illegal(c, own.problem, device)):
                plan = for_driver(make_plan(config, own, device), device)
                needs.update(dict.fromkeys(_capability_needs(config, plain, device)))
                return trace.close(), plan
            needs[_NEVER] = None
            return trace.close(), None

        cases = []
        for part, plan in cover(region.ranges, make):
            if plan:
                needs |= dict.fromkeys(_memory_needs(plan, part, device))
                limits = (c for c in part.limits() if not c.decided(region.ranges) and c not in region.conditions)
                cases.append(Case(plan, tuple(limits), small_size(part)))
        return Option(tuple(cases), tuple(needs), device.name == PORTABLE.name, wanted.rivals)

    def _named(self, case: Case, call: Call[Any], scope: str) -> Case:
        """Prepared weights are named as in `graph/joining.py`, to be shared. All steps share temporary scratch."""
        plan = with_names_of(call, case.plan)
        prepared = preparation_of(plan)
        lasting = {scratch.name for scratch in prepared.scratch} | {image.name for image in prepared.images}
        recipe = recipe_of(plan) if lasting else ""
        own = (*(scratch.name for scratch in plan.scratch), *(image.name for image in plan.images))
        plan = renamed(plan, {name: f"{recipe if name in lasting else scope}-{name}" for name in own})
        return replace(case, plan=self._declared(plan))

    def _declared(self, plan: Plan) -> Plan:
        """With the shared buffers that it uses, at their size for all plans. The status buffer is the bundle's."""
        used = sorted(memory_of(plan.steps, plan.images) & self._buffers.keys())
        own = (scratch for scratch in plan.scratch if scratch.name not in self._buffers and scratch.name != STATUS)
        scratch = (*(Scratch(name, self._buffers[name]) for name in used), *own)
        capacities = self._capacities | {declared.name: declared.nbytes for declared in scratch}
        images = tuple(self._for_every_size(image, capacities) for image in plan.images)
        return replace(plan, scratch=scratch, images=images, region=None)

    def _for_every_size(self, image: Image, capacities: Mapping[str, int]) -> Image:
        """A buffer image may be longer than its tensor, and then need not be made again at each size."""
        if image.height != 0 or image.alias_pitch is None or not image.varies or image.buffer not in capacities:
            return image
        pixel = DTYPES[image.dtype].nbytes(PIXEL)
        largest = min(capacities[image.buffer] // pixel, self._device.image_buffer_size)
        width = min(bounds(image.width, self._region.ranges)[1], largest)
        return replace(image, width=width, alias_pitch=width * pixel)
