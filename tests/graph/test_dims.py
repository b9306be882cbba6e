"""A session's plans for sizes that change."""

from concurrent.futures import ThreadPoolExecutor
from itertools import product
from unittest.mock import Mock

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest

from tests.graph.models import assert_agree, expected, inputs_of, model_of
from tests.graph.sized_models import DECODER, ENCODER, UNET
from tests.graph.test_loading import unbuilt
from tests.graph.test_plans import CPU, H100
from tuner import InputError, MatMul, Session, Table
from tuner.errors import CltuneWarning
from tuner.frontends.opening import open_model
from tuner.plan.dims import parse_dims
from tuner.runtime.models import model_plans as planning
from tuner.runtime.models.model_plans import model_plans
from tuner.table.entry import Entry
from tuner.table.models import ModelRecord, Tuning

LONGEST = 9
SUM = model_of("g (float[n] x, float[n] y) => (float[] z) { z = Add(x, y) }")


def plans_of(model, *dims, table=CPU):
    return model_plans(open_model(model), parse_dims(dims), unbuilt(Table(table.device)), progress=False)


@pytest.fixture(scope="module")
def encoder(rt):
    return Session(ENCODER, dims={"sequence": (1, LONGEST)}, queue=rt.queue)


@pytest.fixture
def schedules(monkeypatch):
    monkeypatch.setattr(planning, "schedule_model", counted := Mock(wraps=planning.schedule_model))
    return counted


def test_a_prepared_range_runs_every_size_with_no_new_plan_kernel_or_memory(encoder, schedules, monkeypatch):
    nbytes = encoder.nbytes
    monkeypatch.setattr(cl, "Kernel", None)
    for sequence in np.random.default_rng(0).permutation(LONGEST) + 1:
        inputs = inputs_of(ENCODER, sequence, sequence=sequence)
        assert_agree(encoder.run(inputs), expected(ENCODER, inputs))
    assert (schedules.call_count, encoder.nbytes) == (0, nbytes)


def test_threads_and_device_arrays_get_their_own_sizes_results(encoder):
    def run(inputs):
        return encoder.run({name: cla.to_device(encoder.queue, array) for name, array in inputs.items()})

    feeds = [inputs_of(ENCODER, seed, sequence=1 + seed * 5 % LONGEST) for seed in range(24)]
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(run, feeds))
    for inputs, outputs in zip(feeds, results, strict=True):
        assert_agree({name: output.get() for name, output in outputs.items()}, expected(ENCODER, inputs))
        assert all((y.nbytes, y.strides) == (y.get().nbytes, y.get().strides) for y in outputs.values())


def test_a_bad_index_spoils_only_its_own_run(encoder):
    bad, good = inputs_of(ENCODER, sequence=7), inputs_of(ENCODER, sequence=6)
    bad["tokens"][0, -1] = 99
    with pytest.raises(InputError, match="index is out of range"):
        encoder.run(bad)
    assert_agree(encoder.run(good), expected(ENCODER, good))


@pytest.mark.parametrize(
    ("lengths", "complaint"),
    [
        ((10, 10), "sequence is 10 in the input tokens, outside its range 1..9"),
        ((0, 0), "sequence is 0 in the input tokens, outside its range 1..9"),
        ((5, 7), "sequence is 5 in the input tokens but 7 in the input mask"),
    ],
)
def test_a_wrong_size_is_refused_by_its_name(encoder, lengths, complaint):
    with pytest.raises(InputError, match=complaint):
        encoder.run({"tokens": np.ones((1, lengths[0]), np.int64), "mask": np.ones((1, lengths[1]), np.float32)})


@pytest.mark.parametrize("dims", [{"m": 3}, {"n": (5, 2)}, {"n": (1, 2, 3)}, {"n": -1}, {"n": 2.5}, {"n": "1..4"}, [1]])
def test_malformed_dims_are_refused(dims):
    with pytest.raises(InputError, match=r"no symbolic size called m; it has n|n must be a size|a dict by name"):
        Session(SUM, dims=dims)


