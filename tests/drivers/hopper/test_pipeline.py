"""The families of pipeline.h without their GPU: their addressing, and that their warps wait for each other rightly."""

import os
import shutil

import numpy as np
import pyopencl.array as cl_array
import pytest

from tests.drivers.hopper.emulator import CLANG, hopper_runtime
from tests.ops import test_attention, test_attention_masking, test_blocks, test_conv2d, test_matmul, test_ranges
from tests.random_calls import generator, seeds
from tests.view_calls import Tensors
from tuner import BlockQuantized, MatMul
from tuner.ops.core.family import complete, default_config, make_plan
from tuner.ops.matmul.problem import matmul_call

SMALL = {"tile_m": 64, "tile_n": 32, "warpgroups": 1}


@pytest.fixture(scope="module")
def hopper(rt, tmp_path_factory):
    """The device itself, where it is a Hopper GPU."""
    if not (rt.device.wgmma or shutil.which(CLANG) or os.environ.get("CI")):
        pytest.skip(f"{CLANG} is not installed; see docs/internals/development.md")
    with pytest.MonkeyPatch.context() as patch:
        yield rt if rt.device.wgmma else hopper_runtime(tmp_path_factory.mktemp("emulator"), patch)


@pytest.mark.parametrize("family", ["tma", "bf16x3", "warp_mma"])
@seeds(3)
def test_products_match_numpy(hopper, family, seed):
    test_matmul.check_family(hopper, family, seed, largest=200)


@pytest.mark.parametrize("family", ["implicit_tma", "implicit_bf16x3", "implicit_warp_mma"])
@seeds(2)
def test_convolutions_match_the_reference(hopper, family, seed):
    test_conv2d.check_family(hopper, family, seed)


@seeds(2)
def test_tensor_maps_follow_the_sizes_of_a_range(hopper, seed):
    """With CLTUNE_EXAMPLES=12, each family meets each kind of problem."""
    pairs = [
        pair
        for pair in test_ranges.FAMILIES
        if pair[1].endswith(("tma", "bf16x3")) or ("block_" in pair[1] and "mma" in pair[1])
    ]
    test_ranges.check_range(hopper, *pairs[11 * seed % len(pairs)], seed)


def test_weights_that_are_split_for_a_transposed_lhs_are_not_shared(hopper):
    problems = [MatMul(rows, 40, 64, const_rhs=True, adj_lhs=rows == 8) for rows in (4, 8, 12)]
    test_ranges.check_forms(hopper, "bf16x3", problems, 0)


@seeds(3)
def test_8_bit_products_and_convolutions_match(hopper, seed):
    test_matmul.check_family(hopper, "tma", seed, ("int8", "uint8"), largest=200)
    test_conv2d.check_family(hopper, "implicit_tma", seed, ("int8", "uint8"))


@pytest.mark.parametrize("family", ["tma", "warp_mma"])
@seeds(3)
def test_attention_matches_its_definition(hopper, family, seed):
    test_attention.check_family(hopper, family, seed, largest=100)


@pytest.mark.parametrize("family", ["tma", "warp_mma"])
@pytest.mark.parametrize("name", ["kept, without NaNs", "causal, replaced"])
def test_attention_masks_as_a_models_nodes_do(hopper, family, name):
    test_attention_masking.check(hopper, family, name)


def test_a_tile_may_reach_whole_panels_past_both_operands(hopper):
    a, b = (generator(n).integers(-3, 4, (72, n)).astype(np.float16) for n in (136, 264))
    result = hopper.matmul(a, b, adj_lhs=True, config={"family": "tma", "tile_m": 128, "tile_n": 256})
    np.testing.assert_array_equal(result, a.T.astype(float) @ b)


def test_teams_join_their_slices_in_one_launch_run_after_run(hopper):
    config = {"family": "tma", **SMALL, "teams": 3, "split_k": 3, "join": True}
    for run in range(3):
        a, b = (generator(run, n).integers(-2, 3, (n, 320)).astype(np.float16) for n in (100, 72))
        np.testing.assert_array_equal(hopper.matmul(a, b, adj_rhs=True, config=config), a.astype(float) @ b.T)
    problem = MatMul(100, 72, 320, dtype="float16", adj_rhs=True)
    plan = make_plan(problem.families()["tma"].config(config), problem.dense_call(), hopper.device)
    assert len(plan.steps) == 1


def split_product(hopper, a, b):
    return hopper.matmul(a, b, adj_rhs=True, config={"family": "bf16x3", **SMALL})


@pytest.mark.parametrize(
    ("left", "right"),
    [(1, 1), (1e-40, 1e20), (1e-20, 1e-12), (1e37, 1e-30), (1e17, 1e18), (np.logspace(-15, 15, 24)[:, None],) * 2],
    ids=["plain", "subnormal", "small", "largest", "scaled-overflow", "rows"],
)
def test_split_float32_is_as_exact_as_float32_over_its_whole_range(hopper, left, right):
    a, b = (
        (generator(n).uniform(0.1, 1, (24, 256)) * factor).astype(np.float32) for n, factor in enumerate((left, right))
    )
    wanted = a.astype(float) @ b.T.astype(float)
    in_order = np.cumsum(a[:, None] * b, axis=2, dtype=np.float32)[..., -1]
    assert np.abs(split_product(hopper, a, b) / wanted - 1).max() <= np.abs(in_order / wanted - 1).max()


def test_split_float32_puts_infinities_and_nans_where_the_definition_does(hopper):
    a, b = (generator(n).integers(-2, 3, (n, 64)).astype(np.float32) for n in (20, 24))
    a[1, 3], a[2, 63], a[5, 0], b[7, 40], b[9, 3] = np.inf, -np.inf, np.nan, np.inf, 0
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(split_product(hopper, a, b), (a[:, None] * b).sum(axis=2))


