// Few rows by quantized weights, in one launch with their norm and their rounding. The work-items of a group each round
// one chunk into local memory, and then share the reduction over those chunks.
//
// -DGROUP_N   work-items across the columns
// -DGROUP_K   work-items along K. Both are powers of two
#define ROUNDED_IN local
#include "blocks/block_dots.h"

#define THREADS (GROUP_N * GROUP_K)
#define STAGE (THREADS / M0)  // chunks

kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) void block_int8_gemv(GEMM_ARGS NORM_ARGS RHS_ARGS) {
    local uint4 staged[THREADS * ROUNDED_PIECES];
    local floats shares[M0][THREADS];
    local float all_squares[THREADS];
    const uint id = get_local_id(0), lane = id / GROUP_N;
    const int row = get_group_id(1) * M0, col = (get_group_id(0) * GROUP_N + id % GROUP_N) * LANES;
    OPEN_SLICE(g);
    OPEN_NORM(norm);
    const Columns columns = open_columns(g, col);
    const uint chunks = CEIL_DIV(norm.k, CHUNK);
    floats sums[M0];
    EACH(i, M0) sums[i] = 0;
    float squares = 0;

    for (uint first = 0; first < chunks; first += STAGE) {
        const uint end = min(first + STAGE, chunks);
        if (first + id / M0 < end) {
            const bytes own = g.lhs + min(row + (int)(id % M0), m - 1) * g.lhs_stride;
            squares += round_chunk(staged + id * ROUNDED_PIECES, own, norm, 1, first + id / M0);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        _Pragma("nounroll") for (uint chunk = first + lane; chunk < end; chunk += GROUP_K) {
            multiply_chunk(sums, staged + (chunk - first) * TILE_PIECES, columns, chunk, end RHS_PASSED);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    // Trees in a fixed order, so every run gives the same bits.
    if (NORM) add_up(all_squares, squares, id, THREADS, M0);
    EACH(i, M0) shares[i][id] = sums[i];
    for (uint active = GROUP_K / 2; active > 0; active /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (lane < active) EACH(i, M0) shares[i][id] += shares[i][id + active * GROUP_N];
    }
    if (lane == 0) {
        OPEN_SLICE(output);
        EACH(i, M0) store_vector(output, row + i, col, shares[i][id] * (NORM ? norm_factor(norm, all_squares[i]) : 1));
    }
}
