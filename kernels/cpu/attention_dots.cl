// Attention of few rows on a CPU, as in a decoding step. Vectors lie along the depth, so k and v are read where they
// are. A work-item takes its rows one after another through each block of keys, which then is in the L1 cache.
//
// -DM0       a work-item's rows
// -DTILE_N   keys in a block: a multiple of 8
#define WIDTH 8
#include "cpu/attention_vectors.h"
#include "cpu/prefetch.h"

#define VECTORS CEIL_DIV(DEPTH, WIDTH)
#define HELD MIN(VECTORS, 8)  // sums in registers

typedef union { vector at[TILE_N / WIDTH]; float keys[TILE_N]; } Scores;
typedef struct { vector q[VECTORS], sums[VECTORS], total; float highest; } Row;

// Zeros follow the end of the row.
INLINE vector load_vector(bytes row, int at, const int align) {
    float x[WIDTH];
    load_edge(x, WIDTH, row + at * WIDTH * SIZE, DEPTH % WIDTH ? DEPTH - at * WIDTH : WIDTH, align);
    return (vector)(GATHER4(x), GATHER4(x + 4));
}

INLINE vector pair_sums(vector a, vector b) { return (vector)(a.s02, b.s02, a.s46, b.s46) + (vector)(a.s13, b.s13, a.s57, b.s57); }

// The scores of eight keys, of which those from `count` on repeat the last.
INLINE vector eight_scores(const vector *q, bytes k, OFFSET k_row, int count) {
    vector dots[WIDTH];
    EACH(j, WIDTH) dots[j] = 0;
    _Pragma("unroll 4") for (int at = 0; at < VECTORS; at++) {
        EACH(j, WIDTH) dots[j] += q[at] * load_vector(k + min(j, count - 1) * k_row, at, KV_ALIGN);
    }
    const vector low = pair_sums(pair_sums(dots[0], dots[1]), pair_sums(dots[2], dots[3]));
    const vector high = pair_sums(pair_sums(dots[4], dots[5]), pair_sums(dots[6], dots[7]));
    return (vector)(low.lo, high.lo) + (vector)(low.hi, high.hi);
}

// Turns scores into weights. Returns the factor by which what was summed under a lower highest score fades.
INLINE vector weigh(Scores *scores, int count, Row *own) {
    vector most = own->highest;
    for (int j = 0; j * WIDTH < count; j++) most = scores->at[j] > most ? scores->at[j] : most;
    const float4 four = most.lo > most.hi ? most.lo : most.hi;
    const float2 two = four.lo > four.hi ? four.lo : four.hi;
    const float highest = two.x > two.y ? two.x : two.y, level = level_of(highest);
    const vector fading = power_of_two((vector)((own->highest - level) * UNIT));
    vector total = own->total * fading;
    for (int j = 0; j * WIDTH < count; j++) total += scores->at[j] = power_of_two((scores->at[j] - level) * UNIT);
    own->highest = highest, own->total = total;
    return fading;
}

// Adds to a row what it sees of a block of keys.
INLINE void attend(KeySplit a, int row, Row *own, int key) {
    const int count = min(TILE_N, seen_end(a, row) - key);
    if (count <= 0) return;
    Scores scores;
    for (int j = 0; j < count; j += WIDTH) {
        const vector found = eight_scores(own->q, a.k + (key + j) * a.k_row, a.k_row, count - j);
        scores.at[j / WIDTH] = (int8)(0, 1, 2, 3, 4, 5, 6, 7) < count - j ? found : (vector)(-INFINITY);
    }
    if (MASK != NO_MASK || KEPT || SCANNED || ZERO_ROWS == NAN_ROWS) {
        const RowMask mask = mask_of(a, row);
        for (int j = 0; j < count; j++) {
            const float score = a.visits_future ? with_future(scores.keys[j], mask, key + j) : scores.keys[j];
            scores.keys[j] = masked(a, score, mask, key + j);
        }
    }
    const vector fading = weigh(&scores, count, own);
    EACH(part, CEIL_DIV(VECTORS, HELD)) {
        const int first = part * HELD;
        vector sums[HELD];
        EACH(i, HELD) if (first + i < VECTORS) sums[i] = own->sums[first + i] * fading;
        for (int j = 0; j < count; j++) {
            const bytes v = a.v + (key + j) * a.v_row;
            EACH(i, HELD) if (first + i < VECTORS) sums[i] += scores.keys[j] * load_vector(v, first + i, KV_ALIGN);
        }
        EACH(i, HELD) if (first + i < VECTORS) own->sums[first + i] = sums[i];
    }
}

// A head's rows of k and v lie apart in a cache, and the processor does not foresee them.
INLINE void prefetch_keys(KeySplit a, int first, int end) {
    _Pragma("nounroll") for (int key = first; key < end; key++) {
        EACH(line, CEIL_DIV(DEPTH * SIZE, 64)) {
            PREFETCH(a.k + key * a.k_row + 64 * line), PREFETCH(a.v + key * a.v_row + 64 * line);
        }
    }
}

kernel __attribute__((reqd_work_group_size(1, 1, 1))) void attention_dots(ATTENTION_ARGS) {
    OPEN_SPLIT(a, (int)get_group_id(1));
    const int first = get_group_id(0) * M0, count = min(M0, a.rows - first), end = seen_end(a, first + M0 - 1);
    prefetch_keys(a, a.key_begin, min(a.key_begin + TILE_N, end));
    Row rows[M0];
    _Pragma("nounroll") for (int i = 0; i < count; i++) {
        EACH(at, VECTORS) rows[i].q[at] = load_vector(ROW_OF(a, q, first + i), at, Q_ALIGN) * a.scale, rows[i].sums[at] = 0;
        rows[i].total = 0, rows[i].highest = -INFINITY;
    }

    const int share = CEIL_DIV(TILE_N, count);
    for (int key = a.key_begin; key < end; key += TILE_N) {
        _Pragma("nounroll") for (int i = 0; i < count; i++) {
            const int coming = key + TILE_N + i * share;
            prefetch_keys(a, coming, min(coming + share, end));
            attend(a, first + i, rows + i, key);
        }
    }

    _Pragma("nounroll") for (int i = 0; i < count; i++) {
        const float4 four = rows[i].total.lo + rows[i].total.hi;
        const float total = (four.x + four.z) + (four.y + four.w);
        for (int at = 0; at < VECTORS; at++) {
            float run[WIDTH];
            SCATTER4(run, rows[i].sums[at].lo), SCATTER4(run + 4, rows[i].sums[at].hi);
            store_weighted(a, first + i, at * WIDTH, run, WIDTH, rows[i].highest, total);
        }
    }
}
