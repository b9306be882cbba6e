// Many rounded rows by quantized weights: a register tile for each work-item. lhs is the tiles of block_round.cl.
//
// -DGROUP_M, -DGROUP_N   work-items down and across a work-group
#include "blocks/block_dots.h"

kernel __attribute__((reqd_work_group_size(GROUP_N, GROUP_M, 1))) void block_int8_tiled(GEMM_ARGS RHS_ARGS ROUNDED_ARGS) {
    const int down = get_global_id(1), col = get_global_id(0) * LANES;
    if (down * M0 >= m || col >= n) return;
    OPEN_SLICE(g);
    const Columns columns = open_columns(g, col);
#if ROUNDED_IMAGE
    Tile tile = down * (int)(g.lhs_stride / 16);
#else
    Tile tile = (Tile)(g.lhs + down * g.lhs_stride);
#endif
    tile += FIRST_CHUNK(g) * TILE_PIECES;
    floats sums[M0];
    EACH(i, M0) sums[i] = 0;
    _Pragma("nounroll") for (uint chunk = FIRST_CHUNK(g); chunk < END_CHUNK(g); chunk++, tile += TILE_PIECES) {
        multiply_chunk(sums, tile, columns, chunk, END_CHUNK(g) RHS_PASSED ROUNDED_PASSED);
    }
    {
        OPEN_SLICE(output);
        EACH(i, M0) store_vector(output, down * M0 + i, col, sums[i]);
    }
}