@pytest.mark.parametrize("adj_lhs", [False, True])
def test_a_sum_that_is_computed_again_reads_exactly_the_values_that_were_split(hopper, adj_lhs):
    """Each result is one value of rhs. Those from 8e28 on overflow when they are scaled."""
    b = (generator("b").uniform(-1, 1, (64, 24)) * np.logspace(-30, 38.53, 64)[:, None]).astype(np.float32)
    b[40, 3], b[9, 20] = np.finfo(np.float32).min, np.finfo(np.float32).max
    a = np.eye(64, dtype=np.float32)
    np.testing.assert_array_equal(hopper.matmul(a, b, adj_lhs=adj_lhs, config={"family": "bf16x3", **SMALL}), b)


def test_constant_weights_are_split_once_and_serve_any_number_of_rows(hopper):
    problem = MatMul(512, 512, 512, const_rhs=True)
    plan = make_plan(default_config(problem, hopper.device), problem.dense_call(), hopper.device)
    assert [launch.kernel for launch in plan.steps] == ["matmul_bf16x3"]

    weights = generator("weights").integers(-9, 9, (24, 64)).astype(np.float32)
    constant = hopper.constant(weights)
    for rows in (8, 70):
        a = generator(rows).integers(-9, 9, (rows, 64)).astype(np.float32)
        result = split_product(hopper, cl_array.to_device(hopper.queue, a), constant)
        np.testing.assert_array_equal(result.get(), a @ weights.T)


@pytest.mark.parametrize(
    ("problem", "config"),
    [
        (MatMul(3, 70, 352, dtype="f16", weights="q4_0"), {"warps_k": 2}),
        (MatMul(9, 33, 150, dtype="f16", weights="nbits8_16_f16_zp"), {"tile_m": 16, "warps_k": 1, "split_k": 2}),
        (MatMul(10, 140, 256, dtype="bf16", weights="q6_k"), {"panels": 2, "warps_n": 2, "warps_k": 2, "chunks": 1}),
        (MatMul(40, 130, 544, dtype="f16", weights="nbits4_32_f16_zp"), {"tile_m": 32, "warpgroups": 1, "stages": 3}),
        (MatMul(20, 40, 96, dtype="f16", weights="q5_0"), {"tile_m": 128, "warpgroups": 3}),
        (MatMul(33, 35, 512, dtype="bf16", weights="q4_k"), {"tile_m": 64, "warpgroups": 2, "split_k": 3}),
    ],
    ids=str,
)
def test_quantized_weights_agree_with_gguf_and_onnx_runtime(hopper, problem, config):
    family = "block_wgmma" if "warpgroups" in config else "block_mma"
    test_blocks.check(hopper, generator(problem), problem, config | {"family": family})


@pytest.mark.parametrize(
    "config",
    [
        {"family": "block_mma", "warps_k": 2},
        {"family": "block_mma", "tile_m": 16, "warps_k": 1, "split_k": 2},
        {"family": "block_wgmma", "tile_m": 32, "warpgroups": 1, "stages": 3},
    ],
    ids=str,
)
def test_a_quantized_weight_may_be_past_the_range_of_float16(hopper, config):
    rng, (m, n, k) = generator("large weights"), (35, 40, 160)
    levels, scales, _ = test_blocks.random_nbits(rng, n, k, 8, 32, "float16", None)
    scales[5, 1], scales[38, 4] = 2000, -900
    weights = ((levels - 128.0) * scales[..., None]).reshape(n, k)
    x = (rng.standard_normal((m, k)) / 1000).astype(np.float16)
    quantized = BlockQuantized.from_nbits(levels, scales, k=k, bits=8, block_size=32, zero_points=None)
    assert np.abs(weights).max() > 65504
    np.testing.assert_allclose(hopper.matmul(x, quantized, adj_rhs=True, config=config), x @ weights.T, 2e-3, 2e-5)


@pytest.mark.parametrize(
    ("dtype", "config"),
    [
        ("float32", {"family": "block_wgmma", "tile_m": 32, "warpgroups": 1, "stages": 3, "split_k": 2}),
        ("float32", {"family": "block_mma", "warps_k": 2}),
        ("bfloat16", {"family": "block_wgmma", "tile_m": 32, "warpgroups": 1, "stages": 3}),
    ],
    ids=str,
)
def test_rows_of_any_size_reach_the_tensor_cores_with_their_norm(hopper, dtype, config):
    rng, (m, n, k) = generator("narrowed"), (35, 40, 160)
    (weights, matrix), tensors = test_blocks.random_weights(rng, "q4_0", n, k), Tensors(hopper, rng)
    x = (rng.standard_normal((m, k)) * 10.0 ** rng.integers(-15, 15, (m, 1))).astype(dtype)
    x[7, 100], norm = np.inf, rng.uniform(0.5, 2, k).astype(dtype)
    views = {name: tensors.put(name, array) for name, array in {"lhs": x, "rhs": weights.data, "norm": norm}.items()}
    call = matmul_call(views | {"out": tensors.empty("out", (m, n), dtype)}, weights="q4_0", activations="int8")
    tensors.run(call, complete(config, call.problem), {"epsilon": 0})
    with np.errstate(invalid="ignore"):
        wanted = (
            x.astype(float) / np.sqrt((x.astype(float) ** 2).mean(1, keepdims=True)) * norm.astype(float) @ matrix.T
        )
    allowed = (1e-3 if dtype == "float32" else 8e-3) * np.nanmax(np.abs(wanted))
    np.testing.assert_allclose(tensors.read().astype(float), wanted, rtol=0, atol=allowed)
