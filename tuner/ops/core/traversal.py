"""The host's side of `axes.h`: strided views of any rank, as the arguments of a kernel that walks them together."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tuner.device.capabilities import Capabilities
from tuner.errors import InputError
from tuner.ops.core.dtypes import BITS
from tuner.ops.core.tensor import MAX_ALIGN, TensorInfo, ceil_div, fold_axes, round_up
from tuner.plan.dtypes import DTYPES, DType
from tuner.plan.plan import Argument, Launch, Memory, Scalar, divisors, offsets, sizes, strides
from tuner.plan.sizes import common_divisor, frozen, is_multiple, most
from tuner.plan.sources import Defines, bundled_program, kernel_name, kernel_source

HEADER = "common/axes.h"
Views = Mapping[str, TensorInfo]

_STRIDED, _BROADCAST = 0, -1
MAX_ARGUMENT_BYTES = 1024
"""What every OpenCL device takes."""


@dataclass(frozen=True)
class Axis:
    name: str
    size: int
    strides: Mapping[str, int]
    """By tensor. One that is not named stays where it is."""
    block: int = 1
    """Elements from one position to the next: the vector's width, along the axis that vectors lie on."""

    @property
    def positions(self) -> int:
        return ceil_div(self.size, self.block)


def positions(axes: Iterable[Axis]) -> int:
    return math.prod(axis.positions for axis in axes)


def folded(views: Views, numbers: Sequence[int], prefix: str) -> list[Axis]:
    """The fewest axes that stand for those of these numbers, and at least one. The innermost is first, as `prefix`0."""
    shape = next(iter(views.values())).shape
    layouts = ([view.strides[number] for number in numbers] for view in views.values())
    axes = fold_axes([shape[number] for number in numbers], *layouts) or [(1, *[0] * len(views))]
    return [
        Axis(f"{prefix}{place}", size, dict(zip(views, steps, strict=True)))
        for place, (size, *steps) in enumerate(reversed(axes))
    ]


def memory_order(view: TensorInfo) -> list[int]:
    """The axes from the longest stride to the shortest. Those that broadcast come first."""
    return sorted(range(len(view.shape)), key=lambda axis: -(most(abs(view.strides[axis])) or math.inf))


def as_bits(view: TensorInfo) -> TensorInfo:
    """For a kernel that only moves its elements."""
    if view.itemsize not in BITS:
        raise InputError(f"elements must have 1, 2, 4 or 8 bytes, and {view.dtype} has {view.itemsize}")
    return replace(view, dtype=BITS[view.itemsize])


def function_headers(device: Capabilities) -> dict[str, str]:
    """Those that stand in for the portable functions of vectors, where the driver's built-ins are calls."""
    return {"elementwise/activations.h": "cpu/vector_functions.h"} if "called-built-ins" in device.quirks else {}


def type_name(dtype: DType) -> str:
    """As `vectors.h` calls it: bf16, i64, u8."""
    return "b" * dtype.is_bfloat + {"float": "f", "signed": "i"}.get(dtype.kind, "u") + str(dtype.bits)


def more_types(types: Iterable[DType]) -> str:
    """Defines for `vectors.h` those that are no floats."""
    return " ".join(sorted({f"DEFINE_TYPE({type_name(own)}, {own.opencl})" for own in types if not own.is_float}))


