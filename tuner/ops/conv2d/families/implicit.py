"""Implicit GEMM: matmul's families, reading the input's windows as the rows of lhs."""

from tuner.ops.matmul.families.mmul import Mmul
from tuner.ops.matmul.families.nvidia_mma import Mma, Wgmma
from tuner.ops.matmul.families.nvidia_tma import Bf16x3, Tma
from tuner.ops.matmul.families.nvidia_warp_mma import WarpMma
from tuner.ops.matmul.families.packed import Packed
from tuner.ops.matmul.families.reshaped import Reshaped
from tuner.ops.matmul.families.tiled import Tiled

FAMILIES = (
    Tiled("implicit_tiled"),
    Reshaped("implicit_reshaped"),
    Mmul("implicit_mmul"),
    Packed("implicit_packed"),
    Mma("implicit_mma"),
    WarpMma("implicit_warp_mma"),
    Wgmma("implicit_wgmma"),
    Tma("implicit_tma"),
    Bf16x3("implicit_bf16x3"),
)
