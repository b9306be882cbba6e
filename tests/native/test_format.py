"""What the C runtime makes of a bundle's records: state, expressions, and damage."""

import os
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from tests.graph.models import invoke, model_of
from tests.graph.test_plans import H100
from tests.language.models import Tiny
from tests.native.bundles import OK
from tests.native.tools import HERE, SANITIZED, STRESS, STRICT, compile_c
from tuner import MatMul, Table
from tuner.device.capabilities import Capabilities
from tuner.export.bundle_format import Bundle, Case, Layer, Need, Option, Port, Target, Trace, Variant, bundle_pieces
from tuner.graph.status import STATUS, WIDE
from tuner.ops.core.family import shortlist
from tuner.ops.core.tensor import TensorInfo
from tuner.plan.dims import parse_dims
from tuner.plan.expressions import add, apply, dimension, divide, evaluate, multiply, subtract
from tuner.plan.packing import packed
from tuner.plan.plan import Bytes, Image, Launch, Local, Memory, Plan, Program, Scalar, Scratch, Transfer
from tuner.plan.regions import Condition
from tuner.plan.sizes import Trace as SizeTrace
from tuner.table.entry import Entry

N, DIMS, ANY = dimension("n"), parse_dims(["n=0..9"]), Capabilities("any")
ONE, MORE = (Condition(add(N, -1), "=="),), (Condition(add(N, -1), "!="),)


def launch(source, *args, grid=1):
    name = source.split("(")[0].split()[-1]
    return Launch(Program(source), name, (grid,), (1,), tuple(Memory(a) if isinstance(a, str) else a for a in args))


def layer(*plans):
    return Layer("layer", tuple(Option((Case(plan, example={"n": 2}),)) for plan in plans))


def save(app, bundle):
    (app.directory / "model.cltune").write_bytes(b"".join(bundle_pieces(bundle)))


def test_plans_share_state_that_lasts_until_it_is_reset(app):
    source = "kernel void count(global float *y, global float *total, int by) { *y = *total += by; }"

    def variant(by, conditions):
        plan = Plan((launch(source, "y", "total", Scalar("int32", by)),), scratch=(Scratch("total", 4, "state"),))
        return Variant((layer(plan),), ((1,),), conditions)

    target = Target(ANY, (variant(100, ONE), variant(N, MORE)))
    save(app, Bundle((target,), (), (Port("y", "y", "float32", 4),), DIMS))
    app.check(("dim:5:n run run dim:1:n run dim:2:n run read:0:before reset run read:0:after", OK))
    assert (app.floats("before"), app.floats("after")) == (112, 2)


def test_state_that_a_launch_sets_up_follows_the_sizes(app):
    start = launch("kernel void start(global float *own, float n) { *own = 10 * n; }", "own", Scalar("float32", N))
    step = launch("kernel void go(global float *y, global float *own) { *y = ++*own; }", "y", "own")
    variant = Variant((layer(Plan((step,), (start,), (Scratch("own", 4, "state"),))),), ((1,),))
    save(app, Bundle((Target(ANY, (variant,)),), (), (Port("y", "y", "float32", 4),), DIMS))
    app.check(("dim:2:n run run read:0:twice dim:3:n run read:0:anew", OK))
    assert (app.floats("twice"), app.floats("anew")) == (22, 31)


def test_an_image_follows_the_sizes(app):
    source = "kernel void height(global float *y, read_only image2d_t rows) { *y = get_image_height(rows); }"
    rows = Image("rows", "x", "float32", 1, N)
    variant = Variant((layer(Plan((Transfer(rows), launch(source, "y", "rows")), images=(rows,))),), ((1,),))
    save(
        app,
        Bundle((Target(ANY, (variant,)),), (Port("x", "x", "float32", 144),), (Port("y", "y", "float32", 4),), DIMS),
    )
    app.check(("dim:9:n run read:0:nine dim:3:n run read:0:three", OK))
    assert (app.floats("nine"), app.floats("three")) == (9, 3)


