"""The host's side of `block_layout.h` and `block_pack.cl`: the one layout in which every family reads the weights."""

from tuner.ops.blocks.formats import BlockFormat
from tuner.ops.core.plan_builder import PlanBuilder
from tuner.ops.core.tensor import TensorInfo, ceil_div, round_up
from tuner.plan.plan import Argument, Launch, Memory, divisors, offsets, sizes, strides
from tuner.plan.sources import Defines, bundled_program

PACK_SOURCE = "blocks/block_pack.cl"
PANEL_ROWS = 32
CHUNK = 32
PACKED = "uint32"
"""The dtype of weights that are packed. As a file has them, they are uint8."""


def _group(form: BlockFormat) -> int:
    return max(CHUNK, form.block_size)


def layout_defines(form: BlockFormat) -> Defines:
    kinds = {"SCALE": f"SCALE_{form.scale.upper()}", "ZERO": f"ZERO_{form.zero.upper()}"}
    return {"BITS": form.level_bits, "KEPT": form.bits, "BLOCK": form.scale_steps, "GROUP": _group(form), **kinds}


def packed_info(form: BlockFormat, n: int, k: int) -> TensorInfo:
    """[1, panel, word]. A group is as large as in the file, but that 6-bit scales and minimums take a byte each."""
    group_bytes = form.row_bytes(_group(form)) + 4 * (form.scale == "uchar" or form.bits == 3)
    return TensorInfo((1, ceil_div(n, PANEL_ROWS), ceil_div(k, _group(form)) * group_bytes * PANEL_ROWS // 4), PACKED)


def add_packing(builder: PlanBuilder, form: BlockFormat, rows: TensorInfo, packed: TensorInfo, k: int) -> None:
    """From `rows`, which are [1, N, bytes] in any view."""
    rows, chunks = builder.input(rows, rows.shape), round_up(k, _group(form)) // CHUNK
    loader: Defines = {
        "FORMAT": f"FORMAT_{form.loader.upper()}",
        "FILE_BLOCK": form.block_size,
        "FILE_BYTES": form.row_bytes(1),
    }
    program = bundled_program(PACK_SOURCE, {"STORED": "uint", "INTEGER": True, **layout_defines(form), **loader})
    args: tuple[Argument, ...] = (
        Memory(rows.buffer),
        *offsets(rows=rows.offset),
        *strides(rows=rows.strides[1]),
        Memory(packed.buffer),
        *strides(panel=packed.strides[1]),
        *sizes(n=rows.shape[1], blocks=ceil_div(k, form.block_size)),
        *divisors(chunks=chunks),
    )
    items = packed.shape[1] * chunks * PANEL_ROWS
    builder.add(Launch(program, "block_pack", (items,), None, args), constant=packed.constant)


def open_weights(builder: PlanBuilder, form: BlockFormat, weights: TensorInfo, n: int, k: int) -> TensorInfo:
    """Packed: as they are, or by a launch that for constant weights is preparation."""
    if weights.dtype == PACKED:
        return weights
    packed = builder.scratch(packed_info(form, n, k).shape, PACKED, constant=weights.constant)
    add_packing(builder, form, weights, packed, k)
    return packed
