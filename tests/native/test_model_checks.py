"""What the C runtime refuses in a model's run: bad indices, other values of a fixed input, and overflows of float16."""

import numpy as np
import pytest

from tests.graph.models import expected, model_of
from tests.graph.overflows import BOUNDED, HIDDEN, PLAIN, filled, overflowing
from tests.native.bundles import OK
from tuner import Session

NAMED = "7 the step big leaves the range of float16"


def test_a_bad_index_is_an_error_of_its_own_run(app):
    model = model_of("g (int32[2] i, float[4, 8] table) => (float[] picked) { picked = Gather(table, i) }", "table")
    good, error = np.array([3, -4], "int32"), "7 in the node picked, an index is out of range"
    app.export(model, good=good, bad=np.array([0, 4], "int32"))
    app.check(
        ("write:0:bad run read:0:y", error),
        ("read:0:y", error),
        ("run finish", error),
        ("finish", OK),
        ("own:0:bad run check", error),
        ("run poke:0:good run finish read:0:y", OK),
    )
    np.testing.assert_array_equal(app.floats("y"), expected(model, {"i": good})["picked"].ravel())
    done = app.start("run", "bad unwritten")
    assert (done.returncode, error[2:] in done.stderr, (app.directory / "unwritten").exists()) == (1, True, False)


def test_a_fixed_input_takes_no_other_values_by_any_way(app, tmp_path):
    text = (
        "g (float[4] x, int64[1] at) => (float[] y) <int64[1] two = {2}> { end = Add(at, two) y = Slice(x, at, end) }"
    )
    np.save(tmp_path / "at.npy", same := np.array([1]))
    files = {"x": np.arange(4, dtype="float32"), "same": same, "other": np.array([2]), "part": np.array([2], "int8")}
    app.export(model_of(text), "--sample", f"at={tmp_path / 'at.npy'}", **files)
    error = "1 the model was exported for other values of at"
    app.check(
        ("write:0:x write:1:same write:1:other", error),
        ("write:1:part", error),
        ("own:1:other run read:0:y", error),
        ("poke:1:same run read:0:y", OK),
        ("poke:1:other run poke:1:same finish", error),
        ("run read:0:y", OK),
    )
    assert app.floats("y").tolist() == [1, 2]


@pytest.mark.parametrize("nodes", [PLAIN, HIDDEN, BOUNDED], ids=["plain", "hidden", "bounded"])
def test_an_overflow_names_its_step_and_a_given_nan_is_returned(app, nodes):
    both = filled(np.nan)
    both[0] = 1000
    app.export(
        model := overflowing(nodes),
        "--dtype",
        "float16",
        good=filled(3),
        large=filled(1000),
        nan=filled(np.nan),
        both=both,
    )
    app.check(
        ("write:0:good run read:0:y", OK),
        ("write:0:large run read:0:y", NAMED),
        ("run check", NAMED),
        ("write:0:both run read:0:y", NAMED),
        ("write:0:large run write:0:good read:0:y", "7 the run gave values that are not finite"),
        ("write:0:nan run read:0:y", OK),
    )
    np.testing.assert_allclose(app.floats("y"), expected(model, {"x": filled(np.nan)})["y"].ravel(), rtol=1e-2)


def test_an_overflow_that_hides_in_a_large_tensor_is_found_in_a_later_run(app):
    app.export(overflowing(HIDDEN, 2048), "--dtype", "float16", good=filled(3, 2048), large=filled(1000, 2048))
    good = ("write:0:good run read:0:y", OK)
    app.check(good, good, ("write:0:large run read:0:y", NAMED), good)


def test_a_division_by_zero_is_told_from_one_that_overflows(app):
    model = overflowing("a = MatMul(x, w) b = MatMul(x, v) big = Div(w, b) y = MatMul(big, v)", 8, "float16")
    app.export(model, zero=filled(0, 8, "float16"), tiny=filled(2**-12, 8, "float16"))
    app.check(("write:0:zero run read:0:y", OK), ("write:0:tiny run read:0:y", NAMED))


@pytest.mark.parametrize("nodes", [PLAIN, HIDDEN], ids=["plain", "hidden"])
def test_an_overflow_names_its_step_at_any_size(app, nodes):
    model = overflowing(nodes)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    model.graph.output[0].type.tensor_type.ClearField("shape")
    app.export(model, "--dtype", "float16", "--dim", "rows=2..9", good=filled(3, 3), large=filled(1000, 7))
    good = ("dim:3:rows write:0:good run read:0:y", OK)
    changed = ("dim:7:rows write:0:large run dim:8:rows read:0:y", "7 the run gave values that are not finite")
    app.check(good, ("dim:7:rows write:0:large run read:0:y", NAMED), good, changed, good)


def test_a_bundle_draws_a_sessions_random_numbers(app, rt):
    model = model_of("g () => (float[] y) { y = RandomUniform<shape = [50]>() }")
    app.export(model)
    app.check(("run read:0:unseeded seed:7:_ run read:0:first run read:0:second seed:7:_ run read:0:again", OK))
    session = Session(model, queue=rt.queue, seed=7)
    first, second = (session.run({})["y"].tolist() for _ in range(2))
    assert [app.floats(name).tolist() for name in ("first", "second", "again")] == [first, second, first]
    assert app.floats("unseeded").tolist() not in (first, second)
