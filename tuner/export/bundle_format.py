"""What a bundle holds, and its bytes. `docs/internals/wire-format.md` describes the format."""

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntFlag
from typing import Any, NamedTuple, get_args

from tuner.device.capabilities import Capabilities
from tuner.graph.status import STATUS
from tuner.ops.core.tensor import TensorInfo
from tuner.plan import wire
from tuner.plan.dims import Dims
from tuner.plan.expressions import OPERATIONS, Instruction, Integer, instructions
from tuner.plan.expressions import Dims as Sizes
from tuner.plan.joining import memory_of, renamed
from tuner.plan.plan import Plan, Program
from tuner.plan.regions import Condition, Relation
from tuner.plan.sizes import frozen
from tuner.plan.steady import SIZES

MAGIC = b"cltmodel"
VERSION = 2


class TraceFlag(IntFlag):
    HIDDEN = 1
    """A later step could hide an infinity in the result."""
    MAKES_INFINITY = 2
    """One that the step makes of finite values is an overflow, and with the next flag so is a NaN."""
    MAKES_NAN = 4
    READS_NON_FINITE = 8
    """Among its weights."""
    TWIN_IS_HALF = 16
    """The twin writes the step's own type, and not float32."""


class Need(NamedTuple):
    """The device lists the extension, or answers the query with at least `bound`. A pitch alignment must divide it."""

    capability: str
    """Its word in `CLTUNE_WITHOUT`, if it has one."""
    extension: str = ""
    query: int = 0
    bound: int = 0


@dataclass(frozen=True)
class Case:
    """A plan with all its scratch declared, and the sizes for which it is right."""

    plan: Plan
    conditions: tuple[Condition, ...] = ()
    example: Sizes = field(default_factory=dict)
    """A small one of those, at which it is tried."""


@dataclass(frozen=True)
class Option:
    """One config of a layer. Its cases serve all the sizes of the variant."""

    cases: tuple[Case, ...]
    needs: tuple[Need, ...] = ()
    is_portable: bool = False
    """Else it is only for devices of the target's kind."""
    rivals: int = 0
    """So many of the next options may take its place if it spills."""


@dataclass(frozen=True)
class Layer:
    name: str
    options: tuple[Option, ...]


@dataclass(frozen=True)
class Run:
    """A persistent launch, which stands for some layers if they all take their first options."""

    first: int
    length: int
    layer: Layer


@dataclass(frozen=True)
class Trace:
    """An input or a layer of a model with float16, for finding an overflow. Those of the inputs come first."""

    name: str
    result: TensorInfo
    sources: tuple[int, ...] = ()
    """The earlier traces that it is computed from."""
    flags: int = 0
    twin: tuple[Case, ...] = ()
    """An element-wise step without its roundings to float16. It declares only the memory that is its own."""


@dataclass(frozen=True)
class Ending:
    """What the host reads after a stage that is not the last.

    Attributes:
        buffer: It holds an int64 for each of the dimensions `found`.
        derived: Further dimensions, which follow from the others.
        floats: In a stage with float16, the results that must be looked at for an overflow.
    """

    buffer: str
    found: Sequence[str]
    derived: Mapping[str, Integer] = field(default_factory=dict)
    floats: Sequence[TensorInfo] = ()


@dataclass(frozen=True)
class Variant:
    """The model, or a stage of it, for the sizes that meet the conditions."""

    layers: tuple[Layer, ...]
    output_shapes: tuple[tuple[Integer, ...], ...]
    conditions: tuple[Condition, ...] = ()
    complaints: tuple[str, ...] = ()
    traces: tuple[Trace, ...] = ()
    stage: int = 0
    ending: Ending | None = None
    runs: tuple[Run, ...] = ()

    @property
    def changes_state(self) -> bool:
        plans = (case.plan for layer in self.layers for case in layer.options[0].cases)
        return any(_shared_state(plan) for plan in plans)


@dataclass(frozen=True)
class Target:
    device: Capabilities
    variants: tuple[Variant, ...]
    identity: bytes = b""
    """Of the driver that made the binaries."""
    binaries: Mapping[Program, bytes] = field(default_factory=dict)


