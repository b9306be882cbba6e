"""One post-op: an expression of some of a product's columns, with tensors of its own."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from tuner.ops.core.problem import Call
from tuner.ops.core.tensor import TensorInfo
from tuner.ops.map.expression import Expression, Input, inputs_of
from tuner.ops.map.problem import Map, map_call
from tuner.ops.map.text import parse
from tuner.plan.sizes import same

OWN_INPUTS = 2
"""x0 and x1 of an expression are the product's."""
PAIR_AXIS = 2


@dataclass(frozen=True)
class PostOp:
    """The product is a matrix with a column for each channel. x0 is an element of it, from the column `first` on.

    The call's tensor `name` takes the result, and `name_x2` and so on are the other inputs. All have five axes: two
    for the rows, one for the sides of a pair, and two for the columns.
    """

    name: str
    text: str
    first: int = 0
    pairs: bool = False
    """Neighbouring columns go together, and x1 is the other one. A pair has one result, or one for each side as x0."""

    @cached_property
    def expression(self) -> Expression:
        return parse(self.text, "float32").expression

    @property
    def span(self) -> int:
        """The product's columns for each of the result's."""
        return 1 + self.pairs

    @property
    def operands(self) -> dict[str, Input]:
        """By role, without the product."""
        return {f"{self.name}_{x.name}": x for x in inputs_of(self.expression) if x.index >= OWN_INPUTS}

    def product_views(self, product: TensorInfo, shape: tuple[int, ...]) -> list[TensorInfo] | None:
        """x0, and x1 of a pair, in a dense product. None if a result of that shape does not fit it."""
        outer_rows, rows, sides, outer_columns, columns = shape
        width, item = product.shape[-1], product.itemsize
        fits = 0 <= self.first <= width - outer_columns * columns * self.span and not self.first % self.span
        if not (fits and product.is_dense and sides <= self.span and same(outer_rows * rows * width, product.size)):
            return None
        steps = [rows * width, width, 1, columns * self.span, self.span]
        own = replace(product.view(shape, [step * item for step in steps]), offset=product.offset + self.first * item)
        steps[PAIR_AXIS] = -1
        other = replace(own.view(shape, [step * item for step in steps]), offset=own.offset + item)
        return [own, other][: self.span]

    def alone(self, views: Mapping[str, TensorInfo]) -> Call[Map]:
        """As a call of its own, which reads the product from `out`."""
        own = self.product_views(views["out"], views[self.name].shape)
        if not own:
            raise ValueError(f"{self.name} does not fit the product")
        inputs = {0: own[0], 1: own[-1]} | {x.index: views[role] for role, x in self.operands.items()}
        return map_call(self.expression, [inputs.get(i, own[0]) for i in range(max(inputs) + 1)], views[self.name])
