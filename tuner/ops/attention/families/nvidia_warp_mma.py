"""`warp_mma`: short attention in 16-bit floats on NVIDIA's tensor cores. It can be a phase of a persistent launch."""

from collections.abc import Iterator

from tuner.device.capabilities import Capabilities
from tuner.ops.attention.key_splits import JOIN_SOURCE, SPLIT_KEYS, AttentionFamily, KeySplits
from tuner.ops.attention.problem import Attention
from tuner.ops.core.config import Config, Parameter, powers_of_two
from tuner.ops.core.dtypes import itemsize
from tuner.ops.core.estimates.constants import constants
from tuner.ops.core.estimates.cost import launch_with_memory
from tuner.ops.core.plan_builder import Fits, PlanBuilder, has_rows
from tuner.ops.core.tensor import MAX_ALIGN, ceil_div, round_up
from tuner.ops.gemm.register_tile import why_group_illegal, why_local_memory_illegal
from tuner.plan.plan import divisors

_FEW_ROWS = 16
"""Up to so many, `lanes` is the better phase."""


def _threads(config: Config) -> int:
    return int(32 * config.warps_m * config.warps_k)


class WarpMma(AttentionFamily):
    sources = ("nvidia/attention_warp_mma.cl", JOIN_SOURCE)
    parameters = {
        "n0": Parameter((16, 32, 64), 16),
        "warps_m": Parameter(powers_of_two(1, 16), 1),
        "warps_k": Parameter(powers_of_two(1, 16), 4),
        "split_keys": SPLIT_KEYS,
    }

    def tile(self, config: Config) -> tuple[int, int]:
        return 16 * config.warps_m, config.n0 * config.warps_k

    def fits(self, name: str) -> Fits:
        return has_rows if name == "out" else lambda tensor: tensor.has_rows and tensor.align == MAX_ALIGN

    def why_illegal_on_device(self, config: Config, device: Capabilities) -> str | None:
        return why_group_illegal(_threads(config), device) if device.mma else "the device has no mma.sync instruction"

    def why_illegal_for_problem(self, config: Config, problem: Attention, device: Capabilities) -> str | None:
        if itemsize(problem.dtype) != 2 or problem.depth % 8 or problem.depth > 128:
            return f"{self.name} takes 16-bit floats, and a depth that is a multiple of 8, up to 128"
        wide, threads = round_up(problem.depth, 64), _threads(config)
        if wide * (24 + config.n0) // 32 + config.n0 // 2 > min(230, 65536 // threads):
            return "the tile is too large for the registers of its warps"
        shares = threads // 2 * (wide + 6) + threads
        return why_local_memory_illegal(4 * shares, device) or super().why_illegal_for_problem(config, problem, device)

    def prune(self, config: Config, problem: Attention | None, device: Capabilities) -> bool:
        if problem is None:
            return not 64 <= _threads(config) <= 512
        rows, keys = self.tile(config)
        is_oversized = rows >= 2 * max(problem.rows, 16) or keys >= 2 * max(problem.keys, 32)
        return is_oversized or super().prune(config, problem, device)

    def shortlist(self, problem: Attention, device: Capabilities) -> Iterator[Config]:
        for n0, warps_m, warps_k in ((16, 1, 8), (32, 1, 4), (32, 2, 4), (32, 4, 1)) if device.mma else ():
            yield from self.split_configs(self.config(n0=n0, warps_m=warps_m, warps_k=warps_k), problem, device)

    def phase_configs(self, problem: Attention, device: Capabilities, threads: int) -> Iterator[Config]:
        if device.mma and problem.rows > _FEW_ROWS:
            own = (c for c in self.shortlist(problem, device) if c.split_keys == 1 and _threads(c) <= threads)
            yield from sorted(own, key=lambda config: self.estimate(config, problem, device))

    def launch_time(self, config: Config, problem: Attention, groups: int, steps: float, device: Capabilities) -> float:
        c, threads = constants(device)["warp_mma"], _threads(config)
        own = ceil_div(groups, device.compute_units)
        waits = ceil_div(own * threads, 512) * (steps * (c.load_latency + 20 * config.n0) + c.end_latency)
        work = (
            own
            * threads
            / 32
            * round_up(problem.depth, 64)
            * (2.5 * c.load_work * steps * config.n0 + 16 * c.share_work)
        )
        return launch_with_memory(device, waits + work, problem.nbytes)

    def launch(self, config: Config, splits: KeySplits, builder: PlanBuilder) -> None:
        tiles, threads = ceil_div(splits.problem.rows, self.tile(config)[0]), _threads(config)
        defines = {name.upper(): config[name] for name in ("n0", "warps_m", "warps_k")}
        splits.launch(
            builder, self.sources[0], defines, (tiles * splits.count * threads,), (threads,), divisors(tiles=tiles)
        )


FAMILIES = (WarpMma("warp_mma"),)
