"""What ONNX Runtime's transformer optimiser writes, as its CPU kernels compute it. The passes fuse it again."""

from itertools import accumulate, pairwise

from tuner.frontends.onnx.readers.attention import LOWEST, by_heads, heads_like
from tuner.frontends.onnx.reading import RUNTIME, OnnxNode, read_as, reads
from tuner.frontends.spelling.arithmetic import matrix_product
from tuner.frontends.spelling.axes import reduced
from tuner.graph.builder import Builder
from tuner.graph.nodes.axes import Normalize, Softmax
from tuner.graph.nodes.indexing import Gather
from tuner.graph.nodes.node import require
from tuner.graph.nodes.views import Span
from tuner.graph.tensor import ABSENT, Tensor, constant


def parts_of(graph: Builder, x: Tensor, axis: int, sizes: list[int]) -> list[Tensor]:
    require(sum(sizes) == x.shape[axis], f"parts of the sizes {sizes[:8]} do not add up to {x.shape[axis]!r}")
    return [graph.slice(x, axis, Span.between(*ends)) for ends in pairwise(accumulate(sizes, initial=0))]


def _heads(node: OnnxNode, graph: Builder, x: Tensor) -> Tensor:
    heads = node.get("num_heads", 0)
    fits = heads > 0 and (x.shape[1] == heads if x.rank == 4 else x.rank == 3 and x.shape[2] % heads == 0)
    require(fits, f"a tensor of shape {x.shape} does not have {heads} heads")
    return by_heads(graph, x, heads)


def _unpadded(graph: Builder, mask: Tensor, batch: int, keys: int) -> Tensor:
    """True for the keys that count. The mask has a number for each, or each sequence's end and perhaps its start."""
    if mask.rank in (2, 3):
        require(mask.shape[-1] == keys, f"a mask of shape {mask.shape} does not fit {keys!r} keys")
        return graph.apply("greater", graph.reshape(mask, (mask.shape[0], *[1] * (4 - mask.rank), *mask.shape[1:])), 0)
    require(mask.rank == 1 and mask.size in (batch, 2 * batch), f"a mask of shape {mask.shape} is not supported")
    places, limits = graph.positions(keys), graph.along(graph.cast(mask, "int64"), 0, 4)
    seen = graph.apply("less", places, graph.slice(limits, 0, Span(0, batch)))
    if mask.size == batch:
        return seen
    return graph.apply("and", seen, graph.apply("greater_equal", places, graph.slice(limits, 0, Span(batch, batch))))


def _attended(
    node: OnnxNode, graph: Builder, q: Tensor, k: Tensor, v: Tensor, *, past: int, padding: Tensor, bias: Tensor
) -> Tensor:
    """Of tensors by heads, with `past` keys before the first query's own. Padding is only lowered, and not hidden."""
    (batch, _, queries, depth), keys, lowest = q.shape, k.shape[2], LOWEST[q.dtype]
    mask, lowered = ABSENT, max(node.get("mask_filter_value", -1e4), lowest)
    if padding:
        mask = graph.apply("where", _unpadded(graph, padding, batch, keys), 0.0, lowered)
    if node.get("unidirectional"):
        ahead = graph.apply("sub", graph.positions(keys), graph.along(graph.positions(queries), 0, 2))
        mask = graph.apply("where", graph.apply("less_equal", ahead, past), mask or 0.0, lowest)
    scores = matrix_product(graph, q, k, adj_rhs=True, alpha=node.get("scale") or depth**-0.5)
    for term in filter(None, (bias, mask)):
        scores = graph.apply("add", scores, graph.cast(term, q.dtype))
    return heads_like(graph, matrix_product(graph, graph.add(Softmax((scores,), (3,))), v), node[0])


@reads(RUNTIME + "Attention", RUNTIME + "QAttention")
def _self_attention(node: OnnxNode, graph: Builder) -> list[Tensor]:
    """With the projections. The past and the present hold the keys and then the values."""
    if node.op.endswith("QAttention"):
        operands = (node[place] for place in (0, 1, 3, 4, 6, 7))
        projected = read_as(RUNTIME + "MatMulIntegerToFloat", node, graph, *operands)
        padding, past, bias = node[5], node[8], ABSENT
    else:
        projected, padding, past, bias = matrix_product(graph, node[0], node[1]), node[3], node[4], node[5]
    require(projected.rank == 3, "the input must have three axes")
    projected = graph.apply("add", projected, node[2]) if node[2] else projected
    widths = node.get("qkv_hidden_sizes") or [projected.shape[2] // 3] * 3
    q, k, v = (_heads(node, graph, part) for part in parts_of(graph, projected, 2, widths))
    if past:
        old_keys, old_values = (graph.reshape(part, past.shape[1:]) for part in parts_of(graph, past, 0, [1, 1]))
        k, v = graph.concat([old_keys, k], 2), graph.concat([old_values, v], 2)
    result = _attended(node, graph, q, k, v, past=past.shape[3] if past else 0, padding=padding, bias=bias)
    return [result, graph.concat([graph.with_rank(x, 5) for x in (k, v)], 0) if node.outputs > 1 else ABSENT]


@reads(RUNTIME + "MultiHeadAttention")
def _multi_head_attention(node: OnnxNode, graph: Builder) -> list[Tensor]:
    """Keys and values that come by heads are an encoder's, from an earlier run, and have their biases already."""
    q, k, v = node[0], node[1], node[2]
    require(q.rank == 3 and k.rank == v.rank and k.rank in (3, 4), "packed queries, keys and values are not supported")
    if node[3]:
        width = q.shape[2]
        biases = parts_of(graph, node[3], 0, [width, width, node[3].size - 2 * width])
        q, k, v = (graph.apply("add", x, bias) if x.rank == 3 else x for x, bias in zip((q, k, v), biases, strict=True))
    q, k, v = (_heads(node, graph, x) for x in (q, k, v))
    if past := node[6]:
        require(node[1].rank == 3, "a past cannot go with keys that come by heads")
        k, v = graph.concat([past, k], 2), graph.concat([node[7], v], 2)
    if node.get("unidirectional"):
        require(q.shape[2] == node[1].shape[-2], "unidirectional needs a new key for each query")
    return [_attended(node, graph, q, k, v, past=past.shape[2] if past else 0, padding=node[4], bias=node[5]), k, v]


@reads(RUNTIME + "EmbedLayerNormalization")
def _embedding(node: OnnxNode, graph: Builder) -> list[Tensor]:
    """The second result counts each sequence's tokens, for attention to take as its end."""
    node.choice("mask_index_type", 1, 0)  # it only says whether that result is wanted
    require(bool(node[1]) == bool(node[4]), "segments need both their ids and their embedding")

    def rows(table: Tensor, ids: Tensor) -> Tensor:
        return graph.add(Gather((table, ids), 0, negative=False))

    batch, length = node[0].shape
    require(node[8] or length <= node[3].shape[0], f"{length!r} tokens are more than the {node[3].shape[0]} positions")
    positions = rows(node[3], node[8]) if node[8] else graph.slice(node[3], 0, Span(0, length))
    total = graph.apply("add", rows(node[2], node[0]), positions)
    total = graph.apply("add", total, rows(node[4], node[1])) if node[1] else total
    result = graph.add(Normalize((total, node[5], node[6]), (2,), node.get("epsilon", 1e-12)))
    if not node[7]:
        return [result, graph.expand(constant(0, "int32"), (batch,)), total]
    return [
        result,
        reduced(graph, "sum", graph.cast(graph.apply("equal", node[7], 1), "int32"), [1], keep=False),
        total,
    ]
