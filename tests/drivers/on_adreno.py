"""Run under the Adreno profile by test_profiles.py. The layer reads its settings at each call, so tests change them."""

import ctypes
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pytest

from tests.custom.conftest import write_scale_files
from tests.drivers.mobile_net import built_runner, check_activations_in_images
from tests.stress.profiles import check_call
from tuner import CltuneWarning, Conv2d, Floor, MatMul, MatMulKernelInfo, Runtime, Table, load_spec, tune, tuned_kernel
from tuner.device import discovery, loader
from tuner.device.queries import DeviceInfo
from tuner.errors import BuildError
from tuner.ops.core.family import complete, default_config, make_plan
from tuner.table.entry import Entry, RunnerUp
from tuner.tuning.progress import Listener

A, B = (np.random.default_rng(0).integers(-4, 5, shape).astype(np.float32) for shape in ((8, 16), (16, 64)))
PROBLEM = MatMul(8, 64, 16)
WIDE, NARROW = (complete({"family": "direct", "group_m": side, "group_n": side}, PROBLEM) for side in (16, 4))


@pytest.fixture
def log(tmp_path, monkeypatch):
    """Gives the lines that the layer has logged since it was last called."""
    monkeypatch.setenv("FAKE_LOG", str(path := tmp_path / "log"))
    path.touch()
    with path.open() as file:
        yield lambda: file.read().splitlines()


def runtime_with(rt, problem, config, *runners_up, **options):
    entry = Entry(problem, config, 1.0, 100.0, runners_up=tuple(RunnerUp(runner_up, 2.0) for runner_up in runners_up))
    return Runtime(Table(rt.device, {problem: entry}), **options)


@pytest.mark.parametrize("reported", ["128", "1024"], ids=["asked", "found at the launch"])
def test_a_stored_config_gives_way_to_its_runner_up_once_and_for_good(rt, reported, monkeypatch, log, tmp_path):
    monkeypatch.setenv("FAKE_GROUP_LIMIT", reported)
    rt = runtime_with(rt, PROBLEM, WIDE, NARROW, record=tmp_path / "misses.jsonl")
    with pytest.warns(CltuneWarning, match="cannot run the stored config.*(of 128, not of 256|WORK_GROUP)") as said:
        np.testing.assert_array_equal(rt.matmul(A, B), A @ B)
    assert len(said) == 1
    assert any(line.startswith("refused") for line in log()) == (reported == "1024")
    choice = rt.lookup.choose(PROBLEM)
    assert (choice.config, choice.source) == (NARROW, "fallback")
    assert '"matmul"' in (tmp_path / "misses.jsonl").read_text()

    with warnings.catch_warnings(action="error"):
        np.testing.assert_array_equal(rt.matmul(A, B), A @ B)
        np.testing.assert_array_equal(rt.matmul(cl_array.to_device(rt.queue, A), B).get(), A @ B)
    assert [line.split()[0] for line in log()] == ["launch"] * 2


def test_a_predicted_config_gives_way_too(rt):
    rt = runtime_with(rt, MatMul(8, 64, 20), WIDE, NARROW)
    with pytest.warns(CltuneWarning, match="the predicted config"):
        np.testing.assert_array_equal(rt.matmul(A, B), A @ B)


def test_a_callers_config_raises(rt):
    with pytest.raises(cl.LogicError, match="INVALID_WORK_GROUP_SIZE"):
        rt.matmul(A, B, config=WIDE)


