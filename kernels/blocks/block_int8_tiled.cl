// Many rounded rows by quantized weights: a register tile for each work-item. lhs is the tiles of block_round.cl.
//
// -DGROUP_M, -DGROUP_N   work-items down and across a work-group
#include "blocks/block_dots.h"

kernel __attribute__((reqd_work_group_size(GROUP_N, GROUP_M, 1))) void block_int8_tiled(GEMM_ARGS IMAGE_ARGS RHS_ARGS) {
    const int down = get_global_id(1), col = get_global_id(0) * LANES;
    if (down * M0 >= m || col >= n) return;
    OPEN_SLICE(g);
    const Columns columns = open_columns(g, col);
#if LHS_IMAGE
    const Tile start = (Tile)(0, down), step = (Tile)(TILE_PIECES, 0);
#else
    const Tile start = (Tile)(g.lhs + down * g.lhs_stride);
    const int step = TILE_PIECES;
#endif
    Tile tile = start + (int)FIRST_CHUNK(g) * step;
    floats sums[M0];
    EACH(i, M0) sums[i] = 0;
    _Pragma("nounroll") for (uint chunk = FIRST_CHUNK(g); chunk < END_CHUNK(g); chunk++, tile += step) {
        multiply_chunk(sums, tile, columns, chunk, END_CHUNK(g) IMAGE_PASSED RHS_PASSED);
    }
    {
        OPEN_SLICE(output);
        EACH(i, M0) store_vector(output, down * M0 + i, col, sums[i]);
    }
}
