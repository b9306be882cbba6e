"""The operators of whole models, as the tuner sees them: their test cases, spaces, commands and C keys."""

import json
import subprocess

import numpy as np
import pytest

from tuner import (
    ConvTranspose,
    Gather,
    Map,
    Normalize,
    Pad,
    Pool,
    Random,
    Recurrent,
    Reduce,
    Resize,
    RoiAlign,
    Scan,
    Scatter,
    Softmax,
    Suppress,
    Table,
    TopK,
)
from tuner.device.capabilities import Capabilities
from tuner.ops.core.family import default_config, estimate, make_plan
from tuner.ops.core.registry import problem_from_json
from tuner.tuning.options import Options
from tuner.tuning.space import Space

SMALL = (
    Map(9, 37, "x1: int32[rows], x2: [transposed] -> where(x1 > 0, gelu(x0), x2 / x0)", "float16"),
    Softmax(5, 37, 1, "float16", mask_dtype="bool"),
    Normalize(2, 37, 9, "bfloat16", with_scale=True, with_bias=True, with_residual=True, with_total=True),
    Reduce(3, 200, 1, "l2"),
    Pool(1, 9, 9, 5, 3, 3, "average", stride=2, padding=1, ceil_mode=True),
    Resize(1, 5, 4, 6, 9, 11, 2),
    Gather(2, 30, 9, 7, "float16"),
    Pad(1, 4, 5, 6, (0, 1, 2, 3), "reflect"),
    ConvTranspose(1, 4, 5, 6, 6, 3, 3, "float16", stride=2, padding=1, groups=6),
    Random(1001),
    Scan(2, 300, 3, "bool"),
    Suppress(2, 3, 150, 20),
    Recurrent(5, 3, 19, "lstm", "bidirectional", "float16", with_lengths=True),
    RoiAlign(2, 9, 11, 6, 5, 2, 3),
    TopK(3, 200, 2, 30, "float16"),
    Scatter(2, 30, 9, 50, "float16", reduction="add"),
)
LARGE = (
    Map(1, 2**30, "x0 + x1"),
    Map(5000, 3, "x0: [transposed] -> x0", "uint64"),
    Softmax(1, 200_000),
    Softmax(50_000, 1),
    Normalize(1, 65_536, 64, "float16"),
    Reduce(1, 2**26),
    Reduce(1, 2**20, 48, "argmax", "int8"),
    Recurrent(100, 1, 2048, "gru", activations="hard_sigmoid(x0, 0.2, 0.5), relu(x0)"),
    TopK(1, 2**24, 1, 2**24, "int64"),
    Scatter(1, 1000, 1, 2**24, reduction="max"),
)
DEVICES = (
    Capabilities("small", max_group_size=96, local_memory=4096),
    Capabilities("large", compute_units=132, lanes=128, max_group_size=1024),
    Capabilities("cpu", kind="cpu", compute_units=8, vector_width=8),
)


@pytest.mark.parametrize("problem", SMALL, ids=lambda problem: problem.op)
def test_the_default_config_passes_the_operators_own_cases(rt, problem):
    for case in problem.cases(np.random.default_rng(0)):
        if case.epilogue.bias:
            continue
        tensors = problem.tensors()
        arrays = {name: tensor.view(tensors[name].dtype) for name, tensor in case.inputs.items()}
        arrays = {name: array if array.shape == tensors[name].shape else array.T for name, array in arrays.items()}
        outputs = {name: rt.engine.upload(np.zeros(tensors[name].shape, tensors[name].dtype)) for name in case.outputs}
        rt.run(problem, **arrays, **outputs, values=case.values)
        for name, expected in case.outputs.items():
            actual = outputs[name].get().view(expected.dtype).astype(expected.values.dtype)
            np.testing.assert_allclose(actual, expected.values, expected.relative, expected.absolute)


@pytest.mark.parametrize("problem", SMALL + LARGE, ids=str)
def test_every_device_has_a_default_and_a_space(problem):
    assert problem_from_json(json.loads(json.dumps(problem.to_json()))) == problem
    for device in DEVICES:
        candidates = Space(Options(), device, [problem]).candidates(problem)
        assert default_config(problem, device) in candidates
        for config in candidates[::7]:
            assert estimate(config, problem, device) > 0
            plan = make_plan(config, problem.dense_call(), device)
            assert all(np.prod(launch.local_size) <= device.max_group_size for launch in plan.launches)


def test_an_expression_is_tuned_and_found_again_in_c(cltune, tmp_path):
    cltune("map", "--shape", "6x40", "--expression", "x1:[cols] -> relu(x0+x1)", "--trials", 1, "--table", "t.json")
    [problem] = Table.load(tmp_path / "t.json").entries
    assert problem == Map(6, 40, "x1: [cols] -> relu(x0 + x1)")

    cltune("export", "t.json", "--format", "c", "-o", "table.h")
    find = 'cltune_find_map(cltune_tuned(), 6, 40, "{}", CLTUNE_FLOAT32)'.format
    program = f'#include "table.h"\nint main(void) {{ return !{find(problem.expression)} || {find("x0")}; }}\n'
    (tmp_path / "main.c").write_text(program)
    subprocess.run("cc -std=c99 main.c -o main && ./main", shell=True, cwd=tmp_path, check=True)
