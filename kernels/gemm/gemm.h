// The operands of a matrix product, as every family sees them. With a window, lhs is a convolution's input read as a
// matrix that has a row for each output pixel, and the batch is the convolution's groups.
//
// -DADJ_LHS, -DADJ_RHS                     1 where the operand is stored transposed
// -DLHS_ALIGN, -DRHS_ALIGN, -DOUT_ALIGN    the alignment in bytes of every row: 1 to 16
// -DPARTIAL    1 where `out` takes raw sums, a matrix for each slice of K, for reduce.cl to finish
// -DWINDOW     1 for a convolution, with -DKH, -DKW, -DSTRIDE_Y, -DSTRIDE_X, -DDILATION_Y and -DDILATION_X
// -DRESIDUAL_ALIGN   set where a matrix is added before the activation: what divides its rows' addresses and length
// -DIN_PLACE         1 where that matrix is `out`
//
// 8-bit products sum raw values, and their zero points are taken out at the end. An element may be a word of them.
// -DLHS_SIGNED, -DRHS_SIGNED       their types
// -DHAS_LHS_ZERO, -DHAS_RHS_ZERO   0 where that zero point is known to be 0
// -DROW_SUMS                       1 with the sum of each row of lhs, less its zero point at each step
// -DCOLUMN_SUMS                    1 with the sum of each column of rhs
// -DLHS_SHIFT                      what the kernel adds to each value of lhs
//
// Where a call has post-ops, each block comment that begins with POST_OPS becomes code: see post_ops.h.
#include "common/epilogue.h"

#if INTEGER
typedef int partial;
#else
typedef float partial;
#endif
DEFINE_ACCESS(partials, partial)

// What a convolution's padding reads as.
#if HAS_LHS_ZERO
#define PADDING(g) ((uchar)(g).epilogue.lhs_zero * 0x01010101u)
#else
#define PADDING(g) 0
#endif
#define RHS_ZERO(e) ((e).rhs_zero + 128 * (LHS_SIGNED - RHS_SIGNED))

#if ROW_SUMS || COLUMN_SUMS
#define SUMS_ARGS global const int *row_sums, long row_sums_batch, global const int *column_sums, long column_sums_batch,
#define SUMS_FIELDS(batch) row_sums + (batch) * row_sums_batch, column_sums + (batch) * column_sums_batch,
#else
#define SUMS_ARGS
#define SUMS_FIELDS(batch)
#endif

#define MATRIX_ARGS(type, name) type name, long name##_offset, long name##_batch, long name##_stride

#if RESIDUAL_ALIGN
#if IN_PLACE
#define RESIDUAL_ARGS MATRIX_ARGS(bytes, residual),
#else
#define RESIDUAL_ARGS MATRIX_ARGS(bytes restrict, residual),  // so that its loads need not wait for earlier stores
#endif
#define RESIDUAL_FIELDS(batch) residual + residual_offset + (batch) * residual_batch, residual_stride,
#else
#define IN_PLACE 0
#define RESIDUAL_ARGS
#define RESIDUAL_FIELDS(batch)
#endif

#if WINDOW
typedef struct {
    long image_stride, y_stride;
    int height, width, top, left, unused;
    Divisor out_height, out_width, channels;
} Window;
#define WINDOW_ARGS \
    long lhs_image, long lhs_y, int height, int width, int top, int left, DIVISOR_ARGS(out_height), \
    DIVISOR_ARGS(out_width), DIVISOR_ARGS(channels),
#define WINDOW_FIELDS \
    {lhs_image, lhs_y, height, width, top, left, 0, DIVISOR(out_height), DIVISOR(out_width), DIVISOR(channels)},
#else
#define WINDOW 0
#define WINDOW_ARGS
#define WINDOW_FIELDS
#endif

typedef struct {
    bytes lhs, rhs;
    out_bytes out;
    long lhs_stride, rhs_stride, out_stride;
    int m, n, k_begin, k_end, first_channel, unused;
#if WINDOW
    Window window;
#endif
#if RESIDUAL_ALIGN
    bytes residual;
    long residual_stride;
#endif
#if ROW_SUMS || COLUMN_SUMS
    global const int *row_sums, *column_sums;
#endif
    Epilogue epilogue;
    /*POST_OPS PostOps post_ops; */
} Gemm;

#define GEMM_ARGS \
    /*POST_OPS POST_OP_ARGS, */ \
    MATRIX_ARGS(bytes, lhs), MATRIX_ARGS(bytes, rhs), MATRIX_ARGS(out_bytes, out), int m, int n, int k, \
    int k_slice, DIVISOR_ARGS(batches), int batch_channels, WINDOW_ARGS RESIDUAL_ARGS SUMS_ARGS EPILOGUE_ARGS

// Declares `batch` and the Gemm `g` of a layer, which is a slice of K of one matrix in the batch.
#define OPEN_GEMM(g, layer) \
    const Divisor batch_count = DIVISOR(batches); \
    const int slice = divide(layer, batch_count), batch = (layer) - slice * batches; \
    const Gemm g = { \
        lhs + lhs_offset + batch * lhs_batch, rhs + rhs_offset + batch * rhs_batch, \
        out + out_offset + (layer) * out_batch, lhs_stride, rhs_stride, out_stride, m, n, \
        slice * k_slice, slice * k_slice + min(k_slice, k - slice * k_slice), batch * batch_channels, 0, \
        WINDOW_FIELDS RESIDUAL_FIELDS(batch) SUMS_FIELDS(batch) EPILOGUE \
        /*POST_OPS , POST_OP_FIELDS(batch_channels ? 0 : batch * m) */}

#if WINDOW
// The top left corner of an output pixel's window, which may lie in the padding.
typedef struct { bytes at; int y, x; } Corner;
// A step of the reduction, relative to a corner.
typedef struct { long offset; int y, x, channel, unused; } Tap;

