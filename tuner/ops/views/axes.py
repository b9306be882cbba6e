"""Checking and rearranging the axes of views."""

from collections.abc import Sequence

from tuner.errors import InputError
from tuner.ops.core.dtypes import FLOATS, dtype_name
from tuner.ops.core.tensor import TensorInfo
from tuner.ops.core.traversal import Axis, Traversal, Views, in_vectors
from tuner.plan.sizes import most, same


def axis_of(views: Views, number: int, name: str) -> Axis:
    """That axis of views that have the same size along it."""
    size = next(iter(views.values())).shape[number]
    return Axis(name, size, {key: view.strides[number] if most(size) > 1 else 0 for key, view in views.items()})


def named_axis(views: Views, name: str, /, **numbers: int) -> Axis:
    """One that has these numbers in those of the views that it moves. The first gives its size."""
    own = [axis_of({key: views[key]}, number, name) for key, number in numbers.items()]
    return Axis(name, own[0].size, {key: stride for axis in own for key, stride in axis.strides.items()})


def permuted(view: TensorInfo, order: Sequence[int]) -> TensorInfo:
    return view.view([view.shape[axis] for axis in order], [view.strides[axis] for axis in order])


def broadcast(name: str, view: TensorInfo, shape: Sequence[int]) -> TensorInfo:
    pairs = zip(reversed(view.shape), reversed(shape), strict=False)
    if len(view.shape) > len(shape) or not all(same(size, 1) or size in (wanted, 1) for size, wanted in pairs):
        raise InputError(f"{name} of shape {view.shape} does not broadcast to {tuple(shape)}")
    return view.broadcast_to(shape)


def require_shape(name: str, view: TensorInfo, shape: Sequence[int]) -> None:
    if view.shape != tuple(shape):
        raise InputError(f"{name} must have the shape {tuple(shape)}, not {view.shape}")


def require_floats(views: Views) -> None:
    for name, view in views.items():
        dtype_name(view.dtype, FLOATS, name)


def axis_number(axis: int, rank: int) -> int:
    """Of an axis that may count from the end."""
    if not -rank <= axis < rank:
        raise InputError(f"a tensor of {rank} axes has no axis {axis}")
    return axis % rank


def image_traversal(x: TensorInfo, out: TensorInfo, width: int) -> Traversal:
    """For two NHWC views of which the kernel relates the pixels itself. Vectors lie along the channels."""
    views = {"x": x, "out": out}
    grid = [axis_of(views, 3, "channel"), *(axis_of({"out": out}, *side) for side in ((2, "col"), (1, "row")))]
    loop = [axis_of({"x": x}, 2, "source_col"), axis_of({"x": x}, 1, "source_row")]
    return Traversal(views, in_vectors([*grid, axis_of(views, 0, "image")], width), loop)
