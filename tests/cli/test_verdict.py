"""What `run` says of a model, the options that a table remembers, and `build`."""

import json
import re
import shlex
import subprocess
import warnings
from contextlib import chdir

import numpy as np
import onnx
import pytest

from tests.graph.models import expected, invoke, model_of
from tests.native.tools import SYSTEM_POCL, require
from tests.report.test_page import opened
from tuner import CltuneWarning, Session, Table
from tuner.check.agreement import Reference
from tuner.check.reference import reference_of
from tuner.plan.dims import parse_dims
from tuner.table.models import ModelRecord, ModelTimes, Tuning, joined_records

MODEL = model_of(
    """g (float[rows, 16] x, float[16, 16] w, float[16, 16] v) => (float[] y) {
        hidden = MatMul(x, w) sum = Add(hidden, x) last = MatMul(sum, v) y = Add(last, sum)
    }""",
    "w v",
)
NAME, QUICK = "my model.onnx", ("--trials", 1, "--workers", 1)


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """Its folder, and what `run` printed."""
    with chdir(folder := tmp_path_factory.mktemp("verdict")):
        onnx.save(MODEL, NAME)
        return folder, invoke(
            "run", NAME, "--dim", "rows=5", "--precision", "strict", "--table", "t.json", *QUICK
        ).stdout


@pytest.fixture
def verdict(tuned, monkeypatch):
    monkeypatch.chdir(tuned[0])
    return tuned[1]


def commands(text):
    return [shlex.split(line) for line in text.splitlines() if line.startswith(("  cltune ", "  cc "))]


def test_run_ends_with_the_whole_models_times_and_its_limit(verdict):
    for words in ("The whole of my model.onnx with rows=5", "With the defaults", "±", "limit", "GFLOP/s in float32"):
        assert words in verdict
    assert "within the noise" in verdict  # the one trial was the default's
    assert "too short for 1 problem" in verdict
    assert len(verdict.splitlines()) < 25


def test_the_next_commands_can_be_pasted(verdict):
    longer, bench, export = commands(verdict)
    assert longer[:-1] == [
        "cltune",
        "run",
        NAME,
        "--dim",
        "rows=5",
        "--precision",
        "strict",
        "--table",
        "t.json",
        "--workers",
        "1",
        "--time",
    ]
    assert "2 exact" in invoke(*bench[1:]).stdout
    assert "no entry" not in invoke(*export[1:]).stderr


def test_runs_json_has_the_model_whose_times_the_table_keeps(verdict):
    done = invoke("run", NAME, "--dim", "rows=5", "--precision", "strict", "--table", "t.json", *QUICK, "--json")
    model, [record] = json.loads(done.stdout)["model"], Table.load("t.json").models.values()
    [tuning] = record.tunings
    assert (model["time_us"], model["default_time_us"]) == (tuning.times.time_us, tuning.times.default_time_us)
    assert (model["floor_us"] > 0, model["spread"] >= 0, model["within_noise"]) == (True, True, True)


def test_bench_export_and_report_take_the_remembered_options_and_say_so(verdict):
    said = "Using --dim rows=5 --precision strict, as the table remembers for my model.onnx."
    bench = invoke("bench", NAME, "--table", "t.json", "--json")
    done = json.loads(bench.stdout)
    assert [(s["problem"]["m"], s["problem"]["precision"], s["timed"]) for s in done["steps"]] == [
        (5, "strict", True)
    ] * 2
    assert done["floor_us"] == pytest.approx(sum(step["floor_us"] for step in done["steps"]))
    assert min(done["floor_us"], done["reference_time_us"]) > 0
    csv, report = (
        invoke("export", "t.json", "--format", "csv", "--for", NAME),
        invoke("report", "t.json", "--for", NAME),
    )
    assert [said in result.stderr for result in (bench, csv, report)] == [True] * 3


def test_given_options_and_samples_come_before_remembered_ones(verdict):
    np.save("x.npy", np.ones((7, 16)))
    for option in (("--dim", "rows=7"), ("--sample", "x=x.npy")):
        bench = invoke("bench", NAME, "--table", "t.json", *option, "--json")
        assert "Using --precision strict," in bench.stderr
        assert [(step["problem"]["m"], step["timed"]) for step in json.loads(bench.stdout)["steps"]] == [(7, False)] * 2


def test_of_several_tunings_the_latest_that_fits_is_taken():
    first, second = Tuning(parse_dims(["n=1..8"])), Tuning(parse_dims(["n=32"]), "float16")
    records = [ModelRecord("ab", tunings=(tuning,)) for tuning in (second, first, second)]
    record = ModelRecord.from_json(json.loads(json.dumps(joined_records(records)["ab"].to_json())))
    assert record.tunings == (first, second)
    asked = Tuning(), Tuning(dtype="fp32"), Tuning(parse_dims(["n=3"])), Tuning(parse_dims(["n=9"]))
    assert [record.closest(options) for options in asked] == [second, first, first, second]


@pytest.mark.parametrize(("default_us", "spread", "noise"), [(105, 0.01, False), (105, 0.03, True), (100.5, 0, True)])
def test_a_gain_is_judged_against_the_spread(default_us, spread, noise):
    assert ModelTimes(100, default_us, spread).is_within_noise == noise


