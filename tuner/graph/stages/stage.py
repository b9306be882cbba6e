"""A stage as a model of its own, so that it is planned, tuned and exported as any other."""

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import replace

from tuner.errors import InputError, printable
from tuner.graph.builder import Builder
from tuner.graph.graph import Graph
from tuner.graph.model import Added, Inputs, LeftOut, Model, ModelInput, RefusedNodesError
from tuner.graph.nodes.node import require
from tuner.graph.nodes.views import Span
from tuner.graph.size_arithmetic import numbers_of, terms_array
from tuner.graph.stages.divisible import DivisibleModel, Scope
from tuner.graph.stages.parts import FileNode, Part
from tuner.graph.stages.reading_back import MAX_READ, handed_over, is_readable
from tuner.graph.tensor import FROM_DATA, Array, Tensor
from tuner.ops.core.tensor import TensorInfo
from tuner.plan.dtypes import DTYPES
from tuner.plan.expressions import Dims as Sizes
from tuner.plan.expressions import compiled
from tuner.plan.handover import FLOAT_SIZES, SIZES, Carried
from tuner.plan.sizes import maximum, minimum

_OF_SYMBOLIC = {"min": minimum, "max": maximum, "bit_length": lambda size: size.bit_length()}


def _measure(size: str) -> str:
    return f"(the size {size})"


def _holds(condition: object) -> bool:
    if not isinstance(condition, Tensor) or len(numbers := numbers_of(condition)) != 1:
        raise InputError("the condition of a branch must have one element")
    return bool(numbers[0])


class Stage(Model):
    """A part of `whole`, for tensors whose shapes and values follow from the sizes as `carried` says.

    A planner learns a model's sizes from its inputs' shapes. So `inputs` has, for each size, a stand-in of that length.
    The inputs of its graphs and plans are the tensors that it takes.
    """

    def __init__(self, whole: DivisibleModel, part: Part, carried: Mapping[str, Carried]) -> None:
        self.whole, self.part, self.carried, self.path = whole, part, carried, whole.path
        self.outputs = part.gives
        self.sizes = list(dict.fromkeys(name for tensor in carried.values() for name in tensor.dimensions))
        views = {name: ModelInput(x.dtype, tuple(x.numbers)) for name, x in carried.items() if x.is_view}
        self.inputs = {_measure(size): ModelInput("bool", (size,)) for size in self.sizes} | views

    @property
    def digest(self) -> str:
        return self.whole.digest

    def inputs_at(self, sizes: Sizes) -> dict[str, TensorInfo | Tensor]:
        return {_measure(size): TensorInfo((sizes[size],), "bool") for size in self.sizes}

    def refusal(self, nodes: Iterable[LeftOut]) -> InputError:
        return self.whole.refusal(nodes)

    def reference_tensors(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        raise InputError("a stage has no reference of its own")

    def _taken(self, graph: Builder, name: str, sizes: Sizes) -> Tensor:
        own = self.carried[name].mapped(lambda size: compiled([size], _OF_SYMBOLIC)(sizes)[0])
        graph.name, shape = printable(name), tuple(own.numbers[: own.rank])
        require(own.dtype in DTYPES, f"the type {own.dtype} is not supported")
        if own.values is not None:
            return graph.with_terms(terms_array(own.values, shape), own.dtype)
        x = graph.input(name, TensorInfo(shape, own.dtype))
        x = graph.slice(x, own.counted[0], Span(0, own.numbers[-1])) if own.counted else x
        return graph.cast(x, self.whole.inputs[name].dtype) if name in self.whole.inputs else x

    def _add(self, graph: Builder, node: FileNode, scope: Scope) -> None:
        if node.source:
            self.whole.add_file_node(graph, node, scope)
        else:
            condition, then, otherwise = node.reads
            taken = then if _holds(scope.get(condition)) else otherwise
            require(taken in scope, f"no node makes {printable(taken)}")
            scope[node.makes[0]] = scope[taken]

    def _scope(self, graph: Builder, sizes: Sizes) -> Scope:
        """A tensor is taken when a node first reads it, so a branch that is not taken makes no condition."""
        scope: Scope = ChainMap({}, dict(self.whole.constants))

        def take(*names: str) -> None:
            scope.update(
                (name, self._taken(graph, name, sizes)) for name in names if name in self.carried and name not in scope
            )

        def is_taken(node: FileNode) -> bool:
            for condition, wanted in node.guards:
                take(condition)
                if _holds(scope.get(condition)) != wanted:
                    return False
            return True

        for node in self.part.nodes:
            try:
                if is_taken(node):
                    take(*node.reads)
                    self._add(graph, node, scope)
            except RefusedNodesError:
                raise
            except InputError as reason:
                raise self.refusal([LeftOut(node.op, str(reason), node.name)]) from None
        take(*self.part.gives, *self.part.reads_back)
        return scope

    def add_nodes(
        self, graph: Builder, inputs: Mapping[str, Tensor], *, whole: bool, samples: Mapping[str, Array]
    ) -> Added:
        scope = self._scope(graph, {size: inputs[_measure(size)].shape[0] for size in self.sizes})
        if large := {name for name in self.part.reads_back if name in scope and not is_readable(scope[name])}:
            readers = (node for part in self.whole.parts for node in part.nodes if large.intersection(node.known))
            reason = f"{FROM_DATA} of more than {MAX_READ} elements"
            raise self.refusal(dict.fromkeys(LeftOut(node.op, reason, node.name) for node in readers))
        handover, outputs = handed_over(graph, scope, self.part)
        named = {name: x for name, x in scope.items() if isinstance(x, Tensor)}
        return Added(named | outputs, handover=handover)

    def graph(
        self,
        inputs: Inputs,
        overflowing: Set[str] = frozenset(),
        *,
        whole: bool = True,
        samples: Mapping[str, Array] | None = None,
    ) -> tuple[Graph, Sequence[LeftOut]]:
        """It lacks the outputs of a branch that is not taken, and the inputs of which it needs only the shapes."""
        builder, measures = Builder(), {name: Tensor(name, x.shape, x.dtype) for name, x in inputs.items()}
        named, _, _, handover = self.add_nodes(builder, measures, whole=True, samples={})
        outputs = {name: named[name] for name in (*self.outputs, SIZES, FLOAT_SIZES) if name in named}
        if set(self.outputs).intersection(self.whole.outputs) - outputs.keys():
            raise self.refusal([])
        marked = frozenset(named[name] for name in overflowing if name in named)
        graph = Graph({}, builder.nodes, outputs, overflowing=marked, handover=handover).pruned()
        read = {*graph.readers, *outputs.values()}
        return replace(graph, inputs={name: x for name, x in builder.inputs.items() if x in read}), ()
