// float32 matmul on the tensor cores, in Hopper's pipeline. Each value is the sum of three bfloat16 parts, and the six
// products of parts that reach a float32's last bit are added. split_rhs.cl has split rhs; lhs is split in registers.
//
// The tensor cores truncate as they add. So they only add up one stage, its small products first, and the sum of the
// stages is kept in ordinary registers. The products that are left out weigh about one rounding, so the family needs a K
// of 32 or more, where a plain sum rounds more than that.
//
// Both operands are scaled by 2^16 first (bf16x3.h), so a sum overflows from about 8e28 on, and the parts of an infinity
// are NaN. Each result that comes out non-finite is computed again in double, which is slow if there are many. For that
// the parts of rhs are added up again, so that a model need not keep rhs beside them: a value that cannot be split is
// stored as a NaN and its own bits.
#define KERNEL matmul_bf16x3
#define PACKED_COLUMN (SET_BYTES / 8)
#define RHS_BYTES (TILE_N * PACKED_COLUMN)
#include "nvidia/bf16x3.h"
#include "nvidia/pipeline.h"

// A lane's share of a stage of lhs: for each part and each 16 steps, the four registers that a wgmma takes.
typedef struct { uint at[3][2][4]; } Parts;

INLINE void split_lhs(Parts *parts, uint stage, uint warp) {
    uint values[2][8];
    EACH(lower, 2) {
        const uint row = 16 * warp + LANE / 4 + 8 * lower;
        if (ADJ_LHS) {
            EACH(i, 8) {
                const uint at = swizzled(PAIR_STEP(i / 2, LANE % 4) + i % 2, row % TILE_K * SIZE);
                read_shared(values[lower] + i, stage + row / TILE_K * PANEL + at, 4);
            }
        } else {
            EACH(i, 2) read_shared(values[lower] + 4 * i, stage + swizzled(row, PAIR_STEP(2 * i, LANE % 4) * SIZE), 16);
        }
    }
    EACH(chunk, 4) EACH(lower, 2) {
        const uint *pair = values[lower] + 2 * chunk;
        split_pair(parts->at[0][chunk / 2] + chunk % 2 * 2 + lower, 8, as_float(pair[0]), as_float(pair[1]));
    }
}

INLINE void multiply_parts(float *sums, const Parts *parts, uint rhs) {
    const ulong b = describe_short_lines(rhs, SET_BYTES);
    BEGIN_WGMMA();
    EACH(size, 3) EACH(left, 3 - size) EACH(step, 2) {
        const int right = 2 - size - left;
        const ulong cols = b + (right * PART_BYTES + 32 * step) / 16;
        MULTIPLY_REGISTERS(TILE_N, ".f32.bf16.bf16", sums, size || left || step, parts->at[left][step], cols, 0);
    }
    COMMIT_WGMMA();
}

// In double, since one long chain of float32 additions would be less exact than the rest of the result.
INLINE float plain_sum(Gemm g, int row, int col) {
    double total = 0;
    _Pragma("nounroll") for (int k = g.k_begin; k < g.k_end && !isnan(total); k++) {
#if WINDOW
        const Corner corner = corner_of(g, row);
        const Tap tap = tap_of(g, k);
        const float a = inside(g, corner, tap) ? load_one(corner.at + tap.offset) : 0;
#else
        const float a = load_one(g.lhs + (ADJ_LHS ? k : row) * g.lhs_stride + (long)(ADJ_LHS ? row : k) * SIZE);
#endif
        total += (double)a * unpacked(g.rhs, g.rhs_stride, k, col);
    }
    return total;
}

// The parts of an infinity are NaN, and scaled values may overflow. The sums that this has spoilt are made again.
INLINE void redo_non_finite(float *sums, Gemm g, int first_row, int first_col) {
    float any[4] = {0};
    EACH(i, BLOCK_SUMS) any[i % 4] += sums[i];
    if (isfinite(any[0] + any[1] + any[2] + any[3])) return;
    _Pragma("nounroll") for (int i = 0; i < BLOCK_SUMS; i++) {
        // The sums rotate, as an index that is not a constant would move them out of the registers.
        float first = sums[0];
        const int row = first_row + SUM_ROW(i), col = first_col + SUM_COL(i);
        if (!isfinite(first) && row < g.m && col < g.n) first = plain_sum(g, row, col);
        EACH(j, BLOCK_SUMS - 1) sums[j] = sums[j + 1];
        sums[BLOCK_SUMS - 1] = first;
    }
}

INLINE void multiply_tile(Sums *sums, Multiplier *self, Tile tile) {
    float *totals = sums->at[0], stage_sums[BLOCK_SUMS];
    EACH(i, BLOCK_SUMS) totals[i] = stage_sums[i] = 0;
    _Pragma("nounroll") for (int left = tile.steps; left > 0; left--) {
        const Ring taken = take_stage(&self->ring);
        const uint stage = stage_of(taken);
        if (left == 1) pass_turn(self);
        Parts parts;
        split_lhs(&parts, stage, self->warp);
        EACH(part, 3) EACH(step, 2) EACH(i, 4) PIN_WORD(parts.at[part][step][i]);
        EACH(i, BLOCK_SUMS) PIN(stage_sums[i]);
        multiply_parts(stage_sums, &parts, stage + LHS_BYTES);
        AWAIT_WGMMA(0);
        release_stage(taken);
        EACH(i, BLOCK_SUMS) PIN(stage_sums[i]);
        EACH(i, BLOCK_SUMS) totals[i] += stage_sums[i];
    }
    EACH(i, BLOCK_SUMS) totals[i] *= 1 / (SPLIT_SCALE * SPLIT_SCALE);
    redo_non_finite(totals, tile.g, tile.row + 16 * self->warp, tile.col);
}
