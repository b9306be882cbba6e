"""After a copy, `serial` gives a work-item all updates of a column, and `sorted` all those of one place in it."""

from tuner.device.capabilities import Capabilities
from tuner.ops.core.config import Config
from tuner.ops.core.estimates.cost import kernel_time, pass_time
from tuner.ops.core.map_launch import copy_launch
from tuner.ops.core.plan_builder import PlanBuilder
from tuner.ops.core.problem import Call
from tuner.ops.core.tensor import ceil_div
from tuner.ops.core.traversal import Axis, Traversal, as_bits, fitted_width, in_vectors
from tuner.ops.scatter.problem import Scatter
from tuner.ops.top_k.families.merge import MERGE
from tuner.ops.top_k.problem import TopK
from tuner.ops.views.axes import axis_of
from tuner.ops.views.status import status_args
from tuner.ops.views.vector_family import VectorFamily
from tuner.plan.sizes import at_example

_COMBINED = {"add": "PLUS", "mul": "TIMES", "max": "LARGER", "min": "SMALLER"}
_OF_TRUTHS = {"add": "max", "mul": "min"}


def _sort(problem: Scatter) -> TopK:
    outer, picks, inner = problem.tensors()["indices"].shape
    return TopK(outer, picks, inner, picks, "int32", smallest=True)


class Updates(VectorFamily[Scatter]):
    @property
    def sorts(self) -> bool:
        return self.name == "sorted"

    def row_length(self, problem: Scatter) -> int:
        return 1 if problem.per_element else problem.inner

    def _items(self, problem: Scatter, width: int) -> int:
        columns = problem.outer * ceil_div(problem.inner, fitted_width(width, self.row_length(problem)))
        return columns * (problem.picks if self.sorts else 1)

    def estimate(self, config: Config, problem: Scatter, device: Capabilities) -> float:
        items, turns = self._items(problem, config.vector_width), 3 if self.sorts else problem.picks
        threads = min(items, config.group_size)
        time = pass_time(2 * problem.tensors()["x"].nbytes, device) + kernel_time(
            device,
            groups=ceil_div(items, threads),
            threads=threads,
            group_work=threads * turns * 40,
            nbytes=3 * problem.tensors()["updates"].nbytes,
            loads=turns,
        )
        return time + (MERGE.estimate(MERGE.usual(sort := _sort(problem), device), sort, device) if self.sorts else 0)

    def add_launches(self, config: Config, call: Call[Scatter], builder: PlanBuilder) -> None:
        problem, device, dense = call.problem, builder.device, call.problem.tensors()
        x, indices, updates = (
            builder.input(call[role], dense[role].shape, bool) for role in ("x", "indices", "updates")
        )
        out = builder.output(call["out"], problem.shape, bool)
        builder.add(copy_launch(x, out, device))
        picked = {"indices": indices}
        if self.sorts:
            picked["order"] = order = builder.scratch(indices.shape, "int32")
            usual = MERGE.usual(_sort(at_example(problem)), device)
            MERGE.add_sort(usual, builder, indices, order, smallest=True, wrap=problem.length)
        reduction = _OF_TRUTHS.get(problem.reduction, problem.reduction) if x.dtype == "bool" else problem.reduction
        if reduction == "none":
            updates, out = as_bits(updates), as_bits(out)
        picked = {"updates": updates} | {name: view.broadcast_to(updates.shape) for name, view in picked.items()}
        views = picked | {"out": out}
        grid = [axis_of(views, 2, "column"), *[Axis("rank", problem.picks, {})] * self.sorts, axis_of(views, 0, "row")]
        loop = [axis_of(picked, 1, "picks"), axis_of({"out": out}, 1, "target")]
        traversal = Traversal(views, in_vectors(grid, 1 if problem.per_element else config.vector_width), loop)
        defines = {"SORTED": self.sorts, "CHECKED": "status" in call.tensors}
        combined = {"COMBINED": _COMBINED[reduction]} if reduction != "none" else {}
        self.launch(config, builder, traversal, {**defines, **combined}, status_args(call))


FAMILIES = tuple(Updates(name, "indexing/scatter.cl") for name in ("serial", "sorted"))
