"""The host's side of `register_tile.h`, which the direct families of matmul and convolution share."""

from tuner.device.capabilities import Capabilities
from tuner.ops.core.config import Config, Parameter, powers_of_two
from tuner.ops.core.estimates.constants import constants
from tuner.ops.core.estimates.cost import kernel_time
from tuner.ops.core.tensor import ceil_div
from tuner.ops.gemm.integers import QUAD, dot_cost, dot_defines, in_words
from tuner.ops.gemm.operands import GemmShape
from tuner.plan.dtypes import DType
from tuner.plan.sources import Defines

GROUP = {"group_n": Parameter(powers_of_two(1, 1024), 8), "group_m": Parameter(powers_of_two(1, 1024), 8)}
"""Work-items across and down a work-group."""
IMAGE_WIDTHS = (4, 8, 16)


def tile_defines(config: Config, dtype: DType, device: Capabilities) -> Defines:
    tile = {"M0": config.m0, "N0": config.n0, "K0": config.k0}
    return {**tile, **dot_defines(device)} if dtype.is_integer else tile


def why_group_illegal(threads: int, device: Capabilities) -> str | None:
    if threads > device.max_group_size:
        return f"the device's work-groups hold at most {device.max_group_size} work-items"
    return None


def why_local_memory_illegal(nbytes: int, device: Capabilities) -> str | None:
    if nbytes > device.local_memory:
        return f"the tiles exceed the device's {device.local_memory // 1024} KB of local memory"
    return None


def prefers_register_tiles(device: Capabilities) -> bool:
    """Elsewhere a work-group does better to share its operands through local memory."""
    return device.kind == "gpu" and bool(constants(device)["hardware"].fast_images or not device.fast_local_memory)


def thin_tile_suits(extent: int, device: Capabilities) -> bool:
    """One line of so many. It spends most instructions on loads, where `reshaped` has small tiles that do not."""
    return extent < 8 or not prefers_register_tiles(device)


def tile_suits(config: Config, shape: GemmShape, device: Capabilities) -> bool:
    """Neither the tile nor the work-group is more than twice the problem, and a GPU's group fills a warp."""
    threads = config.group_m * config.group_n
    return bool(
        config.m0 < 2 * shape.m
        and config.n0 < 2 * shape.n
        and config.k0 <= (shape.channels or shape.k)
        and config.m0 * config.n0 <= 64
        and (device.kind == "cpu" or 32 <= threads <= 256)
        and (threads <= 32 or (config.group_m * config.m0 < 2 * shape.m and config.group_n * config.n0 < 2 * shape.n))
    )


def _registers(config: Config, shape: GemmShape) -> int:
    """About how many a work-item needs: sums, operands, their addresses, and where its windows lie."""
    m0, n0, depth = config.m0, config.n0, ceil_div(config.k0, QUAD if shape.lhs_type.is_integer else 1)
    bytewise = m0 * (shape.adj_lhs and shape.m % QUAD > 0) + n0 * (not shape.adj_rhs and shape.n % QUAD > 0)
    gathered = bytewise * (config.k0 - depth)
    cursors = (1 if shape.adj_lhs else m0) + (n0 if shape.adj_rhs else 1)
    return int(m0 * n0 + (m0 + n0) * depth + gathered // 2 + 2 * cursors + 4 * m0 * bool(shape.channels) + 22)


def within_registers(config: Config, shape: GemmShape, device: Capabilities) -> Config:
    """With its tile halved until that fits. The side along which the larger operand is loaded stays longest."""
    while _registers(config, shape) > constants(device)["hardware"].most_registers:
        side, along_k = ("m0", not shape.adj_lhs) if config.m0 >= config.n0 else ("n0", shape.adj_rhs)
        name = side if config.k0 <= 2 or (along_k and config[side] != 1) else "k0"
        config = Config(config, **{name: int(config[name]) // 2})
    return config


def tile_time(config: Config, shape: GemmShape, device: Capabilities) -> float:
    m0, n0, k0, product = config.m0, config.n0, config.k0, 1
    if shape.lhs_type.is_integer:  # its steps are dot products, and gathering their bytes costs about as much again
        gathers = shape.adj_lhs or not (shape.adj_rhs or shape.constant_rhs)
        product = dot_cost(device) * QUAD // min(k0, QUAD) + 2 * gathers
        shape, k0 = in_words(shape, QUAD), ceil_div(k0, QUAD)
    lhs_run, rhs_run = (1 if ragged and device.kind == "gpu" else 4 for ragged in shape.ragged_rows)
    loads = (k0 * ceil_div(m0, lhs_run) if shape.adj_lhs else m0 * ceil_div(k0, lhs_run)) + (
        n0 * ceil_div(k0, rhs_run) * 3 if shape.adj_rhs else k0 * ceil_div(n0, rhs_run)
    )
    load_work = constants(device)["register_tile"].load_work
    slowdown = 0.2 + product + load_work * loads / (m0 * n0 * k0) + max(0, m0 * n0 + (m0 + n0) * k0 - 128) / 64
    if device.kind == "cpu":
        slowdown *= device.vector_width / min(n0, 4)
    tile_m, tile_n = m0 * config.group_m, n0 * config.group_n
    return kernel_time(
        device,
        groups=shape.tiles(tile_m, tile_n),
        threads=max(1, config.group_m * config.group_n // 2),
        group_work=min(tile_m, max(shape.m, m0)) * tile_n * (shape.k + 40) * slowdown,
        nbytes=shape.nbytes * 1.5,
        loads=shape.k / k0,
    )
