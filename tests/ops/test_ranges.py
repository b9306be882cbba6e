"""One plan for a range of sizes, from every family: how few are needed, and that each is right at every size."""

from dataclasses import replace

import numpy as np
import pyopencl as cl
import pytest

from tests.drivers.hopper.emulator import CAPABILITIES
from tests.drivers.profiles import ADRENO, MALI
from tests.random_calls import FILLER, generator, legal_config, pick, seeds, unsuited
from tests.view_calls import device_for, random_config
from tuner import Conv2d, MatMul, Random, Recurrent, RoiAlign, Scan, Scatter, Suppress, TopK
from tuner.device.executor import Executable
from tuner.ops.attention.problem import Attention
from tuner.ops.conv_transpose.problem import ConvTranspose
from tuner.ops.core.config import Config
from tuner.ops.core.epilogue import PLAIN, Epilogue
from tuner.ops.core.family import make_plan, shortlist, why_illegal
from tuner.ops.core.registry import DECLARED
from tuner.ops.core.tensor import TensorInfo
from tuner.ops.elementwise.problem import Activate, Floor, Select
from tuner.ops.fused.problem import ConvBlock, ConvPool, FeedForward, MatMulNorm, SqueezeExcite
from tuner.ops.gather.problem import Gather, gather_call
from tuner.ops.map.expression import Input, apply
from tuner.ops.map.problem import Map, copy_call, map_call
from tuner.ops.matmul.problem import matmul_call
from tuner.ops.normalize.problem import Normalize, normalize_call
from tuner.ops.pad.problem import Pad, pad_call
from tuner.ops.pool.problem import Pool
from tuner.ops.reduce.problem import Reduce, reduce_call
from tuner.ops.resize.problem import Resize
from tuner.ops.softmax.problem import Softmax, softmax_call
from tuner.ops.views.axes import permuted
from tuner.plan.joining import recipe_of
from tuner.plan.regions import cover
from tuner.plan.sizes import Trace

RANGES = {"a": (1, 37), "b": (1, 23)}
FORM = ("n0", "vector_width", "tile_n", "patch", "channel_run")
LARGEST = {name: high for name, (_, high) in RANGES.items()}


def floating(dtype):
    return dtype if "float" in dtype else "float32"


