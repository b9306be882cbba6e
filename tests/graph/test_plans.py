"""The configs that a model takes, its launches and memory, and how its programs are built."""

import re
import shutil
import subprocess
from importlib import resources
from pathlib import Path

import numpy as np
import onnx
import pytest

from tuner import MatMul, Table
from tuner.device.build_processes import build_processes
from tuner.device.builds.building import build_all
from tuner.device.builds.programs import cache_slot
from tuner.device.capabilities import Capabilities
from tuner.device.nvidia.packing import packed_ptx
from tuner.errors import BuildError
from tuner.frontends.opening import open_model
from tuner.graph.choices import model_choice
from tuner.graph.samples import model_inputs
from tuner.graph.scheduling import schedule_model
from tuner.ops.core.family import complete, make_plan
from tuner.plan.dtypes import DTYPES
from tuner.plan.joining import memory_of
from tuner.plan.packing import driver_arguments, packed
from tuner.plan.plan import Launch, Memory, Program, Scalar
from tuner.runtime.fallback import Fallback
from tuner.runtime.models.model_plans import model_plan
from tuner.table.entry import Entry, RunnerUp
from tuner.table.lookup import Choice, Lookup

H100 = Table.load(resources.files("tuner.results") / "nvidia-h100-80gb-hbm3.json")
CPU = Table(Capabilities("two cores", kind="cpu", compute_units=2, clock_mhz=2600, local_memory=2**21))
CALL = MatMul(128, 768, 3072, dtype="float16", const_rhs=True).dense_call()
WHOLE = complete({"family": "tma", "tile_m": 64, "tile_n": 128, "warpgroups": 1}, CALL.problem)
SPLIT = complete({**WHOLE, "split_k": 6}, CALL.problem)


def test_without_entries_a_gpu_takes_the_configs_with_one_launch():
    lookup = Lookup([], H100.device)
    lookup.substitute(CALL.problem, Choice(SPLIT, "predicted", ""))
    assert len(make_plan(SPLIT, CALL, H100.device).steps) == 2
    assert len(make_plan(model_choice(CALL, lookup, H100.device).config, CALL, H100.device).steps) == 1


@pytest.mark.parametrize(("time_us", "taken"), [(12, WHOLE), (30, SPLIT)])
def test_a_runner_up_with_one_launch_is_taken_if_it_is_little_slower(time_us, taken):
    entry = Entry(CALL.problem, SPLIT, 10, runners_up=(RunnerUp(WHOLE, time_us),))
    choice = model_choice(CALL, Lookup([Table(H100.device, {CALL.problem: entry})], H100.device), H100.device)
    assert (choice.config, choice.source) == (taken, "exact")


@pytest.mark.parametrize(("table", "growth"), [(CPU, 1.1), (H100, 1.5)], ids=["cpu", "h100"])
def test_resnet_50_takes_few_launches_and_little_memory(table, growth):
    """At most three tensors of 3.2 MB are alive at once."""
    model = open_model(Path(onnx.__file__).parent / "backend/test/data/light/light_resnet50.onnx")
    unbuilt = Fallback(table.device, Lookup([table], table.device), lambda plan: None)
    plan = model_plan(schedule_model(model, model_inputs(model, {}, {})), unbuilt)
    read, weights = memory_of(plan.plan.steps), {name: 4 * weight.size for name, weight in plan.weights.items()}
    kept = sum(scratch.nbytes for scratch in plan.plan.scratch) + sum(weights.get(name, 0) for name in read)
    assert plan.launches <= 60
    assert sum(weights.values()) < kept < growth * (sum(weights.values()) + 3 * 3.2e6)


def test_other_processes_fill_the_cache_and_pass_over_what_does_not_build(rt, tmp_path, monkeypatch):
    monkeypatch.setenv("CLTUNE_CACHE", str(tmp_path))
    programs = [Program(f"kernel void k(global int *x) {{ *x = {value}; }}") for value in ("1", "unknown", "2", "3")]
    with build_processes(rt.device) as build:
        build_all(build, programs, threads=2)
    assert [bool(cache_slot(program, rt.device).read()) for program in programs] == [True, False, True, True]


@pytest.mark.skipif(not shutil.which("clang-15"), reason="clang-15 is not installed; see docs/internals/development.md")
def test_the_edited_ptx_reads_each_number_from_its_place_in_the_struct():
    types = {"int": "int32", "long": "int64", "float": "float32"}
    numbers = {f"n{index}": (kind, index + 1) for index, kind in enumerate([*types, "int", "int"] * 3)}
    parameters = [f"{kind} {name}" for name, (kind, _) in numbers.items()]
    args = [Scalar(types[kind], value) for kind, value in numbers.values()]
    parameters.insert(4, "global volatile float *out")
    args.insert(4, Memory("out"))
    source = f"kernel void k({', '.join(parameters)}) {{ {''.join(f'*out = {name};' for name in numbers)} }}"
    command = ["clang-15", "-x", "cl", "--target=nvptx64-nvidia-nvcl", "-O2", "-S", "-", "-o", "-"]
    ptx = subprocess.run(command, input=source.encode(), capture_output=True, check=True).stdout

    launch = packed(Launch(Program(source), "k", (1,), None, tuple(args)))
    (buffer, struct), edited = driver_arguments(launch, {}), packed_ptx(launch.program, ptx).decode()
    assert buffer == Memory("out")
    assert re.findall(r"\.param [^\n]*?(k_param_[^,\s]+)", edited.partition("{")[0]) == [
        "k_param_0",
        f"k_param_1[{len(struct.data)}]",
    ]
    read = []
    for kind, bits, offset in re.findall(r"ld\.param\.([uf])(\d+)\s+%\w+, \[k_param_1\+(\d+)\]", edited):
        dtype = DTYPES[{"u": "int", "f": "float"}[kind] + bits].numpy
        assert int(offset) % dtype.itemsize == 0
        read.append(np.frombuffer(struct.data, dtype, 1, int(offset))[0])
    assert sorted(read) == [value for _, value in numbers.values()]
    with pytest.raises(BuildError):
        packed_ptx(launch.program, b"\x7fELF")
