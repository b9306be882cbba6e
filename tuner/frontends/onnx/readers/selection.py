"""Operators that choose elements by their values."""

import math

from tuner.frontends.onnx.reading import OnnxNode, reads
from tuner.frontends.spelling.selection import picked, suppressed, top_k, true_places, unravelled
from tuner.frontends.spelling.unique import Distinct, distinct
from tuner.graph.builder import Builder
from tuner.graph.nodes.node import require
from tuner.graph.nodes.views import Span
from tuner.graph.tensor import Padded, Tensor, constant
from tuner.plan.sizes import minimum


@reads("TopK", static=(1,))
def _top_k(node: OnnxNode, graph: Builder) -> tuple[Tensor, Tensor]:
    (k,) = node.numbers(1) or [node.attributes["k"]]
    return top_k(graph, node[0], k, node.axis(-1), smallest=not node.get("largest", 1))


@reads("NonZero", counted=True)
def _non_zero(node: OnnxNode, graph: Builder) -> Padded:
    places, _, count = true_places(graph, node[0])
    return Padded(unravelled(graph, places, node[0].shape or (1,), 0), 1, count)


def _along_axis(node: OnnxNode, graph: Builder) -> tuple[Tensor, int]:
    """Without the attribute, the first input is flattened."""
    return (graph.reshape(node[0], (node[0].size,)), 0) if node.get("axis") is None else (node[0], node.axis(0))


@reads("Compress", counted=True)
def _compress(node: OnnxNode, graph: Builder) -> Padded:
    (x, axis), mask = _along_axis(node, graph), node[1]
    require(mask.rank == 1, "the condition must have one axis")
    places, _, count = true_places(graph, graph.slice(mask, 0, Span(0, minimum(mask.size, x.shape[axis]))))
    return Padded(picked(graph, x, places, axis), axis, count)


@reads("Unique", counted=True)
def _unique(node: OnnxNode, graph: Builder) -> Distinct:
    return distinct(graph, *_along_axis(node, graph), ascending=bool(node.get("sorted", 1)))


@reads("NonMaxSuppression", static=(2,), counted=True)
def _non_max_suppression(node: OnnxNode, graph: Builder) -> Padded:
    boxes, (most,), zero = graph.cast(node[0], "float32"), node.numbers(2) or [0], constant(0, "float32")
    if node.choice("center_point_box", 0, 1):
        centres, sides = (graph.slice(boxes, 2, Span(first, 2)) for first in (0, 2))
        boxes = graph.concat([graph.apply(to, centres, graph.apply("mul", sides, 0.5)) for to in ("sub", "add")], 2)
    limits = [
        given if given.size else usual for given, usual in ((node[3], zero), (node[4], constant(math.nan, "float32")))
    ]
    kept = suppressed(graph, boxes, node[1], most, [*limits, zero])
    places, _, count = true_places(graph, graph.apply("greater_equal", kept, 0))
    owners = graph.slice(unravelled(graph, places, kept.shape, 1), 1, Span(0, 2))
    chosen = graph.cast(picked(graph, graph.reshape(kept, (kept.size,)), places), "int64")
    return Padded(graph.concat([owners, graph.along(chosen, 0, 2)], 1), 0, count)
