"""TopK and the scatters in models, against ONNX Runtime."""

import numpy as np
import onnx
import pytest

from tests.graph.interpreter import interpreted
from tests.graph.models import assert_agree, expected, inputs_of, model_of
from tests.native.tools import STRESS
from tuner import InputError, Session

CONSTANTS = "<int64[1] three = {3}, int64[1] none = {0}, int64 two = {2}, int64[3, 1] twice = {1, 0, 1}>"
ROWS, ELEMENTS = "float[4, 5, 3] x, int64[2, 6, 2] i, float[2, 6, 3] u", "float[3, 4, 5] x, int64[2, 6, 5] i"
CASES = [
    ("float[2, 9, 4] x", "y, z = TopK<axis = 1>(x, three)"),
    ("int64[5, 20] x", "y, z = TopK<largest = 0>(x, three)"),
    ("float[2, 3] x", "y, z = TopK(x, none)"),
    *((ROWS, f'j = Sub(i, two) y = ScatterND<reduction = "{how}">(x, j, u)') for how in ("none", "add", "min")),
    ("float[4, 5] x, float[3, 5] u", 'y = ScatterND<reduction = "mul">(x, twice, u)'),
    *(
        (
            f"{ELEMENTS}, float[2, 6, 5] u",
            f'j = Sub(i, two) y = ScatterElements<axis = -2, reduction = "{how}">(x, j, u)',
        )
        for how in ("none", "add", "max")
    ),
    ("int32[6] x, int32[9] i, int32[9] u", 'y = ScatterElements<reduction = "add">(x, i, u)'),
    ("float[2, 3] x, int64[2, 0] i, float[2, 0] u", "y = ScatterElements<axis = 1>(x, i, u)"),
]


@pytest.mark.parametrize(("given", "nodes"), CASES, ids=[nodes for _, nodes in CASES])
def test_it_agrees(given, nodes, request):
    model = model_of(f"g ({given}) => ({'y, z' if 'TopK' in nodes else 'y'}) {CONSTANTS} {{ {nodes} }}")
    inputs = inputs_of(model)
    assert_agree(interpreted(model, inputs)[1], wanted := expected(model, inputs))
    assert_agree(interpreted(model, inputs, dtype="float16")[1], wanted, 2e-3)
    if STRESS:
        assert_agree(Session(model, queue=request.getfixturevalue("rt").queue).run(inputs), wanted)


def test_scores_that_float16_would_tie_keep_their_order():
    model = model_of(f"g (float[40] x) => (y, z) {CONSTANTS} {{ s = Sigmoid(x) y, z = TopK(s, three) }}")
    inputs = {"x": np.linspace(7, 8, 40, dtype="float32")}
    assert interpreted(model, inputs, dtype="float16")[1]["z"].tolist() == [39, 38, 37]


def test_one_plan_serves_every_length_and_reports_a_bad_index(rt):
    model = model_of(
        """g (float[n, 4] x, int64[m, 1] i, float[m, 4] u) => (y, z) {
        sums = ScatterND<reduction = "add">(x, i, u) k = Shape<end = 1>(x) y, z = TopK<axis = 0>(sums, k) }"""
    )
    session = Session(model, queue=rt.queue, dims={"n": (4, 300), "m": (1, 50)})
    for n, m in ((4, 50), (300, 1), (37, 9)):
        inputs = inputs_of(model, n=n, m=m)
        assert_agree(session.run(inputs), expected(model, inputs))
    for index in (37, -38, 2**40):
        inputs["i"][5] = index
        with pytest.raises(InputError, match="node sums, an index is out of range"):
            session.run(inputs)


@pytest.mark.parametrize(("kind", "large", "half"), [("float", 127, -2.5), ("int8", 127, -3), ("int64", 2**63 - 1, -3)])
def test_a_scattered_mean_counts_the_old_element_and_rounds_integers_down(rt, kind, large, half):
    model = onnx.parser.parse_model(f"""<ir_version: 13, opset_import: ["" : 29]>
        g ({kind}[4] x, int64[3] i, {kind}[3] u) => ({kind}[4] y) {{ y = ScatterElements<reduction = "mean">(x, i, u) }}
        """)
    x, u = (np.array(values, kind.replace("float", "float32")) for values in ([large, -1, 3, 0], [large, -4, large]))
    y = Session(model, queue=rt.queue).run({"x": x, "i": np.array([0, 1, -4]), "u": u})["y"]
    assert y.tolist() == [large, half, 3, 0]
