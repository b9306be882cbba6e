// Attention for CPUs. A work-item transposes its rows of q once, so that a vector holds one number of many rows. Then
// both products multiply vectors by single numbers of k and v, and the softmax never looks across a vector.
//
// -DVECTORS   a work-item has WIDTH x VECTORS rows
// -DN0        keys, or columns of v, in the register tile
// -DTILE_N    keys between two updates of the softmax: a multiple of N0
#include "cpu/attention_vectors.h"

#define TILE_M (WIDTH * VECTORS)
#define COLUMNS (N0 * CEIL_DIV(DEPTH, N0))
#define RUN 8
#define PITCH (RUN * CEIL_DIV(COLUMNS, RUN))

typedef union { vector at[VECTORS]; float rows[TILE_M]; } Column;

INLINE void load_row(float *to, bytes row, const int align) {
    for (int at = 0; at + RUN <= DEPTH; at += RUN) load_run(to + at, RUN, row + at * SIZE, align);
    for (int at = DEPTH / RUN * RUN; at < PITCH; at++) to[at] = at < DEPTH ? load_one(row + at * SIZE) : 0;
}

// tile[j] += left[at] * right[j * across + at * along], for each of `steps`.
INLINE void multiply(Column *tile, const Column *left, const float *right, const int across, const int along, int steps) {
    vector sums[N0][VECTORS];
    EACH(j, N0) EACH(i, VECTORS) sums[j][i] = tile[j].at[i];
    for (int at = 0; at < steps; at++) {
        EACH(j, N0) EACH(i, VECTORS) sums[j][i] += left[at].at[i] * right[j * across + at * along];
    }
    EACH(j, N0) EACH(i, VECTORS) tile[j].at[i] = sums[j][i];
}

INLINE vector all_capped(vector scores) {
    return ZERO_ROWS == NAN_ROWS ? (scores < FLT_MAX ? scores : (vector)FLT_MAX) : scores;
}

INLINE void apply_mask(Column *scores, KeySplit a, int first, int key, int count) {
    const bool one_head = a.sharers.value == 1 || (a.mask_head == 0 && a.kept_head == 0);
    const bool one_row = one_head && a.mask_row == 0 && a.kept_row == 0;  // for all, as with padding
    if (one_row && !a.visits_future && key + count <= seen_end(a, first)) {
        if (MASK == NO_MASK && !KEPT && ZERO_ROWS != NAN_ROWS) return;
        const RowMask shared = mask_of(a, first);
        for (int j = 0; j < count; j++) {
            const float added = masked(a, 0, shared, key + j);
            const bool replaces = (MASK == BOOL_MASK && added != 0) || (KEPT && !shared.kept[(key + j) * a.kept_key]);
            EACH(i, VECTORS) scores[j].at[i] = replaces ? (vector)added : all_capped(scores[j].at[i] + added);
        }
        return;
    }
    for (int i = 0; i < TILE_M; i++) {
        const RowMask own = mask_of(a, first + i);
        const int seen = clamp(seen_end(a, first + i) - key, 0, count);
        for (int j = 0; j < seen && a.visits_future; j++) scores[j].rows[i] = with_future(scores[j].rows[i], own, key + j);
        for (int j = 0; j < seen; j++) scores[j].rows[i] = masked(a, scores[j].rows[i], own, key + j);
        for (int j = seen; j < count; j++) scores[j].rows[i] = -INFINITY;
    }
}

// Turns scores into weights, and fades what was summed under a lower highest score.
INLINE void weigh(Column *scores, int count, Column *highest, Column *total, Column *sums) {
    EACH(i, VECTORS) {
        const vector before = highest->at[i];
        vector most = before;
        for (int j = 0; j < count; j++) most = scores[j].at[i] > most ? scores[j].at[i] : most;
        const vector level = most == -INFINITY ? (vector)0.0f : most, fading = power_of_two((before - level) * UNIT);
        vector added = total->at[i] * fading;
        for (int j = 0; j < count; j++) added += scores[j].at[i] = power_of_two((scores[j].at[i] - level) * UNIT);
        for (int d = 0; d < COLUMNS; d++) sums[d].at[i] *= fading;
        highest->at[i] = most, total->at[i] = added;
    }
}

kernel __attribute__((reqd_work_group_size(1, 1, 1))) void attention_packed(ATTENTION_ARGS) {
    OPEN_SPLIT(a, (int)get_group_id(1));
    const int first = get_group_id(0) * TILE_M, end = seen_end(a, first + TILE_M - 1);
    Column columns[DEPTH], sums[COLUMNS], scores[TILE_N], highest, total;
    float block[TILE_N * PITCH];
    for (int i = 0; i < TILE_M; i++) {
        load_row(block, ROW_OF(a, q, first + i), Q_ALIGN);
        for (int d = 0; d < DEPTH; d++) columns[d].rows[i] = block[d] * a.scale;
    }
    EACH(i, VECTORS) {
        highest.at[i] = -INFINITY, total.at[i] = 0;
        for (int d = 0; d < COLUMNS; d++) sums[d].at[i] = 0;
    }

    for (int key = a.key_begin; key < end; key += TILE_N) {
        const int count = min(TILE_N, end - key);
        for (int j = 0; j < N0 * CEIL_DIV(count, N0); j++) {
            load_row(block + j * PITCH, a.k + (key + min(j, count - 1)) * a.k_row, KV_ALIGN);
            EACH(i, VECTORS) scores[j].at[i] = 0;
        }
        for (int j = 0; j < count; j += N0) multiply(scores + j, columns, block + j * PITCH, PITCH, 1, DEPTH);
        apply_mask(scores, a, first, key, count);
        weigh(scores, count, &highest, &total, sums);
        for (int j = 0; j < count; j++) load_row(block + j * PITCH, a.v + (key + j) * a.v_row, KV_ALIGN);
        for (int d = 0; d < COLUMNS; d += N0) multiply(sums + d, scores, block + d, 1, PITCH, count);
    }

    for (int i = 0; i < TILE_M; i++) {
        for (int col = 0; col < DEPTH; col += RUN) {
            float run[RUN];
            EACH(d, RUN) run[d] = sums[min(col + d, COLUMNS - 1)].rows[i];
            store_weighted(a, first + i, col, run, RUN, highest.rows[i], total.rows[i]);
        }
    }
}