PROBLEMS = {
    "layer": lambda a, b, t: MatMul(a * b, 40, 96, dtype=t, const_rhs=True),
    "head": lambda a, b, t: MatMul(a, 40, 96, dtype=t, adj_rhs=True, const_rhs=True),
    "scores": lambda a, b, t: MatMul(a, b, 32, 3, t, adj_rhs=True),
    "sums": lambda a, b, t: MatMul(a, 24, 5 * b + 32, 2, t),
    "turned": lambda a, b, t: MatMul(a, b + 2, 40, b, t, adj_lhs=True),
    "blocks": lambda a, b, t: MatMul(a, 48, 256, dtype=floating(t), weights="q4_0"),
    "rounded": lambda a, b, t: MatMul(b, 48, 256, dtype=floating(t), weights="q4_0", activations="int8"),
    "conv": lambda a, b, t: Conv2d(1, a, b, 16, 24, 3, 3, t, padding=1, const_weights=True),
    "strided": lambda a, b, t: Conv2d(2, a, b, 8, 8, 3, 3, t, stride=2, padding="same"),
    "pointwise": lambda a, b, t: Conv2d(b, a, 3, 64, 16, 1, 1, t, const_weights=True),
    "depthwise": lambda a, b, t: Conv2d(1, a, b, 8, 8, 3, 3, t, padding=1, groups=8, const_weights=True),
    "transposed": lambda a, b, t: ConvTranspose(1, a, b, 32, 8, 2, 2, floating(t), stride=2, const_weights=True),
    "attention": lambda a, b, t: Attention(1, 2, a, a + 9 * b, 32, 1, True, floating(t)),
    "masked": lambda a, b, t: Attention(b, 2, a, a, 16, dtype=floating(t), mask_dtype="float32"),
    "softmax": lambda a, b, t: Softmax(b, 9 * a - 8, dtype=floating(t)),
    "normalize": lambda a, b, t: Normalize(1, a * b, 12, floating(t), with_scale=True),
    "mean": lambda a, b, t: Reduce(b, 9 * a - 8, reduction="mean", dtype=floating(t)),
    "gather": lambda a, b, t: Gather(2, b, 5, a, t),
    "block_gather": lambda a, b, t: Gather(1, 40, 64, a * b, floating(t), weights="q4_0"),
    "map": lambda a, b, t: Map(a, b, "x1: [transposed] -> x0 + x1"),
    "pad": lambda a, b, t: Pad(1, a, 2, b, (0, 1, 0, 2), dtype=t),
    "pool": lambda a, b, t: Pool(1, a + 1, b + 1, 6, 3, 3, dtype=t, stride=2, padding=1, ceil_mode=True),
    "resize": lambda a, b, t: Resize(1, a, b, 6, 2 * a, 3 * b, 2, floating(t)),
    "activation": lambda a, b, t: Activate(a * b, floating(t)),
    "floor": lambda a, b, t: Floor(a, floating(t)),
    "random": lambda a, b, t: Random(a * b),
    "top_k": lambda a, b, t: TopK(b, 9 * a, 2, a, t),
    "scatter": lambda a, b, t: Scatter(2, b, 5, a, t, reduction="add"),
    "scan": lambda a, b, t: Scan(b, 9 * a, 2, t),
    "suppress": lambda a, b, t: Suppress(2, b, 9 * a, a),
    "recurrent": lambda a, b, t: Recurrent(a, b, 10, dtype=floating(t), const_weights=True),
    "roi_align": lambda a, b, t: RoiAlign(2, a, b, 6, a, 2, 3, dtype=floating(t)),
    "block": lambda a, b, t: ConvBlock(1, a, b, 6, 10, 3, 3, 40, True, floating(t), padding=1),
    "gate": lambda a, b, t: SqueezeExcite(b, a, 20, 6, floating(t)),
    "pooled": lambda a, b, t: ConvPool(1, a + 1, b + 1, 3, 10, 3, 3, floating(t), padding=1),
    "normed": lambda a, b, t: MatMulNorm(a * b, 20, 40, floating(t), with_scale=True),
    "pair": lambda a, b, t: FeedForward(a * b, 10, 12, 40, floating(t)),
    "select": lambda a, b, t: Select(3 * a, t),
}
FAMILIES = [(kind, name) for kind, make in PROBLEMS.items() for name in make(2, 2, "float32").families()]


def drawn(rng, kind, name, device):
    """A dtype and a config that the family can run at the largest size, or None."""
    for dtype in rng.permutation(["float32", "float16", "uint8"]):
        problem = PROBLEMS[kind](**LARGEST, t=str(dtype))
        if unsuited(name, device):
            return None
        if name in ("vector", "slices"):
            return str(dtype), random_config(rng, problem, device, family=name)
        family, splits = problem.families()[name], {"split_keys": pick(rng, 1, 3)}
        if not any(
            not why_illegal(config, problem, device) for config in (*family.shortlist(problem, device), family.config())
        ):
            continue
        fixed = {key: value for key, value in splits.items() if key in family.parameters}
        if config := legal_config(rng, name, problem, device, **fixed):
            return str(dtype), config
    return None


def covering(config, make_call, device, ranges=RANGES):
    """Plans for all the sizes at which the config is legal."""

    def make(size):
        trace = Trace(ranges, size)
        call = make_call(*(trace[name] for name in ranges))
        plan = None if why_illegal(config, call.problem, device) else make_plan(config, call, device)
        region = trace.close()
        return region, plan and replace(plan, region=region)

    return [plan for _, plan in cover(ranges, make) if plan]


@pytest.fixture(scope="module")
def devices(rt):
    hopper = replace(rt.device, kind="gpu", lanes=128, inline_ptx=True, **CAPABILITIES)
    return {
        "cpu": replace(rt.device, kind="cpu"),
        "mali": replace(MALI.described(), mmul=True, dot_product="arm"),
        "adreno": ADRENO.described(),
        "hopper": hopper,
    }


def test_every_operator_is_tried():
    assert {make(2, 2, "float32").op for make in PROBLEMS.values()} == set(DECLARED)


