// 16-bit rows by quantized weights on the tensor cores of Ampere and later. Both come straight from global memory, and
// the warps of a group share the reduction.
//
// -DTILE_M     rows of a warp: a multiple of 8
// -DPANELS     panels of a warp
// -DWARPS_N    warps across the columns
// -DWARPS_K    warps along K
// -DCHUNKS     chunks that a warp keeps loading ahead of its products
#include "nvidia/block_fragments.h"
#include "blocks/block_overflow.h"

#define BLOCKS_M (TILE_M / 8)
#define RUNS (PANELS * BLOCKS_M * 2)  // of four columns, in a lane

INLINE uint lhs_pair(Gemm g, int row, uint chunk, uint octet, uint pair) {
    return ((global const uint *)(g.lhs + row * g.lhs_stride))[16 * chunk + 4 * octet + pair];
}

kernel __attribute__((reqd_work_group_size(32 * WARPS_N * WARPS_K, 1, 1))) void block_mma(GEMM_ARGS GRID_ARGS) {
    OPEN_GROUP(g, down, across);
    const uint octet = LANE % 4, along = WARP / WARPS_N;
    const int first_row = down * TILE_M;
    const int col = (across * WARPS_N + WARP % WARPS_N) * (PANELS * PANEL_ROWS) + LANE / 4 * LANES;

    Columns columns[PANELS];
    global const uint4 *rows[BLOCKS_M];
    float sums[PANELS][BLOCKS_M][2][4] = {0};
    EACH(p, PANELS) columns[p] = open_columns(g, col + p * PANEL_ROWS);
    EACH(i, BLOCKS_M) {
        rows[i] = (global const uint4 *)(g.lhs + min(first_row + 8 * i + (int)LANE / 4, m - 1) * g.lhs_stride) + octet;
    }

    // A chunk is loaded a whole round before its use: within one round, the assembler would move each load next to it.
    // Past the end, the last chunk of weights meets zeros.
    const uint last = END_CHUNK(g) - 1;
    Octet octets[CHUNKS][PANELS];
    Block blocks[CHUNKS][PANELS];
    uint4 x[CHUNKS][BLOCKS_M];
#define LOAD_CHUNK(c, chunk) { \
        EACH(p, PANELS) octets[c][p] = load_octet(columns[p], min(chunk, last), octet); \
        EACH(p, PANELS) blocks[c][p] = load_block(columns[p], min(chunk, last), octet); \
        EACH(i, BLOCKS_M) x[c][i] = (chunk) <= last ? rows[i][4 * (chunk)] : (uint4)0; \
    }
    uint chunk = FIRST_CHUNK(g) + along * CHUNKS;
    EACH(c, CHUNKS) LOAD_CHUNK(c, chunk + c);
    _Pragma("nounroll") while (chunk <= last) {
        chunk += WARPS_K * CHUNKS;
        EACH(c, CHUNKS) {
            EACH(p, PANELS) {
                const Fragments w = expand(octets[c][p], blocks[c][p]);
                EACH(product, 2) EACH(i, BLOCKS_M) EACH(tile, 2) {
                    const uint2 steps = product ? x[c][i].hi : x[c][i].lo;
                    const uint b[2] = {steps.x, steps.y};
                    mma_16x8x16(sums[p][i][tile], w.at[product][tile], b);
                }
            }
            LOAD_CHUNK(c, chunk + c);
        }
    }

#define RUN_SUMS(run) lane_sums(sums[run / 2 / BLOCKS_M][run / 2 % BLOCKS_M][0], \
                                sums[run / 2 / BLOCKS_M][run / 2 % BLOCKS_M][1], run % 2)
#define RUN_ROW(run) first_row + run / 2 % BLOCKS_M * 8 + 2 * octet + run % 2
#define RUN_PLACE(run) RUN_ROW(run), col + run / 2 / BLOCKS_M * PANEL_ROWS
#define STORE_RUN(run, total) STORE_ROW(g, RUN_ROW(run), col + run / 2 / BLOCKS_M * PANEL_ROWS, total)
#if WARPS_K == 1
    floats every = 0.0f;
    EACH(run, RUNS) every += RUN_SUMS(run);
    if (may_have_overflowed(lane_total(every))) {
        _Pragma("nounroll") for (uint run = 0; run < RUNS; run++) STORE_RUN(run, float32_sums(g, RUN_PLACE(run)));
        return;
    }
    EACH(run, RUNS) STORE_RUN(run, RUN_SUMS(run));
#else
    local floats shares[RUNS][WARPS_K][32 * WARPS_N];
    const uint item = get_local_id(0) % (32 * WARPS_N);
    EACH(run, RUNS) shares[run][along][item] = RUN_SUMS(run);
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint run = along; run < RUNS; run += WARPS_K) {
        floats total = shares[run][0][item];
        EACH(i, WARPS_K - 1) total += shares[run][i + 1][item];
        if (may_have_overflowed(lane_total(total))) total = float32_sums(g, RUN_PLACE(run));
        STORE_RUN(run, total);
    }
#endif
}
