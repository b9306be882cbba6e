"""Falling back to another config where the driver does not build or launch the one that the lookup chose.

A default also gives way if it spills.
"""

import logging
import math
import re
import time
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import pyopencl as cl

from tuner.device.backend import Backend, Handle
from tuner.device.build_processes import fill_cache
from tuner.device.builds.building import build_all
from tuner.device.capabilities import Capabilities
from tuner.device.executor import Executable, Executor
from tuner.device.group_limits import GroupSizeError, require_group_sizes
from tuner.device.spills import private_bytes
from tuner.errors import BuildError, InputError, warn
from tuner.ops.core.choosing.narrowing import narrowed
from tuner.ops.core.choosing.spill_choice import least_spilling, replacements
from tuner.ops.core.config import Config
from tuner.ops.core.family import complete, make_plan, shortlist, why_illegal
from tuner.ops.core.problem import Call, Problem
from tuner.plan.plan import Launch, Plan, Program
from tuner.plan.sizes import at_example, mapped
from tuner.table.lookup import Choice, Lookup

_LOG = logging.getLogger(__name__)
_T = TypeVar("_T")
_KEPT_PROBLEMS = 4096
_SOURCES = {"exact": "stored", "predicted": "predicted", "default": "default"}
_GROUP_ERRORS = (cl.status_code.INVALID_WORK_GROUP_SIZE, cl.status_code.INVALID_WORK_ITEM_SIZE)
_CONFIG_ERRORS = (
    *_GROUP_ERRORS,
    cl.status_code.OUT_OF_RESOURCES,
    cl.status_code.OUT_OF_HOST_MEMORY,
    cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE,
    cl.status_code.INVALID_BUFFER_SIZE,
    cl.status_code.INVALID_GLOBAL_WORK_SIZE,
    cl.status_code.INVALID_PROGRAM_EXECUTABLE,
    cl.status_code.INVALID_OPERATION,
    cl.status_code.INVALID_IMAGE_SIZE,
    cl.status_code.INVALID_IMAGE_DESCRIPTOR,
    cl.status_code.INVALID_IMAGE_FORMAT_DESCRIPTOR,
    cl.status_code.IMAGE_FORMAT_NOT_SUPPORTED,
)
"""Those that another config may avoid."""


@dataclass
class _Failures:
    """Of one problem."""

    choice: Choice
    error: Exception
    """The first."""
    plans: set[Hashable] = field(default_factory=set)
    group_limits: set[int] = field(default_factory=set)
    launched: bool = False
    """A launch failed with no limit named. Smaller work-groups may cure that too."""


def _status_code(error: Exception) -> int | None:
    """OpenCL's. A backend's error has only its name, in the message."""
    if isinstance(error, cl.Error):
        return int(error.code)
    named = re.search(r"failed: (\w+)", str(error))
    return getattr(cl.status_code, named[1], None) if named else None


def _kernels(plan: Plan) -> Hashable:
    """Equal for a plan and its packed form."""
    return tuple((k.program.source, k.program.options, k.kernel, k.local_size) for k in plan.launches)