@seeds(1)
@pytest.mark.parametrize("device_name", ["cpu", "mali", "adreno", "hopper"])
def test_one_plan_serves_a_range_and_prepares_the_weights_of_a_single_size(devices, device_name, seed):
    device, tried = devices[device_name], 0
    for kind, name in FAMILIES:
        rng = generator(kind, name, device_name, seed)
        if not (found := drawn(rng, kind, name, device)):
            continue
        dtype, config = found
        fused = kind in ("layer", "conv") and "float" in dtype
        epilogue = pick(rng, PLAIN, Epilogue("relu", bias=True, residual=True)) if fused else PLAIN

        def call(a, b, kind=kind, dtype=dtype, epilogue=epilogue):
            return PROBLEMS[kind](a, b, dtype).dense_call(epilogue)

        plans, tried = covering(config, call, device), tried + 1
        assert len(plans) == 1, (kind, str(config), [plan.region for plan in plans])
        if name != "indirect":  # its table follows the sizes
            size = {"a": int(rng.integers(1, 38)), "b": int(rng.integers(1, 24))}
            assert recipe_of(plans[0]) == recipe_of(make_plan(config, call(**size), device)), (kind, str(config))
    assert tried > 50


def views(a, b):
    x, table = TensorInfo((b, a, 4, 8)), TensorInfo((512, 32))
    heads, scores = permuted(x, (0, 2, 1, 3)), TensorInfo((b, 4, a, a))
    return [
        copy_call(heads, TensorInfo(heads.shape)),
        map_call(apply("add", Input(0, "float32"), Input(1, "float32")), [scores, TensorInfo((b, 1, 1, a))], scores),
        matmul_call({"lhs": heads, "rhs": heads.transposed(), "out": scores}),
        matmul_call(
            {
                "lhs": x.reshaped((b, a, 32)),
                "rhs": replace(table, constant=True).transposed(),
                "out": TensorInfo((b, a, 512)),
            }
        ),
        softmax_call(scores, scores, [-1], mask=TensorInfo((b, 1, 1, a))),
        normalize_call(x, x, [2, 3], scale=TensorInfo((4, 8))),
        reduce_call("mean", x, TensorInfo((b, 4, 8)), [1]),
        gather_call(table, TensorInfo((b, a), "int64"), TensorInfo((b, a, 32)), 0),
        pad_call(x, TensorInfo((b, a + a % 2, 4, 8)), (0, 0, 0, 0)),
    ]


@pytest.mark.parametrize("device_name", ["cpu", "mali", "hopper"])
def test_the_views_of_a_transformer_need_no_condition(devices, device_name):
    for number, call in enumerate(views(**LARGEST)):
        config = shortlist(call.problem, devices[device_name])[0]
        plans = covering(config, lambda a, b, number=number: views(a, b)[number], devices[device_name])
        assert [(plan.region.ranges, plan.region.conditions) for plan in plans] == [(RANGES, ())], str(call.problem)


def check_range(rt, kind, name, seed, device=None, **fixed):
    """Runs one executable at the corners and at random sizes, against the cases that verify each size alone."""
    rng, device = generator(kind, name, seed), device or rt.device
    if not (found := drawn(rng, kind, name, device)):
        pytest.skip("the family has no config for it")
    dtype, config = ("float32", Config(found[1], **fixed)) if fixed else found
    print(config)
    plan = covering(config, lambda a, b: PROBLEMS[kind](a, b, dtype).dense_call(), device)[0]
    executable, tensors = Executable(rt.executor, plan), PROBLEMS[kind](**LARGEST, t=dtype).tensors()
    memory = {name: rt.executor.allocate(tensor.nbytes) for name, tensor in tensors.items()}
    executable.bind(memory)
    random = [{name: int(rng.integers(1, high)) for name, high in LARGEST.items()} for _ in range(2)]
    for size in filter(plan.region.__contains__, ({"a": 1, "b": 1}, LARGEST, {"a": 32, "b": 16}, *random)):
        case = PROBLEMS[kind](**size, t=dtype).cases(rng)[0]
        for buffer in memory.values():
            cl.enqueue_copy(rt.queue, buffer, np.full(buffer.size, FILLER, np.uint8))
        for role, array in case.inputs.items():
            cl.enqueue_copy(rt.queue, memory[role], np.ascontiguousarray(array).reshape(-1).view(np.uint8))
        executable.resize(size)
        executable.bind(executable.prepare(memory))
        executable.set(case.values)
        executable.run({})
        expected, raw = case.outputs["out"], np.empty(memory["out"].size, np.uint8)
        cl.enqueue_copy(rt.queue, raw, memory["out"])
        nbytes = expected.values.size * np.dtype(expected.dtype).itemsize
        assert (raw[nbytes:] == FILLER).all(), size
        actual = raw[:nbytes].view(expected.dtype).astype(float)
        wanted = expected.values.astype(float).reshape(-1)
        np.testing.assert_allclose(actual, wanted, expected.relative, expected.absolute, err_msg=str(size))
    return plan


