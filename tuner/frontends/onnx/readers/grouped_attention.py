"""ONNX Runtime's GroupQueryAttention and RotaryEmbedding, with which its builder writes language models."""

import math
from dataclasses import dataclass, replace

from tuner.frontends.onnx.readers.attention import heads_like
from tuner.frontends.onnx.readers.transformers import parts_of
from tuner.frontends.onnx.reading import RUNTIME, OnnxNode, read_as, reads
from tuner.frontends.spelling.arithmetic import matrix_product
from tuner.graph.builder import Builder
from tuner.graph.nodes.attention import Attention
from tuner.graph.nodes.axes import Normalize, Softmax
from tuner.graph.nodes.indexing import Gather
from tuner.graph.nodes.node import require
from tuner.graph.nodes.views import Span
from tuner.graph.tensor import ABSENT, Tensor, constant
from tuner.ops.attention.masking import Masking
from tuner.ops.map.expression import Expression, apply, cast
from tuner.plan.sizes import maximum

_HEADS_FIRST = (0, 2, 1, 3)
_BAD_INDEX = -1


def _counted_from(graph: Builder, first: Tensor, batch: int, count: int) -> Tensor:
    """Positions as [batch, count]."""
    return graph.expand(
        graph.apply("add", graph.reshape(first, (first.size, 1)), graph.positions(count)), (batch, count)
    )


def rotary_depth(node: OnnxNode) -> int:
    """Of a head that com.microsoft's RotaryEmbedding turns."""
    x, pairs, heads = node[0], node[2].shape[-1], node.get("num_heads", 0)
    node.choice("is_packed_batching", 0)
    node.choice("scale", 1.0)
    require(
        x.rank in (3, 4) and node[2].rank == 2 and node[2].shape == node[3].shape, "the operands' shapes do not fit"
    )
    depth = x.shape[3] if x.rank == 4 else x.shape[2] // heads if heads > 0 else 2 * pairs
    fits = (node.get("rotary_embedding_dim") or depth) == 2 * pairs <= depth and not x.shape[-1] % depth
    require(fits, f"tables of {pairs} pairs do not fit heads of {depth}")
    return depth


def _rotated(
    node: OnnxNode, graph: Builder, x: Tensor, tables: list[Tensor], positions: Tensor, **options: int
) -> Tensor:
    operands = (x, *(graph.cast(table, x.dtype) for table in tables), positions)
    return read_as("RotaryEmbedding", node, graph, *operands, rotary_embedding_dim=2 * tables[0].shape[1], **options)


