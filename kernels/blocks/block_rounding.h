// Rounding lhs to 8 bits, for integer products with the weights' levels, and the RMS norm that may come before it.
//
// A rounded chunk is three uint4. Two hold its 32 levels, from -127 to 127, in the order of `level_bytes`. The third
// holds floats: the chunk's scale, and for each part the sum of its rounded values, with which the weights' zero points
// come out. A part is the steps of a chunk that share a scale of the weights.
// Rounded rows lie in tiles of M0, as [tile][chunk][row].
//
// -DRHS_SIGNED   1 where the dot product takes the weights' levels as signed bytes
// A kernel that keeps rounded rows in local memory defines ROUNDED_IN as that.
#include "blocks/block_norm.h"

#ifndef ROUNDED_IN
#define ROUNDED_IN global
#endif
#define ROUNDED_PIECES 3
#define TILE_PIECES (M0 * ROUNDED_PIECES)
#define PARTS CEIL_DIV(CHUNK, BLOCK)
#define PART_QUADS (CHUNK / 4 / PARTS)

// Smaller levels are the same bytes with either signedness.
#if BITS == 8 && RHS_SIGNED
#define LEVEL_OFFSET 128
#else
#define LEVEL_OFFSET 0
#endif
// A zero point that all weights share is already in the rounded chunk's sums.
#define SHARED_ZERO (ZERO == ZERO_MIDDLE ? 1 << (BITS - 1) : 1)

// A loop over `count` pieces of a chunk. There is always a chunk `left`, but no compiler knows that, so none unrolls
// the loop and keeps all the pieces in a GPU's registers.
#if defined(__x86_64__) || defined(__aarch64__)
#define EACH_PIECE(i, count, left) EACH(i, count)
#else
#define EACH_PIECE(i, count, left) _Pragma("nounroll") for (uint i = 0; i < min((uint)(count), (count) * (left)); i++)
#endif

#define LARGER(a, b) ((a) > (b) ? (a) : (b))
#define LEAST_LARGEST as_int(128 * FLT_MIN)  // keeps a chunk's step a normal number
#define WHOLE_NUMBERS 0x1.8p23f  // adding it rounds, and leaves the number in the lowest bits

// The two words of an octet's levels.
INLINE uint2 packed_octet(uint8 levels) {
    const uint8 own = levels & 255u;
    const uint4 pairs = BITS == 8 ? own.s0145 | own.s2367 << 8 : own.lo | own.hi << 8;
    return pairs.even | pairs.odd << 16;
}

// Rounds a chunk of a row, times the norm's weights and `factor`. Returns the sum of the squares that it read.
// If any value is not finite the scale is NaN, and so is every sum with it.
INLINE float round_chunk(ROUNDED_IN uint4 *to, bytes row, Norm norm, float factor, uint chunk) {
    const uint chunks = CEIL_DIV(norm.k, CHUNK);
    int4 bits = 0;
    float4 squares = 0;
    EACH_PIECE(i, 4, chunks - chunk) {
        const float8 x = load_eight(row, 4 * chunk + i);
        const int8 own = as_int8(weighted(x, norm, 4 * chunk + i)) & 0x7FFFFFFF;
        bits = LARGER(bits, LARGER(own.lo, own.hi));
        squares += x.lo * x.lo + x.hi * x.hi;
    }
    const int2 two = LARGER(bits.lo, bits.hi);
    const int largest = LARGER(LARGER(two.x, two.y), LEAST_LARGEST);
    const float step = as_float(largest) * (1.0f / 127), steps = 1 / step;

    uint4 early = 0, every = 0;
    EACH_PIECE(i, 4, chunks - chunk) {
        const uint8 levels = as_uint8(weighted(load_eight(row, 4 * chunk + i), norm, 4 * chunk + i) * steps + WHOLE_NUMBERS);
        ((ROUNDED_IN uint2 *)to)[i] = packed_octet(levels);
        every += levels.lo + levels.hi - 2 * as_uint(WHOLE_NUMBERS);
        if (PARTS == 2 && i == 1) early = every;
    }
    const int first = as_int(LANE_TOTAL(early)), total = as_int(LANE_TOTAL(every));
    const float2 sums = (float2)(PARTS == 1 ? total : first, total - first) * SHARED_ZERO;
    to[2] = as_uint4((float4)(1, sums, 0) * (largest < as_int(INFINITY) ? step * factor : NAN));
    return LANE_TOTAL(squares);
}

// Rounds every `stride`-th chunk of a row from `first` on, into its place in a tile.
INLINE void round_row(ROUNDED_IN uint4 *to, bytes row, Norm norm, float factor, uint first, uint stride) {
    _Pragma("nounroll") for (uint chunk = first; chunk < CEIL_DIV(norm.k, CHUNK); chunk += stride) {
        round_chunk(to + chunk * TILE_PIECES, row, norm, factor, chunk);
    }
}

// Four levels of each row of weights, as the dot product takes them.
INLINE words quad_of(Octet o, const int quad) { return level_bytes(o, quad) ^ LEVEL_OFFSET * 0x01010101u; }

// Adds a part: `products` of its levels, the chunk's `scale`, and the part's `total`.
INLINE floats add_part(floats sums, floats products, Scaling s, float scale, float total) {
    if (ZERO == ZERO_MINIMUM) return (sums + s.scale * (products * scale)) - s.zero * total;
    if (ZERO != ZERO_MIDDLE) return sums + s.scale * (products * scale - (s.zero - LEVEL_OFFSET) * total);
    return sums + s.scale * (LEVEL_OFFSET ? products * scale : products * scale - total);
}
