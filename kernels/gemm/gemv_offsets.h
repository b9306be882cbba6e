// The main loop of matmul_gemv.cl for GPUs with few registers and no 64-bit addition: it moves offsets into the
// operands' buffers, or numbers of pixels, and these are clamped beforehand so that it has no edges.
//
// -DOFFSET               uint or ulong: what holds the place of every element of both operands
// -DLHS_RUN, -DRHS_RUN   how many of a tile's rows or columns one load takes. It divides the operand's, and is 1 along K
// -DLHS_IMAGE, -DRHS_BUFFER_IMAGE   set where that operand is read through an image
#include "gemm/buffer_image.h"

#if RHS_BUFFER_IMAGE
#define IMAGE_ARGS LHS_ARGS, read_only image1d_buffer_t rhs_pixels
#define IMAGES LHS_PASSED, rhs_pixels
#else
#define RHS_BUFFER_IMAGE 0
#define IMAGE_ARGS LHS_ARGS
#define IMAGES LHS_PASSED
#endif

// `left` is a constant: true for lhs.
#define COUNT(left) ((left) ? M0 : N0)
#define RUN(left) ((left) ? LHS_RUN : RHS_RUN)
#define ALONG_K(left) ((left) ? !ADJ_LHS : ADJ_RHS)
#define ALIGN(left) ((left) ? LHS_ALIGN : RHS_ALIGN)
#define UNIT(left) (((left) ? LHS_IMAGE : RHS_BUFFER_IMAGE) ? 4 * SIZE : 1)
#define WIDE COUNT(WIDE_M)
#define THIN COUNT(!WIDE_M)

// Runs past the operand's `extent` repeat its last.
INLINE void open_offsets(OFFSET *offsets, const bool left, OFFSET matrix, OFFSET stride, int first, int extent, int k) {
    EACH(i, COUNT(left) / RUN(left)) {
        const OFFSET line = min(first + i * RUN(left), extent - RUN(left));
        offsets[i] = (matrix + (ALONG_K(left) ? line * stride + (OFFSET)k * SIZE : k * stride + line * SIZE)) / UNIT(left);
    }
}

INLINE void read_run(real *to, const int count, const bool left, bytes buffer, OFFSET offset IMAGE_ARGS) {
#if LHS_IMAGE
    if (left) load_from_image(to, count, lhs_pixels, offset);
#endif
#if RHS_BUFFER_IMAGE
    if (!left) load_from_image(to, count, rhs_pixels, offset);
#endif
    if (UNIT(left) == 1) load_run(to, count, buffer + offset, ALIGN(left));
}

// Reads a tile, and moves its offsets on by `advance` steps. `stride` is in their unit.
INLINE void read_tile(factor *tile, const bool left, bytes buffer, OFFSET *offsets, OFFSET stride,
                      int advance IMAGE_ARGS) {
    if (ALONG_K(left)) {
        EACH(i, COUNT(left)) {
#if INTEGER
            load_line(tile + i * LINE, K0, buffer + offsets[i], ALIGN(left));
#else
            read_run(tile + i * LINE, K0, left, buffer, offsets[i] IMAGES);
#endif
            offsets[i] += advance * SIZE / UNIT(left);
        }
    } else {
        real turned[MAX_RUN][K0];
        EACH(step, K0) EACH(i, COUNT(left) / RUN(left)) {
            real line[MAX_RUN];
            read_run(line, RUN(left), left, buffer, offsets[i] IMAGES);
            EACH(j, RUN(left)) turned[i * RUN(left) + j][step] = line[j];
            offsets[i] += step < K0 - 1 ? stride : (advance - step) * stride;
        }
        EACH(i, COUNT(left)) pack_line(tile + i * LINE, turned[i], K0);
    }
}

#define READ_LHS(tile, steps) read_tile(tile, true, lhs, rows, lhs_stride, steps IMAGES)
#define READ_RHS(tile, steps) read_tile(tile, false, rhs, columns, rhs_stride, steps IMAGES)
#if WIDE_M
#define READ_WIDE READ_LHS
#define READ_THIN READ_RHS
#else
#define READ_WIDE READ_RHS
#define READ_THIN READ_LHS
#endif

// Takes K0 steps from `first` on, and from each place after it that the other work-items leave, up to `end`.
INLINE void take_whole_steps(Sums *sums, Gemm g, bytes lhs, bytes rhs, int row, int col, int first, int end IMAGE_ARGS) {
    const int advance = GROUP_K * K0, member = SHARERS > 1 ? MEMBER : 0;
    const OFFSET lhs_stride = g.lhs_stride / UNIT(true), rhs_stride = g.rhs_stride / UNIT(false);
    OFFSET rows[M0], columns[N0];
    open_offsets(rows, true, g.lhs - lhs, g.lhs_stride, row, g.m, first + (WIDE_M ? 0 : member * advance));
    open_offsets(columns, false, g.rhs - rhs, g.rhs_stride, col, g.n, first + (WIDE_M ? member * advance : 0));

    _Pragma("nounroll") for (int at = first; at < end;) {
        factor wide[WIDE * LINE], thin[THIN * LINE];
#if SUBGROUPS && !K_FIRST
        // Each member loads the thin operand for one of the next turns, and hands it to all when that turn comes.
        factor held[THIN * LINE];
        EACH(i, THIN * LINE) held[i] = 0;
        if (member * advance < end - at) READ_THIN(held, SHARERS * advance);
        _Pragma("nounroll") for (uint turn = 0; turn < SHARERS && at < end; turn++)
#endif
        {
#if SUBGROUPS && !K_FIRST
            EACH(i, THIN) EACH(j, LINE) {
                const passed own = held[i * LINE + j];
                thin[i * LINE + j] = SHARERS > 1 ? sub_group_broadcast(own, turn) : own;
            }
#else
            READ_THIN(thin, advance);
#endif
            READ_WIDE(wide, advance);
#if WIDE_M
            multiply_add(sums, wide, thin, K0, g.epilogue);
#else
            multiply_add(sums, thin, wide, K0, g.epilogue);
#endif
            at += advance;
        }
    }
}
