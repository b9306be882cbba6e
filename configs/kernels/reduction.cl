// Adds the elements of x to *total. Each work-item sums its share, each work-group folds those sums in local memory,
// and one atomic addition a group joins them.
//
// -DGROUP    work-items in a group, a power of two
// -DITEMS    vectors that a work-item adds
// -DWIDTH    elements in a vector: 1, 2, 4 or 8
// -DSTRIDED  1: neighbouring work-items read neighbouring vectors, as a GPU likes; 0: each reads its own run
#include "vectors.h"

kernel void reduction(global const uint *x, global uint *total, local uint *sums, int n) {
    const int id = get_local_id(0), first = get_group_id(0) * GROUP * ITEMS;
    VECTOR(uint) lanes = 0;
    uint sum = 0;
    for (int item = 0; item < ITEMS; item++) {
        const int at = (first + (STRIDED ? item * GROUP + id : id * ITEMS + item)) * WIDTH;
        if (at + WIDTH <= n)
            lanes += *(global const VECTOR(uint) *)(x + at);
        else
            for (int i = at; i < n; i++) sum += x[i];
    }
    uint spread[WIDTH];
    STORE(lanes, spread);
    for (int lane = 0; lane < WIDTH; lane++) sum += spread[lane];

    sums[id] = sum;
    for (int step = GROUP / 2; step > 0; step /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (id < step) sums[id] += sums[id + step];
    }
    if (id == 0) atomic_add(total, sums[0]);
}
