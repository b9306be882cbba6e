"""A product, a softmax of it and a product of that become attention, whose scores never go to memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import chain

import numpy as np

from tuner.graph.builder import Builder
from tuner.graph.nodes.attention import Attention
from tuner.graph.nodes.axes import Softmax
from tuner.graph.nodes.node import View
from tuner.graph.nodes.products import MatMul
from tuner.graph.nodes.views import Expand, Reshape, Transpose
from tuner.graph.passes.fusion import Fusion
from tuner.graph.passes.patterns import Applied, Result, Through, Value, Zero
from tuner.graph.positions import triangle
from tuner.graph.tensor import ABSENT, Shape, Tensor
from tuner.ops.attention.masking import Masking, ZeroRows
from tuner.ops.attention.problem import MAX_DEPTH
from tuner.ops.core.tensor import TensorInfo, fold_axes
from tuner.ops.gemm.lowering import IDENTITY
from tuner.plan.sizes import is_multiple, is_symbolic, most, same

_HIDING = -1e4
"""Of a causal mask. With a weaker one, ordinary scores would too often make up for it."""
_LEAST_CAUSAL_QUERIES = 64
"""With fewer, skipping keys saves less than the launch that allows it."""

_Axes = list[list[tuple[int, int]]]

_SCORES = Result("scores", MatMul, alone=True)
_SOFTMAX = Result("softmax", Softmax, _SCORES, alone=True)
_WITHOUT_NANS = Applied(
    "where",
    Applied("isnan", Value("guarded")),
    Zero(),
    Value("guarded", made_by=Result("softmax", Softmax, _SCORES)),
)


def _is_bare(product: MatMul) -> bool:
    return len(product.operands) == 2 and product.activation == IDENTITY and not product.quantization


@dataclass
class SpelledAttention(Fusion):
    """PyTorch puts zeros in the place of NaN weights, and ONNX's Attention in the rows that its mask leaves empty."""

    mixing: MatMul
    softmax: Softmax
    scores: MatMul
    guarded: Tensor = ABSENT
    rows: Tensor = ABSENT

    pattern = Result("mixing", MatMul, _SOFTMAX | _WITHOUT_NANS | Applied("where", Value("rows"), _SOFTMAX, Zero()))

    @cached_property
    def operands(self) -> tuple[Tensor, Tensor, Tensor]:
        keys = self.scores["rhs"]
        return self.scores["lhs"], keys if self.scores.adj_rhs else self.graph.transposed(keys), self.mixing["rhs"]

    def check(self) -> str | None:
        (q, k, v), weights = self.operands, self.mixing["lhs"]
        if self.softmax.log or self.softmax.axes != (weights.rank - 1,) or weights.shape != self.scores.shape:
            return "the weights are not a softmax along the keys"
        if not (_is_bare(self.scores) and _is_bare(self.mixing)) or self.mixing.alpha != 1 or self.mixing.adj_rhs:
            return "a product does more than multiply"
        if weights.rank > 4 or k.shape != v.shape or q.shape[:-2] != k.shape[:-2] or q.shape[-1] > MAX_DEPTH:
            return "the operator does not take these shapes"
        if self.rows and (self.rows.shape[-1:] not in ((), (1,)) or "kept" in self.softmax.operands):
            return "the zeros are not whole rows, or the scores are replaced too"
        return None

    def rewrite(self) -> Tensor:
        mask, kept = self.softmax["mask"], self.softmax["kept"]
        zero_rows: ZeroRows = "nan" if self.guarded else "unkept" if self.rows else "no"
        inputs = (*(self.graph.with_rank(tensor, 4) for tensor in self.operands), mask, self.rows or kept)
        attention = Attention(inputs, self.scores.alpha, Masking(zero_rows), name=self.softmax.name)
        return self.graph.reshape(self.graph.add(attention), self.result.shape)


