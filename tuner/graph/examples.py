"""Inputs like real ones for a graph. What an input is for follows from how the graph uses it."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from tuner.errors import InputError
from tuner.graph.graph import Graph, is_view
from tuner.graph.nodes.axes import Concat, Pad, Softmax
from tuner.graph.nodes.elementwise import Map, literals
from tuner.graph.nodes.indexing import Gather, Scatter
from tuner.graph.nodes.node import Node, Operation, View
from tuner.graph.nodes.products import MatMul
from tuner.graph.tensor import Array, Shape, Tensor
from tuner.ops.core.dtypes import EIGHT_BIT, FLOATS
from tuner.ops.map.expression import CAST

_MAX_TYPES = 4
"""Rows of a table of token types."""
_MAX_PLAIN = 10
_HIDDEN = -10_000
_ORDERINGS = ("less", "less_equal", "greater", "greater_equal")


@dataclass
class _Uses:
    """Of an input, up to the first layer."""

    rows: list[int] = field(default_factory=list)
    """Of the tables that it indexes."""
    lengths: list[int] = field(default_factory=list)
    """Of the counts 0, 1, 2, ... that it is compared with."""
    angles: bool = False
    """It reaches a sine or a cosine."""
    truth: bool = False
    """It is taken as true or false, or is subtracted from 1."""
    factor: bool = False
    """It multiplies other data."""
    positive: bool = False
    """It reaches a root, a power or a logarithm."""
    added: bool = False
    """As it is, to the scores of a softmax."""


def _count_length(operand: object) -> int:
    """n, if it is a constant that holds 0 to n - 1 or 1 to n."""
    if not isinstance(operand, Tensor) or not operand.is_constant:
        return 0
    values = np.unique(operand.value)
    return values.size * bool(values.size > 1 and values[0] in (0, 1) and (np.diff(values) == 1).all())


def _note_map(uses: _Uses, node: Map, tensor: Tensor) -> None:
    others = [operand for operand in node.inputs if operand != tensor]
    uses.angles |= node.function in ("sin", "cos")
    uses.positive |= node.function in ("sqrt", "rsqrt", "pow", "log", "log1p")
    uses.factor |= node.function == "mul" and any(not other.is_constant for other in others)
    uses.truth |= node.function == "sub" and not isinstance(node.arguments[0], Tensor) and node.arguments[0] == 1
    if node.dtype == "bool" and not others and {*literals(node.expression)} <= {0, 1}:
        uses.truth |= tensor.dtype not in FLOATS or node.function not in _ORDERINGS
    if node.function in _ORDERINGS:
        uses.lengths += filter(None, map(_count_length, others))


def _passes_on(node: Node, tensor: Tensor) -> bool:
    """Whether its result is still that input: moved, offset or scaled, or turned into angles."""
    if isinstance(node, Map):
        keeps = node.function in ("", CAST, "add", "sub", "mul", "div", "min", "max", "clip", "where", "mod", "fmod")
        alone = all(other == tensor or other.is_constant or other.dtype not in FLOATS for other in node.inputs)
        return keeps and node.dtype != "bool" and alone
    if isinstance(node, MatMul):
        return node["lhs"].shape[-1] == 1
    return isinstance(node, View | Concat | Pad) or (isinstance(node, Gather) and node.inputs[0] == tensor)


def _is_added_to_scores(graph: Graph, source: Tensor) -> bool:
    views = graph.downstream([source], is_view)
    maps = {result: node for result, node in graph.nodes.items() if isinstance(node, Map)}
    adding = {result: {*node.inputs} for result, node in maps.items() if node.function == "add"}
    added = (result for result, terms in adding.items() if terms & views and graph.nodes.keys() & (terms - views))
    sums = graph.downstream(added, is_view)
    operations = (node for node in graph.nodes.values() if isinstance(node, Operation))
    return any(node["mask"] in views or (isinstance(node, Softmax) and node["x"] in sums) for node in operations)


def _uses(graph: Graph, source: Tensor) -> _Uses:
    uses, reached = _Uses(added=source.dtype in FLOATS and _is_added_to_scores(graph, source)), {source}
    for result, node in graph.nodes.items():
        for tensor in (tensor for tensor in node.inputs if tensor in reached):
            if isinstance(node, Gather | Scatter) and node.inputs[1] == tensor:
                uses.rows.append(node.inputs[0].shape[node.axis])
            elif isinstance(node, Map):
                _note_map(uses, node, tensor)
            if _passes_on(node, tensor):
                reached.add(result)
    return uses


def _places(shape: Shape) -> tuple[Array, int]:
    """Each element's place in its sequence, and their length. The first of several axes is the batch."""
    axis = next((axis for axis in reversed(range(len(shape) > 1, len(shape))) if shape[axis] > 1), None)
    if axis is None:
        return np.zeros(shape, int), 1
    return np.broadcast_to(np.arange(shape[axis]).reshape(-1, *[1] * (len(shape) - axis - 1)), shape), shape[axis]


