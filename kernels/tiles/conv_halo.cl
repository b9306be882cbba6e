// A convolution from a copy of a tile's halo, in which a row of the filter reads one run of elements. That makes
// few channels as fast as many. The input's pixels lie side by side, and the filter has no dilation or groups.
//
// -DPOOL, -DPOOL_STRIDE   set where the output is the largest of each square window of results. The tile then counts
//                         those windows, and `out` has a row for each
#include "tiles/tile.h"

#ifdef POOL
#define POOLS 1
#define POOL_ARGS , int pooled_height, int pooled_width, int pool_padding
#else
#define POOL_ARGS
#define POOL 1
#define POOL_STRIDE 1
#define pooled_height out_height
#define pooled_width out_width
#define pool_padding 0
#endif

// Elements from `at` on of a row of `length`, before and after which lie zeros.
INLINE run padded_run(bytes line, int at, int length, float zero) {
    if (at >= 0 && at + WIDTH <= length) return read_run(line + (long)at * SIZE, WIDTH, 0) - zero;
    float lanes[WIDTH];
    EACH(i, WIDTH) lanes[i] = (uint)(at + i) < (uint)length ? load_one(line + (long)(at + i) * SIZE) - zero : 0.0f;
    return JOIN(lanes);
}

TILE_KERNEL conv_halo(GEMM_ARGS, local run *halo, local run *totals, int tile_y, int tile_x, int tiles_y, int tiles_x POOL_ARGS) {
    OPEN_GEMM(g, 0);
    const int tile = get_group_id(0), image = tile / (tiles_y * tiles_x);
    const int pooled_y = tile / tiles_x % tiles_y * tile_y, pooled_x = tile % tiles_x * tile_x;
    const int pooled_rows = min(tile_y, pooled_height - pooled_y), pooled_columns = min(tile_x, pooled_width - pooled_x);
    const int y0 = max(pooled_y * POOL_STRIDE - pool_padding, 0), x0 = max(pooled_x * POOL_STRIDE - pool_padding, 0);
    const int rows = min((pooled_y + pooled_rows - 1) * POOL_STRIDE - pool_padding + POOL, out_height) - y0;
    const int columns = min((pooled_x + pooled_columns - 1) * POOL_STRIDE - pool_padding + POOL, out_width) - x0;
    const Box results = box_of(rows, columns, out_width, (image * out_height + y0) * out_width + x0);

    const int halo_runs = CEIL_DIV(((columns - 1) * STRIDE_X + KW) * channels, WIDTH), pitch = halo_runs * WIDTH;
    DOWN(y, (rows - 1) * STRIDE_Y + KH, 1) {
        const int at_y = y0 * STRIDE_Y - top + y, length = (uint)at_y < (uint)height ? width * channels : 0;
        const bytes line = g.lhs + image * lhs_image + at_y * lhs_y;
        ACROSS(j, halo_runs, 1) {
            halo[y * halo_runs + j] = padded_run(line, (x0 * STRIDE_X - left) * channels + j * WIDTH, length, LHS_ZERO(g.epilogue));
        }
    }
    SYNC;

    const int runs = runs_of(n), depth = KW * channels;
    DOWN(pixel, results.count, M0) ACROSS(column, runs, VECTORS) {
        int lines[M0];
        run sums[M0 * VECTORS];
        EACH(i, M0) {
            const int own = min(pixel + i, results.count - 1), y = row_of(results, own);
            lines[i] = y * STRIDE_Y * pitch + (own - y * columns) * STRIDE_X * channels;
        }
        EACH(i, M0 * VECTORS) sums[i] = 0.0f;
        bytes weights = PANEL(g.rhs, column / VECTORS, N0, k) + N0 * WEIGHT_SIZE;
        _Pragma("nounroll") for (int v = 0; v < KH; v++, weights += depth * N0 * WEIGHT_SIZE) {
            multiply(sums, M0, VECTORS, (local const float *)halo + v * pitch, lines, weights, depth);
        }
        EACH(i, M0) EACH(j, VECTORS) totals[(pixel + i) * runs + column + j] = sums[i * VECTORS + j];
    }
    SYNC;

#if POOLS
    DOWN(pixel, results.count, 1) ACROSS(at, n, WIDTH) {
        local run *own = totals + pixel * runs + at / WIDTH;
        *own = finished_run(g, *own, place_of(results, pixel), at);
    }
    SYNC;
    const Box windows = box_of(pooled_rows, pooled_columns, pooled_width, (image * pooled_height + pooled_y) * pooled_width + pooled_x);
    DOWN(window, windows.count, 1) ACROSS(at, n, WIDTH) {
        const int y = row_of(windows, window), top_y = (pooled_y + y) * POOL_STRIDE - pool_padding - y0;
        const int left_x = (pooled_x + window - y * pooled_columns) * POOL_STRIDE - pool_padding - x0;
        run largest = -INFINITY;
        EACH(v, POOL) EACH(u, POOL) {  // in the padding it meets the nearest result again
            const run value = totals[(clamp(top_y + v, 0, rows - 1) * columns + clamp(left_x + u, 0, columns - 1)) * runs + at / WIDTH];
            largest = value > largest || value != value ? value : largest;
        }
        write_run(g.out + place_of(windows, window) * g.out_stride + (long)at * SIZE, largest, n - at);
    }
#else
    finish_rows(g, totals, runs, results, 0, n);
#endif
}
