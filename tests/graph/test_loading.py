"""The way from a schedule to a device, which `Session`, `bench` and bundles share."""

import weakref
from unittest.mock import Mock

import pytest

from tests.graph.models import inputs_of, model_of
from tests.graph.test_plans import CPU, H100
from tests.native.bundles import exported, first_plan
from tuner import Session, Table
from tuner.check import bench
from tuner.export.choices import runtime_lookup
from tuner.frontends.opening import open_model
from tuner.graph.loading import load_weights
from tuner.graph.scheduling import schedule_model
from tuner.ops.core.family import complete
from tuner.ops.core.tensor import TensorInfo
from tuner.plan import wire
from tuner.plan.joining import preparation_of, renamed
from tuner.plan.plan import Memory, PackedProgram, Plan
from tuner.runtime.fallback import Fallback
from tuner.runtime.models import session_plans
from tuner.runtime.models.model_plans import model_plan
from tuner.table.entry import Entry
from tuner.tuning.models import model_loading

LAYERS = model_of(
    """g (float[rows, 256] x, float[256, 256] u, float[256, 256] v, float[256, 256] w) => (float[] y) {
        a = MatMul(x, u) b = MatMul(a, v) c = MatMul(b, w) y = MatMul(c, u)
    }""",
    "u v w",
)
SCHEDULE = schedule_model(open_model(LAYERS), {"x": TensorInfo((64, 256), "float32")})


def unbuilt(table):
    return Fallback(table.device, runtime_lookup(table), lambda plan: None)


def launched(plan):
    """With the memory named by the order of its first use, since weights' names differ each time a model is opened."""
    names = dict.fromkeys(arg.name for launch in plan.launches for arg in launch.args if isinstance(arg, Memory))
    return wire.encode(Plan(renamed(plan, {name: str(number) for number, name in enumerate(names)}).launches))


class Buffer:
    """It stands for a buffer, and can be watched."""


def test_one_steps_raw_weights_are_held_at_a_time_and_no_weight_is_prepared_twice():
    problem = SCHEDULE.steps[0].call.problem
    table = Table(CPU.device, {problem: Entry(problem, complete({"family": "packed"}, problem), 1.0)})
    plan, raw, counts = model_plan(SCHEDULE, unbuilt(table)), weakref.WeakSet(), []

    def upload(name):
        raw.add(memory := Buffer())
        counts.append(len(raw))
        return memory

    def prepare(plan, memory):
        return {scratch.name: Buffer() for scratch in preparation_of(plan).scratch}

    weights = load_weights(plan, {}, upload, prepare)
    assert (counts, len(raw), len(weights)) == ([1, 1, 1], 0, 3)
    assert load_weights(plan, weights, upload=None, prepare=None) == weights


def test_where_binaries_are_ptx_a_session_bench_and_a_bundle_get_the_same_packed_launches(rt, tmp_path, monkeypatch):
    device, inputs = H100.device, inputs_of(LAYERS, rows=64)
    Table(device).save(table := tmp_path / "t.json")
    bundled = first_plan(exported(LAYERS, tmp_path, table, "--dim", "rows=64"))
    assert all(isinstance(launch.program, PackedProgram) for launch in bundled.steps)

    monkeypatch.setattr(session_plans, "LoadedModel", lambda plan, *_: Mock(plan=plan, shapes=lambda sizes: ()))
    opened = Session(LAYERS, queue=rt.queue)
    opened.runtime.engine.fallback = unbuilt(Table(device))
    assert launched(opened.plan(inputs).plan) == launched(bundled)

    monkeypatch.setattr(model_loading, "DeviceModel", loaded := Mock(side_effect=InterruptedError))
    with pytest.raises(InterruptedError):
        bench.benchmark(SCHEDULE, inputs, runtime_lookup(Table(device)), Mock(describe=lambda: device))
    assert launched(loaded.call_args.args[1].plan) == launched(bundled)
