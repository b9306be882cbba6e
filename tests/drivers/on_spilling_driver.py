"""Run by test_profiles.py under Mesa's profile, in which every kernel reports 200 bytes of private memory."""

import json
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pyopencl as cl
import pytest

from tests.graph.models import assert_agree, expected, inputs_of, model_of
from tuner import CltuneWarning, MatMul, Runtime, Session, Table, tune
from tuner.device.probes import LocalProber, probe
from tuner.errors import BuildError
from tuner.ops.core.choosing.spill_choice import least_spilling, replacements
from tuner.ops.core.family import default_config, make_plan
from tuner.search.journal import Journal
from tuner.table.entry import Entry
from tuner.tuning.progress import Listener

A, B = (np.random.default_rng(0).integers(-4, 5, shape).astype(np.float32) for shape in ((8, 16), (16, 64)))
PROBLEM = MatMul(8, 64, 16)
MODEL = model_of("g (float[8, 16] a, float[16, 64] b) => (float[] y) { y = MatMul(a, b) }", "")


def kernel_of(config, device):
    return make_plan(config, PROBLEM.dense_call(), device).steps[0].kernel


@pytest.fixture
def default(rt):
    return default_config(PROBLEM, rt.device)


@pytest.fixture
def successor(rt, default, monkeypatch):
    """Makes the default's kernel spill."""
    monkeypatch.setenv("FAKE_SPILLS", kernel := kernel_of(default, rt.device))
    return next(c for c in replacements(default, PROBLEM, rt.device) if kernel not in kernel_of(c, rt.device))


def chosen_by(rt):
    with warnings.catch_warnings(action="error"):
        np.testing.assert_array_equal(rt.matmul(A, B), A @ B)
    return rt.lookup.choose(PROBLEM).config, rt.lookup.choose(PROBLEM).source


def test_what_every_kernel_reports_is_no_spill(rt, default):
    assert chosen_by(Runtime()) == (default, "default")
    assert [rt.device.spilled_bytes([0, nbytes]) for nbytes in (200, 216, 400)] == [0, 0, 400]


def test_a_default_that_spills_gives_way_in_silence(successor):
    assert chosen_by(Runtime()) == (successor, "default")
    [step] = (session := Session(MODEL)).plan(inputs := inputs_of(MODEL)).steps
    assert step.choice.config == successor
    assert_agree(session.run(inputs), expected(MODEL, inputs))


def test_a_measured_config_stays_whatever_it_spills(rt, default, successor):
    assert chosen_by(Runtime(Table(rt.device, {PROBLEM: Entry(PROBLEM, default, 1.0)}))) == (default, "exact")


def test_where_all_spill_only_a_clear_gain_displaces_the_default(default, monkeypatch):
    monkeypatch.setenv("FAKE_SPILLS", "")
    assert chosen_by(Runtime()) == (default, "default")
    assert least_spilling({"default": 400, "next": 300, "last": 900}) == "default"
    assert least_spilling({"default": 400, "next": 300, "last": 100}) == "last"


@pytest.mark.parametrize("changes", [{"kind": "cpu"}, {"mma": True}], ids=["CPU", "tensor cores"])
def test_private_memory_means_nothing_on_some_devices(rt, changes):
    known = replace(rt.device, max_private_bytes=0, **changes)
    assert probe(known, "", LocalProber(rt.queue.device, known)).spilled_bytes([4096]) == 0


@pytest.mark.parametrize("place", [(), ("--remote", "local")], ids=["here", "through the agent"])
def test_bench_gives_way_too(place, successor, cltune, tmp_path):
    loader = next(Path(cl.__file__).parent.glob(".libs/libOpenCL*"))  # it has the profiles' PoCL
    onnx.save(MODEL, tmp_path / "m.onnx")
    env = {"CLTUNE_OPENCL_LIBRARY": str(loader), "LD_LIBRARY_PATH": str(loader.parent)}
    [step] = json.loads(cltune("bench", "m.onnx", "--json", *place, env=env).stdout)["steps"]
    assert step["config"] == dict(successor)


def test_tuning_records_the_spill_and_compares_with_the_default_that_would_run(rt, default, successor, tmp_path):
    tune(PROBLEM, listener=Listener(), trials=1, workers=1, table=tmp_path / "t.json", journal=tmp_path / "j.sqlite")
    with Journal(tmp_path / "j.sqlite") as journal:
        trials = {trial.config: trial.measurement for trial in journal.trials(rt.device, PROBLEM)}
    assert (trials[default].spilled, trials[successor].spilled) == (4296, 0)
    assert trials[default].time_us


def test_a_compiler_that_crashes_costs_a_config_and_not_the_process(rt, default, monkeypatch, tmp_path):
    monkeypatch.setenv("CLTUNE_CACHE", str(tmp_path))
    monkeypatch.setenv("FAKE_CRASH", kernel_of(default, rt.device) + "(")
    rt = Runtime()
    with pytest.warns(CltuneWarning, match="the default config.*compiler crashed"):
        np.testing.assert_array_equal(rt.matmul(A, B), A @ B)
    with pytest.raises(BuildError, match="compiler crashed"):
        rt.matmul(A, B, config=default)
