"""Loops, sequences, losses, windows' places and old opsets compute what ONNX Runtime does."""

import re

import numpy as np
import pytest

from tests.graph.interpreter import interpreted
from tests.graph.models import assert_agree, expected, inputs_of, model_of
from tests.native.tools import STRESS
from tuner import InputError, Session

CONSTANTS = """<int64 three = {3}, int64 back = {-2}, int64[2] parts = {2, 3}, int64[2] image = {5, 6}, bool yes = {1},
    int64[4] plane = {2, 1, 3, 4}, int64[5] volume = {1, 1, 2, 3, 4}, int64[2] wanted = {2, 8}, int64 many = {2000}>"""
TURN = "body = turn (int64 i, bool on, float[2, 5] sum) => (bool going, float[2, 5] next, float[2, 5] seen)"
STEP = "body = step (float[5] sum, float[5] a, float[5] b) => (float[5] next, float[5] seen, float[5] twice)"
X, IMAGE = "float[2, 5] x", "float[2, 4, 7, 6] x"
WINDOW = "kernel_shape = [3, 2], strides = [2, 1], pads = [1, 0, 1, 1]"
CELLS = "kernel_shape = [7, 2], strides = [7, 2]"
CASES = [
    (X, f'y, z = Loop<{TURN} {{ going = Identity(on) next = Add(sum, x) seen = Mul(next, sum) }}>(three, "", x)'),
    (X, f"y, z = Loop<{TURN} {{ going = Less(i, three) next = Tanh(sum) seen = Neg(sum) }}>(many, yes, x)"),
    (
        "float[5] s, float[20, 5] x, float[5, 20] w",
        f"y, z, u = Scan<{STEP} {{ t = Mul(a, b) next = Add(sum, t) seen = Sub(sum, a) twice = Add(b, b) }}, "
        "num_scan_inputs = 2, scan_input_axes = [0, 1], scan_input_directions = [0, 1], scan_output_axes = [1, 0], "
        "scan_output_directions = [0, 1]>(s, x, w)",
    ),
    (X, "s = SplitToSequence<axis = 1, keepdims = 0>(x) y = SequenceAt(s, back) z = SequenceLength(s)"),
    (X, "s = SplitToSequence<axis = -1>(x, three) t = SequenceInsert(s, x, back) y = ConcatFromSequence<axis = 1>(t)"),
    (X, "s = SplitToSequence<axis = 1>(x, parts) t = SequenceErase(s) y = ConcatFromSequence<axis = 0>(t)"),
    (X, "n = Neg(x) s = SequenceConstruct(x, n) y = ConcatFromSequence<axis = -1, new_axis = 1>(s)"),
    (IMAGE, f"y, z = MaxPool<{WINDOW}, dilations = [1, 2]>(x)"),
    ("int8[1, 2, 4, 5, 3] x", "y, z = MaxPool<kernel_shape = [2, 3, 2], storage_order = 1>(x)"),
    (
        IMAGE,
        f"p, i = MaxPool<{CELLS}>(x) y = MaxUnpool<{CELLS}>(p, i)",
    ),
    (IMAGE, f"y = LpPool<{WINDOW}, p = 3>(x) z = GlobalLpPool<p = 1>(x)"),
    ("float[2, 12, 9] x", "y = Col2Im<strides = [2, 1], pads = [1, 0, 1, 1], dilations = [1, 2]>(x, image, parts)"),
    ("int64[2, 4, 3] i", "x = Cast<to = 1>(i) y = Hardmax<axis = 1>(x)"),
    (X, "y = CenterCropPad(x, wanted) z = CenterCropPad(x, parts)"),
    ("float[4, 3, 2] x, int64[3] n", "y = ReverseSequence(x, n)"),
    ("float[2, 2, 3] a, float[1, 3, 4] b", "y = AffineGrid(a, plane) z = AffineGrid<align_corners = 1>(b, volume)"),
    ("float[3, 4, 2] x, int64[3, 2] t, float[4] w", "y, z = SoftmaxCrossEntropyLoss<ignore_index = 2>(x, t, w)"),
    ("float[3, 4] x, int64[3] t", 'y = NegativeLogLikelihoodLoss<reduction = "none">(x, t)'),
    (
        f"{IMAGE}, float[6, 2, 3, 2] w, float[2, 24, 4, 6] o, float[6] b, float[2, 12, 4, 6] m",
        f"y = DeformConv<{WINDOW}, group = 2, offset_group = 2>(x, w, o, b, m)",
    ),
]


def model_with(given, nodes, opset=20):
    outputs = ", ".join(re.findall(r"\b[yzu]\b(?=[yzu, ]* =)", nodes))
    return model_of(f"g ({given}) => ({outputs}) {CONSTANTS} {{ {nodes} }}", opset=opset)


@pytest.mark.parametrize(("given", "nodes"), CASES, ids=[nodes[:60] for _, nodes in CASES])
def test_it_agrees(given, nodes, request):
    model = model_with(given, nodes)
    inputs = inputs_of(model)
    assert_agree(interpreted(model, inputs)[1], wanted := expected(model, inputs))
    if STRESS:
        assert_agree(Session(model, queue=request.getfixturevalue("rt").queue).run(inputs), wanted)


@pytest.mark.skipif(not STRESS, reason="it takes several builds; `make stress` runs it")
def test_a_transposed_convolution_of_volumes_agrees(rt):
    options = (
        "group = 2, strides = [2, 1, 2], dilations = [2, 1, 1], pads = [1, 0, 1, 2, 1, 0], output_padding = [1, 0, 1]"
    )
    model = model_with(
        "float[2, 4, 3, 2, 3] x, float[4, 3, 3, 2, 2] w, float[6] b", f"y = ConvTranspose<{options}>(x, w, b)"
    )
    assert_agree(Session(model, queue=rt.queue).run(inputs := inputs_of(model)), expected(model, inputs))


def test_opset_6_broadcasts_from_an_axis():
    model = model_with(
        "float[2, 3, 3] x, float[3] v",
        "y = Add<broadcast = 1, axis = 1>(x, v) z = PRelu(x, v) u = Mul<broadcast = 1>(x, v)",
        6,
    )
    x, v = (inputs := inputs_of(model)).values()
    assert_agree(
        interpreted(model, inputs)[1], {"y": x + v[:, None], "z": np.where(x < 0, x * v[:, None], x), "u": x * v}
    )


@pytest.mark.parametrize(
    ("turn", "count", "cause"),
    [
        ("going = Identity(on) next = Neg(sum)", "many", "at most 1,024 turns"),
        ("s = ReduceSum<keepdims = 0>(sum) going = IsNaN(s) next = Neg(sum)", "three", "depends on data"),
        ("going = Identity(on) next = RandomNormalLike(sum)", "three", "random numbers in a loop"),
        ("going = Identity(on) next = Det(sum)", "three", "for Det in a loop"),
    ],
)
def test_a_loop_that_cannot_be_unrolled_is_refused_with_the_cause(turn, count, cause):
    model = model_with(X, f"y, z = Loop<{TURN} {{ {turn} seen = Identity(x) }}>({count}, yes, x)")
    with pytest.raises(InputError, match=cause):
        interpreted(model, inputs_of(model))


def test_a_sequence_is_no_output():
    with pytest.raises(InputError, match="the output y is no tensor"):
        Session(model_of(f"g ({X}) => (seq(float[]) y) {{ y = SplitToSequence(x) }}"))
