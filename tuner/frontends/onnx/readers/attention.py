"""Attention and rotary embeddings. Attention is spelled out, and a pass fuses it where its kernel fits."""

import math
from dataclasses import replace

from tuner.frontends.onnx.reading import OnnxNode, reads
from tuner.frontends.spelling.arithmetic import matrix_product
from tuner.frontends.spelling.axes import reduced
from tuner.graph.builder import Builder
from tuner.graph.nodes.axes import Pad, Softmax
from tuner.graph.nodes.indexing import Gather
from tuner.graph.nodes.views import Span
from tuner.graph.tensor import ABSENT, NARROW_FLOATS, Tensor, constant

LOWEST = {"float32": -(2 - 2**-23) * 2.0**127} | {name: -greatest for name, (_, greatest) in NARROW_FLOATS.items()}


def by_heads(graph: Builder, x: Tensor, heads: int) -> Tensor:
    """As [batch, head, position, depth], from that or from [batch, position, all heads' depths]."""
    if x.rank == 4:
        return x
    return graph.transpose(graph.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), (0, 2, 1, 3))


def heads_like(graph: Builder, x: Tensor, given: Tensor) -> Tensor:
    batch, heads, positions, depth = x.shape
    return x if given.rank == 4 else graph.reshape(graph.transpose(x, (0, 2, 1, 3)), (batch, positions, heads * depth))


def _repeated(graph: Builder, x: Tensor, heads: int) -> Tensor:
    batch, own, *rest = x.shape
    spread = graph.expand(graph.reshape(x, (batch, own, 1, *rest)), (batch, own, heads // own, *rest))
    return graph.reshape(spread, (batch, heads, *rest))


def _masks(node: OnnxNode, graph: Builder, queries: int, keys: int) -> list[Tensor]:
    """Each is added to the scores, or is true where a key is seen."""
    mask, past, lengths = node[3], node[4], node[6] and graph.along(node[6], 0, 4)
    if mask and mask.shape[-1] < keys:
        sides = (*[(0, 0)] * (mask.rank - 1), (0, keys - mask.shape[-1]))
        mask = graph.add(Pad((mask,), sides, fill=False if mask.dtype == "bool" else -math.inf))
    masks = [mask] if mask else []
    if lengths:
        masks.append(graph.apply("less", graph.cast(graph.positions(keys), lengths.dtype), lengths))
    left, right = node.get("left_window_size", -1), 0 if node.get("is_causal") else node.get("right_window_size", -1)
    if max(left, right) >= 0:
        count = replace(graph.sizes(queries), varies=True)
        start = past.shape[2] if past else graph.apply("sub", lengths, count) if lengths else 0
        rows = graph.along(graph.positions(queries), 0, 2)
        ahead = graph.apply("sub", graph.apply("sub", graph.positions(keys), rows), start)
        masks += [graph.apply("less_equal", ahead, right)] if right >= 0 else []
        masks += [graph.apply("greater_equal", ahead, -left)] if left >= 0 else []
    return masks


def _bias(node: OnnxNode, graph: Builder, queries: int, keys: int) -> Tensor:
    """All the masks as one that is added, so that a NaN shows through it as the standard says."""
    bias = ABSENT
    for mask in _masks(node, graph, queries, keys):
        added = graph.apply("where", mask, 0.0, -math.inf) if mask.dtype == "bool" else mask
        added = graph.cast(added, node[0].dtype)
        bias = graph.apply("add", bias, added) if bias else added
    return bias


def _rows_that_see(graph: Builder, bias: Tensor) -> Tensor:
    """Absent if all are known to. The others get zeros. As in ONNX Runtime, the lowest float hides a key too."""
    highest = reduced(graph, "max", graph.with_rank(bias, 4), [3])
    rows = graph.apply("not", graph.apply("less_equal", highest, LOWEST[bias.dtype]))
    values = rows.known_value
    return ABSENT if values is not None and values.all() else rows


@reads("Attention")
def _attention(node: OnnxNode, graph: Builder) -> list[Tensor]:
    q = by_heads(graph, node[0], node.get("q_num_heads"))
    k, v = (by_heads(graph, node[place], node.get("kv_num_heads")) for place in (1, 2))
    if node[4]:
        k, v = graph.concat([node[4], k], 2), graph.concat([node[5], v], 2)
    (_, heads, queries, depth), cap = q.shape, node.get("softcap")
    raw = matrix_product(graph, q, _repeated(graph, k, heads), adj_rhs=True, alpha=node.get("scale", depth**-0.5))
    masked = capped = graph.apply("mul", graph.apply("tanh", graph.apply("div", raw, cap)), cap) if cap else raw
    if bias := _bias(node, graph, queries, k.shape[2]):
        masked = graph.apply("add", capped, bias)
    weights = graph.add(Softmax((masked,), (3,)))
    if rows := bias and _rows_that_see(graph, bias):
        weights = graph.apply("where", rows, weights, 0.0)
    result = matrix_product(graph, graph.cast(weights, v.dtype), _repeated(graph, v, heads))
    scores = (raw, capped, masked, weights)[node.get("qk_matmul_output_mode", 0)] if node.outputs > 3 else ABSENT
    return [heads_like(graph, graph.cast(result, q.dtype), node[0]), k, v, scores]


@reads("RotaryEmbedding")
def _rotary(node: OnnxNode, graph: Builder) -> Tensor:
    """The two elements of each pair get an axis, along which a view exchanges them."""
    x = by_heads(graph, node[0], node.get("num_heads"))
    width = node.get("rotary_embedding_dim") or x.shape[3]
    axis, pairs = (4, (width // 2, 2)) if node.get("interleaved") else (3, (2, width // 2))

    def spread(table: Tensor) -> Tensor:
        angles = graph.add(Gather((table, node[3]), 0, negative=False)) if node[3] else table
        sizes = (1 if place == axis else size for place, size in enumerate(pairs, start=3))
        return graph.reshape(angles, (angles.shape[0], 1, angles.shape[1], *sizes))

    paired = graph.reshape(graph.slice(x, 3, Span(0, width)), (*x.shape[:3], *pairs))
    signs = graph.along(graph.cast(constant([-1, 1], "int32"), x.dtype), axis, 5)
    turned = graph.apply("mul", graph.slice(paired, axis, Span(1, 2, -1)), signs)
    total = graph.apply("add", graph.apply("mul", paired, spread(node[1])), graph.apply("mul", turned, spread(node[2])))
    rest = graph.slice(x, 3, Span.between(width, x.shape[3]))
    return heads_like(graph, graph.concat([graph.reshape(total, (*x.shape[:3], width)), rest], 3), node[0])
