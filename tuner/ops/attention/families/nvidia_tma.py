"""`tma`: attention in 16-bit floats on Hopper's tensor cores, fed by its copy engine."""

from collections.abc import Iterator

from tuner.device.capabilities import Capabilities
from tuner.device.probes import WGMMA_TARGET
from tuner.ops.attention.key_splits import JOIN_SOURCE, SPLIT_KEYS, AttentionFamily, KeySplits
from tuner.ops.attention.problem import Attention
from tuner.ops.core.config import Config, Parameter
from tuner.ops.core.dtypes import itemsize
from tuner.ops.core.estimates.constants import constants
from tuner.ops.core.estimates.cost import launch_with_memory
from tuner.ops.core.plan_builder import Fits, PlanBuilder
from tuner.ops.core.tensor import ceil_div, round_up
from tuner.ops.gemm.nvidia.ring import ENGINE_REGISTERS, STATE_SOURCE, Registers, engine_takes, make_state, stages_in
from tuner.plan.plan import Argument, Memory, divisors
from tuner.plan.sizes import minimum


def _wide(problem: Attention) -> int:
    return round_up(problem.depth, 64)


def _stages(config: Config, problem: Attention, device: Capabilities) -> int:
    return stages_in(device, 2 * config.tile_n * _wide(problem))


class Tma(AttentionFamily):
    sources = ("nvidia/attention_tma.cl", JOIN_SOURCE, STATE_SOURCE)
    parameters = {
        "warpgroups": Parameter((1, 2, 3), 2),
        "tile_n": Parameter(range(32, 257, 16), 128),
        "split_keys": SPLIT_KEYS,
    }

    def tile(self, config: Config) -> tuple[int, int]:
        return 64 * config.warpgroups, config.tile_n

    def fits(self, name: str) -> Fits:
        return engine_takes if name in "kv" else lambda tensor: tensor.has_rows and tensor.align >= 4

    def why_illegal_on_device(self, config: Config, device: Capabilities) -> str | None:
        return None if device.wgmma else "the device has no wgmma instruction"

    def why_illegal_for_problem(self, config: Config, problem: Attention, device: Capabilities) -> str | None:
        if itemsize(problem.dtype) != 2:
            return "tma takes 16-bit floats only"
        if problem.depth % 8 or problem.depth > 128:
            return "tma needs a depth that is a multiple of 8, up to 128"
        # Each of q and the weights takes half as many registers as the sums and the scores.
        if (_wide(problem) + config.tile_n) * 3 // 4 + 32 > Registers(1, config.warpgroups).left(ENGINE_REGISTERS):
            return "the tile is too large for the registers of its warps"
        if _stages(config, problem, device) < 2:
            return "two stages of the tile do not fit in local memory"
        return super().why_illegal_for_problem(config, problem, device)

    def prune(self, config: Config, problem: Attention | None, device: Capabilities) -> bool:
        return problem is not None and (
            self.tile(config)[0] - 64 >= problem.rows or super().prune(config, problem, device)
        )

    def shortlist(self, problem: Attention, device: Capabilities) -> Iterator[Config]:
        for warpgroups, tile_n in ((2, 128), (3, 96), (2, 64), (1, 128)) if device.wgmma else ():
            yield from self.split_configs(self.config(warpgroups=warpgroups, tile_n=tile_n), problem, device)

    def launch_time(self, config: Config, problem: Attention, groups: int, steps: float, device: Capabilities) -> float:
        c = constants(device)["attention_tma"]
        products, softmax = c.product_work * config.tile_n * _wide(problem), c.softmax_work * config.tile_n
        # One warpgroup's softmax hides behind the others' products.
        step = max(config.warpgroups * max(products, softmax), products + softmax + c.step_latency)
        tile = steps * step + c.end_latency + c.end_work * config.warpgroups * _wide(problem)
        turns = groups / device.compute_units if problem.causal else ceil_div(groups, device.compute_units)
        return launch_with_memory(device, c.start_latency + max(turns, 1) * tile, problem.nbytes)

    def launch(self, config: Config, splits: KeySplits, builder: PlanBuilder) -> None:
        problem, threads = splits.problem, 128 * (1 + config.warpgroups)
        state = make_state(builder, [(splits.tensors[name], config.tile_n) for name in "kv"])
        defines = {
            **Registers(1, config.warpgroups).defines(ENGINE_REGISTERS),
            "WARPGROUPS": config.warpgroups,
            "TILE_N": config.tile_n,
            "WIDE": _wide(problem),
            "STAGES": _stages(config, problem, builder.device),
        }
        tiles = ceil_div(problem.rows, self.tile(config)[0])
        groups = minimum(tiles * splits.count, builder.device.compute_units)
        args: tuple[Argument, ...] = (*divisors(splits=splits.count, tiles=tiles), Memory(state))
        splits.launch(builder, self.sources[0], defines, (groups * threads,), (threads,), args, WGMMA_TARGET)


FAMILIES = (Tma("tma"),)
