"""Seeded random problems, views and legal configs, for the property tests."""

import os

import ml_dtypes  # noqa: F401  It teaches NumPy the name bfloat16.
import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pytest

from tuner import Activation, Quantized
from tuner.ops.core.family import why_illegal
from tuner.tuning.settings import bundled_space

FILLER = 0xEE
DTYPES = ("float32", "float32", "float16", "float16", "bfloat16", "uint8", "int8")
EIGHT_BIT = ("uint8", "int8")
ERRORS = {"float32": 3e-5, "float16": 1e-3, "bfloat16": 4e-3}
INSTRUCTIONS = {"mma": "mma", "warp_mma": "mma", "wgmma": "wgmma", "tma": "wgmma", "bf16x3": "wgmma", "mmul": "mmul"}
"""The capability that each family for matrix instructions needs."""


def seeds(count):
    """CLTUNE_EXAMPLES multiplies the number of examples, and CLTUNE_SEED moves them."""
    first = int(os.environ.get("CLTUNE_SEED", "0"))
    return pytest.mark.parametrize(
        "seed", range(first, first + max(1, round(count * float(os.environ.get("CLTUNE_EXAMPLES", "1")))))
    )


def generator(*key):
    return np.random.default_rng(list(repr(key).encode()))


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def size(rng, largest):
    """Often 1, and often a multiple of 8, since those take their own paths."""
    number = int(rng.integers(1, largest + 1))
    return pick(rng, 1, number, number, number, -(-number // 8) * 8, -(-number // 8) * 8)


def legal_config(rng, name, problem, device, **fixed):
    """A config from the family's GPU space, or None if a few hundred draws find no legal one that builds quickly."""
    family = problem.families()[name]
    space = bundled_space(family.spaces, "gpu").shared
    for _ in range(500):
        values = {key: pick(rng, *space[key]) for key in family.parameters if key in space}
        values |= {"split_k": pick(rng, 1, 1, 2, 3)} if "split_k" in values else {}
        values |= {"band": pick(rng, 1, 2, 8)} if "band" in values else {}
        values |= {"block_m": pick(rng, 7, 32), "block_k": pick(rng, 16, 64)} if "block_m" in values else {}
        config = family.config(values | fixed)
        unrolled = np.prod([config.get(key, 1) for key in ("m0", "n0", "k0", "tile_k", "rows")])
        quick = (
            device.kind == "gpu"
            or "block_m" in config
            or "warps_k" in config
            or unrolled <= (256 if "tile_k" in config else 64)
        )
        quick &= config.get("group_m", 1) * config.get("group_n", 1) <= 256  # more may not fit a GPU's registers
        if quick and not why_illegal(config, problem, device):
            return config
    return None


def legal_example(rng, name, device, draw_problem, **fixed):
    for _ in range(100):
        problem = draw_problem()
        if config := legal_config(rng, name, problem, device, **fixed):
            return problem, config
    raise AssertionError(f"found nothing that {name} can run")


def unsuited(name, device):
    needed = name.removeprefix("implicit_").removeprefix("block_")
    if needed in INSTRUCTIONS and not getattr(device, INSTRUCTIONS[needed]):
        return f"the device has no {INSTRUCTIONS[needed]}"
    return (
        "a family for CPUs"
        if (name.endswith(("packed", "dots", "strips")) or "_cpu" in name) and device.kind != "cpu"
        else None
    )


def require_family(name, device):
    if reason := unsuited(name, device):
        pytest.skip(reason)


class View:
    """A host array put on the device inside a larger buffer: dense, offset, padded, stepped, reversed or transposed."""

    def __init__(self, rt, rng, array, dense=False):
        style = (
            "dense"
            if dense or not array.ndim
            else pick(rng, "dense", "dense", "offset", "padded", "odd", "stepped", "turned")
        )
        steps = [pick(rng, 1, 2, -1) if style == "stepped" else 1 for _ in array.shape]
        margins = [{"padded": 8, "odd": 1}.get(style, 0) if axis >= array.ndim - 2 else 0 for axis in range(array.ndim)]
        order = rng.permutation(array.ndim) if style == "turned" else np.arange(array.ndim)
        outer = [n * abs(step) + margin for n, step, margin in zip(array.shape, steps, margins, strict=True)]
        skip = int(rng.integers(1, 5)) if style == "offset" else 0

        self._raw = np.full((skip + int(np.prod(outer))) * array.itemsize, FILLER, np.uint8)
        stored = (
            self._raw.view(array.dtype)[skip:].reshape([outer[axis] for axis in order]).transpose(np.argsort(order))
        )
        stepped = stored[(..., *(slice(None, None, step) for step in steps))]
        self._host = stepped[(..., *map(slice, array.shape))]
        self._host[...] = array
        offset = self._host.ctypes.data - self._raw.ctypes.data
        memory = cl.Buffer(rt.queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=self._raw)
        self.array = cl_array.Array(
            rt.queue, array.shape, array.dtype, strides=self._host.strides, data=memory, offset=offset
        )

    def read(self):
        """The elements now, after checking that no byte around them has changed."""
        cl.enqueue_copy(self.array.queue, self._raw, self.array.base_data)
        values = self._host.copy()
        self._host[...] = np.full(self._host.itemsize, FILLER, np.uint8).view(self._host.dtype)[0]
        assert (self._raw == FILLER).all(), "bytes outside the view were written"
        return values


def apart(rng):
    """For draws whose number follows from a size, so that the choices after them do not."""
    return np.random.default_rng(rng.integers(1 << 32))


def random_values(rng, shape, dtype):
    if "float" in dtype:
        return apart(rng).standard_normal(shape).astype(dtype)
    return apart(rng).integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def check_reduction(rt, rng, problem, call, reference):
    """Runs `call(lhs, rhs, **options)` on views, with a random epilogue, against `reference(lhs, rhs)` in float64."""
    tensors, dtype, dense = problem.tensors(), problem.dtype, rng.random() < 0.4
    quantized, channels, out_dtype = "int" in dtype, tensors["out"].shape[-1], tensors["out"].dtype
    lhs = random_values(rng, tensors["lhs"].shape, dtype)
    rhs = random_values(rng, tensors["rhs"].shape, pick(rng, "uint8", "int8") if quantized else dtype)
    left, right = View(rt, rng, lhs, dense).array, View(rt, rng, rhs, dense).array
    right = rt.constant(rhs) if tensors["rhs"].constant else right
    before = random_values(rng, tensors["out"].shape, out_dtype)
    out = View(rt, rng, before, dense)
    real_bias = not quantized or (out_dtype == "float32" and rng.random() < 0.5)
    bias = (
        random_values(rng, channels, out_dtype) if real_bias else apart(rng).integers(-9000, 9000, channels, np.int32)
    )
    bias = pick(rng, None, bias)
    slope = None if out_dtype == "int32" else pick(rng, None, 0.25)
    options = {"bias": None if bias is None else View(rt, rng, bias, dense).array, "out": out.array}
    options["activation"] = slope and Activation("leaky_relu", a=slope)

    zeros = [
        pick(rng, 0, *[int(random_values(rng, (), operand.dtype.name))] * 2) if quantized else 0
        for operand in (lhs, rhs)
    ]
    wanted, unit = reference(lhs.astype(float) - zeros[0], rhs.astype(float) - zeros[1]), 1
    if quantized:
        scales = pick(rng, 0.02, apart(rng).uniform(0.01, 0.03, channels))
        left, right = Quantized(left, 0.5, zeros[0]), Quantized(right, scales, zeros[1])
        unit = 1 if out_dtype == "int32" else 0.5 * scales
        wanted = wanted * unit
    else:
        other = random_values(rng, [pick(rng, n, n, n, 1) for n in before.shape], dtype)
        residual, options["residual"] = pick(
            rng, (0, None), (before, out.array), (other, View(rt, rng, other, dense).array)
        )
        options["alpha"] = pick(rng, 1, -0.5)
        wanted = options["alpha"] * wanted + np.asarray(residual, float)
    wanted = wanted + (0 if bias is None else bias.astype(float) * (1 if real_bias else unit))
    wanted = np.where(wanted > 0, wanted, wanted * (slope or 1))
    largest = np.abs(wanted).max()

    if problem.out_dtype:
        call(left, right, **options, out_dtype=out_dtype)
        np.testing.assert_allclose(out.read(), wanted, rtol=0, atol=0 if out_dtype == "int32" else 1e-6 * (largest + 4))
    elif quantized:
        out_scale, out_zero = (largest + 1) / 150, 128 * (dtype == "uint8") + 3  # some results saturate
        call(left, right, **options, out_scale=out_scale, out_zero_point=out_zero)
        steps = np.clip(wanted / out_scale + out_zero, np.iinfo(dtype).min, np.iinfo(dtype).max)
        np.testing.assert_allclose(out.read(), steps, rtol=0, atol=0.51)
    else:
        call(left, right, **options, accumulate=problem.accumulate)
        error = 3e-2 if problem.accumulate == "float16" else ERRORS[dtype]
        allowed = error * max(largest, problem.gemm_shape.k**0.5)
        np.testing.assert_allclose(out.read().astype(float), wanted, rtol=0, atol=allowed)
