"""The nodes of one step of a decoder: some tokens go through the layers, and join the cache of keys and values."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

import numpy as np

from tuner.frontends.gguf.contents import FLOAT_FORMATS
from tuner.frontends.gguf.decoder import Decoder, Layer, Projection
from tuner.frontends.gguf.file import StoredTensor
from tuner.frontends.gguf.rotary import Rotary
from tuner.graph.builder import Builder
from tuner.graph.nodes.attention import Attention
from tuner.graph.nodes.axes import Normalize, Reduce
from tuner.graph.nodes.blocks import BlockMatMul
from tuner.graph.nodes.indexing import BlockGather, Gather
from tuner.graph.nodes.node import require
from tuner.graph.nodes.products import MatMul
from tuner.graph.nodes.state import Store
from tuner.graph.nodes.views import Slice, Span
from tuner.graph.tensor import ABSENT, Array, Tensor, constant, digest
from tuner.ops.attention.masking import Masking
from tuner.ops.map.expression import Expression, apply
from tuner.plan.sizes import maximum

NO_TOKEN = -1
"""The choice among logits of which the largest is not finite."""
_HEADS_FIRST = (0, 2, 1, 3)


def cache_names(layer: int) -> tuple[str, str]:
    return f"blk.{layer}.keys", f"blk.{layer}.values"


def _constant(stored: StoredTensor, order: Array | None = None) -> Tensor:
    """As the file has it: floats, or the bytes of each quantized row."""
    dtype = FLOAT_FORMATS.get(stored.format, "uint8")
    shape = (stored.shape[0], stored.nbytes // stored.shape[0]) if dtype == "uint8" else stored.shape
    rows = slice(None) if order is None else order
    return Tensor(digest("gguf", stored.name), shape, dtype, lambda: stored.mapped().view(dtype).reshape(shape)[rows])


class _TableRows(Slice):
    """A view even at plain sizes, so that the call that is tuned is the one that runs."""

    folds = False


def _turned(x: Expression, partner: Expression, cosine: Expression, sine: Expression) -> Expression:
    return apply("add", apply("mul", x, cosine), apply("mul", partner, sine))


class Step:
    """`inputs` has the `ids` of [tokens], and each cache as [sequence, its heads' elements], with the new rows last."""

    def __init__(self, decoder: Decoder, graph: Builder, inputs: Mapping[str, Tensor], dtype: str) -> None:
        self.decoder, self.graph, self.inputs, self.dtype = decoder, graph, inputs, dtype
        self.tokens, self.sequence = inputs["ids"].shape[0], inputs[cache_names(0)[0]].shape[0]
        require(self.tokens <= self.sequence, "a step has more tokens than its sequence")
        self.past = self.sequence - self.tokens
        self._angles: dict[Rotary, list[Tensor]] = {}

    def outputs(self) -> dict[str, Tensor]:
        """The last token's `logits`, and the likeliest `token` to follow."""
        decoder, graph = self.decoder, self.graph
        x = self._embedded()
        for number, layer in enumerate(decoder.layers):
            attended = self._attention(self._normalized(x, layer.norms["attn_norm"]), layer, number)
            x = self._added(x, attended, layer.output, layer.norms.get("post_attention_norm"))
            gated = self._gated(self._normalized(x, layer.norms["ffn_norm"]), layer, number)
            x = self._added(x, gated, layer.down, layer.norms.get("post_ffw_norm"))
        last = self._normalized(graph.slice(x, 0, Span(self.tokens - 1, 1)), decoder.final_norm)
        logits = self._product(last, [decoder.logits])
        graph.name = "logits"
        logits = graph.cast(logits, "float32")
        if cap := decoder.logit_cap:
            logits = graph.apply("scaled_tanh", logits, cap, 1 / cap)
        graph.name = "token"
        best, largest = (graph.add(Reduce((logits,), reduction, (1,))) for reduction in ("argmax", "max"))
        token = graph.apply("where", graph.apply("less", graph.apply("abs", largest), math.inf), best, NO_TOKEN)
        return {"logits": graph.reshape(logits, (decoder.vocabulary,)), "token": graph.reshape(token, ())}

    def _floats(self, stored: StoredTensor) -> Tensor:
        return self.graph.cast(_constant(stored), self.dtype)

    def _embedded(self) -> Tensor:
        graph, table, width = self.graph, self.decoder.embeddings, self.decoder.width
        graph.name, ids = "token_embd", self.inputs["ids"]
        if table.format not in FLOAT_FORMATS:
            operands = (_constant(table), ids)
            x = graph.add(BlockGather(operands, 0, negative=False, weights=table.format, width=width, dtype=self.dtype))
        else:  # tied logits read the table in the activations' type
            rows = self._floats(table) if self.decoder.logits.weights is table else _constant(table)
            x = graph.cast(graph.add(Gather((rows, ids), 0, negative=False)), self.dtype)
        if not self.decoder.architecture.scales_embeddings:
            return x
        return graph.apply("mul", x, math.sqrt(width))

    def _normalized(self, x: Tensor, weights: StoredTensor | None) -> Tensor:
        if not weights:
            return x
        self.graph.name = weights.name.removesuffix(".weight")
        return self.graph.add(Normalize((x, self._floats(weights)), (x.rank - 1,), self.decoder.epsilon, rms=True))

    def _product(self, x: Tensor, parts: Sequence[Projection], residual: Tensor = ABSENT) -> Tensor:
        """One for all the parts, which are of one format."""
        graph, form, bias = self.graph, parts[0].weights.format, ABSENT
        first, *others = (part.weights.name.removesuffix(".weight") for part in parts)
        graph.name = "+".join((first, *(name.rpartition("_")[2] for name in others)))
        if any(part.bias for part in parts):
            biases = (
                _constant(own, order) if own else constant(np.zeros(weights.shape[0]), "float32")
                for weights, own, order in parts
            )
            bias = graph.concat([graph.cast(own, self.dtype) for own in biases], 0)
        rows = graph.concat([_constant(part.weights, part.order) for part in parts], 0)
        if form in FLOAT_FORMATS:
            return graph.add(MatMul((x, graph.cast(rows, self.dtype), bias, residual), adj_rhs=True))
        return graph.add(BlockMatMul((x, rows, bias, residual), form))

    def _projected(self, x: Tensor, parts: Sequence[Projection], widths: Sequence[int]) -> Iterator[Tensor]:
        """The parts' columns, so many at a time. Neighbours of one format share a product."""
        products = (self._product(x, [*run]) for _, run in groupby(parts, lambda part: part.weights.format))
        product, start = next(products), 0
        for width in widths:
            if start == product.shape[1]:
                product, start = next(products), 0
            yield self.graph.slice(product, 1, Span(start, width))
            start += width

    def _added(self, residual: Tensor, x: Tensor, projection: Projection, norm: StoredTensor | None) -> Tensor:
        if not norm:
            return self._product(x, [projection], residual)
        return self.graph.apply("add", residual, self._normalized(self._product(x, [projection]), norm))

    def _gated(self, x: Tensor, layer: Layer, number: int) -> Tensor:
        gate, up = self._projected(x, layer.gate_up, [layer.down.weights.shape[1]] * 2)
        self.graph.name, activation = f"blk.{number}.gating", self.decoder.architecture.activation
        return self.graph.map(lambda gate, up: apply("mul", apply(activation, gate), up), gate, up)

    def _rotated(self, x: Tensor, rotary: Rotary) -> Tensor:
        """Of [tokens, heads, depth]. The two of a pair get an axis of their own, which the result may keep."""
        graph, (tokens, heads, depth), rotated = self.graph, x.shape, self.decoder.rotated
        if rotary not in self._angles:
            whole = (constant(table[:, None]) for table in rotary.tables(self.decoder.context))
            self._angles[rotary] = [graph.add(_TableRows((table,), 0, Span(self.past, tokens))) for table in whole]
        own = graph.reshape(graph.slice(x, 2, Span(0, rotated)), (tokens, heads, 2, rotated // 2))
        partners = graph.slice(own, 2, Span(1, 2, -1))
        turned = graph.map(_turned, own, partners, *self._angles[rotary], dtype=self.dtype)
        if rotated == depth:
            return turned
        rest = graph.slice(x, 2, Span(rotated, depth - rotated))
        return graph.concat([graph.reshape(turned, (tokens, heads, rotated)), rest], 2)

    def _window(self, window: int) -> tuple[Span, Tensor]:
        """The keys that any of the tokens sees, and a mask if some see fewer of the earlier ones."""
        graph = self.graph
        first = maximum(self.past + 1 - window, 0) if window else 0
        seen = Span(first, self.sequence - first)
        if not window or self.tokens == 1 or self.sequence <= window:
            return seen, ABSENT
        keys, queries = graph.positions(seen.count), graph.reshape(graph.positions(self.tokens), (self.tokens, 1))
        mask = graph.map(
            lambda key, query, shift: apply("greater", key, apply("add", query, shift)),
            keys,
            queries,
            graph.sizes(self.past - first - window),
        )
        return seen, graph.with_rank(mask, 4)

    def _attention(self, x: Tensor, layer: Layer, number: int) -> Tensor:
        decoder, graph, tokens, depth = self.decoder, self.graph, self.tokens, self.decoder.depth

        def positioned(rows: Tensor, role: str) -> Tensor:
            heads = graph.reshape(rows, (tokens, rows.shape[1] // depth, depth))
            heads = self._normalized(heads, layer.norms.get(f"attn_{role}_norm"))
            graph.name = f"blk.{number}.rotary_{role}"
            return self._rotated(heads, layer.rotary)

        def by_heads(rows: Tensor, heads: int) -> Tensor:
            return graph.transpose(graph.reshape(rows, (1, rows.shape[0], heads, depth)), _HEADS_FIRST)

        q, k, v = self._projected(x, layer.qkv, [decoder.heads * depth, *[decoder.kv_heads * depth] * 2])
        operands, k = [by_heads(positioned(q, "q"), decoder.heads)], positioned(k, "k")
        graph.name = f"blk.{number}.window"
        seen, mask = self._window(layer.window)
        for graph.name, rows in zip(cache_names(number), (k, v), strict=True):
            cache = graph.add(Store((self.inputs[graph.name], rows)))
            operands.append(by_heads(graph.slice(cache, 0, seen), decoder.kv_heads))
        graph.name = f"blk.{number}.attention"
        attended = graph.add(Attention((*operands, mask, ABSENT), decoder.scale, Masking(), causal=True))
        return graph.reshape(graph.transpose(attended, _HEADS_FIRST), (tokens, decoder.heads * depth))
