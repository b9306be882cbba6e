// A work-item's tile of M0 x N0 outputs, fed straight from global memory or an image: load, multiply, store.
// An operand's tile is [count][LINE], of which a step uses the first `depth` steps. 8-bit steps go four to a word.
//
// -DM0, -DN0, -DK0   the tile
// -DFLIP_RHS         1 where the signedness of an 8-bit rhs is known only from `rhs_flip`
#include "gemm/gemm.h"
#if INTEGER
#include "gemm/dot_product.h"
#endif

// The sums of 8-bit rows and columns that no other launch has made. They take the zero points out at the end.
#if HAS_LHS_ZERO && !COLUMN_SUMS
#define ADD_COLUMNS 1
#else
#define ADD_COLUMNS 0
#endif

typedef struct {
    sum at[M0][N0];
#if INTEGER
    int lhs_total[M0], rhs_total[N0];
#endif
} Sums;

INLINE void clear_sums(Sums *sums) {
    EACH(i, M0) EACH(j, N0) sums->at[i][j] = 0;
#if INTEGER
    EACH(i, M0) sums->lhs_total[i] = 0;
    EACH(j, N0) sums->rhs_total[j] = 0;
#endif
}

#if INTEGER
typedef uint factor;
#define LINE CEIL_DIV(K0, 4)
DEFINE_ACCESS(words, uint)

// Bytes after the last step are zeros.
INLINE void pack_line(factor *to, const real *from, const int depth) {
    EACH(i, CEIL_DIV(depth, 4)) {
        uchar four[4];
        EACH(j, 4) four[j] = 4 * i + j < depth ? from[4 * i + j] : 0;
        to[i] = as_uint((uchar4)(GATHER4(four)));
    }
}

INLINE void load_line(factor *to, const int depth, bytes from, const int align) {
    if (depth % 4 == 0 && align >= 4) {
        read_words(to, depth / 4, from, align);
    } else {
        real values[K0];
        load_run(values, depth, from, align);
        pack_line(to, values, depth);
    }
}
#else
typedef real factor;
#define LINE K0
INLINE void pack_line(factor *to, const real *from, const int depth) { EACH(step, depth) to[step] = from[step]; }
#define load_line load_run
#endif

// Where a loop reads `count` of a matrix's `extent` rows or columns, from `first` on: an address for each that lies
// along K, and otherwise one for all. The loop moves them, since not every compiler takes their products out of it.
INLINE void open_cursors(bytes *cursors, const int count, const bool along_k, bytes matrix, long stride, int first,
                         int extent, int k) {
    if (along_k) {
        EACH(i, count) cursors[i] = matrix + min(first + i, extent - 1) * stride + (long)k * SIZE;
    } else {
        cursors[0] = matrix + k * stride + (long)first * SIZE;
    }
}

// Loads a tile, and moves the cursors on by `advance` steps. Lines from `valid` on hold no meaning.
INLINE void load_tile(factor *tile, const int count, const int depth, const bool along_k, bytes *cursors, long stride,
                      int valid, const int advance, const int align) {
    if (along_k) {
        EACH(i, count) load_line(tile + i * LINE, depth, cursors[i], align), cursors[i] += advance * SIZE;
    } else {
        real turned[MAX_RUN][K0];
        EACH(step, depth) {
            real line[MAX_RUN];
            load_edge(line, count, cursors[0], valid, align);
            EACH(i, count) turned[i][step] = line[i];
            cursors[0] += stride;
        }
        cursors[0] += (advance - depth) * stride;
        EACH(i, count) pack_line(tile + i * LINE, turned[i], depth);
    }
}

#if INTEGER
// Four words that each hold a step of four lines become a word of four steps for each line: halves move, then bytes.
INLINE void transpose_bytes(factor *lines, uint4 steps) {
    const uint2 low = steps.hi << 16 | (steps.lo & 0xFFFF), high = steps.lo >> 16 | (steps.hi & 0xFFFF0000);
    const uint2 even = (uint2)(low.x, high.x), odd = (uint2)(low.y, high.y);
    const uint2 first = (even & 0x00FF00FF) | (odd << 8 & 0xFF00FF00);
    const uint2 second = (even >> 8 & 0x00FF00FF) | (odd & 0xFF00FF00);
    lines[0] = first.x, lines[LINE] = second.x, lines[2 * LINE] = first.y, lines[3 * LINE] = second.y;
}
#endif

