"""Run under each profile by test_profiles.py. `tests/stress/profiles.py` does the same with every shape."""

import os
from collections import Counter

import numpy as np
import pyopencl.array as cl_array
import pytest
from click.testing import CliRunner

from tests.stress.profiles import check_call, check_tuned
from tuner import MatMul, Table
from tuner.cli.main import main
from tuner.device.discovery import describe, probed
from tuner.device.probes import LocalProber
from tuner.workloads import Workload, read_workloads, sweep

pytestmark = pytest.mark.filterwarnings("ignore::tuner.CltuneWarning")
PROFILE = os.environ["PROFILE"]
SEEN = {
    "adreno": ("QUALCOMM Adreno(TM) 660", 1024, 16),
    "mali": ("Mali-G610 MC6 r0p0", 64, 16),
    "apple": ("Apple M1", 256, 0),
    "laptop": ("NVIDIA GeForce MX150", 1024, 0),
}


def test_the_device_is_chosen_and_described(rt):
    assert (rt.device.name, rt.device.max_group_size, rt.device.image_pitch_alignment) == SEEN[PROFILE]


def test_a_launchs_cost_is_measured_once_and_stored_with_the_table(rt, tmp_path, monkeypatch):
    assert rt.device.launch_us > 0
    monkeypatch.delattr(LocalProber, "times")
    probed.cache_clear()
    assert describe(rt.queue.device).launch_us == rt.device.launch_us
    Table(rt.device).save(tmp_path / "t.json")
    assert Table.load(tmp_path / "t.json").device.launch_us == rt.device.launch_us


def test_untuned_calls_are_right(rt):
    check_call(rt, MatMul(1, 1000, 2048), dense=True)
    x = np.arange(-600, 600, dtype=np.float32).reshape(40, 30) / 7
    np.testing.assert_array_equal(rt.floor(cl_array.to_device(rt.queue, x)).get(), np.floor(x))


def test_a_sweep_and_a_model_are_tuned_by_one_clock(rt, tmp_path, monkeypatch):
    """Of each only the smallest problem."""
    shape = min(sweep.sweep_shapes(rt.device), key=np.prod)
    layer = min((count for count in read_workloads(["resnet50"]).counts if count.op == "conv2d"), key=lambda p: p.flops)
    monkeypatch.setattr(sweep, "sweep_shapes", lambda *_: [shape])
    monkeypatch.setattr("tuner.workloads.read_workloads", lambda *_, **__: Workload(Counter({layer: 1})))
    table = tmp_path / "t.json"
    for command in ("matmul --sweep", "run resnet50"):
        done = CliRunner().invoke(main, [*command.split(), "--trials=1", "--workers=1", f"--table={table}"])
        assert done.exit_code == 0, done.output
        assert ("by the host's clock" in done.output) == (PROFILE == "apple")
    assert check_tuned(table, [MatMul(*shape[:3], batch=shape[3]), layer]) == (PROFILE == "apple")
