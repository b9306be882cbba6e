// Element-wise expressions of a product's finished values. tuner/ops/post_ops/kernel.py puts this after the
// product's source, where it may take over names, and then a function for each expression. It also defines:
//
//   POST_OPS(F)     F(function, span) for each, where span is 2 if neighbouring columns go together, and else 1
//   POST_OP_WIDTH   lanes in their vectors
//   MORE_TYPES      DEFINE_TYPE for each element type that is no float

// vectors.h moves float16 with the functions of types.h, which here are those of the product's type.
#if !HALF || NATIVE_HALF
#define load_one(from) vload_half(0, (global const half *)(from))
#define load_run(to, count, from, align) EACH(at, count) (to)[at] = vload_half(at, (global const half *)(from))
#define store_run(to, from, count, align) EACH(at, count) vstore_half_rte((from)[at], at, (global half *)(to))
#endif

#undef STORED
#undef HALF
#undef WIDTH
#undef RAGGED
#undef CPU
#undef INLINE_PTX
#undef VECTOR
#define WIDTH POST_OP_WIDTH
#define RAGGED 1
#define CPU POST_OP_CPU
#define INLINE_PTX POST_OP_PTX
#define floats post_op_floats
#include "elementwise/functions.h"

MORE_TYPES

#define INPUT(name) name
// Declares a vector of every `span`-th value from `place` on. The lanes that are left over repeat the last.
#define FROM_PRODUCT(type, name, span, place) \
    type##_part name##_parts[WIDTH]; \
    EACH(j, WIDTH) name##_parts[j] = from[span * MIN(j, lanes - 1) + place]; \
    const type##_vector name = JOINED(type##_vector, name##_parts);

#define DECLARE_POST_OP(function, span) INLINE void function(PostOps, int, int, const result *, const int);
POST_OPS(DECLARE_POST_OP)

// A vector starts at a multiple of its length, as the run does.
#define RUN_LANES(span) MAX(MIN(WIDTH, (count & -count) / span), 1)
#define RUN_POST_OP(function, span) \
    EACH(i, count / (RUN_LANES(span) * span)) { \
        const int passed = i * RUN_LANES(span) * span; \
        if (!i || col + passed < g.n) { \
            function(g.post_ops, g.post_ops.first_row + row, g.first_channel + col + passed, finished + passed, \
                     RUN_LANES(span)); \
        } \
    }

INLINE void store_post_ops(Gemm g, int row, int col, const result *finished, const int count) { POST_OPS(RUN_POST_OP) }
