"""`warp_mma`: small 16-bit products on NVIDIA's tensor cores, written to be a phase of a persistent launch."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, lru_cache
from itertools import product
from typing import NamedTuple

from tuner.device.capabilities import Capabilities
from tuner.ops.core.config import Config, Parameter, powers_of_two
from tuner.ops.core.estimates.constants import constants
from tuner.ops.core.estimates.cost import launch_with_memory
from tuner.ops.core.family import Adaptation, Family
from tuner.ops.core.plan_builder import PlanBuilder
from tuner.ops.core.problem import Call
from tuner.ops.core.tensor import ceil_div
from tuner.ops.gemm.operands import GemmProblem, GemmShape
from tuner.ops.gemm.register_tile import why_group_illegal, why_local_memory_illegal
from tuner.plan.plan import divisors
from tuner.plan.sizes import at_example

_CHUNK, _ALIGNED = 32, 8
_REGISTERS, _OTHER_REGISTERS = 65536, 30
_SMALL = 2**24
"""Multiply-adds for each compute unit. Past that, tiles that go through local memory are faster."""
_KEPT = 3
"""Tiles of each work-group size in a shortlist."""


class _Tile(NamedTuple):
    m0: int
    n0: int
    warps_m: int
    warps_n: int
    warps_k: int
    chunks: int

    @classmethod
    def of(cls, config: Config) -> "_Tile":
        return cls(*(int(config[name]) for name in cls._fields))

    @property
    def threads(self) -> int:
        return 32 * self.warps_m * self.warps_n * self.warps_k

    @property
    def sides(self) -> tuple[int, int]:
        return self.m0 * self.warps_m, self.n0 * self.warps_n

    @property
    def local_bytes(self) -> int:
        return 4 * self.warps_k * self.sides[0] * (self.sides[1] | 8)

    @property
    def spills(self) -> bool:
        held = self.m0 * self.n0 // 32 + (2 * self.chunks + 1) * (self.m0 + self.n0) // 4
        return held + _OTHER_REGISTERS > min(255, _REGISTERS // self.threads) + 10

    def cycles(self, shape: GemmShape, device: Capabilities) -> float:
        """Of the busiest compute unit, which takes its work-groups one after another."""
        c, (rows, columns) = constants(device)["warp_mma"], self.sides
        chunks, taps = ceil_div(shape.k, _CHUNK * self.warps_k), shape.k // (shape.channels or shape.k)
        rounds = ceil_div(chunks, self.chunks)
        loaded = (self.m0 + self.n0) * self.threads // 32 * rounds * self.chunks * _CHUNK
        fetched = (min(rows, shape.m) / taps**0.5 + columns) * shape.k
        moving = max(c.load_work * loaded, c.fetch_work * fetched)
        ending = rows * columns * (c.share_work * self.warps_k + c.store_work)
        own = (moving**2 + (c.load_latency * rounds) ** 2) ** 0.5 + ending + c.end_latency
        return float(ceil_div(shape.tiles(rows, columns), device.compute_units) * own)


@cache
def _tiles(threads: int) -> list[_Tile]:
    warps = threads // 32
    every = product((16, 32, 64), (8, 16, 24, 32, 48, 64), powers_of_two(1, warps), (1, 2, 4), (1, 2, 3, 4))
    tiles = (_Tile(m0, n0, m, n, warps // (m * n), chunks) for m0, n0, m, n, chunks in every if m * n <= warps)
    return [tile for tile in tiles if not tile.spills]


@lru_cache(1024)
def _best_tiles(shape: GemmShape, threads: int, device: Capabilities) -> list[_Tile]:
    fitting = (tile for tile in _tiles(threads) if 2 * tile.local_bytes <= device.local_memory)
    return sorted(fitting, key=lambda tile: tile.cycles(shape, device))[:_KEPT]


def _why_layout_illegal(shape: GemmShape) -> str | None:
    if not shape.lhs_type.is_float or shape.lhs_type.bits != 16:
        return "takes float16 and bfloat16 only"
    if shape.adj_lhs or not (shape.adj_rhs or shape.constant_rhs):
        return "needs operands that lie along K, or constant weights"
    return None


class WarpMma(Family[GemmProblem]):
    sources = ("nvidia/matmul_warp_mma.cl",)
    parameters = {
        "m0": Parameter((16, 32, 48, 64), 16),
        "n0": Parameter(range(8, 65, 8), 16),
        "warps_m": Parameter(powers_of_two(1, 16), 1),
        "warps_n": Parameter(powers_of_two(1, 16), 1),
        "warps_k": Parameter(powers_of_two(1, 16), 4),
        "chunks": Parameter(range(1, 9), 2),
    }

    def why_illegal_on_device(self, config: Config, device: Capabilities) -> str | None:
        if not device.mma:
            return "the device has no mma.sync instruction"
        tile = _Tile.of(config)
        reason = why_group_illegal(tile.threads, device) or why_local_memory_illegal(tile.local_bytes, device)
        return reason or ("the tile is too large for the registers of its warps" if tile.spills else None)

    def why_illegal_for_problem(self, config: Config, problem: GemmProblem, device: Capabilities) -> str | None:
        reason = _why_layout_illegal(problem.gemm_shape)
        return reason and f"{self.name} {reason}"

    def _suits(self, problem: GemmProblem, device: Capabilities) -> bool:
        is_small = problem.flops <= 2 * _SMALL * device.compute_units
        return device.mma and is_small and problem.gemm_shape.n > 1 and not _why_layout_illegal(problem.gemm_shape)

    def prune(self, config: Config, problem: GemmProblem | None, device: Capabilities) -> bool:
        tile = _Tile.of(config)
        if problem is None:
            return not 128 <= tile.threads <= 512
        if not self._suits(problem, device):
            return True
        shape = problem.gemm_shape
        return tile.cycles(shape, device) > 1.5 * _best_tiles(shape, 512, device)[0].cycles(shape, device)

    def shortlist(self, problem: GemmProblem, device: Capabilities) -> Iterator[Config]:
        for threads in (512, 256):
            yield from self.phase_configs(problem, device, threads)

    def phase_configs(self, problem: GemmProblem, device: Capabilities, threads: int) -> Iterator[Config]:
        if self._suits(problem := at_example(problem), device):
            yield from (self.config(tile._asdict()) for tile in _best_tiles(problem.gemm_shape, threads, device))

    def adapt(self, config: Config, problem: GemmProblem, device: Capabilities) -> Adaptation:
        return Adaptation(config, (config, *self.phase_configs(problem, device, _Tile.of(config).threads)))

    def estimate(self, config: Config, problem: GemmProblem, device: Capabilities) -> float:
        shape = problem.gemm_shape
        time = launch_with_memory(device, _Tile.of(config).cycles(shape, device), shape.nbytes)
        return time + shape.realign_time(_ALIGNED, device)

    def add_launches(self, config: Config, call: Call[GemmProblem], builder: PlanBuilder) -> None:
        gemm, tile = call.problem.open_gemm(call, builder, _ALIGNED), _Tile.of(config)
        shape = gemm.shape
        if not shape.adj_rhs:
            weights = builder.aligned(gemm.rhs.transposed(), _ALIGNED)
            gemm = replace(gemm, shape=replace(shape, adj_rhs=True), rhs=weights)
        down, across = ceil_div(shape.m, tile.sides[0]), ceil_div(shape.n, tile.sides[1])
        defines = {name.upper(): value for name, value in tile._asdict().items()}
        gemm.launch(
            builder,
            self.sources[0],
            {**defines, "CONSTANT_RHS": gemm.rhs.constant, "HALF_SUMS": False},
            (down * across * shape.batch * tile.threads,),
            (tile.threads,),
            divisors(groups_down=down, layer_groups=down * across),
            run=4,
        )


FAMILIES = (WarpMma("warp_mma"),)
