// The activations that an expression calls by name.
#include "common/vector_math.h"

INLINE floats within_unit(floats x) { return x < 0.0f ? (floats)(0.0f) : x > 1.0f ? (floats)(1.0f) : x; }

INLINE floats sigmoid(floats x) { return 1.0f / (1.0f + exponential(-x)); }

INLINE floats softplus(floats x) {
    const floats small = exponential(-magnitude(x));
    return (x > 0.0f ? x : (floats)(0.0f)) + BUILT_IN(log1p, small);
}

INLINE floats gelu(floats x) { return 0.5f * x * (1.0f + error_function(x * M_SQRT1_2_F)); }

// (1 + tanh(u)) / 2 is sigmoid(2 u), and 1.5957691 is 2 sqrt(2 / pi).
INLINE floats gelu_tanh(floats x) { return x * sigmoid(1.5957691f * (x + 0.044715f * x * x * x)); }
