"""`block_int8_gemv` and `block_int8_tiled`: quantized weights by rows that are rounded to 8 bits, on any GPU."""

from collections.abc import Iterator

from tuner.device.capabilities import Capabilities
from tuner.ops.blocks.formats import FORMATS
from tuner.ops.blocks.packing import CHUNK, PACK_SOURCE, PANEL_ROWS
from tuner.ops.blocks.rounding import ROUNDED_WORDS, tile_words
from tuner.ops.core.config import SWITCH, Config, Parameter, powers_of_two
from tuner.ops.core.estimates.constants import constants
from tuner.ops.core.estimates.cost import kernel_time, pass_time
from tuner.ops.core.family import Family
from tuner.ops.core.plan_builder import PlanBuilder, why_image_illegal
from tuner.ops.core.problem import Call
from tuner.ops.core.tensor import ceil_div
from tuner.ops.gemm.integers import dot_cost
from tuner.ops.gemm.operands import REDUCE_SOURCE, SPLIT_K
from tuner.ops.gemm.register_tile import GROUP, why_group_illegal, why_local_memory_illegal
from tuner.ops.matmul.block_cost import most_registers
from tuner.ops.matmul.block_family import (
    SplitFamily,
    format_of,
    open_blocks,
    operand_images,
    signed_dot_defines,
    why_rounding_illegal,
    why_weights_image_illegal,
)
from tuner.ops.matmul.block_prologue import ROUND_SOURCE, open_norm, with_rows_rounded
from tuner.ops.matmul.problem import FEW_ROWS, MatMul
from tuner.plan.dtypes import DTYPES
from tuner.plan.sources import Defines

_SHARED = {"n0": Parameter((2, 4), 4), "k0": Parameter((16, 32), 16), "rhs_image": SWITCH}
_ROUNDING_WORK = 250
"""Instructions for a chunk of a row."""


def _compiled(config: Config, device: Capabilities) -> Defines:
    named = {name.upper(): value for name, value in config.items() if name not in ("family", "n0", "split_k")}
    return {**named, "LANES": config.n0, **signed_dot_defines(device)}


def _registers(config: Config, problem: MatMul | None) -> int:
    """A work-item's, about as Mesa's compilers use them."""
    form = format_of(problem) if problem else FORMATS["q4_0"]
    column = 4 * config.k0 // 16 + 2 * (form.bits != 4 or form.level_bits != 4 or form.zero != "middle")
    row = 2 * config.n0 + (5 if form.scale_steps < CHUNK or form.bits < form.level_bits else 1)
    row += form.zero == "minimum" and form.scale == "uchar"
    return int(row * config.m0 + column * config.n0 + (38 if "group_k" in config else 18))


def _chunk_work(config: Config, problem: MatMul, device: Capabilities) -> float:
    """A work-item's instructions for one chunk."""
    form, c = format_of(problem), constants(device)["blocks"]
    unpacking = {(4, 4): 12, (8, 8): 8}.get((form.bits, form.level_bits), 36)
    product = 4 * dot_cost(device) + 3 * ceil_div(CHUNK, form.scale_steps)
    work = config.n0 * (config.m0 * product + unpacking * (1 + c.mask_work) / 2) + 6 * config.m0 + 320 / config.k0
    if (most := most_registers(device)) and (needed := _registers(config, problem)) > most:
        work *= 2 * needed / most
    images = (c.lhs_image if config.get("lhs_image") else 1) * (c.rhs_image if config.rhs_image else 1)
    return float(work * images * (1 if device.kind == "gpu" else device.vector_width))


def _ways_to_read(config: Config, device: Capabilities) -> Iterator[Config]:
    """Through the images that pay on this kind of GPU, and without."""
    c = constants(device)["blocks"]
    yield Config(config, **{name: getattr(c, name) < 1 for name in config if name.endswith("_image")})
    yield config


