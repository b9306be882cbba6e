// Depthwise convolution. A work-item computes ROWS x M0 output pixels of N0 channels, and keeps their weights in
// registers. Here n counts all filters, and channels past the last whole N0 are read one by one.
//
// -DROWS, -DM0, -DN0   the tile
// -DROW_LOOP           1 to keep one row of the filter at a time. The weights are then [tap, filter], not [filter, tap]
// -DMULTIPLIER         filters for each input channel
// -DWHOLE              1 where N0 divides the filters
// -DSHARED_PIXELS, -DSHARED_TAPS   a tap reads what the tap SHARED_TAPS later read for the pixel SHARED_PIXELS earlier
// -DOFFSET             int or long: what holds the place of every element of the input and the weights
// -DEXACT_FLOATS       1 to multiply and add 8-bit values as floats, where every sum is under 2^24
#define STARTS_SUMS !RESIDUAL_ALIGN
#include "gemm/gemm.h"
#include "gemm/buffer_image.h"

#define TAPS (KH * KW)
#define TAP_ROWS (ROW_LOOP ? 1 : KH)
#define COLUMN(pixel, tap) ((pixel) * STRIDE_X + (tap) * DILATION_X)
#define IN_PLACES(nbytes) (OFFSET)((nbytes) / PLACE_BYTES)
#if LHS_IMAGE
#define AT(tensor, row, offset) ((row) + (offset))
#else
// One 64-bit addition for each pixel, with either type.
#define AT(tensor, row, offset) (sizeof(OFFSET) == 4 ? (tensor) + ((row) + (offset)) : (tensor) + (row) + (offset))
#endif

#if EXACT_FLOATS
typedef float term;
#else
typedef sum term;
#endif

// A pixel in the padding is read from the nearest one, so that no load waits for a branch.
INLINE void load_pixel(term *to, Place pixel, bool present, term zero, int col, int valid LHS_ARGS) {
    real values[N0];
#if MULTIPLIER == 1 && WHOLE
    LOAD_LHS(values, N0, pixel);
#else
    EACH(j, N0) values[j] = load_one(pixel + ((col + min(j, valid - 1)) / MULTIPLIER - col / MULTIPLIER) * SIZE);
#endif
#if EXACT_FLOATS
    const float factor = present ? 1.0f : 0.0f, shift = present ? -zero : 0.0f;  // one instruction each, and not two
    EACH(j, N0) to[j] = values[j] * factor + shift;
#else
    EACH(j, N0) to[j] = present ? values[j] - zero : 0;
#endif
}

INLINE term weight_of(Gemm g, real value) {
#if INTEGER
    const uchar bits = value ^ (FLIP_RHS ? g.epilogue.rhs_flip : 0);
    return (RHS_SIGNED ? (char)bits : bits) - (HAS_RHS_ZERO ? RHS_ZERO(g.epilogue) : 0);
#else
    return value;
#endif
}

// For the rows of the filter from `first` on.
INLINE void load_weights(term to[TAP_ROWS][KW][N0], Gemm g, int first, int col, int valid) {
#if ROW_LOOP
    EACH(u, KW) {
        const bytes from = g.rhs + ((first * KW + u) * (OFFSET)g.n + col) * SIZE;
        real values[N0];
        if (WHOLE) load_run(values, N0, from, RHS_ALIGN);
        else EACH(j, N0) values[j] = load_one(from + min(j, valid - 1) * SIZE);
        EACH(j, N0) to[0][u][j] = weight_of(g, values[j]);
    }
#else
    real values[N0 * TAPS];
    const bytes from = g.rhs + (long)col * TAPS * SIZE;
    EACH(v, KH) EACH(u, KW) {
        const int tap = v * KW + u;
        if (WHOLE) load_run(values + tap * N0, N0, from + tap * N0 * SIZE, RHS_ALIGN);
        else EACH(j, N0) values[j * TAPS + tap] = load_one(from + (min(j, valid - 1) * TAPS + tap) * SIZE);
    }
    EACH(v, KH) EACH(u, KW) EACH(j, N0) to[v][u][j] = weight_of(g, values[j * TAPS + v * KW + u]);
#endif
}

