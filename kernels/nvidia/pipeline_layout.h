// What the warps of pipeline.h agree on: the order of tiles, the layout of shared memory, and its barriers.
//
// Shared memory holds a ring of stages. A stage is one step of K for both operands, as lines of 128 bytes whose
// 16-byte chunks are swizzled by the line's number. An operand that lies along K has a line for each row. Otherwise it
// has a panel of TILE_K lines for every TILE_K rows.
#include "gemm/gemm.h"

#define TILE_K (LINE / SIZE)
#define PANEL (TILE_K * LINE)
#define OPERAND_BYTES(along_k, tile) ((along_k) ? (tile) * LINE : CEIL_DIV(tile, TILE_K) * PANEL)
#define LHS_BYTES (TILE_M * LINE)
#define STAGE (LHS_BYTES + RHS_BYTES)

#define LOADER_WARPS (4 * LOADERS)
#define TEAM_WARPS (4 * WARPGROUPS)
#define THREADS (32 * (LOADER_WARPS + TEAMS * TEAM_WARPS))

// After the ring, each multiplying warp has slots of 16 lines through which its results leave. The barriers are last.
#define SLOT (16 * LINE)
#define SLOTS_AT (STAGES * STAGE)
#define BARRIERS_AT (SLOTS_AT + TEAMS * TEAM_WARPS * OUT_SLOTS * SLOT)
#define BARRIERS (2 * STAGES + TEAMS)
#define SHARED_BYTES (BARRIERS_AT + 16 * CEIL_DIV(BARRIERS, 2))
#define TURN(ring, team) ((ring).base + BARRIERS_AT + 8 * (2 * STAGES + (team)))
#include "nvidia/ring.h"

INLINE uint swizzled(uint line, uint byte) { return line * LINE + (byte ^ line % 8 * 16); }

// The kernel's arguments. `first` is the product of the first matrices of the batch.
typedef struct {
    Gemm first;
    long lhs_batch, rhs_batch, out_batch, residual_batch, row_sums_batch, column_sums_batch;
    int k, k_slice, batch_channels;
    Divisor batches, tiles, band_tiles;
    int band_rows, slices;
    out_bytes state;
    global uint4 *slice_sums;
    bytes packed;
    long packed_batch, packed_step;
} Work;
#define LHS_MAP(work) ((work).state)
#define RHS_MAP(work) ((work).state + MAP_BYTES)
#define OUT_MAP(work) ((work).state + 2 * MAP_BYTES)

// One slice of K for one tile of the output. `number` counts the tiles of the whole batch.
typedef struct { Gemm g; int row, col, batch, slice, number, steps; } Tile;

#define TILE_COUNT(work) ((work).slices * (work).batches.value * (work).tiles.value)
#define EACH_TILE(index, work) \
    _Pragma("nounroll") for (uint index = get_group_id(0); index < TILE_COUNT(work); index += get_num_groups(0))

// Tiles go down bands of `band_rows`, so that those that run together share their operands in the L2 cache.
INLINE Tile tile_at(Work work, int index) {
    const int layer = divide(index, work.tiles), in_layer = index - layer * work.tiles.value;
    const int slice = divide(layer, work.batches), batch = layer - slice * work.batches.value;
    const int band = divide(in_layer, work.band_tiles), above = band * work.band_rows;
    const uint in_band = in_layer - band * work.band_tiles.value;
    const uint rows = min(work.band_rows, CEIL_DIV(work.first.m, TILE_M) - above);
    Gemm g = work.first;
    g.lhs += batch * work.lhs_batch;
    g.rhs += batch * work.rhs_batch;
    g.out += (PARTIAL ? layer : batch) * work.out_batch;
#if RESIDUAL_ALIGN
    g.residual += batch * work.residual_batch;
#endif
#if ROW_SUMS || COLUMN_SUMS
    g.row_sums += batch * work.row_sums_batch, g.column_sums += batch * work.column_sums_batch;
#endif
    g.k_begin = slice * work.k_slice;
    g.k_end = g.k_begin + min(work.k_slice, work.k - g.k_begin);
    g.first_channel = batch * work.batch_channels;
    const Tile tile = {
        g, (above + in_band % rows) * TILE_M, in_band / rows * TILE_N, batch, slice,
        batch * work.tiles.value + in_layer, CEIL_DIV((uint)(g.k_end - g.k_begin), TILE_K)};
    return tile;
}
