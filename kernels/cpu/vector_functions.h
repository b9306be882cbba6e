// map.cl's float functions on a CPU, whose drivers call a library for each few lanes. These are operators on whole
// vectors. Each is within 1e-6 of the result's magnitude, and keeps the built-in's infinities, NaN and signs of zero.
// It stands in for activations.h.
#include "common/vector_math.h"

// A bundle may meet another driver.
#if defined(POCL_DEVICE_ADDRESS_BITS) && __clang_major__ >= 14 && defined(cl_khr_fp64) && WIDTH > 1
#pragma OPENCL EXTENSION cl_khr_fp64 : enable

typedef VECTOR(double) doubles;
typedef VECTOR(int) lane_flags;
#define CONVERTED(T, x) __builtin_convertvector(x, T)
#define ALL(number) ((floats)(number))
#define WHOLE_FROM 0x1p23f  // no float from here on has a fraction

// x, negated where `sign` is negative.
INLINE floats signed_by(floats x, floats sign) { return FROM_BITS(BITS_OF(x) ^ (BITS_OF(sign) & 0x80000000u)); }

INLINE floats own_sqrt(floats x) { return BUILT_IN(sqrt, x); }

INLINE floats own_fmod(floats a, floats b) { return BUILT_IN2(fmod, a, b); }

INLINE floats own_rsqrt(floats x) { return 1.0f / own_sqrt(x); }

INLINE floats own_rint(floats x) {
#if defined(__SSE4_1__) || defined(__aarch64__)  // elsewhere it would be a call
    return __builtin_elementwise_roundeven(x);
#else
    const floats size = magnitude(x);
    return size < WHOLE_FROM ? signed_by(size + WHOLE_FROM - WHOLE_FROM, x) : x;
#endif
}

INLINE floats own_floor(floats x) {
    const floats nearest = own_rint(x);
    return nearest > x ? nearest - 1.0f : nearest;
}

INLINE floats own_ceil(floats x) { return -own_floor(-x); }

// x is `fraction` * 2^`exponent`, with the fraction from 0.707 to 1.414. Where x is not positive and finite, the
// exponent is its logarithm.
typedef struct { floats fraction, exponent; } Binary;

INLINE Binary in_binary(floats x) {
    const uint root_of_half = 0x3F3504F3;
    const VECTOR(uint) bits = BITS_OF(x < FLT_MIN ? x * WHOLE_FROM : x) - root_of_half;
    const floats exponent = CONVERTED(floats, PASTE(as_, VECTOR(int))(bits) >> 23) - (x < FLT_MIN ? ALL(23) : ALL(0));
    const floats usual = x < INFINITY ? exponent : x, unusual = x == 0.0f ? ALL(-INFINITY) : ALL(NAN);
    return (Binary){FROM_BITS((bits & 0x7FFFFFu) + root_of_half), x > 0.0f ? usual : unusual};
}

// log(1 + f) is 2 atanh(s), where s = f / (2 + f), and 2 s = f - s f.
INLINE floats own_log(floats x) {
    const Binary binary = in_binary(x);
    const floats f = binary.fraction - 1.0f, s = f / (2.0f + f), z = s * s;
    const floats tail = z * (2.0f / 3 + z * (2.0f / 5 + z * (2.0f / 7 + z * (2.0f / 9))));
    return binary.exponent * M_LN2_F + (f - s * (f - tail));
}

INLINE floats own_log1p(floats x) {
    const floats sum = 1.0f + x, lost = (x - (sum - 1.0f)) / sum;
    return sum == 1.0f ? x : own_log(sum) + (lost == lost ? lost : ALL(0));
}

INLINE floats own_expm1(floats x) {
    const floats tail = 1.0f / 120 + x * (1.0f / 720 + x * (1.0f / 5040 + x * (1.0f / 40320)));
    const floats series = x * (1.0f + x * (0.5f + x * (1.0f / 6 + x * (1.0f / 24 + x * tail))));
    return magnitude(x) < 0.6f ? series : exponential(x) - 1.0f;
}

