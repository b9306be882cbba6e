"""Run by test_recordings.py over recording_layer.c, whose log tells replays from plain launches."""

import gc
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pyopencl as cl
import pyopencl.array as cl_array
import pytest

from tests.graph.models import assert_agree, expected, inputs_of, invoke, model_of
from tests.graph.overflows import filled, overflowing
from tests.language.bundles import TINY, greedy
from tests.native.bundles import OK, App
from tests.native.test_model_checks import NAMED
from tests.native.tools import STRESS
from tuner import InputError, LanguageModel, Runtime, Session, Table
from tuner.device.capabilities import Capabilities
from tuner.device.executor import Executable, Executor
from tuner.plan import wire
from tuner.plan.plan import Image, Launch, Memory, Plan, Program, Scalar, Scratch, Transfer, Value

PROGRAMS = Path(os.environ["PROGRAMS"])
PROGRAM = Program("""
kernel void stir(global const float *from, global const float *other, global float *to, float term) {
    const size_t i = get_global_id(0);
    to[i] = fmod(3 * from[(i + 1) % 4] + other[i] + term, 1009);
}
kernel void unpack(read_only image2d_t from, global float *to) {
    vstore4(read_imagef(from, CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_NONE, (int2)(0, 0)), 0, to);
}""")
PIXEL = Image("pixel", "b", "float32", 1, 1)
X, Y, Z = np.arange(12, dtype="float32").reshape(3, 4) ** 2


def chain(length):
    """Launch 5 reads `y`, launch 10 takes `term`, and the result of launch 15 passes through an image."""
    steps = []
    for number in range(length):
        source, target = "ba" if number % 2 == 0 else "ab"
        source, target = source if number else "x", target if number < length - 1 else "out"
        term = Value("float32", "term") if number == 10 else Scalar("float32", number)
        args = (Memory(source), Memory("y" if number == 5 else source), Memory(target), term)
        steps.append(Launch(PROGRAM, "stir", (4,), (2,) if number % 2 else None, args))
        if number == 15:
            steps += [Transfer(PIXEL), Launch(PROGRAM, "unpack", (1,), (1,), (Memory("pixel"), Memory("b")))]
    return Plan(tuple(steps), (), (Scratch("a", 16), Scratch("b", 16)), (PIXEL,))


def chained(x, y, term, length=40):
    for number in range(length):
        x = (3 * np.roll(x, -1) + (y if number == 5 else x) + (term if number == 10 else number)) % 1009
    return x.tolist()


PLAN = chain(40)
LAUNCHES = len(PLAN.launches)


@pytest.fixture
def calls(tmp_path, monkeypatch):
    """Gives the driver's calls since it was last asked."""
    gc.collect()
    monkeypatch.setenv("RECORDING_LOG", str(log := tmp_path / "log"))
    log.touch()

    def since():
        words = log.read_text().split()
        log.write_text("")
        return words

    return since


class Chain:
    """`x` and `out` are new in each run."""

    def __init__(self, queue, plan=PLAN):
        self.queue, executor = queue, Executor(queue, Runtime(queue=queue).device)
        self.executable = Executable(executor, plan)
        self.executable.bind({"a": executor.allocate(16), "b": executor.allocate(16), "y": executor.upload(Y)})
        self.executable.set({"term": 0})

    def start(self, x, *args):
        x, out = self.executable.executor.upload(x), cl_array.empty(self.queue, 4, "float32")
        self.events = self.executable.run({"x": x, "out": out.data}, *args)
        return out

    def run(self, x, *args):
        return self.start(x, *args).get().tolist()


@pytest.fixture
def as_gpu(rt, monkeypatch):
    """For C, which replays on no CPU. `rt` has described the device by now."""
    monkeypatch.setenv("RECORDING_TYPE", str(cl.device_type.GPU))


@pytest.fixture
def in_c(tmp_path, as_gpu):
    for name, array in {"X": X, "Y": Y, "Z": Z}.items():
        array.tofile(tmp_path / name)

    def run(commands, plan=PLAN):
        """With one more run at the end."""
        (tmp_path / "plan").write_bytes(wire.encode(plan))
        command = [PROGRAMS / "run_wire", "plan", "16", "x=X", "y=Y", "term:0", *commands.split()]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert (done.returncode, done.stdout) == (0, ""), done.stderr
        return np.fromfile(tmp_path / "out", "float32").tolist()

    return run


def last_run(words):
    """Of a C program, whose runs each end in a flush."""
    return " ".join(words).split("flush")[-2].split()


def test_later_runs_launch_only_what_changes(rt, calls):
    runner = Chain(rt.queue)
    for term, x in enumerate((X, Y, Z, X)):
        calls()
        runner.executable.set({"term": term})
        assert runner.run(x) == chained(x, Y, term)
    words = calls()
    assert words.count("launch") == 3
    assert words.count("replay") >= 3


