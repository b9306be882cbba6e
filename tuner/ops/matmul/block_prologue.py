"""What comes before a product with block-quantized weights: its rows' RMS norm, and their rounding to 8 or 16 bits.

A call has the norm where it has the tensor `norm`, which holds its K weights. Its epsilon is the value of that name.
"""

from dataclasses import dataclass, replace

from tuner.device.capabilities import Capabilities
from tuner.ops.blocks.packing import CHUNK
from tuner.ops.blocks.rounding import rounded_tiles
from tuner.ops.core.dtypes import type_defines
from tuner.ops.core.epilogue import PLAIN
from tuner.ops.core.family import default_config
from tuner.ops.core.plan_builder import PlanBuilder
from tuner.ops.core.problem import Call
from tuner.ops.core.tensor import MAX_ALIGN, TensorInfo, ceil_div, round_up
from tuner.ops.gemm.operands import Gemm
from tuner.ops.matmul.problem import MatMul
from tuner.ops.normalize.problem import normalize_call
from tuner.ops.views.vector_family import largest_group
from tuner.plan.plan import Argument, Launch, Memory, Value, offsets, sizes, strides
from tuner.plan.sizes import at_example, is_multiple
from tuner.plan.sources import Defines, bundled_program, kernel_name

ROUND_SOURCE, ROWS_SOURCE = "blocks/block_round.cl", "nvidia/block_rows.cl"
STAGE_STEPS = 64
"""Along K, in a stage of the tensor cores' pipeline. Narrowed rows are padded to whole stages."""


def in_chunks(rows: TensorInfo, builder: PlanBuilder) -> TensorInfo:
    """With aligned rows of whole chunks: itself, or a copy that has zeros after each."""
    return rows if rows.align >= MAX_ALIGN and is_multiple(rows.shape[-1], CHUNK) else builder.aligned(rows, CHUNK)


@dataclass(frozen=True)
class Norm:
    """What `block_norm.h` takes."""

    weights: TensorInfo | None

    @property
    def defines(self) -> Defines:
        return {"NORM": self.weights is not None}

    @property
    def args(self) -> tuple[Argument, ...]:
        if not self.weights:
            return ()
        return Memory(self.weights.buffer), *offsets(norm=self.weights.offset), Value("float32", "epsilon")


def open_norm(call: Call[MatMul], builder: PlanBuilder) -> Norm:
    if "norm" not in call.tensors:
        return Norm(None)
    return Norm(in_chunks(builder.input(call["norm"], (1, 1, call.problem.k)), builder))


def normalized(call: Call[MatMul], builder: PlanBuilder) -> Call[MatMul]:
    """For a kernel that has no prologue: the call on rows that the norm's own kernel has made."""
    if "norm" not in call.tensors:
        return call
    lhs = call["lhs"]
    rows, weights = builder.scratch(lhs.shape, lhs.dtype), builder.input(call["norm"], (call.problem.k,))
    norm = normalize_call(lhs, rows, (len(lhs.shape) - 1,), rms=True, scale=weights)
    config = default_config(at_example(norm.problem), builder.device)
    norm.problem.families()[config.family].add_launches(config, norm, builder)
    return replace(call, tensors={role: view for role, view in call.tensors.items() if role != "norm"} | {"lhs": rows})


def _row_launch(
    source: str,
    gemm: Gemm,
    norm: Norm,
    tiles: TensorInfo,
    rows: int,
    defines: Defines,
    device: Capabilities,
    *more: Argument,
) -> Launch:
    """With a work-group for each of the `rows` of each tile."""
    lhs, threads = gemm.lhs, int(defines["THREADS"])
    unused = {**PLAIN.defines, "LANES": 2, "OUT_ALIGN": MAX_ALIGN}  # by the headers that it shares with the products
    args: tuple[Argument, ...] = (
        Memory(lhs.buffer),
        *offsets(lhs=lhs.offset),
        *strides(lhs_row=lhs.strides[1]),
        Memory(tiles.buffer),
        *strides(tile=tiles.strides[1]),
        *more,
        *sizes(m=gemm.shape.m, k=gemm.shape.k),
        *norm.args,
    )
    program = bundled_program(source, {**type_defines(lhs.element, device), **unused, **defines, **norm.defines})
    return Launch(program, kernel_name(source), (tiles.shape[1] * rows * threads,), (threads,), args)


def with_rows_rounded(gemm: Gemm, norm: Norm, tile_rows: int, defines: Defines, builder: PlanBuilder) -> Gemm:
    """The product whose lhs is the tiles that a launch of their own has rounded. `defines` describe the weights."""
    tiles, device = rounded_tiles(builder, ceil_div(gemm.shape.m, tile_rows), tile_rows, gemm.shape.k), builder.device
    options = {"M0": tile_rows, "THREADS": 1 if device.kind == "cpu" else largest_group(device, 32)}
    builder.add(_row_launch(ROUND_SOURCE, gemm, norm, tiles, tile_rows, {**defines, **options}, device))
    return replace(gemm, lhs=tiles)


def with_rows_narrowed(
    gemm: Gemm, norm: Norm, tile_rows: int, defines: Defines, builder: PlanBuilder
) -> tuple[Gemm, tuple[Memory, ...]]:
    """The product whose lhs is as `block_rows.cl` makes it, whose TILE_M is `tile_rows`; and its factors."""
    lhs, (m, k) = gemm.lhs, (gemm.shape.m, gemm.shape.k)
    if not (is_scaled := lhs.element.bits > 16 or norm.weights is not None) and not tile_rows:
        return gemm, ()
    lines, steps = tile_rows or 1, round_up(k, STAGE_STEPS)
    tiles = builder.scratch((1, ceil_div(m, lines), lines * steps), "uint16")
    factors = Memory(builder.scratch((tiles.shape[1] * lines,), "float32").buffer) if is_scaled else None
    threads = largest_group(builder.device, 256 if k > 2048 else 128)
    options = {"TILE_M": tile_rows, "SCALED": is_scaled, "THREADS": threads}
    builder.add(_row_launch(ROWS_SOURCE, gemm, norm, tiles, lines, {**defines, **options}, builder.device, factors))
    return replace(gemm, lhs=tiles), (factors,) if factors else ()
