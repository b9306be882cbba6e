"""`arm_matrix_multiply` for any driver, through local memory, as Arm describes it in Compute Library's kernels."""

import re
from functools import cache

from tests.drivers.altered import edited_runtime

HEADER = """
#define EMULATE(FACTOR, SUM, PRODUCT) \\
    __attribute__((overloadable)) SUM emulated_mmul(FACTOR a, FACTOR b, SUM total, local uint2 *operands) { \\
        const int id = get_local_id(0), block = id / 16 * 16, y = id / 4 % 4, x = id % 4; \\
        barrier(CLK_LOCAL_MEM_FENCE); \\
        operands[id] = (uint2)(as_uint(a), as_uint(b)); \\
        barrier(CLK_LOCAL_MEM_FENCE); \\
        for (int step = 0; step < 4; step++) { \\
            a = as_##FACTOR(operands[block + 4 * y + step].x), b = as_##FACTOR(operands[block + 4 * step + x].y); \\
            total += PRODUCT; \\
        } \\
        return total; \\
    }
#define FOUR_PRODUCTS (uint)(a.s0 * b.s0 + a.s1 * b.s1 + a.s2 * b.s2 + a.s3 * b.s3)
EMULATE(float, float, a * b)
EMULATE(char4, int, FOUR_PRODUCTS)
EMULATE(uchar4, uint, FOUR_PRODUCTS)
#define arm_matrix_multiply(a, b, total) emulated_mmul(a, b, total, mmul_operands)
"""


def emulated(source, header=HEADER):
    """Like the built-in, it takes no mixed types, and every work-item must reach each call."""
    head, pragma, rest = source.partition("#pragma OPENCL EXTENSION cl_arm_matrix_multiply : enable")
    return (
        head + header + re.sub(r"kernel void .*{", r"\g<0> local uint2 mmul_operands[64];", rest) if pragma else source
    )


@cache
def mmul_runtime(device=None):
    return edited_runtime(emulated, device, mmul=True, dot_product="arm")
