"""`strips`: products of few rows on CPUs, where rhs lies along N and packing it would cost the most."""

import math
from collections.abc import Iterator

from tuner.device.capabilities import Capabilities
from tuner.ops.core.config import Config, Parameter, powers_of_two
from tuner.ops.core.estimates.cost import kernel_time
from tuner.ops.core.family import Family
from tuner.ops.core.plan_builder import PlanBuilder
from tuner.ops.core.problem import Call
from tuner.ops.core.tensor import ceil_div, round_up
from tuner.ops.gemm.cpu_vector import WIDTH, native_width
from tuner.ops.gemm.operands import GemmShape
from tuner.ops.matmul.problem import MatMul
from tuner.plan.plan import sizes
from tuner.plan.sizes import example

_FEW_ROWS = 16


def _strip(config: Config, shape: GemmShape, device: Capabilities) -> int:
    """At most `block_n` columns, shared evenly between the cores."""
    cores = device.compute_units // math.gcd(device.compute_units, example(shape.tiles(config.m0, shape.n)))
    return round_up(ceil_div(shape.n, round_up(ceil_div(shape.n, config.block_n), cores)), config.vector_width)


class Strips(Family[MatMul]):
    sources = ("cpu/matmul_strips.cl",)
    parameters = {
        "m0": Parameter(range(1, 9), 1),
        "k0": Parameter(range(1, 17), 4),
        "block_n": Parameter(powers_of_two(16, 1024), 1024),
        "vector_width": WIDTH,
    }

    def why_illegal_for_problem(self, config: Config, problem: MatMul, device: Capabilities) -> str | None:
        if not problem.gemm_shape.lhs_type.is_float:
            return "strips computes floats only"
        return "strips needs rhs to lie along N: no adj_rhs" if problem.adj_rhs else None

    def prune(self, config: Config, problem: MatMul | None, device: Capabilities) -> bool:
        if problem is None:
            return False
        rows = problem.gemm_shape.m
        return not (
            rows <= _FEW_ROWS
            and config.m0 <= rows <= 4 * config.m0
            and config.vector_width * 2 >= native_width(device) >= config.vector_width
        )

    def shortlist(self, problem: MatMul, device: Capabilities) -> Iterator[Config]:
        """Constant weights are packed only once, and then `packed` is as fast."""
        if device.kind == "cpu" and not problem.const_rhs and (rows := problem.gemm_shape.m) <= _FEW_ROWS:
            yield self.config(m0=ceil_div(rows, ceil_div(rows, 8)), vector_width=native_width(device))

    def estimate(self, config: Config, problem: MatMul, device: Capabilities) -> float:
        shape = problem.gemm_shape
        strip = _strip(config, shape, device)
        step = (config.m0 * (1 + 4 / config.k0) + 4) * native_width(device) / config.vector_width
        work = (strip * step + 64 * config.m0) * shape.k + 16 * strip * config.m0
        return kernel_time(
            device, groups=shape.tiles(config.m0, strip), threads=1, group_work=work, nbytes=shape.nbytes
        )

    def add_launches(self, config: Config, call: Call[MatMul], builder: PlanBuilder) -> None:
        gemm = call.problem.open_gemm(call, builder)
        shape = gemm.shape
        strip = _strip(config, shape, builder.device)
        tile = {"M0": config.m0, "K0": config.k0, "BLOCK_N": config.block_n}
        defines = {**tile, "WIDTH": config.vector_width, "HALF_SUMS": False}
        items = (ceil_div(shape.m, config.m0), ceil_div(shape.n, strip), shape.batch)
        gemm.launch(builder, self.sources[0], defines, items, (1, 1, 1), sizes(strip=strip), run=config.vector_width)


FAMILIES = (Strips("strips"),)
