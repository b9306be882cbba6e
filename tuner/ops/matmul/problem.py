import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np

from tuner.errors import InputError
from tuner.ops.blocks.cases import block_cases, with_norm
from tuner.ops.blocks.formats import FORMAT_HELP, FORMATS, format_name
from tuner.ops.core.activations import Floats
from tuner.ops.core.declaration import families_in
from tuner.ops.core.dtypes import EIGHT_BIT, FLOATS, dtype_name
from tuner.ops.core.epilogue import PLAIN
from tuner.ops.core.family import Family
from tuner.ops.core.fields import Choice, ElementType, Size, Switch
from tuner.ops.core.plan_builder import PlanBuilder
from tuner.ops.core.problem import Call, Case
from tuner.ops.core.tensor import TensorInfo
from tuner.ops.gemm.cases import Step, reduction_cases
from tuner.ops.gemm.integer_calls import integer_call_cases
from tuner.ops.gemm.lowering import NO_EPILOGUE, EpilogueOptions, product_call
from tuner.ops.gemm.operands import Gemm, GemmProblem, GemmShape, open_bias, open_residual
from tuner.ops.post_ops.chain import Maps
from tuner.plan.dtypes import DTYPES
from tuner.plan.sizes import most, same

_SUMS = ("float32", "float16")
FEW_ROWS = 32
"""Up to which reading the weights may take longer than multiplying them."""
WeightFormat = Annotated[
    str | None,
    Choice(tuple(FORMATS), True, format_name, help=f"rhs is constant [N, K] weights in blocks: {FORMAT_HELP}."),
]
Activations = Annotated[
    str | None,
    Choice(("int8",), True, help="With --weights: lhs may be rounded to 8 bits in blocks of 32, as llama.cpp does."),
]
FactorType = Annotated[str, ElementType(FLOATS + EIGHT_BIT)]
SumType = Annotated[
    str,
    ElementType((*_SUMS, "int32"), optional=True, help="float16 sums in half, which is less exact. Default: float32."),
]
PRECISIONS = ("default", "strict")
Precision = Annotated[
    str, Choice(PRECISIONS, help="strict bounds each output's error by its own terms, not by the largest.")
]
_RESULTS = ("int32", "float32")
ResultType = Annotated[
    str | None,
    Choice(
        _RESULTS,
        optional=True,
        spelling=lambda given: dtype_name(given, _RESULTS, "out_dtype"),
        help="For 8-bit operands: int32 gives the exact sums, and float32 gives them scaled. Default: quantized.",
    ),
]


def result_type(out_dtype: object, dtype: str) -> str | None:
    """The usual spelling of a problem's `out_dtype`, which is None where it is the dtype itself."""
    name = dtype_name(dtype if out_dtype is None else out_dtype, tuple(dict.fromkeys((dtype, *_RESULTS))), "out_dtype")
    if name != dtype and DTYPES[dtype].is_float:
        raise InputError(f"out_dtype={name} is for 8-bit operands, and these are {dtype}")
    return None if name == dtype else name


def accumulator(accumulate: object, dtype: str, precision: object = "default") -> str:
    """The usual spelling of a problem's `accumulate`. Quantized types, which sum in int32, keep the default."""
    name = dtype_name(accumulate or "float32", (*_SUMS, "int32") if DTYPES[dtype].is_integer else _SUMS, "accumulate")
    if DTYPES[name].is_half and not DTYPES[dtype].is_half:
        raise InputError(f"accumulating in float16 needs the dtype float16, not {dtype}")
    if DTYPES[name].is_half and precision == "strict":
        raise InputError("accumulating in float16 cannot meet strict precision; give one of the two")
    return name if DTYPES[name].is_half else "float32"


def factors_and_result(
    shapes: Mapping[str, tuple[int, ...]], dtype: str, out_dtype: str | None, constant: bool
) -> dict[str, TensorInfo]:
    return {
        "lhs": TensorInfo(shapes["lhs"], dtype),
        "rhs": TensorInfo(shapes["rhs"], dtype, constant=constant),
        "out": TensorInfo(shapes["out"], out_dtype or dtype),
    }


