"""From a graph to calls on views of buffers. Each result gets the layout with which its readers need fewest copies."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from typing import Any

from tuner.errors import InputError
from tuner.graph.graph import Graph
from tuner.graph.nodes.axes import Concat
from tuner.graph.nodes.node import Node, Operation, Order, View, channels_last, inverse, row_major
from tuner.graph.nodes.state import Store
from tuner.graph.nodes.views import Slice, Span, Transpose
from tuner.graph.status import STATUS, Check, StatusLayout, uses_float16
from tuner.graph.tensor import Tensor
from tuner.ops.core.problem import Call
from tuner.ops.core.tensor import TensorInfo
from tuner.ops.core.traversal import memory_order
from tuner.ops.map.problem import copy_call
from tuner.ops.views.axes import permuted
from tuner.plan.handover import Handover
from tuner.plan.sizes import example, same

_MAX_VIEWS = 16
"""How many views in a row are followed to see what a layout costs."""
_MAX_NESTING = 100
"""Of concatenations that share one buffer."""


@dataclass(frozen=True)
class Step:
    name: str
    call: Call[Any]
    """Its views name buffers of the schedule."""
    check: Check

    @property
    def fused(self) -> list[str]:
        """What its epilogue does, in order."""
        return self.call.epilogue.words


@dataclass
class Schedule:
    """What a model runs, on any device."""

    inputs: dict[str, TensorInfo] = field(default_factory=dict)
    outputs: dict[str, TensorInfo] = field(default_factory=dict)
    """Each is the whole of a buffer of its own, in row-major order."""
    steps: list[Step] = field(default_factory=list)
    weights: dict[str, Tensor] = field(default_factory=dict)
    temporaries: dict[str, int] = field(default_factory=dict)
    """The bytes of each other buffer."""
    refused: list[tuple[Node, str]] = field(default_factory=list)
    """The nodes that no operator takes, with the reason."""
    float16_graph: Graph | None = None
    """What it was made from, if float16 is in that. Its results are then looked at for overflows."""
    handover: Handover | None = None
    may_fuse: bool = False
    """Fused operators may yet take the place of some steps: see `fused_steps.py`."""
    may_join: bool = False
    """Short steps may be phases of a persistent launch where no table says so: see `persistent.py`."""
    is_persistent: bool = False
    """All its steps are to be one persistent launch, unless a table says otherwise: see `persistent.py`."""

    def with_precision(self, precision: str | None) -> "Schedule":
        """For every problem whose operator has the choice."""
        calls = (
            replace(step.call, problem=step.call.problem.with_precision(precision or "default")) for step in self.steps
        )
        return replace(self, steps=[replace(step, call=call) for step, call in zip(self.steps, calls, strict=True)])


def _laid_out(tensor: Tensor | TensorInfo, order: Order, buffer: str = "") -> TensorInfo:
    stored = TensorInfo(tuple(tensor.shape[axis] for axis in order), tensor.dtype, buffer=buffer)
    return permuted(stored, inverse(order))


def _slices(concat: Concat, whole: TensorInfo) -> list[TensorInfo]:
    ends = accumulate((part.shape[concat.axis] for part in concat.inputs), initial=0)
    joined = Tensor("", whole.shape, whole.dtype)
    return [Slice((joined,), concat.axis, Span(first, end - first)).view(whole) for first, end in pairwise(ends)]


class _Scheduler:
    def __init__(self, graph: Graph, given: Mapping[str, TensorInfo]) -> None:
        self.graph, self.schedule = graph, Schedule(float16_graph=graph if uses_float16(graph) else None)
        self.status = StatusLayout(graph)
        self.views: dict[Tensor, TensorInfo] = {}
        self.copies: dict[tuple[str, Order], TensorInfo] = {}
        self.outputs = set(graph.outputs.values())
        for index, (name, tensor) in enumerate(graph.inputs.items()):
            view = replace(given.get(name) or TensorInfo(tensor.shape, tensor.dtype), buffer=f"input{index}")
            self.schedule.inputs[name] = self.views[tensor] = view

    def view(self, tensor: Tensor) -> TensorInfo:
        if tensor.is_constant:
            self.schedule.weights[name := f"weights-{tensor.key}"] = tensor
            return TensorInfo(tensor.shape, tensor.dtype, buffer=name)
        return self.views[tensor]

    def allocate(self, like: Tensor | TensorInfo, order: Order) -> TensorInfo:
        view = _laid_out(like, order, f"tensor{len(self.schedule.temporaries)}")
        self.schedule.temporaries[view.buffer] = view.nbytes
        return view

    def copy_into(self, target: TensorInfo, source: TensorInfo, name: str) -> TensorInfo:
        if source.size:
            self.schedule.steps.append(Step(f"{name} (copy)", copy_call(source, target), Check(target)))
        return target

    def copy(self, source: TensorInfo, order: Order, name: str) -> TensorInfo:
        if (key := (repr(source), order)) not in self.copies:  # a symbolic size has no hash
            self.copies[key] = self.copy_into(self.allocate(source, order), source, name)
        return self.copies[key]

    def cost(self, tensor: Tensor, view: TensorInfo, depth: int = 0) -> int:
        """The copies that the tensor's readers would need of it."""
        count = int(tensor in self.outputs and not view.is_dense)
        for result in self.graph.readers.get(tensor, ()):
            node = self.graph.nodes[result]
            if isinstance(node, View) and depth < _MAX_VIEWS:
                seen = node.view(view)
                count += self.cost(result, seen or _laid_out(result, row_major(result.rank)), depth + 1) + (not seen)
            elif isinstance(node, Operation):
                count += sum(
                    not node.accepts(role, view) for role, operand in node.operands.items() if operand == tensor
                )
        return count

    def place(self, result: Tensor, node: Node, natural: Order, depth: int = 0) -> TensorInfo:
        """Where the node writes: into a concatenation or state that takes the result, or into a new buffer."""

        def fits(view: TensorInfo) -> bool:
            if isinstance(node, View):  # a reshape that takes a copy, which is made in its input's shape
                return bool(view.reshaped(node.inputs[0].shape))
            return not isinstance(node, Operation) or node.accepts("out", view)

        orders = [natural, row_major(result.rank), *([channels_last(result.rank)] if result.rank > 2 else [])]
        for user in self.graph.readers.get(result, ()):
            reader = self.graph.nodes[user]
            if isinstance(reader, Transpose):
                orders.append(reader.order)
            elif isinstance(reader, Store) and fits(rows := reader.target(self.views[reader.inputs[0]])):
                return rows
            elif isinstance(reader, Concat) and depth < _MAX_NESTING:
                whole = self.views[user] = self.views.get(user) or self.place(user, reader, natural, depth + 1)
                if fits(part := _slices(reader, whole)[reader.inputs.index(result)]):
                    return part
        legal = [order for order in dict.fromkeys(orders) if fits(_laid_out(result, order))]
        best = min(legal, key=lambda order: self.cost(result, _laid_out(result, order)))
        return self.allocate(result, best)

    def add(self, result: Tensor, node: Node) -> None:
        if isinstance(node, View):
            x = self.view(node.inputs[0])
            if not (seen := node.view(x)):
                seen = self.place(result, node, row_major(result.rank))
                target = seen.reshaped(x.shape)
                assert target
                self.copy_into(target, x, node.name)
            self.views[result] = seen
        elif isinstance(node, Concat):
            parts = [self.view(tensor) for tensor in node.inputs]
            natural = tuple(memory_order(max(parts, key=lambda part: example(part.size))))
            whole = self.views[result] = self.views.get(result) or self.place(result, node, natural)
            for part, target in zip(parts, _slices(node, whole), strict=True):
                if part.buffer != target.buffer or part != target:
                    self.copy_into(target, part, node.name)
        elif isinstance(node, Store):
            state, rows = map(self.view, node.inputs)
            self.views[result], target = state, node.target(state)
            if rows.buffer != target.buffer or rows != target:
                self.copy_into(target, rows, node.name)
        elif isinstance(node, Operation):
            views = {role: self.view(operand) for role, operand in node.operands.items()}
            for role, view in views.items():
                if not node.accepts(role, view):
                    views[role] = self.copy(view, node.order(role, view), node.name)
            views["out"] = self.views[result] = self.place(result, node, node.result_order(views))
            call = self.status.call(result, node, views)
            check = self.status.check(result, node, call, views)
            self.schedule.steps.append(Step(node.name, call, check))

    def deliver(self, name: str, tensor: Tensor) -> None:
        view, schedule = self.view(tensor), self.schedule
        taken = any(output.buffer == view.buffer for output in schedule.outputs.values())
        if taken or not view.is_dense or not same(schedule.temporaries.get(view.buffer, -1), view.nbytes):
            view = self.copy_into(self.allocate(tensor, row_major(tensor.rank)), view, name)
        schedule.outputs[name] = TensorInfo(view.shape, view.dtype, buffer=view.buffer)


def schedule(graph: Graph, given: Mapping[str, TensorInfo] | None = None) -> Schedule:
    """`given` has the inputs that are views, and not dense."""
    scheduler = _Scheduler(graph, given or {})
    made = scheduler.schedule
    made.handover = graph.handover
    for result, node in graph.nodes.items():
        try:
            scheduler.add(result, node)
        except InputError as reason:
            made.refused.append((node, str(reason)))
            scheduler.views.setdefault(result, _laid_out(result, row_major(result.rank), "missing"))
    for name, tensor in graph.outputs.items():
        scheduler.deliver(name, tensor)
    for output in made.outputs.values():
        del made.temporaries[output.buffer]
    if scheduler.status.nbytes:
        made.temporaries[STATUS] = scheduler.status.nbytes
    return made
