"""Which nodes of a model stay in float32 when the others run in 16 bits.

Values that are expected to be extreme stay, until something bounds them. So do those that a reader needs exactly,
and that need passes back to what they are computed from.
"""

import math
from collections import Counter
from collections.abc import Iterator

from tuner.graph.graph import Graph, is_view
from tuner.graph.nodes.attention import Attention
from tuner.graph.nodes.axes import Normalize, Reduce, Softmax
from tuner.graph.nodes.elementwise import Map, literals
from tuner.graph.nodes.node import Node, Operation
from tuner.graph.nodes.products import Product
from tuner.graph.passes.magnitudes import Magnitude, Magnitudes
from tuner.graph.tensor import Tensor
from tuner.ops.core.dtypes import EIGHT_BIT, FLOATS
from tuner.ops.map.expression import CAST, Apply, Constant, Expression, Input, nodes_of

# How far back a need for float32 reaches: to the last softmax, normalisation or product; to the last product; or
# through one or two of those.
_UP_TO_LAYERS, _UP_TO_PRODUCTS, _ONE_PRODUCT, _TWO_PRODUCTS = 1, 2, 3, 4

_NEEDS = {
    **dict.fromkeys(("sin", "cos", "tan"), _TWO_PRODUCTS),
    **dict.fromkeys(("floor", "ceil", "round", "mod", "fmod"), _ONE_PRODUCT),
    **dict.fromkeys(("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"), _ONE_PRODUCT),
    **dict.fromkeys(("reciprocal", "rsqrt", "sqrt", "pow", "log", "log1p", "sign"), _UP_TO_PRODUCTS),
    **dict.fromkeys(("asin", "acos", "atanh", "acosh"), _UP_TO_PRODUCTS),
}
_GROWN = 32
"""Values that have grown by this much, as sums do, stay in float32 up to the next layer."""


def _operand_need(part: Apply, place: int) -> int:
    if part.function == CAST:
        return 0 if part.dtype in FLOATS else _UP_TO_PRODUCTS if part.dtype == "bool" else _ONE_PRODUCT
    if part.function == "div":
        return _UP_TO_PRODUCTS * (place == 1)
    if part.dtype == "bool" and any(isinstance(operand, Constant) and not operand.value for operand in part.operands):
        return _UP_TO_PRODUCTS  # rounding keeps a sign
    return _NEEDS.get(part.function, 0)


def _map_needs(node: Map, need: int) -> Iterator[tuple[Tensor, int]]:
    root = node.expression
    parts = nodes_of(root if root.dtype == node.dtype else Apply(CAST, (root,), node.dtype))
    # Quantization rounds far more than a 16-bit product before it does.
    limit = (
        _UP_TO_PRODUCTS if any(part.dtype in EIGHT_BIT and isinstance(part, Apply) for part in parts) else _TWO_PRODUCTS
    )
    needs = Counter[Expression]({parts[-1]: need})
    for part in reversed(parts):
        if isinstance(part, Input):
            yield node.inputs[part.index], min(needs[part], limit)
        elif isinstance(part, Apply):
            for place, operand in enumerate(part.operands):
                if operand.dtype in FLOATS:
                    needs[operand] = max(needs[operand], needs[part], _operand_need(part, place))


def wide_places(node: Node) -> list[int]:
    """Of the float inputs that it reads in float32, whatever it runs in."""
    wide = (
        (place for place, role in enumerate(node.roles) if role in node.wide_roles)
        if isinstance(node, Operation)
        else ()
    )
    return [place for place in wide if node.inputs[place].dtype in FLOATS]


def values_of(node: Node) -> dict[int, Tensor]:
    """By their places, the float inputs that must have the type that the node runs in."""
    if isinstance(node, Product) and node.quantization:
        return {}
    roles = dict(enumerate(node.roles)) if isinstance(node, Operation) else {}
    others = ("mask", "y_weight", "x_weight", *map(roles.get, wide_places(node)))
    return {
        place: tensor
        for place, tensor in enumerate(node.inputs)
        if tensor and tensor.dtype in FLOATS and roles.get(place) not in others
    }


