"""`merge`: each work-item sorts the best of a chunk in a heap, and those runs are merged in pairs, cut off at k."""

import math
from collections.abc import Iterator, Sequence

from tuner.device.capabilities import Capabilities
from tuner.ops.core.config import Config, Parameter, powers_of_two
from tuner.ops.core.estimates.cost import kernel_time, launch_time
from tuner.ops.core.family import Family
from tuner.ops.core.plan_builder import PlanBuilder
from tuner.ops.core.problem import Call
from tuner.ops.core.tensor import TensorInfo, ceil_div
from tuner.ops.core.traversal import Traversal, folded
from tuner.ops.gemm.register_tile import why_group_illegal
from tuner.ops.top_k.problem import TopK
from tuner.ops.views.axes import axis_of
from tuner.ops.views.status import status_args
from tuner.ops.views.vector_family import GROUP_SIZE, largest_group, power_of_two
from tuner.plan.plan import Argument, Memory, sizes
from tuner.plan.sizes import minimum, most

_PIECE = {"cpu": 1024, "gpu": 8}
"""Entries that a work-item merges after one search for its place."""
_STEP_WORK = 40
"""A comparison whose branch cannot be foreseen, in multiply-adds."""


def _levels(config: Config, length: int) -> tuple[int, int]:
    """Of merges: those of the first launch, and all. The last one writes the result, so there is always one."""
    top = max(1, (most(ceil_div(length, config.chunk)) - 1).bit_length())
    return min(top, (config.group_size * config.chunks_per_item).bit_length() - 1), top


class Merge(Family[TopK]):
    sources = ("indexing/top_k.cl",)
    parameters = {
        "chunk": Parameter(powers_of_two(1, 2**16), 16),
        "chunks_per_item": Parameter(powers_of_two(1, 2**16), 1),
        "group_size": GROUP_SIZE,
    }

    def why_illegal_on_device(self, config: Config, device: Capabilities) -> str | None:
        return why_group_illegal(config.group_size, device)

    def prune(self, config: Config, problem: TopK | None, device: Capabilities) -> bool:
        """Those whose work-groups are for twice as long a slice."""
        reach = config.chunk * config.chunks_per_item * config.group_size
        return problem is not None and reach >= 2 * problem.length and config != self.usual(problem, device)

    def usual(self, problem: TopK, device: Capabilities) -> Config:
        """A heap passes over most elements of a long chunk, but merging sorts sooner."""
        length, is_sparse = problem.length, 8 * problem.k <= problem.length
        if device.kind == "cpu":
            chunk = min(power_of_two(length), 2**16) if is_sparse else 4
            return self.config(chunk=chunk, chunks_per_item=2 if is_sparse else 2**12, group_size=1)
        group_size = largest_group(device, min(128, power_of_two(ceil_div(length, 8))))
        share = min(power_of_two(ceil_div(length, group_size)), 256)
        chunk = share if 2 * problem.k <= share else min(share, 8)
        return self.config(chunk=chunk, chunks_per_item=share // chunk, group_size=group_size)

    def shortlist(self, problem: TopK, device: Capabilities) -> Iterator[Config]:
        yield self.usual(problem, device)

    def estimate(self, config: Config, problem: TopK, device: Capabilities) -> float:
        (first, top), chunk = _levels(config, problem.length), min(config.chunk, problem.length)
        chunks, kept = min(2**first, ceil_div(problem.length, chunk)), min(problem.k, chunk)
        heaps = chunks * (chunk / 4 + kept * math.log2(2 * kept) * (1 + math.log(chunk / kept)))
        steps = heaps + sum(ceil_div(chunks, 2**level) * min(problem.k, chunk << level) for level in range(first + 1))
        groups = problem.outer * problem.inner * ceil_div(problem.length, chunk << first)
        work, loads = steps * _STEP_WORK, steps / config.group_size / 4
        time = kernel_time(
            device, groups=groups, threads=config.group_size, group_work=work, nbytes=problem.nbytes, loads=loads
        )
        return time + (top - first) * (launch_time(device) + time / (first + 1))

    def add_launches(self, config: Config, call: Call[TopK], builder: PlanBuilder) -> None:
        problem = call.problem
        x = builder.input(call["x"], problem.shape, bool)
        out = builder.output(call["out"], (problem.outer, problem.k, problem.inner), bool)
        self.add_sort(config, builder, x, out, smallest=problem.smallest, status=status_args(call))

    def add_sort(
        self,
        config: Config,
        builder: PlanBuilder,
        x: TensorInfo,
        out: TensorInfo,
        *,
        smallest: bool,
        wrap: int = 0,
        status: Sequence[Argument] = (),
    ) -> None:
        """Along the second of three axes. With `wrap`, x has indices into so many, which may count from the end."""
        (outer, length, inner), k, device = x.shape, out.shape[1], builder.device
        views, is_indices = {"x": x, "out": out}, most(wrap) > 0
        loop = [axis_of({"x": x}, 1, "along"), axis_of({"out": out}, 1, "k")]
        traversal = Traversal(views, folded(views, (0, 2), "kept"), loop)
        chunks, piece, is_wide = ceil_div(length, config.chunk), _PIECE[device.kind], x.itemsize == 8 and not is_indices
        runs = builder.scratch((2 * outer * inner * chunks * minimum(k, config.chunk), 1 + is_wide), "uint64")
        keys = "INDEX" if is_indices else x.element.kind.upper()
        defines = {f"{keys}_KEYS": True, "WIDE": is_wide, "SMALLEST": smallest, "PIECE": piece, "CHECKED": bool(status)}
        first, top = _levels(config, length)
        for level in range(first, top + 1):
            pieces = ceil_div(chunks, 1 << level) * ceil_div(minimum(k, config.chunk << level), piece)
            parts = ceil_div(chunks, 1 << first) if level == first else ceil_div(pieces, config.group_size)
            levels = sizes(first=0 if level == first else level, last=level, top=top)
            args = (Memory(runs.buffer), *sizes(chunk=config.chunk, parts=parts, wrap=wrap), *levels, *status)
            items = (outer * inner * parts * config.group_size,)
            builder.add(traversal.launch(self.sources[0], device, items, config.group_size, defines, args))


MERGE = Merge("merge")
FAMILIES = (MERGE,)
