import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pyopencl as cl
import pyopencl.array as cla
import pytest

from tests.graph.interpreter import interpreted
from tests.graph.models import assert_agree, expected, inputs_of, model_of
from tests.native.tools import STRESS
from tuner import InputError, Session
from tuner.workloads import read_workloads


@pytest.fixture(scope="module")
def session(network, rt):
    return Session(network, queue=rt.queue)


@pytest.mark.parametrize("batch", [1, 3, 0])
def test_symbolic_sizes_follow_the_inputs(session, network, batch):
    inputs = inputs_of(network, batch=batch)
    results = session.run(inputs)
    assert list(results) == ["scores", "features"]
    if batch:
        assert_agree(results, expected(network, inputs))
    assert results["scores"].shape == (batch, 5)


def test_batch_norm_residual_and_activation_cost_no_step(session, network):
    steps = session.plan(inputs_of(network, batch=1)).steps
    assert [step.problem.op for step in steps] == ["map", "conv2d", "conv2d", "reduce", "matmul"]


def test_the_problems_that_are_tuned_are_those_that_run(session, network, tmp_path):
    onnx.save(network, tmp_path / "m.onnx")
    steps = session.plan(inputs_of(network, batch=3)).steps
    assert list(read_workloads([tmp_path / "m.onnx"], dims={"batch": 3}).counts) == [step.problem for step in steps]


def test_device_arrays_give_device_arrays_that_later_runs_leave_alone(session, network):
    feeds = [inputs_of(network, seed, batch=1) for seed in range(3)]
    results = [session.run({"image": cla.to_device(session.queue, feed["image"])}) for feed in feeds]
    for inputs, result in zip(feeds, results, strict=True):
        assert_agree({name: output.get() for name, output in result.items()}, expected(network, inputs))


@pytest.mark.parametrize("has_view", [False, True])
def test_another_queue_overwrites_an_input_only_after_it_was_read(session, network, has_view):
    inputs, other = inputs_of(network, batch=1), cl.CommandQueue(session.queue.context)
    session.run(inputs)
    image, gate = cla.to_device(session.queue, inputs["image"]), cl.UserEvent(other.context)
    written = image[:] if has_view else image
    cl.enqueue_barrier(session.queue, [gate])
    try:
        results = session.run({"image": image})
        cl.enqueue_fill_buffer(other, image.data, np.float32(0), 0, image.nbytes, written.events)
        other.flush()
        time.sleep(0.05)  # a fill that does not wait gets ahead
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    assert_agree({name: result.get() for name, result in results.items()}, expected(network, inputs))


def test_threads_share_a_session(session, network):
    feeds = [inputs_of(network, seed, batch=1 + 2 * (seed % 2)) for seed in range(12)]
    with ThreadPoolExecutor(4) as threads:
        for inputs, results in zip(feeds, threads.map(session.run, feeds), strict=True):
            assert_agree(results, expected(network, inputs))


def test_float16_inside_keeps_the_types_of_inputs_and_outputs(network, rt):
    inputs = inputs_of(network, batch=1)
    schedule, results = interpreted(network, inputs, dtype="float16")
    assert_agree(results, wanted := expected(network, inputs), 5e-3)
    assert {step.call.problem.dtype for step in schedule.steps if step.call.problem.op == "conv2d"} == {"float16"}
    if STRESS:
        assert_agree(Session(network, dtype="float16", queue=rt.queue).run(inputs), wanted, 5e-3)


def test_without_onnx_the_runtime_imports_and_a_session_says_what_to_install():
    code = "import sys; sys.modules['onnx'] = None; from tuner import Runtime, Session; Session('m.onnx')"
    said = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False).stderr
    assert "needs the onnx package: pip install 'cltune[onnx]'" in said


def test_external_weights_are_read_beside_the_model(network, rt, tmp_path):
    copy, inputs = onnx.load_from_string(network.SerializeToString()), inputs_of(network, batch=1)
    onnx.save(copy, tmp_path / "m.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)
    assert_agree(Session(tmp_path / "m.onnx", queue=rt.queue).run(inputs), expected(network, inputs))
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(InputError, match="cannot read the weights"):
        Session(tmp_path / "m.onnx", queue=rt.queue).run(inputs)


def test_every_unsupported_operator_is_named_when_the_model_is_opened():
    text = "g (float[n, 4] x) => (int64[] y) { a = Det(x) b = CumProd(a, a) y = Det(b) }"
    with pytest.raises(InputError, match=r"Det \(a, y\), CumProd \(b\)"):
        Session(model_of(text))


@pytest.mark.parametrize(
    ("inputs", "complaint"),
    [
        ({}, "image is missing"),
        ({"picture": np.ones((1, 3, 8, 8))}, "no input picture; it has image"),
        ({"image": np.ones((1, 3, 8, 9))}, r"must have the shape \['batch', 3, 8, 8\]"),
        ({"image": np.ones((1, 3, 8, 8), complex)}, "must be float32"),
        ({"image": np.ma.masked_all((1, 3, 8, 8))}, "masked"),
        (np.ones((1, 3, 8, 8)), "a dict by name"),
    ],
)
def test_wrong_inputs_are_refused_with_the_cause(session, inputs, complaint):
    with pytest.raises(InputError, match=complaint):
        session.run(inputs)