class _Rules:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.magnitude = graph, Magnitudes(graph)
        self.overflowing = graph.downstream(graph.upstream(graph.overflowing, is_view), is_view)
        self.needs = Counter[Tensor]()
        self.float_inputs = sum(self.magnitude(x).sources for x in graph.inputs.values() if x.dtype in FLOATS)

    def require(self, tensor: Tensor, need: int) -> None:
        if tensor.dtype in FLOATS:
            self.needs[tensor] = max(self.needs[tensor], need)

    def is_extreme(self, tensor: Tensor) -> bool:
        return tensor.dtype in FLOATS and (tensor in self.overflowing or self.magnitude(tensor).is_extreme)

    def keep_if_grown(self, tensor: Tensor) -> None:
        if tensor.dtype in FLOATS and self.magnitude(tensor).size > _GROWN:
            self.require(tensor, _UP_TO_LAYERS)

    def reads_extremes(self, node: Node) -> bool:
        numbers = literals(node.expression) if isinstance(node, Map) else []
        if any(math.isfinite(number) and Magnitude(abs(number)).is_extreme for number in numbers):
            return True
        # A tiny term is lost beside the others anyway.
        terms = [node.operands.get(role) for role in ("bias", "residual")] if isinstance(node, Operation) else []
        return any(
            tensor in self.overflowing or self.magnitude(tensor).is_large
            if tensor in terms
            else self.is_extreme(tensor)
            for tensor in values_of(node).values()
        )

    def has_epsilon(self, node: Node) -> bool:
        """Fused into a product, as its bias or as the limit of a clip."""
        if not isinstance(node, Product):
            return False
        terms = (self.magnitude(node["bias"]), self.magnitude(node["residual"]), Magnitude(abs(node.activation.b)))
        return any(term.is_extreme for term in terms)

    def may_hold_a_mask(self, tensor: Tensor) -> bool:
        """Nothing tells how large the numbers are that a caller hides scores with."""
        return tensor in self.graph.nodes and bool(self.magnitude(tensor).sources & self.float_inputs)

    def stays(self, result: Tensor, node: Node) -> bool:
        """Asked after all the result's readers. It notes what the node needs of its inputs."""
        need = max(self.needs[result], _UP_TO_PRODUCTS * self.is_extreme(result))
        extreme = self.is_extreme(result) or self.reads_extremes(node) or (bool(need) and self.has_epsilon(node))
        if isinstance(node, Operation) and self.may_hold_a_mask(node["mask"]):
            self.require(node["mask"], _UP_TO_LAYERS)
        for place in wide_places(node):
            self.require(node.inputs[place], _ONE_PRODUCT)
        if isinstance(node, Map | Reduce):
            for tensor in node.inputs:
                self.keep_if_grown(tensor)
        if isinstance(node, Map):
            for tensor, own in _map_needs(node, need):
                self.require(tensor, max(own, _UP_TO_PRODUCTS * extreme))
            readers = self.graph.readers.get(result, ())
            return bool(need) or any(isinstance(self.graph.nodes[reader], Reduce) for reader in readers)
        if isinstance(node, Product | Attention):
            need = need - 1 if need > _UP_TO_PRODUCTS else 0
        elif isinstance(node, Softmax | Normalize) and need == _UP_TO_LAYERS:
            need = 0
        if extreme or (isinstance(node, Softmax) and self.may_hold_a_mask(node.inputs[0])):
            need = max(need, _UP_TO_PRODUCTS)
        for tensor in values_of(node).values():
            self.require(tensor, need if result.dtype in FLOATS else _UP_TO_LAYERS)
        return bool(need)


def kept_in_float32(graph: Graph) -> set[Tensor]:
    """The results of the nodes that stay."""
    rules = _Rules(graph)
    for tensor in (*graph.outputs.values(), *graph.kept):
        rules.keep_if_grown(tensor)
    return {result for result, node in reversed(list(graph.nodes.items())) if rules.stays(result, node)}
