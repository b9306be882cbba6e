"""Run under the Mali profile by test_profiles.py. Its driver refuses an image over a sub-buffer."""

from contextlib import closing
from pathlib import Path

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pytest

from tests.graph.models import model_of
from tests.ops import test_ranges
from tuner import MatMul, MatMulKernelInfo, Session, Table
from tuner.device.executor import Executable
from tuner.measure.cases import CaseStore
from tuner.measure.limits import Limits
from tuner.measure.machines import open_machine
from tuner.measure.outcome import Outcome
from tuner.ops.core.family import complete, make_plan
from tuner.ops.core.plan_builder import PlanBuilder, why_buffer_image_illegal
from tuner.ops.core.problem import Case, Expected
from tuner.ops.core.tensor import TensorInfo
from tuner.plan import wire
from tuner.plan.plan import Image, Launch, Memory, Plan, Program, Scalar, Scratch
from tuner.table.entry import Entry

A, B = (np.random.default_rng(0).integers(-4, 5, shape).astype(np.float32) for shape in ((8, 16), (16, 64)))
FROM_IMAGE = {"family": "direct", "n0": 4, "group_m": 4, "group_n": 4, "export_rhs_to_cl_image": True}
PROGRAM = Program("""
kernel void stage(global const float *x, global float *staged, int stray) {
    staged[get_global_id(0)] = x[get_global_id(0)];
    if (stray) staged[stray] = 1;
}
kernel void twice(read_only image2d_t staged, write_only image2d_t out) {
    const int2 at = (int2)(get_global_id(0), get_global_id(1));
    write_imagef(out, at, 2 * read_imagef(staged, CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_NONE, at));
}""")


@pytest.fixture(scope="module", params=["", "local"], ids=["here", "through the agent"])
def pool(request, tmp_path_factory):
    loader = next(Path(cl.__file__).parent.glob(".libs/libOpenCL*"))  # it has the profiles' PoCL
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CLTUNE_OPENCL_LIBRARY", str(loader))
        patch.setenv("LD_LIBRARY_PATH", str(loader.parent))
        patch.setattr("tuner.measure.clocks.heat.INTERVAL_SECONDS", float("inf"))
        machine = open_machine(request.param)
        with machine.pool(0, machine.describe(0), workers=1) as pool:
            yield pool


def measured(pool, cases, plan):
    with closing(CaseStore(cases, pool.directory)) as store:
        return pool.measure(store, plan, Limits(300)).result()


@pytest.mark.parametrize("const_rhs", [False, True])
def test_a_config_that_reads_an_image_is_verified_and_timed(pool, const_rhs):
    problem = MatMul(8, 64, 16, const_rhs=const_rhs)
    plan = make_plan(complete(FROM_IMAGE, problem), problem.dense_call(), pool.device)
    assert any(image.alias_pitch for image in plan.images)
    measurement = measured(pool, lambda: problem.cases(np.random.default_rng(0)), plan)
    assert measurement.outcome is Outcome.OK, measurement.message
    assert measurement.timing.time_us > 0


@pytest.mark.parametrize("stray", [0, -1, B.size])
def test_a_write_beside_a_buffer_under_an_image_is_caught(pool, stray):
    stage = Launch(PROGRAM, "stage", (B.size,), (16,), (Memory("x"), Memory("staged"), Scalar("int32", stray)))
    twice = Launch(PROGRAM, "twice", (16, 16), (4, 4), (Memory("read"), Memory("written")))
    images = (
        Image("read", "staged", "float32", 16, 16, 0, 256),
        Image("written", "out", "float32", 16, 16, 0, 256, True),
    )
    plan = Plan((stage, twice), (), (Scratch("staged", B.nbytes),), images)
    measurement = measured(pool, lambda: [Case({"x": B}, {"out": Expected(2 * B, "float32")})], plan)
    expected = (Outcome.WRONG_RESULT, "it wrote outside the output 'staged'") if stray else (Outcome.OK, "")
    assert (measurement.outcome, measurement.message) == expected


def agent_backend(monkeypatch):
    loader = next(Path(cl.__file__).parent.glob(".libs/libOpenCL*"))
    monkeypatch.setenv("CLTUNE_OPENCL_LIBRARY", str(loader))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(loader.parent))
    return open_machine("local").backend(0)


def test_the_c_runtime_copies_an_apps_sub_buffers_to_images_and_back(monkeypatch):
    twice = Launch(PROGRAM, "twice", (16, 16), (4, 4), (Memory("read"), Memory("written")))
    images = Image("read", "x", "float32", 16, 16, 0, 256), Image("written", "out", "float32", 16, 16, 0, 256, True)
    with agent_backend(monkeypatch) as backend:
        x, out = (backend.allocate(4096 + B.nbytes).part(4096, B.nbytes) for _ in range(2))
        bound = backend.bind(backend.build(Plan((twice,), images=images)), {"x": x, "out": out}, {})
        for values in (B, -B):
            backend.write(x, values)
            backend.run(bound)
            assert backend.read(out)() == (2 * values).tobytes()


