"""A small MobileNet, and the check that each layer reads the one before through an image of the very same buffer."""

import subprocess

import numpy as np
import onnx

from tests.graph.models import assert_agree, expected, inputs_of, invoke, model_of
from tests.native.tools import NATIVE, compile_c, written_runtime
from tuner import Session
from tuner.plan.joining import memory_of
from tuner.plan.plan import Transfer

MODEL = model_of(
    """g (float[1, 3, 97, 95] x, float[24, 3, 3, 3] stem, float[72, 24, 1, 1] widen, float[72, 1, 3, 3] spread,
          float[24, 72, 1, 1] narrow, float[24, 1, 3, 3] halve, float[96, 24, 3, 3] mix, float[10, 96] classes)
        => (float[] y) {
        first = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(x, stem)
        wide = Conv(first, widen)
        positive = Relu(wide)
        depthwise = Conv<group = 72, pads = [1, 1, 1, 1]>(positive, spread)
        thin = Conv(depthwise, narrow)
        added = Add(thin, first)
        small = Conv<group = 24, strides = [2, 2], pads = [1, 1, 1, 1]>(added, halve)
        mixed = Conv<strides = [2, 1], pads = [1, 1, 1, 1]>(small, mix)
        pooled = GlobalAveragePool(mixed)
        flat = Flatten(pooled)
        y = Gemm<transB = 1>(flat, classes)
    }""",
    "stem widen spread narrow halve mix classes",
)


def built_runner(directory):
    return compile_c(directory / "run", written_runtime(directory), NATIVE / "main.c")


def check_activations_in_images(table, directory, runner):
    session, inputs = Session(MODEL, table), inputs_of(MODEL)
    assert_agree(session.run(inputs), wanted := expected(MODEL, inputs))
    whole = session.plan(inputs)
    assert not any(isinstance(step, Transfer) for step in whole.plan.steps)
    _, *products = (step for step in whole.steps if step.problem.op in ("conv2d", "matmul"))
    assert len(products) == 6
    for step in products:
        [image], before = [image for image in step.plan.images if not image.constant], whole.steps[step.sources[-1]]
        assert (image.buffer, bool(image.alias_pitch)) == (before.check.result.buffer, True)
        assert image.name in memory_of(step.plan.steps[:1])

    onnx.save(MODEL, directory / "m.onnx")
    table.save(directory / "t.json")
    invoke("export", directory / "t.json", "--format", "bundle", "--for", directory / "m.onnx", "-o", directory / "app")
    inputs["x"].tofile(directory / "x")
    subprocess.run([runner, "app/model.cltune", "x", "y"], cwd=directory, check=True)
    assert_agree({"y": np.fromfile(directory / "y", "float32").reshape(1, 10)}, wanted)
