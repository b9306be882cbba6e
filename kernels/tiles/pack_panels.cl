// Lays a product's weights out as panels of n0 columns, with zeros past the last. A panel's first row has the bias.
//
// -DWIDE   1 to make float32 of them. 8-bit weights then lose their zero point, as `gemm.h` describes it
#include "common/types.h"

#if INTEGER
#define ZERO_ARGS , int rhs_zero, uint rhs_flip
#else
#define ZERO_ARGS
#endif

kernel void pack_panels(bytes rhs, long rhs_offset, long column_stride, long step_stride, bytes bias, long bias_offset,
                        out_bytes out, int n, int k, int n0, int has_bias ZERO_ARGS) {
    const int column = get_global_id(0), row = get_global_id(1);
    if (column >= CEIL_DIV(n, n0) * n0) return;
    const long place = ((long)(column / n0) * (k + 1) + row) * n0 + column % n0;
    const bool present = column < n && (row || has_bias);
    const bytes from = row ? rhs + rhs_offset + column * column_stride + (row - 1) * step_stride
                           : bias + bias_offset + (long)column * SIZE;
#if INTEGER
    const uchar bits = present ? *from ^ (FLIP_RHS ? rhs_flip : 0) : 0;
    const int zero = HAS_RHS_ZERO ? rhs_zero + 128 * (LHS_SIGNED - RHS_SIGNED) : 0;
    ((global float *)out)[place] = present ? (RHS_SIGNED ? (char)bits : bits) - zero : 0;
#elif WIDE
    ((global float *)out)[place] = present ? load_one(from) : 0.0f;
#else
    ((global stored *)out)[place] = present ? *(global const stored *)from : 0;
#endif
}
