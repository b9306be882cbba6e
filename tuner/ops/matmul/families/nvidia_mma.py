"""`mma` and `wgmma`: 16-bit floats on NVIDIA's tensor cores, with float32 sums. `mma` takes 8-bit integers too."""

from abc import abstractmethod
from collections.abc import Iterator
from types import SimpleNamespace

from tuner.device.capabilities import Capabilities
from tuner.device.probes import WGMMA_TARGET
from tuner.ops.core.config import SWITCH, Config, Parameter
from tuner.ops.core.dtypes import EIGHT_BIT
from tuner.ops.core.estimates.constants import constants
from tuner.ops.core.estimates.cost import Loop, resident_groups
from tuner.ops.core.plan_builder import PlanBuilder
from tuner.ops.core.problem import Call
from tuner.ops.gemm.group_tile import BAND, GroupTileFamily
from tuner.ops.gemm.integers import OPERANDS_SOURCE, open_words, words_time
from tuner.ops.gemm.operands import REDUCE_SOURCE, SPLIT_K, GemmProblem
from tuner.ops.gemm.register_tile import why_group_illegal, why_local_memory_illegal

_CHUNK = 8
_TILE_K = 64
_LINE_BYTES = 128
_SHARED = {"stages": Parameter(range(2, 9), 3), "keep_lhs": SWITCH, "split_k": SPLIT_K, "band": BAND}


class TensorCore(GroupTileFamily):
    section: str
    """Where its constants are in `configs/estimates/`."""
    compiled: tuple[str, ...]
    """The parameters, beside the tile, that reach the kernel."""
    dtypes: tuple[str, ...] = ("float16", "bfloat16")

    @abstractmethod
    def products(self, config: Config, c: SimpleNamespace) -> tuple[float, float]:
        """A work-item's cycles for a stage's products, and its registers beside the sums."""

    def tile_k(self, config: Config) -> int:
        return _TILE_K

    def _shared_bytes(self, config: Config) -> int:
        stages, result = config.stages * (config.tile_m + config.tile_n) * _LINE_BYTES, config.tile_n + _CHUNK
        return int(max(stages, config.tile_m * result * 2) + 1024)

    def why_illegal_on_device(self, config: Config, device: Capabilities) -> str | None:
        threads = self.threads(config)
        if config.tile_m * config.tile_n > min(192 * threads, 1 << 15) or config.tile_m + config.tile_n > 2 * threads:
            return "the tile is too large for the registers of its warps"
        return why_group_illegal(threads, device) or why_local_memory_illegal(self._shared_bytes(config), device)

    def why_illegal_for_problem(self, config: Config, problem: GemmProblem, device: Capabilities) -> str | None:
        if problem.gemm_shape.lhs_type.name not in self.dtypes:
            return f"{self.name} takes {', '.join(self.dtypes)} only"
        shape = self.shape(problem)
        if (shape.adj_lhs and config.tile_m % 64) or (not shape.adj_rhs and config.tile_n % 64):
            return "the tile of an operand that does not lie along K must be a multiple of 64"
        return shape.why_split_illegal(config.split_k, _TILE_K, device)

    def prune(self, config: Config, problem: GemmProblem | None, device: Capabilities) -> bool:
        if problem is None:
            return False
        shape = self.shape(problem)
        steps = shape.k_slice(config.split_k, _TILE_K) // _TILE_K
        windows = (shape.channels or shape.k) < shape.k
        return config.stages > steps + 2 or (config.keep_lhs and not windows) or super().prune(config, problem, device)

    def estimate(self, config: Config, problem: GemmProblem, device: Capabilities) -> float:
        c = constants(device)[self.section]
        shape, threads = self.shape(problem), self.threads(config)
        sums, chunks = config.tile_m * config.tile_n / threads, (config.tile_m + config.tile_n) * _CHUNK / threads
        work, registers = self.products(config, c)
        loop = Loop(
            threads,
            resident_groups(device, threads, sums + 2.5 * chunks + registers, self._shared_bytes(config)),
            rounds=shape.k_slice(config.split_k, _TILE_K) // _TILE_K,
            work=work + chunks * (c.stage_work + c.window_work * bool(shape.channels)),
            latency=c.load_latency / (config.stages - 1 - bool(config.get("in_flight"))) + c.round_latency,
            end_work=sums * (c.store_work + c.ragged_store_work * bool(shape.n % _CHUNK)),
            end_latency=c.end_latency,
            idle=c.idle,
        )
        copies = words_time(problem.gemm_shape, device) + shape.realign_time(_CHUNK, device)
        return self.launch_time(config, shape, loop, device) + copies

    def add_launches(self, config: Config, call: Call[GemmProblem], builder: PlanBuilder) -> None:
        gemm = open_words(call, builder, self.word_bytes, _CHUNK)
        defines = {name.upper(): config[name] for name in self.compiled}
        self.launch_tiles(config, gemm, builder, {**defines, "HALF_SUMS": False})


