"""The defaults of matmul and convolution for Mali and Adreno: what they are, and that they are right."""

from dataclasses import replace

import numpy as np
import pytest

from tests.drivers.altered import altered_runtime
from tests.drivers.profiles import ADRENO, MALI
from tests.ops import test_conv2d, test_matmul
from tests.random_calls import generator, random_values
from tuner import Conv2d, MatMul
from tuner.ops.core.family import complete, default_config, make_plan, shortlist
from tuner.plan.plan import Transfer

DEVICES = {"mali": MALI.described(), "adreno": ADRENO.described()}


@pytest.mark.parametrize("gpu", DEVICES)
@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_constant_weights_are_laid_out_once_under_an_image(gpu, dtype):
    problem, device = Conv2d(1, 28, 28, 128, 200, 3, 3, dtype, padding=1, const_weights=True), DEVICES[gpu]
    config = next(config for config in shortlist(problem, device) if config.family == "implicit_reshaped")
    plan = make_plan(config, problem.dense_call(), device)
    assert [launch.kernel for launch in plan.steps] == ["matmul_reshaped"]
    assert [bool(image.alias_pitch) for image in plan.images if image.constant] == [True]
    assert not any(isinstance(step, Transfer) for step in plan.preparation)


@pytest.mark.parametrize(
    "problem", [MatMul(384, 384, 64, dtype="f16", adj_rhs=True), MatMul(4, 4096, 4096, dtype="f16")], ids=str
)
def test_no_shortlisted_tile_outgrows_the_registers_of_a_mali(problem):
    for config in shortlist(problem, DEVICES["mali"]):
        held = config.n0 if config.family == "reshaped" else config.n0 * config.k0
        assert config.m0 * (config.n0 + config.k0) + held < 64, config


@pytest.mark.parametrize(
    "problem",
    [
        MatMul(151, 97, 70, 2, "float32", const_rhs=True),
        MatMul(130, 110, 52, dtype="float16", adj_lhs=True, adj_rhs=True),
        MatMul(133, 95, 141, dtype="uint8", const_rhs=True),
    ],
    ids=str,
)
def test_a_malis_default_matmul_is_right(rt, problem):
    config = default_config(problem, DEVICES["mali"])
    assert (config.family, config.uses_images) == ("reshaped", True)
    test_matmul.check(rt, generator(problem), problem, config)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_a_slice_of_k_may_start_within_a_pixels_channels(rt, dtype):
    problem = Conv2d(2, 6, 5, 44, 26, 3, 2, dtype, stride=(2, 1), padding=1, groups=2, const_weights=True)
    config = {"family": "implicit_reshaped", "n0": 12, "rhs_image": True, "split_k": 4}
    test_conv2d.check(rt, generator(dtype), problem, config)


@pytest.mark.parametrize("family", ["direct", "implicit_reshaped"])
@pytest.mark.parametrize(("vendor", "lhs_type"), [("QUALCOMM", "int8"), ("ARM", "uint8")])
def test_lhs_moves_to_the_signedness_that_the_dot_product_is_fast_with(family, vendor, lhs_type, cpu_only):
    rt = altered_runtime("", kind="gpu", vendor=vendor, dot_product="khr")
    problem, rng = Conv2d(1, 4, 3, 9, 7, 3, 2, lhs_type, padding=1, out_dtype="int32"), generator(vendor)
    config = complete({"family": family, "m0": 2, "n0": 4, "k0": 4}, problem)
    for device, shift in ((rt.device, 128 if lhs_type == "int8" else -128), (replace(rt.device, vendor=""), 0)):
        plan = make_plan(config, problem.dense_call(rhs_dtype="int8"), device)
        assert f"-DLHS_SHIFT={shift}" in plan.steps[-1].program.options
    x, weights = random_values(rng, problem.shapes["lhs"], lhs_type), random_values(rng, problem.shapes["rhs"], "int8")
    sums = rt.conv2d(x, weights, padding=1, out_dtype="int32", config=config)
    np.testing.assert_array_equal(sums, test_conv2d.reference(problem, x.astype(float), weights.astype(float)))
