"""Choosing what a stage reads back: the few numbers from which the tensors that later plans depend on follow.

So the shape `[count, 4]` is one size and a constant, and `count + 1` is no second size.
"""

from collections.abc import Callable, Mapping
from typing import Any

from tuner.graph.builder import Builder
from tuner.graph.size_arithmetic import numbers_of
from tuner.graph.stages.parts import FileNode, Part
from tuner.graph.tensor import Padded, Tensor
from tuner.ops.core.dtypes import FLOATS
from tuner.ops.map.expression import Expression, apply, cast
from tuner.plan.dims import MAX_SIZE
from tuner.plan.expressions import Integer, add, dimension, multiply, subtract
from tuner.plan.handover import FLOAT_SIZES, SIZES, Carried, Handover
from tuner.plan.sizes import example, frozen

MAX_READ = 64
"""Elements of a tensor that is read back."""
_WIDE = ("int32", "int64")
_FUNCTIONS: Mapping[str, Callable[[Integer, Integer], Integer]] = {"add": add, "sub": subtract, "mul": multiply}


def _as_size(x: Expression) -> Expression:
    x = cast(x, "float32")
    is_size = apply("and", apply("equal", apply("floor", x), x), apply("less", apply("abs", x), MAX_SIZE))
    return apply("where", is_size, cast(x, "int64"), -1)


class _Reading:
    def __init__(self, graph: Builder, scope: Mapping[str, Tensor | Padded], part: Part) -> None:
        self.graph, self.scope = graph, scope
        self.makers = {name: node for node in part.nodes for name in node.makes}
        self.sources: dict[Tensor, list[str]] = {}
        self.limits: dict[str, Integer] = {}

    def source(self, name: str, x: Tensor) -> list[Any]:
        """A size for each of its elements, unless they are known."""
        if x.is_constant or x.terms is not None:
            return [*map(frozen, numbers_of(x))]
        names = [name] if x.size == 1 else [f"{name}{place}" for place in range(x.size)]
        names = self.sources.setdefault(x, names)
        self.limits |= dict.fromkeys(names if x.dtype == "bool" else (), 1)
        return [*map(dimension, names)]

    def computed(self, node: FileNode, x: Tensor) -> list[Any] | None:
        names = node.reads[:1] if node.arithmetic == "same" else node.reads
        operands = [y for name in names if isinstance(y := self.scope.get(name), Tensor) and not y.is_symbolic]
        if len(operands) < len(names) or any(y.dtype not in _WIDE for y in (x, *operands)):
            return None
        if node.arithmetic == "same" or (node.arithmetic == "join" and x.rank == 1):
            return [element for name in names for element in self.elements(name)]
        if node.arithmetic in _FUNCTIONS and all(y.size in (1, x.size) for y in operands):
            sides = (self.elements(name) * (x.size // y.size) for name, y in zip(names, operands, strict=True))
            return [*map(_FUNCTIONS[node.arithmetic], *sides)]
        return None

    def elements(self, name: str) -> list[Any]:
        x, node = self.scope[name], self.makers.get(name)
        assert isinstance(x, Tensor)
        is_open = node and node.arithmetic and not x.is_constant and x.terms is None
        return (self.computed(node, x) if node and is_open else None) or self.source(f"{name}:value", x)

    def carried(self, name: str) -> Carried:
        if isinstance(x := self.scope[name], Tensor):
            return Carried(tuple(map(frozen, x.shape)), x.dtype)
        (count,) = self.source(f"{name}:count", x.count)
        self.limits |= dict.fromkeys(self.sources.get(x.count, ()), frozen(x.tensor.shape[x.axis]))
        return Carried(tuple(map(frozen, x.tensor.shape)), x.tensor.dtype, counted=(x.axis, count))

    def outputs(self) -> dict[str, Tensor]:
        graph = self.graph
        flat = [graph.reshape(x, [x.size]) for x in self.sources]
        sizes = [graph.map(_as_size, x) if x.dtype in FLOATS else graph.cast(x, "int64") for x in flat]
        floats = [graph.cast(x, "float32") for x in flat if x.dtype in FLOATS]
        return {name: graph.concat(parts, 0) for name, parts in ((SIZES, sizes), (FLOAT_SIZES, floats)) if parts}


def is_readable(x: Tensor | Padded) -> bool:
    return isinstance(x, Tensor) and example(x.size) <= MAX_READ


def handed_over(graph: Builder, scope: Mapping[str, Tensor | Padded], part: Part) -> tuple[Handover, dict[str, Tensor]]:
    """With the stage's outputs."""
    reading, graph.name = _Reading(graph, scope, part), SIZES
    tensors = {name: reading.carried(name) for name in (*part.gives, *part.shows) if name in scope}
    for name in (name for name in part.reads_back if name in scope):
        x = scope[name]
        assert isinstance(x, Tensor)
        tensors[name] = Carried(tuple(map(int, x.shape)), x.dtype, tuple(reading.elements(name)))
    found = [name for names in reading.sources.values() for name in names]
    floats = [name for x, names in reading.sources.items() if x.dtype in FLOATS for name in names]
    given = ((name, scope[name]) for name in part.gives if name in scope)
    outputs = {name: x.tensor if isinstance(x, Padded) else x for name, x in given}
    return Handover(tensors, found, floats, reading.limits, {}), outputs | reading.outputs()
