"""`gemv`: few rows or few columns at the speed of memory. The work-items of a group share the reduction."""

import math
from collections.abc import Iterator
from dataclasses import replace

from tuner.device.capabilities import Capabilities
from tuner.ops.core.config import SWITCH, VECTOR_WIDTHS, Config, Parameter, powers_of_two
from tuner.ops.core.estimates.constants import constants
from tuner.ops.core.estimates.cost import Loop, loop_time, resident_groups
from tuner.ops.core.estimates.registers import ROOMY, kept_floats
from tuner.ops.core.family import Adaptation, Family
from tuner.ops.core.plan_builder import PlanBuilder
from tuner.ops.core.problem import Call
from tuner.ops.core.tensor import MAX_ALIGN, ceil_div
from tuner.ops.core.traversal import farthest
from tuner.ops.gemm.buffer_image import (
    Side,
    image_factor,
    operand_image,
    prefers_buffer_images,
    why_operand_image_illegal,
)
from tuner.ops.gemm.integers import OPERANDS_SOURCE, QUAD, for_register_tile
from tuner.ops.gemm.operands import REDUCE_SOURCE, SPLIT_K, GemmShape, unsplit
from tuner.ops.gemm.register_tile import tile_defines, why_group_illegal, why_local_memory_illegal, within_registers
from tuner.ops.matmul.problem import MatMul
from tuner.plan.dtypes import DType
from tuner.plan.plan import Memory
from tuner.plan.sizes import common_divisor, example, most, same

_THIN = 32
_CACHE_LINE = 128
_SUBGROUP = 64
"""Work-items that make whole sub-groups on most GPUs."""
_MOST_REGISTERS = 72
"""Memory is hidden by many waves, and larger tiles leave few."""
_SHORT_TILES = {True: ((4, 8), (4, 4), (2, 4), (1, 4)), False: ((8, 4), (4, 4), (4, 2), (2, 2), (1, 2))}
"""With `short_offsets`, by whether the large operand lies along K: the wide side and `k0`, the best first."""
_SHORT_8_BIT_TILES = {True: ((4, 16), (2, 16), (1, 16)), False: ((8, 4), (4, 4), (2, 4), (1, 4))}
_SIDES: tuple[Side, ...] = ("lhs", "rhs")


def _wide_m(shape: GemmShape) -> bool:
    return example(shape.m) > example(shape.n)


def _k_first(shape: GemmShape) -> bool:
    """The large operand lies along K."""
    return not shape.adj_lhs if _wide_m(shape) else shape.adj_rhs


def _large_type(shape: GemmShape) -> DType:
    return shape.lhs_type if _wide_m(shape) else shape.rhs_type


def _loads(dtype: DType, width: int, depth: int, *, along_k: bool) -> int:
    """How many vector loads fetch a work-item's tile of one operand."""
    rows, length = (width, depth) if along_k else (depth, width)
    return rows * ceil_div(dtype.nbytes(length), MAX_ALIGN)


def _local_bytes(config: Config) -> int:
    """The work-items' sums, which the group adds in local memory."""
    return int(4 * config.m0 * config.n0 * config.group_k * config.group_wide)


def _grid(config: Config, shape: GemmShape) -> tuple[int, int]:
    """Work-groups along the wide side and the thin one."""
    down, across = ceil_div(shape.m, config.m0), ceil_div(shape.n, config.n0)
    wide, thin = (down, across) if _wide_m(shape) else (across, down)
    return ceil_div(wide, config.group_wide), thin


def _as_read(shape: GemmShape) -> GemmShape:
    """To `short_offsets`, a single dense column lies along K."""
    return replace(shape, adj_rhs=True) if same(shape.n, 1) and _wide_m(shape) else shape


def _run(config: Config, shape: GemmShape, side: Side) -> int:
    """How many of a tile's rows or columns one load takes, so that none crosses the operand's edge."""
    if side == "lhs":
        return common_divisor(config.m0, shape.m) if shape.adj_lhs else 1
    return 1 if shape.adj_rhs else common_divisor(config.n0, shape.n)


def _registers(config: Config, shape: GemmShape) -> int:
    """About how many `short_offsets` needs: sums, offsets and operands, of which half serve where those lie across."""
    eight_bit = shape.lhs_type.is_integer
    total = config.m0 * config.n0 + (config.m0 + config.n0 + 4) * eight_bit + 14
    total += 6 * (shape.lhs_type.kind == "unsigned")  # its zero points are taken out at the end
    total += 6 * (shape.batch > 1 and shape.lhs_type.bits == 32)  # where its matrices lie; narrow operands leave room
    for side, count, across in zip(_SIDES, (config.m0, config.n0), (shape.adj_lhs, not shape.adj_rhs), strict=True):
        loads = count // _run(config, shape, side)
        total += loads + count * config.k0 // (2 if across and loads == 1 else QUAD if eight_bit and not across else 1)
    return int(total)


