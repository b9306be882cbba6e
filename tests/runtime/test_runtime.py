"""The runtime's contract: kinds of arrays, broadcasting, constants, threads and the stateless operators."""

import gc
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pytest

from tests.random_calls import generator
from tuner import MatMul, Quantized, Runtime, TensorInfo
from tuner.device.executor import Executable
from tuner.runtime import MatMulOperator

ONE_KERNEL = {"family": "direct"}


def integers(*shape):
    """Their products are exact, so results compare equal."""
    return generator(shape).integers(-4, 5, shape).astype(np.float32)


@pytest.mark.parametrize(
    ("lhs", "rhs"),
    [
        ((5,), (5,)),
        ((5,), (2, 5, 3)),
        ((2, 3, 5), (5,)),
        ((2, 1, 3, 5), (4, 5, 3)),
        ((3, 5), (2, 2, 5, 3)),
        ((2, 1, 2, 3, 5), (5, 3)),
        ((0, 5), (5, 3)),
        ((0, 3, 5), (5, 3)),
        ((3, 0), (0, 3)),
    ],
)
def test_shapes_behave_as_in_numpy(rt, lhs, rhs):
    a, b = integers(*lhs), integers(*rhs)
    result = rt.matmul(a, b)
    assert isinstance(result, np.ndarray)
    np.testing.assert_array_equal(result, a @ b, strict=True)


def test_an_empty_reduction_still_gets_its_bias(rt):
    bias = integers(3)
    np.testing.assert_array_equal(rt.matmul(integers(2, 0), integers(0, 3), bias=bias), [bias, bias])
    assert rt.conv2d(integers(0, 5, 5, 3), integers(2, 3, 3, 3)).shape == (0, 3, 3, 2)


def test_host_arrays_of_any_order_and_a_host_out(rt):
    a, b, out = np.asfortranarray(integers(3, 5)), integers(5, 6).astype(">f4")[::-1, ::2], np.zeros((3, 6), np.float32)
    assert rt.matmul(a, b, out=out[:, ::2]).base is out
    np.testing.assert_array_equal(out[:, ::2], a @ b)
    assert not out[:, 1::2].any()


def test_device_arrays_give_one_back_without_waiting(rt):
    a = cl_array.to_device(rt.queue, integers(3, 3))
    rt.matmul(a, a).get()
    gate = cl.UserEvent(rt.queue.context)
    a.add_event(gate)
    try:
        result = a
        for _ in range(20):
            result = rt.matmul(a, a, out=None if result is a else result)
        assert result.events[-1].command_execution_status != cl.command_execution_status.COMPLETE
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    np.testing.assert_array_equal(result.get(), integers(3, 3) @ integers(3, 3))


def test_it_runs_in_the_callers_context_on_an_out_of_order_queue(rt):
    context = cl.Context([rt.queue.device])
    queue = cl.CommandQueue(context, properties=cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE)
    own, a = Runtime(queue=queue), cl_array.to_device(queue, integers(8, 512))
    result = own.matmul(a, a, adj_rhs=True, config={"family": "gemv", "split_k": 2})
    assert own.queue is queue
    np.testing.assert_array_equal(result.get(), a.get() @ a.get().T)
    with pytest.raises(ValueError, match="another context"):
        rt.matmul(a, a, adj_rhs=True)


def test_a_constant_is_a_copy_and_is_packed_once(rt, cpu_only, monkeypatch):
    packings, prepare = [], Executable.prepare
    monkeypatch.setattr(Executable, "prepare", lambda *args: packings.append(1) or prepare(*args))
    b = integers(40, 24)
    weights, wanted = rt.constant(b), b.copy()
    b[:] = 0
    for rows in (7, 7, 30):
        np.testing.assert_array_equal(
            rt.matmul(integers(rows, 40), weights, config={"family": "packed"}), integers(rows, 40) @ wanted
        )
    assert len(packings) == 1


def test_threads_share_a_runtime_and_its_scratch(rt):
    def is_right(rows):
        a, b = integers(rows, 512), integers(512, 8)
        return (rt.matmul(a, b, config={"family": "gemv", "split_k": 2}) == a @ b).all()

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(is_right, [1, 2, 3, 4, 5] * 20))


def test_a_split_reduction_gives_the_same_bits_every_time(rt):
    a = generator("bits").standard_normal((8, 4096), np.float32)
    assert (
        len({rt.matmul(a, a, adj_rhs=True, config={"family": "gemv", "split_k": 8}).tobytes() for _ in range(9)}) == 1
    )


def test_a_configured_operator_serves_any_tensors_of_its_shapes(rt):
    operator = MatMulOperator(adj_rhs=True, activation="relu")
    assert operator.validate(TensorInfo((3, 5)), TensorInfo((4, 5))).shape == (3, 4)
    configured = operator.configure(rt, TensorInfo((3, 5)), TensorInfo((4, 5)))
    for factor in (1, -2):
        a, b = factor * integers(3, 5), integers(4, 5)
        np.testing.assert_array_equal(configured.run(a, b), np.maximum(a @ b.T, 0))
    with pytest.raises(ValueError, match="configured for lhs"):
        configured.run(integers(2, 5), b)


def test_slices_of_one_array_may_be_input_and_output_if_they_are_apart(rt):
    host = integers(4, 8)
    both = cl_array.to_device(rt.queue, host)
    rt.matmul(both[:, :4], both[:, :4], out=both[:, 4:], config=ONE_KERNEL)
    np.testing.assert_array_equal(both.get()[:, 4:], host[:, :4] @ host[:, :4])
    with pytest.raises(ValueError, match="overlaps lhs"):
        rt.matmul(both[:, :4], both[:, :4], out=both[:, 2:6])
    with pytest.raises(ValueError, match="overlaps x"):
        rt.floor(both[:3], out=both[1:])


def test_a_quantized_result_carries_its_scale(rt):
    q = Quantized(np.full((2, 4), 130, np.uint8), 0.5, 128)
    result = rt.matmul(q, rt.constant(q), adj_rhs=True, out_scale=0.25, out_zero_point=3)
    assert (result.scale, result.zero_point, result.data.tolist()) == (0.25, 3, [[19, 19], [19, 19]])


def test_the_miss_log_counts_what_had_no_entry(tmp_path):
    rt = Runtime(record=tmp_path / "misses.jsonl")
    for _ in range(100):
        rt.matmul(integers(3, 5), integers(5, 3))
    del rt
    gc.collect()
    lines = [json.loads(line) for line in (tmp_path / "misses.jsonl").read_text().splitlines()]
    assert all(line["problem"] == MatMul(3, 3, 5).to_json() for line in lines)
    assert sum(line["count"] for line in lines) == 100
    assert len(lines) == 8  # at each power of two, and at the end
