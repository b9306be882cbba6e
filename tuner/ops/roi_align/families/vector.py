"""`vector`: a work-item makes one vector of channels in one bin."""

from functools import partial

from tuner.ops.core.config import Config
from tuner.ops.core.plan_builder import PlanBuilder
from tuner.ops.core.problem import Call
from tuner.ops.core.traversal import Traversal, in_vectors
from tuner.ops.roi_align.problem import RoiAlign
from tuner.ops.views.axes import named_axis
from tuner.ops.views.vector_family import VectorFamily
from tuner.plan.plan import Argument, Value, sizes


class Vector(VectorFamily[RoiAlign]):
    def row_length(self, problem: RoiAlign) -> int:
        return problem.c

    def loads(self, problem: RoiAlign) -> int:
        return 4 * (problem.samples or 2) ** 2

    def add_launches(self, config: Config, call: Call[RoiAlign], builder: PlanBuilder) -> None:
        problem, dense = call.problem, call.problem.tensors()
        views = {role: builder.input(call[role], dense[role].shape, bool) for role in ("x", "boxes", "images")}
        views["out"] = builder.output(call["out"], dense["out"].shape, bool)
        axis = partial(named_axis, views)
        grid = [axis("channel", out=3, x=3), axis("col", out=2), axis("row", out=1)]
        grid.append(axis("region", out=0, boxes=0, images=0))
        loop = [axis("source_col", x=2), axis("source_row", x=1), axis("image", x=0), axis("corner", boxes=1)]
        args: tuple[Argument, ...] = (
            *sizes(samples=problem.samples),
            *(Value("float32", name) for name in problem.default_values()),
        )
        traversal = Traversal(views, in_vectors(grid, config.vector_width), loop)
        self.launch(config, builder, traversal, {"LARGEST": problem.pooling == "max"}, args)


FAMILIES = (Vector("vector", "indexing/roi_align.cl"),)