def _has_dots(device: Capabilities) -> bool:
    return device.kind == "gpu" and device.dot_product != "none"


class Int8Gemv(Family[MatMul]):
    sources = ("blocks/block_int8_gemv.cl", PACK_SOURCE)
    parameters = {
        "m0": Parameter((1, 2, 4), 1),
        "group_n": Parameter(powers_of_two(1, 256), 8),
        "group_k": Parameter(powers_of_two(1, 256), 8),
        **_SHARED,
    }

    def _groups(self, config: Config, problem: MatMul) -> tuple[int, int]:
        return ceil_div(problem.n, config.n0 * config.group_n), ceil_div(problem.m, config.m0)

    def why_illegal_on_device(self, config: Config, device: Capabilities) -> str | None:
        if (threads := config.group_n * config.group_k) < config.m0:
            return "a work-group needs a work-item for each of its rows"
        shared = 4 * threads * (ROUNDED_WORDS + config.m0 * config.n0 + 1)
        return why_group_illegal(threads, device) or why_local_memory_illegal(shared, device)

    def why_illegal_for_problem(self, config: Config, problem: MatMul, device: Capabilities) -> str | None:
        return why_rounding_illegal(problem) or why_weights_image_illegal(config, problem, device)

    def prune(self, config: Config, problem: MatMul | None, device: Capabilities) -> bool:
        if problem is None:
            return not 32 <= config.group_n * config.group_k <= 512 or config.group_n < config.m0
        is_short = config.group_k * CHUNK > max(problem.k, 4 * CHUNK)
        return problem.m > FEW_ROWS or is_short or not min(problem.m, 2) <= config.m0 < 2 * problem.m

    def shortlist(self, problem: MatMul, device: Capabilities) -> Iterator[Config]:
        has_tensor_cores = device.mma and problem.gemm_shape.lhs_type.bits == 16
        if not _has_dots(device) or has_tensor_cores or problem.m > FEW_ROWS:
            return
        most = most_registers(device)
        tile = self.config(m0=problem.m if problem.m <= 2 else 4, k0=16 if most else 32)
        tile = Config(tile, n0=2) if most and _registers(tile, problem) > most else tile
        groups = ((32, 2), (16, 4), (8, 8)) if most else ((32, 8), (16, 16), (8, 32), (8, 8))
        for group_n, group_k in (*groups, (4, 4)):
            yield from _ways_to_read(Config(tile, group_n=group_n, group_k=group_k), device)

    def estimate(self, config: Config, problem: MatMul, device: Capabilities) -> float:
        threads, (across, down) = config.group_n * config.group_k, self._groups(config, problem)
        stages, chunks = ceil_div(config.m0 * problem.k, threads * CHUNK), ceil_div(problem.k, config.group_k * CHUNK)
        work = chunks * _chunk_work(config, problem, device) + stages * _ROUNDING_WORK + 150 * config.m0
        return kernel_time(
            device,
            groups=across * down,
            threads=threads // 2,
            group_work=threads * work,
            nbytes=problem.nbytes * (1 + 0.5 * (down - 1)) * (1.2 if config.group_n * config.n0 < PANEL_ROWS else 1),
            loads=chunks * CHUNK / config.k0 + stages,
        )

    def add_launches(self, config: Config, call: Call[MatMul], builder: PlanBuilder) -> None:
        (gemm, defines), norm = open_blocks(call, builder, takes_norm=True), open_norm(call, builder)
        threads, (across, down) = config.group_n * config.group_k, self._groups(config, call.problem)
        defines = {**defines, **norm.defines, **_compiled(config, builder.device)}
        items, args = (across * threads, down, 1), norm.args + operand_images(config, gemm, builder)
        gemm.launch(builder, self.sources[0], defines, items, (threads, 1, 1), args, run=config.n0)


