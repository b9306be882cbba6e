"""What a work-item of `block_gemv` and `block_tiled` costs in registers and instructions, on each kind of GPU."""

from collections.abc import Iterator

from tuner.device.capabilities import Capabilities
from tuner.ops.blocks.formats import FORMATS
from tuner.ops.blocks.packing import CHUNK
from tuner.ops.core.config import Config
from tuner.ops.core.estimates.constants import constants
from tuner.ops.core.estimates.cost import pass_time
from tuner.ops.core.plan_builder import PIXEL
from tuner.ops.core.tensor import round_up
from tuner.ops.matmul.block_family import expansion_work, format_of
from tuner.ops.matmul.problem import MatMul


def sums_in_half(problem: MatMul, device: Capabilities) -> bool:
    return problem.gemm_shape.half_sums and device.fp16


def _registers(config: Config, problem: MatMul | None, device: Capabilities) -> int:
    """A work-item's, about as Mesa's compilers use them. Without a problem, for the simplest format."""
    form = format_of(problem) if problem else FORMATS["q4_0"]
    column = 6 if form.bits in (5, 6) or form.bits < form.level_bits else 3 + (form.zero != "middle")
    rows = config.m0 * (2 if config.lhs_image else 4)
    waiting = 4 * min(config.m0, config.n0) + ((config.k0 or CHUNK) // 4 - 1) * (config.m0 + config.n0)
    short_sums = config.get("half_products") or config.m0 == 2  # which wait beside the long ones to be scaled
    tile, reduces = config.m0 * config.n0 * (2 if short_sums else 1) + waiting, "group_k" in config
    if problem and sums_in_half(problem, device) and not reduces:
        tile //= 2
    return int(tile + rows + config.n0 * column + (25 if reduces else 19))


def most_registers(device: Capabilities) -> int | None:
    """None where a work-item has all that these kernels need."""
    most: int = constants(device)["blocks"].registers
    return most if most < 128 else None


def step_work(config: Config, problem: MatMul, device: Capabilities, work_items: int = 1) -> float:
    """A work-item's instructions for one step of K, where so many `work_items` split the expansion among them."""
    c, most = constants(device)["blocks"], most_registers(device)
    expansion = expansion_work(problem) + (config.m0 > 2) + (1 if config.unpack_bytes else c.mask_work)
    work = config.n0 * (config.m0 + expansion / work_items) + 1.5 * config.m0 + {4: 4, 8: 1}.get(config.k0, 0)
    work *= 0.75 if config.get("half_products") else 1.05 if config.get("subgroup_lhs") else 1
    spills = 1 + max(0, config.m0 * (config.n0 + 8) - 128) / 64
    images = (c.lhs_image if config.lhs_image else 1) * (c.rhs_image if config.rhs_image else 1)
    if most and (needed := _registers(config, problem, device)) > most:
        spills *= 2 * needed / most
    return float(work * spills * images * (1 if device.kind == "gpu" else device.vector_width))


def ways_to_read(config: Config, problem: MatMul, device: Capabilities) -> Iterator[Config]:
    """For a GPU with few registers: from buffers, and through the images that pay there; none that is far too large."""
    c = constants(device)["blocks"]
    lhs_pays, rhs_pays = c.lhs_image < 1, c.rhs_image < 1
    for lhs_image, rhs_image in dict.fromkeys(((lhs_pays, rhs_pays), (lhs_pays, False), (False, False))):
        way = Config(config, lhs_image=lhs_image, rhs_image=rhs_image, unpack_bytes=c.mask_work > 1)
        if _registers(way, problem, device) <= 1.35 * c.registers:
            yield way


def saves_registers_in_vain(config: Config, device: Capabilities) -> bool:
    """The narrowest tile and the shortest turn cost instructions, and pay only where they let a kernel fit."""
    most = most_registers(device)
    return (config.n0 == 2 or config.k0 == 4) and (not most or _registers(config, None, device) > 1.5 * most)


def image_copy_time(config: Config, problem: MatMul, device: Capabilities) -> float:
    """Where an image may be a default, it must pay for the copy of rows that it cannot lie over."""
    pixels, alignment = round_up(problem.k, CHUNK) // PIXEL, device.image_pitch_alignment
    copied = config.lhs_image and most_registers(device) and (not alignment or pixels % alignment)
    return pass_time(2 * problem.tensors()["lhs"].nbytes, device) if copied else 0.0
