// The vectors of attention on a CPU, which meet only operators and casts.
//
// -DWIDTH   floats in a vector: 4, 8 or 16
#include "attention/attention.h"

#define AS_VECTOR PASTE(as_float, WIDTH)
#define AS_BITS PASTE(as_uint, WIDTH)

typedef PASTE(float, WIDTH) vector;

// 2^x for x <= 0, within 2e-7: a polynomial for the fraction, and the whole part in the exponent's bits.
INLINE vector power_of_two(vector x) {
    const vector rounded = x + 0x1.8p23f, f = x - (rounded - 0x1.8p23f);
    const vector near = 1.0f + f * (0.69314720f + f * (0.24022648f + f * (0.055503324f + f * (9.6184378e-3f +
                        f * (1.3398875e-3f + f * 1.5353362e-4f)))));
    return x < -125.0f ? (vector)0.0f : near * AS_VECTOR((AS_BITS(rounded) + 127u) << 23);
}
