"""What is added to the input of a softmax, or replaces a part of it, becomes its mask.

Replacing a score is not adding to it: a NaN or an infinity survives any sum. So any chain of the two comes to
`where(kept, scores, 0) + mask`, and a softmax takes both `kept` and `mask`.
"""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

from tuner.graph.nodes.axes import Softmax
from tuner.graph.nodes.products import MatMul
from tuner.graph.nodes.views import Expand, Reshape
from tuner.graph.passes.fusion import Fusion
from tuner.graph.passes.patterns import Applied, Pattern, Result, Through, Value
from tuner.graph.tensor import ABSENT, Tensor
from tuner.plan.sizes import example, same

_MAX_EXPANDED = 2**22
"""Elements of a constant mask that is stored in the whole shape of the scores."""


def _softmax_of(masked: Pattern) -> Pattern:
    return Result("softmax", Softmax, Through("reshapes", Value("masked", made_by=masked), Reshape, alone=True))


@dataclass
class _Mask(Fusion):
    softmax: Softmax
    reshapes: tuple[Reshape, ...]
    masked: Tensor
    scores: Tensor

    @abstractmethod
    def parts(self) -> list[Tensor]:
        """What the node reads beside the scores."""

    @abstractmethod
    def masks(self, *parts: Tensor) -> tuple[Tensor, Tensor]:
        """The new `mask` and `kept`."""

    @cached_property
    def moved(self) -> list[Tensor]:
        """The parts as they broadcast to the softmax. One is absent where that would take a copy at each run."""
        graph, old, new = self.graph, self.masked.shape, self.result.shape

        def move(part: Tensor) -> Tensor:
            if reshaped := part if old == new else graph.broadcast_reshape(part, old, new):
                return reshaped
            small = part.is_constant and example(self.result.size) <= _MAX_EXPANDED
            return graph.reshape(graph.expand(part, old), new) if small else ABSENT

        return [move(part) for part in self.parts()]

    @property
    def earlier(self) -> tuple[Tensor, Tensor]:
        """The softmax's mask in floats, and its `kept`."""
        mask, kept = self.softmax["mask"], self.softmax["kept"]
        return (self.graph.apply("where", mask, 0.0, -math.inf), mask) if mask.dtype == "bool" else (mask, kept)

    def plus(self, mask: Tensor, term: Tensor, kept: Tensor) -> Tensor:
        """The mask with what counts of a term that comes before `kept`. Two lowest float16 numbers add up in range."""
        graph = self.graph
        term = graph.apply("where", kept, term, 0.0) if kept else term
        return graph.apply("add", graph.cast(mask, "float32"), graph.cast(term, "float32")) if mask else term

    def check(self) -> str | None:
        if self.scores.shape != self.masked.shape:
            return "the mask makes the scores larger"
        return None if all(self.moved) else "the mask does not broadcast to the reshaped scores"

    def rewrite(self) -> Tensor:
        scores = self.graph.reshape(self.scores, self.result.shape)
        return self.graph.add(replace(self.softmax, inputs=(scores, *self.masks(*self.moved))))


@dataclass
class AddedMask(_Mask):
    term: Tensor

    pattern = _softmax_of(Applied("add", Value("scores"), Value("term"), alone=True))

    def check(self) -> str | None:
        def rank(tensor: Tensor) -> tuple[bool, bool]:
            return not tensor.is_constant, bool(self.graph.made_by(MatMul, tensor))

        if same(self.term.size, self.scores.size) and rank(self.term) > rank(self.scores):
            return "the other term is more like scores"
        return super().check()

    def parts(self) -> list[Tensor]:
        return [self.term]

    def masks(self, *parts: Tensor) -> tuple[Tensor, Tensor]:
        mask, kept = self.earlier
        return self.plus(mask, parts[0], kept), kept


@dataclass
class SelectedMask(_Mask):
    condition: Tensor
    fill: float | None = None
    fill_if_true: float | None = None

    pattern = _softmax_of(
        Applied("where", Value("condition"), Value("scores"), Value("fill", float), alone=True)
        | Applied("where", Value("condition"), Value("fill_if_true", float), Value("scores"), alone=True)
    )

    def parts(self) -> list[Tensor]:
        expand = self.graph.made_by(Expand, self.condition)
        return [expand.inputs[0] if expand else self.condition]

    def masks(self, *parts: Tensor) -> tuple[Tensor, Tensor]:
        graph, present = self.graph, self.softmax["mask"]
        choices = (0.0, self.fill) if self.fill is not None else (self.fill_if_true or 0.0, 0.0)
        seen = parts[0] if self.fill is not None else graph.apply("not", parts[0])
        if -math.inf in choices and (present.dtype == "bool" or len(self.softmax.operands) == 1):
            return graph.apply("and", present, seen) if present else seen, ABSENT
        mask, kept = self.earlier
        mask = self.plus(mask, graph.apply("where", parts[0], *choices), kept)
        return mask, graph.apply("and", kept, seen) if kept else seen


@dataclass
class EmptyMask(Fusion):
    """A constant that hides nothing."""

    softmax: Softmax

    pattern = Result("softmax", Softmax)

    @cached_property
    def needed(self) -> tuple[Tensor, ...]:
        def is_idle(mask: Tensor) -> bool:
            values = mask.known_value
            return values is not None and bool(values.all() if mask.dtype == "bool" else not values.any())

        scores, *masks = self.softmax.inputs
        return scores, *(ABSENT if is_idle(mask) else mask for mask in masks)

    def check(self) -> str | None:
        return "each mask may hide something" if self.needed == self.softmax.inputs else None

    def rewrite(self) -> Tensor:
        return self.graph.add(replace(self.softmax, inputs=self.needed))
