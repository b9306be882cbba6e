"""The operands of 8-bit products: the sums that take their zero points out, and their layout as words along K.

A kernel adds up raw products. With the zero points za and zb, the result is that sum, less zb times the row's sum of
a - za, less za times the column's sum of b. The columns' sums depend on the weights alone.
"""

from dataclasses import replace

from tuner.device.capabilities import Capabilities
from tuner.ops.core.dtypes import BITS
from tuner.ops.core.epilogue import PLAIN
from tuner.ops.core.estimates.constants import constants
from tuner.ops.core.estimates.cost import pass_time
from tuner.ops.core.map_launch import MapCode, copy_launch
from tuner.ops.core.plan_builder import PlanBuilder
from tuner.ops.core.problem import Call
from tuner.ops.core.tensor import MAX_ALIGN, TensorInfo, ceil_div
from tuner.ops.gemm.operands import Gemm, GemmProblem, GemmShape, Integers
from tuner.plan.dtypes import DTYPES
from tuner.plan.plan import Value, divisors, sizes
from tuner.plan.sizes import cache_plain, most
from tuner.plan.sources import Defines

OPERANDS_SOURCE = "gemm/integer_operands.cl"
QUAD = 4
"""The steps that a dot-product instruction takes."""


def dot_defines(device: Capabilities) -> Defines:
    """The options of `dot_product.h`."""
    if device.dot_product == "none":
        return {}
    defines = {"DOT_PRODUCT": f"DOT_{device.dot_product.upper()}"}
    # Compilers declare the Khronos built-ins only for OpenCL C 3.0.
    return defines | ({"-cl-std": "CL3.0"} if device.dot_product == "khr" else {})


def dot_cost(device: Capabilities) -> int:
    """Of a dot product of four steps, in float32 multiply-adds."""
    return 5 if device.dot_product == "none" else 2


def _lhs_shift(lhs_signed: bool, rhs_signed: bool, device: Capabilities) -> int:
    """What moves lhs to the other signedness, where the device's dot product lacks this pair or is slow with it."""
    hardware = constants(device)["hardware"]
    if device.dot_product == "none":
        return 0
    if lhs_signed != rhs_signed:
        return 128 * (lhs_signed - rhs_signed) * (device.dot_product.startswith("arm") or not hardware.mixed_dots)
    return 128 * (lhs_signed and device.dot_product == "khr" and not hardware.signed_dots)


def integers_of(gemm: Gemm, device: Capabilities | None = None) -> Integers:
    """`device` is given where its dot product is used."""
    lhs, rhs = (operand.element.kind == "signed" for operand in (gemm.lhs, gemm.rhs))
    shift = _lhs_shift(lhs, rhs, device) if device else 0
    has_zero = (gemm.epilogue.lhs_zero or bool(shift) or not (lhs and rhs), gemm.epilogue.rhs_zero or not rhs)
    return Integers(lhs, rhs, *has_zero, gemm.epilogue.flip_rhs, shift)


def _alone(gemm: Gemm, side: str) -> Gemm:
    """A product whose lhs is that operand, for the kernels that prepare one."""
    shape = replace(gemm.shape, out_type=DTYPES["int32"])
    if side == "rhs":
        shape = replace(shape, m=shape.n, lhs_type=gemm.rhs.element, adj_lhs=not shape.adj_rhs)
        gemm = replace(gemm, lhs=gemm.rhs, lhs_align=gemm.rhs.align, window=None)
    shape = replace(shape, batch=gemm.lhs.shape[0], adj_rhs=False)
    return Gemm(shape, gemm.lhs, gemm.lhs, gemm.lhs, gemm.lhs_align, PLAIN, window=gemm.window)


def _sums(gemm: Gemm, side: str, builder: PlanBuilder, terms: int = 0) -> TensorInfo:
    """With `terms`, the sums are of the distances from the zero point."""
    alone, device = _alone(gemm, side), builder.device
    shape, constant = alone.shape, alone.lhs.constant and not terms
    sums = builder.scratch((shape.batch, 1, shape.m), "int32", constant=constant)
    runs = ceil_div(shape.channels if alone.window and shape.channels else shape.k, alone.lhs_align)
    threads = min(64, device.max_group_size)
    lanes = 1 if shape.adj_lhs or device.kind == "cpu" else min(32, threads, 1 << (most(runs) - 1).bit_length())
    lines = threads // lanes
    defines = {"LANES": lanes, "LINES": lines, "CENTRED": bool(terms)}
    items, group = (ceil_div(shape.m, lines) * lines * lanes, shape.batch), (lines * lanes, 1)
    replace(alone, out=sums).launch(
        builder, OPERANDS_SOURCE, defines, items, group, sizes(terms=terms), kernel="sum_lines", constant=constant
    )
    return sums


def _transposed(gemm: Gemm, side: str, builder: PlanBuilder) -> TensorInfo:
    alone = _alone(gemm, side)
    shape, constant = alone.shape, alone.lhs.constant
    copy = builder.scratch((shape.batch, shape.m, shape.k), alone.lhs.dtype, row_multiple=MAX_ALIGN, constant=constant)
    defines = {"LANES": 1, "LINES": 1, "CENTRED": False}
    items, group = (ceil_div(shape.m, 4), ceil_div(shape.k, 16), shape.batch), (16, 4, 1)
    replace(alone, out=copy).launch(
        builder, OPERANDS_SOURCE, defines, items, group, kernel="transpose_lines", constant=constant
    )
    return copy