@reads(RUNTIME + "RotaryEmbedding")
def _rotary(node: OnnxNode, graph: Builder) -> Tensor:
    """A single position is that of the first token."""
    x, positions, depth = node[0], node[1], rotary_depth(node)
    if positions.rank < 2:
        require(positions.size == 1, "the positions must be one number, or a matrix")
        positions = _counted_from(graph, positions, 1, x.shape[-2])
    return _rotated(node, graph, x, [node[2], node[3]], positions, num_heads=x.shape[-1] // depth)


@dataclass(frozen=True)
class Grouped:
    """What a GroupQueryAttention node does, wherever its cache lies."""

    node: OnnxNode
    graph: Builder

    @property
    def window(self) -> int:
        """The keys that a query sees, its own among them. 0 for all."""
        window: int = self.node.get("local_window_size", -1)
        require(window == -1 or (window > 0 and self.is_causal), f"local_window_size = {window} is not supported")
        return max(window, 0)

    @property
    def is_causal(self) -> bool:
        return bool(self.node.choice("causal", 1, 0))

    @property
    def has_window_cache(self) -> bool:
        """Its past and present hold only the latest positions."""
        return bool(self.node.choice("sliding_window_cache", 0, 1))

    def tables(self, depth: int) -> list[Tensor]:
        """The rotary cosines and sines, if it turns its heads."""
        tables = [self.node[7], self.node[8]]
        if not self.node.choice("do_rotary", 0, 1):
            return []
        fits = tables[0].rank == 2 and tables[0].shape == tables[1].shape and 0 < 2 * tables[0].shape[1] <= depth
        require(fits, f"the rotary tables do not fit heads of {depth}")
        return tables

    def operands(self) -> list[Tensor]:
        """The queries, keys and values as [batch, position, head, depth], with their norms."""
        node, graph = self.node, self.graph
        heads, kv_heads, given = node.get("num_heads", 0), node.get("kv_num_heads", 0), [node[0], node[1], node[2]]
        require(
            0 < kv_heads <= heads and not heads % kv_heads, f"{kv_heads} heads of keys cannot serve {heads} of queries"
        )
        require(given[0].rank == 3, "the queries must have three axes")
        (batch, length, width), counts = given[0].shape, (heads, kv_heads, kv_heads)
        depth = width // (heads if given[1] else sum(counts))
        if not given[1] and not given[2]:
            given = parts_of(graph, given[0], 2, [count * depth for count in counts])
        for x, count in zip(given, counts, strict=True):
            require(
                x.shape == (batch, length, count * depth),
                f"the shape {x.shape} is not that of {count} heads of {depth}",
            )
        q, k, v = (graph.reshape(x, (batch, length, count, depth)) for x, count in zip(given, counts, strict=True))
        return [self._normalized(q, node[14], "q"), self._normalized(k, node[15], "k"), v]

    def _normalized(self, x: Tensor, weights: Tensor, role: str) -> Tensor:
        epsilon = self.node.get(f"{role}_norm_epsilon", self.node.get("qk_norm_epsilon", 1e-6))
        return self.graph.add(Normalize((x, weights), (3,), epsilon, rms=True)) if weights else x

    def attended(self, q: Tensor, k: Tensor, v: Tensor, seen: Tensor, bias: Tensor = ABSENT) -> Tensor:
        """Of tensors by heads. If it is causal, no query sees a later key than it would as one of the last."""
        node, graph = self.node, self.graph
        (batch, heads, queries, depth), (_, kv_heads, keys, _) = q.shape, k.shape
        scale, cap, sinks = node.get("scale") or depth**-0.5, node.get("softcap", 0), node[11]
        if node.get("smooth_softmax") == 1 and not sinks:
            sinks = constant(0, q.dtype)
        if cap <= 0 and not sinks:
            mask = graph.apply("where", seen, bias, -math.inf) if bias else seen
            return graph.add(Attention((q, k, v, mask, ABSENT), scale, Masking(), causal=self.is_causal))
        grouped = (batch, kv_heads, heads // kv_heads * queries)
        scores = matrix_product(graph, graph.reshape(q, (*grouped, depth)), k, adj_rhs=True, alpha=scale)
        scores = graph.reshape(scores, (batch, heads, queries, keys))
        scores = graph.apply("scaled_tanh", scores, cap, 1 / cap) if cap > 0 else scores
        scores = graph.apply("add", scores, bias) if bias else scores
        if self.is_causal:
            ahead = graph.apply("sub", graph.positions(keys), graph.along(graph.positions(queries), 0, 2))
            earlier = graph.apply("less_equal", ahead, keys - queries)
            seen = graph.apply("and", seen, earlier) if seen else earlier
        scores = graph.apply("where", seen, scores, -math.inf)
        if sinks:  # each is the score of a key that has no value
            scores = graph.concat([scores, graph.expand(graph.along(sinks, 1, 4), (batch, heads, queries, 1))], 3)
        weights = graph.slice(graph.add(Softmax((scores,), (3,))), 3, Span(0, keys))
        return graph.reshape(matrix_product(graph, graph.reshape(weights, (*grouped, keys)), v), q.shape)


@dataclass(frozen=True)
class _Lengths:
    """Where the sequences of a batch stand. Each is [batch, 1, 1], and is known only on the device."""

    graph: Builder
    total: Tensor
    past: Tensor
    first: Tensor
    """The position of the past's first row."""
    fits: Tensor
    """False makes the run fail."""

    def rows(self, past: Tensor, new: Tensor, first: Tensor, count: int) -> Tensor:
        """So many positions from `first` on. Those that neither has are zeros, whatever lies in the past's buffer."""
        graph, (batch, heads, length, depth) = self.graph, new.shape
        held, zeros = past.shape[2] if past else 0, graph.expand(constant(0, new.dtype), (batch, heads, 1, depth))
        joined = graph.concat([*filter(None, [past]), new, zeros], 2)

        def place(
            position: Expression, past: Expression, first: Expression, held: Expression, length: Expression
        ) -> Expression:
            ahead = apply("sub", position, past)
            return apply(
                "where",
                apply("less", ahead, 0),
                apply("sub", position, first),
                apply("add", held, apply("min", ahead, length)),
            )

        positions = graph.apply("add", first, graph.positions(count))
        places = graph.map(place, positions, self.past, self.first, graph.sizes(held), graph.sizes(length))
        starts = graph.apply("mul", graph.reshape(graph.positions(batch * heads), (batch, heads, 1)), joined.shape[2])
        places = graph.apply("where", self.fits, graph.apply("add", places, starts), _BAD_INDEX)
        flat = graph.reshape(joined, (batch * heads * joined.shape[2], depth))
        return graph.add(Gather((flat, places), 0, negative=False))


def _evicted(graph: Builder, length: Tensor, capacity: int, window: int) -> Tensor:
    """The positions that a window's cache has dropped by then. When it is full, it drops all that it can."""

    def dropped(length: Expression, capacity: Expression, at_once: Expression) -> Expression:
        excess = apply("max", apply("sub", length, capacity), 0)
        return apply("mul", apply("div", apply("add", excess, apply("sub", at_once, 1)), at_once), at_once)

    return graph.map(dropped, length, graph.sizes(capacity), graph.sizes(capacity - window + 1))


def _lengths(grouped: Grouped, batch: int, queries: int, held: int, longest: int) -> _Lengths:
    graph, given = grouped.graph, grouped.node[5]
    require(given.size == batch, f"seqlens_k must have a number for each of {batch!r} sequences")
    total = graph.map(lambda last: apply("add", cast(last, "int64"), 1), graph.reshape(given, (batch, 1, 1)))
    past = graph.apply("max", graph.apply("sub", total, queries), 0)
    first = _evicted(graph, past, held, grouped.window) if grouped.has_window_cache else constant([[[0]]], "int64")
    fits = graph.apply("and", graph.apply("greater", total, 0), graph.apply("less_equal", total, longest))
    fits = graph.apply("and", fits, graph.apply("less_equal", graph.apply("sub", past, first), held))
    return _Lengths(graph, total, past, first, fits)


def _seen(grouped: Grouped, lengths: _Lengths, queries: int, keys: Tensor) -> Tensor:
    """As [batch, 1, query, key], for the keys at these positions."""
    graph = grouped.graph
    if grouped.is_causal:
        behind = graph.apply("sub", graph.apply("add", lengths.past, graph.along(graph.positions(queries), 0, 2)), keys)
        seen = graph.apply("greater_equal", behind, 0)
        seen = graph.apply("and", seen, graph.apply("less", behind, grouped.window)) if grouped.window else seen
    else:
        seen = graph.apply("less", keys, lengths.total)
    return graph.reshape(seen, (seen.shape[0], 1, *seen.shape[1:]))


@reads(RUNTIME + "GroupQueryAttention", static=(6,))
def _group_query_attention(node: OnnxNode, graph: Builder) -> list[Tensor]:
    """The past may be a buffer with room to spare, and the present then has its size."""
    grouped, pasts, bias = Grouped(node, graph), (node[3], node[4]), node[10]
    q, k, v = (graph.transpose(x, _HEADS_FIRST) for x in grouped.operands())
    (batch, kv_heads, queries, depth), [longest] = k.shape, node.numbers(6)
    held = pasts[0].shape[2] if pasts[0].rank == 4 else 0
    for past in pasts if any(pasts) else ():
        require(past.shape == (batch, kv_heads, held, depth), f"the past's shape {past.shape} does not fit the keys")
    require(queries <= longest, f"total_sequence_length is {longest!r}, but there are {queries!r} new tokens")
    if grouped.has_window_cache:
        require(0 < grouped.window <= held, f"a window's cache needs a past with room for {grouped.window} positions")
        require(not bias, "a window's cache cannot go with a bias")
    lengths = _lengths(grouped, batch, queries, held, longest)
    if tables := grouped.tables(depth):
        is_prompt = node[9] and queries == longest  # which counts on from the first position that it is given
        first = graph.slice(graph.reshape(node[9], (node[9].size,)), 0, Span(0, 1)) if is_prompt else lengths.past
        positions = node[9] if node[9] and not is_prompt else _counted_from(graph, first, batch, queries)
        turning = replace(node, attributes={"interleaved": node.get("rotary_interleaved")})
        q, k = (_rotated(turning, graph, x, tables, positions) for x in (q, k))
    if grouped.has_window_cache:
        keys, first = held + queries, _evicted(graph, lengths.total, held, grouped.window)
        staged = [lengths.rows(past, new, lengths.first, keys) for past, new in zip(pasts, (k, v), strict=True)]
        presents = [lengths.rows(past, new, first, held) for past, new in zip(pasts, (k, v), strict=True)]
    else:
        keys, room = longest, maximum(held, longest)
        presents = [lengths.rows(past, new, lengths.first, room) for past, new in zip(pasts, (k, v), strict=True)]
        staged = [graph.slice(present, 2, Span(0, keys)) for present in presents]
    seen = _seen(grouped, lengths, queries, graph.apply("add", lengths.first, graph.positions(keys)))
    return [heads_like(graph, grouped.attended(q, staged[0], staged[1], seen, bias), node[0]), *presents]
