"""Recurrences, transforms, sampling and ONNX Runtime's transformer nodes compute what ONNX Runtime does."""

import re
from itertools import product

import numpy as np
import onnx
import pytest

from tests.graph.interpreter import interpreted
from tests.graph.models import assert_agree, expected, inputs_of, model_of
from tests.native.tools import STRESS
from tuner import InputError, Session

CONSTANTS = """<int64 one = {1}, int64 three = {3}, int64 eight = {8}, int32[2] ends = {4, 2},
    int32[4] spans = {5, 4, 1, 2}, int32[3] lengths = {4, 0, 2}, float step = {0.01}, uint8 zero = {1},
    float[3, 4] boxes = {0.5, 1, 7, 9, -4, -3, 30, 6, 3.2, 3.3, 3.4, 3.5}, int64[3] images = {1, 0, 1}>"""
X = "float[2, 5, 8] x, float[8, 24] w, float[24] b"
QKV = "float[2, 3, 8] q, float[2, 5, 8] k, float[2, 5, 8] v, float[24] b"
SELF, MANY = "com.microsoft.Attention<num_heads = 2", "com.microsoft.MultiHeadAttention<num_heads = 2"
TABLES = "int32[2, 3] i, int32[2, 3] j, float[4, 8] t, float[6, 8] p, float[4, 8] s, float[8] g, float[8] b"


def recurrence(op, options="", directions=1, rest="b, lengths, h"):
    rows = 3 * {"RNN": 1, "GRU": 3, "LSTM": 4}[op]
    weights = f"float[{directions}, {rows}, 2] w, float[{directions}, {rows}, 3] r, float[{directions}, {2 * rows}] b"
    state = f"float[{directions}, 3, 3] h, float[{directions}, 3, 3] c, float[{directions}, 9] p"
    options = ", ".join(filter(None, ["hidden_size = 3", options, 'direction = "bidirectional"' * (directions - 1)]))
    outputs = "y, z, u" if op == "LSTM" else "y, z"
    return f"float[4, 3, 2] x, {weights}, {state}", f"{outputs} = {op}<{options}>(x, w, r, {rest})"


