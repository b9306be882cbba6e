"""The convolution problem: input [N, H, W, C], weights [O, KH, KW, C / groups], output [N, OH, OW, O]."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Self, cast

import numpy as np

from tuner.errors import InputError
from tuner.ops.core.activations import Floats
from tuner.ops.core.fields import Number, Numbers, Size, Switch
from tuner.ops.core.nhwc import Dilation, ImageProblem, Stride
from tuner.ops.core.plan_builder import PlanBuilder, is_dense
from tuner.ops.core.problem import Call, Case
from tuner.ops.core.tensor import TensorInfo, ceil_div, round_up
from tuner.ops.gemm.cases import outlier_case, reduction_cases
from tuner.ops.gemm.integer_calls import integer_call_cases
from tuner.ops.gemm.lowering import NO_EPILOGUE, EpilogueOptions, product_call
from tuner.ops.gemm.operands import Gemm, GemmProblem, GemmShape, Window, open_bias, open_residual
from tuner.ops.matmul.problem import (
    FactorType,
    Precision,
    ResultType,
    SumType,
    accumulator,
    factors_and_result,
    result_type,
)
from tuner.ops.post_ops.chain import Maps
from tuner.plan.dtypes import DTYPES
from tuner.plan.plan import divisors, sizes, strides
from tuner.plan.sizes import example, maximum

_PADDING = Numbers(
    "N|YxX|TOP,BOTTOM,LEFT,RIGHT",
    (1, 2, 4),
    0,
    ("same", "valid"),
    help="Or same or valid.",
    aliases=("pad",),
    option="pad",
)


@dataclass(frozen=True)
class Conv2d(ImageProblem, GemmProblem):
    """`stride` and `dilation` may be given as a number, and `padding` as a number, (y, x), "same" or "valid"."""

    filters: Annotated[int, Size(aliases=("out_channels",))]
    kh: Annotated[int, Size()]
    kw: Annotated[int, Size()]
    dtype: FactorType = "float32"
    stride: Stride = (1, 1)
    dilation: Dilation = (1, 1)
    padding: Annotated[Any, _PADDING] = (0, 0, 0, 0)
    groups: Annotated[int, Number(aliases=("group",))] = 1
    const_weights: Annotated[bool, Switch(help="Preparing the weights is left out of the time.")] = False
    accumulate: SumType = "float32"
    out_dtype: ResultType = None
    precision: Precision = "default"

    op = "conv2d"
    always_written = ("dtype", "stride", "dilation", "padding", "groups")
    constant_field = "const_weights"
    post_ops_type = Maps

    def __post_init__(self) -> None:
        self._check_fields()
        self._settle(accumulate=accumulator(self.accumulate, self.dtype, self.precision), padding=self._padding())
        self._settle(out_dtype=result_type(self.out_dtype, self.dtype))
        if self.c % self.groups or self.filters % self.groups:
            raise InputError(f"{self.groups} groups must divide the {self.c} channels and the {self.filters} filters")
        if self.out_h < 1 or self.out_w < 1:
            top, bottom, left, right = self.padding
            raise InputError(
                f"the filter spans {self._reach[0]}x{self._reach[1]} pixels, which is larger than "
                f"the padded input of {example(self.h + top + bottom)}x{example(self.w + left + right)}"
            )
        self._check_elements(*map(math.prod, self.shapes.values()))

    def _padding(self) -> tuple[int, ...]:
        if not isinstance(self.padding, str):
            return tuple(self.padding)
        sides: list[int] = []
        for size, stride, reach in zip((self.h, self.w), self.stride, self._reach, strict=True):
            total = maximum(0, (ceil_div(size, stride) - 1) * stride + reach - size) if self.padding == "same" else 0
            sides += [total // 2, total - total // 2]
        return tuple(sides)

    def __str__(self) -> str:
        words = [f"conv2d {self.n}x{self.h}x{self.w}x{self.c} * {self.filters}x{self.kh}x{self.kw}", self.dtype]
        for name, plain in (("stride", 1), ("padding", 0), ("dilation", 1)):
            numbers = getattr(self, name)
            if set(numbers) != {plain}:
                words.append(f"{name}={','.join(map(str, numbers if len(set(numbers)) > 1 else numbers[:1]))}")
        words += [f"groups={self.groups}"] if self.groups > 1 else []
        words += ["const_weights"] if self.const_weights else []
        words += [f"out_dtype={self.out_dtype}"] if self.out_dtype else []
        words += ["accumulate=float16"] if DTYPES[self.accumulate].is_half else []
        return " ".join(words + (["precision=strict"] if self.is_strict else []))

    @property
    def _reach(self) -> tuple[int, int]:
        return self.dilation[0] * (self.kh - 1) + 1, self.dilation[1] * (self.kw - 1) + 1

    @cached_property
    def out_h(self) -> int:
        return cast("int", (self.h + sum(self.padding[:2]) - self._reach[0]) // self.stride[0] + 1)

    @cached_property
    def out_w(self) -> int:
        return cast("int", (self.w + sum(self.padding[2:]) - self._reach[1]) // self.stride[1] + 1)

    @property
    def group_channels(self) -> int:
        return self.c // self.groups

    @property
    def is_pointwise(self) -> bool:
        """The input is already the matrix that the product needs."""
        return self.kh == self.kw == 1 and self.stride == (1, 1) and not any(self.padding)

    @property
    def has_windows(self) -> bool:
        return not self.is_pointwise

    @property
    def category(self) -> tuple[object, ...]:
        return self.op, self.dtype, self.accumulate, self.groups > 1 and self.group_channels == 1

    @cached_property
    def shapes(self) -> dict[str, tuple[int, int, int, int]]:
        return {
            "lhs": self.shape,
            "rhs": (self.filters, self.kh, self.kw, self.group_channels),
            "out": (self.n, self.out_h, self.out_w, self.filters),
        }

    def tensors(self) -> dict[str, TensorInfo]:
        return factors_and_result(self.shapes, self.dtype, self.out_dtype, self.const_weights)

    def product(self, x: Floats, weights: Floats) -> Floats:
        """A matrix product for each image, over its windows laid out as rows. A group may have any channels."""
        top, bottom, left, right = self.padding
        (stride_y, stride_x), (dilation_y, dilation_x) = self.stride, self.dilation
        filters = weights.reshape(self.groups, self.filters // self.groups, -1).swapaxes(1, 2)
        out = np.empty(self.shapes["out"])
        for image, result in zip(x, out, strict=True):
            padded = np.pad(image, ((top, bottom), (left, right), (0, 0)))
            grouped = padded.reshape(*padded.shape[:2], self.groups, -1)
            windows = np.lib.stride_tricks.sliding_window_view(grouped, self._reach, axis=(0, 1))
            taken = windows[::stride_y, ::stride_x, :, :, ::dilation_y, ::dilation_x]
            rows = taken.transpose(2, 0, 1, 4, 5, 3).reshape(self.groups, self.out_h * self.out_w, -1)
            result[:] = (rows @ filters).swapaxes(0, 1).reshape(result.shape)
        return out

    def cases(self, rng: np.random.Generator) -> list[Case]:
        apart = self.group_channels
        steps = [{"lhs": np.s_[..., at::apart], "rhs": np.s_[..., at::apart]} for at in dict.fromkeys((0, apart - 1))]
        cases = reduction_cases(self, self.product, rng, steps)
        if self.gemm_shape.lhs_type.bits == 32 and not self.is_strict and self.kh * self.kw > 1:
            cases.append(outlier_case(cases[0], steps[0], self.product, rng))
        return cases

    def call_cases(self, call: Call[Self], rng: np.random.Generator) -> list[Case]:
        return integer_call_cases(call, self.product, rng) if DTYPES[self.dtype].is_integer else self.cases(rng)

    @cached_property
    def gemm_shape(self) -> GemmShape:
        return GemmShape(
            m=self.n * self.out_h * self.out_w,
            n=self.filters // self.groups,
            k=self.kh * self.kw * self.group_channels,
            batch=self.groups,
            lhs_type=DTYPES[self.dtype],
            rhs_type=DTYPES[self.dtype],
            out_type=DTYPES[self.out_dtype or self.dtype],
            adj_lhs=False,
            adj_rhs=True,
            half_sums=DTYPES[self.accumulate].is_half,
            constant_rhs=self.const_weights,
            nbytes=self.nbytes,
            channels=self.group_channels,
            filter_size=(self.kh, self.kw),
        )

    def open_gemm(self, call: Call[Self], builder: PlanBuilder, chunk: int = 1) -> Gemm:
        gemm = self.open_windows(call, builder, chunk)
        shape = (gemm.shape.m, self.groups, self.group_channels)
        if self.is_pointwise and gemm.window and (rows := gemm.window.input.reshaped(shape)):
            pixel, group, channel = rows.strides
            return replace(gemm, window=None, lhs=rows.view(gemm.lhs.shape, (group, pixel, channel)))
        return gemm

    def window_over(self, x: TensorInfo, channels: int) -> Window:
        image, y_stride, *_ = x.strides
        defines = {"WINDOW": True, "KH": self.kh, "KW": self.kw}
        for name in ("stride", "dilation"):
            defines |= dict(zip((f"{name.upper()}_Y", f"{name.upper()}_X"), getattr(self, name), strict=True))
        args = (
            *strides(image=image, y=y_stride),
            *sizes(h=self.h, w=self.w, top=self.padding[0], left=self.padding[2]),
            *divisors(out_h=self.out_h, out_w=self.out_w, channels=channels),
        )
        return Window(x, defines, args)

    def open_windows(self, call: Call[Self], builder: PlanBuilder, chunk: int = 1) -> Gemm:
        """Like `open_gemm`, but always with a window."""
        shape, groups = self.gemm_shape, self.groups
        x = builder.aligned(builder.input(call["lhs"], (self.n, self.h, self.w, groups, self.group_channels)), chunk)
        weights = builder.aligned(builder.input(call["rhs"], self.shapes["rhs"], is_dense), chunk)
        channels = round_up(self.group_channels, chunk)  # the product runs over the zeros that pad a row too
        shape = replace(shape, k=self.kh * self.kw * channels, channels=channels)
        row = shape.k * weights.itemsize
        out = builder.output(call["out"], (shape.m, self.filters))
        residual = open_residual(call, builder, out.shape)

        def by_group(pixels: TensorInfo) -> TensorInfo:
            return pixels.view((groups, shape.m, shape.n), (shape.n * pixels.itemsize, *pixels.strides))

        _, _, x_stride, group_stride, _ = x.strides
        return Gemm(
            shape,
            lhs=x.view((groups, shape.m, shape.k), (group_stride, x_stride, x.itemsize)),
            rhs=weights.view((groups, shape.n, shape.k), (shape.n * row, row, weights.itemsize)),
            out=by_group(out),
            lhs_align=x.align,
            epilogue=call.epilogue,
            bias=open_bias(call, builder),
            window=self.window_over(x, channels),
            batch_channels=shape.n,
            residual=residual and by_group(residual),
        )


def conv2d_call(
    views: Mapping[str, TensorInfo], epilogue: EpilogueOptions = NO_EPILOGUE, *, groups: int = 1, **fields: Any
) -> Call[Conv2d]:
    """Without `out` it tells the result's sizes. For empty tensors, the problem is that of the least that are not."""
    x, weights = views["lhs"], views["rhs"]
    (n, h, w, c), (filters, kh, kw, group_channels) = x.shape, weights.shape
    fields |= {"out_dtype": result_type(views["out"].dtype, x.dtype)} if "out" in views else {}
    sizes = (n or 1, h, w, c or groups, filters or groups, kh, kw)
    problem = Conv2d(*sizes, x.dtype, groups=groups, const_weights=weights.constant, **fields)
    if group_channels * groups != c:
        raise InputError(f"the weights have {group_channels} channels, but x has {c} in {groups} group(s)")
    return product_call(problem, views, epilogue)
