"""`block_int8_cpu_gemv` and `block_int8_cpu_tiled`: quantized weights by rows that are rounded to 8 bits, on CPUs."""

from collections.abc import Iterator

from tuner.device.capabilities import Capabilities
from tuner.ops.blocks.packing import CHUNK, PACK_SOURCE, PANEL_ROWS
from tuner.ops.blocks.rounding import rounded_tiles
from tuner.ops.core.config import Config, Parameter
from tuner.ops.core.estimates.cost import kernel_time, pass_time
from tuner.ops.core.family import Family
from tuner.ops.core.plan_builder import PlanBuilder
from tuner.ops.core.problem import Call
from tuner.ops.core.tensor import ceil_div
from tuner.ops.gemm.cpu_vector import WIDTH, native_width, vector_registers
from tuner.ops.matmul.block_family import format_of, open_blocks, why_rounding_illegal
from tuner.ops.matmul.block_prologue import ROUND_SOURCE, open_norm, with_rows_rounded
from tuner.ops.matmul.problem import FEW_ROWS, MatMul
from tuner.plan.plan import Memory, sizes
from tuner.plan.sources import Defines

_ROUNDING_WORK = 100
"""For a chunk of a row. Work is counted in multiply-adds of whole vectors, and integer instructions take half."""


def _chunk_work(problem: MatMul) -> tuple[float, float]:
    """Of unpacking a chunk of a vector of columns, and of multiplying it by one row."""
    form = format_of(problem)
    return {4: 8, 8: 6}.get(form.bits, 25), (18 if form.level_bits == 8 else 10) + 3 * (form.scale_steps < CHUNK)


def _compiled(config: Config) -> Defines:
    return {"M0": config.m0, "LANES": config.vector_width, "WIDTH": config.vector_width, "HALF_SUMS": False}


class CpuInt8(Family[MatMul]):
    def why_illegal_on_device(self, config: Config, device: Capabilities) -> str | None:
        return None if device.kind == "cpu" else "it keeps whole panels in private memory, which only a CPU has"

    def why_illegal_for_problem(self, config: Config, problem: MatMul, device: Capabilities) -> str | None:
        return why_rounding_illegal(problem)


class CpuGemv(CpuInt8):
    sources = ("cpu/block_int8_cpu_gemv.cl", PACK_SOURCE)
    parameters = {
        "m0": Parameter(range(1, 5), 1),
        "vector_width": WIDTH,
        "shares": Parameter(range(1, 65), 4),
        "prefetch": Parameter(range(0, 16385, 64), 2048),
    }

    def _panels(self, config: Config, problem: MatMul, device: Capabilities) -> tuple[int, int]:
        """How many a work-item takes, and how many work-items that makes."""
        panels = ceil_div(problem.n, PANEL_ROWS)
        each = ceil_div(panels, config.shares * device.compute_units)
        return each, ceil_div(panels, each)

    def why_illegal_for_problem(self, config: Config, problem: MatMul, device: Capabilities) -> str | None:
        if problem.m > FEW_ROWS:
            return f"each work-item rounds the rows for itself, so there may be {FEW_ROWS} at most"
        return super().why_illegal_for_problem(config, problem, device)

    def prune(self, config: Config, problem: MatMul | None, device: Capabilities) -> bool:
        if problem is None:
            return bool(config.vector_width != native_width(device))
        return not min(problem.m, 2) <= config.m0 <= problem.m

    def shortlist(self, problem: MatMul, device: Capabilities) -> Iterator[Config]:
        if problem.m <= 8:
            yield self.config(m0=1 if problem.m == 1 else 4, vector_width=native_width(device))

    def estimate(self, config: Config, problem: MatMul, device: Capabilities) -> float:
        (panels, across), (unpacking, product) = self._panels(config, problem, device), _chunk_work(problem)
        vectors = panels * PANEL_ROWS // config.vector_width
        chunk = vectors * (unpacking + config.m0 * product) + config.m0 * _ROUNDING_WORK
        work = chunk * ceil_div(problem.k, CHUNK) * native_width(device)
        groups = across * ceil_div(problem.m, config.m0)
        time = kernel_time(device, groups=groups, threads=1, group_work=work, nbytes=problem.nbytes)
        return time * (1.2 if config.m0 > 2 * problem.m else 1)  # rows of padding hold the loads up

    def add_launches(self, config: Config, call: Call[MatMul], builder: PlanBuilder) -> None:
        (gemm, defines), norm = open_blocks(call, builder, takes_norm=True), open_norm(call, builder)
        (panels, across), down = self._panels(config, call.problem, builder.device), ceil_div(gemm.shape.m, config.m0)
        tiles = rounded_tiles(builder, across * down, config.m0, gemm.shape.k)
        defines = {**defines, **norm.defines, **_compiled(config), "AHEAD": config.prefetch}
        args = (Memory(tiles.buffer), *sizes(panels=panels), *norm.args)
        gemm.launch(builder, self.sources[0], defines, (across, down), (1, 1), args, run=config.vector_width)


