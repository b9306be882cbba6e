"""The unit of tuning: a problem, and the context in which a model calls it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

from tuner.device.capabilities import Capabilities
from tuner.errors import InputError, UnsupportedError
from tuner.ops.core.activations import ACTIVATIONS
from tuner.ops.core.config import Config
from tuner.ops.core.epilogue import PLAIN, Epilogue
from tuner.ops.core.family import make_plan
from tuner.ops.core.problem import Call, Problem
from tuner.ops.core.registry import problem_from_json
from tuner.ops.core.tensor import MAX_ALIGN, MAX_ELEMENTS, TensorInfo
from tuner.plan.dtypes import DTYPES
from tuner.plan.plan import Plan

_SOME_OFFSET = 256
_MALFORMED = (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError)
"""What planning raises of views that were edited in a file, and no longer fit their problem."""


@dataclass(frozen=True)
class Context:
    """What a call's plans depend on beside its problem. The fields are those of a `Call`."""

    epilogue: Epilogue = PLAIN
    views: tuple[tuple[str, TensorInfo], ...] = ()
    """Those that differ from the dense call's, by role. Each has a buffer to itself."""
    variant: Any = None
    watched: frozenset[str] = frozenset()
    cold: bool = field(default=False, compare=False)
    """It is timed with its weights in no cache. A lookup does not ask, as the programs are the same."""

    def __str__(self) -> str:
        words, unnamed = self.epilogue.words, self.epilogue.post_ops.roles if self.epilogue.post_ops else ()
        sliced = (role for role, view in self.views if view.span.stop > view.stored.nbytes)
        words += [f"sliced {role}" for role in sliced if role not in unnamed]
        words += ["masking"] * bool(self.variant) + ["watched"] * bool(self.watched) + ["cold"] * self.cold
        return ", ".join(words) or "in a model"

    def to_json(self) -> dict[str, Any]:
        post_ops = {"post_ops": self.epilogue.post_ops.to_json()} if self.epilogue.post_ops else {}
        document = {
            "epilogue": _changed(self.epilogue, PLAIN) | post_ops,
            "views": {role: _view_json(view) for role, view in self.views},
            "variant": self.variant and self.variant.to_json(),
            "watched": sorted(self.watched),
            "cold": self.cold,
        }
        return {key: value for key, value in document.items() if value}

    @classmethod
    def from_json(cls, document: Any, problem: Problem) -> Self:
        """What a later release may have written raises `UnsupportedError`."""
        try:
            given, views, variant = document.get("epilogue", {}), document.get("views", {}), document.get("variant")
            unknown = (document.keys() - _names(cls)) | (given.keys() - _names(Epilogue))
            if unknown := unknown | {given.get("function", "identity")} - ACTIVATIONS.keys():
                raise UnsupportedError(f"a call has no {min(map(str, unknown))!r}")
            switches: dict[str, Any] = {name: bool(given[name]) for name in given.keys() - {"function"}}
            if "post_ops" in given:
                switches["post_ops"] = problem.post_ops_type.from_json(given["post_ops"])
            return cls(
                Epilogue(given.get("function", "identity"), **switches),
                tuple((role, _view_from_json(views[role])) for role in sorted(views)),
                problem.variant_type.from_json(variant) if variant else None,
                frozenset(map(str, document.get("watched", ()))),
                bool(document.get("cold")),
            )
        except UnsupportedError:
            raise
        except _MALFORMED:
            raise InputError(f"'call' cannot be {document!r:.80}") from None


def _names(kind: Any) -> set[str]:
    return {own.name for own in fields(kind)}


def _changed(value: Any, usual: Any) -> dict[str, Any]:
    return {name: own for name, own in vars(value).items() if own != getattr(usual, name)}


def _view_json(view: TensorInfo) -> dict[str, Any]:
    document = {"shape": view.shape, "dtype": view.dtype} | _changed(view, TensorInfo(view.shape, view.dtype))
    return {key: list(value) if isinstance(value, tuple) else value for key, value in document.items()}


def _view_from_json(document: Mapping[str, Any]) -> TensorInfo:
    view = TensorInfo(**document)
    numbers = (*view.shape, *view.strides, view.offset)
    whole = all(type(number) is int and abs(number) <= MAX_ELEMENTS * view.itemsize for number in numbers)
    if not whole or view.dtype not in DTYPES or view.span.start < 0 or view != _placed(view):
        raise ValueError(document)
    return view


def _placed(view: TensorInfo) -> TensorInfo:
    """Near the start of a buffer. A plan asks only how an offset is aligned, and whether it is 0."""
    first = view.span.start
    offset = view.offset - first + (_SOME_OFFSET + first % MAX_ALIGN if first else 0)
    return TensorInfo(view.shape, view.dtype, view.strides, offset, constant=bool(view.constant))


def context_of(call: Call[Any], *, cold: bool = False) -> Context:
    dense = call.problem.dense_call(call.epilogue).tensors
    views = {
        role: _placed(replace(view, offset=0) if role == "status" else view) for role, view in call.tensors.items()
    }
    differing = tuple((role, views[role]) for role in sorted(views) if views[role] != dense.get(role))
    return Context(call.epilogue, differing, call.variant, call.watched, cold)


@dataclass(frozen=True)
class CallKey:
    """What a task tunes, and what an entry or a trial is for. Without a context it is the problem's dense call."""

    problem: Problem
    context: Context | None = None

    def __str__(self) -> str:
        return f"{self.problem} ({self.context})" if self.context else str(self.problem)

    @cached_property
    def call(self) -> Call[Any]:
        """As trials run it. An input that repeats elements is made dense, unless the operator's cases repeat them."""
        problem, context = self.problem, self.context or Context()
        tensors = dict(problem.dense_call(context.epilogue).tensors)
        for role, view in context.views:
            repeats = role in tensors and view.stored.size < tensors[role].size and not problem.tests_repeats
            tensors[role] = replace(view, strides=(), offset=0) if repeats else view
        return Call(problem, tensors, context.epilogue, context.variant, context.watched)

    def plan(self, config: Config, device: Capabilities) -> Plan:
        try:
            return make_plan(config, self.call, device)
        except _MALFORMED as error:
            if isinstance(error, InputError) or not self.context:
                raise
            raise InputError(f"the entry's call is not one of {self.problem}") from error

    def to_json(self) -> dict[str, Any]:
        """The problem's keys, and `call` if it has a context."""
        return self.problem.to_json() | call_member(self.context)

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Self:
        problem = problem_from_json({key: value for key, value in document.items() if key != "call"})
        return cls(problem, Context.from_json(document["call"], problem) if "call" in document else None)


def call_member(context: Context | None) -> dict[str, Any]:
    """For a JSON object that has a `problem`."""
    return {"call": context.to_json()} if context else {}