// Loads the next tile. `whole` says that no tile reaches past the operand's edge, so the loop needs no branch.
INLINE void load_next_tile(factor *tile, const int count, const int depth, const bool along_k, bytes *cursors,
                           long stride, const bool whole, int valid, const int align) {
#if INTEGER
    if (whole && !along_k && count % 4 == 0 && depth % 4 == 0 && align >= 4) {
        EACH(quad, depth / 4) {
            uint words[MAX_RUN / 4][4];
            EACH(step, 4) {
                uint line[MAX_RUN / 4];
                read_words(line, count / 4, cursors[0], align), cursors[0] += stride;
                EACH(i, count / 4) words[i][step] = line[i];
            }
            EACH(i, count / 4) transpose_bytes(tile + 4 * i * LINE + quad, (uint4)(GATHER4(words[i])));
        }
        return;
    }
#endif
    load_tile(tile, count, depth, along_k, cursors, stride, whole ? count : valid, depth, align);
}

#if RHS_IMAGE || LHS_IMAGE || OUT_IMAGE
constant sampler_t ZERO_OUTSIDE = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP | CLK_FILTER_NEAREST;

// `count` elements of line `y` from element `x` on; both are multiples of 4.
INLINE void load_pixels(real *to, const int count, read_only image2d_t image, int x, int y) {
    EACH(i, count / 4) {
#if NATIVE_HALF
        const half4 pixel = read_imageh(image, ZERO_OUTSIDE, (int2)(x / 4 + i, y));
#else
        const float4 pixel = read_imagef(image, ZERO_OUTSIDE, (int2)(x / 4 + i, y));
#endif
        SCATTER4(to + 4 * i, pixel);
    }
}
#endif

#if INTEGER
INLINE void multiply_add(Sums *sums, const factor *a, const factor *b, const int depth, Epilogue e) {
    EACH(step, CEIL_DIV(depth, 4)) {
        const int count = MIN(4, depth - 4 * step);
        const uint ones = 0x01010101u >> 8 * (4 - count), flip = FLIP_RHS ? e.rhs_flip & ones * 0xFF : 0;
        uint lhs[M0], rhs[N0];
        EACH(i, M0) lhs[i] = shifted(a[i * LINE + step]);
        EACH(j, N0) rhs[j] = b[j * LINE + step] ^ flip;
        EACH(i, M0) EACH(j, N0) sums->at[i][j] = dot_product(lhs[i], rhs[j], sums->at[i][j]);
        if (HAS_RHS_ZERO) EACH(i, M0) {
            sums->lhs_total[i] = dot_product(lhs[i], ones, sums->lhs_total[i]) - count * (e.lhs_zero + LHS_SHIFT);
        }
        if (ADD_COLUMNS) EACH(j, N0) sums->rhs_total[j] = dot_product(ones, rhs[j], sums->rhs_total[j]);
    }
}

INLINE void settle_sums(Sums *sums, Epilogue e) {
    // Unsigned, since the terms may wrap around where the result does not.
    const uint lhs_zero = e.lhs_zero + LHS_SHIFT, rhs_zero = RHS_ZERO(e);
    EACH(i, M0) EACH(j, N0) sums->at[i][j] -= rhs_zero * sums->lhs_total[i] + lhs_zero * sums->rhs_total[j];
}
#else
INLINE void multiply_add(Sums *sums, const factor *a, const factor *b, const int depth, Epilogue e) {
    EACH(step, depth) EACH(i, M0) EACH(j, N0) sums->at[i][j] += a[i * K0 + step] * b[j * K0 + step];
}

INLINE void settle_sums(Sums *sums, Epilogue e) {}
#endif
