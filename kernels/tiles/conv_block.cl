// A depthwise convolution with the pointwise ones around it. A work-group takes a tile of output pixels. For each strip
// of channels it expands the tile's halo, and convolves that. It then projects `block_k` such channels at a time.
// The window is that of the depthwise stage over the input's pixels, and the rest of the Gemm is the last stage's.
//
// -DEXPANDS    0 where the depthwise stage reads the input itself
// -DPROJECTS   0 where it is the last. A work-group then has one block of channels
// -DSTRIP      channels in a strip: a multiple of FIRST_N0
// -DRUN        neighbouring pixels that a work-item convolves together
#include "tiles/tile.h"

#if EXPANDS
#include "tiles/first_product.h"
#define FIRST_ARGS local run *staged, STAGE_ARGS(first),
#else
#define FIRST_ARGS
#endif
#if PROJECTS
DEFINE_ACTIVATION(activate_depthwise, DEPTHWISE)
#define EARLY_ARGS local run *totals, FIRST_ARGS STAGE_ARGS(depthwise),
#else
#define activate_depthwise(sums, a, b) (sums)
#define EARLY_ARGS
#define depthwise_weights g.rhs
#endif

#define STRIP_RUNS (STRIP / WIDTH)
#define REACH(pixels, stride, taps, dilation) (((pixels) - 1) * (stride) + ((taps) - 1) * (dilation) + 1)

// `halo` is at the first pixel's window.
INLINE void convolve(run sums[RUN], local const run *halo, int halo_width, bytes weights) {
    EACH(i, RUN) sums[i] = weights_at(weights, 0);
    _Pragma("nounroll") for (int v = 0; v < KH; v++, halo += DILATION_Y * halo_width * STRIP_RUNS) {
        run taps[KW];
        EACH(u, KW) taps[u] = weights_at(weights, (1 + v * KW + u) * STRIP_RUNS);
        EACH(i, RUN) EACH(u, KW) sums[i] += taps[u] * halo[(i * STRIDE_X + u * DILATION_X) * STRIP_RUNS];
    }
}

TILE_KERNEL conv_block(GEMM_ARGS, local run *halo, local run *mixed, EARLY_ARGS int hidden, int block_k,
                       int tile_y, int tile_x, int tiles_y, int tiles_x) {
    OPEN_GEMM(g, 0);
    const int tile = get_group_id(0), image = tile / (tiles_y * tiles_x);
    const int y0 = tile / tiles_x % tiles_y * tile_y, x0 = tile % tiles_x * tile_x;
    const int rows = min(tile_y, out_height - y0), columns = min(tile_x, out_width - x0);
    const Box outputs = box_of(rows, columns, out_width, (image * out_height + y0) * out_width + x0);

    // Of the halo, `seen` lies inside the input. The rest stays zero.
    const int halo_y = y0 * STRIDE_Y - top, halo_x = x0 * STRIDE_X - left, runs_x = CEIL_DIV(columns, RUN);
    const int halo_height = REACH(rows, STRIDE_Y, KH, DILATION_Y), halo_width = REACH(runs_x * RUN, STRIDE_X, KW, DILATION_X);
    const int first_y = max(halo_y, 0), end_y = clamp(halo_y + halo_height, first_y, max(height, first_y));
    const int first_x = max(halo_x, 0), end_x = clamp(halo_x + REACH(columns, STRIDE_X, KW, DILATION_X), first_x, max(width, first_x));
    const Box seen = box_of(end_y - first_y, end_x - first_x, halo_width, (first_y - halo_y) * halo_width + first_x - halo_x);
    const bytes corner = g.lhs + image * lhs_image + first_y * lhs_y + first_x * lhs_stride;
#define SOURCE(pixel) (corner + (pixel) * lhs_stride + row_of(seen, pixel) * (lhs_y - seen.width * lhs_stride))
    DOWN(pixel, halo_height * halo_width, 1) ACROSS(j, STRIP_RUNS, 1) halo[pixel * STRIP_RUNS + j] = 0.0f;
#if EXPANDS
    const int input_runs = CEIL_DIV(channels, WIDTH);
    DOWN(pixel, seen.count, 1) ACROSS(at, channels, WIDTH) {
        staged[pixel * input_runs + at / WIDTH] = read_run(SOURCE(pixel) + at * SIZE, channels - at, LHS_ALIGN);
    }
#endif
    SYNC;

    const Box spans = box_of(rows, runs_x, 0, 0);
    const int mixed_runs = block_k / WIDTH, begin = PROJECTS ? 0 : get_group_id(1) * block_k;
    for (int first = begin; first < (PROJECTS ? hidden : begin + 1); first += block_k) {
        const int depth = min(block_k, hidden - first);
        for (int strip = 0; strip < depth; strip += STRIP) {
            const int channel = first + strip, count = min(STRIP, depth - strip);
#if EXPANDS
            first_product(halo, STRIP_RUNS, seen, (local const float *)staged, input_runs * WIDTH, channels, channel,
                          count, first_weights, first_a, first_b);
#else
            DOWN(pixel, seen.count, 1) {
                const bytes from = SOURCE(pixel) + (long)channel * SIZE;
                local run *to = halo + place_of(seen, pixel) * STRIP_RUNS;
#define COPY(count) ACROSS(at, count, WIDTH) to[at / WIDTH] = read_run(from + at * SIZE, count - at, LHS_ALIGN) - (float)LHS_ZERO(g.epilogue)
                if (SERIAL && count == STRIP) COPY(STRIP);
                else COPY(count);
            }
#endif
            SYNC;
            DOWN(span, spans.count, 1) ACROSS(j, CEIL_DIV(count, WIDTH), 1) {
                const int y = row_of(spans, span), x = (span - y * runs_x) * RUN;
                const bytes weights = PANEL(depthwise_weights, channel / STRIP, STRIP, KH * KW) + j * WIDTH * WEIGHT_SIZE;
                local run *to = mixed + (y * columns + x) * mixed_runs + strip / WIDTH + j;
                run sums[RUN];
                convolve(sums, halo + (y * STRIDE_Y * halo_width + x * STRIDE_X) * STRIP_RUNS + j, halo_width, weights);
                EACH(i, RUN) if (x + i < columns) to[i * mixed_runs] = activate_depthwise(sums[i], depthwise_a, depthwise_b);
            }
            SYNC;
        }
#if PROJECTS
        add_products(totals, (local const float *)mixed, block_k, outputs.count, g.rhs, n, hidden, first, depth);
#else
        finish_rows(g, mixed, mixed_runs, outputs, first, depth);
#endif
    }
#if PROJECTS
    SYNC;
    finish_rows(g, totals, runs_of(n), outputs, 0, n);
#endif
}