// (e^|x| + sign e^-|x|) / 2, from a root that overflows later than the result.
INLINE floats mean_of_powers(floats x, const float sign) {
    const floats root = exponential(0.5f * magnitude(x)), larger_half = 0.5f * root * root;
    return larger_half + 0.25f * sign / larger_half;
}

INLINE floats own_cosh(floats x) { return mean_of_powers(x, 1); }

INLINE floats own_sinh(floats x) {
    const floats s = x * x, series = 1.0f + s * (1.0f / 6 + s * (1.0f / 120 + s * (1.0f / 5040 + s * (1.0f / 362880))));
    return s < 1.0f ? x * series : signed_by(mean_of_powers(x, -1), x);
}

// Beyond 2^30, the square would overflow or make no difference.
INLINE floats own_asinh(floats x) {
    const floats a = magnitude(x), s = a * a, excess = a < 0x1p30f ? a + s / (1.0f + own_sqrt(1.0f + s)) : a;
    return signed_by(own_log1p(excess) + (a < 0x1p30f ? ALL(0) : ALL(M_LN2_F)), x);
}

INLINE floats own_acosh(floats x) {
    const floats a = x < 1.0f ? ALL(NAN) : x - 1.0f, excess = a < 0x1p30f ? a + own_sqrt(a * (a + 2.0f)) : a;
    return own_log1p(excess) + (a < 0x1p30f ? ALL(0) : ALL(M_LN2_F));
}

INLINE floats own_atanh(floats x) {
    const floats a = magnitude(x);
    return signed_by(0.5f * own_log1p(2.0f * a / (1.0f - a)), x);
}

// The angle is taken from the nearest of 0, pi / 4 and pi / 2. This polynomial and the next interpolate
// (f(t) / t - 1) / t^2 at Chebyshev's points.
INLINE floats own_atan(floats x) {
    const floats a = magnitude(x);
    const lane_flags low = a < 0.41421356f, high = a > 2.4142136f;
    const floats t = (low ? a : high ? ALL(-1) : a - 1.0f) / (low ? ALL(1) : high ? a : a + 1.0f), z = t * t;
    const floats tail = -0.333333318f + z * (0.199995404f + z * (-0.142639532f + z * (0.107437053f - z * 0.0645184126f)));
    return signed_by((low ? ALL(0) : high ? ALL(M_PI_2_F) : ALL(M_PI_4_F)) + (t + t * z * tail), x);
}

// asin(a) up to 0.5, and acos(a) beyond.
INLINE floats smaller_angle(floats a) {
    const floats z = a > 0.5f ? 0.5f - 0.5f * a : a * a, t = a > 0.5f ? 2.0f * own_sqrt(z) : a;
    const floats tail = 0.166666724f + z * (0.0749885507f + z * (0.0450013801f + z * (0.0265545422f + z * 0.0380850236f)));
    return t + t * z * tail;
}

INLINE floats own_asin(floats x) {
    const floats a = magnitude(x), angle = smaller_angle(a);
    return signed_by(a > 0.5f ? M_PI_2_F - angle : angle, x);
}

INLINE floats own_acos(floats x) {
    const floats angle = smaller_angle(magnitude(x));
    return x > 0.5f ? angle : x < -0.5f ? M_PI_F - angle : M_PI_2_F - signed_by(angle, x);
}

// Of |x| less a whole number of quarter turns, for |x| < 2^23. Their product with the first part of pi / 2 is exact.
typedef struct { floats sine, cosine; VECTOR(uint) quarters; } Angle;

INLINE Angle reduced(floats x) {
    const doubles size = CONVERTED(doubles, magnitude(x)), quarters = size * M_2_PI + 0x1.8p52 - 0x1.8p52;
    const floats r = CONVERTED(floats, size - quarters * 0x1.921fb54p0 - quarters * 9.920935796805404e-10), s = r * r;
    const floats sine = r + r * s * (-1.0f / 6 + s * (1.0f / 120 + s * (-1.0f / 5040 + s * (1.0f / 362880))));
    const floats cosine = 1.0f + s * (-0.5f + s * (1.0f / 24 + s * (-1.0f / 720 + s * (1.0f / 40320))));
    return (Angle){sine, cosine, BITS_OF(CONVERTED(floats, quarters) + WHOLE_FROM)};
}

