"""The host's side of `gemm.h`: matmul and convolution as the matrix product that their families compute."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Self

from tuner.device.capabilities import Capabilities
from tuner.errors import InputError
from tuner.ops.core.config import Config, Parameter
from tuner.ops.core.dtypes import type_defines
from tuner.ops.core.epilogue import PLAIN, Epilogue
from tuner.ops.core.estimates.constants import constants
from tuner.ops.core.estimates.cost import pass_time
from tuner.ops.core.plan_builder import PlanBuilder
from tuner.ops.core.problem import Call, Problem
from tuner.ops.core.tensor import MAX_ALIGN, MAX_ELEMENTS, TensorInfo, ceil_div, round_up
from tuner.ops.gemm.integer_sums import reach, why_sum_overflows
from tuner.plan.dtypes import DType
from tuner.plan.plan import Argument, Launch, Memory, divisors, offsets, sizes, strides
from tuner.plan.sizes import bounded, common_divisor, is_multiple, mapped, most, same
from tuner.plan.sources import Defines, bundled_program, kernel_name

SPLIT_K = Parameter(range(1, 1025), 1, any_device=True)
REDUCE_SOURCE = "gemm/reduce.cl"
_REDUCE_RUN = 4


@lru_cache(1024)
def unsplit(config: Config) -> Config:
    return config if config.split_k == 1 else Config(config, split_k=1)


@dataclass(frozen=True)
class GemmShape:
    m: int
    n: int
    k: int
    batch: int
    lhs_type: DType
    """The type in which the kernel multiplies."""
    rhs_type: DType
    out_type: DType
    adj_lhs: bool
    adj_rhs: bool
    half_sums: bool
    constant_rhs: bool
    nbytes: int
    channels: int | None = None
    """For a convolution that gathers windows: how many steps of K lie together in lhs."""
    filter_size: tuple[int, int] = (1, 1)

    @property
    def lhs_row_length(self) -> int:
        return self.channels or (self.m if self.adj_lhs else self.k)

    @property
    def rhs_row_length(self) -> int:
        return self.k if self.adj_rhs else self.n

    @property
    def ragged_rows(self) -> tuple[bool, bool]:
        """For lhs and rhs: its rows cannot be loaded four elements at a time."""
        return bool(self.lhs_row_length % 4), bool(self.rhs_row_length % 4)

    def tiles(self, tile_m: int, tile_n: int) -> int:
        return ceil_div(self.m, tile_m) * ceil_div(self.n, tile_n) * self.batch

    def k_slice(self, split_k: int, step: int) -> int:
        return round_up(ceil_div(self.k, split_k), step)

    def slices(self, split_k: int, step: int) -> int:
        return bounded(ceil_div(self.k, self.k_slice(split_k, step)), 1, split_k)

    def why_split_illegal(
        self, split_k: int, step: int, device: Capabilities, tile: tuple[int, int] = (1, 1)
    ) -> str | None:
        """A slice's sums are kept in whole tiles."""
        slices = self.slices(split_k, step)
        elements = slices * self.batch * round_up(self.m, tile[0]) * round_up(self.n, max(tile[1], _REDUCE_RUN))
        if most(slices) > 1 and elements > min(MAX_ELEMENTS, device.max_allocation // 4):
            return "the slices of split_k would not fit in a buffer"
        return None

    def split_pays(self, split_k: int, step: int, groups: int, device: Capabilities) -> bool:
        """Splitting pays only where `groups` leave the device short of work and each slice stays long."""
        if split_k == 1:
            return True
        exact = 2 * self.slices(split_k, step) > split_k + split_k // 2
        return exact and groups * split_k <= 12 * device.compute_units and self.k >= 96 * split_k

    def reduce_time(self, slices: int, device: Capabilities) -> float:
        return pass_time((slices + 1) * self.batch * self.m * self.n * 4, device) if slices > 1 else 0.0

    def realign_time(self, elements: int, device: Capabilities) -> float:
        """The time to copy the operands whose rows are no multiple of `elements`."""
        lhs = self.lhs_type.nbytes(self.m * (self.channels or self.k)) * bool(self.lhs_row_length % elements)
        rhs = self.rhs_type.nbytes(self.n * self.k) * bool(self.rhs_row_length % elements and not self.constant_rhs)
        traffic = constants(device)["loop"].realign * self.batch
        return sum(pass_time(traffic * nbytes, device) for nbytes in (lhs, rhs) if nbytes)


@dataclass(frozen=True)
class Window:
    """The part of a convolution that turns its input into a matrix."""

    input: TensorInfo
    """[image, y, x, group, channel]."""
    defines: Defines
    args: tuple[Argument, ...]


@dataclass(frozen=True)
class Integers:
    """What `gemm.h` is told of 8-bit operands. `integers.py` makes it."""

    lhs_signed: bool
    rhs_signed: bool
    lhs_zero: bool
    """That zero point may be other than 0."""
    rhs_zero: bool
    flip_rhs: bool
    lhs_shift: int
    row_sums: TensorInfo | None = None
    """[batch, 1, m], as `column_sums` is [batch, 1, n]."""
    column_sums: TensorInfo | None = None

    @property
    def defines(self) -> Defines:
        return {
            "LHS_SIGNED": self.lhs_signed,
            "RHS_SIGNED": self.rhs_signed,
            "HAS_LHS_ZERO": self.lhs_zero,
            "HAS_RHS_ZERO": self.rhs_zero,
            "FLIP_RHS": self.flip_rhs,
            "LHS_SHIFT": self.lhs_shift,
            "ROW_SUMS": self.row_sums is not None,
            "COLUMN_SUMS": self.column_sums is not None,
        }

    def args(self) -> tuple[Argument, ...]:
        args: list[Argument] = []
        for name, sums in (("row_sums", self.row_sums), ("column_sums", self.column_sums)):
            apart = sums.shape[-1] if sums and most(sums.shape[0]) > 1 else 0
            args += [Memory(sums.buffer) if sums else None, *strides(**{f"{name}_batch": apart})]
        return tuple(args) if self.row_sums or self.column_sums else ()


@dataclass(frozen=True)
class Gemm:
    """A product's operands, each [batch, row, column] as stored; a batch of 1 serves all."""

    shape: GemmShape
    lhs: TensorInfo
    rhs: TensorInfo
    out: TensorInfo
    lhs_align: int
    epilogue: Epilogue = PLAIN
    bias: TensorInfo | None = None
    window: Window | None = None
    batch_channels: int = 0
    """How far the bias moves on for each matrix of the batch."""
    k_slice: int | None = None
    """Set where `out` takes raw sums: the steps in each slice of K."""
    residual: TensorInfo | None = None
    integers: Integers | None = None

    @property
    def layers(self) -> int:
        return self.shape.batch * ceil_div(self.shape.k, self.k_slice or self.shape.k)

    def defines(self, device: Capabilities) -> Defines:
        return {
            **type_defines(self.shape.lhs_type, device, half_sums=self.shape.half_sums),
            **self.epilogue.defines,
            **(self.window.defines if self.window else {}),
            "ADJ_LHS": self.shape.adj_lhs,
            "ADJ_RHS": self.shape.adj_rhs,
            "LHS_ALIGN": self.lhs_align,
            "RHS_ALIGN": self.rhs.align,
            "OUT_ALIGN": self.out.align,
            "PARTIAL": self.k_slice is not None,
            **self._residual_defines,
            **self._integer_defines,
        }

    @property
    def _integer_defines(self) -> Defines:
        if self.shape.lhs_type.is_float:
            return {}
        out = self.shape.out_type
        return {
            **(self.integers.defines if self.integers else {}),
            "RESULT": out.stored,
            "SUMS_OUT": out.is_integer and out.bits == 32,
            "REALS_OUT": out.is_float,
            "REAL_BIAS": bool(self.epilogue.bias and self.bias and self.bias.element.is_float),
        }

    @property
    def _residual_defines(self) -> Defines:
        if not (residual := self.residual):
            return {}
        batch_stride = residual.strides[0] if most(self.shape.batch) > 1 else 0
        row_stride = residual.strides[1] if most(self.shape.m) > 1 else 0
        align = common_divisor(MAX_ALIGN, residual.offset, batch_stride, row_stride, self.shape.n * residual.itemsize)
        return {"RESIDUAL_ALIGN": align, "IN_PLACE": residual.buffer == self.out.buffer}

    def args(self) -> tuple[Argument, ...]:
        shape = self.shape
        return (
            *matrix_args("lhs", self.lhs),
            *matrix_args("rhs", self.rhs),
            *matrix_args("out", self.out),
            *sizes(m=shape.m, n=shape.n, k=shape.k, k_slice=self.k_slice or shape.k),
            *divisors(batch=shape.batch),
            *sizes(batch_channels=self.batch_channels),
            *(self.window.args if self.window else ()),
            *(matrix_args("residual", self.residual) if self.residual else ()),
            *(self.integers.args() if self.integers else ()),
            *self.epilogue.args(shape.lhs_type, self.bias),
        )

    def launch(
        self,
        builder: PlanBuilder,
        source: str,
        defines: Defines,
        items: tuple[int, ...],
        group: tuple[int, ...],
        args: tuple[Argument, ...] = (),
        *,
        kernel: str | None = None,
        ptx_target: str | None = None,
        constant: bool = False,
        form: tuple[int, ...] | None = None,
        run: int = 0,
    ) -> None:
        """Launches at least `items` work-items of a kernel that takes GEMM_ARGS and `args`; by default, the file's.

        `form` is for a kernel that lays rhs out as `out`: the settings on which that depends. Others share the result.
        `run` is for one whose results all pass `store_post_ops`, as in `store_sums`: the count of a whole run.
        """
        program = bundled_program(source, {**self.defines(builder.device), **defines}, ptx_target)
        rounded = tuple(map(round_up, items, group))
        launch = Launch(program, kernel or kernel_name(source), rounded, group, (*self.args(), *args))
        groups_apart = self.batch_channels if most(self.shape.batch) > 1 else 0
        if run and self.k_slice is None and is_multiple(groups_apart, run & -run):
            launch = replace(launch, stored_run=run & -run)
        if constant and form is not None:
            views = (replace(view, buffer="") for view in (self.rhs, self.out))
            operands = (self.shape.lhs_type.name, self.shape.adj_lhs, self.shape.adj_rhs, self._integer_defines)
            launch = replace(launch, form=repr((source, launch.kernel, form, *operands, *views)))
        builder.add(launch, constant=constant)

    def weights_only(self, out: TensorInfo) -> Self:
        """For a kernel that prepares `out` and reads no operand but rhs: it names no other buffer."""
        shape, residual = replace(self.shape, m=1), self.residual and replace(self.residual, buffer=self.rhs.buffer)
        integers = self.integers
        if integers and integers.row_sums:
            integers = replace(integers, row_sums=replace(integers.row_sums, buffer=self.rhs.buffer))
        alone = replace(self, shape=shape, lhs=self.rhs, out=out, bias=None, k_slice=None)
        # Nor does it use their sizes, so it need not run again when those change.
        window, residual, integers = mapped((self.window, residual, integers), lambda _: MAX_ALIGN)
        return replace(alone, window=window, residual=residual, integers=integers)

    def split(self, builder: PlanBuilder, split_k: int, step: int, *, always: bool = False) -> Self:
        """The product that writes raw sums for each slice of K, or this one if there is one slice."""
        shape = self.shape
        slices = shape.slices(split_k, step)
        if same(slices, 1) and not always:
            return self
        dtype = "float32" if shape.lhs_type.is_float else "int32"
        sums = builder.scratch((slices * shape.batch, shape.m, shape.n), dtype, row_multiple=_REDUCE_RUN)
        return replace(self, out=sums, epilogue=PLAIN, residual=None, k_slice=shape.k_slice(split_k, step))

    def join(self, builder: PlanBuilder, parts: Self) -> None:
        """Adds up and finishes what `split` made."""
        if parts is self:
            return
        shape = replace(self.shape, k=parts.layers // self.shape.batch, adj_lhs=False, adj_rhs=False, half_sums=False)
        runs = ceil_div(shape.n, _REDUCE_RUN)
        group = (min(128, builder.device.max_group_size), 1)
        total = replace(self, shape=shape, lhs=parts.out, rhs=parts.out, lhs_align=parts.out.align, window=None)
        items = (shape.m * runs, shape.batch)
        total.launch(builder, REDUCE_SOURCE, {}, items, group, divisors(runs=runs), run=_REDUCE_RUN)


def matrix_args(name: str, matrix: TensorInfo) -> tuple[Argument, ...]:
    apart = {f"{name}_batch": matrix.strides[0] if most(matrix.shape[0]) > 1 else 0, f"{name}_row": matrix.strides[1]}
    return Memory(matrix.buffer), *offsets(**{name: matrix.offset}), *strides(**apart)


class GemmProblem(Problem):
    @property
    @abstractmethod
    def gemm_shape(self) -> GemmShape: ...

    @abstractmethod
    def open_gemm(self, call: Call[Self], builder: PlanBuilder, chunk: int = 1) -> Gemm:
        """The call's operands. With `chunk`, rows of lhs and rhs are aligned and zero-padded to that many elements."""

    @property
    def has_windows(self) -> bool:
        """The rows of lhs are gathered, even from a dense tensor."""
        return False

    @property
    def flops(self) -> int:
        shape = self.gemm_shape
        return 2 * shape.m * shape.n * shape.k * shape.batch

    def check_values(self, values: Mapping[str, int | float]) -> None:
        """Both zero points are in the type of lhs."""
        shape = self.gemm_shape
        reaches = (reach(shape.lhs_type.name, values[zero]) for zero in ("lhs_zero", "rhs_zero"))
        if shape.lhs_type.is_integer and (reason := why_sum_overflows(shape.k, *reaches)):
            raise InputError(reason)


def open_bias(call: Call[Any], builder: PlanBuilder) -> TensorInfo | None:
    return builder.input(call["bias"], call["bias"].shape) if call.epilogue.bias else None


def open_residual(call: Call[Any], builder: PlanBuilder, shape: tuple[int, ...]) -> TensorInfo | None:
    return builder.input(call["residual"], shape) if call.epilogue.residual else None
