// The tensor cores take weights as float16, in which one past 65,504 is infinite although its products need not be.
// A sum that came out non-finite is therefore computed again in float32. The kernel defines lhs_pair.

// Steps 2 * pair and 2 * pair + 1 of an octet of a row of lhs.
INLINE uint lhs_pair(Gemm g, int row, uint chunk, uint octet, uint pair);

INLINE float lane_total(floats sums) { return (sums.x + sums.y) + (sums.z + sums.w); }

// Whether the sums that add up to this may have met such a weight.
#if BFLOAT
#define may_have_overflowed(total) false
#else
#define may_have_overflowed(total) !(fabs(total) < INFINITY)
#endif

// Of this work-group's slice of K, for a row of the result.
INLINE floats float32_sums(Gemm g, int row, int col) {
    const Columns columns = open_columns(g, col);
    floats sums = 0.0f;
    _Pragma("nounroll") for (uint at = 4 * FIRST_CHUNK(g); at < 4 * END_CHUNK(g); at++) {
        const uint chunk = at / 4, octet = at % 4;
        const Octet levels = load_octet(columns, chunk, octet);
        const Scaling scaling = scaling_of(load_block(columns, chunk, octet));
        EACH(pair, 4) {
            const uint both = lhs_pair(g, min(row, g.m - 1), chunk, octet, pair);
            const floats x = from_halves((shorts)((ushort)both, (ushort)(both >> 16), (ushort)0, (ushort)0));
            sums += x.x * weight(levels, 2 * pair, scaling) + x.y * weight(levels, 2 * pair + 1, scaling);
        }
    }
    return sums;
}