CASES = [
    (X, f"y = {SELF}>(x, w, b, ends)"),
    (X, f"y = {SELF}, scale = 0.1, mask_filter_value = -2.0>(x, w, b, spans)"),
    (f"{X}, int32[2, 5] m", f"y = {SELF}, unidirectional = 1, mask_filter_value = -2.0>(x, w, b, m)"),
    (f"{X}, int32[2, 5, 5] m, float[1, 2, 5, 5] a", f'y = {SELF}, qkv_hidden_sizes = [6, 6, 12]>(x, w, b, m, "", a)'),
    (f"{X}, float[2, 2, 2, 3, 4] p", f'y, z = {SELF}, unidirectional = 1>(x, w, b, "", p)'),
    (
        "uint8[2, 5, 8] x, uint8[8, 24] w, float[24] b",
        "y = com.microsoft.QAttention<num_heads = 2>(x, w, b, step, step, ends, zero, zero)",
    ),
    (QKV, f"y, z, u = {MANY}>(q, k, v, b, ends)"),
    (f"{QKV}, int32[2, 5] m, float[2, 1, 3, 5] a", f'y = {MANY}>(q, k, v, "", m, a)'),
    (f"{QKV}, float[2, 2, 6, 4] p, float[2, 2, 6, 4] r", f"y = {MANY}>(q, p, r, b)"),
    (f"{QKV}, float[2, 2, 6, 4] p", f'y, z, u = {MANY}, unidirectional = 1>(k, k, v, b, "", "", p, p)'),
    (f"{QKV}, float[2, 2, 6, 4] p", f'y, z, u = {MANY}>(q, k, v, b, "", "", p, p)'),
    (TABLES, "y, z, u = com.microsoft.EmbedLayerNormalization(i, j, t, p, s, g, b, j)"),
    (TABLES, 'y, z = com.microsoft.EmbedLayerNormalization<epsilon = 0.1>(i, "", t, p, "", g, b, "", j)'),
    *(recurrence(op, directions=2) for op in ("RNN", "GRU", "LSTM")),
    *(recurrence(op, 'clip = 0.4, direction = "reverse"', rest='b, "", h') for op in ("RNN", "GRU")),
    recurrence("RNN", 'activations = ["LeakyRelu"], activation_alpha = [0.3]', rest='""'),
    recurrence("GRU", "linear_before_reset = 1"),
    recurrence("RNN", 'activations = ["Relu", "Tanh"]', directions=2),
    ("float[1100, 1, 2] x, float[1, 2, 2] w", 'y = RNN<hidden_size = 2, activations = ["Sigmoid"]>(x, w, w)'),
    *(
        ("float[2, 3, 8, 9] x", f'y = RoiAlign<mode = "{mode}", output_height = 3, output_width = 2>(x, boxes, images)')
        for mode in ("avg", "max")
    ),
    recurrence("GRU", 'activations = ["HardSigmoid", "Softsign"]'),
    recurrence("LSTM", "clip = 0.4", rest='b, "", h, c, p'),
    recurrence("LSTM", "input_forget = 1", rest="b, lengths, h, c"),
    recurrence(
        "LSTM",
        'activations = ["Sigmoid", "Elu", "ScaledTanh"], activation_alpha = [0.7, 1.5], activation_beta = [0.6]',
    ),
    ("float[2, 5, 3, 2] x", "y = DFT<inverse = 1>(x, eight, one)"),
    ("float[2, 7, 1] x", "y = DFT<onesided = 1>(x, three)"),
    ("float[2, 1024, 2] x", "y = DFT(x)"),
    ("float[2, 5, 2] x", "y = DFT<onesided = 1, inverse = 1>(x)"),
    ("float[2, 30, 1] x, float[8] w", "y = STFT(x, three, w)"),
    ("float[1, 30, 2] x", 'y = STFT<onesided = 0>(x, three, "", eight)'),
    *(
        (
            "float[2, 3, 4, 5] x, float[2, 6, 7, 2] g",
            f'y = GridSample<mode = "{mode}", padding_mode = "{padding}", align_corners = {aligned}>(x, g)',
        )
        for mode, padding, aligned in product(("nearest", "linear", "cubic"), ("zeros", "border", "reflection"), (0, 1))
    ),
    ("float[2, 3, 1, 4, 5] x, float[2, 2, 3, 4, 3] g", "y = GridSample(x, g)"),
    ("float[2, 3, 8, 9] x", "y = RoiAlign<sampling_ratio = 2, output_height = 3, output_width = 2>(x, boxes, images)"),
    (
        "float[2, 3, 8, 9] x",
        'y = RoiAlign<sampling_ratio = 3, mode = "max", spatial_scale = 0.5, output_width = 4, '
        'coordinate_transformation_mode = "output_half_pixel">(x, boxes, images)',
    ),
    (
        "float[2, 4, 7, 5, 4] x, float[6, 2, 3, 2, 3] w, float[6] b",
        "y = Conv<group = 2, strides = [2, 1, 2], dilations = [2, 1, 1], pads = [1, 0, 1, 2, 1, 0]>(x, w, b)",
    ),
    ("float[1, 2, 4, 4, 4] x, float[3, 2, 2, 2, 2] w", 'y = Conv<auto_pad = "SAME_LOWER">(x, w)'),
    ("float[2, 3, 1] x, float[1, 4, 5] w", 'y = Einsum<equation = "bij,bjk->bik">(x, w)'),
    ("float[3, 2, 3] x, float[3, 4] w", 'y = Einsum<equation = "iji,ik->jk">(x, w)'),
    ("int64[2, 5] i, float[2] v", "j = Mul(i, i) k = Sub(j, one) y = OneHot<axis = 1>(k, three, v)"),
    ("int64[3, 4] x", "y = EyeLike<k = -1, dtype = 1>(x)"),
    ("float[2, 3, 4] x", "y = MeanVarianceNormalization<axes = [0, 2]>(x)"),
]


def model_with(given, nodes, weights=""):
    """Its outputs are those of y, z and u that the nodes make."""
    outputs = ", ".join(re.findall(r"\b[yzu]\b(?=[yzu, ]* =)", nodes))
    return model_of(f"g ({given}) => ({outputs}) {CONSTANTS} {{ {nodes} }}", weights)


@pytest.mark.parametrize(("given", "nodes"), CASES, ids=[nodes for _, nodes in CASES])
def test_it_agrees(given, nodes, request):
    model = model_with(given, nodes)
    inputs = inputs_of(model)
    assert_agree(interpreted(model, inputs)[1], wanted := expected(model, inputs))
    if STRESS:
        assert_agree(Session(model, queue=request.getfixturevalue("rt").queue).run(inputs), wanted)


