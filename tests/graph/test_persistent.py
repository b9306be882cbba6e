"""Launches as the phases of a persistent one: its waits, the kernels that can be phases, and tuning that chooses it."""

import math
import subprocess
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.drivers.compilers import usual_problems
from tests.graph.models import assert_agree, expected, inputs_of, model_of
from tests.native.tools import require
from tests.tuning.test_calls import saved_model
from tests.tuning.test_last_round import Priced
from tuner import Session, Table
from tuner.device.crews import crew_of, crew_threads
from tuner.device.executor import Executable
from tuner.device.probes import relay_plan
from tuner.frontends.opening import open_model
from tuner.graph import persistent as runs
from tuner.graph.choices import default_for
from tuner.graph.joining import with_names_of
from tuner.measure.machines import Machine
from tuner.ops.core.family import make_plan, shortlist
from tuner.ops.core.tensor import TensorInfo
from tuner.plan.joining import memory_of
from tuner.plan.memory import shared_buffers
from tuner.plan.phases import KERNEL, can_be_phase, persistent
from tuner.plan.plan import Launch, Memory, Program, Scalar
from tuner.plan.sources import kernel_source
from tuner.runtime.fallback import Fallback
from tuner.runtime.models.loaded_model import read_array
from tuner.runtime.models.model_plans import ModelPlanner
from tuner.table.entry import Entry
from tuner.table.lookup import Lookup
from tuner.tuning.models import phase_round
from tuner.tuning.models.last_round import LastRound
from tuner.tuning.options import Options
from tuner.tuning.store import ResultStore
from tuner.workloads import read_workloads

H100 = Path(__file__).parents[2] / "results" / "nvidia-h100-80gb-hbm3.json"
SUMS = Program("""kernel void sums(global const int *from, global int *to, int step) {
    const int id = get_global_id(1) * get_global_size(0) + get_global_id(0);
    to[id] = from[id] + from[(id + step) % (get_global_size(0) * get_global_size(1))] + get_local_id(1);
}
""")


@pytest.fixture
def crew(rt):
    if not rt.device.group_waits:
        pytest.skip("the device's work-groups cannot wait for each other")
    return crew_of(rt.device, crew_threads(rt.device)[0])


def test_the_probe_passes(rt, crew):
    passed = rt.executor.upload(np.zeros(count := crew.groups * crew.threads, np.int32))
    Executable(rt.executor, relay_plan(rt.device)).run({"passed": passed})
    assert (read_array(rt.queue, passed, (count,), np.int32) == 1).all()


def test_it_ends_however_many_groups_run_at_once_and_splits_where_buffers_are_too_many(rt, crew):
    names, values = [f"x{number}" for number in range(13)], np.random.default_rng(0).integers(99, size=60, dtype="i4")
    launches = [
        Launch(SUMS, "sums", (10, 6), (5, 2), (Memory(source), Memory(target), Scalar("int32", 7 + number % 2)))
        for number, (source, target) in enumerate(pairwise(names))
    ]
    plan, wanted = persistent(launches, replace(crew, argument_bytes=64), {}, "counters"), values
    for number in range(len(launches)):
        wanted = wanted + np.roll(wanted, -7 - number % 2) + np.arange(60) // 10 % 2
    assert (len(plan.steps), len({launch.program for launch in plan.steps})) == (3, 1)
    for groups in (1, crew.groups, 50 * crew.groups):
        steps = tuple(replace(launch, global_size=(groups * crew.threads,)) for launch in plan.steps)
        executable = Executable(rt.executor, replace(plan, steps=steps))
        for _ in range(2):
            memory = {name: rt.executor.upload(values) for name in names}
            executable.run(memory)
            np.testing.assert_array_equal(read_array(rt.queue, memory[names[-1]], (60,), np.int32), wanted)


def test_a_launch_with_few_buffers_leads_one_with_many():
    names = [f"x{number}" for number in range(100)]
    launches = [
        Launch(SUMS, "sums", (64,), (32,), (Memory(a), Memory(b), Scalar("int32", 7))) for a, b in pairwise(names)
    ]
    for leads, buffers in ((True, [25, 76]), (False, [100])):
        plan = persistent(launches, crew_of(Table.load(H100).device, 256), {}, "counters", leads=leads)
        assert [len(memory_of([launch]) - {"counters"}) for launch in plan.steps] == buffers


