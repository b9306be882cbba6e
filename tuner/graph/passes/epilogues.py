"""Scale, batch norm, bias, residual and activation move into the product before them."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tuner.graph.nodes.elementwise import Map
from tuner.graph.nodes.node import inverse
from tuner.graph.nodes.products import Product
from tuner.graph.nodes.views import Reshape, Transpose
from tuner.graph.passes.fusion import Fusion
from tuner.graph.passes.patterns import Applied, Result, Through, Value
from tuner.graph.passes.scales import is_moderate, scaled, weights_survive
from tuner.graph.tensor import ABSENT, Tensor, constant
from tuner.ops.gemm.lowering import IDENTITY

_PRODUCT = Value("x", made_by=Through("views", Result("product", Product, alone=True), (Reshape, Transpose), True))
_MAX_FACTOR = 1e12
"""Of a channel. A larger one could make terms overflow whose sum does not."""


@dataclass
class _Ending(Fusion):
    """An element-wise node that reads x, which is a product or a view of one."""

    x: Tensor
    views: tuple[Reshape | Transpose, ...]
    product: Product

    def check(self) -> str | None:
        if self.product.activation != IDENTITY or self.product.quantization:
            return "the product has its last step"
        return None if self.x.shape == self.result.shape else "the result is larger than the product"

    @abstractmethod
    def ended(self) -> Product: ...

    def rewrite(self) -> Tensor:
        return self.graph.through(self.views, self.graph.add(self.ended()))

    def before_views(self, tensor: Tensor) -> Tensor:
        """What broadcasts to the product as the tensor does to x. It is absent if that would take a copy."""
        for view in reversed(self.views):
            shape = view.result()[0]
            if isinstance(view, Transpose):
                tensor = self.graph.transpose(self.graph.with_rank(tensor, len(shape)), inverse(view.order))
            elif not (tensor := self.graph.broadcast_reshape(tensor, shape, view.inputs[0].shape) or ABSENT):
                return ABSENT
        return self.graph.with_rank(tensor, len(self.product.shape))

    def per_channel(self, tensor: Tensor) -> Tensor:
        """One from `before_views` as a vector of the product's channels, if it varies along no other axis."""
        axis = self.product.channel_axes[0]
        if not tensor or tensor.size != tensor.shape[axis]:
            return ABSENT
        return self.graph.expand(self.graph.reshape(tensor, (tensor.size,)), (self.product.shape[axis],))


@dataclass
class ProductActivation(_Ending):
    node: Map

    pattern = Result("node", Map, _PRODUCT)

    def check(self) -> str | None:
        return super().check() if self.node.activation else "it is no activation"

    def ended(self) -> Product:
        return replace(self.product, activation=self.node.activation or IDENTITY)


@dataclass
class ProductFactor(_Ending):
    """A number goes into alpha, and a factor for each channel into the weights."""

    factor: Tensor | float = 1.0
    divisor: float = 1.0

    pattern = scaled(_PRODUCT) | Applied("mul", _PRODUCT, Value("factor"))

    @cached_property
    def channels(self) -> Tensor:
        factor = self.factor if isinstance(self.factor, Tensor) else constant(self.factor / self.divisor, self.x.dtype)
        return self.per_channel(self.before_views(factor))

    @property
    def alpha(self) -> float | None:
        if isinstance(self.factor, Tensor) or not self.product.takes_residual:
            return None
        return self.product.alpha * self.factor / self.divisor

    def check(self) -> str | None:
        rhs, axis = self.product["rhs"], self.product.channel_axes[1]
        if reason := super().check():
            return reason
        if not isinstance(self.factor, Tensor) and not is_moderate(self.factor, self.divisor):
            return "the factor is extreme"
        if (self.alpha is None or self.product["bias"]) and not (self.channels and self.channels.is_constant):
            return "the factor is computed, or varies along other axes than the channels"
        if self.product["residual"] or not self.product["bias"].is_constant:
            return "what the product adds would have to be scaled at each run"
        if self.alpha is not None:
            return None if is_moderate(self.alpha) else "the factors together are extreme"
        if not rhs.is_constant or axis is None:
            return "the weights cannot take a factor for each channel"
        if (factors := self.channels.known_value) is None:
            return None
        fits = np.all(np.abs(factors.astype(float)) < _MAX_FACTOR) and weights_survive(rhs, factors, axis)
        return None if fits else "the scaled weights would leave the range of their type"

    def ended(self) -> Product:
        graph, rhs, bias = self.graph, self.product["rhs"], self.product["bias"]
        product = self.product.with_inputs(bias=bias and graph.apply("mul", bias, self.channels))
        if self.alpha is not None:
            return replace(product, alpha=self.alpha)
        factors = graph.along(self.channels, product.channel_axes[1] or 0, rhs.rank)
        return product.with_inputs(rhs=graph.apply("mul", rhs, factors))


@dataclass
class ProductTerm(_Ending):
    """A bias or a residual."""

    term: Tensor | float

    pattern = Applied("add", _PRODUCT, Value("term", (Tensor, float)))

    @cached_property
    def moved(self) -> Tensor:
        return self.before_views(self.term if isinstance(self.term, Tensor) else constant(self.term, self.x.dtype))

    @cached_property
    def as_bias(self) -> Tensor:
        bias, channels = self.product["bias"], self.per_channel(self.moved)
        if not channels or not bias:
            return channels
        return self.graph.apply("add", bias, channels) if bias.is_constant and channels.is_constant else ABSENT

    def check(self) -> str | None:
        if reason := super().check():
            return reason
        if self.term == self.x:
            return "the product is added to itself"
        has_room = self.product.takes_residual and not self.product["residual"]
        is_residual = has_room and self.moved and self.moved.shape == self.product.shape
        return None if self.as_bias or is_residual else "the product has room for it neither as bias nor as residual"

    def ended(self) -> Product:
        return self.product.with_inputs(**({"bias": self.as_bias} if self.as_bias else {"residual": self.moved}))
