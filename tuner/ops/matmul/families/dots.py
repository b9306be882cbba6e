"""`dots`: thin products on CPUs as dot products, where both operands lie along K and packing would cost the most."""

from collections.abc import Iterator
from dataclasses import replace

from tuner.device.capabilities import Capabilities
from tuner.ops.core.config import Config, Parameter
from tuner.ops.core.estimates.cost import kernel_time
from tuner.ops.core.family import Family
from tuner.ops.core.plan_builder import PlanBuilder
from tuner.ops.core.problem import Call
from tuner.ops.core.tensor import ceil_div
from tuner.ops.gemm.cpu_vector import WIDTH, native_width, vector_registers
from tuner.ops.matmul.problem import MatMul
from tuner.plan.sizes import example


class Dots(Family[MatMul]):
    sources = ("cpu/matmul_dots.cl",)
    parameters = {"m0": Parameter(range(1, 17), 1), "n0": Parameter(range(1, 17), 4), "vector_width": WIDTH}

    def why_illegal_on_device(self, config: Config, device: Capabilities) -> str | None:
        return "the tile must be at most 32 sums" if config.m0 * config.n0 > 32 else None

    def why_illegal_for_problem(self, config: Config, problem: MatMul, device: Capabilities) -> str | None:
        if not problem.gemm_shape.lhs_type.is_float:
            return "dots computes floats only"
        if problem.adj_lhs or not (problem.adj_rhs or problem.n == 1):
            return "dots needs both operands to lie along K: adj_rhs, and no adj_lhs"
        return None

    def prune(self, config: Config, problem: MatMul | None, device: Capabilities) -> bool:
        if problem is None:
            return False
        shape = problem.gemm_shape
        return not (
            min(shape.m, shape.n) <= 64
            and config.m0 <= shape.m
            and config.n0 <= shape.n
            and config.vector_width * 2 >= native_width(device) >= config.vector_width
            and (config.m0 + 1) * config.n0 < vector_registers(device)
        )

    def shortlist(self, problem: MatMul, device: Capabilities) -> Iterator[Config]:
        shape = problem.gemm_shape
        if device.kind == "cpu" and min(shape.m, shape.n) <= 64:
            for m0, n0 in ((4, vector_registers(device) // 8), (8, 1), (1, 8)):
                yield self.config(m0=min(m0, shape.m), n0=min(n0, shape.n), vector_width=native_width(device))

    def estimate(self, config: Config, problem: MatMul, device: Capabilities) -> float:
        shape, sums = problem.gemm_shape, config.m0 * config.n0
        step = max(sums, 8, 4 * (config.m0 + config.n0)) * native_width(device) / config.vector_width
        groups = shape.tiles(config.m0, config.n0)
        work = step * shape.k + 200 * sums + 1500
        return kernel_time(device, groups=groups, threads=1, group_work=work, nbytes=shape.nbytes)

    def add_launches(self, config: Config, call: Call[MatMul], builder: PlanBuilder) -> None:
        problem = call.problem
        if not problem.adj_rhs:  # a single column is a single row too
            problem = replace(problem, adj_rhs=True)
        gemm = problem.open_gemm(call, builder)
        shape = gemm.shape
        wide_m = example(shape.m) > example(shape.n)
        down, across = ceil_div(shape.m, config.m0), ceil_div(shape.n, config.n0)
        defines = {"M0": config.m0, "N0": config.n0, "WIDTH": config.vector_width, "WIDE_M": wide_m, "HALF_SUMS": False}
        items = (across, down, shape.batch) if wide_m else (down, across, shape.batch)
        gemm.launch(builder, self.sources[0], defines, items, (1, 1, 1), run=config.n0)


FAMILIES = (Dots("dots"),)
