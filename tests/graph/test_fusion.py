"""Each pattern becomes the steps that the manual says, and those compute what ONNX Runtime does."""

import numpy as np
import pytest
from onnx import numpy_helper

from tests.graph.interpreter import interpreted
from tests.graph.models import assert_agree, expected, inputs_of, model_of
from tests.native.tools import STRESS
from tuner import Session

NUMBERS = """<float one = {1.0}, float half = {0.5}, float root = {1.4142135}, float small = {0.001},
    float three = {3.0}, float cubic = {0.044715},
    float inner = {0.7978846}, float lowest = {-3.4e38}, int64[1] first = {0},
    int64[1] second = {1}, int64[1] last = {-1}, int64[1] middle = {4}, int64[1] end = {99}>"""
HEADS = "float[2, 4, 6, 8]"
# A name, the inputs, the nodes, and the steps' operators. Inputs that start with w are weights.
PATTERNS = {
    "layer norm": (
        "float[3, 8] x, float[8] w, float[8] wb",
        """m = ReduceMean(x, last) c = Sub(x, m) s = Mul(c, c) v = ReduceMean(s, last) e = Add(v, small) r = Sqrt(e)
        n = Div(c, r) t = Mul(n, w) y = Add(t, wb)""",
        "normalize",
    ),
    "gelu after a product": (
        "float[3, 8] x, float[8, 8] w",
        "p = MatMul(x, w) d = Div(p, root) e = Erf(d) a = Add(e, one) m = Mul(p, a) y = Mul(m, half)",
        "matmul",
    ),
    "gelu's tanh form after a product": (
        "float[3, 8] x, float[8, 8] w",
        """p = MatMul(x, w) c = Pow(p, three) d = Mul(c, cubic) e = Add(p, d) f = Mul(e, inner) t = Tanh(f)
        a = Add(t, one) h = Mul(p, half) y = Mul(h, a)""",
        "matmul",
    ),
    "a function that is nearly gelu": (
        "float[3, 8] x, float[8, 8] w",
        "p = MatMul(x, w) d = Div(p, three) e = Erf(d) a = Add(e, one) m = Mul(p, a) y = Mul(m, half)",
        "matmul",
    ),
    "projections": (
        "float[3, 8] x, float[8, 8] w, float[8, 8] wk",
        "q = MatMul(x, w) k = MatMul(x, wk) t = Sigmoid(k) d = Sub(q, k) y = Mul(d, t)",
        "matmul",
    ),
    "attention with two masks": (
        f"{HEADS} q, {HEADS} k, {HEADS} v, bool[2, 1, 1, 6] hidden, float[4, 6, 6] w",
        """t = Transpose<perm = [0, 1, 3, 2]>(k) p = MatMul(q, t) s = Mul(p, half) b = Add(s, w)
        m = Where(hidden, lowest, b) a = Softmax(m) y = MatMul(a, v)""",
        "map map map attention",
    ),
    "grouped causal attention": (
        "float[2, 4, 64, 8] q, float[2, 2, 64, 8] k, float[2, 2, 64, 8] v",
        "y = Attention<is_causal = 1>(q, k, v)",
        "attention",
    ),
    "a rotary embedding": (
        f"{HEADS} x, float[6, 8] w, float[6, 8] ws",
        """a = Slice(x, first, middle, last) b = Slice(x, middle, end, last) n = Neg(b) r = Concat<axis = -1>(n, a)
        c = Mul(x, w) s = Mul(r, ws) y = Add(c, s)""",
        "map",
    ),
    "a padded line": (
        "float[1, 3, 9] x, float[4, 3, 3] w",
        "s = Constant<value_ints = [0, 0, 1, 0, 0, 1]>() p = Pad(x, s) c = Conv(p, w) y = Softmax<axis = 1>(c)",
        "map conv2d softmax",
    ),
    "an upsampled line": (
        "float[2, 8, 9] x, float[8, 3, 8] w, float[3] wb",
        "c = ConvTranspose<strides = [4], pads = [2, 2]>(x, w, wb) y = Softmax<axis = 1>(c)",
        "map conv2d softmax",
    ),
    "growing concatenations": (
        "float[2, 8] x",
        """a = Exp(x) b = Neg(x) ab = Concat<axis = 1>(a, b) c = Softmax(ab) abc = Concat<axis = 1>(a, b, c)
        d = Softmax(abc) y = Concat<axis = 1>(a, b, c, d)""",
        "map map softmax softmax",
    ),
    "halves that are joined again": (
        "float[2, 8] x",
        """e = Exp(x) a, b = Split<axis = 1, num_outputs = 2>(e) c = Softmax(b) y = Concat<axis = 1>(a, b, c)""",
        "map softmax",
    ),
}


@pytest.mark.parametrize("name", PATTERNS)
def test_a_pattern_is_fused(name, request):
    given, nodes, steps = PATTERNS[name]
    model = model_of(f"g ({given}) => (float[] y) {NUMBERS} {{ {nodes} }}", "w wb wk ws", opset=23)
    inputs = inputs_of(model)
    schedule, results = interpreted(model, inputs)
    assert [step.call.problem.op for step in schedule.steps] == steps.split()
    assert_agree(results, wanted := expected(model, inputs))
    if "causal" in name:
        assert (schedule.steps[0].call.problem.causal, schedule.steps[0].call.problem.kv_heads) == (True, 2)
    if STRESS or name == "a rotary embedding":
        assert_agree(Session(model, queue=request.getfixturevalue("rt").queue).run(inputs), wanted)


