// One row by quantized weights, in about one work-group for each compute unit. The first weights are on their way to
// the registers before the row is read, which the work-items then round together, an octet each.
//
// -DTHREADS   work-items in a group: whole warps
// -DGROUP_N   of those, across the columns
// -DGROUP_K   along K. The rest only round
// -DCHUNKS    of the row
// -DAHEAD     chunks of weights that a work-item has loaded ahead
// -DCONSTANT_RHS   0 where an earlier launch of the same run may write the weights
#define STARTS_SUMS 1
#define ROUNDED_IN local
#define ALWAYS_INLINE 1  // Mesa crashes on a call that leads to `exchanged`
#include "blocks/block_dots.h"
#include "common/warps.h"

#define OCTETS (4 * CHUNKS)
#define ADDERS (GROUP_K <= 16 ? 1 : GROUP_K <= 64 ? 8 : 16)  // of the shares of a run of columns, before one adds theirs

typedef struct { Octet octets[4]; Block blocks[PARTS]; } Weights;

INLINE void load_weights(Weights *to, Columns columns, uint chunk) {
    EACH(i, 4) to->octets[i] = load_octet(columns, chunk, i);
    EACH(i, PARTS) to->blocks[i] = load_block(columns, chunk, 2 * i);
}

// As round_chunk does it, by four neighbouring work-items. The chunk's last float is the sum of its squares.
INLINE void round_octet(local uint4 *rounded, uint octet, float8 x, float8 normed, local float *exchange) {
    const int8 bits = as_int8(normed) & 0x7FFFFFFF;
    const int4 four = LARGER(bits.lo, bits.hi);
    int largest = max(max(max(four.x, four.y), max(four.z, four.w)), LEAST_LARGEST);
    EACH_BIT(bit, 1, 4) largest = max(largest, as_int(exchanged(as_float(largest), bit, exchange)));
    const float step = as_float(largest) * (1.0f / 127);
    const float8 whole = normed * (1 / step) + WHOLE_NUMBERS, levels = whole - WHOLE_NUMBERS;
    const float first = sum_across(LANE_TOTAL(levels.lo + levels.hi), 1, 4 / PARTS, exchange);
    const float second = PARTS == 2 ? exchanged(first, 2, exchange) : 0;
    const float squares = NORM ? sum_across(LANE_TOTAL(x.lo * x.lo + x.hi * x.hi), 1, 4, exchange) : 0;
    if (octet >= OCTETS) return;
    local uint4 *to = rounded + octet / 4 * ROUNDED_PIECES;
    ((local uint2 *)to)[octet % 4] = packed_octet(as_uint8(whole));
    const float3 numbers = (float3)(1, first * SHARED_ZERO, second * SHARED_ZERO) * (largest < as_int(INFINITY) ? step : NAN);
    if (octet % 4 == 0) to[2] = as_uint4((float4)(numbers, squares));
}

INLINE void add_chunk(floats *sums, float *squares, local const uint4 *rounded, const Weights *w) {
    const float4 numbers = as_float4(rounded[2]);
    ints totals = 0;
    EACH(side, 2) {
        const uint4 x = rounded[side];
        totals = add_quad(add_quad(totals, x.x, quad_of(w->octets[2 * side], 0)), x.y, quad_of(w->octets[2 * side], 1));
        totals = add_quad(add_quad(totals, x.z, quad_of(w->octets[2 * side + 1], 0)), x.w, quad_of(w->octets[2 * side + 1], 1));
        if (PARTS == 1 && !side) continue;
        const int part = side % PARTS;
        *sums = add_part(*sums, CONVERT(float, totals), scaling_of(w->blocks[part]), numbers.x, part ? numbers.z : numbers.y);
        totals = 0;
    }
    *squares += numbers.w;
}

kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) void block_int8_row(GEMM_ARGS NORM_ARGS) {
    local uint4 rounded[CHUNKS * ROUNDED_PIECES];
    local floats shares[THREADS];
    local float all_squares[THREADS];
    local float exchange[EXCHANGE_WORDS];
    const uint id = get_local_id(0), lane = id / GROUP_N;
    const int row = get_group_id(1), col = (get_group_id(0) * GROUP_N + id % GROUP_N) * LANES;
    OPEN_SLICE(g);
    OPEN_NORM(norm);
    const Columns columns = open_columns(g, col);
    const uint first = lane < GROUP_K && col < n ? lane : CHUNKS;
    if (NORM) for (uint at = 128 * id; at < CHUNKS * CHUNK * SIZE; at += 128 * THREADS) fetch_ahead(norm.weights + at);
    if (!CONSTANT_RHS) AWAIT_INPUTS();
    // What is set only in some work-items starts from zeros. As a phase it would else hold its registers for good.
    Weights held[AHEAD] = {0};
    EACH(i, AHEAD) if (first + i * GROUP_K < CHUNKS) load_weights(held + i, columns, first + i * GROUP_K);
    AWAIT_INPUTS();

    sum totals[LANES] = {0};
    if (lane == 0) start_run(totals, LANES, g, row, col);
    float8 x[CEIL_DIV(OCTETS, THREADS)] = {0}, normed[CEIL_DIV(OCTETS, THREADS)] = {0};
    EACH(i, CEIL_DIV(OCTETS, THREADS)) if (IN_SOME_WARPS(i * THREADS + id / WARP_SIZE * WARP_SIZE < OCTETS)) {
        const uint octet = min(i * THREADS + id, OCTETS - 1u);
        x[i] = load_eight(g.lhs + row * g.lhs_stride, octet), normed[i] = weighted(x[i], norm, octet);
    }
    EACH(i, CEIL_DIV(OCTETS, THREADS)) if (IN_SOME_WARPS(i * THREADS + id / WARP_SIZE * WARP_SIZE < OCTETS)) {
        round_octet(rounded, i * THREADS + id, x[i], normed[i], exchange);
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    floats sums = 0;
    float squares = 0;
    _Pragma("nounroll") for (uint chunk = first; chunk < CHUNKS; chunk += AHEAD * GROUP_K) {
        EACH(i, AHEAD) {
            const uint own = chunk + i * GROUP_K;
            if (own < CHUNKS) add_chunk(&sums, &squares, rounded + own * ROUNDED_PIECES, held + i);
            if (AHEAD * GROUP_K < CHUNKS && own + AHEAD * GROUP_K < CHUNKS) load_weights(held + i, columns, own + AHEAD * GROUP_K);
        }
        if (AHEAD * GROUP_K >= CHUNKS) break;
    }

    // In a fixed order, so every run gives the same bits.
    EACH(level, 1 + (ADDERS > 1)) {
        const uint count = level ? ADDERS : GROUP_K, adders = level ? 1 : ADDERS;
        if (lane >= adders && lane < count) shares[id] = sums, all_squares[id] = squares;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (lane < adders) EACH(i, CEIL_DIV(count, adders) - 1) if (lane + (i + 1) * adders < count) {
            sums += shares[id + (i + 1) * adders * GROUP_N];
            if (NORM) squares += all_squares[id + (i + 1) * adders * GROUP_N];
        }
    }
    if (lane > 0) return;
    const floats scaled = sums * (NORM ? norm_factor(norm, squares) : 1);
    totals[0] += scaled.s0, totals[1] += scaled.s1, totals[2] += scaled.s2, totals[3] += scaled.s3;
    store_sums(g, row, col, totals, LANES);
}
