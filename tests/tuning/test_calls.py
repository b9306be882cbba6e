"""A model's calls are what is tuned: their cases, their entries, and the commands that read those."""

import json
from concurrent.futures import Future
from dataclasses import replace

import numpy as np
import onnx
import pytest

from tuner import InputError, MatMul, Table, tune
from tuner.graph.choices import default_for, is_timed, model_choice
from tuner.measure.cases import store_cases
from tuner.measure.machines import Machine
from tuner.measure.outcome import CandidateError, Timing
from tuner.measure.pool import Pool
from tuner.measure.requests import Build, Load, Verify
from tuner.measure.worker import DeviceWorker
from tuner.ops.attention.masking import Masking
from tuner.ops.attention.problem import attention_call
from tuner.ops.core.activations import Activation
from tuner.ops.core.call_cases import cases_of
from tuner.ops.core.context import CallKey, Context, context_of
from tuner.ops.core.epilogue import Epilogue
from tuner.ops.core.family import make_plan, shortlist
from tuner.ops.core.tensor import TensorInfo
from tuner.ops.gemm.lowering import EpilogueOptions, Quantization
from tuner.ops.map.problem import copy_call
from tuner.ops.matmul.problem import matmul_call
from tuner.ops.normalize.problem import normalize_call
from tuner.ops.softmax.problem import softmax_call
from tuner.plan import wire
from tuner.table.diff import diff_tables
from tuner.table.entry import Entry
from tuner.table.lookup import Lookup
from tuner.table.merge import merge_tables
from tuner.tuning.progress import Listener
from tuner.tuning.trials import with_launches
from tuner.workloads import read_workloads

T = TensorInfo
SLICE = T((5, 24), strides=(160, 4), offset=4000)
PRODUCT = {"lhs": T((5, 40)), "rhs": T((40, 24), constant=True), "bias": T((24,)), "out": SLICE}
INTEGERS = {"lhs": T((5, 40), "uint8"), "rhs": T((40, 24), "int8"), "bias": T((24,), "int32")}
HEADS = T((2, 2, 6, 8), strides=(1152, 32, 192, 4), offset=64)
CALLS = {
    "sliced product": matmul_call(PRODUCT | {"residual": T((5, 24))}, EpilogueOptions(Activation("logistic"), 2.0)),
    "mixed signs": matmul_call(
        INTEGERS | {"channel_scales": T((24,)), "out": T((5, 24), "uint8")},
        EpilogueOptions(Activation("bounded_relu"), quantization=Quantization(7, 0, "uint8"), ties_to_even=True),
    ),
    "reversed copy": copy_call(T((5, 24), strides=(-96, 4), offset=384), SLICE),
    "scale for each slice": normalize_call(T((6, 6)), T((6, 6)), [1], scale=T((6, 1))),
    "mask for each row": softmax_call(T((2, 3, 9)), T((2, 3, 9)), [2], mask=T((2, 1, 9)), kept=T((9,), "bool")),
    "masked heads": attention_call(
        dict.fromkeys("qkv", HEADS) | {"mask": T((2, 1, 1, 6)), "out": T(HEADS.shape)}, True, None, Masking("no", -1e4)
    ),
}


def key_of(call):
    return CallKey(call.problem, context_of(call))


@pytest.fixture
def verify(rt, tmp_path):
    """Runs a config's plan for a call on all the key's cases. Without them, the default and the key's own call."""
    machine = Machine()

    def run(key, call=None, config=None):
        plan = make_plan(config or default_for(key, rt.device), call or key.call, rt.device)
        cases = store_cases(cases_of(key, np.random.default_rng(0)), tmp_path)
        with machine.backend(machine.choose()) as backend:
            worker = DeviceWorker(backend)
            for request in (Build([wire.encode(plan)]), Load(tmp_path, cases), Verify()):
                worker.handle(request)
        return plan

    return run