def test_sizes_of_one_name_may_differ_and_be_0_or_1(rt):
    session = Session(SUM, queue=rt.queue)
    for lengths in ((4, 4), (5, 5), (1, 5), (5, 1), (6, 1), (1, 1), (0, 0), (0, 1), (7, 7)):
        x, y = (np.arange(length, dtype=np.float32) + 1 for length in lengths)
        np.testing.assert_array_equal(session.run({"x": x, "y": y})["z"], x + y, strict=True)


def test_without_dims_a_growing_text_reuses_its_plans(rt, schedules):
    session = Session(DECODER, queue=rt.queue)
    for past in range(17, 60):
        inputs = inputs_of(DECODER, past, sequence=1, past=past)
        assert_agree(session.run(inputs), expected(DECODER, inputs))
    assert schedules.call_count == 2


@pytest.mark.parametrize("dims", [None, {"n": (1, 300)}])
def test_all_plans_together_take_little_more_memory_than_the_largest_size_alone(rt, dims):
    """With the softmax, no size does without a tensor between the products."""
    text = """g (float[n, 128] x, float[128, 256] u, float[256, 128] v) => (float[] y) {
        a = MatMul(x, u) p = Softmax(a) y = MatMul(p, v) }"""
    session, alone = (Session(model := model_of(text, "u v"), dims=own, queue=rt.queue) for own in (dims, None))
    for n in (1, 3, 290, 300, 1, 40):
        assert_agree(session.run(inputs := inputs_of(model, n=n)), expected(model, inputs))
    alone.run(inputs_of(model, n=300))
    assert session.nbytes <= 1.15 * alone.nbytes


def test_an_overflow_of_float16_is_found_at_the_size_at_which_it_happens(rt):
    text = "g (float[n, 8] x, float[8, 8] w) => (float[] y) { a = MatMul(x, w) y = MatMul(a, w) }"
    session = Session(model := model_of(text, "w"), dims={"n": (5, 9)}, dtype="float16", queue=rt.queue)
    inputs, other = inputs_of(model, n=7), inputs_of(model, n=5)
    inputs["x"][-1] = 6e4
    spoilt = session.run({"x": cla.to_device(rt.queue, inputs["x"])})
    assert_agree(session.run(other), expected(model, other), 1e-2)
    with pytest.raises(InputError, match="leaves the range of float16"):
        spoilt["y"].get()


@pytest.mark.parametrize("table", [CPU, H100], ids=["cpu", "h100"])
@pytest.mark.parametrize(
    ("model", "dims"),
    [
        (ENCODER, ["sequence=1..512"]),
        (DECODER, ["sequence=1..4", "past=0..60"]),
        (UNET, ["height=9..40", "width=9..40"]),
    ],
    ids=["encoder", "decoder", "unet"],
)
def test_a_few_plans_serve_all_sizes_with_the_fusions_of_one_size(model, dims, table):
    plans, ranges = plans_of(model, *dims, table=table), parse_dims(dims)
    sizes = product(*(range(values.low, values.high + 1) for values in ranges.values()))
    assert all(plans.plan_for(dict(zip(ranges, size, strict=True))) for size in sizes)
    assert len(plans.plans) <= 12
    largest = {name: values.high for name, values in ranges.items()}
    alone = plans_of(model, *(f"{name}={size}" for name, size in largest.items()), table=table)
    own, wanted = ([s.problem for s in x.plan_for(largest).at(largest).steps] for x in (plans, alone))
    assert [problem for problem in own if problem.op != "map"] == [problem for problem in wanted if problem.op != "map"]
    assert sum(plans.buffers.values()) <= 1.15 * sum(alone.buffers.values())


