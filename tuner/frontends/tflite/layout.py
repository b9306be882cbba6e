"""TFLite's images are NHWC, and the graph's nodes take NCHW. Between two operators the transposes cancel."""

from collections.abc import Callable

from tuner.graph.builder import Builder
from tuner.graph.nodes.images import NHWC
from tuner.graph.nodes.node import inverse, require
from tuner.graph.nodes.views import Transpose
from tuner.graph.tensor import Tensor

NCHW = inverse(NHWC)


def channels_first(graph: Builder, x: Tensor) -> Tensor:
    require(x.rank == 4, f"an image has four axes, and not the shape {x.shape}")
    return graph.transpose(x, NCHW)


def channels_last(graph: Builder, x: Tensor) -> Tensor:
    return graph.transpose(x, NHWC)


def is_image(graph: Builder, x: Tensor) -> bool:
    """Whether it is a view of a tensor in NCHW."""
    view = graph.made_by(Transpose, x)
    return bool(view and view.order == NHWC)


def elementwise(graph: Builder, function: Callable[..., Tensor], *operands: Tensor) -> Tensor:
    """Computed on the near side of an image's transpose, so that none parts the nodes that passes fuse."""
    if not any(is_image(graph, x) for x in operands) or any(x.rank > 4 for x in operands):
        return function(*operands)
    moved = (channels_first(graph, graph.with_rank(x, 4)) if x.rank else x for x in operands)
    return channels_last(graph, function(*moved))
