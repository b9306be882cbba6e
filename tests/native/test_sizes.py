"""One bundle for a range of sizes."""

import numpy as np
import pytest

from tests.drivers.profiles import ADRENO
from tests.graph.models import invoke, model_of
from tests.native.bundles import OK, App, under
from tuner import Table

TEXT = model_of(
    """g (int64[batch, sequence] ids, float[4, 16] table, float[16, 16] w) => (float[] y, float[] scores) {
        x = Gather(table, ids)
        q = MatMul(x, w)
        k = Transpose<perm = [0, 2, 1]>(x)
        scores = MatMul(q, k)
        y = ReduceMean<keepdims = 0>(scores)
    }""",
    "table w",
)
PICTURE = model_of(
    "g (float[1, 64, height, width] x, float[256, 64, 3, 3] w) => (float[] y) { y = Conv<strides = [2, 1]>(x, w) }", "w"
)
SUM = model_of("g (float[a] x, float[b] z) => (float[] y) { y = Add(x, z) }")


@pytest.fixture(scope="module")
def text(built, tmp_path_factory):
    app = App(built, tmp_path_factory.mktemp("text"))
    app.export(TEXT, "--dim", "batch=1,3", "--dim", "sequence=1..19", "--no-binaries", tables=[])
    return app


def test_every_size_of_a_range_agrees_with_onnx_runtime_in_any_order(text):
    sizes = [{"batch": batch, "sequence": sequence} for batch in (1, 3) for sequence in range(1, 20)]
    text.check_sizes(np.random.default_rng(0).permutation(sizes * 2))


def test_a_new_size_builds_nothing_and_keeps_its_buffer_images(app):
    bundle = app.export(PICTURE, "--dim", "height=30..40", "--dim", "width=27..33", tables=[Table(ADRENO.described())])
    layers = (layer for variant in bundle.targets[0].variants for layer in variant.layers)
    images = [image for layer in layers for image in layer.options[0].cases[0].plan.images if not image.constant]
    assert {image.varies for image in images} == {False}
    app.check(("dim:30:height", OK), **under(ADRENO))
    at_load = app.log()
    app.check_sizes([{"height": h, "width": w} for h in (40, 30, 33) for w in (27, 33, 32)], **under(ADRENO))
    assert sum(kind == "build" for kind, _ in app.log()) == sum(kind == "build" for kind, _ in at_load)


def test_zero_is_a_size(app):
    app.export(model_of("g (float[n, 2] x) => (float[] y) { y = Relu(x) }"), "--dim", "n=0..3")
    app.check_sizes([{"n": n} for n in (0, 3, 0, 1)])


def test_a_wrong_size_gets_a_message_that_names_its_dimension(text):
    text.write(five=np.zeros(5, "int64"))
    text.check(
        ("run", "1 the dimension batch has no size yet: give cltune_set_dim one of 1,3"),
        ("dim:2:batch", "1 the model was exported for batch=1,3, and not for 2"),
        ("dim:20:sequence", "1 the model was exported for sequence=1..19, and not for 20"),
        ("dim:1:width", "1 the model has no dimension called 'width'"),
        ("dim:1:batch write:0:five", "1 the dimension sequence has no size yet"),
        ("dim:4:sequence write:0:five", "1 the input ids has 32 bytes with batch=1, sequence=4, but it was given 40"),
        ("dim:5:sequence write:0:five dim:6:sequence run", "1 the input ids has 48 bytes with batch=1, sequence=6"),
        ("dim:5:sequence run read:0:y", OK),
    )


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("--dim batch=1 --dim sequence=5 --dim batch=1", 0, ""),
        ("--dim batch=1", 1, "give --dim sequence=N, where N is one of 1..19"),
        ("--dim batch=1 --dim sequence=99", 1, "exported for sequence=1..19, and not for 99"),
        ("--dim batch=1 --dim sequence=4", 1, "too long for the\n  input ids: int64 [batch=1, sequence=4]"),
        ("--dim batch=1 --dim batch=3", 2, "--dim gives batch both 1 and 3"),
        ("--dim batch=-1", 2, "--dim takes a name and a whole number"),
    ],
)
def test_the_program_takes_the_sizes_from_its_options(text, options, status, message):
    text.write(five=np.zeros(5, "int64"))
    done = text.start("run", f"{options} five y scores")
    assert (done.returncode, message in done.stderr, done.stderr.count("Error")) == (status, True, bool(status))


def test_sizes_that_contradict_each_other_are_named(app):
    app.export(SUM, "--dim", "a=1..4", "--dim", "b=1..4")
    app.check(("dim:2:a dim:3:b run", "1 the model cannot run with a=2, b=3"))
    app.check_sizes([{"a": 2, "b": 2}, {"a": 1, "b": 4}, {"a": 4, "b": 4}, {"a": 3, "b": 1}])


def test_a_range_takes_little_more_room_than_its_largest_size(app):
    model = model_of("g (float[rows, 1024] x, float[1024, 1024] w) => (float[] y) { y = MatMul(x, w) }", "w")
    sizes = []
    for rows in ("512", "1..512"):
        app.export(model, "--dim", f"rows={rows}", tables=[Table(ADRENO.described())])
        sizes.append((app.directory / "model.cltune").stat().st_size)
    assert sizes[1] < 1.15 * sizes[0] < 1.3 * 4 * 1024**2


def test_only_a_bundle_takes_several_tables_or_none(tmp_path):
    assert "takes one TABLE" in invoke("export", "--format", "csv", status=2).stderr
    assert "--format bundle only" in invoke("export", "t.json", "--format", "c", "--no-binaries", status=2).stderr


def test_a_sample_of_one_size_does_not_narrow_the_range(app):
    np.save(sample := app.directory / "x.npy", np.ones((3, 2), "float32"))
    model = model_of("g (float[n, 2] x) => (float[] y) { y = Relu(x) }")
    app.export(model, "--dim", "n=1..6", "--sample", f"x={sample}", "--dtype", "float16")
    app.check_sizes([{"n": 6}, {"n": 1}], 1e-3)


def test_an_output_may_be_an_input_a_constant_or_another_output(app):
    text = """g (float[n] x, float[3] w) => (float[] a, float[] b, float[] c, float[] d) {
        a = Identity(x) b = Identity(w) c = Relu(x) d = Identity(c)
    }"""
    app.export(model_of(text, "w"), "--dim", "n=1..6")
    app.check_sizes([{"n": 6}, {"n": 1}])
