"""A workload: problems, how often each occurs, and what was left out on the way."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from pathlib import Path

from tuner.errors import InputError, TooLargeError, printable
from tuner.graph.fused_steps import fusable_steps
from tuner.graph.layout import Schedule, Step
from tuner.graph.tensor import Array
from tuner.ops.core.context import CallKey, context_of
from tuner.ops.core.problem import Problem
from tuner.ops.core.tensor import TensorInfo
from tuner.ops.fused.chain import Chain
from tuner.table.models import ModelRecord, ModelRecords
from tuner.workloads.model_range import ModelRange

MAX_PROBLEMS = 20_000
MAX_COUNT = 10**15
SKIP_ADVICE = "Remove it, or tune the others with `cltune run --skip-too-large`"
_CACHED_BYTES = 16 << 20
"""A model with more weights than this finds none of them in a cache. Drivers do not report the size of their last."""
_FEW_WEIGHTS = 1 / 8
"""Of a call's bytes. Where weights are less, it is timed with them warm, which is quicker and steadier."""


@dataclass(frozen=True)
class RunnableModel:
    name: str
    schedule: Schedule
    inputs: Callable[[], Mapping[str, Array]]
    """Makes values to time it on."""
    range: ModelRange | None = None
    """Where this is the largest size of a range."""
    runs: int = 1

    @property
    def weight_bytes(self) -> int:
        return sum(TensorInfo(tensor.shape, tensor.dtype).nbytes for tensor in self.schedule.weights.values())

    @property
    def steps(self) -> list[Step]:
        """Its own, and the fused ones that race them."""
        return [*self.schedule.steps, *(fused.step for fused in fusable_steps(self.schedule))]

    @property
    def calls(self) -> list[CallKey]:
        """Of each of `steps`."""
        keys, uncached = [], self.weight_bytes > _CACHED_BYTES
        for call in (step.call for step in self.steps):
            weights = sum(view.nbytes for view in call.tensors.values() if view.constant)
            cold = call.problem.is_cold or (uncached and weights > _FEW_WEIGHTS * call.problem.nbytes)
            keys.append(CallKey(call.problem, context_of(call, cold=cold)))
        return keys


@dataclass
class Workload:
    counts: Counter[Problem] = field(default_factory=Counter)
    """In the order in which the problems first occur."""
    names: dict[Problem, str] = field(default_factory=dict)
    """The first name that a row or a node gave the problem, where one did."""
    left_out: dict[tuple[str, str], list[str]] = field(default_factory=dict)
    """The names of a model's nodes that became no problem, by their type and the reason."""
    notices: list[str] = field(default_factory=list)
    dims: set[str] = field(default_factory=set)
    """The symbolic sizes that its sources have."""
    varying: Set[str] = frozenset()
    """Those that were given several values."""
    places: dict[Problem, str] = field(default_factory=dict)
    """Where in a file each problem first stands."""
    skip_too_large: bool = False
    """A problem past the limit on a tensor's size is passed over with a notice."""
    signature: str | None = None
    """The entry point of its TFLite models."""
    outputs: Sequence[str] = ()
    """The tensors that its ONNX models are cut down to."""
    host_nodes: bool = False
    inputs: set[str] = field(default_factory=set)
    """The names of its models' inputs."""
    models: dict[Path, Schedule] = field(default_factory=dict)
    """The steps of those of its models that can run."""
    model_inputs: dict[Path, Callable[[], Mapping[str, Array]]] = field(default_factory=dict)
    model_runs: dict[Path, int] = field(default_factory=dict)
    """Of those that run more than once, as a language model's steps do."""
    ranges: dict[Path, ModelRange] = field(default_factory=dict)
    known_records: ModelRecords = field(default_factory=dict)
    """What a table remembers of any model."""
    records: dict[str, ModelRecord] = field(default_factory=dict)
    """What a table should remember of its models, by their digests."""

    @property
    def runnable(self) -> list[RunnableModel]:
        return [
            RunnableModel(path.name, own, self.model_inputs[path], self.ranges.get(path), self.model_runs.get(path, 1))
            for path, own in self.models.items()
            if own.steps
        ]

    @property
    def tasks(self) -> Counter[CallKey]:
        """What to tune: the calls of its models, and as plain problems whatever else it has."""
        calls = Counter[CallKey]()
        for model in self.runnable:
            calls.update({key: count * model.runs for key, count in Counter(model.calls).items()})
        calls.update(key for ranged in self.ranges.values() for _, key in ranged.smaller_calls())
        plain = self.counts.copy()
        for key, count in calls.items():
            plain[key.problem] -= count
        return calls + Counter({CallKey(problem): count for problem, count in (+plain).items()})

    def add(self, problem: Problem, count: int = 1, name: str = "", place: str = "") -> None:
        if count > MAX_COUNT:
            raise InputError(f"count must be at most {MAX_COUNT:,}")
        self.counts[problem] += count
        if place:
            self.places.setdefault(problem, place)
        if name:
            self.names.setdefault(problem, printable(name))
        if len(self.counts) > MAX_PROBLEMS:
            raise InputError(f"the workload has more than the limit of {MAX_PROBLEMS:,} distinct problems")

    def add_range(self, model: Path, ranged: ModelRange) -> None:
        """For a model that has been added at its largest size."""
        self.ranges[model] = ranged
        for name, key in ranged.smaller_calls():
            if not isinstance(key.problem, Chain):
                self.add(key.problem, 1, name)

    def try_add(self, make: Callable[[], Problem | Iterable[Problem]], count: int, name: str, place: str) -> str | None:
        """Adds what a part of a model stands for, or returns why that is no problem."""
        try:
            made = make()
            problems = [made] if isinstance(made, Problem) else list(made)
        except TooLargeError as error:
            if not self.skip_too_large:
                raise InputError(f"{place}: {error}. Tune the others with `cltune run --skip-too-large`") from None
            self.notices.append(f"{place}: passed over, as {error}")
            return None
        except InputError as reason:
            return str(reason)
        for problem in problems:
            self.add(problem, count, name, place)
        return None

    def demand(self, precision: str) -> None:
        """Sets the precision of every problem whose operator has that choice. A strict problem stays strict."""
        counts, names, places = self.counts, self.names, self.places
        self.counts, self.names, self.places = Counter(), {}, {}
        for problem, count in counts.items():
            changed = problem if problem.is_strict else problem.with_precision(precision)
            self.add(changed, count, names.get(problem, ""), places.get(problem, ""))
        self.ranges = {path: replace(ranged, precision=precision) for path, ranged in self.ranges.items()}
        self.models = {path: schedule.with_precision(precision) for path, schedule in self.models.items()}

    def leave_out(self, kind: str, reason: str, name: str) -> None:
        self.left_out.setdefault((printable(kind), reason), []).append(printable(name))


class EmptyWorkloadError(InputError):
    """The sources hold no problem. `workload` says what was left out."""

    def __init__(self, message: str, workload: Workload | None = None) -> None:
        super().__init__(message)
        self.workload = workload or Workload()


def is_named(model: str, file_name: str) -> bool:
    """Whether that name among a workload's `models` is the file's, at any sizes."""
    return model == file_name or model.startswith(f"{file_name} with ")
