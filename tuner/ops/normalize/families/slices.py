"""`slices`: `lanes` work-items go through each slice together, or through each of its `parts`."""

from tuner.ops.core.config import Config
from tuner.ops.core.plan_builder import PlanBuilder
from tuner.ops.core.problem import Call
from tuner.ops.core.tensor import ceil_div
from tuner.ops.core.traversal import positions
from tuner.ops.normalize.problem import Normalize
from tuner.ops.views.slices import SplitSliceFamily, slice_traversal
from tuner.plan.plan import Argument, Memory, Scalar, Value, offsets
from tuner.plan.sizes import bounded, most
from tuner.plan.sources import Defines


class Slices(SplitSliceFamily[Normalize]):
    def add_launches(self, config: Config, call: Call[Normalize], builder: PlanBuilder) -> None:
        problem = call.problem
        views = {name: call[name].broadcast_to(call["x"].shape) for name in problem.tensors()}
        defines = {"RMS": problem.rms, "SCALE": problem.with_scale, "BIAS": problem.with_bias}
        defines |= {"RESIDUAL": problem.with_residual, "TOTALS": problem.with_total}
        traversal = slice_traversal(problem, views, config.vector_width)
        part_size = ceil_div(positions(traversal.loop), config.parts)
        parts = bounded(ceil_div(positions(traversal.loop), part_size), 1, config.parts)
        shape = (positions(traversal.grid), parts, 3, traversal.vector_axis.block)
        moments = builder.scratch(shape, "float32") if most(parts) > 1 else None
        args: list[Argument] = [Memory(moments.buffer) if moments else None]
        args += *offsets(moments=moments.offset if moments else 0), Scalar("float32", problem.length)
        args.append(Value("float32", "epsilon"))
        stages: list[Defines] = (
            [{"STAGE": "MEASURE"}, {"STAGE": "APPLY", "HELD": 0}] if moments else [{"STAGE": "WHOLE"}]
        )
        for stage in stages:
            builder.add(self.launch(config, traversal, builder.device, {**defines, **stage}, args, part_size))


FAMILIES = (Slices("slices", "reductions/normalize_slices.cl"),)
