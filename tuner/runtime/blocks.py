"""Block-quantized weights as callers hold them, and the matmul that takes them."""

import copy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from pyopencl.array import Array

from tuner.device.executor import Executable, Executor
from tuner.errors import InputError
from tuner.ops.blocks.formats import FORMATS, format_name
from tuner.ops.blocks.nbits import nbits_rows
from tuner.ops.blocks.packing import add_packing, packed_info
from tuner.ops.core.dtypes import FLOATS, dtype_name
from tuner.ops.core.fields import whole_number
from tuner.ops.core.plan_builder import PlanBuilder
from tuner.ops.core.tensor import MAX_ELEMENTS, TensorInfo
from tuner.runtime.engine import Engine
from tuner.runtime.operands import Constant, describe
from tuner.runtime.operator import Tensors
from tuner.runtime.products import MatMulOperator


class BlockQuantized:
    """A matrix of [N, K] weights in blocks, to serve as the rhs of `matmul` with `adj_rhs=True`.

    Args:
        data: uint8 [N, bytes of a row], as GGUF stores it, on the host or the device.
        format: q4_0, q4_1, q5_0, q5_1, q8_0, iq4_nl, or one of q2_k to q6_k.
        k: Only where a row does not fill its last block, which `from_nbits` allows.
    """

    def __init__(self, data: Any, format: str, *, k: int | None = None) -> None:
        form = FORMATS[format_name(format)]
        data = data if isinstance(data, Array | Constant) else np.asarray(data)
        if data.dtype != np.uint8 or len(data.shape) != 2:
            raise InputError(f"{form.name} weights must be uint8 [N, bytes of a row], not {data.dtype} {data.shape}")
        n, nbytes = data.shape
        blocks, rest = divmod(nbytes, form.row_bytes(1))
        if rest or not (blocks and n):
            raise InputError(
                f"{form.name} weights need rows of one or more blocks of {form.row_bytes(1)} bytes, "
                f"not {n} rows of {nbytes} bytes"
            )
        k = blocks * form.block_size if k is None else whole_number("k", k)
        form.check_row(k)
        if form.row_bytes(k) != nbytes:
            raise InputError(f"a row of {k} weights in {form.name} has {form.row_bytes(k)} bytes, not {nbytes}")
        if n * k > MAX_ELEMENTS:
            raise InputError(f"the weights are too many: {n * k:,}, over {MAX_ELEMENTS:,}")
        self.data, self.format, self.shape = data, form.name, (n, k)

    @classmethod
    def from_nbits(
        cls, b: Any, scales: Any, zero_points: Any = None, *, k: int, bits: int = 4, block_size: int = 32
    ) -> Self:
        """From the inputs and attributes of ONNX's MatMulNBits. They are joined into rows on the host."""
        b, scales, zero_points = (
            array.get() if isinstance(array, Array) else array for array in (b, scales, zero_points)
        )
        form, rows = nbits_rows(b, scales, zero_points, k, bits, block_size)
        return cls(rows, form.name, k=k)

    def __repr__(self) -> str:
        return f"<BlockQuantized {self.format} {self.shape}>"


def packed(weights: BlockQuantized, engine: Engine, executor: Executor) -> BlockQuantized:
    """On the device, in the layout that every config reads. That is the only copy there."""
    if weights.data.dtype != np.uint8:
        return weights
    form, (n, k) = FORMATS[weights.format], weights.shape
    info, builder = packed_info(form, n, k), PlanBuilder(executor.device)
    if info.nbytes > (allowed := executor.device.max_allocation):
        raise InputError(f"a tensor of {info.nbytes:,} bytes is too large: the device allows {allowed:,}")
    rows = weights.data.array if isinstance(weights.data, Constant) else weights.data
    rows = rows if isinstance(rows, Array) else engine.upload(rows)
    if rows.context != executor.context:
        raise InputError("a device array belongs to another context; pass its queue to Runtime(queue=...)")
    add_packing(builder, form, replace(describe(rows), buffer="rows").with_axis(0), replace(info, buffer="panels"), k)
    panels = Array(executor.queue, info.shape, info.dtype)
    buffers = {"rows": rows.base_data, "panels": panels.base_data}
    Executable(executor, builder.finish()).run(buffers, rows.events)
    executor.queue.finish()  # which frees the rows, so that a model's weights are never all there twice
    result = copy.copy(weights)
    result.data = Constant(panels)
    return result


@dataclass(frozen=True)
class BlockMatMulOperator(MatMulOperator):
    """Its rhs is the `data` of a `BlockQuantized`, whose `format` and `shape` are the last two options."""

    weights: str = "q4_0"
    weights_shape: tuple[int, int] = (1, 32)

    @property
    def _fields(self) -> dict[str, Any]:
        return super()._fields | {"weights": self.weights}

    def _result(self, tensors: Tensors) -> TensorInfo:
        """The usual rules of shapes apply to the matrix that the weights stand for."""
        dtype = dtype_name(tensors["lhs"].dtype, FLOATS, "a matmul with block-quantized weights")
        if not self.adj_rhs:
            raise InputError("block-quantized weights are stored as [N, K]: pass adj_rhs=True")
        return super()._result({**tensors, "rhs": TensorInfo(self.weights_shape, dtype)})
