"""`block_gather`: rows of the weights as the products have them packed, so that tied embeddings are kept once."""

from collections.abc import Iterator

from tuner.device.capabilities import Capabilities
from tuner.ops.blocks.formats import FORMATS
from tuner.ops.blocks.packing import PACK_SOURCE, layout_defines, open_weights
from tuner.ops.core.config import Config
from tuner.ops.core.dtypes import type_defines
from tuner.ops.core.epilogue import PLAIN
from tuner.ops.core.estimates.cost import pass_time
from tuner.ops.core.family import Family
from tuner.ops.core.plan_builder import PlanBuilder
from tuner.ops.core.problem import Call
from tuner.ops.core.tensor import round_up
from tuner.ops.gather.problem import Gather
from tuner.ops.gemm.register_tile import why_group_illegal
from tuner.ops.views.status import status_args
from tuner.ops.views.vector_family import GROUP_SIZE, largest_group
from tuner.plan.plan import Launch, Memory, Value, divisors, offsets, sizes, strides
from tuner.plan.sources import Defines, bundled_program

_SOURCE = "blocks/block_gather.cl"


class BlockGather(Family[Gather]):
    sources = (_SOURCE, PACK_SOURCE)
    parameters = {"group_size": GROUP_SIZE}

    def why_illegal_on_device(self, config: Config, device: Capabilities) -> str | None:
        return why_group_illegal(config.group_size, device)

    def shortlist(self, problem: Gather, device: Capabilities) -> Iterator[Config]:
        yield self.config(group_size=largest_group(device, 64))

    def estimate(self, config: Config, problem: Gather, device: Capabilities) -> float:
        return pass_time(problem.nbytes, device)

    def add_launches(self, config: Config, call: Call[Gather], builder: PlanBuilder) -> None:
        problem, form = call.problem, FORMATS[str(call.problem.weights)]
        packed = open_weights(builder, form, call["x"], problem.length, problem.inner)
        indices = builder.input(call["indices"], (1, problem.picks, 1))
        out = builder.output(call["out"], (1, problem.picks, problem.inner))
        checks = status_args(call, Value("int32", "lowest"))
        defines: Defines = {
            **type_defines(out.element, builder.device),
            **layout_defines(form),
            **PLAIN.defines,
            "LANES": 2,
            "INDEX": "int" if indices.itemsize == 4 else "long",
            "OUT_ALIGN": out.align,
            "CHECKED": bool(checks),
        }
        args = (
            Memory(packed.buffer),
            *strides(panel=packed.strides[1]),
            Memory(indices.buffer),
            *offsets(indices=indices.offset),
            *strides(indices=indices.strides[1]),
            Memory(out.buffer),
            *offsets(out=out.offset),
            *strides(out=out.strides[1]),
            *sizes(rows=problem.length, picks=problem.picks),
            *divisors(octets=problem.inner // 8),
            *checks,
        )
        items = round_up(problem.picks * (problem.inner // 8), config.group_size)
        builder.add(Launch(bundled_program(_SOURCE, defines), "block_gather", (items,), (config.group_size,), args))


FAMILIES = (BlockGather("block_gather"),)