@pytest.mark.parametrize("fault", ["FAKE_NO_BUILD", "FAKE_NO_LAUNCH"])
def test_a_default_that_fails_gives_way_to_another_family(rt, fault, monkeypatch, tmp_path, log):
    problem = MatMul(1, 64, 16)
    default = default_config(problem, rt.device)
    monkeypatch.setenv("CLTUNE_CACHE", str(tmp_path))
    monkeypatch.setenv(fault, make_plan(default, problem.dense_call(), rt.device).steps[0].kernel)
    rt = Runtime()
    with pytest.warns(CltuneWarning, match="the default config") as said:
        np.testing.assert_array_equal(rt.matmul(A[:1], B), A[:1] @ B)
    assert len(said) == 1
    assert rt.lookup.choose(problem).config.family != default.family
    log()
    with warnings.catch_warnings(action="error"):
        np.testing.assert_array_equal(rt.matmul(A[:1], B[:, :56]), A[:1] @ B[:, :56])
    assert "build refused 1" not in log()


def test_a_product_runs_in_smaller_work_groups_than_any_default_has(monkeypatch):
    monkeypatch.setenv("FAKE_GROUP_LIMIT", "8")
    monkeypatch.setenv("FAKE_LAUNCH_LIMIT", "8")
    with pytest.warns(CltuneWarning, match="cannot run"):
        check_call(Runtime(), MatMul(40, 48, 56), dense=True)


def test_the_copy_of_a_view_is_narrowed_and_the_config_stays(rt, monkeypatch):
    monkeypatch.setenv("FAKE_GROUP_LIMIT", "64")
    monkeypatch.setenv("FAKE_LAUNCH_LIMIT", "64")
    rt, stepped = runtime_with(rt, PROBLEM, NARROW), np.repeat(A, 2, axis=1)
    with warnings.catch_warnings(action="error"):
        np.testing.assert_array_equal(rt.matmul(cl_array.to_device(rt.queue, stepped)[:, ::2], B).get(), A @ B)
    assert rt.lookup.choose(PROBLEM).source == "exact"


@pytest.mark.filterwarnings("ignore::tuner.CltuneWarning")
@pytest.mark.parametrize(("fault", "error"), [("FAKE_NO_BUILD", BuildError), ("FAKE_NO_LAUNCH", cl.Error)])
def test_where_nothing_works_the_cause_is_raised_and_a_later_call_starts_afresh(fault, error, monkeypatch, tmp_path):
    monkeypatch.setenv("CLTUNE_CACHE", str(tmp_path))
    monkeypatch.setenv("FAKE_GROUP_LIMIT", "1024")
    monkeypatch.setenv("FAKE_LAUNCH_LIMIT", "1024")
    monkeypatch.setenv(fault, "map")
    rt = Runtime()
    with pytest.raises(error):
        rt.floor(A / 3)
    monkeypatch.delenv(fault)
    np.testing.assert_array_equal(rt.floor(A / 3), np.floor(A / 3))
    assert rt.lookup.choose(Floor(A.size)).source == "default"


@pytest.mark.parametrize("reported", ["8", "1024"], ids=["asked", "found at the launch"])
def test_a_users_kernel_falls_back(rt, reported, monkeypatch, tmp_path):
    monkeypatch.setenv("FAKE_GROUP_LIMIT", reported)
    monkeypatch.setenv("FAKE_LAUNCH_LIMIT", "8")
    spec = load_spec(write_scale_files(tmp_path, ("GROUP = [8, 16]", "GROUP = [16, 8]")))
    rt, values = Runtime(), np.arange(100, dtype=np.float32)
    x, y = (cl_array.to_device(rt.queue, values) for _ in "xy")
    with pytest.warns(CltuneWarning, match="the default config"):
        (kernel := tuned_kernel(rt, spec))(x, y)
    assert (kernel.source, kernel.local_size) == ("fallback", (8,))
    np.testing.assert_array_equal(y.get(), 2 * values)


def test_tuning_goes_on_from_a_default_that_the_driver_refuses(rt, tmp_path):
    [result] = tune(Floor(4096), listener=Listener(), trials=1, workers=1, table=tmp_path / "t.json")
    assert default_config(Floor(4096), rt.device).group_size > result.config.group_size == 128
    assert result.default_time_us


