// The epilogue of a whole vector of sums. `store_sums` minds the output's edges, which keeps a compiler from making
// vectors of it.
#include "cpu/cpu_vector.h"

// PoCL's AVX-512 targets are Intel's, for which LLVM joins the lanes below into only 256 bits. Zen's tuning has no such limit.
#if defined(POCL_DEVICE_ADDRESS_BITS) && defined(__AVX512F__) && __clang_major__ >= 14 && WIDTH == 16
#define kernel __kernel __attribute__((target("tune=znver3")))
#endif

#if INTEGER
typedef PASTE(int, WIDTH) sum_vector;
#else
typedef vector sum_vector;
#endif
typedef union { sum_vector whole; sum parts[WIDTH]; } Totals;

// In these two, all WIDTH columns lie inside the output.
#if !INTEGER
INLINE vector finished_vector(Gemm g, int row, int col, vector sums) {
    Lanes total = {g.epilogue.alpha * sums};
#if RESIDUAL_ALIGN
    total.whole += load_vector(g.residual + row * g.residual_stride + (long)col * SIZE);
#endif
    if (BIAS) total.whole += load_vector(g.epilogue.bias + (long)(g.first_channel + col) * SIZE);
    EACH(place, WIDTH) total.parts[place] = FUNCTION(total.parts[place], g.epilogue.a, g.epilogue.b);
    return total.whole;
}
#endif

INLINE void finish_vector(Gemm g, int row, int col, sum_vector sums) {
    const out_bytes to = g.out + row * g.out_stride + (long)col * RESULT_SIZE;
#if INTEGER
    const Totals total = {sums};
    result finished[WIDTH];
    EACH(place, WIDTH) finished[place] = finish_integer(g, total.parts[place], row, (long)col + place);
    /*POST_OPS store_post_ops(g, row, col, finished, WIDTH); if (!KEEPS_PRODUCT) return; */
    EACH(place, WIDTH) ((global result *)to)[place] = finished[place];
#else
    const Lanes total = {finished_vector(g, row, col, sums)};
    /*POST_OPS store_post_ops(g, row, col, total.parts, WIDTH); if (!KEEPS_PRODUCT) return; */
    if (SIZE == 4) *(global loose_vector *)to = total.whole;
    else store_run(to, total.parts, WIDTH, 0);
#endif
}

// At the output's right edge.
INLINE void finish_edge(Gemm g, int row, int col, sum_vector sums) {
    const Totals total = {sums};
    /*POST_OPS store_sums(g, row, col, total.parts, WIDTH); return; */
    EACH_LANE(place, min(WIDTH, g.n - col)) store_sums(g, row, col + place, total.parts + place, 1);
}
