"""Models that become one product with post-ops."""

import numpy as np
from onnx import numpy_helper

from tests.graph.models import inputs_of, model_of
from tuner.frontends.opening import open_model
from tuner.graph.samples import model_inputs
from tuner.graph.scheduling import schedule_model

_TURN = """{0}4 = Reshape({0}, heads)
    {0}_lower, {0}_upper = Split<axis = 3, num_outputs = 2>({0}4)
    {0}_negated = Neg({0}_upper)
    {0}_other = Concat<axis = 3>({0}_negated, {0}_lower)
    {0}_own = Mul({0}4, cosines)
    {0}_part = Mul({0}_other, sines)
    {0}_turned = Add({0}_own, {0}_part)"""
_GATING = """silu = Sigmoid(gate)
    opened = Mul(gate, silu)
    y = Mul(opened, up)"""
_BLOCKS = "com.microsoft.MatMulNBits<K = 64, N = 48, bits = 4, block_size = 32, accuracy_level = {}>"


def _gated_blocks(level, real="float"):
    return f"""g ({real}[rows, 64] x, uint8[48, 2, 16] w, uint8[48, 2, 16] v, {real}[96] s, {real}[96] t)
        => (float[] z) {{
        gate = {_BLOCKS.format(level)}(x, w, s)
        up = {_BLOCKS.format(level)}(x, v, t)
        {_GATING}
        z = Cast<to = 1>(y) }}"""


_TEXTS = {
    "gating": f"""g (float[rows, 40] x, float[40, 24] w, float[40, 24] v) => (float[] y) {{
        gate = MatMul(x, w)
        up = MatMul(x, v)
        {_GATING} }}""",
    "gated blocks": _gated_blocks(0),
    "gated half blocks": _gated_blocks(0, "float16"),
    "gated rounded blocks": _gated_blocks(4),
    "rotary": f"""g (float[2, rows, 40] x, float[40, 32] w, float[40, 16] v, float[40, 16] u,
        float[rows, 1, 16] cosines, float[rows, 1, 16] sines) => (float[] q_turned, float[] k_turned, float[] values)
        <int64[4] heads = {{0, 0, -1, 16}}> {{
        q = MatMul(x, w)
        k = MatMul(x, v)
        values = MatMul(x, u)
        {_TURN.format("q")}
        {_TURN.format("k")} }}""",
    "batch": """g (float[3, rows, 8] x, float[3, 8, 19] z, float[3, 1, 19] scale, float[rows, 1] shift)
        => (float[] y) {
        a = MatMul(x, z)
        b = Mul(a, scale)
        c = Sub(b, shift)
        y = Sin(c) }""",
    "prelu": """g (float[2, 8, rows, 5] x, float[12, 8, 3, 3] w, float[12, 1, 1] s) => (float[] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, w)
        b = PRelu(a, s)
        y = Transpose<perm = [0, 2, 3, 1]>(b) }""",
    "groups": """g (float[1, 8, rows, 5] x, float[16, 4, 1, 1] w, float[16, 1, 1] s) => (float[] y, float[] z) {
        a = Conv<group = 2>(x, w)
        b = PRelu(a, s)
        y = Transpose<perm = [0, 2, 3, 1]>(b)
        z = GlobalMaxPool(a) }""",
    "depthwise": """g (float[2, 10, rows, 5] x, float[10, 1, 3, 3] w, float[2, 10, 1, 1] gates) => (float[] y) {
        a = Conv<group = 10, pads = [1, 1, 1, 1]>(x, w)
        b = Relu(a)
        c = Mul(b, gates)
        y = Transpose<perm = [0, 2, 3, 1]>(c) }""",
    "block": """g (float[2, rows, 5, 20] x, float[20, 1, 3, 3] w, float[37, 20, 1, 1] v, float[37, 1, 1] s)
        => (float[] y) {
        a = Transpose<perm = [0, 3, 1, 2]>(x)
        b = Conv<group = 20, pads = [1, 1, 1, 1]>(a, w)
        c = Conv(b, v)
        d = PRelu(c, s)
        y = Transpose<perm = [0, 2, 3, 1]>(d) }""",
    "integers": """g (uint8[rows, 40] x, uint8[40, 24] w, uint8 zero, float[24] s) => (float[] y) {
        sums = MatMulInteger(x, w, zero)
        real = Cast<to = 1>(sums)
        scaled = Mul(real, s)
        y = Relu(scaled) }""",
    "quantizer": """g (float[rows, 40] x, float[40, 24] w) => (int8[] y) <float scale = {0.1}, int8 zero = {3}> {
        a = MatMul(x, w)
        y = QuantizeLinear(a, scale, zero) }""",
}
NAMES = [name for name in _TEXTS if "half" not in name]


def post_op_model(name):
    model, rng = model_of(_TEXTS[name], "w v u s t"), np.random.default_rng(0)
    for weights in model.graph.initializer:
        if (array := numpy_helper.to_array(weights)).dtype == np.uint8:
            weights.CopyFrom(numpy_helper.from_array(rng.integers(0, 256, array.shape, np.uint8), weights.name))
    return model


def post_op_schedule(name, rows=5, dtype=None):
    opened, inputs = open_model(model := post_op_model(name)), inputs_of(model, rows=rows)
    return schedule_model(opened, model_inputs(opened, {}, inputs, whole=True), dtype)


def post_op_calls(name, rows=5, dtype=None):
    """Those of its steps that have post-ops."""
    return [step.call for step in post_op_schedule(name, rows, dtype).steps if step.call.epilogue.post_ops]
