"""Run on Intel's CPU runtime by test_other_drivers.py: the paths that mobile GPUs take."""

from pathlib import Path

import numpy as np
import pytest

from tests.libraries.running import assert_correct
from tests.measure.test_peaks import kernels_of_a_rate
from tests.ops import test_conv2d, test_matmul
from tests.ops.test_block_capabilities import *  # noqa: F403 - PoCL has neither sub-groups nor half
from tests.ops.test_buffer_images import *  # noqa: F403
from tests.ops.test_lanes import *  # noqa: F403 - they run on this driver too
from tests.ops.test_register_tiles import *  # noqa: F403
from tests.ops.test_short_sums import *  # noqa: F403
from tests.ops.test_subgroups import *  # noqa: F403 - PoCL has no sub-groups
from tests.random_calls import EIGHT_BIT, generator, seeds
from tuner import Conv2d, MatMul, MatMulKernelInfo, Quantized, Runtime, tune
from tuner.custom.libraries.loading import any_spec
from tuner.measure.machines import open_machine
from tuner.measure.work import Arithmetic
from tuner.ops.core.family import complete, make_plan
from tuner.plan.plan import Transfer


def test_the_driver_has_what_these_tests_are_for(rt):
    assert (rt.device.fp16, rt.device.dot_product) == (True, "khr")
    assert rt.device.image_pitch_alignment


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_an_image_aliases_rhs(rt, dtype):
    n, info = 4 * rt.device.image_pitch_alignment, MatMulKernelInfo(m0=2, n0=4, k0=4, export_rhs_to_cl_image=True)
    plan = make_plan(info.config, MatMul(5, n, 9, dtype=dtype).dense_call(), rt.device)
    assert plan.images[0].alias_pitch
    assert not any(isinstance(step, Transfer) for step in plan.steps)
    a, b = (generator(shape).integers(-4, 5, shape).astype(dtype) for shape in ((5, 9), (9, n)))
    np.testing.assert_array_equal(rt.matmul(a, b, config=info), a @ b)
    np.testing.assert_array_equal(rt.matmul(a, rt.constant(b), config=info), a @ b)


@pytest.mark.parametrize("family", ["direct", "indirect"])
def test_images_alias_all_three_tensors_of_a_convolution(rt, family):
    channels = 4 * rt.device.image_pitch_alignment
    problem = Conv2d(1, 4, 3, channels, channels, 3, 3, padding=1)
    switches = {f"export_{name}_to_cl_image": True for name in ("input", "weights", "output")}
    config = complete({"family": family, "m0": 2, "n0": 4, "k0": 4} | switches, problem)
    images = make_plan(config, problem.dense_call(), rt.device).images
    assert [(bool(image.alias_pitch), image.writable) for image in images] == [
        (True, False),
        (True, False),
        (True, True),
    ]
    x, w = (generator(name).integers(-4, 5, problem.shapes[name]).astype(np.float32) for name in ("lhs", "rhs"))
    np.testing.assert_array_equal(rt.conv2d(x, w, padding=1, config=config), test_conv2d.reference(problem, x, w))


def test_tuning_verifies_an_aliased_image(rt, tmp_path):
    problem = MatMul(8, 4 * rt.device.image_pitch_alignment, 8)
    [result] = tune(problem, trials=1, set={"export_rhs_to_cl_image": True}, table=tmp_path / "t.json")
    assert result.config.export_rhs_to_cl_image


@pytest.mark.parametrize("config", [{"family": "direct"}, {"family": "tiled"}], ids=str)
def test_half_accumulation_is_the_users_choice(rt, config):
    ones = np.ones((1, 4096), np.float16)
    assert rt.matmul(ones, ones.T, config=config) == 4096
    assert rt.matmul(ones, ones.T, config=config, accumulate="float16") == 2048  # where half stops counting


@pytest.mark.parametrize("family", ["direct", "tiled", "gemv", "packed", "reshaped"])
@seeds(3)
def test_half_matmul(rt, family, seed):
    test_matmul.check_family(rt, family, seed, ("float16",), 60)


@pytest.mark.parametrize("family", ["direct", "depthwise", "implicit_tiled"])
@seeds(2)
def test_half_convolution(rt, family, seed):
    test_conv2d.check_family(rt, family, seed, ("float16",))


@seeds(3)
def test_dot_products(rt, seed):
    test_matmul.check_family(rt, "direct", seed, EIGHT_BIT, k0=4)
    test_conv2d.check_family(rt, "direct", seed, EIGHT_BIT, k0=4)
    test_matmul.check_family(rt, ("tiled", "gemv", "packed")[seed % 3], seed, EIGHT_BIT, 60)


def test_the_dot_product_instruction_is_compiled_in(tmp_path):
    rt, q = Runtime(debug=tmp_path), Quantized(np.ones((4, 4), np.uint8), 1.0)
    rt.matmul(q, q, out_scale=1.0, config={"family": "direct", "k0": 4})
    [source], [options] = tmp_path.glob("*.cl"), tmp_path.glob("*.options")
    from tuner.plan.plan import Program

    checked = source.read_text() + "\n#ifndef DOT\n#error the portable code was compiled\n#endif\n"
    rt.executor.program(Program(checked, tuple(options.read_text().split())))


def test_compute_librarys_half_and_image_kernels(rt):
    spec = any_spec("acl-matmul", Path(__file__).parents[2] / ".drivers/sources/acl")
    for sizes in ({"bits": 16, "k": 7}, {"adj_rhs": 1, "k": 12}):
        problem = spec.problem(sizes, m=9, n=20, batch=2)
        assert assert_correct(rt, problem, spec.family.config(m0=2, n0=4, k0=4, export_rhs_to_cl_image=True)).images


def test_the_kernel_for_the_rate_of_native_halves_builds(monkeypatch):
    machine = open_machine()
    with machine.backend(machine.choose()) as backend:
        assert "-DLANE=half" in kernels_of_a_rate(backend, Arithmetic("float16"), monkeypatch)[-1]
