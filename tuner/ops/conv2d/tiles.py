"""What the families have in common that convolve a tile of pixels from its halo in local memory."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from tuner.device.capabilities import Capabilities
from tuner.ops.conv2d.problem import Conv2d
from tuner.ops.core.config import Config, Parameter, Setting
from tuner.ops.core.plan_builder import PlanBuilder
from tuner.ops.core.problem import Call
from tuner.ops.core.tensor import TensorInfo, ceil_div, round_up
from tuner.ops.gemm.cpu_vector import WIDTH
from tuner.ops.gemm.local_tiles import BLOCK_K, SIDE, Group
from tuner.ops.gemm.operands import Gemm
from tuner.plan.plan import Scalar, sizes
from tuner.plan.sizes import most, same

TILE = {"vector_width": WIDTH, "tile_y": SIDE, "tile_x": SIDE}
BLOCK = {**TILE, "run": Parameter(range(1, 9), 4), "block_k": BLOCK_K}
"""The parameters of `conv_block.cl`."""


@dataclass(frozen=True)
class Tiles:
    """A config's, over images of that size."""

    config: Config
    images: int
    height: int
    width: int

    @property
    def rows(self) -> int:
        return min(int(self.config.tile_y), most(self.height))

    @property
    def columns(self) -> int:
        return min(int(self.config.tile_x), most(self.width))

    @property
    def _counts(self) -> tuple[int, int]:
        return ceil_div(self.height, self.rows), ceil_div(self.width, self.columns)

    @property
    def count(self) -> int:
        return self.images * self._counts[0] * self._counts[1]

    @property
    def args(self) -> tuple[Scalar, ...]:
        return sizes(tile_y=self.rows, tile_x=self.columns, tiles_y=self._counts[0], tiles_x=self._counts[1])


def usual_tiles(height: int, width: int, device: Capabilities, step: int = 1) -> Iterator[Mapping[str, Setting]]:
    """On a CPU they share an image evenly, and their widths are multiples of `step`."""
    if device.kind != "cpu":
        sides = ((8, 8), (4, 8), (4, 4), (2, 4))
        yield from ({"tile_y": y, "tile_x": x, "group_x": 4, "group_y": 16} for y, x in sides)
        return
    columns = {round_up(ceil_div(width, ceil_div(width, limit)), step) for limit in (32, 64)}
    rows = {ceil_div(height, round_up(ceil_div(height, limit), 2)) for limit in (2, 4, 8, 16)} | {min(height, 16)}
    yield from ({"tile_y": y, "tile_x": x} for y in sorted(rows) for x in sorted(columns))


def reach(conv: Conv2d, rows: int, columns: int) -> tuple[int, int]:
    """The pixels of the padded input that so many outputs read."""
    sides = zip((rows, columns), conv.stride, (conv.kh, conv.kw), conv.dilation, strict=True)
    down, across = ((count - 1) * stride + (taps - 1) * dilation + 1 for count, stride, taps, dilation in sides)
    return down, across


@dataclass(frozen=True)
class Block:
    """The depthwise stage of `conv_block.cl`."""

    config: Config
    conv: Conv2d
    group: Group

    @staticmethod
    def usual(conv: Conv2d, device: Capabilities, depths: Sequence[int]) -> Iterator[Mapping[str, Setting]]:
        run = min((8, 7), key=lambda run: round_up(conv.out_w, run)) if device.kind == "cpu" else 2
        for tile in usual_tiles(conv.out_h, conv.out_w, device, run):
            yield from ({**tile, "run": run, "block_k": depth} for depth in depths)

    @property
    def tiles(self) -> Tiles:
        return Tiles(self.config, self.conv.n, self.conv.out_h, self.conv.out_w)

    @property
    def pixels(self) -> int:
        return self.tiles.rows * self.tiles.columns

    @property
    def depth(self) -> int:
        return min(int(self.config.block_k), round_up(most(self.conv.c), self.group.strip))

    @property
    def halo(self) -> int:
        down, across = reach(self.conv, self.tiles.rows, round_up(self.tiles.columns, self.config.run))
        return down * across

    @property
    def seen(self) -> int:
        """The most pixels of the input in a halo."""
        down, across = reach(self.conv, self.tiles.rows, self.tiles.columns)
        return min(down, most(self.conv.h)) * min(across, most(self.conv.w))

    @property
    def local_floats(self) -> list[int]:
        return [self.halo * self.group.strip, self.pixels * self.depth]

    def work(self, channels: int) -> float:
        conv, run = self.conv, self.config.run
        outputs = self.tiles.rows * round_up(self.tiles.columns, run) * round_up(channels, self.group.width)
        return float(outputs * (conv.kh * conv.kw * max(1.15, 7 / run) + 8) + 40 * self.halo + 8000)

    @property
    def args(self) -> tuple[Scalar, ...]:
        return *sizes(hidden=self.conv.c, block_k=self.depth), *self.tiles.args


def open_depthwise(call: Call[Conv2d], builder: PlanBuilder) -> Gemm:
    """As one product, whose columns are the channels."""
    problem = call.problem
    x = builder.input(call["lhs"], problem.shape)
    gemm = problem.open_windows(replace(call, tensors={**call.tensors, "lhs": x}), builder)
    weights = gemm.rhs.view((1, problem.filters, gemm.shape.k), (0, gemm.rhs.strides[0], gemm.rhs.itemsize))
    return replace(gemm, shape=replace(gemm.shape, n=problem.filters, batch=1), rhs=weights, lhs_align=x.align)


def open_halo(call: Call[Conv2d], builder: PlanBuilder) -> Gemm:
    """For `conv_halo.cl`."""

    def side_by_side(x: TensorInfo) -> bool:
        return x.has_rows and (same(x.shape[2], 1) or same(x.strides[2], x.shape[3] * x.itemsize))

    x = builder.input(call["lhs"], call.problem.shape, side_by_side)
    return call.problem.open_windows(replace(call, tensors={**call.tensors, "lhs": x}), builder)


def halo_floats(conv: Conv2d, rows: int, columns: int, group: Group) -> list[int]:
    """Of `conv_halo.cl`, for so many results."""
    (down, across), filters = reach(conv, rows, columns), most(conv.filters)
    return [down * round_up(across * most(conv.c), group.width), group.tile(filters).floats(rows * columns, filters)]


def halo_work(conv: Conv2d, rows: int, columns: int, group: Group) -> float:
    products = group.tile(conv.filters).work(rows * columns, conv.filters, conv.gemm_shape.k, conv.kh)
    return products + 6 * sum(halo_floats(conv, rows, columns, group)) + 4000
