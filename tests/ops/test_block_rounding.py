"""Block-quantized weights by activations in 8 bits, against the `gguf` package, and with an RMS norm before them."""

from dataclasses import replace

import gguf
import numpy as np
import pytest

from tests.ops.test_blocks import FLOATS, GGUF, NBITS, phone, random_weights
from tests.random_calls import ERRORS, generator, legal_config, pick, random_values, require_family
from tests.view_calls import Tensors
from tuner import InputError, MatMul
from tuner.device.capabilities import Capabilities
from tuner.ops.core.family import complete, default_config, make_plan
from tuner.ops.core.tensor import TensorInfo
from tuner.ops.matmul.problem import matmul_call

ROUNDING = ("block_int8_cpu_gemv", "block_int8_cpu_tiled", "block_int8_gemv", "block_int8_row", "block_int8_tiled")
EPSILON = 0.3


def as_llama_cpp_rounds(x):
    """Its levels. It keeps their scale in float16, where cltune has a float32."""
    chunks = np.pad(x, ((0, 0), (0, -x.shape[1] % 32))).astype(np.float32).reshape(len(x), -1, 32)
    levels = gguf.quantize(chunks, gguf.GGMLQuantizationType.Q8_0)[..., 2:].view(np.int8)
    return (levels * np.abs(chunks).max(-1, keepdims=True).astype(float) / 127).reshape(len(x), -1)[:, : x.shape[1]]


def without_ties(rng, shape, dtype, weights):
    """Rows of which no weighted value lies so near the middle of two steps that it may round either way."""
    x = random_values(rng, shape, dtype)
    while True:
        own = x.astype(float) * weights
        is_near = np.abs(as_llama_cpp_rounds(own * (1 + 1e-4 * rng.choice((-1, 1), shape))) - as_llama_cpp_rounds(own))
        is_near = is_near > 5e-4 * np.abs(own).max() / 4
        if not is_near.any():
            return x
        x[is_near] = 0


def check(rt, rng, problem, config, *, norm):
    (m, n, k), dtype, tensors = problem.sizes[:3], problem.dtype, Tensors(rt, rng)
    weights, matrix = random_weights(rng, problem.weights, n, k)
    scale = rng.uniform(0.5, 2, k).astype(dtype) if norm else np.ones(k)
    x, bias = without_ties(rng, (m, k), dtype, scale.astype(float)), random_values(rng, n, dtype)
    arrays = {"lhs": x, "rhs": weights.data, "bias": bias} | ({"norm": scale} if norm else {})
    views = {name: tensors.put(name, array) for name, array in arrays.items()}
    views["out"] = tensors.empty("out", (m, n), dtype)
    tensors.run(matmul_call(views, weights=problem.weights, activations="int8"), config, {"epsilon": EPSILON})

    rows = x.astype(float) * scale.astype(float)
    rows = as_llama_cpp_rounds(rows) if config.family in ROUNDING else rows
    rows /= np.sqrt((x.astype(float) ** 2).mean(1, keepdims=True) + EPSILON) if norm else 1
    wanted = rows @ matrix.T + bias.astype(float)
    allowed = ERRORS[dtype] * max(np.abs(wanted).max(), 2 * k**0.5) * (1 if config.family in ROUNDING else 2)
    np.testing.assert_allclose(tensors.read().astype(float), wanted, rtol=0, atol=allowed)


def check_family(rt, family, name, seed=0):
    require_family(family, rt.device)
    rng = generator(family, name, seed)
    k = 256 * int(rng.integers(1, 4)) if name in GGUF else int(rng.integers(1, 700))
    m, n = int(rng.integers(1, 6 if "gemv" in family else 40)), int(rng.integers(1, 300))
    problem = MatMul(m, n, k, dtype=pick(rng, *FLOATS), weights=name, activations="int8")
    small = {"block_m": 8, "block_k": 96, "vectors": pick(rng, 1, 2)} if family == "block_int8_cpu_tiled" else {}
    small |= {"threads": pick(rng, 32, 64)} if family == "block_int8_row" else {"m0": pick(rng, 1, 2)}
    config = legal_config(rng, family, problem, rt.device, **small)
    check(rt, rng, problem, config, norm=rng.random() < 0.6)


