"""`vector`: a work-item makes the words of a few counters."""

from tuner.device.capabilities import Capabilities
from tuner.ops.core.config import Config, Parameter
from tuner.ops.core.plan_builder import PlanBuilder, is_dense
from tuner.ops.core.problem import Call
from tuner.ops.core.traversal import Axis, Traversal
from tuner.ops.random.problem import DRAW, WORDS, Random, draw_bytes
from tuner.ops.views.vector_family import GROUP_SIZE, VectorFamily
from tuner.plan.plan import Argument, Bytes, Memory, offsets


class Vector(VectorFamily[Random]):
    parameters = {"vector_width": Parameter((WORDS, 2 * WORDS, 4 * WORDS), WORDS), "group_size": GROUP_SIZE}

    def row_length(self, problem: Random) -> int:
        return problem.elements

    def usual_width(self, problem: Random, device: Capabilities) -> int:
        return WORDS

    def prune(self, config: Config, problem: Random | None, device: Capabilities) -> bool:
        return bool(config.vector_width > WORDS) and super().prune(config, problem, device)

    def add_launches(self, config: Config, call: Call[Random], builder: PlanBuilder) -> None:
        count = call.problem.elements
        key, out = builder.input(call["key"], (3,), is_dense), builder.output(call["out"], (count,), is_dense)
        grid = [Axis("word", count, {"out": out.itemsize}, config.vector_width)]
        args: tuple[Argument, ...] = (Memory(key.buffer), *offsets(key=key.offset), Bytes(draw_bytes(0, 0), DRAW))
        self.launch(config, builder, Traversal({"out": out}, grid), {}, args)


FAMILIES = (Vector("vector", "elementwise/random.cl"),)
