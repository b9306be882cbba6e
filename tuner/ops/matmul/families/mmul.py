"""`mmul`: blocks of sixteen work-items that multiply together with `arm_matrix_multiply`, from the Mali-G710 on."""

from collections.abc import Iterable
from dataclasses import replace

from tuner.device.capabilities import Capabilities
from tuner.ops.core.config import Config, Parameter
from tuner.ops.core.estimates.constants import constants
from tuner.ops.core.estimates.cost import kernel_time
from tuner.ops.core.family import Adaptation, Family
from tuner.ops.core.plan_builder import PlanBuilder
from tuner.ops.core.problem import Call
from tuner.ops.core.tensor import MAX_ELEMENTS, ceil_div, round_up
from tuner.ops.gemm.integers import OPERANDS_SOURCE, QUAD, in_words, open_words, words_time
from tuner.ops.gemm.operands import REDUCE_SOURCE, SPLIT_K, GemmProblem, GemmShape, unsplit
from tuner.ops.gemm.register_tile import why_group_illegal

_SIDE = 4
"""Work-items across and down a block."""
_RUN = 4
"""Columns of rhs in a load."""


def _groups(config: Config, shape: GemmShape) -> int:
    return shape.tiles(_SIDE * config.m0, config.group_size // _SIDE * config.n0)


class Mmul(Family[GemmProblem]):
    sources = ("gemm/matmul_mmul.cl", REDUCE_SOURCE, OPERANDS_SOURCE)
    parameters = {
        "m0": Parameter(range(1, 9), 4),
        "n0": Parameter((4, 8, 12, 16), 4),
        "k0": Parameter((1, 2, 4), 1),
        "group_size": Parameter((16, 32, 64), 16),
        "split_k": SPLIT_K,
    }

    def why_illegal_on_device(self, config: Config, device: Capabilities) -> str | None:
        if not device.mmul:
            return "the device has no arm_matrix_multiply"
        return why_group_illegal(config.group_size, device)

    def why_illegal_for_problem(self, config: Config, problem: GemmProblem, device: Capabilities) -> str | None:
        shape = in_words(problem.gemm_shape, QUAD)
        if shape.lhs_type.is_integer and not device.dot_product.startswith("arm"):  # which gives both one signedness
            return "8-bit operands need Arm's dot products too"
        elements = shape.batch * shape.k * round_up(shape.n, _RUN)
        if elements > min(MAX_ELEMENTS, device.max_allocation // shape.rhs_type.block_bytes):
            return "rhs in whole runs would not fit in a buffer"
        return shape.why_split_illegal(config.split_k, _SIDE * config.k0, device)

    def prune(self, config: Config, problem: GemmProblem | None, device: Capabilities) -> bool:
        if problem is None:
            registers = config.m0 * (config.n0 + config.k0 + 2) + config.n0 * config.k0 + 14
            return bool(registers > 1.25 * constants(device)["hardware"].most_registers)
        shape = in_words(problem.gemm_shape, QUAD)
        return not (
            2 * config.m0 < shape.m
            and config.group_size // _SIDE * config.n0 < 2 * shape.n
            and config.k0 <= (shape.channels or shape.k)
            and shape.split_pays(config.split_k, _SIDE * config.k0, _groups(config, shape), device)
        )

    def shortlist(self, problem: GemmProblem, device: Capabilities) -> Iterable[Config]:
        """None: it has run on no such GPU, so it serves only once a search has verified it."""
        return ()

    def adapt(self, config: Config, problem: GemmProblem, device: Capabilities) -> Adaptation:
        return Adaptation(unsplit(config), dict.fromkeys((config, unsplit(config))))

    def estimate(self, config: Config, problem: GemmProblem, device: Capabilities) -> float:
        """A call does four multiply-adds for each work-item, at the rate of four, and four work-items share a load."""
        shape, m0, n0, k0 = in_words(problem.gemm_shape, QUAD), config.m0, config.n0, config.k0
        slices, steps = shape.slices(config.split_k, _SIDE * k0), shape.k_slice(config.split_k, _SIDE * k0)
        loads = (m0 / k0 + n0 / _RUN) / (_SIDE * m0 * n0)
        work = max(1, constants(device)["register_tile"].load_work * loads)
        time = kernel_time(
            device,
            groups=_groups(config, shape) * slices,
            threads=config.group_size // 2,
            group_work=config.group_size * m0 * n0 * (steps + 40) * work,
            nbytes=shape.nbytes * 1.5,
            loads=steps / (_SIDE * k0),
        )
        return float(time + words_time(problem.gemm_shape, device) + shape.reduce_time(slices, device))

    def add_launches(self, config: Config, call: Call[GemmProblem], builder: PlanBuilder) -> None:
        gemm = open_words(call, builder, QUAD, config.k0, dot=True)
        if gemm.shape.adj_lhs:
            lhs = builder.aligned(gemm.lhs.transposed(), config.k0)
            gemm = replace(gemm, lhs=lhs, lhs_align=lhs.align)
        rhs = builder.aligned(gemm.rhs.transposed() if gemm.shape.adj_rhs else gemm.rhs, _RUN)
        shape = replace(gemm.shape, adj_lhs=False, adj_rhs=False, half_sums=False)
        gemm = replace(gemm, shape=shape, rhs=rhs)
        parts = gemm.split(builder, config.split_k, _SIDE * config.k0)
        items = (ceil_div(shape.n, _SIDE * config.n0) * _SIDE**2, ceil_div(shape.m, _SIDE * config.m0), parts.layers)
        defines = {name.upper(): config[name] for name in ("m0", "n0", "k0")}
        parts.launch(builder, self.sources[0], defines, items, (config.group_size, 1, 1), run=4)
        gemm.join(builder, parts)


FAMILIES = (Mmul("mmul"),)
