"""The operators that sort, select and place elements, on views and with random configs, against plain Python."""

import math

import numpy as np
import pytest

from tests.random_calls import generator, pick, seeds
from tests.view_calls import Tensors, with_specials
from tuner.ops.scatter.problem import REDUCTIONS, scatter_call
from tuner.ops.top_k.problem import top_k_call

TYPES = ("float32", "float16", "int64", "uint8", "bfloat16", "int32", "uint64", "int8")


def any_config(rng, problem, family, **values):
    return problem.families()[family].config({name: pick(rng, *choices) for name, choices in values.items()})


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@seeds(2)
def test_top_k(rt, seed):
    """One program serves every size and split, so each example tries several."""
    rng, dtype, smallest = generator("top_k", seed), TYPES[seed % len(TYPES)], seed % 3 == 1
    group_size = pick(rng, 1, 4, 16)
    for length in (1, 7, 64, int(rng.integers(65, 300))):
        tensors, k = Tensors(rt, rng, seed), pick(rng, 1, length, int(rng.integers(1, length + 1)))
        x = with_specials(rng, (rng.integers(-9, 10, (2, length, 2)) * pick(rng, 1, 2**40 + 1)).astype(dtype))
        x = x * np.sign(rng.standard_normal(x.shape)).astype(dtype) if "float" in dtype else x  # zeros of both signs
        call = top_k_call(tensors.put("x", x), tensors.empty("out", (2, k, 2), "int64"), 1, smallest=smallest)
        splits = {"chunk": (1, 4, 32), "chunks_per_item": (1, 2, 16), "group_size": (group_size,)}
        tensors.run(call, any_config(rng, call.problem, "merge", **splits))
        for outer, inner in np.ndindex(2, 2):
            keys = [(1, 0) if math.isnan(value) else (0, value) for value in x[outer, :, inner].tolist()]
            wanted = sorted(range(length), key=keys.__getitem__, reverse=not smallest)[:k]
            assert tensors.read()[outer, :, inner].tolist() == wanted


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@seeds(2)
def test_scatter(rt, seed):
    """Each update is rounded in its turn, so the sums show any other order."""
    rng, reduction = generator("scatter", seed), REDUCTIONS[(seed + 1) % len(REDUCTIONS)]
    tensors, dtype = Tensors(rt, rng, seed), (*TYPES, "bool")[seed % 9]
    outer, length, inner, picks = 2, int(rng.integers(1, 9)), pick(rng, 1, 5, 8), int(rng.integers(1, 70))
    x, updates = ((rng.standard_normal((outer, count, inner)) * 2).astype(dtype) for count in (length, picks))
    indices = rng.integers(-length - 1, length + 1, pick(rng, updates.shape, (picks,))).astype(pick(rng, "i4", "i8"))
    views = [tensors.put(*named) for named in {"x": x, "indices": indices, "updates": updates}.items()]
    call = scatter_call(*views, tensors.empty("out", x.shape, dtype), 1, reduction)
    family = ("serial", "sorted")[(seed // 2 + seed) % 2]
    tensors.run(call, any_config(rng, call.problem, family, vector_width=(1, 4, 16), group_size=(4, 32)))
    combined = {"none": lambda _, new: new, "add": np.add, "mul": np.multiply, "max": max, "min": min}[reduction]
    for place in np.ndindex(updates.shape):
        if -length <= (index := indices[place if indices.ndim > 1 else place[1]]) < length:
            x[place[0], index, place[2]] = combined(x[place[0], index, place[2]], updates[place])
    np.testing.assert_array_equal(tensors.read(), x)
