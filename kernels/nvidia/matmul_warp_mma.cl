// A small product of 16-bit floats on the tensor cores of Ampere and later, with as few waits as can be. Both operands
// lie along K and come straight from global memory, and the warps of a group share the reduction.
//
// Lane 4g + t loads eight steps, from 8t on, of row g of each block. They serve two products, which so take a chunk's
// steps out of order, alike on both sides.
//
// -DM0, -DN0             a warp's rows and columns: multiples of 16 and of 8
// -DWARPS_M, -DWARPS_N   warps down and across the group's tile
// -DWARPS_K              warps along K
// -DCHUNKS               chunks that a warp keeps loading ahead of its products
// -DCONSTANT_RHS         1 where rhs may be loaded before the wait for earlier phases
#define STARTS_SUMS 1
#define THREADS (32 * WARPS_M * WARPS_N * WARPS_K)
#include "gemm/gemm.h"
#include "common/warps.h"
#include "nvidia/ptx.h"

#define CHUNK 32
#define TILE_M (M0 * WARPS_M)
#define TILE_N (N0 * WARPS_N)
#define PITCH (TILE_N | 8)  // which spreads a block's rows over the banks
#define RUN 4
#define RUNS (TILE_M * TILE_N / RUN)
#define TURNS CEIL_DIV(RUNS, THREADS)
#define STARTS_EARLY (TURNS <= 4)

#if WINDOW
typedef Corner Row;
#define open_row corner_of
#else
typedef bytes Row;
#define open_row(g, row) (g.lhs + (row) * g.lhs_stride)
#endif

INLINE uint4 steps_at(bytes at, bool present) { return present ? *(global const uint4 *)at : (uint4)0; }

INLINE void load_rows(uint4 *to, const Row *rows, Gemm g, int k, bool present) {
#if WINDOW
    const Tap tap = tap_of(g, k);
    EACH(i, M0 / 8) to[i] = steps_at(rows[i].at + tap.offset, present & inside(g, rows[i], tap));
#else
    EACH(i, M0 / 8) to[i] = steps_at(rows[i] + k * SIZE, present);
#endif
}

INLINE void load_columns(uint4 *to, const bytes *columns, int k, bool present) {
    EACH(j, N0 / 8) to[j] = steps_at(columns[j] + k * SIZE, present);
}

kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) void matmul_warp_mma(
    GEMM_ARGS, DIVISOR_ARGS(groups_down), DIVISOR_ARGS(layer_groups)) {
    local float4 shares[WARPS_K][TILE_M][PITCH / RUN];
    const Divisor per_column = DIVISOR(groups_down), per_layer = DIVISOR(layer_groups);
    const int layer = divide(get_group_id(0), per_layer), in_layer = get_group_id(0) - layer * layer_groups;
    const int across = divide(in_layer, per_column);
    const int first_row = (in_layer - across * groups_down) * TILE_M, first_col = across * TILE_N;
    OPEN_GEMM(g, layer);
    const uint id = get_local_id(0), warp = id / 32, along = warp / (WARPS_M * WARPS_N);
    const int warp_row = warp % WARPS_M * M0, warp_col = warp / WARPS_M % WARPS_N * N0, line = id % 32 / 4;
    const int share = CEIL_DIV(k, CHUNK * WARPS_K) * CHUNK, begin = along * share, end = min(k, begin + share);
    const int own = id % 4 * 8;

    Row rows[M0 / 8];
    bytes columns[N0 / 8];
    EACH(i, M0 / 8) rows[i] = open_row(g, min(first_row + warp_row + 8 * i + line, m - 1));
    EACH(j, N0 / 8) columns[j] = g.rhs + min(first_col + warp_col + 8 * j + line, n - 1) * g.rhs_stride;

    uint4 a[CHUNKS][M0 / 8], b[CHUNKS][N0 / 8];
    if (!CONSTANT_RHS) AWAIT_INPUTS();
    EACH(c, CHUNKS) load_columns(b[c], columns, begin + c * CHUNK + own, begin + c * CHUNK + own < end);
    AWAIT_INPUTS();  // asking the L2 cache for the later chunks too would only delay it
    EACH(c, CHUNKS) load_rows(a[c], rows, g, begin + c * CHUNK + own, begin + c * CHUNK + own < end);

#define RUN_ROW(turn) (int)(((turn) * THREADS + id) / (TILE_N / RUN))
#define RUN_COL(turn) (int)(((turn) * THREADS + id) % (TILE_N / RUN) * RUN)
#define START_RUN(to, turn) start_run(to, RUN, g, first_row + RUN_ROW(turn), first_col + RUN_COL(turn))
    float totals[STARTS_EARLY ? TURNS : 1][RUN], sums[M0 / 16][N0 / 8][4];
    if (STARTS_EARLY) EACH(turn, TURNS) if (RUN_ROW(turn) < TILE_M) START_RUN(totals[turn], turn);
    EACH(i, M0 / 16) EACH(j, N0 / 8) EACH(place, 4) sums[i][j][place] = 0;

    _Pragma("nounroll") for (int at = begin; at < end; at += CHUNKS * CHUNK) {
        EACH(c, CHUNKS) {
            EACH(part, 2) EACH(i, M0 / 16) EACH(j, N0 / 8) {
                const uint2 upper = part ? a[c][2 * i].hi : a[c][2 * i].lo, right = part ? b[c][j].hi : b[c][j].lo;
                const uint2 lower = part ? a[c][2 * i + 1].hi : a[c][2 * i + 1].lo;
                const uint left_words[4] = {upper.x, lower.x, upper.y, lower.y}, right_words[2] = {right.x, right.y};
                mma_16x8x16(sums[i][j], left_words, right_words);
            }
            const int next = at + (CHUNKS + c) * CHUNK + own;
            if (share > CHUNKS * CHUNK) {
                load_columns(b[c], columns, next, next < end);
                load_rows(a[c], rows, g, next, next < end);
            }
        }
    }

    EACH(i, M0 / 8) EACH(j, N0 / 8) {
        local float2 *pairs = (local float2 *)(shares[along][warp_row + 8 * i + line] + (warp_col + 8 * j) / RUN);
        pairs[id % 4] = (float2)(sums[i / 2][j][i % 2 * 2], sums[i / 2][j][i % 2 * 2 + 1]);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
#if STARTS_EARLY
    EACH(turn, TURNS) {
        float *total = totals[turn];
#else
    _Pragma("unroll 4") for (int turn = 0; turn < TURNS; turn++) {
        float *total = totals[0];
#endif
        if (RUNS % THREADS && RUN_ROW(turn) >= TILE_M) break;
        if (!STARTS_EARLY) START_RUN(total, turn);
        float4 parts = (float4)(GATHER4(total));
        EACH(w, WARPS_K) parts += shares[w][RUN_ROW(turn)][RUN_COL(turn) / RUN];
        SCATTER4(total, parts);
        store_sums(g, first_row + RUN_ROW(turn), first_col + RUN_COL(turn), total, RUN);
    }
}
