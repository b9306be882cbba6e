"""Element-wise nodes that feed each other become one kernel."""

from dataclasses import dataclass
from functools import cached_property
from itertools import chain

from tuner.graph.graph import Graph
from tuner.graph.nodes.elementwise import Map, substituted
from tuner.graph.passes.fusion import Fusion, fused
from tuner.graph.passes.patterns import Reading, Result, Value
from tuner.graph.tensor import Tensor
from tuner.ops.core.dtypes import FLOATS
from tuner.ops.map.expression import CAST, Apply, Expression, Input, cast, nodes_of
from tuner.plan.sizes import is_symbolic, same

_SMALL = 8192
"""Elements of an operand, so few that computing it takes less than its launch."""
_MAX_INPUTS = 6
_MAX_NODES = 48
"""Both keep a kernel well within the limits on its arguments and its expression."""


@dataclass
class Chain(Fusion):
    node: Map
    between: Tensor
    inner: Map

    pattern = Reading("node", Map, Value("between", made_by=Result("inner", Map, alone=True)))

    @cached_property
    def merged(self) -> Map:
        node, inner = self.node, self.inner
        read = (inner.inputs if tensor == self.between else [tensor] for tensor in node.inputs)
        inputs = tuple(dict.fromkeys(chain.from_iterable(read)))
        leaves: dict[Tensor, Expression] = {tensor: Input(index, tensor.dtype) for index, tensor in enumerate(inputs)}
        value = substituted(inner.expression, [leaves[tensor] for tensor in inner.inputs])
        leaves[self.between] = value if value.dtype in FLOATS and inner.dtype in FLOATS else cast(value, inner.dtype)
        expression = substituted(node.expression, [leaves[tensor] for tensor in node.inputs])
        return Map(inputs, expression, node.shape, node.dtype, name=node.name)

    def why_wasteful(self) -> str | None:
        is_smaller = not same(self.between.size, self.result.size) and self.inner.inputs
        return "the smaller result would be computed many times over" if is_smaller else None

    def check(self) -> str | None:
        if reason := self.why_wasteful():
            return reason
        fits = len(self.merged.inputs) <= _MAX_INPUTS and len(nodes_of(self.merged.expression)) <= _MAX_NODES
        return None if fits else "the kernel would be too large"

    def rewrite(self) -> Tensor:
        return self.graph.add(self.merged)


@dataclass
class SmallOperand(Chain):
    """Such as a product of scales. Each reader computes it again for every element, which costs less than a launch."""

    pattern = Reading("node", Map, Value("between", made_by=Result("inner", Map)))

    def why_wasteful(self) -> str | None:
        size = self.between.size
        if is_symbolic(size) or size > _SMALL or same(size, self.result.size):
            return "the operand is not a small one that is broadcast"
        steps = [node for node in nodes_of(self.inner.expression) if isinstance(node, Apply) and node.function != CAST]
        is_cheap = len(steps) <= 1 and all(step.function in ("add", "sub", "mul") for step in steps)
        return None if is_cheap else "the operand takes more than one sum or product"


def fuse_chains(graph: Graph, fusion: type[Chain] = Chain) -> Graph:
    """A node that two others read has one reader once those are merged, so it takes several rounds."""
    while len((shorter := fused(graph, fusion)).nodes) < len(graph.nodes):
        graph = shorter
    return graph
