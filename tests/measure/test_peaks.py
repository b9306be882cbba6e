"""A call's least work, and a device's peaks."""

import uuid
from dataclasses import replace

import pytest

from tuner import Conv2d, Floor, MatMul
from tuner.check.costs import StepCost
from tuner.measure.clocks.timing import Clock
from tuner.measure.machines import open_machine
from tuner.measure.peaks import Peaks, device_peaks, kept_peaks
from tuner.measure.work import Arithmetic, Work, work_of
from tuner.ops.core.epilogue import Epilogue
from tuner.ops.core.family import complete, default_config
from tuner.ops.gather.problem import Gather

FLOAT, INTEGER = Arithmetic("float32"), Arithmetic("int8")


def default_work(problem, rt, **call):
    return work_of(problem.dense_call(**call), default_config(problem, rt.device))


def test_a_floor_is_the_longer_of_computing_and_moving_for_each_step():
    peaks = Peaks(10, {FLOAT: 100, INTEGER: 400})
    works = Work(1000, 20, (FLOAT,)), Work(1000, 20, (FLOAT, INTEGER)), Work(1000, 500, (FLOAT,)), Work(0, 30, ())
    assert [peaks.floor_us(work) for work in works] == [10, 2.5, 50, 3]
    assert peaks.floor_us(*works) == 65.5


def test_only_the_bytes_that_a_step_must_touch_count(rt):
    fused = default_work(MatMul(2, 3, 5), rt, epilogue=Epilogue(bias=True, residual=True))
    assert (fused.flops, fused.nbytes) == (60, 4 * (10 + 15 + 6 + 3 + 6))
    assert default_work(Conv2d(1, 8, 8, 4, 2, 1, 1, stride=2), rt).nbytes == 4 * (16 * 4 + 8 + 16 * 2)
    assert default_work(Gather(1, 50_000, 8, picks=2), rt).nbytes == 2 * 64 + 16
    call = Floor(100).dense_call()
    repeated = replace(call, tensors={**call.tensors, "x": replace(call["x"], strides=(0,))})
    assert work_of(repeated, default_config(call.problem, rt.device)).nbytes == 404


def test_winograd_is_held_to_its_own_operations():
    problem = Conv2d(1, 16, 16, 32, 32, 3, 3, padding=1)
    configs = (complete({"family": "winograd_tiled", "patch": patch}, problem) for patch in (2, 4, 0))
    assert [problem.flops / work_of(problem.dense_call(), config).flops for config in configs] == [2.25, 4, 1]


def test_quantized_weights_may_use_the_integer_rate_unless_strict(rt):
    problem = MatMul(1, 32, 64, weights="q4_0")
    assert default_work(problem, rt).arithmetic == (FLOAT, INTEGER)
    assert default_work(problem.with_precision("strict"), rt).arithmetic == (Arithmetic("float32", strict=True),)


@pytest.fixture
def backend():
    machine = open_machine()
    with machine.backend(machine.choose()) as opened:
        yield opened


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_peaks_are_measured_once_and_again_when_a_step_beats_them(backend, kind, tmp_path, monkeypatch):
    clock, runs, time = Clock(backend), [], backend.time
    device = replace(backend.describe(), name=str(tmp_path), kind=kind, global_memory=32 << 20)
    monkeypatch.setattr(backend, "describe", lambda: device)
    monkeypatch.setattr(backend, "time", lambda *given: runs.append(given) or time(*given))
    slow = [StepCost(None, None, "", Work(1, 1, (FLOAT,)), 1e9)]

    assert kept_peaks(device, slow) is None
    peaks = device_peaks(backend, clock, slow)
    assert 0 < peaks.rates[FLOAT] < 1e10
    assert 0 < peaks.bandwidth < 1e9
    runs.clear()
    assert device_peaks(backend, clock, slow) == kept_peaks(device, slow) == peaks
    assert not runs
    assert kept_peaks(replace(device, driver="newer"), slow) is None

    again = device_peaks(backend, clock, [StepCost(None, None, "", Work(int(2 * peaks.rates[FLOAT]), 1, (FLOAT,)), 1)])
    assert runs
    assert again.rates[FLOAT] >= peaks.rates[FLOAT]


def kernels_of_a_rate(backend, arithmetic, monkeypatch, **capabilities):
    """The options of each that was built. One that does not build is passed over, and leaves the peak too low."""
    clock, built, build = Clock(backend), [], backend.build
    device = replace(backend.describe(), name=str(uuid.uuid4()), global_memory=8 << 20, **capabilities)
    monkeypatch.setattr(backend, "describe", lambda: device)
    monkeypatch.setattr(backend, "build", lambda plan: (build(plan), built.append(plan.launches[-1]))[0])
    monkeypatch.setattr("tuner.measure.peaks.shortlist", lambda *_: [])
    device_peaks(backend, clock, [StepCost(None, None, "", Work(1, 1, (arithmetic,)), 1e9)])
    return [launch.program.options for launch in built if launch.kernel == "multiply_adds"]


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_the_kernel_for_the_integer_rate_builds(backend, kind, monkeypatch):
    assert "-DINTEGER=1" in kernels_of_a_rate(backend, INTEGER, monkeypatch, kind=kind)[-1]