def test_build_through_an_agent_writes_a_bundle_that_is_right_and_resumes(tmp_path, monkeypatch):
    require("cc", SYSTEM_POCL)
    monkeypatch.setenv("OCL_ICD_VENDORS", str(SYSTEM_POCL))
    monkeypatch.chdir(tmp_path)
    onnx.save(MODEL, NAME)
    build = ("build", NAME, "--dim", "rows=5", "-o", "the app", "--remote", "local", *QUICK)
    subprocess.run(commands(invoke(*build).stdout)[-1], check=True)
    (x := np.linspace(-1, 1, 80, dtype=np.float32).reshape(5, 16)).tofile("x.raw")
    subprocess.run(["./run", "the app/model.cltune", "x.raw", "y.raw"], check=True)
    np.testing.assert_allclose(np.fromfile("y.raw", np.float32), expected(MODEL, {"x": x})["y"].ravel(), atol=1e-4)
    assert "The reference runtime, on the host" in (tmp_path / "the app/report.html").read_text()
    assert "1 from the journal" in invoke(*build).stdout


def test_build_writes_no_bundle_of_a_wrong_result(verdict, tmp_path, monkeypatch):
    wrong = Reference({"y": np.ones((5, 16))}, {})
    monkeypatch.setattr("tuner.check.reference.reference_of", lambda *_, **__: wrong)
    options = ("--dim", "rows=5", "--precision", "strict", "--table", "t.json", *QUICK, "--json")
    done = invoke("build", NAME, "-o", tmp_path, *options, status=1)
    assert (json.loads(done.stdout)["agrees"], "differs from ONNX Runtime" in done.stderr) == (False, True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["report.html", "table.json"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((NAME, "-o", "new"), "Give --dim rows=N"),
        ((NAME, "-o", "new", "--dim", "row=1"), "it has rows"),
        ((NAME, "-o", "t.json", "--dim", "rows=1"), "t.json is not a directory"),
        ((NAME, "-o", "new", "--dim", "rows=1", "--time", "soon"), "positive duration"),
        ((NAME, "-o", "new", "--all-devices"), "one device"),
        (("absent.onnx", "-o", "new"), "absent.onnx"),
    ],
)
def test_build_refuses_bad_input_before_it_writes_anything(verdict, tuned, arguments, cause):
    assert cause in invoke("build", *arguments, status=2).stderr
    assert not (tuned[0] / "new").exists()


def test_the_report_leads_with_the_model_and_groups_equal_steps(verdict, tmp_path):
    invoke("report", "t.json", "--for", NAME, "-o", tmp_path / "r.html")
    body, console = opened(tmp_path / "r.html")
    assert console == []
    assert re.search(r"(?s)<h1>my model.onnx on .*of the device's limit.*Steps of.*and 1 more.*measured peak", body)
    assert body.partition("Steps of")[2].partition("</table>")[0].count("<meter") == 1


def test_a_model_that_was_tuned_as_if_in_8_bits_still_runs_in_its_own_floats(verdict, tmp_path):
    table = Table.load("t.json")
    table.models = {key: ModelRecord(key, tunings=(Tuning(parse_dims(["rows=5"]), "int8"),)) for key in table.models}
    table.save(tmp_path / "t.json")
    assert "Using --dim rows=5, as" in invoke("bench", NAME, "--table", tmp_path / "t.json").stderr
    assert "int8" in invoke("export", tmp_path / "t.json", "--format", "csv", "--for", NAME).stdout


@pytest.mark.parametrize(
    ("options", "rows", "said"),
    [
        ({"precision": "strict", "dtype": "float32"}, 5, []),
        ({}, 5, ["precision strict, not default"]),
        ({"precision": "strict", "dims": {"rows": (5, 6)}}, 6, ["rows=5, not 5..6"]),
        ({"precision": "strict"}, 7, ["rows=5, not 7"]),
    ],
)
def test_a_session_says_once_where_its_options_differ_from_the_tuned_ones(verdict, rt, options, rows, said):
    with warnings.catch_warnings(record=True, action="always", category=CltuneWarning) as caught:
        session = Session(NAME, "t.json", queue=rt.queue, **options)
        for size in (rows, 5):
            session.run({"x": np.ones((size, 16))})
    assert [re.findall("tuned with (.*), so", str(warning.message))[0] for warning in caught] == said
    assert {warning.filename for warning in caught} <= {__file__}


def test_a_session_of_another_model_says_nothing_of_the_tables(verdict, rt):
    with warnings.catch_warnings(action="error", category=CltuneWarning):
        session = Session(model_of("g (float[rows] x) => (float[] y) { y = Floor(x) }"), "t.json", queue=rt.queue)
        assert session.run({"x": np.array([1.5])})["y"] == [1]


def test_build_checks_every_plan_of_a_range_which_a_sample_may_lie_in(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(model_of("g (float[n, 2] x) => (float[] y) { y = Floor(x) }"), "m.onnx")
    np.save("x.npy", np.ones((3, 2)))
    build = ("build", "m.onnx", "--dim", "n=1..4", "--sample", "x=x.npy", *QUICK, "--table", "t.json")
    assert re.search(r"each: ([2-9]) of the range's \1 plans", invoke(*build, "-o", "app").stderr)

    def wrong_for_one_row(model, inputs, **options):
        return Reference({"y": reference_of(model, inputs, **options).outputs["y"] + (len(inputs["x"]) == 1)}, {})

    monkeypatch.setattr("tuner.check.reference.reference_of", wrong_for_one_row)
    assert "with n=1 the result differs" in invoke(*build, "-o", "wrong", status=1).stderr
    assert not (tmp_path / "wrong/model.cltune").exists()
