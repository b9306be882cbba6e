// Attention in OpenCL C 1.2. A work-group takes a tile of rows through the keys. For each tile of keys it makes the
// scores, turns them into weights in local memory, and adds the weighted values to sums that stay in registers.
//
// -DM0, -DN0             a work-item's rows, and its keys in each tile
// -DGROUP_M, -DGROUP_N   work-items down the rows, and across
// -DDEPTH_LANES          of those across, how many share a row of v. Further ones take other keys
// -DV_RUN                elements of v in one load
// -DSTAGED               1 to bring k and v through local memory too
// -DROLLED               1 to save registers: no loop is unrolled, and each tile of keys makes its addresses anew
#include "attention/attention.h"

// Some compilers drop the pragma. But none can unroll a loop, or hoist an address, that has a zero it cannot see.
#if ROLLED
#define HIDDEN_ZERO(key) ((key) >> 31)
#define UNROLL_BY(count) _Pragma("unroll 1")
#else
#define HIDDEN_ZERO(key) 0
#define PRAGMA(text) _Pragma(#text)
#define UNROLL_BY(count) PRAGMA(unroll count)
#endif

#define TILE_M (GROUP_M * M0)
#define TILE_N (GROUP_N * N0)
#define RUN (16 / SIZE)
#define RUNS CEIL_DIV(DEPTH, RUN)
#define V_RUNS CEIL_DIV(DEPTH, V_RUN)
#define KEY_LANES (GROUP_N / DEPTH_LANES)
#define OWN_RUNS CEIL_DIV(V_RUNS, DEPTH_LANES)
#define EXCHANGE_RUN MIN(GROUP_N, 4)
// Rows of local memory are padded, against bank conflicts.
#define Q_PITCH (RUNS * RUN + 4)
#define WEIGHT_PITCH (TILE_M + (M0 % 4 ? 1 : 4))
#define SYNC() barrier(CLK_LOCAL_MEM_FENCE)

// The row starts `offset` bytes from `matrix`.
INLINE void load_depth(float *to, const int count, bytes matrix, OFFSET offset, int run, const int align) {
    load_edge(to, count, matrix + (offset + run * count * SIZE), DEPTH % count ? DEPTH - run * count : count, align);
}

// Where `count` is a multiple of four, so is the place of `from`.
INLINE void read_local(float *to, const int count, local const float *from) {
    if (count % 4) EACH(i, count) to[i] = from[i];
    else EACH(i, count / 4) {
        const float4 four = ((local const float4 *)from)[i];
        SCATTER4(to + 4 * i, four);
    }
}

// Brings a tile of k or v into local memory. A row past the last stands for the last.
INLINE void stage_keys(local float *tile, KeySplit a, bytes matrix, OFFSET row_stride, int first_key) {
    UNROLL_BY(8) for (int turn = 0; turn < CEIL_DIV(TILE_N * RUNS, GROUP_M * GROUP_N); turn++) {
        const uint at = turn * GROUP_M * GROUP_N + get_local_id(0);
        if (TILE_N * RUNS % (GROUP_M * GROUP_N) && at >= TILE_N * RUNS) break;
        float values[RUN];
        load_depth(values, RUN, matrix, min(first_key + (int)(at / RUNS), a.keys - 1) * row_stride, at % RUNS, KV_ALIGN);
        local float4 *to = (local float4 *)(tile + at / RUNS * Q_PITCH + at % RUNS * RUN);
        EACH(quad, RUN / 4) to[quad] = (float4)(GATHER4(values + 4 * quad));
    }
}

INLINE void make_scores(float scores[M0][N0], KeySplit a, local const float *own_q, local const float *own_k,
                        int first_key) {
    OFFSET k[N0];
    EACH(j, N0) k[j] = min(first_key + j * GROUP_N, a.keys - 1) * a.k_row;
    EACH(i, M0) EACH(j, N0) scores[i][j] = 0;
    UNROLL_BY(2) for (int run = HIDDEN_ZERO(first_key); run < RUNS; run++, own_q += RUN) {
        float right[N0][RUN];
        EACH(j, N0) {
            if (STAGED) read_local(right[j], RUN, own_k + j * GROUP_N * Q_PITCH + run * RUN);
            else load_depth(right[j], RUN, a.k, k[j], run, KV_ALIGN);
        }
        EACH(quad, RUN / 4) EACH(i, M0) {
            float left[4];
            read_local(left, 4, own_q + i * Q_PITCH + 4 * quad);
            EACH(d, 4) EACH(j, N0) scores[i][j] += left[d] * right[j][4 * quad + d];
        }
    }
}

INLINE void add_values(float sums[M0][OWN_RUNS][V_RUN], KeySplit a, local const float *own_weights,
                       local const float *tile_v, int key, int count, uint lane) {
    UNROLL_BY(4) for (int at = lane / DEPTH_LANES + HIDDEN_ZERO(count); at < count; at += KEY_LANES) {
        float left[M0];
        read_local(left, M0, own_weights + at * WEIGHT_PITCH);
        EACH(r, OWN_RUNS) {
            float values[V_RUN];
            const int run = min((int)(lane % DEPTH_LANES) + r * DEPTH_LANES, V_RUNS - 1);
            if (STAGED) read_local(values, V_RUN, tile_v + at * Q_PITCH + run * V_RUN);
            else load_depth(values, V_RUN, a.v, (key + at) * a.v_row, run, KV_ALIGN);
            EACH(i, M0) EACH(d, V_RUN) sums[i][r][d] += left[i] * values[d];
        }
    }
}

