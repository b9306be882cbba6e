"""`block_mma` and `block_wgmma`: quantized weights on NVIDIA's tensor cores, expanded to 16 bits in registers."""

from abc import abstractmethod
from collections.abc import Iterator

from tuner.device.capabilities import Capabilities
from tuner.device.probes import WGMMA_TARGET
from tuner.ops.blocks.packing import CHUNK, PACK_SOURCE, PANEL_ROWS
from tuner.ops.core.config import Config, Parameter
from tuner.ops.core.estimates.cost import kernel_time, launch_with_memory, pass_time
from tuner.ops.core.plan_builder import PlanBuilder
from tuner.ops.core.problem import NARROWS, Call
from tuner.ops.core.tensor import ceil_div
from tuner.ops.gemm.operands import REDUCE_SOURCE, SPLIT_K
from tuner.ops.gemm.register_tile import why_group_illegal, why_local_memory_illegal
from tuner.ops.matmul.block_family import SplitFamily, expansion_work, format_of, open_blocks
from tuner.ops.matmul.block_prologue import ROWS_SOURCE, STAGE_STEPS, open_norm, with_rows_narrowed
from tuner.ops.matmul.problem import MatMul
from tuner.plan.plan import divisors

_REGISTERS = 65536
"""Of a compute unit."""


def _expands_in_pairs(problem: MatMul) -> bool:
    """Whole levels times a scale in half, which stay exact where they are subnormal."""
    form = format_of(problem)
    is_plain = form.scale == "half" and form.zero in ("middle", "uchar") and form.bits != 5
    return not problem.gemm_shape.lhs_type.is_bfloat and is_plain


def _expansion_work(problem: MatMul) -> float:
    return 2.2 if _expands_in_pairs(problem) else expansion_work(problem) + 2


class TensorCore(SplitFamily):
    ptx_target: str | None = None

    @abstractmethod
    def threads(self, config: Config) -> int: ...

    def why_illegal_for_problem(self, config: Config, problem: MatMul, device: Capabilities) -> str | None:
        dtype = problem.gemm_shape.lhs_type
        if dtype.bits != 16 and not problem.activations:
            return "tensor cores take 16 bits, to which only activations=int8 allows float32 to be rounded"
        if not dtype.is_bfloat and format_of(problem).scale in ("float", "bfloat"):
            return "these scales have a wider range than float16, to which the weights would be expanded"
        if problem.is_strict and dtype.is_half and not _expands_in_pairs(problem):
            return "the smallest of these weights would lose bits in float16, which strict precision does not allow"
        return super().why_illegal_for_problem(config, problem, device)

    def launch(self, config: Config, call: Call[MatMul], builder: PlanBuilder, tile_rows: int) -> None:
        """`tile_rows` is as `with_rows_narrowed` takes it."""
        problem, (gemm, defines) = call.problem, open_blocks(call, builder, takes_norm=True)
        gemm, factors = with_rows_narrowed(gemm, open_norm(call, builder), tile_rows, defines, builder)
        defines = {**defines, "SCALED": bool(factors), NARROWS: gemm.shape.lhs_type.bits > 16}
        parts, threads = gemm.split(builder, config.split_k, self.step), self.threads(config)
        compiled = {name.upper(): config[name] for name in self.parameters if name != "split_k"}
        across, down = self.groups(config, problem)
        parts.launch(
            builder,
            self.sources[0],
            {**defines, **compiled, "HALF_SUMS": False},
            (across * down * parts.layers * threads,),
            (threads,),
            (*divisors(groups_down=down, layer_groups=across * down), *factors),
            ptx_target=self.ptx_target,
            run=4,
        )
        gemm.join(builder, parts)