class Fallback:
    """A record of what has failed on a device. It is not stored, as a failure may be for want of memory or disk.

    `build` builds a plan's programs, or raises a `BuildError`. At most `threads` call it at once. `private_bytes`
    takes what it returns, as a `Backend`'s does.
    """

    def __init__(
        self,
        device: Capabilities,
        lookup: Lookup,
        build: Callable[[Plan], Handle],
        threads: int | None = None,
        private_bytes: Callable[[Handle], list[int]] = lambda built: [],
    ) -> None:
        self.device, self.lookup, self._build, self._threads = device, lookup, build, threads
        self._private_bytes = private_bytes
        self._failures: dict[Problem, _Failures] = {}
        self._unbuildable: dict[Program, str] = {}
        self._reported: set[Config] = set()
        self._refused_runs: set[Hashable] = set()

    def build_all(self, launches: Mapping[Program, Launch], progress: bool, seconds: float) -> None:
        """Builds these programs at once, so that `first_built` finds them. Each comes with a launch of it."""

        def build(program: Program) -> None:
            self._build(Plan((launches[program],)))

        build_all(build, launches, progress=progress, threads=self._threads, seconds=seconds)

    def first_built(self, call: Call[Any], choice: Choice, build: Callable[[Choice, Plan], _T]) -> _T:
        """What `build` makes of the first config that the driver takes. If it takes none, raises the first error."""
        problem, choice = at_example(call.problem), self._unspilled(call, choice)
        for attempt, plan in self._attempts(call, choice):
            try:
                self._build(plan)
                built = build(attempt, plan)
            except BuildError as error:
                self._note(problem, choice, plan, error)
            else:
                if (failures := self._failures.get(problem)) and attempt.config != failures.choice.config:
                    self._report(problem, failures)
                return built
        # The cause lies elsewhere and may pass, so the next call starts afresh.
        self._unbuildable.clear()
        self.lookup.substitute(problem, None)
        failures = self._failures.pop(problem, None)
        raise failures.error if failures else BuildError(f"no config builds and launches for {problem}")

    def takes(self, run: Plan) -> bool:
        """Whether the driver builds a persistent launch, and has not refused it."""
        try:
            self._build(run)
        except BuildError as error:
            _LOG.info("a persistent launch is passed over: %s", error)
            return False
        return _kernels(run) not in self._refused_runs

    def run_failed(self, run: Plan, error: Exception) -> None:
        """As `launch_failed`, for a persistent launch. Its steps then have their own."""
        if _status_code(error) not in _CONFIG_ERRORS:
            raise error
        self._refused_runs.add(_kernels(run))

    def serve_as_well(self, plans: Sequence[Plan], others: Sequence[Plan]) -> bool:
        """Whether the driver builds these plans, and they spill no more than the others whose places they take."""

        def spilled(plan: Plan) -> int:
            return self.device.spilled_bytes(self._private_bytes(self._build(plan)))

        pairs = {_kernels(plan): (plan, other) for plan, other in zip(plans, others, strict=True) if plan is not other}
        self.build_all({k.program: k for plan, _ in pairs.values() for k in plan.launches}, False, math.inf)
        with suppress(BuildError):
            return all(spilled(plan) <= spilled(other) for plan, other in pairs.values())
        return False

    def _unspilled(self, call: Call[Any], choice: Choice) -> Choice:
        """A config that was measured stays, whatever it spills."""
        device, problem, spilled = self.device, at_example(call.problem), dict[Config, int]()

        def ask(config: Config) -> None:
            with suppress(BuildError):
                built = self._build(make_plan(config, call, device))
                spilled[config] = device.spilled_bytes(self._private_bytes(built))

        if choice.by_estimate and device.max_private_bytes and problem not in self._failures:
            ask(choice.config)
        if not spilled.get(choice.config):
            return choice
        for config in replacements(choice.config, problem, device):
            if all(spilled.values()) and not why_illegal(config, call.problem, device):
                ask(config)
        if (config := least_spilling(spilled)) == choice.config:
            return choice
        return Choice(config, "default", f"the first default ({choice.config}) spills {spilled[choice.config]} bytes")

    def launch_failed(self, problem: Problem, plan: Plan, error: Exception, choice: Choice | None = None) -> None:
        """The next build passes this plan over. Raises the error unless another config may avoid it."""
        if (code := _status_code(error)) not in _CONFIG_ERRORS:
            raise error
        problem = at_example(problem)
        failures = self._note(problem, choice or self.lookup.choose(problem), plan, error)
        failures.launched = True
        if code in _GROUP_ERRORS:
            failures.group_limits.add(max(2, *(math.prod(launch.local_size or ()) for launch in plan.launches)) // 2)

    def _note(self, problem: Problem, choice: Choice, plan: Plan, error: Exception) -> _Failures:
        if problem not in self._failures and len(self._failures) >= _KEPT_PROBLEMS:
            self._failures.clear()
        failures = self._failures.setdefault(problem, _Failures(choice, error))
        failures.plans.add(_kernels(plan))
        if isinstance(error, GroupSizeError):
            failures.group_limits.add(error.limit)
        return failures

    def _attempts(self, call: Call[Any], choice: Choice) -> Iterator[tuple[Choice, Plan]]:
        if (problem := at_example(call.problem)) not in self._failures:
            yield choice, make_plan(choice.config, call, self.device)
        while (failures := self._failures.get(problem)) and (found := self._next(call, choice, failures)):
            yield found

    def _next(self, call: Call[Any], choice: Choice, failures: _Failures) -> tuple[Choice, Plan] | None:
        """Plans are made as for a device with a smaller limit too, which also narrows their copies and reductions."""
        problem, whole = at_example(call.problem), self.device
        halves = range(1, whole.max_group_size.bit_length() if failures.launched else 0)
        limits = (*sorted(failures.group_limits, reverse=True), whole.max_group_size)
        known = [choice.config, *(complete(alternative, problem) for alternative in self.lookup.alternatives(problem))]
        reason = f"the driver refused the {_SOURCES.get(failures.choice.source)} config ({failures.choice.config})"
        for limit in dict.fromkeys((*limits, *(whole.max_group_size >> halve for halve in halves))):
            device = replace(whole, max_group_size=limit)
            usual: list[Config] = []
            with suppress(InputError):  # a user's kernel with no legal config under this limit
                usual = shortlist(problem, device) or [*narrowed(shortlist(problem, whole), problem, device)]
            for config in dict.fromkeys((*known, *usual)):
                if why_illegal(config, call.problem, device):
                    continue
                if _kernels(plan := make_plan(config, call, device)) not in failures.plans:
                    return choice if config == choice.config else Choice(config, "fallback", reason), plan
        return None

    def _report(self, problem: Problem, failures: _Failures) -> None:
        choice, cause = failures.choice, str(failures.error).strip()
        if choice.config not in self._reported and choice.source != "fallback":
            self._reported.add(choice.config)
            warn(
                f"{self.device.name} cannot run the {_SOURCES[choice.source]} config for {problem} "
                f"({choice.config}), so the next that works takes its place. Tuning finds the fastest. "
                f"Cause: {cause:.600}"
            )


def backend_fallback(backend: Backend, lookup: Lookup, threads: int | None, device: Capabilities) -> Fallback:
    """For plans of any sizes, whose programs are the same at each."""

    def build(plan: Plan) -> Handle:
        return backend.build(mapped(plan, lambda size: 1))

    return Fallback(device, lookup, build, threads, backend.private_bytes)


class RuntimeFallback(Fallback):
    def __init__(self, executor: Executor, lookup: Lookup) -> None:
        super().__init__(executor.device, lookup, self._build_programs, None, partial(private_bytes, executor))
        self._executor = executor

    def build_all(self, launches: Mapping[Program, Launch], progress: bool, seconds: float) -> None:
        executor, ends_at = self._executor, time.monotonic() + seconds
        if not self.device.parallel_builds and not executor.debug:
            fill_cache(launches, executor.queue.device, self.device, progress, seconds)
        threads = 1 if "simulator" in self.device.quirks else None  # its compiler crashes in several
        build_all(executor.program, launches, progress=progress, threads=threads, seconds=ends_at - time.monotonic())

    def executable(self, call: Call[Any]) -> Executable:
        """For the lookup's config, or the next that builds. Pass an error from its launch to `launch_failed`."""

        chosen = self.lookup.choose(call.problem)

        def build(choice: Choice, plan: Plan) -> Executable:
            executable = Executable(self._executor, plan)
            if choice.source == "fallback" or choice.config != chosen.config:
                self.lookup.substitute(call.problem, choice)
            return executable

        return self.first_built(call, chosen, build)

    def _build_programs(self, plan: Plan) -> Plan:
        """A program that has failed is not built again for another problem: on a phone that takes seconds."""
        programs = dict.fromkeys(launch.program for launch in plan.launches)
        for program in programs.keys() & self._unbuildable.keys():
            raise BuildError(self._unbuildable.get(program, ""))
        for program in programs:
            try:
                self._executor.program(program)
            except BuildError as error:
                self._unbuildable[program] = str(error)
                raise
        require_group_sizes(self._executor, plan)
        return plan
