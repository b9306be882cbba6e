"""Element-wise steps run in the product before them, or after it in the same plan."""

import json
from dataclasses import replace

import numpy as np
import pyopencl.array as cl_array
import pytest

from tests.drivers.hopper.test_pipeline import hopper  # noqa: F401 - a fixture
from tests.graph.interpreter import interpreted
from tests.graph.models import assert_agree, expected, inputs_of, model_of
from tests.graph.overflows import filled, overflowing
from tests.graph.post_op_models import NAMES, post_op_calls, post_op_model, post_op_schedule
from tests.native.tools import STRESS
from tests.tuning.test_calls import key_of, verify  # noqa: F401 - a fixture
from tuner import InputError, Session
from tuner.device.executor import Executable
from tuner.graph.fused_steps import fusable_steps
from tuner.measure.outcome import CandidateError
from tuner.ops.core.call_cases import cases_of
from tuner.ops.core.context import CallKey
from tuner.ops.core.family import complete, make_plan
from tuner.ops.core.problem import Expected
from tuner.ops.post_ops.cases import _expected
from tuner.ops.post_ops.op import PostOp
from tuner.plan.joining import memory_of

FUSING = [
    ("gating", None, {"family": "gemv", "n0": 1, "split_k": 2}),
    ("rotary", None, {"family": "gemv", "n0": 2}),
    ("gated blocks", "float16", {"family": "block_gemv", "group_n": 4, "group_k": 2}),
    ("groups", None, {"family": "direct", "n0": 4}),
    ("batch", None, {"family": "packed", "n0": 8, "vector_width": 8}),
    ("rotary", None, {"family": "packed", "block_k": 16}),
    ("gating", "float16", {"family": "packed", "n0": 16, "vector_width": 16}),
    ("integers", None, {"family": "packed", "n0": 16, "vector_width": 16}),
    ("prelu", None, {"family": "halo_cpu", "vector_width": 8}),
    ("depthwise", None, {"family": "depthwise_cpu", "vector_width": 8}),
    ("gating", "float16", {"family": "tiled", "tile_m": 16, "tile_n": 16}),
    ("batch", None, {"family": "reshaped"}),
    ("prelu", None, {"family": "winograd_tiled"}),
    ("depthwise", "bfloat16", {"family": "depthwise", "n0": 4}),
    ("integers", None, {"family": "direct", "n0": 8}),
    ("quantizer", None, {"family": "direct", "n0": 2}),
]


@pytest.mark.parametrize(("name", "dtype", "config"), FUSING if STRESS else FUSING[:5], ids=str)
def test_a_family_computes_them_in_its_last_launch(rt, verify, name, dtype, config):  # noqa: F811
    [call] = post_op_calls(name, dtype=dtype)
    key = CallKey.from_json(json.loads(json.dumps(key_of(call).to_json())))
    assert key == key_of(call)
    plan = verify(key, config=(config := complete(config, call.problem)))
    assert len(plan.steps) == len(make_plan(config, call.without_post_ops(), rt.device).steps)


@pytest.mark.parametrize(
    "config", [{"family": "conv_block", "vector_width": 16}, *[{"family": "separate"}] * STRESS], ids=str
)
def test_a_fused_block_computes_those_of_its_last_stage(verify, config):  # noqa: F811
    [fused] = fusable_steps(post_op_schedule("block"))
    key = CallKey.from_json(json.loads(json.dumps(key_of(call := fused.step.call).to_json())))
    plan = verify(key, config=complete(config, call.problem))
    assert call.epilogue.post_ops.words == ["prelu"]
    assert len(plan.steps) == (1 if config["family"] == "conv_block" else 2)


def test_a_family_that_cannot_leaves_them_to_launches_after_it(verify):  # noqa: F811
    [call] = post_op_calls("gating")
    plan = verify(key_of(call), config=complete({"family": "gemv", "n0": 1}, call.problem))
    assert [launch.kernel for launch in plan.steps] == ["matmul_gemv", "map"]


def test_a_product_that_only_post_ops_read_takes_no_memory(rt):
    [call] = post_op_calls("gating")
    plan = make_plan(complete({"family": "gemv", "n0": 2, "split_k": 1}, call.problem), call, rt.device)
    assert {call["post0"].buffer, call["out"].buffer} & memory_of(plan.steps) == {call["post0"].buffer}


def test_a_trial_finds_a_wrong_post_op(verify):  # noqa: F811
    key = key_of(post_op_calls("gating")[0])
    [op], epilogue = (post_ops := key.call.epilogue.post_ops).ops, key.call.epilogue
    wrong = replace(post_ops, ops=(replace(op, text=op.text.replace("silu", "hard_swish")),))
    with pytest.raises(CandidateError, match="are wrong"):
        verify(key, replace(key.call, epilogue=replace(epilogue, post_ops=wrong)))