def _repeats_heads(views: Sequence[View]) -> bool:
    """Whether these views, one after another, give each head of a tensor several times in a row.

    No strides describe the repeats, so each axis is followed as the sizes and strides of the axes that it merges.
    """
    source = views[0].inputs[0]
    spread = views[0].view(TensorInfo(source.shape, "uint8"))
    assert spread
    axes = [[axis] for axis in zip(spread.shape, spread.strides, strict=True)]
    for view in views[1:]:
        if isinstance(view, Transpose):
            axes = [axes[axis] for axis in view.order]
        elif not isinstance(view, Reshape) or not (axes := _regrouped(axes, view.shape)):
            return False
    batch, heads, keys, depth = views[-1].result()[0]
    if not is_multiple(source.size, batch * keys * depth) or (own := source.size // (batch * keys * depth)) == heads:
        return False
    shared = TensorInfo((batch, own, 1, keys, depth), "uint8").broadcast_to((batch, own, heads // own, keys, depth))
    return fold_axes(*zip(*chain(*axes), strict=True)) == fold_axes(shared.shape, shared.strides)


def _regrouped(axes: _Axes, shape: Shape) -> _Axes:
    """Empty where an axis would end inside one that it does not divide."""
    left, groups = fold_axes(*zip((1, 0), *chain(*axes), strict=True)), _Axes()
    for wanted in reversed(shape):
        groups.insert(0, [])
        while wanted != 1:
            size, stride = left.pop()
            if is_multiple(size, wanted) and not same(size, wanted):
                left.append((size // wanted, stride * wanted))
                size = wanted
            if not is_multiple(wanted, size):
                return []
            groups[0].insert(0, (size, stride))
            wanted //= size
    return groups


@dataclass
class SharedHeads(Fusion):
    """Grouped-query attention is spelled with repeats of the keys and values."""

    attention: Attention
    q: Tensor
    k_views: tuple[View, ...]
    k_repeat: Expand
    v_views: tuple[View, ...]
    v_repeat: Expand

    pattern = Result(
        "attention",
        Attention,
        Value("q"),
        Through("k_views", Result("k_repeat", Expand)),
        Through("v_views", Result("v_repeat", Expand)),
    )

    def check(self) -> str | None:
        if not (_repeats_heads((self.k_repeat, *self.k_views)) and _repeats_heads((self.v_repeat, *self.v_views))):
            return "the views do not repeat each head in a row"
        return None if self.k_repeat.inputs[0].size == self.v_repeat.inputs[0].size else "k and v differ in their heads"

    def rewrite(self) -> Tensor:
        batch, _, keys, depth = self.attention["k"].shape
        shape = (batch, self.k_repeat.inputs[0].size // (batch * keys * depth), keys, depth)
        k, v = (self.graph.reshape(repeat.inputs[0], shape) for repeat in (self.k_repeat, self.v_repeat))
        return self.graph.add(self.attention.with_inputs(k=k, v=v))


@lru_cache(16)
def _future(mask: Tensor, kept: Tensor, queries: int, keys: int) -> tuple[float, bool] | None:
    """`future` and `future_kept` of a `Masking`, if these constants do the same to each later key and to no other."""
    if mask.shape[-2:] != (queries, keys) or (values := mask.known_value) is None:
        return None
    seen = np.tri(queries, keys, keys - queries, bool)
    if kept and not np.all(kept.known_value == seen):
        return None
    if mask.dtype == "bool":
        return (-math.inf, False) if np.all(values == seen) else None
    future = float(values[..., 0, -1].flat[0])
    return (future, not kept) if future <= _HIDING and np.all(values == np.where(seen, 0, future)) else None


def _symbolic_future(graph: Builder, mask: Tensor, kept: Tensor, queries: int, keys: int) -> tuple[float, bool] | None:
    """The same, where symbolic sizes keep them from being constants."""

    def halves(x: Tensor) -> tuple[float, float]:
        found = triangle(graph, x) if x else None
        if found and found.diagonal is not None and same(found.diagonal, keys - queries):
            return float(found.lower), float(found.upper)
        return math.nan, math.nan

    (seen, future), is_bool = halves(mask), mask.dtype == "bool"
    if (kept and halves(kept) != (1, 0)) or seen != is_bool or not future <= (0 if is_bool else _HIDING):
        return None
    return (-math.inf, False) if is_bool else (future, not kept)


@dataclass
class CausalMask(Fusion):
    attention: Attention

    pattern = Result("attention", Attention)

    @cached_property
    def future(self) -> tuple[float, bool] | None:
        q, k, _, mask, kept = self.attention.inputs
        sizes = q.shape[2], k.shape[2]
        if mask.is_constant and not any(map(is_symbolic, sizes)):
            return _future(mask, kept, *sizes)
        return _symbolic_future(self.graph, mask, kept, *sizes)

    def check(self) -> str | None:
        q, k, *_ = self.attention.inputs
        if most(q.shape[2]) < _LEAST_CAUSAL_QUERIES or self.attention.masking.zero_rows == "unkept" or not self.future:
            return "there are few queries, or the mask is not known to be causal"
        return None if _LEAST_CAUSAL_QUERIES <= q.shape[2] <= k.shape[2] else "some sizes have few queries or keys"

    def rewrite(self) -> Tensor:
        assert self.future
        masking = Masking(self.attention.masking.zero_rows, *self.future)
        return self.graph.add(replace(self.attention.with_inputs(mask=ABSENT, kept=ABSENT), masking=masking))
