"""What a product computes of its rows before it multiplies them."""

from dataclasses import dataclass, replace

from tuner.graph.nodes.axes import Normalize
from tuner.graph.nodes.blocks import BlockMatMul
from tuner.graph.passes.fusion import Fusion
from tuner.graph.passes.patterns import Result
from tuner.graph.tensor import Tensor
from tuner.plan.sizes import same


@dataclass
class NormedProduct(Fusion):
    """It comes last, since other passes take a product to be linear in lhs."""

    product: BlockMatMul
    norm: Normalize

    pattern = Result("product", BlockMatMul, Result("norm", Normalize, alone=True))

    def check(self) -> str | None:
        x, weights = self.norm["x"], self.norm["scale"]
        if self.product["norm"]:
            return "the product has a norm"
        if not self.norm.rms or self.norm["bias"] or self.norm.axes != (x.rank - 1,):
            return "it is no RMS norm of each row"
        if not (weights and weights.rank and same(weights.shape[-1], x.shape[-1]) and same(weights.size, x.shape[-1])):
            return "the norm has not one weight for each step"
        return None if weights.dtype == x.dtype else "the norm's weights are of another type"

    def rewrite(self) -> Tensor:
        product = self.product.with_inputs(lhs=self.norm["x"], norm=self.norm["scale"])
        return self.graph.add(replace(product, epsilon=self.norm.epsilon))
