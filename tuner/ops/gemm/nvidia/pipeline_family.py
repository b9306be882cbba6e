"""What the search needs of a family in Hopper's pipeline: its estimate, and the configs that are worth a trial."""

import math
from collections.abc import Iterator
from functools import lru_cache, partial

from tuner.device.capabilities import Capabilities
from tuner.ops.core.config import Config
from tuner.ops.core.estimates.constants import constants
from tuner.ops.core.estimates.cost import launch_with_memory
from tuner.ops.core.family import Adaptation
from tuner.ops.core.tensor import MAX_ALIGN, ceil_div, round_up
from tuner.ops.gemm.group_tile import BAND
from tuner.ops.gemm.integers import words_time
from tuner.ops.gemm.nvidia.pipeline import LINE, Pipeline, has_windows, window_chunk
from tuner.ops.gemm.operands import GemmProblem, GemmShape

_SHORTLIST = 4
_HOPELESS = 1.4
"""A config whose estimate is this many times the best one's is not searched."""


class PipelineFamily(Pipeline):
    section: str
    """Where its constants are in `configs/estimates/`."""
    usual_tiles: tuple[tuple[int, int, int, int], ...]
    """The shortlist is chosen among these: `tile_m`, `tile_n`, `warpgroups` and `teams`."""

    def prune(self, config: Config, problem: GemmProblem | None, device: Capabilities) -> bool:
        if problem is None:
            whole_lines = config.tile_n * self.element_bytes % LINE == 0
            return bool(
                (config.out_slots > 0) != whole_lines
                or config.teams * config.warpgroups > 3
                or (config.teams == 1 and config.warpgroups < min(2, config.tile_m // 64))
                or (config.tile_n < 64 < config.tile_m)
                or (config.tile_n > 128 and (config.loaders > 1 or config.teams > 2))
            )
        shape = self.shape(problem)
        ragged = any(length * self.element_bytes % MAX_ALIGN for length in (shape.lhs_row_length, shape.rhs_row_length))
        work = shape.tiles(config.tile_m, config.tile_n) * config.split_k
        return (
            (config.join and config.split_k == 1)
            or (config.copy_rows and not ragged)
            or (config.loaders > 1 and not self._gathered_chunks(config, shape))
            or (config.teams - 1) * device.compute_units >= work
            or (config.band != BAND.default and work <= device.compute_units)
            or super().prune(config, problem, device)
            or self.estimate(config, problem, device) > _HOPELESS * self._best_estimate(problem, device)
        )

    @lru_cache(16)  # noqa: B019 (families live as long as the process)
    def _best_estimate(self, problem: GemmProblem, device: Capabilities) -> float:
        return min(
            (self.estimate(config, problem, device) for config in self.shortlist(problem, device)), default=math.inf
        )

    def _launches(self, config: Config, problem: GemmProblem, device: Capabilities) -> Iterator[Config]:
        for split in self.splits(config, problem, device, (1, 2)):
            yield from (split, Config(split, join=True)) if split.split_k > 1 else (split,)

    def shortlist(self, problem: GemmProblem, device: Capabilities) -> list[Config]:
        if not device.wgmma:
            return []
        best_of_tile, time_of = [], partial(self.estimate, problem=problem, device=device)
        for tile_m, tile_n, warpgroups, teams in self.usual_tiles:
            tile = self.config(tile_m=tile_m, tile_n=tile_n, warpgroups=warpgroups, teams=teams)
            gathers = self._gathered_chunks(tile, self.shape(problem))
            others = [Config(tile, loaders=2), Config(tile, copy_rows=not self.shape(problem).channels)]
            legal = (
                candidate
                for candidate in (tile, *(others if gathers else ()))
                if not self.why_illegal_on_device(candidate, device)
            )
            launches = (launch for config in legal for launch in self._launches(config, problem, device))
            usable = (launch for launch in launches if not self.why_illegal_for_problem(launch, problem, device))
            best_of_tile += sorted(usable, key=time_of)[:1]
        return sorted(best_of_tile, key=time_of)[:_SHORTLIST]

    def adapt(self, config: Config, problem: GemmProblem, device: Capabilities) -> Adaptation:
        base = Config(config, split_k=1, join=False)
        return Adaptation(base, self._launches(base, problem, device), self.shape(problem).ragged_rows)

    def copy_time(self, config: Config, shape: GemmShape, device: Capabilities) -> float:
        """Of the launches before the product."""
        nbytes = window_chunk(shape) if shape.channels else MAX_ALIGN if config.copy_rows else 4
        return shape.realign_time(nbytes // self.element_bytes, device)

    def _gathered_chunks(self, config: Config, shape: GemmShape) -> float:
        """In a stage: those that the copy engine cannot fetch."""
        if has_windows(shape):
            return float(config.tile_m * LINE / window_chunk(shape))
        align = math.gcd(MAX_ALIGN, shape.lhs_row_length * self.element_bytes)
        return float(config.tile_m * LINE / align) if 4 <= align < MAX_ALIGN and not config.copy_rows else 0

    def _step_cycles(self, config: Config, shape: GemmShape, busy: float, device: Capabilities) -> float:
        """A smooth maximum of what can hold a step back. `busy` is the part of the compute units that have work."""
        c = constants(device)[self.section]
        products = config.tile_m // 64 * (c.product_work * config.tile_n + c.block_work)
        one_warpgroup = (products + c.chain_work * config.tile_n) / config.warpgroups + c.chain_latency
        nbytes = min(config.tile_m, shape.m) * LINE + self.rhs_bytes(config, shape.adj_rhs)
        loads = nbytes * (c.byte_work + c.shared_byte_work * busy)
        gathers = self._gathered_chunks(config, shape) * c.gather_work / config.loaders**0.5
        latency = c.load_latency / (self.stages(config, shape.adj_rhs, device) - 1)
        return float((products**4 + one_warpgroup**4 + max(loads, gathers) ** 4 + latency**4) ** 0.25)

    def estimate(self, config: Config, problem: GemmProblem, device: Capabilities) -> float:
        c, shape, step = constants(device)[self.section], self.shape(problem), self.tile_k(config)
        slices, k = shape.slices(config.split_k, step), shape.k
        if shape.channels:
            k = k // shape.channels * round_up(shape.channels, window_chunk(shape) // self.element_bytes)
        work = shape.tiles(config.tile_m, config.tile_n) * slices
        busy = min(1, work / device.compute_units)
        loop = ceil_div(k, slices * step) * self._step_cycles(config, shape, busy, device)

        sums, ragged = min(config.tile_m, shape.m) * config.tile_n / 128, shape.out_type.nbytes(shape.n) % MAX_ALIGN
        end = sums * (c.store_work + c.ragged_store_work * bool(ragged)) + c.end_latency
        if slices > 1:
            end += sums * c.slice_work + config.join * (c.join_latency + slices * sums * c.join_work)
        # Other teams multiply while one stores, so only the last tile's end is sure to count.
        earlier = (ceil_div(work, device.compute_units) - 1) * max(loop, (loop + end) / config.teams)
        product = launch_with_memory(device, c.start_latency + earlier + loop + end, shape.nbytes)
        reduce = 0 if config.join else shape.reduce_time(slices, device)
        return words_time(problem.gemm_shape, device) + self.copy_time(config, shape, device) + product + reduce
