"""The host's side of `slices.h`: operators that work along some axes of a tensor, once for each place on the others."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, TypeVar

from tuner.device.capabilities import Capabilities
from tuner.errors import InputError
from tuner.ops.core.config import SWITCH, Config, Parameter, powers_of_two
from tuner.ops.core.estimates.cost import kernel_time, launch_time
from tuner.ops.core.estimates.registers import ROOMY, computed_width, kept_floats
from tuner.ops.core.family import Family
from tuner.ops.core.fields import Size
from tuner.ops.core.problem import Problem
from tuner.ops.core.tensor import ceil_div
from tuner.ops.core.traversal import Traversal, Views, fitted_width, folded, in_vectors, memory_order, positions
from tuner.ops.gemm.register_tile import why_group_illegal, why_local_memory_illegal
from tuner.ops.views.axes import axis_number, permuted
from tuner.ops.views.vector_family import (
    GROUP_SIZE,
    VECTOR_WIDTH,
    largest_group,
    power_of_two,
    usual_width,
    width_penalty,
)
from tuner.plan.plan import Argument, Launch, sizes
from tuner.plan.sizes import most, same
from tuner.plan.sources import Defines

_HEADER = "reductions/slices.h"
_SUBGROUP = 64
"""The least work-items for a slice in a shortlist with sub-groups. Fewer would leave part of a wide one idle."""
_HELD_ON_THE_STACK = 4096
_LEAST_FOR_A_PART = {"gpu": 4, "cpu": 4096}
"""Vectors for a work-item. A second launch pays where a slice has four parts of as many."""


@dataclass(frozen=True)
class SliceProblem(Problem):
    """On x of [outer, length, inner], along `length`.

    A call's views may have any rank, as long as runs of their axes multiply to those three.
    """

    outer: Annotated[int, Size()]
    length: Annotated[int, Size()]
    inner: Annotated[int, Size()] = 1

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.outer, self.length, self.inner

    @property
    def across(self) -> bool:
        """A vector holds an element of several slices."""
        return self.inner > 1

    def _title(self, name: str) -> str:
        return f"{name} {self.outer}x{self.length}" + f"x{self.inner}" * self.across


S = TypeVar("S", bound=SliceProblem)


def axis_numbers(axes: Sequence[int], rank: int) -> set[int]:
    numbers = {axis_number(axis, rank) for axis in axes}
    if len(numbers) < len(axes):
        raise InputError(f"the axes {tuple(axes)} name one twice")
    return numbers


def arranged(views: Views, axes: Sequence[int]) -> tuple[tuple[int, int, int], Views]:
    """The sizes of the problem along `axes`, and views of one shape with their axes in its order.

    `inner` is the axes on which the elements of x lie closer together than on any of `axes`.
    """
    shape = views["x"].shape
    numbers, order = (
        axis_numbers(axes, len(shape)),
        [axis for axis in memory_order(views["x"]) if not same(shape[axis], 1)],
    )
    last = max((place for place, axis in enumerate(order) if axis in numbers), default=-1)
    outer, inner = [axis for axis in order[: last + 1] if axis not in numbers], order[last + 1 :]
    along = [axis for axis in order if axis in numbers]
    a, b, c = (math.prod(shape[axis] for axis in run) for run in (outer, along, inner))
    return (a, b, c), {name: permuted(view, (*outer, *along, *inner)) for name, view in views.items()}


def runs_of(shape: Sequence[int], outer: int, length: int) -> tuple[int, int]:
    """Where the axes that multiply to `length` start and stop."""
    products = [math.prod(shape[:count]) for count in range(len(shape) + 1)]

    def place(size: int) -> int:
        known = [count for count, product in enumerate(products) if same(product, size)]
        return known[0] if known else products.index(size)

    return place(outer), place(outer * length)


def slice_traversal(problem: SliceProblem, views: Views, width: int) -> Traversal:
    shape = views["x"].shape
    start, stop = runs_of(shape, problem.outer, problem.length)
    kept = folded(views, (*range(start), *range(stop, len(shape))), "kept")
    along = folded(views, range(start, stop), "along")
    if problem.across:
        return Traversal(views, in_vectors(kept, width), along)
    return Traversal(views, kept, in_vectors(along, width), vectors_in_loop=True)


class SliceFamily(Family[S]):
    parameters: Mapping[str, Parameter] = {
        "vector_width": VECTOR_WIDTH,
        "lanes": Parameter(powers_of_two(1, 4096), 1),
        "group_size": GROUP_SIZE,
        "subgroups": SWITCH,
    }
    holds = True
    """It goes through a slice more than once, so it keeps what it has read where that fits."""

    def __init__(self, name: str, source: str) -> None:
        super().__init__(name)
        self.sources = (source, _HEADER)

    def counts(self, problem: S, width: int) -> tuple[int, int]:
        """Slices, and the places in each; one of the two in vectors."""
        if problem.across:
            return problem.outer * ceil_div(problem.inner, width), problem.length
        return problem.outer, ceil_div(problem.length, width)

    def usual_width(self, problem: S, device: Capabilities) -> int:
        x, length = problem.tensors()["x"], problem.inner if problem.across else problem.length
        return computed_width(usual_width(length, x.size // length, max(2, x.itemsize), device), device)

    def shared_bytes(self, problem: S) -> int:
        """Of local memory, for each lane of a work-item's result."""
        return 4

    def splits(self, problem: S) -> bool:
        """It can spread a slice over several work-groups."""
        return False

    def why_subgroups_illegal(self, problem: S) -> str | None:
        return "subgroups needs slices whose elements are innermost" if problem.across else None

    def why_illegal_on_device(self, config: Config, device: Capabilities) -> str | None:
        if config.subgroups and not device.subgroups:
            return "the device has no sub-groups"
        if config.subgroups and config.lanes != config.group_size:
            return "subgroups needs as many lanes as group_size"
        if config.lanes > config.group_size:
            return "lanes must not exceed group_size"
        return why_group_illegal(config.group_size, device)

    def why_illegal_for_problem(self, config: Config, problem: S, device: Capabilities) -> str | None:
        if config.subgroups and (reason := self.why_subgroups_illegal(problem)):
            return reason
        results = config.group_size * (config.vector_width if problem.across else 1) * (config.lanes > 1)
        return why_local_memory_illegal(results * self.shared_bytes(problem), device)

    def prune(self, config: Config, problem: S | None, device: Capabilities) -> bool:
        if problem is None:
            size: int = config.group_size
            if device.kind == "cpu":
                return bool(config.lanes > 1 or size > 64 or config.subgroups)
            return size < (16 if config.subgroups else 64)
        width = config.vector_width
        places = self.counts(problem, width)[1]
        too_wide = fitted_width(width, problem.inner if problem.across else problem.length) < width
        too_few = device.kind == "gpu" and not problem.across and config.lanes * 64 < min(places, 2048)
        return bool(too_wide or too_few or config.lanes >= 2 * places)

    def shortlist(self, problem: S, device: Capabilities) -> Iterator[Config]:
        width = self.usual_width(problem, device)
        slices, places = self.counts(problem, width)
        if device.kind == "cpu":
            group_size = max(size for size in (1, 4, 16) if size == 1 or slices >= 8 * size * device.compute_units)
            yield self.config(vector_width=width, group_size=largest_group(device, group_size))
            return
        # Four vectors for a work-item, or fewer where that leaves the device short of work-items.
        filling = power_of_two(ceil_div(4 * device.lanes * device.compute_units, slices))
        lanes = min(max(power_of_two(ceil_div(places, 4)), filling), power_of_two(places))
        columns = min(4, power_of_two(ceil_div(problem.inner, width)))  # whole sectors of memory
        long = not self.splits(problem) and places * columns > 16 * 256 and slices < 4 * columns * device.compute_units
        largest = largest_group(device, 1024 if long and kept_floats(device) >= ROOMY else 256)
        while (
            largest > 1
            and largest * (width if problem.across else 1) * self.shared_bytes(problem) > device.local_memory
        ):
            largest //= 2
        lanes = min(lanes, max(1, largest // columns))
        yield self.config(vector_width=width, lanes=lanes, group_size=min(largest, max(128, lanes * columns)))
        if device.subgroups and places > _SUBGROUP // 2:
            lanes = min(largest, max(lanes, _SUBGROUP))
            yield self.config(vector_width=width, lanes=lanes, group_size=lanes, subgroups=True)

    def estimate(self, config: Config, problem: S, device: Capabilities) -> float:
        width, parts = config.vector_width, int(config.get("parts", 1))
        slices, places = self.counts(problem, width)
        own_places = ceil_div(places, config.lanes * parts)
        rounds = 2 if config.subgroups else math.log2(2 * config.lanes)
        combining = 30 * rounds * (1 if device.fast_local_memory or device.kind == "cpu" else 3)
        return kernel_time(
            device,
            groups=ceil_div(slices, config.group_size // config.lanes) * parts,
            threads=config.group_size,
            group_work=config.group_size * (own_places * (12 * width + 10) + combining) + 2000,
            nbytes=problem.nbytes * width_penalty(width, self.usual_width(problem, device)),
            loads=ceil_div(own_places, 4),
        )

    def launch(
        self,
        config: Config,
        traversal: Traversal,
        device: Capabilities,
        defines: Defines,
        args: Sequence[Argument],
        part_size: int = 0,
    ) -> Launch:
        """`part_size` is given where slices are split into parts of that many places."""
        places, width, lanes = positions(traversal.loop), traversal.vector_axis.block, config.lanes
        part_size = part_size or places
        held, parts = most(ceil_div(part_size, lanes)), ceil_div(places, part_size)
        if device.kind == "cpu":  # one program serves all lengths, as its loops are not unrolled
            capacity = _HELD_ON_THE_STACK // width if lanes == 1 else 0
            held = capacity if held <= capacity else 0
        elif held * width * max(256, config.group_size) > 256 * kept_floats(device):
            held = 0
        own = {"ACROSS": not traversal.vectors_in_loop, "LANES": lanes, "GROUP": config.group_size}
        items = (ceil_div(positions(traversal.grid), config.group_size // lanes) * config.group_size, parts)
        options = {**own, "HELD": held * self.holds, **defines}
        if config.subgroups:
            options |= {"SUBGROUPS": True, **device.subgroup_options}
        args = (*sizes(loop=places, part=part_size), *args)
        return traversal.launch(self.sources[0], device, items, config.group_size, options, args)


class SplitSliceFamily(SliceFamily[S]):
    """Where there are few slices, each may be split into `parts`, at the cost of a second launch."""

    parameters = {**SliceFamily.parameters, "parts": Parameter(range(1, 4097), 1, any_device=True)}

    def splits(self, problem: S) -> bool:
        return True

    def why_illegal_for_problem(self, config: Config, problem: S, device: Capabilities) -> str | None:
        if config.parts > 1 and not self.splits(problem):
            return f"{problem} cannot be split into parts"
        width, slices = config.vector_width, self.counts(problem, config.vector_width)[0]
        if config.parts > 1 and config.parts * slices * max(4, width) * 12 > device.max_allocation:
            return "the results of the parts would not fit in a buffer"
        return super().why_illegal_for_problem(config, problem, device)

    def _most_parts(self, config: Config, problem: S, device: Capabilities) -> int:
        slices, places = self.counts(problem, config.vector_width)
        groups = ceil_div(slices, config.group_size // config.lanes)
        return int(min(8 * device.compute_units // groups, places // (config.lanes * _LEAST_FOR_A_PART[device.kind])))

    def prune(self, config: Config, problem: S | None, device: Capabilities) -> bool:
        if problem and config.parts > max(1, 2 * self._most_parts(config, problem, device)):
            return True
        return super().prune(config, problem, device)

    def shortlist(self, problem: S, device: Capabilities) -> Iterator[Config]:
        for config in super().shortlist(problem, device):
            slices = self.counts(problem, config.vector_width)[0]
            idle = ceil_div(slices, config.group_size // config.lanes) < device.compute_units
            most = self._most_parts(config, problem, device) if idle and self.splits(problem) else 1
            yield Config(config, parts=max(parts for parts in (1, 4, 16, 64, 256) if parts <= max(1, most)))

    def estimate(self, config: Config, problem: S, device: Capabilities) -> float:
        return super().estimate(config, problem, device) + launch_time(device) * bool(config.parts > 1)