@pytest.mark.parametrize(
    ("given", "nodes"),
    [
        (X, f"y = {SELF}>(x, w, b, ends)"),
        (f"{X}, float[2, 2, 2, 3, 4] p", f'y, z = {SELF}, unidirectional = 1>(x, w, b, "", p)'),
        (f"{QKV}, int32[2, 5] m, float[2, 1, 3, 5] a", f"y = {MANY}>(q, k, v, b, m, a)"),
    ],
)
def test_the_optimisers_attention_runs_as_one_kernel(given, nodes):
    model = model_with(given, nodes, "w b")
    kinds = [type(step.call.problem).__name__ for step in interpreted(model, inputs_of(model))[0].steps]
    assert kinds.count("Attention") == 1
    assert "Softmax" not in kinds


@pytest.mark.parametrize("length", [1031 - 10, 2 * 3 * 5 * 7 * 11, 2**19])
def test_a_long_transform_agrees_with_numpy_and_needs_no_square_matrix(length):
    model = model_with(f"float[1, {length}, 1] x", "y = DFT<onesided = 1>(x)")
    schedule, results = interpreted(model, inputs := inputs_of(model))
    wanted = np.fft.rfft(inputs["x"].astype(float), axis=1)
    assert_agree(results, {"y": np.concatenate([wanted.real, wanted.imag], 2).astype("float32")})
    assert sum(weight.size for weight in schedule.weights.values()) < 2**22


@pytest.mark.parametrize(
    ("given", "nodes", "cause"),
    [
        ("float[1, 2062, 1] x", "y = DFT(x)", "prime factor 1,031, over the limit of 1,024: DFT"),
        ("float[2, 3, 8, 9] x", "y = RoiAlign<sampling_ratio = 65>(x, boxes, images)", "0 to 64, not 65: RoiAlign"),
        ("float[1, 3, 8, 9] x", "y = RoiAlign<sampling_ratio = 1>(x, boxes, images)", "out of range.*: RoiAlign"),
        ("float[1, 1, 65, 1, 1] x", "y = Conv(x, x)", "65 planes, over the limit of 64: Conv"),
        (X, f"y = {SELF}, do_rotary = 1>(x, w, b)", "do_rotary is not supported: Attention"),
    ],
)
def test_what_is_past_a_limit_is_refused_by_name(given, nodes, cause):
    model = model_with(given, nodes)
    with pytest.raises(InputError, match=cause):
        interpreted(model, inputs_of(model))


def test_one_plan_serves_every_size_of_a_range(rt):
    given = """float[n, 4, 8] x, float[8, 24] w, float[24] b, int32[n] e, float[1, n, 2, 2] g, float[1, 2, 3, n] image,
        float[n, n, 2] s, float[1, 2, 2] r"""
    nodes = f"y = {SELF}>(x, w, b, e) z = GridSample(image, g) u = RNN<hidden_size = 2>(s, r, r)"
    model = model_with(given, nodes, "w b r")
    session, steps = Session(model, queue=rt.queue, dims={"n": (2, 6)}), set()
    for size in (2, 5, 6):
        inputs = inputs_of(model, n=size)
        inputs["e"] += 1
        assert_agree(session.run(inputs), expected(model, inputs))
        steps.add(len(session.plan(inputs).steps))
    assert len(steps) == 1


def test_a_real_bin_that_is_negative_has_the_phase_that_pytorch_gives_it(rt):
    """By the formula that PyTorch exports for `angle`."""
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 17]> g (float[1, 60, 1] x) => (float[] y)
        <int64 step = {5}, int64 length = {20}, int64 zero = {0}, int64 one = {1},
        float none = {0}, float pi = {3.1415927}> {
        s = STFT(x, step, "", length) re = Gather<axis = 3>(s, zero) im = Gather<axis = 3>(s, one)
        ratio = Div(im, re) a = Atan(ratio) up = Add(a, pi) down = Sub(a, pi) above = Greater(im, none)
        turned = Where(above, up, down) left = Less(re, none) y = Where(left, turned, a) }""")
    x = np.random.default_rng(0).normal(-0.3, 1, (1, 60, 1)).astype(np.float32)
    spectra = np.fft.rfft(np.lib.stride_tricks.sliding_window_view(x.ravel().astype(float), 20)[::5])
    assert (spectra[:, [0, -1]].real < 0).any(0).all()
    phases = Session(model, queue=rt.queue).run({"x": x})["y"][0]
    np.testing.assert_allclose(phases[:, [0, -1]], np.pi * (spectra[:, [0, -1]].real < 0), atol=1e-6)
