// A transposed convolution, from the side of the output: a work-item sums the taps that fall on one vector of one
// pixel. GRID is channel, the group or the filter in it, col, row and image. LOOP is depth, which is the channels of a
// group, tap_x, tap_y, and the input's source_col and source_row.
//
// -DPRODUCTS                      1 where lhs already holds each input pixel's product with each tap, and there is no rhs
// -DADDS_BIAS, -DADDS_RESIDUAL    1 where that tensor is given
// -DFUNCTION                      the activation, from epilogue.h
// -DKH, -DKW, -DSTRIDE_Y, -DSTRIDE_X, -DDILATION_Y, -DDILATION_X
#include "common/axes.h"
#if CPU && WIDTH == 1  // a call of the library's for each pixel would take longer than its sum
#include "common/vector_math.h"
#undef exp
#define exp exponential
#endif
#include "common/epilogue.h"

// Without dilation every STRIDE-th tap falls on a pixel, and the others need no visit.
#define FIRST_TAP(at, STRIDE, DILATION) (DILATION == 1 ? (at) % STRIDE : 0)
#define TAP_STEP(STRIDE, DILATION) (DILATION == 1 ? STRIDE : 1)

typedef float8 loose_eight __attribute__((aligned(4)));
#define EIGHT(from) *(global const loose_eight *)(from)
#define IS_FLOAT32(t) PASTE(IS_FLOAT32_, t##_TYPE)
#define IS_FLOAT32_f32 1
#define IS_FLOAT32_f16 0
#define IS_FLOAT32_bf16 0

kernel void conv_transpose(VIEW_ARGS, int top, int left_side, float act_a, float act_b, float alpha) {
    if (get_global_id(0) >= grid_size) return;
    Place at = FIRST_PLACE;
    LOCATE(GRID, get_global_id(0))
    const int valid = length - channel_index * WIDTH, y = row_index + top, x = col_index + left_side;

    floats total = 0;
    for (int i = FIRST_TAP(y, STRIDE_Y, DILATION_Y); i < KH; i += TAP_STEP(STRIDE_Y, DILATION_Y)) {
        const int down = y - i * DILATION_Y;
        if (down < 0 || down % STRIDE_Y || down / STRIDE_Y >= source_row) continue;
        for (int j = FIRST_TAP(x, STRIDE_X, DILATION_X); j < KW; j += TAP_STEP(STRIDE_X, DILATION_X)) {
            const int across = x - j * DILATION_X;
            if (across < 0 || across % STRIDE_X || across / STRIDE_X >= source_col) continue;
            const long pixel = at.lhs + down / STRIDE_Y * lhs_source_row + across / STRIDE_X * lhs_source_col;
#if PRODUCTS
            total += LOAD(lhs, pixel + i * lhs_tap_y + j * lhs_tap_x, valid);
#else
            const long tap = at.rhs + i * rhs_tap_y + j * rhs_tap_x;
            floats run = 0;
            int k = 0;
#if CPU && WIDTH == 1
            // With one filter, only the channels fill a vector. Those of float32 may lie together.
            if (lhs_depth == sizeof(float) && rhs_depth == sizeof(float) && IS_FLOAT32(lhs) && IS_FLOAT32(rhs)) {
                float8 eight = 0;
                for (; k + 8 <= depth; k += 8) eight += EIGHT(lhs + pixel + 4 * k) * EIGHT(rhs + tap + 4 * k);
                const float4 four = eight.lo + eight.hi;
                run = (four.x + four.z) + (four.y + four.w);
            }
#endif
            for (; k < depth; k++) {
                run += LOAD(lhs, pixel + k * lhs_depth, valid) * LOAD(rhs, tap + k * rhs_depth, valid);
            }
            total += run;
#endif
        }
    }

    floats finished = alpha * total;
#if ADDS_BIAS
    finished += LOAD(bias, at.bias, valid);
#endif
#if ADDS_RESIDUAL
    finished += LOAD(residual, at.residual, valid);
#endif
    DECLARE_PARTS(float, parts, finished);
    EACH(j, WIDTH) parts[j] = FUNCTION(parts[j], act_a, act_b);
    STORE(out, at.out, JOINED(floats, parts), valid);
}
