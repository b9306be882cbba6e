"""`block_cpu`: quantized weights on CPUs, with vectors across the columns."""

from collections.abc import Iterator

from tuner.device.capabilities import Capabilities
from tuner.ops.blocks.packing import PACK_SOURCE, PANEL_ROWS
from tuner.ops.core.config import Config, Parameter
from tuner.ops.core.estimates.cost import kernel_time
from tuner.ops.core.family import Family
from tuner.ops.core.plan_builder import PlanBuilder
from tuner.ops.core.problem import Call
from tuner.ops.core.tensor import ceil_div
from tuner.ops.gemm.cpu_vector import WIDTH, native_width, vector_registers
from tuner.ops.matmul.block_family import expansion_work, open_blocks
from tuner.ops.matmul.problem import MatMul

_SPARE_REGISTERS = 6
"""For the levels, the scales, the constants and a weight."""


class BlockCpu(Family[MatMul]):
    sources = ("cpu/block_cpu.cl", PACK_SOURCE)
    parameters = {
        "m0": Parameter(range(1, 25), 1),
        "vectors": Parameter((1, 2, 4, 8), 2),
        "vector_width": WIDTH,
        "prefetch": Parameter(range(0, 16385, 64), 4096),
    }

    def why_illegal_on_device(self, config: Config, device: Capabilities) -> str | None:
        if config.vectors * config.vector_width > PANEL_ROWS:
            return f"the vectors must fit a panel of {PANEL_ROWS} columns"
        return "the tile must be at most 32 vectors" if config.m0 * config.vectors > 32 else None

    def prune(self, config: Config, problem: MatMul | None, device: Capabilities) -> bool:
        if problem is None:
            fits = config.m0 * config.vectors + _SPARE_REGISTERS <= vector_registers(device)
            return not (fits and config.vector_width * 2 >= native_width(device) >= config.vector_width)
        return not min(problem.m, 3) <= config.m0 <= problem.m

    def shortlist(self, problem: MatMul, device: Capabilities) -> Iterator[Config]:
        if device.kind == "cpu":
            width = native_width(device)
            for vectors in sorted({1, 2, PANEL_ROWS // width}):
                most = min(16, (vector_registers(device) - _SPARE_REGISTERS) // vectors)
                m0 = ceil_div(problem.m, ceil_div(problem.m, most))
                yield self.config(m0=m0, vectors=vectors, vector_width=width)

    def estimate(self, config: Config, problem: MatMul, device: Capabilities) -> float:
        shape, columns = problem.gemm_shape, config.vectors * config.vector_width
        step = config.vectors * (config.m0 + expansion_work(problem) + (config.m0 > 2)) + config.m0 / 8
        work = step * native_width(device) * shape.k + 200 * config.m0 * config.vectors + 1500
        nbytes = shape.nbytes * (1 + 0.05 * PANEL_ROWS / columns)
        return kernel_time(device, groups=shape.tiles(config.m0, columns), threads=1, group_work=work, nbytes=nbytes)

    def add_launches(self, config: Config, call: Call[MatMul], builder: PlanBuilder) -> None:
        gemm, defines = open_blocks(call, builder)
        width, shape = config.vector_width, gemm.shape
        compiled = {
            "M0": config.m0,
            "VECTORS": config.vectors,
            "LANES": width,
            "WIDTH": width,
            "AHEAD": config.prefetch,
        }
        items = (ceil_div(shape.m, config.m0), ceil_div(shape.n, config.vectors * width))
        gemm.launch(builder, self.sources[0], {**defines, **compiled, "HALF_SUMS": False}, items, (1, 1), run=width)


FAMILIES = (BlockCpu("block_cpu"),)
