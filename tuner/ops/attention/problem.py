"""The attention problem."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

import numpy as np

from tuner.errors import InputError
from tuner.ops.attention.masking import Masking
from tuner.ops.core.activations import Floats
from tuner.ops.core.cases import repeated
from tuner.ops.core.dtypes import FLOATS
from tuner.ops.core.epilogue import PLAIN, Epilogue
from tuner.ops.core.fields import ElementType, Number, Size, Switch
from tuner.ops.core.problem import ANY_VALUE, Call, Case, Expected, Problem
from tuner.ops.core.tensor import TensorInfo
from tuner.plan.dtypes import DTYPES
from tuner.plan.sizes import most

MAX_DEPTH = 512
_TOLERANCE = {"float32": 3e-5, "float16": 2e-3, "bfloat16": 1.6e-2}
"""As a part of the largest output."""


@dataclass(frozen=True)
class Attention(Problem):
    """`softmax(scale * q @ k.T + mask) @ v`. q and out are [B, H, S, D]; k and v are [B, KH, T, D]."""

    batch: Annotated[int, Size(aliases=("b", "batch_size"))]
    heads: Annotated[int, Size(aliases=("num_heads",))]
    queries: Annotated[int, Size()]
    keys: Annotated[int, Size()]
    depth: Annotated[int, Number(aliases=("head_dim",))]
    kv_heads: Annotated[int, Size(least=0, help="Heads of k and v, which must divide H. Default: H.")] = 0
    causal: Annotated[bool, Switch(help="Query i sees the keys up to i + T - S.")] = False
    dtype: Annotated[str, ElementType(FLOATS)] = "float32"
    mask_dtype: Annotated[
        str | None, ElementType(("bool", *FLOATS), optional=True, help="Of a mask: bool, float32 or the dtype.")
    ] = None

    op = "attention"
    tests_repeats = True
    variant_type = Masking

    def __post_init__(self) -> None:
        self._check_fields()
        self._settle(kv_heads=self.kv_heads or self.heads, causal=self.causal and most(self.queries) > 1)
        if self.heads % self.kv_heads:
            raise InputError(f"the {self.kv_heads} heads of k and v must divide the {self.heads} heads of q")
        if self.depth > MAX_DEPTH:
            raise InputError(f"the depth of attention must be at most {MAX_DEPTH}, not {self.depth}")
        if self.mask_dtype not in (None, "bool", "float32", self.dtype):
            raise InputError(f"the mask must be bool, float32 or of the dtype of q, not {self.mask_dtype}")
        self._check_elements(*(tensor.size for tensor in self.tensors().values()))

    @property
    def group_size(self) -> int:
        """The heads of q that share a head of k and v."""
        return self.heads // self.kv_heads

    @property
    def rows(self) -> int:
        """That use one head of k and v."""
        return self.queries * self.group_size

    @property
    def seen_keys(self) -> float:
        """By a query, on average."""
        hidden = min(self.queries, self.keys) - 1 if self.causal else 0
        return self.keys - hidden / 2

    @property
    def flops(self) -> int:
        return int(4 * self.batch * self.heads * self.queries * self.seen_keys * self.depth)

    def tensors(self) -> dict[str, TensorInfo]:
        q = TensorInfo((self.batch, self.heads, self.queries, self.depth), self.dtype)
        k = TensorInfo((self.batch, self.kv_heads, self.keys, self.depth), self.dtype)
        mask = (
            {"mask": TensorInfo((self.batch, 1, self.queries, self.keys), self.mask_dtype)} if self.mask_dtype else {}
        )
        return {"q": q, "k": k, "v": k, **mask, "out": q}

    def default_values(self, epilogue: Epilogue = PLAIN) -> dict[str, float]:
        return {"scale": 1 / math.sqrt(self.depth)}

    def reference(self, q: Any, k: Any, v: Any, mask: Any = None) -> Floats:
        """In float64, a head at a time."""
        out = np.empty(q.shape)
        mask = None if mask is None else np.broadcast_to(mask, (*q.shape[:3], self.keys))
        later = np.arange(self.keys) > np.arange(self.queries)[:, None] + (self.keys - self.queries)
        for batch, head in np.ndindex(self.batch, self.heads):
            keys, values = (tensor[batch, head // self.group_size].astype(float) for tensor in (k, v))
            scores = (q[batch, head].astype(float) / math.sqrt(self.depth)) @ keys.T
            if mask is not None:
                scores += (
                    np.where(mask[batch, head], 0, -np.inf) if mask.dtype == bool else mask[batch, head].astype(float)
                )
            if self.causal:
                scores[later] = -np.inf
            scores -= np.nan_to_num(scores.max(axis=1, keepdims=True), neginf=0)
            weights = np.exp(scores, out=scores)
            out[batch, head] = weights @ values / np.maximum(weights.sum(axis=1, keepdims=True), 1)
        return out

    def cases(self, rng: np.random.Generator) -> list[Case]:
        return self.call_cases(self.dense_call(), rng)

    def call_cases(self, call: Call[Self], rng: np.random.Generator) -> list[Case]:
        """Among many random keys, rounding could hide a dropped one. So in a second case each column counts a few."""
        tensors, element = self.tensors(), DTYPES[self.dtype].numpy
        inputs = {name: rng.standard_normal(tensors[name].shape, np.float32).astype(element) for name in "qkv"}
        if self.mask_dtype:
            attends = rng.random(call["mask"].shape, np.float32) < 0.8
            attends[..., 0] |= call != self.dense_call()  # so that no row is empty, and all heads see one key
            added = np.where(attends, rng.standard_normal(attends.shape, np.float32), -np.inf)
            inputs["mask"] = attends if self.mask_dtype == "bool" else added.astype(DTYPES[self.mask_dtype].numpy)
        inputs = {name: repeated(array, call[name]) for name, array in inputs.items()}
        own_column = np.arange(self.keys)[:, None] % self.depth == np.arange(self.depth)
        counting = {
            "q": np.zeros_like(inputs["q"]),
            "v": repeated(np.broadcast_to(own_column, tensors["v"].shape).astype(element, order="C"), call["v"]),
        }

        def case(given: dict[str, Any]) -> Case:
            out = self.reference(**given).astype(np.float32)
            allowed = _TOLERANCE[self.dtype] * float(np.abs(out).max())
            return Case(given, {"out": Expected(out, self.dtype, allowed)}, self.default_values())

        plain = case(inputs)
        cases = [plain, case(inputs | counting), *self._non_finite_cases(plain)]
        return [self._as_masked(own, call) for own in cases] if call.variant or "kept" in call.tensors else cases

    def _as_masked(self, case: Case, call: Call[Self]) -> Case:
        """A model's masking has its own rules for NaNs, and for the queries that come before every key."""
        out = np.where(np.isfinite(values := case.outputs["out"].values), values, ANY_VALUE)
        out[:, :, : max(0, self.queries - self.keys) * self.causal] = ANY_VALUE
        kept = {"kept": np.ones(call["kept"].stored.shape, bool)} if "kept" in call.tensors else {}
        return replace(case, inputs={**case.inputs, **kept}, outputs={"out": replace(case.outputs["out"], values=out)})

    def _non_finite_cases(self, plain: Case) -> list[Case]:
        """A NaN in a query and an infinity in a value. Both are attended to: what a hidden one does is not defined."""
        inputs, expected = dict(plain.inputs), plain.outputs["out"]
        seen = np.ones((self.queries, self.keys), bool)
        if self.mask_dtype:
            mask = np.broadcast_to(inputs["mask"], (self.batch, self.heads, *seen.shape))[0, 0]
            seen = mask if self.mask_dtype == "bool" else np.isfinite(mask)
        seen = np.tril(seen, self.keys - self.queries) if self.causal else seen
        if not seen[-1].any():
            return []
        q, v, out = inputs["q"].copy(), inputs["v"].copy(), expected.values.copy()
        for key in np.flatnonzero(seen.all(axis=0))[:1]:
            v[0, 0, key, -1] = out[0, : self.group_size, :, -1] = np.inf
        q[0, 0, -1, 0] = out[0, 0, -1] = np.nan
        outputs = {"out": replace(expected, values=out)}
        return [replace(plain, inputs=inputs | {"q": q, "v": v}, outputs=outputs, winners_only=True)]


def attention_call(
    views: Mapping[str, TensorInfo], causal: bool, scale: float | None = None, masking: Masking | None = None
) -> Call[Attention]:
    """`mask` and `kept` broadcast to the scores."""
    q, mask = views["q"], views.get("mask")
    (batch, heads, queries, depth), (_, kv_heads, keys, _) = q.shape, views["k"].shape
    problem = Attention(batch, heads, queries, keys, depth, kv_heads, causal, q.dtype, mask.dtype if mask else None)
    values = problem.default_values() if scale is None else {"scale": float(scale)}
    return Call(problem, views, variant=masking, values=values)
