"""The product with block-quantized weights."""

from dataclasses import dataclass, replace
from typing import Any

from tuner.graph.nodes.node import Views
from tuner.graph.nodes.products import Product
from tuner.graph.tensor import Shape
from tuner.ops.core.problem import Call
from tuner.ops.core.tensor import TensorInfo
from tuner.ops.matmul.problem import matmul_call


@dataclass(frozen=True)
class BlockMatMul(Product):
    """lhs is [..., K], and rhs is constant uint8 [N, bytes of a row] in the format `weights`.

    With the K weights `norm`, the rows of lhs first go through an RMS norm with that `epsilon`.
    """

    weights: str
    activations: str | None = None
    """int8 where the rows may be rounded to that."""
    epsilon: float = 0.0

    roles = (*Product.roles, "norm")  # type: ignore[assignment]

    @property
    def shape(self) -> Shape:
        return *self["lhs"].shape[:-1], self["rhs"].shape[0]

    @property
    def channel_axes(self) -> tuple[int, None]:
        return len(self.shape) - 1, None

    def result(self) -> tuple[Shape, str]:
        return self.shape, self["lhs"].dtype

    def accepts(self, role: str, view: TensorInfo) -> bool:
        if role not in ("lhs", "out", "residual"):
            return True
        return view.has_rows and bool(view.reshaped((view.size // view.shape[-1], view.shape[-1])))

    def call(self, views: Views) -> Call[Any]:
        call = matmul_call(
            self._with_constant(views), self.epilogue, weights=self.weights, activations=self.activations
        )
        return replace(call, values={**call.values, "epsilon": self.epsilon}) if "norm" in views else call
