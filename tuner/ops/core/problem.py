"""What every operator's problems have in common, and the calls and test cases that belong to a problem."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import MISSING, dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from tuner.errors import TooLargeError
from tuner.ops.core import declaration
from tuner.ops.core.activations import Activation
from tuner.ops.core.dtypes import bias_type
from tuner.ops.core.epilogue import PLAIN, Epilogue, Requantization, epilogue_values
from tuner.ops.core.fields import Field, Size
from tuner.ops.core.tensor import MAX_ELEMENTS, TensorInfo
from tuner.plan.sizes import at_example, example

if TYPE_CHECKING:
    from tuner.ops.core.family import Family

ANY_VALUE = np.array(0x7FC0A11F, np.uint32).view(np.float32)
"""Among expected float32 values: a NaN that stands for whatever the kernel gives. `verify.cl` knows its bits."""


@dataclass(frozen=True)
class Expected:
    """An element is right within `absolute + relative * abs(value)`."""

    values: NDArray[Any]
    dtype: str
    absolute: float = 0.0
    relative: float = 0.0
    compared: bool = True
    """If not, `values` only gives the shape."""
    before: NDArray[Any] | None = None
    """What the output holds before a run, where a part of it is not the plan's to write. By default it is poisoned."""


NARROWS = "NARROWS"
"""A program defines this as 1 if it multiplies in float16 what is float32, where the problem allows that."""


@dataclass(frozen=True)
class Case:
    """Inputs, and what they must give. A name in both is restored before each run. Cases may share arrays."""

    inputs: Mapping[str, NDArray[Any]]
    outputs: Mapping[str, Expected]
    values: Mapping[str, int | float] = field(default_factory=dict)
    epilogue: Epilogue = PLAIN
    winners_only: bool = False
    """Like a case with an epilogue, it is not run for every candidate."""
    cold: bool = False
    """The device's caches are emptied before each run that is timed."""
    warm: tuple[str, ...] = ()
    """The tensors that are then read again, as an earlier step of a model would have left them in the caches."""
    narrowed: float = 1
    """Multiplies the absolute error of a plan that `NARROWS`, which so is held to what a problem in float16 is."""


