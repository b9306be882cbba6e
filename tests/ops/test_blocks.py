"""Block-quantized weights against the `gguf` package and ONNX Runtime, over shapes, views, epilogues and configs."""

from functools import partial

import gguf
import numpy as np
import onnx
import onnxruntime
import pyopencl.array as cl_array
import pytest

from tests.random_calls import ERRORS, View, apart, generator, legal_example, pick, random_values, require_family, size
from tuner import Activation, BlockQuantized, CltuneWarning, InputError, MatMul, Table
from tuner.device.capabilities import Capabilities
from tuner.export.choices import exportable_configs
from tuner.ops.blocks.cases import random_rows
from tuner.ops.blocks.formats import FORMATS
from tuner.ops.blocks.packing import packed_info
from tuner.ops.core.family import complete, default_config
from tuner.runtime import BlockMatMulOperator
from tuner.table.entry import Entry, RunnerUp

GGUF = ("q4_0", "q8_0", "q4_k", "q6_k", "q5_0", "q5_k", "q4_1", "q5_1", "q2_k", "q3_k", "iq4_nl")
NBITS = ("nbits4_16_f16_zp", "nbits8_64_f32", "nbits4_128_bf16_fzp")
FAMILIES = [name for name in MatMul(1, 1, 32, weights="q4_0").families() if "int8" not in name]
"""The exact ones."""
FLOATS = ("float32", "float16", "bfloat16")


def by_gguf(rows, name):
    return gguf.dequantize(rows, gguf.GGMLQuantizationType[name.upper()])


def by_onnx_runtime(x, b, scales, zero_points, **attributes):
    """In float32, which holds every other type's values."""
    floats = [
        array if array is None or array.dtype == np.uint8 else array.astype("f4") for array in (scales, zero_points)
    ]
    stored = {name: array for name, array in zip("bsz", (b, *floats), strict=True) if array is not None}
    node = onnx.helper.make_node("MatMulNBits", ["x", *stored], ["y"], domain="com.microsoft", N=len(b), **attributes)
    x_info, y_info = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in "xy")
    tensors = [onnx.numpy_helper.from_array(array, name) for name, array in stored.items()]
    opsets = [onnx.helper.make_opsetid("", 17), onnx.helper.make_opsetid("com.microsoft", 1)]
    graph = onnx.helper.make_graph([node], "g", [x_info], [y_info], tensors)
    model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=9)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, {"x": x.astype("f4")})[0]