@dataclass(frozen=True)
class MatMul(GemmProblem):
    """`out[b] = op(lhs[b]) @ op(rhs[b])`, row-major. An `adj_` operand is stored transposed."""

    m: Annotated[int, Size()]
    n: Annotated[int, Size()]
    k: Annotated[int, Size()]
    batch: Annotated[int, Size(aliases=("b", "batches", "batch_size"))] = 1
    dtype: FactorType = "float32"
    adj_lhs: Annotated[
        bool, Switch(help="lhs is stored as [K, M].", aliases=("trans_a", "transa", "transpose_a", "adjlhs"))
    ] = False
    adj_rhs: Annotated[
        bool, Switch(help="rhs is stored as [N, K].", aliases=("trans_b", "transb", "transpose_b", "adjrhs"))
    ] = False
    const_rhs: Annotated[bool, Switch(help="rhs is constant, so preparing it is left out of the time.")] = False
    accumulate: SumType = "float32"
    broadcast: Annotated[
        str | None, Choice(("lhs", "rhs"), optional=True, help="One matrix serves the whole batch.")
    ] = None
    out_dtype: ResultType = None
    precision: Precision = "default"
    weights: WeightFormat = None
    activations: Activations = None

    op = "matmul"
    always_written = ("batch", "dtype", "adj_lhs", "adj_rhs")
    constant_field = "const_rhs"
    post_ops_type = Maps

    def __post_init__(self) -> None:
        self._check_fields()
        if self.weights:
            self._settle_weights(self.weights)
        elif self.activations:
            raise InputError("activations=int8 is for a matmul with block-quantized weights")
        broadcast = self.broadcast if most(self.batch) > 1 else None
        self._settle(accumulate=accumulator(self.accumulate, self.dtype, self.precision), broadcast=broadcast)
        self._settle(out_dtype=result_type(self.out_dtype, self.dtype))
        self._check_elements(*map(math.prod, self._shapes().values()))

    def _settle_weights(self, name: str) -> None:
        FORMATS[name].check_row(self.k)
        dtype_name(self.dtype, FLOATS, "a matmul with block-quantized weights")
        if self.adj_lhs or (self.broadcast != "rhs" and self.batch > 1):
            raise InputError("a matmul with block-quantized weights takes no adj_lhs, and a batch only as more rows")
        self._settle(m=self.m * self.batch, batch=1, adj_rhs=True, const_rhs=True)
        self._settle(activations=None if self.is_strict else self.activations)

    def families(self) -> Mapping[str, Family[Any]]:
        return families_in("tuner.ops.matmul.block_families") if self.weights else super().families()

    def __str__(self) -> str:
        words = [
            f"matmul {self.m}x{self.n}x{self.k}" + (f"x{self.batch}" if self.batch > 1 else ""),
            self.dtype,
            *(name for name in ("adj_lhs", "adj_rhs", "const_rhs") if getattr(self, name) and not self.weights),
            *([f"weights={self.weights}"] if self.weights else []),
            *([f"activations={self.activations}"] if self.activations else []),
            *(["accumulate=float16"] if DTYPES[self.accumulate].is_half else []),
            *([f"broadcast={self.broadcast}"] if self.broadcast else []),
            *([f"out_dtype={self.out_dtype}"] if self.out_dtype else []),
            *(["precision=strict"] if self.is_strict else []),
        ]
        return " ".join(words)

    @property
    def category(self) -> tuple[object, ...]:
        return self.op, self.dtype, self.adj_lhs, self.adj_rhs, self.accumulate, self.weights

    def _shapes(self) -> dict[str, tuple[int, int, int]]:
        m, n, k = self.m, self.n, self.k
        return {
            "lhs": (1 if self.broadcast == "lhs" else self.batch, *((k, m) if self.adj_lhs else (m, k))),
            "rhs": (1 if self.broadcast == "rhs" else self.batch, *((n, k) if self.adj_rhs else (k, n))),
            "out": (self.batch, m, n),
        }

    def tensors(self) -> dict[str, TensorInfo]:
        tensors = factors_and_result(self._shapes(), self.dtype, self.out_dtype, self.const_rhs)
        if self.weights:
            tensors["rhs"] = TensorInfo((1, self.n, FORMATS[self.weights].row_bytes(self.k)), "uint8", constant=True)
        return tensors

    def product(self, lhs: Floats, rhs: Floats) -> Floats:
        return (lhs.swapaxes(-1, -2) if self.adj_lhs else lhs) @ (rhs.swapaxes(-1, -2) if self.adj_rhs else rhs)

    @property
    def is_cold(self) -> bool:
        """A decoding step reads each weight once, and all the model's others before it reads that one again."""
        return self.const_rhs and self.gemm_shape.m <= FEW_ROWS

    def cases(self, rng: np.random.Generator) -> list[Case]:
        return [replace(case, cold=self.is_cold) for case in self._cases(rng)]

    def call_cases(self, call: Call[Self], rng: np.random.Generator) -> list[Case]:
        if "norm" in call.tensors:
            return [with_norm(case, rng) for case in self.cases(rng) if case.epilogue == PLAIN]
        return integer_call_cases(call, self.product, rng) if DTYPES[self.dtype].is_integer else self.cases(rng)

    def _cases(self, rng: np.random.Generator) -> list[Case]:
        if self.weights:
            return block_cases(FORMATS[self.weights], self.gemm_shape, rng, rounds=bool(self.activations))
        first_and_last = dict.fromkeys((0, self.k - 1))
        return reduction_cases(self, self.product, rng, [self._step(at) for at in first_and_last])

    def _step(self, at: int) -> Step:
        row, column = np.s_[:, at : at + 1], np.s_[:, :, at : at + 1]
        return {"lhs": row if self.adj_lhs else column, "rhs": column if self.adj_rhs else row}

    @property
    def _is_one_tall_matrix(self) -> bool:
        return self.broadcast == "rhs" and not self.adj_lhs

    @cached_property
    def gemm_shape(self) -> GemmShape:
        m, batch = (self.m * self.batch, 1) if self._is_one_tall_matrix else (self.m, self.batch)
        half_sums, types = (
            DTYPES[self.accumulate].is_half,
            (DTYPES[self.dtype], DTYPES[self.dtype], DTYPES[self.out_dtype or self.dtype]),
        )
        return GemmShape(
            m, self.n, self.k, batch, *types, self.adj_lhs, self.adj_rhs, half_sums, self.const_rhs, self.nbytes
        )

    def open_gemm(self, call: Call[Self], builder: PlanBuilder, chunk: int = 1) -> Gemm:
        shapes = self._shapes()
        if self._is_one_tall_matrix:
            shapes |= {"lhs": (1, self.batch * self.m, self.k), "out": (1, self.batch * self.m, self.n)}
        lhs, rhs = (builder.aligned(builder.input(call[name], shapes[name]), chunk) for name in ("lhs", "rhs"))
        out = builder.output(call["out"], shapes["out"])
        bias, residual = open_bias(call, builder), open_residual(call, builder, shapes["out"])
        return Gemm(self.gemm_shape, lhs, rhs, out, lhs.align, call.epilogue, bias, residual=residual)


