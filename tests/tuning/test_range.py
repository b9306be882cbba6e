"""Tuning a model over a range of sizes."""

import json
from types import SimpleNamespace

import onnx

from tests.graph.models import model_of
from tuner.graph.forms import added_bytes, forms_of
from tuner.plan.dims import parse_dims
from tuner.table.entry import Entry
from tuner.table.table import Table
from tuner.tuning.models.ranges import RangeTuning
from tuner.tuning.options import Options
from tuner.tuning.store import ResultStore
from tuner.workloads import read_workloads

LAYER = "g (float[n, 96] x, float[96, 192] w) => (float[] y) { y = MatMul(x, w) }"
WINDOW = "g (float[1, 2, h, w] x, float[2, 2, 5, 5] k) => (float[] y) { y = Conv(x, k) }"


def test_a_range_starts_from_a_few_sizes_at_which_the_model_can_run(tmp_path):
    onnx.save(model_of(WINDOW, "k"), tmp_path / "m.onnx")
    workload = read_workloads([tmp_path / "m.onnx"], dims=parse_dims(["h=1..512", "w=1..100"]))
    sizes = sorted((key.problem.h, key.problem.w) for key in workload.tasks if key.problem.op == "conv2d")
    assert (sizes[0], sizes[-1]) == ((6, 6), (512, 100))
    assert len(sizes) <= 4
    assert len(workload.runnable) == 1
    assert not workload.notices


def test_trials_go_between_the_sizes_whose_winners_differ(tmp_path, rt):
    onnx.save(model_of(LAYER, "w"), tmp_path / "m.onnx")
    workload = read_workloads([tmp_path / "m.onnx"], dims=parse_dims(["n=1..512"]))
    store = ResultStore(tmp_path / "t.json", rt.device, Options())

    def win(keys):
        """One config is the best below 20 rows, and another from there on."""
        for key in keys:
            config = key.problem.families()["direct"].config(m0=1 if key.problem.m < 20 else 4)
            store.table.put(Entry(key.problem, config, key.problem.m, None, "", rt.device.driver, context=key.context))
        return sorted(key.problem.m for key in keys)

    assert win(workload.tasks) == [1, 8, 64, 512]
    tuning = RangeTuning(workload.runnable[0].range, store, SimpleNamespace(device=rt.device), Options())
    assert [win(tuning.crossings()) for _ in range(4)] == [[24], [12], [16], []]


def test_each_size_has_a_time_in_the_largest_ones_form_of_the_weights(cltune, tmp_path, rt):
    onnx.save(model_of(LAYER, "w"), tmp_path / "m.onnx")
    command = ("run", "m.onnx", "--dim", "n=1..2", "--trials", "1", "--table", "t.json", "--json")
    assert json.loads(cltune(*command).stdout)["model"]["time_us"] > 0
    smallest, largest = sorted(Table.load(tmp_path / "t.json"), key=lambda entry: entry.problem.m)
    assert (smallest.problem.m, largest.problem.m) == (1, 2)
    forms = forms_of(largest.config, largest.key.call, rt.device)
    assert any(not added_bytes(config, smallest.key.call, forms, rt.device) for config, _ in smallest.timed)
