"""A model's nodes as staging sees them. An `If` gives way to the nodes of both its branches."""

from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field

import onnx

from tuner.errors import printable
from tuner.frontends.onnx.files import inner_nodes
from tuner.frontends.onnx.nodes import in_order, is_random, names_read, node_name, op_name
from tuner.frontends.onnx.reading import READERS
from tuner.frontends.onnx.weights import Weights
from tuner.graph.stages.parts import Arithmetic, FileNode
from tuner.graph.tensor import Tensor

_ARITHMETIC: Mapping[str, Arithmetic] = {
    **dict.fromkeys(("Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"), "same"),
    "Concat": "join",
    "Add": "add",
    "Sub": "sub",
    "Mul": "mul",
}
Guards = tuple[tuple[str, bool], ...]


@dataclass
class Flattening:
    """`hosted` has the names of the nodes that the host computes. `constants` gains the branches' weights."""

    stored: Weights
    constants: dict[str, Tensor]
    hosted: Set[str]
    used: set[str]
    """The names of the tensors. Two branches may give the same one to different tensors."""
    nodes: list[FileNode] = field(default_factory=list)

    def _unique(self, name: str) -> str:
        while name in self.used:
            name += "'"
        self.used.add(name)
        return name

    def add_all(self, nodes: Iterable[onnx.NodeProto], names: Mapping[str, str], guards: Guards = ()) -> None:
        """`names` has those that differ from the file's."""
        for node in nodes:
            op, name = printable(node.op_type), node_name(node)
            reads, makes = (tuple(names.get(x, x) for x in own) for own in (node.input, node.output))
            if not self.hosted.isdisjoint(map(node_name, (node, *inner_nodes(node)))):
                around = tuple(x for x in dict.fromkeys(names_read(node)) if x in self.used)
                self.nodes.append(FileNode(op, name, node, around, (*filter(None, makes),), on_host=True))
            elif op_name(node) == "If":
                ends = zip(makes, *self._branches(node, reads[0], names, guards), strict=True)
                self.nodes += (
                    FileNode(op, name, None, (reads[0], *x), (made,), reads[:1], guards) for made, *x in ends
                )
            else:
                self.nodes.append(_file_node(node, reads, makes, guards))

    def _branches(
        self, node: onnx.NodeProto, condition: str, outer: Mapping[str, str], guards: Guards
    ) -> Iterator[list[str]]:
        """Adds each, and gives the names of its results."""
        graphs = {attribute.name: attribute.g for attribute in node.attribute}
        for graph, truth in ((graphs["then_branch"], True), (graphs["else_branch"], False)):
            own = (*(tensor.name for tensor in graph.initializer), *(x for inner in graph.node for x in inner.output))
            names = {**outer, **{name: self._unique(name) for name in own if name}}
            self.constants |= {names[tensor.name]: self.stored[tensor] for tensor in graph.initializer}
            self.add_all(in_order(graph.node), names, (*guards, (condition, truth)))
            yield [names.get(result.name, result.name) for result in graph.output]


def _file_node(node: onnx.NodeProto, reads: tuple[str, ...], makes: tuple[str, ...], guards: Guards) -> FileNode:
    op, reader = op_name(node), READERS.get(op_name(node))
    if guards:
        kept = {key: getattr(node, key) for key in ("op_type", "domain", "attribute")}
        node = onnx.NodeProto(**kept, name=node_name(node), input=reads, output=makes)
    return FileNode(
        printable(node.op_type),
        node_name(node),
        node,
        tuple(filter(None, reads)),
        tuple(filter(None, makes)),
        tuple(name for place, name in enumerate(reads) if name and reader and place in reader.static),
        guards,
        _ARITHMETIC.get(op, ""),
        only_shapes=op in ("Shape", "Size"),
        counted=bool(reader and reader.counted),
        is_random=is_random(node),
    )
