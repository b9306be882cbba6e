"""Small models whose sizes or branches depend on data, each with inputs that take it different ways."""

import numpy as np
from onnx import helper

from tests.graph.models import model_of


def floats(*values):
    return np.array(values, np.float32)


def rows(count, width=4, seed=0):
    return np.random.default_rng(seed).standard_normal((count, width), np.float32)


# As a speech model: durations give the count of frames, and both stages read the same weights.
SPEECH = model_of(
    """g (float[n, 4] x, float[n] durations, float[4, 4] w) => (float[] y, float[] h) {
    h = MatMul(x, w)
    whole = Ceil(durations)
    total = ReduceSum<keepdims = 0>(whole)
    frames = Cast<to = 7>(total)
    zero = Constant<value_int = 0>()
    one = Constant<value_int = 1>()
    places = Range(zero, frames, one)
    shape = Shape(x)
    length = Gather(shape, zero)
    wrapped = Mod(places, length)
    spread = Gather(h, wrapped)
    y = MatMul(spread, w)
}""",
    "w",
)


def speech(*durations):
    return {"x": rows(len(durations)), "durations": floats(*durations)}


# The same mask twice is one size, and the second NonZero comes a stage after the first.
SELECTION = model_of(
    """g (float[n] x) => (float[] kept, int64[] places, int64[] large) {
    zero = Constant<value_float = 0.0>()
    positive = Greater(x, zero)
    places = NonZero(positive)
    again = NonZero(positive)
    tuples = Transpose(places)
    others = Transpose(again)
    first = GatherND(x, tuples)
    second = GatherND(x, others)
    kept = Add(first, second)
    two = Constant<value_float = 2.0>()
    over = Greater(kept, two)
    large = NonZero(over)
}"""
)

# One branch has a size of its own that depends on data, and both call a tensor t.
BRANCH = model_of(
    """g (float[6] x) => (float[] y) {
    total = ReduceSum<keepdims = 0>(x)
    zero = Constant<value_float = 0.0>()
    positive = Greater(total, zero)
    picked = If(positive) <
        then_branch = a () => (float[] kept) { t = Greater(x, zero)  kept = Compress(x, t) },
        else_branch = b () => (float[] t) { t = Neg(x) }
    >
    y = Add(picked, total)
}"""
)

WINDOW = model_of(
    """g (float[8, 4] x, float[8] scores) => (float[] y) {
    start = ArgMax(scores)
    two = Constant<value_ints = [2]>()
    end = Add(start, two)
    window = Slice(x, start, end)
    rest = Constant<value_ints = [-1]>()
    rows = Shape<end = 1>(window)
    shape = Concat<axis = 0>(rest, rows)
    y = Reshape(window, shape)
}"""
)


TWICE = model_of(
    """g (float[2, 256] x, float[256, 256] w) => (float[] y) {
    h = MatMul(x, w)
    best = ReduceMax<keepdims = 0>(h)
    zero = Constant<value_float = 0.0>()
    positive = Greater(best, zero)
    y = If(positive) <
        then_branch = a () => (float[] t) { t = MatMul(h, w) },
        else_branch = b () => (float[] u) { u = Identity(h) }
    >
}""",
    "w",
)

CHECKED = model_of(
    """g (float[4] x, int64[2] indices) => (float[] y) {
    picked = Gather(x, indices)
    count = ArgMax(picked)
    y = ConstantOfShape(count)
}"""
)


def unknown(text):
    """Det stands for an operator that cltune lacks."""
    model = model_of(text, "w")
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 3))
    return model


HOSTED = unknown(
    """g (float[n, 2, 2] x, float[1, 4] w) => (float[] y, float[] d) {
    a = Add(x, x)
    [determinant] d = Det(a)
    axes = Constant<value_ints = [1]>()
    column = Unsqueeze(d, axes)
    y = Mul(column, w)
}"""
)
