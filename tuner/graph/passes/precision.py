"""Running a model in another float type. Kernels still sum and normalise in float32."""

from dataclasses import replace

from tuner.graph.builder import Builder
from tuner.graph.graph import Graph
from tuner.graph.nodes.axes import Concat, Pad, Reduce
from tuner.graph.nodes.elementwise import Map, substituted
from tuner.graph.nodes.indexing import Gather
from tuner.graph.nodes.node import Node, Operation, View
from tuner.graph.passes.float32_rules import kept_in_float32, values_of, wide_places
from tuner.graph.tensor import Tensor
from tuner.ops.core.dtypes import FLOATS
from tuner.ops.map.expression import CAST, Apply, Expression


def _map(node: Map, inputs: list[Tensor], dtype: str, new: Builder) -> Tensor:
    def expression(*leaves: Expression) -> Expression:
        root = node.expression  # a last cast among floats gives way to that to `dtype`
        if isinstance(root, Apply) and root.function == CAST and {root.dtype, root.operands[0].dtype} <= {*FLOATS}:
            root = root.operands[0]
        return substituted(root, list(leaves))

    return new.expand(new.map(expression, *inputs, dtype=dtype), node.shape)


def _others(node: Node, inputs: list[Tensor], dtype: str, new: Builder, *, stays: bool) -> Tensor:
    """A view and a reduction take any type, and what only moves elements gains nothing from a wider one."""
    places = values_of(node)
    if isinstance(node, Reduce) and stays and node.result()[1] in FLOATS and inputs[0].dtype != "float32":
        node = replace(node, dtype="float32")
    elif not isinstance(node, View | Reduce):
        only_moves = isinstance(node, Concat | Gather) or (isinstance(node, Pad) and not node.fill)
        stays = stays and not (only_moves and all(inputs[place].dtype == dtype for place in places))
        for place in places:
            inputs[place] = new.cast(inputs[place], "float32" if stays else dtype)
    for place in wide_places(node):
        inputs[place] = new.cast(inputs[place], "float32")
    if isinstance(node, Operation) and "mask" in node.operands:
        place = node.roles.index("mask")
        if inputs[place].dtype in FLOATS and inputs[place].dtype != inputs[0].dtype:
            inputs[place] = new.cast(inputs[place], "float32")
    return new.add(replace(node, inputs=tuple(inputs)))


def with_floats_as(graph: Graph, dtype: str) -> Graph:
    """The graph's inputs and outputs keep their types, and what needs float32 has it."""
    new, tensors = Builder(), dict[Tensor, Tensor]()
    staying = set() if dtype == "float32" else kept_in_float32(graph)
    for result, node in graph.nodes.items():
        new.name, inputs = node.name, [tensors.get(tensor, tensor) for tensor in node.inputs]
        if isinstance(node, Map):
            own = "float32" if result in staying else dtype
            tensors[result] = _map(node, inputs, own if node.dtype in FLOATS else node.dtype, new)
        else:
            tensors[result] = _others(node, inputs, dtype, new, stays=result in staying)
    outputs = {}
    for new.name, output in graph.outputs.items():
        outputs[new.name] = new.cast(tensors.get(output, output), output.dtype)
    kept = tuple(tensors.get(tensor, tensor) for tensor in graph.kept)
    return replace(graph, nodes=new.nodes, outputs=outputs, kept=kept, overflowing=frozenset()).pruned()
