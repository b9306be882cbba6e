"""`direct`: a register tile for each work-item and no local memory, with Arm Compute Library's parameters."""

from collections.abc import Iterator
from dataclasses import dataclass

from tuner.device.capabilities import Capabilities
from tuner.ops.core.config import SWITCH, VECTOR_WIDTHS, Config, Parameter
from tuner.ops.core.estimates.cost import pass_time
from tuner.ops.core.family import Family
from tuner.ops.core.plan_builder import PlanBuilder, why_image_illegal
from tuner.ops.core.problem import Call
from tuner.ops.core.tensor import ceil_div
from tuner.ops.gemm.integers import OPERANDS_SOURCE, for_register_tile, with_weights_along_k
from tuner.ops.gemm.register_tile import (
    GROUP,
    IMAGE_WIDTHS,
    prefers_register_tiles,
    thin_tile_suits,
    tile_defines,
    tile_suits,
    tile_time,
    why_group_illegal,
    within_registers,
)
from tuner.ops.matmul.problem import MatMul
from tuner.plan.plan import Argument, sizes
from tuner.plan.sizes import is_multiple, most

_WIDTHS = ", ".join(map(str, VECTOR_WIDTHS))


@dataclass(frozen=True)
class MatMulKernelInfo:
    """Compute Library's description of a `direct` kernel. Given as `config=`, it sets the layout too."""

    adj_lhs: bool = False
    adj_rhs: bool = False
    m0: int = 1
    n0: int = 1
    k0: int = 1
    export_rhs_to_cl_image: bool = False

    @property
    def config(self) -> Config:
        return DIRECT.config(m0=self.m0, n0=self.n0, k0=self.k0, export_rhs_to_cl_image=self.export_rhs_to_cl_image)


class Direct(Family[MatMul]):
    sources = ("gemm/matmul_direct.cl", OPERANDS_SOURCE)
    parameters = {
        "m0": Parameter(range(1, 257), 1),
        "n0": Parameter(VECTOR_WIDTHS, 1),
        "k0": Parameter(range(1, 257), 1),
        "export_rhs_to_cl_image": SWITCH,
        **GROUP,
    }

    def why_illegal_on_device(self, config: Config, device: Capabilities) -> str | None:
        return why_group_illegal(config.group_m * config.group_n, device)

    def why_illegal_for_problem(self, config: Config, problem: MatMul, device: Capabilities) -> str | None:
        if problem.adj_lhs and config.m0 not in VECTOR_WIDTHS:
            return f"with adj_lhs, m0 must be one of {_WIDTHS}"
        if (problem.adj_rhs or not problem.adj_lhs) and config.k0 not in VECTOR_WIDTHS:
            return f"k0 must be one of {_WIDTHS}, except with adj_lhs alone"
        if not config.export_rhs_to_cl_image:
            return None
        along_rows = "k0" if problem.adj_rhs else "n0"
        if config[along_rows] not in IMAGE_WIDTHS:
            return f"export_rhs_to_cl_image needs {along_rows} of 4, 8 or 16"
        rows = (problem.n if problem.adj_rhs else problem.k) * (1 if problem.broadcast == "rhs" else problem.batch)
        return why_image_illegal("rhs", problem.gemm_shape.rhs_type, problem.gemm_shape.rhs_row_length, rows, device)

    def prune(self, config: Config, problem: MatMul | None, device: Capabilities) -> bool:
        return problem is not None and not tile_suits(config, problem.gemm_shape, device)

    def shortlist(self, problem: MatMul, device: Capabilities) -> Iterator[Config]:
        return (within_registers(config, problem.gemm_shape, device) for config in self._usual(problem, device))

    def _usual(self, problem: MatMul, device: Capabilities) -> Iterator[Config]:
        if problem.gemm_shape.lhs_type.is_integer and problem.k >= 16:
            # Where the bytes of both operands must be transposed, only more sums make up for that.
            both = problem.adj_lhs and not problem.adj_rhs and prefers_register_tiles(device)
            yield self.config(m0=8, n0=4, k0=8) if both else self.config(m0=4, n0=4, k0=16)
        yield self.config(m0=4, n0=4, k0=4)
        yield self.config(m0=4, n0=8, k0=4)
        if thin_tile_suits(problem.m, device):
            yield self.config(m0=1, n0=4, k0=4, group_n=32, group_m=1)
        if thin_tile_suits(problem.n, device):
            yield self.config(m0=4, n0=1, k0=4, group_n=1, group_m=32)

    def estimate(self, config: Config, problem: MatMul, device: Capabilities) -> float:
        time = tile_time(config, problem.gemm_shape, device)
        if not config.export_rhs_to_cl_image:
            return time
        copy = 0 if problem.const_rhs or device.image_pitch_alignment else pass_time(problem.nbytes, device)
        return time * (8 if device.kind == "cpu" else 1.2 if device.fast_local_memory else 0.9) + copy

    def add_launches(self, config: Config, call: Call[MatMul], builder: PlanBuilder) -> None:
        gemm = call.problem.open_gemm(call, builder)
        gemm = for_register_tile(with_weights_along_k(gemm, builder) if config.k0 in VECTOR_WIDTHS else gemm, builder)
        image: tuple[Argument, ...] = ()
        if config.export_rhs_to_cl_image:
            batches, rows, _ = gemm.rhs.shape
            image = (builder.image(gemm.rhs), *sizes(image_batch_rows=rows if most(batches) > 1 else 0))
        shape = gemm.shape
        defines = {
            **tile_defines(config, shape.lhs_type, builder.device),
            "RHS_IMAGE": bool(image),
            "WHOLE_M": shape.adj_lhs and is_multiple(shape.m, config.m0),
            "WHOLE_N": not (shape.adj_rhs or image) and is_multiple(shape.n, config.n0),
        }
        items = (ceil_div(shape.n, config.n0), ceil_div(shape.m, config.m0), shape.batch)
        gemm.launch(builder, self.sources[0], defines, items, (config.group_n, config.group_m, 1), image, run=config.n0)


DIRECT = Direct("direct")
FAMILIES = (DIRECT,)
