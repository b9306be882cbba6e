"""The attention node."""

from dataclasses import dataclass
from typing import Any

from tuner.graph.nodes.node import Operation, Order, Views, row_major
from tuner.ops.attention.masking import Masking
from tuner.ops.attention.problem import attention_call
from tuner.ops.core.problem import Call
from tuner.ops.core.tensor import TensorInfo


@dataclass(frozen=True)
class Attention(Operation):
    """`softmax(where(kept, scale * q @ k.T, 0) + mask) @ v`, of [batch, head, position, depth] tensors."""

    scale: float
    masking: Masking
    causal: bool = False
    """No query reads a later key. A model's own causal mask is the `future` of `masking` instead."""

    roles = ("q", "k", "v", "mask", "kept")

    def accepts(self, role: str, view: TensorInfo) -> bool:
        return role in ("mask", "kept") or view.has_rows

    def result_order(self, views: Views) -> Order:
        return row_major(4)

    def call(self, views: Views) -> Call[Any]:
        return attention_call(views, self.causal or self.masking.future is not None, self.scale, self.masking)
