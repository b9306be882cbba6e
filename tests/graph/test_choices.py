"""A model without a table takes configs that are about as fast as the single operators' defaults."""

import pytest

from tuner import Conv2d, MatMul
from tuner.device.capabilities import Capabilities
from tuner.graph.choices import model_choice
from tuner.ops.core.choosing.launch_count import launch_count
from tuner.ops.core.family import default_config
from tuner.table.lookup import Lookup


def test_a_model_saves_a_launch_only_where_that_costs_the_device_less_than_the_host():
    call, counts = MatMul(64, 64, 8192).dense_call(), []
    for launch_us in (1, 1000):
        gpu = Capabilities("a GPU", compute_units=80, lanes=128, fast_local_memory=True, launch_us=launch_us)
        counts.append(launch_count(model_choice(call, Lookup([], gpu), gpu).config, call, gpu))
    assert counts == [2, 1]


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "int8", "uint8"])
def test_a_cpu_does_not_leave_its_default_family_to_save_memory(rt, dtype):
    if rt.device.kind != "cpu":
        pytest.skip("the device is no CPU")
    sizes = [(rows, n, k) for rows in (1, 128) for n, k in ((1536, 384), (17, 40_000), (70, 4096))]
    problems = [MatMul(*size, dtype=dtype, const_rhs=True) for size in sizes]
    problems += [Conv2d(1, 28, 28, 256, 200, side, side, dtype, stride=2, const_weights=True) for side in (1, 3)]
    for problem in problems:
        choice = model_choice(problem.dense_call(), Lookup([], rt.device), rt.device)
        assert choice.config.family == default_config(problem, rt.device).family, problem