def test_every_operation_gives_what_it_gives_in_python(app):
    below = subtract(3, N)
    values = [
        divide(multiply(below, below), 4),
        apply("divide", subtract(N, 20), below),
        apply("divide", 7, N),
        apply("min", below, multiply(N, -2)),
        apply("max", below, 1),
        apply("bit_length", below),
        apply("power_of_two", multiply(below, -20)),
        subtract(multiply(N, 2**59), multiply(apply("max", N, 1), 2**59)),
    ]
    source = "kernel void put(global long *y, int at, long value) { y[at] = value; }"
    puts = (launch(source, "y", Scalar("int32", at), Scalar("int64", value)) for at, value in enumerate(values))
    variant = Variant((layer(Plan(tuple(puts))),), ((len(values),),))
    save(app, Bundle((Target(ANY, (variant,)),), (), (Port("y", "y", "int64", 8 * len(values)),), DIMS))
    app.check((" ".join(f"dim:{n}:n run read:0:y{n}" for n in range(10)), OK))
    for n in range(10):
        assert np.fromfile(app.directory / f"y{n}", "int64").tolist() == [evaluate(v, {"n": n}) for v in values]


def test_a_size_that_its_type_cannot_hold_is_an_error(app):
    put = launch("kernel void put(global int *y, int value) { *y = value; }", "y", Scalar("int32", multiply(N, 2**28)))
    variant = Variant((layer(Plan((put,))),), ((1,),))
    save(app, Bundle((Target(ANY, (variant,)),), (), (Port("y", "y", "int32", 4),), DIMS))
    app.check(("dim:7:n run", OK), ("dim:8:n run", "3 the model is damaged: a size is out of range"))


def with_everything():
    """For the driver that runs nothing, which counts a kernel's arguments by its commas."""
    pixels, rows = Image("pixels", "kept", "float32", 1, 2, constant=True), Image("rows", "x", "float32", 1, N, 0, 16)
    numbers = [Scalar("int32", divide(add(N, 3), 4)), Scalar("uint32", apply("bit_length", N)), Scalar("float32", N)]
    arguments = ("between", "pixels", "rows", "own", Local(add(N, 1)), *numbers * 5)
    first = Plan(
        (packed(launch(f"kernel void first(a{',a' * 19})", *arguments, grid=apply("max", N, 1))),),
        (
            launch("kernel void pack(a,a)", "kept", "w"),
            Transfer(pixels),
            launch("kernel void set(a,a)", "own", numbers[0]),
        ),
        (Scratch("between", 160), Scratch("kept", 32, "prepared"), Scratch("own", 4, "state")),
        (pixels, rows),
    )
    between = (Scratch("between", 160),)
    plain = Plan((launch("kernel void plain(a,a,a)", "between", "x", "w"),), scratch=between)
    refused = Plan((launch("void refused(a)", "between"),), scratch=between)
    run = Bytes(bytes(4), "run")
    last = Plan((launch("kernel void last(a,a,a,a)", "y", "between", STATUS, run, grid=N),), scratch=between)
    twin = Plan((launch("kernel void twin(a,a)", WIDE, "between", grid=N),), scratch=(Scratch(WIDE, 160),))
    size = SizeTrace({"n": (0, 9)}, {"n": 9})["n"]
    views = {name: TensorInfo((size, 4), "float32", (16, 4), buffer=name) for name in ("x", "between", "y")}
    traces = (
        Trace("x", views["x"]),
        Trace("first", views["between"], (0,), 3),
        Trace("last", views["y"], (0, 1), 7, (Case(twin, MORE),)),
    )
    images = (Need("images", "", 0x1011, 1),)
    split = Option((Case(plain, ONE, {"n": 1}), Case(first, MORE, {"n": 2})), images, True, 1)
    options = (layer(refused).options[0], split, *layer(plain).options)
    variants = tuple(
        Variant((Layer("first", options), layer(last)), ((N, 4),), conditions, ("a bad index",), traces)
        for conditions in ((Condition(subtract(4, N), ">="),), ())
    )
    identity = b"OpenCL 1.2 Fake\0Fake GPU\0" + b"OpenCL 1.2 Fake\0" * 3
    fake = Capabilities("Fake GPU", vendor="OpenCL")
    binaries = {last.launches[0].program: b"kernel void last(a,a,a,a)"}
    targets = (Target(ANY, variants[1:], b"other", binaries), Target(fake, variants, identity, binaries))
    inputs = (Port("x", "x", "float32", 144, (N, 4)), Port("k", "k", "int8", 2, (2,), b"\1\2"))
    return Bundle(targets, inputs, (Port("y", "y", "float32", 144),), DIMS, {"w": lambda: bytes(32)}, 8)


