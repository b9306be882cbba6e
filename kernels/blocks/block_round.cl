// Rounds many rows once, for a product that reads each of them often. A work-group takes a row, and those that fill
// the last tile repeat the last row.
//
// -DM0        rows in a tile
// -DTHREADS   work-items in a group: a power of two
#include "blocks/block_rounding.h"

kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) void block_round(
    bytes lhs, long lhs_offset, long lhs_stride, out_bytes tiles, long tile_stride, int m, int k NORM_ARGS) {
    local float squares[THREADS];
    const uint id = get_local_id(0), row = get_group_id(0);
    const bytes from = lhs + lhs_offset + min((int)row, m - 1) * lhs_stride;
    OPEN_NORM(norm);
    if (NORM) add_up(squares, squares_of(from, norm, id, THREADS), id, THREADS, 1);
    global uint4 *to = (global uint4 *)(tiles + row / M0 * tile_stride) + row % M0 * ROUNDED_PIECES;
    round_row(to, from, norm, NORM ? norm_factor(norm, squares[0]) : 1, id, THREADS);
}
