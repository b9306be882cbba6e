"""Operators that choose elements by their values."""

from tuner.frontends.onnx.reading import OnnxNode, reads
from tuner.frontends.spelling.selection import top_k
from tuner.graph.builder import Builder
from tuner.graph.tensor import Tensor


@reads("TopK", static=(1,))
def _top_k(node: OnnxNode, graph: Builder) -> tuple[Tensor, Tensor]:
    (k,) = node.numbers(1) or [node.attributes["k"]]
    return top_k(graph, node[0], k, node.axis(-1), smallest=not node.get("largest", 1))