@pytest.mark.parametrize("target", ["cpu", "nvidia"])
def test_every_kernel_that_can_be_a_phase_compiles_beside_itself_and_all_others(rt, target, tmp_path):
    require("clang-15")
    device = Table.load(H100).device if target == "nvidia" else rt.device
    if device.kind == "gpu" and target == "cpu":
        pytest.skip("the tests' device is no CPU")
    crew, by_kernel = crew_of(device, crew_threads(device)[0]), {}
    for problem in {problem.category: problem for problem in usual_problems()}.values():
        for config in {config.family: config for config in reversed(shortlist(problem, device))}.values():
            plan = with_names_of(call := problem.dense_call(), make_plan(config, call, device))
            for launch in () if plan.images else plan.steps:
                if len(by_kernel.get(getattr(launch, "kernel", ""), ())) < 2 and can_be_phase(launch, crew):
                    by_kernel.setdefault(launch.kernel, {})[launch.program] = launch
    assert len(by_kernel) > 15
    launches = [launch for own in by_kernel.values() for launch in own.values()]
    (tmp_path / "k.cl").write_text(persistent(launches, crew, {}, "counters").steps[0].program.source)
    own = (
        ("--target=nvptx64-nvidia-nvcl",) if target == "nvidia" else ("-DPOCL_DEVICE_ADDRESS_BITS", "-march=x86-64-v4")
    )
    subprocess.run(
        [
            "clang-15",
            "-x",
            "cl",
            "-cl-std=CL1.2",
            "-cl-no-stdinc",
            "-include",
            "opencl-c.h",
            "-w",
            "-fsyntax-only",
            *own,
            tmp_path / "k.cl",
        ],
        check=True,
    )


@pytest.fixture
def tuned(rt, crew, tmp_path):
    """Takes what a persistent launch costs, where any other costs 100. Gives the model's file, and its session."""
    nodes = (
        " ".join(f"p{i} = LogSoftmax<axis=0>(x{i or ''}) x{i + 1} = Softmax(p{i})" for i in range(5)) + " y = Neg(x5)"
    )
    path = saved_model(tmp_path / "m.onnx", nodes)
    [model], machine, table = read_workloads([path]).runnable, Machine(), tmp_path / "t.json"

    def run(price):
        with ResultStore(table, rt.device, Options()) as store:
            for key in model.calls:
                store.put(Entry(key.problem, default_for(key, rt.device), 10, 10, context=key.context))
        with ResultStore(table, rt.device, Options()) as store, machine.backend(machine.choose()) as backend:
            priced = Priced(backend, lambda own: sum(price if f"void {KERNEL}(" in p.source else 100 for p, _ in own))
            LastRound(model, store, priced, None, set()).run(math.inf)
        return onnx.load(path), Session(path, Table.load(table))

    return run


@pytest.mark.parametrize(("price", "launches"), [(300, 1), (5000, 11)])
def test_tuning_joins_a_models_steps_where_that_is_faster(tuned, price, launches):
    model, session = tuned(price)
    inputs = inputs_of(model)
    assert_agree(session.run(inputs), expected(model, inputs))
    assert session.plan(inputs).launches == launches


def test_a_persistent_launch_that_gives_other_values_is_not_taken(tuned, monkeypatch):
    monkeypatch.setattr(runs, "persistent", lambda launches, *rest, **named: persistent(launches[:-1], *rest, **named))
    monkeypatch.setattr(phase_round, "crew_threads", lambda device: crew_threads(device)[:1])
    model, session = tuned(300)
    assert session.plan(inputs_of(model)).launches == 11


def test_buffers_are_shared_alike_whatever_the_order_of_a_steps_names():
    sizes, uses = dict.fromkeys("abcde", 8), ["ab", "bcd", "de"]
    assert shared_buffers(sizes, uses) == shared_buffers(sizes, [names[::-1] for names in uses])


@pytest.mark.parametrize(("layers", "rows", "joins"), [(20, 16, True), (6, 16, False), (20, 100_000, False)])
def test_a_gpu_joins_many_short_steps_without_a_table(layers, rows, joins):
    nodes = " ".join(f"p{i} = MatMul(x{i}, w) x{i + 1} = Relu(p{i})" for i in range(layers))
    model = model_of(f"g (float[{rows}, 512] x0, float[512, 512] w) => (float[] x{layers}) {{ {nodes} }}", "w")
    device, inputs = Table.load(H100).device, {"x0": TensorInfo((rows, 512), "float32")}
    fallback = Fallback(device, Lookup([], device), lambda plan: None)
    plan = ModelPlanner(open_model(model), "float16", progress=False).plan(inputs, fallback)
    assert plan.launches == (1 if joins else sum(len(step.plan.steps) for step in plan.steps))
    assert len(plan.steps) >= layers


@pytest.mark.parametrize("statement", ["", "AWAIT_INPUTS();"])
def test_a_phase_waits_at_its_start_unless_it_says_where(statement):
    source = f"{kernel_source('common/warps.h')}\nkernel void own(global int *out) {{\n    {statement} *out = 1;\n}}\n"
    launches = [Launch(Program(source), "own", (256,), (256,), (Memory(name),)) for name in "ab"]
    [launch] = persistent(launches, crew_of(Table.load(H100).device, 256), {}, "counters").steps
    assert ("; phase_await(phase); PHASE_RUN(" in launch.program.source) == (not statement)