def with_weights_along_k(gemm: Gemm, builder: PlanBuilder) -> Gemm:
    """Constant 8-bit weights are transposed once, so that a load gives the four steps of a dot product."""
    if gemm.shape.lhs_type.is_float or gemm.shape.adj_rhs or not gemm.rhs.constant:
        return gemm
    return replace(gemm, shape=replace(gemm.shape, adj_rhs=True), rhs=_transposed(gemm, "rhs", builder))


def for_register_tile(gemm: Gemm, builder: PlanBuilder) -> Gemm:
    """For `register_tile.h`, which adds up rows and columns as it reads them, except those of constant weights."""
    if gemm.shape.lhs_type.is_float:
        return gemm
    integers = integers_of(gemm, builder.device)
    if integers.lhs_zero and gemm.rhs.constant and not integers.flip_rhs:
        integers = replace(integers, column_sums=_sums(gemm, "rhs", builder))
    return replace(gemm, integers=integers)


def _with_rhs_flipped(call: Call[GemmProblem], builder: PlanBuilder) -> Call[GemmProblem]:
    """At each run, even for constant weights, because a preparation may depend on no value."""
    rhs = call["rhs"]
    copy = builder.scratch(rhs.shape, rhs.dtype)
    flip = MapCode("result = INPUT(x) ^ (uchar)value_rhs_flip;", [Value("uint32", "rhs_flip")])
    builder.add(copy_launch(rhs, copy, builder.device, flip))
    return Call(call.problem, {**call.tensors, "rhs": copy}, replace(call.epilogue, flip_rhs=False))


def in_words(shape: GemmShape, word_bytes: int) -> GemmShape:
    """The shape that `open_words` gives, but for the padding of a convolution's channels to whole chunks."""
    return shape if shape.lhs_type.is_float else _in_words(shape, word_bytes)


@cache_plain
def _in_words(shape: GemmShape, word_bytes: int) -> GemmShape:
    word, channels = DTYPES[BITS[word_bytes]], shape.channels and ceil_div(shape.channels, word_bytes)
    k = shape.k // shape.channels * channels if shape.channels and channels else ceil_div(shape.k, word_bytes)
    return replace(shape, k=k, channels=channels, lhs_type=word, rhs_type=word, adj_lhs=False, adj_rhs=True)


def words_time(shape: GemmShape, device: Capabilities) -> float:
    """The time of the launches that `open_words` adds to each run of the plain call."""
    if shape.lhs_type.is_float:
        return 0.0
    sums, varies = shape.lhs_type.kind == "unsigned", not shape.constant_rhs
    lhs, rhs = shape.batch * shape.m * shape.k, shape.batch * shape.n * shape.k
    traffic = (lhs * sums, 3 * lhs * shape.adj_lhs, rhs * sums * varies, 3 * rhs * (not shape.adj_rhs) * varies)
    return sum(pass_time(nbytes, device) for nbytes in traffic if nbytes)


def open_words(
    call: Call[GemmProblem], builder: PlanBuilder, word_bytes: int, chunk: int = 1, *, dot: bool = False
) -> Gemm:
    """Like `open_gemm`, but 8-bit operands lie along K and are viewed as words, which `k` and `chunk` then count.

    `finish_run` takes the zero points out. `dot` says that the kernel multiplies with `dot_product.h`.
    """
    own = call.problem.gemm_shape
    if own.lhs_type.is_float:
        return call.problem.open_gemm(call, builder, chunk)
    call = _with_rhs_flipped(call, builder) if call.epilogue.flip_rhs else call
    gemm = _along_k(call, builder, word_bytes * chunk)
    integers = integers_of(gemm, builder.device if dot else None)
    if integers.rhs_zero:
        integers = replace(integers, row_sums=_sums(gemm, "lhs", builder, own.channels or own.k))
    if integers.lhs_zero:
        integers = replace(integers, column_sums=_sums(gemm, "rhs", builder))

    def words(tensor: TensorInfo) -> TensorInfo:
        shape = (*tensor.shape[:-1], ceil_div(tensor.shape[-1], word_bytes))
        return replace(tensor, dtype=BITS[word_bytes], shape=shape, strides=(*tensor.strides[:-1], word_bytes))

    shape, window = in_words(gemm.shape, word_bytes), gemm.window
    if window and shape.channels:
        channels = divisors(channels=shape.channels)
        window = replace(window, input=words(window.input), args=(*window.args[: -len(channels)], *channels))
    return replace(gemm, shape=shape, lhs=words(gemm.lhs), rhs=words(gemm.rhs), window=window, integers=integers)


def _along_k(call: Call[GemmProblem], builder: PlanBuilder, align: int) -> Gemm:
    shape = call.problem.gemm_shape
    if shape.adj_rhs and not shape.adj_lhs:
        return call.problem.open_gemm(call, builder, align)
    gemm = call.problem.open_gemm(call, builder)
    lhs = _transposed(gemm, "lhs", builder) if shape.adj_lhs else builder.aligned(gemm.lhs, align)
    rhs = builder.aligned(gemm.rhs, align) if shape.adj_rhs else _transposed(gemm, "rhs", builder)
    return replace(gemm, shape=replace(shape, adj_lhs=False, adj_rhs=True), lhs=lhs, rhs=rhs, lhs_align=lhs.align)
