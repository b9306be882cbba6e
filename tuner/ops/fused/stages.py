"""The stages of a fused call as the kernels of `tiles/` take them."""

from dataclasses import replace
from typing import Any

from tuner.ops.core.plan_builder import PlanBuilder
from tuner.ops.core.problem import Call
from tuner.ops.core.tensor import TensorInfo
from tuner.ops.fused.chain import named
from tuner.ops.gemm.local_tiles import Group
from tuner.ops.gemm.operands import Gemm
from tuner.plan.plan import Argument, Memory, Value
from tuner.plan.sources import Defines


def open_stage(
    call: Call[Any], name: str, builder: PlanBuilder, x: TensorInfo | None = None, out: TensorInfo | None = None
) -> Gemm:
    """A product of the chain, whose weights are [1, filters, terms] as they lie."""
    own = call.problem.stage_call(call, name, x, out)
    dense = own.problem.tensors()["rhs"]
    gemm: Gemm = own.problem.open_gemm(replace(own, tensors={**own.tensors, "rhs": dense}), builder)
    shape = (1, gemm.shape.n * gemm.shape.batch, gemm.shape.k)
    return replace(gemm, rhs=builder.input(own["rhs"], shape, lambda _: True))


def early_stage(
    call: Call[Any], name: str, columns: int, group: Group, builder: PlanBuilder
) -> tuple[Defines, tuple[Argument, ...]]:
    """For `DEFINE_ACTIVATION` and `STAGE_ARGS`, with its weights in panels of so many columns."""
    gemm = open_stage(call, name, builder)
    defines: Defines = {
        f"{name.upper()}_FUNCTION": f"activate_{gemm.epilogue.function}",
        f"{name.upper()}_STRICT": gemm.epilogue.strict,
    }
    panels = group.packed(gemm, columns, builder, gemm.bias)
    return defines, (Memory(panels.buffer), *(Value("float32", named(name, key)) for key in "ab"))
