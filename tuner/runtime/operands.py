"""What callers hand to operators, beside NumPy's and PyOpenCL's arrays: quantized tensors and constant weights."""

from collections import OrderedDict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyopencl.array as cl_array

from tuner.device.executor import Buffers, Executable
from tuner.ops.tensor import TensorInfo
from tuner.runtime.checks import check_quantization

_KEPT_PREPARATIONS = 4


class Constant:
    """Weights on the device, with the forms that plans have packed them in. `Runtime.constant` makes one."""

    def __init__(self, array: cl_array.Array) -> None:
        self.array = array
        self.shape, self.dtype = array.shape, array.dtype
        self._prepared: OrderedDict[str, Buffers] = OrderedDict()

    def prepared(self, key: str, executable: Executable, buffers: Buffers) -> Buffers:
        """Plans with the same `key` prepare the weights in the same way."""
        kept = self._prepared.pop(key, None)
        self._prepared[key] = kept = executable.prepare(buffers) if kept is None else kept
        if len(self._prepared) > _KEPT_PREPARATIONS:
            self._prepared.popitem(last=False)
        return kept


@dataclass(frozen=True, eq=False)
class Quantized:
    """Integers that stand for `scale * (data - zero_point)`. Weights may have a scale for each output channel."""

    data: Any
    scale: Any
    zero_point: int = 0
    numbers: tuple[float | tuple[float, ...], int] = field(init=False, repr=False)
    """The scale and zero point, checked and hashable."""

    def __post_init__(self) -> None:
        if not hasattr(self.data, "dtype"):
            object.__setattr__(self, "data", np.asarray(self.data))
        object.__setattr__(self, "numbers", check_quantization(self.scale, self.zero_point, self.data.dtype.name))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.data.shape)

    @property
    def dtype(self) -> Any:
        return self.data.dtype


def describe(operand: Any) -> TensorInfo:
    """An operand as the device will see it. A host array is uploaded dense."""
    if isinstance(operand, TensorInfo):
        return operand
    scale, zero_point = operand.numbers if isinstance(operand, Quantized) else (None, 0)
    data = operand.data if isinstance(operand, Quantized) else operand
    constant = isinstance(data, Constant)
    array = data.array if constant else data
    if isinstance(array, cl_array.Array):
        return TensorInfo(array.shape, array.dtype, array.strides, array.offset, scale, zero_point, constant)
    array = np.asarray(array)
    return TensorInfo(array.shape, array.dtype, scale=scale, zero_point=zero_point)
