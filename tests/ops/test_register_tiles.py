"""The paths of `direct` and `reshaped` that keep edges and divisions out of their loops."""

import numpy as np
import pytest

from tests.drivers.altered import altered_runtime
from tests.ops import test_conv2d, test_matmul
from tests.random_calls import generator
from tuner import Conv2d, MatMul


@pytest.mark.parametrize(
    ("problem", "tile"),
    [
        (MatMul(8, 16, 21, dtype="int8", adj_lhs=True), {"m0": 4, "n0": 8, "k0": 8}),
        (MatMul(7, 12, 18, 2, "uint8"), {"m0": 2, "n0": 4, "k0": 4}),
        (MatMul(6, 9, 11, adj_lhs=True), {"m0": 2, "n0": 4, "k0": 2}),
    ],
    ids=str,
)
def test_direct_loads_whole_tiles_across_k(rt, problem, tile):
    for seed in range(2):
        test_matmul.check(rt, generator(problem, seed), problem, {"family": "direct", **tile})


@pytest.mark.parametrize(
    "problem", [MatMul(5, 11, 13, 2, "float16", broadcast="lhs"), MatMul(5, 9, 21, dtype="uint8")], ids=str
)
def test_pad_k_copies_ragged_rows(rt, problem):
    test_matmul.check(rt, generator(problem), problem, {"family": "reshaped", "pad_k": True, "split_k": 2})


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_pad_k_puts_zeros_after_a_windows_channels(rt, dtype):
    problem = Conv2d(2, 5, 6, 10, 6, 3, 2, dtype, stride=(1, 2), padding=1, groups=2)
    test_conv2d.check(rt, generator(dtype), problem, {"family": "implicit_reshaped", "pad_k": True, "split_k": 3})


def test_windows_are_walked_with_offsets_of_32_bits_on_a_gpu(cpu_only):
    rt = altered_runtime("", kind="gpu")
    problem = Conv2d(2, 7, 6, 12, 10, 2, 3, stride=(2, 1), dilation=(3, 2), padding=(4, 1, 3, 0), groups=2)
    for seed in range(2):
        test_conv2d.check(rt, generator(seed), problem, {"family": "implicit_reshaped", "m0": 3, "split_k": 4})


@pytest.mark.parametrize(("filters", "dtype"), [(14, "float32"), (24, "float16")])
def test_reshaped_adds_each_groups_own_bias_up_to_its_last_channel(rt, filters, dtype):
    problem = Conv2d(1, 3, 3, 4, filters, 2, 2, dtype, groups=2)
    x, weights = (generator(name).integers(-4, 5, problem.shapes[name]).astype(dtype) for name in ("lhs", "rhs"))
    bias = np.arange(filters, dtype=dtype)
    got = rt.conv2d(x, weights, bias, groups=2, config={"family": "implicit_reshaped"})
    np.testing.assert_array_equal(got, test_conv2d.reference(problem, x, weights) + bias)