def in_sub_buffer(queue, values):
    whole = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, values.nbytes + 4096)
    cl.enqueue_copy(queue, whole, values, dst_offset=4096)
    return cl_array.Array(queue, values.shape, values.dtype, data=whole.get_sub_region(4096, values.nbytes))


def test_a_callers_sub_buffer_is_copied_to_an_image(rt):
    config, rhs = MatMulKernelInfo(n0=4, export_rhs_to_cl_image=True), in_sub_buffer(rt.queue, B)
    np.testing.assert_array_equal(rt.matmul(A, rhs, config=config).get(), A @ B)
    out = in_sub_buffer(rt.queue, np.zeros((1, 2, 4, 64), np.float32))
    config = {"family": "direct", "n0": 4, "group_m": 4, "group_n": 4, "export_output_to_cl_image": True}
    rt.conv2d(A.reshape(1, 2, 4, 16), B.T.reshape(64, 1, 1, 16), out=out, config=config)
    np.testing.assert_array_equal(out.get().reshape(8, 64), A @ B)


def test_a_models_input_may_be_a_sub_buffer(rt, tmp_path, monkeypatch):
    problem, model = (
        MatMul(8, 64, 16),
        model_of("g (float[8,16] a, float[16,64] b) => (float[8,64] y) {y = MatMul(a, b)}"),
    )
    session = Session(
        model, Table(rt.device, {problem: Entry(problem, complete(FROM_IMAGE, problem), 1.0)}), queue=rt.queue
    )
    monkeypatch.setenv("FAKE_LOG", str(log := tmp_path / "log"))
    for rhs in (B, -B):
        np.testing.assert_array_equal(session.run({"a": A, "b": in_sub_buffer(rt.queue, rhs)})["y"].get(), A @ rhs)
    np.testing.assert_array_equal(session.run({"a": A, "b": B})["y"], A @ B)
    assert log.read_text().count("image aliased") == 1


WORDS = np.arange(64, dtype=np.uint32) * 0x04030201
READ_WORDS = Program("""constant sampler_t PLAIN = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_NONE | CLK_FILTER_NEAREST;
kernel void read(read_only image1d_buffer_t line, read_only image2d_t square, global uint4 *out) {
    const int at = get_global_id(0);
    out[at] = read_imageui(line, at) + read_imageui(square, PLAIN, (int2)(at % 4, at / 4));
}""")


def plan_that_reads_words(device, offset, constant):
    builder, words = PlanBuilder(device), TensorInfo((4, 16), "uint32", offset=offset, constant=constant, buffer="x")
    args = (builder.buffer_image(words), builder.image(words), Memory("out"))
    builder.add(Launch(READ_WORDS, "read", (16,), None, args))
    return wire.decode(wire.encode(builder.finish()))


@pytest.mark.parametrize(
    ("offset", "constant", "sub_buffer"), [(0, True, False), (0, False, False), (32, True, False), (0, False, True)]
)
def test_integer_and_buffer_images_are_read_in_python_and_in_c(rt, monkeypatch, offset, constant, sub_buffer):
    plan, stored = plan_that_reads_words(rt.device, offset, constant), np.pad(WORDS, (offset // 4, 0))
    x = in_sub_buffer(rt.queue, stored) if sub_buffer else cl_array.to_device(rt.queue, stored)
    executable, out = Executable(rt.executor, plan), cl_array.empty(rt.queue, 64, np.uint32)
    executable.run({"x": x.data, "out": out.data} | executable.prepare({"x": x.data}))
    np.testing.assert_array_equal(out.get(), 2 * WORDS)
    with agent_backend(monkeypatch) as backend:
        x, out = backend.allocate(4096 + stored.nbytes).part(4096 * sub_buffer, stored.nbytes), backend.allocate(256)
        backend.write(x, stored)
        backend.run(backend.bind(backend.build(plan), {"x": x, "out": out}, {}))
        assert backend.read(out)() == (2 * WORDS).tobytes()


def test_a_buffer_image_keeps_to_the_devices_limit(rt):
    assert why_buffer_image_illegal("rhs", 4 << 16, rt.device) is None
    assert "65,536 pixels" in why_buffer_image_illegal("rhs", 4 + (4 << 16), rt.device)


def test_an_image_that_lies_over_a_buffer_follows_the_sizes(rt):
    small = {"m0": 2, "n0": 4, "k0": 4, "group_m": 4, "group_n": 4, "export_output_to_cl_image": False}
    plan = test_ranges.check_range(rt, "pointwise", "direct", 0, export_input_to_cl_image=True, **small)
    assert any(image.varies and image.alias_pitch is not None for image in plan.images)
