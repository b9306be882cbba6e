"""Run under Oclgrind by test_other_drivers.py, which then reads its log."""

from pathlib import Path

import numpy as np
import pytest

from tests.drivers.altered import altered_runtime, edited_runtime
from tests.ops import test_attention, test_attention_masking, test_blocks, test_conv2d, test_elementwise, test_matmul
from tests.ops.test_buffer_images import *  # noqa: F403
from tests.ops.test_mmul import test_mmul_convolves, test_mmul_matches_numpy  # noqa: F401
from tests.ops.test_register_tiles import *  # noqa: F403
from tests.random_calls import EIGHT_BIT, INSTRUCTIONS, generator, seeds
from tuner import Attention, Conv2d, MatMul, Quantized

SMALL_TILES = {"tile_m": 16, "tile_n": 32, "m0": 4, "n0": 4, "tile_k": 8}
TWO_WARPS = {"tile_m": 32, "tile_n": 16, "warps_m": 2, "warps_n": 1, "stages": 2}
SUBGROUPS_OF_FOUR = """
#define get_max_sub_group_size() 4u
#define get_sub_group_id() 0u
#define get_sub_group_local_id() (uint)get_local_id(0)
#define PASS(x) barrier(CLK_LOCAL_MEM_FENCE), passing[get_local_id(0)] = (x), barrier(CLK_LOCAL_MEM_FENCE)
#define sub_group_broadcast(x, member) (PASS(x), passing[member])
#define sub_group_reduce_add(x) (PASS(x), passing[0] + passing[1] + passing[2] + passing[3])
"""


def portable(problem):
    return [name for name in problem.families() if name.removeprefix("implicit_") not in INSTRUCTIONS]


def test_this_is_oclgrind(rt):
    assert "simulator" in rt.device.quirks


@pytest.mark.parametrize("family", portable(MatMul(1, 1, 1)))
@seeds(2)
def test_matmul_families(rt, family, seed):
    test_matmul.check_family(rt, family, seed, largest=21, **(SMALL_TILES if "tiled" in family else {}))


@pytest.mark.parametrize("family", portable(Conv2d(1, 1, 1, 1, 1, 1, 1)))
@seeds(2)
def test_conv2d_families(rt, family, seed):
    test_conv2d.check_family(rt, family, seed, largest=5, **(SMALL_TILES if "tiled" in family else {}))


@pytest.mark.parametrize(("group_k", "m0", "ahead"), [(2, 4, 3), (4, 12, 1), (8, 4, 2)])
def test_teams_share_the_end_of_a_tile_that_is_fetched_ahead(rt, group_k, m0, ahead):
    tile = {"tile_m": 4 * m0, "tile_n": 16, "tile_k": 16, "m0": m0, "n0": 4, "lanes_n": 4}
    config = {"family": "tiled", **tile, "group_k": group_k, "ahead": ahead}
    test_matmul.check(rt, generator(group_k), MatMul(50, 20, 70), config)


TILED_ATTENTION = {"family": "tiled", "group_m": 2, "group_n": 8}


@pytest.mark.parametrize(
    "config", [TILED_ATTENTION, TILED_ATTENTION | {"staged": True}, {"family": "packed"}, {"family": "dots"}], ids=str
)
@pytest.mark.parametrize("split_keys", [1, 2])
def test_attention_families(rt, config, split_keys):
    problem = Attention(1, 2, 5, 70, 10, 1, True, "float16", "bool")
    test_attention.check(rt, generator(split_keys), problem, config | {"split_keys": split_keys})


@pytest.mark.parametrize("family", ["gemv", "tiled", "packed", "reshaped"])
def test_8_bit_matmul(rt, family):
    test_matmul.check_family(rt, family, 0, EIGHT_BIT, largest=21, **(SMALL_TILES if "tiled" in family else {}))


@pytest.mark.parametrize("family", ["implicit_tiled", "implicit_packed", "implicit_reshaped"])
def test_8_bit_convolution(rt, family):
    problem = Conv2d(1, 4, 5, 10, 6, 3, 2, "uint8", padding=1, groups=2, const_weights=True)
    test_conv2d.check(rt, generator(family), problem, {"family": family} | (SMALL_TILES if "tiled" in family else {}))


@pytest.mark.parametrize("dtype", ["float16", "int8"])
def test_reshaped_weights_in_an_image(rt, dtype):
    problem, config = Conv2d(1, 4, 5, 12, 26, 2, 3, dtype, padding=1, groups=2), {"n0": 12, "split_k": 2}
    test_conv2d.check(rt, generator(dtype), problem, config | {"family": "implicit_reshaped", "rhs_image": True})


