// Matmul with one register tile for each work-item and no local memory.
//
// -DM0, -DN0, -DK0   outputs down and across, and reduction steps at a time
// -DRHS_IMAGE        1 to read rhs through an image that has its matrices one below the other
// -DWHOLE_M, -DWHOLE_N   1 where the tile divides that size, and its operand does not lie along K
#include "gemm/register_tile.h"

#if RHS_IMAGE
#define IMAGE_ARGS , read_only image2d_t rhs_image, int image_lines
#define IMAGE , rhs_image, batch * image_lines
#else
#define IMAGE_ARGS
#define IMAGE
#endif
// The steps that K0 leaves over are taken singly, or a pixel at a time.
#define TAIL (RHS_IMAGE && ADJ_RHS ? 4 : 1)

INLINE void take_steps(Sums *sums, Gemm g, bytes *rows, bytes *columns, int row, int col, int k,
                       const int depth IMAGE_ARGS) {
    factor a[M0 * LINE], b[N0 * LINE];
    load_next_tile(a, M0, depth, !ADJ_LHS, rows, g.lhs_stride, WHOLE_M, g.m - row, LHS_ALIGN);
#if RHS_IMAGE && ADJ_RHS
    EACH(j, N0) load_pixels(b + j * K0, depth, rhs_image, k, image_lines + col + j);
#elif RHS_IMAGE
    EACH(step, depth) {
        real line[N0];
        load_pixels(line, N0, rhs_image, col, image_lines + k + step);
        EACH(j, N0) b[j * K0 + step] = line[j];
    }
#else
    load_next_tile(b, N0, depth, ADJ_RHS, columns, g.rhs_stride, WHOLE_N, g.n - col, RHS_ALIGN);
#endif
    multiply_add(sums, a, b, depth, g.epilogue);
}

kernel void matmul_direct(GEMM_ARGS IMAGE_ARGS) {
    const int col = get_global_id(0) * N0, row = get_global_id(1) * M0, layer = get_global_id(2);
    if (row >= m || col >= n) return;
    OPEN_GEMM(g, layer);

    Sums sums;
    clear_sums(&sums);
    bytes rows[M0], columns[N0];
    open_cursors(rows, M0, !ADJ_LHS, g.lhs, g.lhs_stride, row, m, 0);
    open_cursors(columns, N0, ADJ_RHS, g.rhs, g.rhs_stride, col, n, 0);
    int at = 0;
    for (; at <= k - K0; at += K0) take_steps(&sums, g, rows, columns, row, col, at, K0 IMAGE);
#if K0 > TAIL
    _Pragma("nounroll") for (; at < k; at += TAIL) take_steps(&sums, g, rows, columns, row, col, at, TAIL IMAGE);
#endif

    settle_sums(&sums, g.epilogue);
    EACH(i, M0) store_sums(g, row + i, col, sums.at[i], N0);
}
