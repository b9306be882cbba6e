// Many 16-bit rows by quantized weights on Hopper's tensor cores. Each warp expands a panel in its registers while other
// warpgroups multiply, and all share a tile of lhs, which block_rows has put in their order.
//
// -DTILE_M       rows of a work-group: a multiple of 32
// -DWARPGROUPS   sets of four warps, side by side
// -DSTAGES       tiles of 64 steps in shared memory: 3 or more
#include "nvidia/block_fragments.h"
#include "blocks/block_overflow.h"
#include "nvidia/hopper.h"

#define THREADS (128 * WARPGROUPS)
#define STAGE (TILE_M * 128)
#define AHEAD (STAGES - 2)  // so a warpgroup may fall a stage behind without holding up the copies
#define FETCHED 6           // stages by which the weights reach the L2 cache early
#define CHUNK_BYTES (GROUP_BYTES * PANEL_ROWS / (GROUP / CHUNK))
// How many of a chunk's two products are expanded and started together, as registers allow.
#define BATCH ((TILE_M + 56) * THREADS <= 65536 ? 2 : 1)
// With registers to spare, a warp expands one batch while the one before runs, and holds twice the chunks of weights.
// Small tiles do better to leave those registers to a further work-group.
#define OVERLAPS ((TILE_M + 96) * THREADS <= 65536 && (TILE_M > 64 || WARPGROUPS == 1))
#define HELD (OVERLAPS ? 4 : 2)

// The barriers of a stage: its tile has arrived, and every warp is done with it.
#define FULL(stage) (base + STAGES * STAGE + (stage) % STAGES * 16)
#define EMPTY(stage) (FULL(stage) + 8)

// Undoes the order of block_rows.cl.
INLINE uint lhs_pair(Gemm g, int row, uint chunk, uint octet, uint pair) {
    const uint line = row % TILE_M;
    const bytes steps = g.lhs + row / TILE_M * g.lhs_stride + (ulong)(chunk / 2) * STAGE + line * 128;
    return ((global const uint *)steps)[4 * ((4 * (chunk % 2) + pair) ^ line % 8) + octet];
}

INLINE void load_stage(uint base, bytes tiles, uint stage) {
    await_phase(EMPTY(stage), (stage / STAGES + 1) % 2);
    arrive_expecting(FULL(stage), STAGE);
    load_bytes(base + stage % STAGES * STAGE, tiles + (ulong)stage * STAGE, STAGE, FULL(stage));
}

// Into the L2 cache, a stage's share of this warp's panel.
INLINE void fetch_weights(Columns columns, uint chunk, uint last) {
    const bytes line = columns.panel + (ulong)chunk * CHUNK_BYTES + 128 * LANE;
    if (chunk < last && 128 * LANE < 2 * CHUNK_BYTES) prefetch_to_l2(line);
}

INLINE void start_products(float sums[2][TILE_M / 2], Fragments w, const int first, ulong steps) {
    EACH(p, BATCH) EACH(tile, 2) EACH(i, 4) PIN_WORD(w.at[first + p][tile][i]);
    BEGIN_WGMMA();
    EACH(p, BATCH) EACH(tile, 2) {
        MULTIPLY_REGISTERS(TILE_M, FACTORS, sums[tile], true, w.at[first + p][tile], steps + 2 * (first + p), 0);
    }
    COMMIT_WGMMA();
}

INLINE void end_products(float sums[2][TILE_M / 2]) {
    AWAIT_WGMMA(0);
    EACH(tile, 2) EACH(i, TILE_M / 2) PIN(sums[tile][i]);
}

kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) void block_wgmma(GEMM_ARGS GRID_ARGS) {
    local uint4 memory[(STAGES * (STAGE + 16) + 1024) / 16];
    const uint base = shared_address(memory) + -shared_address(memory) % 1024, octet = LANE % 4;  // the swizzle's period
    OPEN_GROUP(g, down, across);
    const int col = (across * 4 * WARPGROUPS + WARP) * PANEL_ROWS + LANE / 4 * LANES;
    const uint first = FIRST_CHUNK(g), last = END_CHUNK(g) - 1, stages = (last - first) / 2 + 1;
    const bytes tiles = g.lhs + down * g.lhs_stride + (ulong)(first / 2) * STAGE;
    if (get_local_id(0) == 0) {
        EACH(stage, STAGES) {
            init_barrier(FULL(stage), 1);
            init_barrier(EMPTY(stage), 4 * WARPGROUPS);
        }
        PUBLISH_TO_WGMMA();
        EACH(stage, AHEAD) if (stage < stages) load_stage(base, tiles, stage);
    }

    // Past the end, the last chunk of weights meets zeros.
    const Columns columns = open_columns(g, col);
    EACH(stage, FETCHED - 1) fetch_weights(columns, first + 2 * (stage + 1), last);
    Octet octets[HELD];
    Block blocks[HELD];
#define LOAD_CHUNK(c, chunk) \
    octets[c] = load_octet(columns, min(chunk, last), octet), blocks[c] = load_block(columns, min(chunk, last), octet)
    EACH(c, HELD) LOAD_CHUNK(c, first + c);
    float sums[2][TILE_M / 2];
    EACH(tile, 2) EACH(i, TILE_M / 2) sums[tile][i] = 0;
    end_products(sums);
    barrier(CLK_LOCAL_MEM_FENCE);

    uint stage = 0;
    _Pragma("nounroll") do {
        EACH(turn, HELD / 2) if (!turn || stage < stages) {
            await_phase(FULL(stage), stage / STAGES % 2);
            const ulong steps = describe_panels(base + stage % STAGES * STAGE, 1024);
            EACH(side, 2) EACH(part, 2 / BATCH) {
                const int c = 2 * turn + side;
                start_products(sums, expand(octets[c], blocks[c]), part, steps + 4 * side);
                if (part == 2 / BATCH - 1) LOAD_CHUNK(c, first + 2 * stage + HELD + side);
                if (OVERLAPS) AWAIT_WGMMA(1);
                else end_products(sums);
                // This branch also keeps the assembler from putting off the first chunk's loads until the stage's end.
                if (side == 0 && part == 2 / BATCH - 1) {
                    if (LANE == 0 && stage) arrive(EMPTY(stage - 1));
                    if (get_local_id(0) == 0 && stage + AHEAD < stages) load_stage(base, tiles, stage + AHEAD);
                    fetch_weights(columns, first + 2 * (stage + FETCHED), last);
                    SYNC_WARP();
                }
            }
            stage++;
        }
    } while (stage < stages);
    end_products(sums);

    floats every = 0.0f;
    EACH(i, TILE_M / 8) EACH(odd, 2) every += lane_sums(sums[0] + 4 * i, sums[1] + 4 * i, odd);
    if (may_have_overflowed(lane_total(every))) {
        _Pragma("nounroll") for (int i = 0; i < TILE_M / 4; i++) {
            const int row = down * TILE_M + i / 2 * 8 + 2 * octet + i % 2;
            if (row < m) STORE_ROW(g, row, col, float32_sums(g, row, col));
        }
        return;
    }
    EACH(i, TILE_M / 8) EACH(odd, 2) {
        STORE_ROW(g, down * TILE_M + 8 * i + 2 * octet + odd, col, lane_sums(sums[0] + 4 * i, sums[1] + 4 * i, odd));
    }
}
