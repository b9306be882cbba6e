"""Sequences and loops whose lengths are known when the plan is made. A loop is unrolled."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise

from tuner.frontends.onnx.reading import OnnxNode, reads
from tuner.frontends.spelling.shapes import stacked
from tuner.graph.builder import Builder
from tuner.graph.nodes.node import require
from tuner.graph.nodes.views import Span
from tuner.graph.size_arithmetic import numbers_of
from tuner.graph.tensor import ABSENT, Tensor, constant, digest
from tuner.ops.views.axes import axis_number

MAX_TURNS = 1024
"""Of a loop, and the most tensors that a split gives."""


@dataclass(frozen=True)
class _List(Tensor):
    """A sequence. To all but the readers here it is an empty constant."""

    items: tuple[Tensor, ...] = field(default=(), compare=False, repr=False, kw_only=True)


def _listed(items: Sequence[Tensor]) -> Tensor:
    return _List(digest(*items), ABSENT.shape, ABSENT.dtype, ABSENT.load, items=tuple(items))


def _items(graph: Builder, sequence: Tensor) -> list[Tensor]:
    items = sequence.items if isinstance(sequence, _List) else None
    is_here = items is not None and all(x.is_constant or x in graph.nodes or x in graph.inputs.values() for x in items)
    require(is_here, "the sequence is made before a size that depends on data, or is none")
    return list(items or ())


def _position(node: OnnxNode, place: int, count: int, most: int) -> int:
    """`most` is the default too."""
    (position,) = node.numbers(place) or [most]
    require(-count <= position <= most and most >= 0, f"a sequence of {count} tensors has no place {position!r}")
    return int(position + count if position < 0 else position)


@reads("SequenceConstruct", "SequenceEmpty")
def _construct(node: OnnxNode, graph: Builder) -> Tensor:
    return _listed(node.inputs if node.op == "SequenceConstruct" else ())


@reads("SequenceAt", "SequenceErase", static=(1,))
def _at(node: OnnxNode, graph: Builder) -> Tensor:
    items = _items(graph, node[0])
    taken = items.pop(_position(node, 1, len(items), len(items) - 1))
    return taken if node.op == "SequenceAt" else _listed(items)


@reads("SequenceInsert", static=(2,))
def _insert(node: OnnxNode, graph: Builder) -> Tensor:
    items = _items(graph, node[0])
    items.insert(_position(node, 2, len(items), len(items)), node[1])
    return _listed(items)


@reads("SequenceLength")
def _length(node: OnnxNode, graph: Builder) -> Tensor:
    return graph.sizes(len(_items(graph, node[0])))


@reads("ConcatFromSequence")
def _joined(node: OnnxNode, graph: Builder) -> Tensor:
    items, is_new = _items(graph, node[0]), bool(node.get("new_axis"))
    require(items, "an empty sequence cannot be joined")
    axis = axis_number(node.get("axis"), items[0].rank + is_new)
    return stacked(graph, items, axis) if is_new else graph.concat(items, axis)


def _slice_at(graph: Builder, x: Tensor, axis: int, place: int) -> Tensor:
    return graph.reshape(graph.slice(x, axis, Span(place, 1)), (*x.shape[:axis], *x.shape[axis + 1 :]))


@reads("SplitToSequence", static=(1,))
def _split(node: OnnxNode, graph: Builder) -> Tensor:
    x, axis, keeps, sizes = node[0], node.axis(0), node.get("keepdims", 1), node.numbers(1) or [1]
    whole = x.shape[axis]
    if node[1] and node[1].rank:
        require(sum(sizes) == whole, f"parts of the sizes {sizes[:8]} do not add up to {whole!r}")
    else:
        require(sizes[0] > 0 and whole <= MAX_TURNS * sizes[0], f"it takes 1 to {MAX_TURNS:,} parts")
        sizes *= -(-whole // sizes[0])
    if not (node[1] or keeps):
        return _listed([_slice_at(graph, x, axis, place) for place in range(len(sizes))])
    return _listed([graph.slice(x, axis, Span.sliced(whole, *ends)) for ends in pairwise(accumulate(sizes, initial=0))])


def _gathered(graph: Builder, turns: Sequence[Sequence[Tensor]], count: int, axes: Sequence[int]) -> list[Tensor]:
    """Each of the `count` results that every turn adds to."""
    require(turns or not count, "a loop of no turns gives results of unknown shapes")
    results = zip(zip(*turns, strict=True), axes or [0] * count, strict=True)
    return [stacked(graph, parts, axis_number(axis, parts[0].rank + 1)) for parts, axis in results]


@reads("Loop", static=(0, 1))
def _loop(node: OnnxNode, graph: Builder) -> list[Tensor]:
    body, state, turns, limit = node.get("body"), list(node.inputs[2:]), list[Sequence[Tensor]](), node.numbers(0)
    goes_on = node[1] or constant(True)
    require(limit or node[1], "the loop has no end")
    while (not limit or len(turns) < limit[0]) and (not node[1] or all(numbers_of(goes_on))):
        require(len(turns) < MAX_TURNS, f"a loop is unrolled, so it takes at most {MAX_TURNS:,} turns")
        goes_on, *results = node.read_body(body, [constant(len(turns), "int64"), goes_on, *state])
        require(node[1] or all(numbers_of(goes_on)), "a loop with no condition sets one")
        state = results[: len(state)]
        turns.append(results[len(state) :])
    return [*state, *_gathered(graph, turns, len(body.output) - 1 - len(state), ())]


@reads("Scan")
def _scan(node: OnnxNode, graph: Builder) -> list[Tensor]:
    require(node.opset >= 9, "its form before opset 9 is not supported")
    body, count, turns = node.get("body"), node.get("num_scan_inputs"), list[Sequence[Tensor]]()
    state, given = list(node.inputs[:-count]), node.inputs[-count:]
    axes = [
        axis_number(axis, x.rank) for x, axis in zip(given, node.get("scan_input_axes") or [0] * count, strict=True)
    ]
    length, backwards = given[0].shape[axes[0]], node.get("scan_input_directions") or [0] * count
    require(all(x.shape[axis] == length for x, axis in zip(given, axes, strict=True)), "the inputs differ in length")
    require(length <= MAX_TURNS, f"a loop is unrolled, so it takes at most {MAX_TURNS:,} turns")
    for turn in range(length):
        places = (length - 1 - turn if is_backward else turn for is_backward in backwards)
        results = node.read_body(
            body, [*state, *(_slice_at(graph, *one) for one in zip(given, axes, places, strict=True))]
        )
        state = list(results[: len(state)])
        turns.append(results[len(state) :])
    made, prepends = len(body.output) - len(state), node.get("scan_output_directions")
    if prepends:
        turns = [
            [pair[bool(way)] for *pair, way in zip(*both, prepends, strict=True)]
            for both in zip(turns, turns[::-1], strict=True)
        ]
    return [*state, *_gathered(graph, turns, made, node.get("scan_output_axes"))]
