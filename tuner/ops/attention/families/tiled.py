"""`tiled`: attention for any GPU. Unless `staged`, k and v stay out of local memory, which suits mobile GPUs."""

from collections.abc import Iterator

from tuner.device.capabilities import Capabilities
from tuner.ops.attention.key_splits import JOIN_SOURCE, SPLIT_KEYS, AttentionFamily, KeySplits
from tuner.ops.attention.problem import Attention
from tuner.ops.core.config import SWITCH, Config, Parameter, Setting, powers_of_two
from tuner.ops.core.dtypes import itemsize
from tuner.ops.core.estimates.cost import kernel_time
from tuner.ops.core.estimates.registers import ROOMY, kept_floats
from tuner.ops.core.plan_builder import PlanBuilder
from tuner.ops.core.tensor import MAX_ALIGN, ceil_div
from tuner.ops.gemm.register_tile import why_group_illegal, why_local_memory_illegal
from tuner.ops.views.vector_family import largest_group, power_of_two

_MAX_SUMS = 128
_STAGED_GROUPS = 3


def _run(config: Config, problem: Attention) -> int:
    """Elements of v in one load."""
    return int(min(config.v_run, MAX_ALIGN // itemsize(problem.dtype)))


def _depth_lanes(config: Config, problem: Attention) -> int:
    return int(min(config.group_n, power_of_two(ceil_div(problem.depth, _run(config, problem)))))


def _sums(config: Config, problem: Attention) -> int:
    """Of a work-item."""
    run = _run(config, problem)
    return int(config.m0 * run * ceil_div(problem.depth, run * _depth_lanes(config, problem)))


def _local_bytes(config: Config, problem: Attention) -> int:
    rows, keys = config.m0 * config.group_m, config.n0 * config.group_n
    exchange = config.group_m * config.group_n * max(config.m0, _run(config, problem))
    pitch = problem.depth + MAX_ALIGN // itemsize(problem.dtype) + 4
    return int(4 * ((rows + 2 * keys * config.staged) * pitch + keys * (rows + 4) + exchange + 8))


def _roomy_tiles(problem: Attention, device: Capabilities) -> Iterator[dict[str, Setting]]:
    for n0 in (4, 2) if device.fast_local_memory else ():
        yield {"m0": 4, "n0": n0, "group_m": 8, "group_n": 16, "staged": True}
    for tile in ((4, 4, 8, 16), (4, 2, 4, 16), (2, 2, 2, 32), (min(4, problem.rows), 1, 1, 64)):
        yield dict(zip(("m0", "n0", "group_m", "group_n"), tile, strict=True))


def _lean_tiles(problem: Attention, device: Capabilities) -> Iterator[dict[str, Setting]]:
    """A work-item keeps 8 floats for each of its rows: 4 sums, 2 scores, the highest so far and the total."""
    m0, v_run = min(kept_floats(device) // 8, problem.rows), 4 if itemsize(problem.dtype) < 4 else 8
    across = largest_group(device, max(16, power_of_two(ceil_div(problem.depth, 4))))
    for threads in (largest_group(device, 128), largest_group(device, 64)):
        group_m = min(power_of_two(ceil_div(problem.rows, m0)), max(1, threads // across))
        group_n = max(across, largest_group(device, 64) // group_m)
        yield {"m0": m0, "n0": 2, "v_run": v_run, "group_m": group_m, "group_n": group_n, "rolled": True}


class Tiled(AttentionFamily):
    sources = ("attention/attention_tiled.cl", JOIN_SOURCE)
    parameters = {
        "m0": Parameter(range(1, 9), 4),
        "n0": Parameter(range(1, 9), 2),
        "v_run": Parameter((4, 8), 8),
        "group_m": Parameter(powers_of_two(1, 64), 4),
        "group_n": Parameter(powers_of_two(1, 256), 16),
        "rolled": SWITCH,
        "staged": SWITCH,
        "split_keys": SPLIT_KEYS,
    }

    def tile(self, config: Config) -> tuple[int, int]:
        return config.m0 * config.group_m, config.n0 * config.group_n

    def why_illegal_on_device(self, config: Config, device: Capabilities) -> str | None:
        return why_group_illegal(config.group_m * config.group_n, device)

    def why_illegal_for_problem(self, config: Config, problem: Attention, device: Capabilities) -> str | None:
        if _sums(config, problem) > _MAX_SUMS:
            return f"a work-item would have over {_MAX_SUMS} sums"
        too_large = why_local_memory_illegal(_local_bytes(config, problem), device)
        return too_large or super().why_illegal_for_problem(config, problem, device)

    def prune(self, config: Config, problem: Attention | None, device: Capabilities) -> bool:
        if problem is None:
            staging_pays = device.fast_local_memory and self.tile(config)[0] >= 16 and not config.rolled
            return not 32 <= config.group_m * config.group_n <= 256 or (config.staged and not staging_pays)
        if config.v_run == 4 and itemsize(problem.dtype) == 4:  # the same plan as with 8
            return True
        rows, keys = self.tile(config)
        return rows >= 2 * problem.rows or keys >= 2 * max(problem.keys, 32) or super().prune(config, problem, device)

    def shortlist(self, problem: Attention, device: Capabilities) -> Iterator[Config]:
        if device.kind == "gpu":
            tiles = _roomy_tiles(problem, device) if kept_floats(device) >= ROOMY else _lean_tiles(problem, device)
            for tile in tiles:
                yield from self.split_configs(self.config(tile), problem, device)

    def launch_time(self, config: Config, problem: Attention, groups: int, steps: float, device: Capabilities) -> float:
        (rows, keys), threads = self.tile(config), config.group_m * config.group_n
        # Loads and the softmax, for each multiply-add.
        softmax = (30 + 2 * config.group_n / config.n0) / problem.depth
        # Staged keys are shared by the whole group, which pays while several groups fit a compute unit.
        shared = config.staged and _STAGED_GROUPS * _local_bytes(config, problem) <= device.local_memory
        key_loads = 16 / rows if shared else (4 + 2 * config.staged) / config.m0
        slowdown = 1.2 + key_loads + 0.7 / config.n0 + softmax + max(0, _sums(config, problem) - 64) / 64
        work = steps * rows * keys * 2 * problem.depth * slowdown
        waits = (problem.depth / _run(config, problem) / 2 + config.n0 * _depth_lanes(config, problem) / 4) / 2
        loads = steps * (min(waits, 4) if shared else waits)
        return kernel_time(
            device, groups=groups, threads=threads // 2, group_work=work, nbytes=problem.nbytes, loads=loads
        )

    def launch(self, config: Config, splits: KeySplits, builder: PlanBuilder) -> None:
        defines = {name.upper(): config[name] for name in ("m0", "n0", "group_m", "group_n", "rolled", "staged")}
        defines |= {"V_RUN": _run(config, splits.problem), "DEPTH_LANES": _depth_lanes(config, splits.problem)}
        threads, tiles = config.group_m * config.group_n, ceil_div(splits.problem.rows, self.tile(config)[0])
        splits.launch(builder, self.sources[0], defines, (tiles * threads, splits.count), (threads, 1))


FAMILIES = (Tiled("tiled"),)
