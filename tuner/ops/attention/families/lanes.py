"""`lanes`: attention of few queries on NVIDIA's GPUs, written to be a phase of a persistent launch."""

from collections.abc import Iterator

from tuner.device.capabilities import Capabilities
from tuner.ops.attention.key_splits import JOIN_SOURCE, SPLIT_KEYS, AttentionFamily, KeySplits
from tuner.ops.attention.problem import Attention
from tuner.ops.core.config import Config, Parameter, powers_of_two
from tuner.ops.core.estimates.cost import kernel_time
from tuner.ops.core.plan_builder import PlanBuilder
from tuner.ops.core.tensor import ceil_div
from tuner.ops.gemm.register_tile import why_group_illegal, why_local_memory_illegal

_DEEPEST, _FEW_ROWS, _MOST_ROWS = 256, 16, 4
_UNSPLIT = 256
"""Up to so many keys, one work-group for each head takes less time than a further phase does."""


class Lanes(AttentionFamily):
    sources = ("attention/attention_lanes.cl", JOIN_SOURCE)
    parameters = {
        "m0": Parameter(range(1, _MOST_ROWS + 1), 1),
        "threads": Parameter(powers_of_two(32, 1024), 512),
        "ahead": Parameter((1, 2, 4), 2),
        "split_keys": SPLIT_KEYS,
    }

    def tile(self, config: Config) -> tuple[int, int]:
        return config.m0, 8

    def why_illegal_on_device(self, config: Config, device: Capabilities) -> str | None:
        return why_group_illegal(config.threads, device)

    def why_illegal_for_problem(self, config: Config, problem: Attention, device: Capabilities) -> str | None:
        if problem.depth > _DEEPEST:
            return f"a warp takes a depth of at most {_DEEPEST}"
        shares = config.m0 * config.threads // 32 * (max(32, 1 << (problem.depth - 1).bit_length()) + 2)
        reason = why_local_memory_illegal(4 * (shares + config.threads), device)
        return reason or super().why_illegal_for_problem(config, problem, device)

    def prune(self, config: Config, problem: Attention | None, device: Capabilities) -> bool:
        if problem is None:
            return not device.inline_ptx or config.threads < 128
        return problem.rows > _FEW_ROWS or config.m0 > problem.rows or super().prune(config, problem, device)

    def shortlist(self, problem: Attention, device: Capabilities) -> Iterator[Config]:
        if device.inline_ptx and problem.dtype == "float32":  # tensor cores take the others
            yield from self.phase_configs(problem, device, 512)

    def phase_configs(self, problem: Attention, device: Capabilities, threads: int) -> Iterator[Config]:
        if problem.rows > _FEW_ROWS:
            return
        if problem.keys <= _UNSPLIT:
            yield self.config(threads=threads, ahead=2 if problem.depth <= 64 else 4)
            return
        rows = 3 if problem.rows % 3 == 0 else min(problem.rows, 2)
        shared = self.config(threads=threads, m0=rows, ahead=2 if rows == 3 else 4)
        yield Config(shared, split_keys=max(1, min(16, device.compute_units // self._tiles(shared, problem))))

    def launch_time(self, config: Config, problem: Attention, groups: int, steps: float, device: Capabilities) -> float:
        keys, side_by_side = steps * self.tile(config)[1], config.threads * 8 // max(32, problem.depth)
        work = keys * problem.depth * (2 + 4 * config.m0) + config.threads * (100 + 40 * config.m0)
        loads = (3 + keys / side_by_side / config.ahead) * ceil_div(groups * config.threads, 512 * device.compute_units)
        nbytes = problem.nbytes * ceil_div(problem.rows, config.m0) ** 0.5
        return kernel_time(device, groups=groups, threads=config.threads, group_work=work, nbytes=nbytes, loads=loads)

    def launch(self, config: Config, splits: KeySplits, builder: PlanBuilder) -> None:
        items = (ceil_div(splits.problem.rows, config.m0) * config.threads, splits.count)
        defines = {name.upper(): config[name] for name in ("m0", "threads", "ahead")}
        splits.launch(builder, self.sources[0], defines, items, (config.threads, 1))


FAMILIES = (Lanes("lanes"),)
