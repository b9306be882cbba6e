"""Chains of operators in one launch. Each races the family `separate`, which is its steps one after another."""

from tuner.ops.core.declaration import Declaration, Shape

_INPUT, _FILTER = Shape("input", "NxHxWxC", ("n", "h", "w", "c")), Shape("filter", "OxKHxKW", ("filters", "kh", "kw"))
OPERATORS = (
    Declaration(
        "conv_block",
        "ConvBlock",
        "Tune a depthwise convolution with the pointwise ones around it.",
        examples=(
            "--input 1x56x56x24 --filter 24x3x3 --hidden 144 --expands --pad 1",
            "--input 1x48x48x64 --filter 64x5x5 --hidden 64 --pad 2",
        ),
        options=(_INPUT, _FILTER, "hidden", "expands"),
    ),
    Declaration(
        "squeeze_excite",
        "SqueezeExcite",
        "Tune the gate of squeeze and excite: a mean and two products.",
        examples=("--shape 1x784x120x32",),
        options=(Shape("shape", "NxPIXELSxCxHIDDEN", ("n", "pixels", "c", "hidden")),),
    ),
    Declaration(
        "conv_pool",
        "ConvPool",
        "Tune a convolution with the max pool after it.",
        examples=("--input 1x224x224x3 --filter 64x7x7 --stride 2 --pad 3 --pool 3 --pool-padding 1",),
        options=(_INPUT, _FILTER),
    ),
    Declaration(
        "matmul_norm",
        "MatMulNorm",
        "Tune a product with the layer or RMS norm after it.",
        examples=("--shape 128x384x384 --with-scale --with-bias",),
        options=(Shape("shape", "MxNxK", ("m", "n", "k")),),
    ),
    Declaration(
        "feed_forward",
        "FeedForward",
        "Tune two small products in a row.",
        examples=("--shape 3136x96x96x384",),
        options=(Shape("shape", "MxNxKxHIDDEN", ("m", "n", "k", "hidden")),),
    ),
)
