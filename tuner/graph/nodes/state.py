"""Writing into an input whose memory lasts from run to run, such as a cache of keys."""

from dataclasses import dataclass

from tuner.graph.nodes.node import Node, require
from tuner.graph.nodes.views import Slice, Span
from tuner.ops.core.tensor import TensorInfo


@dataclass(frozen=True)
class Store(Node):
    """The input `state` after `rows` have taken the place of its last ones, along the first axis.

    It is written in place, where possible by the node that computes the rows. So nothing else may read `state`.
    """

    def target(self, state: TensorInfo) -> TensorInfo:
        """Where the rows go, in their own shape."""
        whole, rows = self.inputs
        require(rows.dtype == whole.dtype and rows.shape[0] <= whole.shape[0], "the rows do not fit the state")
        last = Slice((whole,), 0, Span(whole.shape[0] - rows.shape[0], rows.shape[0])).view(state)
        require(target := last.reshaped(rows.shape), "the state is not dense")
        assert target
        return target
