// A work-item's products of a tile of rounded rows with its columns of weights, by a GPU's dot-product instruction.
//
// -DM0, -DLANES     a work-item's rows and columns
// -DK0              steps in a turn of the loop: 16 or 32. Fewer take fewer registers
#include "blocks/block_operands.h"
#include "blocks/block_rounding.h"
#include "gemm/dot_product.h"

// A chunk of a tile. The image has a line for each tile.
#if LHS_IMAGE
typedef int2 Tile;
#define PIECE(tile, i) read_imageui(lhs_image, (tile) + (int2)(i, 0))
#else
typedef ROUNDED_IN const uint4 *Tile;
#define PIECE(tile, i) (tile)[i]
#endif

typedef VECTOR(int) ints;

INLINE ints add_quad(ints sums, uint x, words levels) {
    sums.s0 = dot_product(x, levels.s0, sums.s0), sums.s1 = dot_product(x, levels.s1, sums.s1);
#if LANES == 4
    sums.s2 = dot_product(x, levels.s2, sums.s2), sums.s3 = dot_product(x, levels.s3, sums.s3);
#endif
    return sums;
}

// Adds a chunk. It is one of those up to `end`.
INLINE void multiply_chunk(floats *sums, Tile tile, Columns columns, uint chunk, uint end IMAGE_ARGS RHS_ARGS) {
    const Columns group = columns_at(columns, chunk);
    const uint within = chunk % (GROUP / CHUNK);
    ints totals[M0];
    EACH(i, M0) totals[i] = 0;
#if K0 == 32
    EACH(side, 2) {
#else
    EACH_PIECE(side, 2, end - chunk) {
#endif
        words quads[4];
        EACH(j, 2) {
            Octet o;
            read_levels(&o, group, 4 * within + 2 * side + j RHS_PASSED);
            EACH(quad, 2) quads[2 * j + quad] = quad_of(o, quad);
        }
        EACH(i, M0) {
            const uint4 x = PIECE(tile, ROUNDED_PIECES * i + side);
            const ints two = add_quad(add_quad(PARTS == 2 ? (ints)0 : totals[i], x.x, quads[0]), x.y, quads[1]);
            totals[i] = add_quad(add_quad(two, x.z, quads[2]), x.w, quads[3]);
        }
#if PARTS == 1
    }
    {
        const uint side = 0;
#endif
        const Scaling s = scaling_of(load_block(group, within, 2 * side));
        EACH(i, M0) {
            const float4 numbers = as_float4(PIECE(tile, ROUNDED_PIECES * i + 2));
            sums[i] = add_part(sums[i], CONVERT(float, totals[i]), s, numbers.x, side ? numbers.z : numbers.y);
        }
    }
}
