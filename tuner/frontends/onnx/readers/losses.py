"""The losses of classifiers."""

from tuner.frontends.onnx.reading import OnnxNode, reads
from tuner.frontends.spelling.axes import reduced
from tuner.graph.builder import Builder
from tuner.graph.nodes.axes import Softmax
from tuner.graph.nodes.indexing import Gather
from tuner.graph.nodes.node import require
from tuner.graph.tensor import Tensor, constant


@reads("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
def _loss(node: OnnxNode, graph: Builder) -> list[Tensor]:
    x, labels, ignored = node[0], graph.cast(node[1], "int64"), node.get("ignore_index")
    require(
        labels.shape == (x.shape[0], *x.shape[2:]), f"labels of shape {labels.shape} do not fit scores of {x.shape}"
    )
    logs = graph.add(Softmax((x,), (1,), log=True)) if node.op.startswith("Softmax") else x
    counts = constant(True) if ignored is None else graph.apply("not_equal", labels, ignored)
    labels = labels if ignored is None else graph.apply("where", counts, labels, 0)
    own = graph.add(Gather((logs, graph.reshape(labels, (x.shape[0], 1, *x.shape[2:]))), 1, True, negative=False))
    weights = graph.add(Gather((node[2], labels), 0, negative=False)) if node[2] else constant(1, x.dtype)
    weights = graph.expand(graph.apply("where", counts, graph.cast(weights, "float32"), 0), labels.shape)
    losses = graph.apply(
        "mul", graph.apply("where", counts, graph.apply("neg", graph.reshape(own, labels.shape)), 0), weights
    )
    if (reduction := node.choice("reduction", "mean", "sum", "none")) != "none":
        losses, total = (reduced(graph, "sum", terms, range(labels.rank), keep=False) for terms in (losses, weights))
        losses = graph.apply("div", losses, total) if reduction == "mean" else losses
    return [graph.cast(losses, x.dtype), logs]
