// Rounding lhs to 8 bits, for integer products with the weights' levels, and the RMS norm that may come before it.
//
// A rounded chunk is three uint4. Two hold its 32 levels, from -127 to 127, in the order of `level_bytes`. The third
// holds floats: the chunk's scale, and for each part the sum of its rounded values, with which the weights' zero points
// come out. A part is the steps of a chunk that share a scale of the weights.
// Rounded rows lie in tiles of M0, as [tile][chunk][row].
//
// -DRHS_SIGNED   1 where the dot product takes the weights' levels as signed bytes
#include "blocks/block_norm.h"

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

#define LARGER(a, b) ((a) > (b) ? (a) : (b))
#define WHOLE_NUMBERS 0x1.8p23f  // adding it rounds, and leaves the number in the lowest bits

// The two words of an octet's levels.
INLINE uint2 packed_octet(int8 levels) {
    const uint8 own = as_uint8(levels) & 255u;
    const uint4 pairs = BITS == 8 ? own.s0145 | own.s2367 << 8 : own.lo | own.hi << 8;
    return pairs.even | pairs.odd << 16;
}

// Of a chunk's four octets, times `factor`. If any value is not finite, the scale is NaN, and so is every sum with it.
INLINE void round_chunk(uint4 *to, const float8 *x, float factor) {
    int8 bits = 0;
    EACH(i, 4) bits = LARGER(bits, as_int8(x[i]) & 0x7FFFFFFF);
    const int4 four = LARGER(bits.lo, bits.hi);
    const int2 two = LARGER(four.lo, four.hi);
    const int largest = LARGER(LARGER(two.x, two.y), as_int(128 * FLT_MIN));
    const float step = as_float(largest) * (1.0f / 127), steps = 1 / step;

    int8 levels[4];
    EACH(i, 4) levels[i] = as_int8(x[i] * steps + WHOLE_NUMBERS) - as_int(WHOLE_NUMBERS);
    EACH(i, 2) to[i] = (uint4)(packed_octet(levels[2 * i]), packed_octet(levels[2 * i + 1]));

    const uint8 first = as_uint8(levels[0]) + as_uint8(levels[1]), second = as_uint8(levels[2]) + as_uint8(levels[3]);
    const uint4 low = first.lo + first.hi, high = second.lo + second.hi;
    const uint4 halves = (uint4)(low.lo, high.lo) + (uint4)(low.hi, high.hi);
    const int2 sums = as_int2(halves.even + halves.odd + (PARTS == 1 ? halves.zx + halves.wy : (uint2)0));
    const float scale = largest < as_int(INFINITY) ? step * factor : NAN;
    to[2] = as_uint4((float4)(1, (float)sums.x * SHARED_ZERO, (float)sums.y * SHARED_ZERO, 0) * scale);
}

// Rounds every `stride`-th chunk of a row from `first` on, into its place in a tile.
INLINE void round_row(global uint4 *to, bytes row, Norm norm, float factor, uint first, uint stride) {
    _Pragma("nounroll") for (uint chunk = first; chunk < CEIL_DIV(norm.k, CHUNK); chunk += stride) {
        float8 x[4];
        uint4 rounded[ROUNDED_PIECES];
        EACH(i, 4) x[i] = weighted(load_eight(row, 4 * chunk + i), norm, 4 * chunk + i);
        round_chunk(rounded, x, factor);
        EACH(i, ROUNDED_PIECES) to[chunk * TILE_PIECES + i] = rounded[i];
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
