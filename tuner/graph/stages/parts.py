"""Dividing a file's nodes among stages, by the names of their tensors alone.

Stages have numbers: even ones run on the device and odd ones on the host. Each node goes into the last stage that can
have it, so that few tensors pass between stages. A *free* node follows from shapes and constants, and from values that
have been read back. Every stage that needs one gets it anew, so that passes see through it as in any model.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

Arithmetic = Literal["", "same", "join", "add", "sub", "mul"]


@dataclass(frozen=True, eq=False)
class FileNode:
    """What staging must know of a node in any format.

    Attributes:
        source: The front end's own node. None for the end of a branch, whose `reads` are the condition, the result
            if that holds, and the other result.
        static: Those of `reads` whose values must be known when the plan is made.
        guards: The conditions of the branches that it is in, the outermost first, each with the truth that it needs.
        arithmetic: What it does to a few integers: it keeps them, joins them or computes with them.
        only_shapes: It reads no element.
        counted: Its results may be `Padded`. Of a free node they are folded.
    """

    op: str
    name: str
    source: Any
    reads: tuple[str, ...]
    makes: tuple[str, ...]
    static: tuple[str, ...] = ()
    guards: tuple[tuple[str, bool], ...] = ()
    arithmetic: Arithmetic = ""
    only_shapes: bool = False
    counted: bool = False
    is_random: bool = False
    on_host: bool = False

    @property
    def known(self) -> tuple[str, ...]:
        """The tensors whose values its plan depends on."""
        return () if self.on_host else (*(name for name, _ in self.guards), *self.static)


@dataclass(frozen=True, eq=False)
class Part:
    """The nodes of a stage, and the names of its tensors.

    Attributes:
        takes: From the model's inputs and from earlier stages.
        gives: To later stages, or as the model's outputs.
        shows: Later stages need only their shapes.
        reads_back: Later stages' plans depend on their values.
    """

    nodes: tuple[FileNode, ...]
    takes: tuple[str, ...]
    gives: tuple[str, ...]
    shows: tuple[str, ...]
    reads_back: tuple[str, ...]
    on_host: bool

    @property
    def size_sources(self) -> list[str]:
        """The tensors after which the sizes that it finds are named: `x:count`, `x:value`, or `x:value0` and so on."""
        names = dict.fromkeys(self.reads_back)
        for node in reversed(self.nodes):
            if node.arithmetic and not names.keys().isdisjoint(node.makes):
                names |= dict.fromkeys(node.reads)
        return [*names, *(name for node in self.nodes if node.counted or node.on_host for name in node.makes)]


def _rounded_up(stage: int, *, on_host: bool = False) -> int:
    return stage + (stage % 2 != on_host)


class _Division:
    def __init__(self, nodes: Sequence[FileNode], inputs: Iterable[str]) -> None:
        self.ready = dict.fromkeys(inputs, 0)
        """The first stage that can have each tensor. Constants are not among them."""
        self.data = set(self.ready)
        self.makers = {name: node for node in nodes for name in node.makes}
        self.wanted: dict[str, dict[int, bool]] = defaultdict(dict)
        """For each tensor: the stages that read it, and whether they need more than its shape."""
        self.values_wanted: dict[str, set[int]] = defaultdict(set)
        self.read_at: dict[str, int] = {}
        self.placed: dict[FileNode, set[int]] = {}

    def time(self, node: FileNode) -> None:
        read = [name for name in node.known if name in self.data]
        operands = [] if node.only_shapes else [name for name in node.reads if name not in read]
        is_data = node.on_host or node.is_random or not self.data.isdisjoint(operands)
        stages = [self.ready[name] for name in (*node.reads, *node.known) if name in self.ready]
        if is_data or stages or node.guards or not node.source:
            stages += (_rounded_up(self.ready[name]) + 2 for name in read)
            stage = _rounded_up(max(stages, default=0), on_host=node.on_host)
            self.ready |= dict.fromkeys(node.makes, stage + (is_data and node.counted))
            self.data.update(node.makes * is_data)

    def want(self, name: str, stage: int, *, elements: bool = True) -> None:
        self.wanted[name][stage] = elements or self.wanted[name].get(stage, False)

    def settle_reading(self, name: str) -> None:
        if name in self.values_wanted:
            self.read_at[name] = min(self.values_wanted[name]) - 2
            self.want(name, self.read_at[name])

    def place(self, node: FileNode) -> None:
        """After all the nodes that read its results."""
        for name in node.makes:
            self.settle_reading(name)
        stages = {stage for name in node.makes for stage in self.wanted.get(name, ())}
        if stages and not self.data.isdisjoint(node.makes):
            last = min(stages) - node.counted
            stages = {last - (last % 2 != node.on_host)}
        elif not self.ready.keys().isdisjoint(node.makes):
            stages = {stage - stage % 2 for stage in stages}
        self.placed[node] = stages
        for stage in stages:
            for name in (*node.reads, *node.known):
                if name in node.known and name in self.data:
                    self.values_wanted[name].add(stage)
                else:
                    self.want(name, stage, elements=node.on_host or not node.only_shapes)

    def is_made(self, name: str, stage: int) -> bool:
        return name in self.makers and stage in self.placed[self.makers[name]]

    def part(self, stage: int, outputs: Sequence[str]) -> Part:
        nodes = tuple(node for node in reversed(self.placed) if stage in self.placed[node])
        read = (name for name in self.ready if stage in self.wanted[name] or stage in self.values_wanted.get(name, ()))
        passed: dict[str, bool] = {}
        for name in (name for node in nodes for name in node.makes if name in self.ready):
            last = self.read_at.get(name, max(self.wanted[name], default=0)) if name in self.data else stage + 1
            if later := [needs for other, needs in self.wanted[name].items() if stage < other <= last]:
                passed[name] = any(later)
        if stage % 2:  # the host's results tell their own shapes
            passed = dict.fromkeys(passed, True)
        return Part(
            tuple(replace(x, counted=False) if x.counted and self.data.isdisjoint(x.makes) else x for x in nodes),
            tuple(name for name in read if not self.is_made(name, stage)),
            tuple(dict.fromkeys((*outputs, *(name for name, needs in passed.items() if needs)))),
            tuple(name for name, needs in passed.items() if not needs),
            tuple(name for name, at in self.read_at.items() if at == stage),
            bool(stage % 2),
        )


def divided(nodes: Sequence[FileNode], inputs: Iterable[str], outputs: Sequence[str]) -> list[Part]:
    """Of nodes in order. The last stage on the device gives all the outputs that the host does not compute."""
    division = _Division(nodes, inputs := list(inputs))
    for node in nodes:
        division.time(node)
    hosted = [name for name in outputs if name in division.makers and division.makers[name].on_host]
    others = [name for name in outputs if name not in hosted]
    end = _rounded_up(max((division.ready.get(name, 0) for name in others), default=0))
    for name in outputs:
        division.want(name, division.ready[name] if name in hosted else end)
    for node in reversed(nodes):
        division.place(node)
    for name in inputs:
        division.settle_reading(name)
    parts = []
    for stage in range(max([end, *(division.ready[name] for name in hosted)]) + 1):
        own = others * (stage == end) + [name for name in hosted if division.is_made(name, stage)]
        parts.append(division.part(stage, own))
    return [part for part in parts if part.gives or part.shows or part.reads_back]
