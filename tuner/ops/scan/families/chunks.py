"""`chunks`: the `lanes` work-items of a slice each sum a chunk, and then go through it again from the sum before it."""

from collections.abc import Iterator
from typing import Any

from tuner.device.capabilities import Capabilities
from tuner.ops.core.config import Config, Parameter, powers_of_two
from tuner.ops.core.estimates.cost import kernel_time
from tuner.ops.core.family import Family
from tuner.ops.core.plan_builder import PlanBuilder
from tuner.ops.core.problem import Call
from tuner.ops.core.tensor import ceil_div
from tuner.ops.core.traversal import Traversal, folded
from tuner.ops.gemm.register_tile import why_group_illegal, why_local_memory_illegal
from tuner.ops.scan.problem import Scan
from tuner.ops.views.axes import axis_of
from tuner.ops.views.vector_family import GROUP_SIZE, largest_group, power_of_two


class Chunks(Family[Scan]):
    sources = ("indexing/scan.cl",)
    parameters = {"lanes": Parameter(powers_of_two(1, 1024), 1), "group_size": GROUP_SIZE}

    def why_illegal_on_device(self, config: Config, device: Capabilities) -> str | None:
        if config.lanes > config.group_size:
            return "lanes must be at most group_size"
        return why_group_illegal(config.group_size, device) or why_local_memory_illegal(8 * config.group_size, device)

    def prune(self, config: Config, problem: Scan | None, device: Capabilities) -> bool:
        return problem is not None and config.lanes > problem.length

    def shortlist(self, problem: Scan, device: Capabilities) -> Iterator[Config]:
        group_size = largest_group(device, 1 if device.kind == "cpu" else 128)
        yield self.config(lanes=1, group_size=group_size)
        yield self.config(lanes=min(group_size, power_of_two(ceil_div(problem.length, 8))), group_size=group_size)

    def estimate(self, config: Config, problem: Scan, device: Capabilities) -> float:
        turns = ceil_div(problem.length, config.lanes) * min(config.lanes, 2) + config.lanes / 8
        groups, threads = ceil_div(problem.outer * problem.inner * config.lanes, config.group_size), config.group_size
        work = threads * turns * 8
        return kernel_time(
            device, groups=groups, threads=threads, group_work=work, nbytes=problem.nbytes, loads=turns / 4
        )

    def add_launches(self, config: Config, call: Call[Scan], builder: PlanBuilder) -> None:
        problem = call.problem
        views = {
            "x": builder.input(call["x"], problem.shape, bool),
            "out": builder.output(call["out"], problem.shape, bool),
        }
        traversal = Traversal(views, folded(views, (0, 2), "kept"), [axis_of(views, 1, "along")])
        element = views["x"].element
        total = "float" if element.is_float else "ulong" if element.bits == 64 else "uint"
        defines: dict[str, Any] = {"SUM": total, "PLACES": problem.dtype == "bool", "EXCLUSIVE": problem.exclusive}
        defines |= {"LANES": config.lanes, "GROUP": config.group_size}
        items = (problem.outer * problem.inner * config.lanes,)
        builder.add(traversal.launch(self.sources[0], builder.device, items, config.group_size, defines))


FAMILIES = (Chunks("chunks"),)
