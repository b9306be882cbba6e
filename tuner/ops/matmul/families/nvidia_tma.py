"""`tma` and `bf16x3`: products on Hopper's tensor cores, fed by its copy engine."""

from dataclasses import replace

from tuner.device.capabilities import Capabilities
from tuner.ops.core.config import Config
from tuner.ops.core.estimates.constants import constants
from tuner.ops.core.estimates.cost import pass_time
from tuner.ops.core.plan_builder import PlanBuilder
from tuner.ops.core.tensor import TensorInfo, ceil_div, round_up
from tuner.ops.gemm.integers import OPERANDS_SOURCE
from tuner.ops.gemm.nvidia.pipeline import LINE, SHARED_SOURCES
from tuner.ops.gemm.nvidia.pipeline_family import PipelineFamily
from tuner.ops.gemm.operands import Gemm, GemmProblem, GemmShape
from tuner.plan.plan import divisors, sizes

_SPLIT_SOURCE = "nvidia/split_rhs.cl"
_PACKED_COLUMN = 192
"""Bytes for a column of rhs in a stage: three parts of 32 steps."""
_LEAST_K = 32
"""The products of parts that are left out weigh about as much as one rounding, so a very short sum would show them."""


class Tma(PipelineFamily):
    sources = ("nvidia/matmul_tma.cl", *SHARED_SOURCES, OPERANDS_SOURCE)
    element_bytes = 2
    section = "tma"
    usual_tiles = (
        *((128, 256, 2, 1), (128, 192, 2, 1), (192, 128, 3, 1), (128, 128, 2, 1), (256, 64, 2, 1), (128, 64, 2, 1)),
        *((128, 192, 1, 2), (128, 128, 1, 2), (128, 64, 1, 2), (64, 256, 1, 1), (64, 128, 1, 1), (64, 64, 1, 1)),
        *((192, 192, 3, 1), (192, 96, 3, 1)),
    )

    def rhs_bytes(self, config: Config, along_k: bool) -> int:
        return int((config.tile_n if along_k else round_up(config.tile_n, 64)) * LINE)

    def team_registers(self, config: Config) -> int:
        return int(config.tile_m * config.tile_n // (128 * config.warpgroups) + 32)

    def why_illegal_for_problem(self, config: Config, problem: GemmProblem, device: Capabilities) -> str | None:
        if problem.gemm_shape.lhs_type.bits > 16:
            return f"{self.name} takes 16-bit floats and 8-bit integers only"
        return super().why_illegal_for_problem(config, problem, device)


class Bf16x3(PipelineFamily):
    sources = ("nvidia/matmul_bf16x3.cl", _SPLIT_SOURCE, *SHARED_SOURCES)
    element_bytes = 4
    section = "bf16x3"
    usual_tiles = ((128, 128, 2, 1), (192, 128, 3, 1), (128, 64, 2, 1), (64, 128, 1, 2), (64, 64, 1, 1))

    def rhs_bytes(self, config: Config, along_k: bool) -> int:
        return int(config.tile_n * _PACKED_COLUMN)

    def team_registers(self, config: Config) -> int:
        return int(config.tile_n + 32)

    def why_illegal_on_device(self, config: Config, device: Capabilities) -> str | None:
        if config.tile_m != 64 * config.warpgroups:
            return "each warpgroup takes 64 rows of the tile"
        return super().why_illegal_on_device(config, device)

    def why_illegal_for_problem(self, config: Config, problem: GemmProblem, device: Capabilities) -> str | None:
        shape = problem.gemm_shape
        if not shape.lhs_type.is_float or shape.lhs_type.bits != 32:
            return f"{self.name} takes float32 only"
        if shape.k < _LEAST_K:
            return f"{self.name} needs sums of {_LEAST_K} terms or more"
        return super().why_illegal_for_problem(config, problem, device)

    def copy_time(self, config: Config, shape: GemmShape, device: Capabilities) -> float:
        if shape.constant_rhs:
            return super().copy_time(config, shape, device)
        split = pass_time(shape.batch * shape.n * shape.k * constants(device)[self.section].split_bytes, device)
        return split + super().copy_time(config, replace(shape, constant_rhs=True), device)

    def pack_rhs(self, config: Config, gemm: Gemm, builder: PlanBuilder) -> TensorInfo:
        shape, batch = gemm.shape, gemm.rhs.shape[0]
        sets, steps = round_up(shape.n, config.tile_n) // 8, ceil_div(shape.k, self.tile_k(config))
        packed = builder.scratch((batch, steps, 8 * sets * _PACKED_COLUMN), "uint8", constant=gemm.rhs.constant)
        packing = replace(gemm.weights_only(packed), shape=replace(shape, m=1, batch=batch), window=None, lhs_align=16)
        args = (*sizes(sets=sets, steps=steps), *divisors(inner=steps if shape.adj_rhs else sets))
        items = (32 * sets * steps, batch)
        packing.launch(builder, _SPLIT_SOURCE, {}, items, (256, 1), args, constant=packed.constant, form=())
        return packed


FAMILIES = (Tma("tma"), Bf16x3("bf16x3"))
