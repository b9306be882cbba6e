"""What a front end makes of a file, and what is the same for every format: inputs, symbolic sizes and refusals."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tuner.errors import InputError, printable
from tuner.graph.builder import Builder
from tuner.graph.graph import Graph
from tuner.graph.tensor import Array, Shape, Tensor, constant, numpy_type
from tuner.ops.core.tensor import TensorInfo
from tuner.plan.handover import Handover

NO_OPERATOR = "cltune has no such operator"
SHAPES_LOST = "shapes are unknown from "
_MAX_SIZE_INPUT = 64
_NAMED = 3

Axes = tuple[int | str, ...]
Inputs = Mapping[str, TensorInfo | Tensor]
"""By name: an input's view, or a constant for one of the model's `size_inputs`."""


class LeftOut(NamedTuple):
    op: str
    reason: str
    name: str


class RefusedNodesError(InputError):
    nodes: Sequence[LeftOut] = ()


@dataclass(frozen=True)
class ModelInput:
    dtype: str
    dims: Axes | None
    """A symbolic size is its name. One without a name is called after its input and axis: `image:0`."""

    @property
    def symbols(self) -> list[str]:
        return [dim for dim in self.dims or () if isinstance(dim, str)]

    @property
    def may_hold_sizes(self) -> bool:
        if self.dims is None or len(self.dims) > 1:
            return False
        return "int" in self.dtype if self.symbols else math.prod(map(int, self.dims)) <= _MAX_SIZE_INPUT


class Added(NamedTuple):
    tensors: Mapping[str, Tensor]
    """By the model's names: its outputs, and any others that a table's record may name."""
    left_out: Sequence[LeftOut] = ()
    kept: Sequence[Tensor] = ()
    """Where nodes are left out: what those read, and what nothing reads."""
    handover: Handover | None = None


class Model(ABC):
    """A front end sets the attributes, and has the abstract methods.

    Attributes:
        operators: The type of each node in the file.
        size_inputs: Small inputs on whose values a shape or a branch depends. A plan serves one set of their values.
        state: Inputs whose memory lasts from run to run, and into which a `Store` writes.
        variables: Inputs that the file keeps between runs, each with the output that has its next value.
        unsupported: The nodes that cannot run with any sizes.
        cut_inputs: The inputs of its file that it lacks, because it is cut down to outputs that do not need them.
        default_sizes: For the symbolic sizes that the command line need not give.
        other_signatures: The names of the file's further entry points.
        reference_runtime: The name of the one that results are compared with.
        reference_quantizes: It rounds activations to 8 bits where the graph keeps floats.
    """

    inputs: Mapping[str, ModelInput]
    outputs: Sequence[str]
    path: Path | None = None
    operators: Sequence[str] = ()
    size_inputs: Set[str] = frozenset()
    state: Set[str] = frozenset()
    variables: Mapping[str, str] = {}
    unsupported: Sequence[LeftOut] = ()
    cut_inputs: Set[str] = frozenset()
    default_sizes: Mapping[str, int] = {}
    other_signatures: Sequence[str] = ()
    reference_runtime = "ONNX Runtime"
    reference_quantizes = False

    @property
    @abstractmethod
    def digest(self) -> str:
        """Of its nodes and weights. A table knows the model by it."""

    @abstractmethod
    def add_nodes(
        self, graph: Builder, inputs: Mapping[str, Tensor], *, whole: bool, samples: Mapping[str, Array]
    ) -> Added:
        """Unless it must run `whole`, inputs may be absent, and a left-out node's results become inputs of the graph.

        `samples` are empty, or are inputs on which the reference runtime can tell the shapes of those results.
        """

    @abstractmethod
    def reference_tensors(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        """The nodes' results by name, from the format's reference runtime. Raises an `InputError` if that fails."""

    @property
    def label(self) -> str:
        return str(self.path or "the model")

    @property
    def symbols(self) -> list[str]:
        return list(dict.fromkeys(symbol for described in self.inputs.values() for symbol in described.symbols))

    @property
    def has_stages(self) -> bool:
        """Then `graph` cannot give it whole."""
        return False

    def sizes_among(self, names: Iterable[str]) -> list[str]:
        """Its `symbols`, and those of the names that a size may have which depends on data."""
        return self.symbols

    def advice(self, nodes: Sequence[LeftOut]) -> str:
        """The end of a refusal."""
        return ""

    def bind_sizes(self, shapes: Mapping[str, Shape]) -> dict[str, int]:
        """The symbolic sizes that inputs of these shapes have. Exporters give one name to sizes that may differ."""
        sizes: dict[str, int] = {}
        for name, shape in shapes.items():
            dims = self.inputs[name].dims
            pairs = list(zip(dims or (), shape, strict=False))
            if dims is not None and (len(dims) != len(shape) or any(isinstance(a, int) and a != b for a, b in pairs)):
                raise InputError(f"the input {printable(name)} must have the shape {list(dims)}, not {list(shape)}")
            sizes |= {dim: size for dim, size in pairs if isinstance(dim, str)}
        return sizes

    def named_axes(self, shapes: Mapping[str, Shape]) -> tuple[dict[str, Axes], dict[str, int]]:
        """The axes of inputs of these shapes, and the size of each name.

        An axis that differs from an earlier one of its name is called after its input, as one without a name is.
        """
        self.bind_sizes(shapes)
        axes, sizes = dict[str, Axes](), dict[str, int]()
        for name, shape in shapes.items():
            dims = list(self.inputs[name].dims or [""] * len(shape))
            for axis, (dim, size) in enumerate(zip(dims, shape, strict=True)):
                if isinstance(dim, str) and (not dim or sizes.setdefault(dim, size) != size):
                    dims[axis] = own = f"{printable(name)}:{axis}"
                    sizes[own] = size
            axes[name] = tuple(dims)
        return axes, sizes

    def shapes(self, sizes: Mapping[str, int]) -> dict[str, Shape]:
        """Of the inputs all of whose symbolic sizes are among these."""
        return {
            name: tuple(sizes[dim] if isinstance(dim, str) else dim for dim in described.dims)
            for name, described in self.inputs.items()
            if described.dims is not None and sizes.keys() >= set(described.symbols)
        }

    def checked_input(self, name: str, given: object) -> Array:
        """A host array in the input's type. Floats may be rounded to it, but no integer may change."""
        if name not in self.inputs:
            known = ", ".join(map(printable, self.inputs))
            raise InputError(f"the model has no input {printable(name)}; it has {known}")
        array, dtype = np.asarray(given), numpy_type(self.inputs[name].dtype)
        if array.dtype == dtype:
            return array
        if array.dtype.kind in "biuf":
            with np.errstate(all="ignore"):
                converted = array.astype(dtype)
            if dtype.kind not in "biu" or (array.dtype.kind != "f" and np.array_equal(converted, array)):
                return converted
        raise InputError(f"the input {printable(name)} must be {dtype.name}, not {array.dtype.name}")

    def described(self, name: str, array: Array) -> TensorInfo | Tensor:
        return constant(array.copy()) if name in self.size_inputs else TensorInfo(array.shape, array.dtype)

    def refusal(self, nodes: Iterable[LeftOut]) -> InputError:
        """Names every operator that is in the way."""
        groups: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for node in (nodes := [node for node in nodes if not node.reason.startswith(SHAPES_LOST)]):
            groups[node.reason][node.op].append(node.name)

        def named(op: str, names: list[str]) -> str:
            return f"{op} ({', '.join(names[:_NAMED])}{f' and {len(names) - _NAMED} more' * (len(names) > _NAMED)})"

        causes = (f"{reason}: {', '.join(map(named, ops, ops.values()))}" for reason, ops in groups.items())
        cause = "; ".join(causes) or "a node reads what no node makes"
        error = RefusedNodesError(f"{self.label} cannot run, because {cause}{self.advice(nodes)}")
        error.nodes = nodes
        return error

    def is_persistent(self, inputs: Inputs) -> bool:
        """Whether its steps are known to be short and many for these, and so best run as one launch."""
        return False

    def require_supported(self) -> None:
        if self.unsupported:
            raise self.refusal(self.unsupported)

    def graph(
        self,
        inputs: Inputs,
        overflowing: Set[str] = frozenset(),
        *,
        whole: bool = True,
        samples: Mapping[str, Array] | None = None,
    ) -> tuple[Graph, Sequence[LeftOut]]:
        """Before any pass, with the nodes that it lacks. `overflowing` names tensors that are too large for float16."""
        self.bind_sizes({name: given.shape for name, given in inputs.items()})
        builder, tensors = Builder(), {}
        for name, given in inputs.items():
            builder.name = printable(name)
            tensor = replace(given, varies=True) if isinstance(given, Tensor) else builder.input(name, given)
            tensors[name] = builder.cast(tensor, self.inputs[name].dtype)
        named, left_out, kept, _ = self.add_nodes(builder, tensors, whole=whole, samples=samples or {})
        outputs = {name: named[name] for name in self.outputs if name in named}
        if whole and (left_out or outputs.keys() != set(self.outputs)):
            raise self.refusal(left_out)
        marked = frozenset(named[name] for name in overflowing if name in named)
        graph = Graph(builder.inputs, builder.nodes, outputs, overflowing=marked)
        if left_out:  # no output is ever delivered
            graph = replace(graph, outputs={}, kept=(*kept, *outputs.values()))
        return graph.pruned(), left_out
