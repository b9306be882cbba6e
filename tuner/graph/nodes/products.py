"""The nodes that sum products, each with the epilogue that has been fused into it."""

import math
from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from tuner.graph.nodes.images import NHWC, Window, as_nhwc
from tuner.graph.nodes.node import Operation, Order, Views, require, row_major
from tuner.graph.tensor import Array, Shape, broadcast
from tuner.ops.conv2d.problem import conv2d_call
from tuner.ops.conv_transpose.problem import conv_transpose_call
from tuner.ops.core.activations import Activation
from tuner.ops.core.problem import Call
from tuner.ops.core.tensor import TensorInfo
from tuner.ops.gemm.lowering import IDENTITY, EpilogueOptions, Quantization
from tuner.ops.matmul.problem import matmul_call
from tuner.ops.views.axes import permuted


@dataclass(frozen=True)
class Product(Operation):
    """`activation(alpha * (lhs by rhs) + bias + residual)`."""

    _: KW_ONLY
    alpha: float = 1.0
    activation: Activation = IDENTITY
    quantization: Quantization | None = None

    roles = ("lhs", "rhs", "bias", "residual", "channel_scales")
    takes_residual: ClassVar[bool] = True
    """And alpha."""

    @property
    @abstractmethod
    def shape(self) -> Shape: ...

    @property
    @abstractmethod
    def channel_axes(self) -> tuple[int, int | None]:
        """The axis of the result that the bias lies along, and the axis of rhs that has those channels, if one does."""

    def result(self) -> tuple[Shape, str]:
        shape, lhs, rhs, bias = self.shape, self["lhs"], self["rhs"], self["bias"]
        require(not bias or bias.shape == (shape[self.channel_axes[0]],), "the bias does not fit the weights")
        dtypes = {operand.dtype for operand in (lhs, rhs, bias) if operand}
        require(self.quantization or len(dtypes) == 1, f"the operands mix {' and '.join(sorted(dtypes))}")
        return shape, self.quantization.dtype if self.quantization else lhs.dtype

    @property
    def epilogue(self) -> EpilogueOptions:
        return EpilogueOptions(self.activation, self.alpha, self.quantization, ties_to_even=True)

    def result_order(self, views: Views) -> Order:
        return row_major(len(self.shape))

    def _with_constant(self, views: Views) -> Views:
        return {**views, "rhs": replace(views["rhs"], constant=self["rhs"].is_constant)}


def _matrices(view: TensorInfo) -> TensorInfo | None:
    """As [batch, rows, columns] with dense rows, if that takes no copy."""
    matrices = view.reshaped((math.prod(view.shape[:-2]), *view.shape[-2:]))
    return matrices if matrices and matrices.has_rows else None


@dataclass(frozen=True)
class MatMul(Product):
    """Of operands with at least two axes, whose batches broadcast."""

    adj_rhs: bool = False
    """rhs is [..., N, K]."""

    @property
    def shape(self) -> Shape:
        lhs, rhs = self["lhs"].shape, self["rhs"].shape
        k, n = rhs[:-3:-1] if self.adj_rhs else rhs[-2:]
        require(lhs[-1] == k, f"matrices of the shapes {lhs} and {rhs} cannot be multiplied")
        return (*broadcast(lhs[:-2], rhs[:-2]), lhs[-2], n)

    @property
    def channel_axes(self) -> tuple[int, int]:
        return len(self.shape) - 1, self["rhs"].rank - 1 - self.adj_rhs

    @property
    def folds(self) -> bool:  # type: ignore[override]
        return len(self.operands) == 2 and self.activation == IDENTITY and self.alpha == 1 and not self.quantization

    def evaluate(self, *arrays: Array) -> Array:
        return np.asarray(arrays[0] @ (arrays[1].swapaxes(-1, -2) if self.adj_rhs else arrays[1]))

    def accepts(self, role: str, view: TensorInfo) -> bool:
        if role in ("lhs", "rhs"):
            return bool(_matrices(view) or _matrices(view.transposed()))
        return role not in ("out", "residual") or bool(_matrices(view))

    def order(self, role: str, view: TensorInfo) -> Order:
        order = row_major(len(view.shape))
        keeps_columns = role in ("lhs", "rhs") and not view.has_rows and view.transposed().has_rows
        return (*order[:-2], *order[:-3:-1]) if keeps_columns else order

    def call(self, views: Views) -> Call[Any]:
        return matmul_call(self._with_constant(views), self.epilogue, adj_rhs=self.adj_rhs)


@dataclass(frozen=True)
class Conv(Product):
    """lhs is [N, C, H, W], and rhs is [O, KH, KW, C / groups]."""

    window: Window
    groups: int = 1

    @cached_property
    def shape(self) -> Shape:
        require(self["lhs"].shape[1] and self["rhs"].size, "a convolution needs channels and filters")
        problem = self.call({role: TensorInfo(self[role].shape, self[role].dtype) for role in ("lhs", "rhs")}).problem
        return self["lhs"].shape[0], problem.filters, problem.out_h, problem.out_w

    @property
    def channel_axes(self) -> tuple[int, int | None]:
        return 1, 0

    def accepts(self, role: str, view: TensorInfo) -> bool:
        if role not in ("lhs", "out", "residual"):
            return role != "rhs" or view.is_dense
        image = permuted(view, NHWC)
        return image.has_rows and (role == "lhs" or bool(image.reshaped((image.size // view.shape[1], view.shape[1]))))

    def order(self, role: str, view: TensorInfo) -> Order:
        return row_major(4) if role == "rhs" else NHWC

    def result_order(self, views: Views) -> Order:
        return NHWC

    def call(self, views: Views) -> Call[Any]:
        images = as_nhwc(self._with_constant(views), "lhs", "residual", "out")
        return conv2d_call(images, self.epilogue, groups=self.groups, **self.window.geometry)


@dataclass(frozen=True)
class ConvTranspose(Conv):
    """rhs is [C, KH, KW, O / groups]."""

    output_padding: tuple[int, ...] = (0, 0)

    takes_residual = False

    @property
    def channel_axes(self) -> tuple[int, int | None]:
        return 1, 3 if self.groups == 1 else None

    def call(self, views: Views) -> Call[Any]:
        images = as_nhwc(self._with_constant(views), "lhs", "out")
        geometry = {**self.window.geometry, "output_padding": self.output_padding}
        return conv_transpose_call(images, self.epilogue, groups=self.groups, **geometry)
