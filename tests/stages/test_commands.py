import json

import numpy as np
import onnx

from tests.graph.models import invoke, model_of
from tests.stages.models import HOSTED, SPEECH, floats


def saved(model, folder):
    onnx.save(model, path := folder / "m.onnx")
    return path


def test_build_tunes_checks_and_writes_every_stage(tmp_path):
    np.save(tmp_path / "d.npy", floats(1.5, 2, 3))
    options = ("--sample", f"durations={tmp_path / 'd.npy'}", "--dim", "frames:value=2..8", "--trials", 1, "--json")
    done = invoke("build", saved(SPEECH, tmp_path), *options, "-o", tmp_path / "app")
    report = json.loads(done.stdout)
    assert (report["agrees"], report["stages"], report["dims"]) == (True, 2, {"n": 3, "frames:value": 7})
    assert next(step["source"] for step in report["steps"] if step["problem"]["op"] == "matmul") == "exact"
    assert "Checked at one size each: 1 of" in done.stderr
    again = ("export", tmp_path / "app/table.json", "--format", "bundle", "--for", tmp_path / "m.onnx")
    assert "frames:value=2..8" in invoke(*again, "-o", tmp_path / "again", "--no-binaries").stderr


def test_bench_shows_what_the_hosts_nodes_cost(tmp_path):
    path = saved(HOSTED, tmp_path)
    assert "--host-nodes" in invoke("bench", path, "--dim", "n=3", status=2).stderr
    report = json.loads(invoke("bench", path, "--dim", "n=3", "--host-nodes", "--json").stdout)
    [stage] = report["host_stages"]
    assert (report["agrees"], report["stages"], stage["nodes"]) == (True, 3, ["Det (determinant)"])
    assert 0 < stage["time_us"] < report["host_time_us"] < report["time_us"]
    listed = json.loads(invoke("run", path, "--dim", "n=3", "--host-nodes", "--list", "--json").stdout)
    assert (len(listed["problems"]), listed["left_out"]) == (2, [])


def test_a_random_output_is_not_compared(tmp_path):
    model = model_of("g (float[64] x) => (float[] noise, float[] y) { noise = RandomNormalLike(x) y = Add(x, x) }")
    done = invoke("bench", saved(model, tmp_path), "--json")
    assert list(json.loads(done.stdout)["errors"]) == ["y"]
    assert "noise is random, so it is not compared" in done.stderr
