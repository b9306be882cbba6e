// The end of a tile in pipeline.h. Each warp ends its own rows, and waits for no other.
//
// -DOUT_CHUNK   0 where the copy engine stores the results, else the bytes that a lane stores at once
// -DOUT_SLOTS   lines of results that a warp may have on their way, in sets of 16
#include "nvidia/pipeline_layout.h"

// A warp has BLOCKS blocks of 16 rows, which lie 16 TEAM_WARPS rows apart. Of every 8 columns, a lane has a pair in
// the row LANE / 4 and then the pair 8 rows below.
#define BLOCKS (TILE_M / 16 / TEAM_WARPS)
#define BLOCK_SUMS (TILE_N / 2)
typedef struct { sum at[BLOCKS][BLOCK_SUMS]; } Sums;
#define SUM_ROW(i) ((int)LANE / 4 + (i) / 2 % 2 * 8)
#define SUM_COL(i) ((i) / 4 * 8 + (int)LANE % 4 * 2 + (i) % 2)

#define OUT_SIZE (PARTIAL ? 4 : RESULT_SIZE)
#define SLOT_COLS (LINE / OUT_SIZE)
#define PAIR_WORDS (OUT_SIZE == 4 ? 2 : 1)
#if INTEGER
#define AS_SUM as_int
#else
#define AS_SUM as_float
#endif

// Leaves this slice's sums in memory. The warp that comes last adds up all slices, in their order, and gets true.
INLINE bool join_slices(Sums *sums, Work work, Tile tile, uint warp) {
    const int runs = BLOCKS * BLOCK_SUMS / 4, place = tile.number * TEAM_WARPS + warp;
    global uint4 *slices = work.slice_sums + (long)place * work.slices * runs * 32 + LANE;
    sum *flat = sums->at[0];
    uint words[4];
    EACH(i, runs) {
        EACH(j, 4) words[j] = as_uint(flat[4 * i + j]);
        slices[(tile.slice * runs + i) * 32] = WHOLE_uint4(words);
    }
    SYNC_WARP();
    const uint before = LANE == 0 ? count_around(COUNTERS(work.state) + place, work.slices - 1) : 0;
    SYNC_WARP();
    if (from_lane(before, 0) != work.slices - 1) return false;
    EACH(i, 4 * runs) flat[i] = 0;
    _Pragma("nounroll") for (int slice = 0; slice < work.slices; slice++) EACH(i, runs) {
        read_from_l2(words, slices + (slice * runs + i) * 32);
        EACH(j, 4) flat[4 * i + j] += AS_SUM(words[j]);
    }
    return true;
}

INLINE void start_sums(Sums *sums, Tile tile, uint warp) {
    EACH(block, BLOCKS) EACH(i, BLOCK_SUMS / 2) {
        const int row = tile.row + 16 * (block * TEAM_WARPS + warp) + SUM_ROW(2 * i);
        start_run(sums->at[block] + 2 * i, 2, tile.g, row, tile.col + SUM_COL(2 * i));
    }
}

#if RESIDUAL_ALIGN
// Called a tile's products before the residual is read, which then does not wait for memory.
INLINE void prefetch_residual(Tile tile, uint warp) {
    EACH(block, BLOCKS) EACH(i, CEIL_DIV(TILE_N, 2 * TILE_K)) {
        const int row = tile.row + 16 * (block * TEAM_WARPS + warp) + LANE % 16, col = tile.col + (2 * i + LANE / 16) * TILE_K;
        if (row < tile.g.m && col < tile.g.n) prefetch_to_l2(tile.g.residual + row * tile.g.residual_stride + (long)col * SIZE);
    }
}
#else
#define prefetch_residual(tile, warp)
#endif

// The bits that are stored for a pair of sums.
INLINE void finish_pair(uint *words, const sum *sums, Gemm g, int row, int col) {
#if PARTIAL
    EACH(i, 2) words[i] = as_uint(sums[i]);
#else
    result pair[2];
    finish_run(pair, sums, 2, g, row, col);
#if INTEGER && !SUMS_OUT && !REALS_OUT
    words[0] = (uchar)pair[0] | (uchar)pair[1] << 8;
#else
    if (OUT_SIZE == 2) words[0] = pack_halves(pair[0], pair[1]);
    else EACH(i, 2) words[i] = as_uint(pair[i]);
#endif
#endif
}

