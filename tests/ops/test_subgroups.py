"""Softmax, normalisation, reductions and `gemv` with sub-groups, on a driver that has them."""

from dataclasses import replace

import numpy as np
import pytest

from tests.drivers.profiles import MALI
from tests.ops import test_matmul
from tests.ops.test_slices import numpy_reduction
from tests.random_calls import generator, pick, seeds
from tests.view_calls import Tensors, assert_close, with_specials
from tuner import MatMul, Reduce, Softmax
from tuner.ops.core.dtypes import FLOATS
from tuner.ops.core.family import default_config, shortlist
from tuner.ops.normalize.problem import normalize_call
from tuner.ops.reduce.problem import PLACES, reduce_call
from tuner.ops.softmax.problem import softmax_call

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
GEMV = {"family": "gemv", "short_offsets": True, "subgroups": True, "m0": 2, "n0": 2}


def draw(rt, *key):
    """Five slices with padded rows, and a config whose work-group is less than a sub-group, or several."""
    if not rt.device.subgroups:
        pytest.skip("the device has no sub-groups")
    rng = generator("subgroups", *key)
    length, lanes = int(rng.integers(2, 700)), pick(rng, 2, 16, 64, 128)
    return rng, Tensors(rt, rng, 1), (5, length), {"subgroups": True, "lanes": lanes, "group_size": lanes}


def in_rows(tensors, x):
    """A view whose slices are innermost, as sub-groups need."""
    view = tensors.put("x", np.pad(x, ((0, 0), (0, pick(tensors.rng, 0, 3)))), dense=True)
    return view.view(x.shape, view.strides)


@seeds(2)
def test_softmax_in_subgroups(rt, seed):
    rng, tensors, shape, config = draw(rt, "softmax", seed)
    x = with_specials(rng, rng.normal(0, 3, shape).astype(pick(rng, *FLOATS)))
    tensors.run(softmax_call(in_rows(tensors, x), tensors.empty("out", shape, x.dtype), (1,)), **config)
    powers = np.exp(x.astype(float) - x.astype(float).max(1, keepdims=True))
    assert_close(tensors.read(), powers / powers.sum(1, keepdims=True), 1e-7)


@seeds(2)
def test_normalisation_in_subgroups(rt, seed):
    rng, tensors, shape, config = draw(rt, "normalize", seed)
    x = rng.normal(3, 1, shape).astype(pick(rng, *FLOATS))
    call = normalize_call(in_rows(tensors, x), tensors.empty("out", shape, x.dtype), (1,))
    tensors.run(call, values={"epsilon": 0.01}, parts=(1, 3)[seed % 2], **config)
    wide = x.astype(float)
    assert_close(tensors.read(), (wide - wide.mean(1, keepdims=True)) / np.sqrt(wide.var(1, keepdims=True) + 0.01))


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("max", "float32"), ("argmin_last", "float16"), ("argmax", "int8"), ("sum", "int64"), ("log_sum_exp", "float32")],
)
@seeds(1)
def test_reduction_in_subgroups(rt, name, dtype, seed):
    rng, tensors, shape, config = draw(rt, name, seed)
    x = with_specials(rng, rng.integers(-9, 9, shape).astype(dtype))
    wanted = numpy_reduction(name, x.astype(float if dtype in FLOATS else np.int64), (1,))
    out = tensors.empty("out", wanted.shape, "int64" if name in PLACES else dtype)
    tensors.run(reduce_call(name, in_rows(tensors, x), out, (1,)), **config)
    assert_close(tensors.read(), wanted)


def test_subgroups_are_the_default_only_where_they_can_serve():
    plain = MALI.described()
    device = replace(plain, subgroups=True)
    assert default_config(Softmax(512, 384), device).subgroups
    for problem, where in (
        (Softmax(512, 384), plain),
        (Softmax(8, 384, 8), device),
        (Reduce(8, 384, 1, "prod"), device),
    ):
        assert {config.subgroups for config in shortlist(problem, where)} == {False}


@pytest.mark.parametrize(
    ("problem", "config"),
    [
        (MatMul(3, 21, 301, adj_rhs=True), {"group_k": 64, "group_wide": 2}),
        (MatMul(19, 2, 530, dtype="uint8"), {"group_k": 16, "group_wide": 4, "split_k": 2}),
        (MatMul(3, 148, 300, dtype="float16"), {"group_k": 2, "group_wide": 32, "n0": 4, "buffer_image": True}),
        (MatMul(70, 3, 277, 2, "int8", adj_lhs=True), {"group_k": 2, "group_wide": 16}),
        (MatMul(2, 9, 70), {"group_k": 16, "group_wide": 2}),
    ],
    ids=str,
)
def test_gemv_adds_or_shares_in_subgroups(rt, problem, config):
    if not rt.device.subgroups:
        pytest.skip("the device has no sub-groups")
    test_matmul.check(rt, generator(problem), problem, GEMV | config)