def _why_no_image(config: Config, shape: GemmShape, side: Side, device: Capabilities) -> str | None:
    if not shape.lhs_type.is_float:
        return "buffer_image needs floats"
    along_k = not shape.adj_lhs if side == "lhs" else shape.adj_rhs
    run = common_divisor(config.k0, shape.k) if along_k else _run(config, shape, side)
    elements = shape.batch * shape.k * (shape.m if side == "lhs" else shape.n)
    return why_operand_image_illegal(side, shape.lhs_type, run, elements, device)


class Gemv(Family[MatMul]):
    sources = ("gemm/matmul_gemv.cl", REDUCE_SOURCE, OPERANDS_SOURCE)
    parameters = {
        "m0": Parameter(VECTOR_WIDTHS, 1),
        "n0": Parameter(VECTOR_WIDTHS, 1),
        "k0": Parameter(VECTOR_WIDTHS, 4),
        "group_k": Parameter(powers_of_two(1, 1024), 32),
        "group_wide": Parameter(powers_of_two(1, 1024), 2),
        "short_offsets": SWITCH,
        "buffer_image": SWITCH,
        "subgroups": SWITCH,
        "split_k": SPLIT_K,
    }

    def why_illegal_on_device(self, config: Config, device: Capabilities) -> str | None:
        threads = config.group_k * config.group_wide
        if config.subgroups and not device.subgroups:
            return "the device has no sub-groups"
        if (config.subgroups or config.buffer_image) and not config.short_offsets:
            return "subgroups and buffer_image need short_offsets"
        return why_group_illegal(threads, device) or why_local_memory_illegal(_local_bytes(config), device)

    def why_illegal_for_problem(self, config: Config, problem: MatMul, device: Capabilities) -> str | None:
        if config.buffer_image:
            reasons = [_why_no_image(config, _as_read(problem.gemm_shape), side, device) for side in _SIDES]
            if all(reasons):
                return reasons[0]
        return problem.gemm_shape.why_split_illegal(config.split_k, config.k0, device)

    def prune(self, config: Config, problem: MatMul | None, device: Capabilities) -> bool:
        if problem is None:
            return bool(
                (config.short_offsets and device.inline_ptx)
                or (config.buffer_image and not constants(device)["hardware"].fast_images)
                or (config.group_wide >= _SUBGROUP and not config.subgroups)
            )
        shape, threads = problem.gemm_shape, config.group_k * config.group_wide
        if min(shape.m, shape.n) > _THIN or not 64 <= threads <= 512:
            return True
        wide, thin = _grid(config, shape)
        return not (
            config.m0 < 2 * shape.m
            and config.n0 < 2 * shape.n
            and config.m0 * config.n0 <= 32
            and (config.k0 <= 8 if shape.lhs_type.is_float else config.k0 >= QUAD)
            and (config.group_k if _k_first(shape) else config.group_wide) >= 8
            and config.group_k * config.k0 * config.split_k <= 2 * shape.k
            and shape.split_pays(config.split_k, config.k0, wide * thin * shape.batch, device)
        )

    def shortlist(self, problem: MatMul, device: Capabilities) -> Iterator[Config]:
        shape = problem.gemm_shape
        thin_size = min(shape.m, shape.n)
        if device.kind == "cpu" or thin_size > _THIN:
            return
        thin_side, wide_side = ("n0", "m0") if _wide_m(shape) else ("m0", "n0")
        thin, chunk = {thin_side: min(4, 1 << (thin_size - 1).bit_length())}, 128 // _large_type(shape).bits
        if kept_floats(device) < ROOMY:
            yield from self._with_short_offsets(thin, wide_side, problem, device)
        elif _k_first(shape):
            for rows, group_k in ((2, 128), (4, 32), (2, 8)):
                config = self.config(thin | {wide_side: rows}, k0=chunk, group_k=group_k, group_wide=128 // group_k)
                yield within_registers(config, shape, device)
        else:
            for run, group_k in ((min(8, chunk), 32), (1, 64)):
                config = self.config(thin | {wide_side: run}, k0=8, group_k=group_k, group_wide=8)
                yield from self._splits(within_registers(config, shape, device), problem, device)

    def _with_short_offsets(
        self, thin: dict[str, int], wide_side: str, problem: MatMul, device: Capabilities
    ) -> Iterator[Config]:
        shape = _as_read(problem.gemm_shape)
        room = min(_MOST_REGISTERS, constants(device)["hardware"].most_registers)
        k_first = _k_first(shape)
        sides = (_SHORT_TILES if shape.lhs_type.is_float else _SHORT_8_BIT_TILES)[k_first]
        tiles = [self.config(thin | {wide_side: wide}, k0=k0, short_offsets=True) for wide, k0 in sides]
        tile = next((tile for tile in tiles if _registers(tile, shape) <= room), tiles[-1])
        for group_k, group_wide in ((_SUBGROUP, 2), (8, 16)) if k_first else ((32, 8), (8, 16)):
            subgroups = device.subgroups and group_k == _SUBGROUP
            for image in (True, False) if prefers_buffer_images(device) else (False,):
                config = Config(tile, group_k=group_k, group_wide=group_wide, buffer_image=image, subgroups=subgroups)
                yield from (config,) if k_first else self._splits(config, problem, device)

    def _splits(self, config: Config, problem: MatMul, device: Capabilities) -> Iterator[Config]:
        """With K whole, and split so that each compute unit gets a few work-groups, where K is long enough."""
        shape = problem.gemm_shape
        wanted = 4 * device.compute_units // (math.prod(_grid(config, shape)) * shape.batch)
        split = min(wanted, shape.k // (2 * config.group_k * config.k0), 64)
        yield from (Config(config, split_k=slices) for slices in {1, max(split, 1)})

    def adapt(self, config: Config, problem: MatMul, device: Capabilities) -> Adaptation:
        return Adaptation(unsplit(config), self._splits(config, problem, device))

    def estimate(self, config: Config, problem: MatMul, device: Capabilities) -> float:
        c, shape, threads = constants(device)["gemv"], problem.gemm_shape, config.group_k * config.group_wide
        sums, slices = config.m0 * config.n0, shape.slices(config.split_k, config.k0)
        loads = _loads(shape.lhs_type, config.m0, config.k0, along_k=not shape.adj_lhs)
        loads += _loads(shape.rhs_type, config.n0, config.k0, along_k=shape.adj_rhs)
        # Of the large operand: a work-item's bytes in a round, and those that a group reads side by side.
        large, width = _large_type(shape), config.m0 if _wide_m(shape) else config.n0
        nbytes = large.nbytes(width * config.k0)
        contiguous = large.nbytes(config.group_k * config.k0 if _k_first(shape) else config.group_wide * width)
        work = c.product_work * sums * config.k0 + c.load_work * loads
        registers = sums + config.k0 * (config.m0 + config.n0) + 24
        loop = Loop(
            threads,
            resident_groups(device, threads, registers, _local_bytes(config)),
            rounds=ceil_div(shape.k_slice(config.split_k, config.k0), config.group_k * config.k0),
            work=work + nbytes * (c.byte_work + c.line_work / min(contiguous, _CACHE_LINE)),
            latency=c.round_latency + c.load_latency * loads,
            end_work=c.sum_work * sums + c.end_work,
            end_latency=c.end_latency + c.level_latency * math.log2(config.group_k) + c.sum_latency * sums,
            idle=c.idle,
        )
        groups = math.prod(_grid(config, shape)) * shape.batch * slices
        splitting = shape.reduce_time(slices, device) + c.split_us * (slices > 1)
        return float(
            loop_time(device, loop, groups, shape.nbytes) * image_factor(config.buffer_image, device) + splitting
        )

    def add_launches(self, config: Config, call: Call[MatMul], builder: PlanBuilder) -> None:
        gemm = call.problem.open_gemm(call, builder)
        if config.short_offsets and (read := _as_read(gemm.shape)).adj_rhs != gemm.shape.adj_rhs:
            column = gemm.rhs.transposed()
            gemm = replace(gemm, shape=read, rhs=builder.input(column, column.shape))
        gemm = for_register_tile(gemm, builder)
        parts = gemm.split(builder, config.split_k, config.k0)
        shape, threads = gemm.shape, config.group_k * config.group_wide
        wide, thin = _grid(config, shape)
        defines = {
            **tile_defines(config, shape.lhs_type, builder.device),
            "GROUP_K": config.group_k,
            "GROUP_WIDE": config.group_wide,
            "WIDE_M": _wide_m(shape),
        }
        images: tuple[Memory, ...] = ()
        if config.short_offsets:
            far = max(farthest(parts.lhs), farthest(parts.rhs))
            defines |= {
                "SHORT_OFFSETS": True,
                "OFFSET": "uint" if far < 2**32 else "ulong",
                "LAYERED": most(parts.layers) > 1,
            }
            defines |= {f"{side.upper()}_RUN": _run(config, shape, side) for side in _SIDES}
        for side, define in zip(_SIDES, ("LHS_IMAGE", "RHS_BUFFER_IMAGE"), strict=True):
            wanted = config.buffer_image and not _why_no_image(config, shape, side, builder.device)
            if wanted and (image := operand_image(getattr(parts, side), parts.out, builder)):
                defines[define], images = True, images + image
        if config.subgroups:
            defines |= {"SUBGROUPS": True, **builder.device.subgroup_options}
        items = (wide * threads, thin, parts.layers)
        parts.launch(builder, self.sources[0], defines, items, (threads, 1, 1), images, run=config.n0)
        gemm.join(builder, parts)


FAMILIES = (Gemv("gemv"),)
