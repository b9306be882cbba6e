from tuner.ops.core.declaration import Combinations, Declaration, Shape

OPERATORS = (
    Declaration(
        "matmul",
        "MatMul",
        "Tune matrix products.",
        examples=(
            "--shape 1024x1024x1024",
            "--shape 384x384x64x96 --adj-rhs --dtype fp16 --time 2m",
            "--shape 1x11008x4096 --dtype fp16 --weights q4_0",
            "--shape 512x2048x2048 --weights q4_k --activations int8",
            "--sweep --all-layouts",
        ),
        options=(
            Shape("shape", "MxNxK[xB]", ("m", "n", "k", "batch"), required=False),  # --sweep gives shapes too
            *("dtype", "adj_lhs", "adj_rhs"),
            Combinations("all_layouts", ("adj_lhs", "adj_rhs"), "All four combinations of those two."),
            *("const_rhs", "broadcast"),
        ),
        aliases=("gemm",),
        implied_by=("m", "k", "shape"),
    ),
)
