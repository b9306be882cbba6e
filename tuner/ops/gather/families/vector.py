"""`vector`: a work-item makes one vector."""

from tuner.ops.core.config import Config
from tuner.ops.core.plan_builder import PlanBuilder
from tuner.ops.core.problem import Call
from tuner.ops.core.tensor import TensorInfo
from tuner.ops.core.traversal import Axis, Traversal, as_bits, folded, in_vectors, memory_order
from tuner.ops.gather.problem import Gather
from tuner.ops.views.axes import permuted
from tuner.ops.views.slices import runs_of
from tuner.ops.views.status import status_args
from tuner.ops.views.vector_family import VectorFamily
from tuner.plan.plan import Value
from tuner.plan.sizes import most


def _squeezed(view: TensorInfo) -> TensorInfo:
    return permuted(view, [axis for axis, size in enumerate(view.shape) if most(size) > 1])


class Vector(VectorFamily[Gather]):
    def row_length(self, problem: Gather) -> int:
        return next((size for size in (problem.inner, problem.picks) if size > 1), problem.outer)

    def add_launches(self, config: Config, call: Call[Gather], builder: PlanBuilder) -> None:
        problem = call.problem
        x, indices, out = _squeezed(as_bits(call["x"])), _squeezed(call["indices"]), _squeezed(as_bits(call["out"]))
        start, stop = runs_of(out.shape, problem.outer, problem.picks)
        after = start + (most(problem.length) > 1)
        source = Axis("source", problem.length, {"x": sum(x.strides[start:after])})
        if not problem.per_element:
            indices = indices.view(out.shape, (*[0] * start, *indices.strides, *[0] * (len(out.shape) - stop)))
        x = x.view(out.shape, (*x.strides[:start], *[0] * (stop - start), *x.strides[after:]))
        views = {"x": x, "indices": indices, "out": out}
        grid = in_vectors(folded(views, memory_order(out), "axis"), config.vector_width)
        checks = status_args(call, Value("int32", "lowest"))
        self.launch(config, builder, Traversal(views, grid, [source]), {"CHECKED": 1} if checks else {}, checks)


FAMILIES = (Vector("vector", "elementwise/gather.cl"),)
