// How the portable families read their operands. On Adreno an image is the only way through the L1 cache.
//
// -DLHS_IMAGE   1 to read lhs through an image
// -DRHS_IMAGE   1 to read the weights' levels through a buffer image of the panels, a pixel for each four rows.
//               Levels that are widened as they are loaded come from the buffer all the same
#include "blocks/block_norm.h"

#if LHS_IMAGE
#define IMAGE_ARGS , read_only image2d_t lhs_image
#define IMAGE_PASSED , lhs_image
typedef int Row;
#else
#define IMAGE_ARGS
#define IMAGE_PASSED
typedef bytes Row;
#endif
#if NORM
#define LHS_ARGS IMAGE_ARGS, Norm norm
#define LHS_PASSED IMAGE_PASSED, norm
#else
#define LHS_ARGS IMAGE_ARGS
#define LHS_PASSED IMAGE_PASSED
#endif
#if RHS_IMAGE
#define RHS_ARGS , read_only image1d_buffer_t rhs_image
#define RHS_PASSED , rhs_image
#else
#define RHS_ARGS
#define RHS_PASSED
#endif

// These products have no batch, and a compiler that knows it keeps the operands' addresses out of the registers.
// A kernel opens its Gemm again after the main loop, so that nothing of the output waits in them either.
#define OPEN_SLICE(g) \
    batches = batches_magic = 1, batches_shift = 0; \
    OPEN_GEMM(g, (int)get_group_id(2))

// A work-item's M0 rows of lhs. Those past the end repeat the last one. No `first + i` is kept for the stores.
INLINE void open_rows(Row *rows, Gemm g, int first) {
#if LHS_IMAGE
    EACH(i, M0) rows[i] = min(first, g.m - 1 - i) + i;
#else
    EACH(i, M0) rows[i] = g.lhs + (min(first, g.m - 1 - i) + i) * g.lhs_stride;
#endif
}

// `count` steps of a row, 4 or 8, from step 4 * (quad + later) on. `later` is a constant, which costs no addition.
// They have a norm's weights, but not its factor.
INLINE void load_lhs(real *to, const int count, Row row, uint quad, const int later LHS_ARGS) {
#if LHS_IMAGE
    EACH(j, count / 4) {
#if NATIVE_HALF
        const half4 four = read_imageh(lhs_image, (int2)(quad + later + j, row));
#else
        const float4 four = read_imagef(lhs_image, (int2)(quad + later + j, row));
#endif
        SCATTER4(to + 4 * j, four);
    }
#else
    load_run(to, count, row + (ulong)quad * (4 * SIZE) + later * 4 * SIZE, 16);
#endif
#if NORM
    real weights[8];
    load_run(weights, count, norm.weights + (ulong)quad * (4 * SIZE) + later * 4 * SIZE, 16);
    EACH(j, count) to[j] *= weights[j];
#endif
}

// The same columns, moved on to the group that has this chunk. A row's bytes fit 32 bits, and a panel's need not.
INLINE Columns columns_at(Columns c, uint chunk) {
    const uint passed = chunk / (GROUP / CHUNK) * GROUP_BYTES;
    const Columns moved = {c.panel + (ulong)passed * PANEL_ROWS, c.row, c.pixel + passed * (PANEL_ROWS / 16)};
    return moved;
}

INLINE void read_levels(Octet *to, Columns group, uint octet RHS_ARGS) {
    *to = load_octet(group, 0, octet);
#if RHS_IMAGE && KEPT == BITS
    EACH(i, OCTET_WORDS) {
        const int pixel = group.pixel + (octet * OCTET_WORDS + i) * (PANEL_ROWS / 4);
#if LANES == 8
        to->levels[i] = (words)(read_imageui(rhs_image, pixel), read_imageui(rhs_image, pixel + 1));
#elif LANES == 2
        const uint4 four = read_imageui(rhs_image, pixel);
        to->levels[i] = group.row % 4 ? four.hi : four.lo;
#else
        to->levels[i] = read_imageui(rhs_image, pixel);
#endif
    }
#endif
}

// Functions that returned these would leave an intrinsic behind that Oclgrind cannot run.
#define READ_BLOCK(c, chunk, octet) load_block(columns_at(c, chunk), (chunk) % (GROUP / CHUNK), octet)
#define READ_OCTET(to, c, chunk, octet) read_levels(to, columns_at(c, chunk), OCTET_IN_GROUP(chunk, octet) RHS_PASSED)
