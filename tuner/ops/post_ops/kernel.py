"""The host's side of `post_ops.h`: from a product's last launch to one that computes its post-ops too."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from tuner.device.capabilities import Capabilities
from tuner.ops.core.estimates.registers import computed_width
from tuner.ops.core.problem import Call
from tuner.ops.core.tensor import TensorInfo
from tuner.ops.core.traversal import (
    MAX_ARGUMENT_BYTES,
    Traversal,
    argument_bytes,
    farthest,
    function_headers,
    more_types,
    offset_type,
    type_name,
)
from tuner.ops.gemm.cpu_vector import native_width
from tuner.ops.map.source import map_code
from tuner.ops.post_ops.op import PAIR_AXIS, PostOp
from tuner.ops.views.axes import axis_of
from tuner.plan.dtypes import DTYPES
from tuner.plan.plan import Argument, Launch, Memory, Scalar, divisors, sizes
from tuner.plan.sizes import most, same
from tuner.plan.sources import kernel_source

HEADER = "gemm/post_ops.h"
_HIDDEN = re.compile(r"/\*POST_OPS\b(.*?)\*/", re.DOTALL)
_AXES = ("outer_row", "row", "side", "outer_column", "column")
_DIVISOR = ("", "_magic", "_shift")


class _Function:
    """The C function of one post-op, and its arguments by name."""

    def __init__(self, op: PostOp, call: Call[Any], width: int, device: Capabilities) -> None:
        self.op, self.width, self.device, self.product = op, width, device, call["out"].element
        self.views = {role: call[role] for role in (op.name, *op.operands)}
        self.axes = {name: axis_of(self.views, number, name) for number, name in enumerate(_AXES)}
        self.code = map_code(op.expression, Call(call.problem, {}), device)
        self.args: dict[str, Argument] = {}
        self.text = "\n    ".join(self._lines()) + "\n}\n"

    def _argument(self, name: str, argument: Argument) -> str:
        self.args[name] = argument
        return f"p.{name}"

    def _size(self, name: str, size: int) -> str:
        name = f"{self.op.name}_{name}"
        return self._argument(name, *sizes(**{name: size}))

    def _split(self, axis: str) -> Iterator[str]:
        """Takes the outer axis' part out of the variable."""
        if most(self.axes[f"outer_{axis}"].size) > 1:
            name = f"{self.op.name}_{axis}s"
            numbers = zip(_DIVISOR, divisors(**{name: self.axes[axis].size}), strict=True)
            fields = ", ".join(self._argument(name + suffix, number) for suffix, number in numbers)
            yield f"const Divisor {axis}s = {{{fields}}};"
            yield f"const int outer_{axis} = divide({axis}, {axis}s);"
            yield f"{axis} -= outer_{axis} * p.{name};"

    def _moved(self, role: str, view: TensorInfo, value: str = "") -> str:
        """A load of a vector, or with a value a store."""
        dtype, step = "int32" if offset_type(farthest(view), self.device) == "int" else "int64", self._step(role)
        terms = [self._argument(f"{role}_offset", Scalar(dtype, view.offset, "offset", role))]
        for name in _AXES[:-1]:
            if not same(stride := self.axes[name].strides[role], 0):
                own = f"{role}_{name}"
                terms.append(f"{name} * {self._argument(own, Scalar(dtype, stride, 'stride', own))}")
        place = f"{self._argument(role, Memory(view.buffer))} + ({' + '.join(terms)} + column * {step})"
        along = replace(self.axes["column"], block=self.width)
        access = Traversal(self.views, [along, *map(self.axes.__getitem__, _AXES[:-1])]).access(
            role, along, self.device
        )
        passed = ", ".join(filter(None, (place, value, str(step), "valid", str(access))))
        return f"{'store' if value else 'load'}_{type_name(view.element)}({passed})"

    def _step(self, role: str) -> int:
        return int(self.axes["column"].strides[role])

    def _lines(self) -> Iterator[str]:
        op, kind, out = self.op, type_name(self.product), self.views[self.op.name]
        count = out.shape[-2] * out.shape[-1]
        yield f"INLINE void {op.name}(PostOps p, int row, int col, const result *from, const int lanes) {{"
        yield f"int column = col / {op.span} - {self._size('first', op.first // op.span)};"
        yield f"if (column < 0 || column >= {self._size('count', count)}) return;"
        yield f"const int valid = {f'min(lanes, p.{op.name}_count - column)' if count % self.width else 'lanes'};"
        yield from (*self._split("row"), *self._split("column"))
        yield f"EACH(side, {out.shape[PAIR_AXIS]}) {{"
        for index, place in enumerate(("side", "1 - side")[: op.span]):
            yield f"    FROM_PRODUCT({kind}, x{index}, {op.span}, {place})"
        for role, x in op.operands.items():
            yield f"    const {type_name(DTYPES[x.dtype])}_vector {x.name} = {self._moved(role, self.views[role])};"
        yield f"    {type_name(out.element)}_vector result;"
        yield f"    {self.code.statements}"
        yield f"    {self._moved(op.name, out, 'result')};"
        yield "}"


