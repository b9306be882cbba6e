"""`tiled`: double-buffered tiles in local memory, for desktop GPUs."""

from collections.abc import Iterator
from functools import cached_property

from tuner.device.capabilities import Capabilities
from tuner.ops.core.config import SWITCH, Config, Parameter
from tuner.ops.core.estimates.constants import constants
from tuner.ops.core.estimates.cost import Loop, resident_groups
from tuner.ops.core.plan_builder import PlanBuilder
from tuner.ops.core.problem import Call
from tuner.ops.gemm.group_tile import BAND, GroupTileFamily
from tuner.ops.gemm.integers import OPERANDS_SOURCE, QUAD, dot_cost, dot_defines, open_words, words_time
from tuner.ops.gemm.operands import REDUCE_SOURCE, SPLIT_K, GemmProblem
from tuner.ops.gemm.register_tile import why_group_illegal, why_local_memory_illegal
from tuner.plan.sizes import is_multiple

_CHUNK = 4
_SHORTLIST_KEYS = ("tile_m", "tile_n", "tile_k", "m0", "n0", "lanes_n", "group_k", "ahead")
_SHORTLIST = (
    (128, 256, 16, 8, 16, 8, 1, 1),
    (128, 64, 8, 8, 8, 8, 1, 1),
    (64, 128, 16, 8, 8, 8, 1, 1),
    (64, 128, 32, 8, 8, 8, 2, 1),
    (48, 128, 32, 8, 8, 8, 4, 2),
    (64, 64, 16, 8, 8, 8, 2, 2),
    (64, 64, 16, 4, 8, 8, 1, 2),
    (64, 32, 8, 4, 8, 4, 1, 2),
    (32, 32, 32, 8, 4, 8, 4, 2),
    (48, 32, 8, 4, 4, 8, 1, 1),
    (48, 32, 32, 4, 4, 8, 4, 2),
    (32, 32, 32, 4, 4, 8, 2, 1),
    (16, 32, 32, 4, 4, 8, 4, 2),
    (16, 16, 32, 4, 4, 4, 4, 2),
    (16, 16, 64, 4, 4, 4, 8, 2),
)


