"""Operators that choose elements by their values, and a detector's ending."""

import numpy as np

from tuner.frontends.spelling.axes import reduced
from tuner.frontends.spelling.selection import picked, suppressed, top_k
from tuner.frontends.tflite.reading import Operator, reads
from tuner.graph.builder import Builder
from tuner.graph.nodes.axes import Pad
from tuner.graph.nodes.node import require
from tuner.graph.nodes.views import Span
from tuner.graph.tensor import Tensor, constant
from tuner.ops.map.expression import Expression, apply

_DETECTION = ("max_detections", "max_classes_per_detection", "num_classes", "nms_score_threshold", "nms_iou_threshold")
_SCALES = ("y_scale", "x_scale", "h_scale", "w_scale")


@reads("TOPK_V2", static=(1,))
def _top_k(node: Operator, graph: Builder) -> list[Tensor]:
    (k,), x = node.numbers(1), node.raw(0)
    values, places = top_k(graph, x, k, x.rank - 1)
    return [values, graph.cast(places, node.outputs[1].dtype)]


def _just_below(graph: Builder, limit: Tensor) -> Tensor:
    """For a comparison that includes its limit. A GPU may flush what lies nearer to 0 than a normal number."""

    def below(x: Expression) -> Expression:
        return apply("sub", x, apply("max", apply("mul", apply("abs", x), 2.0**-24 + 2.0**-47), 2.0**-126))

    return graph.map(below, limit)


def _filled_up(graph: Builder, x: Tensor, count: int) -> Tensor:
    """With zeros, along the first axis."""
    if not x.size:
        return graph.expand(constant(0, x.dtype), (count, *x.shape[1:]))
    sides = ((0, count - x.shape[0]), *[(0, 0)] * (x.rank - 1))
    return x if x.shape[0] == count else graph.add(Pad((x,), sides))


def _count(graph: Builder, mask: Tensor) -> Tensor:
    return reduced(graph, "sum", graph.cast(mask, "int32"), range(mask.rank), keep=False)


@reads("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5", static=(2,))
def _non_max_suppression(node: Operator, graph: Builder) -> list[Tensor]:
    (most,), is_soft = node.numbers(2), node.kind.endswith("5")
    sigma = node[5] if is_soft else constant(0, "float32")
    decay = graph.apply("where", graph.apply("greater", sigma, 0), graph.apply("div", -0.5, sigma), 0)
    given = (
        graph.with_rank(node[0], 3),
        graph.with_rank(node[1], 3),
        most,
        (_just_below(graph, node[3]), node[4], decay),
    )
    kept, scores = (graph.along(suppressed(graph, *given, gives_scores=which), 0, 1) for which in (False, True))
    results = [_filled_up(graph, x, most) for x in (graph.apply("max", kept, 0), scores)]
    return [*results[: 1 + is_soft], _count(graph, graph.apply("greater_equal", kept, 0))]


def _decoded(graph: Builder, codes: Tensor, anchors: Tensor, scales: list[float]) -> Tensor:
    """Both have a centre and a size. The result has two corners."""
    numbers = graph.apply("div", graph.slice(codes, 1, Span(0, 4)), constant(scales, "float32"))
    (shift, growth), (centre, size) = (
        [graph.slice(x, 1, Span(first, 2)) for first in (0, 2)] for x in (numbers, anchors)
    )
    middle = graph.apply("add", graph.apply("mul", shift, size), centre)
    reach = graph.apply("mul", graph.apply("mul", graph.apply("exp", growth), 0.5), size)
    return graph.concat([graph.apply(side, middle, reach) for side in ("sub", "add")], 1)


@reads("TFLite_Detection_PostProcess")
def _detections(node: Operator, graph: Builder) -> list[Tensor]:
    """Boxes, classes, scores and their count. The quick way suppresses once, by each box's best class."""
    usual = {"detections_per_class": 100, "use_regular_nms": False}
    most, each, classes, least_score, most_overlap, *scales, per_class, is_regular = node.custom_options(
        *_DETECTION, *_SCALES, **usual
    )
    codes, scores, anchors = node.reals
    count, fits = anchors.shape[0], codes.rank == scores.rank == 3 and anchors.shape[1:] == (4,)
    fits = fits and codes.shape[:2] == scores.shape[:2] == (1, count) and 0 <= scores.shape[2] - classes <= 1
    require(fits and min(most, each, classes, per_class) > 0, "the boxes, scores and anchors do not fit the options")
    boxes = _decoded(graph, graph.reshape(codes, codes.shape[1:]), anchors, scales)
    scores = graph.slice(graph.reshape(scores, scores.shape[1:]), 1, Span(scores.shape[2] - classes, classes))
    lowest = _just_below(graph, constant(least_score, "float32"))
    limits = (constant(most_overlap, "float32"), lowest, constant(0, "float32"))
    if is_regular:
        kept = suppressed(
            graph, graph.with_rank(boxes, 3), graph.with_rank(graph.transposed(scores), 3), per_class, limits
        )
        kept = graph.reshape(kept, kept.shape[1:])
        own = picked(graph, graph.transposed(scores), graph.apply("max", kept, 0), 1, elements=True)
        ranked = graph.apply("where", graph.apply("less", kept, 0), -np.inf, own)
        best, places = top_k(graph, graph.along(ranked, 0, 1), min(most, kept.size), 0)
        kinds, kept = graph.apply("div", places, kept.shape[1]), picked(graph, graph.along(kept, 0, 1), places)
        best, kinds = (graph.along(x, 0, 2) for x in (best, kinds))
    else:
        best, kinds = top_k(graph, scores, min(each, classes), 1)
        first = graph.along(graph.slice(best, 1, Span(0, 1)), 2, 3)
        kept = graph.along(suppressed(graph, graph.with_rank(boxes, 3), first, most, limits), 0, 1)
        best, kinds = (picked(graph, x, graph.apply("max", kept, 0)) for x in (best, kinds))
    found, rows = graph.apply("greater_equal", kept, 0), best.shape[1] if is_regular else each
    boxes = graph.reshape(picked(graph, boxes, graph.apply("max", kept, 0)), (kept.size, 1, 4))

    def listed(x: Tensor) -> Tensor:
        """From [detection, class, ...]."""
        x = graph.apply("where", graph.along(found, 0, x.rank), graph.cast(x, "float32"), 0)
        x = graph.transpose(graph.expand(x, (*best.shape, *x.shape[2:])), (1, 0, *range(2, x.rank)))
        x = graph.transpose(_filled_up(graph, x, rows), (1, 0, *range(2, x.rank)))
        return graph.with_rank(
            _filled_up(graph, graph.reshape(x, (kept.size * rows, *x.shape[2:])), most * each), x.rank
        )

    return [*map(listed, (boxes, kinds, best)), graph.reshape(graph.cast(_count(graph, found), "float32"), (1,))]
