"""`block_gemv` and `block_tiled`: quantized weights on any GPU, for a decoding step and for a prompt."""

from collections.abc import Iterator

from tuner.device.capabilities import Capabilities
from tuner.ops.blocks.packing import CHUNK, PACK_SOURCE, PANEL_ROWS
from tuner.ops.core.config import SWITCH, Config, Parameter, powers_of_two
from tuner.ops.core.estimates.cost import kernel_time
from tuner.ops.core.plan_builder import PlanBuilder
from tuner.ops.core.problem import Call
from tuner.ops.core.tensor import ceil_div
from tuner.ops.gemm.operands import REDUCE_SOURCE, SPLIT_K
from tuner.ops.gemm.register_tile import GROUP, why_group_illegal, why_local_memory_illegal
from tuner.ops.matmul.block_cost import (
    image_copy_time,
    most_registers,
    saves_registers_in_vain,
    step_work,
    sums_in_half,
    ways_to_read,
)
from tuner.ops.matmul.block_family import SplitFamily, format_of, open_blocks, operand_images
from tuner.ops.matmul.block_prologue import normalized, open_norm
from tuner.ops.matmul.problem import FEW_ROWS, MatMul
from tuner.plan.sources import Defines

_SHARED = {"m0": Parameter(range(1, 17), 1), "n0": Parameter((2, 4, 8), 4), "lhs_image": SWITCH, "split_k": SPLIT_K}
_READING = {"rhs_image": SWITCH, "unpack_bytes": SWITCH}


def _compiled(config: Config) -> Defines:
    named = {name.upper(): value for name, value in config.items() if name not in ("family", "n0", "split_k")}
    return {**named, "LANES": config.n0}