def test_runs_in_flight_behind_an_event_keep_their_own_memory_and_values(rt, calls):
    runner, gate, outs = Chain(rt.queue), cl.UserEvent(rt.queue.context), []
    for term in range(6):
        runner.executable.set({"term": term})
        outs.append(runner.start(X + term, [gate], (0, len(PLAN.steps) - 1)))
    gate.set_status(cl.command_execution_status.COMPLETE)
    assert [out.get().tolist() for out in outs] == [chained(X + term, Y, term) for term in range(6)]
    assert (len(runner.events), "replay" in calls()) == (2, True)


def test_a_khr_recording_that_is_still_running_gives_way_for_one_run(rt, calls, monkeypatch):
    monkeypatch.setenv("RECORDING_SERIAL", "1")
    runner, gate = Chain(rt.queue), cl.UserEvent(rt.queue.context)
    outs = [runner.start(X + n, [gate]) for n in range(3)]
    assert "replay" in calls()
    outs.append(runner.start(X + 3))
    gate.set_status(cl.command_execution_status.COMPLETE)
    assert [out.get().tolist() for out in outs] == [chained(X + n, Y, 0) for n in range(4)]
    assert calls().count("launch") == LAUNCHES
    assert runner.run(X) == chained(X, Y, 0)
    assert "replay" in calls()


def test_an_unknown_version_of_the_khr_extension_is_not_used(rt, calls, in_c, monkeypatch):
    monkeypatch.setenv("RECORDING_VERSION", str(2 << 22))
    runner = Chain(rt.queue)
    assert [runner.run(X) for _ in range(3)] == [in_c("run run")] * 3 == [chained(X, Y, 0)] * 3
    assert "record" not in calls()


def test_a_step_within_a_recording_still_gives_its_event(rt):
    runner = Chain(rt.queue)
    assert [runner.run(X, None, (3,)) for _ in range(4)] == [chained(X, Y, 0)] * 4
    assert len(runner.events) == 1


def test_memory_that_is_bound_anew_is_recorded_anew(rt, calls):
    runner = Chain(rt.queue)
    outs = [runner.start(X) for _ in range(4)]
    runner.executable.bind({"y": rt.executor.upload(Z)})
    outs += [runner.start(X) for _ in range(4)]
    assert [out.get().tolist() for out in outs] == [chained(X, Y, 0)] * 4 + [chained(X, Z, 0)] * 4
    del runner
    words = calls()
    assert words.count("record") == words.count("release") >= 6


def test_an_out_of_order_queue_keeps_the_order(rt):
    queue = cl.CommandQueue(rt.queue.context, properties=cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE)
    runner = Chain(queue)
    assert [runner.run(X + n) for n in range(4)] == [chained(X + n, Y, 0) for n in range(4)]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("call", ["begin", "end", "enqueue"])
def test_a_driver_that_refuses_is_asked_once(rt, calls, in_c, monkeypatch, call):
    monkeypatch.setenv("RECORDING_REFUSE", call)
    runner = Chain(rt.queue)
    assert [runner.run(X + n) for n in range(5)] == [chained(X + n, Y, 0) for n in range(5)]
    del runner
    in_python = calls()
    assert in_c("run run run run") == chained(X, Y, 0)
    for words in (in_python, calls()):
        assert (words.count("refused"), words.count("replay")) == (1, 0)
        assert words.count("record") == words.count("release")


def test_replay_can_be_hidden(rt, calls, in_c, monkeypatch):
    monkeypatch.setenv("CLTUNE_WITHOUT", "fp16,replay")
    runner = Chain(rt.queue)
    assert [runner.run(X) for _ in range(3)] == [in_c("run run")] * 3 == [chained(X, Y, 0)] * 3
    assert "record" not in calls()


def test_c_does_not_replay_on_a_cpu(calls, in_c, monkeypatch):
    monkeypatch.setenv("RECORDING_TYPE", str(cl.device_type.CPU))
    assert in_c("run run") == chained(X, Y, 0)
    assert "record" not in calls()


def test_c_replays_all_but_the_ends_and_what_takes_a_value(calls, in_c):
    assert in_c("run run run term:7 x=Z") == chained(Z, Y, 7)
    words = calls()
    assert last_run(words).count("launch") == 3
    assert words.count("record") == words.count("release") == last_run(words).count("replay")


@pytest.mark.parametrize("later", ["", "run y=Z run y=Z run"], ids=["at once", "recorded anew"])
def test_c_takes_a_new_buffer_for_a_recorded_launch(calls, in_c, later):
    assert in_c(f"run run run y+ y=Z {later}") == chained(X, Z, 0)
    words = calls()
    assert last_run(words).count("launch") == (4 if later else LAUNCHES)
    assert words.count("record") == words.count("release")


def test_c_replays_a_bundle_only_at_a_size_that_stays(calls, tmp_path, as_gpu):
    app = App(PROGRAMS, tmp_path)
    model = model_of(f"g (float[rows, 8] x, float[8, 8] w) => (float[] y) {{ {products('x', 'y', 'w')} }}", "w")
    app.export(model, "--dim", "rows=5..8")
    app.check_sizes([{"rows": rows} for rows in (8, 5, 6, 7, 8)])
    assert "replay" not in calls()
    app.check_sizes([{"rows": rows} for rows in (5, 5, 5, 8, 8, 8, 8, 6, 5)])
    assert calls().count("replay") in (2, 3)


