"""A graph, and the one way in which passes change it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from tuner.graph.builder import Builder
from tuner.graph.nodes.node import Node, View
from tuner.graph.tensor import Tensor
from tuner.plan.handover import Handover


def is_view(result: Tensor, node: Node) -> bool:
    """For a walk among the tensors that share their memory."""
    return isinstance(node, View)


@dataclass(frozen=True)
class Graph:
    inputs: Mapping[str, Tensor]
    nodes: Mapping[Tensor, Node]
    """By their results, each after its inputs."""
    outputs: Mapping[str, Tensor]
    kept: tuple[Tensor, ...] = ()
    """In a part of a model: what the rest reads, in whichever layout."""
    overflowing: frozenset[Tensor] = frozenset()
    """Measured to be too large for float16. That stops no fusion: one that is fused away never goes to memory."""
    handover: Handover | None = None
    """Of a stage."""

    @cached_property
    def readers(self) -> Mapping[Tensor, list[Tensor]]:
        """The results of the nodes that read each tensor."""
        readers = defaultdict(list)
        for result, node in self.nodes.items():
            for tensor in dict.fromkeys(node.inputs):
                readers[tensor].append(result)
        return readers

    def upstream(self, tensors: Iterable[Tensor], through: Callable[[Tensor, Node], object]) -> set[Tensor]:
        """These, and what they are computed from by the nodes that `through` accepts."""
        found = set(tensors)
        for result, node in reversed(list(self.nodes.items())):
            if result in found and through(result, node):
                found.update(node.inputs)
        return found

    def downstream(self, tensors: Iterable[Tensor], through: Callable[[Tensor, Node], object]) -> set[Tensor]:
        """These, and what is computed from them by the nodes that `through` accepts."""
        found = set(tensors)
        for result, node in self.nodes.items():
            if not found.isdisjoint(node.inputs) and through(result, node):
                found.add(result)
        return found

    def pruned(self) -> "Graph":
        needed = self.upstream((*self.outputs.values(), *self.kept), lambda *_: True)
        return replace(self, nodes={result: node for result, node in self.nodes.items() if result in needed})

    def rewrite(self, rule: "Callable[[Tensor, Rewriter], Tensor | None]") -> "Graph":
        """Shows the rule each result in order, and then each tensor that it gives in its place, until it gives None."""
        rewriter, new = Rewriter(self), dict[Tensor, Tensor]()
        ends = {*self.outputs.values(), *self.kept}
        for result, node in self.nodes.items():
            rewriter.name, rewriter.old_node = node.name, node
            if (inputs := tuple(new.get(tensor, tensor) for tensor in node.inputs)) == node.inputs:
                rewriter.nodes.setdefault(result, node)
            forms = [result if inputs == node.inputs else rewriter.add(replace(node, inputs=inputs))]
            while forms[-1] not in rewriter.replaced and (better := rule(forms[-1], rewriter)):
                if (better.shape, better.dtype) != (result.shape, result.dtype):
                    raise AssertionError(f"a rule has changed the shape or the type of {node.name}")
                forms.append(better)
            new[result] = rewriter.replaced.get(forms[-1], forms[-1])
            rewriter.replaced |= dict.fromkeys(forms, new[result])
            rewriter.readers[new[result]] += len(self.readers.get(result, ())) + (result in ends)
        return replace(
            self,
            nodes=rewriter.nodes,
            outputs={name: new.get(tensor, tensor) for name, tensor in self.outputs.items()},
            kept=tuple(new.get(tensor, tensor) for tensor in self.kept),
            overflowing=frozenset(new.get(tensor, tensor) for tensor in self.overflowing),
        ).pruned()


class Rewriter(Builder):
    """The new graph so far. No rule changes a node: it adds others, and those that nothing reads then fall away."""

    old_node: Node
    """The node at hand, as `old` has it."""

    def __init__(self, old: Graph) -> None:
        super().__init__()
        self.old = old
        self.readers = Counter[Tensor]()
        self.replaced: dict[Tensor, Tensor] = {}
        """What has become of each tensor that the rule has seen."""

    def maker(self, value: object, kind: type[Node] | tuple[type[Node], ...], *, alone: bool = False) -> Node | None:
        """The node that computes a tensor, if it is of that kind. With `alone`, only if one node reads the tensor."""
        shared = alone and isinstance(value, Tensor) and self.readers[value] > 1
        return None if shared else self.made_by(kind, value)

    def through(self, chain: Iterable[Node], x: Tensor) -> Tensor:
        """Nodes of one input, one after another, on another input."""
        for node in chain:
            x = self.add(replace(node, inputs=(x,)))
        return x
