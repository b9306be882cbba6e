"""The C runtime, built with sanitizers, on the system's PoCL and on a driver that records what it is given."""

import os
import re
import subprocess

import numpy as np
import pytest

from tests.native.tools import (
    HERE,
    NATIVE,
    SANITIZED,
    STRICT,
    compile_c,
    loaded,
    require,
    system_driver,
)
from tuner import MatMul, Table
from tuner.device.builds.programs import retarget
from tuner.device.capabilities import Capabilities
from tuner.ops.core.family import complete, make_plan, shortlist
from tuner.plan import wire
from tuner.plan.dtypes import DTYPES
from tuner.plan.plan import Bytes, Launch, Local, Memory, Plan, Program, Scalar, Scratch, Value
from tuner.table.entry import Entry, RunnerUp

EXAMPLE = NATIVE.parent / "examples/c/with_runtime.c"
SCALE = """kernel void scale(global float *out, global float *x, float by, long add, local float *l, global int *none) {
    l[0] = x[get_global_id(0)] * by;
    out[get_global_id(0)] = l[0] + add + (none != 0);
}"""
SCALE_ARGS = (Memory("out"), Memory("x"), Value("float32", "by"), Scalar("int64", -3), Local(4), None)
PTX = """.version 8.0
.target  sm_90
.entry other() .reqntid 32, 1, 1
{ }
.entry kernel(out)
.reqntid 384, 1, 1
{
    //cltune:.maxnreg 168
    //cltune:wgmma.fence.sync.aligned;
}
"""


def scale_plan(source=SCALE, group=1):
    return Plan((Launch(Program(source), "scale", (4,), (group,), SCALE_ARGS),))


def test_each_part_compiles_alone_and_the_joined_file_exports_only_the_interface(built):
    require("nm")
    parts = sorted(part for part in NATIVE.glob("*/*.c") if part.parent.name != "java")
    assert len(parts) > 10
    compile_c(built / "agent", *STRICT, "-Wmissing-prototypes", *parts)
    assert re.findall(r'#include "(.*)"', (built / "cltune.c").read_text()) == ["cltune.h"]
    exported = subprocess.check_output(["nm", "-gj", "--defined-only", built / "cltune.o"], text=True).split()
    assert "cltune_open" in exported
    assert [name for name in exported if not name.startswith("cltune_")] == []


def test_every_kind_of_argument_arrives_and_a_value_can_change(run):
    assert run(scale_plan(), 16, "x=x", "by:5", "run", "by:2") == [-3, -1, 1, 3]


@pytest.mark.parametrize("env", [{}, {"OWN_QUEUE": "1"}], ids=["its queue", "the caller's queue"])
def test_new_weights_are_prepared_again(run, tmp_path, env):
    problem = MatMul(5, 8, 12, const_rhs=True)
    config = complete({"family": "direct", "n0": 4, "export_rhs_to_cl_image": True}, problem)
    plan = make_plan(config, problem.dense_call(), Capabilities("any", image_width=4096, image_height=4096))
    assert plan.preparation
    rng = np.random.default_rng(0)
    lhs, old, new = (rng.integers(-3, 4, shape).astype("float32") for shape in ((5, 12), (12, 8), (12, 8)))
    for name, array in {"lhs": lhs, "old": old, "new": new}.items():
        array.tofile(tmp_path / name)
    values = {f"{arg.name}:0" for launch in plan.launches for arg in launch.args if isinstance(arg, Value)}
    assert run(plan, 160, *values, "lhs=lhs", "rhs=old", "run", "rhs=new", **env) == (lhs @ new).ravel().tolist()


