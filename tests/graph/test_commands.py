"""`run`, `bench` and `report` on a model."""

import json
from dataclasses import replace

import numpy as np
import onnx
import pytest

from benchmarks.errors import largest_error
from tests.graph.models import invoke, model_of
from tests.native.tools import SYSTEM_POCL, require
from tuner import Session, Table
from tuner.check.agreement import Reference
from tuner.check.reference import reference_of
from tuner.ops.core.family import shortlist

MODEL = """g (float[batch, 12] x, float[12, 8] w, float[8] b) => (float[] y) {
    ["<b>dense"] product = MatMul(x, w)
    total = Add(product, b)
    y = Relu(total)
}"""


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """The arguments for a model and its table."""
    folder = tmp_path_factory.mktemp("tuned")
    onnx.save(model_of(MODEL, "w b"), folder / "m.onnx")
    np.save(folder / "x.npy", np.ones((3, 12)))
    arguments = (folder / "m.onnx", "--sample", f"x={folder / 'x.npy'}", "--table", folder / "t.json")
    invoke("run", *arguments, "--trials", 1, "--workers", 1)
    return arguments


def test_after_tuning_a_session_misses_no_entry_and_compiles_nothing(tuned, monkeypatch):
    monkeypatch.setattr(
        "tuner.device.builds.programs.Compiler._compile", lambda *_: pytest.fail("a program was compiled")
    )
    (step,) = Session(tuned[0], tuned[-1]).plan({"x": np.ones((3, 12))}).steps
    assert step.choice.source == "exact"


@pytest.mark.parametrize(("objective", "winner"), [("time", 0), ("energy", 1)])
def test_after_tuning_the_programs_of_that_objectives_winner_are_built(tuned, tmp_path, monkeypatch, objective, winner):
    table, built = Table.load(tuned[-1]), []
    [entry] = table
    configs = shortlist(entry.problem, table.device)
    table.put(replace(entry, config=configs[0], frugal=replace(entry, config=configs[1])))
    table.save(tmp_path / "t.json")
    monkeypatch.setattr("tuner.tuning.job.Job.run", lambda _: [])
    monkeypatch.setattr("tuner.runtime.fallback.build_all", lambda _, programs, **__: built.extend(programs))
    invoke("run", *tuned[:3], "--table", tmp_path / "t.json", "--objective", objective)
    session = Session(tuned[0], tmp_path / "t.json", objective=objective)
    programs, (step,) = set(built), session.plan({"x": np.ones((3, 12))}).steps
    assert step.choice.config == configs[winner]
    assert programs == {launch.program for launch in step.plan.launches}


def test_bench_gives_both_times_and_the_steps(tuned):
    done = json.loads(invoke("bench", *tuned, "--json").stdout)
    (step,) = done["steps"]
    assert (step["name"], step["source"], step["problem"]["m"]) == ("<b>dense", "exact", 3)
    assert min(done["time_us"], done["default_time_us"], step["time_us"]) > 0
    assert (done["launches"], done["agrees"]) == (step["launches"], True)
    assert "agrees with ONNX Runtime" in invoke("bench", *tuned).stdout


def test_bench_runs_through_an_agent(tuned, monkeypatch):
    require("cc", SYSTEM_POCL)
    monkeypatch.setenv("OCL_ICD_VENDORS", str(SYSTEM_POCL))
    done = json.loads(invoke("bench", *tuned[:3], "--remote", "local", "--json").stdout)
    assert (done["agrees"], done["steps"][0]["source"]) == (True, "default")


def test_bench_fails_where_the_result_differs(tuned, monkeypatch):
    def shifted(model, inputs, **options):
        y = reference_of(model, inputs, **options).outputs["y"]
        return Reference({"y": y + 1}, {})

    monkeypatch.setattr("tuner.check.reference.reference_of", shifted)
    assert "of the usual scale of y" in invoke("bench", *tuned, status=1).stderr
    done = json.loads(invoke("bench", *tuned, "--json", status=1).stdout)
    assert (done["agrees"], done["limit"], done["errors"]) == (False, 1e-3, {"y": done["error"]})


def test_bench_says_when_there_is_no_table(tuned):
    text = invoke("bench", *tuned[:3]).stdout
    assert ("There is no table" in text, "With the table" in text) == (True, False)
    assert "With the table" in invoke("bench", *tuned).stdout


@pytest.mark.parametrize(
    ("got", "error"), [([1, 4, np.inf], 0), ([2, 4, np.inf], 0.25), ([1, np.nan, np.inf], np.inf), ([1, 4, 9], np.inf)]
)
def test_an_error_is_a_part_of_the_largest_finite_output(got, error):
    assert largest_error({"y": np.array(got)}, {"y": np.array([1, 4, np.inf])}) == error


def test_the_report_lists_the_steps_with_what_is_fused(tuned):
    invoke("report", tuned[-1], "--for", *tuned[:3])
    steps = tuned[-1].with_suffix(".html").read_text().partition("Steps of m.onnx")[2].partition("</table>")[0]
    assert "&lt;b&gt;dense" in steps
    assert "bias, relu" in steps
