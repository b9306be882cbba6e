// Rounds many rows once, for a product that reads each of them often. A work-group takes a row, and those that fill
// the last tile repeat the last row.
//
// -DM0        rows in a tile
// -DTHREADS   work-items in a group: a power of two
#include "blocks/block_rounding.h"

kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) void block_round(
    bytes lhs, long lhs_offset, long lhs_stride, global uint4 *tiles, int m, int k NORM_ARGS) {
    local float squares[THREADS];
    const uint id = get_local_id(0), row = get_group_id(0);
    const bytes from = lhs + lhs_offset + min((int)row, m - 1) * lhs_stride;
    OPEN_NORM(norm);
    if (NORM) add_up(squares, squares_of(from, norm, id, THREADS), id, THREADS, 1);
    const ulong place = (ulong)(row / M0) * CEIL_DIV(norm.k, CHUNK) * M0 + row % M0;
    round_row(tiles + place * ROUNDED_PIECES, from, norm, NORM ? norm_factor(norm, squares[0]) : 1, id, THREADS);
}