class Int8Tiled(SplitFamily):
    sources = ("blocks/block_int8_tiled.cl", ROUND_SOURCE, PACK_SOURCE, REDUCE_SOURCE)
    parameters = {"m0": Parameter(range(1, 17), 4), **GROUP, **_SHARED, "lhs_image": SWITCH, "split_k": SPLIT_K}

    def groups(self, config: Config, problem: MatMul) -> tuple[int, int]:
        return ceil_div(problem.n, config.n0 * config.group_n), ceil_div(problem.m, config.m0 * config.group_m)

    def why_illegal_on_device(self, config: Config, device: Capabilities) -> str | None:
        return why_group_illegal(config.group_m * config.group_n, device)

    def why_illegal_for_problem(self, config: Config, problem: MatMul, device: Capabilities) -> str | None:
        return why_rounding_illegal(problem) or super().why_illegal_for_problem(config, problem, device)

    def why_lhs_image_illegal(self, config: Config, problem: MatMul, device: Capabilities) -> str | None:
        words, tiles = tile_words(config.m0, problem.k, device), ceil_div(problem.m, config.m0)
        return why_image_illegal("lhs", DTYPES["uint32"], words, tiles, device, integers=True)

    def prune(self, config: Config, problem: MatMul | None, device: Capabilities) -> bool:
        if problem is None:
            too_large = _registers(config, None) > 1.25 * (most_registers(device) or 160)
            return too_large or not 32 <= config.group_m * config.group_n <= 256
        return not (
            config.m0 * config.group_m < 2 * problem.m
            and config.n0 * config.group_n < 2 * max(problem.n, PANEL_ROWS)
            and self.split_pays(config, problem, device)
        )

    def shortlist(self, problem: MatMul, device: Capabilities) -> Iterator[Config]:
        """Not on a GPU with tensor cores, whose models are short of launches sooner than of arithmetic."""
        if not _has_dots(device) or device.mma or problem.m <= 4:
            return
        for m0, n0 in ((8, 4), (4, 4), (3, 4), (6, 2), (4, 2), (3, 2)):
            group_m = 2 if problem.m <= 2 * m0 else 4
            for config in _ways_to_read(self.config(m0=m0, n0=n0, group_n=64 // group_m, group_m=group_m), device):
                if _registers(config, problem) <= (most_registers(device) or 128):
                    yield from self.splits(config, problem, device)
        yield self.config(m0=3, n0=2, group_n=8, group_m=2)

    def estimate(self, config: Config, problem: MatMul, device: Capabilities) -> float:
        shape, threads = problem.gemm_shape, config.group_m * config.group_n
        slices, chunks = shape.slices(config.split_k, CHUNK), shape.k_slice(config.split_k, CHUNK) // CHUNK
        time = kernel_time(
            device,
            groups=self.group_count(config, problem) * slices,
            threads=threads // 2,
            group_work=threads * (chunks + 2) * _chunk_work(config, problem, device),
            nbytes=shape.nbytes * 1.25,
            loads=chunks * CHUNK / config.k0,
        )
        return time + shape.reduce_time(slices, device) + pass_time(2 * problem.tensors()["lhs"].nbytes, device)

    def add_launches(self, config: Config, call: Call[MatMul], builder: PlanBuilder) -> None:
        gemm, defines = open_blocks(call, builder, takes_norm=True)
        gemm = with_rows_rounded(gemm, open_norm(call, builder), config.m0, defines, builder)
        parts = gemm.split(builder, config.split_k, CHUNK)
        items = (ceil_div(gemm.shape.n, config.n0), ceil_div(gemm.shape.m, config.m0), parts.layers)
        images = operand_images(config, gemm, builder)
        defines = {**defines, **_compiled(config, builder.device)}
        parts.launch(
            builder, self.sources[0], defines, items, (config.group_n, config.group_m, 1), images, run=config.n0
        )
        gemm.join(builder, parts)


FAMILIES = (Int8Gemv("block_int8_gemv"), Int8Tiled("block_int8_tiled"))
