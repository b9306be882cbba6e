"""The nodes of one step of a decoder: some tokens go through the layers, and join the cache of keys and values."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

import numpy as np

from tuner.frontends.gguf.contents import FLOAT_FORMATS
from tuner.frontends.gguf.decoder import Decoder, Layer, Projection
from tuner.frontends.gguf.file import StoredTensor
from tuner.frontends.gguf.rotary import Rotary
from tuner.frontends.spelling.decoding import Decoding
from tuner.graph.builder import Builder
from tuner.graph.nodes.axes import Normalize
from tuner.graph.nodes.blocks import BlockMatMul
from tuner.graph.nodes.indexing import BlockGather, Gather
from tuner.graph.nodes.products import MatMul
from tuner.graph.nodes.views import Span
from tuner.graph.tensor import ABSENT, Array, Tensor, constant, digest
from tuner.ops.map.expression import apply


def cache_names(layer: int) -> tuple[str, str]:
    return f"blk.{layer}.keys", f"blk.{layer}.values"


def _constant(stored: StoredTensor, order: Array | None = None) -> Tensor:
    """As the file has it: floats, or the bytes of each quantized row."""
    dtype = FLOAT_FORMATS.get(stored.format, "uint8")
    shape = (stored.shape[0], stored.nbytes // stored.shape[0]) if dtype == "uint8" else stored.shape
    rows = slice(None) if order is None else order
    return Tensor(digest("gguf", stored.name), shape, dtype, lambda: stored.mapped().view(dtype).reshape(shape)[rows])


class Step(Decoding):
    """`inputs` has the `ids` of [tokens], and each cache as [sequence, its heads' elements], with the new rows last."""

    def __init__(self, decoder: Decoder, graph: Builder, inputs: Mapping[str, Tensor], dtype: str) -> None:
        super().__init__(graph, inputs["ids"].shape[0], inputs[cache_names(0)[0]].shape[0])
        self.decoder, self.inputs, self.dtype = decoder, inputs, dtype
        self._angles: dict[Rotary, list[Tensor]] = {}

    def logits(self) -> Tensor:
        """Of the last token."""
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
        cap = decoder.logit_cap
        return graph.apply("scaled_tanh", logits, cap, 1 / cap) if cap else logits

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
        return graph.add(BlockMatMul((x, rows, bias, residual), form, "int8"))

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
        if rotary not in self._angles:
            self._angles[rotary] = self.angles(*map(constant, rotary.tables(self.decoder.context)))
        return self.rotated(x, self._angles[rotary])

    def _attention(self, x: Tensor, layer: Layer, number: int) -> Tensor:
        decoder, graph, tokens, depth = self.decoder, self.graph, self.tokens, self.decoder.depth

        def positioned(rows: Tensor, role: str) -> Tensor:
            heads = graph.reshape(rows, (tokens, rows.shape[1] // depth, depth))
            heads = self._normalized(heads, layer.norms.get(f"attn_{role}_norm"))
            graph.name = f"blk.{number}.rotary_{role}"
            return self._rotated(heads, layer.rotary)

        q, k, v = self._projected(x, layer.qkv, [decoder.heads * depth, *[decoder.kv_heads * depth] * 2])
        operands, k = [self.by_heads(positioned(q, "q"), depth)], positioned(k, "k")
        graph.name = f"blk.{number}.window"
        seen, mask = self.window(layer.window)
        for graph.name, rows in zip(cache_names(number), (k, v), strict=True):
            operands.append(self.cached(self.inputs[graph.name], rows, seen, depth))
        graph.name, (q, k, v) = f"blk.{number}.attention", operands
        return self.attended(q, k, v, mask, decoder.scale)
