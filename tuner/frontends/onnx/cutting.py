"""Cutting a model down to what some of its tensors need."""

from collections.abc import Sequence
from copy import copy
from difflib import get_close_matches

import onnx

from tuner.errors import InputError, printable
from tuner.frontends.onnx.nodes import in_order, needed_for


def cut(graph: onnx.GraphProto, outputs: Sequence[str]) -> None:
    """In place. The reference runtime then gets the same model, without the nodes that it may not know either."""
    made = (name for node in graph.node for name in node.output if name)
    names = {*made, *(tensor.name for tensor in (*graph.input, *graph.initializer))}
    for name in outputs:
        if name not in names:
            similar = ", ".join(get_close_matches(printable(name), [*map(printable, names)]))
            raise InputError(f"it has no tensor {printable(name)}" + f"; similar names are {similar}" * bool(similar))
    nodes, needed = needed_for(in_order(graph.node), outputs)
    results = {name for node in nodes for name in node.output if name}
    declared = {value.name: value for value in (*graph.input, *graph.value_info, *graph.output)}
    ends = [copy(declared.get(name, onnx.ValueInfoProto(name=name))) for name in dict.fromkeys(outputs)]
    del graph.output[:]
    graph.output.extend(ends)
    for index in reversed(range(len(graph.node))):
        if results.isdisjoint(graph.node[index].output):
            del graph.node[index]
    for tensors in (graph.input, graph.initializer, graph.value_info):
        for index in reversed(range(len(tensors))):
            if tensors[index].name not in needed:
                del tensors[index]
