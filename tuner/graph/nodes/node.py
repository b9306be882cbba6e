"""What all nodes have in common."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

from tuner.errors import InputError
from tuner.graph.tensor import ABSENT, Array, Shape, Tensor
from tuner.ops.core.problem import Call
from tuner.ops.core.tensor import TensorInfo
from tuner.ops.core.traversal import memory_order
from tuner.plan.sizes import example

Order = tuple[int, ...]
"""A tensor's axes as they lie in memory, the outermost first."""
Views = Mapping[str, TensorInfo]


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise InputError(complaint)


def row_major(rank: int) -> Order:
    return tuple(range(rank))


def channels_last(rank: int) -> Order:
    return (0, *range(2, rank), 1)


def inverse(order: Sequence[int]) -> Order:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


@dataclass(frozen=True)
class Node(ABC):
    """One result of some inputs. Shapes are in ONNX's order of axes, whatever the layout in memory."""

    inputs: tuple[Tensor, ...]
    name: str = field(default="", kw_only=True, compare=False, repr=False)

    folds: ClassVar[bool] = False
    """It has `evaluate`."""

    def result(self) -> tuple[Shape, str]:
        """The shape and the dtype. Raises an `InputError` where the inputs do not fit each other."""
        return self.inputs[0].shape, self.inputs[0].dtype

    def evaluate(self, *arrays: Array) -> Array:
        raise NotImplementedError


@dataclass(frozen=True)
class View(Node):
    """It moves no element."""

    folds = True

    @abstractmethod
    def view(self, x: TensorInfo) -> TensorInfo | None:
        """None where it takes a dense copy of x."""


@dataclass(frozen=True)
class Operation(Node):
    """It becomes the call of an operator."""

    roles: ClassVar[tuple[str, ...]] = ("x",)
    """What the operator calls the inputs."""
    wide_roles: ClassVar[tuple[str, ...]] = ()
    """The inputs that stay in float32 where a model runs in 16 bits, as rounding them would change too much."""

    @property
    def complaint(self) -> str:
        """For a run in which its kernel meets a bad index. Empty where none can."""
        return ""

    @property
    def operands(self) -> dict[str, Tensor]:
        return {role: tensor for role, tensor in zip(self.roles, self.inputs, strict=False) if tensor}

    def __getitem__(self, role: str) -> Tensor:
        return self.operands.get(role, ABSENT)

    def with_inputs(self, **inputs: Tensor) -> Self:
        return replace(self, inputs=tuple(inputs.get(role, self[role]) for role in self.roles))

    @abstractmethod
    def call(self, views: Views) -> Call[Any]:
        """From a view of each operand and of `out`."""

    def accepts(self, role: str, view: TensorInfo) -> bool:
        """Whether the operator takes the view as it lies."""
        return True

    def order(self, role: str, view: TensorInfo) -> Order:
        """The layout of the copy that stands in for a view that it does not accept."""
        return row_major(len(view.shape))

    def result_order(self, views: Views) -> Order:
        """The layout that it writes best. By default, that of its largest input."""
        rank = len(self.result()[0])
        whole = (view for view in views.values() if len(view.shape) == rank and all(view.strides))
        largest = max(whole, key=lambda view: example(view.size), default=None)
        return tuple(memory_order(largest)) if largest else row_major(rank)