def _width(ops: Sequence[PostOp], call: Call[Any], run: int, device: Capabilities) -> int:
    """No vector lies across the start of a post-op's columns, or across the end of its inner axis."""
    limits = [native_width(device) if device.kind == "cpu" else computed_width(8, device)]
    for op in ops:
        *_, outer, inner = call[op.name].shape
        limits += run // op.span, op.first // op.span, inner * (outer > 1)
    return math.gcd(*limits)


def _declarations(args: dict[str, Argument], written: Sequence[str]) -> str:
    """The arguments go through a struct, which must have no padding."""

    def declared(name: str, restricted: str = "") -> str:
        if isinstance(argument := args[name], Scalar):
            return f"{DTYPES[argument.dtype].opencl} {name}"
        return f"global uchar *{name}" if name in written else f"global const uchar *{restricted}{name}"

    names = sorted(args, key=lambda name: -argument_bytes([args[name]]))
    padding = ["unused"] * (argument_bytes(args.values()) % 8 == 0)
    fields = (*map(declared, names), *(f"int {name}" for name in ("first_row", *padding)))
    return (
        f"typedef struct {{ {'; '.join(fields)}; }} PostOps;\n"
        f"#define POST_OP_ARGS {', '.join(declared(name, 'restrict ') for name in args)}\n"
        f"#define POST_OP_FIELDS(first_row) {{{', '.join((*names, 'first_row', *'0' * len(padding)))}}}\n"
    )


def with_post_ops(
    launch: Launch, ops: Sequence[PostOp], call: Call[Any], device: Capabilities, *, keeps_product: bool
) -> Launch | None:
    """None where its kernel cannot compute them."""
    if not launch.stored_run or any(launch.stored_run % op.span for op in ops):
        return None
    width = _width(ops, call, launch.stored_run, device)
    functions = [_Function(op, call, width, device) for op in ops]
    args = {name: argument for function in functions for name, argument in function.args.items()}
    if argument_bytes((*args.values(), *launch.args)) > MAX_ARGUMENT_BYTES:
        return None
    types = {call["out"].element, *(dtype for function in functions for dtype in function.code.types)}
    macros = {
        "POST_OP_WIDTH": width,
        "POST_OP_CPU": int(device.kind == "cpu"),
        "POST_OP_PTX": int(device.inline_ptx),
        "WITH_BFLOAT": int(any(dtype.is_bfloat for dtype in types)),
        "MORE_TYPES": more_types(types),
        "POST_OPS(F)": " ".join(f"F({op.name}, {op.span})" for op in ops),
    }
    parts = (
        f"#define KEEPS_PRODUCT {int(keeps_product)}\n",
        _declarations(args, [op.name for op in ops]),
        _HIDDEN.sub(r"\1", launch.program.source),
        *(f"#define {macro} {text}\n" for macro, text in macros.items()),
        *sorted({function.code.header for function in functions}),
        kernel_source(
            HEADER, (("common/types.h", HEADER), *function_headers(device).items())
        ),  # which the product has included
        *(function.text for function in functions),
    )
    program = replace(launch.program, source="".join(parts))
    own = [*launch.args]
    if not keeps_product:  # then `out` takes no memory, unless the kernel gets it for something else too
        own[own.index(Memory(call["out"].buffer))] = None
    return replace(launch, program=program, args=(*args.values(), *own))
