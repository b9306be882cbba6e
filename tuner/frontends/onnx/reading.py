"""What a reader of one kind of ONNX node is given, and the table of readers."""

from collections import ChainMap
from collections.abc import Callable, Iterable, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from tuner.errors import printable
from tuner.graph.builder import Builder
from tuner.graph.nodes.node import require
from tuner.graph.size_arithmetic import numbers_of
from tuner.graph.tensor import ABSENT, Padded, Tensor
from tuner.ops.views.axes import axis_number

RUNTIME = "com.microsoft."
"""Before the names of ONNX Runtime's own operators."""


@dataclass(frozen=True)
class OnnxNode:
    """A node is refused if its reader leaves an input or an attribute untaken: see `understanding.py`."""

    op: str
    opset: int
    inputs: Sequence[Tensor]
    attributes: MutableMapping[str, Any]
    outputs: int
    """Up to the last one that is used."""
    result_name: str = ""
    """Of its first output, which no other node shares."""
    read_body: Callable[[Any, Sequence[Tensor]], list[Tensor]] = lambda *_: []
    """Adds the nodes of a loop's body, with these inputs, and gives its outputs."""

    def __getitem__(self, index: int) -> Tensor:
        return self.inputs[index] if index < len(self.inputs) else ABSENT

    def get(self, attribute: str, default: Any = None) -> Any:
        return self.attributes.get(attribute, default)

    def choice(self, attribute: str, *known: Any) -> Any:
        """One of the known values, of which the first is the default."""
        value = self.get(attribute, known[0])
        require(value in known, f"{attribute} = {printable(value)} is not supported")
        return value

    def numbers(self, index: int, attribute: str = "", default: Iterable[Any] = ()) -> list[Any]:
        """Of a constant input, or of the attribute that stood for it in older opsets. They may be symbolic sizes."""
        return numbers_of(self[index]) if self[index] else list(self.get(attribute, default))

    def axis(self, default: int) -> int:
        """The attribute `axis`, of the first input."""
        return axis_number(self.get("axis", default), self[0].rank)


Read = Callable[[OnnxNode, Builder], Tensor | Padded | Sequence[Tensor | Padded]]
R = TypeVar("R", bound=Read)


@dataclass(frozen=True)
class Reader:
    read: Read
    static: tuple[int, ...]
    """The inputs whose values must be known when the plan is made."""
    counted: bool = False
    """Its results may be `Padded`."""


READERS: dict[str, Reader] = {}


def reads(*ops: str, static: tuple[int, ...] = (), counted: bool = False) -> Callable[[R], R]:
    def register(read: R) -> R:
        READERS.update(dict.fromkeys(ops, Reader(read, static, counted)))
        return read

    return register


def read_as(op: str, node: OnnxNode, graph: Builder, *inputs: Tensor, **attributes: Any) -> Tensor:
    """The first result of another operator on these inputs, with the node's attributes and these."""
    results = READERS[op].read(OnnxNode(op, node.opset, inputs, ChainMap(attributes, node.attributes), 1), graph)
    first = results if isinstance(results, Tensor) else results[0]
    assert isinstance(first, Tensor)
    return first