def test_weights_are_not_changed_under_a_product_that_another_node_reads():
    text = (
        """g (float[3, 8] x, float[8, 8] w, float[8] s) => (float[] y, float[] p) { p = MatMul(x, w) y = Mul(p, s) }"""
    )
    model = model_of(text, "w s")
    assert_agree(interpreted(model, inputs_of(model))[1], expected(model, inputs_of(model)))


NAN, INF = np.nan, np.inf
QKV = "float[1, 4, 2] q, float[1, 4, 2] k, float[1, 4, 2] v"
SCORES = "t = Transpose<perm = [0, 2, 1]>(k) s = MatMul(q, t)"
# The inputs, the nodes, and for some inputs the values that their last elements get.
ODDITIES = {
    "a NaN that a Where hides": (
        "float[1, 4] x, bool[4] seen, float low",
        "w = Where(seen, x, low) y = Softmax(w)",
        {"x": [NAN], "seen": [1, 1, 1, 0], "low": [-INF]},
    ),
    "a NaN in a key that a Where hides": (
        f"{QKV}, bool[4] seen",
        f"{SCORES} w = Where(seen, s, lowest) p = Softmax(w) y = MatMul(p, v)",
        {"k": [NAN], "seen": [1, 1, 1, 0]},
    ),
    "rows that two Wheres hide whole": (
        f"{QKV}, bool[4] seen, bool[4, 4] causal",
        f"{SCORES} u = Where(seen, s, lowest) w = Where(causal, u, lowest) p = Softmax(w) y = MatMul(p, v)",
        {"seen": [0, 0, 1, 1], "causal": np.tri(4).ravel()},
    ),
    "a NaN query under a guard": (
        QKV,
        f"{SCORES} p = Softmax(s) n = IsNaN(p) z = Sub(one, one) w = Where(n, z, p) y = MatMul(w, v)",
        {"q": [NAN]},
    ),
    "a row of minus infinity with no guard": (
        f"{QKV}, float[4, 4] mask",
        f"{SCORES} w = Add(s, mask) p = Softmax(w) y = MatMul(p, v)",
        {"mask": [-INF] * 4},
    ),
    "an epsilon that adds axes": (
        "float[3, 4] x",
        """s = Mul(x, x) m = ReduceMean(s, last) h = Constant<value_ints = [1, 1, 1]>() t = Reshape(small, h)
        e = Add(m, t) r = Sqrt(e) n = Div(x, r) y = Softmax<axis = 1>(n)""",
        {},
    ),
}


@pytest.mark.parametrize("name", ODDITIES)
def test_a_fusion_keeps_the_nans_zeros_and_shapes_of_its_nodes(name, rt):
    given, nodes, endings = ODDITIES[name]
    model = model_of(f"g ({given}) => (float[] y) {NUMBERS} {{ {nodes} }}")
    inputs = inputs_of(model)
    for role, values in endings.items():
        inputs[role].reshape(-1)[-len(values) :] = values
    if "low" in inputs:
        model.graph.initializer.append(numpy_helper.from_array(inputs.pop("low"), model.graph.input.pop().name))
    wanted = expected(model, inputs)["y"]
    np.testing.assert_allclose(Session(model, queue=rt.queue).run(inputs)["y"], wanted, 1e-4, 1e-5, strict=True)


def test_a_long_chain_of_views_before_a_product_needs_no_recursion():
    views = " ".join(f"x{index + 1} = Slice(x{index}, last, start, first, last)" for index in range(1500))
    numbers = NUMBERS.replace(">", ", int64[1] start = {-99}>")
    model = model_of(
        f"g (float[4, 8] x0, float[8, 8] w) => (float[] y) {numbers} {{ {views} y = MatMul(x1500, w) }}", "w"
    )
    assert_agree(interpreted(model, inputs_of(model))[1], expected(model, inputs_of(model)))


def test_a_quantized_product_whose_sums_could_overflow_runs_in_floats():
    text = """g (uint8[1, 40000] x, uint8[40000, 1] w, uint8 a) => (float[] y, float[] z)
        <float s = {0.5}, uint8[1, 1] u = {3}, int64[2] shape = {1, 1}> {
        d = DequantizeLinear(x, s) e = DequantizeLinear(w, s) y = MatMul(d, e)
        b = DequantizeLinear(a, s) r = Reshape(b, shape) c = DequantizeLinear(u, s) z = MatMul(r, c) }"""
    inputs = {"x": np.full((1, 40000), 255, np.uint8), "w": np.full((40000, 1), 255, np.uint8), "a": np.uint8(5)}
    schedule, results = interpreted(model_of(text), {name: np.asarray(array) for name, array in inputs.items()})
    assert [step.call.problem.dtype for step in schedule.steps if step.call.problem.op == "matmul"] == [
        "float32",
        "uint8",
    ]
    assert (results["y"].item(), results["z"].item()) == pytest.approx((40000 * 127.5**2, 3.75))


def test_a_factor_stays_out_of_float16_weights_that_it_would_round_away():
    text = "g (float16[2, 8] x, float16[8, 8] w, float16[8] f) => (float16[] y) { p = MatMul(x, w) y = Mul(p, f) }"
    model = model_of(text)
    for name, value in (("f", 1e-4), ("w", 1e-3)):
        shape = [dim.dim_value for dim in model.graph.input.pop().type.tensor_type.shape.dim]
        model.graph.initializer.append(numpy_helper.from_array(np.full(shape, value, np.float16), name))
    inputs = {"x": np.full((2, 8), 3e4, np.float16)}
    assert_agree(interpreted(model, inputs)[1], expected(model, inputs), 2e-3)