def test_a_sine_may_be_anything_that_its_argument_s_tolerance_allows():
    """That tolerance is a whole period here, so both of its ends give the same sine as the exact argument."""
    sums = np.linspace(-9, 9, 64, dtype=np.float32).reshape(8, 8)
    result = _expected(PostOp("y", "sin(x0)"), Expected(sums, "float32", 2 * np.pi), {}, (1, 8, 1, 1, 8))
    compared = np.isfinite(result.values)
    assert compared.mean() > 0.9
    assert (abs(np.sin(sums + 2).reshape(compared.shape) - result.values)[compared] <= result.absolute).all()


@pytest.mark.parametrize("edit", [{"first": 2}, {"pairs": False, "first": -1}, {"text": "x0 + x5"}], ids=str)
def test_a_post_op_that_does_not_fit_its_call_is_refused(rt, edit):
    document = key_of(call := post_op_calls("gating")[0]).to_json()
    document["call"]["epilogue"]["post_ops"]["ops"][0] |= edit
    with pytest.raises(InputError, match="call is not one of"):
        CallKey.from_json(document).plan(complete({"family": "direct", "n0": 2}, call.problem), rt.device)


@pytest.mark.parametrize("name", NAMES if STRESS else ["gating"])
def test_one_plan_serves_a_range(rt, name):
    model = post_op_model(name)
    session = Session(model, queue=rt.queue, dims={"rows": (2, 8)})
    for rows in (2, 5, 8):
        inputs = inputs_of(model, rows=rows)
        assert_agree(session.run(inputs), expected(model, inputs), 0.02 if "rounded" in name else 1e-4)


@pytest.mark.skipif(not STRESS, reason="emulating them is slow")
def test_the_tensor_cores_gate_quantized_weights(hopper):  # noqa: F811
    [call] = post_op_calls("gated half blocks")
    key = key_of(call)
    plan = key.plan(complete({"family": "block_mma", "warps_k": 2}, call.problem), hopper.device)
    assert [launch.kernel for launch in plan.steps] == ["block_mma"]
    case = cases_of(key, np.random.default_rng(0))[0]
    arrays = case.inputs | {role: np.zeros(own.values.shape, own.dtype) for role, own in case.outputs.items()}
    given = {role: cl_array.to_device(hopper.queue, np.ascontiguousarray(array)) for role, array in arrays.items()}
    executable = Executable(hopper.executor, plan)
    executable.bind(memory := {role: array.data for role, array in given.items()})
    executable.bind(executable.prepare(memory))
    executable.set(case.values)
    executable.run({})
    wanted = case.outputs["post0"]
    known = np.isfinite(wanted.values)
    np.testing.assert_allclose(given["post0"].get()[known], wanted.values[known], wanted.relative, wanted.absolute)


def test_a_product_waits_for_an_operand_unless_that_needs_the_product():
    text = "g (float[3, 8] x, float[8, 8] w) => (float[] y) {{ a = MatMul(x, w) b = Softmax({}) y = Mul(a, b) }}"
    for source, ops in (("x", ["softmax", "matmul"]), ("a", ["matmul", "softmax", "map"])):
        model = model_of(text.format(source), "w")
        schedule, results = interpreted(model, inputs := inputs_of(model))
        assert [step.call.problem.op for step in schedule.steps] == ops
        assert_agree(results, expected(model, inputs))


def test_an_overflow_in_a_post_op_names_its_product(rt):
    model = overflowing("b = MatMul(x, w) e = MatMul(x, v) d = Mul(b, e) y = MatMul(d, v)")
    session = Session(model, queue=rt.queue, dtype="float16")
    assert ["mul of pairs"] in [step.fused for step in interpreted(model, {"x": filled(1)}, dtype="float16")[0].steps]
    assert_agree(session.run({"x": filled(3)}), expected(model, {"x": filled(3)}), 1e-2)
    with pytest.raises(InputError, match="the step b leaves the range of float16"):
        session.run({"x": filled(1000)})


@pytest.mark.parametrize("nodes", ["b = Div(a, a)", "b = Exp(a)", "c = Sigmoid(a) d = Neg(a) b = Mul(c, d)"])
def test_in_float16_what_could_hide_or_mimic_an_overflow_stays_a_step(nodes):
    model = overflowing(f"a = MatMul(x, w) {nodes} y = MatMul(b, v)")
    for dtype, fuses in (("float32", True), ("float16", False)):
        steps = interpreted(model, {"x": np.zeros((2, 8), np.float32)}, dtype=dtype)[0].steps
        assert any(step.call.epilogue.post_ops for step in steps if step.name == "a") == fuses


@pytest.mark.parametrize(("function", "launches"), [("Mul", 2), ("Div", 3)])
def test_only_a_cheap_small_operand_is_computed_by_its_readers(rt, function, launches):
    model = model_of(f"""g (float[5, 24] x, float[24] a, float[1] b) => (float[] y, float[] z) {{
        small = {function}(a, b)
        y = Add(x, small)
        z = Sub(small, x) }}""")
    session, inputs = Session(model, queue=rt.queue), inputs_of(model)
    assert session.plan(inputs).launches == launches
    assert_agree(session.run(inputs), expected(model, inputs))
