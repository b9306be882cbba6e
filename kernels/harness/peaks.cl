// What a device can do at best: multiply-adds on registers alone, and streaming memory.
//
// -DLANE     float, half (with -DHALF_SUMS) or, with -DINTEGER, uint for four 8-bit products
// -DWIDTH    lanes in a vector
// -DCHAINS   vectors that wait only for themselves: enough to hide a multiply-add's latency
// -DREPEATS  of each in a turn of the loop
// -DRUN      vectors of 16 bytes that a work-item streams, each -DSTEP after the last
#include "common/types.h"

#if WIDTH == 1
typedef LANE vector;
#else
typedef PASTE(LANE, WIDTH) vector;
#endif

#if INTEGER && WIDTH == 1
#include "gemm/dot_product.h"
#endif

INLINE vector multiply_add(vector total, vector factor) {
#if !INTEGER
    return total * factor + factor;
#elif WIDTH == 1
    return dot_product(total, factor, total);
#elif defined(__clang__) && defined(__AVX512VNNI__) && defined(__AVX512VL__)
    __asm__("vpdpbusd %2, %1, %0" : "+v"(total) : "v"(factor), "v"(factor));
    return total;
#else
    EACH(place, 4) total += (total >> 8 * place & 0xFFu) * (factor >> 8 * place & 0xFFu);
    return total;
#endif
}

// Every value comes from memory, so that the compiler can merge no lanes, chains or work-items.
kernel void multiply_adds(global const vector *from, global vector *to, int turns) {
    from += get_local_id(0);
    const vector factor = *(global const LANE *)(from + CHAINS);  // one register, so that no banks conflict
    vector totals[CHAINS];
    EACH(chain, CHAINS) totals[chain] = from[chain];
    for (int turn = 0; turn < turns; turn++) {
        EACH(repeat, REPEATS) EACH(chain, CHAINS) totals[chain] = multiply_add(totals[chain], factor);
    }
    vector all = 0;
    EACH(chain, CHAINS) all += totals[chain];
    to[get_global_id(0)] = all;
}

// A launch streams one piece of the buffers.
#define FIRST ((piece * get_num_groups(0) + get_group_id(0)) * get_local_size(0) * RUN + get_local_id(0))

// The host fills the memory so that nothing is written.
kernel void stream_in(global uint4 *from, global uint4 *to, int piece) {
    uint4 all = 0;
    for (int i = 0; i < RUN; i++) all |= from[FIRST + i * STEP] | to[FIRST + i * STEP];
    if (!(all.x | all.y | all.z | all.w)) to[FIRST] = 1;
}

kernel void stream_through(global const uint4 *from, global uint4 *to, int piece) {
    for (int i = 0; i < RUN; i++) to[FIRST + i * STEP] = from[FIRST + i * STEP];
}
