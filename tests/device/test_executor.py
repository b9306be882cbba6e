"""What an `Executable` keeps from run to run, and how it launches packed programs."""

import gc
import weakref

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pytest

from tuner.device.executor import Executable, Executor, refused_step
from tuner.errors import InputError
from tuner.plan.packing import packed_plan
from tuner.plan.plan import Launch, Local, Memory, PackedProgram, Plan, Program, Scalar, Scratch, Value
from tuner.plan.sizes import Trace

COUNTER = Program("""
kernel void reset(global int *count) { *count = 100; }
kernel void count(global int *count, global int *out, int step) { *out = *count += step; }""")
COUNT = Launch(COUNTER, "count", (1,), (1,), (Memory("count"), Memory("out"), Value("int32", "step")))
COUNTING = Plan((COUNT,), (Launch(COUNTER, "reset", (1,), (1,), (Memory("count"),)),), (Scratch("count", 4, "state"),))


def test_each_executable_has_its_own_state_and_values(rt):
    first, second = Executable(rt.executor, COUNTING), Executable(rt.executor, COUNTING)
    out, seen = cl_array.empty(rt.queue, 1, np.int32), []
    first.set({"step": 1})
    second.set({"step": 10})
    second.bind({"out": out.data, "count": rt.executor.allocate(4)})
    for executable, memory in [(first, {"out": out.data}), (second, {})] * 2:
        executable.run(memory)
        seen.append(out.get()[0])
    assert seen == [101, 110, 102, 120]


def test_a_runs_memory_is_not_held_afterwards(rt):
    class Buffer(cl.Buffer):
        """Unlike its base, it can be watched."""

    executable, out = Executable(rt.executor, COUNTING), Buffer(rt.queue.context, cl.mem_flags.READ_WRITE, 4)
    executable.set({"step": 1})
    executable.run({"out": out})
    watched = weakref.ref(out)
    del out
    gc.collect()
    assert watched() is None


def test_a_refused_launch_is_named_by_its_error(rt):
    too_wide = Launch(COUNTER, "reset", (1 << 20,), (1 << 20,), (Memory("out"),))
    with pytest.raises(cl.Error) as raised:
        Executable(rt.executor, Plan((too_wide,))).run({"out": rt.executor.allocate(4)})
    assert refused_step(raised.value) == too_wide


@pytest.mark.parametrize("takes_structs", [True, False])
def test_a_packed_launch_gets_its_numbers_whether_or_not_its_program_builds(rt, takes_structs):
    names = [f"n{index}" for index in range(14)]
    plain, with_struct = (
        Program(f"{types} kernel void k(global int *out, {taken}) {{ {''.join(f'*out++ = {of}{n};' for n in names)} }}")
        for types, taken, of in (
            ("", f"int {', int '.join(names)}", ""),
            (f"typedef struct {{ int {', '.join(names)}; }} Numbers;", "Numbers numbers", "numbers."),
        )
    )
    args = (Memory("out"), Value("int32", "a"), *(Scalar("int32", n) for n in range(12)), Value("int32", "b"))
    plan, executor = packed_plan(Plan((Launch(plain, "k", (1,), None, args),))), Executor(rt.queue, rt.device)
    assert isinstance(plan.steps[0].program, PackedProgram)
    if takes_structs:
        executor.program = {plan.steps[0].program: rt.executor.program(with_struct)}.get
    executable, out = Executable(executor, plan), cl_array.empty(rt.queue, 14, np.int32)
    executable.set({"a": -1})
    executable.set({"b": -2})
    executable.run({"out": out.data})
    assert out.get().tolist() == [-1, *range(12), -2]


SIZED = Program("""
kernel void note(global int *state, int size) { *state = 100 * size; }
kernel void fill(global const int *state, global float *out, float size, local int *room) {
    out[get_global_id(0)] += *state + size;
}""")


def test_another_size_changes_arguments_grids_and_state_even_after_a_recording(rt):
    trace = Trace({"s": (1, 9)}, {"s": 4})
    size, state = trace["s"], Memory("state")
    fill = Launch(SIZED, "fill", (2 * size,), (size,), (state, Memory("out"), Scalar("float32", size), Local(4 * size)))
    note = Launch(SIZED, "note", (1,), (1,), (state, Scalar("int32", size)))
    executable = Executable(
        rt.executor, Plan((fill,) * 10, (note,), (Scratch("state", 4, "state"),), (), trace.close())
    )
    out = cl_array.empty(rt.queue, 18, np.float32)
    executable.bind({"out": out.data})
    for s in (4, 4, 4, 4, 9, 1, 1, 1, 1, 4):
        executable.resize({"s": s})
        out.set(np.zeros(18, np.float32))
        executable.run({})
        assert out.get().tolist() == [1010 * s] * 2 * s + [0] * (18 - 2 * s)
    with pytest.raises(InputError, match="does not serve s=10"):
        executable.resize({"s": 10})
    with pytest.raises(ValueError, match="needs a region"):
        Executable(rt.executor, Plan((fill,))).run({"state": out.data, "out": out.data})
