// The pipeline that the tensor-core families share: tiles stream into shared memory, STAGES deep, and the result
// leaves through it. An element is a 16-bit float or two 8-bit steps. Rows are aligned to 16 bytes and padded with
// zeros to a multiple of that.
//
// A tile is panels of 128-byte lines whose 16-byte chunks are swizzled by the line's number. An operand that lies
// along K is one panel with a line for each row; otherwise there is a panel of 64 steps for every 64 rows.
//
// -DKEEP_LHS   1 to copy lhs through the L1 cache, where the windows of a convolution find it again
//
// The family defines THREADS, IN_FLIGHT (stages that its products may still be reading), and a warp's sums:
// BLOCKS_M x BLOCKS_N blocks of 16 x 8, ROW_STEP rows apart, from (WARP_ROW, WARP_COL).
#define TILE_K 64
#define WHOLE_STEPS 0
#define LHS_WIDTH 8
#define RHS_WIDTH 8
#define STARTS_SUMS 1
#include "gemm/group_tile.h"
#include "nvidia/ptx.h"

#define LINE 128
#define PANEL (TILE_K * LINE)
#define LHS_BYTES (TILE_M * LINE)
#define STAGE ((TILE_M + TILE_N) * LINE)
#define AHEAD (STAGES - 1 - IN_FLIGHT)
#define OUT_PITCH (TILE_N + 16 / (int)sizeof(staged))
#define SHARED_BYTES (MAX(STAGES * STAGE, TILE_M * OUT_PITCH * (int)sizeof(staged)) + 1024)
#define LANE ((uint)get_local_id(0) % 32)
#define WARP ((uint)get_local_id(0) / 32)

#if INTEGER
typedef uchar staged;
#else
typedef ushort staged;
#endif

// The widest store that the output's rows allow.
#if OUT_ALIGN == 16
typedef uint4 run;
#elif OUT_ALIGN >= 4
typedef uint run;
#else
typedef staged run;
#endif
#define RUN ((int)(sizeof(run) / sizeof(staged)))
#define RUNS (TILE_M * TILE_N / RUN)

// Of each block, a lane has a pair of sums in its upper half and then one in its lower.
typedef struct { sum at[BLOCKS_M][BLOCKS_N * 4]; } Sums;
#define PAIR_ROW(i, lower) ((int)(WARP_ROW + LANE / 4) + (i) * ROW_STEP + 8 * (lower))
#define PAIR_COL(j) ((int)(WARP_COL + LANE % 4 * 2) + 8 * (j))

INLINE void publish_stage(void);
INLINE void multiply_stage(Sums *sums, uint stage);
INLINE void await_products(Sums *sums, const bool all);

INLINE uint chunk_offset(const bool along_k, uint across, uint k) {
    const uint line = along_k ? across : k, chunk = along_k ? k / 8 : across / 8 % 8;
    return (along_k ? 0 : across / 64 * PANEL) + line * LINE + (chunk ^ line % 8) * 16;
}

INLINE void copy_tile(uint to, Cursor *cursors, const Side side, Gemm g, int k) {
    EACH(i, CHUNKS(side)) {
        const Place place = place_of(side, i);
        bytes from;
        const bool present = next_chunk(&from, cursors, i, side, g, k);
        const uint offset = chunk_offset(ALONG_K(side), place.across, place.k);
#if WINDOW && HAS_LHS_ZERO
        if (side == LHS && !present) {
            if (place.used) fill_chunk(to + offset, PADDING(g));
            continue;
        }
#endif
        if (place.used) copy_async(to + offset, from, present, KEEP_LHS && side == LHS);
    }
}

