"""What comes before a product with block-quantized weights: the RMS norm of its rows, and their rounding to 8 bits.

A call has the norm where it has the tensor `norm`, which holds its K weights. Its epsilon is the value of that name.
"""

from dataclasses import dataclass, replace

from tuner.ops.blocks.packing import CHUNK
from tuner.ops.blocks.rounding import rounded_tiles
from tuner.ops.core.dtypes import type_defines
from tuner.ops.core.epilogue import PLAIN
from tuner.ops.core.family import default_config
from tuner.ops.core.plan_builder import PlanBuilder
from tuner.ops.core.problem import Call
from tuner.ops.core.tensor import MAX_ALIGN, TensorInfo, ceil_div
from tuner.ops.gemm.operands import Gemm
from tuner.ops.matmul.problem import MatMul
from tuner.ops.normalize.problem import normalize_call
from tuner.ops.views.vector_family import largest_group
from tuner.plan.plan import Argument, Launch, Memory, Value, offsets, sizes, strides
from tuner.plan.sizes import at_example, is_multiple
from tuner.plan.sources import Defines, bundled_program

ROUND_SOURCE = "blocks/block_round.cl"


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


def with_rows_rounded(gemm: Gemm, norm: Norm, tile_rows: int, defines: Defines, builder: PlanBuilder) -> Gemm:
    """The product whose lhs is the tiles that a launch of their own has rounded. `defines` describe the weights."""
    lhs, (m, k), device = gemm.lhs, (gemm.shape.m, gemm.shape.k), builder.device
    tiles = rounded_tiles(builder, ceil_div(m, tile_rows), tile_rows, k)
    threads = 1 if device.kind == "cpu" else largest_group(device, 32)
    unused = {**PLAIN.defines, "LANES": 2, "OUT_ALIGN": MAX_ALIGN}  # by the headers that it shares with the products
    options = {**type_defines(lhs.element, device), **unused, **defines, **norm.defines}
    args: tuple[Argument, ...] = (
        Memory(lhs.buffer),
        *offsets(lhs=lhs.offset),
        *strides(lhs_row=lhs.strides[1]),
        Memory(tiles.buffer),
        *strides(tile=tiles.strides[1]),
        *sizes(m=m, k=k),
        *norm.args,
    )
    program = bundled_program(ROUND_SOURCE, {**options, "M0": tile_rows, "THREADS": threads})
    builder.add(Launch(program, "block_round", (tiles.shape[1] * tile_rows * threads,), (threads,), args))
    return replace(gemm, lhs=tiles)
