// The RMS norm as a product's prologue: each step of a row is multiplied by its weight, and the row by one factor.
// The factor may as well be applied to the row's sums.
//
// -DNORM   1 with a norm. Its weights are of the element type, and aligned and padded as a row of lhs is
#include "blocks/block_weights.h"

typedef struct { bytes weights; float epsilon; uint k; } Norm;

#if NORM
#define NORM_ARGS , bytes norm_weights, long norm_offset, float epsilon
#define OPEN_NORM(norm) const Norm norm = {norm_weights + norm_offset, epsilon, k}
#else
#undef NORM
#define NORM 0
#define NORM_ARGS
#define OPEN_NORM(norm) const Norm norm = {lhs, 0, k}
#endif

#define LANE_TOTAL(four) (((four).x + (four).z) + ((four).y + (four).w))

INLINE float8 load_eight(bytes row, uint octet) {
    real x[8];
    load_run(x, 8, row + (ulong)octet * (8 * SIZE), 16);
    return (float8)(GATHER4(x), GATHER4(x + 4));
}

INLINE float8 weighted(float8 x, Norm norm, uint octet) { return NORM ? x * load_eight(norm.weights, octet) : x; }

// The sum of the squares of every `stride`-th 16 steps of a row, from `first` on.
INLINE float squares_of(bytes row, Norm norm, uint first, uint stride) {
    float8 squares = 0;
    _Pragma("nounroll") for (uint at = first; at < 2 * CEIL_DIV(norm.k, CHUNK); at += stride) {
        const float8 low = load_eight(row, 2 * at), high = load_eight(row, 2 * at + 1);
        squares += low * low + high * high;
    }
    const float4 four = squares.lo + squares.hi;
    return LANE_TOTAL(four);
}

INLINE float norm_factor(Norm norm, float squares) { return rsqrt(squares / norm.k + norm.epsilon); }

// Adds up what a work-group's `threads` hold, in a fixed order, into `count` sums. Work-item i adds to shares[i % count].
// Both numbers are powers of two.
INLINE void add_up(local float *shares, float own, uint id, const uint threads, const uint count) {
    shares[id] = own;
    for (uint active = threads / 2; active >= count; active /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (id < active) shares[id] += shares[id + active];
    }
    if (threads > 1) barrier(CLK_LOCAL_MEM_FENCE);
}