def test_a_config_that_lays_out_its_weights_and_reads_an_image_is_tuned(rt, tmp_path):
    layer = Conv2d(1, 9, 9, 16, 16, 3, 3, padding=1, groups=16, const_weights=True)
    values = {"family": "depthwise", "row_loop": True, "lhs_image": True, "group_size": 64}
    [result] = tune(layer, listener=Listener(), trials=1, workers=1, set=values, table=tmp_path / "t.json")
    assert result.config.lhs_image


@pytest.mark.parametrize("properties", [0, cl.command_queue_properties.PROFILING_ENABLE])
def test_another_queue_is_flushed_before_its_event_is_awaited(rt, properties):
    other, gate = cl.CommandQueue(rt.queue.context, properties=properties), cl.UserEvent(rt.queue.context)
    writer = Runtime(queue=other)
    a, product = cl_array.to_device(other, A), cl_array.empty(rt.queue, (8, 64), np.float32)
    a.events[:] = [gate]  # holds the writer's launches back, so that they are still pending when they are awaited
    try:
        written = writer.matmul(a, B, config=NARROW)
        floors = rt.floor(written, config={"family": "vector"})
        writer.matmul(a, B, config=NARROW, out=product)
        doubled = product + product
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    np.testing.assert_array_equal(floors.get(), A @ B)
    np.testing.assert_array_equal(doubled.get(), 2 * A @ B)


@pytest.mark.parametrize(("skew", "aliases"), [(0, 1), (128, 0)])
def test_host_memory_that_an_image_cannot_lie_on_is_copied(rt, skew, aliases, log):
    def on_host(values):
        room = np.zeros(values.nbytes + 2048, np.uint8)
        host = room[-room.ctypes.data % 1024 + skew :][: values.nbytes]
        host[:] = values.reshape(-1).view(np.uint8)
        memory = cl.Buffer(rt.queue.context, cl.mem_flags.USE_HOST_PTR, hostbuf=host)
        return cl_array.Array(rt.queue, values.shape, values.dtype, data=memory)

    config = MatMulKernelInfo(n0=4, export_rhs_to_cl_image=True)
    rhs = on_host(B)  # it owns the host's memory, which must outlive the kernel
    np.testing.assert_array_equal(rt.matmul(A, rhs, config=config).get(), A @ B)
    out = on_host(np.zeros((1, 2, 4, 64), np.float32))
    config = {"family": "direct", "n0": 4, "export_output_to_cl_image": True}
    rt.conv2d(A.reshape(1, 2, 4, 16), B.T.reshape(64, 1, 1, 16), out=out, config=config)
    np.testing.assert_array_equal(out.get().reshape(8, 64), A @ B)
    assert log().count("image aliased 1") == 2 * aliases


def test_by_default_a_models_activations_stay_in_images(rt, tmp_path, monkeypatch):
    library = next(Path(cl.__file__).parent.glob(".libs/libOpenCL*"))
    monkeypatch.setenv("CLTUNE_OPENCL_LIBRARY", str(library))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(library.parent))
    monkeypatch.setenv("FAKE_GROUP_LIMIT", "256")
    monkeypatch.setenv("FAKE_LAUNCH_LIMIT", "256")
    check_activations_in_images(Table(rt.device, {}), tmp_path, built_runner(tmp_path))


def test_on_windows_the_loader_itself_is_asked_and_without_one_launches_still_work(rt, monkeypatch, request):
    library = loader.opencl()
    request.addfinalizer(loader.opencl.cache_clear)
    monkeypatch.setattr(loader, "sys", SimpleNamespace(platform="win32"))
    for found, alignment in ((library, 16), (object(), 0)):
        loader.opencl.cache_clear()
        monkeypatch.setattr(ctypes, "CDLL", lambda name, found=found: found if name.endswith(".dll") else object())
        assert discovery._answer(rt.queue.device, DeviceInfo.IMAGE_PITCH_ALIGNMENT) == alignment
        np.testing.assert_array_equal(Runtime().matmul(A, B, config=NARROW), A @ B)