class Tiled(GroupTileFamily):
    sources = ("gemm/matmul_tiled.cl", REDUCE_SOURCE, OPERANDS_SOURCE)
    word_bytes = QUAD
    parameters = {
        "tile_m": Parameter(range(4, 513, 4), 64),
        "tile_n": Parameter(range(4, 513, 4), 64),
        "tile_k": Parameter((4, 8, 16, 32, 64), 8),
        "m0": Parameter((4, 8, 12, 16), 4),
        "n0": Parameter((4, 8, 12, 16), 4),
        "lanes_n": Parameter((1, 2, 4, 8, 16), 4),
        "group_k": Parameter((1, 2, 4, 8), 1),
        "columns_first": SWITCH,
        "ahead": Parameter((1, 2, 3, 4), 1),
        "split_k": SPLIT_K,
        "band": BAND,
        "realign": Parameter((False, True), False, any_device=True),
    }

    def threads(self, config: Config) -> int:
        return int(config.tile_m // config.m0 * (config.tile_n // config.n0) * config.group_k)

    def tile_k(self, config: Config) -> int:
        return int(config.tile_k * config.ahead)

    def _staged(self, config: Config) -> float:
        """Elements that a work-item holds on their way to local memory."""
        return float((config.tile_m + config.tile_n) * config.tile_k / self.threads(config))

    def why_illegal_on_device(self, config: Config, device: Capabilities) -> str | None:
        if config.tile_m % config.m0 or config.tile_n % (config.n0 * config.lanes_n):
            return "tile_m must be a multiple of m0, and tile_n of n0 times lanes_n"
        if config.m0 * config.n0 > 128 or self._staged(config) * config.ahead > 48:
            return "a work-item would hold more than 128 sums or 48 staged elements"
        if config.tile_k % (2 * config.group_k):
            return "tile_k must be a multiple of twice group_k"
        stages = 2 * config.tile_k * (config.tile_m + config.tile_n + 8)
        nbytes = 4 * max(stages, 4 * min(config.group_k, 4) * self.threads(config) * (config.group_k > 1))
        return why_group_illegal(self.threads(config), device) or why_local_memory_illegal(nbytes, device)

    def why_illegal_for_problem(self, config: Config, problem: GemmProblem, device: Capabilities) -> str | None:
        return self.shape(problem).why_split_illegal(config.split_k, self.tile_k(config), device)

    def _is_balanced(self, config: Config) -> bool:
        """Whole warps that fit the registers, and enough products for each load and barrier."""
        threads, sums, staged = self.threads(config), config.m0 * config.n0, self._staged(config)
        return bool(
            threads % 32 == 0
            and threads // config.group_k % 16 == 0
            and 64 <= threads <= 512
            and threads * (sums + config.ahead * staged + 56) <= 1 << 16
            and 4 <= staged <= 32
            and 8 <= config.tile_k // config.group_k <= 16 + 16 * (sums <= 32)
            and config.m0 <= 2 * config.n0 <= 4 * config.m0
            and (sums >= 48 or config.tile_m * config.tile_n <= 64 * 64)
            and (sums >= 64 or not config.columns_first)
            and (sums <= 64 or config.ahead == 1)
        )

    def prune(self, config: Config, problem: GemmProblem | None, device: Capabilities) -> bool:
        if problem is None:
            return not self._is_balanced(config)
        shape = self.shape(problem)
        ragged = any(shape.ragged_rows)
        short_of_work = shape.tiles(config.tile_m, config.tile_n) * config.split_k <= 8 * device.compute_units
        needed = (ragged or not config.realign) and (short_of_work or config.group_k == 1)
        needed &= shape.k > config.tile_k or config.ahead == 1
        return not needed or super().prune(config, problem, device)

    @cached_property
    def _usual(self) -> list[Config]:
        tiles = (dict(zip(_SHORTLIST_KEYS, values, strict=True)) for values in _SHORTLIST)
        return [self.config(tile, columns_first=tile["m0"] * tile["n0"] >= 64) for tile in tiles]

    def shortlist(self, problem: GemmProblem, device: Capabilities) -> Iterator[Config]:
        if device.kind == "gpu" and device.fast_local_memory:
            # The widest compute units have the most registers. On Intel's, of 8 lanes, 32 sums may spill.
            narrow = [self.config(tile_m=64, tile_n=64, tile_k=16)] if device.lanes < 16 else []
            most = min(max(32, device.lanes), constants(device)["hardware"].most_sums)  # and room to fetch ahead
            for config in (*narrow, *self._usual):
                if config.m0 * config.n0 <= (16 if narrow else most):
                    yield from self.splits(config if most > 64 else Config(config, ahead=1), problem, device)

    def estimate(self, config: Config, problem: GemmProblem, device: Capabilities) -> float:
        c = constants(device)["tiled"]
        shape, threads, staged = self.shape(problem), self.threads(config), self._staged(config)
        tile_m, tile_n, tile_k, m0, n0 = config.tile_m, config.tile_n, config.tile_k, config.m0, config.n0
        turned = tile_m * (not shape.adj_lhs) + tile_n * shape.adj_rhs
        ragged = tile_m * bool(shape.lhs_row_length % _CHUNK) + tile_n * bool(shape.rhs_row_length % _CHUNK)
        product = c.product_work * (1 if shape.lhs_type.is_float else dot_cost(device))
        work = tile_k / config.group_k * (product * m0 * n0 + c.local_load_work * (m0 + n0))
        work += c.stage_work * staged + c.round_work
        work += (c.transpose_work * turned + c.ragged_work * ragged * (not config.realign)) * tile_k / threads
        registers = m0 * n0 + 2 * (m0 + n0) + (config.ahead + 0.5) * staged + 24
        store = c.store_work + c.ragged_store_work * bool(shape.n % _CHUNK)
        loop = Loop(
            threads,
            resident_groups(device, threads, registers, 8 * tile_k * (tile_m + tile_n)),
            rounds=shape.k_slice(config.split_k, self.tile_k(config)) // tile_k,
            work=work * (1 if device.fast_local_memory else c.slow_local_memory),
            latency=c.round_latency + c.fetch_latency / config.ahead + c.stage_latency * staged,
            end_work=m0 * n0 * (store / config.group_k + c.join_work * (config.group_k > 1)) + c.end_work,
            end_latency=c.end_latency + c.code_latency * config.ahead * work,
            idle=c.idle,
        )
        copies = words_time(problem.gemm_shape, device) + (shape.realign_time(_CHUNK, device) if config.realign else 0)
        return float(self.launch_time(config, shape, loop, device) + copies + c.split_us * (config.split_k > 1))

    def add_launches(self, config: Config, call: Call[GemmProblem], builder: PlanBuilder) -> None:
        gemm = open_words(call, builder, QUAD, _CHUNK if config.realign else 1, dot=True)

        def width(align: int, row_length: int) -> int:
            whole = config.realign or is_multiple(row_length, _CHUNK)
            return _CHUNK if whole and align >= _CHUNK * gemm.lhs.itemsize else 1

        defines = {
            **{name.upper(): config[name] for name in ("tile_k", "m0", "n0", "lanes_n", "group_k", "columns_first")},
            "WHOLE_STEPS": is_multiple(gemm.shape.k, self.tile_k(config)),
            "WHOLE_RUNS": is_multiple(gemm.shape.n, _CHUNK),
            "AHEAD": config.ahead,
            "LHS_WIDTH": width(gemm.lhs_align, gemm.shape.lhs_row_length),
            "RHS_WIDTH": width(gemm.rhs.align, gemm.shape.rhs_row_length),
            **(dot_defines(builder.device) if gemm.integers else {}),
        }
        self.launch_tiles(config, gemm, builder, defines, run=_CHUNK)


FAMILIES = (Tiled("tiled"),)