class CpuTiled(CpuInt8):
    sources = ("cpu/block_int8_cpu_tiled.cl", ROUND_SOURCE, PACK_SOURCE)
    parameters = {
        "m0": Parameter(range(1, 13), 4),
        "vectors": Parameter((1, 2, 4), 2),
        "vector_width": WIDTH,
        "block_m": Parameter(range(1, 513), 128),
        "block_k": Parameter(range(CHUNK, 1025, CHUNK), 512),
    }

    def why_illegal_on_device(self, config: Config, device: Capabilities) -> str | None:
        if config.vectors * config.vector_width > PANEL_ROWS:
            return f"the vectors must fit a panel of {PANEL_ROWS} columns"
        return super().why_illegal_on_device(config, device)

    def prune(self, config: Config, problem: MatMul | None, device: Capabilities) -> bool:
        if problem is None:
            fits = (config.m0 + 1) * config.vectors + 2 <= vector_registers(device)
            return not (fits and config.m0 * config.vectors >= 6 and config.vector_width == native_width(device))
        return bool(config.m0 > problem.m or config.block_m >= max(2 * problem.m, 64))

    def shortlist(self, problem: MatMul, device: Capabilities) -> Iterator[Config]:
        yield self.config(m0=vector_registers(device) // 4, vector_width=native_width(device))

    def estimate(self, config: Config, problem: MatMul, device: Capabilities) -> float:
        (unpacking, product), tiles = _chunk_work(problem), ceil_div(config.block_m, config.m0)
        down, chunks = ceil_div(problem.m, tiles * config.m0), ceil_div(problem.k, CHUNK)
        rows = ceil_div(problem.m, down * config.m0) * config.m0
        chunk = unpacking + 10 + rows * product * (1 + 0.5 / config.vectors / config.m0)
        work = PANEL_ROWS // config.vector_width * (chunks * chunk + 20 * rows) * native_width(device)
        groups = down * ceil_div(problem.n, PANEL_ROWS)
        time = kernel_time(device, groups=groups, threads=1, group_work=work, nbytes=problem.nbytes)
        return time + pass_time(2 * problem.tensors()["lhs"].nbytes, device)

    def add_launches(self, config: Config, call: Call[MatMul], builder: PlanBuilder) -> None:
        gemm, defines = open_blocks(call, builder, takes_norm=True)
        gemm = with_rows_rounded(gemm, open_norm(call, builder), config.m0, defines, builder)
        tiles = ceil_div(config.block_m, config.m0)
        blocks = {"VECTORS": config.vectors, "TILES": tiles, "SPAN": config.block_k // CHUNK}
        items = (ceil_div(gemm.shape.n, PANEL_ROWS), ceil_div(gemm.shape.m, tiles * config.m0))
        defines = {**defines, **_compiled(config), **blocks}
        gemm.launch(builder, self.sources[0], defines, items, (1, 1), run=config.vector_width)


FAMILIES = (CpuGemv("block_int8_cpu_gemv"), CpuTiled("block_int8_cpu_tiled"))