@pytest.fixture(scope="module")
def fuzz(built):
    """Gives how many copies were refused, loaded and ran. The bundle as it is must run."""
    fuzzer = compile_c(built / "fuzz_model", *STRICT, *SANITIZED, HERE / "fuzz_model.c")
    driver = {"CLTUNE_OPENCL_LIBRARY": str(built / "libfake.so"), "FAKE_PHONE": "1", "ASAN_OPTIONS": ""}

    def run(path, count, **env):
        command = [fuzzer, path, str(count), os.environ.get("CLTUNE_SEED", "0")]
        done = subprocess.run(command, env=os.environ | driver | env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return map(int, done.stdout.split())

    return run


def test_a_range_with_tensor_maps_loads_and_runs_its_own_configs(app, fuzz):
    """Its plans cast, multiply and add in different ways, so their steps have different results."""
    model = model_of("g (float[rows, 128] x, float[128, 128] w) => (float[] y) { a = MatMul(x, w) y = Add(a, x) }", "w")
    device = replace(H100.device, vendor="", mma=False)  # the fake driver cannot count those kernels' arguments
    problem = MatMul(256, 128, 128, dtype="float16", const_rhs=True)
    config = next(config for config in shortlist(problem, device) if config.family == "tma")
    table = Table(device, {problem: Entry(problem, config, 1)})
    [target] = app.export(model, "--dim", "rows=1..256", "--dtype", "float16", tables=[table]).targets
    setups = [s for v in target.variants for layer in v.layers for s in layer.options[0].cases[0].plan.setup.values()]
    assert any(setup.varies for setup in setups)
    log = app.directory / "log"
    fuzz(
        app.directory / "model.cltune", 0, FAKE_LOG=str(log), FAKE_EXTENSIONS="cl_nv_device_attribute_query cl_khr_fp16"
    )
    assert ("void pipeline_state" in log.read_text(), "void matmul_reshaped" in log.read_text()) == (True, False)


@pytest.mark.skipif(not STRESS, reason="each copy has many plans")
def test_a_damaged_language_model_never_crashes(app, fuzz):
    Table(replace(ANY, replay=True)).save(table := app.directory / "t.json")
    path = Tiny(layers=1).write(app.directory / "m.gguf")
    invoke("export", table, "--format", "bundle", "--for", path, "--context", 6, "-o", app.directory)
    refused, _, ran = fuzz(app.directory / "model.cltune", 400)
    assert min(refused, ran) > 0


def test_damage_under_a_right_checksum_ends_in_an_error_and_never_in_a_crash(app, fuzz):
    save(app, with_everything())
    first_format = HERE.parent / "compatibility/releases/c0122fa/model.cltune"
    for path, usual in ((app.directory / "model.cltune", 6000), (first_format, 300)):
        refused, loaded, ran = fuzz(path, count := usual * (100 if STRESS else 1))
        assert refused + loaded == count
        assert min(refused, ran) > count / 20
