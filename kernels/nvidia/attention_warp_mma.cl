// Short attention in 16-bit floats on the tensor cores of Ampere and later. A warp takes 16 rows and some of the keys,
// straight from global memory, and keeps a softmax of its own. Those are joined once, at the end.
//
// Lane 4g + t loads eight columns, from 8t on, of row g of each block of q and k, as in matmul_warp_mma.cl. Of v it
// loads eight columns from 8g on, each of which goes to a block of its own. Its sums are then of 16 neighbouring columns.
//
// -DN0        keys that a warp takes at a time: a multiple of 16
// -DWARPS_M   warps down the rows
// -DWARPS_K   warps along the keys
#define THREADS (32 * WARPS_M * WARPS_K)
#include "attention/attention.h"
#include "common/warps.h"
#include "nvidia/ptx.h"

#define TILE_M (16 * WARPS_M)
#define CHUNKS CEIL_DIV(DEPTH, 32)
#define PANELS CEIL_DIV(DEPTH, 64)

INLINE uint4 columns_at(bytes row, int col, bool present) {
    return present && (DEPTH % 64 == 0 || col < DEPTH) ? *(global const uint4 *)(row + col * SIZE) : (uint4)0;
}

INLINE uint word_of(uint4 words, const int i) { return i == 0 ? words.x : i == 1 ? words.y : i == 2 ? words.z : words.w; }

// Column `j` of two rows.
INLINE uint paired(uint4 first, uint4 second, const int j) {
    const uint low = word_of(first, j / 2), high = word_of(second, j / 2);
    return j % 2 ? low >> 16 | (high & 0xFFFF0000u) : (low & 0xFFFFu) | high << 16;
}

kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) void attention_warp_mma(ATTENTION_ARGS, DIVISOR_ARGS(tiles)) {
    local float4 shares[WARPS_K][TILE_M][PANELS * 16 + 1];
    local float2 levels[WARPS_K][TILE_M];
    local float exchange[EXCHANGE_WORDS];
    const Divisor tile_count = DIVISOR(tiles);
    const int split = divide(get_group_id(0), tile_count), first = ((int)get_group_id(0) - split * tiles) * TILE_M;
    OPEN_SPLIT(a, split);
    const int id = get_local_id(0), along = id / 32 / WARPS_M, line = id % 32 / 4, own = id % 4;
    const int upper = id / 32 % WARPS_M * 16 + line, end = seen_end(a, first + TILE_M - 1);

    uint4 query[2][CHUNKS];
    float sums[PANELS][8][4], highest[2], total[2];
    EACH(i, 2) {
        EACH(c, CHUNKS) query[i][c] = columns_at(ROW_OF(a, q, first + upper + 8 * i), 32 * c + 8 * own, true);
        highest[i] = -INFINITY, total[i] = 0;
    }
    EACH(p, PANELS) EACH(j, 8) EACH(place, 4) sums[p][j][place] = 0;

    _Pragma("nounroll") for (int round = a.key_begin; round < end; round += WARPS_K * N0) {
        const int start = round + along * N0;
        if (!IN_SOME_WARPS(start < end)) break;
        uint4 held[N0 / 8][CHUNKS], values[N0 / 8][2][PANELS];
        EACH(b, N0 / 8) EACH(c, CHUNKS) {
            held[b][c] = columns_at(a.k + min(start + 8 * b + line, end - 1) * a.k_row, 32 * c + 8 * own, true);
        }
        EACH(b, N0 / 8) EACH(odd, 2) EACH(p, PANELS) {
            const int key = start + 8 * b + 2 * own + odd;
            values[b][odd][p] = columns_at(a.v + key * a.v_row, 64 * p + 8 * line, key < end);
        }

        float scores[N0 / 8][4];
        EACH(b, N0 / 8) EACH(place, 4) scores[b][place] = 0;
        EACH(step, 2 * CHUNKS) EACH(b, N0 / 8) {
            uint left[4], right[2];
            EACH(i, 4) left[i] = word_of(query[i % 2][step / 2], step % 2 * 2 + i / 2);
            EACH(i, 2) right[i] = word_of(held[b][step / 2], step % 2 * 2 + i);
            mma_16x8x16(scores[b], left, right);
        }

        uint weights[N0 / 4];
        EACH(i, 2) {
            const RowMask mask = mask_of(a, first + upper + 8 * i);
            const int seen = seen_end(a, first + upper + 8 * i);
            float most = highest[i];
            EACH(b, N0 / 8) EACH(odd, 2) {
                const int key = start + 8 * b + 2 * own + odd;
                float score = scores[b][2 * i + odd] * a.scale;
                score = masked(a, a.visits_future ? with_future(score, mask, key) : score, mask, key);
                most = fmax(most, scores[b][2 * i + odd] = key < seen ? score : -INFINITY);
            }
            EACH_BIT(bit, 1, 4) most = fmax(most, exchanged(most, bit, exchange));
            const float level = level_of(most), fading = weight_of(highest[i], level);
            highest[i] = most, total[i] *= fading;
            EACH(p, PANELS) EACH(j, 8) EACH(odd, 2) sums[p][j][2 * i + odd] *= fading;
            EACH(b, N0 / 8) {
                const float even = weight_of(scores[b][2 * i], level), odd = weight_of(scores[b][2 * i + 1], level);
                total[i] += even + odd, weights[2 * b + i] = pack_halves(even, odd);
            }
        }
        EACH(b, N0 / 16) EACH(p, PANELS) EACH(j, 8) {
            uint right[2];
            EACH(i, 2) right[i] = paired(values[2 * b + i][0][p], values[2 * b + i][1][p], j);
            mma_16x8x16(sums[p][j], weights + 4 * b, right);
        }
    }

    EACH(i, 2) {
        total[i] = sum_across(total[i], 1, 4, exchange);
        if (own == 0) levels[along][upper + 8 * i] = (float2)(highest[i], total[i]);
        EACH(p, PANELS) EACH(four, 4) {
#define SUM_AT(j) sums[p][four % 2 * 4 + j][2 * i + four / 2]
            shares[along][upper + 8 * i][16 * p + 4 * own + four] = (float4)(SUM_AT(0), SUM_AT(1), SUM_AT(2), SUM_AT(3));
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int at = id; at < TILE_M * DEPTH / 4; at += THREADS) {
        const int row = at / (DEPTH / 4), four = at % (DEPTH / 4);
        float most = -INFINITY, all_weights = 0, joined[4];
        float4 parts = 0.0f;
        EACH(w, WARPS_K) most = fmax(most, levels[w][row].x);
        EACH(w, WARPS_K) {
            const float weight = weight_of(levels[w][row].x, level_of(most));
            all_weights += weight * levels[w][row].y, parts += weight * shares[w][row][four];
        }
        SCATTER4(joined, parts);
        store_weighted(a, first + row, 4 * four, joined, 4, most, all_weights);
    }
}