// Each of `count` values becomes its sum over the `terms` work-items that are `apart` from each other in a row of the group.
INLINE void add_across(float *values, const int count, local float *exchange, int lane, const int apart, int terms) {
    if (apart == GROUP_N) return;
    SYNC();
    EACH(i, count) exchange[i * GROUP_N + lane] = values[i];
    SYNC();
    EACH(i, count) values[i] = 0;
    local const float *other = exchange + (uint)lane % apart;
    for (int term = 0; term < terms; term++, other += apart) EACH(i, count) values[i] += other[i * GROUP_N];
}

// Neighbours that read the same key do so faster; see matmul_tiled.cl.
#define PAIRS (STAGED && GROUP_M > 1 ? 2 : 1)

// Declares a work-item's `lane` across the group, its first row in the tile and in all, and its row's `exchange`.
#define LOCATE_ITEM(number) \
    const uint id = (number); \
    const int lane = id / PAIRS % GROUP_N, down = id / (PAIRS * GROUP_N) * PAIRS + id % PAIRS; \
    const int own_first = down * M0, row = first + own_first; \
    local float *exchange = exchanges + down * GROUP_N * MAX(M0, V_RUN);

kernel __attribute__((reqd_work_group_size(GROUP_M * GROUP_N, 1, 1))) void attention_tiled(ATTENTION_ARGS) {
    local float tile_q[TILE_M * Q_PITCH] __attribute__((aligned(16)));
    local float weights[TILE_N * WEIGHT_PITCH] __attribute__((aligned(16)));
    local float exchanges[GROUP_M * GROUP_N * MAX(M0, V_RUN)] __attribute__((aligned(16)));
#if STAGED
    local float tile_k[TILE_N * Q_PITCH] __attribute__((aligned(16)));
    local float tile_v[TILE_N * Q_PITCH] __attribute__((aligned(16)));
#else
    local float *const tile_k = tile_q, *const tile_v = tile_q;  // unused
#endif
    OPEN_SPLIT(a, (int)get_group_id(1));
    // The last rows see the most keys, so they start first.
    const int first = (get_num_groups(0) - 1 - get_group_id(0)) * TILE_M, end = seen_end(a, first + TILE_M - 1);

    if (STAGED) stage_keys(tile_k, a, a.k, a.k_row, a.key_begin);
    UNROLL_BY(4) for (int at = get_local_id(0); at < TILE_M * RUNS; at += GROUP_M * GROUP_N) {
        float values[RUN];
        load_depth(values, RUN, ROW_OF(a, q, first + at / RUNS), 0, at % RUNS, Q_ALIGN);
        EACH(d, RUN) tile_q[at / RUNS * Q_PITCH + at % RUNS * RUN + d] = values[d] * a.scale;
    }
    SYNC();

    float sums[M0][OWN_RUNS][V_RUN], totals[M0], highest[M0];
    EACH(i, M0) {
        EACH(r, OWN_RUNS) EACH(d, V_RUN) sums[i][r][d] = 0;
        totals[i] = 0, highest[i] = -INFINITY;
    }
    for (int key = a.key_begin; key < end; key += TILE_N) {
        LOCATE_ITEM(get_local_id(0) + HIDDEN_ZERO(key))
        float scores[M0][N0];
        make_scores(scores, a, tile_q + own_first * Q_PITCH, tile_k + lane * Q_PITCH, key + lane);
        EACH(i, M0) {
            const RowMask own_mask = mask_of(a, row + i);
            float own_highest = highest[i];
            EACH(j, N0) {
                const int at = key + lane + j * GROUP_N;
                const float score = a.visits_future ? with_future(scores[i][j], own_mask, at) : scores[i][j];
                scores[i][j] = at < seen_end(a, row + i) ? masked(a, score, own_mask, at) : -INFINITY;
                own_highest = fmax(own_highest, scores[i][j]);
            }
            exchange[i * GROUP_N + lane] = own_highest;
        }
        SYNC();
        if (STAGED) stage_keys(tile_v, a, a.v, a.v_row, key);
        if (STAGED && key + TILE_N < end) stage_keys(tile_k, a, a.k, a.k_row, key + TILE_N);
        float before[M0];
        EACH(i, M0) before[i] = highest[i];
        for (int other = 0; other < GROUP_N + HIDDEN_ZERO(key); other += EXCHANGE_RUN) EACH(i, M0) {
            float others[EXCHANGE_RUN];
            read_local(others, EXCHANGE_RUN, exchange + i * GROUP_N + other);
            EACH(j, EXCHANGE_RUN) highest[i] = fmax(highest[i], others[j]);
        }
        EACH(i, M0) {
            const float level = level_of(highest[i]), fading = weight_of(before[i], level);
            totals[i] *= fading;
            EACH(r, OWN_RUNS) EACH(d, V_RUN) sums[i][r][d] *= fading;
            EACH(j, N0) {
                totals[i] += weights[(lane + j * GROUP_N) * WEIGHT_PITCH + own_first + i] = weight_of(scores[i][j], level);
            }
        }
        SYNC();
        add_values(sums, a, weights + own_first, tile_v, key, min(TILE_N, end - key), lane);
    }

    LOCATE_ITEM(get_local_id(0))
    add_across(totals, M0, exchange, lane, 1, GROUP_N + HIDDEN_ZERO(a.keys));
    EACH(i, M0) EACH(r, OWN_RUNS) {
        add_across(sums[i][r], V_RUN, exchange, lane, DEPTH_LANES, KEY_LANES);
        const int col = (lane + r * DEPTH_LANES) * V_RUN;
        if (lane < DEPTH_LANES) store_weighted(a, row + i, col, sums[i][r], V_RUN, highest[i], totals[i]);
    }
}
