// A product on Hopper with one work-group for each compute unit, which stays and takes tile after tile. Its first warps
// only load. The others multiply, in teams that take turns, so that one stores its tile while the next multiplies.
//
// -DTILE_M, -DTILE_N   a team's tile: a multiple of 64 WARPGROUPS, by a multiple of 16
// -DLOADERS            warpgroups that load
// -DWARPGROUPS         warpgroups in a team, one below the other
// -DTEAMS              1 to 3
// -DJOIN               1 where K is split and this kernel adds up the slices
//
// The family defines KERNEL, RHS_BYTES, PACKED_COLUMN and multiply_tile. Unless PACKED_COLUMN is 0, rhs comes from
// `packed`, which has that many bytes for each column and step.
#include "nvidia/pipeline_load.h"
#include "nvidia/pipeline_store.h"

// A multiplying warp: its number in its team, and where it is in the ring.
typedef struct { Ring ring; uint team, warp; } Multiplier;

// Takes `tile.steps` stages, and calls pass_turn once it has the last.
INLINE void multiply_tile(Sums *sums, Multiplier *self, Tile tile);

INLINE void pass_turn(const Multiplier *self) {
    if (TEAMS > 1 && LANE == 0) arrive(TURN(self->ring, (self->team + 1) % TEAMS));
}

INLINE void multiply_tiles(Work work, Ring ring, uint warp) {
    Multiplier self = {ring, TEAMS > 1 ? warp / TEAM_WARPS : 0, warp % TEAM_WARPS};
    uint owner = TEAMS - 1, turn_parity = self.team == 0, slots_used = 0;
    Sums sums;
    EACH(block, BLOCKS) EACH(i, BLOCK_SUMS) sums.at[block][i] = 0;
    EACH_TILE(index, work) {
        const Tile tile = tile_at(work, index);
        owner = owner == TEAMS - 1 ? 0 : owner + 1;
        if (TEAMS > 1 && owner != self.team) {
            skip(&self.ring, tile.steps);
            continue;
        }
        if (ADDS_FIRST) start_sums(&sums, tile, self.warp);
        if (TEAMS > 1) {
            await_phase(TURN(ring, self.team), turn_parity);
            turn_parity ^= 1;
        }
        const uint next = index + TEAMS * get_num_groups(0);
        if (!ADDS_FIRST) prefetch_residual(tile, self.warp);
        else if (next < TILE_COUNT(work)) prefetch_residual(tile_at(work, next), self.warp);
        multiply_tile(&sums, &self, tile);
        if (JOIN && (tile.row + 16 * (int)self.warp >= tile.g.m || !join_slices(&sums, work, tile, self.warp))) continue;
        store_tile(&sums, work, tile, self.warp, ring.base + SLOTS_AT + warp * OUT_SLOTS * SLOT, &slots_used);
    }
    if (!OUT_CHUNK) AWAIT_BOXES(0);
}

kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) void KERNEL(
    GEMM_ARGS, DIVISOR_ARGS(tiles), DIVISOR_ARGS(band_tiles), int band_rows, int slices, out_bytes state,
    global uint4 *slice_sums, bytes packed, long packed_batch, long packed_step) {
    local uint4 memory[(SHARED_BYTES + 1024) / 16];
    OPEN_GEMM(g, 0);
#if !RESIDUAL_ALIGN
    const long residual_batch = 0;
#endif
#if !ROW_SUMS && !COLUMN_SUMS
    const long row_sums_batch = 0, column_sums_batch = 0;
#endif
    const Work work = {
        g, lhs_batch, rhs_batch, out_batch, residual_batch, row_sums_batch, column_sums_batch, k, k_slice,
        batch_channels, DIVISOR(batches), DIVISOR(tiles), DIVISOR(band_tiles), band_rows, slices, state, slice_sums,
        packed, packed_batch, packed_step};
    const bool maps[3] = {!LHS_CHUNK, !RHS_CHUNK && !PACKED_COLUMN, !OUT_CHUNK};
    const uint warp = own_warp();
    const Ring ring = open_ring(shared_address(memory), state, maps, BARRIERS, FILL_ARRIVALS, TEAM_WARPS, warp);
    if (warp < LOADER_WARPS) {
        BECOME_LOADER();
        load_tiles(work, ring, warp);
    } else {
        BECOME_MULTIPLIER();
        multiply_tiles(work, ring, warp - LOADER_WARPS);
    }
}
