// Quantized weights as the left operand of the tensor cores, which so compute the result's transpose: they take 16 rows
// on that side and as few as 8 on the other.
//
// A warp takes a panel, a chunk at a time. Lane 4g + t loads octet t of rows 4g to 4g + 3, which serve as rows g and
// g + 8 of two tiles. So the steps of a chunk are multiplied out of order, and lhs must be in the same order: its
// fragment for the chunk's two products is the 16 bytes of octet t.
#define LANES 4
#include "blocks/block_weights.h"
#include "nvidia/ptx.h"

#define LANE ((uint)get_local_id(0) % 32)
#define WARP ((uint)get_local_id(0) / 32)

// With SCALED, block_rows.cl has made the rows, and each has a factor.
#if SCALED
#define GRID_ARGS , DIVISOR_ARGS(groups_down), DIVISOR_ARGS(layer_groups), global const float *restrict factors
#define STORE_ROW(g, row, col, sums) store_vector(g, row, col, (sums) * factors[min((int)(row), m - 1)])
#else
#define GRID_ARGS , DIVISOR_ARGS(groups_down), DIVISOR_ARGS(layer_groups)
#define STORE_ROW store_vector
#endif

// Declares `g` and this work-group's place. Neighbours go down the rows, so that they share weights in the L2 cache.
#define OPEN_GROUP(g, down, across) \
    const Divisor per_column = DIVISOR(groups_down), per_layer = DIVISOR(layer_groups); \
    const int layer = divide(get_group_id(0), per_layer), in_layer = get_group_id(0) - layer * layer_groups; \
    const int across = divide(in_layer, per_column), down = in_layer - across * groups_down; \
    OPEN_GEMM(g, layer)

#ifndef SCALE_HALVES
// to = (levels - zero) * scale, in both halves.
#define SCALE_HALVES(to, levels, zero, scale) \
    __asm__("{.reg .b32 centred, both; sub.f16x2 centred, %1, %2; mov.b32 both, {%3, %3}; mul.f16x2 %0, centred, both;}" \
            : "=r"(to) : "r"(levels), "r"(zero), "h"(scale))
#endif

INLINE uint scale_halves(uint levels, uint zero, ushort scale) {
    uint pair;
    SCALE_HALVES(pair, levels, zero, scale);
    return pair;
}

typedef struct { uint at[2][2][4]; } Fragments;  // by product, tile and register

INLINE void put_pair(Fragments *to, const int pair, words rows) {
    const union { words whole; uint parts[LANES]; } from = {rows};
    EACH(row, LANES) to->at[pair / 2][row / 2][pair % 2 * 2 + row % 2] = from.parts[row];
}

INLINE Fragments expand(Octet o, Block block) {
    Fragments expanded;
#if !BFLOAT && SCALE == SCALE_HALF && ZERO <= ZERO_UCHAR && !HIGH_BITS
    // Two steps at a time. As in centred_level, the exponent of 1024 or 64 makes a level's lowest bit worth 1.
#if ZERO == ZERO_UCHAR
    const words zero = convert_uint4(block.zero) * 0x10001u;
#else
    const words zero = 0x10001u << (BITS - 1);
#endif
    EACH(pair, 4) {
        const uint shift = LEVEL_SHIFT(2 * pair), kept = shift % 8, exponent = (25 - kept) * 0x4000400u;
        const uint mask = ((1u << BITS) - 1) * 0x10001u << kept;
        const words l = masked_into(o.levels[LEVEL_WORD(2 * pair)] >> (shift - kept), mask, (words)exponent);
        const words z = zero << kept | exponent;
        const shorts s = block.scale;
        put_pair(&expanded, pair, (words)(scale_halves(l.x, z.x, s.x), scale_halves(l.y, z.y, s.y),
                                          scale_halves(l.z, z.z, s.z), scale_halves(l.w, z.w, s.w)));
    }
#else
    const Scaling s = scaling_of(block);
    EACH(pair, 4) {
        const floats even = weight(o, 2 * pair, s), odd = weight(o, 2 * pair + 1, s);
        put_pair(&expanded, pair, (words)(pack_halves(even.x, odd.x), pack_halves(even.y, odd.y),
                                          pack_halves(even.z, odd.z), pack_halves(even.w, odd.w)));
    }
#endif
    return expanded;
}

// From the two tiles' sums for 8 rows of the result: this lane's four columns of row 2t + `odd`.
INLINE floats lane_sums(const float *upper, const float *lower, const int odd) {
    return (floats)(upper[odd], upper[2 + odd], lower[odd], lower[2 + odd]);
}