# The families of a kind of device share their products, so each takes half of the formats.
@pytest.mark.parametrize(
    ("family", "name"),
    [(family, name) for at, family in enumerate(ROUNDING) for name in (GGUF + NBITS)[at % 2 :: 2 if at < 2 else 4]],
)
def test_each_family_rounds_as_llama_cpp_does(rt, family, name):
    check_family(rt, family, name)


@pytest.mark.parametrize(
    "config",
    [
        {"family": "block_gemv", "m0": 1, "k0": 8, "group_n": 4, "group_k": 2, "split_k": 2},
        {"family": "block_cpu", "m0": 1},  # which leaves the norm a launch of its own
    ],
    ids=str,
)
def test_an_exact_family_takes_a_norm_too(rt, config):
    require_family(config["family"], rt.device)
    problem = MatMul(3, 45, 300, weights="nbits4_16_f16_zp", activations="int8")
    check(rt, generator("exact"), problem, complete(config, problem), norm=True)


@pytest.mark.parametrize("family", ROUNDING)
def test_what_is_not_finite_stays_so_and_extreme_rows_keep_their_digits(rt, family):
    require_family(family, rt.device)
    rng = generator("extremes")
    weights, matrix = random_weights(rng, "q4_0", 40, 64)
    x = without_ties(rng, (8, 64), "float32", 1) * np.float32([2.0**-110, 2.0**110, 0, 1, 1, 1, 1, 1])[:, None]
    x[3, 0], x[4, 37], x[5, 63], x[6] = np.inf, -np.inf, np.nan, 3e38 * np.sign(matrix[0])
    got = rt.matmul(x, weights, adj_rhs=True, activations="int8", config={"family": family})
    assert np.isnan(got[3:6]).all()
    assert not np.isfinite(got[6, 0])
    for row in (0, 1, 2, 7):
        size = float(np.abs(x[row]).max()) or 1
        wanted = as_llama_cpp_rounds(x[row : row + 1].astype(float) / size)[0] @ matrix.T
        np.testing.assert_allclose(got[row].astype(float) / size, wanted, rtol=0, atol=1e-4)


def test_rows_are_rounded_only_where_that_is_asked_for_and_not_strict(rt):
    rng = generator("asked")
    (weights, matrix), x = random_weights(rng, "q4_0", 40, 64), random_values(rng, (1, 64), "float32")
    for options in ({}, {"activations": "int8", "precision": "strict"}):
        np.testing.assert_allclose(rt.matmul(x, weights, adj_rhs=True, **options), x @ matrix.T, rtol=0, atol=1e-4)
        with pytest.raises(InputError, match="only activations=int8 allows"):
            rt.matmul(x, weights, adj_rhs=True, config={"family": "block_int8_gemv"}, **options)
    with pytest.raises(InputError, match="for a matmul with block-quantized weights"):
        rt.matmul(x, x, adj_rhs=True, activations="int8")


HOPPER = Capabilities("GPU", "NVIDIA", compute_units=132, lanes=128, max_group_size=1024, dot_product="dp4a", mma=True)
CPU = Capabilities("CPU", kind="cpu", compute_units=4, vector_width=8)


def with_norm(m, dtype="float32"):
    call = MatMul(m, 4096, 2048, dtype=dtype, weights="q4_0", activations="int8").dense_call()
    return replace(call, tensors={**call.tensors, "norm": TensorInfo((2048,), dtype)})


@pytest.mark.parametrize("device", [CPU, phone("ARM", dot_product="arm"), phone("QUALCOMM", dot_product="khr")])
def test_by_default_a_step_takes_one_launch_with_its_norm_and_a_prompt_two(device):
    for m, launches in ((1, 1), (512, 2)):
        config = default_config((call := with_norm(m)).problem, device)
        assert config.family in ROUNDING
        assert len(make_plan(config, call, device).steps) == launches


@pytest.mark.parametrize("m", [1, 8, 512])
def test_tensor_cores_stay_the_default(m):
    problem = with_norm(m, "float16").problem
    assert default_config(problem, HOPPER) == default_config(replace(problem, activations=None), HOPPER)
    assert default_config(problem, HOPPER).family == "block_mma"
