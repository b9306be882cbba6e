"""Softmax, normalisation and reductions."""

import math

from tuner.frontends.onnx.files import dtype_of
from tuner.frontends.onnx.reading import RUNTIME, OnnxNode, reads
from tuner.frontends.spelling.axes import reduced
from tuner.graph.builder import Builder
from tuner.graph.folding import peak
from tuner.graph.nodes.axes import Normalize, Softmax
from tuner.graph.nodes.node import require
from tuner.graph.tensor import ABSENT, NARROW_FLOATS, Tensor
from tuner.ops.map.expression import apply

_REDUCTIONS = {
    **{f"Reduce{name}": name.lower() for name in ("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2")},
    "ReduceSumSquare": "sum_square",
    "ReduceLogSum": "log_sum",
    "ReduceLogSumExp": "log_sum_exp",
}
_MAX_CENTRE = 16
"""A batch norm that subtracts more would cancel most digits of a 16-bit product, so it is one step in float32."""


@reads(*_REDUCTIONS, static=(1,))
def _reduce(node: OnnxNode, graph: Builder) -> Tensor:
    default = range(0 if node.get("noop_with_empty_axes") else node[0].rank)
    axes = node.numbers(1, "axes") or default
    return reduced(graph, _REDUCTIONS[node.op], node[0], axes, keep=node.get("keepdims", 1))


@reads("ArgMax", "ArgMin")
def _place(node: OnnxNode, graph: Builder) -> Tensor:
    reduction = node.op.lower() + "_last" * bool(node.get("select_last_index"))
    return reduced(graph, reduction, node[0], [node.axis(0)], keep=node.get("keepdims", 1))


@reads("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(node: OnnxNode, graph: Builder) -> Tensor:
    return reduced(graph, "max" if "Max" in node.op else "mean", node[0], range(2, node[0].rank))


@reads("GlobalLpPool")
def _global_norm(node: OnnxNode, graph: Builder) -> Tensor:
    x, p = node[0], node.get("p", 2)
    powers = graph.apply("pow", graph.apply("abs", graph.cast(x, "float32")), p)
    return graph.cast(graph.apply("pow", reduced(graph, "sum", powers, range(2, x.rank)), 1 / p), x.dtype)


@reads("Hardmax")
def _hardmax(node: OnnxNode, graph: Builder) -> Tensor:
    x, axis = node[0], node.axis(-1 if node.opset >= 13 else 1)
    rows = x if node.opset >= 13 else graph.reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:])))
    places = graph.along(graph.positions(rows.shape[axis]), axis, rows.rank)
    return graph.reshape(
        graph.cast(graph.apply("equal", places, reduced(graph, "argmax", rows, [axis])), x.dtype), x.shape
    )


@reads("Softmax", "LogSoftmax")
def _softmax(node: OnnxNode, graph: Builder) -> Tensor:
    axes = [node.axis(-1)] if node.opset >= 13 else range(node.axis(1), node[0].rank)
    return graph.add(Softmax((node[0],), tuple(axes), node.op == "LogSoftmax"))


@reads("BatchNormalization")
def _batch_norm(node: OnnxNode, graph: Builder) -> Tensor:
    require(not node.get("training_mode") and node.outputs == 1, "training is not supported")
    x = node[0]
    scale, bias, mean, variance = (graph.along(graph.cast(tensor, "float32"), 1, x.rank) for tensor in node.inputs[1:])
    factor = graph.apply("div", scale, graph.apply("sqrt", graph.apply("add", variance, node.get("epsilon", 1e-5))))
    centre = graph.apply("mul", mean, factor)
    shift = graph.apply("sub", bias, centre)
    if x.dtype in NARROW_FLOATS:
        if not shift.is_constant or peak(centre) > _MAX_CENTRE:
            return graph.map(lambda x, a, b: apply("add", apply("mul", x, a), b), x, factor, shift, dtype=x.dtype)
        factor, shift = (graph.map(lambda exact: exact, numbers, dtype=x.dtype) for numbers in (factor, shift))
    return graph.apply("add", graph.apply("mul", x, factor), shift)


@reads("InstanceNormalization", "GroupNormalization")
def _group_norm(node: OnnxNode, graph: Builder) -> Tensor:
    n, channels, *image = node[0].shape
    groups = node.get("num_groups", channels)
    x = graph.reshape(node[0], (n, groups, channels // groups, *image))
    weights = (graph.reshape(tensor, (groups, tensor.size // groups, *[1] * len(image))) for tensor in node.inputs[1:3])
    normalised = graph.add(Normalize((x, *weights), tuple(range(2, x.rank)), node.get("epsilon", 1e-5)))
    return graph.reshape(normalised, node[0].shape)


@reads("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
def _layer_norm(node: OnnxNode, graph: Builder) -> list[Tensor]:
    x, epsilon, rms = node[0], node.get("epsilon", 1e-5), node.op != "LayerNormalization"
    axes = tuple(range(node.axis(-1), x.rank))
    results = [graph.add(Normalize((x, node[1], node[2]), axes, epsilon, rms))]
    if node.outputs > 1:
        wide = graph.cast(x, "float32")
        results += [] if rms else [reduced(graph, "mean", wide, axes)]
        variance = reduced(
            graph, "mean", graph.apply("square", wide if rms else graph.apply("sub", wide, results[1])), axes
        )
        results.append(graph.apply("rsqrt", graph.apply("add", variance, epsilon)))
    return [results[0], *(graph.cast(statistic, dtype_of(node.get("stash_type", 1))) for statistic in results[1:])]


@reads(RUNTIME + "SkipLayerNormalization", RUNTIME + "SkipSimplifiedLayerNormalization")
def _skip_layer_norm(node: OnnxNode, graph: Builder) -> list[Tensor]:
    rms = "Simplified" in node.op
    shift, bias = (ABSENT, node[3]) if rms else (node[3], node[4])
    total = graph.apply("add", graph.apply("add", node[0], bias) if bias else node[0], node[1])
    result = graph.add(Normalize((total, node[2], shift), (total.rank - 1,), node.get("epsilon", 1e-12), rms))
    return [result, ABSENT, ABSENT, total]


@reads("LpNormalization")
def _unit_length(node: OnnxNode, graph: Builder) -> Tensor:
    length = reduced(graph, f"l{node.choice('p', 2, 1)}", node[0], [node.axis(-1)])
    return graph.apply("where", graph.apply("equal", length, 0), 0, graph.apply("div", node[0], length))


@reads("MeanVarianceNormalization")
def _standardised(node: OnnxNode, graph: Builder) -> Tensor:
    x, axes = graph.cast(node[0], "float32"), node.get("axes", (0, 2, 3)) or range(node[0].rank)
    centred = graph.apply("sub", x, reduced(graph, "mean", x, axes))
    deviation = graph.apply("sqrt", reduced(graph, "mean", graph.apply("square", centred), axes))
    divisor = graph.apply("add", deviation, node.get("epsilon", 1e-9))
    return graph.cast(graph.apply("div", centred, divisor), node[0].dtype)
