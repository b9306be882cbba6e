"""Every convolution family against a reference that is itself checked against SciPy."""

import itertools
from functools import partial

import numpy as np
import pytest
from pyopencl.array import to_device
from scipy.signal import correlate

from tests.random_calls import DTYPES, check_reduction, generator, legal_example, pick, require_family, seeds
from tuner import Conv2d, InputError
from tuner.device.capabilities import Capabilities
from tuner.ops.core.family import default_config


def reference(problem, x, weights):
    """A sum over the filter's taps of shifted copies of the input."""
    top, bottom, left, right = problem.padding
    padded = np.pad(x, ((0, 0), (top, bottom), (left, right), (0, 0)))
    total = 0
    for y, across in itertools.product(range(problem.kh), range(problem.kw)):
        shifted = padded[
            :, y * problem.dilation[0] :: problem.stride[0], across * problem.dilation[1] :: problem.stride[1]
        ]
        pixels = shifted[:, : problem.out_h, : problem.out_w].reshape(
            problem.n, problem.out_h, problem.out_w, problem.groups, -1
        )
        total = total + np.einsum(
            "nyxgc,goc->nyxgo", pixels, weights[:, y, across].reshape(problem.groups, -1, pixels.shape[-1])
        )
    return total.reshape(problem.n, problem.out_h, problem.out_w, problem.filters)


def random_problem(rng, dtypes=DTYPES, family="", largest=14):
    plain, depthwise, dtype = family.startswith("winograd"), family.startswith("depthwise"), pick(rng, *dtypes)
    counts = (3, 16, 40, 72) if family == "depthwise_cpu" else (3, 8, 16)
    groups = 1 if plain else pick(rng, *counts) if depthwise else pick(rng, 1, 1, 1, 2, 3)
    filter_size = (3, 3) if plain else pick(rng, (1, 1), (3, 3), (3, 3), (2, 3), (5, 1))
    spread = (1,) if plain or rng.random() < 0.3 else (1, 1, 2, 3)
    try:
        return Conv2d(
            pick(rng, 1, 2, 3),
            *(int(rng.integers(1, largest)) for _ in "hw"),
            groups * (1 if depthwise else pick(rng, 1, 3, 4, 8, 12, 21, 32, 72)),
            groups * (pick(rng, 1, 1, 1, 2, 3) if depthwise else pick(rng, 1, 4, 7, 8, 20, 72)),
            *filter_size,
            dtype=dtype,
            out_dtype=pick(rng, None, "int32", "float32") if "int" in dtype else None,
            stride=(pick(rng, *spread), pick(rng, *spread)),
            dilation=(pick(rng, *spread), pick(rng, *spread)),
            padding=pick(rng, "valid", "same", tuple(rng.integers(0, 4, 4))),
            groups=groups,
            const_weights=pick(rng, False, False, True),
            accumulate=pick(rng, "float32", "float32", "float16") if dtype == "float16" else "float32",
        )
    except InputError:  # the filter is larger than the input
        return random_problem(rng, dtypes, family, largest)


def check(rt, rng, problem, config):
    geometry = {key: getattr(problem, key) for key in ("stride", "padding", "dilation", "groups")}
    check_reduction(rt, rng, problem, partial(rt.conv2d, config=config, **geometry), partial(reference, problem))


def check_family(rt, name, seed, dtypes=DTYPES, largest=14, **fixed):
    rng = generator(name, seed, dtypes, fixed)
    problem, config = legal_example(rng, name, rt.device, partial(random_problem, rng, dtypes, name, largest), **fixed)
    print(problem, "with", config)
    check(rt, rng, problem, config)


@seeds(20)
def test_both_references_match_scipy(seed):
    rng = generator("scipy", seed)
    problem = random_problem(rng)
    x, weights = (rng.standard_normal(problem.shapes[name]) for name in ("lhs", "rhs"))
    (top, bottom, left, right), (dy, dx), channels = problem.padding, problem.dilation, problem.group_channels
    padded = np.pad(x, ((0, 0), (top, bottom), (left, right), (0, 0)))
    spread = np.zeros((problem.filters, dy * (problem.kh - 1) + 1, dx * (problem.kw - 1) + 1, channels))
    spread[:, ::dy, ::dx] = weights
    planes = []
    for index, kernel in enumerate(spread):
        first = index // (problem.filters // problem.groups) * channels
        planes.append(correlate(padded[..., first : first + channels], kernel[None], "valid", "direct"))
    wanted = np.concatenate(planes, axis=-1)[:, :: problem.stride[0], :: problem.stride[1]]
    np.testing.assert_allclose(reference(problem, x, weights), wanted, atol=1e-10)
    np.testing.assert_allclose(problem.product(x, weights), wanted, atol=1e-10)


@pytest.mark.parametrize("family", Conv2d(1, 1, 1, 1, 1, 1, 1).families())
@seeds(2)
def test_each_family_matches_the_reference(rt, family, seed):
    require_family(family, rt.device)
    check_family(rt, family, seed)


@pytest.mark.parametrize("family", ["direct", "indirect"])
@pytest.mark.parametrize("tensor", ["input", "weights", "output"])
def test_each_tensor_can_go_through_an_image(rt, family, tensor):
    check_family(rt, family, 0, **{f"export_{tensor}_to_cl_image": True})


@pytest.mark.parametrize("family", ["direct", "indirect"])
@pytest.mark.parametrize("shape", [(1, 5, 1, 8), (5, 1, 1, 8)])
def test_an_input_one_pixel_wide_may_be_a_slice_of_channels(rt, family, shape):
    rng = generator(shape)
    whole, weights = (rng.integers(-4, 5, dims).astype(np.float32) for dims in (shape, (2, 1, 1, 4)))
    result = rt.conv2d(to_device(rt.queue, whole)[..., :4], weights, config={"family": family})
    np.testing.assert_array_equal(result.get(), whole[..., :4] @ weights[:, 0, 0].T)


def test_same_padding_puts_the_odd_pixel_after():
    assert Conv2d(1, 6, 7, 1, 1, 3, 3, stride=2, padding="same").padding == (0, 1, 1, 1)


@pytest.mark.parametrize(("size", "stride"), [(3, 2), (5, 1), (5, 2), (7, 1), (13, 1)])
def test_a_cpus_default_for_a_depthwise_layer_of_any_filter_is_depthwise(size, stride):
    problem = Conv2d(1, 64, 64, 40, 40, size, size, stride=(stride, stride), groups=40, const_weights=True)
    assert default_config(problem, Capabilities("a CPU", kind="cpu", vector_width=16)).family.startswith("depthwise")
