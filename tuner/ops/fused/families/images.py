"""`conv_block` and `conv_pool`: a work-group takes a tile of pixels through all the stages."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from tuner.device.capabilities import Capabilities
from tuner.ops.conv2d.tiles import BLOCK, TILE, Block, Tiles, halo_floats, halo_work, open_halo, usual_tiles
from tuner.ops.core.config import Config, Setting
from tuner.ops.core.plan_builder import PlanBuilder
from tuner.ops.core.problem import Call
from tuner.ops.core.tensor import ceil_div, round_up
from tuner.ops.fused.chain import MAIN
from tuner.ops.fused.problem import ConvBlock, ConvPool
from tuner.ops.fused.stages import early_stage, open_stage
from tuner.ops.gemm.local_tiles import GROUP, PACK_SOURCE, Group, TileFamily, with_panels
from tuner.plan.plan import Argument, sizes
from tuner.plan.sizes import most

_MOST_COLUMNS = 15
_LARGEST_POOL = 5


class BlockTiles(TileFamily[ConvBlock]):
    sources = ("tiles/conv_block.cl", PACK_SOURCE)
    parameters = {**GROUP, **BLOCK}

    def why_illegal_for_problem(self, config: Config, problem: ConvBlock, device: Capabilities) -> str | None:
        if problem.kw > _MOST_COLUMNS:
            return f"the filter may have at most {_MOST_COLUMNS} columns"
        return super().why_illegal_for_problem(config, problem, device)

    def tiles(self, problem: ConvBlock, device: Capabilities) -> Iterable[Mapping[str, Setting]]:
        return Block.usual(problem.depthwise, device, (64, 96, 192) if device.kind == "cpu" else (16, 32))

    def local_floats(self, config: Config, problem: ConvBlock, group: Group) -> Sequence[int]:
        block, filters = Block(config, problem.depthwise, group), most(problem.filters)
        staged = [block.seen * round_up(most(problem.c), group.width)] if problem.expands else []
        return [*block.local_floats, group.tile(filters).floats(block.pixels, filters), *staged]

    def work(self, config: Config, problem: ConvBlock, group: Group) -> tuple[int, float]:
        block, hidden, filters = Block(config, problem.depthwise, group), problem.hidden, problem.filters
        first = group.strip_tile.work(block.seen, hidden, problem.c + 3) if problem.expands else 0
        last = group.tile(filters).work(block.pixels, filters, hidden, ceil_div(hidden, block.depth))
        copies = 6 * (block.seen * problem.c + block.pixels * filters) + 2 * hidden * (problem.c + filters)
        return block.tiles.count, first + block.work(hidden) + last + copies

    def add_launches(self, config: Config, call: Call[ConvBlock], builder: PlanBuilder) -> None:
        problem, group = call.problem, Group.of(config, builder.device)
        block, tile = Block(config, problem.depthwise, group), group.tile(most(problem.filters))
        x = builder.input(call["lhs"], problem.shape)
        last = with_panels(open_stage(call, MAIN, builder, out=call["out"]), group, tile.columns, builder)
        window = problem.depthwise.window_over(x.with_axis(3), problem.c)
        gemm = replace(last, lhs=x.view(last.lhs.shape, (0, *x.strides[2:])), lhs_align=x.align, window=window)
        defines = {
            "EXPANDS": problem.expands,
            "PROJECTS": True,
            "STRIP": group.strip,
            "RUN": config.run,
            **tile.defines(),
        }
        args: list[Argument] = []
        for name, columns in [("first", group.strip_tile.columns)] * problem.expands + [("depthwise", group.strip)]:
            own, more = early_stage(call, name, columns, group, builder)
            defines, args = {**defines, **own}, [*args, *more]
        defines |= group.strip_tile.defines("FIRST_") if problem.expands else {}
        self.launch(
            config, problem, gemm, builder, defines, (block.tiles.count, 1), (*args, *block.args), post_ops=True
        )


class PoolTiles(TileFamily[ConvPool]):
    sources = ("tiles/conv_halo.cl", PACK_SOURCE)
    parameters = {**GROUP, **TILE}

    def why_illegal_for_problem(self, config: Config, problem: ConvPool, device: Capabilities) -> str | None:
        if problem.pool > _LARGEST_POOL:
            return f"the pool's window may have a side of at most {_LARGEST_POOL}"
        return super().why_illegal_for_problem(config, problem, device)

    def tiles(self, problem: ConvPool, device: Capabilities) -> Iterable[Mapping[str, Setting]]:
        return usual_tiles(problem.pooling.out_h, problem.pooling.out_w, device)

    def _tiles(self, config: Config, problem: ConvPool) -> tuple[Tiles, int, int]:
        """With the rows and columns of the convolution's results that each needs."""
        tiles = Tiles(config, problem.n, problem.pooling.out_h, problem.pooling.out_w)
        rows, columns = ((count - 1) * problem.pool_stride + problem.pool for count in (tiles.rows, tiles.columns))
        return tiles, rows, columns

    def local_floats(self, config: Config, problem: ConvPool, group: Group) -> Sequence[int]:
        _, rows, columns = self._tiles(config, problem)
        return halo_floats(problem.conv, rows, columns, group)

    def work(self, config: Config, problem: ConvPool, group: Group) -> tuple[int, float]:
        tiles, rows, columns = self._tiles(config, problem)
        maxima = 2 * tiles.rows * tiles.columns * problem.filters * problem.pool**2
        return tiles.count, halo_work(problem.conv, rows, columns, group) + maxima + 4 * problem.conv.tensors()[
            "rhs"
        ].size

    def add_launches(self, config: Config, call: Call[ConvPool], builder: PlanBuilder) -> None:
        problem, pool, group = call.problem, call.problem.pooling, Group.of(config, builder.device)
        tiles, tile = self._tiles(config, problem)[0], group.tile(most(problem.filters))
        out = builder.output(call["out"], (1, problem.n * pool.out_h * pool.out_w, problem.filters))
        conv = open_halo(problem.stage_call(call, MAIN, call["lhs"]), builder)
        gemm = replace(with_panels(conv, group, tile.columns, builder), out=out)
        defines = {**tile.defines(), "POOL": problem.pool, "POOL_STRIDE": problem.pool_stride}
        args = sizes(pooled_height=pool.out_h, pooled_width=pool.out_w, pool_padding=problem.pool_padding[0])
        self.launch(config, problem, gemm, builder, defines, (tiles.count, 1), (*tiles.args, *args))


FAMILIES = (BlockTiles("conv_block"), PoolTiles("conv_pool"))
