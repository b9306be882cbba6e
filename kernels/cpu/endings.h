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

// Up to `store_finished`, all WIDTH columns lie inside the output.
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

#if INTEGER
typedef PASTE(RESULT, WIDTH) Finished;
#else
typedef vector Finished;
#endif
typedef Finished loose_finished __attribute__((aligned(1)));
typedef union { Finished whole; result parts[WIDTH]; } Results;

INLINE Finished finished_lanes(Gemm g, int row, int col, sum_vector sums) {
#if INTEGER
    const Totals total = {sums};
    Results finished;
    EACH(place, WIDTH) finished.parts[place] = finish_integer(g, total.parts[place], row, (long)col + place);
    return finished.whole;
#else
    return finished_vector(g, row, col, sums);
#endif
}

INLINE void store_finished(Gemm g, int row, int col, Finished lanes) {
    const out_bytes to = g.out + row * g.out_stride + (long)col * RESULT_SIZE;
    const Results finished = {lanes};
    /*POST_OPS store_post_ops(g, row, col, finished.parts, WIDTH); if (!KEEPS_PRODUCT) return; */
    if (INTEGER || SIZE == 4) *(global loose_finished *)to = lanes;
    else store_run(to, finished.parts, WIDTH, 0);
}

// At the output's right edge.
INLINE void finish_edge(Gemm g, int row, int col, sum_vector sums) {
    const Totals total = {sums};
    /*POST_OPS store_sums(g, row, col, total.parts, WIDTH); return; */
    EACH_LANE(place, min(WIDTH, g.n - col)) store_sums(g, row, col + place, total.parts + place, 1);
}
