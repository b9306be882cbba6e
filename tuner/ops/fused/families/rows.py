"""`feed_forward`, `squeeze_excite` and `matmul_norm`: a work-group takes some whole rows through all the stages."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tuner.device.capabilities import Capabilities
from tuner.ops.core.config import Config, Setting
from tuner.ops.core.plan_builder import PlanBuilder
from tuner.ops.core.problem import Call
from tuner.ops.core.tensor import TensorInfo, ceil_div, round_up
from tuner.ops.fused.chain import MAIN
from tuner.ops.fused.problem import FeedForward, MatMulNorm, SqueezeExcite
from tuner.ops.fused.stages import early_stage, open_stage
from tuner.ops.gemm.cpu_vector import WIDTH
from tuner.ops.gemm.local_tiles import BLOCK_K, GROUP, PACK_SOURCE, SIDE, Group, RegisterTile, TileFamily, with_panels
from tuner.ops.gemm.operands import Gemm
from tuner.plan.plan import Argument, Memory, Value, offsets, sizes, strides
from tuner.plan.sizes import most
from tuner.plan.sources import Defines

_PARAMETERS = {**GROUP, "vector_width": WIDTH, "tile_m": SIDE, "block_k": BLOCK_K}
_READING = 16
"""A weight that comes from beyond the core's cache, in multiply-adds."""


def _row_tiles(m: int, device: Capabilities) -> Iterator[Mapping[str, Setting]]:
    if device.kind != "cpu":
        tiles = ((16, 16, 4), (8, 32, 2), (4, 64, 1))
        yield from ({"tile_m": rows, "group_x": x, "group_y": y, "block_k": 64} for rows, x, y in tiles)
        return
    for limit in (12, 24, 48, 96):
        rows = ceil_div(m, round_up(ceil_div(m, limit), device.compute_units))
        yield from ({"tile_m": round_up(rows, 6) if rows > 6 else rows, "block_k": depth} for depth in (64, 128))


def _rows(config: Config, m: int) -> int:
    return min(int(config.tile_m), most(m))


def _pair(
    call: Call[Any], x: TensorInfo, tiles: tuple[RegisterTile, RegisterTile], group: Group, builder: PlanBuilder
) -> tuple[Gemm, Defines, tuple[Argument, ...]]:
    """For `feed_forward.cl`. x is [batch, rows, channels]."""
    first, last = tiles
    defines, args = early_stage(call, "first", first.columns, group, builder)
    gemm = with_panels(open_stage(call, MAIN, builder, out=call["out"]), group, last.columns, builder)
    return replace(gemm, lhs=x, lhs_align=x.align), {**defines, **first.defines("FIRST_"), **last.defines()}, args


class Pair(TileFamily[FeedForward]):
    sources = ("tiles/feed_forward.cl", PACK_SOURCE)
    parameters = _PARAMETERS

    def tiles(self, problem: FeedForward, device: Capabilities) -> Iterable[Mapping[str, Setting]]:
        return _row_tiles(problem.m, device)

    def local_floats(self, config: Config, problem: FeedForward, group: Group) -> Sequence[int]:
        rows, n = _rows(config, problem.m), most(problem.n)
        return rows * round_up(most(problem.k), group.width), rows * config.block_k, group.tile(n).floats(rows, n)

    def work(self, config: Config, problem: FeedForward, group: Group) -> tuple[int, float]:
        rows, n, k, hidden = _rows(config, problem.m), problem.n, problem.k, problem.hidden
        first = group.strip_tile.work(rows, hidden, k + 3)
        last = group.tile(n).work(rows, n, hidden, ceil_div(hidden, config.block_k))
        return ceil_div(problem.m, rows), first + last + (6 * rows + 4 * hidden) * (k + n)

    def add_launches(self, config: Config, call: Call[FeedForward], builder: PlanBuilder) -> None:
        problem, group, rows = call.problem, Group.of(config, builder.device), _rows(config, call.problem.m)
        x = builder.input(call["lhs"], (1, problem.m, problem.k))
        gemm, defines, args = _pair(call, x, (group.strip_tile, group.tile(most(problem.n))), group, builder)
        args += sizes(inputs=problem.k, block_k=config.block_k, tile_m=rows)
        self.launch(
            config, problem, gemm, builder, {**defines, "SQUEEZES": False}, (ceil_div(problem.m, rows), 1), args
        )