class BlockGemv(SplitFamily):
    sources = ("blocks/block_gemv.cl", PACK_SOURCE, REDUCE_SOURCE)
    parameters = {
        **_SHARED,
        "group_n": GROUP["group_n"],
        "group_k": Parameter(powers_of_two(1, 256), 8),
        **_READING,
        "k0": Parameter((0, 4, 8, 16), 0),
        "subgroup_lhs": SWITCH,
    }

    def groups(self, config: Config, problem: MatMul) -> tuple[int, int]:
        return ceil_div(problem.n, config.n0 * config.group_n), ceil_div(problem.m, config.m0)

    def why_illegal_on_device(self, config: Config, device: Capabilities) -> str | None:
        if config.subgroup_lhs and not device.subgroups:
            return "the device has no sub-groups"
        if config.subgroup_lhs and config.k0 not in (4, 8):
            return "subgroup_lhs needs a k0 of 4 or 8"
        threads = config.group_n * config.group_k
        return why_group_illegal(threads, device) or why_local_memory_illegal(
            4 * (config.m0 * config.n0 + 1) * threads, device
        )

    def prune(self, config: Config, problem: MatMul | None, device: Capabilities) -> bool:
        if problem is None:
            registers = config.m0 * (config.n0 + 8) + 6 * config.n0
            sound = 32 <= config.group_n * config.group_k <= 512 and registers <= 128
            sound &= not config.subgroup_lhs or config.group_n >= 16
            return not sound or saves_registers_in_vain(config, device)
        return not (
            problem.m <= FEW_ROWS
            and min(problem.m, 2 if most_registers(device) else 4) <= config.m0 < 2 * problem.m
            and config.group_k * config.split_k * CHUNK <= max(problem.k, 4 * CHUNK)
            and self.split_pays(config, problem, device)
        )

    def shortlist(self, problem: MatMul, device: Capabilities) -> Iterator[Config]:
        if device.kind == "gpu" and problem.m <= FEW_ROWS:
            for config in self._kernels(problem, device):
                yield from self.splits(config, problem, device)

    def _kernels(self, problem: MatMul, device: Capabilities) -> Iterator[Config]:
        if most_registers(device):
            for m0, n0, k0, group_k in ((4, 2, 4, 4), (2, 4, 4, 8), (2, 4, 8, 8), (2, 2, 8, 4)):
                config = self.config(m0=min(problem.m, m0), n0=n0, k0=k0, group_n=PANEL_ROWS // n0, group_k=group_k)
                yield from ways_to_read(config, problem, device)
            yield self.config(m0=min(problem.m, 2), n0=2, k0=8, group_n=4, group_k=4)
            return
        for group_n, group_k in ((8, 64), (8, 32), (8, 16), (8, 8), (16, 4), (4, 4)):
            yield self.config(m0=min(problem.m, 4), group_n=group_n, group_k=group_k)
        yield self.config(m0=min(problem.m, 4), group_n=8, group_k=16, lhs_image=True, rhs_image=True)

    def estimate(self, config: Config, problem: MatMul, device: Capabilities) -> float:
        shape, threads = problem.gemm_shape, config.group_n * config.group_k
        slices, (across, down) = shape.slices(config.split_k, CHUNK), self.groups(config, problem)
        chunks = ceil_div(shape.k_slice(config.split_k, CHUNK), config.group_k * CHUNK)
        work = chunks * CHUNK * step_work(config, problem, device) + 10 * config.m0 * config.group_k.bit_length() + 100
        time = kernel_time(
            device,
            groups=across * down * slices,
            threads=threads // 2,
            group_work=threads * work,
            nbytes=shape.nbytes * (1 + 0.5 * (down - 1)) * (1.2 if config.group_n * config.n0 < 32 else 1),
            loads=chunks,
        )
        return time + shape.reduce_time(slices, device) + image_copy_time(config, problem, device)

    def add_launches(self, config: Config, call: Call[MatMul], builder: PlanBuilder) -> None:
        call = call if config.m0 == 1 else normalized(call, builder)  # more rows leave its weights no registers
        (gemm, defines), norm = open_blocks(call, builder, takes_norm=True), open_norm(call, builder)
        parts, threads = gemm.split(builder, config.split_k, CHUNK), config.group_n * config.group_k
        defines = {**defines, **norm.defines, **_compiled(config), "HALF_SUMS": False}
        defines |= builder.device.subgroup_options if config.subgroup_lhs else {}
        across, down = self.groups(config, call.problem)
        items, args = (across * threads, down, parts.layers), norm.args + operand_images(config, gemm, builder)
        parts.launch(builder, self.sources[0], defines, items, (threads, 1, 1), args, run=config.n0)
        gemm.join(builder, parts)


class BlockTiled(SplitFamily):
    sources = ("blocks/block_tiled.cl", PACK_SOURCE, REDUCE_SOURCE)
    parameters = {
        **_SHARED,
        **GROUP,
        "local_chunks": Parameter((0, 1, 2, 4), 0),
        **_READING,
        "k0": Parameter((4, 8, 16), 16),
        "half_products": SWITCH,
    }

    def groups(self, config: Config, problem: MatMul) -> tuple[int, int]:
        return ceil_div(problem.n, config.n0 * config.group_n), ceil_div(problem.m, config.m0 * config.group_m)

    def why_illegal_on_device(self, config: Config, device: Capabilities) -> str | None:
        if config.half_products and not device.fp16:
            return "the device has no half arithmetic"
        if config.half_products and (config.local_chunks or config.n0 > 4):
            return "half_products needs an n0 of 2 or 4, and no local_chunks"
        tile = 4 * config.local_chunks * CHUNK * config.n0 * config.group_n
        return why_group_illegal(config.group_m * config.group_n, device) or why_local_memory_illegal(tile, device)

    def why_illegal_for_problem(self, config: Config, problem: MatMul, device: Capabilities) -> str | None:
        if config.half_products:
            if problem.dtype != "float16" or problem.gemm_shape.half_sums or problem.is_strict:
                return "half_products is for float16 with sums in float32, and not for strict precision"
            if format_of(problem).zero not in ("middle", "uchar"):
                return "half_products needs weights that are whole numbers times a scale"
        return super().why_illegal_for_problem(config, problem, device)

    def prune(self, config: Config, problem: MatMul | None, device: Capabilities) -> bool:
        if problem is None:
            shared_evenly = not config.local_chunks or 4 <= config.group_m <= 4 * config.local_chunks
            repeats = (config.local_chunks and config.k0 != 16) or (config.half_products and config.k0 != 4)
            sound = 32 <= config.group_m * config.group_n <= 256 and shared_evenly and not repeats
            return not sound or saves_registers_in_vain(config, device)
        return not (
            config.m0 * config.group_m < 2 * problem.m
            and config.n0 * config.group_n < 2 * max(problem.n, 32)
            and self.split_pays(config, problem, device)
        )

    def shortlist(self, problem: MatMul, device: Capabilities) -> Iterator[Config]:
        if device.kind == "gpu" and problem.m > 4:
            for config in self._kernels(problem, device):
                yield from self.splits(config, problem, device)

    def _kernels(self, problem: MatMul, device: Capabilities) -> Iterator[Config]:
        if most_registers(device):
            wider = [(6, 4, 4)] if sums_in_half(problem, device) else []
            for m0, n0, k0 in (*wider, (8, 4, 4), (4, 4, 8), (4, 4, 4), (6, 2, 4), (4, 2, 4)):
                group_m = 2 if problem.m <= 2 * m0 else 4
                config = self.config(m0=m0, n0=n0, k0=k0, group_n=64 // group_m, group_m=group_m)
                yield from ways_to_read(config, problem, device)
            yield self.config(m0=4, n0=2, k0=4, group_n=8, group_m=2)
            return
        # Without local memory, 8 rows of float32 spill registers on Intel's GPUs.
        shared = [(8, 8, 16, 8, 2), (8, 4, 16, 4, 1)] if device.fast_local_memory else []
        for m0, n0, group_n, group_m, chunks in (*shared, (4, 4, 32, 4, 0), (4, 4, 32, 2, 0), (4, 4, 8, 2, 0)):
            yield self.config(m0=m0, n0=n0, group_n=group_n, group_m=group_m, local_chunks=chunks)
        yield self.config(m0=4, n0=4, group_n=32, group_m=4, lhs_image=True, rhs_image=True)

    def estimate(self, config: Config, problem: MatMul, device: Capabilities) -> float:
        shape, threads = problem.gemm_shape, config.group_m * config.group_n
        slices, steps = shape.slices(config.split_k, CHUNK), shape.k_slice(config.split_k, CHUNK)
        work = step_work(config, problem, device, min(config.group_m, 4 * config.local_chunks) or 1)
        if config.local_chunks:
            work += config.n0 * (0.5 if device.fast_local_memory else 4)
        time = kernel_time(
            device,
            groups=self.group_count(config, problem) * slices,
            threads=threads // 2,
            group_work=threads * (steps + 40) * work,
            nbytes=shape.nbytes * 1.5,
            loads=steps / 16,
        )
        return time + shape.reduce_time(slices, device) + image_copy_time(config, problem, device)

    def add_launches(self, config: Config, call: Call[MatMul], builder: PlanBuilder) -> None:
        gemm, defines = open_blocks(call, builder)
        parts = gemm.split(builder, config.split_k, CHUNK)
        items = (ceil_div(gemm.shape.n, config.n0), ceil_div(gemm.shape.m, config.m0), parts.layers)
        group, args = (config.group_n, config.group_m, 1), operand_images(config, gemm, builder)
        parts.launch(builder, self.sources[0], {**defines, **_compiled(config)}, items, group, args, run=config.n0)
        gemm.join(builder, parts)


FAMILIES = (BlockGemv("block_gemv"), BlockTiled("block_tiled"))
