"""`arm_matrix_multiply` in an emulation: its family, and the probe that guards against a misreading."""

from dataclasses import replace

import numpy as np
import pytest

from tests.drivers.mmul import HEADER, emulated, mmul_runtime
from tests.drivers.profiles import MALI
from tests.ops import test_conv2d, test_matmul
from tests.random_calls import generator
from tuner import Conv2d, MatMul
from tuner.device.probes import LocalProber, probe
from tuner.ops.core.family import shortlist
from tuner.tuning.options import Options
from tuner.tuning.space import Space

G710 = replace(MALI.described(), mmul=True, dot_product="arm_accumulate")


@pytest.mark.parametrize(
    ("problem", "config"),
    [
        (MatMul(13, 21, 19, 2, adj_lhs=True), {"m0": 2, "k0": 2, "split_k": 2}),
        (MatMul(5, 39, 18, dtype="float16", adj_rhs=True, const_rhs=True), {"n0": 8, "group_size": 32}),
        (MatMul(6, 9, 43, dtype="uint8"), {"k0": 4}),
    ],
    ids=str,
)
def test_mmul_matches_numpy(problem, config, cpu_only):
    test_matmul.check(mmul_runtime(), generator(problem), problem, {"family": "mmul", "m0": 1} | config)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_mmul_convolves(dtype, cpu_only):
    problem = Conv2d(1, 4, 5, 10, 6, 3, 2, dtype, stride=(2, 1), padding=1, groups=2, const_weights=True)
    test_conv2d.check(mmul_runtime(), generator(dtype), problem, {"family": "implicit_mmul", "m0": 1, "k0": 2})


def test_what_lies_past_the_last_step_reaches_no_sum(cpu_only):
    a, b = np.ones((4, 5), np.float32), np.ones((5, 4), np.float32)
    a[0, 4], b[4, 0] = np.inf, np.inf
    np.testing.assert_array_equal(mmul_runtime().matmul(a, b, config={"family": "mmul", "m0": 1}), a @ b)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("", ""),
        ("4 * step + x", "4 * x + step"),
        ("block = id / 16 * 16", "block = 0"),
        ("float, a * b", "float, as_float(as_uint(a) & ~0x1FFF) * b"),
        ("EMULATE(uchar4, uint, FOUR_PRODUCTS)", ""),
    ],
    ids=["as expected", "transposed", "other blocks", "less precise", "without a type"],
)
def test_the_probe_accepts_only_the_meaning_that_the_kernel_expects(rt, old, new, cpu_only, monkeypatch, tmp_path):
    class Emulating(LocalProber):
        def output(self, plan, nbytes):
            [launch] = plan.steps
            source = emulated(launch.program.source, HEADER.replace(old, new))
            return super().output(
                replace(plan, steps=(replace(launch, program=replace(launch.program, source=source)),)), nbytes
            )

    monkeypatch.setenv("CLTUNE_CACHE", str(tmp_path))
    prober = Emulating(rt.queue.device, rt.device)
    assert not probe(rt.device, "", prober).mmul
    assert probe(rt.device, "cl_arm_matrix_multiply", prober).mmul == (not old)


@pytest.mark.parametrize("problem", [MatMul(256, 256, 256), Conv2d(1, 14, 14, 64, 64, 3, 3, "int8")], ids=str)
def test_mmul_is_searched_where_the_device_has_it_and_is_no_default(problem):
    def offers(configs):
        return any(config.family.endswith("mmul") for config in configs)

    assert not offers(shortlist(problem, G710))
    for device in (G710, MALI.described()):
        assert offers(Space(Options(), device, [problem]).candidates(problem)) == device.mmul
