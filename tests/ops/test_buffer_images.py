"""Operands read through 1-D images of the buffers that they lie in, and `gemv`'s loop for mobile GPUs."""

import numpy as np
import pytest
from pyopencl.array import to_device

from tests.drivers.profiles import ADRENO, MALI
from tests.ops import test_conv2d, test_matmul
from tests.random_calls import generator
from tuner import Conv2d, MatMul
from tuner.ops.core.family import complete, default_config, make_plan
from tuner.ops.core.problem import Call
from tuner.ops.core.tensor import TensorInfo

RESHAPED = {"family": "reshaped", "lhs_image": True, "k0": 8}
IMPLICIT = RESHAPED | {"family": "implicit_reshaped", "split_k": 2, "rhs_image": True}
DEPTHWISE = {"family": "depthwise", "lhs_image": True, "n0": 4, "m0": 2, "row_loop": True}
GEMV = {"family": "gemv", "short_offsets": True, "group_k": 4, "group_wide": 4}


@pytest.mark.parametrize(
    ("problem", "config"),
    [
        (MatMul(7, 13, 20, 2), RESHAPED),
        (MatMul(5, 9, 48, dtype="uint8", const_rhs=True), RESHAPED),
        (Conv2d(2, 5, 4, 24, 10, 3, 2, "float16", stride=(2, 1), padding=1, groups=2), IMPLICIT),
        (Conv2d(2, 6, 5, 8, 8, 3, 3, stride=2, padding=1, groups=8), DEPTHWISE),
        (Conv2d(1, 4, 5, 16, 16, 3, 3, "int8", padding=2, dilation=2, groups=16), DEPTHWISE | {"n0": 8}),
        (MatMul(3, 44, 52, 2, "float16"), GEMV | {"buffer_image": True, "m0": 2, "n0": 8, "split_k": 2}),
        (MatMul(36, 3, 37, adj_lhs=True), GEMV | {"buffer_image": True, "m0": 4, "n0": 2}),
        (MatMul(19, 1, 44, 3), GEMV | {"buffer_image": True, "m0": 4}),
        (MatMul(2, 21, 75, dtype="int8", adj_lhs=True, adj_rhs=True), GEMV | {"m0": 2, "n0": 2, "k0": 8}),
    ],
    ids=str,
)
def test_results_match_the_reference(rt, problem, config):
    tests = test_matmul if isinstance(problem, MatMul) else test_conv2d
    config = complete(config, problem)
    images = make_plan(config, problem.dense_call(), rt.device).images
    assert any(image.buffer == "lhs" and image.alias_pitch for image in images) == config.uses_images
    tests.check(rt, generator(problem), problem, config)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
@pytest.mark.parametrize("adj_rhs", [False, True])
def test_a_phones_default_for_one_row_has_short_offsets_and_on_adreno_images(dtype, adj_rhs):
    problem = MatMul(1, 200, 1024, dtype=dtype, adj_rhs=adj_rhs)
    on_mali, on_adreno = (default_config(problem, profile.described()) for profile in (MALI, ADRENO))
    assert (on_mali.short_offsets, on_adreno.short_offsets) == (True, True)
    assert (on_mali.buffer_image, on_adreno.buffer_image) == (False, "float" in dtype)


@pytest.mark.parametrize(("skipped", "images"), [(4, 1), (3, 0)])
def test_a_view_is_read_in_place_through_an_image_or_without_one(rt, skipped, images):
    problem, rng = MatMul(5, 8, 12), generator(skipped)
    whole, b = (rng.integers(-4, 5, shape).astype(np.float32) for shape in ((5, 20), (12, 8)))
    a = to_device(rt.queue, whole)[::-1, skipped : skipped + 12]
    call = Call(problem, problem.tensors() | {"lhs": TensorInfo(a.shape, a.dtype, a.strides, a.offset)})
    plan = make_plan(complete(RESHAPED, problem), call, rt.device)
    assert (len(plan.steps), len(plan.images)) == (1, images)
    np.testing.assert_array_equal(rt.matmul(a, b, config=RESHAPED).get(), whole[::-1, skipped : skipped + 12] @ b)


def test_no_image_is_made_of_the_buffer_that_the_kernel_writes(rt, monkeypatch):
    whole, b = (generator(shape).integers(-4, 5, shape).astype(np.float32) for shape in ((5, 20), (12, 8)))
    both = to_device(rt.queue, whole)
    monkeypatch.delattr("pyopencl.Image")
    rt.matmul(both[:, :12], b, out=both[:, 12:], config=RESHAPED)
    np.testing.assert_array_equal(both.get()[:, 12:], whole[:, :12] @ b)