@pytest.mark.parametrize("name", CALLS)
def test_a_trial_verifies_the_programs_of_the_call_itself(rt, verify, name):
    key = CallKey.from_json(json.loads(json.dumps(key_of(CALLS[name]).to_json(), allow_nan=False)))
    assert key == key_of(CALLS[name])
    plans = (verify(key), make_plan(default_for(key, rt.device), CALLS[name], rt.device))
    verified, run = ([launch.program for launch in plan.launches] for plan in plans)
    assert verified == run


def test_a_call_with_another_activation_is_wrong(verify):
    key = key_of(CALLS["sliced product"])
    with pytest.raises(CandidateError, match="are wrong"):
        verify(key, replace(key.call, epilogue=replace(key.call.epilogue, function="hard_sigmoid")))


def test_a_write_between_the_rows_of_a_slice_is_wrong(verify):
    key = key_of(copy_call(T((5, 24), strides=(160, 4)), T((5, 24), strides=(160, 4))))
    with pytest.raises(CandidateError, match="64 of 184 elements are wrong"):
        verify(key, copy_call(T((184,)), T((184,))))


def test_slices_at_equally_aligned_places_are_one_call():
    first, second, odd = (key_of(copy_call(T((5, 24)), replace(SLICE, offset=at))) for at in (96, 4000, 4004))
    assert first == second != odd


@pytest.fixture
def two_entries(rt):
    call = CALLS["sliced product"]
    first, second = shortlist(call.problem, rt.device)[:2]
    plain = Entry(call.problem, first, 2.0)
    return plain, Entry(call.problem, second, 3.0, context=context_of(call))


def table_of(device, *entries):
    table = Table(device)
    for entry in entries:
        table.put(entry)
    return Table.from_json(json.loads(json.dumps(table.to_json())))


def test_a_lookup_tries_the_call_and_then_the_problem(rt, two_entries):
    (plain, own), call = two_entries, CALLS["sliced product"]

    def chosen(call, *tables):
        return model_choice(call, Lookup([table_of(rt.device, *table) for table in tables], rt.device), rt.device)

    assert chosen(call, [plain, own]).config == chosen(call, [own, plain]).config == own.config
    assert chosen(matmul_call(PRODUCT), [own, plain]).config == plain.config
    assert chosen(call, [plain], [own]).config == plain.config  # the user's table lies over the shipped one
    assert (chosen(matmul_call(PRODUCT), [own]).config, chosen(call, [plain]).source) == (own.config, "exact")


def test_merge_and_diff_keep_a_call_apart_from_its_problem(rt, two_entries):
    tables = {name: table_of(rt.device, entry) for name, entry in zip("ab", two_entries, strict=True)}
    merged = merge_tables(tables)
    assert [entry.key for entry in merged] == [entry.key for entry in two_entries]
    [change] = diff_tables(tables["a"], merged).changes
    assert (change.kind, change.to_json()["call"]) == ("added", two_entries[1].context.to_json())


def test_a_call_of_a_later_release_stays_and_a_damaged_one_is_refused(rt, two_entries):
    document = table_of(rt.device, two_entries[1]).to_json()
    [entry] = document["entries"]
    for later in ({"prologue": "x0 * x1"}, {"epilogue": {"function": "x -DOTHER"}}):
        table = Table.from_json(document | {"entries": [entry | {"call": later}]})
        assert (len(table), table.to_json()["entries"]) == (0, [entry | {"call": later}])
    for view in ({"shape": [5, "24"]}, {"shape": [5], "strides": [-4]}, {"shape": [5], "dtype": "U3"}, 7):
        with pytest.raises(InputError, match="entry 1: 'call' cannot be"):
            Table.from_json(document | {"entries": [entry | {"call": {"views": {"out": view}}}]})


