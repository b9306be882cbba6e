"""The fused problems. Weights are [filters, kh, kw, channels] or [n, k]."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

from tuner.errors import InputError
from tuner.ops.conv2d.problem import Conv2d
from tuner.ops.core.dtypes import FLOATS
from tuner.ops.core.fields import ElementType, Number, Numbers, Size, Switch
from tuner.ops.core.nhwc import Dilation, ImageProblem, Padding, Stride
from tuner.ops.core.problem import Problem
from tuner.ops.core.tensor import TensorInfo
from tuner.ops.fused.chain import MAIN, Chain
from tuner.ops.matmul.problem import MatMul
from tuner.ops.normalize.problem import Normalize
from tuner.ops.pool.problem import Pool
from tuner.ops.post_ops.chain import Maps
from tuner.ops.reduce.problem import Reduce

FloatType = Annotated[str, ElementType(FLOATS)]
Hidden = Annotated[int, Size(help="Channels between the stages.")]


def _layer(m: int, n: int, k: int, dtype: str) -> MatMul:
    return MatMul(m, n, k, dtype=dtype, adj_rhs=True, const_rhs=True)


@dataclass(frozen=True)
class ConvBlock(ImageProblem, Chain):
    """Convolutions: pointwise to `hidden` channels if it `expands`, depthwise, and pointwise to `filters`."""

    filters: Annotated[int, Size()]
    kh: Annotated[int, Size()]
    kw: Annotated[int, Size()]
    hidden: Hidden
    expands: Annotated[bool, Switch(help="A pointwise convolution comes first.")] = False
    dtype: FloatType = "float32"
    stride: Stride = (1, 1)
    dilation: Dilation = (1, 1)
    padding: Padding = (0, 0, 0, 0)

    op = "conv_block"
    post_ops_type = Maps

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.expands and self.hidden != self.c:
            raise InputError(f"a block that does not expand has its {self.c} channels as hidden, not {self.hidden}")

    def __str__(self) -> str:
        return self._words(f"* {self.hidden}x{self.kh}x{self.kw} * {self.filters}")

    @property
    def depthwise(self) -> Conv2d:
        sizes = (self.n, self.h, self.w, self.hidden, self.hidden, self.kh, self.kw)
        return Conv2d(*sizes, self.dtype, self.stride, self.dilation, self.padding, self.hidden, const_weights=True)

    def stages(self) -> dict[str, Problem]:
        middle = self.depthwise
        first = Conv2d(*self.shape, self.hidden, 1, 1, self.dtype, const_weights=True)
        last = Conv2d(*middle.shapes["out"], self.filters, 1, 1, self.dtype, const_weights=True)
        return {**({"first": first} if self.expands else {}), "depthwise": middle, MAIN: last}


@dataclass(frozen=True)
class SqueezeExcite(Chain):
    """The mean of each image's pixels, a product to `hidden` channels, and one back to c."""

    n: Annotated[int, Size()]
    pixels: Annotated[int, Size()]
    c: Annotated[int, Size()]
    hidden: Hidden
    dtype: FloatType = "float32"

    op = "squeeze_excite"

    def stages(self) -> dict[str, Problem]:
        return {
            "mean": Reduce(self.n, self.pixels, self.c, "mean", self.dtype),
            "first": _layer(self.n, self.hidden, self.c, self.dtype),
            MAIN: _layer(self.n, self.c, self.hidden, self.dtype),
        }


@dataclass(frozen=True)
class ConvPool(ImageProblem, Chain):
    """A convolution, and the maxima of square windows of its result."""

    filters: Annotated[int, Size()]
    kh: Annotated[int, Size()]
    kw: Annotated[int, Size()]
    dtype: FloatType = "float32"
    stride: Stride = (1, 1)
    padding: Padding = (0, 0, 0, 0)
    pool: Annotated[int, Number(help="The side of the pool's window. Default: 2.")] = 2
    pool_stride: Annotated[int, Number(help="Default: 2.")] = 2
    pool_padding: Annotated[Any, Numbers("N|BEFORE,AFTER", (1, 2), 0)] = (0, 0)

    op = "conv_pool"

    def __post_init__(self) -> None:
        super().__post_init__()
        if max(self.pool_padding) >= self.pool:
            raise InputError("the pool's padding must be smaller than its window")

    def __str__(self) -> str:
        return self._words(f"* {self.filters}x{self.kh}x{self.kw}")

    @property
    def conv(self) -> Conv2d:
        sizes = (*self.shape, self.filters, self.kh, self.kw)
        return Conv2d(*sizes, self.dtype, self.stride, padding=self.padding, const_weights=True)

    @property
    def pooling(self) -> Pool:
        sizes = (*self.conv.shapes["out"], self.pool, self.pool)
        return Pool(*sizes, "max", self.dtype, self.pool_stride, padding=self.pool_padding * 2)

    def stages(self) -> dict[str, Problem]:
        return {MAIN: self.conv, "pool": self.pooling}


@dataclass(frozen=True)
class MatMulNorm(Chain):
    """A product, and a norm of each row of its result. A residual goes into the product's epilogue."""

    m: Annotated[int, Size()]
    n: Annotated[int, Size()]
    k: Annotated[int, Size()]
    dtype: FloatType = "float32"
    rms: Annotated[bool, Switch(help="The mean is not taken off.")] = False
    with_scale: Annotated[bool, Switch(help="The norm has a scale.")] = False
    with_bias: Annotated[bool, Switch(help="The norm has a bias.")] = False

    op = "matmul_norm"

    def stages(self) -> dict[str, Problem]:
        norm = Normalize(self.m, self.n, 1, self.dtype, self.rms, self.with_scale, self.with_bias)
        return {MAIN: _layer(self.m, self.n, self.k, self.dtype), "norm": norm}

    def tensors(self) -> dict[str, TensorInfo]:
        tensors = super().tensors()
        return tensors | {"out": replace(tensors["out"], shape=(1, self.m, self.n), strides=())}


@dataclass(frozen=True)
class FeedForward(Chain):
    """m rows of k values go through a product to `hidden` values, and another to n."""

    m: Annotated[int, Size()]
    n: Annotated[int, Size()]
    k: Annotated[int, Size()]
    hidden: Hidden
    dtype: FloatType = "float32"

    op = "feed_forward"

    def stages(self) -> dict[str, Problem]:
        return {
            "first": _layer(self.m, self.hidden, self.k, self.dtype),
            MAIN: _layer(self.m, self.n, self.hidden, self.dtype),
        }
