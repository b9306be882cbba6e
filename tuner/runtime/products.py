"""The stateless operators that sum products: matmul and convolution."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from tuner.errors import InputError
from tuner.ops.conv2d.problem import conv2d_call
from tuner.ops.core.activations import Activation
from tuner.ops.core.config import Config
from tuner.ops.core.dtypes import EIGHT_BIT, FLOATS, bias_type, dtype_name
from tuner.ops.core.epilogue import why_fusion_illegal
from tuner.ops.core.family import complete
from tuner.ops.core.fields import Switch, whole_number
from tuner.ops.core.problem import Call, Problem
from tuner.ops.core.tensor import TensorInfo
from tuner.ops.gemm.lowering import NO_EPILOGUE, EpilogueOptions, Quantization
from tuner.ops.matmul.families.direct import MatMulKernelInfo
from tuner.ops.matmul.problem import accumulator, matmul_call, result_type
from tuner.plan.dtypes import DTYPES
from tuner.runtime.checks import check_same_dtype, quantized_result, single_scale
from tuner.runtime.operands import stand_in
from tuner.runtime.operator import Invocation, Operator, Tensors


class _Product(Operator):
    """Alpha, bias, residual, activation and quantization. The first two operands are the factors."""

    plan_names = ("lhs", "rhs", "bias", "out")
    named_only = ("residual",)
    alpha: float
    activation: Activation | str | None
    accumulate: Any
    out_scale: float | None
    out_zero_point: int | None
    out_dtype: Any
    precision: str

    @property
    def _activation(self) -> Activation:
        return self.activation if isinstance(self.activation, Activation) else Activation(self.activation or "identity")

    def _finished(self, op: str, tensors: Tensors, shape: tuple[int, ...], channels: int) -> TensorInfo:
        factors = {name: tensors[name] for name in self.operands[:2]}
        (lhs_name, lhs), (rhs_name, rhs) = factors.items()
        dtype, bias = dtype_name(lhs.dtype, FLOATS + EIGHT_BIT, op), tensors.get("bias")
        accumulator(self.accumulate, dtype)
        if not (DTYPES[dtype].is_integer and rhs.dtype in EIGHT_BIT):
            check_same_dtype(factors)
        result = TensorInfo(shape, result_type(self.out_dtype, dtype) or dtype)
        bias_dtypes = dict.fromkeys((bias_type(DTYPES[dtype]).name, *[result.dtype] * result.element.is_float))
        if bias and (bias.shape != (channels,) or bias.dtype not in bias_dtypes):
            wanted = f"{' or '.join(bias_dtypes)} of shape {(channels,)}"
            raise InputError(f"bias must be {wanted}, not {bias.dtype} of shape {bias.shape}")
        self._check_terms(op, tensors.get("residual"), TensorInfo(shape, dtype))
        if reason := why_fusion_illegal(self._activation.function, DTYPES[dtype], result.element):
            raise InputError(f"{'this' if result.dtype == 'int32' else 'a quantized'} {op} {reason}")
        if DTYPES[dtype].is_integer and result.dtype != "int32":
            single_scale(lhs_name, lhs)
            if not isinstance(rhs.scale, tuple):
                single_scale(rhs_name, rhs)
            elif len(rhs.scale) != channels:
                raise InputError(f"{rhs_name} has {len(rhs.scale)} scales for {channels} output channels")
        return quantized_result(result, tensors.get("out"), self.out_scale, self.out_zero_point)

    def _check_terms(self, op: str, residual: TensorInfo | None, result: TensorInfo) -> None:
        if not isinstance(self.alpha, Real) or not abs(self.alpha) <= float(np.finfo(np.float32).max):
            raise InputError(f"alpha must be a finite number, not {self.alpha!r:.60}")
        if result.element.is_integer and (residual or self.alpha != 1):
            raise InputError(f"a quantized {op} takes no alpha or residual")
        if not residual:
            return
        sizes = zip(reversed(residual.shape), reversed(result.shape), strict=False)
        fits = len(residual.shape) <= len(result.shape) and all(size in (1, whole) for size, whole in sizes)
        if residual.dtype != result.dtype or not fits:
            raise InputError(
                f"residual must be {result.dtype} and broadcast to {result.shape}, "
                f"not {residual.dtype} of shape {residual.shape}"
            )

    @abstractmethod
    def _call(self, views: Tensors, epilogue: EpilogueOptions) -> Call[Any]:
        """The views have a plan's names."""

    def _invocation(self, tensors: Tensors) -> Invocation:
        views = {"lhs": tensors[self.operands[0]], "rhs": tensors[self.operands[1]]}
        views |= {name: tensors[name] for name in ("bias", "residual", "out") if name in tensors}
        lhs, rhs, out = views["lhs"], views["rhs"], views["out"]
        if "residual" in views:
            views["residual"] = views["residual"].broadcast_to(out.shape)
        zeros = () if lhs.size and rhs.size else ("lhs", "rhs")
        views |= {name: replace(views[name], constant=False) for name in zeros}
        scaled, numbers = out.dtype != "int32", None
        if scales := rhs.scale if scaled and isinstance(rhs.scale, tuple) else ():
            views["channel_scales"] = TensorInfo((len(scales),))
        if lhs.element.is_integer:
            scale = single_scale("lhs", lhs) * (1.0 if scales else single_scale("rhs", rhs)) if scaled else 1.0
            out_scale = 1.0 if out.scale is None else single_scale("out", out)
            points = (0 if zeros else lhs.zero_point, rhs.zero_point)
            numbers = Quantization(*points, out.dtype, scale, out_scale, out.zero_point)
        call = self._call(views, EpilogueOptions(self._activation, float(self.alpha), numbers))
        stand_ins = {name: stand_in(call.problem.tensors()[name]) for name in zeros}
        call = replace(call, tensors={**call.tensors, **stand_ins})
        return Invocation(out, call, scales, zeros)


