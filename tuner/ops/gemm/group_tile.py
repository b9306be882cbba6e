"""The host's side of `group_tile.h`: families in which a work-group shares a tile through local memory."""

from abc import abstractmethod
from collections.abc import Iterator

from tuner.device.capabilities import Capabilities
from tuner.ops.core.config import Config, Parameter
from tuner.ops.core.estimates.cost import Loop, loop_time
from tuner.ops.core.family import Adaptation, Family
from tuner.ops.core.plan_builder import PlanBuilder
from tuner.ops.core.tensor import ceil_div
from tuner.ops.gemm.integers import in_words
from tuner.ops.gemm.operands import Gemm, GemmProblem, GemmShape, unsplit
from tuner.plan.plan import Scalar, divisors, sizes
from tuner.plan.sizes import minimum
from tuner.plan.sources import Defines

BAND = Parameter(range(1, 65), 8, any_device=True)
"""Rows of tiles that neighbouring work-groups walk down before they move across."""


class GroupTileFamily(Family[GemmProblem]):
    """Its parameters include `tile_m`, `tile_n`, `split_k` and `band`."""

    ptx_target: str | None = None
    word_bytes = 2
    """The steps of an 8-bit product that its kernel takes as one element."""

    def shape(self, problem: GemmProblem) -> GemmShape:
        return in_words(problem.gemm_shape, self.word_bytes)

    @abstractmethod
    def threads(self, config: Config) -> int: ...

    @abstractmethod
    def tile_k(self, config: Config) -> int: ...

    def prune(self, config: Config, problem: GemmProblem | None, device: Capabilities) -> bool:
        if problem is None:
            return False
        shape, tile_m, tile_n = self.shape(problem), config.tile_m, config.tile_n
        return (
            (tile_m >= 2 * shape.m and tile_m > 64)
            or (tile_n >= 2 * shape.n and tile_n > 64)
            or (config.band != BAND.default and min(shape.m / tile_m, shape.n / tile_n) <= 4)
            or not shape.split_pays(config.split_k, self.tile_k(config), shape.tiles(tile_m, tile_n), device)
        )

    def splits(
        self, config: Config, problem: GemmProblem, device: Capabilities, fills: tuple[int, ...] = (1, 3)
    ) -> Iterator[Config]:
        """With K whole and, where it is long enough, split so that a compute unit gets each of `fills` work-groups."""
        shape, units = self.shape(problem), device.compute_units
        tiles, most = shape.tiles(config.tile_m, config.tile_n), min(shape.k // 128, 128)
        splits = {1, *(min(fill * units // tiles, most) or 1 for fill in fills)}
        for split in sorted(splits):
            yield config if split == config.split_k else Config(config, split_k=split)

    def adapt(self, config: Config, problem: GemmProblem, device: Capabilities) -> Adaptation:
        shape, variants = self.shape(problem), self.splits(config, problem, device, (1, 2, 3, 4, 6))
        return Adaptation(unsplit(config), variants, (shape.k % self.tile_k(config) == 0, shape.ragged_rows))

    def launch_time(self, config: Config, shape: GemmShape, loop: Loop, device: Capabilities) -> float:
        slices = shape.slices(config.split_k, self.tile_k(config))
        groups = shape.tiles(config.tile_m, config.tile_n) * slices
        return loop_time(device, loop, groups, shape.nbytes) + shape.reduce_time(slices, device)

    def band_args(self, config: Config, shape: GemmShape) -> tuple[Scalar, ...]:
        down, across = ceil_div(shape.m, config.tile_m), ceil_div(shape.n, config.tile_n)
        band = minimum(config.band, down)
        return *divisors(tiles=down * across, band_tiles=band * across), *sizes(band=band)

    def launch_tiles(self, config: Config, gemm: Gemm, builder: PlanBuilder, defines: Defines, run: int = 0) -> None:
        parts = gemm.split(builder, config.split_k, self.tile_k(config))
        shape, threads = gemm.shape, self.threads(config)
        groups = shape.tiles(config.tile_m, config.tile_n) * shape.slices(config.split_k, self.tile_k(config))
        parts.launch(
            builder,
            self.sources[0],
            {**defines, "TILE_M": config.tile_m, "TILE_N": config.tile_n},
            (groups * threads,),
            (threads,),
            self.band_args(config, shape),
            ptx_target=self.ptx_target,
            run=run,
        )
        gemm.join(builder, parts)
