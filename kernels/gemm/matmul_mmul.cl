// Matmul with `arm_matrix_multiply`. Sixteen work-items in a row form a block of 4 x 4, and call it together. Each gets
// its own sum, plus the product of its block's row of first operands with its block's column of second operands.
// A work-item has a tile of M0 x N0 outputs. In a turn, its column picks K0 steps of lhs, and its row K0 steps of rhs.
// lhs lies along K in whole runs of K0, and rhs is [k][n] in whole runs of 4. An 8-bit element is a word of four steps.
//
// -DM0, -DN0, -DK0   outputs down and across, and reduction steps at a time. N0 is a multiple of 4
#include "gemm/gemm.h"
#pragma OPENCL EXTENSION cl_arm_matrix_multiply : enable

#if INTEGER
#include "gemm/dot_product.h"
#if RHS_SIGNED
#define MULTIPLY_ADD(a, b, total) arm_matrix_multiply(LEFT(shifted(a)), RIGHT(b), total)
#else
#define MULTIPLY_ADD(a, b, total) as_int(arm_matrix_multiply(LEFT(shifted(a)), RIGHT(b), as_uint(total)))
#endif
#else
#define MULTIPLY_ADD(a, b, total) arm_matrix_multiply(a, b, total)
#endif

#if WINDOW
typedef Corner Row;
#else
typedef bytes Row;
#endif

// With `ragged`, steps past the end are zeros on both sides, since a zero times what lies there could be NaN.
INLINE void load_rows(real to[M0][K0], Gemm g, const Row *rows, int at, const bool ragged) {
    const bool present = !ragged || at < g.k_end;
#if WINDOW
    const Tap tap = tap_of(g, at);
#endif
    EACH(i, M0) {
        EACH(step, K0) to[i][step] = present ? PADDING(g) : 0;
#if WINDOW
        if (present && inside(g, rows[i], tap)) load_run(to[i], K0, rows[i].at + tap.offset, LHS_ALIGN);
#else
        if (present) load_run(to[i], K0, rows[i] + (long)at * SIZE, LHS_ALIGN);
#endif
    }
}

INLINE void load_columns(real to[K0][N0], Gemm g, bytes line, const uint *runs, int at, const bool ragged) {
    EACH(step, K0) {
        EACH(j, N0) to[step][j] = 0;
        if (!ragged || at + step < g.k_end) EACH(j, N0 / 4) load_run(to[step] + 4 * j, 4, line + runs[j], RHS_ALIGN);
        line += g.rhs_stride;
    }
}

kernel void matmul_mmul(GEMM_ARGS) {
    const int x = get_local_id(0) % 4, y = get_local_id(0) / 4 % 4, layer = get_global_id(2);
    const int col = (get_global_id(0) / 16 * 4 + x) * N0, row = (get_global_id(1) * 4 + y) * M0;
    OPEN_GEMM(g, layer);

    // No work-item may leave early, so rows and runs past the end repeat the last.
    const int last_run = (n - 1) / 4 * 4, first_run = min(col, last_run);
    uint runs[N0 / 4];
    EACH(j, N0 / 4) runs[j] = min(4 * j, last_run - first_run) * SIZE;
    bytes line = g.rhs + (g.k_begin + y * K0) * g.rhs_stride + (long)first_run * SIZE;
    Row rows[M0];
#if WINDOW
    EACH(i, M0) rows[i] = corner_of(g, min(row + i, m - 1));
#else
    EACH(i, M0) rows[i] = g.lhs + min(row + i, m - 1) * g.lhs_stride;
#endif

    sum sums[M0][N0];
    EACH(i, M0) EACH(j, N0) sums[i][j] = 0;
    _Pragma("nounroll") for (int at = g.k_begin; at < g.k_end; at += 4 * K0, line += 4 * K0 * g.rhs_stride) {
        real a[M0][K0], b[K0][N0];
        if (g.k_end - at >= 4 * K0) {
            load_rows(a, g, rows, at + x * K0, false), load_columns(b, g, line, runs, at + y * K0, false);
        } else {
            load_rows(a, g, rows, at + x * K0, true), load_columns(b, g, line, runs, at + y * K0, true);
        }
        EACH(step, K0) EACH(i, M0) EACH(j, N0) sums[i][j] = MULTIPLY_ADD(a[i][step], b[step][j], sums[i][j]);
    }
    EACH(i, M0) EACH(j, N0 / 4) store_sums(g, row + i, col + 4 * j, sums[i] + 4 * j, 4);
}
