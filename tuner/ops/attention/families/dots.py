"""`dots`: attention of few queries on CPUs, with vectors along the depth."""

from collections.abc import Iterator

from tuner.device.capabilities import Capabilities
from tuner.ops.attention.key_splits import JOIN_SOURCE, SPLIT_KEYS, AttentionFamily, KeySplits
from tuner.ops.attention.problem import Attention
from tuner.ops.core.config import Config, Parameter
from tuner.ops.core.estimates.cost import kernel_time
from tuner.ops.core.plan_builder import PlanBuilder
from tuner.ops.core.tensor import ceil_div
from tuner.ops.gemm.cpu_vector import native_width

_FEW_ROWS = 16


class Dots(AttentionFamily):
    sources = ("cpu/attention_dots.cl", JOIN_SOURCE)
    parameters = {
        "m0": Parameter(range(1, 17), 8),
        "block_keys": Parameter(range(8, 257, 8), 16),
        "split_keys": SPLIT_KEYS,
    }

    def tile(self, config: Config) -> tuple[int, int]:
        return config.m0, config.block_keys

    def why_illegal_on_device(self, config: Config, device: Capabilities) -> str | None:
        return None if device.kind == "cpu" else "dots keeps whole rows in private memory, which only a CPU has"

    def prune(self, config: Config, problem: Attention | None, device: Capabilities) -> bool:
        if problem is None:
            return False
        return problem.rows > 2 * _FEW_ROWS or config.m0 >= 2 * problem.rows or super().prune(config, problem, device)

    def shortlist(self, problem: Attention, device: Capabilities) -> Iterator[Config]:
        if problem.rows <= _FEW_ROWS:
            yield from self.split_configs(self.config(), problem, device)

    def launch_time(self, config: Config, problem: Attention, groups: int, steps: float, device: Capabilities) -> float:
        # In instructions on vectors of eight: for each key and row two products, and its share of the softmax.
        per_key = min(config.m0, problem.rows) * (problem.depth / 4 + 5)
        work = (steps * config.block_keys + 8) * per_key * native_width(device)
        return kernel_time(device, groups=groups, threads=1, group_work=work, nbytes=problem.nbytes)

    def launch(self, config: Config, splits: KeySplits, builder: PlanBuilder) -> None:
        items = (ceil_div(splits.problem.rows, config.m0), splits.count)
        splits.launch(builder, self.sources[0], {"M0": config.m0, "TILE_N": config.block_keys}, items, (1, 1))


FAMILIES = (Dots("dots"),)
