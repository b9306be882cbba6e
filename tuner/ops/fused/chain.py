"""What fused problems have in common. Their tensors, values and test cases all follow from their stages.

Each stage reads the result of the one before. The last product is the `MAIN` stage: the call's epilogue is its, and its
tensors and values have their usual names. Those of any other stage have its name in front, such as `first_bias`.
"""

import math
from abc import abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np

from tuner.ops.conv2d.problem import Conv2d
from tuner.ops.core.activations import ACTIVATIONS, Activation, Floats
from tuner.ops.core.cases import activation_for_cases, centred_floats, non_finite_case
from tuner.ops.core.declaration import families_in
from tuner.ops.core.epilogue import PLAIN, Epilogue, epilogue_values
from tuner.ops.core.family import Family
from tuner.ops.core.problem import Call, Case, Expected, Problem
from tuner.ops.core.tensor import TensorInfo
from tuner.ops.matmul.problem import MatMul
from tuner.ops.normalize.problem import Normalize
from tuner.ops.pool.problem import Pool

MAIN = ""
SEPARATE = "separate"
_TOLERANCE = {"float32": 1e-4, "float16": 4e-3, "bfloat16": 3e-2}
"""Of the largest result. Separate steps round what lies between them."""
_CASE_VALUES = {"alpha": 0.75, "epsilon": 0.125}


def named(stage: str, name: str) -> str:
    return f"{stage}_{name}" if stage else name


def input_role(stage: Problem) -> str:
    return "lhs" if isinstance(stage, MatMul | Conv2d) else "x"


def is_simple(epilogue: Epilogue) -> bool:
    """A product before the main one may have it."""
    return epilogue == Epilogue(epilogue.function, epilogue.bias, strict=epilogue.strict)


@dataclass(frozen=True)
class Stages:
    """The `variant` of a fused call."""

    epilogues: tuple[tuple[str, Epilogue], ...] = ()
    """Of the products before the main one."""
    steps: tuple[Call[Any], ...] = field(default=(), compare=False, repr=False)
    """The model's own calls that it may stand for, until that is decided."""

    def to_json(self) -> dict[str, Any]:
        kept = ("function", "bias", "strict")
        return {"epilogues": {name: {key: asdict(own)[key] for key in kept} for name, own in self.epilogues}}

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Self:
        epilogues = tuple((name, Epilogue(**own)) for name, own in sorted(document["epilogues"].items()))
        if not all(is_simple(own) and own.function in ACTIVATIONS for _, own in epilogues):
            raise ValueError(document)
        return cls(epilogues)

    def __str__(self) -> str:
        return ", ".join(f"{name} {own.function}" for name, own in self.epilogues)


