"""A model's status buffer, which the host reads with a result, and what it needs to find the step behind a fault.

The buffer has a word for each gather or scatter, which gets the number of the run for a bad index. So it is never
cleared. Where a step could hide an overflow of float16, one more word follows, which gets that number for an overflow.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from tuner.graph.graph import Graph
from tuner.graph.nodes.axes import Concat, Pad, Reduce
from tuner.graph.nodes.elementwise import Map, literals
from tuner.graph.nodes.indexing import Gather, Scatter
from tuner.graph.nodes.node import Node, Operation, View, Views
from tuner.graph.nodes.products import Product
from tuner.graph.nodes.selection import Survivors, TopPlaces
from tuner.graph.nodes.state import Store
from tuner.graph.tensor import Tensor
from tuner.ops.core.dtypes import FLOATS
from tuner.ops.core.problem import Call
from tuner.ops.core.tensor import TensorInfo
from tuner.ops.map.expression import CAST, Apply, Constant, cast, nodes_of
from tuner.plan.sizes import at_example, example

STATUS = "status"
WIDE = "wide"
"""The buffer that a `Check.in_float32` writes."""
_LARGE_OUTPUT = 2**15
"""Elements. The host takes longer to look through more of them than to read the status buffer."""

_HARMLESS = {"add", "sub", "mul", "neg", "abs", "square", "sqrt", "relu", "prelu", "where"}
_HARMLESS |= {"silu", "gelu", "gelu_tanh", "hard_swish", "mish", "equal", "not_equal", "and", "or"}
"""Functions that pass an infinity on, or that give what they would of a large number."""
_TOTAL = _HARMLESS - {"sqrt"} | {CAST, "min", "max", "clip", "sigmoid", "hard_sigmoid", "tanh", "erf", "swish"}
_TOTAL |= {"linear", "less", "less_equal", "greater", "greater_equal"}
_BOUNDED = {"bounded_relu", "lu_bounded_relu", "logistic", "tanh", "hard_sigmoid"}
"""Activations that make a number of either infinity."""

Overflow = Literal["never", "infinity", "any"]


@dataclass(frozen=True)
class Check:
    """Of one step."""

    result: TensorInfo
    """As it lies, in its true type."""
    complaint: str = ""
    """For a bad index, if it has a word of the status buffer."""
    hidden: bool = False
    """A later step could make a finite, wrong value of an infinity in its result."""
    is_watched: bool = False
    """It is an output, and its kernel reports a value that is not finite as an overflow."""
    overflow: Overflow = "never"
    """Which values that are not finite it gives of finite ones only through float16."""
    in_float32: Call[Any] | None = None
    """An element-wise step without its roundings to float16. Its values alone do not tell 1 / 0 from an overflow."""
    is_total: bool = False
    """An element-wise step that reads no mask, and whose functions are finite wherever their operands are."""

    def after(self, product: "Check") -> "Check | None":
        """For this step as a post-op of that one. None where an overflow could then not be told from other values."""
        if product.overflow == "never" and not self.in_float32:
            return self
        is_own_choice = self.result.dtype == "float16" and not self.in_float32
        if not self.is_total or is_own_choice or product.overflow == "infinity" or self.result.dtype not in FLOATS:
            return None
        return replace(self, overflow="any")


def span(view: TensorInfo) -> range:
    """From its first byte to its last. Symbolic sizes count as their example's."""
    return at_example(view).span


def _rounds(node: Node) -> bool:
    parts = nodes_of(node.expression) if isinstance(node, Map) else ()
    return any(isinstance(part, Apply) and (part.function, part.dtype) == (CAST, "float16") for part in parts)


def uses_float16(graph: Graph) -> bool:
    return any(
        _rounds(node) or any(tensor.dtype == "float16" for tensor in (result, *node.inputs))
        for result, node in graph.nodes.items()
    )


def is_traced(graph: Graph) -> bool:
    """Whether an overflow is looked for by running the steps again, which a model with state cannot do."""
    return uses_float16(graph) and not any(isinstance(node, Store) for node in graph.nodes.values())


def _is_total(node: Map) -> bool:
    def is_total(part: Apply) -> bool:
        by_number = part.function == "div" and isinstance(divisor := part.operands[1], Constant) and divisor.value != 0
        return by_number or part.function in _TOTAL

    parts = (part for part in nodes_of(node.expression) if isinstance(part, Apply))
    return all(map(is_total, parts)) and bool(np.isfinite(literals(node.expression)).all())


def hides(node: Node) -> bool:
    if not isinstance(node, Map):
        return isinstance(node, TopPlaces | Survivors) or (
            isinstance(node, Reduce) and node.reduction.startswith("arg")
        )
    parts = (part for part in nodes_of(cast(node.expression, node.dtype)) if isinstance(part, Apply))
    return any(part.dtype not in FLOATS if part.function == CAST else part.function not in _HARMLESS for part in parts)


def _moves(node: Node) -> bool:
    return isinstance(node, View | Concat | Gather | Pad) or (isinstance(node, Scatter) and node.reduction == "none")


def _narrowed_tensors(graph: Graph) -> set[Tensor]:
    """Floats that were computed through float16."""
    floats = {result: node for result, node in graph.nodes.items() if result.dtype in FLOATS}
    rounded = (result for result, node in floats.items() if result.dtype == "float16" or _rounds(node))
    return graph.downstream(rounded, lambda result, _: result in floats)


