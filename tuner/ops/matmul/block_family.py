"""What the families for block-quantized weights share: their operands, and splitting K."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace

from tuner.device.capabilities import Capabilities
from tuner.ops.blocks.formats import FORMATS, BlockFormat
from tuner.ops.blocks.packing import CHUNK, layout_defines, open_weights, packed_info
from tuner.ops.core.config import Config
from tuner.ops.core.estimates.constants import constants
from tuner.ops.core.family import Adaptation, Family
from tuner.ops.core.plan_builder import PlanBuilder, why_buffer_image_illegal, why_image_illegal
from tuner.ops.core.problem import Call
from tuner.ops.core.tensor import round_up
from tuner.ops.gemm.integers import dot_defines
from tuner.ops.gemm.operands import Gemm, open_bias, open_residual, unsplit
from tuner.ops.matmul.block_prologue import in_chunks, normalized
from tuner.ops.matmul.problem import MatMul
from tuner.plan.plan import Argument
from tuner.plan.sources import Defines


def format_of(problem: MatMul) -> BlockFormat:
    return FORMATS[str(problem.weights)]


def why_rounding_illegal(problem: MatMul) -> str | None:
    return None if problem.activations else "it rounds lhs to 8 bits, which only activations=int8 allows"


def signed_dot_defines(device: Capabilities) -> Defines:
    """For rounded rows, which are signed. The levels are too, where the dot product cannot mix the two."""
    signed = device.dot_product.startswith("arm") or not constants(device)["hardware"].mixed_dots
    return {"LHS_SIGNED": True, "RHS_SIGNED": signed, "LHS_SHIFT": 0, "HALF_SUMS": False, **dot_defines(device)}


def why_weights_image_illegal(config: Config, problem: MatMul, device: Capabilities) -> str | None:
    if not config.get("rhs_image"):
        return None
    return why_buffer_image_illegal("rhs", packed_info(format_of(problem), problem.n, problem.k).size, device)


def expansion_work(problem: MatMul) -> float:
    """Instructions that turn a level into a float."""
    form = format_of(problem)
    return 2.4 + (form.bits in (5, 6) or form.bits < form.level_bits) + (form.zero in ("minimum", "scale"))


def open_blocks(call: Call[MatMul], builder: PlanBuilder, *, takes_norm: bool = False) -> tuple[Gemm, Defines]:
    """The operands as `block_weights.h` takes them, and the options that describe the weights."""
    call = call if takes_norm else normalized(call, builder)
    problem, form = call.problem, format_of(call.problem)
    m, n, k = problem.m, problem.n, problem.k
    lhs = in_chunks(builder.input(call["lhs"], (1, m, k)), builder)
    rhs, out = open_weights(builder, form, call["rhs"], n, k), builder.output(call["out"], (1, m, n))
    gemm = Gemm(problem.gemm_shape, lhs, rhs, out, lhs.align, call.epilogue, open_bias(call, builder))
    return replace(gemm, residual=open_residual(call, builder, out.shape)), layout_defines(form)


def operand_images(config: Config, gemm: Gemm, builder: PlanBuilder) -> tuple[Argument, ...]:
    """lhs is rows of floats, which are padded to chunks, or rounded tiles."""
    _, rows, length = gemm.lhs.shape
    padded = gemm.lhs.view((1, rows, round_up(length, CHUNK if gemm.lhs.element.is_float else 1)), gemm.lhs.strides)
    lhs = (builder.image(padded),) if config.get("lhs_image") else ()
    return (*lhs, builder.buffer_image(gemm.rhs)) if config.rhs_image else lhs


class SplitFamily(Family[MatMul]):
    """It has the parameter `split_k`, and may have `lhs_image` and `rhs_image`."""

    step = CHUNK

    @abstractmethod
    def groups(self, config: Config, problem: MatMul) -> tuple[int, int]:
        """Work-groups across and down the result."""

    def group_count(self, config: Config, problem: MatMul) -> int:
        across, down = self.groups(config, problem)
        return across * down

    def why_lhs_image_illegal(self, config: Config, problem: MatMul, device: Capabilities) -> str | None:
        return why_image_illegal("lhs", problem.gemm_shape.lhs_type, round_up(problem.k, CHUNK), problem.m, device)

    def why_illegal_for_problem(self, config: Config, problem: MatMul, device: Capabilities) -> str | None:
        shape = problem.gemm_shape
        if config.get("lhs_image") and (reason := self.why_lhs_image_illegal(config, problem, device)):
            return reason
        return why_weights_image_illegal(config, problem, device) or shape.why_split_illegal(
            config.split_k, self.step, device
        )

    def split_pays(self, config: Config, problem: MatMul, device: Capabilities) -> bool:
        return problem.gemm_shape.split_pays(config.split_k, self.step, self.group_count(config, problem), device)

    def splits(self, config: Config, problem: MatMul, device: Capabilities) -> Iterator[Config]:
        """With K whole, and split so that each compute unit gets a work-group or two, where K is long enough."""
        wanted = 2 * device.compute_units // self.group_count(config, problem)
        yield from (Config(config, split_k=slices) for slices in sorted({1, min(wanted, problem.k // 512, 16) or 1}))

    def adapt(self, config: Config, problem: MatMul, device: Capabilities) -> Adaptation:
        return Adaptation(unsplit(config), self.splits(config, problem, device))
