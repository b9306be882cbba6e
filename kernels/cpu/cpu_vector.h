// Vectors as wide as a CPU's registers. They meet only operators and casts, never a built-in function.
//
// -DWIDTH   lanes in a vector: 4, 8 or 16. A lane is a float, or a word of 8-bit values
#include "cpu/loose_halves.h"
#include "gemm/gemm.h"
#include "cpu/prefetch.h"

#if INTEGER
typedef uint lane;
typedef PASTE(uint, WIDTH) vector;
#else
typedef float lane;
typedef PASTE(float, WIDTH) vector;
#endif
typedef vector loose_vector __attribute__((aligned(4)));
typedef union { vector whole; lane parts[WIDTH]; } Lanes;

// A loop over a vector's first `valid` lanes, which must not be vectorised. LLVM 15 would give it stores that are wider
// than the vector, conclude that they cannot alias it, and drop the lanes that the loop wrote.
#ifdef __clang__
#define EACH_LANE(i, valid) _Pragma("clang loop vectorize(disable)") for (int i = 0; i < (valid); i++)
#else
#define EACH_LANE(i, valid) for (int i = 0; i < (valid); i++)
#endif

INLINE vector load_vector(bytes from) {
#if HALF && WIDTH == 16
    return (vector)(load_half8((global const half *)from), load_half8((global const half *)from + 8));
#elif HALF && WIDTH == 8
    return load_half8((global const half *)from);
#elif HALF
    return vload_half4(0, (global const half *)from);
#elif BFLOAT
    typedef PASTE(ushort, WIDTH) __attribute__((aligned(2))) loose_halves;
    union { PASTE(ushort, WIDTH) whole; ushort parts[WIDTH]; } raw = {*(global const loose_halves *)from};
    Lanes lanes;
    EACH(i, WIDTH) lanes.parts[i] = as_float((uint)raw.parts[i] << 16);
    return lanes.whole;
#else
    return *(global const loose_vector *)from;
#endif
}

// Only the first `valid` elements are read; the others are zero.
INLINE vector load_vector_edge(bytes from, int valid) {
    if (valid >= WIDTH) return load_vector(from);
    Lanes lanes;
    lanes.whole = 0;
    EACH_LANE(i, valid) lanes.parts[i] = load_one(from + i * SIZE);
    return lanes.whole;
}

INLINE void transpose(vector *square) {
    UNROLL for (int round = 1; round < WIDTH; round *= 2) {
        vector next[WIDTH];
        EACH(i, WIDTH / 2) {
            next[i] = (vector)(square[2 * i].even, square[2 * i + 1].even);
            next[WIDTH / 2 + i] = (vector)(square[2 * i].odd, square[2 * i + 1].odd);
        }
        EACH(i, WIDTH) square[i] = next[i];
    }
}