def _mask_test(graph: Graph) -> Callable[[Tensor], bool]:
    """Tells whether a tensor may hold the infinities of a mask."""
    maps = {result: node for result, node in graph.nodes.items() if isinstance(node, Map)}
    infinite = (result for result, node in maps.items() if np.isinf(literals(node.expression)).any())
    given = graph.downstream((*graph.inputs.values(), *infinite), lambda result, node: result in maps or _moves(node))

    def may_be_mask(term: Tensor) -> bool:
        values = term.known_value
        return term in given if values is None else bool(np.isinf(values).any())

    return may_be_mask


def masked_products(graph: Graph, results: Iterable[Tensor]) -> set[Tensor]:
    """Those of them that a product gives whose bias or residual may be a mask."""
    may_be_mask = _mask_test(graph)
    products = ((result, node) for result in results if isinstance(node := graph.nodes[result], Product))
    return {result for result, node in products if may_be_mask(node["bias"]) or may_be_mask(node["residual"])}


def _bounding_products(graph: Graph) -> set[Tensor]:
    """Those whose epilogue would hide an infinity that they read. It can report nothing, so it must pass that on."""
    narrowed = _narrowed_tensors(graph)
    bounding = {
        result
        for result, node in graph.nodes.items()
        if isinstance(node, Product) and node.activation.function in _BOUNDED and narrowed & {*node.inputs}
    }
    return bounding and bounding - masked_products(graph, bounding)


def hidden_tensors(graph: Graph) -> set[Tensor]:
    """Narrowed ones that reach a node that may hide an infinity."""
    narrowed = _narrowed_tensors(graph)
    read = (tensor for node in graph.nodes.values() for tensor in node.inputs if tensor in narrowed and hides(node))
    passing_on = {result for result in narrowed if isinstance(node := graph.nodes[result], Map) or _moves(node)}
    return narrowed & graph.upstream(read, lambda result, _: result in passing_on)


def _unchecked_tensors(graph: Graph, hidden: set[Tensor]) -> set[Tensor]:
    """Those that their readers watch. A map watches its own result, since it alone can tell a mask from an overflow."""
    computed = (result for result in hidden if not (isinstance(node := graph.nodes[result], Map) or _moves(node)))
    return graph.downstream(computed, lambda result, node: result in hidden and _moves(node))


class StatusLayout:
    """Hands out the buffer's words while a graph is scheduled."""

    def __init__(self, graph: Graph) -> None:
        indexing = (result for result, node in graph.nodes.items() if isinstance(node, Operation) and node.complaint)
        self._words = {result: word for word, result in enumerate(indexing)}
        self._outputs = set(graph.outputs.values())
        self._hidden = hidden_tensors(graph)
        self._unchecked = _unchecked_tensors(graph, self._hidden)
        self._bounding = _bounding_products(graph)
        large = {
            x
            for x in self._outputs
            if x.dtype == "float32" and example(x.size) >= _LARGE_OUTPUT and uses_float16(graph)
        }
        self._watched_outputs = {output for output in large if isinstance(graph.nodes.get(output), Map)}
        self._may_be_mask = _mask_test(graph) if is_traced(graph) else None
        self.nbytes = 0

    def _watched(self, result: Tensor, node: Operation) -> frozenset[str]:
        passes_on = isinstance(node, Map) and result in self._hidden
        if not self._hidden or not (passes_on or hides(node)):
            return frozenset()
        rounds = passes_on and (result.dtype == "float16" or _rounds(node))
        return frozenset([role for role, x in node.operands.items() if x in self._unchecked] + ["out"] * rounds)

    def call(self, result: Tensor, node: Operation, views: Views) -> Call[Any]:
        """The node's, with its word of the buffer if it has something to report."""
        watched, call = self._watched(result, node), node.call(views)
        if result in self._bounding:
            return replace(call, epilogue=replace(call.epilogue, strict=True))
        watched |= {"result"} if result in self._watched_outputs else set()
        if not watched and result not in self._words:
            return call
        word = TensorInfo((), "uint32", offset=4 * self._words.get(result, len(self._words)), buffer=STATUS)
        self.nbytes = max(self.nbytes, span(word).stop)
        return replace(call, tensors={**call.tensors, "status": word}, watched=watched)

    def check(self, result: Tensor, node: Operation, call: Call[Any], views: Views) -> Check:
        out = views["out"]
        plain = Check(out, node.complaint, hidden=result in self._hidden, is_watched=result in self._watched_outputs)
        if isinstance(node, Gather):
            return plain
        if isinstance(node, Map) and self._may_be_mask:
            plain = replace(plain, is_total=_is_total(node) and not any(map(self._may_be_mask, node.inputs)))
        narrows = result.dtype == "float16" and result not in self._outputs  # an output's type is the model's choice
        if isinstance(node, Map) and result.dtype in FLOATS and (narrows or _rounds(node)):
            wide = TensorInfo(out.shape, "float32" if narrows else out.dtype, buffer=WIDE)
            return replace(plain, in_float32=node.formula_call({**views, "out": wide}, half="float32"))
        if not narrows or isinstance(node, Pad) or (isinstance(node, Reduce) and node.reduction == "log_sum"):
            return plain
        is_product = at_example(call.problem).flops and call.epilogue.function != "sqrt"
        return replace(plain, overflow="any" if is_product else "infinity")
