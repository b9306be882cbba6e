"""How `bench` judges a model's outputs."""

import numpy as np
import pytest
from onnx import numpy_helper

from benchmarks.errors import largest_error
from tests.graph.models import inputs_of, model_of
from tuner.check.agreement import limit_of, output_error
from tuner.check.reference import reference_of
from tuner.frontends.opening import open_model
from tuner.graph.samples import model_inputs
from tuner.graph.scheduling import schedule_model

RNG = np.random.default_rng(0)
USUAL, NOISE = RNG.standard_normal((2, 20, 50))
COLUMNS = np.arange(50)
HALF_LIMIT = 5e-2


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


@pytest.mark.parametrize(
    "beside",
    [
        lambda x: np.where(COLUMNS == 0, 1e4, x),
        lambda x: np.where(COLUMNS < 45, -3e38, x),
        lambda x: np.where(COLUMNS < 45, -np.inf, x),
        lambda x: np.where(COLUMNS < 45, USUAL - 1e4, x),
        lambda x: np.where(COLUMNS < 10, USUAL * 3000, x),
        lambda x: np.append(x[0, :2], 1e4),
    ],
    ids=["one column", "masked", "masked by infinity", "mask added", "boxes beside scores", "few values"],
)
def test_large_values_do_not_excuse_the_others(beside):
    assert output_error(beside(USUAL + NOISE / 2), beside(USUAL)) > 0.1
    assert output_error(beside(USUAL + NOISE / 1000) * 1.001, beside(USUAL)) < 0.01


@pytest.mark.parametrize(
    "last",
    [
        lambda x: np.maximum(x - 2, 0),
        lambda x: softmax(8 * x),
        lambda x: 1 / (1 + np.exp(10 - 3 * x)),
        lambda x: np.where(COLUMNS < 4, 300 + 50 * x, 1 / (1 + np.exp(10 - 3 * x))),
        lambda x: (x - 2) / (1 + np.exp(4 - 2 * x)),
        np.exp,
    ],
    ids=["mostly zero", "softmax", "rare scores", "boxes and scores", "mostly near zero", "exponential"],
)
def test_rounding_passes_and_a_fault_fails_whatever_the_last_layer(last):
    assert output_error(last(USUAL + NOISE / 300), last(USUAL)) < HALF_LIMIT
    assert output_error(last(USUAL + NOISE / 2), last(USUAL)) > 0.1


def test_a_right_winner_does_not_excuse_the_other_probabilities():
    logits = np.where(COLUMNS == 0, 12, USUAL)
    assert output_error(softmax(np.where(COLUMNS == 0, 12, NOISE)), softmax(logits)) > 0.1


def test_what_rounding_leaves_of_zeros_is_no_scale():
    assert output_error(*(np.where(COLUMNS < 25, rest * 1e-8, USUAL) for rest in (USUAL, NOISE))) < 1e-6


def test_no_error_is_less_than_as_a_part_of_the_largest_value():
    for seed in range(200):
        rng = np.random.default_rng(seed)
        wanted = rng.standard_normal(30) ** rng.integers(1, 7) * 10.0 ** rng.integers(-8, 4)
        got = wanted + rng.standard_normal(30) * 10.0 ** rng.integers(-9, 1)
        assert output_error(got, wanted) >= largest_error({"y": got}, {"y": wanted})


@pytest.mark.parametrize("got", [[1, np.nan, np.inf], [1, 4, 9], [1, np.inf, np.inf], [1, 4]])
def test_shapes_and_values_that_are_not_finite_must_be_the_same(got):
    assert output_error(np.array(got), np.array([1, 4, np.inf])) == np.inf


@pytest.mark.parametrize(
    ("body", "near", "far"),
    [
        ("i = ArgMax<axis = 1, keepdims = 0>(x) y = Cast<to = 6>(i)", [0, 3], [2, 2]),
        ("y = Greater(x, half)", [[1, 1, 1, 0], [0, 0, 1, 1]], [[1, 1, 0, 1], [0, 0, 1, 1]]),
    ],
)
def test_a_decision_may_differ_only_at_a_near_tie(body, near, far):
    model = model_of(f"g (float[2, 4] x) => (y) <float half = {{0.5}}> {{ {body} }}")
    x = np.array([[0.9999, 1, 0.4999, -1], [0, -1, 1, 2]], np.float32)
    reference = reference_of(open_model(model), {"x": x}, integer_products=False)
    assert 0 < reference.errors({"y": np.array(near)})["y"] < 1e-3
    assert reference.errors({"y": np.array(far)})["y"] > 0.1


def four_bit_model(level=3):
    model = model_of(
        """g (float[4, 64] x, float[16] scales) => (float[] y) {
            y = com.microsoft.MatMulNBits<K = 64, N = 8, bits = 4, block_size = 32, accuracy_level = ?>(x, w, scales)
        }""".replace("?", str(level)),
        "scales",
    )
    model.graph.initializer.append(numpy_helper.from_array(RNG.integers(0, 256, (8, 2, 16), np.uint8), "w"))
    return model


PIXELS = "g (uint8[4, 8] x, float[8, 8] w) => (float[] y) { p = Cast<to = 1>(x) y = MatMul(p, w) }"
QUANTIZING = """g (float[4, 8] x, uint8[8, 8] w) => (int32[] y) {
    q, scale, zero = DynamicQuantizeLinear(x) y = MatMulInteger(q, w, zero)
}"""


@pytest.mark.parametrize(
    ("proto", "dtype", "limit"),
    [
        (four_bit_model(), None, 1e-3),
        (four_bit_model(4), None, 1e-1),
        (four_bit_model(), "float16", 5e-2),
        (model_of(PIXELS, "w"), None, 1e-3),
        (model_of(PIXELS, "w"), "bfloat16", 1e-1),
        (model_of(QUANTIZING, "w"), None, 1e-1),
    ],
)
def test_the_limit_is_that_of_the_coarsest_type_that_values_are_rounded_to(proto, dtype, limit):
    model = open_model(proto)
    assert limit_of(schedule_model(model, model_inputs(model, {}, {}), dtype)).error == limit


def test_with_8_bit_activations_only_far_larger_values_are_outliers():
    model = open_model(model_of(QUANTIZING, "w"))
    limit = limit_of(schedule_model(model, model_inputs(model, {}, {})))
    wanted = [np.where(COLUMNS == 0, largest, USUAL) for largest in (30, 300)]
    assert [output_error(values + NOISE / 4, values, limit.outlier) < limit.error for values in wanted] == [True, False]


def test_the_reference_does_not_round_the_input_of_a_4_bit_product():
    model = open_model(proto := four_bit_model(4))
    x = inputs_of(proto)["x"]
    one, other, both = (
        reference_of(model, {"x": values}, integer_products=False).outputs["y"] for values in (x, x[::-1], x + x[::-1])
    )
    assert output_error(one + other, both) < 1e-5
