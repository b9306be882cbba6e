"""A real bundle with a free length, for the tests that run one as an app does."""

import numpy as np
import onnx

from tests.graph.models import assert_agree, expected, inputs_of, invoke, model_of
from tuner import Table
from tuner.device.capabilities import Capabilities

LENGTHS = (1, 5, 9)
OUTPUT = "scores \N{DIRECT HIT}"
MODEL = model_of(
    """g (int64[length] rows, float[4, 12] table, float[12, 8] w) => (float[length, 8] y) {
        x = Gather(table, rows)
        product = MatMul(x, w)
        y = Softmax(product)
    }""",
    "table w",
)
MODEL.graph.output[0].name = MODEL.graph.node[-1].output[0] = OUTPUT


def write_app(directory):
    """The bundle's folder `app`, and an input `rowsN` for each length."""
    onnx.save(MODEL, model := directory / "m.onnx")
    Table(Capabilities("any"), {}).save(table := directory / "t.json")
    invoke("export", table, "--format", "bundle", "--for", model, "--dim", "length=1..9", "-o", directory / "app")
    for length in LENGTHS:
        inputs_of(MODEL, length=length)["rows"].tofile(directory / f"rows{length}")
    return directory / "app"


def check_scores(directory, length):
    """It removes the file, so that no later check finds it."""
    scores = np.fromfile(path := directory / f"scores{length}", "float32").reshape(length, 8)
    path.unlink()
    assert_agree({OUTPUT: scores}, expected(MODEL, inputs_of(MODEL, length=length)))