class BlockMma(TensorCore):
    sources = ("nvidia/block_mma.cl", ROWS_SOURCE, PACK_SOURCE, REDUCE_SOURCE)
    parameters = {
        "tile_m": Parameter(range(8, 65, 8), 8),
        "panels": Parameter((1, 2, 4), 1),
        "warps_n": Parameter((1, 2, 4, 8), 1),
        "warps_k": Parameter((1, 2, 4, 8, 16, 32), 4),
        "chunks": Parameter((1, 2, 4, 8), 2),
        "split_k": SPLIT_K,
    }

    def groups(self, config: Config, problem: MatMul) -> tuple[int, int]:
        return ceil_div(problem.n, PANEL_ROWS * config.panels * config.warps_n), ceil_div(problem.m, config.tile_m)

    def threads(self, config: Config) -> int:
        return int(32 * config.warps_n * config.warps_k)

    def _registers(self, config: Config) -> int:
        loaded = config.chunks * (6 * config.panels + config.tile_m // 2)
        return int(config.panels * config.tile_m + loaded + 30)

    def why_illegal_on_device(self, config: Config, device: Capabilities) -> str | None:
        if not device.mma:
            return "the device has no mma.sync instruction"
        threads = self.threads(config)
        if self._registers(config) > min(255, _REGISTERS // threads):
            return "the tile is too large for the registers of its warps"
        shares = 4 * config.panels * config.tile_m * threads * (config.warps_k > 1)
        return why_group_illegal(threads, device) or why_local_memory_illegal(shares, device)

    def prune(self, config: Config, problem: MatMul | None, device: Capabilities) -> bool:
        if problem is None:
            return self.threads(config) < 128
        warps = self.group_count(config, problem) * config.warps_n * config.warps_k * config.split_k
        return not (
            min(problem.m, 32) <= config.tile_m < max(2 * problem.m, 9)
            and config.warps_k * config.chunks * config.split_k * CHUNK <= max(problem.k, 4 * CHUNK)
            and (warps >= 6 * device.compute_units or config.warps_k >= 8 or problem.k < 2048)
            and (config.split_k == 1 or warps <= 32 * device.compute_units)
            and self.split_pays(config, problem, device)
        )

    def shortlist(self, problem: MatMul, device: Capabilities) -> Iterator[Config]:
        if not device.mma:
            return
        if problem.m <= 16:
            tile_m = 8 if problem.m <= 8 else 16
            for warps_k, chunks in ((32, 2), (16, 4), (16, 2), (8, 4), (8, 2), (4, 4), (2, 2)):
                yield from self.splits(self.config(tile_m=tile_m, warps_k=warps_k, chunks=chunks), problem, device)
        else:
            for tile_m, panels, warps_n, warps_k in ((32, 1, 1, 8), (32, 2, 1, 4), (64, 2, 4, 1), (64, 1, 2, 2)):
                config = self.config(tile_m=tile_m, panels=panels, warps_n=warps_n, warps_k=warps_k, chunks=2)
                yield from self.splits(config, problem, device)

    def estimate(self, config: Config, problem: MatMul, device: Capabilities) -> float:
        shape, threads = problem.gemm_shape, self.threads(config)
        slices, (across, down) = shape.slices(config.split_k, CHUNK), self.groups(config, problem)
        rounds = ceil_div(shape.k_slice(config.split_k, CHUNK), config.warps_k * config.chunks * CHUNK)
        chunk_work = config.panels * (CHUNK * _expansion_work(problem) + 2 * config.tile_m) + 3 * config.tile_m
        time = kernel_time(
            device,
            groups=across * down * slices,
            threads=threads * config.chunks * config.panels // 6,
            group_work=threads * (rounds * config.chunks * chunk_work + 8 * config.panels * config.tile_m + 100),
            nbytes=shape.nbytes * (1 + 0.4 * (down - 1)),
            loads=rounds,
        )
        narrowing = pass_time(6 * shape.m * shape.k, device) if shape.lhs_type.bits > 16 else 0
        return time + narrowing + shape.reduce_time(slices, device)

    def add_launches(self, config: Config, call: Call[MatMul], builder: PlanBuilder) -> None:
        self.launch(config, call, builder, 0)


class BlockWgmma(TensorCore):
    sources = ("nvidia/block_wgmma.cl", ROWS_SOURCE, PACK_SOURCE, REDUCE_SOURCE)
    step = STAGE_STEPS
    ptx_target = WGMMA_TARGET
    parameters = {
        "tile_m": Parameter((32, 64, 96, 128), 128),
        "warpgroups": Parameter((1, 2, 3, 4), 2),
        "stages": Parameter(range(3, 9), 4),
        "split_k": SPLIT_K,
    }

    def threads(self, config: Config) -> int:
        return int(128 * config.warpgroups)

    def groups(self, config: Config, problem: MatMul) -> tuple[int, int]:
        return ceil_div(problem.n, 4 * PANEL_ROWS * config.warpgroups), ceil_div(problem.m, config.tile_m)

    def why_illegal_on_device(self, config: Config, device: Capabilities) -> str | None:
        if not device.wgmma:
            return "the device has no wgmma instruction"
        threads, shared = self.threads(config), config.stages * (config.tile_m * 2 * STAGE_STEPS + 16) + 1024
        if (config.tile_m + 40) * threads > _REGISTERS:
            return "the tile is too large for the registers of its warps"
        return why_group_illegal(threads, device) or why_local_memory_illegal(shared, device)

    def prune(self, config: Config, problem: MatMul | None, device: Capabilities) -> bool:
        if problem is None:
            return False
        return problem.m <= 16 or config.tile_m >= 2 * problem.m or not self.split_pays(config, problem, device)

    def shortlist(self, problem: MatMul, device: Capabilities) -> Iterator[Config]:
        if device.wgmma and problem.m > 16:
            for tile_m, warpgroups in ((128, 3), (128, 2), (128, 1), (96, 3), (64, 2), (64, 1), (32, 1)):
                yield from self.splits(self.config(tile_m=tile_m, warpgroups=warpgroups, stages=4), problem, device)

    def estimate(self, config: Config, problem: MatMul, device: Capabilities) -> float:
        """In cycles, as measured on an H100. A warpgroup alone leaves the tensor cores idle while it expands."""
        shape = problem.gemm_shape
        slices, chunks = shape.slices(config.split_k, self.step), shape.k_slice(config.split_k, self.step) // CHUNK
        turns = config.warpgroups * ceil_div(self.group_count(config, problem) * slices, device.compute_units)
        chunk_work = 1.45 * config.tile_m + 86 * _expansion_work(problem)
        cycles = (turns + 0.45 * (config.warpgroups == 1) * (turns % 2)) * (chunks * chunk_work + 30 * config.tile_m)
        time = launch_with_memory(device, cycles, shape.nbytes)
        return time + pass_time(4 * shape.m * shape.k, device) + shape.reduce_time(slices, device)

    def add_launches(self, config: Config, call: Call[MatMul], builder: PlanBuilder) -> None:
        self.launch(config, call, builder, config.tile_m)


FAMILIES = (BlockMma("block_mma"), BlockWgmma("block_wgmma"))