INLINE void store_tile(Gemm g, const Sums *sums, local uchar *shared, int first_row, int first_col) {
#if PARTIAL || SUMS_OUT || REALS_OUT
    EACH(i, BLOCKS_M) EACH(j, BLOCKS_N) EACH(lower, 2) {
        store_sums(g, first_row + PAIR_ROW(i, lower), first_col + PAIR_COL(j), sums->at[i] + 4 * j + 2 * lower, 2);
    }
#else
    // A lane holds pairs from many rows. Going through shared memory turns them into whole lines.
    local staged *tile = (local staged *)shared;
    barrier(CLK_LOCAL_MEM_FENCE);
    EACH(j, BLOCKS_N) EACH(i, BLOCKS_M) EACH(lower, 2) {
        result pair[2];
        finish_run(pair, sums->at[i] + 4 * j + 2 * lower, 2, g, first_row + PAIR_ROW(i, lower), first_col + PAIR_COL(j));
        local staged *to = tile + PAIR_ROW(i, lower) * OUT_PITCH + PAIR_COL(j);
#if INTEGER
        *(local uchar2 *)to = (uchar2)(pair[0], pair[1]);
#else
        *(local uint *)to = pack_halves(pair[0], pair[1]);
#endif
    }
    barrier(CLK_LOCAL_MEM_FENCE | (IN_PLACE ? CLK_GLOBAL_MEM_FENCE : 0));

    _Pragma("unroll 8") for (int turn = 0; turn < CEIL_DIV(RUNS, THREADS); turn++) {
        const uint id = turn * THREADS + get_local_id(0);
        if (RUNS % THREADS && id >= RUNS) break;
        const int y = id / (TILE_N / RUN), x = id % (TILE_N / RUN) * RUN;
        const int valid = first_row + y < g.m ? g.n - first_col - x : 0;
        local const staged *from = tile + y * OUT_PITCH + x;
        global staged *to = (global staged *)(g.out + (first_row + y) * g.out_stride) + first_col + x;
        const run whole = *(local const run *)from;
        if (valid >= RUN) {
            *(global run *)to = whole;
        } else if (RUN > 1) {
            _Pragma("nounroll") for (int i = 0; i < valid; i++) to[i] = from[i];
        }
    }
#endif
}

INLINE void multiply_tile(Gemm g, local uchar *memory, int first_row, int first_col) {
    const uint skip = -shared_address(memory) % 1024, base = shared_address(memory) + skip;  // the swizzle's period
    Cursor lhs_cursors[CHUNKS(LHS)], rhs_cursors[CHUNKS(RHS)];
    open_cursors(lhs_cursors, LHS, g, first_row);
    open_cursors(rhs_cursors, RHS, g, first_col);

    EACH(stage, AHEAD) {
        if (g.k_begin + stage * TILE_K < g.k_end) {
            copy_tile(base + stage * STAGE, lhs_cursors, LHS, g, g.k_begin + stage * TILE_K);
            copy_tile(base + stage * STAGE + LHS_BYTES, rhs_cursors, RHS, g, g.k_begin + stage * TILE_K);
        }
        COMMIT_COPIES();
    }
    Sums sums;
    EACH(j, BLOCKS_N) EACH(i, BLOCKS_M) EACH(lower, 2) {
        start_run(sums.at[i] + 4 * j + 2 * lower, 2, g, first_row + PAIR_ROW(i, lower), first_col + PAIR_COL(j));
    }
    await_products(&sums, true);

    uint reading = 0, writing = AHEAD * STAGE;
    int k = g.k_begin;
    _Pragma("nounroll") do {
        AWAIT_COPIES(AHEAD - 1);
        publish_stage();
        barrier(CLK_LOCAL_MEM_FENCE);
        multiply_stage(&sums, base + reading);
        if (k + AHEAD * TILE_K < g.k_end) {
            copy_tile(base + writing, lhs_cursors, LHS, g, k + AHEAD * TILE_K);
            copy_tile(base + writing + LHS_BYTES, rhs_cursors, RHS, g, k + AHEAD * TILE_K);
        }
        COMMIT_COPIES();
        await_products(&sums, false);
        reading = reading == (STAGES - 1) * STAGE ? 0 : reading + STAGE;
        writing = writing == (STAGES - 1) * STAGE ? 0 : writing + STAGE;
        k += TILE_K;
    } while (k < g.k_end);

    await_products(&sums, true);
    store_tile(g, &sums, memory + skip, first_row, first_col);
}

kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) void KERNEL(GEMM_ARGS TILE_ARGS) {
    local uint4 memory[SHARED_BYTES / 16];
    OPEN_TILE(g, first_row, first_col);
    multiply_tile(g, (local uchar *)memory, first_row, first_col);
}