def test_a_causal_mask_and_a_scale_that_follow_from_the_sizes_leave_one_step_of_attention():
    text = """g (float[1, 2, n, 8] x) => (float[] y) {
        zero = Constant<value_int = 0>() one = Constant<value_int = 1>() two = Constant<value_int = 2>()
        last = Constant<value_ints = [1]>() lowest = Constant<value_float = -1e30>()
        shape = Shape(x) n = Gather(shape, two) columns = Range(zero, n, one) rows = Unsqueeze(columns, last)
        count = Cast<to = 1>(n) root = Sqrt(count) keys = Transpose<perm = [0, 1, 3, 2]>(x) raw = MatMul(x, keys)
        scores = Div(raw, root) seen = LessOrEqual(columns, rows) masked = Where(seen, scores, lowest)
        weights = Softmax(masked) y = MatMul(weights, x)
    }"""
    *scaling, last = plans_of(model_of(text), "n=70..90").plans[0].steps
    assert (last.problem.op, last.problem.causal, len(scaling)) == ("attention", True, 1)


def test_sizes_at_which_a_model_cannot_run_are_left_out_of_its_range():
    text = """g (float[1, 1, h, 4] x) => (float[] y) {
        half = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x) twice = Constant<value_floats = [1., 1., 2., 2.]>()
        whole = Resize(half, , twice) y = Concat<axis = 1>(x, whole)
    }"""
    plans = plans_of(model_of(text), "h=1..300")
    assert [h for h in range(1, 301) if plans.plan_for({"h": h})] == list(range(2, 301, 2))
    with pytest.raises(InputError, match=r"where h is 7, .*cannot be joined"):
        plans_of(model_of(text), "h=7")


def test_a_node_that_needs_plain_numbers_gets_a_plan_for_each_size(rt):
    text = """g (float[n] x) => (float[] y) {
        shape = Shape(x) n = Squeeze(shape) window = HannWindow(n) y = Mul(x, window)
    }"""
    model = model_of(text)
    assert len(plans_of(model, "n=3..6").plans) == 4
    with pytest.raises(InputError, match="a plan for each size of n"):
        plans_of(model, "n=1..100000")
    with pytest.warns(CltuneWarning, match="prepared at its first run"):
        session = Session(model, dims={"n": (1, 100000)}, queue=rt.queue)
    for inputs in (inputs_of(model, n=n) for n in (32, 48)):
        assert_agree(session.run(inputs), expected(model, inputs))


def test_without_dims_each_size_that_was_tuned_alone_runs_its_own_entry(rt):
    model = open_model(model_of("g (float[n, 16] x, float[16, 16] w) => (float[] y) { y = MatMul(x, w) }", "w"))
    record = ModelRecord(model.digest, tunings=(Tuning(parse_dims(["n=1..64", "n=21,27"])),))
    table = Table(rt.device, models={record.digest: record})
    for rows, tile in ((21, 1), (27, 3), (32, 2)):
        problem = MatMul(rows, 16, 16, const_rhs=True)
        table.put(Entry(problem, problem.families()["direct"].config(m0=tile), 1.0))
    session = Session(model, table, queue=rt.queue)
    plans = [session.plan({"x": np.ones((rows, 16), np.float32)}) for rows in (32, 20, 21, 27)]
    assert [plan.steps[0].choice.config.m0 for plan in plans] == [2, 2, 1, 3]


def test_a_new_size_waits_for_no_earlier_run(encoder):
    """Not even where those were replayed, whose recordings must outlast them."""
    feeds = [inputs_of(ENCODER, sequence=sequence) for sequence in (8, 8, 8, 8, 7)]
    arrays = [{name: cla.to_device(encoder.queue, array) for name, array in inputs.items()} for inputs in feeds]
    cl.enqueue_barrier(encoder.queue, [gate := cl.UserEvent(encoder.queue.context)])
    with ThreadPoolExecutor(1) as thread:
        try:
            results = thread.submit(lambda: [encoder.run(inputs) for inputs in arrays]).result(timeout=60)
        finally:
            gate.set_status(cl.command_execution_status.COMPLETE)
    for inputs, outputs in zip(feeds, results, strict=True):
        assert_agree({name: output.get() for name, output in outputs.items()}, expected(ENCODER, inputs))