class Chain(Problem):
    dtype: str
    variant_type = Stages

    @abstractmethod
    def stages(self) -> dict[str, Problem]:
        """In their order."""

    def __post_init__(self) -> None:
        self._check_fields()
        self.stages()  # each checks itself

    def families(self) -> Mapping[str, Family[Any]]:
        own = families_in(f"{__package__}.families")
        return {name: family for name, family in own.items() if name in (SEPARATE, self.op)}

    @property
    def category(self) -> Hashable:
        return self.op, self.dtype, len(self.stages())

    @property
    def flops(self) -> int:
        return sum(stage.flops for stage in self.stages().values())

    def tensors(self) -> dict[str, TensorInfo]:
        stages = self.stages()
        first, *_, last = stages.values()
        others = {
            named(name, role): replace(tensor, constant=False)
            for name, stage in stages.items()
            for role, tensor in stage.tensors().items()
            if role not in (input_role(stage), "out")
        }
        return {"lhs": first.tensors()[input_role(first)], **others, "out": last.tensors()["out"]}

    def default_values(self, epilogue: Epilogue = PLAIN) -> Mapping[str, int | float]:
        return {
            named(name, key): value
            for name, stage in self.stages().items()
            for key, value in stage.default_values(epilogue if name == MAIN else PLAIN).items()
        }

    def stage_call(
        self, call: Call[Self], name: str, x: TensorInfo | None = None, out: TensorInfo | None = None
    ) -> Call[Any]:
        """Without `x` or `out`, it has a dense tensor there that lies nowhere."""
        stages, call = self.stages(), call.without_post_ops()
        stage, epilogue = (
            stages[name],
            call.epilogue if name == MAIN else dict((call.variant or Stages()).epilogues).get(name, PLAIN),
        )
        owners = {
            role: next((own for own in stages if own and role.startswith(f"{own}_")), MAIN) for role in call.tensors
        }
        views = {role.removeprefix(named(name, "")): call[role] for role in owners if owners[role] == name}
        dense = stage.tensors()
        ends = {input_role(stage): x or dense[input_role(stage)], "out": out or dense["out"]}
        return Call(stage, {**views, **ends}, epilogue)

    def reference(self, call: Call[Self], inputs: Mapping[str, Any], values: Mapping[str, int | float]) -> Floats:
        x = inputs["lhs"].astype(np.float64)
        for name, stage in self.stages().items():
            own, dense = self.stage_call(call, name), stage.tensors()
            given = {
                role: inputs[named(name, role)].astype(np.float64)
                for role in own.tensors.keys() - {input_role(stage), "out"}
            }
            numbers = {key: values[named(name, key)] for key in stage.default_values(own.epilogue)}
            x = _result(own, x.reshape(dense[input_role(stage)].shape), given, numbers)
        return np.asarray(x.reshape(self.tensors()["out"].shape))

    def cases(self, rng: np.random.Generator) -> list[Case]:
        return self.call_cases(self.dense_call(), rng)

    def call_cases(self, call: Call[Self], rng: np.random.Generator) -> list[Case]:
        """Every stage's results are about 1. For winners there is also a NaN at each end of the input."""
        inputs, values = (
            {"lhs": centred_floats(rng, self.tensors()["lhs"].shape, self.dtype, 2)},
            dict[str, int | float](),
        )
        for name, stage in self.stages().items():
            own = self.stage_call(call, name)
            for role, tensor in stage.dense_call(own.epilogue).tensors.items():
                spread = (
                    math.sqrt(6 / stage.gemm_shape.k) if role == "rhs" and isinstance(stage, MatMul | Conv2d) else 1
                )
                if role not in (input_role(stage), "out"):
                    inputs[named(name, role)] = centred_floats(rng, tensor.shape, self.dtype, spread)
            chosen = {**epilogue_values(activation_for_cases(own.epilogue.function, 1.5)), **_CASE_VALUES}
            usual = stage.default_values(own.epilogue)
            values |= {named(name, key): chosen.get(key, value) for key, value in usual.items()}
        wanted = self.reference(call, inputs, values)
        allowed = _TOLERANCE[self.dtype] * max(1.0, float(np.abs(wanted).max()))
        plain = Case(inputs, {"out": Expected(wanted.astype(np.float32), self.dtype, allowed)}, values, call.epilogue)
        spoilt = inputs["lhs"].copy()
        spoilt.flat[[0, -1]] = np.nan
        return [
            plain,
            non_finite_case(plain, {"lhs": spoilt}, lambda given: {"out": self.reference(call, given, values)}),
        ]


def _result(call: Call[Any], x: Floats, given: Mapping[str, Floats], values: Mapping[str, int | float]) -> Floats:
    stage = call.problem
    if isinstance(stage, MatMul | Conv2d):
        sums = values.get("alpha", 1) * stage.product(x, given["rhs"]) + given.get("bias", 0) + given.get("residual", 0)
        return Activation(call.epilogue.function, values["a"], values["b"]).reference(sums)
    if isinstance(stage, Normalize):
        return stage.reference({**given, "x": x}, values["epsilon"])["out"]
    return stage.reference(x) if isinstance(stage, Pool) else x.mean(axis=1, keepdims=True)
