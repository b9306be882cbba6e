"""A family is one way to compute an operator. This is all that the rest of the project knows of one."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, Generic, NamedTuple

from tuner.device.capabilities import Capabilities
from tuner.errors import InputError
from tuner.ops.core.config import Config, Parameter, Setting
from tuner.ops.core.plan_builder import PlanBuilder
from tuner.ops.core.problem import Call, P, Problem
from tuner.plan.digest import code_digest, short_digest
from tuner.plan.plan import Plan
from tuner.plan.sources import kernel_source


class Adaptation(NamedTuple):
    """How a config that was tuned for one problem carries over to another."""

    base: Config
    """The same for all the variants, so that a prediction pools their measurements."""
    variants: Iterable[Config]
    """The same kernel, launched to fit the problem. Often unread, so a generator saves time."""
    compiled: Hashable = ()
    """What the compiler learns of the sizes. A measurement says less about a problem for which this differs."""


class Family(ABC, Generic[P]):
    """A config that is legal for a problem is correct for every view of its tensors and every epilogue."""

    sources: tuple[str, ...]
    """Its files in `kernels/`."""
    parameters: Mapping[str, Parameter]
    mixes_terms = False
    """Its rounding errors reach outputs from terms that are not their own, so it is not for strict precision."""

    def __init__(self, name: str) -> None:
        self.name = name

    def why_illegal_on_device(self, config: Config, device: Capabilities) -> str | None:
        """Why this config, whose values are each legal, can run no problem on the device.

        It is apart from `why_illegal_for_problem` so that a workload asks it once, and not again for each problem.
        """
        return None

    def why_illegal_for_problem(self, config: Config, problem: P, device: Capabilities) -> str | None:
        """Why this config, which suits the device, cannot run the problem."""
        return None

    def prune(self, config: Config, problem: P | None, device: Capabilities) -> bool:
        """True for a legal config that cannot win, or that repeats another's plan. The search leaves those out.

        It is first asked with None, for what loses on every problem. Only the rest is asked about with a problem.
        """
        return False

    @property
    def spaces(self) -> tuple[str, ...]:
        """Its files in `configs/spaces/`, whatever their suffixes. They need not all exist."""
        return self.sources

    @property
    def version(self) -> str:
        """A digest of its kernels."""
        return short_digest((code_digest(kernel_source(name)) for name in self.sources), 6)

    @property
    def verification(self) -> str:
        """A digest of what it is verified with, where that is a user's to change."""
        return ""

    @abstractmethod
    def shortlist(self, problem: P, device: Capabilities) -> Iterable[Config]:
        """A few sound configs, legal or not. The default is one of them, and the search tries them early."""

    def phase_configs(self, problem: P, device: Capabilities, threads: int) -> Iterable[Config]:
        """If it is written to be a phase of a persistent launch: those for work-groups of that size, the best first."""
        return ()

    def adapt(self, config: Config, problem: P, device: Capabilities) -> Adaptation:
        """What a config that was tuned for other sizes becomes for this problem."""
        return Adaptation(config, (config,))

    @abstractmethod
    def estimate(self, config: Config, problem: P, device: Capabilities) -> float:
        """A rough time in microseconds, from tile waste and how well the work-groups fill the device."""

    def flops(self, config: Config, problem: P) -> int:
        """The operations that it cannot do without."""
        return problem.flops

    @abstractmethod
    def add_launches(self, config: Config, call: Call[P], builder: PlanBuilder) -> None:
        """Adds the call's launches to the builder."""

    def config(self, values: Mapping[str, Setting] | None = None, /, **more: Setting) -> Config:
        """A config of this family, in which parameters that are not named have their defaults."""
        given = {**(values or {}), **more}
        known = {
            name: parameter.coerce(given.get(name, parameter.default)) for name, parameter in self.parameters.items()
        }
        return Config(
            {"family": self.name} | known | {k: v for k, v in given.items() if k not in known}, family=self.name
        )

    def why_illegal(self, config: Config, problem: P, device: Capabilities) -> str | None:
        """Why this config cannot run the problem, or None. Every value passes this before it is compiled in."""
        return (
            self.why_value_illegal(config)
            or self.why_precision_illegal(problem)
            or self.why_illegal_on_device(config, device)
            or self.why_illegal_for_problem(config, problem, device)
        )

    def why_precision_illegal(self, problem: P) -> str | None:
        if self.mixes_terms and problem.is_strict:
            return f"{self.name} cannot bound each output's error by its own terms, as strict precision demands"
        return None

    def why_value_illegal(self, values: Mapping[str, object]) -> str | None:
        for name, value in values.items():
            if name == "family":
                continue
            if name not in self.parameters:
                return f"{self.name} has no parameter {name!r}; it has {', '.join(self.parameters)}"
            if not self.parameters[name].admits(value):
                return f"{name} of {self.name} must be {self.parameters[name]}, not {value!r}"
        return None


def complete(config: Mapping[str, Setting], problem: Problem) -> Config:
    """With the defaults of the parameters that it does not name, if its family is known."""
    family = problem.families().get(str(config.get("family")))
    return family.config(config) if family else Config(config)


def why_illegal(config: Config, problem: Problem, device: Capabilities) -> str | None:
    families = problem.families()
    if config.family not in families:
        return f"{problem.op} has no family {config.family!r}; it has {', '.join(families)}"
    return families[config.family].why_illegal(config, problem, device)


def estimate(config: Config, problem: Problem, device: Capabilities) -> float:
    return problem.families()[config.family].estimate(config, problem, device)


def shortlist(problem: Problem, device: Capabilities) -> list[Config]:
    """The legal configs of every family's shortlist, the most promising first."""
    configs = dict.fromkeys(
        config
        for family in problem.families().values()
        for config in family.shortlist(problem, device)
        if not family.why_illegal(config, problem, device)
    )
    return sorted(configs, key=lambda config: estimate(config, problem, device))


def default_config(problem: Problem, device: Capabilities) -> Config:
    """What runs where no table says better."""
    configs = shortlist(problem, device)
    if not configs:
        raise InputError(f"no family has a default config for {problem} on {device.name}")
    return configs[0]


def fallback_configs(problem: Problem, device: Capabilities) -> Iterator[Config]:
    """The shortlist, and on a GPU then those for ever smaller work-groups, which is all that some kernels get."""
    yield from shortlist(problem, device)
    for halvings in range(1, device.max_group_size.bit_length() if device.kind == "gpu" else 0):
        with suppress(InputError):  # a user's kernel with no legal config under this limit
            yield from shortlist(problem, replace(device, max_group_size=device.max_group_size >> halvings))


def make_plan(config: Config, call: Call[Any], device: Capabilities) -> Plan:
    if reason := why_illegal(config, call.problem, device):
        raise InputError(f"the config cannot run {call.problem}: {reason}")
    builder = PlanBuilder(device)
    call.problem.families()[config.family].add_launches(config, call, builder)
    if call.epilogue.post_ops:
        call.epilogue.post_ops.add_launches(call, builder)
    return builder.finish()