// Puts the four pairs of 16 columns at `byte` in the slot's lines.
INLINE void fill_slot(uint slot, const uint byte, const uint *words) {
    if (OUT_SIZE == 2) store_matrices(slot + swizzled(LANE % 16, byte + LANE / 16 * 16), words);
    else EACH(i, 4) {
        write_shared(slot + swizzled(SUM_ROW(2 * i), byte + OUT_SIZE * SUM_COL(2 * i)), words + i * PAIR_WORDS, 2 * OUT_SIZE);
    }
}

#if OUT_CHUNK
// Stores the first `cols` columns of a slot, as far as they are inside the output.
INLINE void empty_slot(uint slot, Gemm g, int row, int col, const int cols) {
    const int lanes = MIN(32, LINE / OUT_CHUNK), first_line = LANE / lanes;
    EACH(part, LINE / OUT_CHUNK / lanes) {
        const int byte = (part * lanes + LANE % lanes) * OUT_CHUNK;
        const int lines = byte / OUT_SIZE < min(cols, g.n - col) ? g.m - row : 0;
        out_bytes to = g.out + (row + first_line) * g.out_stride + (long)col * OUT_SIZE + byte;
        _Pragma("unroll 4") for (int turn = 0; turn < lanes / 2; turn++, to += 32 / lanes * g.out_stride) {
            const int line = first_line + turn * (32 / lanes);
            uint words[4];
            read_shared(words, slot + swizzled(line, byte), OUT_CHUNK);
            if (line >= lines) continue;
            if (OUT_CHUNK == 16) *(global uint4 *)to = WHOLE_uint4(words);
            else if (OUT_CHUNK == 8) *(global uint2 *)to = WHOLE_uint2(words);
            else if (OUT_CHUNK == 4) *(global uint *)to = words[0];
            else if (OUT_CHUNK == 2) *(global ushort *)to = words[0];
            else *to = words[0];
        }
    }
}
#endif

// A lane holds pairs from many rows. Going through a slot turns them into whole lines. `used` counts the slots so far.
INLINE void store_tile(const Sums *sums, Work work, Tile tile, uint warp, uint slots, uint *used) {
    const Gemm g = tile.g;
    EACH(block, BLOCKS) EACH(part, CEIL_DIV(TILE_N, SLOT_COLS)) {
        const int row = tile.row + 16 * (block * TEAM_WARPS + warp), col = tile.col + part * SLOT_COLS;
        const int cols = MIN(SLOT_COLS, TILE_N - part * SLOT_COLS);
        if (row >= g.m || col >= g.n) continue;
        // A slot's results are all made first, so that the epilogue's loads are under way together.
        // NVIDIA's compiler keeps arrays in registers only if the loops' own bounds are constants.
        uint words[SLOT_COLS / 4 * PAIR_WORDS];
        EACH(i, SLOT_COLS / 4) if (4 * i < cols) {
            const sum *pair = sums->at[block] + part * SLOT_COLS / 2 + 2 * i;
            finish_pair(words + i * PAIR_WORDS, pair, g, row + SUM_ROW(2 * i), col + SUM_COL(2 * i));
        }
        const uint slot = slots + (*used)++ % OUT_SLOTS * SLOT;
        if (!OUT_CHUNK) AWAIT_BOXES(OUT_SLOTS - 1);
        SYNC_WARP();
        EACH(i, SLOT_COLS / 16) if (16 * i < cols) fill_slot(slot, 16 * i * OUT_SIZE, words + 4 * i * PAIR_WORDS);
        if (!OUT_CHUNK) PUBLISH_TO_WGMMA();
        SYNC_WARP();
#if OUT_CHUNK
        empty_slot(slot, g, row, col, cols);
#else
        if (is_elected()) store_box(slot, OUT_MAP(work), g.out, (uint)col * OUT_SIZE / 2, row);
#endif
    }
}
