"""The least that a call must compute and move."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from tuner.ops.conv2d.problem import Conv2d
from tuner.ops.core.config import Config
from tuner.ops.core.dtypes import EIGHT_BIT
from tuner.ops.core.problem import Call
from tuner.ops.gather.problem import Gather
from tuner.ops.resize.problem import Resize


class Arithmetic(NamedTuple):
    """What has a peak rate of its own."""

    dtype: str
    strict: bool = False

    def __str__(self) -> str:
        return self.dtype + ", strict" * self.strict


@dataclass(frozen=True)
class Work:
    flops: int
    nbytes: int
    arithmetic: tuple[Arithmetic, ...]
    """Any of these may do the operations."""


def _moved_bytes(call: Call[Any]) -> int:
    """Each element once, however it is broadcast, and without those that a stride or an index passes over."""
    problem, sizes = call.problem, {name: view.stored.nbytes for name, view in call.tensors.items()}
    if "out" not in call.results:
        del sizes["out"]
    if isinstance(problem, Gather):
        return problem.nbytes
    if isinstance(problem, Conv2d | Resize):
        name, taps = ("lhs", (problem.kh, problem.kw)) if isinstance(problem, Conv2d) else ("x", problem.taps)
        rows, columns = min(problem.h, problem.out_h * taps[0]), min(problem.w, problem.out_w * taps[1])
        sizes[name] = sizes[name] * rows * columns // (problem.h * problem.w)
    return sum({call[name]: nbytes for name, nbytes in sizes.items()}.values())


def work_of(call: Call[Any], config: Config) -> Work:
    """The operations are the config's own, of which Winograd has fewer than the problem."""
    problem = call.problem
    family = problem.families().get(config.family)
    is_sound = family and all(parameter.admits(config.get(name)) for name, parameter in family.parameters.items())
    if not (flops := family.flops(config, problem) if family and is_sound else problem.flops):
        return Work(0, _moved_bytes(call), ())
    if problem.dtype in EIGHT_BIT:
        return Work(flops, _moved_bytes(call), (Arithmetic("int8"),))
    may_round = bool(getattr(problem, "weights", None)) and not problem.is_strict
    arithmetic = (Arithmetic(problem.dtype, problem.is_strict), *[Arithmetic("int8")] * may_round)
    return Work(flops, _moved_bytes(call), arithmetic)
