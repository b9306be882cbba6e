"""A mask leaves the epilogue of a float16 product whose result is watched for overflows.

Its infinities would look like an overflow at every run. The map that adds it instead can tell the two apart.
"""

from tuner.graph.graph import Graph, Rewriter
from tuner.graph.nodes.products import Product
from tuner.graph.status import hidden_tensors, masked_products
from tuner.graph.tensor import ABSENT, Tensor
from tuner.ops.gemm.lowering import IDENTITY


def with_masks_unfused(graph: Graph) -> Graph:
    if not (hidden := hidden_tensors(graph)):
        return graph
    masked = [graph.nodes[result] for result in masked_products(graph, hidden)]

    def unfused(result: Tensor, new: Rewriter) -> Tensor | None:
        if new.old_node not in masked or not isinstance(product := new.nodes[result], Product):
            return None
        if product.activation != IDENTITY or product.quantization:
            return None
        bias = product["bias"] and new.along(product["bias"], product.channel_axes[0], result.rank)
        total = new.add(product.with_inputs(bias=ABSENT, residual=ABSENT))
        for term in filter(None, (bias, product["residual"])):
            total = new.apply("add", total, term)
        return total

    return graph.rewrite(unfused) if masked else graph