def test_c_records_once_where_each_run_has_a_new_buffer(calls, in_c):
    assert in_c("run y+ y=Y " * 4 + "run y+ y=Z") == chained(X, Z, 0)
    words = calls()
    assert last_run(words).count("launch") == 4
    assert words.count("record") == last_run(words).count("replay")


def test_a_mali_is_flushed_every_24_steps_and_at_the_end_of_a_run_in_c(rt, calls, in_c):
    runner = Chain(rt.queue, plan := chain(60))
    wanted = ["launch"] * 23 + ["flush"] + ["launch"] * 24 + ["flush"] + ["launch"] * 14  # one step is a transfer
    for events in ((), (0,)):
        calls()
        out = runner.start(X, None, events)
        assert calls() == wanted
        assert out.get().tolist() == chained(X, Y, 0, 60)
    calls()
    assert in_c("", plan) == chained(X, Y, 0, 60)
    assert calls() == [*wanted, "flush"]


def products(first, last, weights, count=10):
    names = [first, *(f"{last}{number}" for number in range(count - 1)), last]
    return " ".join(f"{names[n + 1]} = MatMul({names[n]}, {weights})" for n in range(count))


# The gather lies between two stretches, and reads an input.
MODEL = model_of(
    f"""g (float[8, 8] x, int32[8] rows, float[8, 8] w) => (float[] y) {{
        {products("x", "table", "w")} picked = Gather(table, rows) {products("picked", "y", "w")}
    }}""",
    "w",
)


def model_inputs(seed):
    return inputs_of(MODEL, seed) | {"rows": np.random.default_rng(seed).integers(0, 8, 8, "int32")}


def test_a_models_runs_in_flight_have_their_own_outputs_and_errors(rt, calls):
    session, given = Session(MODEL, queue=rt.queue), [model_inputs(seed) for seed in range(8)]
    given[5]["rows"][0] = 8

    def start(inputs):
        return session.run({name: cl_array.to_device(rt.queue, array) for name, array in inputs.items()})

    with ThreadPoolExecutor(3) as threads:
        results = list(threads.map(start, given))
    with pytest.raises(InputError, match="out of range"):
        results[5]["y"].get()
    for number in {*range(8)} - {5}:
        assert_agree({"y": results[number]["y"].get()}, expected(MODEL, given[number]))
    assert calls().count("replay") == 2 * 6


@pytest.mark.parametrize("where", [(), ("--remote", "local")], ids=["here", "through the agent"])
def test_bench_replays_a_model(rt, calls, tmp_path, as_gpu, where):
    onnx.save(MODEL, tmp_path / "m.onnx")
    invoke("bench", tmp_path / "m.onnx", *where)
    assert calls().count("replay") > 4


def test_an_overflow_in_a_replayed_model_names_its_step(rt, calls, tmp_path, as_gpu):
    same = "p{0} = MatMul({1}, w) q{0} = MatMul(p{0}, v)"
    nodes = " ".join(same.format(n, f"q{n - 1}" if n else "x") for n in range(4))
    model = overflowing(f"{nodes} a = MatMul(q3, w) big = MatMul(a, w) b = MatMul(big, v) y = MatMul(b, v)")
    session, good = Session(model, queue=rt.queue, dtype="float16"), {"x": filled(3)}
    for _ in range(3):
        assert_agree(session.run(good), expected(model, good), 1e-2)
    with pytest.raises(InputError, match="the step big"):
        session.run({"x": filled(1000)})
    assert_agree(session.run(good), expected(model, good), 1e-2)
    assert "replay" in calls()

    app = App(PROGRAMS, tmp_path)
    app.export(model, "--dtype", "float16", good=filled(3), large=filled(1000))
    app.check(
        ("write:0:good run run run read:0:y", OK), ("own:0:large run read:0:y", NAMED), ("poke:0:good run read:0:y", OK)
    )
    np.testing.assert_allclose(app.floats("y"), expected(model, good)["y"].ravel(), rtol=1e-2)
    assert "replay" in calls()


@pytest.mark.skipif(not STRESS, reason="it builds a language model's programs twice")
def test_a_language_models_decoding_is_recorded_once_and_replayed_for_each_token(rt, calls, tmp_path, as_gpu):
    path, wanted = TINY.write(tmp_path / "m.gguf"), greedy([1, 2, 3], 20)
    model = LanguageModel(path, context=24, chunk=4, precision="strict", queue=rt.queue)
    calls()
    assert list(model.generate([1, 2, 3], 20)) == wanted
    seen = [calls()]
    Table(Capabilities("any", replay=True)).save(table := tmp_path / "t.json")
    invoke("export", table, "--format=bundle", "--for", path, "--context=24", "--precision=strict", "-o", tmp_path)
    App(PROGRAMS, tmp_path).check(("tokens:20:1,2,3 sequence:0:tokens", OK))
    assert np.fromfile(tmp_path / "tokens", "int32").tolist() == [1, 2, 3, *wanted]
    for log in (*seen, calls()):
        assert log.count("replay") >= 16
