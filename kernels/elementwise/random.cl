// Random words by Philox4x32-10. The counter is the words' place, the number of the run and the run's seed, so a word
// depends on no other, and on no config. A work-item makes one vector, of a multiple of 4 words.
#include "common/axes.h"

INLINE uint4 philox(uint4 counter, uint2 key) {
    EACH(turn, 10) {
        const ulong left = (ulong)counter.x * 0xD2511F53u, right = (ulong)counter.z * 0xCD9E8D57u;
        counter = (uint4)((uint)(right >> 32) ^ counter.y ^ key.x, (uint)right,
                          (uint)(left >> 32) ^ counter.w ^ key.y, (uint)left);
        key += (uint2)(0x9E3779B9u, 0xBB67AE85u);
    }
    return counter;
}

kernel void random(VIEW_ARGS, bytes key, long key_offset, ulong draw) {
    if (get_global_id(0) >= grid_size) return;
    Place at = FIRST_PLACE;
    LOCATE(GRID, get_global_id(0))
    global const uint *given = (global const uint *)(key + key_offset);
    const uint run = (uint)draw, seed = (uint)(draw >> 32) & given[2];

    uint words[WIDTH];
    EACH(i, WIDTH / 4) {
        const uint4 four = philox((uint4)(word_index * (WIDTH / 4) + i, run, seed, 0), (uint2)(given[0], given[1]));
        SCATTER4(words + 4 * i, four);
    }
    STORE(out, at.out, JOINED(u32_vector, words), length - word_index * WIDTH);
}
