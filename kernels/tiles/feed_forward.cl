// Two products in a row. A work-group takes `tile_m` rows through both, `block_k` hidden values at a time.
// lhs is the first one's, with `inputs` elements in a row, and the rest of the Gemm is the second one's.
//
// -DSQUEEZES   1 where a work-group has one row, which is the mean of `pixels` rows of lhs, as in squeeze and excite
#include "tiles/first_product.h"

#if SQUEEZES
#define MEAN_ARGS , long image_stride, int pixels
#define TERMS 16  // added up first, which keeps a long sum exact

// The work-items that a row leaves over take other pixels, into further rows of `staged`.
INLINE void stage_mean(local run *staged, bytes from, long stride, int pixels, int count) {
    const int runs = CEIL_DIV(count, WIDTH), shares = max(GROUP_X / runs, 1);
    ACROSS(own, shares * runs, 1) staged[own] = 0.0f;
    for (int first = 0; first < pixels; first += shares * TERMS) ACROSS(own, shares * runs, 1) {
        const int share = SERIAL ? 0 : own / runs, at = (own - share * runs) * WIDTH, start = first + share * TERMS;
        bytes pixel = from + start * stride + at * SIZE;
        run sums = 0.0f;
        for (int left = min(TERMS, pixels - start); left > 0; left--, pixel += stride) sums += read_run(pixel, count - at, LHS_ALIGN);
        staged[own] += sums;
    }
    SYNC;
    ACROSS(own, runs, 1) {
        run sums = staged[own];
        for (int share = 1; share < shares; share++) sums += staged[share * runs + own];
        staged[own] = sums / (float)pixels;
    }
}
#else
#define MEAN_ARGS
#endif

TILE_KERNEL feed_forward(GEMM_ARGS, local run *staged, local run *hidden, local run *totals, STAGE_ARGS(first), int inputs,
                         int block_k, int tile_m MEAN_ARGS) {
    OPEN_GEMM(g, 0);
    const int row = get_group_id(0) * tile_m, rows = min(tile_m, m - row), input_runs = CEIL_DIV(inputs, WIDTH);
#if SQUEEZES
    stage_mean(staged, g.lhs + row * image_stride, lhs_stride, pixels, inputs);
#else
    stage_rows(staged, input_runs, g.lhs + row * lhs_stride, lhs_stride, rows, inputs);
#endif
    for (int first = 0; first < k; first += block_k) {
        const int depth = min(block_k, k - first);
        SYNC;
        first_product(hidden, block_k / WIDTH, box_of(1, rows, rows, 0), (local const float *)staged, input_runs * WIDTH,
                      inputs, first, depth, first_weights, first_a, first_b);
        SYNC;
        add_products(totals, (local const float *)hidden, block_k, rows, g.rhs, n, k, first, depth);
    }
    SYNC;
    finish_rows(g, totals, runs_of(n), box_of(1, rows, rows, row), 0, n);
}