@seeds(8)
def test_a_plan_is_right_at_every_size_of_its_range(rt, seed):
    """With CLTUNE_EXAMPLES=20, each family meets each kind of problem."""
    device = device_for(rt, seed)
    usable = [(kind, name) for kind, name in FAMILIES if not unsuited(name, rt.device)]
    kind, name = usable[seed * 37 % len(usable)]
    check_range(rt, kind, name, seed, device if name in ("vector", "slices") else rt.device)


def test_images_follow_the_sizes(rt):
    images = {"export_input_to_cl_image": True, "export_output_to_cl_image": True}
    check_range(rt, "conv", "direct", 0, m0=2, n0=4, k0=4, **images)


@seeds(2)
def test_views_give_the_values_of_the_plan_for_each_size_alone(rt, seed):
    """With CLTUNE_EXAMPLES=9, each of the views is tried on both kinds of device."""
    rng, device, number = generator("views", seed), device_for(rt, seed), (5 * seed + 1) % len(views(1, 1))
    largest = views(**LARGEST)[number]
    config = shortlist(largest.problem, device)[0]
    [plan] = covering(config, lambda a, b: views(a, b)[number], device)
    memory = {
        role: rt.executor.upload(rng.integers(-9, 9, view.span.stop // view.itemsize).astype(view.dtype))
        for role, view in largest.tensors.items()
    }

    def result(executable):
        out = np.zeros(memory["out"].size // 4, np.float32)
        cl.enqueue_copy(rt.queue, memory["out"], out)
        executable.set(largest.problem.default_values())
        executable.run(memory | executable.prepare(memory))
        cl.enqueue_copy(rt.queue, out, memory["out"])
        return out

    ranged = Executable(rt.executor, plan)
    for size in ({"a": 1, "b": 1}, {"a": 1, "b": 3}, {"a": int(rng.integers(2, 38)), "b": pick(rng, 1, 7)}):
        ranged.resize(size)
        call = views(**size)[number]
        alone = Executable(rt.executor, make_plan(shortlist(call.problem, device)[0], call, device))
        np.testing.assert_allclose(result(ranged), result(alone), 1e-5, 1e-5, err_msg=str(size))


def check_forms(rt, name, problems, seed):
    """Plans share prepared weights by their recipes, whatever else their configs and calls have."""
    rng, made = generator(name, seed), {}
    weights = rt.executor.upload(rng.standard_normal(problems[0].tensors()["rhs"].size).astype(np.float32))
    shared = {key: value for key, value in legal_config(rng, name, problems[0], rt.device).items() if key in FORM}
    for problem in problems:
        plan = make_plan(legal_config(rng, name, problem, rt.device, **shared), problem.dense_call(), rt.device)
        prepared = [scratch for scratch in plan.scratch if scratch.kind == "prepared"]
        memory = {scratch.name: rt.executor.upload(np.zeros(scratch.nbytes, np.uint8)) for scratch in prepared}
        Executable(rt.executor, plan).prepare(memory | {"rhs": weights})
        for scratch in prepared:
            cl.enqueue_copy(rt.queue, data := np.empty(scratch.nbytes, np.uint8), memory[scratch.name])
            assert np.array_equal(made.setdefault((recipe_of(plan), scratch.name), data), data)
    assert len({recipe for recipe, _ in made}) < len(problems)


@seeds(1)
def test_configs_with_one_recipe_prepare_the_same_bytes(rt, cpu_only, seed):
    check_forms(rt, "packed", [MatMul(rows, 40, 70, const_rhs=True) for rows in (1, 90)], seed)
    images = [Conv2d(1, side, 5, 16, 24, 3, 3, padding=1, const_weights=True) for side in (2, 9)]
    check_forms(rt, "winograd_packed", images, seed)
