"""Attention as a model's own nodes mask it: each family gives their NaNs and their zeros."""

import numpy as np
import pytest

from tests.random_calls import generator, pick, require_family
from tests.view_calls import Tensors
from tuner import Attention
from tuner.ops.attention.masking import Masking
from tuner.ops.core.problem import Call

LOWEST = float(np.finfo(np.float32).min)
# The masking, and the shape of the last two axes of `kept`, with 0 for their whole length.
MASKINGS = {
    "kept": (Masking("no"), (0, 0)),
    "kept, without NaNs": (Masking("nan"), (1, 0)),
    "rows": (Masking("unkept"), (0, 1)),
    "causal, added": (Masking("no", -1e4), None),
    "causal, replaced": (Masking("nan", LOWEST, future_kept=False), None),
}
CONFIGS = {
    "dots": {"m0": 4},
    "lanes": {"m0": 2, "threads": 64, "ahead": 1},
    "packed": {"vector_width": 8, "vectors": 1, "block_keys": 16},
    "tiled": {"m0": 2, "n0": 1, "group_m": 2, "group_n": 16},
    "tma": {"warpgroups": 1, "tile_n": 32},
    "warp_mma": {"warps_m": 2, "warps_k": 2},
}


def definition(q, k, v, mask, kept, zero_rows):
    k, v = (np.repeat(tensor.astype(float), 2, axis=1) for tensor in (k, v))
    with np.errstate(all="ignore"):
        scores = (np.where(kept, q.astype(float) @ k.swapaxes(2, 3), 0) + mask).astype(np.float32).astype(float)
        weights = np.exp(scores - scores.max(3, keepdims=True))
        weights /= weights.sum(3, keepdims=True)
        return np.where({"no": False, "nan": np.isnan(weights), "unkept": ~kept}[zero_rows], 0, weights) @ v


def check(rt, family, name, queries=70, keys=75, **settings):
    """Each batch has an oddity of its own, in the last key, which only the last query of a causal mask sees."""
    rng, (masking, kept_shape) = generator(family, name), MASKINGS[name]
    dtype = "float16" if family in ("tma", "warp_mma") else "float32"
    q, k, v = (rng.standard_normal((6, *shape, 8)) for shape in ((2, queries), (1, keys), (1, keys)))
    k[1, 0, -1, 0], v[2, 0, -1, 3], q[3, 1, 2, 7] = np.nan, np.nan, np.nan
    q[4], k[4] = 0, 0
    q[4, ..., 0], k[4, 0, -1, 0] = 256, 256  # scores that make up for a mask of -1e4
    q[5, 0, 0], k[5] = -np.inf, np.abs(k[5])  # a row whose own scores hide every key
    arrays = {role: array.astype(dtype) for role, array in zip("qkv", (q, k, v), strict=True)}
    if kept_shape:
        kept = rng.random((6, 1, kept_shape[0] or queries, kept_shape[1] or keys)) < 0.7
        kept[1] &= np.arange(kept.shape[3]) != keys - 1
        mask = np.where(kept, rng.standard_normal(kept.shape), -np.inf if name == "rows" else LOWEST)
        arrays |= {"mask": mask.astype(np.float32), "kept": kept}
    else:
        seen = np.tri(queries, keys, keys - queries, bool)
        mask, kept = np.where(seen, 0, masking.future), seen | masking.future_kept
    wanted = definition(*(arrays[role] for role in "qkv"), mask, kept, masking.zero_rows)

    problem = Attention(6, 2, queries, keys, 8, 1, not kept_shape, dtype, "float32" if kept_shape else None)
    tensors = Tensors(rt, rng)
    views = {role: tensors.put(role, array, dense=True) for role, array in arrays.items()}
    views["out"] = tensors.put("out", np.zeros(q.shape, dtype), dense=True)
    config = problem.families()[family].config(CONFIGS[family], split_keys=pick(rng, 1, 2), **settings)
    tensors.run(Call(problem, views, variant=masking), config, {"scale": 1.0})
    np.testing.assert_allclose(tensors.read().astype(float), wanted, 0, 1e-2 if dtype == "float16" else 1e-4)


@pytest.mark.parametrize("name", MASKINGS)
@pytest.mark.parametrize("family", CONFIGS)
def test_each_family_computes_what_the_nodes_do(rt, family, name):
    require_family(family, rt.device)
    check(rt, family, name)