def _seen(shape: Shape, rng: np.random.Generator) -> Array:
    """A padded batch: each sequence has an end of its own, in its second half."""
    places, length = _places(shape)
    batch = (*shape[:1], *[1] * (len(shape) - 1)) if len(shape) > 1 else ()
    return np.asarray(places < _lengths(batch, length, rng))


def _example(name: str, tensor: Tensor, uses: _Uses, vocabulary: int, rng: np.random.Generator) -> Array:
    """`vocabulary` has the rows of the largest table that an input of this shape indexes."""
    shape, (places, length), rows = tensor.shape, _places(tensor.shape), min(uses.rows, default=0)
    called_mask, called_position = "mask" in name.lower(), bool(re.search("(?i)position|(^|_)pos(_|$)", name))
    if tensor.dtype in FLOATS:
        if uses.added:
            return np.where(_seen(shape, rng), 0, _HIDDEN)
        if uses.lengths:
            return _lengths(shape, min(uses.lengths), rng)
        if called_mask or (uses.truth and (uses.factor or len(shape) == 2) and not uses.angles):
            return _seen(shape, rng)
        if called_position and uses.angles:
            return places
        is_setting = len(shape) <= 1 and sum(shape) <= 3  # such as a speed
        values = np.ones(shape) if is_setting else rng.standard_normal(shape, np.float32)
        return np.abs(values) if uses.positive else values
    if uses.lengths and not (length > 1 and len(shape) > 1) and not called_position:
        return _lengths(shape, min(uses.lengths + uses.rows), rng)
    counts_up = called_position or (max(length, _MAX_TYPES + 1) <= rows < vocabulary if rows else uses.angles)
    if tensor.dtype != "bool" and (counts_up or uses.lengths):
        return (places if length > 1 else rng.integers(1, _MAX_PLAIN, shape)) % (rows or 2**31)
    if rows:
        return places * rows // length if rows <= min(_MAX_TYPES, vocabulary - 1) else rng.integers(0, rows, shape)
    if tensor.dtype == "bool" or called_mask or uses.truth or (uses.factor and tensor.dtype not in EIGHT_BIT):
        return _seen(shape, rng)
    if tensor.dtype in EIGHT_BIT:
        return rng.integers(np.iinfo(tensor.dtype).min, np.iinfo(tensor.dtype).max, shape, endpoint=True)
    return rng.integers(1, _MAX_PLAIN, shape)


def _lengths(shape: Shape, longest: int, rng: np.random.Generator) -> Array:
    return rng.integers((longest + 1) // 2, max(longest, 2), shape)


def _inputs_of_bad_indices(graph: Graph, arrays: Mapping[str, Array]) -> set[str]:
    """It computes the indices that follow from the inputs with no layer between."""
    gathers = (node for node in graph.nodes.values() if isinstance(node, Gather))
    needed = graph.upstream((node["indices"] for node in gathers), lambda _, node: node.folds)
    values = {tensor: arrays[name] for name, tensor in graph.inputs.items()}
    sources = {tensor: {name} for name, tensor in graph.inputs.items()}
    for result, node in graph.nodes.items():
        if isinstance(node, Gather) and node["indices"] in values:
            indices = values[node["indices"]]
            if ((indices < -node.length) | (indices >= node.length)).any():
                return sources[node["indices"]]
        if result in needed and node.folds and all(tensor.is_constant or tensor in values for tensor in node.inputs):
            with np.errstate(all="ignore"), suppress(InputError, IndexError):
                operands = (tensor.value if tensor.is_constant else values[tensor] for tensor in node.inputs)
                values[result] = np.asarray(node.evaluate(*operands), result.dtype)
                sources[result] = {name for tensor in node.inputs for name in sources.get(tensor, ())}
    return set()


def graph_examples(graph: Graph, given: Mapping[str, Array]) -> dict[str, Array]:
    """For each input: the given array, or a seeded one."""
    rng, uses = np.random.default_rng(0), {name: _uses(graph, tensor) for name, tensor in graph.inputs.items()}
    arrays = {}
    for name, tensor in graph.inputs.items():
        alike = (uses[other].rows for other in uses if graph.inputs[other].shape[-1:] == tensor.shape[-1:])
        vocabulary = max(min(rows, default=0) for rows in alike)
        values = given[name] if name in given else _example(name, tensor, uses[name], vocabulary, rng)
        arrays[name] = np.asarray(values).astype(tensor.dtype, order="C")
    # An offset or a stride on the way to a table leaves less room than its rows.
    while names := [name for name in _inputs_of_bad_indices(graph, arrays) - given.keys() if arrays[name].any()]:
        name = max(sorted(names), key=lambda name: float(np.abs(arrays[name].astype(float)).max()))
        arrays[name] = np.asarray(np.trunc(arrays[name] * 0.75), arrays[name].dtype)
    return arrays
