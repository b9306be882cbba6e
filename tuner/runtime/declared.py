"""The stateless operator that runs any problem as it was tuned, so that a new operator needs no code here."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from numbers import Real
from typing import Any

from tuner.errors import InputError
from tuner.ops.core.dtypes import EIGHT_BIT
from tuner.ops.core.epilogue import Epilogue
from tuner.ops.core.problem import Call, Problem
from tuner.ops.core.tensor import TensorInfo
from tuner.ops.gemm.operands import GemmProblem
from tuner.runtime.operator import Invocation, Operator, Tensors


@dataclass(frozen=True)
class ProblemOperator(Operator):
    problem: Problem
    config: Any = None
    values: Mapping[str, int | float] | None = None

    optional = ("out",)

    def _result(self, tensors: Tensors) -> TensorInfo:
        wanted = self.problem.tensors()
        for name, given in tensors.items():
            shape, dtype = wanted[name].shape, wanted[name].dtype
            if given.dtype != dtype or [n for n in given.shape if n != 1] != [n for n in shape if n != 1]:
                raise InputError(f"{name} must be {dtype} of shape {shape}, not {given.dtype} of shape {given.shape}")
            if given.scale is not None:
                raise InputError(f"{name} must be a plain array; give scales and zero points with values=")
            if wanted[name].constant and not given.constant:
                raise InputError(f"{name} is constant in {self.problem}, so it must come from Runtime.constant")
        return TensorInfo(tensors.get("out", wanted["out"]).shape, wanted["out"].dtype)

    def _invocation(self, tensors: Tensors) -> Invocation:
        wanted, values = self.problem.tensors(), dict(self.problem.default_values())
        for name, value in (self.values or {}).items():
            if name not in values or not isinstance(value, int if isinstance(values[name], int) else Real):
                raise InputError(f"{name}={value!r:.60} is no value of {self.problem.op}, whose defaults are {values}")
        # What a plan prepares is kept with one operand, so only one may count as constant.
        constant = next((name for name, info in wanted.items() if info.constant), None)
        views = {
            name: replace(tensors[name].reshaped(info.shape) or tensors[name], constant=name == constant)
            for name, info in wanted.items()
        }
        values |= self.values or {}
        if not isinstance(self.problem, GemmProblem) or views["rhs"].element.is_float:
            return Invocation(views["out"], Call(self.problem, views, values=values))
        if values["rhs_flip"]:
            views["rhs"] = replace(
                views["rhs"], dtype=next(other for other in EIGHT_BIT if other != views["rhs"].dtype)
            )
        epilogue = Epilogue(lhs_zero=bool(values["lhs_zero"]), rhs_zero=bool(values["rhs_zero"] or values["rhs_flip"]))
        return Invocation(views["out"], Call(self.problem, views, epilogue, values=values))


@cache
def _with_operands(names: tuple[str, ...], written: tuple[str, ...]) -> type[ProblemOperator]:
    """The engine reads the names from the class, which is quickest."""
    return type(
        ProblemOperator.__name__, (ProblemOperator,), {"operands": names, "plan_names": names, "written": written}
    )


@lru_cache(4096)
def operator_class(problem: Problem) -> type[ProblemOperator]:
    return _with_operands((*(name for name in problem.tensors() if name != "out"), "out"), problem.written)