def argument_bytes(args: Iterable[Argument]) -> int:
    return sum(DTYPES[arg.dtype].bits // 8 if isinstance(arg, Scalar) else 8 for arg in args)


def farthest(tensor: TensorInfo) -> int:
    """No element lies more bytes from the start of the buffer, or from another element."""
    spans = (size * abs(stride) for size, stride in zip(tensor.shape, tensor.strides, strict=True))
    return most(tensor.offset + sum(spans))


def offset_type(nbytes: int, device: Capabilities) -> str:
    """The C type for offsets of up to so many bytes. A mobile GPU takes some 25 instructions to multiply longs.

    A CPU gains nothing from int, and neither do NVIDIA's GPUs, which have a wide multiply-add.
    """
    return "int" if nbytes < 2**31 and device.kind == "gpu" and not device.inline_ptx else "long"


def fitted_width(width: int, length: int) -> int:
    """No wider than the power of two that holds `length` elements."""
    return min(width, 1 << (most(length) - 1).bit_length())


def in_vectors(axes: Sequence[Axis], width: int) -> list[Axis]:
    """With vectors along the first."""
    return [replace(axes[0], block=fitted_width(width, axes[0].size)), *axes[1:]]


@dataclass(frozen=True)
class Traversal:
    views: Views
    grid: Sequence[Axis]
    """The axes that work-items are spread over, innermost first."""
    loop: Sequence[Axis] = ()
    """Those that a work-item moves along by itself."""
    vectors_in_loop: bool = False
    """Vectors lie along the first axis of `loop`, and not of `grid`."""

    @property
    def vector_axis(self) -> Axis:
        return (self.loop if self.vectors_in_loop else self.grid)[0]

    def access(self, name: str, along: Axis, device: Capabilities) -> int:
        """As `vectors.h` has it. What makes no difference on the device is left out, so that programs are shared."""
        view, step = self.views[name], along.strides.get(name, 0)
        if along.block == 1 or frozen(step) not in (0, view.itemsize):
            return _STRIDED
        if step == 0:
            return _BROADCAST
        others = (
            axis.strides.get(name, 0) * axis.block for axis in (*self.grid, *self.loop) if most(axis.positions) > 1
        )
        rows = (axis.strides.get(name, 0) for axis in self.grid if axis.block > 1 and axis is not along)
        return 1 if device.kind == "cpu" else common_divisor(MAX_ALIGN, view.offset, *others, *rows)

    def _farthest(self, name: str) -> int:
        """No place in that view, or a vector past its end, lies more bytes from the start of its buffer."""
        spans = (abs(axis.strides.get(name, 0)) * axis.block * axis.positions for axis in (*self.grid, *self.loop))
        return most(abs(self.views[name].offset) + sum(spans))

    def launch(
        self,
        source: str,
        device: Capabilities,
        items: tuple[int, ...],
        group_size: int,
        defines: Defines,
        args: Sequence[Argument] = (),
        *,
        text: str = "",
        types: Iterable[DType] = (),
    ) -> Launch:
        """Of at least `items` work-items of the file's kernel, which takes VIEW_ARGS and `args`.

        `text` goes before the file's, and `types` are those that the kernel needs beside the tensors' own.
        """
        along, every_type = self.vector_axis, {*(view.element for view in self.views.values()), *types}
        options: dict[str, Any] = {
            "WIDTH": along.block,
            "RAGGED": not all(is_multiple(axis.size, axis.block) for axis in (*self.grid, *self.loop)),
            "CPU": device.kind == "cpu",
            "OFFSET": offset_type(max(map(self._farthest, self.views)), device),
            "WITH_BFLOAT": any(element.is_bfloat for element in every_type),
            "INLINE_PTX": device.inline_ptx,
        }
        for name, view in self.views.items():
            options |= {f"{name}_TYPE": type_name(view.element), f"{name}_ACCESS": self.access(name, along, device)}
        program = bundled_program(source, {**options, **function_headers(device), **defines})
        has_halves = device.kind == "cpu" and DTYPES["float16"] in every_type
        text += kernel_source("cpu/view_halves.h") * has_halves
        program = replace(program, source=self._lists(every_type) + text + program.source)
        every = (*self._args(), *args)
        if argument_bytes(every) > MAX_ARGUMENT_BYTES:
            raise InputError(
                f"{len(self.views)} views with {len(self.grid) + len(self.loop)} axes that cannot be merged "
                f"are past the limit of {MAX_ARGUMENT_BYTES} bytes of kernel arguments"
            )
        group = (group_size, *[1] * (len(items) - 1))
        return Launch(program, kernel_name(source), tuple(map(round_up, items, group)), group, every)

    def _lists(self, every: Iterable[DType]) -> str:
        def listed(axes: Sequence[Axis]) -> str:
            return " ".join(f"{'LAST' if axis is axes[-1] else 'F'}({axis.name})" for axis in axes)

        return (
            f"#define TENSORS(F, a) {' '.join(f'F({name}, a)' for name in self.views)}\n"
            f"#define GRID(F, LAST) {listed(self.grid)}\n"
            f"#define LOOP(F, LAST) {listed(self.loop)}\n"
            f"#define MORE_TYPES {more_types(every)}\n"
        )

    def _args(self) -> list[Argument]:
        args: list[Argument] = []
        for name, view in self.views.items():
            step = self.vector_axis.strides.get(name, 0)
            args += Memory(view.buffer), *offsets(**{name: view.offset}), *strides(**{name: step})
        for axis in (*self.grid, *self.loop):
            args += divisors(**{axis.name: axis.positions})
            args += strides(**{f"{name}_{axis.name}": axis.strides.get(name, 0) * axis.block for name in self.views})
        return [*args, *sizes(length=self.vector_axis.size), Scalar("uint32", positions(self.grid), "size", "grid")]
