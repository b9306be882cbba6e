// Rows as the tensor cores take them, in 16 bits. A work-group makes one, and those past the last are zeros.
//
// -DTHREADS    work-items in a group: a power of two
// -DSCALED     1 to multiply each by a power of two that keeps it inside float16. `factors` gets what undoes that, times
//              the factor of the norm. It is NaN where the row is not finite
// -DTILE_M     0 for plain rows. Else they are the stages of block_wgmma.cl, as they are to lie in shared memory: tiles of
//              TILE_M lines of 64 steps, whose 16-byte parts are swizzled by the line's number. Within a chunk, pair j of
//              octet t becomes pair t of octet j, which is the order of block_fragments.h
#include "blocks/block_norm.h"
#include "nvidia/ptx.h"

#define TOP_EXPONENT 14

INLINE uint narrowed(float low, float high) {
#if INLINE_PTX
    return pack_halves(low, high);
#elif BFLOAT
    return to_bfloat(low) | (uint)to_bfloat(high) << 16;
#else
    uint both;
    vstore_half2_rte((float2)(low, high), 0, (half *)&both);
    return both;
#endif
}

kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) void block_rows(
    bytes lhs, long lhs_offset, long lhs_stride, out_bytes out, long out_stride, global float *factors, int m, int k NORM_ARGS) {
    const uint id = get_local_id(0), row = get_group_id(0), octets = 4 * CEIL_DIV((uint)k, CHUNK);
    const bytes from = lhs + lhs_offset + min((int)row, m - 1) * lhs_stride;
    OPEN_NORM(norm);
    float scale = 1;
#if SCALED
    local float squares[THREADS];
    local int top[1];
    if (id == 0) *top = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    float8 sums = 0;
    int8 bits = 0;
    _Pragma("unroll 4") for (uint octet = id; octet < octets; octet += THREADS) {
        const float8 x = load_eight(from, octet);
        sums += x * x, bits = max(bits, as_int8(weighted(x, norm, octet)) & 0x7FFFFFFF);
    }
    const int4 four = max(bits.lo, bits.hi);
    atomic_max(top, max(max(four.x, four.y), max(four.z, four.w)));
    if (NORM) add_up(squares, LANE_TOTAL(sums.lo + sums.hi), id, THREADS, 1);
    barrier(CLK_LOCAL_MEM_FENCE);
    const int largest = *top, exponent = max((largest >> 23) - 127 - TOP_EXPONENT, -126);
    const float undone = largest < as_int(INFINITY) ? as_float((127 + exponent) << 23) : NAN;
    scale = as_float((127 - exponent) << 23);
    if (id == 0) factors[row] = undone * (NORM ? norm_factor(norm, squares[0]) : 1);
#endif

    _Pragma("unroll 4") for (uint octet = id; octet < (TILE_M ? 8 * CEIL_DIV(octets, 8) : octets); octet += THREADS) {
        uint pairs[4] = {0};
        if (row < (uint)m && octet < octets) EACH(j, 4) {
            const uint at = (TILE_M ? octet / 4 * CHUNK + 8 * j + octet % 4 * 2 : 8 * octet + 2 * j) * SIZE;
            float x[2], weights[2] = {1, 1};
            load_run(x, 2, from + at, 2 * SIZE);
            if (NORM) load_run(weights, 2, norm.weights + at, 2 * SIZE);
            pairs[j] = narrowed(x[0] * weights[0] * scale, x[1] * weights[1] * scale);
        }
#if TILE_M
        const uint line = row % TILE_M, place = (octet / 8 * TILE_M + line) * 8 + (octet ^ line) % 8;
        ((global uint4 *)(out + row / TILE_M * out_stride))[place] = (uint4)(GATHER4(pairs));
#else
        ((global uint4 *)(out + row * out_stride))[octet] = (uint4)(GATHER4(pairs));
#endif
    }
}
