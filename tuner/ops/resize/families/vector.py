"""`vector`: a work-item makes one vector of channels."""

import math
from collections.abc import Iterator

from tuner.device.capabilities import Capabilities
from tuner.ops.core.config import SWITCH, Config
from tuner.ops.core.plan_builder import PlanBuilder, is_dense
from tuner.ops.core.problem import Call
from tuner.ops.core.traversal import positions
from tuner.ops.resize.problem import Resize
from tuner.ops.views.axes import image_traversal
from tuner.ops.views.vector_family import VectorFamily
from tuner.plan.plan import Argument, Memory, Value, offsets


class Vector(VectorFamily[Resize]):
    parameters = {**VectorFamily.parameters, "whole_rows": SWITCH}

    def row_length(self, problem: Resize) -> int:
        return problem.c

    def loads(self, problem: Resize) -> int:
        return int(math.prod(problem.taps))

    def prune(self, config: Config, problem: Resize | None, device: Capabilities) -> bool:
        return config.whole_rows != (config.group_size == 1) or super().prune(config, problem, device)

    def shortlist(self, problem: Resize, device: Capabilities) -> Iterator[Config]:
        by_rows = device.kind == "cpu" and problem.n * problem.out_h >= 2 * device.compute_units
        for config in super().shortlist(problem, device):
            yield Config(config, whole_rows=True, group_size=1) if by_rows else config

    def add_launches(self, config: Config, call: Call[Resize], builder: PlanBuilder) -> None:
        args: list[Argument] = []
        for name in ("y_index", "x_index", "y_weight", "x_weight"):
            table = builder.input(call[name], call[name].shape, is_dense) if name in call.tensors else None
            args += Memory(table.buffer) if table else None, *offsets(**{name: table.offset if table else 0})
        traversal = image_traversal(call["x"], call["out"], config.vector_width)
        defines = dict(zip(("TAPS_Y", "TAPS_X"), call.problem.taps, strict=True), WHOLE_ROWS=config.whole_rows)
        items, args = (positions(traversal.grid[2 * config.whole_rows :]),), [*args, Value("float32", "fill")]
        builder.add(traversal.launch(self.sources[0], builder.device, items, config.group_size, defines, args))


FAMILIES = (Vector("vector", "elementwise/resize.cl"),)
