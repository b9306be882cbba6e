// A product with its epilogue, and then a layer or RMS norm of each row. A work-group takes `tile_m` whole rows.
//
// -DRMS   1 where the mean is not taken off
// -DSCALED, -DSHIFTED   1 where the norm has a scale, and a bias
#include "tiles/tile.h"

// Of `n` values less `mean`, or of their squares.
INLINE float row_sum(local const run *line, int n, float mean, const bool squares) {
    run sums = 0.0f;
    for (int j = 0; j < n / WIDTH; j++) {
        const run centred = line[j] - mean;
        sums += squares ? centred * centred : centred;
    }
    float lanes[WIDTH], total = 0.0f;
    SPLIT(lanes, sums);
    EACH(i, WIDTH) total += lanes[i];
    for (int at = n / WIDTH * WIDTH; at < n; at++) {
        const float centred = ((local const float *)line)[at] - mean;
        total += squares ? centred * centred : centred;
    }
    return total;
}

TILE_KERNEL matmul_norm(GEMM_ARGS, local run *staged, local run *totals, bytes scale, long scale_offset, bytes shift,
                        long shift_offset, float epsilon, int block_k, int tile_m) {
    OPEN_GEMM(g, 0);
    const int top_row = get_group_id(0) * tile_m, rows = min(tile_m, m - top_row), runs = runs_of(n);
    for (int first = 0; first < k; first += block_k) {
        const int depth = min(block_k, k - first);
        stage_rows(staged, block_k / WIDTH, g.lhs + top_row * lhs_stride + (long)first * SIZE, lhs_stride, rows, depth);
        SYNC;
        add_products(totals, (local const float *)staged, block_k, rows, g.rhs, n, k, first, depth);
        SYNC;
    }
    DOWN(row, rows, 1) ACROSS(at, n, WIDTH) {
        local run *own = totals + row * runs + at / WIDTH;
        *own = finished_run(g, *own, top_row + row, at);
    }
    SYNC;
    DOWN(row, rows, 1) {
        local const run *line = totals + row * runs;
        const float mean = RMS ? 0.0f : row_sum(line, n, 0.0f, false) / n;
        const float factor = 1.0f / sqrt(row_sum(line, n, mean, true) / n + epsilon);
        ACROSS(at, n, WIDTH) {
            run values = (line[at / WIDTH] - mean) * factor;
            if (SCALED) values *= read_run(scale + scale_offset + (long)at * SIZE, n - at, 0);
            if (SHIFTED) values += read_run(shift + shift_offset + (long)at * SIZE, n - at, 0);
            write_run(g.out + (top_row + row) * g.out_stride + (long)at * SIZE, values, n - at);
        }
    }
}
