"""The fused operators on random views, against NumPy. A CPU's tiles run on even seeds, and a GPU's on odd ones."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from tests.ops.test_conv2d import reference as convolved
from tests.random_calls import ERRORS, generator, pick, random_values, seeds
from tests.view_calls import Tensors
from tuner import ConvBlock, ConvPool, FeedForward, InputError, MatMulNorm, SqueezeExcite
from tuner.ops.core.epilogue import Epilogue
from tuner.ops.core.family import why_illegal
from tuner.ops.core.problem import Call
from tuner.ops.fused.chain import Stages

FUNCTIONS = {"identity": lambda x: x, "relu": lambda x: np.maximum(x, 0), "logistic": expit}
EPSILON = 0.125
OPERATORS = ("conv_block", "squeeze_excite", "conv_pool", "matmul_norm", "feed_forward")


def random_problem(rng, op):
    def up_to(largest):
        return int(rng.integers(1, largest + 1))

    dtype, (c, n) = pick(rng, "float32", "float32", "float16", "bfloat16"), (pick(rng, 3, 8, 21, 40) for _ in "cn")
    image, window = (up_to(2), 2 + up_to(7), 2 + up_to(9), c), (n, *pick(rng, (3, 3), (3, 3), (2, 3), (1, 2)))
    geometry = {"stride": (up_to(2), up_to(2)), "padding": tuple(rng.integers(0, 3, 4))}
    hidden, expands, switches = pick(rng, 5, 32, 70), rng.random() < 0.7, (rng.random(3) < 0.6).tolist()
    pool = dict(zip(("pool", "pool_padding"), pick(rng, (2, (0, 0)), (3, (1, 1)), (3, (0, 2))), strict=True))
    try:
        return {
            "conv_block": lambda: ConvBlock(
                *image, *window, hidden if expands else c, expands, dtype, dilation=(up_to(2), up_to(2)), **geometry
            ),
            "squeeze_excite": lambda: SqueezeExcite(up_to(3), up_to(90), c, hidden, dtype),
            "conv_pool": lambda: ConvPool(*image, *window, dtype, pool_stride=up_to(2), **pool, **geometry),
            "matmul_norm": lambda: MatMulNorm(up_to(20), n, hidden, dtype, *switches),
            "feed_forward": lambda: FeedForward(up_to(20), n, c, hidden, dtype),
        }[op]()
    except InputError:  # a window is larger than its input
        return random_problem(rng, op)


def random_config(rng, problem, device, serial):
    family = problem.families()[problem.op]
    values = {"tile_y": (1, 2, 5), "tile_x": (2, 3, 8), "run": (1, 2, 4), "tile_m": (1, 4, 7), "block_k": (32, 64)}
    values |= {"vector_width": (4, 8, 16)} if serial else {"vector_width": (4,), "group_x": (2, 8), "group_y": (1, 4)}
    config = family.config({name: pick(rng, *own) for name, own in values.items() if name in family.parameters})
    assert not why_illegal(config, problem, device)
    return config


def pooled(problem, x):
    sides = ((0, 0), problem.pool_padding, problem.pool_padding, (0, 0))
    padded, step = np.pad(x, sides, constant_values=-np.inf), problem.pool_stride
    windows = np.lib.stride_tricks.sliding_window_view(padded, (problem.pool, problem.pool), (1, 2))
    return windows[:, ::step, ::step].max(axis=(-2, -1))


def reference(problem, given, epilogues):
    def ended(prefix, sums):
        residual = given[f"{prefix}residual"].reshape(sums.shape) if f"{prefix}residual" in given else 0
        return FUNCTIONS[epilogues[prefix].function](sums + given.get(f"{prefix}bias", 0) + residual)

    def layer(prefix, x):
        return ended(prefix, x @ given[f"{prefix}rhs"].reshape(-1, x.shape[-1]).T)

    x = given["lhs"]
    if problem.op == "conv_block":
        x = layer("first_", x) if problem.expands else x
        return layer("", ended("depthwise_", convolved(problem.depthwise, x, given["depthwise_rhs"])))
    if problem.op == "conv_pool":
        return pooled(problem, ended("", convolved(problem.conv, x, given["rhs"])))
    if problem.op == "matmul_norm":
        x = layer("", x)
        x = x if problem.rms else x - x.mean(axis=-1, keepdims=True)
        x = x / np.sqrt((x * x).mean(axis=-1, keepdims=True) + EPSILON)
        return x * np.ravel(given.get("norm_scale", 1)) + np.ravel(given.get("norm_bias", 0))
    return layer("", layer("first_", x.mean(axis=1) if problem.op == "squeeze_excite" else x))


def check(rt, op, seed, *, separate=False):
    rng = generator(op, seed)
    problem, tensors, epilogues = random_problem(rng, op), Tensors(rt, rng, seed), {}
    shapes = {role: tensor.shape for role, tensor in problem.tensors().items()}
    for name, stage in problem.stages().items():
        if (prefix := name and f"{name}_") + "rhs" in shapes:
            residual = not name and op != "conv_pool" and rng.random() < 0.6
            epilogues[prefix] = own = Epilogue(pick(rng, *FUNCTIONS), bias=rng.random() < 0.7, residual=residual)
            extras = stage.dense_call(own).tensors.items()
            shapes |= {prefix + role: view.shape for role, view in extras if role in ("bias", "residual")}
    given = {role: random_values(rng, shape, "float32") for role, shape in shapes.items()}
    for prefix in epilogues:
        weights = given[f"{prefix}rhs"]
        weights /= math.sqrt(weights[0].size if weights.ndim == 4 else weights.shape[-1])
    given = {role: array.astype(problem.dtype) for role, array in given.items()}
    views = {role: tensors.put(role, array, dense=role.endswith("bias")) for role, array in given.items()}
    constants = [role for role in views if role.endswith(("rhs", "bias"))] if rng.random() < 0.7 else []
    views |= {role: replace(views[role], constant=True) for role in constants}
    early = Stages(tuple((prefix[:-1], own) for prefix, own in sorted(epilogues.items()) if prefix))
    config = random_config(rng, problem, tensors.device, serial=seed % 2 == 0)
    config = problem.families()["separate"].config() if separate else config
    tensors.run(Call(problem, views, epilogues[""], early), config, {"norm_epsilon": EPSILON} if "norm" in op else {})

    wanted = reference(problem, {role: array.astype(float) for role, array in given.items()}, epilogues)
    allowed = (3 if separate else 1) * ERRORS[problem.dtype] * max(1, np.abs(wanted).max())
    np.testing.assert_allclose(tensors.read().astype(float).ravel(), wanted.ravel(), rtol=0, atol=allowed)


@pytest.mark.parametrize("op", OPERATORS)
@seeds(1)
def test_each_operator_matches_numpy(rt, op, seed):
    check(rt, op, seed)


@pytest.mark.parametrize("op", OPERATORS)
@seeds(4)
def test_the_reference_of_trials_matches_numpy(op, seed):
    rng = generator(op, seed)
    problem = random_problem(rng, op)
    epilogues = {name and f"{name}_": Epilogue("relu", bias=True) for name in ("", "first", "depthwise")}
    early = Stages(tuple((name, epilogues[""]) for name in ("depthwise", "first") if name in problem.stages()))
    call = replace(problem.dense_call(epilogues[""]), variant=early)
    stages = (name for name in problem.stages() if name in ("first", "depthwise"))
    call = replace(call, tensors={**call.tensors, **{f"{name}_bias": call["bias"] for name in stages}})
    case = problem.call_cases(call, rng)[0]
    given = {role: array.astype(float) for role, array in case.inputs.items()}
    wanted = reference(problem, given, epilogues)
    np.testing.assert_allclose(case.outputs["out"].values.ravel(), wanted.ravel(), 1e-5, 1e-5)
