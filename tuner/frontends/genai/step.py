"""A decoder's ONNX nodes as one step. Those that touch the cache are read so that it is written in place."""

from collections.abc import Mapping, Set
from dataclasses import replace

from tuner.frontends.onnx.readers.grouped_attention import Grouped, rotary_depth
from tuner.frontends.onnx.reading import READERS, RUNTIME, OnnxNode, Read, Reader, read_as
from tuner.frontends.spelling.decoding import Decoding
from tuner.graph.builder import Builder
from tuner.graph.nodes.axes import Normalize
from tuner.graph.nodes.elementwise import Map
from tuner.graph.nodes.node import require
from tuner.graph.nodes.products import Product
from tuner.graph.nodes.views import Reshape, Span
from tuner.graph.tensor import ABSENT, Tensor
from tuner.plan.sizes import same

GROUPED, ROTARY, MANY_HEADS = (RUNTIME + op for op in ("GroupQueryAttention", "RotaryEmbedding", "MultiHeadAttention"))
PAST_PLACES = {GROUPED: (3, 4), MANY_HEADS: (6, 7), "Concat": (0,)}
"""The inputs that may be a past. Here each is its whole cache."""


class Step(Decoding):
    def __init__(self, graph: Builder, ids: Tensor, caches: Set[Tensor], context: int) -> None:
        super().__init__(graph, ids.shape[0], next(iter(caches)).shape[0])
        self._caches, self._context, self._angles = caches, context, dict[object, list[Tensor]]()
        places = graph.slice(graph.positions(self.sequence), 0, Span(self.past, self.tokens))
        self.positions = graph.with_rank(places, 2)

    @property
    def readers(self) -> Mapping[str, Reader]:
        own: dict[str, Read] = {
            GROUPED: self._grouped,
            ROTARY: self._rotary,
            MANY_HEADS: self._many_heads,
            "Concat": self._concat,
        }
        return READERS | {op: Reader(read, ()) for op, read in own.items()}

    def last_row(self, x: Tensor) -> Tensor:
        """Of [1, tokens, width]. From the last norm on, nothing is computed for the other tokens."""
        graph, node = self.graph, self.graph.nodes.get(x)
        inputs = node.inputs if node and x.rank == 3 else ()
        computed = [tensor for tensor in inputs if not tensor.is_constant]
        is_shared = all(tensor.rank < 2 or isinstance(node, Product) for tensor in inputs if tensor.is_constant)
        is_norm = isinstance(node, Normalize) and node.axes == (2,)
        takes_rows = is_norm or isinstance(node, Map) or (isinstance(node, Product) and computed == [node["lhs"]])
        if not (node and takes_rows and is_shared and len(computed) == 1 and computed[0].shape[:2] == x.shape[:2]):
            return self._last(x)
        row = self._last(computed[0]) if is_norm else self.last_row(computed[0])
        node = replace(node, inputs=tuple(tensor if tensor.is_constant else row for tensor in inputs))
        return graph.add(replace(node, shape=row.shape) if isinstance(node, Map) else node)

    def _last(self, x: Tensor) -> Tensor:
        return self.graph.slice(x, 1, Span(x.shape[1] - 1, 1))

    def _rows(self, x: Tensor, *rest: int) -> Tensor:
        """Without the batch."""
        require(x.shape[:2] == (1, self.tokens), f"the shape {x.shape} is not that of one sequence's tokens")
        return self.graph.reshape(x, (self.tokens, *(rest or x.shape[2:])))

    def _turned(self, x: Tensor, tables: list[Tensor], neighbours: bool) -> Tensor:
        if (key := (*tables, neighbours)) not in self._angles:
            known = tables[0].shape[0]
            require(known >= self._context, f"the rotary tables end at {known:,} positions, before the context does")
            used = (self.graph.slice(table, 0, Span(0, self._context)) for table in tables)
            self._angles[key] = self.angles(*used, neighbours=neighbours)
        return self.rotated(x, self._angles[key], neighbours=neighbours)

    def _cached(self, cache: Tensor, rows: Tensor, depth: int, seen: Span | None = None) -> Tensor:
        require(cache in self._caches, "the past is not one that genai_config.json names")
        require(rows.size == self.tokens * cache.shape[1], "the heads are not those that genai_config.json states")
        if (reshape := self.graph.made_by(Reshape, rows)) and same(reshape.inputs[0].shape[0], self.tokens):
            rows = reshape.inputs[0]  # whose node can then write into the cache
        return self.cached(cache, self.graph.cast(rows, cache.dtype), seen or Span(0, self.sequence), depth)

    def _rotary(self, node: OnnxNode, graph: Builder) -> Tensor:
        x, depth, tables = node[0], rotary_depth(node), [node[2], node[3]]
        if node[1] != self.positions or x.rank != 3:
            return read_as(ROTARY, node, graph, *node.inputs[:4])
        heads = self._rows(x, x.shape[2] // depth, depth)
        return graph.reshape(self._turned(heads, tables, bool(node.get("interleaved"))), x.shape)

    def _grouped(self, node: OnnxNode, graph: Builder) -> list[Tensor]:
        """The whole sequence is cached, also where the file keeps only a window."""
        grouped = Grouped(node, graph)
        require(grouped.is_causal, "attention that is not causal has no steps")
        require(not grouped.has_window_cache or grouped.window, "a window's cache needs a window")
        q, k, v = map(self._rows, grouped.operands())
        depth, neighbours = q.shape[2], bool(node.get("rotary_interleaved"))
        if tables := grouped.tables(depth):
            require(node[9] in (ABSENT, self.positions), "positions that are computed are not supported")
            q, k = (self._turned(x, tables, neighbours) for x in (q, k))
        seen, mask = self.window(grouped.window)
        k, v = self._cached(node[3], k, depth, seen), self._cached(node[4], v, depth, seen)
        return [graph.with_rank(self.as_rows(grouped.attended(self.by_heads(q, depth), k, v, mask)), 3), k, v]

    def _concat(self, node: OnnxNode, graph: Builder) -> Tensor:
        """MultiHeadAttention shares no heads, so a model with shared ones extends its past itself."""
        if node[0] not in self._caches:
            return read_as("Concat", node, graph, *node.inputs)
        require(node[1].rank == 4 and node.get("axis") in (2, -2), "it does not add positions to the past")
        return self._cached(node[0], self._rows(graph.transpose(node[1], (0, 2, 1, 3))), node[1].shape[3])

    def _many_heads(self, node: OnnxNode, graph: Builder) -> list[Tensor]:
        """Its causal mask has been taken from it."""
        node.choice("unidirectional", 0, 1)
        q, heads = self._rows(node[0]), node.get("num_heads", 0)
        require(heads > 0 and q.rank == 2 and not q.shape[1] % heads, f"the queries do not have {heads} heads")
        depth = q.shape[1] // heads
        if node[6]:
            k, v = (self._cached(node[place + 5], self._rows(node[place]), depth) for place in (1, 2))
        else:
            k, v = (
                self.by_heads(graph.reshape(node[place], (self.sequence, heads * depth)), depth) for place in (1, 2)
            )
        attended = self.attended(self.by_heads(q, depth), k, v, ABSENT, node.get("scale") or depth**-0.5)
        return [graph.with_rank(attended, 3), k, v]
