// Many rounded rows by quantized weights on a CPU. A work-item unpacks a span of one panel into the L1 cache, and takes
// all its tiles of rows through that. lhs is the tiles of block_round.cl.
//
// -DVECTORS   the register tile is M0 rows by this many vectors
// -DTILES     tiles of rows for a work-item
// -DSPAN      chunks that are unpacked at a time
#include "cpu/block_int8.h"

#define STRIPS (PANEL_VECTORS / VECTORS)

kernel __attribute__((reqd_work_group_size(1, 1, 1))) void block_int8_cpu_tiled(GEMM_ARGS) {
    const int col = get_group_id(0) * PANEL_ROWS, row = get_group_id(1) * (TILES * M0);
    OPEN_GEMM(g, 0);
    const bytes panel = open_columns(g, col).panel, rows = g.lhs + row / M0 * g.lhs_stride;
    const int tiles = min(TILES, (m - row - 1) / M0 + 1);
    Unpacked w[STRIPS][SPAN][VECTORS];
    floats sums[TILES][M0 * PANEL_VECTORS];
    for (int tile = 0; tile < tiles; tile++) EACH(i, M0 * PANEL_VECTORS) sums[tile][i] = 0;

    for (uint first = 0; first < END_CHUNK(g); first += SPAN) {
        const uint count = min((uint)SPAN, END_CHUNK(g) - first);
        _Pragma("nounroll") for (uint at = 0; at < count * PANEL_VECTORS; at++) {
            const uint chunk = at / PANEL_VECTORS, v = at % PANEL_VECTORS;
            const Columns columns = {panel, v * LANES, 0};
            unpack(&w[v / VECTORS][chunk][v % VECTORS], columns, first + chunk);
        }
        bytes coming = panel + (ulong)(first + count) * CHUNK_BYTES;
        _Pragma("nounroll") for (int at = 0; at < tiles * STRIPS; at++) {
            const int tile = at / STRIPS, strip = at % STRIPS;
            global const uint4 *x = (global const uint4 *)(rows + tile * g.lhs_stride) + (ulong)first * TILE_PIECES;
            EACH(line, CEIL_DIV(SPAN * CHUNK_BYTES / 64, TILES * STRIPS)) PREFETCH(coming), coming += 64;
            bytes next = (bytes)x + g.lhs_stride + strip * count * (16 * TILE_PIECES / STRIPS);
            _Pragma("nounroll") for (uint chunk = 0; chunk < count; chunk++) {
                EACH(line, CEIL_DIV(16 * TILE_PIECES / STRIPS, 64)) PREFETCH(next + 64 * line);
                next += 16 * TILE_PIECES / STRIPS;
                multiply_chunk(sums[tile] + strip * VECTORS, w[strip][chunk], VECTORS, x + chunk * TILE_PIECES);
            }
        }
    }
    store_panel(g, row, col, sums[0], tiles * M0);
}