def random_nbits(rng, n, k, bits, block_size, scale_dtype, zero):
    """The inputs of MatMulNBits, with weights of about 1 at most."""
    blocks = -(-k // block_size)
    b = rng.integers(0, 256, (n, blocks, block_size * bits // 8), np.uint8)
    scales = (rng.uniform(-1, 1, (n, blocks)) / 2 ** (bits - 1)).astype(scale_dtype)
    if zero == "uchar":
        return b, scales, rng.integers(0, 256, (n, -(-blocks * bits // 8)), np.uint8)
    return b, scales, rng.uniform(0, 2**bits, scales.shape).astype(scale_dtype) if zero == "scale" else None


def expanded_by_onnx_runtime(b, scales, zero_points, k, bits, block_size):
    if bits == 8 and zero_points is not None and zero_points.dtype != np.uint8:  # which it takes for 4 bits only
        moved = (128 - zero_points.astype(float)) * scales.astype(float)
        return expanded_by_onnx_runtime(b, scales, None, k, bits, block_size) + moved.repeat(block_size, 1)[:, :k]
    return by_onnx_runtime(np.eye(k), b, scales, zero_points, K=k, bits=bits, block_size=block_size).T


def random_weights(rng, name, n, k):
    """With the matrix that they stand for."""
    form = FORMATS[name]
    if name in GGUF:
        rows = random_rows(form, n, k, rng)
        return BlockQuantized(rows, name), by_gguf(rows, name)
    scale_dtype = {"half": "float16", "float": "float32", "bfloat": "bfloat16"}[form.scale]
    inputs = random_nbits(rng, n, k, form.bits, form.block_size, scale_dtype, form.zero)
    weights = BlockQuantized.from_nbits(*inputs, k=k, bits=form.bits, block_size=form.block_size)
    assert weights.format == name
    return weights, expanded_by_onnx_runtime(*inputs, k, form.bits, form.block_size)


def random_problem(rng, names=None, largest=100):
    name, dtype = pick(rng, *(names or (*GGUF, *(pick(rng, *FORMATS) for _ in range(3))))), pick(rng, *FLOATS)
    step = FORMATS[name].block_size if name in GGUF else pick(rng, 1, 32)
    k = -(-size(rng, 8 * largest) // step) * step
    accumulate = pick(rng, "float32", "float32", "float16") if dtype == "float16" else "float32"
    m = size(rng, pick(rng, 8, largest))
    return MatMul(m, size(rng, 2 * largest), k, dtype=dtype, accumulate=accumulate, weights=name)


def check(rt, rng, problem, config):
    (m, n, k), dtype, dense = problem.sizes[:3], problem.dtype, rng.random() < 0.4
    weights, matrix = random_weights(apart(rng), problem.weights, n, k)
    weights = BlockQuantized(View(rt, rng, weights.data, dense).array, weights.format, k=k)
    x, before, bias = (random_values(rng, shape, dtype) for shape in ((m, k), (m, n), n))
    out, alpha, slope = View(rt, rng, before, dense), pick(rng, 1, -0.5), pick(rng, None, 0.25)
    bias, residual = pick(rng, None, bias), pick(rng, None, out.array)
    rt.matmul(
        View(rt, rng, x, dense).array,
        pick(rng, rt.constant, lambda same: same)(weights),
        adj_rhs=True,
        bias=bias,
        activation=slope and Activation("leaky_relu", a=slope),
        out=out.array,
        config=config,
        accumulate=problem.accumulate,
        alpha=alpha,
        residual=residual,
    )
    if "mma" in config["family"]:  # tensor cores round each weight, and the allowance is for the result's rounding
        matrix = matrix.astype(x.dtype).astype(float)
    wanted = alpha * (x.astype(float) @ matrix.T) + (0 if bias is None else bias.astype(float))
    wanted += 0 if residual is None else before.astype(float)
    wanted = np.where(wanted > 0, wanted, wanted * (slope or 1))
    error = 3e-2 if problem.accumulate == "float16" else ERRORS[dtype]
    allowed = error * max(np.abs(wanted).max(), 2 * k**0.5)
    np.testing.assert_allclose(out.read().astype(float), wanted, rtol=0, atol=allowed)


def check_family(rt, family, seed, names=None, largest=100, **fixed):
    rng = generator(family, seed, names)
    problem, config = legal_example(rng, family, rt.device, partial(random_problem, rng, names, largest), **fixed)
    print(problem, "with", config)
    check(rt, rng, problem, config)


# All families share the loaders, so each takes some of the formats. The stress command tries the rest.
@pytest.mark.parametrize(
    ("family", "name"), [(family, name) for at, family in enumerate(FAMILIES) for name in (GGUF + NBITS)[at % 3 :: 3]]
)
def test_each_family_agrees_with_gguf_and_onnx_runtime(rt, family, name):
    require_family(family, rt.device)
    if rt.device.kind == "gpu":
        check_family(rt, family, 0, (name,), largest=300)
    else:  # few rows in a tile, which builds quickly
        check_family(rt, family, 0, (name,), largest=60, m0=2 + len(name) % 2)


BYTES, IMAGES = {"unpack_bytes": True}, {"lhs_image": True, "rhs_image": True}
WAYS = [
    ("q4_0", {"family": "block_gemv", "k0": 8, "group_k": 4, **IMAGES}),
    ("q5_k", {"family": "block_gemv", "m0": 2, "n0": 2, "k0": 4, "split_k": 2, **BYTES}),
    ("q6_k", {"family": "block_gemv", "n0": 8, "k0": 16, "rhs_image": True, **BYTES}),
    ("nbits4_16_f16_zp", {"family": "block_gemv", "m0": 2, "rhs_image": True, **BYTES}),
    ("q3_k", {"family": "block_gemv", "m0": 2, "k0": 4, **IMAGES, **BYTES}),
    ("iq4_nl", {"family": "block_gemv", "k0": 4, "rhs_image": True, **BYTES}),
    ("q2_k", {"family": "block_tiled", "m0": 2, "k0": 8, **BYTES}),
    ("q8_0", {"family": "block_tiled", "m0": 3, "n0": 2, "k0": 4, **IMAGES, **BYTES}),
    ("q5_0", {"family": "block_tiled", "m0": 4, "k0": 8, "split_k": 2, **BYTES}),
    ("q6_k", {"family": "block_tiled", "m0": 2, "k0": 4, **IMAGES}),
    ("q4_k", {"family": "block_tiled", "m0": 2, "local_chunks": 1, "rhs_image": True, **BYTES}),
]


@pytest.mark.parametrize(("name", "config"), WAYS, ids=str)
def test_each_way_to_read_and_unpack_the_weights_agrees_too(rt, name, config):
    rng = generator("ways", name)
    dtype = pick(rng, *FLOATS[: 2 if "lhs_image" in config else 3])
    check(rt, rng, MatMul(7, 45, 768 if name in GGUF else 75, dtype=dtype, weights=name), config)


def test_each_constant_has_its_own_image(rt):
    rng = generator("own image")
    x = random_values(rng, (1, 64), "float32")
    lhs, pairs = rt.constant(x), [random_weights(rng, "q4_0", 40, 64) for _ in range(2)]
    for weights, matrix in 2 * [(rt.constant(weights), matrix) for weights, matrix in pairs]:
        np.testing.assert_allclose(rt.matmul(lhs, weights, adj_rhs=True, config=WAYS[0][1]), x @ matrix.T, atol=1e-4)


def phone(vendor, **more):
    images = {"image_width": 16384, "image_height": 16384, "image_pitch_alignment": 16, "image_buffer_size": 1 << 27}
    return Capabilities("GPU", vendor, compute_units=4, lanes=64, **images | more)


@pytest.mark.parametrize("m", [1, 512])
def test_a_default_reads_its_operands_as_suits_the_kind_of_gpu(m):
    def switches(device):
        config = default_config(MatMul(m, 4096, 4096, weights="q4_0"), device)
        return {name for name, value in config.items() if value is True}

    assert switches(phone("QUALCOMM")) == {"lhs_image", "rhs_image"}
    assert switches(phone("QUALCOMM", image_buffer_size=1 << 16)) == {"lhs_image"}
    assert switches(phone("ARM")) == {"lhs_image", "unpack_bytes"}
    assert switches(phone("ARM", image_width=0, image_buffer_size=0)) == {"unpack_bytes"}
    assert switches(phone("NVIDIA")) == set()


def test_a_header_takes_the_runner_up_of_a_config_with_a_buffer_image():
    problem = MatMul(1, 64, 64, weights="q4_0")
    best, second = (complete({"family": "block_gemv", switch: True}, problem) for switch in ("rhs_image", "lhs_image"))
    table = Table(phone("QUALCOMM"), {problem: Entry(problem, best, 1, runners_up=(RunnerUp(second, 2),))})
    with pytest.warns(CltuneWarning, match="a header's images are 2-D"):
        assert exportable_configs(table) == [(problem, second)]


@pytest.mark.parametrize("name", FORMATS)
def test_the_tuners_reference_agrees_with_them_too(name):
    k = 512 if name in GGUF else 300
    weights, matrix = random_weights(generator(name), name, 5, k)
    np.testing.assert_allclose(FORMATS[name].dequantize(weights.data, k), matrix, rtol=0, atol=1e-6)


@pytest.mark.parametrize("name", FORMATS)
def test_packed_weights_are_about_as_small_as_in_the_file(name):
    form = FORMATS[name]
    in_file = 4096 * 4096 // form.block_size * (form.row_bytes(1) - 0.5 * (form.zero == "uchar" and form.bits == 4))
    assert in_file <= packed_info(form, 4096, 4096).nbytes <= 1.05 * in_file


def test_blocks_of_any_size_flat_scales_and_a_batch(rt):
    rng, sizes = generator("large blocks"), {"bits": 4, "block_size": 512}
    b, scales, zeros = random_nbits(rng, 7, 1100, **sizes, scale_dtype="float32", zero="uchar")
    weights = rt.constant(BlockQuantized.from_nbits(b, scales.ravel(), zeros.ravel(), k=1100, **sizes))
    assert rt.constant(weights) is weights
    matrix = expanded_by_onnx_runtime(b, scales, zeros, 1100, **sizes)
    x = rng.standard_normal((2, 1, 1100), np.float32)
    np.testing.assert_allclose(rt.matmul(x, weights, adj_rhs=True), x @ matrix.T, atol=1e-3)
    np.testing.assert_allclose(rt.matmul(x.swapaxes(1, 2), weights, True, True), x @ matrix.T, atol=1e-3)
    on_device = rt.matmul(cl_array.to_device(rt.queue, x.reshape(2, -1)), weights, adj_rhs=True)
    np.testing.assert_allclose(on_device.get(), x[:, 0] @ matrix.T, atol=1e-3)
    assert rt.matmul(x[:0], weights, adj_rhs=True).shape == (0, 1, 7)
    assert BlockMatMulOperator(adj_rhs=True, weights_shape=(7, 32)).validate(x[0, 0, :32], b[:, 0, :18]).shape == (7,)


ROWS, X, SCALES = np.zeros((3, 36), np.uint8), np.zeros(64, np.float32), np.ones((3, 2), np.float32)
B = ROWS[:, :32].reshape(3, 2, 16)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda rt: BlockQuantized(ROWS, "q7_1"), "no format of weights called 'q7_1'"),
        (lambda rt: BlockQuantized(ROWS, "Q8_0"), "blocks of 34 bytes"),
        (lambda rt: BlockQuantized(ROWS.view(np.int8), "q4_0"), "must be uint8"),
        (lambda rt: BlockQuantized(ROWS, "q4_0", k=96), "has 54 bytes, not 36"),
        (lambda rt: BlockQuantized.from_nbits(B, SCALES, k=64, bits=2), "bits must be 4 or 8"),
        (lambda rt: BlockQuantized.from_nbits(B, SCALES, k=64, block_size=24), "power of two"),
        (lambda rt: BlockQuantized.from_nbits(B, SCALES, k=65), "for k=65, b must have 3 rows of 48"),
        (lambda rt: BlockQuantized.from_nbits(B, SCALES.T, k=64), "scales must have 3 rows of 2"),
        (lambda rt: BlockQuantized.from_nbits(B, SCALES, SCALES.astype(int), k=64), "zero_points must be uint8"),
        (lambda rt: rt.matmul(X, BlockQuantized(ROWS, "q4_0")), "pass adj_rhs=True"),
        (lambda rt: rt.matmul(X[:32], BlockQuantized(ROWS, "q4_0"), adj_rhs=True), "K is 32 and 64"),
        (lambda rt: rt.matmul(X.astype("i1"), BlockQuantized(ROWS, "q4_0"), adj_rhs=True), "dtype 'int8'"),
        (lambda rt: rt.matmul(X, BlockQuantized(ROWS, "q4_0"), adj_rhs=True, config={"family": "gemv"}), "block_gemv"),
        (lambda rt: MatMul(1, 8, 576, weights="q4_k"), "multiple of 256"),
        (lambda rt: MatMul(1, 8, 64, 2, weights="q4_0"), "a batch only as more rows"),
    ],
)
def test_bad_arguments_name_their_cause(rt, call, cause):
    with pytest.raises(InputError, match=cause):
        call(rt)