class Problem(ABC):
    """What to compute. Each operator has a frozen dataclass, whose fields are its keys in JSON.

    Each field is `Annotated` with a type from `tuner.ops.core.fields`.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]
    op: ClassVar[str]
    field_types: ClassVar[Mapping[str, Field]] = {}
    always_written: ClassVar[tuple[str, ...]] = ("dtype",)
    """Fields that JSON holds even at their default."""
    size_fields: ClassVar[tuple[str, ...]] = ()
    """Problems that differ only in these can borrow each other's configs."""
    constant_field: ClassVar[str | None] = None
    """The switch that says that the weights are constant."""
    variant_type: ClassVar[Any] = None
    """Of its calls' `variant`, with `to_json` and `from_json`."""
    written: ClassVar[tuple[str, ...]] = ("out",)
    """The tensors that are results."""
    post_ops_type: ClassVar[Any] = None
    """Of its epilogues' `post_ops`, with `from_json`, if it can have any."""
    tests_repeats: ClassVar[bool] = False
    """Its `call_cases` give equal elements wherever an input's view repeats one."""

    def __init_subclass__(cls) -> None:
        marks = {name: getattr(hint, "__metadata__", ()) for name, hint in inspect.get_annotations(cls).items()}
        cls.field_types = {**cls.field_types, **{name: mark for name in marks for mark in marks[name]}}
        cls.size_fields = tuple(name for name, kind in cls.field_types.items() if isinstance(kind, Size))

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        """Of every field; `MISSING` where it has none."""
        return {field.name: field.default for field in fields(cls)}

    @classmethod
    def required(cls) -> list[str]:
        return [name for name in cls.field_types if cls.__dataclass_fields__[name].default is MISSING]

    def __post_init__(self) -> None:
        self._check_fields()
        self._check_elements(*(tensor.size for tensor in self.tensors().values()))

    def families(self) -> Mapping[str, "Family[Any]"]:
        return declaration.families(self.op)

    @abstractmethod
    def tensors(self) -> dict[str, TensorInfo]:
        """The dense tensors of a plain call, by their names in a plan, each with its own dtype. The result is `out`."""

    @abstractmethod
    def cases(self, rng: np.random.Generator) -> list[Case]:
        """A winner must pass all. Every candidate must pass those that are plain, and is timed on the first."""

    def call_cases(self, call: "Call[Self]", rng: np.random.Generator) -> list[Case]:
        """For a model's call. Each array has its view's elements in row-major order, with or without their repeats.

        The plain cases of a product of floats will do, as `cases_of` takes them through the call's epilogue.
        """
        return self.cases(rng)

    def __str__(self) -> str:
        values = list(self.to_json().items())[1:]
        return " ".join((self.op, *(f"{name}={str(value).replace(' ', '')}" for name, value in values)))

    def default_values(self, epilogue: Epilogue = PLAIN) -> Mapping[str, int | float]:
        """For the `Value` arguments of its plans: numbers such as a scale, which a caller may change at each run."""
        return epilogue_values(Activation(epilogue.function), Requantization(1.0, 1.0), 1.0 if epilogue.alpha else None)

    @property
    def flops(self) -> int:
        """0 where arithmetic is no measure of the work."""
        return 0

    @property
    def verified(self) -> bool:
        """False where the user has asked for results not to be checked."""
        return True

    @property
    def nbytes(self) -> int:
        """Each input read once, and each output written once."""
        return sum(tensor.nbytes for tensor in self.tensors().values())

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(getattr(self, name) for name in self.size_fields)

    @property
    def category(self) -> Hashable:
        """Equal among problems that can borrow each other's configs."""
        free = (*self.size_fields, self.constant_field, "precision")
        return (self.op, *(getattr(self, name) for name in self.__dataclass_fields__ if name not in free))

    def without_constant(self) -> Self:
        constant = self.constant_field and getattr(self, self.constant_field)
        return replace(self, **{str(self.constant_field): False}) if constant else self

    @property
    def is_cold(self) -> bool:
        """A model meets its inputs in no cache, so its cases are `cold`."""
        return False

    @property
    def is_strict(self) -> bool:
        """Each output's error must be bounded by its own terms, which not every family can promise."""
        return getattr(self, "precision", None) == "strict"

    def with_precision(self, precision: str) -> Self:
        """Itself, if its operator has no such choice."""
        return replace(self, **{"precision": precision}) if "precision" in self.field_types else self

    def check_values(self, values: Mapping[str, int | float]) -> None:  # noqa: B027 - most problems take any
        """Raises where the result could be wrong with these in the place of `default_values`."""

    def dense_call(self, epilogue: Epilogue = PLAIN, rhs_dtype: str | None = None) -> "Call[Self]":
        """The call that tuning measures. `rhs_dtype` is for an 8-bit product, whose rhs may have either signedness."""
        tensors = self.tensors()
        if rhs_dtype:
            tensors["rhs"] = replace(tensors["rhs"], dtype=rhs_dtype)
        if epilogue.bias:
            tensors["bias"] = TensorInfo(tensors["out"].shape[-1:], bias_type(tensors["lhs"].element).name)
        if epilogue.per_channel:
            tensors["channel_scales"] = TensorInfo(tensors["out"].shape[-1:], "float32")
        if epilogue.residual:
            tensors["residual"] = tensors["out"]
        return Call(self, tensors, epilogue)

    def to_json(self) -> dict[str, Any]:
        document: dict[str, Any] = {"op": self.op}
        for own in fields(self):
            value = getattr(self, own.name)
            if own.default is MISSING or own.name in self.always_written or value != own.default:
                document[own.name] = list(value) if isinstance(value, tuple) else value
        return document

    def _settle(self, **values: object) -> None:
        """For `__post_init__`: puts fields in their one spelling, so that equal problems are equal values."""
        for name, value in values.items():
            object.__setattr__(self, name, value)

    def _check_fields(self) -> None:
        for name, kind in self.field_types.items():
            object.__setattr__(self, name, kind.checked(name, getattr(self, name), self.op))

    def _check_elements(self, *counts: int) -> None:
        if any(count > MAX_ELEMENTS for count in counts):
            problem, largest = at_example(self), max(map(example, counts))
            raise TooLargeError(f"{problem} is too large: a tensor has {largest:,} elements, over {MAX_ELEMENTS:,}")


P = TypeVar("P", bound=Problem)


@dataclass(frozen=True)
class Call(Generic[P]):
    """A problem with its tensors' layout and its epilogue: all that a plan depends on, beside config and device."""

    problem: P
    tensors: Mapping[str, TensorInfo]
    epilogue: Epilogue = PLAIN
    variant: Any = None
    """What else an operator compiles in that is no part of its problem, as a frozen value of a type of its own."""
    watched: frozenset[str] = frozenset()
    """Inputs that must be finite, `result` if that must, and `out` if no rounding to float16 may overflow.

    The tensor `status` tells.
    """
    values: Mapping[str, int | float] = field(default_factory=dict, compare=False)
    """Those that differ from the problem's `default_values`. No plan depends on them."""

    def __getitem__(self, name: str) -> TensorInfo:
        tensor = self.tensors[name]
        return replace(tensor, buffer=tensor.buffer or name)

    @property
    def results(self) -> tuple[str, ...]:
        """The roles of the tensors that later steps may read."""
        own = self.epilogue.post_ops.results if self.epilogue.post_ops else self.problem.written
        return tuple(filter(self.tensors.__contains__, own))

    @property
    def operands(self) -> dict[str, TensorInfo]:
        """The tensors that it reads."""
        return {role: view for role, view in self.tensors.items() if role not in ("out", *self.results)}

    def without_post_ops(self) -> "Call[P]":
        if not (post_ops := self.epilogue.post_ops):
            return self
        roles = post_ops.roles
        tensors = {role: view for role, view in self.tensors.items() if role not in roles}
        return replace(self, tensors=tensors, epilogue=replace(self.epilogue, post_ops=None))
