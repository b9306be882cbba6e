// The functions of expressions that are no operator and no built-in.
#include "elementwise/activations.h"

INLINE floats floored_remainder(floats a, floats b) {
    const floats rest = BUILT_IN2(fmod, a, b);
    return (rest < 0.0f && b > 0.0f) || (rest > 0.0f && b < 0.0f) ? rest + b : rest;
}

INLINE long floored_modulo(long a, long b) {
    const long rest = b == 0 || b == -1 ? 0 : a % b;
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

INLINE ulong integer_power(long base, ulong exponent, bool negative) {
    if (negative) return base == 1 || base == -1 ? (exponent & 1 ? base : 1) : 0;
    ulong power = 1;
    for (ulong square = base; exponent; exponent >>= 1, square *= square) power *= exponent & 1 ? square : 1;
    return power;
}

INLINE float rounded_to_half(float x) {
#if MESA  // it drops a conversion there and back
    const uint whole = as_uint(x);
    if (fabs(x) < 0x1p-14f) return rint(x * 0x1p24f) * 0x1p-24f;
    return fabs(x) < 65520.0f ? as_float((whole + 0xFFF + (whole >> 13 & 1)) & ~0x1FFFu) : x * INFINITY;
#else
    ushort bits;
    vstore_half_rte(x, 0, (half *)&bits);
    return vload_half(0, (const half *)&bits);
#endif
}

INLINE float rounded_to_bfloat(float x) { return as_float((uint)to_bfloat(x) << 16); }

#ifdef WITH_PERIODIC
#include "common/periodic.h"
#endif
