import numpy as np
import pyopencl.array as cla
import pytest

from tests.graph.models import assert_agree, expected, inputs_of, model_of
from tests.stages.models import BRANCH, CHECKED, HOSTED, SELECTION, SPEECH, TWICE, WINDOW, floats, rows, speech, unknown
from tuner import InputError, Session


def agree(session, model, *all_inputs):
    for inputs in all_inputs:
        assert_agree(session.run(inputs), expected(model, inputs))


def programs(plan):
    return {launch.program for launch in plan.plan.launches}


def test_a_computed_size_is_a_dimension_of_the_next_stage():
    session = Session(SPEECH)
    agree(session, SPEECH, speech(1.5, 2, 3), speech(4, 0.5, 1, 2), speech(0, 0, 0))
    held = session.nbytes
    assert programs(session.plan(speech(1, 2, 2, 1))) == programs(session.plan(speech(2, 2, 3)))
    assert session.nbytes == held  # so no plan was made


def test_stages_keep_the_weights_that_they_share_once():
    agree(session := Session(TWICE), TWICE, inputs_of(TWICE), {"x": np.zeros((2, 256), np.float32)})
    assert 256 * 256 * 4 <= session.nbytes < 1.5 * 256 * 256 * 4


def test_dims_prepare_every_stage_and_refuse_a_size_past_them():
    session = Session(SPEECH, dims={"n": (2, 4), "frames:value": (2, 16)})
    held = session.nbytes
    agree(session, SPEECH, speech(1, 1), speech(4, 4, 4, 4))
    assert session.nbytes == held
    with pytest.raises(InputError, match=r"frames:value is 17, outside its range 2\.\.16"):
        session.run(speech(9, 8))
    with pytest.raises(InputError, match=r"n is 5, outside its range 2\.\.4"):
        session.run(speech(1, 1, 1, 1, 1))
    with pytest.raises(InputError, match="no symbolic size called spread:value"):
        Session(SPEECH, dims={"spread:value": 3})


def test_counts_of_several_none_and_one_element():
    values = (floats(3, -1, 0.5, 2), floats(-1, -2, -3), floats(-1, 4, -3), floats())
    agree(Session(SELECTION), SELECTION, *({"x": x} for x in values))


def test_a_branch_on_a_computed_condition_with_a_count_inside():
    values = (floats(3, -1, 2, 0, 1, -2), floats(-3, -1, 2, 0, 1, -2), floats(9, -1, -1, -1, -1, -1))
    agree(Session(BRANCH), BRANCH, *({"x": x} for x in values))


def test_a_slice_from_a_computed_place():
    agree(Session(WINDOW), WINDOW, *({"x": rows(8), "scores": np.eye(8, dtype=np.float32)[at]} for at in (3, 7)))


def test_a_computed_number_that_is_no_size_is_a_constant_of_its_plan():
    model = model_of(
        """g (float[3] ends) => (float[] y) {
        low = ReduceMin<keepdims = 0>(ends)
        high = ReduceMax<keepdims = 0>(ends)
        step = Constant<value_float = 1.0>()
        y = Range(low, high, step)
    }"""
    )
    agree(Session(model), model, *({"ends": floats(0, low, 4.5)} for low in (-1, -2.25, -1)))


def test_device_arrays_and_their_views_give_device_arrays():
    session, inputs = Session(SPEECH), speech(1.5, 2, 3)
    wide = cla.to_device(session.queue, np.repeat(inputs["durations"], 2))
    results = session.run({"x": cla.to_device(session.queue, inputs["x"]), "durations": wide[::2]})
    assert_agree({name: array.get() for name, array in results.items()}, expected(SPEECH, inputs))


def test_a_bad_index_of_an_early_stage_is_reported_and_the_next_run_is_sound():
    session, good = Session(CHECKED), {"x": floats(1, 2, 5, 3), "indices": np.array([0, 3])}
    with pytest.raises(InputError, match="an index is out of range for an axis of size 4"):
        session.run(good | {"indices": np.array([0, 4])})
    agree(session, CHECKED, good)


def test_an_overflow_of_float16_is_not_handed_to_the_next_stage():
    with pytest.raises(InputError, match="the step h leaves the range of float16"):
        Session(TWICE, dtype="float16").run({"x": np.full((2, 256), 3e4, np.float32)})


def test_an_unknown_operator_gives_its_domain_and_both_ways_on():
    with pytest.raises(InputError, match=r"domain ai\.onnx: Det \(determinant\).*host_nodes=True.*outputs="):
        Session(HOSTED)


def test_the_host_computes_an_unknown_operator_between_two_stages():
    agree(Session(HOSTED, host_nodes=True), HOSTED, *(inputs_of(HOSTED, n=n) for n in (3, 5, 4)))


def test_the_host_takes_nodes_that_are_refused_only_when_they_are_read():
    model = unknown(
        """g (float[3, 4] x) => (float[] y, int64[] places) {
        wide = Cast<to = 11>(x)
        squares = Mul(wide, wide)
        narrow = Cast<to = 1>(squares)
        parts = SplitToSequence(narrow)
        last = Constant<value_int = -1>()
        row = SequenceAt(parts, last)
        y = Neg(row)
        axes = Constant<value_ints = [0]>()
        image = Unsqueeze(x, axes)
        pooled, places = MaxPool<kernel_shape = [2]>(image)
    }"""
    )
    agree(Session(model, host_nodes=True), model, inputs_of(model), inputs_of(model, 1))


def test_a_node_that_the_host_cannot_compute_either_is_named():
    model = model_of("g (float[2] x) => (float[] y) { [strange] y = com.microsoft.Nothing(x) }")
    with pytest.raises(InputError, match=r"ONNX Runtime cannot compute Nothing \(strange\)"):
        Session(model, host_nodes=True).run(inputs_of(model))
