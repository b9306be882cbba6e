"""The host's side of `map.cl`, which serves the element-wise operators and every copy between layouts."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from tuner.device.capabilities import Capabilities
from tuner.ops.core.estimates.registers import ROOMY, computed_width, kept_floats
from tuner.ops.core.tensor import MAX_ALIGN, TensorInfo, ceil_div, round_up
from tuner.ops.core.traversal import Axis, Traversal, Views, as_bits, folded, in_vectors, memory_order, positions
from tuner.plan.dtypes import DTYPES, DType
from tuner.plan.plan import Argument, Launch, Scalar, Value, sizes
from tuner.plan.sizes import frozen, same
from tuner.plan.sources import Defines

SOURCE = "elementwise/map.cl"


@dataclass(frozen=True)
class MapCode:
    """What the kernel computes of the views other than `out`."""

    statements: str
    """They set `result` from each `INPUT(name)`, and from each of `values` as `value_name`."""
    values: Sequence[Value | Scalar] = ()
    types: Iterable[DType] = ()
    """Those that the statements need beside the views' own."""
    header: str = ""
    status: Sequence[Argument] = ()

    def definitions(self, views: Views) -> str:
        inputs = " ".join(f"F({name})" for name in views if name != "out")
        values = "".join(f", {DTYPES[value.dtype].opencl} value_{value.name}" for value in self.values)
        macros = {"INPUTS(F)": inputs, "VALUE_ARGS": values, "COMPUTE(result)": self.statements}
        return self.header + "".join(f"#define {macro} {text}\n" for macro, text in macros.items())


def map_axes(views: Views) -> tuple[list[Axis], list[str]]:
    """Innermost in `out` first. Then the inputs that lie together along the second axis, and not along the first."""
    axes = folded(views, memory_order(views["out"]), "axis")
    steps = {name: frozen(step) for name, step in axes[0].strides.items() if name != "out"}
    apart = [name for name, step in steps.items() if step not in (0, views[name].itemsize)]
    for axis in axes[1:]:
        if turned := [name for name in apart if same(axis.strides[name], views[name].itemsize)]:
            return [axes[0], axis, *(other for other in axes[1:] if other is not axis)], turned
    return axes, []


def largest_square(device: Capabilities) -> int:
    """The side of a block that is transposed in registers."""
    return computed_width(8, device)


def map_launch(
    code: MapCode, views: Views, device: Capabilities, width: int, vectors_per_item: int, group_size: int
) -> Launch:
    """`views` have one shape."""
    axes, turned = map_axes(views)
    if not turned:
        return _launch(code, Traversal(views, in_vectors(axes, width)), device, group_size, {}, vectors_per_item)
    columns, rows, *outer = in_vectors(axes, min(width, largest_square(device)))
    rows = replace(rows, name="row", block=columns.block)
    traversal = Traversal(views, [columns, rows, *outer])
    defines = {f"{name}_TURNED": traversal.access(name, rows, device) * (name in turned) for name in views}
    code = replace(code, values=(*code.values, *sizes(rows=rows.size)))
    return _launch(code, traversal, device, group_size, {**defines, "SQUARE": True, "ITEMS": columns.block})


def _launch(
    code: MapCode, traversal: Traversal, device: Capabilities, group_size: int, defines: Defines, per_item: int = 1
) -> Launch:
    items, text = (ceil_div(positions(traversal.grid), per_item),), code.definitions(traversal.views)
    defines = {"ITEMS": per_item, "CHECKED": bool(code.status), **defines}
    args = (*code.values, *code.status)
    return traversal.launch(SOURCE, device, items, group_size, defines, args, text=text, types=code.types)


COPY = MapCode("result = INPUT(x);")


def copy_launch(x: TensorInfo, out: TensorInfo, device: Capabilities, code: MapCode = COPY, pad_to: int = 0) -> Launch:
    """With `pad_to`, the rows of `out` have room for a multiple of as many elements, and the rest of that is zeroed."""
    usual = 256 if kept_floats(device) >= ROOMY else 128  # a phone's driver may allow a kernel no more
    views, group_size = {"x": as_bits(x), "out": as_bits(out)}, min(usual, device.max_group_size)
    if not pad_to:
        return map_launch(code, views, device, MAX_ALIGN // x.itemsize, 1, group_size)
    *outer, length = x.shape
    steps = {name: view.strides[-1] for name, view in views.items()}
    columns = Axis("axis0", round_up(length, pad_to), steps, math.gcd(pad_to, 16))
    traversal = Traversal(views, [columns, *folded(views, range(len(outer)), "outer")])
    code = replace(code, values=sizes(filled=length))
    return _launch(code, traversal, device, group_size, {"PAD": True, "RAGGED": True})
