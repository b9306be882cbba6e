"""`greedy`: a work-group has one class, and at each turn finds its best box and drops those that overlap that."""

from collections.abc import Iterator
from functools import partial

from tuner.device.capabilities import Capabilities
from tuner.ops.core.config import Config
from tuner.ops.core.estimates.cost import kernel_time
from tuner.ops.core.family import Family
from tuner.ops.core.plan_builder import PlanBuilder
from tuner.ops.core.problem import Call
from tuner.ops.core.tensor import ceil_div
from tuner.ops.core.traversal import Traversal
from tuner.ops.gemm.register_tile import why_group_illegal, why_local_memory_illegal
from tuner.ops.suppress.problem import Suppress
from tuner.ops.views.axes import named_axis
from tuner.ops.views.status import status_args
from tuner.ops.views.vector_family import GROUP_SIZE, largest_group
from tuner.plan.plan import Memory


class Greedy(Family[Suppress]):
    sources = ("indexing/suppress.cl",)
    parameters = {"group_size": GROUP_SIZE}

    def why_illegal_on_device(self, config: Config, device: Capabilities) -> str | None:
        return why_group_illegal(config.group_size, device) or why_local_memory_illegal(8 * config.group_size, device)

    def shortlist(self, problem: Suppress, device: Capabilities) -> Iterator[Config]:
        yield self.config(group_size=largest_group(device, 1 if device.kind == "cpu" else 128))

    def estimate(self, config: Config, problem: Suppress, device: Capabilities) -> float:
        threads, groups = config.group_size, problem.batch * problem.classes
        turns = ceil_div(problem.boxes, threads) * (1 + problem.picks / 8) + problem.picks * threads.bit_length()
        work = threads * turns * 30
        return kernel_time(device, groups=groups, threads=threads, group_work=work, nbytes=problem.nbytes, loads=turns)

    def add_launches(self, config: Config, call: Call[Suppress], builder: PlanBuilder) -> None:
        problem, dense = call.problem, call.problem.tensors()
        views = {role: builder.input(call[role], dense[role].shape, bool) for role in ("boxes", "scores", "limits")}
        views["out"] = builder.output(call["out"], dense["out"].shape, bool)

        axis = partial(named_axis, views)
        grid = [axis("kind", scores=1, out=1), axis("image", boxes=0, scores=0, out=0)]
        loop = [axis("box", boxes=1, scores=2), axis("corner", boxes=2), axis("limit", limits=0), axis("picks", out=2)]
        live, status = builder.scratch((dense["scores"].size, 2), "int32"), status_args(call)
        defines = {"GROUP": config.group_size, "GIVES_SCORES": problem.gives_scores, "CHECKED": bool(status)}
        items, args = (problem.batch * problem.classes * config.group_size,), (Memory(live.buffer), *status)
        traversal = Traversal(views, grid, loop)
        builder.add(traversal.launch(self.sources[0], builder.device, items, config.group_size, defines, args))


FAMILIES = (Greedy("greedy"),)
