// Attention of few rows, as in a decoding step. Neighbouring work-items share a key, and take eight of its columns each.
// Each warp keeps a softmax of its own, and those are joined once, at the end.
//
// -DTHREADS   work-items in a group: whole warps
// -DM0        a work-group's rows
// -DAHEAD     keys that a work-item loads at a time
#define ALWAYS_INLINE 1  // Mesa crashes on a call that leads to `exchanged`
#include "attention/attention.h"
#include "common/warps.h"

#define RUN 8
#define KEY_LANES (DEPTH <= 32 ? 4 : DEPTH <= 64 ? 8 : DEPTH <= 128 ? 16 : 32)
#define KEYS (THREADS / KEY_LANES)  // side by side
#define WARPS (THREADS / WARP_SIZE)

// Zeros follow the end of the row.
INLINE void load_columns(float *to, bytes row, int col, const int align) {
    load_edge(to, RUN, row + col * SIZE, DEPTH % (RUN * KEY_LANES) ? DEPTH - col : RUN, align);
}

kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) void attention_lanes(ATTENTION_ARGS) {
    local float4 shares[M0][WARPS][KEY_LANES * RUN / 4];
    local float2 levels[M0][WARPS];
    local float exchange[EXCHANGE_WORDS];
    OPEN_SPLIT(a, (int)get_group_id(1));
    const int id = get_local_id(0), col = id % KEY_LANES * RUN, place = id / KEY_LANES, warp = id / WARP_SIZE;
    const int first = get_group_id(0) * M0, end = seen_end(a, first + M0 - 1);
    if (col * SIZE % 64 == 0 && col < DEPTH) _Pragma("nounroll") for (int key = a.key_begin + place; key < end; key += KEYS) {
        fetch_ahead(a.k + key * a.k_row + col * SIZE), fetch_ahead(a.v + key * a.v_row + col * SIZE);
    }
    AWAIT_INPUTS();

    float query[M0][RUN], sums[M0][RUN], highest[M0], total[M0];
    EACH(i, M0) {
        load_columns(query[i], ROW_OF(a, q, first + i), col, Q_ALIGN);
        EACH(j, RUN) sums[i][j] = 0;
        highest[i] = -INFINITY, total[i] = 0;
    }
    _Pragma("nounroll") for (int start = a.key_begin; start < end; start += AHEAD * KEYS) {
        if (!IN_SOME_WARPS(start + warp * (WARP_SIZE / KEY_LANES) < end)) break;
        float keys[AHEAD][RUN], values[AHEAD][RUN];
        EACH(u, AHEAD) {
            const int key = min(start + u * KEYS + place, end - 1);
            load_columns(keys[u], a.k + key * a.k_row, col, KV_ALIGN);
            load_columns(values[u], a.v + key * a.v_row, col, KV_ALIGN);
        }
        EACH(i, M0) {
            const RowMask mask = mask_of(a, first + i);
            const int seen = seen_end(a, first + i) - start - place;
            float scores[AHEAD], most = highest[i];
            EACH(u, AHEAD) {
                const int key = start + u * KEYS + place;
                float score = 0;
                EACH(j, RUN) score += query[i][j] * keys[u][j];
                score = sum_across(score, 1, KEY_LANES, exchange) * a.scale;
                score = masked(a, a.visits_future ? with_future(score, mask, key) : score, mask, key);
                most = fmax(most, scores[u] = u * KEYS < seen ? score : -INFINITY);
            }
            EACH_BIT(bit, KEY_LANES, WARP_SIZE) most = fmax(most, exchanged(most, bit, exchange));
            const float level = level_of(most), fading = weight_of(highest[i], level);
            highest[i] = most, total[i] *= fading;
            EACH(j, RUN) sums[i][j] *= fading;
            EACH(u, AHEAD) if (u * KEYS < seen) {
                const float weight = weight_of(scores[u], level);
                total[i] += weight;
                EACH(j, RUN) sums[i][j] += weight * values[u][j];
            }
        }
    }

    EACH(i, M0) {
        EACH(j, RUN) sums[i][j] = sum_across(sums[i][j], KEY_LANES, WARP_SIZE, exchange);
        total[i] = sum_across(total[i], KEY_LANES, WARP_SIZE, exchange);
        if (id % WARP_SIZE < KEY_LANES) EACH(j, RUN / 4) shares[i][warp][col / 4 + j] = (float4)(GATHER4(sums[i] + 4 * j));
        if (id % WARP_SIZE == 0) levels[i][warp] = (float2)(highest[i], total[i]);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int at = id; at < M0 * DEPTH; at += THREADS) {
        const int i = at / DEPTH, column = at % DEPTH;
        float most = -INFINITY, weights = 0, joined = 0;
        EACH(w, WARPS) most = fmax(most, levels[i][w].x);
        EACH(w, WARPS) {
            const float weight = weight_of(levels[i][w].x, level_of(most));
            weights += weight * levels[i][w].y, joined += weight * ((local float *)shares[i][w])[column];
        }
        store_weighted(a, first + i, column, &joined, 1, most, weights);
    }
}
