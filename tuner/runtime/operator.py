"""Stateless operators: `validate` descriptions, `configure` once, `run` on any number of tensors."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Protocol

from tuner.errors import InputError
from tuner.ops.core.config import Config
from tuner.ops.core.family import complete
from tuner.ops.core.problem import Call, Problem
from tuner.ops.core.tensor import TensorInfo
from tuner.runtime.checks import check_out, check_tensor
from tuner.runtime.operands import describe

Tensors = Mapping[str, TensorInfo]


@dataclass(frozen=True)
class Invocation:
    """What valid arguments come to."""

    result: TensorInfo
    call: Call[Any] | None = None
    """None where the result is empty."""
    channel_scales: tuple[float, ...] = ()
    zeros: tuple[str, ...] = ()
    """Operands of an empty reduction, for which a single zero stands in."""


def frozen(option: Any) -> Any:
    """An option in a form that can be part of a key."""
    if isinstance(option, dict):
        return Config(option)
    if hasattr(option, "tolist") and not isinstance(option, type):  # any library's array, whose content may change
        option = option.tolist()
    return tuple(option) if isinstance(option, list) else option


class _Engine(Protocol):
    def compile(self, operator: "Operator", described: tuple[TensorInfo | None, ...]) -> object: ...

    def run(self, kind: type["Operator"], options: tuple[Any, ...], operands: tuple[Any, ...]) -> Any: ...


class HasEngine(Protocol):
    """All that an operator needs of a `Runtime`."""

    @property
    def engine(self) -> _Engine: ...


class Operator(ABC):
    """Each is a frozen dataclass of its options. Tensors are given in the order of `operands`, or by those names."""

    __dataclass_fields__: ClassVar[dict[str, Any]]
    operands: ClassVar[tuple[str, ...]]
    """The tensors' names. The last is `out`."""
    plan_names: ClassVar[tuple[str, ...]]
    """What a plan calls them."""
    named_only: ClassVar[tuple[str, ...]] = ()
    """Further tensors, which are given by name. In a call that has them, they come just before `out`."""
    optional: ClassVar[tuple[str, ...]] = ("bias", "residual", "out")
    written: ClassVar[tuple[str, ...]] = ("out",)
    in_place: ClassVar[bool] = False
    config: Any

    @abstractmethod
    def _result(self, tensors: Tensors) -> TensorInfo:
        """Checks the inputs, and describes a dense result."""

    @abstractmethod
    def _invocation(self, tensors: Tensors) -> Invocation:
        """For valid tensors, `out` among them and not empty."""

    @classmethod
    def _names(cls, names: tuple[str, ...], count: int) -> tuple[str, ...]:
        """`operands` or `plan_names`, for a call with `count` tensors."""
        return names if count == len(names) else (*names[:-1], *cls.named_only, "out")

    def invocation(self, described: tuple[TensorInfo | None, ...]) -> Invocation:
        names = self._names(self.operands, len(described))
        given = {name: info for name, info in zip(names, described, strict=True) if info is not None}
        if missing := [name for name in self.operands if name not in given and name not in self.optional]:
            raise InputError(f"{missing[0]} must be a tensor, not None")
        for name, tensor in given.items():
            check_tensor(name, tensor)
        result = self._result(given)
        out = given.pop("out", result)
        check_out(out, result, given, in_place=given if self.in_place else ("residual",))
        given["out"] = replace(out, scale=result.scale, zero_point=result.zero_point)
        if not result.size:
            return Invocation(result)
        tensors = {name: replace(info, buffer="") for name, info in given.items()}
        for name in ("lhs", "rhs", "residual"):  # a product's plan depends on which of these lie in the buffer of `out`
            if name in given and out.buffer and given[name].buffer == out.buffer:
                tensors[name] = replace(tensors[name], buffer="out")
        invocation = self._invocation(tensors)
        if invocation.call:
            invocation.call.problem.check_values(invocation.call.values)
        return replace(invocation, result=result)

    def chosen_config(self, problem: Problem) -> Config | None:
        """The config that the caller gave in place of the lookup."""
        if self.config is None:
            return None
        if not isinstance(self.config, Mapping) or "family" not in self.config:
            raise InputError(f"config must be a mapping with a 'family', not {self.config!r}")
        return complete(self.config, problem)

    @classmethod
    def _ordered(cls, tensors: tuple[Any, ...], named: Mapping[str, Any]) -> tuple[Any, ...]:
        names = list(cls.operands)
        if len(tensors) > len(names) or named.keys() - names[len(tensors) :] - set(cls.named_only):
            raise InputError(f"{cls.__name__} takes the tensors {', '.join((*names, *cls.named_only))}")
        given = (*tensors, *(named.get(name) for name in names[len(tensors) :]))
        return (*given[:-1], *(named.get(name) for name in cls.named_only), given[-1])

    def _described(self, tensors: tuple[Any, ...], named: Mapping[str, Any]) -> tuple[TensorInfo | None, ...]:
        return tuple(None if tensor is None else describe(tensor) for tensor in self._ordered(tensors, named))

    def validate(self, *tensors: Any, **named: Any) -> TensorInfo:
        """Takes `TensorInfo`s or arrays, and touches no device. Describes the result, or raises the cause."""
        return self.invocation(self._described(tensors, named)).result

    def configure(self, runtime: HasEngine, *tensors: Any, **named: Any) -> "Configured":
        """Looks the config up and builds it, for tensors of these descriptions."""
        described = self._described(tensors, named)
        runtime.engine.compile(self, described)
        return Configured(self, runtime, described)


class Configured:
    """An operator that is ready to run. It keeps no tensor."""

    def __init__(self, operator: Operator, runtime: HasEngine, described: tuple[TensorInfo | None, ...]) -> None:
        self._operator = operator
        self._engine = runtime.engine
        self._options = tuple(frozen(getattr(operator, field.name)) for field in fields(operator))
        self._inputs = [info and (info.shape, info.dtype) for info in described[:-1]]

    def run(self, *tensors: Any, **named: Any) -> Any:
        """Takes tensors of the configured shapes and dtypes, and returns what the `Runtime` method would."""
        operands = self._operator._ordered(tensors, named)
        names = self._operator._names(self._operator.operands, len(operands))
        for name, wanted, operand in zip(names, self._inputs, operands, strict=False):
            given = None if operand is None else (operand.shape, operand.dtype)
            if given != wanted:
                raise InputError(f"the operator was configured for {name} as {wanted}, not {given}")
        return self._engine.run(type(self._operator), self._options, operands)
