"""Packed programs in the C runtime: its edit of real PTX, its arguments, and the plain program in their place."""

import subprocess
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from tests.native.tools import NATIVE, compile_c, loaded, require, system_driver
from tuner import MatMul
from tuner.device.builds.programs import retarget
from tuner.device.nvidia.packing import packed_ptx
from tuner.ops.core.family import default_config, make_plan
from tuner.plan.packing import driver_arguments, packed
from tuner.plan.plan import Launch, Memory, PackedProgram, Plan, Program, Scalar, Value
from tuner.remote.backend import RemoteBackend
from tuner.remote.building import agent_version
from tuner.remote.connection import Connection
from tuner.remote.machine import RemoteMachine
from tuner.remote.transports import Transport

TYPES = {"char": "int8", "long": "int64", "short": "int16", "float": "float32", "int": "int32"}
KINDS = [*TYPES] * 3
NUMBERS = [Scalar(TYPES[kind], (-2) ** (index % 7) + index) for index, kind in enumerate(KINDS)]
ARGS = (*NUMBERS[:4], Memory("out"), *NUMBERS[4:], Memory("x"), Value("float32", "by"))
COMPILERS = {
    "clang-15": ("kernel", "global", "-x cl --target=nvptx64-nvidia-nvcl -O2 -S"),
    "nvcc": ('extern "C" __global__', "", "-x cu -arch=sm_90 -ptx"),
}


def source(kernel="kernel", space="global"):
    """The names of the kernels around `sum` hold its name."""
    parameters = [f"{kind} n{index}" for index, kind in enumerate(KINDS)]
    parameters.insert(4, f"{space} float *out")
    terms = " + ".join(f"{index + 1} * n{index}" for index in range(len(KINDS)))
    return f"""{kernel} void sum2({space} int *out, int n) {{ *out = n; }}
    {kernel} void sum({", ".join(parameters)}, {space} float *x, float by) {{ *out = {terms} + by * x[3]; }}
    {kernel} void a_sum({space} int *out, int n) {{ *out = n; }}"""


def summing(text, target=None):
    return packed(Launch(Program(text, (), target), "sum", (1,), None, ARGS))


@pytest.fixture(scope="module", params=COMPILERS)
def ptx(request, tmp_path_factory):
    require(request.param)
    directory, (kernel, space, options) = tmp_path_factory.mktemp("ptx"), COMPILERS[request.param]
    (directory / "source").write_text(source(kernel, space))
    subprocess.run([request.param, *options.split(), "source", "-o", "ptx"], cwd=directory, check=True)
    return (directory / "ptx").read_text() + "// The fake driver builds only a text with the word kernel.\n"


@pytest.fixture
def launched(run, fake, tmp_path):
    """Gives the bytes of each argument that the fake driver got, in the order of their indices."""

    def arguments(launch, count, **env):
        log = tmp_path / "arguments"
        log.write_text("")
        assert run(Plan((launch,)), 4, "x=x", "by:2", FAKE_ARGUMENTS=str(log), sum=str(count), **fake, **env) == [0]
        indices, values = zip(*(line.split(":") for line in log.read_text().splitlines()), strict=True)
        assert list(map(int, indices)) == list(range(count))
        return [bytes.fromhex(value) for value in values]

    return arguments


@pytest.mark.parametrize("target", [None, "sm_90a"])
def test_the_driver_gets_the_ptx_and_the_struct_that_python_makes(launched, tmp_path, ptx, target):
    launch = summing(ptx, target)
    assert launched(launch, 3)[-1] == driver_arguments(launch, {"by": 2})[-1].data
    plain = retarget(ptx.encode(), target) if target else ptx.encode()
    edited = loaded(tmp_path)[-1].removeprefix("binary:")
    assert edited == packed_ptx(launch.program, plain).decode() != plain.decode()
    if "NVIDIA" in ptx:
        (tmp_path / "edited.ptx").write_text(edited)
        subprocess.run(["ptxas", f"-arch={target or 'sm_90'}", "edited.ptx"], cwd=tmp_path, check=True)


