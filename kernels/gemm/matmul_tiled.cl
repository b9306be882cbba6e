// Matmul through double-buffered tiles in local memory, for GPUs that have it on the chip. For 8-bit operands an
// element is a word of four steps, and a product is a dot product.
//
// -DTILE_M, -DTILE_N, -DTILE_K   a work-group's tile and its step
// -DM0, -DN0                     a work-item's outputs, in blocks of 4 x 4 spread over the tile
// -DLANES_N                      neighbouring pairs of work-items along N; the rest of a warp lies along M
// -DGROUP_K                      teams of work-items, each of which takes an even number of the tile's steps
// -DCOLUMNS_FIRST                the order of a step's products, which decides the conflicts between register banks
// -DAHEAD                        tiles on their way from global memory; the main loop takes that many in a turn
// -DWHOLE_STEPS, -DWHOLE_RUNS    1 where AHEAD tiles divide K, and where 4 divides N
// -DLHS_WIDTH, -DRHS_WIDTH       elements in a load from global memory: 4, or 1 for ragged rows
#define THREADS_M (TILE_M / M0)
#define THREADS_N (TILE_N / N0)
#define TEAM (THREADS_M * THREADS_N)
#define THREADS (TEAM * GROUP_K)
#define STEPS (TILE_K / GROUP_K)
#include "gemm/group_tile.h"

#if INTEGER
#include "gemm/dot_product.h"
typedef uint4 real4;
#elif NATIVE_HALF
typedef half4 real4;
#else
typedef float4 real4;
#endif

// Local tiles are [k][across], and this is where line `k` starts. Padding after each chunk's lines spreads a
// transposing store over the 32 banks.
#define PADDING_OF(side) (!ALONG_K(side) ? 0 : CHUNK(side) == 1 ? 4 : MAX(4, 128 / TILE_K % 32))
#define LINE_AT(side, k) ((k) * TILE(side) + (uint)(k) / CHUNK(side) * PADDING_OF(side))
#define RHS_AT LINE_AT(LHS, TILE_K)
#define STAGE (RHS_AT + LINE_AT(RHS, TILE_K))
#define PAIRS (THREADS_M % 2 ? 1 : 2)

INLINE void fetch(real *held, Cursor *cursors, const Side side, Gemm g, int k) {
    EACH(i, CHUNKS(side)) {
        bytes from;
        // With whole steps, only fetches after the last one are left out, and nothing reads those.
        if (!WHOLE_STEPS || (WINDOW && side == LHS)) {
            EACH(j, CHUNK(side)) held[i * CHUNK(side) + j] = WINDOW && side == LHS ? PADDING(g) : 0;
        }
        if (next_chunk(&from, cursors, i, side, g, k)) load_run(held + i * CHUNK(side), CHUNK(side), from, 4 * SIZE);
    }
}

INLINE void stash(local real *tile, const real *held, const Side side) {
    EACH(i, CHUNKS(side)) {
        const Place place = place_of(side, i);
        local real *to = tile + LINE_AT(side, place.k) + place.across;
        if (!place.used) continue;
        if (ALONG_K(side) || CHUNK(side) == 1) {
            EACH(j, CHUNK(side)) to[LINE_AT(side, j)] = held[i * CHUNK(side) + j];
        } else {
            *(local real4 *)to = (real4)(held[4 * i], held[4 * i + 1], held[4 * i + 2], held[4 * i + 3]);
        }
    }
}

INLINE void unpack(real *to, real4 from) { to[0] = from.x, to[1] = from.y, to[2] = from.z, to[3] = from.w; }

// `lhs_at` and `rhs_at` are where this work-item's first values lie in a stage.
INLINE void load_step(real *a, real *b, local const real *stage, const int step, int lhs_at, int rhs_at) {
    EACH(i, M0 / 4) unpack(a + 4 * i, ((local const real4 *)(stage + lhs_at + LINE_AT(LHS, step)))[i * THREADS_M]);
    EACH(j, N0 / 4) unpack(b + 4 * j, ((local const real4 *)(stage + rhs_at + LINE_AT(RHS, step)))[j * THREADS_N]);
}

