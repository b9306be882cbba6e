"""Softmax, normalisation and reductions."""

from tuner.frontends.spelling.axes import local_response, reduced, running_sums
from tuner.frontends.tflite.layout import channels_first, channels_last, is_image
from tuner.frontends.tflite.reading import Operator, reads
from tuner.graph.builder import Builder
from tuner.graph.nodes.axes import Softmax
from tuner.graph.nodes.images import NHWC
from tuner.graph.tensor import Tensor
from tuner.ops.views.axes import axis_number

_REDUCTIONS = {"MEAN": "mean", "SUM": "sum", "REDUCE_PROD": "prod"}
_REDUCTIONS |= {"REDUCE_MAX": "max", "REDUCE_ANY": "max", "REDUCE_MIN": "min", "REDUCE_ALL": "min"}
_LEAST_LENGTH = 1e-6


@reads(*_REDUCTIONS, static=(1,))
def _reduce(node: Operator, graph: Builder) -> Tensor:
    x, reduction = node[0], _REDUCTIONS[node.kind]
    axes = {axis_number(number, x.rank) for number in node.numbers(1) if x.rank}
    if is_image(graph, x):
        result = channels_last(
            graph, reduced(graph, reduction, channels_first(graph, x), (NHWC[axis] for axis in axes))
        )
    else:
        result = reduced(graph, reduction, x, axes)
    return (
        result
        if node.get("KeepDims")
        else graph.reshape(result, (size for axis, size in enumerate(x.shape) if axis not in axes))
    )


@reads("ARG_MAX", "ARG_MIN", static=(1,))
def _place(node: Operator, graph: Builder) -> Tensor:
    (axis,) = node.numbers(1)
    return graph.cast(reduced(graph, node.kind.lower().replace("_", ""), node[0], [axis], keep=False), node.out.dtype)


@reads("SOFTMAX", "LOG_SOFTMAX")
def _softmax(node: Operator, graph: Builder) -> Tensor:
    x, beta = node[0], node.get("Beta") if node.kind == "SOFTMAX" else 1
    scaled = x if beta == 1 else graph.apply("mul", x, beta)
    return graph.add(Softmax((scaled,), (axis_number(-1, x.rank),), node.kind == "LOG_SOFTMAX"))


@reads("L2_NORMALIZATION")
def _unit_length(node: Operator, graph: Builder) -> Tensor:
    return graph.apply("div", node[0], graph.apply("max", reduced(graph, "l2", node[0], [-1]), _LEAST_LENGTH))


@reads("LOCAL_RESPONSE_NORMALIZATION")
def _local_response(node: Operator, graph: Builder) -> Tensor:
    size = 2 * node.get("Radius") + 1
    numbers = (node.get("Alpha") * size, node.get("Beta"), node.get("Bias"))
    return channels_last(graph, local_response(graph, channels_first(graph, node[0]), size, *numbers))


@reads("CUMSUM", static=(1,))
def _running_sums(node: Operator, graph: Builder) -> Tensor:
    x, (axis,) = node[0], node.numbers(1)
    return running_sums(
        graph, x, axis_number(axis, x.rank), exclusive=node.get("Exclusive"), reverse=node.get("Reverse")
    )