class Mma(TensorCore):
    sources = ("nvidia/matmul_mma.cl", REDUCE_SOURCE, OPERANDS_SOURCE)
    dtypes = (*TensorCore.dtypes, *EIGHT_BIT)
    section = "mma"
    compiled = ("warps_m", "warps_n", "stages", "keep_lhs")
    parameters = {
        "tile_m": Parameter(range(16, 257, 16), 64),
        "tile_n": Parameter(range(16, 257, 16), 64),
        "warps_m": Parameter((1, 2, 4, 8), 2),
        "warps_n": Parameter((1, 2, 4, 8), 2),
        **_SHARED,
    }

    def threads(self, config: Config) -> int:
        return int(32 * config.warps_m * config.warps_n)

    def products(self, config: Config, c: SimpleNamespace) -> tuple[float, float]:
        rows, cols = config.tile_m / config.warps_m, config.tile_n / config.warps_n
        return c.product_work * rows * cols / 32 + c.fragment_work * (rows + cols), 40 + rows * cols / 96

    def why_illegal_on_device(self, config: Config, device: Capabilities) -> str | None:
        if not device.mma:
            return "the device has no mma.sync instruction"
        if config.tile_m % (16 * config.warps_m) or config.tile_n % (16 * config.warps_n):
            return "each warp needs a multiple of 16 x 16 of the tile"
        return super().why_illegal_on_device(config, device)

    def prune(self, config: Config, problem: GemmProblem | None, device: Capabilities) -> bool:
        return not 64 <= self.threads(config) <= 256 if problem is None else super().prune(config, problem, device)

    def shortlist(self, problem: GemmProblem, device: Capabilities) -> Iterator[Config]:
        if device.mma and problem.gemm_shape.lhs_type.name in self.dtypes:
            for tile_m, tile_n, warps_m, stages in (
                (128, 128, 2, 3),
                (128, 64, 2, 3),
                (64, 64, 2, 2),
                (32, 64, 1, 4),
                (16, 64, 1, 6),
            ):
                config = self.config(tile_m=tile_m, tile_n=tile_n, warps_m=warps_m, warps_n=4 // warps_m, stages=stages)
                yield from self.splits(config, problem, device)


class Wgmma(TensorCore):
    sources = ("nvidia/matmul_wgmma.cl", REDUCE_SOURCE)
    section = "wgmma"
    compiled = ("warpgroups", "stages", "in_flight", "keep_lhs")
    ptx_target = WGMMA_TARGET
    parameters = {
        "tile_m": Parameter((64, 128, 192, 256), 64),
        "tile_n": Parameter((64, 128, 192, 256), 64),
        "warpgroups": Parameter((1, 2, 3, 4), 1),
        "in_flight": SWITCH,
        **_SHARED,
    }

    def threads(self, config: Config) -> int:
        return int(128 * config.warpgroups)

    def products(self, config: Config, c: SimpleNamespace) -> tuple[float, float]:
        sums = config.tile_m * config.tile_n / self.threads(config)
        return c.product_work * sums + c.wait_work * (not config.in_flight), 26

    def why_illegal_on_device(self, config: Config, device: Capabilities) -> str | None:
        if not device.wgmma:
            return "the device has no wgmma instruction"
        if config.tile_m % (64 * config.warpgroups):
            return "each warpgroup needs a multiple of 64 rows of the tile"
        if config.in_flight and config.stages < 3:
            return "in_flight needs 3 stages or more"
        return super().why_illegal_on_device(config, device)

    def shortlist(self, problem: GemmProblem, device: Capabilities) -> Iterator[Config]:
        if device.wgmma and problem.gemm_shape.lhs_type.name in self.dtypes:
            tiles = (
                (128, 256, 4),
                (128, 192, 4),
                (128, 128, 5),
                (128, 128, 3),
                (128, 64, 3),
                (64, 128, 5),
                (64, 64, 4),
            )
            for tile_m, tile_n, stages in tiles:
                config = self.config(
                    tile_m=tile_m, tile_n=tile_n, warpgroups=tile_m // 64, stages=stages, in_flight=stages > 3
                )
                yield from self.splits(config, problem, device)


FAMILIES = (Mma("mma"), Wgmma("wgmma"))