@dataclass(frozen=True)
class MatMulOperator(_Product):
    """Batches broadcast and 1-D operands behave as in `numpy.matmul`."""

    adj_lhs: bool = False
    adj_rhs: bool = False
    activation: Activation | str | None = None
    config: Any = None
    accumulate: Any = None
    out_scale: float | None = None
    out_zero_point: int | None = None
    alpha: float = 1.0
    out_dtype: Any = None
    precision: str = "default"
    activations: str | None = None

    operands = _Product.plan_names

    def chosen_config(self, problem: Problem) -> Config | None:
        if isinstance(self.config, MatMulKernelInfo):
            return complete(self.config.config, problem)
        return super().chosen_config(problem)

    def _layout(self) -> tuple[bool, bool]:
        for name in ("adj_lhs", "adj_rhs"):  # a bias or an activation may have slipped into their place
            if getattr(self, name) is not None:
                Switch().checked(name, getattr(self, name), "matmul")
        if not isinstance(self.config, MatMulKernelInfo):
            return bool(self.adj_lhs), bool(self.adj_rhs)
        for name in ("adj_lhs", "adj_rhs"):
            if getattr(self, name) and not getattr(self.config, name):
                raise InputError(f"{name}=True contradicts the MatMulKernelInfo, which sets the layout")
        return self.config.adj_lhs, self.config.adj_rhs

    def _matrices(self, tensors: Tensors) -> tuple[TensorInfo, TensorInfo]:
        """The operands as [..., M, K] and [..., K, N], whichever way they are stored."""
        lhs, rhs = tensors["lhs"], tensors["rhs"]
        if not lhs.shape or not rhs.shape:
            raise InputError("matmul needs operands of at least one dimension")
        adj_lhs, adj_rhs = self._layout()
        lhs = lhs.with_axis(0) if len(lhs.shape) == 1 else lhs.transposed() if adj_lhs else lhs
        rhs = rhs.with_axis(1) if len(rhs.shape) == 1 else rhs.transposed() if adj_rhs else rhs
        return lhs, rhs

    def _result(self, tensors: Tensors) -> TensorInfo:
        lhs, rhs = self._matrices(tensors)
        shapes = f"lhs {tensors['lhs'].shape} and rhs {tensors['rhs'].shape}"
        if lhs.shape[-1] != rhs.shape[-2]:
            raise InputError(f"the shapes of {shapes} do not match: K is {lhs.shape[-1]} and {rhs.shape[-2]}")
        try:
            shape = np.broadcast_shapes(lhs.shape[:-2], rhs.shape[:-2])
        except ValueError:
            raise InputError(f"the batch shapes of {shapes} do not broadcast") from None
        shape += lhs.shape[-2:-1] if len(tensors["lhs"].shape) > 1 else ()
        shape += rhs.shape[-1:] if len(tensors["rhs"].shape) > 1 else ()
        return self._finished("matmul", tensors, shape, rhs.shape[-1])

    @property
    def _fields(self) -> dict[str, Any]:
        fields = {name: getattr(self, name) for name in ("accumulate", "precision", "activations")}
        return fields | {"fixed_layout": self.config is not None}

    def _call(self, views: Tensors, epilogue: EpilogueOptions) -> Call[Any]:
        (adj_lhs, adj_rhs), (lhs, rhs) = self._layout(), self._matrices(views)
        matrices = {**views, "lhs": lhs.transposed() if adj_lhs else lhs, "rhs": rhs.transposed() if adj_rhs else rhs}
        for name, from_end in (("rhs", 0), ("lhs", 1)):
            for result in {"out", "residual"} & views.keys() if len(views[name].shape) == 1 else ():
                matrices[result] = matrices[result].with_axis(len(matrices[result].shape) - from_end)
        return matmul_call(matrices, epilogue, adj_lhs=adj_lhs, adj_rhs=adj_rhs, **self._fields)


@dataclass(frozen=True)
class Conv2dOperator(_Product):
    """x is [N, H, W, C], the weights [O, KH, KW, C / groups], and the result [N, OH, OW, O]."""

    stride: Any = 1
    padding: Any = 0
    dilation: Any = 1
    groups: int = 1
    activation: Activation | str | None = None
    config: Any = None
    accumulate: Any = None
    out_scale: float | None = None
    out_zero_point: int | None = None
    alpha: float = 1.0
    out_dtype: Any = None
    precision: str = "default"

    operands = ("x", "weights", "bias", "out")

    def _result(self, tensors: Tensors) -> TensorInfo:
        x, weights = tensors["x"], tensors["weights"]
        if len(x.shape) != 4 or len(weights.shape) != 4:
            raise InputError(f"x must be [N, H, W, C] and weights [O, KH, KW, C], not {x.shape} and {weights.shape}")
        problem, filters = self._call({"lhs": x, "rhs": weights}, NO_EPILOGUE).problem, weights.shape[0]
        return self._finished("conv2d", tensors, (x.shape[0], problem.out_h, problem.out_w, filters), filters)

    def _call(self, views: Tensors, epilogue: EpilogueOptions) -> Call[Any]:
        fields = {name: getattr(self, name) for name in ("stride", "dilation", "padding", "accumulate", "precision")}
        return conv2d_call(views, epilogue, groups=whole_number("groups", self.groups), **fields)