def test_a_packed_binary_is_cached_beside_the_plain_one(launched, tmp_path, ptx):
    launch = summing(ptx)
    first, made = launched(launch, 3, CACHE="cache")[-1], loaded(tmp_path)
    assert (launched(launch, 3, CACHE="cache")[-1], loaded(tmp_path)) == (first, made[1:])
    launched(replace(launch, program=launch.program.plain), len(ARGS), CACHE="cache")
    assert loaded(tmp_path) == [f"binary:{ptx}"]


@pytest.mark.parametrize(
    ("old", "new", "env"),
    [
        (".entry", ".other", {}),
        (".entry sum(", ".entry sum(.param .u32 hidden,", {}),
        ("[sum_param_0]", "[sum_param_99]", {}),
        ("", "", {"FAKE_REFUSED": ".b8 sum_param_2["}),
        ("", "", {}),
    ],
    ids=["no PTX", "other parameters", "an unknown parameter", "refused", "loaded with another count of arguments"],
)
def test_the_plain_program_takes_its_arguments_one_by_one_where_the_edit_fails(launched, ptx, old, new, env):
    assert old in ptx
    given = launched(summing(ptx.replace(old, new)), len(ARGS), **env)
    numbers = [np.array(number.value, number.dtype).tobytes() for number in (*NUMBERS, Scalar("float32", 2))]
    assert [value for value, arg in zip(given, ARGS, strict=True) if not isinstance(arg, Memory)] == numbers


def test_a_packed_launch_gives_the_right_sum_and_its_value_can_change(run):
    wanted = sum((index + 1) * number.value for index, number in enumerate(NUMBERS)) + 2 * 3
    assert run(Plan((summing(source()),)), 4, "x=x", "by:5", "run", "by:2") == [wanted]


@pytest.mark.parametrize("change", [{"kernel": "sum2"}, {"args": ARGS[1:]}, {"args": ARGS[::-1]}])
def test_a_launch_that_does_not_fit_its_packed_program_is_refused(run, fake, change):
    assert "not its packed program's" in run(Plan((replace(summing(source()), **change),)), 4, **fake)


def test_the_agent_multiplies_with_packed_programs_just_where_the_driver_has_ptx(tmp_path, monkeypatch):
    """It needs only cc, so that it runs on a machine with an NVIDIA GPU too."""
    require("cc")
    for name, value in system_driver().items():
        monkeypatch.setenv(name, value)
    agent = compile_c(tmp_path / "agent", "-std=c99", f'-DAGENT_VERSION="{agent_version()}"', NATIVE / "agent.c")
    machine, cache = RemoteMachine(Transport("local"), agent), tmp_path / "cache"
    device = machine.devices[0]
    problem = MatMul(*[1024 if device.inline_ptx else 32] * 3, dtype="float16")
    plan = make_plan(default_config(problem, device), problem.dense_call(), device)
    plan = replace(plan, steps=tuple(map(packed, plan.steps)))
    assert any(isinstance(step.program, PackedProgram) for step in plan.steps)
    lhs, rhs = np.random.default_rng(0).integers(-1, 2, (2, problem.m, problem.m)).astype("float16")

    def multiply():
        with closing(Connection([str(agent), "serve", str(cache)])) as connection:
            backend = RemoteBackend(connection, machine.indexes[0], device, keep=False)
            memory = {name: backend.allocate(lhs.nbytes) for name in ("lhs", "rhs", "out")}
            backend.write(memory["lhs"], lhs)
            backend.write(memory["rhs"], rhs)
            values = problem.default_values(problem.dense_call().epilogue)
            backend.run(backend.bind(backend.build_unchecked(plan, store=True), memory, values))
            out = np.frombuffer(backend.read(memory["out"])(), "float16").reshape(lhs.shape)
        np.testing.assert_array_equal(out, lhs.astype("float32") @ rhs.astype("float32"))

    multiply()
    # Without the plain binaries of packed programs, only a runtime that falls back on them would store them again.
    stored = {path: path.read_bytes() for path in cache.iterdir()}
    keys = [f"\0{step.kernel}\0,".encode() for step in plan.steps if isinstance(step.program, PackedProgram)]
    edited = {path for path, data in stored.items() if any(key in data for key in keys)}
    assert len(edited) == len(keys) * device.inline_ptx
    if edited:
        for path in stored.keys() - edited:
            path.unlink()
        multiply()
        assert len(list(cache.iterdir())) == len(stored) - len(edited)
