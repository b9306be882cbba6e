"""Patterns of nodes. A match gives the tensors, numbers and nodes that the pattern names."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tuner.graph.graph import Rewriter
from tuner.graph.nodes.elementwise import Map
from tuner.graph.nodes.node import Node, View
from tuner.graph.tensor import Tensor, broadcast

Match = Mapping[str, Any]

_COMMUTATIVE = ("add", "mul")
_MAX_CHAIN = 16


class Pattern(ABC):
    @abstractmethod
    def matches(self, value: object, graph: Rewriter, match: Match) -> Iterator[Match]:
        """Each way in which a tensor or a number fits, as an extension of `match`."""

    def __or__(self, other: "Pattern") -> "Pattern":
        return _Either(self, other)


@dataclass(frozen=True)
class _Either(Pattern):
    first: Pattern
    second: Pattern

    def matches(self, value: object, graph: Rewriter, match: Match) -> Iterator[Match]:
        yield from self.first.matches(value, graph, match)
        yield from self.second.matches(value, graph, match)


def _named(name: str, value: object, match: Match) -> Iterator[Match]:
    """A name that a pattern has twice stands for one thing."""
    if name not in match:
        yield {**match, name: value}
    elif match[name] == value:
        yield match


def _all(patterns: Sequence[Pattern], values: Sequence[object], graph: Rewriter, match: Match) -> Iterator[Match]:
    if not patterns:
        yield match
    elif values:
        for longer in patterns[0].matches(values[0], graph, match):
            yield from _all(patterns[1:], values[1:], graph, longer)


@dataclass(frozen=True)
class Value(Pattern):
    """Any tensor, or any value of another `kind`, such as a float in an element-wise function."""

    name: str
    kind: type | tuple[type, ...] = Tensor
    made_by: Pattern | None = None

    def matches(self, value: object, graph: Rewriter, match: Match) -> Iterator[Match]:
        for longer in _named(self.name, value, match) if isinstance(value, self.kind) else ():
            yield from self.made_by.matches(value, graph, longer) if self.made_by else (longer,)


class Zero(Pattern):
    def matches(self, value: object, graph: Rewriter, match: Match) -> Iterator[Match]:
        if isinstance(value, float) and value == 0:
            yield match


class Result(Pattern):
    """Of a node of that kind, whose first inputs fit `inputs`.

    With `alone`, no other node may read it, so that fusing it repeats no work.
    """

    def __init__(self, name: str, kind: type, *inputs: Pattern, alone: bool = False) -> None:
        self.name, self.kind, self.inputs, self.alone = name, kind, inputs, alone

    def matches(self, value: object, graph: Rewriter, match: Match) -> Iterator[Match]:
        if node := graph.maker(value, self.kind, alone=self.alone):
            for longer in _named(self.name, node, match):
                yield from _all(self.inputs, node.inputs, graph, longer)


class Applied(Pattern):
    """One element-wise function of these arguments. It does not match where a number of shape [1, 1] adds axes."""

    def __init__(self, function: str, *arguments: Pattern, alone: bool = False) -> None:
        self.function, self.arguments, self.alone = function, arguments, alone

    def matches(self, value: object, graph: Rewriter, match: Match) -> Iterator[Match]:
        node = graph.maker(value, Map, alone=self.alone)
        if not isinstance(node, Map) or node.function != self.function:
            return
        if node.shape == broadcast(*(tensor.shape for tensor in node.inputs)):
            yield from _all(self.arguments, node.arguments, graph, match)
            if self.function in _COMMUTATIVE:
                yield from _all(self.arguments, node.arguments[::-1], graph, match)


@dataclass(frozen=True)
class Reading(Pattern):
    """Of a node of that kind, any one input of which fits."""

    name: str
    kind: type[Node]
    input: Pattern

    def matches(self, value: object, graph: Rewriter, match: Match) -> Iterator[Match]:
        if node := graph.maker(value, self.kind):
            for tensor in dict.fromkeys(node.inputs):
                yield from self.input.matches(tensor, graph, {**match, self.name: node})


@dataclass(frozen=True)
class Through(Pattern):
    """`source`, and then any few nodes of one input, such as views. The name is for those, in the order they run in."""

    name: str
    source: Pattern
    kinds: type | tuple[type, ...] = View
    alone: bool = False

    def matches(self, value: object, graph: Rewriter, match: Match) -> Iterator[Match]:
        chain: tuple[Node, ...] = ()
        while len(chain) <= _MAX_CHAIN:
            yield from self.source.matches(value, graph, {**match, self.name: chain})
            if not (node := graph.maker(value, self.kinds, alone=self.alone)):
                return
            value, chain = node.inputs[0], (node, *chain)
