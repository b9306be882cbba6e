"""`vector`: a few vectors for each work-item, or a square of them where an input is transposed."""

from collections.abc import Iterator

from tuner.device.capabilities import Capabilities
from tuner.ops.core.config import Config, Parameter
from tuner.ops.core.estimates.registers import ROOMY, computed_width, kept_floats
from tuner.ops.core.map_launch import SOURCE, largest_square, map_launch
from tuner.ops.core.plan_builder import PlanBuilder
from tuner.ops.core.problem import Call
from tuner.ops.core.traversal import fitted_width
from tuner.ops.map.expression import Input
from tuner.ops.map.problem import Map
from tuner.ops.map.source import map_code
from tuner.ops.views.vector_family import VectorFamily, usual_width


class Vector(VectorFamily[Map]):
    parameters = {**VectorFamily.parameters, "vectors_per_item": Parameter(range(1, 9), 1)}

    def row_length(self, problem: Map) -> int:
        return problem.cols

    def loads(self, problem: Map) -> int:
        return len(problem.tensors())

    def usual_width(self, problem: Map, device: Capabilities) -> int:
        if problem.transposes:
            side = largest_square(device) if problem.widest_item < 4 or device.kind == "cpu" else 4
            return fitted_width(side, problem.cols)
        width = usual_width(problem.cols, problem.rows, problem.widest_item, device)
        return width if isinstance(problem.result, Input) else computed_width(width, device)

    def prune(self, config: Config, problem: Map | None, device: Capabilities) -> bool:
        no_square = config.vectors_per_item > 1 or config.vector_width > largest_square(device)
        if problem and problem.transposes and no_square:
            return True
        return super().prune(config, problem, device)

    def shortlist(self, problem: Map, device: Capabilities) -> Iterator[Config]:
        for config in super().shortlist(problem, device):
            many = self.vectors(problem, config.vector_width) > 64 * device.lanes * device.compute_units
            room = kept_floats(device) >= ROOMY and not problem.transposes
            yield Config(config, vectors_per_item=2 if many and room else 1)

    def add_launches(self, config: Config, call: Call[Map], builder: PlanBuilder) -> None:
        views = {name: call[name].broadcast_to(call["out"].shape) for name in call.problem.tensors()}
        walk = config.vector_width, config.vectors_per_item, config.group_size
        code = map_code(call.problem.result, call, builder.device, call.problem.values)
        builder.add(map_launch(code, views, builder.device, *walk))


FAMILIES = (Vector("vector", SOURCE),)