@pytest.mark.parametrize(
    ("weights", "k", "config"),
    [
        ("q4_0", 96, {"family": "block_gemv", "m0": 2, "group_k": 2, "split_k": 2}),
        ("q6_k", 256, {"family": "block_gemv", "n0": 8, "group_k": 16, "group_n": 4}),
        ("nbits4_16_f16_zp", 41, {"family": "block_tiled", "m0": 2, "group_m": 4, "local_chunks": 1}),
        ("q8_0", 64, {"family": "block_tiled", "m0": 4, "group_m": 2, "lhs_image": True}),
        ("q5_0", 96, {"family": "block_gemv", "k0": 8, "group_k": 2, "rhs_image": True, "unpack_bytes": True}),
        ("q6_k", 256, {"family": "block_tiled", "m0": 2, "n0": 2, "k0": 4, "group_m": 2, "rhs_image": True}),
        ("q4_k", 512, {"family": "block_cpu", "m0": 2, "vector_width": 16}),
    ],
    ids=str,
)
def test_families_for_quantized_weights(rt, weights, k, config):
    test_blocks.check(rt, generator(weights), MatMul(3, 37, k, dtype="f16", weights=weights), config)


@pytest.mark.parametrize("adj_rhs", [False, True])
def test_gemv_with_subgroups_of_four(adj_rhs):
    """Oclgrind has none, so a work-group of four plays one."""

    def edit(source):
        source = source.replace("local sum shares", "local float passing[4]; local sum shares")
        source = source.replace("take_whole_steps(Sums", "take_whole_steps(local float *passing, Sums")
        return SUBGROUPS_OF_FOUR + source.replace("take_whole_steps(&", "take_whole_steps(passing, &")

    config = {"family": "gemv", "short_offsets": True, "subgroups": True, "m0": 2, "n0": 4, "k0": 2}
    config |= {"group_k": 4, "group_wide": 1} if adj_rhs else {"group_k": 1, "group_wide": 4}
    problem = MatMul(3, 22, 27, adj_rhs=adj_rhs)
    test_matmul.check(edited_runtime(edit, subgroups=True), generator(problem), problem, config)


@pytest.mark.parametrize("patch", [2, 4])
def test_winograd_computes_outputs_again_within_its_tensors(rt, patch):
    problem, rng = Conv2d(1, 5, 6, 4, 4, 3, 3, padding=1), generator(patch)
    x, weights = (rng.standard_normal(problem.shapes[name], np.float32) for name in ("lhs", "rhs"))
    x[0, 0, 1, 2], x[0, 4, 5, 0] = 1e8, np.nan
    result = rt.conv2d(x, weights, padding=1, config={"family": "winograd_tiled", "patch": patch} | SMALL_TILES)
    np.testing.assert_allclose(result, problem.product(x.astype(float), weights.astype(float)), 1e-3, 1e-3)


@seeds(3)
def test_elementwise_operators(rt, seed):
    test_elementwise.test_select_copies_bits(rt, seed)
    test_elementwise.test_activation_matches_its_definition(rt, "relu", "float16", seed)


@pytest.fixture(scope="module")
def hopper():
    return altered_runtime(
        Path(__file__).with_name("emulated_ptx.h").read_text(), mma=True, wgmma=True, local_memory=200_000
    )


@pytest.mark.parametrize(
    ("problem", "config"),
    [
        (MatMul(70, 24, 136, dtype="f16", adj_rhs=True), {"stages": 3, "in_flight": True}),
        (MatMul(19, 67, 70, dtype="bf16", adj_lhs=True), {"tile_n": 128, "split_k": 2}),
        (MatMul(72, 9, 20, dtype="f16", adj_lhs=True, adj_rhs=True), {"tile_m": 128}),
    ],
    ids=str,
)
def test_wgmma_addressing(hopper, problem, config):
    test_matmul.check(hopper, generator(problem), problem, config | {"family": "wgmma"})


@pytest.mark.parametrize(
    ("problem", "config"),
    [
        (MatMul(17, 9, 20, dtype="bf16"), {"tile_m": 16, "tile_n": 64, "warps_m": 1, "warps_n": 2}),
        (MatMul(35, 21, 70, dtype="int8", adj_lhs=True), {}),
        (MatMul(9, 16, 140, dtype="uint8", adj_rhs=True, out_dtype="int32"), {}),
        (MatMul(5, 3, 150, dtype="int8", const_rhs=True, out_dtype="float32"), {"split_k": 2}),
    ],
    ids=str,
)
def test_mma(hopper, problem, config):
    test_matmul.check(hopper, generator(problem), problem, {"family": "mma"} | TWO_WARPS | config)


def test_mma_pads_a_convolution_with_the_zero_point(hopper):
    problem, rng = Conv2d(1, 4, 3, 5, 7, 3, 2, "uint8", padding=1), generator()
    x, w = (rng.integers(0, 256, problem.shapes[name], np.uint8) for name in ("lhs", "rhs"))
    config = {"family": "implicit_mma"} | TWO_WARPS
    sums = hopper.conv2d(Quantized(x, 1, 99), Quantized(w, 1, 7), padding=1, out_dtype="int32", config=config)
    np.testing.assert_array_equal(sums, test_conv2d.reference(problem, x - 99.0, w - 7.0))


def test_wgmma_addressing_in_a_convolution(hopper):
    problem = Conv2d(2, 6, 5, 3, 9, 3, 3, "bf16", padding=1)
    test_conv2d.check(hopper, generator(problem), problem, {"family": "implicit_wgmma"})


@pytest.mark.parametrize("name", ["rows", "causal, added"])
def test_attention_with_a_models_masks(rt, name):
    test_attention_masking.check(rt, "tiled", name, queries=5, keys=9)
