"""Concatenations get inputs that can be written in place, so that they copy less."""

from dataclasses import dataclass
from functools import cached_property

from tuner.graph.nodes.axes import Concat
from tuner.graph.nodes.views import Slice, Span
from tuner.graph.passes.fusion import Fusion
from tuner.graph.passes.patterns import Result
from tuner.graph.tensor import Tensor
from tuner.plan.sizes import same


@dataclass
class RejoinedSlices(Fusion):
    """Neighbouring slices of one tensor become one slice, which may be all of it."""

    concat: Concat

    pattern = Result("concat", Concat)

    @cached_property
    def parts(self) -> list[Tensor]:
        graph, axis, parts = self.graph, self.concat.axis, list[Tensor]()
        for part in self.concat.inputs:
            before, after = graph.made_by(Slice, parts[-1] if parts else None), graph.made_by(Slice, part)
            if before and after and before.inputs == after.inputs and before.axis == after.axis == axis:
                first, second = before.taken, after.taken
                if first.step == second.step == 1 and same(first.last + 1, second.start):
                    parts[-1] = graph.slice(before.inputs[0], axis, Span(first.start, first.count + second.count))
                    continue
            parts.append(part)
        return parts

    def check(self) -> str | None:
        return "no two parts are neighbouring slices" if len(self.parts) == len(self.concat.inputs) else None

    def rewrite(self) -> Tensor:
        return self.graph.concat(self.parts, self.concat.axis)


@dataclass
class ExtendedConcat(Fusion):
    """One that only adds to an earlier one, as in DenseNet, reads that in place of its parts."""

    concat: Concat

    pattern = Result("concat", Concat)

    @cached_property
    def start(self) -> Tensor:
        return self.graph.concat(self.concat.inputs[:-1], self.concat.axis)

    def check(self) -> str | None:
        is_earlier = len(self.concat.inputs) > 2 and self.start in self.graph.replaced
        return None if is_earlier else "no earlier concatenation has all its parts but the last"

    def rewrite(self) -> Tensor:
        return self.graph.concat((self.graph.replaced[self.start], self.concat.inputs[-1]), self.concat.axis)
