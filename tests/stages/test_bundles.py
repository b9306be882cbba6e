import numpy as np
import onnx

from tests.graph.models import assert_agree, expected, invoke
from tests.native.bundles import OK
from tests.stages.models import BRANCH, CHECKED, HOSTED, SELECTION, SPEECH, TWICE, floats, speech


def agree(app, *all_inputs):
    """One process runs them in turn. It must report each output's shape, and agree with ONNX Runtime."""
    script, wanted = [], [expected(app.model, inputs) for inputs in all_inputs]
    for number, (inputs, outputs) in enumerate(zip(all_inputs, wanted, strict=True)):
        app.write(**{f"in{index}-{number}": array for index, array in enumerate(inputs.values())})
        sizes = [f"dim:{len(inputs['x'])}:n"] * ('"n"' in str(app.model.graph.input))
        script.append((" ".join((*sizes, *(f"write:{i}:in{i}-{number}" for i in range(len(inputs))), "run")), OK))
        for index, like in enumerate(outputs.values()):
            shape = "".join(f"{size}," for size in like.shape)
            script.append((f"read:{index}:out{index}-{number} shape:{index}:_", f"{OK}{shape}."))
    app.check(*script)
    for number, outputs in enumerate(wanted):
        files = (app.directory / f"out{index}-{number}" for index in range(len(outputs)))
        pairs = zip(outputs.items(), files, strict=True)
        assert_agree({name: np.fromfile(file, x.dtype).reshape(x.shape) for (name, x), file in pairs}, outputs)


def test_a_computed_size_in_its_range_runs_and_one_past_it_is_an_error(app):
    bundle = app.export(SPEECH, "--dim", "n=2..4", "--dim", "frames:value=0..16")
    assert sum(len(read()) == 4 * 4 * 4 for read in bundle.weights.values()) == 1
    agree(app, speech(1.5, 2, 3), speech(0, 0), speech(4, 4, 4, 4), speech(0, 1, 0))
    app.write(x=speech(9, 8)["x"], long=floats(9, 8), short=floats(1, 2))
    app.check(
        ("shape:0:_", f"{OK}0,0,."),
        ("dim:3:frames:value", "1 the model has no dimension called"),
        (
            "dim:2:n write:0:x write:1:long run",
            "7 the size frames:value, which depends on the data, is 17, and the model was exported for 0..16",
        ),
        ("read:0:y", "1 the latest run has failed"),
        ("write:1:short run check shape:0:_", f"{OK}3,4,."),
    )
    assert app.start("run", "--dim n=2 x short y h").returncode == 0
    assert_agree({"y": app.floats("y").reshape(3, 4)}, {"y": expected(SPEECH, speech(1, 2))["y"]})


def test_counts_need_no_range_and_may_be_zero(app):
    app.export(SELECTION, "--dim", "n=0..4")
    agree(app, *({"x": x} for x in (floats(3, -1, 0.5, 2), floats(-1, -2, -3), floats(), floats(-1, 4), floats(1))))


def test_either_branch_runs(app):
    app.export(BRANCH)
    values = (floats(3, -1, 2, 0, 1, -2), floats(-3, -1, 2, 0, 1, -2), floats(9, -1, -1, -1, -1, -1))
    agree(app, *({"x": x} for x in values))


def test_a_bad_index_of_an_early_stage_ends_the_run(app):
    app.export(CHECKED, "--dim", "count:value=0..1", x=floats(1, 2, 5, 3), bad=np.array([0, 4]), good=np.array([0, 3]))
    app.check(
        ("write:0:x write:1:bad run", "7 in the node picked, an index is out of range for an axis of size 4"),
        ("finish write:1:good run shape:0:_", f"{OK}1,."),
    )


def test_an_overflow_of_float16_in_an_early_stage_ends_the_run(app):
    app.export(TWICE, "--dtype", "float16", large=np.full((2, 256), 3e4, np.float32), small=np.zeros((2, 256), "f"))
    app.check(("write:0:large run", "7 the step h leaves the range of float16"), ("write:0:small run check", OK))


def test_a_size_without_a_range_and_a_node_of_the_host_are_refused_by_name(tmp_path):
    def refusal(command, model, *options):
        onnx.save(model, path := tmp_path / "m.onnx")
        words = ("export", "--format", "bundle", "--for") if command == "export" else (command,)
        return invoke(*words, path, "--dim", "n=3", "-o", tmp_path / "app", *options, status=2).stderr

    for command in ("export", "build"):
        assert "--dim 'frames:value=0..1000'" in refusal(command, SPEECH)
        assert "no ONNX Runtime to compute Det (determinant)" in refusal(command, HOSTED, "--host-nodes")
    assert not (tmp_path / "app" / "model.cltune").exists()
