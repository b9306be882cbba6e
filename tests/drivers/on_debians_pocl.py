"""Run by test_other_drivers.py on Debian's PoCL, which has a newer LLVM than the PoCL from pip."""

import numpy as np
import pytest

from tests.ops.test_lanes import *  # noqa: F403 - they run on this driver too
from tuner import Reduce, Runtime
from tuner.device.discovery import all_devices


@pytest.fixture(scope="module")
def rt():
    return Runtime(
        device=next(index for index, device in enumerate(all_devices()) if "debian" in device.driver_version)
    )


@pytest.mark.parametrize("width", [4, 8])
def test_a_partial_vector_keeps_its_sums_between_blocks(rt, width):
    rng = np.random.default_rng(0)
    lhs, rhs = rng.standard_normal((2, 144), np.float32), rng.standard_normal((144, 2 * width - 1), np.float32)
    config = {"family": "packed", "m0": 1, "n0": 2 * width, "vector_width": width, "block_k": 64}
    np.testing.assert_allclose(rt.matmul(lhs, rhs, config=config), lhs.astype(float) @ rhs, atol=1e-4)


def test_rows_of_float16_may_start_at_any_element(rt):
    x = np.random.default_rng(0).standard_normal((1, 9, 43)).astype(np.float16)
    np.testing.assert_array_equal(rt.run(Reduce(*x.shape, "argmax", "float16"), x)[:, 0], x.argmax(1))
