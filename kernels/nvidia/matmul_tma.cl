// Matmul of 16-bit floats, or of 8-bit integers in pairs, in Hopper's pipeline.
// The tensor cores read both operands from shared memory.
#define KERNEL matmul_tma
#define PACKED_COLUMN 0
#define STARTS_SUMS !JOIN
#define RHS_BYTES OPERAND_BYTES(ADJ_RHS, TILE_N)
#include "nvidia/pipeline.h"

#if ADJ_RHS
#define RHS_ACROSS 0
#else
#define RHS_ACROSS 1
#endif
// From one set of 16 steps to the next, in a descriptor's units of 16 bytes.
#define STEP(across) ((across) ? 16 * LINE / 16 : 16 * SIZE / 16)

// Starts the products of the next stage.
INLINE Ring multiply_stage(Sums *sums, Multiplier *self, bool add) {
    const Ring taken = take_stage(&self->ring);
    const uint stage = stage_of(taken);
    // 64 rows take a panel's bytes in either layout.
    const ulong a = describe_panels(stage + self->warp / 4 * PANEL, PANEL), b = describe_panels(stage + LHS_BYTES, PANEL);
    if (GATHERS) PUBLISH_TO_WGMMA();
    BEGIN_WGMMA();
    EACH(step, TILE_K / 16) EACH(block, BLOCKS) {
        const ulong rows = a + step * STEP(ADJ_LHS) + block * WARPGROUPS * PANEL / 16, cols = b + step * STEP(RHS_ACROSS);
        MULTIPLY_SHARED(TILE_N, FACTORS, sums->at[block], add || step, rows, cols, ADJ_LHS, RHS_ACROSS);
    }
    COMMIT_WGMMA();
    return taken;
}

INLINE void multiply_tile(Sums *sums, Multiplier *self, Tile tile) {
    EACH(block, BLOCKS) EACH(i, BLOCK_SUMS) PIN(sums->at[block][i]);
    Ring running = multiply_stage(sums, self, ADDS_FIRST);
    _Pragma("nounroll") for (int step = 1; step < tile.steps; step++) {
        const Ring next = multiply_stage(sums, self, true);
        AWAIT_WGMMA(1);
        release_stage(running);
        running = next;
    }
    pass_turn(self);
    AWAIT_WGMMA(0);
    release_stage(running);
    EACH(block, BLOCKS) EACH(i, BLOCK_SUMS) PIN(sums->at[block][i]);
}