class Gate(TileFamily[SqueezeExcite]):
    sources = Pair.sources
    spaces = ("tiles/squeeze_excite.toml",)
    parameters = {"group_x": GROUP["group_x"], "vector_width": WIDTH}

    def tiles(self, problem: SqueezeExcite, device: Capabilities) -> Iterable[Mapping[str, Setting]]:
        return [{"group_x": size} for size in ((1,) if device.kind == "cpu" else (128, 64))]

    def local_floats(self, config: Config, problem: SqueezeExcite, group: Group) -> Sequence[int]:
        c, tile = most(problem.c), group.row_tile
        return max(c, group.across * group.width), tile.floats(1, most(problem.hidden)), tile.floats(1, c)

    def work(self, config: Config, problem: SqueezeExcite, group: Group) -> tuple[int, float]:
        return problem.n, problem.c * (6 * problem.pixels + 2 * _READING * problem.hidden)

    def add_launches(self, config: Config, call: Call[SqueezeExcite], builder: PlanBuilder) -> None:
        problem, group = call.problem, Group.of(config, builder.device)
        x = builder.input(call["lhs"], (problem.n, problem.pixels, problem.c))
        gemm, defines, args = _pair(call, x, (group.row_tile, group.row_tile), group, builder)
        args += sizes(inputs=problem.c, block_k=group.row_tile.floats(1, most(problem.hidden)), tile_m=1)
        args += (*strides(image=x.strides[0]), *sizes(pixels=problem.pixels))
        self.launch(config, problem, gemm, builder, {**defines, "SQUEEZES": True}, (problem.n, 1), args)


class Normed(TileFamily[MatMulNorm]):
    sources = ("tiles/matmul_norm.cl", PACK_SOURCE)
    spaces = Pair.sources
    parameters = _PARAMETERS

    def tiles(self, problem: MatMulNorm, device: Capabilities) -> Iterable[Mapping[str, Setting]]:
        return _row_tiles(problem.m, device)

    def local_floats(self, config: Config, problem: MatMulNorm, group: Group) -> Sequence[int]:
        rows, n = _rows(config, problem.m), most(problem.n)
        return rows * config.block_k, group.tile(n).floats(rows, n)

    def work(self, config: Config, problem: MatMulNorm, group: Group) -> tuple[int, float]:
        rows, n, k = _rows(config, problem.m), problem.n, problem.k
        products = group.tile(n).work(rows, n, k, ceil_div(k, config.block_k))
        return ceil_div(problem.m, rows), products + rows * (6 * k + 20 * n) + _READING * n * k

    def add_launches(self, config: Config, call: Call[MatMulNorm], builder: PlanBuilder) -> None:
        problem, group = call.problem, Group.of(config, builder.device)
        rows, tile = _rows(config, problem.m), group.tile(most(problem.n))
        gemm = with_panels(open_stage(call, MAIN, builder, call["lhs"], call["out"]), group, tile.columns, builder)
        args: list[Argument] = []
        for role in ("norm_scale", "norm_bias"):
            vector = builder.input(call[role], (problem.n,)) if role in call.tensors else None
            args += Memory(vector.buffer) if vector else None, *offsets(**{role: vector.offset if vector else 0})
        args += Value("float32", "norm_epsilon"), *sizes(block_k=config.block_k, tile_m=rows)
        defines = {**tile.defines(), "RMS": problem.rms, "SCALED": problem.with_scale, "SHIFTED": problem.with_bias}
        self.launch(config, problem, gemm, builder, defines, (ceil_div(problem.m, rows), 1), args)


FAMILIES = (Pair("feed_forward"), Gate("squeeze_excite"), Normed("matmul_norm"))
