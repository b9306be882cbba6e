"""`outputs=` and `--output` run the part of a model that some tensors need."""

import json

import numpy as np
import onnx
import pytest

from tests.graph.models import invoke, model_of
from tuner import InputError, Session

MODEL = """g (float[batch, 12] x, float[12, 8] w, float[other] threshold) => (float[] y) {
    product = MatMul(x, w)
    scores = Relu(product)
    y = com.example.Suppress(scores, threshold)
}"""


@pytest.fixture
def model():
    model = model_of(MODEL, "w")
    model.opset_import.add(domain="com.example", version=1)
    return model


def test_a_cut_runs_without_the_nodes_and_inputs_behind_it(model, rt):
    before, x = model.SerializeToString(), np.random.default_rng(0).standard_normal((3, 12), "float32")
    session = Session(model, outputs=["scores", "product"], queue=rt.queue)
    assert (list(session.inputs), session.outputs) == (["x"], ("scores", "product"))
    product = x @ onnx.numpy_helper.to_array(model.graph.initializer[0])
    for inputs in ({"x": x}, {"x": x, "threshold": np.ones(2, "float32")}):
        results = session.run(inputs)
        np.testing.assert_allclose(results["product"], product, atol=1e-4)
        np.testing.assert_allclose(results["scores"], np.maximum(product, 0), atol=1e-4)
    assert model.SerializeToString() == before


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        (None, r"in the domain com.example: Suppress \(y\).*outputs= or --output"),
        (["y"], "Suppress"),
        (["score"], "no tensor score; similar names are scores"),
        ("scores", "outputs must be a list"),
        ([], "outputs must be a list"),
        ([3], "outputs must be a list"),
    ],
)
def test_a_refusal_names_its_cause(model, rt, outputs, message):
    with pytest.raises(InputError, match=message):
        Session(model, outputs=outputs, queue=rt.queue)


def test_the_commands_tune_check_and_export_a_cut(model, tmp_path):
    onnx.save(model, path := tmp_path / "m.onnx")
    cut, table = ("--output", "scores"), tmp_path / "t.json"
    tuned = invoke("run", path, *cut, "--dim", "batch=3", "--table", table, "--trials", 1, "--workers", 1)
    assert all("--output scores" in line for line in tuned.output.splitlines()[-2:])
    checked = invoke("bench", path, *cut, "--table", table)
    assert "agrees with ONNX Runtime" in checked.output
    invoke("export", table, "--format", "bundle", "--for", path, *cut, "--no-binaries", "-o", tmp_path / "app")
    assert b"scores" in (tmp_path / "app/model.cltune").read_bytes()
    invoke("export", table, "--format", "csv", "--output", tmp_path / "t.csv")
    assert "matmul" in (tmp_path / "t.csv").read_text()
    listed = invoke("build", path, *cut, "--dim", "batch=3", "--list", "--json", "-o", tmp_path / "built")
    assert not json.loads(listed.stdout)["left_out"]


def test_only_a_model_can_be_cut():
    assert "only an ONNX model" in invoke("run", "resnet50", "--output", "x", "--list", status=2).output
