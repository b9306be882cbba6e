"""GatherBlockQuantized: rows of a table that stays quantized."""

import numpy as np

from tuner.frontends.onnx.readers.quantized import block_rows
from tuner.frontends.onnx.reading import RUNTIME, OnnxNode, reads
from tuner.graph.builder import Builder
from tuner.graph.nodes.indexing import BlockGather
from tuner.graph.nodes.node import require
from tuner.graph.nodes.views import Span
from tuner.graph.tensor import Array, Tensor, constant, digest
from tuner.ops.core.tensor import ceil_div, round_up

_NIBBLE_OFFSETS = {"int4": 8, "uint4": 0}
"""What makes them unsigned."""


def _as_bytes(x: Tensor, length: int) -> Tensor:
    """As MatMulNBits has them, in rows of so many bytes."""
    if x.dtype == "uint8" and x.shape[1] == length:
        return x

    def packed() -> Array:
        if x.dtype == "uint8":
            return np.pad(x.value, ((0, 0), (0, length - x.shape[1])))
        levels = (x.value.astype(np.int8) + _NIBBLE_OFFSETS[x.dtype]).view(np.uint8)
        levels = np.pad(levels, ((0, 0), (0, 2 * length - x.shape[1])))
        return levels[:, ::2] | levels[:, 1::2] << 4

    return Tensor(digest(x, "bytes", length), (x.shape[0], length), "uint8", packed)


@reads(RUNTIME + "GatherBlockQuantized")
def _block_gather(node: OnnxNode, graph: Builder) -> Tensor:
    """An index out of range fails the run, as it does for Gather."""
    data, indices, scales, zeros = map(node.__getitem__, range(4))
    bits, block_size = node.get("bits", 4), node.get("block_size", 128)
    require(all(tensor.is_constant for tensor in (data, scales, zeros)), "its table must be constant")
    require(
        data.dtype == "uint8" or (data.dtype in _NIBBLE_OFFSETS and bits == 4),
        f"a table of {data.dtype} with {bits} bits is not supported",
    )
    is_usual = data.rank == 2 and node.get("gather_axis", 0) in (0, -2) and node.get("quantize_axis", 1) in (1, -1)
    require(is_usual and data.size, "only whole rows of a matrix with blocks along its rows can be picked")
    require(not zeros or (zeros.dtype, zeros.rank) == (data.dtype, 2), "the zero points are not like the table")
    rows, width = data.shape[0], data.shape[1] * (8 // bits if data.dtype == "uint8" else 1)
    blocks, padded = ceil_div(width, block_size), round_up(width, block_size)
    require(scales.size == rows * blocks, f"the scales of shape {scales.shape} do not fit the table")
    if data.dtype != "uint8" and zeros:
        zeros = _as_bytes(zeros, ceil_div(blocks, 2))
    elif data.dtype == "uint4":
        zeros = graph.expand(constant(0, "uint8"), (rows, ceil_div(blocks, 2)))
    table, form = block_rows(graph, _as_bytes(data, padded * bits // 8), scales, zeros, padded, bits, block_size)
    picked = graph.add(BlockGather((table, indices), 0, weights=form.name, width=padded, dtype=scales.dtype))
    return graph.slice(picked, indices.rank, Span(0, width))