INLINE Corner corner_of(Gemm g, int pixel) {
    const int line = divide(pixel, g.window.out_width), image = divide(line, g.window.out_height);
    const int y = (line - image * g.window.out_height.value) * STRIDE_Y - g.window.top;
    const int x = (pixel - line * g.window.out_width.value) * STRIDE_X - g.window.left;
    const Corner corner = {g.lhs + image * g.window.image_stride + y * g.window.y_stride + x * g.lhs_stride, y, x};
    return corner;
}

INLINE Tap tap_at(Gemm g, uint position, int channel) {
    const int y = position / KW * DILATION_Y, x = position % KW * DILATION_X;
    const Tap tap = {y * g.window.y_stride + x * g.lhs_stride + channel * SIZE, y, x, channel, 0};
    return tap;
}

INLINE Tap tap_of(Gemm g, int k) {
    const int position = divide(k, g.window.channels);
    return tap_at(g, position, k - position * g.window.channels.value);
}

INLINE bool inside(Gemm g, Corner corner, Tap tap) {
    return ((uint)(corner.y + tap.y) < (uint)g.window.height) & ((uint)(corner.x + tap.x) < (uint)g.window.width);
}
#endif

#if INTEGER
// For an element inside the output. Unsigned, since the terms may wrap around where the result does not.
INLINE result finish_integer(Gemm g, uint total, int row, long col) {
#if ROW_SUMS
    total -= (uint)RHS_ZERO(g.epilogue) * g.row_sums[row];
#endif
#if COLUMN_SUMS
    total -= (uint)(g.epilogue.lhs_zero + LHS_SHIFT) * g.column_sums[col];
#endif
    return finish(g.epilogue, total, g.first_channel + col);
}
#endif

// Runs are of `count` elements from (row, col) on, where `count` divides `col`. Those outside the output hold no
// meaning: loads are moved inside it, so that no branch comes between them.
#if RESIDUAL_ALIGN
INLINE void load_residual(real *to, const int count, Gemm g, int row, int col) {
    const int width = MIN(count & -count, RESIDUAL_ALIGN / SIZE);
    const bytes line = g.residual + min(row, g.m - 1) * g.residual_stride;
    EACH(i, count) to[i] = 0;
    EACH(i, count / width) {
        if (IN_PLACE && (row >= g.m || col + i * width >= g.n)) continue;  // another work-item writes what is there
        load_run(to + i * width, width, line + (long)min(col + i * width, g.n - width) * SIZE, RESIDUAL_ALIGN);
    }
}
#endif

// A kernel that defines STARTS_SUMS gets its first sums from start_run. Where they can, those hold the bias and the
// residual, whose loads then wait together with the operands' first, and not after the last.
#if STARTS_SUMS && !INTEGER && !NATIVE_HALF && !PARTIAL && !ALPHA && (BIAS || RESIDUAL_ALIGN)
#define ADDS_FIRST 1
INLINE void start_run(sum *sums, const int count, Gemm g, int row, int col) {
#if RESIDUAL_ALIGN
    load_residual(sums, count, g, row, col);
#endif
    if (BIAS) EACH(i, count) {
        const float bias = load_one(g.epilogue.bias + (long)(g.first_channel + min(col + i, g.n - 1)) * SIZE);
#if RESIDUAL_ALIGN
        sums[i] += bias;
#else
        sums[i] = bias;
#endif
    }
}

INLINE void finish_run(result *to, const sum *sums, const int count, Gemm g, int row, int col) {
    EACH(i, count) to[i] = FUNCTION(sums[i], g.epilogue.a, g.epilogue.b);
}
#else
#define ADDS_FIRST 0
#define start_run(sums, count, g, row, col) EACH(started, count) (sums)[started] = 0

INLINE void finish_run(result *to, const sum *sums, const int count, Gemm g, int row, int col) {
#if RESIDUAL_ALIGN
    real added[MAX_RUN];
    load_residual(added, count, g, row, col);
#endif
    EACH(i, count) {
#if INTEGER
        to[i] = finish_integer(g, sums[i], min(row, g.m - 1), min(col + i, g.n - 1));
#else
        const int channel = g.first_channel + min(col + i, g.n - 1);
#if RESIDUAL_ALIGN
        to[i] = finish(g.epilogue, g.epilogue.alpha * sums[i] + added[i], channel);
#else
        to[i] = finish(g.epilogue, g.epilogue.alpha * sums[i], channel);
#endif
#endif
    }
}
#endif

// Of a finished run that starts inside the output. Unless KEEPS_PRODUCT, that need not be stored itself.
/*POST_OPS INLINE void store_post_ops(Gemm g, int row, int col, const result *finished, const int count); */

// Stores those of `count` sums from (row, col) on that are inside the output.
INLINE void store_sums(Gemm g, int row, int col, const sum *sums, const int count) {
    const int valid = g.n - col;
    if (row >= g.m || valid <= 0) return;
#if PARTIAL
    const out_bytes to = g.out + row * g.out_stride + (long)col * 4;
    partial raw[MAX_RUN];
    EACH(i, count) raw[i] = sums[i];
    if (valid >= count) {
        write_partials(to, raw, count, OUT_ALIGN);
    } else {
        EACH(i, count - 1) if (i < valid) ((global partial *)to)[i] = raw[i];
    }
#else
    result finished[MAX_RUN];
    finish_run(finished, sums, count, g, row, col);
    /*POST_OPS store_post_ops(g, row, col, finished, count); if (KEEPS_PRODUCT) */
    store_edge(g.out + row * g.out_stride + (long)col * RESULT_SIZE, finished, count, valid, OUT_ALIGN);
#endif
}
