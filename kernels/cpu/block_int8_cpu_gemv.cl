// Few rows by quantized weights on a CPU, in one launch. Each work-item rounds a tile of rows for itself, into its own
// part of `tiles`, and takes it through a run of panels.
//
// -DAHEAD   bytes of weights to prefetch ahead, or 0
#include "cpu/block_int8.h"

kernel __attribute__((reqd_work_group_size(1, 1, 1))) void block_int8_cpu_gemv(
    GEMM_ARGS, global uint4 *tiles, int panels NORM_ARGS) {
    const int row = get_group_id(1) * M0, first = get_group_id(0) * panels;
    OPEN_GEMM(g, 0);
    OPEN_NORM(norm);
    global uint4 *tile = tiles + (get_group_id(1) * get_num_groups(0) + get_group_id(0)) * END_CHUNK(g) * TILE_PIECES;
    _Pragma("nounroll") for (int i = 0; i < M0; i++) {
        const bytes from = g.lhs + min(row + i, m - 1) * g.lhs_stride;
        round_row(tile + i * ROUNDED_PIECES, from, norm, NORM ? norm_factor(norm, squares_of(from, norm, 0, 1)) : 1, 0, 1);
    }
    const int end = min(first + panels, (n - 1) / PANEL_ROWS + 1);
    for (int panel = first; panel < end; panel++) stream_panel(g, tile, row, panel * PANEL_ROWS, AHEAD);
}
