"""`tiled`: double-buffered tiles in local memory, for desktop GPUs."""

from collections.abc import Iterator

from tuner.device.capabilities import Capabilities
from tuner.ops.config import SWITCH, Config, Parameter
from tuner.ops.cost import kernel_time
from tuner.ops.draft import Draft
from tuner.ops.dtypes import FLOATS
from tuner.ops.gemm import REDUCE_SOURCE, SPLIT_K, GemmProblem
from tuner.ops.group_tile import BAND, GroupTileFamily
from tuner.ops.problem import Call
from tuner.ops.register_tile import group_objection, local_memory_objection

_CHUNK = 4
# tile_m, tile_n, tile_k, m0, n0
_SHORTLIST = (
    (128, 128, 8, 16, 8),
    (128, 128, 16, 8, 8),
    (128, 64, 16, 8, 8),
    (64, 64, 16, 8, 4),
    (32, 64, 16, 4, 4),
    (16, 128, 32, 4, 4),
    (128, 16, 32, 4, 4),
)


class Tiled(GroupTileFamily):
    sources = ("matmul_tiled.cl", REDUCE_SOURCE)
    parameters = {
        "tile_m": Parameter(range(4, 513, 4), 64),
        "tile_n": Parameter(range(4, 513, 4), 64),
        "tile_k": Parameter((4, 8, 16, 32), 8),
        "m0": Parameter((4, 8, 12, 16), 4),
        "n0": Parameter((4, 8, 12, 16), 4),
        "lanes_n": Parameter((1, 2, 4, 8, 16), 4),
        "split_k": SPLIT_K,
        "band": BAND,
        "realign": SWITCH,
    }

    def threads(self, config: Config) -> int:
        return int(config.tile_m // config.m0 * (config.tile_n // config.n0))

    def tile_k(self, config: Config) -> int:
        return int(config.tile_k)

    def _staged(self, config: Config) -> float:
        """Elements that a work-item holds on their way to local memory."""
        return float((config.tile_m + config.tile_n) * config.tile_k / self.threads(config))

    def device_objection(self, config: Config, device: Capabilities) -> str | None:
        if config.tile_m % config.m0 or config.tile_n % (config.n0 * config.lanes_n):
            return "tile_m must be a multiple of m0, and tile_n of n0 times lanes_n"
        if config.m0 * config.n0 > 128 or self._staged(config) > 48:
            return "a work-item would hold more than 128 sums or 48 staged elements"
        nbytes = 2 * 4 * config.tile_k * (config.tile_m + config.tile_n + 8)
        return group_objection(self.threads(config), device) or local_memory_objection(nbytes, device)

    def problem_objection(self, config: Config, problem: GemmProblem, device: Capabilities) -> str | None:
        shape = problem.gemm_shape
        if shape.dtype not in FLOATS:
            return f"{self.name} computes floats only"
        return shape.split_objection(config.split_k, config.tile_k, device)

    def worthwhile(self, config: Config, problem: GemmProblem, device: Capabilities) -> bool:
        shape, threads = problem.gemm_shape, self.threads(config)
        ragged = shape.lhs_row_length % _CHUNK or shape.rhs_row_length % _CHUNK
        return (
            (ragged or not config.realign)
            and threads % 32 == 0
            and 64 <= threads <= 512
            and threads * (config.m0 * config.n0 + 64) <= 1 << 16
            and super().worthwhile(config, problem, device)
        )

    def shortlist(self, problem: GemmProblem, device: Capabilities) -> Iterator[Config]:
        if device.kind == "gpu" and device.fast_local_memory:
            for tile_m, tile_n, tile_k, m0, n0 in _SHORTLIST:
                if m0 * n0 <= device.lanes:  # the widest compute units also have the most registers
                    config = self.config(tile_m=tile_m, tile_n=tile_n, tile_k=tile_k, m0=m0, n0=n0)
                    yield self.filling(config, problem.gemm_shape, device)

    def estimate(self, config: Config, problem: GemmProblem, device: Capabilities) -> float:
        shape, sums = problem.gemm_shape, config.m0 * config.n0
        slices = shape.slices(config.split_k, config.tile_k)
        staging = self._staged(config) / config.tile_k
        ragged = not config.realign and (shape.lhs_row_length % _CHUNK or shape.rhs_row_length % _CHUNK)
        slowdown = 1.05 + (0.7 * (config.m0 + config.n0) + (9 if ragged else 4) * staging + 24 / config.tile_k) / sums
        slowdown *= (1 if device.fast_local_memory else 3) * (1 if device.kind == "gpu" else device.vector_width)
        time = kernel_time(
            device,
            groups=shape.tiles(config.tile_m, config.tile_n) * slices,
            threads=self.threads(config),
            group_work=config.tile_m * config.tile_n * (shape.k_slice(config.split_k, config.tile_k) + 20) * slowdown,
            nbytes=shape.nbytes * (1 + 4 / config.tile_k),
        )
        return time + shape.reduce_time(slices, device) + (shape.realign_time(_CHUNK, device) if config.realign else 0)

    def build(self, config: Config, call: Call[GemmProblem], draft: Draft) -> None:
        gemm = call.problem.open_gemm(call, draft, _CHUNK if config.realign else 1)

        def width(align: int, row_length: int) -> int:
            whole = config.realign or row_length % _CHUNK == 0
            return _CHUNK if whole and align >= _CHUNK * gemm.lhs.itemsize else 1

        defines = {
            **{name.upper(): config[name] for name in ("tile_k", "m0", "n0", "lanes_n")},
            "LHS_WIDTH": width(gemm.lhs_align, gemm.shape.lhs_row_length),
            "RHS_WIDTH": width(gemm.rhs.align, gemm.shape.rhs_row_length),
        }
        self.launch_tiles(config, gemm, draft, defines)


FAMILIES = (Tiled("tiled"),)
