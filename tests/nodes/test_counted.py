"""The operators whose results have a size that depends on data: each result's first places are ONNX Runtime's."""

from dataclasses import replace

import numpy as np
import pytest

from tests.graph.interpreter import interpreted
from tests.graph.models import expected, inputs_of, model_of
from tests.native.tools import STRESS
from tuner import Session
from tuner.frontends.onnx import readers as readers  # which fills READERS
from tuner.frontends.onnx.reading import READERS
from tuner.graph.tensor import Padded

CONSTANTS = """<int64[1] few = {5}, int64[1] all = {9223372036854775807}, float[1] half = {0.5}, float[1] low = {0.1},
    float[1] never = {9}>"""
BOXES = "float[2, 40, 4] b, float[2, 3, 40] s"
CASES = [
    *((f"{kind} x", "y", "NonZero(x)") for kind in ("int64[3, 1, 5]", "bool[9]", "float", "float[2, 0]")),
    ("float[3, 4] x, bool[3] m", "y", "Compress<axis = -1>(x, m)"),
    ("float[3, 4] x, bool[9] m", "y", "Compress(x, m)"),
    *(
        (f"int64[{shape}] x", "y, first, inverse, counts", f"Unique<sorted = {ascending}{axis}>(x)")
        for shape, axis in (("3, 7", ""), ("2, 30", ", axis = 1"), ("1", ""))
        for ascending in (0, 1)
    ),
    (BOXES, "y", "NonMaxSuppression(b, s, few, low)"),
    (BOXES, "y", "NonMaxSuppression(b, s, all, low, half)"),
    (BOXES, "y", "NonMaxSuppression(b, s, all)"),
    (BOXES, "y", "NonMaxSuppression(b, s, few, half, never)"),
    (BOXES, "y", "NonMaxSuppression(b, s)"),
    (BOXES, "y", "NonMaxSuppression<center_point_box = 1>(b, s, all, low)"),
]


@pytest.mark.parametrize(("given", "outputs", "node"), CASES, ids=[f"{node} of {given}" for given, _, node in CASES])
def test_it_agrees(given, outputs, node, monkeypatch, request):
    reader, axes = READERS[op := node.replace("<", "(").partition("(")[0]], {}

    def with_count(node, graph):
        results = reader.read(node, graph)
        results = [results] if isinstance(results, Padded) else results
        axes.update({place: x.axis for place, x in enumerate(results) if isinstance(x, Padded)})
        return [*(x.tensor if isinstance(x, Padded) else x for x in results), results[0].count]

    monkeypatch.setitem(READERS, op, replace(reader, read=with_count, counted=False))
    plain, padded = (
        model_of(f"g ({given}) => ({names}) {CONSTANTS} {{ {names} = {node} }}")
        for names in (outputs, f"{outputs}, count")
    )
    inputs = {name: abs(x) if "center" in node else x for name, x in inputs_of(plain).items()}
    runs = [interpreted(padded, inputs)[1]]
    runs += [Session(padded, queue=request.getfixturevalue("rt").queue).run(inputs)] if STRESS else []
    for results in runs:
        for place, (name, wanted) in enumerate(expected(plain, inputs).items()):
            found = results[name].take(range(results["count"]), axes[place]) if place in axes else results[name]
            np.testing.assert_array_equal(found, wanted, name, strict=True)