kernel void conv_depthwise(GEMM_ARGS, DIVISOR_ARGS(tiles_c), DIVISOR_ARGS(tiles_x), DIVISOR_ARGS(tiles_y),
                           int tiles LHS_ARGS) {
    const Divisor along_c = DIVISOR(tiles_c), along_x = DIVISOR(tiles_x), along_y = DIVISOR(tiles_y);
    if (get_global_id(0) >= tiles) return;
    const int id = get_global_id(0), spot = divide(id, along_c), line = divide(spot, along_x);
    const int image = divide(line, along_y);
    const int col = (id - spot * tiles_c) * N0, x = (spot - line * tiles_x) * M0, y = (line - image * tiles_y) * ROWS;
    const int valid = WHOLE ? N0 : n - col, top_y = y * STRIDE_Y - top, left_x = x * STRIDE_X - left;
    OPEN_GEMM(g, 0);
    const OFFSET start = IN_PLACES((OFFSET)lhs_offset + image * (OFFSET)lhs_image + (OFFSET)(col / MULTIPLIER) * SIZE);
    const term zero = LHS_ZERO(g.epilogue);

    OFFSET offsets[M0][KW];
    EACH(i, M0) EACH(u, KW) offsets[i][u] = clamp(left_x + COLUMN(i, u), 0, width - 1) * IN_PLACES(lhs_stride);
    term sums[ROWS][M0][N0];
    EACH(r, ROWS) EACH(i, M0) start_run(sums[r][i], N0, g, 0, col);

    // A compiler that knew the number of turns would unroll the loop, and fill the registers again.
    const int all_taps = ROW_LOOP ? k : TAPS;
    _Pragma("unroll 1") for (int first = 0; first * KW < all_taps; first += TAP_ROWS) {
        term weights[TAP_ROWS][KW][N0];
        load_weights(weights, g, first, col, valid);
        // Rows of the tile ask for the same pixels. Loads are unconditional, so a compiler can make one of them.
        EACH(r, ROWS) EACH(v, TAP_ROWS) {
            const int at_y = top_y + (r * STRIDE_Y + (first + v) * DILATION_Y);
            const OFFSET row = start + clamp(at_y, 0, height - 1) * IN_PLACES(lhs_y);
            term pixels[M0][KW][N0];
            EACH(i, M0) EACH(u, KW) {
                if (i >= SHARED_PIXELS && u + SHARED_TAPS < KW) {
                    EACH(j, N0) pixels[i][u][j] = pixels[i - SHARED_PIXELS][u + SHARED_TAPS][j];
                } else {
                    const bool present = ((uint)at_y < (uint)height) & ((uint)(left_x + COLUMN(i, u)) < (uint)width);
                    load_pixel(pixels[i][u], AT(lhs, row, offsets[i][u]), present, zero, col, valid LHS_PASSED);
                }
                EACH(j, N0) sums[r][i][j] += pixels[i][u][j] * weights[v][u][j];
            }
        }
    }

    EACH(r, ROWS) EACH(i, M0) {
        // The sums move up, so that they stay in registers where this body is too long to be unrolled.
        sum totals[N0];
        EACH(j, N0) totals[j] = sums[r][0][j];
        EACH(later, M0 - 1) EACH(j, N0) sums[r][later][j] = sums[r][later + 1][j];
        if (y + r >= out_height || x + i >= out_width) continue;
        result finished[N0];
        const long pixel = (image * out_height + y + r) * out_width + x + i;
        finish_run(finished, totals, N0, g, pixel, col);
        /*POST_OPS store_post_ops(g, pixel, col, finished, N0); if (KEEPS_PRODUCT) */
        store_edge(g.out + pixel * g.out_stride + col * RESULT_SIZE, finished, N0, valid, OUT_ALIGN);
    }
}