INLINE floats turned(Angle angle, const uint more_quarters) {
    const VECTOR(uint) quarters = angle.quarters + more_quarters;
    return signed_by((quarters & 1u) != 0u ? angle.cosine : angle.sine, FROM_BITS(quarters << 30));
}

// In the place of periodic.h. The built-in serves only the lanes from 2^23 on, beside which it gets the others wrong.
#undef WITH_PERIODIC
#define PERIODIC(f, to, x) to = own_##f(x);
#define DEFINE_PERIODIC(f, moderate) \
    INLINE floats own_##f(floats x) { \
        const lane_flags large = !(magnitude(x) < WHOLE_FROM); \
        const floats value = moderate; \
        return __builtin_reduce_min(large) ? (large ? BUILT_IN(f, x) : value) : value; \
    }
DEFINE_PERIODIC(sin, signed_by(turned(reduced(x), 0), x))
DEFINE_PERIODIC(cos, turned(reduced(x), 1))
DEFINE_PERIODIC(tan, signed_by(turned(reduced(x), 0), x) / turned(reduced(x), 1))

// 2^(y log2 |x|) in double, so that a power that a float can hold is exact.
INLINE floats own_pow(floats x, floats y) {
    const Binary binary = in_binary(magnitude(x));
    const doubles m = CONVERTED(doubles, binary.fraction), s = (m - 1.0) / (m + 1.0), z = s * s;
    const doubles series = 1.0 + z * (1.0 / 3 + z * (1.0 / 5 + z * (1.0 / 7 + z * (1.0 / 9 + z * (1.0 / 11)))));
    const doubles t = CONVERTED(doubles, y) * (CONVERTED(doubles, binary.exponent) + s * series * (2 * M_LOG2E));
    const doubles shifted = t + (0x1.8p52 + 1023), r = (t - (shifted - (0x1.8p52 + 1023))) * M_LN2;
    const doubles tail = 1.0 / 120 + r * (1.0 / 720 + r * (1.0 / 5040 + r * (1.0 / 40320)));
    const doubles power = 1.0 + r * (1.0 + r * (0.5 + r * (1.0 / 6 + r * (1.0 / 24 + r * tail))));
    const doubles scale = PASTE(as_, VECTOR(double))(PASTE(as_, VECTOR(ulong))(shifted) << 52);
    const floats rough = CONVERTED(floats, t), inside = CONVERTED(floats, power * scale);
    floats size = rough > 200.0f ? ALL(INFINITY) : rough < -200.0f ? ALL(0) : inside;
    size = y == 0.0f || x == 1.0f || (x == -1.0f && y == y) ? ALL(1) : size;
    const floats of_whole = own_rint(0.5f * y) == 0.5f * y ? size : signed_by(size, x);
    return own_rint(y) == y ? of_whole : x < 0.0f && x > -INFINITY ? ALL(NAN) : size;
}

// Towards zero, and 0 for NaN.
INLINE lane_flags saturated(floats x, const int low, const int high) {
    const floats number = low == 0 ? x : x == x ? x : ALL(0), above = number > ALL(low) ? number : ALL(low);
    if (high < INT_MAX) return CONVERTED(lane_flags, above < ALL(high) ? above : ALL(high));
    return above < ALL(high) ? CONVERTED(lane_flags, above < ALL(high) ? above : ALL(0)) : (lane_flags)(high);
}

// LLVM would load the ones under the mask. While that is empty their page stays absent, and each load takes 80 ns.
INLINE VECTOR(uchar) truths(lane_flags flags) {
#if defined(__AVX512F__) && WIDTH >= 4
    __asm__("" : "+v"(flags));
#endif
    return CONVERTED(VECTOR(uchar), -flags);
}

#define WHOLE_OR_BY_LANES(whole, by_lanes) whole
#undef BUILT_IN
#undef BUILT_IN2
#define BUILT_IN(f, x) own_##f(x)
#define BUILT_IN2(f, x, y) own_##f(x, y)
#else
#define WHOLE_OR_BY_LANES(whole, by_lanes) by_lanes
#endif

#include "elementwise/activations.h"
