"""The operators that sort, select, place and recur, on views and with random configs."""

import math

import numpy as np
import pytest

from tests.random_calls import generator, pick, seeds
from tests.view_calls import Tensors, with_specials
from tuner import Recurrent, RoiAlign, Suppress
from tuner.device.capabilities import Capabilities
from tuner.ops.core.dtypes import FLOATS
from tuner.ops.core.family import make_plan
from tuner.ops.core.problem import Call
from tuner.ops.recurrent.cells import CELLS
from tuner.ops.recurrent.problem import DIRECTIONS
from tuner.ops.scan.problem import scan_call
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


@seeds(2)
def test_scan(rt, seed):
    rng, dtype = generator("scan", seed), ("float16", "bool", "int64", "float32", "int8")[seed % 5]
    exclusive, lanes = pick(rng, False, True), pick(rng, 1, 4, 16) if seed > 1 else 4
    for length in (37, 150):
        tensors, x = Tensors(rt, rng, seed), rng.integers(-1, 3, (3, length, 2)).astype(dtype)
        out = tensors.empty("out", x.shape, "int64" if dtype == "bool" else dtype)
        call = scan_call(tensors.put("x", x), out, 1, exclusive=exclusive)
        tensors.run(call, any_config(rng, call.problem, "chunks", lanes=(lanes,), group_size=(16,)))
        for outer, inner in np.ndindex(3, 2):
            line, found = x[outer, :, inner], tensors.read()[outer, :, inner]
            if dtype == "bool":
                assert found.tolist() == [*np.flatnonzero(line), *np.flatnonzero(~line)]
            else:
                np.testing.assert_array_equal(found, line.cumsum(dtype=dtype) - line * exclusive)


def check_own_case(rt, rng, seed, problem, config):
    """On views. Models' tests hold the problem's reference to ONNX Runtime."""
    tensors, [case] = Tensors(rt, rng, seed), problem.cases(rng)
    views = {name: tensors.put(name, array) for name, array in case.inputs.items()}
    views["out"] = tensors.empty("out", (out := problem.tensors()["out"]).shape, out.dtype)
    tensors.run(Call(problem, views), config)
    wanted = case.outputs["out"]
    found = tensors.read().view(wanted.dtype).astype(wanted.values.dtype)
    np.testing.assert_allclose(found, wanted.values, wanted.relative, wanted.absolute)


@seeds(1)
def test_suppression(rt, seed):
    rng = generator("suppress", seed)
    problem = Suppress(2, 2, int(rng.integers(1, 130)), pick(rng, 3, 40, 200), gives_scores=seed % 3 == 2)
    check_own_case(rt, rng, seed, problem, any_config(rng, problem, "greedy", group_size=(4, 16)))


@seeds(1)
def test_pooling_of_regions(rt, seed):
    rng = generator("roi_align", seed)
    options = (pick(rng, 0, 0, 2), pick(rng, "max", "average"), pick(rng, "float32", "float16"))
    problem = RoiAlign(2, *map(int, rng.integers(1, 12, 3)), 7, 2, 3, *options)
    check_own_case(rt, rng, seed + 1, problem, any_config(rng, problem, "vector", vector_width=(1, 4, 16)))


@seeds(2)
def test_recurrence(rt, seed):
    rng, cell = generator("recurrent", seed), [*CELLS][(seed + 1) % len(CELLS)]
    sizes, dtype = (pick(rng, 1, 4, 5), pick(rng, 1, 3, 4), pick(rng, 1, 8, 21, 32)), pick(rng, *FLOATS)
    switches = {"with_peepholes": "lstm" in cell and rng.random() < 0.5, "with_lengths": rng.random() < 0.5}
    problem = Recurrent(*sizes, cell, pick(rng, *DIRECTIONS), dtype, **switches)
    values = {"vector_width": (1, 2, 4, 8, 16), "rows": (1, 2, 3), "group_size": (1, 4, 16), "parts": (1, 1, 2)}
    check_own_case(rt, rng, seed, problem, any_config(rng, problem, "persistent", **values))


def test_a_long_recurrence_is_split_where_a_watchdog_would_end_it():
    problem, device = Recurrent(1000, 1, 1024), Capabilities("a GPU", watchdog=True)
    plan = make_plan(problem.families()["persistent"].config(), problem.dense_call(), device)
    turns = [[arg.value for arg in launch.args[-2:]] for launch in plan.steps if launch.kernel == "recurrent"]
    assert turns == [[0, 256], [256, 512], [512, 768], [768, 1001]]