// Back and forth, so that each product shares an operand with the one before.
INLINE void multiply_add(sum sums[M0][N0], const real *a, const real *b) {
    const int outer = COLUMNS_FIRST ? N0 : M0, inner = COLUMNS_FIRST ? M0 : N0;
    EACH(line, outer) EACH(turn, inner) {
        const int within = line % 2 ? inner - 1 - turn : turn;
        const int i = COLUMNS_FIRST ? within : line, j = COLUMNS_FIRST ? line : within;
#if INTEGER
        sums[i][j] = dot_product(shifted(a[i]), b[j], sums[i][j]);
#else
        sums[i][j] += a[i] * b[j];
#endif
    }
}

// A work-item's sums are RUNS runs of four. Up to four teams share the work of finishing them, run by run.
#define RUNS (M0 * N0 / 4)
#define FINISHERS MIN(GROUP_K, 4)
#define OWN_RUNS CEIL_DIV(RUNS, FINISHERS)
#define ROOM MAX(2 * (int)STAGE / 4, GROUP_K > 1 ? FINISHERS * THREADS : 0)
#define RUNS_AT_ONCE (ROOM / (FINISHERS * THREADS))

// Run `i` of `own` becomes the sum over all teams, in a fixed order, of their run `i * FINISHERS + team`.
INLINE void join_teams(sum own[OWN_RUNS][4], sum sums[M0][N0], local real4 *memory, int team, int member) {
    EACH(i, OWN_RUNS) {
        if (i % MAX(RUNS_AT_ONCE, 1) == 0) {
            barrier(CLK_LOCAL_MEM_FENCE);
            EACH(j, MIN(RUNS_AT_ONCE * FINISHERS, RUNS)) {
                const int run = MIN(i * FINISHERS + j, RUNS - 1);
                const sum *four = sums[run / (N0 / 4)] + run % (N0 / 4) * 4;
                if (run == i * FINISHERS + j) memory[j * THREADS + get_local_id(0)] = (real4)(GATHER4(four));
            }
            barrier(CLK_LOCAL_MEM_FENCE);
        }
        const int run = min(i * FINISHERS + min(team, FINISHERS - 1), RUNS - 1);
        local const real4 *parts = memory + (run - i / MAX(RUNS_AT_ONCE, 1) * RUNS_AT_ONCE * FINISHERS) * THREADS + member;
        real4 total = parts[0];
        EACH(other, GROUP_K - 1) total += parts[(other + 1) * TEAM];
        SCATTER4(own[i], total);
    }
}

#define FINISHED_AT_ONCE MIN(OWN_RUNS, 8)

// Several runs are finished before any is stored, so that their loads of bias and residual wait together.
INLINE void store_runs(Gemm g, sum own[OWN_RUNS][4], const int *rows, const int *cols) {
#if PARTIAL /*POST_OPS || 1 */
    EACH(i, OWN_RUNS) store_sums(g, rows[i], cols[i], own[i], 4);
#else
    EACH(block, CEIL_DIV(OWN_RUNS, FINISHED_AT_ONCE)) {
        const int first = block * FINISHED_AT_ONCE;
        result finished[FINISHED_AT_ONCE][4];
        EACH(i, FINISHED_AT_ONCE) {
            const int run = MIN(first + i, OWN_RUNS - 1);
            if (run == first + i) finish_run(finished[i], own[run], 4, g, rows[run], cols[run]);
        }
        EACH(i, FINISHED_AT_ONCE) {
            const int run = MIN(first + i, OWN_RUNS - 1), valid = g.n - cols[run];
            if (run != first + i || !((rows[run] < g.m) & (valid > 0))) continue;
            const out_bytes to = g.out + rows[run] * g.out_stride + (long)cols[run] * RESULT_SIZE;
            store_edge(to, finished[i], 4, WHOLE_RUNS ? 4 : valid, OUT_ALIGN);
        }
    }
#endif
}

kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) void matmul_tiled(GEMM_ARGS TILE_ARGS) {
    local real4 memory[ROOM];
    const uint team = GROUP_K > 1 ? (uint)get_local_id(0) / TEAM : 0, id = get_local_id(0) - team * TEAM;
    // Four neighbours make a square. NVIDIA's local memory serves vectors twice as fast where pairs of them read the same.
    const int y = id / (PAIRS * LANES_N) % (THREADS_M / PAIRS) * PAIRS + id % PAIRS;
    const int x = id / (LANES_N * THREADS_M) * LANES_N + id / PAIRS % LANES_N;
    const int lhs_at = LINE_AT(LHS, team * STEPS) + 4 * y, rhs_at = RHS_AT + LINE_AT(RHS, team * STEPS) + 4 * x;
    OPEN_TILE(g, first_row, first_col);

    Cursor lhs_cursors[CHUNKS(LHS)], rhs_cursors[CHUNKS(RHS)];
    real lhs_held[AHEAD][CHUNKS(LHS) * LHS_WIDTH], rhs_held[AHEAD][CHUNKS(RHS) * RHS_WIDTH], a[2][M0], b[2][N0];
    EACH(turn, AHEAD) EACH(i, CHUNKS(LHS)) EACH(j, LHS_WIDTH) lhs_held[turn][i * LHS_WIDTH + j] = 0;
    EACH(turn, AHEAD) EACH(i, CHUNKS(RHS)) EACH(j, RHS_WIDTH) rhs_held[turn][i * RHS_WIDTH + j] = 0;
    sum sums[M0][N0];
    EACH(i, M0) EACH(j, N0) sums[i][j] = 0;
    open_cursors(lhs_cursors, LHS, g, first_row);
    open_cursors(rhs_cursors, RHS, g, first_col);

    local real *stage = (local real *)memory;
    int flip = STAGE;
    EACH(turn, AHEAD) {
        fetch(lhs_held[turn], lhs_cursors, LHS, g, g.k_begin + turn * TILE_K);
        fetch(rhs_held[turn], rhs_cursors, RHS, g, g.k_begin + turn * TILE_K);
    }
    stash(stage, lhs_held[0], LHS);
    stash(stage + RHS_AT, rhs_held[0], RHS);
    barrier(CLK_LOCAL_MEM_FENCE);
    load_step(a[0], b[0], stage, 0, lhs_at, rhs_at);

    // Registers run one step ahead of the products, and local memory one tile ahead.
    _Pragma("nounroll") for (int at = g.k_begin; at < g.k_end; at += AHEAD * TILE_K) EACH(turn, AHEAD) {
        fetch(lhs_held[turn], lhs_cursors, LHS, g, at + (turn + AHEAD) * TILE_K);
        fetch(rhs_held[turn], rhs_cursors, RHS, g, at + (turn + AHEAD) * TILE_K);
        EACH(step, STEPS - 1) {
            load_step(a[(step + 1) % 2], b[(step + 1) % 2], stage, step + 1, lhs_at, rhs_at);
            multiply_add(sums, a[step % 2], b[step % 2]);
        }
        stage += flip;
        flip = -flip;
        stash(stage, lhs_held[(turn + 1) % AHEAD], LHS);
        stash(stage + RHS_AT, rhs_held[(turn + 1) % AHEAD], RHS);
        barrier(CLK_LOCAL_MEM_FENCE);
        load_step(a[0], b[0], stage, 0, lhs_at, rhs_at);
        multiply_add(sums, a[1], b[1]);
    }

    sum own[OWN_RUNS][4];
#if GROUP_K > 1
    join_teams(own, sums, memory, team, id);
    if (team >= FINISHERS) return;
#else
    EACH(i, M0) EACH(j, N0) own[i * (N0 / 4) + j / 4][j % 4] = sums[i][j];
#endif
    int own_rows[OWN_RUNS], cols[OWN_RUNS];
    EACH(i, OWN_RUNS) {
        const uint run = i * FINISHERS + team, down = run / (N0 / 4), across = run % (N0 / 4);
        own_rows[i] = RUNS % FINISHERS && run >= RUNS ? m : first_row + (down / 4 * THREADS_M + y) * 4 + down % 4;
        cols[i] = first_col + (across * THREADS_N + x) * 4;
    }
    store_runs(g, own, own_rows, cols);
}