def test_launches_that_outlast_a_candidate_are_its_time(rt):
    device, problem = replace(rt.device, launch_us=40), MatMul(64, 64, 64)
    plan = make_plan(shortlist(problem, device)[0], problem.dense_call(), device)

    def time_us(context, device_us, launches):
        steps = replace(plan, steps=plan.steps[:1] * launches)
        return with_launches(CallKey(problem, context), Timing(device_us), steps, device).time_us

    assert time_us(Context(), 50, 1) == 50 < 80 < time_us(Context(), 30, 2) < 81
    assert time_us(Context(), 500, 2) == 500
    assert time_us(None, 30, 2) == 30


def saved_model(path, nodes, given="float[8, 32] x", **weights):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 20]> g ({given}) => (float[] y) {{{nodes}}}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    onnx.save(model, path)
    return path


def test_weights_are_cold_in_a_model_that_no_cache_holds(tmp_path):
    def cold(width):
        weights = {"w": np.ones((width, width), np.float32)}
        model = saved_model(tmp_path / "m.onnx", "y = MatMul(x, w)", f"float[64, {width}] x", **weights)
        [key] = read_workloads([model]).tasks
        return key.context.cold

    assert (cold(64), cold(2100)) == (False, True)


def test_a_call_competes_with_its_problems_entry_and_a_slower_narrowed_winner_does_not_hide_that(
    rt, tmp_path, monkeypatch
):
    def with_the_entry_fastest(pool, cases, plans, *arguments, **options):
        timings = Future()
        timings.set_result([Timing(1.0 if plan == key.plan(plain.config, rt.device) else 9.0) for plan in plans])
        return timings

    key, options = key_of(matmul_call(PRODUCT)), {"listener": Listener(), "trials": 1, "table": tmp_path / "t.json"}
    [plain] = tune(key.problem, set={"family": "direct", "m0": 3}, **options)
    monkeypatch.setattr(Pool, "start_race", with_the_entry_fastest)
    tune([key], set={"family": "direct", "m0": 1}, **options)
    assert Table.load(options["table"]).get(key) is None
    tune([key], **options)
    assert Table.load(options["table"]).get(key).config == plain.config


def test_every_step_of_a_tuned_model_runs_what_was_timed(rt, cltune, tmp_path):
    nodes = "p = MatMul(x, w) r = Relu(p) q = MatMul(r, w) s = Add(q, x) t = Gather(s, i) y = Transpose(t)"
    weights = np.random.default_rng(0).random((32, 32), np.float32)
    model = saved_model(tmp_path / "m.onnx", nodes, "float[8, 32] x, int64[3] i", w=weights)
    [schedule] = read_workloads([model]).models.values()

    def timed(name):
        lookup, calls = Lookup([Table.load(tmp_path / name)], rt.device), [step.call for step in schedule.steps]
        return [is_timed(call, model_choice(call, lookup, rt.device).config, lookup, rt.device) for call in calls]

    cltune("matmul", "--shape", "8x32x32", "--const-rhs", "--trials", 1, "--table", "t.json")
    assert timed("t.json") == [False] * 3
    done = json.loads(cltune("run", model, "--trials", 2, "--table", "t.json", "--json").stdout)
    assert timed("t.json") == [True] * 3
    assert 0 < done["model"]["time_us"] <= done["model"]["default_time_us"]
    table = Table.load(tmp_path / "t.json")
    fused = {entry.context and entry.context.epilogue for entry in table if entry.problem.op == "matmul"}
    assert fused == {None, Epilogue("relu"), Epilogue(residual=True)}

    again = json.loads(cltune("run", model, "--trials", 2, "--table", "t.json", "--json").stdout)
    assert [result["resumed"] for result in again["results"]] == [2] * 4  # the two products race a fused one
    checked = json.loads(cltune("check", "t.json", "--tolerance", 100, "--strict", "--json").stdout)
    assert sum("call" in finding for finding in checked["entries"]) == 4
    assert "(residual" in cltune("show", "t.json").stdout
    assert len(cltune("export", "t.json", "--format", "csv", "-o", "-").stdout.splitlines()) == 1 + len(table.entries)
    assert "residual" in cltune("export", "t.json", "--format", "trials", "-o", "-").stdout