@dataclass(frozen=True)
class Port:
    """An input, or an output, whose shape each variant gives."""

    name: str
    buffer: str
    dtype: str
    capacity: int
    shape: tuple[Integer, ...] = ()
    fixed: bytes = b""


class Language(NamedTuple):
    """What a `StepModel` has beside its ports, which are in its own order."""

    is_float16: bool
    end_tokens: list[int]


@dataclass(frozen=True)
class Bundle:
    targets: tuple[Target, ...]
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    dims: Dims = field(default_factory=dict)
    weights: Mapping[str, Callable[[], bytes]] = field(default_factory=dict)
    """In the order of their use. Each is read when it is needed, so that few are in memory at a time."""
    status_bytes: int = 0
    language: Language | None = None
    found_dims: int = 0
    """So many of the last `dims` depend on data."""
    carried: Mapping[str, int] = field(default_factory=dict)
    """The bytes of the buffers that pass between stages."""


def _shared_state(plan: Plan) -> set[str]:
    """State that no launch sets up is the model's: it starts as zeros, and all the plans that name it share it."""
    return {scratch.name for scratch in plan.scratch if scratch.kind == "state"} - plan.setup.keys()


class _Writer(wire.Writer):
    """Its numbers have seven bits in a byte, and its sizes are indexes of expressions."""

    def __init__(self, bundle: Bundle) -> None:
        super().__init__()
        self._dims = bundle.dims
        self._found = [*bundle.dims][len(bundle.dims) - bundle.found_dims :]
        self._declared = {STATUS, *bundle.weights, *bundle.carried}
        self._declared.update(port.buffer for port in (*bundle.inputs, *bundle.outputs))
        self.sizes: dict[Integer, int] = {}
        self.plans: dict[tuple[int, Plan], int] = {}
        self.needs: dict[Need, int] = {}

    def number(self, value: int) -> bytes:
        return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + self.number(value >> 7)

    def size(self, value: Integer) -> bytes:
        return self.number(self.sizes.setdefault(frozen(value), len(self.sizes)))

    def fields(self, *values: Any) -> bytes:
        """Numbers, strings and lists. Bytes are encoded already."""
        parts = []
        for value in values:
            if isinstance(value, list):
                parts.append(self.listed([self.fields(item) for item in value]))
            elif isinstance(value, tuple):
                parts.append(self.fields(*value))
            else:
                parts.append(value if isinstance(value, bytes) else self.field(type(value), value))
        return b"".join(parts)

    def shape(self, sizes: Sequence[Integer]) -> bytes:
        return self.listed([self.size(size) for size in sizes])

    def conditions(self, conditions: Sequence[Condition]) -> bytes:
        return self.fields([(self.size(c.expression), get_args(Relation).index(c.relation)) for c in conditions])

    def plan_number(self, layer: int, plan: Plan) -> int:
        return self.plans.setdefault((layer, plan), len(self.plans))

    def plan(self, number: int, plan: Plan) -> bytes:
        """Its images and the state that it sets up are its own, as their sizes are. A variant's layers share one."""
        state = (name for name in plan.setup if not name.startswith(SIZES))
        own = (*state, *(image.name for image in plan.images if not image.constant))
        return self.sized(self.record(renamed(plan, {name: f"plan{number}-{name}" for name in own})))

    def _lacking(self, plan: Plan) -> set[str]:
        declared = {*(scratch.name for scratch in plan.scratch), *(image.name for image in plan.images)}
        return memory_of((*plan.preparation, *plan.steps), plan.images) - declared - self._declared

    def example(self, sizes: Sizes) -> bytes:
        return self.fields(*(sizes.get(name, values.low) for name, values in self._dims.items()))

    def option(self, layer: int, option: Option) -> bytes:
        # The C runtime would find the bundle damaged, but perhaps only on the device that falls back to this.
        assert not any(self._lacking(case.plan) for case in option.cases), "a plan names undeclared memory"
        needs = [self.needs.setdefault(need, len(self.needs)) for need in option.needs]
        cases = [
            (self.conditions(case.conditions), self.example(case.example), self.plan_number(layer, case.plan))
            for case in option.cases
        ]
        return self.fields(option.is_portable, option.rivals, needs, cases)

    def trace(self, trace: Trace) -> bytes:
        view = trace.result
        axes = [(self.size(size), self.size(stride)) for size, stride in zip(view.shape, view.strides, strict=True)]
        twin = [(self.conditions(case.conditions), self.plan_number(-1, case.plan)) for case in trace.twin]
        place = (view.buffer, view.dtype, self.size(view.offset), axes)
        return self.fields(trace.name, place, [*trace.sources], int(trace.flags), twin)

    def ending(self, ending: Ending) -> bytes:
        floats = self.fields([(view.buffer, view.dtype, self.size(view.nbytes)) for view in ending.floats])
        derived = [(self._found.index(name), self.size(size)) for name, size in ending.derived.items()]
        return self.fields(ending.buffer, self.sized(floats), [*map(self._found.index, ending.found)], derived)

    def variant(self, variant: Variant) -> bytes:
        layers = [
            (layer.name, [self.option(number, option) for option in layer.options])
            for number, layer in enumerate((*variant.layers, *(run.layer for run in variant.runs)))
        ]
        runs = [(run.first, run.length) for run in variant.runs]
        shapes = b"".join(map(self.shape, variant.output_shapes))
        traces = self.fields([*map(self.trace, variant.traces)]) if variant.traces else b""
        checks = (self.sized(traces), variant.changes_state, [*variant.complaints])
        stage = (variant.stage, self.sized(self.ending(variant.ending) if variant.ending else b""))
        return self.fields(stage, self.conditions(variant.conditions), self.sized(shapes), checks, layers, runs)

    def target(self, target: Target) -> bytes:
        device = target.device
        mark = device.model_name.removeprefix(device.opencl_name).strip()
        binaries = (
            self.field(Program, program) + self.fields(len(binary), zlib.crc32(binary))
            for program, binary in target.binaries.items()
        )
        sections = (target.identity, b"".join(binaries), self.fields([*map(self.variant, target.variants)]))
        return self.fields(device.model_name, device.vendor, mark, device.kind == "gpu", *map(self.sized, sections))

    def port(self, port: Port) -> bytes:
        sections = map(self.sized, (self.shape(port.shape), port.fixed))
        return self.fields(port.name, port.buffer, port.capacity, port.dtype, *sections)

    def instruction(self, instruction: Instruction) -> bytes:
        operation, operands = instruction
        if operation == "constant":
            value = (operands[0] + 2**63) % 2**64 - 2**63
            operands = (2 * value if value >= 0 else -2 * value - 1,)
        elif operation == "dimension":
            operands = ([*self._dims].index(operands[0]),)
        return self.fields(OPERATIONS.index(operation), *operands)


def bundle_pieces(bundle: Bundle) -> Iterator[bytes]:
    writer = _Writer(bundle)
    weights = [(name, len(data := read()), zlib.crc32(data)) for name, read in bundle.weights.items()]
    # Each part adds to the tables that come before it in the file.
    targets = writer.fields([*map(writer.target, bundle.targets)])
    ports = writer.fields([*map(writer.port, bundle.inputs)], [*map(writer.port, bundle.outputs)])
    language = (bool(bundle.language), *(bundle.language or ()))
    rest = writer.fields(STATUS, bundle.status_bytes, [*bundle.carried.items()], weights, language, [*writer.needs])
    plans = writer.listed([writer.plan(number, plan) for number, (_, plan) in enumerate(writer.plans)])
    code, results = instructions(writer.sizes)
    dims = [(name, str(values), [*values.spans]) for name, values in bundle.dims.items()]
    sizes = writer.fields(dims, bundle.found_dims, [*map(writer.instruction, code)], results)
    yield wire.framed(MAGIC, VERSION, writer.tables() + sizes + plans + ports + rest + targets)
    yield from (binary for target in bundle.targets for binary in target.binaries.values())
    yield from (read() for read in bundle.weights.values())
