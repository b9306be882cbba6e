"""Bundles, run by the C runtime under sanitizers."""

import os
import random
import subprocess

import numpy as np
import pytest

from tests.graph.models import assert_agree, expected, inputs_of, invoke, model_of
from tests.native.bundles import exported, first_plan
from tests.native.tools import SANITIZED, STRESS, STRICT, SYSTEM_POCL, compile_c, fake_opencl, require, system_driver
from tuner import MatMul, Table
from tuner.device.capabilities import Capabilities
from tuner.ops.core.family import complete
from tuner.table.entry import Entry

# The product's weights are prepared as an image. One input is unused, and another is part of the plan.
MODEL = """g (float[batch, 12] x, bool[2] unused, int64[2] shape, float[12, 8] w, float[8] b)
    => (float[] y, float[] z) {
    product = MatMul(x, w)
    y = Add(product, b)
    turned = Reshape(y, shape)
    z = Softmax(turned)
}"""
FAKE_DRIVER = {"FAKE_PHONE": "1"}
"""Its environment. It takes a moment to start, and it does not leak, so a leak is the runtime's."""


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    require("cc", SYSTEM_POCL)
    app, problem = tmp_path_factory.mktemp("app"), MatMul(5, 8, 12, const_rhs=True)
    config = complete({"family": "direct", "n0": 4, "export_rhs_to_cl_image": True}, problem)
    device = Capabilities("any", image_width=4096, image_height=4096)
    Table(device, {problem: Entry(problem, config, 1)}).save(app / "t.json")
    model = model_of(MODEL, "w b")
    inputs = inputs_of(model, batch=5) | {"shape": np.array([4, 10])}
    for name, array in inputs.items():
        array.tofile(app / name)
    np.save(app / "shape.npy", inputs["shape"])
    plan = first_plan(
        exported(model, app, app / "t.json", "--dim", "batch=5", "--sample", f"shape={app / 'shape.npy'}")
    )
    assert plan.preparation
    compile_c(app / "run", *STRICT, *SANITIZED, *app.glob("*.c"))
    FAKE_DRIVER.update({launch.kernel: str(len(launch.args)) for launch in plan.launches})
    FAKE_DRIVER["CLTUNE_OPENCL_LIBRARY"] = str(fake_opencl(app))
    return app, expected(model, inputs)


def export(app, *options, to=None, status=0):
    arguments = (app / "t.json", "--format", "bundle", "--for", app / "m.onnx", "-o", to or app)
    return invoke("export", *arguments, *options, status=status)


def run(app, *files, model="model.cltune", fake=True):
    env = FAKE_DRIVER if fake else system_driver()
    command = [app / "run", model, *(files or ("x", "unused", "shape", "y", "z"))]
    done = subprocess.run(command, cwd=app, env=os.environ | env, capture_output=True, text=True, errors="replace")
    assert "Sanitizer" not in done.stderr, done.stderr
    assert "runtime error" not in done.stderr, done.stderr
    return done.returncode, done.stderr


def test_it_agrees_with_onnx_runtime(app):
    app, wanted = app
    assert run(app, fake=False) == (0, "")
    assert_agree({name: np.fromfile(app / name, "float32").reshape(wanted[name].shape) for name in wanted}, wanted)


@pytest.mark.parametrize(
    ("files", "status", "message"),
    [
        ("x", 2, "input x: float32 [5, 12], 240 bytes"),
        ("shape unused shape y z", 1, "shape is too short"),
        ("x x shape y z", 1, "x is too long"),
        ("absent unused shape y z", 1, "cannot read absent"),
        ("x unused other y z", 1, "exported for other values of shape"),
        ("x unused shape absent/y z", 1, "cannot write absent/y"),
    ],
)
def test_wrong_files_are_refused_with_the_cause(app, files, status, message):
    np.array([10, 4]).tofile(app[0] / "other")
    returned, said = run(app[0], *files.split())
    assert (returned, message in said) == (status, True), said


def changed(data, place, mask):
    return data[:place] + bytes([data[place] ^ mask]) + data[place + 1 :]


def test_a_damaged_file_is_an_error(app):
    app, rng = app[0], random.Random(0)
    whole = (app / "model.cltune").read_bytes()
    places = (0, 8, 16, 19, 24, 32, len(whole) - 1, *rng.sample(range(len(whole)), 1000 if STRESS else 3))
    assert run(app) == (0, "")
    for data in (whole + b"\0", *(whole[:place] for place in places), *(changed(whole, place, 4) for place in places)):
        (app / "damaged").write_bytes(data)
        status, said = run(app, model="damaged")
        assert (status, any(word in said for word in ("damaged", "not a model", "version"))) == (1, True), said


def test_an_export_keeps_a_changed_main_and_names_what_it_lacks(app, tmp_path):
    app = app[0]
    (tmp_path / "main.c").write_text("mine")
    assert "Give --dim batch=N" in export(app, to=tmp_path, status=2).stderr
    assert "Give --sample shape=" in export(app, "--dim", "batch=5", to=tmp_path, status=2).stderr
    export(app, "--dim", "batch=5", "--sample", f"shape={app / 'shape.npy'}", to=tmp_path)
    assert (tmp_path / "main.c").read_text() == "mine"
    assert (tmp_path / "model.cltune").read_bytes() == (app / "model.cltune").read_bytes()
    assert "add_executable(run main.c)" in (tmp_path / "CMakeLists.txt").read_text()
