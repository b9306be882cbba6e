"""What the steps of all language models share, so that the same fusions apply whichever file one comes from."""

import math
from collections.abc import Sequence

from tuner.graph.builder import Builder
from tuner.graph.nodes.attention import Attention
from tuner.graph.nodes.axes import Reduce
from tuner.graph.nodes.node import require
from tuner.graph.nodes.state import Store
from tuner.graph.nodes.views import Slice, Span
from tuner.graph.tensor import ABSENT, Tensor
from tuner.ops.attention.masking import Masking
from tuner.ops.map.expression import Expression, apply
from tuner.plan.sizes import maximum

NO_TOKEN = -1
"""The choice among logits of which the largest is not finite."""
_HEADS_FIRST = (0, 2, 1, 3)


class _TableRows(Slice):
    """A view even at plain sizes, so that the call that is tuned is the one that runs."""

    folds = False


def _turned(x: Expression, partner: Expression, cosine: Expression, sine: Expression) -> Expression:
    return apply("add", apply("mul", x, cosine), apply("mul", partner, sine))


class Decoding:
    """The nodes of a step that takes the last `tokens` of a `sequence`."""

    def __init__(self, graph: Builder, tokens: int, sequence: int) -> None:
        require(tokens <= sequence, "a step has more tokens than its sequence")
        self.graph, self.tokens, self.sequence, self.past = graph, tokens, sequence, sequence - tokens

    def angles(self, cosines: Tensor, sines: Tensor, *, neighbours: bool = False) -> list[Tensor]:
        """The tokens' factors for `rotated`, from constants of [position, pair]."""
        graph, (positions, pairs) = self.graph, cosines.shape
        shape, axis = ((positions, 1, pairs, 1), 3) if neighbours else ((positions, 1, 1, pairs), 2)
        cosines, sines = (graph.reshape(graph.cast(table, "float32"), shape) for table in (cosines, sines))
        tables = cosines, graph.concat([graph.apply("neg", sines), sines], axis)
        return [graph.add(_TableRows((table,), 0, Span(self.past, self.tokens))) for table in tables]

    def rotated(self, x: Tensor, angles: Sequence[Tensor], *, neighbours: bool = False) -> Tensor:
        """Of [tokens, heads, depth]. The two of a pair get an axis of their own, which the result may keep."""
        graph, (tokens, heads, depth), pairs = self.graph, x.shape, angles[1].shape[2:]
        rotated = math.prod(pairs)
        own = graph.reshape(graph.slice(x, 2, Span(0, rotated)), (tokens, heads, *pairs))
        partners = graph.slice(own, 3 if neighbours else 2, Span(1, 2, -1))
        turned = graph.map(_turned, own, partners, *angles, dtype=x.dtype)
        if rotated == depth:
            return turned
        rest = graph.slice(x, 2, Span(rotated, depth - rotated))
        return graph.concat([graph.reshape(turned, (tokens, heads, rotated)), rest], 2)

    def window(self, window: int) -> tuple[Span, Tensor]:
        """The keys that any of the tokens sees, and a mask if some see fewer of the earlier ones. 0 is no window."""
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

    def by_heads(self, rows: Tensor, depth: int) -> Tensor:
        """As [1, head, position, depth]."""
        shape = (1, rows.shape[0], math.prod(rows.shape[1:]) // depth, depth)
        return self.graph.transpose(self.graph.reshape(rows, shape), _HEADS_FIRST)

    def as_rows(self, heads: Tensor) -> Tensor:
        """The reverse."""
        _, count, positions, depth = heads.shape
        return self.graph.reshape(self.graph.transpose(heads, _HEADS_FIRST), (positions, count * depth))

    def cached(self, cache: Tensor, rows: Tensor, seen: Span, depth: int) -> Tensor:
        """By heads, what is seen of the cache once the tokens' rows have joined it."""
        return self.by_heads(self.graph.slice(self.graph.add(Store((cache, rows))), 0, seen), depth)

    def attended(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor, scale: float) -> Tensor:
        """From tensors by heads to rows."""
        return self.as_rows(self.graph.add(Attention((q, k, v, mask, ABSENT), scale, Masking(), causal=True)))

    def outputs(self, logits: Tensor) -> dict[str, Tensor]:
        """Those of a `StepModel`, from the last token's float32 logits of [1, vocabulary]."""
        graph = self.graph
        graph.name = "token"
        best, largest = (graph.add(Reduce((logits,), reduction, (1,))) for reduction in ("argmax", "max"))
        token = graph.apply("where", graph.apply("less", graph.apply("abs", largest), math.inf), best, NO_TOKEN)
        return {"logits": graph.reshape(logits, logits.shape[1:]), "token": graph.reshape(token, ())}
