"""Convolutions with short sums on CPUs, from a tile's halo in the core's cache: `depthwise_cpu` and `halo_cpu`."""

from collections.abc import Iterable, Mapping, Sequence

from tuner.device.capabilities import Capabilities
from tuner.ops.conv2d.problem import Conv2d
from tuner.ops.conv2d.tiles import (
    BLOCK,
    TILE,
    Block,
    Tiles,
    halo_floats,
    halo_work,
    open_depthwise,
    open_halo,
    usual_tiles,
)
from tuner.ops.core.config import Config, Setting
from tuner.ops.core.plan_builder import PlanBuilder
from tuner.ops.core.problem import Call
from tuner.ops.core.tensor import ceil_div
from tuner.ops.gemm.local_tiles import EXACT_TERMS, PACK_SOURCE, Group, TileFamily, with_panels
from tuner.plan.sizes import most

_MOST_COLUMNS = 15
_MOST_WEIGHTS = 2**16
"""Each tile reads all the weights, so they must stay in the cache."""


def _why_inexact(problem: Conv2d) -> str | None:
    if problem.gemm_shape.lhs_type.is_integer and problem.gemm_shape.k > EXACT_TERMS:
        return f"8-bit sums are exact here only up to {EXACT_TERMS} terms"
    return None


class Depthwise(TileFamily[Conv2d]):
    sources = ("tiles/conv_block.cl", PACK_SOURCE)
    spaces = ("cpu/conv_depthwise.toml",)
    parameters = BLOCK

    def why_illegal_for_problem(self, config: Config, problem: Conv2d, device: Capabilities) -> str | None:
        if not problem.c == problem.filters == problem.groups or problem.kw > _MOST_COLUMNS:
            return f"{self.name} needs a group and a filter for each channel, of at most {_MOST_COLUMNS} columns"
        return _why_inexact(problem) or super().why_illegal_for_problem(config, problem, device)

    def tiles(self, problem: Conv2d, device: Capabilities) -> Iterable[Mapping[str, Setting]]:
        return Block.usual(problem, device, (32, 64)) if device.kind == "cpu" and problem.groups > 1 else ()

    def local_floats(self, config: Config, problem: Conv2d, group: Group) -> Sequence[int]:
        return Block(config, problem, group).local_floats

    def work(self, config: Config, problem: Conv2d, group: Group) -> tuple[int, float]:
        block = Block(config, problem, group)
        blocks = ceil_div(problem.c, block.depth)
        channels = ceil_div(problem.c, blocks)
        return block.tiles.count * blocks, block.work(channels) + 6 * channels * (block.seen + block.pixels)

    def add_launches(self, config: Config, call: Call[Conv2d], builder: PlanBuilder) -> None:
        problem, group = call.problem, Group.of(config, builder.device)
        block, gemm = (
            Block(config, problem, group),
            with_panels(open_depthwise(call, builder), group, group.strip, builder),
        )
        defines = {"EXPANDS": False, "PROJECTS": False, "STRIP": group.strip, "RUN": config.run, "M0": 1, "VECTORS": 1}
        groups = (block.tiles.count, ceil_div(problem.c, block.depth))
        self.launch(config, problem, gemm, builder, defines, groups, block.args, post_ops=True)


class Halo(TileFamily[Conv2d]):
    sources = ("tiles/conv_halo.cl", PACK_SOURCE)
    spaces = ("cpu/conv_halo.toml",)
    parameters = TILE

    def why_illegal_for_problem(self, config: Config, problem: Conv2d, device: Capabilities) -> str | None:
        if problem.groups > 1 or problem.dilation != (1, 1):
            return f"{self.name} takes no groups or dilation"
        return _why_inexact(problem) or super().why_illegal_for_problem(config, problem, device)

    def tiles(self, problem: Conv2d, device: Capabilities) -> Iterable[Mapping[str, Setting]]:
        suits = device.kind == "cpu" and problem.kw > 1 and problem.filters * problem.gemm_shape.k <= _MOST_WEIGHTS
        return usual_tiles(problem.out_h, problem.out_w, device) if suits else ()

    def prune(self, config: Config, problem: Conv2d | None, device: Capabilities) -> bool:
        return bool(problem and not any(self.tiles(problem, device))) or super().prune(config, problem, device)

    def local_floats(self, config: Config, problem: Conv2d, group: Group) -> Sequence[int]:
        tiles = Tiles(config, problem.n, problem.out_h, problem.out_w)
        return halo_floats(problem, tiles.rows, tiles.columns, group)

    def work(self, config: Config, problem: Conv2d, group: Group) -> tuple[int, float]:
        tiles = Tiles(config, problem.n, problem.out_h, problem.out_w)
        return tiles.count, halo_work(problem, tiles.rows, tiles.columns, group)

    def add_launches(self, config: Config, call: Call[Conv2d], builder: PlanBuilder) -> None:
        problem, group = call.problem, Group.of(config, builder.device)
        tiles, tile = Tiles(config, problem.n, problem.out_h, problem.out_w), group.tile(most(problem.filters))
        gemm = with_panels(open_halo(call, builder), group, tile.columns, builder)
        self.launch(config, problem, gemm, builder, tile.defines(), (tiles.count, 1), tiles.args, post_ops=True)


FAMILIES = (Depthwise("depthwise_cpu"), Halo("halo_cpu"))
