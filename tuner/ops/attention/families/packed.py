"""`packed`: attention for CPUs, with vectors across the queries."""

from collections.abc import Iterator

from tuner.device.capabilities import Capabilities
from tuner.ops.attention.key_splits import JOIN_SOURCE, SPLIT_KEYS, AttentionFamily, KeySplits
from tuner.ops.attention.problem import Attention
from tuner.ops.core.config import Config, Parameter
from tuner.ops.core.estimates.cost import kernel_time
from tuner.ops.core.plan_builder import PlanBuilder
from tuner.ops.core.tensor import ceil_div, round_up
from tuner.ops.gemm.cpu_vector import WIDTH, native_width, vector_registers


class Packed(AttentionFamily):
    sources = ("cpu/attention_packed.cl", JOIN_SOURCE)
    parameters = {
        "vector_width": WIDTH,
        "vectors": Parameter(range(1, 5), 2),
        "n0": Parameter(range(1, 17), 4),
        "block_keys": Parameter(range(8, 257), 64),
        "split_keys": SPLIT_KEYS,
    }

    def tile(self, config: Config) -> tuple[int, int]:
        return config.vector_width * config.vectors, round_up(config.block_keys, config.n0)

    def why_illegal_on_device(self, config: Config, device: Capabilities) -> str | None:
        return None if device.kind == "cpu" else "packed keeps whole blocks in private memory, which only a CPU has"

    def prune(self, config: Config, problem: Attention | None, device: Capabilities) -> bool:
        if problem is None:
            spills = (config.n0 + 1) * config.vectors >= vector_registers(device)
            return bool(spills or config.vector_width > native_width(device))
        narrow = config.vector_width < min(native_width(device), problem.rows)
        return narrow or self.tile(config)[0] >= max(8, 2 * problem.rows) or super().prune(config, problem, device)

    def shortlist(self, problem: Attention, device: Capabilities) -> Iterator[Config]:
        width = next(size for size in (4, 8, 16) if size >= min(problem.rows, native_width(device)))
        for vectors, n0 in ((1, 8), (2, vector_registers(device) // 4), (3, vector_registers(device) // 4)):
            yield from self.split_configs(self.config(vector_width=width, vectors=vectors, n0=n0), problem, device)

    def launch_time(self, config: Config, problem: Attention, groups: int, steps: float, device: Capabilities) -> float:
        # In instructions on whole vectors: for each key two products, the softmax, and copying its rows.
        products = 2 * round_up(problem.depth, config.n0) * max(config.vectors + 0.3, 8 / config.n0)
        per_key = products + 25 * config.vectors + problem.depth
        work = (steps * self.tile(config)[1] * per_key + 6 * self.tile(config)[0] * problem.depth) * native_width(
            device
        )
        return kernel_time(device, groups=groups, threads=1, group_work=work, nbytes=problem.nbytes)

    def launch(self, config: Config, splits: KeySplits, builder: PlanBuilder) -> None:
        rows, keys = self.tile(config)
        defines = {"WIDTH": config.vector_width, "VECTORS": config.vectors, "N0": config.n0, "TILE_N": keys}
        splits.launch(builder, self.sources[0], defines, (ceil_div(splits.problem.rows, rows), splits.count), (1, 1))


FAMILIES = (Packed("packed"),)
