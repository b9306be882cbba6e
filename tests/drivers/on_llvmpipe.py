"""Run on Mesa's llvmpipe by test_other_drivers.py. Its front end is that of Mesa's drivers for Mali and Adreno."""

import os

import numpy as np
import pytest

from tests.drivers.mobile_net import MODEL, check_activations_in_images, inputs_of
from tests.drivers.profiles import ADRENO
from tests.ops import test_conv2d, test_matmul
from tests.ops.test_block_capabilities import *  # noqa: F403 - PoCL has neither sub-groups nor half
from tests.ops.test_buffer_images import *  # noqa: F403
from tests.ops.test_register_tiles import *  # noqa: F403
from tests.ops.test_short_sums import *  # noqa: F403
from tests.ops.test_subgroups import *  # noqa: F403
from tests.random_calls import EIGHT_BIT
from tests.stress.kernels import kinds_of_trial
from tuner import Session, Table
from tuner.device.executor import Executable
from tuner.measure.machines import open_machine
from tuner.ops.core.family import default_config
from tuner.plan.plan import Launch, Memory, Plan, Program
from tuner.table.entry import Entry

SUBGROUP_SUMS = """
kernel void sums(global int *out) {
    const int sum = sub_group_reduce_add((int)get_local_id(0));
    out[get_local_id(0)] = get_sub_group_local_id() ? 0 : sum;
}"""


def test_the_driver_has_what_these_tests_are_for(rt):
    assert (rt.device.subgroups, rt.device.fp16, rt.device.dot_product) == (True, True, "khr")
    assert rt.device.image_pitch_alignment


def test_sub_groups_build_with_the_devices_options(rt):
    options = tuple(f"{name}={value}" for name, value in rt.device.subgroup_options.items())
    launch = Launch(Program(SUBGROUP_SUMS, options), "sums", (32,), (32,), (Memory("out"),))
    out = rt.engine.upload(np.zeros(32, np.int32))
    Executable(rt.executor, Plan((launch,))).run({"out": out.base_data})
    assert out.get().sum() == sum(range(32))
    assert np.count_nonzero(out.get()) < 32


def test_its_events_have_times(rt):
    with open_machine("").backend(0) as backend:
        launch = Launch(Program("kernel void one(global int *x) { *x = 1; }"), "one", (1,), None, (Memory("x"),))
        bound = backend.bind(backend.build(Plan((launch,))), {"x": backend.allocate(4)}, {})
        assert backend.time(bound, 1)().device_us is not None


@pytest.mark.parametrize("dtypes", [("float32",), ("float16",), EIGHT_BIT], ids=str)
def test_the_usual_families_of_a_gpu(rt, dtypes):
    test_matmul.check_family(rt, "direct", 0, dtypes, k0=4)
    test_conv2d.check_family(rt, "depthwise", 0, dtypes)


def test_a_kernel_reads_two_images(rt):
    images = {"export_input_to_cl_image": True, "export_weights_to_cl_image": True}
    test_conv2d.check_family(rt, "direct", 0, ("float32",), n0=4, k0=4, **images)


def test_activations_stay_in_images_with_an_adrenos_defaults(rt, tmp_path):
    problems = {step.problem for step in Session(MODEL, queue=rt.queue).plan(inputs_of(MODEL)).steps}
    entries = {problem: Entry(problem, default_config(problem, ADRENO.described()), 1.0) for problem in problems}
    check_activations_in_images(Table(rt.device, entries), tmp_path, os.environ["CLTUNE_RUNNER"])


def test_each_family_matches_the_reference(rt):
    for seed, trial in enumerate(kinds_of_trial(rt.device)):
        assert trial(rt, seed, 2)


def test_a_kernel_without_images_is_left_to_mesas_own_inlining(rt):
    """Inlined early, this one crashes the driver."""
    a, b = (np.random.default_rng(0).integers(-3, 3, shape).astype(np.float32) for shape in ((10, 40), (40, 77)))
    np.testing.assert_array_equal(rt.matmul(a, b, config={"family": "strips", "block_n": 256, "k0": 8}), a @ b)
