"""Plans of `direct` with their sizes left open, from which a C program makes one for any matmul.

The family says which argument is which: its plan is made for sizes and strides that all differ, and the numbers are
recognised in it. So only the launch size is a rule that the header has to repeat.
"""

from dataclasses import dataclass, replace

from tuner.device.capabilities import Capabilities
from tuner.device.plan import Launch, Plan, Scalar
from tuner.ops.config import Config
from tuner.ops.epilogue import Epilogue
from tuner.ops.family import make_plan, objection
from tuner.ops.matmul.problem import MatMul
from tuner.ops.problem import Call
from tuner.ops.strided import divisor_args
from tuner.ops.tensor import ceil_div, round_up

_MAX_ARGS = 64
"""CLTUNE_MAX_OPEN_ARGS of plans.h."""
_PROBES = ((1009, 1013, 1019, 37), (131, 137, 139, 67))
"""Primes, so that no row is aligned and no tile fits evenly."""


@dataclass(frozen=True)
class OpenPlan:
    call: Call[MatMul]
    config: Config
    plan: Plan
    """The open arguments and the global size are 0."""
    slots: tuple[int, ...]


def _opened(config: Config, problem: MatMul, epilogue: Epilogue, device: Capabilities) -> OpenPlan | None:
    call = problem.dense_call(epilogue)
    tensors, strides = dict(call.tensors), []
    for gap, name in enumerate(("lhs", "rhs", "out"), start=1):
        (_, rows, length), size = tensors[name].shape, tensors[name].itemsize
        row = (length + 1000 * gap) * size
        strides += [rows * row, row]
        tensors[name] = replace(tensors[name], strides=(rows * row, row, size))
    plan = make_plan(config, replace(call, tensors=tensors), device)

    launch, *others = plan.steps
    if others or plan.preparation or plan.scratch or plan.images or not isinstance(launch, Launch):
        return None
    items = (ceil_div(problem.n, config.n0), ceil_div(problem.m, config.m0), problem.batch)
    if launch.global_size != tuple(map(round_up, items, launch.local_size or ())) or len(launch.args) > _MAX_ARGS:
        return None
    # In the order of `cltune_slot`.
    numbers = (problem.m, problem.n, problem.k, *(each.value for each in divisor_args(problem.batch)), *strides)
    slot_of = {number: slot for slot, number in enumerate(numbers, start=1)}
    slots = tuple(slot_of.get(arg.value, 0) if isinstance(arg, Scalar) else 0 for arg in launch.args)
    args = (
        Scalar(arg.dtype, 0) if slot and isinstance(arg, Scalar) else arg
        for arg, slot in zip(launch.args, slots, strict=True)
    )
    opened = replace(launch, global_size=(0, 0, 0), args=tuple(args))
    return OpenPlan(replace(problem, m=1, n=1, k=1, batch=1).dense_call(epilogue), config, Plan((opened,)), slots)


def open_plan(config: Config, like: MatMul, epilogue: Epilogue, device: Capabilities) -> OpenPlan | None:
    """For the dtype and layout of `like`. None where the plan depends on the sizes in a way that C would not follow."""
    probes = [MatMul(*sizes, like.dtype, like.adj_lhs, like.adj_rhs, accumulate=like.accumulate) for sizes in _PROBES]
    if any(objection(config, probe, device) for probe in probes):
        return None
    first, second = (_opened(config, probe, epilogue, device) for probe in probes)
    return first if first == second else None
