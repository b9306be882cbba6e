"""Sums in half that move to float32 every few steps."""

import numpy as np
import pytest

from tests.ops import test_conv2d, test_matmul
from tests.ops.test_block_capabilities import require
from tests.random_calls import generator
from tuner import Conv2d, MatMul
from tuner.errors import InputError

SHORT_SUMS = {"family": "reshaped", "k0": 8, "short_sums": True}


def test_short_sums_match_the_reference(rt):
    product = MatMul(5, 13, 27, 2, "float16", accumulate="float16")
    test_matmul.check(rt, generator(product), product, SHORT_SUMS | {"rhs_image": True})
    layer = Conv2d(1, 4, 5, 10, 9, 2, 2, "float16", padding=1, accumulate="float16")
    test_conv2d.check(rt, generator(layer), layer, SHORT_SUMS | {"family": "implicit_reshaped", "split_k": 2})


def test_short_sums_keep_the_tolerance_of_float32_sums_where_long_ones_do_not(rt):
    require(rt, "fp16")
    a, b = (generator(shape).uniform(0, 1, shape).astype(np.float16) for shape in ((2, 2048), (2048, 8)))
    wanted = a.astype(float) @ b
    short, long = (
        np.abs(rt.matmul(a, b, accumulate="float16", config=SHORT_SUMS | {"short_sums": on}) / wanted - 1).max()
        for on in (True, False)
    )
    assert short < 2e-3 < long


def test_short_sums_are_only_for_those_who_ask_for_half(rt):
    """A difference of two large values is exact in float32. Rounding their products to half loses it."""
    a, b = np.float16([[1001, 1000]]), np.float16([[0.7], [-0.7]])
    assert rt.matmul(a, b, config={"family": "reshaped"}) == np.float16(0.7)
    with pytest.raises(InputError, match="needs accumulate=float16"):
        rt.matmul(a, b, config=SHORT_SUMS)
