// Few rows by quantized weights, at the speed of memory: the work-items of a group share the reduction.
//
// -DM0, -DLANES   a work-item's rows and columns
// -DGROUP_N       work-items across the columns
// -DGROUP_K       work-items along K: a power of two
// -DK0            0 to load a whole chunk ahead, which takes most registers
// -DNORM          needs an M0 of 1
#include "blocks/block_span.h"

#define THREADS (GROUP_N * GROUP_K)
#define BLOCKS CEIL_DIV(CHUNK, BLOCK)

kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) void block_gemv(GEMM_ARGS NORM_ARGS IMAGE_ARGS RHS_ARGS) {
    local floats shares[M0][THREADS];
#if SUBGROUP_LHS
    const uint id = get_sub_group_id() * get_max_sub_group_size() + get_sub_group_local_id();
#else
    const uint id = get_local_id(0);
#endif
    const uint lane = id / GROUP_N;
    const int row = get_group_id(1) * M0, col = (get_group_id(0) * GROUP_N + id % GROUP_N) * LANES;
    OPEN_SLICE(g);
    OPEN_NORM(norm);

    const Columns columns = open_columns(g, col);
    floats sums[M0];
    EACH(i, M0) sums[i] = 0;
    Row rows[M0];
    open_rows(rows, g, row);

#if K0
    const uint end = 8 * END_CHUNK(g);
    _Pragma("nounroll") for (uint quad = 8 * FIRST_CHUNK(g) + SPAN * lane; quad < end; quad += SPAN * GROUP_K) {
        multiply_span(sums, rows, columns, quad, end LHS_PASSED RHS_PASSED);
    }
#else
    // Each octet's registers take the next chunk's as soon as they are free, which keeps a whole chunk on its way.
    const uint last = END_CHUNK(g) - 1;
    uint chunk = FIRST_CHUNK(g) + lane;
    Octet octets[4];
    Block blocks[BLOCKS];
    EACH(i, 4) READ_OCTET(&octets[i], columns, min(chunk, last), i);
    EACH(i, BLOCKS) blocks[i] = READ_BLOCK(columns, min(chunk, last), 2 * i);
    _Pragma("nounroll") for (; chunk <= last; chunk += GROUP_K) {
        const uint next = chunk + GROUP_K <= last ? chunk + GROUP_K : chunk;
        Scaling scalings[BLOCKS];
        EACH(i, BLOCKS) {
            scalings[i] = scaling_of(blocks[i]);
            blocks[i] = READ_BLOCK(columns, next, 2 * i);
        }
        EACH(i, 4) {
            float x[M0 * 8];
            EACH(j, M0) load_lhs(x + 8 * j, 8, rows[j], 8 * chunk, 2 * i LHS_PASSED);
            multiply_octet(sums, M0, x, 8, octets[i], scalings[i * BLOCKS / 4]);
            READ_OCTET(&octets[i], columns, next, i);
        }
    }
#endif

#if NORM
    local float squares[THREADS];
    add_up(squares, squares_of(g.lhs + row * g.lhs_stride, norm, id, THREADS), id, THREADS, 1);
    sums[0] *= norm_factor(norm, squares[0]);
#endif

    // A tree in a fixed order, so every run gives the same bits.
    EACH(i, M0) shares[i][id] = sums[i];
    for (uint active = GROUP_K / 2; active > 0; active /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (lane < active) EACH(i, M0) shares[i][id] += shares[i][id + active * GROUP_N];
    }
    if (lane == 0) {
        OPEN_SLICE(output);
        EACH(i, M0) store_vector(output, row + i, col, shares[i][id]);
    }
}