def matmul_call(
    views: Mapping[str, TensorInfo],
    epilogue: EpilogueOptions = NO_EPILOGUE,
    *,
    adj_lhs: bool = False,
    adj_rhs: bool = False,
    fixed_layout: bool = False,
    weights: str | None = None,
    **fields: Any,
) -> Call[MatMul]:
    """lhs and rhs are as they are stored, and their batches broadcast to that of out. `fields` go to the problem.

    Unless the layout is fixed, a transposed view runs as the other layout, with no copy. With `weights`, rhs holds
    [N, K] weights in that format, all of lhs is one matrix, and `views` may have the weights of an RMS `norm` of its
    rows. An empty sum has the problem of one term.
    """
    lhs, rhs, out = views["lhs"], views["rhs"], views["out"]
    k, stored = lhs.shape[-1 - adj_lhs] or 1, {}
    fields |= {"dtype": lhs.dtype, "out_dtype": result_type(out.dtype, lhs.dtype)}
    if weights:
        problem = MatMul(math.prod(out.shape[:-1]), out.shape[-1], k, weights=weights, **fields)
        stored = {"lhs": lhs.transposed() if adj_lhs else lhs, "rhs": rhs if len(rhs.shape) == 3 else rhs.with_axis(0)}
        return product_call(problem, {**views, **stored}, epilogue)
    *batch, m, n = out.shape
    for role, view, adjoint in (("lhs", lhs, adj_lhs), ("rhs", rhs, adj_rhs)):
        flips = not fixed_layout and not view.has_rows and view.transposed().has_rows
        stored[role], fields[f"adj_{role}"] = view.transposed() if flips else view, adjoint != flips
        if same(math.prod(view.shape[:-2]), 1):
            fields["broadcast"] = role
        else:
            stored[role] = stored[role].broadcast_to((*batch, *stored[role].shape[-2:]))
    problem = MatMul(m, n, k, math.prod(batch), const_rhs=rhs.constant, **fields)
    return product_call(problem, {**views, **stored}, epilogue)
