// What a kernel needs of NVIDIA's warps, where it is to be quick as a phase of a persistent launch: see phases.h.
// Elsewhere local memory stands in for them, so all THREADS of a work-group must make each exchange together.
#include "common/types.h"

#define WARP_SIZE 32

// Until here a kernel may only read constants, and fetch ahead.
#ifndef AWAIT_INPUTS
#define AWAIT_INPUTS()
#endif

#if INLINE_PTX
#define EXCHANGE_WORDS 1
#define IN_SOME_WARPS(condition) (condition)  // that is the same for a whole warp

// The value of the work-item whose number differs from this one's in those bits.
INLINE float exchanged(float value, const int bits, local float *exchange) {
    __asm__ __volatile__("shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+f"(value) : "r"(bits));
    return value;
}

INLINE void fetch_ahead(bytes at) { __asm__ __volatile__("prefetch.global.L2 [%0];" ::"l"((ulong)at)); }
#else
#define EXCHANGE_WORDS THREADS
#define IN_SOME_WARPS(condition) true

INLINE float exchanged(float value, const int bits, local float *exchange) {
    exchange[get_local_id(0)] = value;
    barrier(CLK_LOCAL_MEM_FENCE);
    value = exchange[get_local_id(0) ^ bits];
    barrier(CLK_LOCAL_MEM_FENCE);
    return value;
}

INLINE void fetch_ahead(bytes at) { prefetch(at, 1); }
#endif

// Over the work-items whose numbers differ only in the bits from `low` up to `high`, which is left out.
#define EACH_BIT(bit, low, high) UNROLL for (int bit = (low); bit < (high); bit *= 2)

INLINE float sum_across(float value, const int low, const int high, local float *exchange) {
    EACH_BIT(bit, low, high) value += exchanged(value, bit, exchange);
    return value;
}