@pytest.mark.parametrize(
    ("plan", "given", "env", "message"),
    [
        (scale_plan(), ["by:1"], {}, "1 the tensor 'x' has no buffer"),
        (scale_plan(), ["x=x"], {}, "1 the value 'by' has not been set"),
        (scale_plan(), ["y=x"], {}, "1 the plan has no tensor called 'y'"),
        (scale_plan(), [], {"DEVICE": "Voodoo"}, "2 no OpenCL device is called Voodoo"),
        (scale_plan(), [], {"OCL_ICD_VENDORS": "/none"}, "2 no OpenCL 1.2 library with a device"),
        (scale_plan(), [], {"CLTUNE_OPENCL_LIBRARY": "/none.so"}, "2 no OpenCL 1.2 device was found through /none.so"),
        (wire.encode(scale_plan())[:-1], [], {}, "3 the plan is damaged"),
        (scale_plan("kernel void scale() { misspelt; }"), [], {}, "misspelt"),
        (scale_plan(group=3), ["x=x", "by:1"], {}, "5 clEnqueueNDRangeKernel failed: INVALID_WORK_GROUP_SIZE"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_failure_is_returned_with_its_cause(run, plan, given, env, message):
    assert message in run(plan, 16, *given, **env)


def test_state_lasts_from_run_to_run_and_when_weights_are_prepared_again(run):
    program = Program("""kernel void start(global float *count) { *count = 0; }
    kernel void prepare(global float *kept, global float *x) { *kept = x[3]; }
    kernel void add(global float *out, global float *kept, global float *count) { *out = *count += *kept; }""")

    def launch(kernel, *names):
        return Launch(program, kernel, (1,), None, tuple(map(Memory, names)))

    preparation = (launch("start", "count"), launch("prepare", "kept", "x"))
    scratch = (Scratch("count", 4, "state"), Scratch("kept", 4, "prepared"))
    assert run(Plan((launch("add", "out", "kept", "count"),), preparation, scratch), 4, "x=x", "run", "x=x") == [6]


def test_it_knows_the_size_of_every_scalar_type(run, fake):
    scalars = [Scalar(name, 1) for name, dtype in DTYPES.items() if dtype.block_size == 1]
    program = Program(f"kernel void all(out{', x' * len(scalars)})")
    assert run(Plan((Launch(program, "all", (1,), None, (Memory("out"), *scalars)),)), 4, **fake) == [0]


@pytest.mark.parametrize("ptx", [PTX, PTX.replace("//cltune:.maxnreg 168", "")], ids=["maxnreg", "plain"])
def test_ptx_is_edited_as_python_edits_it(run, fake, tmp_path, ptx):
    run(Plan((Launch(Program(ptx, (), "sm_90a"), "kernel", (1,), None, (Memory("out"),)),)), 4, **fake)
    source, binary = loaded(tmp_path)
    assert source == f"source:{ptx}"
    assert binary == f"binary:{retarget(ptx.encode(), 'sm_90a').decode()}"


def test_a_binary_is_cached_and_a_damaged_one_never_reaches_the_driver(run, fake, tmp_path):
    def kinds():
        run(scale_plan(), 16, "x=x", "by:1", CACHE="cache", **fake)
        return [text.partition(":")[0] for text in loaded(tmp_path)]

    assert [kinds(), kinds()] == [["source"], ["binary"]]
    [stored] = (tmp_path / "cache").iterdir()
    stored.write_bytes(stored.read_bytes()[:-9] + b"?" + stored.read_bytes()[-8:])
    assert [kinds(), kinds()] == [["source"], ["binary"]]


def test_a_binary_is_cached_once_its_kernels_exist(run, fake, tmp_path):
    for _ in range(2):
        run(scale_plan(), 16, "x=x", "by:1", CACHE="cache", FAKE_LATE="scale", **fake)
    assert [text.partition(":")[0] for text in loaded(tmp_path)] == ["source", "binary"]


def test_the_example_builds_as_cpp_without_opencl_and_runs_from_its_cache(built, cltune, tmp_path):
    Table(Capabilities("any")).save(tmp_path / "t.json")
    cltune("export", "t.json", "--format", "c", "-o", "app/cltune_table.h")
    cltune("native", "-o", "app")
    assert sorted(path.name for path in (tmp_path / "app").iterdir()) == ["cltune.c", "cltune.h", "cltune_table.h"]
    assert (tmp_path / "app/cltune.c").read_bytes() == (built / "cltune.c").read_bytes()
    sources = (f"-I{tmp_path / 'app'}", built / "cltune.o", "-x", "c++", EXAMPLE)
    program = compile_c(tmp_path / "matmul", "-std=c++11", *STRICT[1:], *SANITIZED, *sources, compiler="c++")
    for _ in range(2):
        done = subprocess.run([program, "21"], cwd=tmp_path, env=os.environ | system_driver(), capture_output=True)
        assert b"The product is correct" in done.stdout, done.stderr
    assert len(list((tmp_path / "binaries").iterdir())) == 1


def test_a_winner_whose_ptx_is_edited_goes_to_the_runtime_and_its_runner_up_to_others(cltune, tmp_path):
    require("cc")
    device = Capabilities("H", max_group_size=1024, local_memory=200_000, fast_local_memory=True, mma=True, wgmma=True)
    problem = MatMul(1024, 1024, 1024, dtype="float16")
    winner = next(config for config in shortlist(problem, device) if config.family == "wgmma")
    second = RunnerUp(complete({"family": "direct"}, problem), 2)
    Table(device, {problem: Entry(problem, winner, 1, runners_up=(second,))}).save(tmp_path / "t.json")
    assert "1 of the winners" in cltune("export", "t.json", "--format", "c", "-o", "table.h").stderr

    def plan_after(*headers):
        main = (
            "const cltune_plan *p = cltune_tuned()->entries[0].plan; puts(p->config); puts(p->steps->program->options);"
        )
        includes = "".join(f'#include "{header}"\n' for header in (*headers, "stdio.h"))
        (tmp_path / "main.c").write_text(f"{includes}int main(void) {{ {main} }}\n")
        return subprocess.check_output([compile_c(tmp_path / "main", *STRICT, tmp_path / "main.c")], text=True)

    assert plan_after("cltune.h", "table.h").startswith(f"{winner}\n-cltune-ptx-target=sm_90a ")
    assert plan_after("table.h").startswith(f"{second.config}\n-D")
    with pytest.raises(AssertionError, match=r"Include cltune\.h before"):
        plan_after("table.h", "cltune.h")


def test_vectors_arrive_by_value(run):
    source = "kernel void k(global float *out, float4 wide, short2 narrow) { vstore4(wide + narrow.y, 0, out); }"
    wide, narrow = np.arange(4, dtype="<f4").tobytes(), np.array([1, 7], "<i2").tobytes()
    plan = Plan((Launch(Program(source), "k", (1,), None, (Memory("out"), Bytes(wide, "w"), Bytes(narrow, "n"))),))
    assert wire.decode(wire.encode(plan)) == plan
    assert run(plan, 16) == [7, 8, 9, 10]


def test_the_cache_is_made_with_its_parents(run, fake, tmp_path):
    run(scale_plan(), 16, "x=x", "by:1", CACHE=f"{tmp_path}/a//b/c/", **fake)
    assert len(list((tmp_path / "a/b/c").iterdir())) == 1


def test_threads_open_runtimes_at_the_same_time(built):
    sources = (HERE / "open_threads.c", built / "cltune.o", "-pthread")
    program = compile_c(built / "open_threads", *STRICT, *SANITIZED, *sources)
    env = system_driver() | {"ASAN_OPTIONS": "detect_leaks=0:use_sigaltstack=0"}  # LLVM sets a stack of its own
    for _ in range(3):
        done = subprocess.run([program], env=os.environ | env, capture_output=True, text=True)
        assert (done.returncode, done.stdout) == (0, ""), done.stderr


@pytest.mark.parametrize("name", ["libOpenCL-pixel.so", "libOpenCL-car.so", "libPVROCL.so"])
def test_a_vendors_library_is_found_or_the_message_says_why_it_does_not_load(run, built, tmp_path, name):
    env = {"OCL_ICD_VENDORS": "/none", "LD_LIBRARY_PATH": str(tmp_path)}
    (tmp_path / name).write_text("no library")
    assert f"{name}: file too short" in run(scale_plan(), 16, "x=x", "by:1", **env)
    (tmp_path / name).write_bytes((built / "libfake.so").read_bytes())
    assert run(scale_plan(), 16, "x=x", "by:1", **env) == [0] * 4


def test_a_compiler_that_does_not_know_the_processor_is_told_apart(run):
    said = run(scale_plan("#error unknown target CPU 'generic'"), 16)
    assert "apt install pocl-opencl-icd" in said
    assert "apt install" not in run(scale_plan("#error another"), 16)


def test_android_programs_are_linked_for_pages_of_16_kb(tmp_path):
    require("cmake", "make", "readelf")
    subprocess.run(["cmake", "-S", NATIVE, "-B", tmp_path, "-DANDROID=1"], check=True, capture_output=True)
    subprocess.run(["cmake", "--build", tmp_path], check=True, capture_output=True)
    segments = subprocess.check_output(["readelf", "-lW", tmp_path / "run"], text=True).splitlines()
    assert {line.split()[-1] for line in segments if "LOAD" in line} == {"0x4000"}
